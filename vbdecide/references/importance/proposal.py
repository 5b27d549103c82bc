"""A heavy-tailed proposal with a part for each mode, adapted to weighted draws."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special

from vbdecide.core.types import Array
from vbdecide.core.weighted import kish_size
from vbdecide.distributions.densities import Gaussian, Mixture, MultivariateT
from vbdecide.numerics.modes.peaks import Modes

# Cauchy draws keep the weights bounded, and reach mass at ten times the scale that the bulk suggests.
_WIDE_SHARE = 0.08
_WIDE_SCALE = 1.2
_EVEN_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class Proposal:
    """A mixture of Student t cores, each with a Cauchy companion."""

    shares: Array
    parts: tuple[Gaussian, ...]
    df: float

    @classmethod
    def around(cls, modes: Modes) -> Self:
        """A first proposal, whose tails cost about 5% of its efficiency on a Gaussian."""
        parts = tuple(peak.gaussian for peak in modes.peaks)
        return cls(_evened(modes.shares), parts, max(12.0, 2.0 * parts[0].dim))

    @cached_property
    def core(self) -> Mixture:
        """The part that resembles the posterior."""
        return Mixture(self.shares, tuple(MultivariateT(part.mean, part.scale, self.df) for part in self.parts))

    @cached_property
    def wide(self) -> Mixture:
        """The part that looks far beyond it."""
        return Mixture(self.shares, tuple(MultivariateT(part.mean, _WIDE_SCALE * part.scale, 1) for part in self.parts))

    def sample(self, n: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """``n`` draws in all: those of the core, and the wide ones."""
        wide = int(_WIDE_SHARE * n + rng.random())
        return self.core.sample(n - wide, rng, stratified=True), self.wide.sample(wide, rng)

    def log_prob(self, z: Array) -> Array:
        """The normalised log density of each row."""
        shares = np.concatenate([(1 - _WIDE_SHARE) * self.shares, _WIDE_SHARE * self.shares])
        terms = np.array([part.log_prob(z) for part in self.core.components + self.wide.components])
        # SciPy's logsumexp takes several times as long, and this is the inner loop.
        top = np.nan_to_num(terms.max(axis=0))
        with np.errstate(divide="ignore"):
            return top + np.log(shares @ np.exp(terms - top))

    def adapted(self, z: Array, log_weights: Array, *, widen_only: bool = False) -> Self:
        """One step of EM towards the weighted draws. ``widen_only`` moves and stretches, but never narrows."""
        weights = _clipped(log_weights)
        moved = self._stepped(z, weights, widen_only=widen_only)
        return moved if widen_only else moved._with_best_tails(z, weights)

    def _terms(self, z: Array) -> Array:
        return np.array([part.log_prob(z) for part in self.core.components]) + np.log(self.shares)[:, None]

    def _stepped(self, z: Array, weights: Array, *, widen_only: bool = False) -> Self:
        owned = special.softmax(self._terms(z), axis=0) * weights
        parts = [refitted(part, z, own, widen_only=widen_only) for part, own in zip(self.parts, owned, strict=True)]
        return replace(self, shares=_evened(owned.sum(axis=1)), parts=tuple(parts))

    def _with_best_tails(self, z: Array, weights: Array) -> Self:
        options = [replace(self, df=df) for df in (3.0, 6.0, 12.0, max(24.0, 2.0 * z.shape[1]))]
        return max(options, key=lambda option: float(weights @ option.core.log_prob(z)))


def efficiency(log_weights: Array) -> float:
    """Effective draws for each draw."""
    if not np.isfinite(log_weights.max()):
        return 0.0
    return 1 / float(np.sum(special.softmax(log_weights) ** 2)) / len(log_weights)


def refitted(
    gaussian: Gaussian, z: Array, weights: Array, size: float | None = None, *, widen_only: bool = False
) -> Gaussian:
    """``gaussian`` moved towards the moments of weighted draws, as far as ``size`` effective draws justify.

    A covariance estimated from few draws in many dimensions is mostly noise, so each change is shrunk
    by the share of it that noise would explain (James and Stein).
    """
    if not weights.sum() > 1e-200:
        return gaussian
    weights = weights / weights.sum()
    size = size or kish_size(weights)
    if size < 4:
        return gaussian
    x, dim = gaussian.whiten(z), gaussian.dim
    centre = weights @ x
    x = x - centre
    log_variances = np.log(np.maximum(weights @ x**2, 1e-300))
    mean = gaussian.push(_shrunk(centre, np.exp(log_variances).sum() / size)[None])[0]
    sd = np.exp(_shrunk(log_variances, 2 * dim / size) / 2)
    if gaussian.scale.ndim == 1:
        return Gaussian(mean, gaussian.scale * (np.maximum(sd, 1) if widen_only else sd))
    x = x * np.exp(-log_variances / 2)
    correlation = np.eye(dim) + _shrunk((x.T * weights) @ x - np.eye(dim), dim * (dim - 1) / size)
    variances, axes = np.linalg.eigh(correlation * np.outer(sd, sd))
    variances = np.maximum(variances, 1.0 if widen_only else 1e-10 * variances.max())
    return Gaussian(mean, gaussian.scale @ np.linalg.cholesky((axes * variances) @ axes.T))


def _shrunk(change: Array, noise: float) -> Array:
    return change * max(0.0, 1 - noise / max(float(np.sum(change**2)), 1e-300))


def _clipped(log_weights: Array) -> Array:
    """Weights with the ten largest made equal, so that a fit never rests on a few draws."""
    finite = np.sort(log_weights[np.isfinite(log_weights)])
    return np.asarray(special.softmax(np.minimum(log_weights, finite[-min(10, len(finite))])))


def _evened(shares: Array) -> Array:
    """Shares that give every mode some draws, however light it seems."""
    return (1 - _EVEN_SHARE) * shares / shares.sum() + _EVEN_SHARE / len(shares)
