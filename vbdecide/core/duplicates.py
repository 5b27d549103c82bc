"""Tell copied draws, which add no information, from ties that a coarse grid causes."""

from collections.abc import Sequence

import numpy as np

from vbdecide.core.types import Array

_COLUMNS_COMPARED = 24


def first_occurrences(matrices: Sequence[Array]) -> Array | None:
    """For each row of the matrices side by side, the first equal row; None if no row is a copy."""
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
    # Counts and rounded values tie by chance when their grid has few cells for so many draws.
    if len(first) > 1 and sum(np.log(_grid_cells(column)) for column in picked) < np.log(10 * n):
        return None
    # Among values with many digits, a round one that recurs is a point mass, as at zero or at a cap.
    is_round = np.all([_is_round(column[first]) | (np.ptp(column) == 0) for column in picked], axis=0)
    if is_round.mean() >= 0.5:
        return first[inverse]
    rows = np.where(is_round[inverse], np.arange(n), first[inverse])
    return None if np.array_equal(rows, np.arange(n)) else rows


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
