"""Sample average approximation (Burroni, Domke and Sheldon 2023): L-BFGS on one set of fixed draws after another.

Most of a round's draws are evaluated only once, to correct the gradient of a few on which the search runs.
"""

import math
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
from scipy import special

from vbdecide.approximators.approximation import Convergence
from vbdecide.approximators.variational.density_checks import check_escape, improper
from vbdecide.approximators.variational.families import Family
from vbdecide.approximators.variational.gradients import Gradient
from vbdecide.approximators.variational.objectives import Objective, ReverseKL
from vbdecide.approximators.variational.parameterisations import Parameterisation
from vbdecide.core.errors import FitError
from vbdecide.core.runtime import progress
from vbdecide.core.types import Array
from vbdecide.distributions.densities import Density, Mixture
from vbdecide.distributions.scale_matrix import widths
from vbdecide.models.base import BaseModel
from vbdecide.numerics import curvature as geometry
from vbdecide.numerics.chunked import log_densities
from vbdecide.numerics.optimiser import Ascent, Surface, ascend, corrected
from vbdecide.numerics.sparse_hessian import sparse_basis

_MOST_ROUNDS = 60
_ITERATIONS = 60
_MOST_STALLS = 4
# A move of this many sds outdates the preconditioner, and may be the start of an escape to infinity.
_FAR = 1.5
# At a kink the gradient on finitely many draws never vanishes. One above this points to a jump.
_KINK_SLOPE = 0.25
_ROUGH_SLOPE = 0.05
# Curvature added to a nearly flat objective, whose own is about 1 / k for the importance-weighted bound.
_DAMPING = 0.2
# Two gradients this many sds apart come from far off the optimum, where one cannot correct the other.
_MOST_CORRECTION = 3.0
_MOST_CELLS = 12_000_000
_MOST_DRAWS = 2**17
_MOST_FULL_ROUNDS = 8
# A fit asked for more precision than its draws can give is still converged at this error.
_USABLE_ERROR = 0.025
_MATCHED_DIMENSIONS = 250
# Up to here a dense curvature takes no more gradients than the search for a sparse one.
_CHEAP_DENSE = 100
_SUPPORT_DRAWS = 4000
_SUPPORT_ADVICE = "declare each parameter's support (vb.positive, vb.interval, ...)"
_OUTSIDE_SUPPORT = f"The fit reaches values where the log density is NaN or infinite; {_SUPPORT_ADVICE}."
_NOISY = "Its objective may be infinite; try a family with heavier tails, or reparameterise the model."
_STALLED = "The gradient does not lead uphill; if the density has jumps, use gradient='score'."
_STILL_RISING = "The objective was still rising; check that the posterior is proper, or give a start."


@dataclass(frozen=True, eq=False)
class VariationalProblem:
    """What is to be fitted, and how exactly."""

    model: BaseModel
    family: Family
    objective: Objective
    gradient: Gradient
    tolerance: float

    @property
    def most_draws(self) -> int:
        """The most that one round may hold in memory."""
        return min(_MOST_DRAWS, _MOST_CELLS // self.model.dim)

    @property
    def pathwise_elbo(self) -> bool:
        """Whether this is the plain ELBO with draws that follow the fit, which few draws estimate from afar."""
        return self.gradient.moves_draws and isinstance(self.objective, ReverseKL)

    @property
    def nearly_flat(self) -> bool:
        """Whether the objective hardly changes in some directions, so that few draws can misjudge even the sign."""
        return self.family.multimodal or self.objective.group > 1

    @property
    def _fewest_if_flat(self) -> int:
        return 64 * max(self.objective.group, int(np.clip(self.model.dim, 4, 32))) if self.nearly_flat else 0

    def draws(self, wanted: float) -> int:
        """The next usable number of draws: pairs of whole groups, within the memory limit."""
        unit = 2 * self.objective.group
        return unit * max(1, min(math.ceil(wanted / unit), self.most_draws // unit))

    def first_draws(self) -> int:
        """Enough to reach the tails, and to match every covariance unless that is dear and the family has none."""
        dim = self.model.dim
        if not self.gradient.moves_draws:
            return self.draws(max(2048, 20 * dim))
        matched = 2 * dim + 12 if dim <= _MATCHED_DIMENSIONS or self.family.holds_dependence else 0
        return self.draws(max(256, matched, 4 * self._fewest_if_flat))

    def fewest_draws(self, parameterisation: Parameterisation) -> int:
        """The number of draws on which the objective has about the right curvature."""
        own = parameterisation.fewest_draws or 4 * self.model.dim + 24
        return self.draws(max(own, self._fewest_if_flat, 0 if self.pathwise_elbo else 256))


def preconditioner(model: BaseModel, q: Density, rng: np.random.Generator) -> Array:
    """A basis that whitens the posterior's curvature around ``q``: sparse if that is, else dense if it fits."""
    centre, width = q.centre_and_width()
    dense = model.dim <= geometry.DENSE_LIMIT
    sd = q.as_gaussian().conditional_sd if dense else width
    if model.dim > _CHEAP_DENSE:
        corner = sd * rng.choice([-1.0, 1.0], model.dim)
        if found := sparse_basis(model, np.array([centre + corner, centre - corner]), sd):
            return cast(Array, found.matrix)
    return geometry.secant_basis(model, centre, sd, rng) if dense else sd


def _extent(q: Density) -> Array:
    centre, width = q.centre_and_width()
    return np.asarray(np.abs(centre) + width)


def _movement(old: Density, new: Density, basis: Array | None) -> float:
    """The largest change in a mean, in posterior sds, or in a log sd."""
    (old_centre, old_width), (centre, width) = old.centre_and_width(), new.centre_and_width()
    unit = width if basis is None else np.maximum(width, widths(basis))
    moves = [np.abs((centre - old_centre) / unit).max(), np.abs(np.log(width / old_width)).max()]
    if isinstance(new, Mixture):
        # Components can move while the moments stand still; the log ratio's variance is their summed squared move.
        z = new.sample(512, np.random.default_rng(0))
        coordinates = len(new.weights) * (new.dim + 1) * (new.dim + 2) / 2
        moves.append(np.std(new.log_prob(z) - old.log_prob(z)) / min(np.sqrt(2 * coordinates), 8))
    return float(max(moves))


class _Rounds:
    """A fit in progress: ``q`` is where it stands, and ``moved`` how far the last round took it."""

    def __init__(self, problem: VariationalProblem, guess: Density, basis: Array | None, rng: np.random.Generator):
        self.problem, self.guess, self.basis, self.rng = problem, guess, basis, rng
        self.q = problem.family.nearest(problem.model, guess, rng)
        self.preconditioned = problem.gradient.moves_draws and not problem.family.holds_dependence
        self.first_extent = np.maximum(_extent(self.q), 1)
        self.trace: list[float] = []
        self.evaluations, self.moved = 0, np.inf

    def precondition(self, spread: float = 1.0) -> None:
        """Measure the posterior's curvature out to ``spread`` sds of the fit, if the family needs it."""
        if self.preconditioned:
            self.basis = preconditioner(self.problem.model, self.q.stretched(spread), self.rng)

    def parameterise(self) -> Parameterisation:
        """Coordinates around the fit."""
        return self.problem.family.parameterise(self.problem.model, self.q, self.basis if self.preconditioned else None)

    def _surface(self, parameterisation: Parameterisation, n: int, few: int) -> tuple[Surface, float]:
        """The objective on ``few`` fresh draws corrected by ``n``, or else on ``n``; and the correction's size."""
        problem, gradient = self.problem, self.problem.gradient
        arguments = problem.model, problem.objective, parameterisation, self.guess
        if gradient.moves_draws and 2 * few <= n:
            with np.errstate(all="ignore"):
                value, slopes = gradient.at_origin(*arguments, n, self.rng)
                rough = gradient.surface(*arguments, few, self.rng)
                rough_value, rough_slopes = rough(np.zeros(parameterisation.size))
                offset, tilt = value - rough_value, slopes - rough_slopes
            if (size := float(np.abs(tilt).max())) < _MOST_CORRECTION:
                damping = _DAMPING / np.sqrt(problem.objective.group) if problem.nearly_flat else 0.0
                return corrected(rough, offset, tilt, damping), size
        return gradient.surface(*arguments, n, self.rng), np.inf

    def advance(self, parameterisation: Parameterisation, n: int, few: int, slope: float, **options: Any) -> Ascent:
        """Run one round. If some draw has no finite density, narrow the fit instead."""
        problem = self.problem
        surface, correction = self._surface(parameterisation, n, few)
        # Where the few draws are exact, as for a Gaussian posterior, a few more steps make the fit exact too.
        slope = min(slope, max(correction, 1e-8))
        first_step = 3.0 if problem.gradient.moves_draws else 0.5
        ascent = ascend(surface, parameterisation.size, slope=slope, first_step=first_step, **options)
        self.evaluations += ascent.evaluations
        if ascent.value == -np.inf:
            self.q = self.q.stretched(0.3)
            return ascent
        self.trace.extend(ascent.trace)
        old, self.q = self.q, parameterisation.density(ascent.x)
        self.moved = _movement(old, self.q, self.basis)
        if (runaway := _extent(self.q) / self.first_extent).max() > 1e18:
            raise improper(problem.model, runaway)
        if self.moved > _FAR:
            check_escape(problem.model, old, self.q, self.rng)
        return ascent


def approach(problem: VariationalProblem, guess: Density, rng: np.random.Generator) -> Density:
    """A member of the family near its optimum, from the fewest draws that will do."""
    rounds = _Rounds(problem, guess, None, rng)
    with progress(f"Starting {problem.family.name}", unit="step") as bar:
        for _ in range(_MOST_ROUNDS // 3):
            few = problem.fewest_draws(parameterisation := rounds.parameterise())
            # The curvature is measured only once about as many gradients have failed to reach the optimum.
            iterations = int(np.clip(4 * problem.model.dim / few, 10, _ITERATIONS / 2))
            ascent = rounds.advance(
                parameterisation, few, few, slope=_ROUGH_SLOPE, iterations=iterations, on_step=bar.update
            )
            if ascent.value > -np.inf:
                if ascent.slope < 2 * _ROUGH_SLOPE or ascent.value - ascent.trace[0] < 1:
                    break
                rounds.precondition()
    return rounds.q


@dataclass
class _Average:
    """The Monte Carlo error of an average of the rounds' optima, weighted by their draws."""

    draws: int = 0
    variances: list[float] = field(default_factory=list)

    def add(self, n: int, moved: float) -> float:
        """Count an optimum of ``n`` draws that lies ``moved`` from the average so far, and give its weight."""
        if self.draws:
            self.variances.append(moved**2 / (1 / self.draws + 1 / n))
        self.draws += n
        return n / self.draws

    @property
    def error(self) -> float:
        """The standard error, widened by Student's t because a few rounds can agree by chance."""
        if not self.variances:
            return np.inf
        widening = special.stdtrit(len(self.variances), 0.975) / special.ndtri(0.975)
        return float(widening * np.sqrt(np.mean(self.variances) / self.draws))


def optimise(
    problem: VariationalProblem, guess: Density, basis: Array | None, rng: np.random.Generator, least_draws: int = 0
) -> tuple[Density, Convergence]:
    """The best member of the family near ``guess``; ``basis`` whitens the posterior, if that is known.

    Once the rounds move only by noise their optima are averaged, and their scatter measures the Monte Carlo error.
    """
    model, group = problem.model, problem.objective.group
    # The importance-weighted bound is k times flatter, so the same loss in nats allows a larger error.
    tolerance, slope = problem.tolerance * np.sqrt(group), problem.tolerance / 25 / group
    stopping = {"slope": slope, "least_gain": problem.tolerance**2 / 6 / group, "iterations": _ITERATIONS}
    rounds, average = _Rounds(problem, guess, basis, rng), _Average()
    if basis is None:
        rounds.precondition()
    n, least_few = max(problem.first_draws(), problem.draws(least_draws)), min(least_draws, 512)
    most_unaveraged = max(n, problem.draws(16 * problem.first_draws()))
    stalls, overreaches, finished, left_support = 0, 0, False, False

    def ended(converged: bool, message: str) -> tuple[Density, Convergence]:
        if left_support and not np.isfinite(log_densities(model, rounds.q.sample(_SUPPORT_DRAWS, rng))).all():
            converged, message = False, _OUTSIDE_SUPPORT
        error, draws = average.error if average.variances else None, average.draws or n
        return rounds.q, Convergence(converged, message, rounds.evaluations, tuple(rounds.trace), draws, error)

    with progress(f"Fitting {problem.family.name}", unit="step") as bar:
        for round_number in range(1, _MOST_ROUNDS + 1):
            moved_before, parameterisation = rounds.moved, rounds.parameterise()
            few = max(problem.fewest_draws(parameterisation), problem.draws(max(least_few, n / 16)))
            ascent = rounds.advance(parameterisation, n, few, on_step=bar.update, **stopping)
            if ascent.value == -np.inf:
                # If this keeps happening at an optimum, the optimum has mass past the edge of the support.
                overreaches, finished, left_support, average = overreaches + finished, False, True, _Average()
                if overreaches == 2:
                    return ended(False, _OUTSIDE_SUPPORT)
                if not rounds.trace and round_number > 20:
                    raise FitError(f"The log density is NaN or infinite all around the start; {_SUPPORT_ADVICE}.")
                continue

            moved, finished = rounds.moved, ascent.slope <= (_KINK_SLOPE if ascent.levelled else 2 * tolerance)
            if not finished:
                left_support |= problem.gradient.moves_draws and ascent.non_finite > 0
                if (stalls := stalls + (moved < 0.1)) >= _MOST_STALLS:
                    return ended(False, _STALLED if problem.gradient.moves_draws else _STILL_RISING)
            if ascent.levelled and ascent.slope > 3 * slope:
                # The draws have met kinks that lie beyond the last measurement of the curvature.
                rounds.precondition(spread=3)
            elif not finished or moved > _FAR:
                rounds.precondition()
            shrinking = moved < moved_before / 2
            settled = moved < (0.5 if average.draws else 4 * tolerance) or (n >= most_unaveraged and not shrinking)
            if not (finished and settled):
                if not shrinking or moved < 0.1:
                    # Either the few draws misjudge the curvature, or all of them are too few.
                    least_few = min(2 * few, most_unaveraged // 4)
                    n = max(n, min(problem.draws(min(2 * n, 4 * least_few)), most_unaveraged))
                average = _Average()
                continue

            rounds.q = parameterisation.density(ascent.x * average.add(n, moved))
            if average.error <= tolerance:
                return ended(True, f"Fresh draws confirm the optimum to within {average.error:.1g} sd.")
            if average.draws > _MOST_FULL_ROUNDS * problem.most_draws:
                message = f"After {average.draws} draws the Monte Carlo error of the fit is {average.error:.2g} sd."
                usable = average.error <= _USABLE_ERROR
                return ended(usable, message if usable else f"{message} {_NOISY}")
            n = max(n, problem.draws(average.draws / 2))
    return ended(False, _STILL_RISING)
