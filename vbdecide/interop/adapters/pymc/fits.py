"""PyMC's variational approximations."""

from typing import Any

import numpy as np
from scipy import linalg

from vbdecide.approximators.approximation import Approximation, DensityApproximation
from vbdecide.core.errors import InputError
from vbdecide.core.types import Array
from vbdecide.interop.adapters.base import DrawnApproximation, check_recorded_elbo, is_a
from vbdecide.interop.adapters.pymc import graphs
from vbdecide.interop.adapters.pymc.model import PyMCModel
from vbdecide.interop.adapters.scipy import gaussian


def approximation(fit: Any, model: PyMCModel) -> Approximation:
    """The mean-field, full-rank or particle approximation ``fit`` of ``model``."""
    order = _order(fit.groups, model)
    if len(fit.groups) == 1 and is_a(fit.groups[0], "pymc", "EmpiricalGroup"):
        particles = np.asarray(fit.groups[0].histogram.get_value(), float)[:, order]
        return DrawnApproximation(
            method="particles",
            tool=model.tool,
            model=model,
            draw=lambda n, rng, _: model.to_draws(rng.choice(particles, n)),
        )
    if not all(is_a(group, "pymc", "MeanFieldGroup", "FullRankGroup") for group in fit.groups):
        raise InputError("This PyMC approximation is not normal; pass its draws, approx.sample(4000), and model=.")
    mean = model.wrapped(np.concatenate(_values([group.mean for group in fit.groups]), dtype=float)[order])
    if all(is_a(group, "pymc", "MeanFieldGroup") for group in fit.groups):
        method, cov = "meanfield", np.concatenate(_values([group.std for group in fit.groups]), dtype=float)[order] ** 2
    else:
        method, cov = "fullrank", linalg.block_diag(*_values([group.cov for group in fit.groups]))[np.ix_(order, order)]
    result = DensityApproximation(method=method, tool=model.tool, model=model, density=gaussian(mean, cov))
    if model.can_change:
        remedy = (
            "restore its data with pm.set_data and give new rows as Decision(predictive=...), "
            "or pass approx.sample(4000) with reference draws"
        )
        # With minibatches PyMC records the loss of one batch, not of all the data.
        losses = np.asarray(getattr(fit, "hist", ()), float) * _values([fit.symbolic_normalizing_constant])[0]
        check_recorded_elbo(result, -losses, remedy)
    return result


def _values(outputs: list[Any]) -> list[Array]:
    return graphs.interpreted([], graphs.frozen(outputs, {}))()


def _order(groups: Any, model: PyMCModel) -> Array:
    """Where each coordinate of the model stands in the groups' vectors, laid end to end."""
    positions, offset = {}, 0
    for group in groups:
        for name, at, *_ in group.ordering.values():
            positions[name] = offset + np.arange(at.start, at.stop)
        offset += group.ddim
    if positions.keys() != model.layout.keys() or offset != model.dim:
        raise InputError("The PyMC model has changed since it was fitted; restore its data and variables, or refit.")
    return np.concatenate([positions[name] for name in model.layout])
