"""Split R-hat and effective size of the worst columns among many, allowing for chance."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from vbdecide.core.types import Array

RHAT_LIMIT = 1.01
LEAST_SIZE = 400
_SUSPECTS = 2
_CELLS_AT_ONCE = 1_000_000


@dataclass(frozen=True)
class Limits:
    """The least effective size and the largest R-hat that pass; by default those of Vehtari and others (2021).

    ``can_be_apart`` is false for chains so short that a large R-hat may only mean slow mixing.
    """

    size: int = LEAST_SIZE
    rhat: float = RHAT_LIMIT
    can_be_apart: bool = True


USUAL_LIMITS = Limits()


@dataclass(frozen=True)
class Mixing:
    """How one column mixed, with the limits that apply to it."""

    column: int
    rhat: float
    rhat_limit: float
    size: float
    size_limit: float


def worst_columns(chains: Array, limits: Limits) -> list[Mixing]:
    """Diagnose the columns of ``chains`` (chain, draw, column) that a quick screen finds most suspect.

    One column is held to the ``limits``. The worst of many looks worse than it
    is, so its limits are widened by what chance alone would do to well-mixed chains.
    """
    half = chains.shape[1] // 2
    halves = chains[:, -2 * half :].reshape(2 * len(chains), half, -1)
    varying = np.flatnonzero(np.ptp(halves, axis=(0, 1)) > 0)
    if not len(varying):
        return []
    pieces = np.array_split(varying, min(len(varying), 1 + halves.size // _CELLS_AT_ONCE))
    scores = np.hstack([_screen(halves[:, :, piece]) for piece in pieces])
    suspects = varying[np.unique(np.argsort(scores, axis=1)[:, -_SUSPECTS:])]
    return [_diagnose(halves[:, :, column], int(column), len(varying), limits) for column in suspects]


def _screen(halves: Array) -> Array:
    """For each column: disagreement in level, disagreement in spread, and slowness. Larger is worse."""
    few = halves.reshape(-1, halves.shape[2])[:: max(1, halves[:, :, 0].size // 200)]
    centred = halves - np.median(few, axis=0)
    spread = np.median(np.abs(few - np.median(few, axis=0)), axis=0)
    scaled = centred / np.where(spread > 0, spread, np.abs(centred).max(axis=(0, 1)) / 4)
    level = np.clip(scaled, -4, 4).astype(np.float32)
    batch = max(1, min(32, halves.shape[1] // 4))
    means = level[:, : halves.shape[1] // batch * batch].reshape(len(level), -1, batch, level.shape[2]).mean(axis=2)
    variance = level.var(axis=(0, 1)) + 1e-30
    between = [series.mean(axis=1).var(axis=0) for series in (level, np.abs(level))]
    return np.stack([*between, means.var(axis=(0, 1))]) / variance


def _diagnose(halves: Array, column: int, columns: int, limits: Limits) -> Mixing:
    from arviz_stats.base import array_stats

    count, length = halves.shape
    level, spread = _normal_scores(halves), _normal_scores(np.abs(halves - np.median(halves)))
    with np.errstate(all="ignore"):
        rhat = float(np.nanmax(array_stats.rhat(np.stack([level, spread]), method="identity")))
        # Disagreement between chains is R-hat's matter; counted here too it would excuse itself below.
        size = float(array_stats.ess(level - level.mean(axis=1, keepdims=True), method="identity"))
    if columns == 1:
        return Mixing(column, rhat, limits.rhat, size, limits.size)
    chance = special.chdtri(count - 1, 0.01 / columns) / (count - 1)
    # An estimated size near 400 is off by about 17%.
    size_limit = limits.size * float(np.exp(0.17 * special.ndtri(0.5 / columns)))
    by_chance = float(np.sqrt(1 - 1 / length + chance * count / max(size, limits.size)))
    return Mixing(column, rhat, max(limits.rhat, by_chance), size, size_limit)


def _normal_scores(values: Array) -> Array:
    from scipy.stats import rankdata

    return special.ndtri((rankdata(values) - 0.375) / (values.size + 0.25)).reshape(values.shape)
