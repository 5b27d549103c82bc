"""Searches for the action of least cost. A cost is infinite where an action is not allowed."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from vbdecide.core.errors import FitError
from vbdecide.core.types import Array
from vbdecide.decisions.actions import Box, Integers, Interval, Simplex, TopK

Cost = Callable[[Any], float]

MOST_SETS_LISTED = 5000
_VALLEYS = 4
_ZOOMS = 18
_MOST_SWEEPS = 300


def search_list(cost: Cost, options: Sequence[Any]) -> Any:
    """The first option of least cost."""
    costs = [cost(option) for option in options]
    _require_allowed(costs)
    return options[int(np.argmin(costs))]


def search_line(cost: Cost, actions: Interval, hints: Array, *, convex: bool) -> list[Any]:
    """The bottom of each of the deepest valleys on a line, best first. ``hints`` say where to look closely."""
    centre, reach = float(np.median(hints)), float(np.ptp(hints)) or abs(float(hints[0])) or 1.0
    points: list[Any] = [hints, [end for end in (actions.low, actions.high) if np.isfinite(end)]]
    if not convex:
        # The action need not be on the quantity's scale, so look far and wide as well.
        ladder = 2.0 ** np.arange(-6, 13)
        points += [centre + reach * ladder, centre - reach * ladder, ladder, -ladder, [0.0]]
        if np.isfinite(actions.high - actions.low):
            points.append(np.linspace(actions.low, actions.high, 201))
    grid = actions.grid(np.concatenate(points))
    costs = [cost(action) for action in grid]
    _widen(cost, actions, grid, costs, reach)
    _require_allowed(costs)
    padded = np.array([np.inf, *costs, np.inf])
    valleys = np.flatnonzero((padded[1:-1] < padded[:-2]) & (padded[1:-1] <= padded[2:]))
    valleys = valleys[np.argsort(padded[valleys + 1], kind="stable")[: 1 if convex else _VALLEYS]]
    bottoms = [_zoom(cost, actions, grid, costs, int(at)) for at in valleys]
    return [action for _, action in sorted(bottoms, key=lambda bottom: bottom[0])]


def _widen(cost: Cost, actions: Interval, grid: list[Any], costs: list[float], reach: float) -> None:
    """Extend the grid over any open end toward which the cost still falls."""
    for side, sign, limit in ((0, -1, actions.low), (-1, 1, actions.high)):
        for attempt in itertools.count():
            inner = costs[1:] if side == 0 else costs[:-1]
            falling = not inner or costs[side] < min(inner) or (np.isinf(min(costs)) and attempt < 12)
            if np.isfinite(limit) or not falling:
                break
            if attempt == 24:
                raise FitError("The risk keeps falling as the action grows, so none is best; limit it with actions=...")
            step = max(reach, float(grid[-1] - grid[0]), float(isinstance(actions, Integers)))
            at = 0 if side == 0 else len(grid)
            grid.insert(at, actions.grid([grid[side] + 2 * sign * step])[0])
            costs.insert(at, cost(grid[side]))


def _zoom(cost: Cost, actions: Interval, grid: list[Any], costs: list[float], at: int) -> tuple[float, Any]:
    """Halve the gaps around a point again and again. Unlike Brent's method this copes with jumps and barriers."""
    left, best, right, lowest = grid[max(at - 1, 0)], grid[at], grid[min(at + 1, len(grid) - 1)], costs[at]
    for _ in range(64 if isinstance(actions, Integers) else _ZOOMS):
        trials = [a for a in actions.grid([(left + best) / 2, (best + right) / 2]) if left < a < right and a != best]
        if not trials:
            break
        for trial in trials:
            if not left < trial < right:
                continue
            if (value := cost(trial)) < lowest:
                left, right = (left, best) if trial < best else (best, right)
                best, lowest = trial, value
            elif trial < best:
                left = trial
            else:
                right = trial
    return lowest, best


def search_box(
    cost: Cost, risk: Cost, slack: Callable[[Array], Array] | None, actions: Box, starts: Sequence[Array], wide: bool
) -> list[Array]:
    """Local optima in a box or simplex, best first.

    ``risk`` is the cost without its barrier, and ``slack`` is negative where a constraint is broken.
    A ``wide`` search also starts from the best of many scattered points.
    """
    size, span = len(actions.low), actions.high - actions.low
    if wide:
        # The scatter is part of the method, not a random sample, so its seed is fixed.
        noise = np.random.default_rng(0).random((min(32 * size, 256), size))
        scatter = -np.log(noise) if isinstance(actions, Simplex) else actions.low + noise * span
        points = [actions.nearest(point) for point in (actions.low + span / 2, *scatter)]
        starts = [*starts, *sorted(points, key=lambda point: (cost(point), slack and -slack(point).min()))[:3]]
    found = [_poll(cost, actions, _descend(cost, risk, slack, actions, start), wide) for start in starts]
    _require_allowed([value for value, _ in found])
    return [action for _, action in sorted(found, key=lambda pair: pair[0])]


def _descend(cost: Cost, risk: Cost, slack: Callable[[Array], Array] | None, actions: Box, start: Array) -> Array:
    from scipy.optimize import minimize

    span, level = actions.high - actions.low, risk(start)

    def place(unit: Array) -> Array:
        return actions.nearest(actions.low + unit * span)

    origin = (start - actions.low) / span
    scale = max(abs(risk(place(origin + step)) - level) for step in (0.05, -0.05, 0.05 * np.eye(1, len(span))[0])) or 1
    constraints: list[dict[str, Any]] = []
    if isinstance(actions, Simplex):
        constraints.append({"type": "eq", "fun": lambda unit: unit.sum() - 1, "jac": np.ones_like})
    if slack:
        room = np.abs(slack(place(origin + 0.05 * np.eye(1, len(span))[0])) - slack(start)) + np.abs(slack(start))
        constraints.append({"type": "ineq", "fun": lambda unit: slack(place(unit)) / (room + 1e-300) - 1e-4})
    result = minimize(
        lambda unit: (risk(place(unit)) - level) / scale,
        origin,
        method="SLSQP",
        bounds=[(0, 1)] * len(span),
        constraints=constraints,
        options={"ftol": 1e-7, "eps": 1e-6, "maxiter": 40},
    )
    # Corners are common optima, and rounding must not make two of them differ.
    ends = (place(np.round(result.x, 9)), start) if np.isfinite(result.x).all() else (start,)
    return min(ends, key=cost)


def _poll(cost: Cost, actions: Box, point: Array, wide: bool) -> tuple[float, Array]:
    """Step along each axis while that helps, so that a stalled descent is never taken for an optimum."""
    lowest, step = cost(point), 0.25 if wide else 0.01
    moves = np.diag(actions.high - actions.low)
    gained, last = 0.0, 0.0
    for _ in range(_MOST_SWEEPS):
        before = lowest
        for move in (*moves, *-moves):
            if (value := cost(trial := actions.nearest(point + step * move))) < lowest - 1e-13 * abs(value):
                point, lowest = trial, value
        last = before - lowest if np.isfinite(before) else 0.0
        gained += last
        step *= 2 if last > 1e-4 * gained else 1 / 8
        if step < (1e-7 if wide else 1e-4):
            return lowest, point
    raise FitError("The search for the best action did not settle; smooth the loss, or list candidate actions.")


def search_sets(cost: Cost, actions: TopK, start: Array | None) -> Array:
    """The best set: from a list of all if there are few, else by swapping items until no swap helps."""
    if math.comb(actions.n, actions.k) <= MOST_SETS_LISTED:
        return np.asarray(search_list(cost, all_sets(actions)))
    best = np.arange(actions.k) if start is None else start
    while (better := search_list(cost, [best, *actions.swaps(best)])) is not best:
        best = better
    return best


def all_sets(actions: TopK) -> list[Array]:
    """Every action of a top-k set."""
    return [np.array(chosen) for chosen in itertools.combinations(range(actions.n), actions.k)]


def _require_allowed(costs: Sequence[float]) -> None:
    if not np.isfinite(min(costs)):
        raise FitError("No action has a finite risk and meets the constraints; widen the actions or raise the limits.")
