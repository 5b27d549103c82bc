"""Densities that only fitted families need, and summaries of any fitted density."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from vbdecide.core.errors import InputError
from vbdecide.core.types import Array
from vbdecide.distributions.densities import LOG_ROOT_TWO_PI, Density, Gaussian, Mixture, MultivariateT
from vbdecide.distributions.scale_matrix import dense, widths
from vbdecide.distributions.uniform_noise import uniforms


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
        return self.push(special.ndtri(uniforms(n, self.dim + self.factor.shape[1], rng, stratified=stratified)))

    def log_prob(self, z: Array) -> Array:
        directions, variances = self._spectrum
        scaled = (z - self.mean) / self.diagonal
        white = scaled - (scaled @ directions * (1 - variances**-0.5)) @ directions.T
        log_det = np.log(self.diagonal).sum() + np.log(variances).sum() / 2
        return np.asarray(-0.5 * np.sum(white**2, axis=1) - self.dim * LOG_ROOT_TWO_PI - log_det)


@dataclass(frozen=True, eq=False)
class IndependentT(Density):
    """A product of univariate Student t distributions with one ``df``."""

    mean: Array
    scale: Array
    df: float

    @property
    def dim(self) -> int:
        return len(self.mean)

    def sample(self, n: int, rng: np.random.Generator, *, stratified: bool = False) -> Array:
        normal = special.ndtri(uniforms(n, self.dim, rng, stratified=stratified))
        return np.asarray(self.mean + self.scale * normal * np.sqrt(self.df / rng.chisquare(self.df, normal.shape)))

    def log_prob(self, z: Array) -> Array:
        unit = MultivariateT(np.zeros(1), np.ones(1), self.df)
        terms = unit.log_prob(((z - self.mean) / self.scale).reshape(-1, 1)).reshape(z.shape)
        return np.asarray(terms.sum(axis=1) - np.log(self.scale).sum())


def _one_sigma(df: float) -> float:
    """The half-width of a unit Student t's central 68%, which exists even where its variance does not."""
    return float(special.stdtrit(df, special.ndtr(1)))


def centre_and_width(density: Density) -> tuple[Array, Array]:
    """The mean and marginal sds; for a Student t, the centre and the half-widths of central 68% intervals."""
    if isinstance(density, Gaussian | LowRankGaussian):
        return density.mean, density.sd
    if isinstance(density, MultivariateT | IndependentT):
        return density.mean, widths(density.scale) * _one_sigma(density.df)
    if isinstance(density, Mixture):
        means, sds = map(np.array, zip(*map(centre_and_width, density.components), strict=True))
        mean = density.weights @ means
        return mean, np.sqrt(density.weights @ (sds**2 + (means - mean) ** 2))
    raise InputError(f"A {type(density).__name__} is not a Gaussian, Student t or mixture; pass a fit that is.")


def cholesky_of(factor: Array) -> Array:
    """The Cholesky factor of ``factor @ factor.T``, without squaring its condition number."""
    lower = np.transpose(np.linalg.qr(factor.T, mode="r"))
    return np.asarray(lower * np.sign(np.diag(lower)))


def as_gaussian(density: Density) -> Gaussian:
    """The Gaussian with the same centre and spread."""
    if isinstance(density, Gaussian):
        return density
    mean = centre_and_width(density)[0]
    if isinstance(density, MultivariateT | IndependentT):
        return Gaussian(mean, density.scale * _one_sigma(density.df))
    if isinstance(density, LowRankGaussian):
        return Gaussian(mean, cholesky_of(np.hstack([np.diag(density.diagonal), density.factor])))
    assert isinstance(density, Mixture)
    parts = zip(density.weights, map(as_gaussian, density.components), strict=True)
    columns = [np.sqrt(weight) * np.column_stack([dense(part.scale), part.mean - mean]) for weight, part in parts]
    return Gaussian(mean, cholesky_of(np.hstack(columns)))


def stretched(density: Density, factor: float) -> Density:
    """The same density with every spread multiplied by ``factor``; a mixture's components keep their centres."""
    if isinstance(density, Mixture):
        return replace(density, components=tuple(stretched(part, factor) for part in density.components))
    if isinstance(density, LowRankGaussian):
        return replace(density, diagonal=density.diagonal * factor, factor=density.factor * factor)
    assert isinstance(density, Gaussian | MultivariateT | IndependentT)
    return replace(density, scale=density.scale * factor)
