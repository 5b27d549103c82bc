"""Distributions between the two posteriors, and the share of regret that each kind of error causes.

Each coordinate is mean + sd * standardised quantile function (rank). A hybrid takes some of those
four parts from the approximation and the rest from the reference; Shapley values share out the regret.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import special

from vbdecide.core.types import Array
from vbdecide.core.weighted import weighted_mean

PARTS = ("location", "scale", "dependence", "shape")
_FEW_VALUES = 20
_TAIL_SHARE = 0.2


@dataclass(frozen=True)
class Attribution:
    """Each part's share of the regret, and the regret left if only that part were repaired."""

    shares: dict[str, float]
    repairs: dict[str, float]
    logged: bool = False


class _Parts:
    """One side's coordinates, taken apart. Arrays have one row for each coordinate."""

    def __init__(self, values: Array, weights: Array, robust: bool, rng: np.random.Generator) -> None:
        # Shuffling first breaks ties at random.
        shuffle = rng.permutation(len(weights))
        values, self.weights = np.ascontiguousarray(values[shuffle].T), weights[shuffle]
        self.order = np.argsort(values, axis=1).astype(np.int32)
        self.sorted = np.take_along_axis(values, self.order, axis=1)
        if robust:
            levels = np.cumsum(self.weights[self.order], axis=1)
            ends = np.stack([(levels < level).sum(axis=1) for level in (_TAIL_SHARE, 1 - _TAIL_SHARE)], axis=1)
            low, high = np.take_along_axis(self.sorted, ends, axis=1).T[..., None]
            values = np.where(low < high, values.clip(low, high), values)
        self.mean = weighted_mean(values.T, self.weights)
        self.sd = np.sqrt((values - self.mean[:, None]) ** 2 @ self.weights)

    def at_ranks_of(self, other: "_Parts") -> Array:
        """This side's marginals, arranged in the other's ranks."""
        result = np.empty(other.sorted.shape)
        if np.ptp(self.weights) == np.ptp(other.weights) == 0:
            # With equal weights, a rank has one position in every coordinate.
            at = (2 * np.arange(len(other.weights)) + 1) * len(self.weights) // (2 * len(other.weights))
            np.put_along_axis(result, other.order, self.sorted[:, at], axis=1)
            return result
        for row, order in enumerate(other.order):
            ranks = np.cumsum(other.weights[order]) - other.weights[order] / 2
            at = np.searchsorted(np.cumsum(self.weights[self.order[row]]), ranks)
            result[row, order] = self.sorted[row, np.minimum(at, len(self.weights) - 1)]
        return result


class Hybrids:
    """Distributions between the reference (side 0) and the approximation (side 1).

    They keep to the support of positive, unit-interval and whole numbers, unless they are ``free``. If they are
    ``robust``, location and scale are the winsorised mean and sd, which leaves the tails wholly to shape.
    """

    def __init__(
        self, values: list[Array], weights: list[Array], rng: np.random.Generator, *, free: bool, robust: bool = False
    ) -> None:
        self.sides = [_Parts(v, w, robust, rng) for v, w in zip(values, weights, strict=True)]
        self.low = np.minimum(*(side.sorted[:, 0] for side in self.sides))
        self.high = np.maximum(*(side.sorted[:, -1] for side in self.sides))
        counts = np.logical_and(*((side.sorted % 1 == 0).all(axis=1) for side in self.sides))
        self.whole = self._swapped_whole(counts)
        bound = (self.whole < 0) & (not free)
        self.counts, self.positive = bound & counts, bound & ~counts & (self.low >= 0)
        self.unit = self.positive & (self.high <= 1)
        self.logged = (self.low > 0) & ~(self.unit & (self.high == 1)) & self._leaves_support()
        self.dither = [rng.random(len(side.weights)) for side in self.sides]
        if self.logged.any():
            values = [v.copy() for v in values]
            for v in values:
                v[:, self.logged] = np.log(v[:, self.logged]) - np.log1p(-v[:, self.logged] * self.unit[self.logged])
            self.sides = [_Parts(v, w, robust, rng) for v, w in zip(values, weights, strict=True)]
        self.arranged = [[shape.at_ranks_of(ranks) for shape in self.sides] for ranks in self.sides]

    def _swapped_whole(self, counts: Array) -> Array:
        """For each discrete or constant coordinate, the part that stands for all of its marginal; else -1."""
        reference, approx = self.sides
        distinct = [1 + np.count_nonzero(np.diff(side.sorted), axis=1) for side in self.sides]
        mean_error, sd_error = np.abs(reference.mean - approx.mean), np.abs(reference.sd - approx.sd)
        errors = [mean_error, sd_error, -np.ones(len(counts)), 0.1 * reference.sd]
        # On two values, the mean is the whole distribution.
        part = np.where(counts & (self.high - self.low <= 1), 0, np.argmax(errors, axis=0))
        return np.where(np.minimum(*distinct) < np.where(counts, 3, _FEW_VALUES), part, -1)

    def _leaves_support(self) -> Array:
        """Whether over 5% of some hybrid would fall outside the positive numbers or the unit interval."""
        leaves = np.zeros(len(self.low), dtype=bool)
        for location, scale, shape in itertools.product(self.sides, repeat=3):
            edge = len(shape.weights) // 20
            ends = (shape.sorted[:, [edge, -1 - edge]].T - shape.mean) / np.maximum(shape.sd, 1e-300)
            low, high = location.mean + scale.sd * ends
            leaves |= (self.positive & (low <= 0)) | (self.unit & (high >= 1))
        return leaves

    def __call__(self, taken: tuple[int, ...]) -> tuple[Array, Array]:
        """The values and weights of the hybrid that takes each of ``PARTS`` from side 0 or 1."""
        location, scale, ranks, shape = (self.sides[side] for side in taken)
        ratio = scale.sd / np.where(self.whole < 0, shape.sd, 1)
        values = self.arranged[taken[2]][taken[3]] - shape.mean[:, None]
        values *= ratio[:, None]
        values += location.mean[:, None]
        for row in np.flatnonzero(self.whole >= 0):
            values[row] = self.arranged[taken[2]][taken[self.whole[row]]][row]
        for row in np.flatnonzero(self.counts):
            values[row] = np.floor(values[row] + self.dither[taken[2]]).clip(self.low[row], self.high[row])
        for row in np.flatnonzero(self.positive):
            if self.logged[row]:
                values[row] = (special.expit if self.unit[row] else np.exp)(values[row])
            else:
                values[row] = values[row].clip(self.low[row] / 2, (1 + self.high[row]) / 2 if self.unit[row] else None)
        return values.T, ranks.weights


def share_out(hybrids: Hybrids, regret_of: Callable[[Array, Array], float], total: float) -> Attribution:
    """Shapley values (Shapley 1953) of the four parts, from the ``regret_of`` each hybrid's values and weights."""
    # One coordinate has no dependence, so only noise would tell its two sets of ranks apart.
    single = len(hybrids.low) == 1

    @cache
    def regret(taken: tuple[int, ...]) -> float:
        if not any(taken):
            return 0.0
        # With every part from the approximation, the regret is known already.
        return total if sum(taken) == len(PARTS) - single else regret_of(*hybrids(taken))

    regrets: dict[tuple[int, ...], float] = {
        (location, scale, dependence, shape): regret((location, scale, 0 if single else dependence, shape))
        for location, scale, dependence, shape in itertools.product((0, 1), repeat=len(PARTS))
    }
    return Attribution(
        {part: _shapley(regrets, at) for at, part in enumerate(PARTS)},
        {part: regrets[tuple(int(other != part) for other in PARTS)] for part in PARTS},
        bool(hybrids.logged.any()),
    )


def _shapley(regrets: dict[tuple[int, ...], float], at: int) -> float:
    count = len(PARTS)
    return sum(
        (regrets[(*taken[:at], 1, *taken[at + 1 :])] - value) / (count * math.comb(count - 1, sum(taken)))
        for taken, value in regrets.items()
        if not taken[at]
    )
