"""Quantiles of Poisson, binomial and negative binomial counts, for millions of outcomes at once."""

from collections.abc import Callable

import numpy as np
from scipy import special

from vbdecide.core.types import Array

_WALK_STEPS = 48
_WALK_MEAN = 24.0
_LARGEST = 2.0**52

Cdf = Callable[[Array, Array], Array]


def _quantile(u: Array, mean: Array, variance: Array, zero: Array, a: Array, b: Array, cdf: Cdf) -> Array:
    """The least count whose distribution function reaches ``u``, for flat arrays.

    The mass at 0 is ``zero``, and the mass at k + 1 is that at k times (a k + b) / (k + 1). Small counts
    are found by adding up masses, and the rest by a search on ``cdf(counts, positions)``.
    """
    counts = np.zeros(len(u))
    small = (mean <= _WALK_MEAN) & (zero > 1e-200)
    at = np.flatnonzero(small & (u > zero))
    left, mass, a, b = u[at] - zero[at], zero[at], a[at], b[at]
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
    sd = np.sqrt(variance[at])
    skew = (2 * variance[at] / mean[at] - 1) / sd
    t = special.ndtri(u[at]) / 6 - skew / 36
    guess = np.round(mean[at] + 2 * sd * t * (3 + skew * t * (3 + skew * t)))
    counts[at] = _search(u, at, np.clip(np.nan_to_num(guess, nan=_LARGEST), 0, _LARGEST), cdf)
    return np.where(mean < _LARGEST, counts, mean)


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
    return _quantile(u, mean, mean, np.exp(-mean), np.zeros(len(u)), mean, lambda k, at: special.pdtr(k, mean[at]))


def binomial_quantile(u: Array, logit: Array, trials: Array) -> Array:
    """Binomial quantiles at levels ``u``; the arguments are flat and of one length."""
    odds = np.exp(np.clip(logit, -300, 300))
    miss = 1 / (1 + odds)

    def cdf(k: Array, at: Array) -> Array:
        return np.where(k < trials[at], special.betainc(np.maximum(trials[at] - k, 1), k + 1, miss[at]), 1.0)

    mean = trials * odds * miss
    return _quantile(u, mean, mean * miss, np.exp(-trials * np.log1p(odds)), -odds, trials * odds, cdf)


def negative_binomial_quantile(u: Array, mean: Array, phi: Array) -> Array:
    """Quantiles of counts with variance ``mean + mean ** 2 / phi``; the arguments are flat and of one length."""
    # Past this the counts are Poisson to nine digits, and the beta function below loses its accuracy.
    phi = np.minimum(phi, 1e9 * (1 + mean))
    share = mean / (mean + phi)

    def cdf(k: Array, at: Array) -> Array:
        return special.betainc(phi[at], k + 1, phi[at] / (mean[at] + phi[at]))

    return _quantile(u, mean, mean + mean**2 / phi, np.exp(-phi * np.log1p(mean / phi)), share, share * phi, cdf)
