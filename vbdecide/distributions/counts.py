"""Poisson, binomial and negative binomial counts, millions at once, by Panjer's (1981) recursion."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Self

import numpy as np
from scipy import special

from vbdecide.core.types import Array

_WALK_STEPS = 48
_WALK_MEAN = 24.0
# Beyond about this count, the closed form of the distribution function is quicker than the recursion.
_LONGEST_WALK = 500
_LEAST_MASS = 1e-200
_LARGEST = 2.0**52

Cdf = Callable[[Array, Array | slice], Array]


@dataclass(frozen=True, eq=False)
class Counts:
    """A flat array of distributions whose mass at k + 1 is that at k times (a k + b) / (k + 1).

    ``zero`` is the mass at 0, ``dispersion`` the variance over the mean, and ``cdf(counts, positions)``
    the distribution function.
    """

    mean: Array
    dispersion: Array
    zero: Array
    a: Array
    b: Array
    cdf: Cdf

    @classmethod
    def poisson(cls, mean: Array) -> Self:
        """Poisson counts."""
        ones = np.ones(len(mean))
        return cls(mean, ones, np.exp(-mean), 0 * ones, mean, lambda k, at: special.pdtr(k, mean[at]))

    @classmethod
    def binomial(cls, logit: Array, trials: Array) -> Self:
        """Successes among ``trials``."""
        odds = np.exp(np.clip(logit, -300, 300))
        miss = 1 / (1 + odds)

        def cdf(k: Array, at: Array | slice) -> Array:
            return np.where(k < trials[at], special.betainc(np.maximum(trials[at] - k, 1), k + 1, miss[at]), 1.0)

        return cls(trials * odds * miss, miss, np.exp(-trials * np.log1p(odds)), -odds, trials * odds, cdf)

    @classmethod
    def negative_binomial(cls, mean: Array, phi: Array) -> Self:
        """Counts with variance ``mean + mean ** 2 / phi``."""
        # Past this the counts are Poisson to nine digits, and the beta function below loses its accuracy.
        phi = np.minimum(phi, 1e9 * (1 + mean))
        share = mean / (mean + phi)

        def cdf(k: Array, at: Array | slice) -> Array:
            return special.betainc(phi[at], k + 1, phi[at] / (mean[at] + phi[at]))

        return cls(mean, 1 + mean / phi, np.exp(-phi * np.log1p(mean / phi)), share, share * phi, cdf)

    def quantile(self, u: Array) -> Array:
        """The least count whose distribution function reaches ``u``: by recursion if small, else by a search."""
        mean, zero = self.mean, self.zero
        counts = np.zeros(len(u))
        small = (mean <= _WALK_MEAN) & (zero > _LEAST_MASS)
        at = np.flatnonzero(small & (u > zero))
        left, mass, a, b = u[at] - zero[at], zero[at], self.a[at], self.b[at]
        for first in range(0, _WALK_STEPS, 4):
            steps = np.zeros(len(at))
            for k in range(first, first + 4):
                steps += left > 0
                mass *= np.maximum(a * k + b, 0) / (k + 1)
                left -= mass
            counts[at] += steps
            going = np.flatnonzero(left > 0)
            at, left, mass, a, b = at[going], left[going], mass[going], a[going], b[going]
        at = np.concatenate([at, np.flatnonzero(~small)])
        # The guess is Wilson and Hilferty's quantile of a gamma with the same mean, sd and skewness.
        sd = np.sqrt(mean[at] * self.dispersion[at])
        skew = (2 * self.dispersion[at] - 1) / sd
        t = special.ndtri(u[at]) / 6 - skew / 36
        guess = np.round(mean[at] + 2 * sd * t * (3 + skew * t * (3 + skew * t)))
        counts[at] = _search(u, at, np.clip(np.nan_to_num(guess, nan=_LARGEST), 0, _LARGEST), self.cdf)
        return np.where(mean < _LARGEST, counts, mean)

    def mixture_quantile(self, level: float, weights: Array) -> float:
        """The least count at which the weighted mean of the distribution functions reaches ``level``."""
        guess = np.round([weights @ self.mean])
        for count, (below, _) in enumerate(self._walk() if guess < _LONGEST_WALK else ()):
            if weights @ below >= level:
                return float(count)
        return float(
            _search(np.array([level]), np.array([0]), guess, lambda k, _: self.cdf(k, slice(None))[None] @ weights)[0]
        )

    def up_to(self, points: Array | float) -> tuple[Array, Array]:
        """The probability of a count at or below the point, and the count's expected shortfall from it."""
        k = np.floor(points)
        if np.ndim(k) == 0 and k < 0:
            return np.zeros(len(self.mean)), np.zeros(len(self.mean))
        if np.ndim(k) == 0 and k < _LONGEST_WALK and (walked := next(islice(self._walk(), int(k), None), None)):
            below, mass = walked
        else:
            below, under = (np.where(at < 0, 0, self.cdf(np.maximum(at, 0), slice(None))) for at in (k, k - 1))
            mass = below - under
        return below, (points - self.mean) * below + np.maximum(self.a * k + self.b, 0) * mass * self.dispersion

    @property
    def table_length(self) -> float:
        """A count beyond which under 1e-9 of any mass lies; infinite if the recursion would underflow."""
        # The bulk is nearly normal, and the tail no heavier than a geometric one with this dispersion.
        far = self.mean + 6 * np.sqrt(self.mean * self.dispersion) + 21 * self.dispersion
        return float(far.max() + 2) if self.zero.min() > _LEAST_MASS else np.inf

    def masses(self) -> Array:
        """The mass at 0, 1, 2 and so on in each distribution, shape (counts, distributions)."""
        table = []
        for below, mass in self._walk(int(self.table_length)):
            table.append(mass.copy())
            if below.min() > 1 - 1e-9:
                break
        return np.array(table)

    def _walk(self, steps: int = _LONGEST_WALK) -> Iterator[tuple[Array, Array]]:
        """The distribution function and the mass at the first counts; none if the recursion would underflow."""
        below, mass = self.zero.copy(), self.zero.copy()
        for k in range(steps if self.zero.min() > _LEAST_MASS else 0):
            yield below, mass
            mass *= self.a * k + self.b
            mass *= 1 / (k + 1)
            below += mass


def _search(u: Array, at: Array, probe: Array, cdf: Cdf) -> Array:
    """Step away from the guess ``probe`` in doubling strides until the quantile is bracketed, then bisect."""
    low, high = np.full(len(at), -1.0), np.full(len(at), _LARGEST + 1)
    going, stride = np.arange(len(at)), 1.0
    while len(going):
        reached = cdf(probe, at[going]) >= u[at[going]]
        high[going[reached]], low[going[~reached]] = probe[reached], probe[~reached]
        unsettled = high[going] - low[going] > 1
        going, reached = going[unsettled], reached[unsettled]
        move = np.minimum(stride, (high[going] - low[going]) // 2)
        probe, stride = np.where(reached, high[going] - move, low[going] + move), 2 * stride
    return high


def poisson_quantile(u: Array, mean: Array) -> Array:
    """Poisson quantiles at levels ``u``; the arguments are flat and of one length."""
    return Counts.poisson(mean).quantile(u)


def binomial_quantile(u: Array, logit: Array, trials: Array) -> Array:
    """Binomial quantiles at levels ``u``; the arguments are flat and of one length."""
    return Counts.binomial(logit, trials).quantile(u)


def negative_binomial_quantile(u: Array, mean: Array, phi: Array) -> Array:
    """Quantiles of counts with variance ``mean + mean ** 2 / phi``; the arguments are flat and of one length."""
    return Counts.negative_binomial(mean, phi).quantile(u)
