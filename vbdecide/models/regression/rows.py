"""The numeric rows of a regression, and least-squares summaries of them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from vbdecide.core.batches import batches
from vbdecide.core.types import Array


@dataclass(frozen=True, eq=False)
class Rows:
    """Predictors ``x`` and what goes with each row; ``codes`` holds one array of level numbers for each grouping."""

    x: Array
    y: Array
    offset: Array | None = None
    trials: Array | None = None
    codes: tuple[Array, ...] = ()

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, index: Array | slice) -> "Rows":
        offset, trials = (None if values is None else values[index] for values in (self.offset, self.trials))
        return Rows(self.x[index], self.y[index], offset, trials, tuple(codes[index] for codes in self.codes))

    def chunks(self, size: int = 4096) -> Iterator["Rows"]:
        """Views of at most ``size`` consecutive rows."""
        if len(self.x) <= size:
            yield self
        else:
            yield from (self[part] for part in batches(len(self.x), size))

    def predictor(self, beta: Array, effects: Iterable[Array]) -> Array:
        """The linear predictor: shape (rows,) for one draw, or (rows, n) if the arguments have n columns."""
        eta = self.x @ beta
        if self.offset is not None:
            eta += self.offset if beta.ndim == 1 else self.offset[:, None]
        for codes, effect in zip(self.codes, effects, strict=True):
            eta += effect.take(codes, axis=0)
        return eta


def add_by_level(totals: Array, codes: Array, values: Array) -> None:
    """Add each row of ``values`` to the row of the contiguous array ``totals`` that its code names."""
    if values.ndim == 1:
        totals += np.bincount(codes, values, len(totals))
    else:
        # add.at is fast only in one dimension.
        width = values.shape[1]
        np.add.at(totals.reshape(-1), (codes[:, None] * width + np.arange(width)).ravel(), values.ravel())


def triangular_factor(blocks: Iterable[Array]) -> Array:
    """A small matrix with the same cross products as the stacked ``blocks``, without squaring their condition."""
    factor = None
    for block in blocks:
        factor = np.linalg.qr(block if factor is None else np.vstack([factor, block]), mode="r")
    return np.asarray(factor)
