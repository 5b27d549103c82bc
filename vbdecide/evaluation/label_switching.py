"""Whether a decision depends on how a mixture's components are numbered, where the posterior switches them."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np

from vbdecide.core.draws import Draws
from vbdecide.core.types import Array
from vbdecide.decisions.decision import Decision
from vbdecide.evaluation.mismatch import unconstrained
from vbdecide.models.base import BaseModel
from vbdecide.references.failures import Failure

_ROWS, _MOST_COMPONENTS, _MOST_ELEMENTS = 800, 20, 400
# Switching leaves a valley between components. A wide marginal that merely crosses another leaves none.
_VALLEY, _LEAST_SWITCHED = 0.25, 0.02


@dataclass(frozen=True)
class LabelSwitching(Failure):
    """The posterior numbers the components of ``variable`` in other ways than the fit does."""

    variable: str

    def __str__(self) -> str:
        return (
            f"The quantity depends on the labels of the components of {self.variable}, which the posterior switches; "
            f"use a quantity that ignores them, such as max({self.variable}), or order the components in the model."
        )


def label_switching(
    decision: Decision, approx: Draws, reference: Draws, model: BaseModel | None = None
) -> LabelSwitching | None:
    """Whether the posterior permutes components that the fit keeps apart, and the quantity changes with that.

    The two sets of draws are as :func:`vbdecide.evaluation.pairing.pair` gives them. The ``model``, if known, shows
    relabelled modes that the reference has not visited. A predictive distribution does not depend on the labels.
    """
    names = [
        name
        for name, values in approx.items()
        if name in reference and values.shape[1:] == reference[name].shape[1:] and 1 < values[0].size <= _MOST_ELEMENTS
    ]
    if decision.predictive is not None or not names:
        return None
    fit, visited = approx.thinned(_ROWS, names), reference.thinned(_ROWS)
    for truth in chain([visited], _relabelled_modes(model, visited) if model is not None else ()):
        for name, order in _switches(fit, truth):
            undone = {key: _nearest_relabelling(truth[key], order, fit[key].mean(axis=0)) for key in names}
            if _changes(decision, truth, undone):
                read = (key for key in names if _changes(decision, truth, {key: undone[key]}))
                return LabelSwitching(next(read, name))
    return None


def _changes(decision: Decision, draws: Draws, relabelled: dict[str, Array]) -> bool:
    before, after = decision.quantity(draws), decision.quantity(draws.replace(draws.variables | relabelled))
    return bool(np.abs(after - before).max() > 1e-6 * np.abs(before).max())


def _relabelled_modes(model: BaseModel, draws: Draws) -> Iterator[Draws]:
    """The draws with their components rotated, for each number of components that leaves the density as it was."""
    if not set(model.parameter_names) <= set(draws):
        return
    parameters = draws.replace({name: draws[name] for name in model.parameter_names})
    sizes = {size for values in parameters.values() for size in values.shape[1:] if 1 < size <= _MOST_COMPONENTS}
    for size in sorted(sizes):
        axes = {
            name: 1 + values.shape[1:].index(size) for name, values in parameters.items() if size in values.shape[1:]
        }
        rotated = parameters.replace(
            dict(parameters) | {name: np.roll(draws[name], 1, at) for name, at in axes.items()}
        )
        before, after = (unconstrained(model, side.thinned(2)) for side in (parameters, rotated))
        if before is None or after is None or not np.allclose(model.logp(before), model.logp(after), rtol=1e-9):
            continue
        if (z := unconstrained(model, rotated)) is not None:
            values = model.to_draws(z)
            yield draws.replace({name: values.get(name, own) for name, own in draws.items()})


def _switches(fit: Draws, truth: Draws) -> Iterator[tuple[str, Array]]:
    """Each variable whose components are switched, with the order that undoes it in each draw."""
    for name in fit:
        for axis in [axis for axis in range(1, fit[name].ndim) if 1 < fit[name].shape[axis] <= _MOST_COMPONENTS]:
            size = fit[name].shape[axis]
            ours, theirs = (np.moveaxis(side[name], axis, -1).reshape(side.n_draws, -1, size) for side in (fit, truth))
            for row in range(ours.shape[1]):
                means = fit.weights @ ours[:, row]
                if _are_switched(means, theirs[:, row], truth.weights):
                    yield name, np.argsort(theirs[:, row], axis=1)[:, np.argsort(np.argsort(means))]
                    break


def _are_switched(means: Array, values: Array, weights: Array) -> bool:
    """Whether sorted ``values`` lie at the fit's ``means``, with a valley that the unsorted ones are found across."""
    in_order = np.sort(values, axis=1)
    centre, gaps = weights @ in_order, np.diff(in_order, axis=1)
    widths = weights @ gaps
    at_fit = np.abs(centre - np.sort(means)) < _VALLEY * widths.max()
    valleys = (weights @ (gaps < _VALLEY * widths) < _LEAST_SWITCHED / 4) & (np.diff(np.sort(means)) > widths / 2)
    as_fit = values[:, np.argsort(means)]
    crossed = [
        weights @ (as_fit[:, : at + 1].max(axis=1) > as_fit[:, at + 1 :].min(axis=1))
        for at in np.flatnonzero(valleys & (widths > 0))
    ]
    return bool(at_fit.all()) and max(crossed, default=0) > _LEAST_SWITCHED


def _nearest_relabelling(values: Array, order: Array, target: Array) -> Array:
    """The values reordered along whichever axis brings them nearest the fit's mean, or along none."""
    candidates = [values]
    for axis in [axis for axis in range(1, values.ndim) if values.shape[axis] == order.shape[1]]:
        others = tuple(other for other in range(1, values.ndim) if other != axis)
        candidates.append(np.take_along_axis(values, np.expand_dims(order, others), axis))
    return min(candidates, key=lambda candidate: float(np.sum((candidate - target) ** 2)))
