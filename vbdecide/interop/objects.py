"""Other libraries' fits and models, recognised without importing those libraries."""

import os
from dataclasses import replace
from typing import Any

from vbdecide.approximators.approximation import Approximation
from vbdecide.core.draws import Draws
from vbdecide.core.errors import InputError
from vbdecide.core.types import Seed
from vbdecide.interop.adapters import scipy as distributions
from vbdecide.interop.adapters.base import DrawnApproximation, is_a
from vbdecide.interop.adapters.pymc import fits as pymc_fits
from vbdecide.interop.adapters.pymc.model import PyMCModel
from vbdecide.interop.adapters.sklearn import from_mixture
from vbdecide.interop.adapters.stan.bridgestan import StanModel
from vbdecide.interop.adapters.statsmodels.mixed import MixedGLM, from_mixed_results
from vbdecide.interop.draws import draws_from
from vbdecide.models.base import BaseModel

_DRAWS = 4000


def as_approximation(obj: Any, model: Any = None) -> Approximation | Draws:
    """Any supported fit: an ``Approximation`` if it can draw more, else its ``Draws``.

    Parameters
    ----------
    obj
        A fit from another library, a path or list of paths, a mapping, an array or a DataFrame.
    model
        The model to judge it against, in place of any that another library's fit knows.

    Returns
    -------
    Approximation or Draws
        An ``Approximation`` knows its model where the fit did, or where ``model`` was given.
    """
    if isinstance(obj, Approximation):
        return obj if model is None or obj.model is not None else replace(obj, model=as_model(model))
    if is_a(obj, "pymc", "Inference"):
        obj = obj.approx
    if is_a(obj, "pymc", "Approximation") and isinstance(model, PyMCModel) and model.original is obj.model:
        return pymc_fits.approximation(obj, model)
    if (fit := _distribution(obj)) is None:
        return draws_from(obj)
    if model is None or model is getattr(obj, "model", None):
        return fit
    # Its density is on its own model's scale, which need not be this one's.
    return DrawnApproximation(
        method=fit.method,
        model=as_model(model),
        convergence=fit.convergence,
        draw=lambda n, rng, stratified: fit.sample(n, rng, stratified=stratified),
    )


def as_draws(obj: Any, *, rng: Seed = None) -> Draws:
    """The draws of any supported fit; 4,000 new ones if it is a distribution.

    Parameters
    ----------
    obj
        Anything that :func:`as_approximation` takes.
    rng
        A seed or generator for the new draws.

    Returns
    -------
    Draws
        The variables by name, with their labels, chains and source.
    """
    fit = as_approximation(obj)
    return fit if isinstance(fit, Draws) else fit.sample(_DRAWS, rng)


def as_model(obj: Any) -> BaseModel:
    """A model from a PyMC model, a statsmodels ``BayesMixedGLM`` or a ``bridgestan.StanModel``.

    Parameters
    ----------
    obj
        The other library's model. One of this library's is returned as it is.

    Returns
    -------
    BaseModel
        Its posterior, for :func:`vbdecide.fit`, :func:`vbdecide.reference` and ``model=``.
    """
    if isinstance(obj, BaseModel):
        return obj
    if is_a(obj, "pymc", "Model"):
        return PyMCModel(obj)
    if is_a(obj, "statsmodels", "_BayesMixedGLM"):
        return MixedGLM(obj)
    if is_a(obj, "bridgestan", "StanModel"):
        return StanModel(obj)
    if is_a(obj, "statsmodels"):
        remedy = "give it a prior with vb.interop.from_statsmodels(model, prior)"
    elif is_a(obj, "cmdstanpy") or isinstance(obj, str | os.PathLike):
        remedy = "for Stan, use vb.interop.from_bridgestan(stan_file, data)"
    elif callable(obj):
        remedy = "use vb.Model(f, params), vb.interop.from_jax(f, params) or vb.interop.from_numpyro(f, *data)"
    else:
        remedy = "pass a vb.Model, or a PyMC, BridgeStan or statsmodels mixed model"
    raise InputError(f"A {type(obj).__name__} cannot be used as a model as it is; {remedy}.")


def _distribution(obj: Any) -> Approximation | None:
    if distributions.is_distribution(obj) or (
        isinstance(obj, dict) and any(map(distributions.is_distribution, obj.values()))
    ):
        return distributions.from_scipy(obj)
    if is_a(obj, "pymc", "Approximation"):
        return pymc_fits.from_pymc(obj)
    if is_a(obj, "statsmodels", "BayesMixedGLMResults"):
        return from_mixed_results(obj)
    if is_a(obj, "statsmodels", "Results", "ResultsWrapper"):
        names = list(getattr(obj.params, "index", obj.model.data.param_names))
        return distributions.normal(dict(zip(names, obj.params, strict=True)), cov=obj.cov_params())
    if is_a(obj, "sklearn", "BayesianGaussianMixture"):
        return from_mixture(obj)
    return None
