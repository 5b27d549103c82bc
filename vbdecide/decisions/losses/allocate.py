"""Losses that choose among, or spread over, the elements of a vector."""

from dataclasses import dataclass

import numpy as np

from vbdecide.core.errors import InputError, check_count, check_finite
from vbdecide.core.types import Array
from vbdecide.core.weighted import weighted_mean
from vbdecide.decisions.actions import ActionSet, Simplex, top_k
from vbdecide.decisions.losses.base import Loss


@dataclass(frozen=True)
class TopK(Loss):
    """Pick `k` items; the loss is minus their total, or their total if not `maximize`.

    Parameters
    ----------
    k
        How many of the quantity's elements to pick.
    maximize
        Whether large values are good.
    """

    k: int
    maximize: bool = True

    quantity_ndim = 1

    def __post_init__(self) -> None:
        check_count("k", self.k)
        if not isinstance(self.maximize, bool):
            raise InputError(f"maximize must be true or false, but got {self.maximize!r}.")

    @property
    def linear(self) -> bool:
        return True

    def _costs(self, values: Array) -> Array:
        return -values if self.maximize else values

    def __call__(self, quantity: Array, action: Array) -> Array:
        return self._costs(quantity[:, np.atleast_1d(action)].sum(axis=1))

    def actions(self, shape: tuple[int, ...]) -> ActionSet:
        return top_k.TopK(shape[0], self.k)

    def best_action(self, quantity: Array, weights: Array) -> Array:
        return np.sort(np.argsort(self._costs(weighted_mean(quantity, weights)), kind="stable")[: self.k])

    def least(self, quantity: Array) -> Array:
        return np.partition(self._costs(quantity), self.k - 1, axis=1)[:, : self.k].sum(axis=1)


class ChooseBest(TopK):
    """Pick one item; the loss is minus its value, or its value if not `maximize`.

    Parameters
    ----------
    maximize
        Whether large values are good.
    """

    def __init__(self, maximize: bool = True) -> None:
        super().__init__(1, maximize)

    def __repr__(self) -> str:
        return f"ChooseBest(maximize={self.maximize})"

    def actions(self, shape: tuple[int, ...]) -> ActionSet:
        return top_k.OneItem(shape[0])


@dataclass(frozen=True)
class Portfolio(Loss):
    """Shares that add up to one; the loss is -r + `aversion` r^2 / 2 for the portfolio's return r.

    Parameters
    ----------
    aversion
        The weight on the squared return. With none, everything goes to the element with the highest mean.
    """

    aversion: float = 0.0

    quantity_ndim = 1
    convex = True

    def __post_init__(self) -> None:
        if check_finite("aversion", self.aversion) < 0:
            raise InputError(f"aversion cannot be negative, but got {self.aversion!r}.")

    @property
    def linear(self) -> bool:
        return not self.aversion

    def _of_return(self, gain: Array) -> Array:
        return gain * (self.aversion / 2 * gain - 1)

    def __call__(self, quantity: Array, action: Array) -> Array:
        return self._of_return(quantity @ action)

    def gradient(self, quantity: Array, action: Array, weights: Array) -> Array:
        return np.asarray((weights * (self.aversion * (quantity @ action) - 1)) @ quantity)

    def actions(self, shape: tuple[int, ...]) -> Simplex:
        return Simplex(shape[0])

    def best_action(self, quantity: Array, weights: Array) -> Array | None:
        if self.aversion:
            return None
        return np.eye(1, quantity.shape[1], int(np.argmax(weighted_mean(quantity, weights))))[0]

    def least(self, quantity: Array) -> Array:
        ideal = 1 / self.aversion if self.aversion else np.inf
        return self._of_return(np.clip(ideal, quantity.min(axis=1), quantity.max(axis=1)))
