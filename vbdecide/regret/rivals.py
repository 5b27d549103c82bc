"""The actions that could be the true best, against which the chosen one is tested."""

import math
from typing import Any

import numpy as np

from vbdecide.core.sample import Sample
from vbdecide.core.types import Array
from vbdecide.decisions.actions import Box, Choices, Integers, Interval, TopK, search
from vbdecide.decisions.actions.foresight import action_scales
from vbdecide.decisions.problem import DecisionProblem

_STEP_RATIO = 1.8
_NEAR_THE_CUT = 400


def first_rivals(problem: DecisionProblem, sample: Sample, action: Any, optima: list[Any]) -> list[Any]:
    """All actions if they are few; else some at every distance from the reference's best."""
    actions, best = problem.actions, optima[0]
    if isinstance(actions, Choices):
        return list(actions.values)
    if isinstance(actions, TopK):
        if (
            problem.loss.least(problem.quantity[:1]) is None
            and math.comb(actions.n, actions.k) <= search.MOST_SETS_LISTED
        ):
            return search.all_sets(actions)
        return [best, *_close_swaps(problem, sample, actions, best)]
    between = [best + share * (action - best) for share in (-0.25, 0.25, 0.5, 0.75)]
    if isinstance(actions, Interval):
        typical, reach = action_scales(problem, best)
        shortest = typical / np.sqrt(len(problem.quantity))
        count = np.log(3 * reach / shortest) / np.log(_STEP_RATIO)
        steps = np.geomspace(shortest, 3 * reach, int(np.clip(count, 8, 60)))
        steps = np.append(steps, 1.0 if isinstance(actions, Integers) else [])
        return actions.grid(np.concatenate([optima, between, best + steps, best - steps]))
    assert isinstance(actions, Box)
    span = actions.high - actions.low
    if problem.own_actions and problem.quantity.ndim == 1:
        span = np.full(len(span), np.ptp(problem.quantity))
    moves = [best + share * move for move in np.diag(span) for share in (-0.2, -0.01, 0.01, 0.2)]
    return [*optima, *(actions.nearest(point) for point in (*between, *moves))]


def _close_swaps(problem: DecisionProblem, sample: Sample, actions: TopK, best: Array) -> list[Array]:
    if actions.k * (actions.n - actions.k) <= _NEAR_THE_CUT or problem.quantity.shape[1:] != (actions.n,):
        return actions.swaps(best)
    items = sample.with_values(problem.quantity)
    means, variances = items.mean, items.sd**2
    others = np.setdiff1d(np.arange(actions.n), best)
    gaps = np.abs(means[best, None] - means[others]) / np.sqrt(variances[best, None] + variances[others] + 1e-300)
    closest = zip(*np.unravel_index(np.argsort(gaps, axis=None)[:_NEAR_THE_CUT], gaps.shape), strict=True)
    return [np.sort(np.append(np.delete(best, out), others[new])) for out, new in closest]


def closer_rivals(
    problem: DecisionProblem, sample: Sample, rivals: list[Any], leaders: list[int], residuals: Array, critical: float
) -> list[Any]:
    """Actions that may have a higher upper limit than the ``leaders`` among the rivals so far."""
    actions = problem.actions
    if isinstance(actions, Choices):
        return []
    if isinstance(actions, Interval):
        line, top = np.unique(rivals), rivals[leaders[0]]
        at = int(np.searchsorted(line, top))
        sides = np.array([line[max(at - 1, 0)], line[min(at + 1, len(line) - 1)]])
        return [rival for rival in actions.grid((sides + top) / 2) if rival not in line]
    # A rival's upper limit is its gain under the least favourable plausible weights, so solve under those.
    found = []
    for leader in leaders:
        if length := np.linalg.norm(residuals[:, leader]):
            weights = sample.weights * np.exp(critical * residuals[:, leader] / length)[sample.blocks]
            found.append(problem.on(problem.quantity, weights / weights.sum()).solve(rivals[leader]))
    return found
