"""NumPyro guides."""

from collections.abc import Callable, Collection, Mapping
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np

from vbdecide.approximators.approximation import Approximation, DensityApproximation
from vbdecide.core.draws import Source
from vbdecide.core.errors import InputError
from vbdecide.core.runtime import require
from vbdecide.core.types import Values
from vbdecide.distributions.densities import Gaussian
from vbdecide.interop.adapters.base import DrawnApproximation, check_recorded_elbo, is_a, unflatten
from vbdecide.interop.adapters.numpyro.model import NumPyroModel
from vbdecide.interop.adapters.numpyro.program import on_full_data, run
from vbdecide.interop.adapters.scipy import gaussian

_NORMAL_GUIDES = {
    "AutoNormal": "meanfield",
    "AutoDiagonalNormal": "meanfield",
    "AutoMultivariateNormal": "fullrank",
    "AutoLowRankMultivariateNormal": "lowrank",
    "AutoLaplaceApproximation": "laplace",
}


def from_numpyro_guide(
    guide: Any,
    params: Any,
    /,
    *args: Any,
    model: Callable[..., Any] | None = None,
    derived: Collection[str] | None = None,
    **kwargs: Any,
) -> Approximation:
    """A fitted NumPyro guide, with the full-data model that it approximates.

    Parameters
    ----------
    guide, params
        The guide, and the result of ``SVI.run`` or its ``params``.
    args, kwargs
        What the model is called with: all the data, even if the fit saw minibatches.
    model
        The model function. An automatic guide knows it.
    derived
        As in :func:`from_numpyro`.

    Returns
    -------
    Approximation
        It knows its model, and has a density if the guide is one of NumPyro's normal families.
    """
    numpyro, jax = require("numpyro", "numpyro"), require("jax", "numpyro")
    losses, params = getattr(params, "losses", ()), getattr(params, "params", params)
    if not isinstance(params, Mapping) or not params:
        raise InputError("params must be the result of SVI.run, or the dict that svi.get_params gives.")
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(params)):
        raise InputError("The guide's parameters hold NaN or infinity; fit it again with a smaller step size.")
    if (model := model or getattr(guide, "model", None)) is None:
        raise InputError("A guide written by hand does not know its model; pass the model function as model=.")
    if is_a(guide, "numpyro", "AutoDelta"):
        raise InputError("AutoDelta is a point, not a distribution; fit a guide such as AutoNormal.")
    posterior = NumPyroModel(partial(model, *args, **kwargs), params, derived)
    if getattr(guide, "prototype_trace", True) is None:
        # A guide that was made anew for saved parameters sets itself up on its first call.
        guide = deepcopy(guide)
    sites = run(partial(guide, *args, **kwargs), params)
    needed = [name for name, site in sites.items() if site["type"] == "param" and name not in params]
    if missing := needed or [name for name in posterior.parameter_names if name not in sites]:
        raise InputError(f"The guide or its params lack {missing[0]!r}; pass the guide and params of one whole fit.")
    # A subclass can change the family, so only the classes themselves count as normal.
    notes: tuple[str, ...] = ()
    method = _NORMAL_GUIDES.get(type(guide).__name__) if getattr(guide, "model", None) is model else None
    if method:
        density = _density(guide, params, posterior)
        if not (frozen := _frozen_bounds(guide, posterior)):
            fit = DensityApproximation(method=method, tool="numpyro", model=posterior, density=density)
            # Laplace's loss is the density at the mode.
            if method != "laplace":
                remedy = "pass the arguments of the fit, or its params alone if its objective was not the ELBO"
                check_recorded_elbo(fit, -np.asarray(losses, float), remedy)
            return fit
        notes = (
            f"The bounds of {frozen[0]!r} depend on other parameters, and the guide fixed them at their starting "
            "values. Its draws are taken as SVI and Predictive take them; guide.sample_posterior gives others.",
        )

    def draw(n: int, rng: np.random.Generator, stratified: bool) -> Values:
        simulate = numpyro.infer.Predictive(
            on_full_data(guide),
            _laplace_draws(guide, params, n, rng) or None,
            params=params,
            num_samples=n,
            return_sites=list(posterior.parameter_names),
        )
        values = simulate(jax.random.PRNGKey(rng.integers(2**31)), *args, **kwargs)
        return posterior.labelled(posterior.complete(values), Source(set_aside=notes))

    return DrawnApproximation(method=method or "svi", tool="numpyro", model=posterior, draw=draw)


def _density(guide: Any, params: Mapping[str, Any], posterior: NumPyroModel) -> Gaussian:
    def flat(parts: Mapping[str, Any], key: str = "{}") -> Any:
        for name, shape in posterior.layout.items():
            if (found := np.shape(parts[key.format(name)])) != shape:
                raise InputError(f"Site {name!r} has shape {found} in the guide and {shape} here; pass the fit's data.")
        return np.concatenate([np.ravel(parts[key.format(name)]) for name in posterior.layout])[posterior.free]

    if is_a(guide, "numpyro", "AutoNormal"):
        loc, scale = (flat(params, f"{{}}_{guide.prefix}_{part}").astype(float) for part in ("loc", "scale"))
        return gaussian(posterior.wrapped(loc), scale**2)
    order = flat(guide._unpack_latent(np.arange(guide.latent_dim)))
    fitted = guide.get_posterior(params)
    mean = posterior.wrapped(np.asarray(fitted.mean, float)[order])
    if is_a(guide, "numpyro", "AutoDiagonalNormal"):
        return gaussian(mean, np.asarray(fitted.variance, float)[order])
    root = np.asarray(fitted.scale_tril, float)[order]
    return gaussian(mean, root @ root.T)


def _frozen_bounds(guide: Any, posterior: NumPyroModel) -> list[str]:
    """The sites whose support moves in the model, while an automatic guide keeps the one that it first saw."""
    from numpyro.distributions import biject_to

    z = np.zeros((2, sum(int(np.prod(shape)) for shape in posterior.layout.values())))
    z[:, posterior.free] = np.random.default_rng(0).uniform(-1, 1, (2, posterior.dim))
    moving, frozen = posterior.constrain(z[:, posterior.free]), []
    for name, unconstrained in unflatten(z, posterior.layout).items():
        # An elementwise transform broadcasts its bounds from the right, so it takes the two points at once.
        own = biject_to(guide.prototype_trace[name]["fn"].support)
        if np.shape(guide.prototype_trace[name]["value"]) == moving[name].shape[1:] and not np.allclose(
            own(unconstrained), moving[name], rtol=1e-4, atol=1e-5
        ):
            frozen.append(name)
    return frozen


def _laplace_draws(guide: Any, params: Mapping[str, Any], n: int, rng: np.random.Generator) -> dict[str, Any]:
    """Draws for the latent vector of each Laplace part of a guide, which gives only its mode when it is called."""
    if is_a(guide, "numpyro", "AutoGuideList"):
        return {name: v for part in guide for name, v in _laplace_draws(part, params, n, rng).items()}
    if not is_a(guide, "numpyro", "AutoLaplaceApproximation"):
        return {}
    fitted = guide.get_posterior(params)
    root = np.asarray(fitted.scale_tril, float)
    return {f"_{guide.prefix}_latent": gaussian(np.asarray(fitted.mean, float), root @ root.T).sample(n, rng)}
