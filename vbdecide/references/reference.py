"""Draws that stand for the true posterior, with their diagnostics and a way to get more."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np

from vbdecide.core.compute_budget import ComputeBudget
from vbdecide.core.draws import Draws
from vbdecide.core.errors import InputError, check_positive
from vbdecide.core.estimate import Estimate
from vbdecide.core.types import Array, Seed
from vbdecide.models.base import BaseModel
from vbdecide.references.diagnostics import Diagnostics, diagnose

Method: TypeAlias = Literal["exact", "importance", "nuts", "draws"]
Focus: TypeAlias = Callable[[Draws], Array]


class Sampler(Protocol):
    """What a rung keeps in order to go on drawing. It is never changed in place."""

    def extend(
        self, reference: "Reference", size: float, rng: np.random.Generator, budget: ComputeBudget, focus: Focus | None
    ) -> "Reference":
        """A reference with about ``size`` effective draws in all, or as many as the budget allows."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Reference:
    """The posterior that an approximation is judged against.

    Attributes
    ----------
    draws
        The draws, weighted if they come from importance sampling.
    method
        ``"exact"``, ``"importance"``, ``"nuts"``, or ``"draws"`` for those that the user brought.
    diagnostics
        Whether the draws can be trusted.
    model
        The model, if known.
    log_evidence
        The log of the integral of the model's density, where the method gives it.
    skipped
        Why each cheaper method did not answer.
    unconstrained
        The draws on the model's unconstrained scale, shape (n, dim).
    """

    draws: Draws
    method: Method
    diagnostics: Diagnostics
    model: BaseModel | None = None
    log_evidence: Estimate | None = None
    skipped: tuple[str, ...] = ()
    unconstrained: Array | None = None
    sampler: Sampler | None = field(default=None, repr=False)

    @classmethod
    def from_draws(cls, draws: Any, variables: Iterable[str] | None = None) -> "Reference":
        """Diagnose draws from elsewhere.

        Parameters
        ----------
        draws
            :class:`vbdecide.Draws`, or anything that it takes as one chain.
        variables
            The variables or elements (``"theta[3]"``) that the decision uses. They are checked by
            themselves too, without the allowance for chance that the worst of many columns gets.
        """
        draws = draws if isinstance(draws, Draws) else Draws(draws)
        return cls(draws=draws, method="draws", diagnostics=diagnose(draws, variables))

    @property
    def can_extend(self) -> bool:
        """Whether :meth:`extend` has a way to draw more."""
        return self.sampler is not None

    def extend(
        self, effective_size: float, *, rng: Seed = None, max_seconds: float | None = None, focus: Focus | None = None
    ) -> "Reference":
        """A new reference with about ``effective_size`` effective draws in all, or what the time allows.

        ``focus`` marks, among any draws, those in the rare region that a decision depends on.
        Importance sampling puts extra draws there and weights them down to match. Each method has a
        most that it will hold in memory, so check the size of the result.
        """
        size = check_positive("effective_size", effective_size)
        if self.sampler is None:
            raise InputError("This reference has no model to draw from; build it with vb.reference(model).")
        extended = self.sampler.extend(self, size, np.random.default_rng(rng), ComputeBudget.after(max_seconds), focus)
        return replace(extended, skipped=tuple(dict.fromkeys(self.skipped + extended.skipped)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the draws and diagnostics to one NumPy ``.npz`` file, which holds no code."""
        from vbdecide.references.storage import save

        save(self, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str], model: BaseModel | None = None) -> "Reference":
        """Read what :meth:`save` wrote. Given the same ``model``, the result can be extended."""
        from vbdecide.references.storage import load

        return load(path, model)

    def __repr__(self) -> str:
        state = " ".join(self.diagnostics.failures) or "No check failed."
        size = f"{self.draws.n_draws:,} draws worth {self.diagnostics.effective_size:,.0f}"
        return f"Reference({self.method}, {size}. {state})"
