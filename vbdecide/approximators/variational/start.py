"""Where a fit starts: a rough approximation of the posterior, found or given."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import optimize

from vbdecide.approximators.approximation import Approximation, unconstrained
from vbdecide.approximators.density_checks import check_proper
from vbdecide.approximators.variational.families import MeanField
from vbdecide.approximators.variational.gradients import Pathwise
from vbdecide.approximators.variational.objectives import ReverseKL
from vbdecide.approximators.variational.problem import VariationalProblem
from vbdecide.approximators.variational.sample_average import approach
from vbdecide.core.compute_budget import ComputeBudget
from vbdecide.core.draws import Draws
from vbdecide.core.errors import InputError, unknown
from vbdecide.core.types import Array
from vbdecide.distributions.densities import Density, Gaussian, Mixture
from vbdecide.distributions.scale_matrix import triangular
from vbdecide.models.base import BaseModel
from vbdecide.numerics import curvature as geometry
from vbdecide.numerics.chunked import log_ratios
from vbdecide.numerics.modes.local import find_mode, finite_start
from vbdecide.numerics.modes.search import find_modes
from vbdecide.numerics.optimiser import ascend

_MOST_MODES = 8
_LEAST_SHARE = 1e-5
PILOT_TOLERANCE = 0.1


@dataclass(frozen=True, eq=False)
class Start:
    """A rough posterior; ``basis`` whitens its curvature, if that is known."""

    guess: Density
    basis: Array | None = None


def _around(model: BaseModel, point: Array) -> Gaussian:
    return Gaussian(point, geometry.axis_widths(model, point))


def _best(model: BaseModel, guesses: list[Gaussian], rng: np.random.Generator) -> Gaussian:
    """The guess with the highest ELBO, by a median, which a few wild draws do not upset."""
    return max(guesses, key=lambda guess: np.median(log_ratios(model, guess, 64, rng)))


def without_gradient(model: BaseModel, rng: np.random.Generator) -> Start:
    """The best of the initial point, a search without gradients, and the Laplace fit to the smooth part."""
    point = finite_start(model)
    with np.errstate(all="ignore"):
        result = optimize.minimize(
            lambda z: -np.fmax(model.logp(z[None])[0], -1e300), point, method="Powell", options={"maxiter": 20}
        )
    points = [found for found in (point, result.x) if np.isfinite(found).all()]
    guesses = [_around(model, found) for found in points]
    # Exactly on a jump the density has no width to measure.
    guesses += [Gaussian(found, np.full(model.dim, sd)) for found in points for sd in (0.1, 1.0)]
    if (laplace := find_mode(model).gaussian) is not None:
        guesses.append(laplace)
    return Start(_best(model, guesses, rng))


def _smoothed_mode(model: BaseModel, rng: np.random.Generator) -> Gaussian:
    """A point uphill of the initial one, with the conditional sds there, at a few gradients a step in any dimension.

    The density is averaged over two points a fixed distance apart, which keeps the ascent out of a funnel's neck.
    """
    mean, sd = finite_start(model), np.full(model.dim, 0.1)
    for _ in range(6):
        sd = np.minimum(geometry.conditional_widths(model, mean, sd, rng), np.maximum(np.abs(mean), 1))
        # The jitter breaks the tie at a saddle, such as the midpoint between two modes.
        origin = mean + 0.05 * sd * rng.choice([-1, 1], model.dim)
        points = origin + np.outer([0.5, -0.5], sd * rng.choice([-1, 1], model.dim))

        def surface(x: Array, points: Array = points, sd: Array = sd) -> tuple[float, Array]:
            values, gradients = model.logp_and_grad(points + sd * x)
            return values.mean(), sd * gradients.mean(axis=0)

        ascent = ascend(surface, model.dim, slope=1e-3, iterations=20)
        if ascent.value == -np.inf:
            break
        mean = origin + sd * ascent.x
        # Draws lie about dim / 2 below the mode, so a smaller gain shows that the bulk has been reached.
        if ascent.value - ascent.trace[0] < max(model.dim, 10):
            break
    return Gaussian(mean, sd)


def rough_meanfield(model: BaseModel, rng: np.random.Generator) -> Start:
    """A rough mean-field fit, with the curvature averaged over it. It needs no mode, so it serves in a funnel too."""
    problem = VariationalProblem(model, MeanField(), ReverseKL(), Pathwise(), PILOT_TOLERANCE)
    pilot = approach(problem, _smoothed_mode(model, rng), rng)
    basis = geometry.preconditioner(model, pilot, rng)
    check_proper(model, pilot, basis, rng)
    return Start(pilot, basis)


def search(model: BaseModel, rng: np.random.Generator, *, every_mode: bool) -> Start:
    """A start for any family: a rough fit with the curvature's covariance, or the Laplace fits at several modes."""
    pilot = rough_meanfield(model, rng)
    guesses = [pilot.guess.as_gaussian()]
    if pilot.basis is not None and model.dim <= geometry.DENSE_LIMIT:
        guesses.append(Gaussian(guesses[0].mean, triangular(pilot.basis)))
    if every_mode:
        modes = find_modes(model, None, rng, ComputeBudget())
        shares = modes.shares[modes.shares > _LEAST_SHARE][:_MOST_MODES]
        laplaces = tuple(peak.gaussian for peak in modes.peaks[: len(shares)])
        if len(laplaces) > 1:
            return Start(Mixture(shares / shares.sum(), laplaces), pilot.basis)
        guesses.extend(laplaces)
    return Start(_best(model, guesses, rng), pilot.basis)


def start_point(model: BaseModel, values: Any) -> Array:
    """The unconstrained point for named values; parameters left out keep the model's initial values."""
    if not hasattr(values, "keys"):
        raise InputError(f"start must be a dict of values by name or an earlier fit, but got {type(values).__name__}.")
    initial = {name: value[0] for name, value in model.constrain(model.initial_point()[None]).items()}
    for name in values:
        if name not in model.parameter_names:
            raise unknown("parameter in start:", name, model.parameter_names)
        if np.size(values[name]) not in (1, initial[name].size):
            raise InputError(f"start[{name!r}] has shape {np.shape(values[name])}; give shape {initial[name].shape}.")
        initial[name] = np.resize(values[name], initial[name].shape)
    point = unconstrained(model, initial)[0][0]
    if not np.isfinite(point).all() or not np.isfinite(model.logp(point[None])[0]):
        raise InputError("The log density is not finite at start; give values inside each parameter's support.")
    return np.asarray(point)


def given(model: BaseModel, start: Any, rng: np.random.Generator) -> Start:
    """Start from an earlier fit, from draws, from a density on the unconstrained scale or from named values."""
    if isinstance(start, Approximation):
        start = start.sample(1000, rng) if start.density is None else start.density
    if isinstance(start, Density):
        if start.dim != model.dim:
            raise InputError(f"start has {start.dim} coordinates but the model has {model.dim}; use a fit of this one.")
        return Start(start)
    if not isinstance(start, Draws):
        return Start(_around(model, start_point(model, start)))
    z = unconstrained(model, start)[0]
    if not np.isfinite(z).all() or not np.ptp(z, axis=0).all():
        raise InputError("The draws in start are constant or outside the model's support; give named values instead.")
    mean = start.weights @ z
    return Start(Gaussian(mean, np.sqrt(start.weights @ (z - mean) ** 2)))
