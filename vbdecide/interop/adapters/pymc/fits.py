"""PyMC's variational approximations."""

from collections.abc import Collection
from typing import Any

import numpy as np
from scipy import linalg

from vbdecide.approximators.approximation import Approximation, DensityApproximation
from vbdecide.core.errors import InputError
from vbdecide.core.types import Array
from vbdecide.interop.adapters.base import DrawnApproximation, is_a
from vbdecide.interop.adapters.pymc.model import PyMCModel
from vbdecide.interop.adapters.scipy import gaussian


def from_pymc(obj: Any, *, derived: Collection[str] | None = None) -> Any:
    """A PyMC model as a model, or what ``pm.fit`` gives as an approximation that knows its model.

    Parameters
    ----------
    obj
        A ``pm.Model``, or a mean-field, full-rank or particle approximation.
    derived
        The deterministics to compute; by default the smallest, up to 2,000 elements in all.

    Returns
    -------
    BaseModel or Approximation
        Whichever ``obj`` is.
    """
    if is_a(obj, "pymc", "Model"):
        return PyMCModel(obj, derived)
    fit = obj.approx if is_a(obj, "pymc", "Inference") else obj
    if not is_a(fit, "pymc", "Approximation"):
        raise InputError(f"A {type(obj).__name__} is not a PyMC model or approximation; pass what pm.fit gives.")
    return approximation(fit, PyMCModel(fit.model, derived))


def approximation(fit: Any, model: PyMCModel) -> Approximation:
    """The mean-field, full-rank or particle approximation ``fit`` of ``model``."""
    order = _order(fit.groups, model)
    if len(fit.groups) == 1 and is_a(fit.groups[0], "pymc", "EmpiricalGroup"):
        particles = np.asarray(fit.groups[0].histogram.get_value(), float)[:, order]
        return DrawnApproximation(
            method="particles", model=model, draw=lambda n, rng, _: model.to_draws(rng.choice(particles, n))
        )
    if not all(is_a(group, "pymc", "MeanFieldGroup", "FullRankGroup") for group in fit.groups):
        raise InputError("This PyMC approximation is not normal; pass its draws, approx.sample(4000), and model=.")
    mean = np.concatenate([group.mean.eval() for group in fit.groups], dtype=float)[order]
    if all(is_a(group, "pymc", "MeanFieldGroup") for group in fit.groups):
        sd = np.concatenate([group.std.eval() for group in fit.groups], dtype=float)[order]
        return DensityApproximation(method="meanfield", model=model, density=gaussian(mean, sd**2))
    cov = linalg.block_diag(*(group.cov.eval() for group in fit.groups))[np.ix_(order, order)]
    return DensityApproximation(method="fullrank", model=model, density=gaussian(mean, cov))


def _order(groups: Any, model: PyMCModel) -> Array:
    """Where each coordinate of the model stands in the groups' vectors, laid end to end."""
    positions, offset = {}, 0
    for group in groups:
        for name, at, *_ in group.ordering.values():
            positions[name] = offset + np.arange(at.start, at.stop)
        offset += group.ddim
    if positions.keys() != model.value_shapes.keys() or offset != model.dim:
        raise InputError("The PyMC model has changed since it was fitted; restore its data and variables, or refit.")
    return np.concatenate([positions[name] for name in model.value_shapes])
