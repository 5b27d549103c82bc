"""NumPyro models."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from vbdecide.core.errors import InputError
from vbdecide.core.runtime import require
from vbdecide.core.types import Array, Values
from vbdecide.interop.adapters.base import ProgramModel, Shapes, common_rows, flatten, log_window, unflatten
from vbdecide.interop.adapters.jax.model import Rowwise
from vbdecide.interop.adapters.numpyro.predictive import NumPyroSimulator
from vbdecide.interop.adapters.numpyro.program import (
    Program,
    Site,
    abstract_sites,
    feasible_value,
    is_latent,
    layers,
    on_full_data,
    run,
)
from vbdecide.interop.adapters.predictive import Simulator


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


class NumPyroModel(ProgramModel):
    """A NumPyro model with its arguments, and with its ``param`` sites fixed at ``fitted``.

    Attributes
    ----------
    free
        The positions in the flat :attr:`layout` that are coordinates. ``obs_mask`` adds a latent entry for every
        observation, but those that were observed have no density and no effect, so they are left out.
    """

    tool = "numpyro"

    def __init__(self, call: "partial[Any]", fitted: Mapping[str, Any], derived: Collection[str] | None) -> None:
        handlers, jax = require("numpyro.handlers", "numpyro"), require("jax", "numpyro")
        self._call, self._fitted = call, dict(fitted)
        program = handlers.substitute(on_full_data(call), self._fitted)
        self._sites = sites = abstract_sites(program)
        if unfitted := [name for name, site in sites.items() if site["type"] == "param" and name not in fitted]:
            raise InputError(f"The model has the param site {unfitted[0]!r}; give it a prior or substitute its value.")
        latent = {name: site for name, site in sites.items() if is_latent(site)}
        if discrete := [name for name, site in latent.items() if site["is_discrete"]]:
            raise InputError(
                f"Site {discrete[0]!r} is discrete and not observed; pass its data, or sum it out of the model."
            )
        others = {name: site for name, site in sites.items() if site["type"] == "deterministic"}
        observed = {name: site for name, site in sites.items() if site["is_observed"] and not site["is_factor"]}
        self.layout = {name: site["unconstrained_shape"] for name, site in latent.items()}
        self.free = _free_positions(program, self.layout, observed)
        shapes = {name: site["shape"] for name, site in (latent | others).items()}
        super().__init__(len(self.free), latent, shapes, derived)
        self.has_prior = not any(site.get("is_factor") for site in sites.values())
        if self.has_prior and not any(site["in_scan"] for site in observed.values()):
            self.n_rows = common_rows(site["density_shape"] for site in observed.values())
        # CircularReparam gives a circular site a flat, unwrapped one.
        unwrapped = [name.endswith("_unwrapped") and sites[name]["family"] == "ImproperUniform" for name in latent]
        self.angles = np.repeat(unwrapped, [math.prod(shape) for shape in self.layout.values()])[self.free]
        ranks = {name: len(site["density_shape"]) for name, site in observed.items()}
        flat = _FlatProgram(program, self.layout, self.free, self.angles, list(self.shapes), ranks)
        self._logp, self._logp_and_grad = Rowwise(flat.logp), Rowwise(flat.logp, jax.value_and_grad)
        self._prior = Rowwise(flat.log_prior, jax.value_and_grad)
        self._weighted = Rowwise(flat.weighted_logp, jax.value_and_grad)
        self._constrain, self._unconstrain = Rowwise(flat.constrain), Rowwise(flat.unconstrain)
        self._complete = Rowwise(flat.complete)

    def logp(self, z: Array) -> Array:
        return self._logp(z)

    def logp_and_grad(self, z: Array) -> tuple[Array, Array]:
        return self._logp_and_grad(z)

    def prior_and_grad(self, z: Array) -> tuple[Array, Array]:
        return self._prior(z)

    def weighted_logp_and_grad(self, z: Array, weights: Array) -> tuple[Array, Array]:
        return self._weighted(z, weights)

    def constrain(self, z: Array) -> dict[str, Array]:
        return dict(zip(self.shapes, self._constrain(z), strict=True))

    def unconstrain(self, values: Values) -> Array:
        return flatten(self._unconstrain(self.parameter_values(values)), self.layout)[:, self.free]

    def predictive(self, new_rows: Any = None) -> Simulator:
        return NumPyroSimulator(self, self._call, self._fitted, self._sites, new_rows)

    def complete(self, values: Values) -> dict[str, Array]:
        """Constrained parameters with the derived variables that follow from them."""
        return dict(zip(self.shapes, self._complete(self.parameter_values(values)), strict=True))


@dataclass(frozen=True, eq=False)
class _FlatProgram:
    """What the model computes for one draw. ``ranks`` counts the axes of each observed site's log likelihood."""

    program: Program
    layout: Shapes
    free: Array
    angles: Array
    kept: list[str]
    ranks: dict[str, int]

    def _sites(self, z: Any) -> dict[str, Any]:
        from jax import numpy as jnp

        size = sum(map(math.prod, self.layout.values()))
        return unflatten(z if len(self.free) == size else jnp.zeros(size).at[self.free].set(z), self.layout)

    def _seeded(self, edit: Callable[[Site], None] | None = None) -> Program:
        """The program, with ``edit`` applied to each observed site."""
        from numpyro import handlers

        def visit(site: Site) -> None:
            if edit and site["type"] == "sample" and site["name"] in self.ranks:
                edit(site)

        return lambda: handlers.substitute(handlers.seed(self.program, 0), substitute_fn=visit)()

    def logp(self, z: Any, edit: Callable[[Site], None] | None = None) -> Any:
        from jax.nn import softplus
        from numpyro.infer.util import potential_energy

        window = log_window(z[np.flatnonzero(self.angles)], softplus) if self.angles.any() else 0.0
        return window - potential_energy(self._seeded(edit), (), {}, self._sites(z))

    def log_prior(self, z: Any) -> Any:
        return self.logp(z, lambda site: site.update(fn=site["fn"].mask(False)))

    def weighted_logp(self, z: Any, weights: Any) -> Any:
        def weigh(site: Site) -> None:
            by_row = weights.reshape(-1, *[1] * (self.ranks[site["name"]] - 1))
            site["fn"] = site["fn"].mask(by_row > 0)
            site["scale"] = by_row if site["scale"] is None else by_row * site["scale"]

        return self.logp(z, weigh)

    def constrain(self, z: Any) -> list[Any]:
        from numpyro.infer.util import constrain_fn

        values = constrain_fn(self._seeded(), (), {}, self._sites(z), return_deterministic=True)
        return [values[name] for name in self.kept]

    def unconstrain(self, values: Mapping[str, Any]) -> Any:
        from numpyro.infer.util import unconstrain_fn

        return unconstrain_fn(self._seeded(), (), {}, values)

    def complete(self, values: Mapping[str, Any]) -> list[Any]:
        sites = run(self.program, values)
        return [sites[name]["value"] for name in self.kept]


def _free_positions(program: Program, layout: Shapes, observed: Collection[str]) -> Array:
    """The positions in the flat layout of all but the entries that ``obs_mask`` says were observed."""
    imputed = [name for name in layout if name.removesuffix("_unobserved") + "_observed" in observed]
    free = {name: np.ones((1, *shape), bool) for name, shape in layout.items()}

    def masks(_: Any) -> dict[str, Any]:
        from jax import numpy as jnp

        sites, found = run(program, {}, feasible_value), {}
        for name in imputed:
            found[name] = jnp.ones(sites[name]["fn"].batch_shape, bool)
            for layer in layers(sites[name]["fn"]):
                found[name] &= getattr(layer, "_mask", True)
        return found

    for name, mask in (Rowwise(masks)(np.zeros((1, 1))) if imputed else {}).items():
        free[name] &= mask.reshape(mask.shape + (1,) * (free[name].ndim - mask.ndim)) > 0
    return np.flatnonzero(flatten(free, layout)) if layout else np.empty(0, int)
