"""Actions that are one number, and the search along a line."""

import itertools
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from vbdecide.core.errors import FitError, InputError
from vbdecide.core.types import Array
from vbdecide.decisions.actions.base import (
    ActionSet,
    Objective,
    RiskCurve,
    least_among,
    points_between,
    require_allowed,
)

_VALLEYS = 4
_MOST_BISECTIONS = 64
_LOCAL_PRECISION = 1e-5
#: Each rival is this much further from the best action than the one before.
_STEP_RATIO = 1.8


@dataclass(frozen=True)
class Interval(ActionSet):
    """Any number from ``low`` to ``high``.

    Parameters
    ----------
    low, high
        The ends, both included. Either may be infinite, as both are by default.
    """

    low: float = -np.inf
    high: float = np.inf

    continuous = True
    #: The least distance between two actions.
    _spacing: ClassVar[float] = 0.0

    def __post_init__(self) -> None:
        if not (isinstance(self.low, Real) and isinstance(self.high, Real) and self.low < self.high):
            raise InputError(f"Actions need numbers with low below high, but got {self.low!r} and {self.high!r}.")

    @property
    def shape(self) -> tuple[int, ...]:
        return ()

    @property
    def unbounded(self) -> bool:
        return bool(np.isinf(self.high - self.low))

    def nearest(self, point: Any) -> Array:
        return np.asarray(np.clip(point, self.low, self.high), dtype=float)

    def grid(self, points: Any) -> list[Any]:
        """The distinct actions nearest to ``points``, in order."""
        return list(np.unique(self.nearest(points)))

    def restrict(self, problem: Objective, free: Any) -> Any:
        return self.grid([free])[0]

    def minimise(self, problem: Objective, start: Any = None, *, local: bool = False) -> list[Any]:
        """The bottom of each of the deepest valleys of the cost on a grid, best first."""
        # The best action for one draw says how far rivals must reach, so its search is never cut short.
        local = local and len(problem.weights) > 1
        hints = _quantiles(problem, 3 if problem.convex else 9 if local else 65)
        centre, reach = float(np.median(hints)), float(np.ptp(hints)) or abs(float(hints[0])) or 1.0
        points: list[Any] = [
            hints,
            [end for end in (self.low, self.high, start) if end is not None and np.isfinite(end)],
        ]
        # The action need not be on the quantity's scale, so look far and wide as well.
        if local and not problem.convex:
            steps = (abs(start) or reach) * 4.0 ** np.arange(-3, 2)
            points += [start + steps, start - steps]
        elif not problem.convex:
            powers = 2.0 ** np.arange(-6, 13)
            points += [centre + reach * powers, centre - reach * powers, powers, -powers, [0.0]]
            if not self.unbounded:
                points.append(np.linspace(self.low, self.high, 201))
        grid = self.grid(np.concatenate(points))
        costs = [problem.cost(action) for action in grid]
        self._widen(problem, grid, costs, reach)
        require_allowed(costs)
        padded = np.array([np.inf, *costs, np.inf])
        valleys = np.flatnonzero((padded[1:-1] < padded[:-2]) & (padded[1:-1] <= padded[2:]))
        valleys = valleys[np.argsort(padded[valleys + 1], kind="stable")[: 1 if local or problem.convex else _VALLEYS]]
        bottoms = [self._bisect(problem, grid, costs, int(at), local) for at in valleys]
        return [action for _, action in sorted(bottoms, key=lambda bottom: bottom[0])]

    def _widen(self, problem: Objective, grid: list[Any], costs: list[float], reach: float) -> None:
        """Extend the grid over any open end toward which the cost still falls."""
        for side, sign, limit in ((0, -1, self.low), (-1, 1, self.high)):
            for attempt in itertools.count():
                inner = costs[1:] if side == 0 else costs[:-1]
                falling = not inner or costs[side] < min(inner) or (np.isinf(min(costs)) and attempt < 12)
                if np.isfinite(limit) or not falling:
                    break
                if attempt == 24:
                    raise FitError(
                        "The risk keeps falling as the action grows, so none is best; limit it with actions=..."
                    )
                step = max(reach, float(grid[-1] - grid[0]), self._spacing)
                at = 0 if side == 0 else len(grid)
                grid.insert(at, self.grid([grid[side] + 2 * sign * step])[0])
                costs.insert(at, problem.cost(grid[side]))

    def _bisect(
        self, problem: Objective, grid: list[Any], costs: list[float], at: int, local: bool
    ) -> tuple[float, Any]:
        """Halve the gaps around a point. Unlike Brent's method this copes with jumps and barriers.

        It goes on until rounding hides the slope, so that two searches that end at one wall give one action.
        A ``local`` search stops once the cost nearby differs by a small share of what it did at first.
        """
        left, best, right = ((costs[i], grid[i]) for i in (max(at - 1, 0), at, min(at + 1, len(grid) - 1)))
        first_rise = min(left[0], right[0]) - best[0]
        slight = _LOCAL_PRECISION * first_rise if local and np.isfinite(first_rise) else 0.0
        for _ in range(_MOST_BISECTIONS):
            middles = self.grid([(left[1] + best[1]) / 2, (best[1] + right[1]) / 2])
            trials = [action for action in middles if left[1] < action < right[1] and action != best[1]]
            if not trials or max(left[0], right[0]) - best[0] <= slight + 1e-15 * abs(best[0]):
                break
            for action in trials:
                if not left[1] < action < right[1]:
                    continue
                trial = problem.cost(action), action
                if trial[0] < best[0]:
                    left, best, right = (left, trial, best) if action < best[1] else (best, trial, right)
                elif action < best[1]:
                    left = trial
                else:
                    right = trial
        return best

    def rivals(self, problem: Objective, optima: list[Any], chosen: Any) -> list[Any]:
        """Actions at every distance from the best, from its Monte Carlo error to beyond the most extreme draw's."""
        best = optima[0]
        typical, reach = _informed_distances(problem, best)
        shortest = typical / np.sqrt(len(problem.quantity))
        count = np.log(3 * reach / shortest) / np.log(_STEP_RATIO)
        steps = np.append(np.geomspace(shortest, 3 * reach, int(np.clip(count, 8, 60))), self._spacing)
        return self.grid(np.concatenate([optima, points_between(best, chosen), best + steps, best - steps]))

    def rivals_around(self, leader: Any, rivals: list[Any]) -> list[Any]:
        line = np.unique(rivals)
        at = int(np.searchsorted(line, leader))
        sides = np.array([line[max(at - 1, 0)], line[min(at + 1, len(line) - 1)]])
        return [rival for rival in self.grid((sides + leader) / 2) if rival not in line]

    def order(self, rivals: list[Any]) -> Array:
        return np.argsort(rivals)

    def extends_beyond(self, action: Any, rivals: list[Any]) -> bool:
        return bool((action == max(rivals) and np.isinf(self.high)) or (action == min(rivals) and np.isinf(self.low)))

    def least_losses(self, problem: Objective, best: Any) -> Array:
        """Try a grid on all draws, then a finer one on the draws that prefer each of its points."""
        if problem.estimates and not problem.constraints:
            return self._least_for_estimate(problem)
        typical, reach = _informed_distances(problem, best)
        edge = np.arcsinh(1.5 * reach / typical)
        grid = self.grid(np.append(best + typical * np.sinh(np.linspace(-edge, edge, 41)), best))
        least, taken = least_among(problem, grid, problem.quantity, problem.losses(best))
        taken[taken < 0] = np.argmin(np.abs(np.subtract(grid, best)))
        for at in np.unique(taken):
            rows = np.flatnonzero(taken == at)
            finer = self.grid(np.linspace(grid[max(at - 1, 0)], grid[min(at + 1, len(grid) - 1)], 25))
            least[rows] = least_among(problem, finer, problem.quantity[rows], least[rows])[0]
        return least

    def _least_for_estimate(self, problem: Objective) -> Array:
        return problem.losses(self.nearest(problem.quantity))

    def probes(self, problem: Objective, best: Any) -> list[Any]:
        return self.grid(np.append(_quantiles(problem, 9), best + np.array([-1e9, -1, 1, 1e9])))

    def at_edge(self, action: Any) -> bool:
        return action in (self.low, self.high)

    def risk_curve(self, problem: Objective, best: Any, chosen: Any, rival: Any, points: int) -> RiskCurve:
        if problem.estimates:
            spread = float(np.sqrt(np.cov(problem.quantity, aweights=problem.weights, ddof=0)))
        else:
            spread = abs(rival - best)
        margin = 0.8 * (max(abs(chosen - best), spread) or 1)
        line = np.linspace(min(chosen, best) - margin, max(chosen, best) + margin, points)
        actions = self.grid(np.append(line, [chosen, best]))
        return RiskCurve("line", actions, [float(action) for action in actions], float(chosen), float(best))


@dataclass(frozen=True)
class Integers(Interval):
    """Any whole number from ``low`` to ``high``.

    Parameters
    ----------
    low, high
        The ends, both included. Either may be infinite, as both are by default.
    """

    continuous = False
    _spacing = 1.0

    def nearest(self, point: Any) -> Array:
        return np.asarray(np.clip(np.round(point), np.ceil(self.low), np.floor(self.high)))

    def grid(self, points: Any) -> list[Any]:
        return [int(point) for point in super().grid(points)]

    def restrict(self, problem: Objective, free: Any) -> Any:
        around = self.grid([np.floor(free), np.ceil(free)])
        return around[0] if len(around) == 1 else min(around, key=problem.risk_of)

    def _least_for_estimate(self, problem: Objective) -> Array:
        below, above = (problem.losses(self.nearest(whole(problem.quantity))) for whole in (np.floor, np.ceil))
        return np.minimum(below, above)


def _quantiles(problem: Objective, count: int) -> Array:
    """Evenly spaced quantiles of the quantity, its extremes included: where a good action is likely to be."""
    values = problem.quantity.ravel()
    values = np.append(values[:: max(1, len(values) // 4096)], [values.min(), values.max()])
    return np.quantile(values, np.linspace(0, 1, count))


def _informed_distances(problem: Objective, best: float) -> tuple[float, float]:
    """How far from ``best`` the action would move on knowing a typical draw, and the most extreme."""
    quantity = problem.quantity
    key = quantity if quantity.ndim == 1 else quantity.reshape(len(quantity), -1).sum(axis=1)
    stride = max(1, len(key) // 1024)
    order = np.argsort(key[::stride]) * stride
    rows = [*order[[len(order) // 4, len(order) // 2, 3 * len(order) // 4]], key.argmin(), key.argmax()]
    if problem.estimates:
        moves = np.abs(key[rows] - best)
    else:
        rows.append(problem.losses(best).argmax())
        moves = np.abs([problem.informed_action(int(row), best) - best for row in rows])
    reach = float(moves.max()) or abs(best) or 1.0
    return float(np.median(moves[:3])) or reach, reach
