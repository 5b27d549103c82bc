"""Checks that a reference is of the fit's own posterior, and that the two number a mixture's components alike."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np

from vbdecide.core.align import align
from vbdecide.core.draws import Draws
from vbdecide.core.errors import InputError
from vbdecide.core.sample import Sample
from vbdecide.core.types import Array
from vbdecide.decisions.decision import Decision
from vbdecide.models.base import BaseModel
from vbdecide.references.failures import Failure
from vbdecide.references.reference import Reference

_ROWS, _FIRST_ROWS = 800, 32
# Log densities whose difference has this sd put means at most 0.2 sd apart, which costs 4% of EVPI.
_SAME_DENSITY = 0.2
_STANDARD_ERRORS = 5
# A converged fit of a nearly normal posterior has nearly its mean; this many sds away, it is of something else.
_DISTANT_SDS = 2
_NEARLY_NORMAL = 0.95
_MOST_COMPONENTS, _MOST_ELEMENTS = 20, 400
# Switching leaves a valley between components. A wide marginal that merely crosses another leaves none.
_VALLEY, _LEAST_SWITCHED = 0.25, 0.02


@dataclass(frozen=True)
class DistantPeaks(Failure):
    """The fit's recorded log density peaks ``distance`` posterior sds from the reference's."""

    distance: float

    def __str__(self) -> str:
        return (
            f"The log densities that the fit recorded peak {self.distance:.3g} sds from the reference's, so the two "
            "are of other data or another model, or lie in different modes; check that both come from one run's inputs."
        )


@dataclass(frozen=True)
class LabelSwitching(Failure):
    """The posterior numbers the components of ``variable`` in other ways than the fit does."""

    variable: str

    def __str__(self) -> str:
        return (
            f"The quantity depends on the labels of the components of {self.variable}, which the posterior switches; "
            f"use a quantity that ignores them, such as max({self.variable}), or order the components in the model."
        )


def check_same_posterior(draws: Draws, model: BaseModel | None, reference: Reference) -> DistantPeaks | None:
    """Raise if the reference is not of the fit's posterior, or give the reason to doubt that it is.

    Honest log densities differ by constants and Jacobians, so a difference alone never counts.

    Parameters
    ----------
    draws
        The fit's draws, with any log densities that its tool recorded.
    model
        The model that the user gave, else the fit's own; never one that only the reference carries.
    """
    if reference.draws.source.approximate:
        return None
    if model is not None and model is not reference.model and _is_of_another_density(model, reference):
        raise InputError(
            "The reference is of other data or another model than the fit: their log densities disagree, and its "
            "draws do not follow the fit's. Make both from the same model and data; or, to judge the fit against "
            "that other posterior, pass its model as model=... or its draws alone as dict(draws)."
        )
    if draws.source.log_density is None:
        return None
    known = model or reference.model
    if known is not None and _agree(known, _spread_rows(draws, _FIRST_ROWS), None):
        return None
    return _distant_peaks(draws, reference)


def _spread_rows(draws: Draws, most: int) -> Draws:
    return draws if draws.n_draws <= most else draws.rows(np.arange(most) * draws.n_draws // most)


def unconstrained(model: BaseModel, draws: Draws) -> Array | None:
    """The draws on a model's unconstrained scale; None if they are not of its parameters."""
    if not model.has_density or not set(model.parameter_names) <= set(draws):
        return None
    named = draws.replace({name: draws[name] for name in model.parameter_names})
    aligned, common = align(named, model.to_draws(np.tile(model.initial_point(), (2, 1))))
    if len(common) < len(named):
        return None
    z = model.unconstrain(aligned)
    return z if np.isfinite(z).all() else None


def _log_density(draws: Draws, model: BaseModel | None) -> Array | None:
    """What was recorded with the draws, or else what their model gives."""
    if draws.source.log_density is not None:
        return draws.source.log_density
    return None if model is None or (z := unconstrained(model, draws)) is None else model.logp(z)


def _differences(model: BaseModel, draws: Draws, own_model: BaseModel | None) -> Array | None:
    if (theirs := _log_density(draws, own_model)) is None or (z := unconstrained(model, draws)) is None:
        return None
    differences = model.logp(z) - theirs
    return differences if np.isfinite(differences).all() else None


def _agree(model: BaseModel, draws: Draws, own_model: BaseModel | None) -> bool:
    differences = _differences(model, draws, own_model)
    return differences is not None and bool(differences.std() < _SAME_DENSITY)


def _is_of_another_density(model: BaseModel, reference: Reference) -> bool:
    """Whether the log densities differ, and the reference's draws then fail Stein's identities for ``model``.

    For draws of p and a smooth field f, the mean of f . grad log p + div f is 0, however the sampler
    parameterised p (Gorham and Mackey 2015). The fields tried are a stretch and a few shifts.
    """
    if not model.differentiable or _agree(model, _spread_rows(reference.draws, _FIRST_ROWS), reference.model):
        return False
    draws = _spread_rows(reference.draws, _ROWS)
    if draws.n_draws < 2 * _FIRST_ROWS or (differences := _differences(model, draws, reference.model)) is None:
        return False
    # One half of the draws chooses the fields, so that the other half tests them without bias.
    half = draws.n_draws // 2
    z = np.asarray(unconstrained(model, draws))
    gradients = model.logp_and_grad(z)[1]
    offsets = z - np.median(z[:half], axis=0)
    # The identities fail at a wall in the density.
    if not (np.isfinite(gradients).all() and np.isfinite(model.logp((z + offsets)[half:])).all()):
        return False
    shifts = _suspect_directions(offsets[:half], gradients[:half], differences[:half])
    stretch = np.sum(gradients * offsets, axis=1) + model.dim
    testers = draws.rows(np.arange(half, draws.n_draws))
    for terms in (*(shifts @ gradients[half:].T), stretch[half:]):
        sample = Sample.of(terms, testers)
        if sample.effective_size >= _FIRST_ROWS and abs(sample.mean) > _STANDARD_ERRORS * sample.standard_error(terms):
            return True
    return False


def _suspect_directions(offsets: Array, gradients: Array, differences: Array) -> Array:
    """Where the densities' difference rises, and the combination and the coordinate with the clearest mean gradient."""
    combination = np.linalg.lstsq(gradients, np.ones(len(gradients)))[0]
    # Least squares is at the mercy of a funnel's heavy-tailed gradients, and needs more draws than dimensions.
    clarity = np.abs(gradients.mean(axis=0)) / np.maximum(gradients.std(axis=0), np.finfo(float).eps)
    coordinate = np.arange(len(clarity)) == clarity.argmax()
    return np.array([(differences - differences.mean()) @ offsets, combination, coordinate])


def _distant_peaks(draws: Draws, reference: Reference) -> DistantPeaks | None:
    """Whether the fit's log density is level where a nearly normal reference's must slope steeply."""
    truth = _spread_rows(reference.draws, 5 * _ROWS)
    truth, names = align(truth, draws)
    if (log_density := _log_density(truth, reference.model)) is None or not np.isfinite(log_density).all():
        return None
    # Tools write parameters before derived variables, so some leading variables determine the density.
    for count in range(1, len(names) + 1):
        if (x := truth.matrix(names[:count])).shape[1] > min(truth.n_draws, draws.n_draws) / 10:
            return None
        centre, whitening = _whitening(x, truth.weights)
        squares = np.sum(((x - centre) @ whitening) ** 2, axis=1)
        if squares.std() and log_density.std() and np.corrcoef(-squares, log_density)[0, 1] > _NEARLY_NORMAL:
            break
    else:
        return None
    points = (draws.matrix(names[:count]) - centre) @ whitening
    offset = draws.weights @ points
    if (distance := float(np.linalg.norm(offset))) < _DISTANT_SDS:
        return None
    # If both densities are one, each of these terms has a coefficient near 1.
    slope, curve = -(points - offset) @ offset, -0.5 * np.sum((points - offset) ** 2, axis=1)
    terms = np.column_stack([slope, curve, np.ones(len(slope))])
    recorded = np.asarray(draws.source.log_density)
    coefficients = np.linalg.lstsq(terms, recorded)[0]
    level = abs(coefficients[0]) < 0.3 * coefficients[1]
    explained = np.var(recorded - terms @ coefficients) < 0.3 * recorded.var()
    return DistantPeaks(distance) if level and explained else None


def _whitening(x: Array, weights: Array) -> tuple[Array, Array]:
    """The mean, and the matrix that makes the columns uncorrelated; it leaves out exact linear relations."""
    centre = weights @ x
    scale = np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), np.inf)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov((x - centre) / scale, rowvar=False, aweights=weights)))
    kept = variances > 1e-8
    return centre, axes[:, kept] / np.sqrt(variances[kept]) / scale[:, None]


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
            before, after = decision.quantity(truth), decision.quantity(truth.replace(truth.variables | undone))
            if np.abs(after - before).max() > 1e-6 * np.abs(before).max():
                return LabelSwitching(name)
    return None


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
