"""Posteriors that mislead approximations and references, as plain user densities with known answers."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

import vbdecide as vb
from vbdecide.core.sample import Sample


@dataclass
class Trap:
    """A model of the vector ``x`` without a gradient, a way to draw from it exactly, and its log evidence."""

    model: Any
    draw: Any
    log_evidence: float = 0.0

    def gold(self, n=200_000):
        return vb.Draws({"x": self.draw(n, np.random.default_rng(99))})


def _model(density, dim, **options):
    return vb.Model(lambda p: density(p["x"]), {"x": vb.real(dim)}, vectorized=True, **options)


def _normal(x, mean=0.0, sd=1.0):
    return -0.5 * ((x - mean) / sd) ** 2 - np.log(sd) - 0.5 * np.log(2 * np.pi)


def mixture(weights, means, sds=None):
    means = np.array(means, dtype=float).reshape(len(weights), -1)
    sds = np.ones(len(weights)) if sds is None else np.array(sds, dtype=float)

    def density(x):
        return np.logaddexp.reduce(np.log(weights) + _normal(x[:, None], means, sds[:, None]).sum(axis=2), axis=1)

    def draw(n, rng):
        part = rng.choice(len(weights), n, p=weights)
        return means[part] + sds[part, None] * rng.standard_normal((n, means.shape[1]))

    return Trap(_model(density, means.shape[1], init={"x": means[0]}), draw)


def two_modes(dim, weight, distance=5.0):
    return mixture([weight, 1 - weight], [np.full(dim, distance), np.full(dim, -distance)])


def funnel(dim, sd=3.0):
    """Neal's: the first coordinate is the log variance of the others."""

    def draw(n, rng):
        v = sd * rng.standard_normal((n, 1))
        return np.hstack([v, np.exp(v / 2) * rng.standard_normal((n, dim - 1))])

    def density(x):
        return _normal(x[:, 0], 0, sd) + _normal(x[:, 1:], 0, np.exp(x[:, :1] / 2)).sum(axis=1)

    def grad(p):
        v, rest = p["x"][:, :1], p["x"][:, 1:]
        slope = -v / sd**2 + 0.5 * np.sum(rest**2 * np.exp(-v) - 1, axis=1, keepdims=True)
        return {"x": np.hstack([slope, -rest * np.exp(-v)])}

    return Trap(_model(density, dim, grad=grad), draw)


def banana(dim, bend=0.03, sd=10.0):
    def straight(x):
        return np.column_stack([x[:, 0] / sd, x[:, 1] - bend * (x[:, 0] ** 2 - sd**2), x[:, 2:]])

    def draw(n, rng):
        x = rng.standard_normal((n, dim))
        x[:, 0] *= sd
        x[:, 1] += bend * (x[:, 0] ** 2 - sd**2)
        return x

    return Trap(_model(lambda x: _normal(straight(x)).sum(axis=1) - np.log(sd), dim), draw)


def heavy_tail(dim, df=3.0):
    """Independent Student t coordinates."""
    constant = special.gammaln((df + 1) / 2) - special.gammaln(df / 2) - 0.5 * np.log(df * np.pi)
    model = _model(lambda x: np.sum(constant - (df + 1) / 2 * np.log1p(x**2 / df), axis=1), dim)
    return Trap(model, lambda n, rng: rng.standard_t(df, (n, dim)))


def centred_eight_schools():
    """``x`` is mu, log tau and the eight effects."""
    effects, errors = np.array([28, 8, -3, 7, -1, 1, 18, 12.0]), np.array([15, 10, 16, 11, 9, 11, 10, 18.0])

    def density(x):
        mu, tau, theta = x[:, :1], np.exp(x[:, 1:2]), x[:, 2:]
        prior = _normal(mu, 0, 5) + np.log(2 / (5 * np.pi)) - np.log1p((tau / 5) ** 2) + x[:, 1:2]
        return prior[:, 0] + np.sum(_normal(theta, mu, tau) + _normal(effects, theta, errors), axis=1)

    def draw(n, rng):
        draws = vb.reference(vb.models.eight_schools(), "exact", rng=rng).extend(n, rng=rng).draws
        return np.column_stack([draws["mu"], np.log(draws["tau"]), draws["theta"]])

    return Trap(_model(density, 10), draw, -31.31135)


def side_by_side(*parts):
    """Independent traps as one."""
    ends = np.cumsum([part.model.dim for part in parts])

    def density(x):
        return sum(part.model.logp(own) for part, own in zip(parts, np.split(x, ends[:-1], axis=1), strict=True))

    return Trap(_model(density, int(ends[-1])), lambda n, rng: np.hstack([part.draw(n, rng) for part in parts]))


def quantile_errors(reference, gold, levels=(0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99)):
    """For the first two coordinates, the true mass below each reference quantile less its level, in standard errors."""
    levels, errors = np.array(levels), []
    for own, true in zip(reference.draws["x"].T[:2], gold["x"].T, strict=False):
        reached = np.mean(true[:, None] <= Sample.of(own, reference.draws).quantile(levels), axis=0)
        variance = levels * (1 - levels) * (1 / reference.diagnostics.effective_size + 1 / len(true))
        errors.append((reached - levels) / np.sqrt(variance))
    return np.concatenate(errors)
