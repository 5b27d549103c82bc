"""What the built-in models share: one fused routine for the density and its gradient."""

import copy
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from vbdecide.core.batches import batches
from vbdecide.core.errors import InputError
from vbdecide.core.types import Array, Values
from vbdecide.models.base import BaseModel
from vbdecide.models.constraints import Constraint
from vbdecide.models.model import Model

# Work arrays of this many numbers stay in a processor's second-level cache.
CACHE_CELLS = 2**15
_FOLD = 16


class BuiltinModel(Model):
    """A model whose density is written directly on the unconstrained scale.

    Subclasses work on *points*: an array of shape (dim,) for one draw or (dim, n) for several. One
    routine then serves both, and a sampler's single draws get scalar arithmetic. These densities are sound
    everywhere, so a NaN can only be overflow far from the mass, and it is given as minus infinity.
    """

    def __init__(self, params: Mapping[str, Constraint], coords: Mapping[str, Any] | None = None) -> None:
        super().__init__(self._constrained_density, params, vectorized=True, coords=coords)

    @abstractmethod
    def _evaluate(self, points: Array, grad: Array | None) -> Any:
        """The log density of each point. Its gradient is added to ``grad``, if that is given."""

    @property
    def _block(self) -> int:
        """How many draws to evaluate together."""
        return max(16, CACHE_CELLS // self.dim)

    def _constrained_density(self, values: Values) -> Array:
        z = self.unconstrain(values)
        return self.logp(z) - self.log_jacobian(z)

    def _evaluate_rows(self, z: Array, grad: Array | None) -> Array:
        with np.errstate(all="ignore"):
            if len(z) == 1:
                value = self._evaluate(z[0], None if grad is None else grad[0])
                return np.array([value if value < np.inf else -np.inf])
            values, block = np.empty(len(z)), self._block
            for part in batches(len(z), block):
                values[part] = self._evaluate(np.ascontiguousarray(z[part].T), None if grad is None else grad[part].T)
            return np.where(values < np.inf, values, -np.inf)

    def logp(self, z: Array) -> Array:
        return self._evaluate_rows(z, None)

    def logp_and_grad(self, z: Array) -> tuple[Array, Array]:
        grad = np.zeros(z.shape)
        return self._evaluate_rows(z, grad), grad

    def prior_model(self) -> BaseModel:
        # Unlike a user's bare density, one of these may hold data, so it is never taken as its own prior.
        return BaseModel.prior_model(self)


class RowModel(BuiltinModel):
    """A built-in model whose log likelihood is ``_weight`` times a sum over rows."""

    n_rows: int
    _weight = 1.0

    @abstractmethod
    def _keep_rows(self, index: Array) -> None:
        """Replace this copy's data with the chosen rows."""

    def on_rows(self, index: Array, weight: float = 1.0) -> Self:
        other = copy.copy(self)
        other._keep_rows(index)
        other.n_rows, other._weight, other.log_density = len(index), self._weight * weight, other._constrained_density
        return other


def column(vector: Array, points: Array) -> Array:
    """``vector`` shaped to broadcast down the first axis of ``points``."""
    return vector if points.ndim == 1 else vector[:, None]


def inner(a: Array, b: Array) -> Any:
    """The sum of products down the first axis."""
    return a.dot(b) if a.ndim == 1 else np.einsum("in,in->n", a, b)


def sum_of_logs(factors: Array) -> Any:
    """The sum of logarithms down the first axis. Factors are multiplied first, which saves most of the logarithms."""
    whole = len(factors) // _FOLD * _FOLD
    if factors.size < 1024 or not whole:
        return np.add.reduce(np.log(factors))
    products = np.multiply.reduce(factors[:whole].reshape(_FOLD, -1, *factors.shape[1:]))
    total = np.add.reduce(np.log(products))
    return total if whole == len(factors) else total + np.add.reduce(np.log(factors[whole:]))


def finite_array(name: str, values: Any) -> Array:
    """``values`` as a new array of floats, or raise if any is missing or is not a number."""
    try:
        array = np.array(values, dtype=float)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a rectangular array of numbers, with none missing.") from None
    if not array.size:
        raise InputError(f"{name} is empty; pass at least one value.")
    if not np.isfinite(array).all():
        raise InputError(f"{name} has missing or infinite values; drop or fill them first.")
    return array


def covariance_factor(name: str, cov: Any, dim: int) -> Array:
    """The Cholesky factor of a covariance given as a matrix, a vector of variances or one variance."""
    matrix = finite_array(name, cov)
    if matrix.size == 1 or matrix.shape == (dim,):
        matrix = np.eye(dim) * matrix.ravel()
    if matrix.shape != (dim, dim):
        raise InputError(f"{name} has shape {matrix.shape}; pass a {dim} by {dim} matrix or {dim} variances.")
    scale = np.sqrt(np.abs(np.diag(matrix)))
    if np.any(np.abs(matrix - matrix.T) > 1e-8 * np.outer(scale, scale)):
        raise InputError(f"{name} is not symmetric; pass a covariance matrix, not its factor.")
    try:
        return np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        raise InputError(
            f"{name} is not positive definite; variances must be above 0 and correlations between -1 and 1."
        ) from None
