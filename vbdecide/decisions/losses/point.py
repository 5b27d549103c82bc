"""Losses whose action is a guess at the quantity."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from vbdecide.core.errors import InputError, check_finite, check_level, check_positive
from vbdecide.core.types import Array
from vbdecide.core.weighted import weighted_mean, weighted_quantile
from vbdecide.decisions.losses.base import Loss
from vbdecide.distributions.outcomes import Mixture, Outcomes

# Multiples of the Monte Carlo margin. A tail's error may be twice a mean's, and a fast chain's half the slowest's.
_STEPS = np.array([0, 0.3, 0.6, 1, 1.5, 2.3, 3.5, -0.3, -0.6, -1, -1.5, -2.3, -3.5])


def column_quantiles(quantity: Array, levels: Array) -> Array:
    """For each column of equally weighted draws, the smallest value that reaches each level."""
    rows = np.clip(np.ceil(levels * len(quantity) - 1e-7) - 1, 0, len(quantity) - 1).astype(int)
    return np.sort(np.ascontiguousarray(quantity.T)).T[rows]


def clipped_around(quantity: Array, weights: Array, levels: list[float], action: Any) -> Array:
    """The draws, clipped well outside ``action`` and the quantiles at a quarter and four times the ``levels``' odds."""
    odds = [min(levels) / (1 - min(levels)) / 4, max(levels) / (1 - max(levels)) * 4]
    ends = np.append(action, [weighted_quantile(quantity, weights, ratio / (1 + ratio)) for ratio in odds])
    room = 3 * np.ptp(ends)
    return np.clip(quantity, ends.min() - room, ends.max() + room) if room else quantity


class _Guess(Loss):
    quantity_ndim = 0
    estimates = True


@dataclass(frozen=True)
class Squared(_Guess):
    """The squared error; the best action is the mean."""

    integrable = True

    def __call__(self, quantity: Array, action: Any) -> Array:
        return (quantity - action) ** 2

    def best_action(self, quantity: Array, weights: Array) -> float:
        return float(weighted_mean(quantity, weights))

    def plausible_actions(self, quantity: Array, error: float) -> Array:
        centred = quantity - quantity[0]
        return np.asarray(quantity[0] + centred.mean(axis=0) + np.outer(_STEPS * error, centred.std(axis=0)))

    def expected(self, outcomes: Outcomes, action: Any) -> Array:
        return self(outcomes.mean, action) + outcomes.variance

    def best_for(self, outcomes: Outcomes | Mixture) -> Any:
        return outcomes.mean

    def constants(self, one: float, other: float) -> tuple[float, float]:
        return 2 * abs(one - other), np.inf


class _Hinged(_Guess):
    integrable = True

    @property
    def slopes(self) -> tuple[float, float]:
        """The cost of each unit by which the action is too low, and too high."""
        return 1.0, 1.0

    @property
    def tail_level(self) -> float:
        return self.slopes[0] / sum(self.slopes)

    def __call__(self, quantity: Array, action: Any) -> Array:
        error = quantity - action
        return np.maximum(self.slopes[0] * error, -self.slopes[1] * error)

    def best_action(self, quantity: Array, weights: Array) -> float:
        return weighted_quantile(quantity, weights, self.tail_level)

    def plausible_actions(self, quantity: Array, error: float) -> Array:
        level = self.tail_level
        return column_quantiles(quantity, level + _STEPS * error * np.sqrt(level * (1 - level)))

    def expected(self, outcomes: Outcomes, action: Any) -> Array:
        return self.slopes[0] * (outcomes.mean - action) + sum(self.slopes) * outcomes.shortfall(action)

    def best_for(self, outcomes: Outcomes | Mixture) -> Any:
        return outcomes.quantile(self.tail_level)

    def winsorised(self, quantity: Array, weights: Array, action: Any) -> Array:
        return clipped_around(quantity, weights, [self.tail_level], action)

    def constants(self, one: float, other: float) -> tuple[float, float]:
        return sum(self.slopes), sum(self.slopes) * abs(one - other)


class _Limit(_Hinged):
    @property
    def promised_level(self) -> float:
        return self.tail_level

    def covered(self, cdf: Callable[[Array], Array], action: Array) -> tuple[Array, Array]:
        return cdf(np.nextafter(action, -np.inf)), cdf(action)

    def level_band(self, share: float) -> tuple[float, float]:
        from scipy.optimize import brentq

        def risk(z: float) -> float:
            return float(np.exp(-z * z / 2) / np.sqrt(2 * np.pi) + z * (special.ndtr(z) - level))

        # By symmetry, work in the lower tail, where small probabilities are accurate.
        level = min(self.tail_level, 1 - self.tail_level)
        best = float(special.ndtri(level))
        ends = [brentq(lambda z: risk(z) - (1 + share) * risk(best), best, best + side) for side in (-9, 9)]
        low, high = special.ndtr(ends)
        return (float(low), float(high)) if level == self.tail_level else (float(1 - high), float(1 - low))


@dataclass(frozen=True)
class Absolute(_Hinged):
    """The absolute error; the best action is the median."""


@dataclass(frozen=True)
class Quantile(_Limit):
    """The pinball loss; the best action is the quantile at `level`.

    Parameters
    ----------
    level
        Between 0 and 1. Each unit too low costs ``level``, and each unit too high ``1 - level``.
    """

    level: float

    states_level = True

    def __post_init__(self) -> None:
        check_level("level", self.level)

    @property
    def slopes(self) -> tuple[float, float]:
        return self.level, 1 - self.level


@dataclass(frozen=True)
class Newsvendor(_Limit):
    """Each unit short costs `underage` and each unit over costs `overage`.

    Parameters
    ----------
    underage, overage
        Positive costs. The best action is the quantile at ``underage / (underage + overage)``.
    """

    underage: float
    overage: float

    def __post_init__(self) -> None:
        check_positive("underage", self.underage)
        check_positive("overage", self.overage)

    @property
    def slopes(self) -> tuple[float, float]:
        return self.underage, self.overage


@dataclass(frozen=True)
class Linex(_Guess):
    """exp(a e) - a e - 1 for e = action - quantity: with `a` above 0, too high a guess costs exponentially.

    Parameters
    ----------
    a
        The asymmetry, other than 0, in one over the quantity's units (Zellner 1986).
    """

    a: float

    def __post_init__(self) -> None:
        if check_finite("a", self.a) == 0:
            raise InputError("Linex needs a other than 0; its limit there is Squared().")

    def __call__(self, quantity: Array, action: Any) -> Array:
        error = self.a * (action - quantity)
        # Past e^200 the growth is only quadratic, which keeps sums finite; no tolerance is that large.
        return np.expm1(np.minimum(error, 200)) * np.maximum(error / 200, 1) ** 2 - error

    def best_action(self, quantity: Array, weights: Array) -> float:
        edge = quantity.min() if self.a > 0 else quantity.max()
        return float(edge - np.log(weights @ np.exp(self.a * (edge - quantity))) / self.a)

    def constants(self, one: float, other: float) -> tuple[float, float]:
        return np.inf, np.inf


@dataclass(frozen=True)
class Huber(_Guess):
    """Half the squared error up to `delta`, and linear beyond.

    Parameters
    ----------
    delta
        Where the loss turns linear, in the quantity's units (Huber 1964).
    """

    delta: float = 1.0

    def __post_init__(self) -> None:
        check_positive("delta", self.delta)

    def __call__(self, quantity: Array, action: Any) -> Array:
        error = np.abs(quantity - action)
        inner = np.minimum(error, self.delta)
        return inner * (error - inner / 2)

    def best_action(self, quantity: Array, weights: Array) -> float:
        from scipy.optimize import brentq

        median = weighted_quantile(quantity, weights, 0.5)
        offsets = quantity - median
        # The root lies within delta of the median, and within the draws.
        reach = 1.01 * min(self.delta, float(np.abs(offsets).max()))
        if reach == 0:
            return median
        share = brentq(lambda t: weights @ np.clip(offsets - t * reach, -self.delta, self.delta), -2, 2)
        return float(median + share * reach)

    def constants(self, one: float, other: float) -> tuple[float, float]:
        return min(abs(one - other), 2 * self.delta), 2 * self.delta * abs(one - other)
