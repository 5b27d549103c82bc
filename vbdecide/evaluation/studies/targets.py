"""Test posteriors that are smooth maps of normal noise, so that exact draws and the evidence are known."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from scipy import stats

from vbdecide.core.types import Array, Values
from vbdecide.distributions.densities import LOG_ROOT_TWO_PI, Density
from vbdecide.distributions.noise import normals
from vbdecide.models.base import ExactPosterior
from vbdecide.models.constraints import Constraint, positive, real
from vbdecide.models.model import Model


class Transformed(Model):
    """A normalised density, with the function that turns rows of ``width`` standard normals into its draws."""

    def __init__(
        self,
        log_density: Callable[[Values], Array],
        grad: Callable[[Values], Values],
        params: Mapping[str, Constraint],
        transform: Callable[[Array], Values],
        width: int,
    ) -> None:
        super().__init__(log_density, params, grad=grad, vectorized=True)
        self.transform, self.width = transform, width

    def exact_posterior(self) -> ExactPosterior:
        return ExactPosterior(_Pushforward(self), 0.0, "a map of normal noise")


@dataclass(frozen=True, eq=False)
class _Pushforward(Density):
    model: Transformed

    @property
    def dim(self) -> int:
        return self.model.dim

    def sample(self, n: int, rng: np.random.Generator, *, stratified: bool = False) -> Array:
        return self.model.unconstrain(self.model.transform(normals(n, self.model.width, rng, stratified=stratified)))

    def log_prob(self, z: Array) -> Array:
        return self.model.logp(z)


def funnel(effects: int = 9, sd: float = 3) -> Transformed:
    """``v ~ N(0, sd)`` and ``x ~ N(0, exp(v / 2))`` (Neal 2003)."""

    def log_density(p: Values) -> Array:
        squares = (p["v"] / sd) ** 2 + np.sum(p["x"] ** 2, axis=1) * np.exp(-p["v"])
        return -(squares + effects * p["v"]) / 2 - np.log(sd) - (effects + 1) * LOG_ROOT_TWO_PI

    def grad(p: Values) -> Values:
        pull = p["x"] * np.exp(-p["v"])[:, None]
        return {"v": -p["v"] / sd**2 + (np.sum(p["x"] * pull, axis=1) - effects) / 2, "x": -pull}

    def transform(noise: Array) -> Values:
        return {"v": sd * noise[:, 0], "x": noise[:, 1:] * np.exp(sd * noise[:, :1] / 2)}

    return Transformed(log_density, grad, {"v": real(), "x": real(effects)}, transform, effects + 1)


def banana(sd: float = 10, bend: float = 0.03) -> Transformed:
    """``x ~ N(0, sd)`` and ``y ~ N(bend (x² - sd²), 1)`` (Haario, Saksman and Tamminen 1999)."""

    def ridge(x: Array) -> Array:
        return bend * (x**2 - sd**2)

    def log_density(p: Values) -> Array:
        return -((p["x"] / sd) ** 2 + (p["y"] - ridge(p["x"])) ** 2) / 2 - np.log(sd) - 2 * LOG_ROOT_TWO_PI

    def grad(p: Values) -> Values:
        above = p["y"] - ridge(p["x"])
        return {"x": p["x"] * (2 * bend * above - sd**-2), "y": -above}

    def transform(noise: Array) -> Values:
        return {"x": sd * noise[:, 0], "y": ridge(sd * noise[:, 0]) + noise[:, 1]}

    return Transformed(log_density, grad, {"x": real(), "y": real()}, transform, 2)


def student_t(dim: int = 5, df: float = 4) -> Transformed:
    """A spherical multivariate Student t, whose elements are uncorrelated but large together."""
    at_centre = stats.multivariate_t.logpdf(np.zeros(dim), np.zeros(dim), df=df)

    def log_density(p: Values) -> Array:
        return at_centre - (df + dim) / 2 * np.log1p(np.sum(p["theta"] ** 2, axis=1) / df)

    def grad(p: Values) -> Values:
        return {"theta": -(df + dim) * p["theta"] / (df + np.sum(p["theta"] ** 2, axis=1, keepdims=True))}

    def transform(noise: Array) -> Values:
        return {"theta": noise[:, 1:] * np.sqrt(df / stats.chi2.ppf(stats.norm.cdf(noise[:, :1]), df))}

    return Transformed(log_density, grad, {"theta": real(dim)}, transform, dim + 1)


def poisson_rates(counts: Array, exposures: Array) -> Transformed:
    """Independent Poisson rates, each with a Gamma(1/2, 1) prior."""
    shape, rate = counts + 0.5, exposures + 1
    constant = np.sum(stats.gamma.logpdf(1, shape, scale=1 / rate) + rate)

    def log_density(p: Values) -> Array:
        return constant + np.log(p["rate"]) @ (shape - 1) - p["rate"] @ rate

    def grad(p: Values) -> Values:
        return {"rate": (shape - 1) / p["rate"] - rate}

    def transform(noise: Array) -> Values:
        return {"rate": stats.gamma.ppf(stats.norm.cdf(noise), shape) / rate}

    return Transformed(log_density, grad, {"rate": positive(len(counts))}, transform, len(counts))
