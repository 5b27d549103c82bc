"""The log Jacobian determinant of any model's map to its constrained parameters, by central differences."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from vbdecide.core.batches import batches
from vbdecide.core.errors import InputError
from vbdecide.core.types import Array, Values

# Truncation and rounding then each cost about 1e-9 of a derivative.
_STEP = 1e-4
_PROBES = 3
_CELLS = 2**20


class LogJacobian:
    """The function ``z -> log |det dx/dz|``, where ``x`` holds the free elements of the parameters.

    An element is free if those before it, in row-major order, do not determine it: all but the last of a simplex,
    and one triangle of a covariance matrix. Dirichlet and Wishart densities are written on these.

    The Jacobian is split once into independent blocks. Linear ones add a constant, and the others are
    differenced together, so a point costs two calls of ``constrain`` for each column of the widest.
    """

    def __init__(self, constrain: Callable[[Array], Values], names: Sequence[str], centre: Array) -> None:
        self._constrain, self._names = constrain, names
        probes = centre + np.random.default_rng(0).standard_normal((_PROBES, len(centre)))
        jacobians = [self._jacobian(point) for point in probes]
        self._constant, by_width = 0.0, defaultdict(list)
        for rows, columns in _blocks(sum(map(abs, jacobians))):
            first, *others = (jacobian[rows][:, columns].toarray() for jacobian in jacobians)
            free = _free_rows(first)
            if all(np.allclose(first, other, rtol=1e-7, atol=0) for other in others):
                self._constant += np.linalg.slogdet(first[free]).logabsdet
            else:
                by_width[len(columns)].append((rows[free], columns))
        self._curved: list[Array] = [np.array(blocks).swapaxes(0, 1) for blocks in by_width.values()]

    def __call__(self, z: Array) -> Array:
        total = np.full(len(z), self._constant)
        for rows, columns in self._curved:
            for part in batches(len(z), max(1, _CELLS // (z.shape[1] * columns.shape[1]))):
                slopes = [self._slopes(z[part], rows, moved) for moved in columns.T]
                total[part] += np.linalg.slogdet(np.stack(slopes, axis=-1)).logabsdet.sum(axis=1)
        return total

    def _elements(self, z: Array) -> Array:
        values = self._constrain(z)
        return np.hstack([np.reshape(values[name], (len(z), -1)) for name in self._names])

    def _slopes(self, z: Array, rows: Array, moved: Array) -> Array:
        """The derivative of each block's ``rows`` by its one ``moved`` coordinate, shape (n, blocks, width)."""
        step = np.zeros(z.shape)
        step[:, moved] = _STEP * (1 + np.abs(z[:, moved]))
        return (self._elements(z + step) - self._elements(z - step))[:, rows] / (2 * step[:, moved, None])

    def _jacobian(self, point: Array) -> sparse.csr_array:
        steps, parts = _STEP * (1 + np.abs(point)), []
        for part in batches(len(point), max(1, _CELLS // len(point))):
            step = np.eye(part.stop - part.start, len(point), part.start) * steps
            change = self._elements(point + step) - self._elements(point - step)
            parts.append(sparse.csr_array(change / (2 * steps[part, None])))
        return sparse.vstack(parts).T.tocsr()


def _blocks(pattern: sparse.csr_array) -> Iterator[tuple[Array, Array]]:
    """The rows and columns of each set of elements and coordinates that depend only on each other."""
    _, labels = connected_components(sparse.block_array([[None, pattern], [pattern.T, None]]), directed=False)
    of_rows, of_columns = np.split(labels, [pattern.shape[0]])
    for label in np.unique(of_columns):
        yield np.flatnonzero(of_rows == label), np.flatnonzero(of_columns == label)


def _free_rows(block: Array) -> list[int]:
    """The first rows that are linearly independent, by Gram-Schmidt."""
    if block.shape[0] == block.shape[1]:
        return list(range(len(block)))
    free: list[int] = []
    basis = np.empty((0, block.shape[1]))
    for at, row in enumerate(block):
        rest = row - basis.T @ (basis @ row)
        if len(free) < block.shape[1] and np.linalg.norm(rest) > 1e-6 * np.linalg.norm(row):
            free.append(at)
            basis = np.vstack([basis, rest / np.linalg.norm(rest)])
    if len(free) < block.shape[1]:
        raise InputError("The model's parameters do not determine its coordinates, so they have no joint density.")
    return free
