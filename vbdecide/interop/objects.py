"""Other libraries' fits and models, recognised without importing those libraries."""

import os
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from vbdecide.approximators.approximation import Approximation
from vbdecide.approximators.user_defined import from_user_fit, is_user_fit
from vbdecide.core.draws import Draws
from vbdecide.core.errors import InputError
from vbdecide.core.types import Seed
from vbdecide.interop.adapters import scipy as distributions
from vbdecide.interop.adapters.bambi import model as bambi
from vbdecide.interop.adapters.base import DrawnApproximation, is_a
from vbdecide.interop.adapters.jax.blackjax import from_blackjax
from vbdecide.interop.adapters.pymc import fits as pymc_fits
from vbdecide.interop.adapters.pymc.model import PyMCModel
from vbdecide.interop.adapters.sklearn import from_mixture
from vbdecide.interop.adapters.stan.bridgestan import StanModel
from vbdecide.interop.adapters.stan.cmdstanpy import from_cmdstanpy
from vbdecide.interop.adapters.statsmodels.mixed import MixedGLM, from_mixed_results
from vbdecide.interop.adapters.statsmodels.results import from_results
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
    posterior = None if model is None else as_model(model)
    if isinstance(obj, Approximation):
        return obj if posterior is None or obj.model is not None else replace(obj, model=posterior)
    if is_a(obj, "blackjax"):
        return from_blackjax(obj, posterior)
    if (fit := _distribution(obj, posterior)) is not None:
        return fit if posterior is None or posterior is fit.model else _for_model(fit, posterior)
    # These libraries' models and samplers have a method named sample too.
    if is_user_fit(obj) and not any(is_a(obj, library) for library in ("cmdstanpy", "emcee", "numpyro")):
        return from_user_fit(obj, posterior)
    draws = draws_from(obj)
    return bambi.as_summarised(draws, posterior) if bambi.is_centred(obj) else draws


def _for_model(fit: Approximation, model: BaseModel | None) -> Approximation:
    """The fit without its density, which is on its own model's scale and need not be on this one's."""
    return DrawnApproximation(
        method=fit.method,
        tool=fit.tool,
        model=model,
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
    """Another library's model as one of this library's.

    Parameters
    ----------
    obj
        A PyMC or Bambi model, a statsmodels ``BayesMixedGLM``, a ``bridgestan.StanModel``, or a pair of a
        ``CmdStanModel`` and its data. One of this library's is returned as it is.

    Returns
    -------
    BaseModel
        Its posterior, for :func:`vbdecide.fit`, :func:`vbdecide.reference` and ``model=``.
    """
    if isinstance(obj, BaseModel):
        return obj
    if is_a(obj, "pymc", "Model"):
        return bambi.from_graph(obj)
    if is_a(obj, "bambi", "Model"):
        return bambi.from_spec(obj)
    if is_a(obj, "cmdstanpy", "CmdStanModel"):
        return from_cmdstanpy(obj)
    if isinstance(obj, tuple) and len(obj) == 2:
        return from_cmdstanpy(*obj)
    if is_a(obj, "statsmodels", "_BayesMixedGLM"):
        return MixedGLM(obj)
    if is_a(obj, "bridgestan", "StanModel"):
        return StanModel(obj)
    if is_a(obj, "statsmodels"):
        remedy = "give it a prior with vb.interop.from_statsmodels(model, prior)"
    elif is_a(obj, "cmdstanpy") or isinstance(obj, str | os.PathLike):
        remedy = "for Stan, pass the pair (CmdStanModel or .stan file, data)"
    elif callable(obj):
        remedy = "use vb.Model(f, params), vb.interop.from_jax(f, params) or vb.interop.from_numpyro(f, *data)"
    else:
        remedy = "pass a vb.Model, or a PyMC, Bambi, Stan or statsmodels mixed model"
    raise InputError(f"A {type(obj).__name__} cannot be used as a model as it is; {remedy}.")


def from_pymc(obj: Any, *, derived: Collection[str] | None = None) -> BaseModel | Approximation:
    """A PyMC or Bambi model as a model, or what ``pm.fit`` gives as an approximation that knows its model.

    Parameters
    ----------
    obj
        A ``pm.Model`` or ``bambi.Model``, or a mean-field, full-rank or particle approximation.
    derived
        The deterministics to compute; by default the smallest, up to 2,000 elements in all.

    Returns
    -------
    BaseModel or Approximation
        Whichever ``obj`` is.
    """
    if is_a(obj, "bambi", "Model"):
        return bambi.from_spec(obj, derived)
    if is_a(obj, "pymc", "Model"):
        return bambi.from_graph(obj, derived)
    fit = obj.approx if is_a(obj, "pymc", "Inference") else obj
    if not is_a(fit, "pymc", "Approximation"):
        raise InputError(f"A {type(obj).__name__} is not a PyMC model or approximation; pass what pm.fit gives.")
    return pymc_fits.approximation(fit, bambi.from_graph(fit.model, derived))


def _distribution(obj: Any, model: BaseModel | None) -> Approximation | None:
    if distributions.is_distribution(obj) or (
        isinstance(obj, dict) and any(map(distributions.is_distribution, obj.values()))
    ):
        return distributions.from_scipy(obj)
    if is_a(obj, "pymc", "Approximation", "Inference"):
        fit = obj.approx if is_a(obj, "pymc", "Inference") else obj
        if isinstance(model, PyMCModel) and model.original is fit.model:
            return pymc_fits.approximation(fit, model)
        return pymc_fits.approximation(fit, bambi.from_graph(fit.model, given=model))
    if is_a(obj, "statsmodels", "BayesMixedGLMResults"):
        return from_mixed_results(obj, model if isinstance(model, MixedGLM) and model.original is obj.model else None)
    if is_a(obj, "statsmodels", "Results", "ResultsWrapper"):
        return from_results(obj)
    if is_a(obj, "sklearn", "BayesianGaussianMixture"):
        return from_mixture(obj)
    return None
