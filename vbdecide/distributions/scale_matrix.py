"""A square root of a covariance: a lower triangular matrix, or a vector that holds a diagonal one."""

import numpy as np

from vbdecide.core.types import Array


def along(basis: Array, rows: Array) -> Array:
    """Displacements from their coordinates in ``basis``."""
    return rows * basis if basis.ndim == 1 else rows @ basis.T


def pulled_back(basis: Array, gradients: Array) -> Array:
    """Gradients with respect to coordinates in ``basis``."""
    return gradients * basis if basis.ndim == 1 else gradients @ basis


def widths(basis: Array) -> Array:
    """The marginal standard deviations that a basis stands for."""
    return basis if basis.ndim == 1 else np.linalg.norm(basis, axis=1)


def dense(basis: Array) -> Array:
    """A basis as a matrix."""
    return np.diag(basis) if basis.ndim == 1 else basis
