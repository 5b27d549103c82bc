"""Running a NumPyro program on all its data, and reading its sites."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from vbdecide.core.runtime import require
from vbdecide.interop.adapters.jax.model import traced

Program = Callable[..., Any]
Site = dict[str, Any]


def on_full_data(program: Program) -> Program:
    """A model or guide whose plates take every row."""

    def every_row(site: Site) -> Any:
        if site["type"] != "plate":
            return None
        site["args"] = (site["args"][0], None)
        return require("jax.numpy", "numpyro").arange(site["args"][0])

    return require("numpyro.handlers", "numpyro").substitute(program, substitute_fn=every_row)


def run(
    program: Program, values: Mapping[str, Any], substitute: Callable[[Site], Any] | None = None, seed: Any = 0
) -> dict[str, Site]:
    """The sites of one run, with the given values, and else what ``substitute`` gives."""
    from jax import random
    from numpyro import handlers

    program = handlers.substitute(handlers.seed(program, random.PRNGKey(seed)), dict(values))
    if substitute:
        program = handlers.substitute(program, substitute_fn=substitute)
    return dict(handlers.trace(program).get_trace())


def abstract_sites(program: Program) -> dict[str, Site]:
    """A description of each value in a run of the program, which is traced without computing anything."""
    described: dict[str, Site] = {}

    def describe(program: Program) -> None:
        for name, site in run(program, {}, feasible_value).items():
            if site["type"] in ("sample", "param", "deterministic"):
                described[name] = _description(site)

    traced(partial(describe, program))
    return described


def _description(site: Site) -> Site:
    from numpyro.distributions import biject_to

    shape = np.shape(site["value"])
    common = {"type": site["type"], "shape": shape, "is_observed": site.get("is_observed"), "is_factor": False}
    if site["type"] != "sample":
        return common
    distribution = site["fn"]
    family, is_discrete = type(layers(distribution)[-1]).__name__, is_latent(site) and distribution.support.is_discrete
    is_parameter = is_latent(site) and not is_discrete
    return common | {
        "family": family,
        "is_factor": family == "Unit",
        "is_discrete": is_discrete,
        "in_scan": site.get("_control_flow_done", False),
        "plates": [frame.name for frame in sorted(site["cond_indep_stack"], key=lambda frame: frame.dim)],
        "drawn_shape": distribution.shape(site["kwargs"].get("sample_shape", ())),
        "density_shape": np.broadcast_shapes(distribution.batch_shape, shape[: len(shape) - distribution.event_dim]),
        "unconstrained_shape": tuple(biject_to(distribution.support).inverse_shape(shape)) if is_parameter else None,
    }


def is_latent(site: Site) -> bool:
    """Whether the site is a parameter of the posterior."""
    return site["type"] == "sample" and not site["is_observed"]


def feasible_value(site: Site) -> Any:
    """For a continuous latent site, the value whose unconstrained form is zero."""
    from numpyro.distributions import biject_to

    if not is_latent(site) or site["fn"].support.is_discrete:
        return None
    transform = biject_to(site["fn"].support)
    shape = site["fn"].shape(site["kwargs"].get("sample_shape", ()))
    return transform(require("jax.numpy", "numpyro").zeros(transform.inverse_shape(shape)))


def layers(distribution: Any) -> list[Any]:
    """A distribution, and in turn each that it merely expands, masks or groups into events."""
    from numpyro.distributions import ExpandedDistribution, Independent, MaskedDistribution

    wraps = isinstance(distribution, ExpandedDistribution | Independent | MaskedDistribution)
    return [distribution, *(layers(distribution.base_dist) if wraps else ())]
