"""Two samples cut into independent, equally weighted halves of one size.

What is learnt on the first halves can be tested on the second, so noise is not taken for a difference.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from vbdecide.core.sample import Sample
from vbdecide.core.types import Array

_RUNS = 16
_WIDEST_GROUP = 128
_DRAWS_PER_COLUMN = 6


@dataclass(frozen=True, eq=False)
class Halves:
    """``values[side, half]`` is a matrix of draws, and ``parts[side][half]`` holds their blocks."""

    values: Array
    parts: tuple[tuple[Sample, ...], ...]

    @classmethod
    def of(cls, first: Sample, second: Sample, most: int, rng: np.random.Generator) -> Self:
        """Halves of at most ``most`` rows each, measured from the second sample's mean."""
        rows = min(most, (max(len(first.values), len(second.values)) + 1) // 2)
        parts = tuple(_split(sample, rows, rng) for sample in (first, second))
        values = np.empty((2, 2, rows, first.values.shape[1]))
        for side, sample in enumerate((first, second)):
            for half, part in enumerate(parts[side]):
                values[side, half] = sample.values[part.values]
        values -= values[1, 0, 0].copy()
        values -= values[1].mean(axis=(0, 1))
        return cls(values, parts)

    @property
    def size(self) -> float:
        """The effective size of the poorer side."""
        return min(sum(part.effective_size for part in side) for side in self.parts)

    @property
    def critical_value(self) -> float:
        """The Student t multiplier of the half with the fewest blocks."""
        return max(part.critical_value() for side in self.parts for part in side)

    def groups(self) -> list[Self]:
        """The columns in runs narrow enough for a covariance matrix to be estimated, and quickly."""
        k = self.values.shape[-1]
        widest = _WIDEST_GROUP if k <= 2 * _WIDEST_GROUP else _WIDEST_GROUP // 4
        count = int(np.ceil(k / np.clip(self.size // _DRAWS_PER_COLUMN, 2, widest)))
        return [replace(self, values=columns) for columns in np.array_split(self.values, count, axis=-1)]

    def residuals(self, side: int, half: int, influence: Array) -> Array:
        """Block residuals whose squares add up to the variance of the mean of ``influence`` over one half."""
        part = self.parts[side][half]
        return part.residuals(np.bincount(part.blocks, part.weights * influence))


def _split(sample: Sample, rows: int, rng: np.random.Generator) -> tuple[Sample, ...]:
    """Alternate long runs of blocks between two halves and resample each; the values are row numbers."""
    mass = sample.block_weights
    second = ((np.cumsum(mass) - mass / 2) * _RUNS).astype(int) % 2 == 1
    if not 0.3 < mass[second].sum() < 0.7:
        second = np.argsort(np.argsort(mass)) % 2 == 1
    parts = []
    for chosen in (~second, second):
        # With all the weight in one block there is nothing to hold out, and the errors come out huge.
        index = np.flatnonzero(chosen[sample.blocks]) if mass[chosen].sum() > 0 else np.arange(len(sample.blocks))
        cumulative = np.cumsum(sample.weights[index])
        picked = index[np.searchsorted(cumulative, (np.arange(rows) + rng.random()) / rows * cumulative[-1])]
        blocks = np.unique(sample.blocks[picked], return_inverse=True)[1]
        parts.append(Sample(picked, np.full(rows, 1 / rows), blocks, min(sample.effective_size / 2, rows)))
    return tuple(parts)
