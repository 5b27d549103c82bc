"""A statsmodels likelihood with a prior."""

from collections.abc import Callable, Mapping
from copy import copy
from numbers import Real
from typing import Any

import numpy as np

from vbdecide.core.errors import InputError, check_positive, unknown
from vbdecide.core.types import Array, Values
from vbdecide.interop.adapters.base import is_a
from vbdecide.models.constraints import Constraint, interval, positive, real
from vbdecide.models.model import Model
from vbdecide.numerics.differences import central_difference

Function = Callable[[Array], Any]


def from_statsmodels(model: Any, prior: Any) -> Model:
    """The posterior of a statsmodels likelihood model. Each parameter is a variable, under statsmodels' name.

    Parameters
    ----------
    model
        A regression, GLM, discrete or generic likelihood model, or its results. Linear regression gains
        the parameter ``sigma``, and a GLM with free dispersion gains ``scale``.
    prior
        A frozen SciPy distribution, or a number for a centred normal with that sd; or a mapping from names
        to those, in which ``"*"`` stands for the rest. It is cut off at 0 for a positive parameter.

    Returns
    -------
    Model
        The posterior.
    """
    model = model.model if is_a(model, "statsmodels", "Results", "ResultsWrapper") else model
    names, positives, loglike, score = _likelihood(model)
    if len(set(names)) < len(names):
        raise InputError(f"Two parameters share a name in {', '.join(names)}; rename the column.")
    priors = _priors(prior, names)
    groups: dict[Any, list[int]] = {}
    for at, name in enumerate(names):
        groups.setdefault(priors[name], []).append(at)

    def rows(values: Values) -> Array:
        return np.column_stack([values[name] for name in names])

    def log_prior(values: Values) -> Array:
        x = rows(values)
        return np.sum([p.logpdf(x[:, at]).sum(axis=1) for p, at in groups.items()], axis=0)

    def log_density(values: Values) -> Array:
        return np.array([loglike(row) for row in rows(values)]) + log_prior(values)

    def grad(values: Values) -> Values:
        x = rows(values)
        slopes = np.array([score(row) for row in x]) if score else np.empty(0)
        for p, at in groups.items():
            low, high = p.support()
            step = 1e-6 * np.minimum(np.minimum(x[:, at] - low, high - x[:, at]), np.abs(x[:, at]) + spread[p])
            slopes[:, at] += central_difference(p.logpdf, x[:, at], step)
        return dict(zip(names, slopes.T, strict=True))

    spread = {p: p.ppf(0.75) - p.ppf(0.25) for p in groups}
    params = {name: _support(name, priors[name], name in positives) for name in names}
    inside = {name: value for name, value in zip(names, _start(model), strict=False) if priors[name].pdf(value) > 0}
    return _Posterior(log_prior, log_density, params, grad=grad if score else None, vectorized=True, init=inside)


class _Posterior(Model):
    """A model whose prior, a function of the constrained values, is known apart from its likelihood."""

    def __init__(self, prior: Callable[[Values], Array], *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._prior = prior

    def log_prior(self, z: Array) -> Array:
        return self._prior(self.parameters(z)) + self.log_jacobian(z)


def _start(model: Any) -> list[float]:
    """Coefficients at which to start, where zeros would give an impossible mean, as under the inverse link."""
    if not is_a(model, "statsmodels", "GLM") or _means(model, np.zeros(model.exog.shape[1])) is not None:
        return []
    return list(copy(model).fit().params)


def _means(model: Any, coefficients: Array) -> Array | None:
    """A GLM's mean responses, or None if its family cannot have them. statsmodels would clip them and carry on."""
    with np.errstate(all="ignore"):
        means = model.predict(coefficients)
    if is_a(model.family, "statsmodels", "Gaussian"):
        return means if np.isfinite(means).all() else None
    # A logit or probit link can round to either end.
    if is_a(model.family, "statsmodels", "Binomial"):
        return means if ((means >= 0) & (means <= 1)).all() else None
    return means if ((means > 0) & (means < np.inf)).all() else None


def _likelihood(model: Any) -> tuple[list[str], list[str], Function, Function | None]:
    """The parameters' names, the positive ones, and the log likelihood and its gradient on their own scale."""
    if is_a(model, "statsmodels", "OLS", "WLS", "GLS") and not is_a(model, "statsmodels", "GLSAR"):
        return _regression(model)
    supported = is_a(model, "statsmodels", "GLM", "DiscreteModel", "GenericLikelihoodModel")
    if not supported or is_a(model, "statsmodels", "GEE", "MultinomialModel", "PenalizedMixin"):
        raise InputError(
            f"A {type(model).__name__} has no plain likelihood that can be used here; pass a regression, GLM, "
            "binary, count or generic likelihood model, or write the density as a vb.Model."
        )
    names = [str(name) for name in model.exog_names]
    if is_a(model, "statsmodels", "GLM"):
        return _glm(model, names)
    # fit() leaves a flag that makes loglike read the dispersion as its logarithm.
    model = copy(model)
    if hasattr(model, "model_main"):
        model.model_main = copy(model.model_main)
    main = getattr(model, "model_main", model)
    model._transparams = main._transparams = False
    dispersed = is_a(main, "statsmodels", "NegativeBinomial", "NegativeBinomialP")
    if is_a(model, "statsmodels", "GenericLikelihoodModel"):
        return names, [], model.loglike, None
    if is_a(model, "statsmodels", "NegativeBinomial"):
        dispersed = model.loglike_method != "geometric"
        names = names[: model.exog.shape[1]] + ["alpha"] * dispersed
    return names, ["alpha"] * dispersed, model.loglike, model.score


def _regression(model: Any) -> tuple[list[str], list[str], Function, Function]:
    counted = model.weights > 0 if np.ndim(getattr(model, "weights", 1)) else slice(None)
    y, x = np.ravel(model.wendog)[counted], model.wexog[counted]

    def loglike(p: Array) -> float:
        return -0.5 * np.sum(((y - x @ p[:-1]) / p[-1]) ** 2) - len(y) * np.log(p[-1] * np.sqrt(2 * np.pi))

    def score(p: Array) -> Array:
        standard = (y - x @ p[:-1]) / p[-1]
        return np.append(standard @ x, standard @ standard - len(y)) / p[-1]

    return [*map(str, model.exog_names), "sigma"], ["sigma"], loglike, score


def _glm(model: Any, names: list[str]) -> tuple[list[str], list[str], Function, Function | None]:
    has_scale = not is_a(model.family, "statsmodels", "Binomial", "Poisson", "NegativeBinomial")
    # A row of weight 0 has infinite variance, and so a log density of minus infinity where there is a scale.
    counted = model.var_weights > 0 if has_scale else slice(None)
    y, weights, repeats = model.endog[counted], model.var_weights[counted], model.freq_weights[counted]

    def at_scale(coefficients: Array, scale: float = 1.0) -> float:
        means = _means(model, coefficients)
        return -np.inf if means is None else model.family.loglike(y, means[counted], weights, repeats, scale)

    if not has_scale:
        return names, [], at_scale, lambda p: model.score(p, scale=1.0)

    def loglike(p: Array) -> float:
        return at_scale(p[:-1], p[-1])

    def score(p: Array) -> Array:
        above, below = (at_scale(p[:-1], p[-1] * factor) for factor in (1 + 1e-6, 1 - 1e-6))
        return np.append(model.score(p[:-1], scale=p[-1]), (above - below) / (2e-6 * p[-1]))

    return [*names, "scale"], ["scale"], loglike, score


def _priors(prior: Any, names: list[str]) -> dict[str, Any]:
    from scipy import stats

    given = dict(prior) if isinstance(prior, Mapping) else {"*": prior}
    for name, value in given.items():
        if name != "*" and name not in names:
            raise unknown("parameter in prior", name, names)
        if isinstance(value, Real):
            given[name] = stats.norm(0, check_positive("A prior's sd", value))
        elif not is_a(value, "scipy.stats", "rv_continuous_frozen") or np.ndim(value.support()[0]):
            raise InputError("A prior must be an sd or a frozen SciPy distribution of one number, such as norm(0, 2).")
    if "*" not in given and (missing := [name for name in names if name not in given]):
        raise InputError(f"Parameter {missing[0]!r} has no prior; give it one, or give '*' one for all the rest.")
    return {name: given.get(name, given.get("*")) for name in names}


def _support(name: str, prior: Any, is_positive: bool) -> Constraint:
    low, high = map(float, prior.support())
    low = max(low, 0.0) if is_positive else low
    if np.isfinite([low, high]).all():
        return interval(low, high)
    if high == np.inf and low in (0, -np.inf):
        return real() if low else positive()
    raise InputError(f"The prior of {name!r} lies on ({low}, {high}); use the real line, (0, inf) or an interval.")
