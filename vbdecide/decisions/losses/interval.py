"""The loss for stating an interval."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from vbdecide.core.errors import check_level
from vbdecide.core.types import Array
from vbdecide.core.weighted import weighted_quantile
from vbdecide.decisions.actions import Box
from vbdecide.decisions.losses.base import Loss
from vbdecide.decisions.losses.point import Quantile, clipped_around, column_quantiles
from vbdecide.distributions.outcomes import Mixture, Outcomes

_ANY_NUMBER = 1e300
# Moves of the two ends, in Monte Carlo margins: none, then two rings of eight directions.
_ANGLES = np.arange(8) * np.pi / 4
_MOVES = np.vstack([[0, 0], *(radius * np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)]) for radius in (0.8, 1.6))])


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
    states_level = True
    integrable = True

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

    def plausible_actions(self, quantity: Array, error: float) -> Array:
        tail = 1 - self.tail_level
        moves = _MOVES * error * np.sqrt(tail * (1 - tail))
        return column_quantiles(quantity, np.array([tail, 1 - tail]) + moves)

    def expected(self, outcomes: Outcomes, action: Array) -> Array:
        low, high = action
        miss = outcomes.shortfall(low) + outcomes.shortfall(high) + outcomes.mean - high
        return high - low + 2 / (1 - self.level) * miss

    def best_for(self, outcomes: Outcomes | Mixture) -> Array:
        return np.array([outcomes.quantile(level) for level in (1 - self.tail_level, self.tail_level)])

    @property
    def promised_level(self) -> float:
        return self.level

    def covered(self, cdf: Callable[[Array], Array], action: Array) -> tuple[Array, Array]:
        (low, high), (under_low, under_high) = action, np.nextafter(action, -np.inf)
        return np.maximum(cdf(under_high) - cdf(low), 0), cdf(high) - cdf(under_low)

    def level_band(self, share: float) -> tuple[float, float]:
        least, most = Quantile(1 - self.tail_level).level_band(share)
        return 1 - 2 * most, 1 - 2 * least

    def winsorised(self, quantity: Array, weights: Array, action: Array) -> Array:
        return clipped_around(quantity, weights, [1 - self.tail_level, self.tail_level], action)

    def least(self, quantity: Array) -> Array:
        return np.zeros(len(quantity))

    def constants(self, one: Array, other: Array) -> tuple[float, float]:
        slope = 2 / (1 - self.level)
        overlap = max(one[0], other[0]) > min(one[1], other[1])
        return slope * (1 + overlap), slope * float(np.abs(np.subtract(one, other)).sum())
