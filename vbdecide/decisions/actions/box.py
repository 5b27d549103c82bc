"""Actions that are a vector with limits on each element, and the search among them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vbdecide.core.errors import FitError, InputError
from vbdecide.core.types import Array
from vbdecide.decisions.actions.base import ActionSet, Objective, RiskCurve, points_between, require_allowed

Cost = Callable[[Any], float]
Slack = Callable[[Array], Array] | None

_MOST_SWEEPS = 300
_MOST_NARROWINGS = 40
_UNSETTLED = "The search for the best action did not settle; smooth the loss, or list candidate actions."


class Box(ActionSet):
    """A vector with each element between its own finite limits.

    Parameters
    ----------
    low, high
        The limits, one for each element. One of the two may be a single number.
    """

    continuous = True
    #: Whether the elements add up to one.
    shares = False

    def __init__(self, low: ArrayLike, high: ArrayLike) -> None:
        self.low, self.high = (np.array(limit, dtype=float, ndmin=1) for limit in (low, high))
        if self.low.ndim > 1 or self.high.ndim > 1 or len({1, self.low.size, self.high.size}) > 2:
            raise InputError("A Box needs two lists of limits of the same length.")
        self.low, self.high = np.broadcast_arrays(self.low, self.high)
        if not (np.isfinite(self.high - self.low).all() and (self.low < self.high).all()):
            raise InputError(f"A Box needs finite limits with low below high, but got {low!r} and {high!r}.")

    def __repr__(self) -> str:
        return f"Box({self.low.tolist()}, {self.high.tolist()})"

    @property
    def shape(self) -> tuple[int, ...]:
        return self.low.shape

    def nearest(self, point: Array) -> Array:
        return np.clip(point, self.low, self.high)

    def scatter(self, uniforms: Array) -> Array:
        """Points spread over the set, from uniform numbers."""
        return self.low + uniforms * (self.high - self.low)

    def restrict(self, problem: Objective, free: Any) -> Any:
        return self.nearest(free) if problem.estimates and not self.shares else super().restrict(problem, free)

    def minimise(self, problem: Objective, start: Any = None, *, local: bool = False) -> list[Any]:
        box = self
        if problem.own_actions and problem.quantity.ndim == 1:
            low, high, reach = problem.quantity.min(), problem.quantity.max(), np.ptp(problem.quantity) or 1.0
            box = Box(np.full(self.shape, low - reach), high + reach)
        slack = problem.slack if problem.constraints else None
        starts = [] if start is None else [start]
        return _search(problem.cost, problem.risk_of, slack, problem.negligible, box, starts, wide=not local)

    def rivals(self, problem: Objective, optima: list[Any], chosen: Any) -> list[Any]:
        best, span = optima[0], self.high - self.low
        if problem.own_actions and problem.quantity.ndim == 1:
            span = np.full(len(span), np.ptp(problem.quantity))
        moves = [best + share * move for move in np.diag(span) for share in (-0.2, -0.01, 0.01, 0.2)]
        return [*optima, *(self.nearest(point) for point in (*points_between(best, chosen), *moves))]

    def least_losses(self, problem: Objective, best: Any) -> Array | None:
        if problem.estimates and not problem.constraints and not self.shares:
            return problem.losses(self.nearest(problem.quantity))
        return None

    def probes(self, problem: Objective, best: Any) -> list[Any]:
        moves = np.diag(self.high - self.low)
        return [self.nearest(best + share * move) for move in moves for share in (-1, -0.1, 0.1, 1)]

    def risk_curve(self, problem: Objective, best: Any, chosen: Any, rival: Any, points: int) -> RiskCurve:
        shares = np.linspace(0, 1, 11).tolist()
        return RiskCurve("path", [best + share * (chosen - best) for share in shares], shares, 1.0, 0.0)


def _search(
    cost: Cost, risk: Cost, slack: Slack, negligible: Cost, actions: Box, starts: Sequence[Array], wide: bool
) -> list[Array]:
    """Local optima in a box or simplex, best first.

    ``risk`` is the cost without its barrier, and ``slack`` is negative where a constraint is broken.
    ``negligible`` says what change in cost does not matter near an action. A ``wide`` search
    also starts from the best of many scattered points.
    """
    size, span = len(actions.low), actions.high - actions.low
    if wide:
        # The scatter is part of the method, not a random sample, so its seed is fixed.
        noise = np.random.default_rng(0).random((min(32 * size, 256), size))
        scatter = actions.scatter(noise)
        points = [actions.nearest(point) for point in (actions.low + span / 2, *scatter)]
        starts = [*starts, *sorted(points, key=lambda point: (cost(point), slack and -slack(point).min()))[:3]]

    def settle(start: Array) -> tuple[float, Array]:
        value, point = _poll(cost, actions, _descend(cost, risk, slack, actions, start), wide)
        if actions.shares or np.isinf(value):
            return value, point
        # Those steps are shares of the box, which may be far wider than anything that the decision turns on.
        for _ in range(_MOST_NARROWINGS):
            least = negligible(point) or 1e-6 * abs(risk(start) - value)
            if (box := _narrowed(cost, actions, point, value, least + 1e-13 * abs(value))) is None:
                return value, point
            before, (value, point) = value, _poll(cost, box, _descend(cost, risk, slack, box, point), wide=False)
            if before - value <= least:
                return value, point
        raise FitError(_UNSETTLED)

    found = [settle(start) for start in starts]
    require_allowed([value for value, _ in found])
    return [action for _, action in sorted(found, key=lambda pair: pair[0])]


def _narrowed(cost: Cost, actions: Box, point: Array, value: float, least: float) -> Box | None:
    """A box around ``point`` on the scale at which the cost varies; None if the search was fine enough."""
    span, coarse = actions.high - actions.low, False
    steps = 1e-4 * span
    for axis, unit in enumerate(np.eye(len(span))):
        while steps[axis] > 1e-15 * abs(point[axis]) + 1e-40 * span[axis]:
            changes = np.array([cost(actions.nearest(point + sign * steps * unit)) - value for sign in (1, -1)])
            coarse |= bool(changes.min() < -least)
            if changes.min() < -least or np.abs(changes[np.isfinite(changes)]).max(initial=0) <= least:
                break
            steps[axis] /= 10
    if not coarse and (steps > 1e-7 * span).all():
        return None
    return Box(actions.nearest(point - 1e3 * steps), actions.nearest(point + 1e3 * steps))


def _descend(cost: Cost, risk: Cost, slack: Slack, actions: Box, start: Array) -> Array:
    from scipy.optimize import minimize

    span, level = actions.high - actions.low, risk(start)

    def place(unit: Array) -> Array:
        return actions.nearest(actions.low + unit * span)

    origin = (start - actions.low) / span
    scale = max(abs(risk(place(origin + step)) - level) for step in (0.05, -0.05, 0.05 * np.eye(1, len(span))[0])) or 1
    constraints: list[dict[str, Any]] = []
    if actions.shares:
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
    raise FitError(_UNSETTLED)
