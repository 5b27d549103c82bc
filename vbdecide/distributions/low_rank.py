"""The normal distribution whose covariance is a diagonal plus a few factors."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from vbdecide.core.types import Array
from vbdecide.distributions.densities import LOG_ROOT_TWO_PI, Density, Gaussian
from vbdecide.distributions.noise import normals
from vbdecide.distributions.scale_matrix import cholesky_of


@dataclass(frozen=True, eq=False)
class LowRankGaussian(Density):
    """A normal distribution with covariance ``diag(diagonal**2) + factor @ factor.T``."""

    mean: Array
    diagonal: Array
    factor: Array

    @property
    def dim(self) -> int:
        return len(self.mean)

    @property
    def sd(self) -> Array:
        """The marginal standard deviations."""
        return np.sqrt(self.diagonal**2 + np.sum(self.factor**2, axis=1))

    @property
    def cov(self) -> Array:
        """The covariance matrix."""
        return np.diag(self.diagonal**2) + self.factor @ self.factor.T

    @cached_property
    def _spectrum(self) -> tuple[Array, Array]:
        """Directions, after division by the diagonal, and the variance along each."""
        directions, lengths, _ = np.linalg.svd(self.factor / self.diagonal[:, None], full_matrices=False)
        return directions, 1 + lengths**2

    @property
    def precision_diagonal(self) -> Array:
        """The diagonal of the inverse covariance."""
        directions, variances = self._spectrum
        return np.asarray((1 - directions**2 @ (1 - 1 / variances)) / self.diagonal**2)

    def solve(self, rows: Array) -> Array:
        """Each row times the inverse covariance."""
        directions, variances = self._spectrum
        scaled = rows / self.diagonal
        return np.asarray((scaled - (scaled @ directions * (1 - 1 / variances)) @ directions.T) / self.diagonal)

    def push(self, noise: Array) -> Array:
        """Map standard normal rows, with a column for each coordinate and then each factor, to draws."""
        return np.asarray(self.mean + noise[:, : self.dim] * self.diagonal + noise[:, self.dim :] @ self.factor.T)

    def sample(self, n: int, rng: np.random.Generator, *, stratified: bool = False) -> Array:
        return self.push(normals(n, self.dim + self.factor.shape[1], rng, stratified=stratified))

    def log_prob(self, z: Array) -> Array:
        directions, variances = self._spectrum
        scaled = (z - self.mean) / self.diagonal
        white = scaled - (scaled @ directions * (1 - variances**-0.5)) @ directions.T
        log_det = np.log(self.diagonal).sum() + np.log(variances).sum() / 2
        return np.asarray(-0.5 * np.sum(white**2, axis=1) - self.dim * LOG_ROOT_TWO_PI - log_det)

    def centre_and_width(self) -> tuple[Array, Array]:
        return self.mean, self.sd

    def as_gaussian(self) -> Gaussian:
        return Gaussian(self.mean, cholesky_of(np.hstack([np.diag(self.diagonal), self.factor])))

    def stretched(self, factor: float) -> "LowRankGaussian":
        return replace(self, diagonal=self.diagonal * factor, factor=self.factor * factor)
