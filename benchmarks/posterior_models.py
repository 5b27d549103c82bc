"""The model of each posterior in ``benchmarks.posteriors``, as a function of its data."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import vbdecide as vb
from vbdecide.core.types import Array, Values
from vbdecide.models.model import Model
from vbdecide.models.priors import HalfNormal, Normal

Data = dict[str, Any]


def _student(x: Array, df: float, loc: Any, scale: float) -> tuple[Array, Array]:
    """A Student t log density, up to a constant, and its derivative."""
    t = (x - loc) / scale
    return -(df + 1) / 2 * np.log1p(t * t / df), -(df + 1) * t / (df + t * t) / scale


def _normal(x: Array, loc: Any, scale: Any) -> tuple[Array, Array]:
    """A normal log density, up to a constant, and its derivative."""
    t = (x - loc) / scale
    return -0.5 * t * t, -t / scale


class _Posterior:
    """A plain ``vb.Model`` from a log likelihood that can also give its gradient, and independent priors."""

    def __init__(self, likelihood: Callable[[Values, bool], Any], priors: dict[str, tuple[Any, ...]]) -> None:
        self.likelihood, self.priors = likelihood, priors

    def log_density(self, p: Values) -> Array:
        total = self.likelihood(p, False)
        for name, (prior, *settings) in self.priors.items():
            total = total + prior(p[name], *settings)[0].reshape(len(total), -1).sum(axis=1)
        return total

    def grad(self, p: Values) -> Values:
        grads = self.likelihood(p, True)
        for name, (prior, *settings) in self.priors.items():
            grads[name] = grads[name] + prior(p[name], *settings)[1]
        return grads

    def model(self, **params: Any) -> Model:
        return vb.Model(self.log_density, params, grad=self.grad, vectorized=True)


class _LeastSquares:
    """A normal regression through the triangular factor of its data; ``layout`` gives each variable's columns."""

    def __init__(self, columns: list[Any], y: Array, **layout: int | slice) -> None:
        factor = np.linalg.qr(np.column_stack([*columns, y]).astype(float), mode="r")
        self.x, self.y, self.n, self.layout = factor[:, :-1], factor[:, -1], len(y), layout

    def __call__(self, p: Values, gradient: bool) -> Any:
        sigma = p["sigma"]
        residual = (self.y - np.column_stack([p[name] for name in self.layout]) @ self.x.T) / sigma[:, None]
        squares = (residual * residual).sum(axis=1)
        if not gradient:
            return -self.n * np.log(sigma) - squares / 2
        slopes = residual @ self.x / sigma[:, None]
        return {name: slopes[:, at] for name, at in self.layout.items()} | {"sigma": (squares - self.n) / sigma}


def _regression(columns: list[Array], y: Array, **priors: tuple[Any, ...]) -> Model:
    likelihood = _LeastSquares(columns, y, beta=slice(None))
    return _Posterior(likelihood, priors).model(beta=vb.real(len(columns)), sigma=vb.positive())


def _kidiq(d: Data) -> Model:
    return _regression([np.ones(d["N"]), d["mom_iq"]], d["kid_score"], sigma=(_student, 1, 0, 2.5))


def _mesquite(d: Data) -> Model:
    logs = [np.log(d[name]) for name in ("diam1", "diam2", "canopy_height", "total_height", "density")]
    return _regression([np.ones(d["N"]), *logs, d["group"]], np.log(d["weight"]))


def _nes(d: Data) -> Model:
    ages = [d["age_discrete"] == band for band in (2, 3, 4)]
    columns = [np.ones(d["N"]), d["real_ideo"], d["race_adj"], *ages, d["educ1"], d["gender"], d["income"]]
    return _regression(columns, d["partyid7"])


def _sblrc(d: Data) -> Model:
    return _regression(list(d["X"].T), d["y"], beta=(_normal, 0, 10), sigma=(_normal, 0, 10))


def _kilpisjarvi(d: Data) -> Model:
    priors = {"alpha": (_normal, d["pmualpha"], d["psalpha"]), "beta": (_normal, d["pmubeta"], d["psbeta"])}
    likelihood = _LeastSquares([np.ones(d["N"]), d["x"]], d["y"], alpha=0, beta=1)
    return _Posterior(likelihood, priors).model(alpha=vb.real(), beta=vb.real(), sigma=vb.positive())


def _diamonds(d: Data) -> Model:
    centred = d["X"][:, 1:] - d["X"][:, 1:].mean(axis=0)
    likelihood = _LeastSquares([centred, np.ones(d["N"])], d["Y"], b=slice(-1), Intercept=-1)
    priors = {"b": (_normal, 0, 1), "Intercept": (_student, 3, 8, 10), "sigma": (_student, 3, 0, 10)}
    return _Posterior(likelihood, priors).model(b=vb.real(d["K"] - 1), Intercept=vb.real(), sigma=vb.positive())


def _mixture_likelihood(y: Array, p: Values, gradient: bool) -> Any:
    theta, sigma = p["theta"], p["sigma"]
    t = (y - p["mu"][:, :, None]) / sigma[:, :, None]
    terms = np.log(np.column_stack([theta, 1 - theta]) / sigma)[:, :, None] - 0.5 * t * t
    gap = terms[:, 1] - terms[:, 0]
    if not gradient:
        softplus = np.maximum(gap, 0) + np.log(1 + np.exp(-np.abs(gap)))
        return (terms[:, 0] + softplus).sum(axis=1) + 4 * np.log(theta * (1 - theta))
    first = 1 / (1 + np.exp(gap))
    shares = np.stack([first, 1 - first], axis=1)
    counts, pulls = shares.sum(axis=2), shares * t
    return {
        "mu": pulls.sum(axis=2) / sigma,
        "sigma": ((pulls * t).sum(axis=2) - counts) / sigma,
        "theta": (counts[:, 0] + 4) / theta - (counts[:, 1] + 4) / (1 - theta),
    }


def _gauss_mix(d: Data) -> Model:
    posterior = _Posterior(partial(_mixture_likelihood, d["y"]), {"mu": (_normal, 0, 2), "sigma": (_normal, 0, 2)})
    return posterior.model(mu=vb.ordered(2), sigma=vb.positive(2), theta=vb.interval(0, 1))


def _filtered(series: Array, theta: Array) -> Array:
    """Solve e[t] + theta e[t-1] = series[t] for each row, by doubling the span that each entry covers."""
    series, factor, span = series.copy(), -theta[:, None], 1
    while span < series.shape[1]:
        series[:, span:] += factor * series[:, :-span]
        factor, span = factor * factor, 2 * span
    return series


def _arma_likelihood(y: Array, p: Values, gradient: bool) -> Any:
    mu, phi, sigma = p["mu"][:, None], p["phi"][:, None], p["sigma"]
    previous = np.hstack([mu, np.broadcast_to(y[:-1], (len(mu), len(y) - 1))])
    errors = _filtered(y - mu - phi * previous, p["theta"])
    squares = (errors * errors).sum(axis=1) / sigma**2
    if not gradient:
        return -len(y) * np.log(sigma) - squares / 2
    adjoint = _filtered(errors[:, ::-1], p["theta"])[:, ::-1] / sigma[:, None] ** 2
    return {
        "mu": adjoint.sum(axis=1) + p["phi"] * adjoint[:, 0],
        "phi": (adjoint * previous).sum(axis=1),
        "theta": (adjoint[:, 1:] * errors[:, :-1]).sum(axis=1),
        "sigma": (squares - len(y)) / sigma,
    }


def _arma(d: Data) -> Model:
    priors = {"mu": (_normal, 0, 10), "phi": (_normal, 0, 2), "theta": (_normal, 0, 2), "sigma": (_student, 1, 0, 2.5)}
    posterior = _Posterior(partial(_arma_likelihood, d["y"]), priors)
    return posterior.model(mu=vb.real(), phi=vb.real(), theta=vb.real(), sigma=vb.positive())


def _gp_likelihood(squared_gaps: Array, y: Array, p: Values, gradient: bool) -> Any:
    rho, alpha, sigma = p["rho"], p["alpha"], p["sigma"]
    kernel = alpha[:, None, None] ** 2 * np.exp(-squared_gaps / (2 * rho[:, None, None] ** 2))
    # One singular matrix would fail the whole batch, so draws that far out are given no density.
    usable = np.isfinite(kernel).all(axis=(1, 2)) & (sigma > 1e-13 * alpha**2) & (sigma < np.inf)
    cov = np.where(usable[:, None, None], kernel + sigma[:, None, None] * np.eye(len(y)), np.eye(len(y)))
    inverse = np.linalg.inv(cov)
    weights = inverse @ y
    if not gradient:
        value = -(np.linalg.slogdet(cov)[1] + weights @ y) / 2 + 24 * np.log(rho) - 4 * rho
        return np.where(usable, value, -np.inf)
    in_cov = (weights[:, :, None] * weights[:, None] - inverse) / 2
    return {
        "rho": (in_cov * kernel * squared_gaps).sum(axis=(1, 2)) / rho**3 + 24 / rho - 4,
        "alpha": 2 * (in_cov * kernel).sum(axis=(1, 2)) / alpha,
        "sigma": np.trace(in_cov, axis1=1, axis2=2),
    }


def _gp(d: Data) -> Model:
    likelihood = partial(_gp_likelihood, np.subtract.outer(d["x"], d["x"]) ** 2, d["y"])
    posterior = _Posterior(likelihood, {"alpha": (_normal, 0, 2), "sigma": (_normal, 0, 1)})
    return posterior.model(rho=vb.positive(), alpha=vb.positive(), sigma=vb.positive())


def _wells(d: Data) -> Model:
    table = {"switched": d["switched"], "dist100": d["dist"] / 100, "arsenic": d["arsenic"], "educ4": d["educ"] / 4}
    formula = "switched ~ dist100 + arsenic + educ4 + dist100:arsenic"
    return vb.models.glm(formula, table, "bernoulli", priors={"beta": Normal(0, 2.5)})


def _radon(d: Data) -> Model:
    """The intercept is the counties' mean, so a county's own is ``Intercept + r_county``."""
    table = {"log_radon": d["log_radon"], "floor": d["floor_measure"], "county": d["county_idx"] - 1}
    priors = {"beta": Normal(0, 10), "sigma": HalfNormal(1), "sd_county": HalfNormal(1)}
    return vb.models.glm("log_radon ~ floor + (1 | county)", table, priors=priors)


def _large(d: Data) -> Model:
    table = {f"x{j}": d["X"][:, j] for j in range(1, 25)} | {"y": d["y"]}
    return vb.models.glm("y ~ .", table, "bernoulli", priors={"beta": Normal(0, 2.5)})


BUILDERS: dict[str, Callable[[Data], Model]] = {
    "eight_schools": lambda _: vb.models.eight_schools(),
    "kidiq": _kidiq,
    "mesquite": _mesquite,
    "nes": _nes,
    "sblrc": _sblrc,
    "kilpisjarvi": _kilpisjarvi,
    "diamonds": _diamonds,
    "gauss_mix": _gauss_mix,
    "arma": _arma,
    "gp": _gp,
    "wells": _wells,
    "radon": _radon,
    "large": _large,
}
