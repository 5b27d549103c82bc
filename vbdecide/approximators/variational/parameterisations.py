"""Local coordinates for a family around one of its members, with the derivatives that a fit needs.

Zero is the member itself, and the coordinates are scaled so that the KL divergence has a curvature near one.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from vbdecide.core.types import Array
from vbdecide.distributions.densities import LOG_ROOT_TWO_PI, Density, Gaussian, IndependentT, MultivariateT
from vbdecide.distributions.low_rank import LowRankGaussian
from vbdecide.distributions.noise import balanced, matched_normals, orthogonal_normals
from vbdecide.distributions.scale_matrix import along, inverse, pulled_back, pushed_forward
from vbdecide.numerics.curvature import diagonal_samples
from vbdecide.numerics.differences import central_difference
from vbdecide.numerics.target import Target

# The KL divergence has curvature 2 in a log sd.
_LOG_UNIT = 0.5**0.5
# A longer move in one round could overflow, in the user's density as much as here.
_MOST_LOG_CHANGE = 8.0
DF_RANGE = (1.0, 300.0)


def _growth(x: Array) -> Array:
    return np.exp(_LOG_UNIT * x)


class Parameterisation(ABC):
    """Coordinates ``x`` of length ``size``. Draws come in ``strata`` equal runs, one for each mixture component."""

    size: int
    strata: int = 1
    #: Whether different ``x`` give the same density. A linear correction of the gradient would reward such moves.
    redundant: bool = False

    @property
    def fewest_draws(self) -> int | None:
        """How many draws give the ELBO about the right curvature, if not the usual four for each coordinate."""
        return None

    @abstractmethod
    def density(self, x: Array) -> Any:
        """The member of the family at ``x``."""

    @abstractmethod
    def covers(self, x: Array) -> bool:
        """Whether ``x`` is near enough to be tried."""

    @abstractmethod
    def noise(self, n: int, rng: np.random.Generator) -> Any:
        """Fixed noise for ``n`` draws in each stratum."""

    def draw(self, x: Array, noise: Any) -> Array:
        """The draws that the noise gives at ``x``."""
        return np.asarray(self.density(x).push(noise))

    def log_prob(self, x: Array, noise: Any, z: Array) -> Array:
        """log q at the draws ``z`` that the noise gave."""
        return np.asarray(self.density(x).log_prob(z))

    def log_shares(self, x: Array) -> Array:
        """The log probability of each stratum."""
        return np.zeros(1)

    @abstractmethod
    def pull_back(self, x: Array, noise: Any, slopes: Array) -> Array:
        """The gradient in ``x`` of ``sum(slopes * draws)``."""

    @abstractmethod
    def slopes(self, x: Array, z: Array) -> Array:
        """The gradient of log q in ``z``, for each row."""

    @abstractmethod
    def score(self, x: Array, z: Array, weights: Array) -> Array:
        """The gradient in ``x`` of ``weights @ log q(z)`` with ``z`` held fixed."""

    def pathwise(self, x: Array, noise: Any, z: Array, gradients: Array, weights: Array, by_share: Array) -> Array:
        """The gradient in ``x`` of ``weights @ (log p - log q) + by_share @ log_shares`` as the draws move."""
        return self.pull_back(x, noise, (gradients - self.slopes(x, z)) * weights[:, None]) - self.score(x, z, weights)


class GaussianParameterisation(Parameterisation):
    """The mean moves along ``basis``, and the scale is multiplied by a triangle that is free where ``free`` is."""

    def __init__(self, origin: Gaussian, basis: Array, free: tuple[Array, ...] | None = None) -> None:
        self.origin, self.basis, self.dim = origin, basis, origin.dim
        self.free = free or np.tril_indices(self.dim if origin.scale.ndim == 2 else 0, -1)
        self.size = 2 * self.dim + len(self.free[0])

    def density(self, x: Array) -> Gaussian:
        shift, log_scale, off_diagonal = np.split(x, [self.dim, 2 * self.dim])
        mean = self.origin.mean + along(self.basis, shift)
        if self.origin.scale.ndim == 1:
            return Gaussian(mean, self.origin.scale * _growth(log_scale))
        triangle = np.diag(_growth(log_scale))
        triangle[self.free] = off_diagonal
        return Gaussian(mean, self.origin.scale @ triangle)

    def covers(self, x: Array) -> bool:
        return bool(np.abs(x[self.dim : 2 * self.dim]).max() < _MOST_LOG_CHANGE)

    def noise(self, n: int, rng: np.random.Generator) -> Array:
        return matched_normals(n, self.dim, rng)

    def log_prob(self, x: Array, noise: Array, z: Array) -> Array:
        # Solving for the noise again would turn a nearly singular scale's rounding error into a gain in the ELBO.
        return np.asarray(-np.sum(noise**2, axis=1) / 2 - self.dim * LOG_ROOT_TWO_PI - self.density(x).log_det)

    def pull_back(self, x: Array, noise: Array, slopes: Array, log_det: float = 0.0) -> Array:
        """As :meth:`Parameterisation.pull_back`, plus the gradient of ``log_det`` times the scale's log determinant."""
        if self.origin.scale.ndim == 1:
            diagonal, off_diagonal = np.einsum("ij,ij->j", slopes, noise) * self.origin.scale, np.empty(0)
        else:
            triangle = self.origin.scale.T @ (slopes.T @ noise)
            diagonal, off_diagonal = np.diag(triangle), triangle[self.free]
        log_scale = _LOG_UNIT * (diagonal * _growth(x[self.dim : 2 * self.dim]) + log_det)
        return np.concatenate([pulled_back(self.basis, slopes.sum(axis=0)), log_scale, off_diagonal])

    def unwhitened(self, x: Array, slopes: Array) -> Array:
        """Gradients in ``z`` from gradients in the standardised draws."""
        return pushed_forward(self.density(x).scale, slopes)

    def slopes(self, x: Array, z: Array) -> Array:
        return self.unwhitened(x, -self.density(x).whiten(z))

    def score(self, x: Array, z: Array, weights: Array) -> Array:
        white = self.density(x).whiten(z)
        return self.pull_back(x, white, self.unwhitened(x, white * weights[:, None]), -weights.sum())

    def pathwise(self, x: Array, noise: Array, z: Array, gradients: Array, weights: Array, by_share: Array) -> Array:
        # Along a path only the determinant in log q changes.
        return self.pull_back(x, noise, gradients * weights[:, None], weights.sum())


class MeanFieldParameterisation(GaussianParameterisation):
    """A diagonal Gaussian whose noise is laid out by how strongly ``model`` ties each coordinate to the others."""

    def __init__(self, origin: Gaussian, basis: Array, model: Target) -> None:
        super().__init__(origin, basis)
        self.model = model

    @cached_property
    def coupling(self) -> Array:
        """For each coordinate, the sum of its squared partial correlations, roughly."""
        samples = diagonal_samples(self.model, self.origin.mean, self.origin.scale, 8, np.random.default_rng(0))
        with np.errstate(all="ignore"):
            return np.asarray(np.nan_to_num(samples.var(axis=0) / np.maximum(samples.mean(axis=0) ** 2, 1), posinf=0))

    @property
    def fewest_draws(self) -> int:
        # Chance correlation among b pairs of draws errs in a precision by the root of coupling / b.
        pairs = np.clip(16 * self.coupling.mean(), 12, 256)
        return 2 * int(max(8, self.dim + 1 if 2 * pairs > self.dim else pairs))

    def noise(self, n: int, rng: np.random.Generator) -> Array:
        return orthogonal_normals(n, self.coupling, rng)


class StudentParameterisation(Parameterisation):
    """Location and scale as for a Gaussian, then one coordinate for the degrees of freedom if ``learn``."""

    _DIFFERENCE = 1e-4

    def __init__(self, origin: MultivariateT | IndependentT, basis: Array, learn: bool) -> None:
        self.origin, self.learn, self.independent = origin, learn, isinstance(origin, IndependentT)
        self.inner = GaussianParameterisation(Gaussian(origin.mean, origin.scale), basis)
        self.size = self.inner.size + 1

    def _df(self, x: Array) -> float:
        if not self.learn:
            return self.origin.df
        low, high = np.log(DF_RANGE)
        position = np.clip((np.log(self.origin.df) - low) / (high - low), 0.01, 0.99)
        return float(np.exp(low + (high - low) * special.expit(special.logit(position) + x[-1])))

    def density(self, x: Array) -> Density:
        inner = self.inner.density(x[:-1])
        return type(self.origin)(inner.mean, inner.scale, self._df(x))

    def covers(self, x: Array) -> bool:
        return self.inner.covers(x[:-1])

    def noise(self, n: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Directions and the ranks of their lengths: even lengths leave little noise to mislead the fit of df."""
        normal = self.inner.noise(n, rng)
        sizes = np.abs(normal) if self.independent else np.linalg.norm(normal, axis=1, keepdims=True)
        ranks = np.tile(sizes[: n // 2].argsort(axis=0).argsort(axis=0), (2, 1))
        if self.independent:
            return np.sign(normal), ranks
        return balanced(normal / sizes, self._lengths(max(self.origin.df, 8), n // 2)[ranks]), ranks

    def _lengths(self, df: float, count: int) -> Array:
        dim = 1 if self.independent else self.origin.dim
        return np.asarray(np.sqrt(dim * special.fdtri(dim, df, (np.arange(count) + 0.5) / count)))

    def _standard(self, x: Array, noise: tuple[Array, Array]) -> Array:
        directions, ranks = noise
        return np.asarray(directions * self._lengths(self._df(x), len(ranks) // 2)[ranks])

    def draw(self, x: Array, noise: tuple[Array, Array]) -> Array:
        return self.inner.draw(x[:-1], self._standard(x, noise))

    def _by_df(self, x: Array, function: Callable[[Array], Array]) -> float:
        if not self.learn:
            return 0.0
        return float(central_difference(lambda last: function(np.append(x[:-1], last)), x[-1], self._DIFFERENCE).sum())

    def pull_back(self, x: Array, noise: tuple[Array, Array], slopes: Array) -> Array:
        standard = pulled_back(self.inner.density(x[:-1]).scale, slopes)
        by_df = self._by_df(x, lambda moved: standard * self._standard(moved, noise))
        return np.append(self.inner.pull_back(x[:-1], self._standard(x, noise), slopes), by_df)

    def slopes(self, x: Array, z: Array) -> Array:
        white, df = self.inner.density(x[:-1]).whiten(z), self._df(x)
        squares = white**2 if self.independent else np.sum(white**2, axis=1, keepdims=True)
        return self.inner.unwhitened(x[:-1], -white * (df + (1 if self.independent else z.shape[1])) / (df + squares))

    def score(self, x: Array, z: Array, weights: Array) -> Array:
        white = self.inner.density(x[:-1]).whiten(z)
        inner = self.inner.pull_back(x[:-1], white, -self.slopes(x, z) * weights[:, None], -weights.sum())
        return np.append(inner, self._by_df(x, lambda moved: weights * self.density(moved).log_prob(z)))


class LowRankParameterisation(Parameterisation):
    """The mean and each factor move along ``basis``; the diagonal moves on the log scale."""

    redundant = True

    def __init__(self, origin: LowRankGaussian, basis: Array) -> None:
        self.origin, self.basis, self.dim = origin, basis, origin.dim
        self.size = self.dim * (2 + origin.factor.shape[1])

    def density(self, x: Array) -> LowRankGaussian:
        rows = x.reshape(-1, self.dim)
        return LowRankGaussian(
            self.origin.mean + along(self.basis, rows[0]),
            self.origin.diagonal * _growth(rows[1]),
            self.origin.factor + along(self.basis, rows[2:]).T,
        )

    def covers(self, x: Array) -> bool:
        return bool(np.abs(x[self.dim : 2 * self.dim]).max() < _MOST_LOG_CHANGE)

    def noise(self, n: int, rng: np.random.Generator) -> Array:
        return matched_normals(n, self.dim + self.origin.factor.shape[1], rng)

    def _packed(self, mean: Array, log_diagonal: Array, factors: Array) -> Array:
        parts = pulled_back(self.basis, mean), _LOG_UNIT * log_diagonal, pulled_back(self.basis, factors).ravel()
        return np.concatenate(parts)

    def pull_back(self, x: Array, noise: Array, slopes: Array) -> Array:
        log_diagonal = np.einsum("ij,ij->j", slopes, noise[:, : self.dim]) * self.density(x).diagonal
        return self._packed(slopes.sum(axis=0), log_diagonal, noise[:, self.dim :].T @ slopes)

    def slopes(self, x: Array, z: Array) -> Array:
        q = self.density(x)
        return q.solve(q.mean - z)

    def score(self, x: Array, z: Array, weights: Array) -> Array:
        q, total = self.density(x), weights.sum()
        solved = q.solve(z - q.mean)
        log_diagonal = q.diagonal**2 * (weights @ solved**2 - total * q.precision_diagonal)
        factors = (solved @ q.factor * weights[:, None]).T @ solved - total * q.solve(q.factor.T)
        return self._packed(weights @ solved, log_diagonal, factors)


class SmallLowRankParameterisation(LowRankParameterisation):
    """Draws go through the Cholesky factor, so factors that give one covariance also give the same draws.

    With noise of their own, spare factors turn to fit the draws, and settling then takes many times as many.
    """

    def noise(self, n: int, rng: np.random.Generator) -> Array:
        return matched_normals(n, self.dim, rng)

    def draw(self, x: Array, noise: Array) -> Array:
        return self.density(x).as_gaussian().push(noise)

    def pathwise(self, x: Array, noise: Array, z: Array, gradients: Array, weights: Array, by_share: Array) -> Array:
        return self.pull_back(x, noise, gradients * weights[:, None], weights.sum())

    def pull_back(self, x: Array, noise: Array, slopes: Array, log_det: float = 0.0) -> Array:
        q = self.density(x)
        scale = q.as_gaussian().scale
        inner = np.tril(scale.T @ (slopes.T @ noise)) + log_det * np.eye(self.dim)
        whitening = inverse(scale)
        # Twice the gradient in the covariance, by the derivative of a Cholesky factor.
        by_cov = whitening.T @ (inner + np.tril(inner, -1).T) @ whitening
        return self._packed(slopes.sum(axis=0), np.diag(by_cov) * q.diagonal**2, q.factor.T @ by_cov)
