"""The curvature of a hierarchy or a time series, from a few gradients however many parameters it has.

Such a Hessian has a few dense rows, those of the global parameters, and otherwise lies on a few diagonals. Columns
that share no row are differenced together (Curtis, Powell and Reid 1974). The pattern is found by probing the
gradient, and is checked against it.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

from vbdecide.core.types import Array
from vbdecide.numerics.chunked import log_densities_and_gradients
from vbdecide.numerics.target import Target

_STEP = 0.01
_PROBED_COLUMNS = 16
_MOST_GROUPS = 128
# Entries are in units of the given sds, so the diagonal is near one.
_NEGLIGIBLE, _TOLERATED_ERROR = 1e-5, 0.05
_SMALLEST_PIVOT = 1e-8


class Basis(NamedTuple):
    """A square root of a covariance and its inverse: arrays, sparse arrays or linear operators."""

    matrix: Any
    inverse: Any


@np.errstate(all="ignore")
def _products(target: Target, points: Array, sd: Array, directions: Array) -> Array:
    """Minus the Hessian times each direction, averaged over ``points``, all in units of ``sd``."""
    total, shifts = np.zeros(directions.shape), _STEP * sd * directions
    for point in points:
        values, gradients = log_densities_and_gradients(target, np.vstack([point - shifts, point + shifts]))
        total += np.subtract(*np.split(gradients, 2)) if np.isfinite(values).all() else np.nan
    return np.asarray(total * sd / (2 * _STEP * len(points)))


def _indicators(groups: Array, count: int) -> Array:
    return (groups == np.arange(count)[:, None]).astype(float)


@dataclass(frozen=True, eq=False)
class Sparsity:
    """Where a Hessian may be nonzero: in the rows and columns that are ``dense``, and ``offsets`` from the diagonal."""

    dense: Array
    offsets: Array

    @classmethod
    def detect(cls, target: Target, point: Array, sd: Array) -> Self | None:
        """The pattern near ``point``, where the density's widths are about ``sd``; None if none would save work."""
        # The probes are part of the algorithm, not noise, so their seed is fixed.
        dim, rng = target.dim, np.random.default_rng(0)
        if dim < 4 * _PROBED_COLUMNS:
            return None
        columns = rng.choice(dim, _PROBED_COLUMNS, replace=False)
        touched = np.abs(_products(target, point[None], sd, 1.0 * (columns[:, None] == np.arange(dim)))) > _NEGLIGIBLE
        local = touched.sum(axis=1) <= 2 * np.median(touched.sum(axis=1))
        dense = touched[local].sum(axis=0) > 2
        dense[columns[~local]] = True
        probe, row = np.nonzero(touched[local] & ~dense)
        distances, counts = np.unique(np.abs(row - columns[local][probe]), return_counts=True)
        recurring = np.append(distances[counts > 1], 0)
        pattern = cls(dense, np.union1d(-recurring, recurring))
        signs = rng.choice([-1.0, 1.0], (3, dim))
        actual = _products(target, point[None], sd, signs)
        for _ in range(4):
            if pattern.groups > min(_MOST_GROUPS, dim / 2):
                return None
            errors = np.abs(signs @ pattern.curvature(target, point[None], sd) - actual).max(axis=0)
            errors = np.where(pattern.dense, 0, errors / (1 + np.abs(actual).max(axis=0) ** 0.5))
            if not errors.max() > _TOLERATED_ERROR:
                return pattern if np.isfinite(errors).all() else None
            # A dense row that the probes missed has the largest error.
            pattern = replace(pattern, dense=pattern.dense | (errors > errors.max() / 3))
        return None

    @property
    def period(self) -> int:
        """The least distance at which columns share no row outside the dense ones."""
        count = len(self.offsets)
        periods = range(count, _MOST_GROUPS + 1)
        return next((p for p in periods if len(np.unique(self.offsets % p)) == count), _MOST_GROUPS + 1)

    @property
    def groups(self) -> int:
        """The number of differences that give the whole Hessian."""
        return self.period + int(self.dense.sum())

    def curvature(self, target: Target, points: Array, sd: Array) -> sparse.csr_array:
        """Minus the Hessian in units of ``sd``, averaged over ``points``; not finite if it cannot be had."""
        dim, period, hubs, local = target.dim, self.period, np.flatnonzero(self.dense), np.flatnonzero(~self.dense)
        group = np.arange(dim) % period
        group[hubs] = period + np.arange(len(hubs))
        products = _products(target, points, sd, _indicators(group, self.groups))
        columns = np.repeat(local, len(self.offsets))
        rows = columns + np.tile(self.offsets, len(local))
        kept = np.isin(rows, local)
        rows = np.concatenate([rows[kept], np.tile(np.arange(dim), len(hubs))])
        columns = np.concatenate([columns[kept], np.repeat(hubs, dim)])
        # An entry between a dense and a local coordinate is measured once, and every other twice.
        halves = products[group[columns], rows] * np.where(self.dense[columns] & ~self.dense[rows], 1, 0.5)
        matrix = sparse.csr_array((halves, (rows, columns)), shape=(dim, dim))
        return matrix + matrix.T

    def basis(self, curvature: sparse.csr_array, sd: Array) -> Basis:
        """The basis in which ``curvature`` is the identity. Negative curvature is taken by its size."""
        local = np.flatnonzero(~self.dense)
        banded = csgraph.reverse_cuthill_mckee(curvature[local][:, local], symmetric_mode=True)
        # Eliminating the dense rows last leaves the factor as sparse as the matrix.
        order = np.concatenate([local[banded], np.flatnonzero(self.dense)])
        ridge = sparse.diags_array(np.where(curvature.diagonal() == 0, 1, _SMALLEST_PIVOT))
        factors = _unpivoted((curvature + ridge)[order][:, order])
        pivots = np.maximum(np.abs(factors.U.diagonal()), _SMALLEST_PIVOT)
        root = sparse.diags_array(np.sqrt(pivots)) @ factors.L.T @ sparse.diags_array(1 / sd[order])
        solver, back = _unpivoted(root.T), np.argsort(order)

        def solve(columns: Array) -> Array:
            return np.asarray(solver.solve(columns[order], "T")[back])

        def solve_transposed(columns: Array) -> Array:
            return np.asarray(solver.solve(columns[order])[back])

        operator = linalg.LinearOperator(root.shape, solve, solve_transposed, solve, float, solve_transposed)
        return Basis(operator, sparse.csr_array(root)[back][:, back])


def _unpivoted(matrix: Any) -> linalg.SuperLU:
    return linalg.splu(sparse.csc_array(matrix), "NATURAL", diag_pivot_thresh=0, options={"SymmetricMode": True})


def sparse_basis(target: Target, points: Array, sd: Array) -> Basis | None:
    """The basis for the curvature averaged over ``points``, or None if that is not sparse or not finite."""
    if (pattern := Sparsity.detect(target, points[0], sd)) is None:
        return None
    curvature = pattern.curvature(target, points, sd)
    return pattern.basis(curvature, sd) if np.isfinite(curvature.data).all() else None
