"""NumPyro guides."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

import numpy as np

from vbdecide.approximators.approximation import Approximation, DensityApproximation
from vbdecide.core.errors import InputError
from vbdecide.core.runtime import require
from vbdecide.core.types import Values
from vbdecide.distributions.densities import Gaussian
from vbdecide.interop.adapters.base import DrawnApproximation, is_a
from vbdecide.interop.adapters.numpyro.model import NumPyroModel, on_full_data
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
    params = getattr(params, "params", params)
    if not isinstance(params, Mapping) or not params:
        raise InputError("params must be the result of SVI.run, or the dict that svi.get_params gives.")
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(params)):
        raise InputError("The guide's parameters hold NaN or infinity; fit it again with a smaller step size.")
    if (model := model or getattr(guide, "model", None)) is None:
        raise InputError("A guide written by hand does not know its model; pass the model function as model=.")
    if is_a(guide, "numpyro", "AutoDelta"):
        raise InputError("AutoDelta is a point, not a distribution; fit a guide such as AutoNormal.")
    posterior = NumPyroModel(partial(model, *args, **kwargs), params, derived)
    # This also sets up a guide that was made anew for saved parameters.
    sites = numpyro.handlers.trace(numpyro.handlers.seed(numpyro.handlers.substitute(guide, params), 0))
    sites = sites.get_trace(*args, **kwargs)
    needed = [name for name, site in sites.items() if site["type"] == "param" and name not in params]
    if missing := needed or [name for name in posterior.parameter_names if name not in sites]:
        raise InputError(f"The guide or its params lack {missing[0]!r}; pass the guide and params of one whole fit.")
    # A subclass can change the family, so only the classes themselves count as normal.
    if (method := _NORMAL_GUIDES.get(type(guide).__name__)) and guide.model is model:
        return DensityApproximation(method=method, model=posterior, density=_density(guide, params, posterior))

    def draw(n: int, rng: np.random.Generator, stratified: bool) -> Values:
        simulate = numpyro.infer.Predictive(
            on_full_data(guide), params=params, num_samples=n, return_sites=list(posterior.parameter_names)
        )
        values = simulate(jax.random.PRNGKey(rng.integers(2**31)), *args, **kwargs)
        return posterior.to_draws(posterior.unconstrain(values))

    return DrawnApproximation(method="svi", model=posterior, draw=draw)


def _density(guide: Any, params: Mapping[str, Any], posterior: NumPyroModel) -> Gaussian:
    def flat(parts: Mapping[str, Any], key: str = "{}") -> Any:
        for name, shape in posterior.latent_shapes.items():
            if (found := np.shape(parts[key.format(name)])) != shape:
                raise InputError(f"Site {name!r} has shape {found} in the guide and {shape} here; pass the fit's data.")
        return np.concatenate([np.ravel(parts[key.format(name)]) for name in posterior.latent_shapes])

    if is_a(guide, "numpyro", "AutoNormal"):
        loc, scale = (flat(params, f"{{}}_{guide.prefix}_{part}").astype(float) for part in ("loc", "scale"))
        return gaussian(loc, scale**2)
    order = flat(guide._unpack_latent(np.arange(guide.latent_dim)))
    fitted = guide.get_posterior(params)
    mean = np.asarray(fitted.mean, float)[order]
    if is_a(guide, "numpyro", "AutoDiagonalNormal"):
        return gaussian(mean, np.asarray(fitted.variance, float)[order])
    root = np.asarray(fitted.scale_tril, float)[order]
    return gaussian(mean, root @ root.T)
