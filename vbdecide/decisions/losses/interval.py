"""The loss for stating an interval."""

from dataclasses import dataclass

import numpy as np

from vbdecide.core.errors import check_level
from vbdecide.core.types import Array
from vbdecide.core.weighted import weighted_quantile
from vbdecide.decisions.actions import Box
from vbdecide.decisions.losses.base import Loss

_ANY_NUMBER = 1e300


@dataclass(frozen=True)
class IntervalScore(Loss):
    """The width plus 2 / (1 - `level`) times any miss; the best action is the central interval.

    Parameters
    ----------
    level
        The probability that the interval should hold (Gneiting and Raftery 2007).
    """

    level: float = 0.9

    quantity_ndim = 0

    def __post_init__(self) -> None:
        check_level("level", self.level)

    @property
    def tail_level(self) -> float:
        return (1 + self.level) / 2

    def __call__(self, quantity: Array, action: Array) -> Array:
        low, high = action
        miss = np.maximum(low - quantity, 0) + np.maximum(quantity - high, 0)
        return high - low + 2 / (1 - self.level) * miss

    def actions(self, shape: tuple[int, ...]) -> Box:
        return Box([-_ANY_NUMBER] * 2, [_ANY_NUMBER] * 2)

    def best_action(self, quantity: Array, weights: Array) -> Array:
        return np.array([weighted_quantile(quantity, weights, at) for at in (1 - self.tail_level, self.tail_level)])

    def least(self, quantity: Array) -> Array:
        return np.zeros(len(quantity))

    def constants(self, one: Array, other: Array) -> tuple[float, float]:
        slope = 2 / (1 - self.level)
        overlap = max(one[0], other[0]) > min(one[1], other[1])
        return slope * (1 + overlap), slope * float(np.abs(np.subtract(one, other)).sum())
