"""A sample in increasing order, and the generalised Pareto model of what lies beyond its largest draw."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special

from vbdecide.core.errors import InputError
from vbdecide.core.sample import Sample, unseen_count
from vbdecide.core.types import Array

# An event that n draws never showed has a probability below 3 / n, with one-sided 95% confidence.
RULE_OF_THREE = unseen_count(0.1)
# So few draws that they come from one part of the distribution, and enough for Hill's estimate to within a factor of 2.
_TOP = 15


@dataclass(frozen=True, eq=False)
class SortedSample(Sample):
    """A sample sorted by value, so that quantiles and tails are look-ups and slices.

    Its values count ``unit`` from ``origin``. That keeps a tiny spread around a huge value accurate,
    and squares within range. Every tail method is about the upper tail; :attr:`mirrored` has the other.
    """

    origin: float
    unit: float

    @cached_property
    def mirrored(self) -> Self:
        """The negated values, whose upper tail is this sample's lower tail."""
        return replace(self, values=-self.values[::-1], weights=self.weights[::-1], blocks=self.blocks[::-1])

    @cached_property
    def cumulative(self) -> Array:
        """The weight of the first 0, 1, ..., n rows."""
        return np.concatenate([[0.0], np.cumsum(self.weights)])

    def position(self, levels: float | Array) -> Array:
        """The row that holds each quantile."""
        return np.minimum(np.searchsorted(self.cumulative[1:], np.asarray(levels) - 1e-11), len(self.values) - 1)

    def quantile(self, levels: float | Array) -> Array:
        return np.asarray(self.values[self.position(levels)])

    def above(self, value: float | Array) -> slice:
        """The rows strictly above ``value``."""
        return slice(int(np.searchsorted(self.values, value, "right")), None)

    @cached_property
    def tail_shape(self) -> float:
        """The Pareto shape k, at least 0: moments below order 1 / k exist."""
        shape = _pareto_shape(*self._excesses(self._tail_draws(6))[1:])
        # A small, distant mode looks like a heavy tail from afar, but not to Hill's estimate on the very largest draws.
        threshold, excesses, weights = self._excesses(_TOP)
        hill = weights @ np.log1p(excesses / (threshold - self.quantile(0.5))) if len(excesses) else 0.0
        return float(np.clip(shape, 0, 2 * hill))

    @property
    def is_lighter_than_exponential(self) -> bool:
        """Whether the Pareto shape is three standard errors below 0, as the mean of an exponential needs."""
        count = self._tail_draws(13)
        _, excesses, weights = self._excesses(count)
        # The fit's end must cover its largest excess, so importance draws of next to no weight would decide it.
        kept = np.cumsum(weights[::-1])[::-1] > 0.5 / len(weights) if len(weights) else weights > 0
        return bool(_pareto_shape(excesses[kept], weights[kept] / weights[kept].sum()) + 3 / np.sqrt(count) < 0)

    def unseen(self, power: int = 1) -> float:
        """An allowance for the mean of (excess over the largest draw) ** ``power``; infinite if it may not exist."""
        if power * self.tail_shape >= 1:
            return np.inf
        size = self.effective_size
        inner, outer = self.quantile(1 - np.minimum(np.array([_TOP, 0.2]) / size, 0.5))
        return float(RULE_OF_THREE / size * (outer - inner) ** power / (1 - power * self.tail_shape))

    @cached_property
    def scale(self) -> float:
        """The sd; where the variance may not exist, that of a normal with the same central 90% interval."""
        low, high = self.quantile(np.array([0.05, 0.95]))
        if high > low and max(self.tail_shape, self.mirrored.tail_shape) >= 0.5:
            return min(float(self.sd), (high - low) / 3.29)
        return float(self.sd)

    def _tail_draws(self, factor: float) -> float:
        return min(self.effective_size / 5, factor * float(np.sqrt(self.effective_size)))

    def _excesses(self, count: float) -> tuple[float, Array, Array]:
        """A threshold above the median with about ``count`` effective draws beyond it, their excesses and weights."""
        start = max(int(self.position(1 - min(0.2, count / self.effective_size))), self.above(self.quantile(0.5)).start)
        rows = self.above(self.values[min(start, len(self.values) - 1)])
        # Midway to the next value, or the excesses of counts would all be too large and their tail look too light.
        threshold = float(self.values[rows.start - 1 : rows.start + 1].mean())
        return threshold, self.values[rows] - threshold, self.weights[rows] / (self.weights[rows].sum() or 1)


def _pareto_shape(excesses: Array, weights: Array) -> float:
    """The shape of a generalised Pareto fit to sorted, weighted excesses, after Zhang and Stephens (2009)."""
    if len(excesses) < 2 or excesses[0] == excesses[-1]:
        return -np.inf
    quartile = max(excesses[np.searchsorted(np.cumsum(weights), 0.25)], 1e-30 * excesses[-1])
    # Candidates for shape over scale; given one, the likelihood's best shape is a mean of logs.
    # With 41 of them the roots are irrational, so that none is exactly 0 on counts.
    ratios = (np.sqrt(41 / (np.arange(41) + 0.5)) - 1) / (3 * quartile) - 1 / excesses[-1]
    shapes = np.log1p(np.outer(ratios, excesses)) @ weights
    ratio = special.softmax((np.log(ratios / shapes) - shapes) / (weights @ weights)) @ ratios
    return float(np.log1p(ratio * excesses) @ weights)


def sort_samples(*samples: Sample) -> list[SortedSample]:
    """The samples sorted, in one unit, and measured from the median of the last."""
    # Weights below the rounding error of their sum would lend that error to far-out values.
    orders = [side.order[side.weights[side.order] > 1e-13 * side.weights.max()] for side in samples]
    ends = np.array([side.values[order[[0, -1]]] for side, order in zip(samples, orders, strict=True)], dtype=float)
    if not np.isfinite(ends).all():
        raise InputError("The quantity is NaN or infinite in some draws; make it finite for every draw.")
    origin = float(samples[-1].quantile(0.5))
    # Dividing by a power of two is exact, so ties stay ties.
    unit = 2.0 ** (int(np.frexp(np.abs(ends - origin).max())[1]) - 1)
    return [
        SortedSample(
            (side.values[at] - origin) / unit, side.weights[at], side.blocks[at], side.effective_size, origin, unit
        )
        for side, at in zip(samples, orders, strict=True)
    ]
