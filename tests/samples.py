"""Draws whose answers are known."""

import numpy as np
from scipy import signal, stats

import vbdecide as vb
from vbdecide.core.draws import Source


def evenly(distribution, n=20_000):
    """A distribution's quantiles, which stand for it almost without error."""
    values = np.random.default_rng(0).permutation(distribution.ppf((np.arange(n) + 0.5) / n))
    return vb.Draws({"x": values}, source=Source(independent=True))


def judge(approx, loss, reference, of="x", **options):
    return vb.evaluate(approx, vb.Decision(loss, of, **options), reference, rng=0)


def normal(seed, mean=0.0, sd=1.0, n=4000):
    return {"x": np.asarray(mean) + sd * np.random.default_rng(seed).normal(size=(n, *np.shape(mean)))}


def chain(seed, rho, n=4000):
    noise = np.random.default_rng(seed).normal(size=n)
    noise[1:] *= np.sqrt(1 - rho**2)
    return signal.lfilter([1], [1, -rho], noise)


def pinball_risk(action, level, sd=1.0):
    """The expected quantile loss under a centred normal."""
    z = action / sd
    return sd * (stats.norm.pdf(z) + z * (stats.norm.cdf(z) - level))
