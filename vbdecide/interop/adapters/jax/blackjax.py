"""The states of BlackJAX's variational algorithms."""

from typing import Any

import numpy as np

from vbdecide.approximators.approximation import Approximation, DensityApproximation
from vbdecide.core.draws import Draws, Source
from vbdecide.core.errors import InputError
from vbdecide.core.runtime import require
from vbdecide.core.types import Array
from vbdecide.interop.adapters.base import DrawnApproximation, ForeignModel, Shapes, flatten, is_a, unflatten
from vbdecide.interop.adapters.scipy import gaussian
from vbdecide.models.base import BaseModel
from vbdecide.models.constraints import Real
from vbdecide.models.model import Model


def from_blackjax(state: Any, model: BaseModel | None) -> Approximation | Draws:
    """A state's distribution over its position, whose keys name the variables.

    BlackJAX is given the unconstrained density of a NumPyro or PyMC model, so with such a model the position is
    read on that scale. Otherwise it is the variables themselves.
    """
    if is_a(state, "blackjax", "SVGDState"):
        return _draws(_named(state.particles), model, "svgd")
    if is_a(state, "blackjax", "MultipathfinderState"):
        log_weights = require("blackjax.vi.multipathfinder", "jax").psis_weights(state)[0]
        pooled = {name: v.reshape(-1, *v.shape[2:]) for name, v in _named(state.samples).items()}
        return _draws(pooled, model, "pathfinder", log_weights=np.asarray(log_weights))
    method, position, mean, cov = _normal(state)
    shapes = {name: value.shape for name, value in position.items()}
    if model is not None and (order := _order(shapes, model)) is not None:
        density = gaussian(mean[order], cov[order] if cov.ndim == 1 else cov[np.ix_(order, order)])
        return DensityApproximation(method=method, tool="blackjax", model=model, density=density)
    own = gaussian(mean, cov)
    return DrawnApproximation(
        method=method,
        tool="blackjax",
        model=model,
        draw=lambda n, rng, stratified: unflatten(own.sample(n, rng, stratified=stratified), shapes),
    )


def _normal(state: Any) -> tuple[str, dict[str, Array], Array, Array]:
    """The method, the position, and the mean and covariance (or variances) of the flat position."""
    if is_a(state, "blackjax", "MFVIState"):
        return "meanfield", _named(state.mu), _flat(state.mu), np.exp(2 * _flat(state.rho))
    if is_a(state, "blackjax", "FRVIState"):
        mean, entries = _flat(state.mu), _flat(state.chol_params)
        root = np.diag(np.exp(entries[: len(mean)]))
        root[np.tril_indices(len(mean), -1)] = entries[len(mean) :]
        return "fullrank", _named(state.mu), mean, root @ root.T
    if is_a(state, "blackjax", "PathfinderState") and np.ndim(state.alpha) == 1:
        alpha, beta, gamma = (np.asarray(part, float) for part in (state.alpha, state.beta, state.gamma))
        cov = np.diag(alpha) + beta @ (gamma + gamma.T) @ beta.T / 2
        return "pathfinder", _named(state.position), _flat(state.position) + cov @ _flat(state.grad_position), cov
    raise InputError(
        f"This BlackJAX {type(state).__name__} is not one fit; pass the final state of meanfield_vi, fullrank_vi, "
        "pathfinder, multipathfinder or svgd, or the positions that a sampler drew."
    )


def _named(position: Any) -> dict[str, Array]:
    """The leaves in JAX's order, named by their keys; an array is ``theta``, and a list's items ``theta_0``, ...."""
    named = {}
    for path, leaf in require("jax", "jax").tree_util.tree_leaves_with_path(position):
        keys = [getattr(step, "key", None) or getattr(step, "name", None) or step.idx for step in path]
        keys = keys if keys and isinstance(keys[0], str) else ["theta", *keys]
        named["_".join(map(str, keys))] = np.asarray(leaf, float)
    return named


def _flat(position: Any) -> Array:
    return np.concatenate(list(_named(position).values()), axis=None)


def _order(shapes: Shapes, model: BaseModel) -> Array | None:
    """Where each of the model's coordinates stands in the flat position, if that is what the position holds."""
    layout: Shapes = {}
    if isinstance(model, ForeignModel):
        layout = model.layout
    elif type(model) is Model and all(isinstance(support, Real) for support in model.params.values()):
        layout = {name: support.shape for name, support in model.params.items()}
    size = sum(int(np.prod(shape)) for shape in shapes.values())
    if not layout or size != model.dim:
        return None
    if dict(layout) == dict(shapes):
        return flatten(unflatten(np.arange(size)[None], shapes), layout)[0]
    # PyMC's JAX density takes a list in the model's order.
    listed = {f"theta_{at}": shape for at, shape in enumerate(layout.values())}
    return np.arange(size) if listed == dict(shapes) else None


def _draws(values: dict[str, Array], model: BaseModel | None, method: str, **structure: Any) -> Draws:
    source = Source(method=method, tool="blackjax", approximate=True)
    order = None if model is None else _order({name: v.shape[1:] for name, v in values.items()}, model)
    if model is None or order is None:
        return Draws(values, source=source, **structure)
    return model.to_draws(flatten(values, values)[:, order], source=source, **structure)
