"""Amounts that add up to a total."""

import numpy as np
from numpy.typing import ArrayLike

from vbdecide.core.errors import InputError, check_count, check_finite
from vbdecide.decisions.actions.base import ActionSet
from vbdecide.decisions.actions.box import Box, Constraints, as_constraints, as_limits, polytope


class Budget(Box):
    """Amounts that add up to ``total``, each within its bounds.

    The loss gets the amounts as one vector, in whatever unit of money ``total`` has. If nothing here
    says how many there are, there is one for each element of the quantity.

    Parameters
    ----------
    total
        What the amounts add up to. To allow spending less, add an amount that stands for the rest.
    lows, highs
        The least and the most of each amount: one number for all, or a list. Equal bounds fix an amount.
    constraints
        One or more ``scipy.optimize.LinearConstraint`` that the amounts must meet too.

    Examples
    --------
    >>> Budget(100, lows=10, highs=[50, 50, 30]).nearest([80, 20, 0]).sum()
    np.float64(100.0)
    """

    def __init__(
        self, total: float, lows: ArrayLike = 0, highs: ArrayLike | None = None, constraints: Constraints = ()
    ) -> None:
        self.total, self._constraints = check_finite("total", total), as_constraints(constraints)
        self._limits = low, high = as_limits("A Budget", lows, np.inf if highs is None else highs)
        if not (np.isfinite(low).all() and (low <= high).all()):
            raise InputError(f"A Budget needs finite lows that are at most the highs, but got {lows!r} and {highs!r}.")
        self._size = len(low) if np.ndim(lows) or np.ndim(highs) else None  # type: ignore[arg-type]
        if self._size is None and self._constraints:
            self._size = self._constraints[0].A.shape[1]
        if self._size is None:
            return
        low, high = np.resize(low, self._size), np.resize(high, self._size)
        spare, rounding = self.total - low.sum(), 1e-12 * (abs(self.total) + np.abs(low).sum())
        if spare < -rounding or high.sum() < self.total - rounding:
            raise InputError(
                f"The amounts cannot add up to {self.total:g}: their lows add up to {low.sum():g} and their highs "
                f"to {high.sum():g}. Give the bounds in the unit of the total."
            )
        if spare <= rounding or high.sum() <= self.total + rounding or np.sum(low < high) < 2:
            raise InputError("The bounds leave only one way to split the total, so there is nothing to decide.")
        self.region = polytope(low, np.minimum(high, low + spare), self.total, self._constraints)

    def __repr__(self) -> str:
        low, high = (limit.tolist() if np.any(limit != limit[0]) else float(limit[0]) for limit in self._limits)
        return f"Budget({self.total:g}, lows={low}, highs={high}{self._constraints_text if self._size else ''})"

    @property
    def shape(self) -> tuple[int, ...]:
        return (self._size or -1,)

    def sized(self, shape: tuple[int, ...]) -> ActionSet:
        if self._size is not None:
            return self
        if len(shape) != 1:
            raise InputError(
                f"The quantity has shape {shape}, which does not say how many amounts the Budget has; "
                "give lows as a list with one number for each."
            )
        return Budget(self.total, np.resize(self._limits[0], shape), np.resize(self._limits[1], shape))


class Simplex(Budget):
    """Shares, none negative, that add up to one.

    Parameters
    ----------
    n
        The number of shares.
    """

    def __init__(self, n: int) -> None:
        super().__init__(1.0, np.zeros(check_count("n", n, 2)))

    def __repr__(self) -> str:
        return f"Simplex({len(self.low)})"
