"""Generalised linear models from a formula."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from vbdecide.core.errors import InputError, check_positive, unknown
from vbdecide.models.priors import Exponential, ScalePrior, check_coefficient_prior, check_scale_prior
from vbdecide.models.regression.coefficients import coefficient_priors
from vbdecide.models.regression.design.formulas import formula_design
from vbdecide.models.regression.families import FAMILIES
from vbdecide.models.regression.model import Regression, ScaleParameter, unused_name


def glm(
    formula: str,
    data: Any,
    family: str = "gaussian",
    *,
    priors: Mapping[str, Any] | None = None,
    offset: str | None = None,
    trials: str | int | None = None,
    centered: bool | None = None,
) -> Regression:
    """A generalised linear model, with varying intercepts if the formula asks for them.

    Each coefficient is a scalar variable named after its column, and ``beta`` holds them all. A term
    ``(1 | g)`` adds the effects ``r_g``, labelled by level, and their sd ``sd_g``.

    Parameters
    ----------
    formula
        Such as ``"y ~ x * z + log(w) + C(k) + offset(log(exposure)) + (1 | group)"``.
    data
        A DataFrame or a dict of columns. Missing values are refused, never dropped.
    family
        ``gaussian``, ``lognormal`` (both with ``sigma``), ``student_t`` (``sigma``, ``nu``), ``bernoulli``,
        ``binomial``, ``poisson`` or ``negative_binomial`` (``phi``).
    priors
        Maps variable names to objects from :mod:`vbdecide.models.priors`. ``"beta"`` sets every coefficient
        not named, the intercept included. A number fixes a positive parameter. The defaults are weakly
        informative whatever the units and origins of the columns.
    offset
        A column or expression to add to the linear predictor, like ``offset(...)`` in the formula.
    trials
        For the binomial family, the column that holds the number of trials, or one number for all rows.
    centered
        Whether fits and samplers work on group effects, or on effects divided by their sd. The posterior
        is the same. By default a grouping is centred if its groups hold much data.

    Returns
    -------
    Regression
        A model whose ``expected`` and ``predictive`` take new rows.

    Examples
    --------
    >>> import vbdecide as vb
    >>> model = vb.models.glm("y ~ x", {"x": [0, 1, 2, 3], "y": [1, 3, 4, 9]}, "poisson")
    >>> list(vb.fit(model, rng=0).sample(100, rng=0))
    ['Intercept', 'x', 'beta']
    """
    if not isinstance(family, str) or family not in FAMILIES:
        raise unknown("family", family, FAMILIES)
    if (family == "binomial") != (trials is not None):
        raise InputError("trials goes with family='binomial', which needs it; give its column or one whole number.")
    if not isinstance(offset, str | None) or not isinstance(trials, str | Real | None):
        raise InputError("offset and trials name columns, so that new rows can bring theirs; put them in the data.")
    design, rows, response = formula_design(formula, data, offset, trials)
    distribution = FAMILIES[family]
    distribution.check(rows, response)
    level, spread = distribution.typical(rows)
    if not isinstance(chosen := {} if priors is None else priors, Mapping):
        raise InputError("priors must map names to priors, such as {'beta': vb.models.priors.Normal(0, 1)}.")

    own = zip(distribution.scales, distribution.default_priors(spread), distribution.first_guess(spread), strict=True)
    sds = [(f"sd_{grouping.name}", Exponential(1 / spread), spread) for grouping in design.groupings]
    scales = [_scale(unused_name(name, design.names), default, guess, chosen) for name, default, guess in (*own, *sds)]
    if len({scale.name for scale in scales}) < len(scales):
        raise InputError("Two groupings in the formula would share one name; rename one of their columns.")
    every = unused_name("beta", design.names)
    known = [every, *(scale.name for scale in scales), *design.names]
    if extra := [name for name in chosen if name not in known]:
        raise unknown("name in priors", extra[0], known)
    coefficients = {
        name: check_coefficient_prior(name, chosen[name if name in chosen else every])
        for name in design.names
        if name in chosen or every in chosen
    }
    with np.errstate(all="ignore"):
        prior = coefficient_priors(design, rows, level, spread, coefficients)
    model = Regression(design, rows, distribution, prior, scales, centered)
    model.prior_uses_data = len(coefficients) < len(design.names) or any(s.name not in chosen for s in scales)
    return model


def _scale(name: str, default: ScalePrior, guess: float, chosen: Mapping[str, Any]) -> ScaleParameter:
    if isinstance(prior := chosen.get(name, default), Real):
        return ScaleParameter(name, None, check_positive(f"The fixed value of {name}", prior))
    return ScaleParameter(name, check_scale_prior(name, prior), guess)
