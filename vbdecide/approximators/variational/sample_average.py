"""Sample average approximation (Burroni, Domke and Sheldon 2023): L-BFGS on one set of fixed draws after another.

Most of a round's draws are evaluated only once, to correct the gradient of a few on which the search runs.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import special

from vbdecide.approximators.approximation import Convergence
from vbdecide.approximators.density_checks import check_escape, improper
from vbdecide.approximators.variational.gradients import LocalProblem
from vbdecide.approximators.variational.parameterisations import Parameterisation
from vbdecide.approximators.variational.problem import VariationalProblem
from vbdecide.core.errors import FitError
from vbdecide.core.runtime import progress
from vbdecide.core.types import Array
from vbdecide.distributions.densities import Density, Mixture
from vbdecide.distributions.scale_matrix import widths
from vbdecide.numerics.chunked import log_densities
from vbdecide.numerics.curvature import preconditioner
from vbdecide.numerics.optimiser import Ascent, Surface, ascend, corrected

_MOST_ROUNDS = 60
_ITERATIONS = 60
_MOST_STALLS = 4
# A move of this many sds outdates the preconditioner, and may be the start of an escape to infinity.
_FAR = 1.5
# A round that moves by less than this many sds has made no progress.
_NEAR = 0.1
# At a kink the gradient on finitely many draws never vanishes. One above this points to a jump.
_KINK_SLOPE = 0.25
_ROUGH_SLOPE = 0.05
# Curvature added to a nearly flat objective, whose own is about 1 / k for the importance-weighted bound.
_DAMPING = 0.2
# Two gradients this many sds apart come from far off the optimum, where one cannot correct the other.
_MOST_CORRECTION = 3.0
_MOST_FULL_ROUNDS = 8
# A fit asked for more precision than its draws can give is still converged at this error.
_USABLE_ERROR = 0.025
_SUPPORT_DRAWS = 4000
_SUPPORT_ADVICE = "declare each parameter's support (vb.positive, vb.interval, ...)"
_OUTSIDE_SUPPORT = f"The fit reaches values where the log density is NaN or infinite; {_SUPPORT_ADVICE}."
_NOISY = "Its objective may be infinite; try a family with heavier tails, or reparameterise the model."
_LIGHT_TAILS = "Its tails are too light for the divergence to be finite; fit StudentT(df) with a small df."
_STALLED = "The gradient does not lead uphill; if the density has jumps, use gradient='score'."
_STILL_RISING = "The objective was still rising; check that the posterior is proper, or give a start."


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
        local = LocalProblem(problem.model, problem.objective, parameterisation, self.guess)
        if gradient.moves_draws and 2 * few <= n and not parameterisation.redundant:
            with np.errstate(all="ignore"):
                value, slopes = gradient.at_origin(local, n, self.rng)
                rough = gradient.surface(local, few, self.rng)
                rough_value, rough_slopes = rough(np.zeros(parameterisation.size))
                offset, tilt = value - rough_value, slopes - rough_slopes
            if (size := float(np.abs(tilt).max())) < _MOST_CORRECTION:
                damping = _DAMPING / np.sqrt(problem.objective.group) if problem.nearly_flat else 0.0
                return corrected(rough, offset, tilt, damping), size
        return gradient.surface(local, n, self.rng), np.inf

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


class _Schedule:
    """How many draws a round takes: ``n`` in all, of which the search runs on a few."""

    def __init__(self, problem: VariationalProblem, least_draws: int) -> None:
        self.problem = problem
        self.n = max(problem.first_draws(), problem.draws(least_draws))
        self._least_few = min(least_draws, 512)
        self._most_unaveraged = max(self.n, problem.draws(16 * problem.first_draws()))

    @property
    def exhausted(self) -> bool:
        """Whether noise must from now on be reduced by averaging, and not by larger rounds."""
        return self.n >= self._most_unaveraged

    def few(self, parameterisation: Parameterisation) -> int:
        """The draws for the search."""
        return max(self.problem.fewest_draws(parameterisation), self.problem.draws(max(self._least_few, self.n / 16)))

    def double(self, few: int) -> None:
        """Take more of both, as either the few draws misjudge the curvature or all of them are too few."""
        self._least_few = min(2 * few, self._most_unaveraged // 4)
        wanted = self.problem.draws(min(2 * self.n, 4 * self._least_few))
        self.n = max(self.n, min(wanted, self._most_unaveraged))

    def keep_up_with(self, average: _Average) -> None:
        """Make the next round large enough to test the average."""
        self.n = max(self.n, self.problem.draws(average.draws / 2))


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
    rounds, schedule, average = _Rounds(problem, guess, basis, rng), _Schedule(problem, least_draws), _Average()
    if basis is None:
        rounds.precondition()
    stalls = overreaches = 0
    finished = left_support = False

    def ended(converged: bool, message: str) -> tuple[Density, Convergence]:
        if left_support and not np.isfinite(log_densities(model, rounds.q.sample(_SUPPORT_DRAWS, rng))).all():
            converged, message = False, _OUTSIDE_SUPPORT
        elif problem.objective.is_infinite(model, rounds.q, rng):
            converged, message = False, _LIGHT_TAILS
        error, draws = average.error if average.variances else None, average.draws or schedule.n
        return rounds.q, Convergence(converged, message, rounds.evaluations, tuple(rounds.trace), draws, error)

    with progress(f"Fitting {problem.family.name}", unit="step") as bar:
        for round_number in range(1, _MOST_ROUNDS + 1):
            moved_before, parameterisation = rounds.moved, rounds.parameterise()
            few = schedule.few(parameterisation)
            ascent = rounds.advance(parameterisation, schedule.n, few, on_step=bar.update, **stopping)
            if ascent.value == -np.inf:
                # If this keeps happening at an optimum, the optimum has mass past the edge of the support.
                overreaches += finished
                finished, left_support, average = False, True, _Average()
                if overreaches == 2:
                    return ended(False, _OUTSIDE_SUPPORT)
                if not rounds.trace and round_number > 20:
                    raise FitError(f"The log density is NaN or infinite all around the start; {_SUPPORT_ADVICE}.")
                continue

            moved = rounds.moved
            finished = ascent.slope <= (_KINK_SLOPE if ascent.levelled else 2 * tolerance)
            if not finished:
                left_support |= problem.gradient.moves_draws and ascent.non_finite > 0
                stalls += moved < _NEAR
                if stalls >= _MOST_STALLS:
                    return ended(False, _STALLED if problem.gradient.moves_draws else _STILL_RISING)
            if ascent.levelled and ascent.slope > 3 * slope:
                # The draws have met kinks that lie beyond the last measurement of the curvature.
                rounds.precondition(spread=3)
            elif not finished or moved > _FAR:
                rounds.precondition()
            shrinking = moved < moved_before / 2
            settled = moved < (0.5 if average.draws else 4 * tolerance) or (schedule.exhausted and not shrinking)
            if not (finished and settled):
                if not shrinking or moved < _NEAR:
                    schedule.double(few)
                average = _Average()
                continue

            rounds.q = parameterisation.density(ascent.x * average.add(schedule.n, moved))
            if average.error <= tolerance:
                return ended(True, f"Fresh draws confirm the optimum to within {average.error:.1g} sd.")
            if average.draws > _MOST_FULL_ROUNDS * problem.most_draws:
                message = f"After {average.draws} draws the Monte Carlo error of the fit is {average.error:.2g} sd."
                usable = average.error <= _USABLE_ERROR
                return ended(usable, message if usable else f"{message} {_NOISY}")
            schedule.keep_up_with(average)
    return ended(False, _STILL_RISING)
