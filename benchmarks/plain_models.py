"""Hierarchies, time series and splines on simulated data, written as a user would: a ``vb.Model`` with ``grad``."""

from typing import Any

import numpy as np
from scipy import interpolate, sparse, special

import vbdecide as vb


def _model(both: Any, params: dict[str, Any]) -> vb.Model:
    return vb.Model(lambda p: both(p)[0], params, grad=lambda p: both(p)[1], vectorized=True)


def _membership(group: np.ndarray, count: int) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(group)), (np.arange(len(group)), group)), shape=(len(group), count))


def logistic_groups(groups: int = 300, rows_each: int = 20) -> vb.Model:
    """A logistic regression with non-centred intercepts."""
    rng, n = np.random.default_rng(0), groups * rows_each
    x, member = (
        np.column_stack([np.ones(n), rng.normal(size=(n, 2))]),
        _membership(rng.integers(groups, size=n), groups),
    )
    y = rng.random(n) < special.expit(x @ [-0.5, 0.4, -0.3] + member @ rng.normal(0, 0.7, groups))

    def linear(p: Any) -> np.ndarray:
        return p["b"] @ x.T + (p["s"][:, None] * p["u"]) @ member.T

    def density(p: Any) -> np.ndarray:
        eta = linear(p)
        prior = np.sum(p["u"] ** 2, axis=1) + np.sum(p["b"] ** 2, axis=1) / 4 + p["s"] ** 2
        return eta @ y - np.sum(np.maximum(eta, 0) + np.log1p(np.exp(-np.abs(eta))), axis=1) - prior / 2

    def grad(p: Any) -> dict[str, np.ndarray]:
        error = y - special.expit(linear(p))
        pull = error @ member
        return {
            "b": error @ x - p["b"] / 4,
            "s": np.sum(pull * p["u"], axis=1) - p["s"],
            "u": pull * p["s"][:, None] - p["u"],
        }

    return vb.Model(density, {"b": vb.real(3), "s": vb.positive(), "u": vb.real(groups)}, grad=grad, vectorized=True)


def crossed_counts(first: int = 60, second: int = 25, n: int = 900) -> vb.Model:
    """Poisson counts with two crossed, centred sets of effects."""
    rng = np.random.default_rng(1)
    member = {
        "a": _membership(rng.integers(first, size=n), first),
        "b": _membership(rng.integers(second, size=n), second),
    }
    y = rng.poisson(np.exp(0.3 + member["a"] @ rng.normal(0, 0.5, first) + member["b"] @ rng.normal(0, 0.2, second)))

    def both(p: Any) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        eta = p["mu"][:, None] + sum(p[name] @ member[name].T for name in member)
        error = y - np.exp(eta)
        logp, grad = eta @ y - np.exp(eta).sum(axis=1) - p["mu"] ** 2 / 8, {"mu": error.sum(axis=1) - p["mu"] / 4}
        for name, rows in member.items():
            sd, squares, count = p[f"sd_{name}"], np.sum(p[name] ** 2, axis=1), rows.shape[1]
            logp = logp - squares / sd**2 / 2 - count * np.log(sd) - sd**2 / 2
            grad |= {name: error @ rows - p[name] / sd[:, None] ** 2, f"sd_{name}": squares / sd**3 - count / sd - sd}
        return logp, grad

    scales = {"sd_a": vb.positive(), "sd_b": vb.positive()}
    return _model(both, {"mu": vb.real(), **scales, "a": vb.real(first), "b": vb.real(second)})


def _smoother(design: Any, differences: Any, y: np.ndarray) -> vb.Model:
    """``y`` is normal around ``design @ w``, and ``differences @ w`` is normal with the sd ``tau``."""

    def both(p: Any) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        logp, grad = -np.sum(p["w"] ** 2, axis=1) / 200, {"w": -p["w"] / 100}
        for name, matrix, mean in ("sigma", design, y), ("tau", differences, 0):
            sd, error, count = p[name], p["w"] @ matrix.T - mean, matrix.shape[0]
            squares = np.sum(error**2, axis=1)
            logp = logp - squares / sd**2 / 2 - count * np.log(sd) - sd**2 / 2
            grad |= {"w": grad["w"] - error @ matrix / sd[:, None] ** 2, name: squares / sd**3 - count / sd - sd}
        return logp, grad

    return _model(both, {"sigma": vb.positive(), "tau": vb.positive(), "w": vb.real(design.shape[1])})


def local_level(n: int = 200) -> vb.Model:
    """A random walk seen with noise."""
    rng = np.random.default_rng(2)
    steps = sparse.csr_array(sparse.eye_array(n - 1, n, k=1) - sparse.eye_array(n - 1, n))
    return _smoother(sparse.eye_array(n, format="csr"), steps, np.cumsum(rng.normal(0, 0.2, n)) + rng.normal(0, 0.5, n))


def spline(size: int = 30, n: int = 250) -> vb.Model:
    """A penalised B-spline."""
    rng = np.random.default_rng(3)
    x = rng.random(n)
    design = interpolate.BSpline.design_matrix(x, np.arange(-3, size + 1) / (size - 3), 3).toarray()
    return _smoother(design, np.diff(np.eye(size), 2, axis=0), np.sin(7 * x) + rng.normal(0, 0.4, n))


def volatility(n: int = 300) -> vb.Model:
    """Stochastic volatility, with the log variances themselves as parameters."""
    rng, level = np.random.default_rng(4), np.zeros(n)
    for t in range(1, n):
        level[t] = 0.93 * level[t - 1] + rng.normal(0, 0.35)
    squares = rng.normal(0, np.exp(level / 2)) ** 2

    def both(p: Any) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        h, sd, phi = p["h"], p["sd"], p["phi"][:, None]
        before = np.column_stack([np.zeros(len(h)), h[:, :-1] - p["mu"][:, None]])
        shocks = (h - p["mu"][:, None] - phi * before) / sd[:, None]
        pull = shocks / sd[:, None]
        back = np.column_stack([pull[:, 1:] * phi, np.zeros(len(h))]) - pull
        logp = -np.sum(shocks**2 + h + squares * np.exp(-h), axis=1) / 2 - n * np.log(sd) - (sd**2 + p["mu"] ** 2) / 2
        return logp, {
            "mu": -back.sum(axis=1) - p["mu"],
            "phi": np.sum(pull * before, axis=1),
            "sd": (np.sum(shocks**2, axis=1) - n) / sd - sd,
            "h": back + (squares * np.exp(-h) - 1) / 2,
        }

    return _model(both, {"mu": vb.real(), "phi": vb.interval(-1, 1), "sd": vb.positive(), "h": vb.real(n)})
