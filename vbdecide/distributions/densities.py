"""Normalised densities on a flat real vector: fits, proposals and exact posteriors are made of them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from vbdecide.core.errors import InputError
from vbdecide.core.types import Array
from vbdecide.distributions import scale_matrix
from vbdecide.distributions.noise import normals

LOG_ROOT_TWO_PI = 0.5 * float(np.log(2 * np.pi))


class Density(ABC):
    """A distribution on real vectors of length ``dim`` that can draw and give its log density."""

    @property
    @abstractmethod
    def dim(self) -> int:
        """The length of a draw."""

    @abstractmethod
    def sample(self, n: int, rng: np.random.Generator, *, stratified: bool = False) -> Array:
        """Draws, shape (n, dim); see :func:`vbdecide.distributions.noise.uniforms` for ``stratified``."""

    @abstractmethod
    def log_prob(self, z: Array) -> Array:
        """The normalised log density of each row of ``z``."""

    def centre_and_width(self) -> tuple[Array, Array]:
        """The mean and marginal sds; for a Student t, the centre and the half-widths of central 68% intervals."""
        gaussian = self.as_gaussian()
        return gaussian.mean, gaussian.sd

    def as_gaussian(self) -> "Gaussian":
        """The Gaussian with the same centre and spread."""
        raise InputError(f"A {type(self).__name__} is not a Gaussian, Student t or mixture; pass a fit that is.")

    def stretched(self, factor: float) -> "Density":
        """The density with every spread multiplied by ``factor``; a mixture's components keep their centres."""
        return self.as_gaussian().stretched(factor)

    def heavy_tailed(self) -> "Density":
        """A Student t with the same centre and spread, or one for each component, to serve as a proposal."""
        gaussian = self.as_gaussian()
        return MultivariateT(gaussian.mean, gaussian.scale, 4 + np.sqrt(self.dim) / 2)


@dataclass(frozen=True, eq=False)
class _LocationScale(Density):
    """``mean + scale @ noise``, where ``scale`` is lower triangular or a vector holding a diagonal."""

    mean: Array
    scale: Array

    @property
    def dim(self) -> int:
        return len(self.mean)

    @property
    def log_det(self) -> float:
        """The log determinant of ``scale``."""
        return float(np.log(np.abs(scale_matrix.diagonal(self.scale))).sum())

    @property
    def inverse_scale(self) -> Array:
        """The inverse of ``scale``, always as a matrix."""
        return scale_matrix.inverse(self.scale)

    def push(self, noise: Array) -> Array:
        """Map standardised rows to draws."""
        return self.mean + scale_matrix.along(self.scale, noise)

    def whiten(self, z: Array) -> Array:
        """The inverse of :meth:`push`."""
        return scale_matrix.coordinates(self.scale, z - self.mean)

    def stretched(self, factor: float) -> Self:
        return replace(self, scale=self.scale * factor)


@dataclass(frozen=True, eq=False)
class Gaussian(_LocationScale):
    """A normal distribution; ``scale`` is its Cholesky factor, or its sds if it is diagonal."""

    @property
    def cov(self) -> Array:
        """The covariance matrix."""
        return np.diag(self.scale**2) if self.scale.ndim == 1 else self.scale @ self.scale.T

    @property
    def sd(self) -> Array:
        """The marginal standard deviations."""
        return np.abs(scale_matrix.widths(self.scale))

    @property
    def conditional_sd(self) -> Array:
        """The sd of each coordinate given the others, which is what mean-field finds for a Gaussian."""
        return self.scale if self.scale.ndim == 1 else 1 / np.linalg.norm(self.inverse_scale, axis=0)

    def sample(self, n: int, rng: np.random.Generator, *, stratified: bool = False) -> Array:
        return self.push(normals(n, self.dim, rng, stratified=stratified))

    def log_prob(self, z: Array) -> Array:
        return -0.5 * np.sum(self.whiten(z) ** 2, axis=1) - self.dim * LOG_ROOT_TWO_PI - self.log_det

    def as_gaussian(self) -> "Gaussian":
        return self


@dataclass(frozen=True, eq=False)
class _Student(_LocationScale):
    df: float

    def as_gaussian(self) -> Gaussian:
        # The central 68% interval exists even where the variance does not.
        return Gaussian(self.mean, self.scale * float(special.stdtrit(self.df, special.ndtr(1))))

    def _log_standard(self, squared_length: Array, dim: int) -> Array:
        """The log density of a standard t in ``dim`` dimensions."""
        power = (self.df + dim) / 2
        constant = special.gammaln(power) - special.gammaln(self.df / 2) - dim / 2 * np.log(self.df * np.pi)
        return np.asarray(constant - power * np.log1p(squared_length / self.df))


@dataclass(frozen=True, eq=False)
class MultivariateT(_Student):
    """A multivariate Student t with ``df`` degrees of freedom."""

    def sample(self, n: int, rng: np.random.Generator, *, stratified: bool = False) -> Array:
        noise = normals(n, self.dim, rng, stratified=stratified)
        return self.push(noise * np.sqrt(self.df / rng.chisquare(self.df, (n, 1))))

    def log_prob(self, z: Array) -> Array:
        return self._log_standard(np.sum(self.whiten(z) ** 2, axis=1), self.dim) - self.log_det


@dataclass(frozen=True, eq=False)
class IndependentT(_Student):
    """A product of univariate Student t distributions with one ``df``; ``scale`` is a vector."""

    def sample(self, n: int, rng: np.random.Generator, *, stratified: bool = False) -> Array:
        noise = normals(n, self.dim, rng, stratified=stratified)
        return self.push(noise * np.sqrt(self.df / rng.chisquare(self.df, noise.shape)))

    def log_prob(self, z: Array) -> Array:
        return np.asarray(self._log_standard(self.whiten(z) ** 2, 1).sum(axis=1) - self.log_det)


@dataclass(frozen=True, eq=False)
class Mixture(Density):
    """A weighted sum of densities; the weights add up to one."""

    weights: Array
    components: tuple[Density, ...]

    @property
    def dim(self) -> int:
        return self.components[0].dim

    def sample(self, n: int, rng: np.random.Generator, *, stratified: bool = False) -> Array:
        positions = (rng.permutation(n) + rng.random()) / n if stratified else rng.random(n)
        labels = np.searchsorted(np.cumsum(self.weights)[:-1], positions)
        z = np.empty((n, self.dim))
        for label, component in enumerate(self.components):
            if count := int(np.sum(labels == label)):
                z[labels == label] = component.sample(count, rng, stratified=stratified)
        return z

    def log_prob(self, z: Array) -> Array:
        terms = [component.log_prob(z) for component in self.components]
        return np.asarray(special.logsumexp(terms, b=self.weights[:, None], axis=0))

    def centre_and_width(self) -> tuple[Array, Array]:
        means, sds = map(np.array, zip(*(part.centre_and_width() for part in self.components), strict=True))
        mean = self.weights @ means
        return mean, np.sqrt(self.weights @ (sds**2 + (means - mean) ** 2))

    def as_gaussian(self) -> Gaussian:
        mean, parts = self.centre_and_width()[0], [part.as_gaussian() for part in self.components]
        columns = [
            np.sqrt(weight) * np.column_stack([scale_matrix.dense(part.scale), part.mean - mean])
            for weight, part in zip(self.weights, parts, strict=True)
        ]
        return Gaussian(mean, scale_matrix.cholesky_of(np.hstack(columns)))

    def stretched(self, factor: float) -> "Mixture":
        return Mixture(self.weights, tuple(part.stretched(factor) for part in self.components))

    def heavy_tailed(self) -> "Mixture":
        return Mixture(self.weights, tuple(part.heavy_tailed() for part in self.components))
