"""NumPyro models."""

import math
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

import numpy as np

from vbdecide.core.errors import InputError
from vbdecide.core.runtime import require
from vbdecide.core.types import Array, Values
from vbdecide.interop.adapters.base import ForeignModel, unflatten
from vbdecide.interop.adapters.jax import Batched, double_precision


def from_numpyro(
    model: Callable[..., Any], /, *args: Any, derived: Collection[str] | None = None, **kwargs: Any
) -> "NumPyroModel":
    """The posterior of a NumPyro model, on all its data even where its plates subsample.

    Parameters
    ----------
    model, args, kwargs
        The model function and what it is called with.
    derived
        The deterministic sites to compute; by default the smallest, up to 2,000 elements in all.

    Returns
    -------
    NumPyroModel
        The posterior, evaluated in double precision.
    """
    return NumPyroModel(partial(model, *args, **kwargs), {}, derived)


def on_full_data(program: Callable[..., Any]) -> Callable[..., Any]:
    """A model or guide whose plates take every row."""
    numpyro, jnp = require("numpyro", "numpyro"), require("jax.numpy", "numpyro")

    def every_row(site: dict[str, Any]) -> Any:
        if site["type"] != "plate":
            return None
        site["args"] = (site["args"][0], None)
        return jnp.arange(site["args"][0])

    return numpyro.handlers.substitute(program, substitute_fn=every_row)


class NumPyroModel(ForeignModel):
    """A NumPyro program that takes no arguments, with its ``param`` sites fixed at ``fitted``.

    Attributes
    ----------
    latent_shapes
        The unconstrained shape of each latent site, in the order of the flat vector.
    """

    def __init__(self, program: Callable[[], Any], fitted: Mapping[str, Any], derived: Collection[str] | None) -> None:
        numpyro, jax = require("numpyro", "numpyro"), require("jax", "numpyro")
        handlers, util = numpyro.handlers, numpyro.infer.util
        model = handlers.substitute(on_full_data(program), dict(fitted))
        with double_precision():
            start = handlers.substitute(handlers.seed(model, 0), substitute_fn=_feasible_value)
            sites = handlers.trace(start).get_trace()
            latent = {name: site for name, site in sites.items() if _is_latent(site)}
            self.latent_shapes = shapes = {
                name: tuple(numpyro.distributions.biject_to(site["fn"].support).inverse_shape(np.shape(site["value"])))
                for name, site in latent.items()
            }
        if free := [name for name, site in sites.items() if site["type"] == "param" and name not in fitted]:
            raise InputError(f"The model has the param site {free[0]!r}; give it a prior or substitute its value.")
        others = {name: site for name, site in sites.items() if site["type"] == "deterministic"}
        super().__init__(
            sum(map(math.prod, shapes.values())),
            latent,
            {name: np.shape(site["value"]) for name, site in (latent | others).items()},
            derived,
        )
        kept = list(self.shapes)

        def seeded() -> Any:
            return handlers.seed(model, 0)()

        def logp(z: Any) -> Any:
            return -util.potential_energy(seeded, (), {}, unflatten(z, shapes))

        def constrain(z: Any) -> Any:
            values = util.constrain_fn(seeded, (), {}, unflatten(z, shapes), return_deterministic=True)
            return [values[name] for name in kept]

        def unconstrain(values: Any) -> Any:
            from jax import numpy as jnp

            parts = util.unconstrain_fn(seeded, (), {}, values)
            return jnp.concatenate([parts[name].ravel() for name in shapes])

        self._logp, self._logp_and_grad = Batched(logp), Batched(jax.value_and_grad(logp))
        self._constrain, self._unconstrain = Batched(constrain), Batched(unconstrain)

    def logp(self, z: Array) -> Array:
        return np.fmax(self._logp(z), -np.inf)

    def logp_and_grad(self, z: Array) -> tuple[Array, Array]:
        density, grad = self._logp_and_grad(z)
        return np.fmax(density, -np.inf), grad

    def constrain(self, z: Array) -> dict[str, Array]:
        return dict(zip(self.shapes, self._constrain(z), strict=True))

    def unconstrain(self, values: Values) -> Array:
        return self._unconstrain(self.parameter_values(values))


def _is_latent(site: Mapping[str, Any]) -> bool:
    return site["type"] == "sample" and not site["is_observed"]


def _feasible_value(site: dict[str, Any]) -> Any:
    if not _is_latent(site):
        return None
    if site["fn"].support.is_discrete:
        raise InputError(
            f"Site {site['name']!r} is discrete and not observed; pass its data, or sum it out of the model."
        )
    return require("numpyro.infer", "numpyro").init_to_feasible(site)
