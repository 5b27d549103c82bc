"""Split regret among errors of location, scale, dependence and shape.

Each coordinate is mean + sd * standardised quantile function (rank). A hybrid takes some of those
four parts from the approximation and the rest from the reference; Shapley values share out the regret.
"""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from vbdecide.core.draws import Draws
from vbdecide.core.errors import InputError
from vbdecide.core.types import Array
from vbdecide.core.weighted import representative_rows, weighted_mean
from vbdecide.decisions.decision import Decision
from vbdecide.decisions.losses import Function, Threshold, TopK
from vbdecide.decisions.quantities.view import Columns, View, column_values
from vbdecide.decisions.risks import Mean
from vbdecide.regret.decision_draws import DecisionDraws

PARTS = ("location", "scale", "dependence", "shape")
_MOST_NUMBERS = 400_000
_FEWEST_ROWS = 2048
_SIMULATED_DRAWS, _MOST_REPEATS = 1024, 256
_FEW_VALUES = 20


@dataclass(frozen=True)
class Attribution:
    """Each part's share of the regret, and the regret left if only that part were repaired."""

    shares: dict[str, float]
    repairs: dict[str, float]
    logged: bool = False


class _Parts:
    """One side's coordinates, taken apart. Arrays have one row for each coordinate."""

    def __init__(self, values: Array, weights: Array, rng: np.random.Generator) -> None:
        # Shuffling first breaks ties at random.
        shuffle = rng.permutation(len(weights))
        values, self.weights = np.ascontiguousarray(values[shuffle].T), weights[shuffle]
        self.order = np.argsort(values, axis=1).astype(np.int32)
        self.sorted = np.take_along_axis(values, self.order, axis=1)
        self.mean = weighted_mean(values.T, self.weights)
        self.sd = np.sqrt((values - self.mean[:, None]) ** 2 @ self.weights)

    def at_ranks_of(self, other: "_Parts") -> Array:
        """This side's marginals, arranged in the other's ranks."""
        result = np.empty(other.sorted.shape)
        for row, order in enumerate(other.order):
            ranks = np.cumsum(other.weights[order]) - other.weights[order] / 2
            at = np.searchsorted(np.cumsum(self.weights[self.order[row]]), ranks)
            result[row, order] = self.sorted[row, np.minimum(at, len(self.weights) - 1)]
        return result


class Hybrids:
    """Distributions between the reference (side 0) and the approximation (side 1).

    They keep to the support of positive, unit-interval and whole numbers, unless they are ``free``.
    """

    def __init__(self, values: list[Array], weights: list[Array], free: bool, rng: np.random.Generator) -> None:
        self.sides = [_Parts(v, w, rng) for v, w in zip(values, weights, strict=True)]
        self.low = np.minimum(*(side.sorted[:, 0] for side in self.sides))
        self.high = np.maximum(*(side.sorted[:, -1] for side in self.sides))
        counts = np.logical_and(*((side.sorted % 1 == 0).all(axis=1) for side in self.sides))
        self.whole = self._swapped_whole(counts)
        bound = (self.whole < 0) & (not free)
        self.counts, self.positive = bound & counts, bound & ~counts & (self.low >= 0)
        self.unit = self.positive & (self.high <= 1)
        self.logged = (self.low > 0) & ~(self.unit & (self.high == 1)) & self._leaves_support()
        self.dither = [rng.random(len(side.weights)) for side in self.sides]
        if self.logged.any():
            values = [v.copy() for v in values]
            for v in values:
                v[:, self.logged] = np.log(v[:, self.logged]) - np.log1p(-v[:, self.logged] * self.unit[self.logged])
            self.sides = [_Parts(v, w, rng) for v, w in zip(values, weights, strict=True)]
        self.arranged = [[shape.at_ranks_of(ranks) for shape in self.sides] for ranks in self.sides]

    def _swapped_whole(self, counts: Array) -> Array:
        """For each discrete or constant coordinate, the part that stands for all of its marginal; else -1."""
        reference, approx = self.sides
        distinct = [1 + np.count_nonzero(np.diff(side.sorted), axis=1) for side in self.sides]
        errors = [
            np.abs(reference.mean - approx.mean),
            np.abs(reference.sd - approx.sd),
            -np.ones(len(counts)),
            0.1 * reference.sd,
        ]
        # On two values, the mean is the whole distribution.
        part = np.where(counts & (self.high - self.low <= 1), 0, np.argmax(errors, axis=0))
        return np.where(np.minimum(*distinct) < np.where(counts, 3, _FEW_VALUES), part, -1)

    def _leaves_support(self) -> Array:
        """Whether over 5% of some hybrid would fall outside the positive numbers or the unit interval."""
        leaves = np.zeros(len(self.low), dtype=bool)
        for location, scale, shape in itertools.product(self.sides, repeat=3):
            edge = len(shape.weights) // 20
            ends = (shape.sorted[:, [edge, -1 - edge]].T - shape.mean) / np.maximum(shape.sd, 1e-300)
            low, high = location.mean + scale.sd * ends
            leaves |= (self.positive & (low <= 0)) | (self.unit & (high >= 1))
        return leaves

    def __call__(self, taken: tuple[int, ...]) -> tuple[Array, Array]:
        """The values and weights of the hybrid that takes each of ``PARTS`` from side 0 or 1."""
        location, scale, ranks, shape = (self.sides[side] for side in taken)
        ratio = scale.sd / np.where(self.whole < 0, shape.sd, 1)
        values = self.arranged[taken[2]][taken[3]] - shape.mean[:, None]
        values *= ratio[:, None]
        values += location.mean[:, None]
        for row in np.flatnonzero(self.whole >= 0):
            values[row] = self.arranged[taken[2]][taken[self.whole[row]]][row]
        for row in np.flatnonzero(self.counts):
            values[row] = np.floor(values[row] + self.dither[taken[2]]).clip(self.low[row], self.high[row])
        for row in np.flatnonzero(self.positive):
            if self.logged[row]:
                values[row] = (special.expit if self.unit[row] else np.exp)(values[row])
            else:
                values[row] = values[row].clip(self.low[row] / 2, (1 + self.high[row]) / 2 if self.unit[row] else None)
        return values.T, ranks.weights


def attribute(
    approx: DecisionDraws, reference: DecisionDraws, best: list[Any], total: float, rng: np.random.Generator
) -> Attribution:
    """Solve the decision on every hybrid, and share out the ``total`` regret against each unit's ``best`` action."""
    if total == 0 or not reference.columns:
        return Attribution(dict.fromkeys(PARTS, 0.0), dict.fromkeys(PARTS, total))
    decision, simulation, action_set = reference.decision, reference.simulation, reference.problems[0].actions
    count = sum(map(len, reference.columns.values()))
    searched = isinstance(decision.loss, Function) or not isinstance(decision.risk, Mean) or decision.actions
    rows = int(np.clip(_MOST_NUMBERS // max(count, len(best)), _FEWEST_ROWS, 8192 if searched else 2**16))
    thinned = [_coordinates(side.draws, reference.columns, rows) for side in (reference, approx)]
    free = simulation is None and _is_linear(decision, reference, thinned[0][0])
    hybrids = Hybrids([values for values, _ in thinned], [weights for _, weights in thinned], free, rng)
    del thinned
    least = [problem.risk_of(action) for problem, action in zip(reference.problems, best, strict=True)]

    def solve(taken: tuple[int, ...]) -> list[Any]:
        return _solve(reference, best, *hybrids(taken))

    drift = None
    if simulation is not None and action_set.continuous and action_set.shape == ():
        # Every hybrid meets the same simulation noise, so the reference's own shows what to take off.
        drift = np.subtract(solve((0, 0, 0, 0)), best)

    def regret_of(taken: tuple[int, ...]) -> float:
        actions = solve(taken)
        if drift is not None:
            actions = list(action_set.nearest(actions - drift))
        excess = [p.risk_of(a) - floor for p, a, floor in zip(reference.problems, actions, least, strict=True)]
        return float(np.sum(excess if decision.constraints else np.maximum(excess, 0)))

    regrets = {}
    for taken in itertools.product((0, 1), repeat=len(PARTS)):
        # One coordinate has no dependence, so only noise would tell its two sets of ranks apart.
        same = (*taken[:2], 0, taken[3]) if count == 1 else taken
        if same not in regrets:
            whole = sum(same) == len(PARTS) - (count == 1)
            regrets[same] = total if whole else regret_of(same) if any(same) else 0.0
        regrets[taken] = regrets[same]
    return Attribution(
        {part: _shapley(regrets, at) for at, part in enumerate(PARTS)},
        {part: regrets[tuple(int(other != part) for other in PARTS)] for part in PARTS},
        bool(hybrids.logged.any()),
    )


def _is_linear(decision: Decision, reference: DecisionDraws, values: Array) -> bool:
    """Whether the decision carries on beyond the support, so that "the means" can be the quantity's own."""
    loss = decision.loss
    if decision.constraints or not (loss.estimates or isinstance(loss, Threshold | TopK)):
        return False
    near = values[:: max(1, len(values) // 32)]
    points = near, near[::-1], 9 * near - 8 * near[::-1]
    try:
        one, other, far = (decision.quantity(View(reference.draws, (reference.columns, p))) for p in points)
    except (InputError, ValueError, ArithmeticError):
        # The far point is ours and may lie outside the quantity's domain, which is the answer.
        return False
    return bool(np.abs(9 * one - 8 * other - far).max() <= 1e-4 * np.ptp(one))


def _coordinates(draws: Draws, columns: Columns, most: int) -> tuple[Array, Array]:
    kept = draws.thinned(most, columns)
    return column_values(kept, columns), kept.weights


def _solve(reference: DecisionDraws, best: list[Any], values: Array, weights: Array) -> list[Any]:
    decision, simulation = reference.decision, reference.simulation
    view = View(reference.draws, (reference.columns, values))
    if simulation is None:
        quantity = decision.quantity(view)
    else:
        rows = representative_rows(np.argsort(values[:, 0]), weights, _SIMULATED_DRAWS)
        quantity = decision.simulate(view.at(rows), min(simulation.repeats, _MOST_REPEATS), simulation.seed)
        weights = np.full(len(quantity), 1 / len(quantity))
    problems = decision.problems(quantity, weights)
    return [problem.solve(near) for problem, near in zip(problems, best, strict=True)]


def _shapley(regrets: dict[tuple[int, ...], float], at: int) -> float:
    count = len(PARTS)
    return sum(
        (regrets[(*taken[:at], 1, *taken[at + 1 :])] - value) / (count * math.comb(count - 1, sum(taken)))
        for taken, value in regrets.items()
        if not taken[at]
    )
