"""Searches for the action of least cost. A cost is infinite where an action is not allowed."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from vbdecide.core.errors import FitError
from vbdecide.core.types import Array
from vbdecide.decisions.actions import Integers, Interval, TopK

Cost = Callable[[Any], float]

MOST_SETS_LISTED = 5000
_VALLEYS = 4
_ZOOMS, _MOST_ZOOMS = 18, 64


def search_list(cost: Cost, options: Sequence[Any]) -> Any:
    """The first option of least cost."""
    costs = [cost(option) for option in options]
    require_allowed(costs)
    return options[int(np.argmin(costs))]


def search_line(cost: Cost, negligible: Cost, actions: Interval, hints: Array, *, convex: bool) -> list[Any]:
    """The bottom of each of the deepest valleys on a line, best first.

    ``hints`` say where to look closely, and ``negligible`` what change in cost does not matter near an action.
    """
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
    require_allowed(costs)
    padded = np.array([np.inf, *costs, np.inf])
    valleys = np.flatnonzero((padded[1:-1] < padded[:-2]) & (padded[1:-1] <= padded[2:]))
    valleys = valleys[np.argsort(padded[valleys + 1], kind="stable")[: 1 if convex else _VALLEYS]]
    bottoms = [_zoom(cost, negligible, actions, grid, costs, int(at)) for at in valleys]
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


def _zoom(
    cost: Cost, negligible: Cost, actions: Interval, grid: list[Any], costs: list[float], at: int
) -> tuple[float, Any]:
    """Halve the gaps around a point again and again. Unlike Brent's method this copes with jumps and barriers."""
    left, best, right, lowest = grid[max(at - 1, 0)], grid[at], grid[min(at + 1, len(grid) - 1)], costs[at]
    value = lowest
    for count in range(_MOST_ZOOMS):
        if count >= _ZOOMS and not isinstance(actions, Integers) and not negligible(best) < value - lowest < np.inf:
            break
        trials = [a for a in actions.grid([(left + best) / 2, (best + right) / 2]) if left < a < right and a != best]
        if not trials:
            break
        for trial in trials:
            if not left < trial < right:
                continue
            if (value := cost(trial)) < lowest:
                left, right = (left, best) if trial < best else (best, right)
                best, lowest, value = trial, value, lowest
            elif trial < best:
                left = trial
            else:
                right = trial
    return lowest, best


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


def require_allowed(costs: Sequence[float]) -> None:
    """Raise if every cost is infinite."""
    if not np.isfinite(min(costs)):
        raise FitError("No action has a finite risk and meets the constraints; widen the actions or raise the limits.")
