"""Sequential quadratic programming in a decision's own units, and a check that it could be trusted."""

import numpy as np

from vbdecide.core.types import Array
from vbdecide.decisions.actions.base import Objective
from vbdecide.decisions.actions.search.polytope import Polytope
from vbdecide.decisions.actions.search.scale import Scale

#: Steps of finite differences, in lengths. A coarse one averages over the kinks and jumps of single draws.
FINE_STEP, COARSE_STEP = 1e-4, 0.1
_CHECK_RADIUS, _CHECKS = 0.01, 4


class Descent:
    """One run of SLSQP (Kraft 1988) from ``start``, with finite differences of ``step`` lengths.

    It comes within a hundredth of the gain that it expects, kept between the two ``precisions`` in units of risk.

    Attributes
    ----------
    point, cost
        The best allowed action that it met. If it met none, the cost is infinite and the point is its last.
    evaluations
        How often it computed the risk or a slope of it.
    """

    def __init__(
        self,
        problem: Objective,
        region: Polytope,
        scale: Scale,
        start: Array,
        step: float,
        precisions: tuple[float, float],
    ) -> None:
        self.problem, self.region, self.scale, self.step = problem, region, scale, step
        self.point, self.cost, self.evaluations = start, problem.cost(start), 1
        self._converged = False
        self._latest = start, self._values(start)
        if np.isfinite(self._latest[1]).all():
            self._linear = (*self._latest, self._gradients(*self._latest))
            self._run(start, precisions)

    def _values(self, point: Array) -> Array:
        """The risk, then each chance constraint's slack, smoothed."""
        self.evaluations += 1
        smoothed = [
            c.smooth_slack(self.problem.quantity, self.problem.weights, point) for c in self.problem.constraints
        ]
        return np.array([self.problem.risk_of(point), *smoothed])

    def _gradients(self, point: Array, values: Array) -> Array:
        """The gradient of each of the values, as columns. No step leaves the bounds or changes the total."""
        if not self.problem.constraints and (known := self.problem.gradient(point, self.step)) is not None:
            self.evaluations += len(point)
            return known[:, None]
        directions, slopes = self.region.directions(point), []
        low, high, lengths = self.region.low, self.region.high, self.scale.lengths
        # The shorter of the two lengths in an exchange sets its step.
        steps = self.step * np.where(directions.vectors != 0, lengths, np.inf).min(axis=1)
        for vector, step, ahead, behind in zip(
            directions.vectors, steps, directions.ahead, directions.behind, strict=True
        ):
            # A fine difference is one-sided, and a coarse one central, as far as bounds and walls allow.
            ends = [(0.0, values)]
            for distance in min(step, ahead), -min(step, behind):
                if distance and (self.step > FINE_STEP or len(ends) == 1):
                    moved = self._values(np.minimum(np.maximum(point + distance * vector, low), high))
                    if np.isfinite(moved[0]):
                        ends.append((distance, moved))
            if len(ends) == 1:
                slopes.append(np.zeros(len(values)))
            else:
                (one, at_one), (other, at_other) = ends[-2:]
                slopes.append((at_one - at_other) / (one - other))
        return directions.gradient(np.array(slopes))

    def _run(self, start: Array, precisions: tuple[float, float]) -> None:
        from scipy.optimize import minimize

        problem, region, free = self.problem, self.region, self.region.free
        _, (level, *_), first = self._linear
        lengths = self.scale.lengths
        # Far from the optimum, stretch the units so that the first Newton step has a length of one.
        newton = region.nearest(start - first[:, 0] * lengths / self.scale.risk * lengths, lengths) - start
        stretch = max(1.0, float(np.abs(newton[free] / lengths[free]).max()))
        units, risk_unit = stretch * lengths[free], stretch**2 * self.scale.risk
        expected = -float(first[:, 0] @ newton) / self.scale.risk / 2
        accuracy = max(float(np.clip(expected / 100, *precisions)) / stretch**2, 1e-13)

        def place(scaled: Array) -> Array:
            point = start.copy()
            point[free] += scaled * units
            return region.nearest(point, lengths)

        def values(point: Array) -> Array:
            if not np.array_equal(point, self._latest[0]):
                self._latest = point, self._values(point)
                self._keep(*self._latest)
            return self._latest[1]

        def risk(scaled: Array) -> float:
            return float(min((values(place(scaled))[0] - level) / risk_unit, 1e30))

        def gradients(scaled: Array) -> Array:
            point = place(scaled)
            if not np.array_equal(point, self._linear[0]):
                if not np.isfinite(at := values(point)).all():
                    return np.zeros((len(first.T), len(free)))
                self._linear = point, at, self._gradients(point, at)
            return np.asarray(self._linear[2][free].T * units)

        constraints = _linear_constraints(region, start, units)
        if problem.constraints:
            # The true slack decides what is allowed, and the smoothed one gives its gradient.
            norms = np.linalg.norm(first[free, 1:].T * units, axis=1) + 1e-300
            constraints.append(
                {
                    "type": "ineq",
                    "fun": lambda scaled: np.clip(problem.slack(place(scaled)) / norms, -1e30, 1e30),
                    "jac": lambda scaled: gradients(scaled)[1:] / norms[:, None],
                }
            )
        result = minimize(
            risk,
            np.zeros(len(free)),
            jac=lambda scaled: gradients(scaled)[0] / risk_unit,
            method="SLSQP",
            bounds=np.transpose([(region.low - start)[free] / units, (region.high - start)[free] / units]),
            constraints=constraints,
            options={"ftol": accuracy, "maxiter": 60 + len(free)},
        )
        if np.isfinite(result.x).all():
            self._converged = bool(result.success)
            self._approach(place(result.x))

    def _keep(self, point: Array, values: Array) -> None:
        if values[0] < self.cost and self.problem.allows(point):
            self.point, self.cost = point, float(values[0])

    def _approach(self, end: Array) -> None:
        """SLSQP ends a little to either side of a chance constraint: step inside it, and bisect back."""
        problem, lengths = self.problem, self.scale.lengths
        if problem.allows(end):
            return
        normals = self._linear[2][:, 1:] * lengths[:, None]
        inward = lengths * (normals / (np.linalg.norm(normals, axis=0) + 1e-300) @ (problem.slack(end) < 0))
        trials = (self.region.nearest(end + 4.0**power * inward, lengths) for power in range(-9, 2))
        inside = next(filter(problem.allows, trials), self.point)
        for _ in range(12):
            middle = (inside + end) / 2
            inside, end = (middle, end) if problem.allows(middle) else (inside, middle)
        if (cost := problem.cost(inside)) <= self.cost:
            self.point, self.cost = inside, cost

    def is_optimum(self, rng: np.random.Generator) -> bool:
        """Whether SLSQP converged, and nearby points show the smooth functions that it assumes.

        At a wall, a jump or a kink SLSQP reports success although it has only stalled.
        """
        if not self._converged or np.isinf(self.cost):
            return False
        (centre, values, gradients), lengths = self._linear, self.scale.lengths
        worth = self.scale.risk * self.region.dimension
        moves = _CHECK_RADIUS * lengths * rng.standard_normal((_CHECKS, len(centre)))
        points = [self.region.nearest(centre + move, lengths) for move in (*moves, *-moves)]
        changes = np.array([self._values(point) for point in points]) - values
        errors = np.abs(changes - (points - centre) @ gradients).max(axis=0)
        lower = values[0] + changes[:, 0] < self.cost - 1e-4 * worth - self.scale.noise * self.scale.risk
        # Unit curvature alone gives an error of radius^2 / 2 for each direction; forty times that is allowed.
        return bool(
            errors[0] <= 20 * _CHECK_RADIUS**2 * worth
            and (errors[1:] <= 0.2 * np.abs(changes[:, 1:]).max(axis=0)).all()
            and not any(self.problem.allows(points[at]) for at in np.flatnonzero(lower))
        )


def _linear_constraints(region: Polytope, start: Array, units: Array) -> list[dict[str, object]]:
    """The region's constraints on the scaled move from ``start``, each row of unit length."""
    from scipy.linalg import orth

    # SLSQP fails on equalities that repeat each other, so it gets an orthonormal basis of them.
    equal = region.equalities[0][:, region.free] * units
    equal = orth((equal / (np.linalg.norm(equal, axis=1, keepdims=True) + 1e-300)).T).T if len(equal) else equal
    rows, limits = region.inequalities
    scaled = rows[:, region.free] * units
    norms = np.linalg.norm(scaled, axis=1) + 1e-300
    scaled, slack = scaled / norms[:, None], np.minimum(np.maximum(rows @ start - limits, 0) / norms, 1e30)
    kinds = ("eq", equal, 0.0), ("ineq", scaled, slack)
    return [
        {"type": kind, "fun": lambda u, a=matrix, b=offset: a @ u + b, "jac": lambda u, a=matrix: a}
        for kind, matrix, offset in kinds
        if len(matrix)
    ]
