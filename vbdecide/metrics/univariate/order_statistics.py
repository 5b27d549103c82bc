"""One-dimensional draws in increasing order, and what may lie beyond the largest of them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from vbdecide.core.errors import InputError
from vbdecide.core.sample import Sample
from vbdecide.core.types import Array

_TOP = 15
# An event that n draws never showed has a probability below 3 / n, with 95% confidence.
RULE_OF_THREE = 3.0


@dataclass(frozen=True, eq=False)
class Ranked(Sample):
    """A sample sorted by value, so that quantiles and tails are look-ups and slices.

    Its values count ``unit`` from ``origin``. That keeps a tiny spread around a huge value accurate,
    and squares within range.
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

    def above(self, value: float) -> slice:
        """The rows strictly above ``value``."""
        return slice(int(np.searchsorted(self.values, value, "right")), None)

    @cached_property
    def tail_shape(self) -> float:
        """The Pareto shape k of the upper tail, at least 0: moments below order 1 / k exist.

        This is the moment estimator of Dekkers, Einmahl and de Haan, which takes weights and ties.
        """
        size = self.effective_size
        first, second = self._log_excess_moments(min(0.2, 3 / np.sqrt(size)))
        if second <= first**2 * (1 + 1e-9):
            return 0.0
        shape = first + 1 - 0.5 / (1 - first**2 / second)
        # A small, distant mode looks like a heavy tail from afar, but not among the very largest draws.
        return float(np.clip(shape, 0, 2 * self._log_excess_moments(min(0.2, _TOP / size))[0]))

    def _log_excess_moments(self, share: float) -> tuple[float, float]:
        median = float(self.quantile(0.5))
        start = max(int(self.position(1 - share)), self.above(median).start)
        if start >= len(self.values) - 1:
            return 0.0, 0.0
        logs = np.log((self.values[start + 1 :] - median) / (self.values[start] - median))
        weights = self.weights[start + 1 :] / self.weights[start + 1 :].sum()
        return float(weights @ logs), float(weights @ logs**2)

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


def rank(*samples: Sample) -> list[Ranked]:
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
        Ranked((side.values[at] - origin) / unit, side.weights[at], side.blocks[at], side.effective_size, origin, unit)
        for side, at in zip(samples, orders, strict=True)
    ]
