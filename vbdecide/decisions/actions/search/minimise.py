"""Local and global searches for the vector of least cost, and the evidence that they have found it."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from vbdecide.core.errors import FitError
from vbdecide.core.types import Array
from vbdecide.decisions.actions.base import Objective, least_among, require_allowed
from vbdecide.decisions.actions.search.descent import COARSE_STEP, FINE_STEP, Descent
from vbdecide.decisions.actions.search.polytope import Polytope
from vbdecide.decisions.actions.search.scale import Scale, few_draws

#: How close to the least risk a search comes, as a share of EVPI: for the action itself, and for a rival or one draw.
_PRECISE, _LOOSE = 1e-6, 3e-4
#: Two searches of a rough risk agree if they differ by this share of EVPI, a twenty-fifth of the default tolerance.
_AGREEMENT = 2e-3
#: Limits on the work of each stage.
_MOST_STARTS, _MOST_OPTIMA, _MOST_RESTARTS, _MOST_JUMPS, _MOST_RESCALINGS = 12, 3, 4, 30, 20
#: Differential evolution needs a number of evaluations that grows with the square of the dimension.
_MOST_EVOLVED = 12
#: For EVPI: the actions tried on all draws at once, and the evaluations after which no further draw is solved.
_KNOWN_ACTIONS, _EVALUATIONS_FOR_DRAWS = 100, 15_000


class Search:
    """A search for a local optimum. Its random numbers are part of the method, so their seed is fixed."""

    def __init__(self, problem: Objective, region: Polytope, precision: float, scale: Scale | None = None) -> None:
        self.problem, self.region, self.precision, self._given = problem, region, precision, scale
        self.rng, self.evaluations = np.random.default_rng(0), 0

    def descend(self, start: Array) -> Descent:
        """Run SLSQP, and again with a new scale for as long as it moves far beyond the one that it had."""
        for _ in range(_MOST_RESCALINGS):
            self.scale = self._given or Scale.at(self.problem, self.region, start)
            before, descent = self.problem.cost(start), self._slsqp(start, FINE_STEP)
            if not descent.cost < before - 30 * self.region.dimension * self.scale.risk:
                break
            start = descent.point
        return descent

    def hop(self, descent: Descent, most_jumps: int | None = None) -> list[Descent]:
        """Look for better valleys by changing one or two elements at a stroke. Gives their bottoms, best first.

        With S-shaped responses each set of funded channels is a valley, and they are far too many to scatter over.
        """
        ends, point, cost = [descent], descent.point, descent.cost
        for _ in range(10 * self.region.dimension):
            few, jumps = few_draws(self.problem, point), self.region.jumps(point, self.rng, most_jumps)
            self.evaluations += len(jumps)
            jumps = sorted(jumps, key=few.risk_of)
            promising = itertools.islice((jump for jump in jumps if _concave_between(few, point, jump)), _MOST_JUMPS)
            ranked = sorted(((self._cost(jump), jump) for jump in promising), key=lambda pair: pair[0])
            if ranked and ranked[0][0] < cost:
                cost, point = ranked[0]
                continue
            starts = [jump for value, jump in ranked[:_MOST_OPTIMA] if np.isfinite(value)]
            starts += [] if point is ends[0].point else [point]
            ends = sorted([*ends, *map(self.descend, starts)], key=lambda end: end.cost)
            if not ends[0].cost < cost - self._tolerance:
                break
            point, cost = ends[0].point, ends[0].cost
        return ends

    def settle(self, descent: Descent) -> tuple[Array, bool]:
        """The optimum near the end of a descent, and whether there is evidence that it is one."""
        self.scale = descent.scale
        point, found = (descent.point, True) if descent.is_optimum(self.rng) else self._settle_rough(descent.point)
        snapped, slight = self.region.snapped(point, self.scale.lengths), _PRECISE * self.scale.risk
        return snapped if self._cost(snapped) <= self._cost(point) + slight else point, found

    @property
    def _tolerance(self) -> float:
        return self.scale.risk * (_AGREEMENT * self.region.dimension + self.scale.noise)

    def _cost(self, point: Array) -> float:
        self.evaluations += 1
        return self.problem.cost(point)

    def _slsqp(self, start: Array, step: float) -> Descent:
        # A difference quotient's error, and so what SLSQP can resolve, grows with the square of its step.
        resolvable = max(0.1 * step**2 * self.region.dimension, self.scale.noise / 20)
        finest, coarsest = (max(share * self.region.dimension, resolvable) for share in (_PRECISE, self.precision))
        descent = Descent(self.problem, self.region, self.scale, start, step, (finest, coarsest))
        self.evaluations += descent.evaluations
        return descent

    def _settle_rough(self, point: Array) -> tuple[Array, bool]:
        """No derivative shows that a search has ended at a kink or a wall. A second search that agrees does."""
        for _ in range(_MOST_RESCALINGS):
            cost, point = self._search_rough(point)
            # Far from the optimum the scale looks coarser than it is, and on it any two searches would agree.
            if self._given or (scale := Scale.at(self.problem, self.region, point)).risk > self.scale.risk / 4:
                break
            self.scale = scale
        if np.isinf(cost):
            return point, False
        small = self.region.dimension <= _MOST_EVOLVED
        for _ in range(1 if small else _MOST_RESTARTS):
            other_cost, other = self._search_rough(self._near(point))
            agreed = abs(other_cost - cost) <= self._tolerance
            if other_cost < cost:
                cost, point = other_cost, other
            if agreed:
                return point, True
        return self._evolve(point) if small else (point, False)

    def _search_rough(self, start: Array) -> tuple[float, Array]:
        for step in COARSE_STEP, COARSE_STEP / 10:
            start = self._slsqp(start, step).point
        return self._poll(start)

    def _near(self, point: Array) -> Array:
        """A random point of finite cost, about a length away; next to a wall lengths are measured too short."""
        radius = np.maximum(self.scale.lengths, 0.02 * np.minimum(np.abs(point), self.region.span))
        for attempt in range(200):
            move = 0.98**attempt * radius * self.rng.standard_normal(len(point))
            if np.isfinite(self.problem.risk_of(other := self.region.nearest(point + move, radius))):
                return other
        return self.region.nearest(point + radius, radius)

    def _poll(self, point: Array) -> tuple[float, Array]:
        """Compass search (Kolda, Lewis and Torczon 2003), which slides along walls and kinks that follow the axes."""
        cost, step, lengths = self._cost(point), 0.25, self.scale.lengths
        for _ in range(200):
            before = cost
            for move in self.region.moves(lengths, self.rng):
                if (value := self._cost(trial := self.region.nearest(point + step * move, lengths))) < cost:
                    point, cost = trial, value
            step *= 2 if cost < before - self._tolerance / 10 else 1 / 4
            if step < min(10 * self.precision, 1e-4) + self.scale.noise / self.region.dimension:
                break
        return cost, point

    def _evolve(self, point: Array) -> tuple[Array, bool]:
        """Differential evolution (Storn and Price 1997), whose steps take the shape of any wall or valley."""
        from scipy.optimize import differential_evolution

        region, lengths, level = self.region, self.scale.lengths, self._cost(point)
        population = [point, *(self._near(point) for _ in range(10 + 6 * region.dimension))]

        def cost(trial: Array) -> float:
            # The penalty keeps the population from drifting to where every trial has the same projection.
            placed = region.nearest(trial, lengths)
            return self._cost(placed) - level + self.scale.risk * np.abs(placed - trial)[region.free] @ inverse

        inverse, padding = 1 / lengths[region.free], region.span + lengths.max()
        with np.errstate(invalid="ignore"):
            result = differential_evolution(
                cost,
                np.transpose([region.low - padding, region.high + padding]),
                init=np.array(population),
                strategy="randtobest1bin",
                recombination=1.0,
                tol=0,
                atol=self._tolerance / 4,
                maxiter=60 * (1 + region.dimension),
                polish=False,
                rng=self.rng,
            )
        return region.nearest(result.x, lengths) if result.fun < 0 else point, bool(result.success)


def _concave_between(problem: Objective, one: Array, other: Array) -> bool:
    """Whether the risk midway lies above the chord, as it never does within one convex valley."""
    first, middle, last = (problem.risk_of(point) for point in (one, (one + other) / 2, other))
    return bool(np.isfinite(last) and middle - (first + last) / 2 > 1e-3 * abs(last - first) + 1e-12 * abs(first))


def local_optimum(problem: Objective, region: Polytope, start: Array) -> Array:
    """The optimum that a search from ``start`` reaches."""
    search = Search(problem, region, _LOOSE)
    point, _ = search.settle(search.descend(start))
    require_allowed([problem.cost(point)])
    return point


def optima(problem: Objective, region: Polytope, start: Array | None) -> list[Array]:
    """The best action, then other local optima. Raises if the search cannot show that it has ended."""
    search, starts = Search(problem, region, _PRECISE), _starts(problem, region, start)
    descent, *others = sorted(map(search.descend, starts), key=lambda end: end.cost)
    if others:
        descent, *others = [*search.hop(descent)[: 3 * _MOST_OPTIMA], *others]
    best, found = search.settle(descent)
    require_allowed([problem.cost(best)])
    if not found:
        raise FitError(
            "Searches for the best action stopped at different places, as happens where the loss jumps or is infinite. "
            "Give limits as bounds or constraints of vb.actions.Box or Budget, and smooth the loss."
        )
    return [best, *(other.point for other in others if np.isfinite(other.cost))]


def _starts(problem: Objective, region: Polytope, start: Array | None) -> list[Array]:
    """Scatter points over the region, and descend from the best on a few draws until that finds nothing new."""
    given = [] if start is None else [start]
    scattered = region.scatter(0 if problem.convex else min(32 * region.dimension, 256), np.random.default_rng(0))
    if problem.convex:
        return given or scattered

    def rank(point: Array) -> tuple[float, float]:
        """Allowed points by their risk, then others by how far they are from it."""
        risk = problem.risk_of(point)
        return (risk if np.isinf(risk) else -problem.slack(point).min(initial=0.0)), risk

    scattered = sorted([*given, *scattered], key=rank)
    require_allowed([problem.risk_of(scattered[0])])
    search = Search(few_draws(problem, scattered[0]), region, _LOOSE)
    ends: list[Array] = []
    repeats = 0
    for point in scattered[:_MOST_STARTS]:
        if np.isinf(search.problem.risk_of(point)):
            break
        end = search.descend(point).point
        if not any((np.abs(end - known) <= search.scale.lengths).all() for known in ends):
            ends.append(end)
        elif (repeats := repeats + 1) >= 2 * len(ends):
            break
    # The few draws may lack a rare event that decides everything, and then the scatter itself does better.
    ends = sorted([*ends, scattered[0]], key=rank)
    return [end for at, end in enumerate(ends[:_MOST_OPTIMA]) if at == 0 or end is not scattered[0]]


def informed_losses(problem: Objective, region: Polytope, best: Array, fewest: int) -> Iterator[float]:
    """The least loss of the first draws in turn: ``fewest`` of them, and more while that is cheap.

    The searches share one scale, and each starts from whichever of some known actions suits its draw.
    """
    scale = replace(Scale.at(problem, region, best), noise=0.0)
    rng = np.random.default_rng(0)
    around = best + 2 * scale.lengths * rng.standard_normal((_KNOWN_ACTIONS, len(best)))
    known = [best, *region.scatter(_KNOWN_ACTIONS, rng), *(region.nearest(point, scale.lengths) for point in around)]
    known += (jumps := region.jumps(best, rng, _KNOWN_ACTIONS))
    ceilings, nearest = least_among(problem, known, problem.quantity, problem.losses(best))
    many_valleys = not problem.convex and any(_concave_between(problem, best, jump) for jump in jumps[:_MOST_JUMPS])
    evaluations = 0
    for row, ceiling in enumerate(ceilings):
        if row >= fewest and evaluations > _EVALUATIONS_FOR_DRAWS:
            break
        search = Search(alone := problem.knowing(row), region, _LOOSE, scale)
        # A draw for which the best action fails keeps it, so that the chance of failure stays within its limit.
        if alone.allows(best):
            descent = search.descend(known[max(nearest[row], 0)])
            descent = search.hop(descent, _KNOWN_ACTIONS)[0] if many_valleys else descent
            ceiling = min(ceiling, alone.cost(search.settle(descent)[0]))
        yield ceiling
        evaluations += search.evaluations
