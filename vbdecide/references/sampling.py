"""What every way to draw from a posterior is asked for, and what it gives."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Literal, Protocol, TypeAlias

import numpy as np

from vbdecide.core.compute_budget import ComputeBudget
from vbdecide.core.draws import Draws
from vbdecide.core.estimate import Estimate
from vbdecide.core.types import Array
from vbdecide.references.diagnostics import Diagnostics

Method: TypeAlias = Literal["exact", "importance", "mcmc", "nuts", "draws"]
Focus: TypeAlias = Callable[[Draws], Array]


class Closeness(Enum):
    """Whether regret is within a factor of two of the tolerance."""

    UNKNOWN = auto()
    #: Its estimate is.
    LIKELY = auto()
    #: Its whole interval is.
    SURE = auto()


@dataclass(frozen=True)
class Goal:
    """What is wanted of a reference.

    Attributes
    ----------
    effective_size
        The effective draws in all. Every method draws at least what its own checks need.
    focus
        Marks, among any draws, a rare region that needs more of them.
    closeness
        How near the verdict is to a tie. The nearer, the fewer dear draws it is worth.
    """

    effective_size: float = 0
    focus: Focus | None = None
    closeness: Closeness = Closeness.UNKNOWN


class Sampler(Protocol):
    """The state from which a method goes on drawing. It is never changed in place."""

    def extend(self, run: "Run", goal: Goal, budget: ComputeBudget, rng: np.random.Generator) -> "Run":
        """``run``, grown towards the goal as far as the budget allows."""

    def patience(self, run: "Run", goal: Goal) -> float:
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
