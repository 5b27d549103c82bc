"""Tell copied draws, which add no information, from ties that a coarse grid causes."""

from collections.abc import Sequence

import numpy as np

from vbdecide.core.types import Array

_COLUMNS_COMPARED = 24
_ROWS_FOR_GRID = 50_000
# A fourth difference leaves the noise of a histogram and removes its smooth shape.
_DIFFERENCE = np.array([1, -4, 6, -4, 1])
# Honest histograms stay below this multiple of Poisson noise.
_MOST_DISPERSION = 4
# Copies from a larger pool than this leave enough distinct draws for a verdict.
_LARGE_POOL = 2000


def first_occurrences(matrices: Sequence[Array], *, resampled: bool = False) -> Array | None:
    """For each row of the matrices side by side, the first equal row; None if no row is a copy.

    Of rows known to be ``resampled``, all equal ones are copies.
    """
    matrices = [matrix for matrix in matrices if matrix.size]
    share = max(1, _COLUMNS_COMPARED // max(len(matrices), 1))
    picked = [
        matrix[:, j] for matrix in matrices for j in np.unique(np.linspace(0, matrix.shape[1] - 1, share).astype(int))
    ]
    if not picked or len(np.unique(picked[0])) == len(picked[0]):
        return None
    fingerprint = np.zeros(len(picked[0]), dtype=np.uint64)
    for column in picked:
        fingerprint = (fingerprint ^ (column + 0.0).view(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        fingerprint ^= fingerprint >> np.uint64(29)
    _, first, inverse = np.unique(fingerprint, return_index=True, return_inverse=True)
    n = len(fingerprint)
    if len(first) == n:
        return None
    if resampled:
        return first[inverse]
    # Counts and rounded values tie by chance when their grid has few cells for so many draws.
    cells = [_grid_cells(column[:: 1 + n // _ROWS_FOR_GRID]) for column in picked]
    if len(first) > 1 and np.log(cells).sum() < np.log(10 * n):
        return first[inverse] if _is_lumpy(picked[int(np.argmax(cells))]) else None
    # Among values with many digits, a round one that recurs is a point mass, as at zero. So is an extreme
    # one, as at a cap, unless many others recur apart from their neighbours too.
    returns = np.bincount(inverse[np.append(True, np.diff(inverse) != 0)]) > 1
    capped = len(first) > 100 and returns.mean() < 0.02
    ends = [np.isin(c[first], (c.min(), c.max())) & (capped or np.ptp(c) == 0) for c in picked]
    atoms = np.all([_is_round(column[first]) | end for column, end in zip(picked, ends, strict=True)], axis=0)
    if atoms.mean() >= 0.5:
        return first[inverse]
    rows = np.where(atoms[inverse], np.arange(n), first[inverse])
    return None if np.array_equal(rows, np.arange(n)) else rows


def _is_lumpy(column: Array) -> bool:
    """Whether the counts on a grid may come from copies of a small pool, which make them rough.

    If n rows are resampled from m, each count has 1 + n / m times the Poisson variance.
    """
    low, high = np.quantile(column, [0.001, 0.999], method="nearest")
    step = np.diff(np.unique(column)).min(initial=np.inf)
    counts = np.bincount(np.rint((column[(low <= column) & (column <= high)] - low) / step).astype(int))
    if len(counts) < 3 * len(_DIFFERENCE):
        # Too few cells to tell. Counts and categories tie by nature; fractions rounded so coarsely may be copies.
        return len(counts) > 3 and bool(np.any(column != np.round(column)))
    noise, poisson = np.convolve(counts, _DIFFERENCE, "valid") ** 2, np.convolve(counts, _DIFFERENCE**2, "valid")
    # One point mass, as at zero, spoils the differences that span it.
    kept = np.argsort(noise)[: -len(_DIFFERENCE)]
    dispersion = noise[kept].sum() / max(poisson[kept].sum(), 1)
    return bool(dispersion > max(_MOST_DISPERSION, 1 + len(column) / _LARGE_POOL))


def _is_round(values: Array) -> Array:
    """Whether each value has at most three significant digits."""
    digits = values / 10 ** (np.floor(np.log10(np.abs(values) + 1e-300)) - 2)
    return np.asarray(np.abs(digits - np.round(digits)) < 1e-9)


def _grid_cells(column: Array) -> float:
    """Roughly how many grid points the column's bulk covers; infinite if it lies on no grid."""
    distinct = np.unique(column)
    if len(distinct) == 1:
        return 1.0
    gaps = np.diff(distinct)
    steps = gaps / gaps.min()
    if np.abs(steps - np.round(steps)).max() > 1e-3:
        return np.inf
    return max(2.0, float(column.std() / gaps.min()))
