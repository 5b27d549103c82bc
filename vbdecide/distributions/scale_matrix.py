"""A square root of a covariance: a lower triangular matrix, or a vector that holds a diagonal one.

:func:`along`, :func:`pulled_back` and :func:`widths` also take a linear operator.
"""

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import LinearOperator

from vbdecide.core.types import Array


def along(basis: Array, rows: Array) -> Array:
    """Displacements from their coordinates in ``basis``."""
    return rows * basis if basis.ndim == 1 else rows @ basis.T


def coordinates(basis: Array, rows: Array) -> Array:
    """The inverse of :func:`along`."""
    if basis.ndim == 1:
        return rows / basis
    return np.asarray(linalg.solve_triangular(basis, rows.T, lower=True, check_finite=False).T)


def pulled_back(basis: Array, gradients: Array) -> Array:
    """Gradients with respect to coordinates in ``basis``."""
    return gradients * basis if basis.ndim == 1 else gradients @ basis


def pushed_forward(basis: Array, gradients: Array) -> Array:
    """The inverse of :func:`pulled_back`."""
    if basis.ndim == 1:
        return gradients / basis
    return np.asarray(linalg.solve_triangular(basis, gradients.T, lower=True, trans="T", check_finite=False).T)


def widths(basis: Array) -> Array:
    """The marginal standard deviations that a basis stands for."""
    if isinstance(basis, LinearOperator):
        # Its rows are not stored. These probes give each sd to about a tenth.
        return np.asarray(along(basis, np.random.default_rng(0).standard_normal((64, basis.shape[1]))).std(axis=0))
    return basis if basis.ndim == 1 else np.linalg.norm(basis, axis=1)


def dense(basis: Array) -> Array:
    """A basis as a matrix."""
    return np.diag(basis) if basis.ndim == 1 else basis


def diagonal(basis: Array) -> Array:
    """The diagonal of a basis."""
    return basis if basis.ndim == 1 else np.diag(basis)


def inverse(basis: Array) -> Array:
    """The inverse of a basis, as a matrix."""
    return np.asarray(linalg.solve_triangular(dense(basis), np.eye(len(basis)), lower=True, check_finite=False))


def cholesky_of(factor: Array) -> Array:
    """The Cholesky factor of ``factor @ factor.T``, without squaring its condition number."""
    lower = np.transpose(np.linalg.qr(factor.T, mode="r"))
    return np.asarray(lower * np.sign(np.diag(lower)))


def triangular(basis: Array) -> Array:
    """The same covariance's square root as a vector or a lower triangular matrix, if it is a linear operator."""
    return cholesky_of(basis @ np.eye(basis.shape[1])) if isinstance(basis, LinearOperator) else basis
