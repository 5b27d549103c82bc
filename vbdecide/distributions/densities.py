"""Normalised densities on a flat real vector: fits, proposals and exact posteriors are made of them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy import linalg, special

from vbdecide.core.types import Array
from vbdecide.distributions.uniform_noise import uniforms

LOG_ROOT_TWO_PI = 0.5 * float(np.log(2 * np.pi))


class Density(ABC):
    """A distribution on real vectors of length ``dim`` that can draw and give its log density."""

    @property
    @abstractmethod
    def dim(self) -> int:
        """The length of a draw."""

    @abstractmethod
    def sample(self, n: int, rng: np.random.Generator, *, stratified: bool = False) -> Array:
        """Draws, shape (n, dim); see :func:`vbdecide.distributions.uniform_noise.uniforms` for ``stratified``."""

    @abstractmethod
    def log_prob(self, z: Array) -> Array:
        """The normalised log density of each row of ``z``."""


@dataclass(frozen=True, eq=False)
class _Elliptical(Density):
    """``mean + scale @ noise``, where ``scale`` is lower triangular or a vector holding a diagonal."""

    mean: Array
    scale: Array

    @property
    def dim(self) -> int:
        return len(self.mean)

    @property
    def log_det(self) -> float:
        """The log determinant of ``scale``."""
        return float(np.log(np.abs(self.scale if self.scale.ndim == 1 else np.diag(self.scale))).sum())

    @property
    def inverse_scale(self) -> Array:
        """The inverse of ``scale``, always as a matrix."""
        matrix = np.diag(self.scale) if self.scale.ndim == 1 else self.scale
        return np.asarray(linalg.solve_triangular(matrix, np.eye(self.dim), lower=True))

    def push(self, noise: Array) -> Array:
        """Map standardised rows to draws."""
        return self.mean + (noise * self.scale if self.scale.ndim == 1 else noise @ self.scale.T)

    def whiten(self, z: Array) -> Array:
        """The inverse of :meth:`push`."""
        if self.scale.ndim == 1:
            return (z - self.mean) / self.scale
        return linalg.solve_triangular(self.scale, (z - self.mean).T, lower=True, check_finite=False).T


@dataclass(frozen=True, eq=False)
class Gaussian(_Elliptical):
    """A normal distribution; ``scale`` is its Cholesky factor, or its sds if it is diagonal."""

    @property
    def cov(self) -> Array:
        """The covariance matrix."""
        return np.diag(self.scale**2) if self.scale.ndim == 1 else self.scale @ self.scale.T

    @property
    def sd(self) -> Array:
        """The marginal standard deviations."""
        return np.abs(self.scale) if self.scale.ndim == 1 else np.linalg.norm(self.scale, axis=1)

    def sample(self, n: int, rng: np.random.Generator, *, stratified: bool = False) -> Array:
        return self.push(special.ndtri(uniforms(n, self.dim, rng, stratified=stratified)))

    def log_prob(self, z: Array) -> Array:
        return -0.5 * (np.sum(self.whiten(z) ** 2, axis=1) + self.dim * np.log(2 * np.pi)) - self.log_det


@dataclass(frozen=True, eq=False)
class MultivariateT(_Elliptical):
    """A multivariate Student t with ``df`` degrees of freedom."""

    df: float

    def sample(self, n: int, rng: np.random.Generator, *, stratified: bool = False) -> Array:
        noise = special.ndtri(uniforms(n, self.dim, rng, stratified=stratified))
        return self.push(noise * np.sqrt(self.df / rng.chisquare(self.df, (n, 1))))

    def log_prob(self, z: Array) -> Array:
        power = (self.df + self.dim) / 2
        constant = special.gammaln(power) - special.gammaln(self.df / 2) - self.dim / 2 * np.log(self.df * np.pi)
        return constant - self.log_det - power * np.log1p(np.sum(self.whiten(z) ** 2, axis=1) / self.df)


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
