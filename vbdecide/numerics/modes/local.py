"""The posterior mode and the Laplace approximation around it."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from vbdecide.core.errors import FitError, InputError
from vbdecide.core.types import Array
from vbdecide.distributions.densities import Gaussian
from vbdecide.distributions.scale_matrix import along, pulled_back, widths
from vbdecide.numerics import curvature as geometry
from vbdecide.numerics.optimiser import Ascent, ascend
from vbdecide.numerics.target import Target

_SLOPE = 1e-4
# Half an sd from the mode, a Gaussian has fallen by 1/8. Far outside this range the curvature says nothing.
_PLAUSIBLE_FALL = (0.0125, 40.0)


@dataclass(frozen=True, eq=False)
class Mode:
    """Where a search for the mode ended, on the unconstrained scale.

    Attributes
    ----------
    point, logp
        The highest point found and its log density.
    gaussian
        The Laplace approximation; None where the mode is degenerate (the neck of a funnel, a kink, a flat
        ridge), was not reached, or the model has too many parameters for a dense curvature.
    converged
        Whether the gradient vanishes there.
    evaluations
        The number of points at which the search itself took the gradient.
    """

    point: Array
    logp: float
    gaussian: Gaussian | None
    converged: bool
    evaluations: int = 0


def finite_start(model: Target, start: Array | None = None) -> Array:
    """``start`` or the model's initial point, or else the best of a fixed scatter of points around it."""
    point = np.asarray(model.initial_point() if start is None else start, dtype=float)
    if point.shape != (model.dim,) or not np.isfinite(point).all():
        raise InputError(f"start must hold {model.dim} finite unconstrained values, but has shape {point.shape}.")
    if np.isfinite(model.logp(point[None])[0]):
        return point
    # The scatter is part of the algorithm, not noise: its seed is fixed so that the mode takes no rng.
    noise = np.random.default_rng(0).uniform(-2, 2, (40, model.dim))
    for spread in (1.0, 0.01, 10.0, 1000.0):
        scatter = point + spread * np.vstack([noise, np.abs(noise[:5]), -np.abs(noise[:5])])
        values = model.logp(scatter)
        if (finite := np.isfinite(values)).any():
            return np.asarray(scatter[finite][np.argmax(values[finite])])
    raise FitError(
        "The log density is NaN or infinite at every start tried; check the data for missing values, declare "
        "each parameter's support (vb.positive, vb.interval, ...), or give a start."
    )


def _climb(model: Target, point: Array, basis: Array) -> tuple[Array, Ascent]:
    def surface(x: Array) -> tuple[float, Array]:
        value, gradient = model.logp_and_grad((point + along(basis, x))[None])
        return float(value[0]), pulled_back(basis, gradient[0])

    ascent = ascend(surface, model.dim, slope=_SLOPE, iterations=max(40, model.dim // 2))
    return point + along(basis, ascent.x), ascent


def _off_saddle(model: Target, point: Array, basis: Array) -> Array | None:
    """A higher point along the direction of most negative curvature, if there is one."""
    matrix = geometry.curvature(model, point, basis)
    if not np.isfinite(matrix).all():
        return None
    direction = along(basis, linalg.eigh(matrix, subset_by_index=(0, 0))[1][:, 0])
    trials = point + np.outer([0, 1, -1, 0.1, -0.1], direction)
    values = model.logp(trials)
    return trials[np.argmax(values)] if values.max() > values[0] + 1e-6 else None


def _laplace(model: Target, point: Array, basis: Array) -> Gaussian | None:
    fall = geometry.falls(model, point, basis / 2).min(axis=0)
    plausible = np.all((fall > _PLAUSIBLE_FALL[0]) & (fall < _PLAUSIBLE_FALL[1]))
    # A ridge that is flat to rounding can pass for a very long Gaussian.
    resolved = np.all(widths(basis) < 1e8 * np.diag(basis))
    return Gaussian(point, basis) if plausible and resolved else None


def find_mode(model: Target, start: Array | None = None, *, rounds: int | None = None) -> Mode:
    """Climb to a mode of the unconstrained density, Jacobian included.

    L-BFGS runs in coordinates that are whitened by the curvature and whitened again as it moves, so bad scaling
    and near collinearity cost little. A saddle, such as the midpoint between two modes, is left downhill.

    Parameters
    ----------
    model
        The posterior.
    start
        An unconstrained point of shape (dim,); the model's initial point by default.
    rounds
        The most times that the curvature is taken.

    Returns
    -------
    Mode
        Where the search ended, with the Laplace approximation there if it has one.
    """
    point = finite_start(model, start)
    if model.dim > geometry.DENSE_LIMIT:
        point, ascent = _climb(model, point, geometry.axis_widths(model, point))
        return Mode(point, ascent.value, None, ascent.slope < 100 * _SLOPE, ascent.evaluations)
    basis, evaluations, stationary = np.ones(model.dim), 0, False
    narrowest, earliest, height = None, point, -np.inf
    for _ in range(rounds or (25 if model.dim <= 300 else 8)):
        matrix = geometry.curvature(model, point, basis)
        old, definite = basis, False
        if np.isfinite(matrix).all():
            basis, definite = geometry.whitened(basis, matrix)
        else:
            basis = np.diag(geometry.axis_widths(model, point))
        point, ascent = _climb(model, point, basis)
        evaluations += ascent.evaluations
        stationary = ascent.slope < 100 * _SLOPE
        if ascent.value > height + 1e-6:
            earliest, height = point, ascent.value
        stayed = np.abs(ascent.x).max() < 0.01
        if stationary and stayed and definite and geometry.change(old, basis) < 3:
            point = point + basis @ ascent.gradient
            logp = float(model.logp(point[None])[0])
            return Mode(point, logp, _laplace(model, point, basis), True, evaluations)
        if stayed and not definite and (higher := _off_saddle(model, point, basis)) is not None:
            point = higher
        elif stayed and geometry.change(old, basis) < 0.1:
            break
        # In the neck of a funnel the density rises without end while the basis shrinks to nothing.
        narrowest = 1e-9 * np.diag(basis) if narrowest is None else narrowest
        if np.any(np.diag(basis) < narrowest) or np.abs(basis).max() > 1e18:
            break
    # Along a flat ridge the search drifts on rounding error, out to where nothing can be resolved.
    return Mode(earliest, float(model.logp(earliest[None])[0]), None, stationary, evaluations)
