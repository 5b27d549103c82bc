"""What every way to draw from a posterior is asked for, and what it gives."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, Protocol, TypeAlias

import numpy as np

from vbdecide.core.compute_budget import ComputeBudget
from vbdecide.core.draws import Draws
from vbdecide.core.estimate import Estimate
from vbdecide.core.types import Array
from vbdecide.references.diagnostics import Diagnostics

Method: TypeAlias = Literal["exact", "importance", "nuts", "draws"]
Focus: TypeAlias = Callable[[Draws], Array]


@dataclass(frozen=True)
class Goal:
    """How many effective draws are wanted in all. ``focus`` marks, among any draws, a rare region that needs more."""

    effective_size: float
    focus: Focus | None = None


class Sampler(Protocol):
    """The state from which a method goes on drawing. It is never changed in place."""

    def extend(self, run: "Run", goal: Goal, budget: ComputeBudget, rng: np.random.Generator) -> "Run":
        """``run``, grown towards the goal as far as the budget allows."""

    def patience(self, goal: Goal) -> float:
        """The effective size at which to leave a verdict open, unless the user has given it more time."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Run:
    """The draws of one method so far. :class:`vbdecide.Reference` describes the fields."""

    draws: Draws
    method: Method
    diagnostics: Diagnostics
    log_evidence: Estimate | None = None
    unconstrained: Array | None = None
    sampler: Sampler | None = field(default=None, repr=False)
