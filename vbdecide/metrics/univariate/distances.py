"""Wasserstein and total variation distances between two one-dimensional samples.

Each distance obeys the triangle inequality, so it is off by no more than the distance that
sampling alone puts between each sample and its distribution. A bootstrap of whole blocks, on a grid
of quantiles, measures that noise. Unlike a standard error, this also holds when the distance is zero.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special

from vbdecide.core.estimate import Estimate
from vbdecide.core.sample import FEWEST_DRAWS
from vbdecide.core.tails import RULE_OF_THREE, SortedSample
from vbdecide.core.types import Array
from vbdecide.metrics.intervals import Z

_REPLICATES = 160
_LEVELS = np.unique(np.concatenate([np.linspace(0, 1, 65), special.expit(np.linspace(-12, 12, 49))]))
_TAIL_CELLS = (0.002, 0.005, 0.015, 0.985, 0.995, 0.998)
_SMOOTHNESS = "from a density estimate: the upper limit assumes that both densities are smooth"


@dataclass(frozen=True, eq=False)
class _Cdf:
    """A distribution function at the grid's edges, and its bootstrap replicates, one a row."""

    values: Array
    replicates: Array
    widening: float

    @classmethod
    def at(cls, edges: Array, sample: SortedSample, rng: np.random.Generator) -> Self:
        counts = np.diff(np.searchsorted(sample.values, edges, "right"), prepend=0)
        cells = sample.blocks * len(edges) + np.repeat(np.arange(len(edges)), counts)
        masses = np.bincount(cells, sample.weights, sample.n_blocks * len(edges)).reshape(-1, len(edges))
        cumulative = masses.cumsum(axis=1)
        replicates = rng.standard_exponential((_REPLICATES, len(masses))) @ cumulative
        values = cumulative.sum(axis=0)
        # Few blocks understate the noise, and measure it poorly.
        evenness = float(sample.block_weights @ sample.block_weights)
        widening = sample.critical_value() / Z * np.sqrt((1 + evenness) / max(1 - evenness, 1e-12))
        return cls(values / values[-1], replicates / replicates[:, -1:], widening)

    @property
    def noise(self) -> Array:
        return self.widening * (self.replicates - self.values)

    def squared_transport(self, edges: Array) -> Array:
        """The squared W2 from each replicate to the sample, as mean squares less twice the comonotone product."""
        masses, moved = np.diff(self.values, prepend=0), np.diff(self.replicates, prepend=0)
        integral = np.interp(self.replicates, np.append(0, self.values), np.append(0, np.cumsum(masses * edges)))
        squared = (moved + masses) @ edges**2 - 2 * np.diff(integral, prepend=0) @ edges
        return self.widening**2 * np.maximum(squared, 0)


class Distances:
    """The distances between two sorted samples, which share one bootstrap."""

    def __init__(self, first: SortedSample, second: SortedSample, rng: np.random.Generator) -> None:
        self.samples = first, second
        self.size = 1 / (1 / first.effective_size + 1 / second.effective_size)
        self.too_few = min(first.effective_size, second.effective_size) < FEWEST_DRAWS
        self.atoms = _atoms(first, second, most=2 * np.sqrt(self.size))
        self.edges = _edges(first, second) if self.atoms is None else self.atoms
        self.cdfs = _Cdf.at(self.edges, first, rng), _Cdf.at(self.edges, second, rng)

    @cached_property
    def _noise(self) -> Array:
        return self.cdfs[0].noise - self.cdfs[1].noise

    @cached_property
    def _moves(self) -> tuple[Array, Array]:
        """The masses that the optimal plan moves, and how far."""
        import ot

        first, second = self.samples
        plan = ot.emd_1d(first.values, second.values, first.weights, second.weights, dense=False)
        return plan.data, np.abs(first.values[plan.row] - second.values[plan.col])

    def wasserstein(self, p: int) -> Estimate:
        """W1 or W2. The upper limit is infinite where a tail is too heavy for the distance to exist."""
        masses, lengths = self._moves
        value = float(masses @ lengths**p) ** (1 / p)
        if p == 1:
            noise = np.abs(self._noise[:, :-1]) @ np.diff(self.edges)
        else:
            noise = np.sqrt(sum(cdf.squared_transport(self.edges) for cdf in self.cdfs))
        radius = np.inf if self.too_few else _upper_quantile(noise)
        unseen = sum(side.unseen(p) + side.mirrored.unseen(p) for side in self.samples)
        note = "a tail is so heavy that this distance may be infinite" if np.isinf(unseen) else None
        return Estimate(value, max(value - radius, 0), value + (radius**p + unseen) ** (1 / p), note=note)

    def total_variation(self) -> Estimate:
        """Half the summed differences in mass: over the values if they are few, else over cells fitted to the draws."""
        gap = self.cdfs[0].values - self.cdfs[1].values
        coarse = fine = cuts = np.arange(len(gap))
        if self.atoms is None:
            cells = int(np.clip(1.2 * self.size ** (1 / 3), 4, 48))
            coarse, fine = self._cells(cells), self._cells(max(2 * cells, 24), _TAIL_CELLS)
            cuts = _crossings(gap, coarse)
        value = float(_variation(gap[cuts]))
        # Any partition gives a lower bound. The noise of one chosen from the draws is at most its largest at each cut.
        low = max(
            float(_variation(gap[coarse])) - _upper_quantile(_variation(self._noise[:, coarse])),
            value - (len(cuts) - 1) * _upper_quantile(np.abs(self._noise).max(axis=1)),
        )
        signs = np.sign(np.diff(gap[cuts], prepend=0))
        error = np.std(np.diff(self._noise[:, cuts], prepend=0) @ signs / 2)
        # Finer cells than the draws can support overstate the distance, which suits an upper limit.
        high = max(value, float(_variation(gap[fine]))) + 1.3 * Z * error + RULE_OF_THREE / self.size
        low, high = (0, 1) if self.too_few else (max(low, 0), min(high, 1))
        if self.atoms is not None:
            return Estimate(value, low, high)
        return Estimate(max(float(_variation(gap[self._pruned(gap, cuts)])), low), low, high, note=_SMOOTHNESS)

    def _pruned(self, gap: Array, cuts: Array) -> Array:
        """The cuts without those around cells whose difference noise could explain, which inflate the value."""
        while len(cuts) > 3:
            steps = np.abs(np.diff(gap[cuts[:-1]]))
            errors = np.std(np.diff(self._noise[:, cuts[:-1]]), axis=0)
            if not (weak := np.flatnonzero(steps < 3 * errors)).size:
                break
            cuts = np.delete(cuts, weak[np.argmin(steps[weak])] + np.arange(2))
        return np.union1d(cuts, [gap.argmin(), gap.argmax()])

    def _cells(self, count: int, further: tuple[float, ...] = ()) -> Array:
        """The edges that cut the even mixture of the samples into cells of equal mass, and at ``further`` levels."""
        pooled = (self.cdfs[0].values + self.cdfs[1].values) / 2
        levels = np.append(np.arange(1, count) / count, further)
        return np.union1d(np.searchsorted(pooled, levels), [len(pooled) - 1])


def _upper_quantile(noise: Array) -> float:
    return float(np.sort(noise)[int(0.97 * len(noise))])


def _variation(gaps: Array) -> Array:
    return np.minimum(np.abs(np.diff(gaps, prepend=0)).sum(axis=-1) / 2, 1)


def _atoms(first: SortedSample, second: SortedSample, most: float) -> Array | None:
    """The distinct values of a discrete quantity; None if there are more than ``most``."""
    distinct = [side.values[np.append(True, side.values[1:] > side.values[:-1])] for side in (first, second)]
    return np.union1d(*distinct) if max(map(len, distinct)) <= most else None


def _edges(first: SortedSample, second: SortedSample) -> Array:
    """Quantiles of both samples, closer in the tails, with an edge on either side of a heavy tie."""
    quantiles = np.concatenate([np.append(side.quantile(_LEVELS), side.values[-1]) for side in (first, second)])
    edges, counts = np.unique(quantiles, return_counts=True)
    return np.union1d(edges, np.nextafter(edges[counts > 1], -np.inf))


def _crossings(gap: Array, coarse: Array) -> Array:
    """The edges where the densities cross, which are the turning points of the gap between the two CDFs.

    Coarse cells say how many crossings there are; each is then sought in the two cells beside it.
    """
    signs = np.sign(np.diff(gap[coarse], prepend=0))
    starts = np.append(0, coarse)
    cuts = [
        starts[cell] + np.argmax((signs[cell] - signs[cell + 1]) * gap[starts[cell] : coarse[cell + 1] + 1])
        for cell in np.flatnonzero(np.diff(signs))
    ]
    # The extremes catch a crossing inside the first or last cell.
    return np.unique([*cuts, gap.argmin(), gap.argmax(), len(gap) - 1])
