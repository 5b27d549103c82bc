"""Sample average approximation (Burroni, Domke and Sheldon 2023): L-BFGS on ever larger sets of fixed draws."""

from dataclasses import dataclass

import numpy as np

from vbdecide.approximators.approximation import Convergence
from vbdecide.approximators.variational.families import Family, MeanField
from vbdecide.approximators.variational.gradients import Gradient, Pathwise
from vbdecide.approximators.variational.objectives import Objective, ReverseKL
from vbdecide.approximators.variational.propriety import check_escape, improper
from vbdecide.core.errors import FitError
from vbdecide.core.runtime import progress
from vbdecide.core.types import Array
from vbdecide.distributions.densities import Density, Mixture
from vbdecide.distributions.scale_matrix import widths
from vbdecide.models.base import BaseModel
from vbdecide.numerics import curvature as geometry
from vbdecide.numerics.chunked import log_densities
from vbdecide.numerics.optimiser import ascend, corrected

_MOST_ROUNDS = 60
_ITERATIONS = 60
_MOST_STALLS = 4
_MOST_AVERAGED = 16
_MOST_CELLS = 12_000_000
_MOST_DRAWS = 2**18
_MATCHED_DIMENSIONS = 500
_SUPPORT_DRAWS = 4000
_SUPPORT_ADVICE = "declare each parameter's support (vb.positive, vb.interval, ...)"
_OUTSIDE_SUPPORT = f"The fit reaches values where the log density is NaN or infinite; {_SUPPORT_ADVICE}."


@dataclass(frozen=True, eq=False)
class VariationalProblem:
    """What is to be fitted, and how exactly."""

    model: BaseModel
    family: Family
    objective: Objective
    gradient: Gradient
    tolerance: float

    def draws(self, wanted: float) -> int:
        """The next usable number of draws: pairs of whole groups, doubling, within the memory limit."""
        most, n = min(_MOST_DRAWS, _MOST_CELLS // self.model.dim), 2 * self.objective.group
        while n < wanted and 2 * n <= most:
            n *= 2
        return n

    def first_draws(self) -> int:
        """Enough to match every covariance, unless that is dear and the family has none to estimate."""
        dim = self.model.dim
        if not self.gradient.moves_draws:
            return self.draws(max(512, 20 * dim))
        matched = 2 * dim + 12 if dim <= _MATCHED_DIMENSIONS or self.family.holds_dependence else 256
        # With few coordinates, two small rounds can agree by chance.
        return self.draws(max(32 * self.objective.group, matched, 256 // dim**2))

    def draws_for_curvature(self, n: int) -> int:
        """Near the optimum only the gradient needs ``n`` draws: this many will do for the rest, or 0 for all."""
        plain = isinstance(self.gradient, Pathwise) and isinstance(self.objective, ReverseKL)
        few = max(n // 8, 256, 4 * self.first_draws())
        # Few draws misjudge the curvature in a covariance, and the rounds that repair that cost more than is saved.
        return few if plain and isinstance(self.family, MeanField) and 4 * few <= n else 0


def posterior_basis(model: BaseModel, q: Density, basis: Array | None, rng: np.random.Generator) -> Array:
    """A basis that whitens the posterior's curvature averaged over ``q``, improving on ``basis``."""
    centre, width = q.centre_and_width()
    if model.dim > geometry.DENSE_LIMIT:
        return width
    half = q.as_gaussian().sample(4 if model.dim <= 300 else 1, rng)
    return geometry.average_basis(model, np.vstack([half, 2 * centre - half]), width, width if basis is None else basis)


def _reach(q: Density) -> Array:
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
        moves.append(np.std(new.log_prob(z) - old.log_prob(z)) / np.sqrt(2 * coordinates))
    return float(max(moves))


def optimise(
    problem: VariationalProblem, guess: Density, basis: Array | None, rng: np.random.Generator, least_draws: int = 0
) -> tuple[Density, Convergence]:
    """The best member of the family near ``guess``; ``basis`` whitens the posterior, if that is known.

    A round maximises over fixed draws. How far the next round moves, on fresh and more draws, measures the Monte
    Carlo error of both, and sets the number of draws that the tolerance needs.
    """
    model, family, moving = problem.model, problem.family, problem.gradient.moves_draws
    # The importance-weighted bound is k times flatter, so the same loss in nats allows a larger error.
    tolerance = problem.tolerance * np.sqrt(problem.objective.group)
    preconditioned = moving and not family.holds_dependence
    q, n = family.nearest(model, guess, rng), max(problem.first_draws(), problem.draws(least_draws))
    if preconditioned and basis is None:
        basis = posterior_basis(model, q, None, rng)
    first_reach = np.maximum(_reach(q), 1)
    trace: list[float] = []
    moved = np.inf
    evaluations, settled_draws, stalls, overreaches, error, left_support = 0, 0, 0, 0, None, False

    def ended(converged: bool, message: str) -> tuple[Density, Convergence]:
        if left_support and not np.isfinite(log_densities(model, q.sample(_SUPPORT_DRAWS, rng))).all():
            converged, message = False, _OUTSIDE_SUPPORT
        return q, Convergence(converged, message, evaluations, tuple(trace), n, error)

    with progress(f"Fitting {family.name}", unit="step") as bar:
        for round_number in range(1, _MOST_ROUNDS + 1):
            parameterisation = family.parameterise(model, q, basis if preconditioned else None)
            surface = problem.gradient.surface(model, problem.objective, parameterisation, guess, n, rng)
            if settled_draws and moved < 0.3 and (few := problem.draws_for_curvature(n)):
                rough = problem.gradient.surface(model, problem.objective, parameterisation, guess, few, rng)
                surface = corrected(rough, surface, parameterisation.size)
            ascent = ascend(
                surface,
                parameterisation.size,
                slope=problem.tolerance / 5 / problem.objective.group,
                iterations=_ITERATIONS,
                first_step=3.0 if moving else 0.5,
                on_step=bar.update,
            )
            del surface
            evaluations += ascent.evaluations
            left_support |= ascent.value == -np.inf or (
                moving and ascent.non_finite > 0 and ascent.slope > 3 * tolerance
            )
            if ascent.value == -np.inf:
                # More draws of a settled fit only reach further past the edge of the support.
                if (overreaches := overreaches + bool(settled_draws)) == 2:
                    return ended(False, _OUTSIDE_SUPPORT)
                q, settled_draws = q.stretched(0.3), 0
                if not trace and round_number > 20:
                    raise FitError(f"The log density is NaN or infinite all around the start; {_SUPPORT_ADVICE}.")
                continue
            trace.extend(ascent.trace)
            old, q = q, parameterisation.density(ascent.x)
            moved = _movement(old, q, basis)
            if (runaway := _reach(q) / first_reach).max() > 1e18:
                raise improper(model, runaway)
            if moved > 0.5:
                check_escape(model, old, q, rng)
            if preconditioned and moved > 0.5:
                basis = posterior_basis(model, q, basis, rng)
            if ascent.slope > 3 * tolerance:
                settled_draws, stalled = 0, moved < 0.1
                if (stalls := stalls + stalled) >= _MOST_STALLS:
                    break
                if stalled or (round_number % 6 == 0 and n < 16 * problem.first_draws()):
                    n = problem.draws(2 * n)
                continue
            growth = 4.0 if n < 64 else 2.0
            total = n
            if settled_draws:
                error = moved * float(np.sqrt(settled_draws / (settled_draws + n)))
                full = problem.draws(2 * n) == n
                if full and settled_draws >= n:
                    # No more draws fit in memory, so the optima of the rounds are averaged.
                    total = settled_draws + n
                    q, error = parameterisation.density(ascent.x * n / total), error * float(np.sqrt(n / total))
                allowed = max(3 * tolerance, 0.01) if full else tolerance
                if error <= allowed:
                    return ended(True, f"Fresh draws confirm the optimum to within {error:.1g} sd.")
                if total > n and total * (error / allowed) ** 2 > _MOST_AVERAGED * n:
                    return ended(False, f"Even {total} draws leave a Monte Carlo error of {error:.2g} sd in the fit.")
                growth = float(np.clip((error / tolerance) ** 2, 2, 8))
            settled_draws, n = total, problem.draws(growth * n)
    if stalls >= _MOST_STALLS and moving:
        return ended(False, "The gradient does not lead uphill; if the density has jumps, use gradient='score'.")
    return ended(False, "The objective was still rising; check that the posterior is proper, or give a start.")
