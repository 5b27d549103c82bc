"""Checks that a reference is of the fit's own posterior."""

from dataclasses import dataclass

import numpy as np

from vbdecide.core.align import align
from vbdecide.core.draws import Draws
from vbdecide.core.errors import InputError
from vbdecide.core.sample import Sample
from vbdecide.core.types import Array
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
# The share of the recorded density's curvature, or of its variance, that is small enough to count as none.
_NEGLIGIBLE = 0.3


@dataclass(frozen=True)
class DistantPeaks(Failure):
    """The fit's recorded log density peaks ``distance`` posterior sds from the reference's."""

    distance: float

    def __str__(self) -> str:
        return (
            f"The log densities that the fit recorded peak {self.distance:.3g} sds from the reference's, so the two "
            "are of other data or another model, or lie in different modes; check that both come from one run's inputs."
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
    level = abs(coefficients[0]) < _NEGLIGIBLE * coefficients[1]
    explained = np.var(recorded - terms @ coefficients) < _NEGLIGIBLE * recorded.var()
    return DistantPeaks(distance) if level and explained else None


def _whitening(x: Array, weights: Array) -> tuple[Array, Array]:
    """The mean, and the matrix that makes the columns uncorrelated; it leaves out exact linear relations."""
    centre = weights @ x
    scale = np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), np.inf)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov((x - centre) / scale, rowvar=False, aweights=weights)))
    kept = variances > 1e-8
    return centre, axes[:, kept] / np.sqrt(variances[kept]) / scale[:, None]
