"""A density that the user wrote, checked against the user's own draws."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vbdecide.core.errors import FitError, InputError
from vbdecide.core.types import Array
from vbdecide.distributions.densities import Density, Gaussian
from vbdecide.numerics.chunked import chunks

_PILOT = 1024
# Leaving out so much of a fit's mass changes its log density by 0.01.
_MOST_OUTSIDE = 0.01
# A full covariance needs about 20 draws for each coordinate.
_MOST_CORRELATED = _PILOT // 20
# Reading off a full Gaussian takes half the square of this many evaluations.
_MOST_READ_OFF = 100
# In nats; above the rounding of a density in single precision.
_SAME_DENSITY = 1e-3


class UnusableDensity(InputError):
    """The density is not that of the fit's draws."""


@dataclass(frozen=True, eq=False)
class UserDensity(Density):
    """A density on the unconstrained scale, from two functions. ``draw`` gives NaN outside the model's support."""

    size: int
    draw: Callable[[int, np.random.Generator], Array]
    log_density: Callable[[Array], Array]

    @property
    def dim(self) -> int:
        return self.size

    def sample(self, n: int, rng: np.random.Generator, *, stratified: bool = False) -> Array:
        z = np.empty((0, self.dim))
        while len(z) < n:
            if not len(inside := _inside(self.draw(max(n - len(z), 16), rng))):
                raise FitError("The fit's draws lie outside the model's support; keep them inside it.")
            z = np.vstack([z, inside])
        return z[:n]

    def log_prob(self, z: Array) -> Array:
        return np.concatenate([self.log_density(z[rows]) for rows in chunks(*z.shape)])

    def as_gaussian(self) -> Gaussian:
        return self._moment_matched

    @cached_property
    def _moment_matched(self) -> Gaussian:
        z = self.sample(4 * _PILOT, np.random.default_rng(0))
        return _with_moments_of(z)

    def checked(self) -> Density:
        """This density once it agrees with its draws; a :class:`Gaussian` if it is one, as refitting needs a family."""
        rng = np.random.default_rng(0)
        z = _inside(self.draw(2 * _PILOT, rng))
        if (outside := 1 - len(z) / (2 * _PILOT)) > _MOST_OUTSIDE:
            raise UnusableDensity(f"{outside:.0%} of the draws lie outside the model's support, so its KL is infinite.")
        if not np.ptp(z, axis=0).all():
            raise UnusableDensity("Some coordinate never varies in the draws, so they have no density.")
        guide, z = _with_moments_of(z[:_PILOT]), z[_PILOT:]
        if not np.isfinite(at_draws := self.log_prob(z)).all():
            raise UnusableDensity("log_density is not finite at some of the fit's own draws; repair it.")
        # Under either density, the other's ratio to it has a mean of at most 1.
        wide = guide.sample(_PILOT, rng)
        with np.errstate(all="ignore"):
            too_low = _mean_exceeds_one(guide.log_prob(z) - at_draws)
            if too_low or _mean_exceeds_one(self.log_prob(wide) - guide.log_prob(wide)):
                raise UnusableDensity(
                    f"log_density is too {'low' if too_low else 'high'} to be the density of the draws; check that it "
                    "is normalised, and on the same scale as the draws (with any Jacobian)."
                )
            for correlated in [False, True] if self.dim <= _MOST_READ_OFF else [False]:
                gaussian = self._read_off(guide.mean, guide.sd, correlated)
                if gaussian is not None and np.abs(gaussian.log_prob(z) - at_draws).max() < _SAME_DENSITY:
                    return gaussian
        return self

    def _read_off(self, centre: Array, sd: Array, correlated: bool) -> Gaussian | None:
        """The Gaussian with this density's differences over one sd, which are exact for a quadratic."""
        steps, at_centre = np.diag(sd), self.log_prob(centre[None])
        up, down = self.log_prob(centre + steps) - at_centre, self.log_prob(centre - steps) - at_centre
        curvature, slope = -(up + down), (up - down) / 2
        if not np.isfinite(curvature).all() or curvature.min() <= 0:
            return None
        if not correlated:
            return Gaussian(centre + sd * slope / curvature, sd / np.sqrt(curvature))
        i, j = np.triu_indices(self.dim)
        precision = np.empty((self.dim, self.dim))
        precision[i, j] = precision[j, i] = up[i] + up[j] + at_centre - self.log_prob(centre + steps[i] + steps[j])
        if not np.isfinite(precision).all() or np.linalg.eigvalsh(precision)[0] <= 1e-12 * curvature.max():
            return None
        cov = np.linalg.inv(precision)
        return Gaussian(centre + sd * (cov @ slope), sd[:, None] * np.linalg.cholesky(cov))


def _inside(z: Array) -> Array:
    return z[np.isfinite(z).all(axis=1)]


def _with_moments_of(z: Array) -> Gaussian:
    mean, sd = z.mean(axis=0), z.std(axis=0)
    if len(mean) > _MOST_CORRELATED:
        return Gaussian(mean, sd)
    standard = (z - mean) / sd
    correlation = standard.T @ standard / len(z) + 1e-10 * np.eye(len(mean))
    return Gaussian(mean, sd[:, None] * np.linalg.cholesky(correlation))


def _mean_exceeds_one(log_ratios: Array) -> bool:
    """Whether it does so by 5% and five standard errors. Capping the ratios lowers the mean and bounds its error."""
    ratios = np.exp(np.minimum(np.nan_to_num(log_ratios, nan=-np.inf), 3))
    return bool(ratios.mean() - 5 * ratios.std() / np.sqrt(len(ratios)) > 1.05)
