"""Bounded losses with a few actions and a few states."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vbdecide.core.errors import InputError, check_finite, check_positive
from vbdecide.core.types import Array
from vbdecide.decisions.actions import Choices
from vbdecide.decisions.losses.base import Loss
from vbdecide.distributions.outcomes import Outcomes


@dataclass(frozen=True)
class Threshold(Loss):
    """Act (1) or wait (0): acting is right where the quantity is above `cutoff`.

    Parameters
    ----------
    cutoff
        In the quantity's units.
    false_positive, false_negative
        The cost of acting at or below the cutoff, and of waiting above it.
    """

    cutoff: float = 0.0
    false_positive: float = 1.0
    false_negative: float = 1.0

    quantity_ndim = 0
    common_scale = True
    integrable = True

    def __post_init__(self) -> None:
        check_finite("cutoff", self.cutoff)
        check_positive("false_positive", self.false_positive)
        check_positive("false_negative", self.false_negative)

    def __call__(self, quantity: Array, action: Any) -> Array:
        if not np.ndim(action) and action not in (0, 1):
            raise InputError(f"Threshold's actions are 0 and 1, not {action!r}; label them as {{'no': 0, 'yes': 1}}.")
        return np.where(
            quantity > self.cutoff, (1 - action) * float(self.false_negative), action * float(self.false_positive)
        )

    def expected(self, outcomes: Outcomes, action: int) -> Array:
        below, above = self(self.states(outcomes.mean), action)
        return above + (below - above) * outcomes.cdf(self.cutoff)

    def best_action(self, quantity: Array, weights: Array) -> int:
        above = quantity > self.cutoff
        return int(weights @ above * self.false_negative > weights @ ~above * self.false_positive)

    def least(self, quantity: Array) -> Array:
        return np.zeros(len(quantity))

    def plausible_actions(self, quantity: Array, error: float) -> Array:
        above = np.count_nonzero(quantity > self.cutoff, axis=0)
        act = above * self.false_negative > (len(quantity) - above) * self.false_positive
        return np.array([act, ~act], dtype=int)

    def actions(self, shape: tuple[int, ...]) -> Choices:
        return Choices([0, 1])

    def constants(self, one: int, other: int) -> tuple[float, float]:
        return np.inf, (self.false_positive + self.false_negative) * (one != other)

    def states(self, quantity: Array) -> Array:
        return np.array([self.cutoff, np.nextafter(self.cutoff, np.inf)])

    def describe(self, label: Any) -> str | None:
        return {0: "to wait (0)", 1: "to act (1)"}.get(label)


@dataclass(frozen=True, eq=False)
class CostMatrix(Loss):
    """`costs[action][state]`; the quantity is a state number, a value that `cutoffs` bins, or probabilities.

    Parameters
    ----------
    costs
        A table with one row for each action, or a mapping from each action's label to its row.
    cutoffs
        Increasing values, one between each two states. A value at a cutoff is in the lower state.
    """

    costs: ArrayLike | dict[Any, Sequence[float]]
    cutoffs: Sequence[float] | Array | None = None

    common_scale = True
    integrable = True

    def __post_init__(self) -> None:
        try:
            table = self._table
        except (TypeError, ValueError):
            table = np.empty(0)
        if table.ndim != 2 or min(table.shape) < 2 or not np.isfinite(table).all():
            raise InputError("costs must be a table of numbers with a row for each action and a column for each state.")
        if self.cutoffs is not None and (
            np.shape(self.cutoffs) != (table.shape[1] - 1,) or (np.diff(self.cutoffs) <= 0).any()
        ):
            raise InputError(f"cutoffs must list {table.shape[1] - 1} increasing values, one between each two states.")

    @property
    def _table(self) -> Array:
        return np.asarray(list(self.costs.values()) if isinstance(self.costs, dict) else self.costs, dtype=float)

    def __call__(self, quantity: Array, action: int) -> Array:
        row = self._table[action]
        if quantity.ndim == 2:
            if quantity.shape[1] != len(row) or quantity.min() < 0 or np.abs(quantity.sum(axis=1) - 1).max() > 1e-4:
                raise InputError(f"A vector for CostMatrix must hold {len(row)} probabilities; else pass units=True.")
            return quantity @ row
        if self.cutoffs is not None:
            return row[np.searchsorted(self.cutoffs, quantity)]
        if len(row) == 2 and quantity.min() >= 0 and quantity.max() <= 1:
            return row[0] + quantity * (row[1] - row[0])
        if (quantity % 1).any() or quantity.min() < 0 or quantity.max() >= len(row):
            raise InputError(f"CostMatrix needs state numbers from 0 to {len(row) - 1}; or pass cutoffs to bin values.")
        return row[quantity.astype(int)]

    def expected(self, outcomes: Outcomes, action: int) -> Array:
        if self.cutoffs is None and not outcomes.discrete:
            return self(outcomes.mean, action)
        row = self._table[action]
        edges = range(len(row) - 1) if self.cutoffs is None else self.cutoffs
        return row[-1] - np.diff(row) @ np.array([outcomes.cdf(edge) for edge in edges])

    def actions(self, shape: tuple[int, ...]) -> Choices:
        labels: Any = self.costs if isinstance(self.costs, dict) else getattr(self.costs, "T", None)
        rows = range(len(self._table))
        return Choices(dict(zip(labels.keys(), rows, strict=True)) if hasattr(labels, "keys") else rows)

    def constants(self, one: int, other: int) -> tuple[float, float]:
        span = float(np.ptp(self._table[one] - self._table[other]))
        # Distinct states are at least one apart; binned values can jump at no distance.
        return (span if self.cutoffs is None else np.inf), span

    def states(self, quantity: Array) -> Array:
        count = self._table.shape[1]
        if quantity.ndim == 2:
            return np.eye(count)
        if self.cutoffs is None:
            return np.arange(float(count))
        return np.append(self.cutoffs, np.nextafter(self.cutoffs[-1], np.inf))
