"""A model's curvature at any points, by whichever of its structure and a dense matrix is cheaper."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from vbdecide.core.types import Array
from vbdecide.numerics.curvature import curvature
from vbdecide.numerics.sparse_hessian import Basis, Sparsity
from vbdecide.numerics.target import Target

# Up to here dense algebra costs less than sparse. Up to the second limit it still costs less than poor mixing.
DENSE_LIMIT, _DENSE_LIMIT_WITHOUT_PATTERN = 400, 1200


@dataclass(frozen=True, eq=False)
class Curvature:
    """Measures minus the Hessian of ``target`` in units of ``sd``."""

    target: Target
    sd: Array
    pattern: Sparsity | None

    @classmethod
    def near(cls, target: Target, point: Array, sd: Array) -> Self:
        """For the neighbourhood of ``point``, where the density's widths are about ``sd``."""
        return cls(target, sd, Sparsity.detect(target, point, sd))

    @property
    def is_dense(self) -> bool:
        """Whether matrices are held as arrays."""
        return self.target.dim <= (DENSE_LIMIT if self.pattern else _DENSE_LIMIT_WITHOUT_PATTERN)

    def at(self, points: Array) -> Any:
        """The average over ``points``; None if it is not finite, or is neither sparse nor small."""
        if self.pattern is not None:
            matrix = self.pattern.curvature(self.target, points, self.sd)
            return None if not np.isfinite(matrix.data).all() else matrix.toarray() if self.is_dense else matrix
        if not self.is_dense:
            return None
        mean = np.mean([curvature(self.target, point, self.sd) for point in points], axis=0)
        return mean if np.isfinite(mean).all() else None

    def basis(self, matrix: Any) -> Basis:
        """The basis in which ``matrix``, as :meth:`at` gives it, is the identity; without one, the sds alone."""
        if not self.is_dense:
            if matrix is None or self.pattern is None:
                return Basis(sparse.diags_array(self.sd), sparse.diags_array(1 / self.sd))
            return self.pattern.basis(matrix, self.sd)
        root = inverse_root(np.eye(len(self.sd)) if matrix is None else matrix)
        return Basis(self.sd[:, None] * root.matrix, root.inverse / self.sd)


def inverse_root(matrix: Array) -> Basis:
    """The basis in which a symmetric matrix is the identity. Its eigenvalues are taken by their size."""
    size = np.sqrt(np.where(np.abs(np.diag(matrix)) > 1e-6, np.abs(np.diag(matrix)), 1))
    values, vectors = np.linalg.eigh(matrix / size / size[:, None])
    roots = np.sqrt(np.where(np.abs(values) > 1e-14, np.maximum(np.abs(values), 1e-9), 1))
    return Basis((vectors / roots) @ vectors.T / size[:, None], (vectors * roots) @ vectors.T * size)
