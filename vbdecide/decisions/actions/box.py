"""Actions that are a vector with limits on each element."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from vbdecide.core.errors import InputError
from vbdecide.core.types import Array
from vbdecide.decisions.actions.base import ActionSet, Objective, RiskCurve, points_between
from vbdecide.decisions.actions.search import minimise
from vbdecide.decisions.actions.search.polytope import Polytope
from vbdecide.decisions.actions.search.scale import Scale

if TYPE_CHECKING:
    from scipy.optimize import LinearConstraint

Constraints: TypeAlias = "LinearConstraint | Iterable[LinearConstraint]"

#: Each step of SLSQP takes a time that grows with the cube of the number of elements.
MOST_ELEMENTS = 2000
#: How near a search comes to an optimum at a wall, in lengths of the decision's scale.
_RESOLUTION = 1e-3


class Box(ActionSet):
    """A vector with each element between its own finite limits.

    Parameters
    ----------
    low, high
        The limits, one for each element. One of the two may be a single number.
    constraints
        One or more ``scipy.optimize.LinearConstraint`` that the vector must meet too.

    Examples
    --------
    Two doses of at most 10 each and 12 together:

    >>> from scipy.optimize import LinearConstraint
    >>> Box([0, 0], [10, 10], LinearConstraint([1, 1], ub=12)).nearest([10, 10]).round(6)
    array([6., 6.])
    """

    continuous = True

    def __init__(self, low: ArrayLike, high: ArrayLike, constraints: Constraints = ()) -> None:
        lows, highs = as_limits("A Box", low, high)
        if not (np.isfinite(highs - lows).all() and (lows < highs).all()):
            raise InputError(f"A Box needs finite limits with low below high, but got {low!r} and {high!r}.")
        self.region = polytope(lows, highs, None, as_constraints(constraints))

    def __repr__(self) -> str:
        return f"Box({self.low.tolist()}, {self.high.tolist()}{self._constraints_text})"

    @property
    def _constraints_text(self) -> str:
        count = len(self.region.matrix)
        return f", {count} linear constraint{'s' * (count > 1)}" if count else ""

    @property
    def low(self) -> Array:
        """The lower limit of each element."""
        return self.region.low

    @property
    def high(self) -> Array:
        """The upper limit of each element."""
        return self.region.high

    @property
    def shape(self) -> tuple[int, ...]:
        return self.low.shape

    def nearest(self, point: Any) -> Array:
        return self.region.nearest(np.asarray(point, dtype=float))

    def _searched(self, problem: Objective) -> Polytope:
        """Where a loss's own actions are values of one quantity, such as an interval's ends, its range bounds them."""
        if not problem.own_actions or problem.quantity.ndim > 1:
            return self.region
        low, high, reach = problem.quantity.min(), problem.quantity.max(), np.ptp(problem.quantity) or 1.0
        return replace(self.region, low=np.maximum(self.low, low - reach), high=np.minimum(self.high, high + reach))

    def restrict(self, problem: Objective, free: Any) -> Any:
        return self.nearest(free) if problem.estimates and self.region.is_box else super().restrict(problem, free)

    def minimise(self, problem: Objective, start: Any = None, *, local: bool = False) -> list[Any]:
        region = self._searched(problem)
        start = None if start is None else region.nearest(start)
        return [minimise.local_optimum(problem, region, start)] if local else minimise.optima(problem, region, start)

    def rivals(self, problem: Objective, optima: list[Any], chosen: Any) -> list[Any]:
        """The optima, the way to the chosen action, and a short and a long move of each element."""
        best, region = optima[0], self._searched(problem)
        lengths = Scale.at(problem, region, best).lengths
        moves = [move for size in (0.1 * lengths, 2 * lengths) for move in np.diag(size)[region.free]]
        points = [*points_between(best, chosen), *(best + sign * move for move in moves for sign in (1, -1))]
        rivals = [*optima, *(region.snapped(region.nearest(point, lengths), lengths) for point in points)]
        return list({rival.tobytes(): rival for rival in rivals}.values())

    def resolution(self, problem: Objective, action: Any) -> Array | None:
        """Only at a wall does a small error in the action cost more than its square."""
        scale = Scale.at(problem, self._searched(problem), action)
        return _RESOLUTION * np.minimum(scale.lengths, np.abs(action).max()) if scale.walled else None

    def changes(self, one: Any, other: Any) -> int:
        return int(np.count_nonzero(one != other))

    def least_losses(self, problem: Objective, best: Any) -> Array | None:
        if problem.estimates and not problem.constraints and self.region.is_box:
            return problem.losses(self.nearest(problem.quantity))
        return None

    def informed_losses(self, problem: Objective, best: Any, fewest: int) -> Iterator[float]:
        return minimise.informed_losses(problem, self._searched(problem), best, fewest)

    def probes(self, problem: Objective, best: Any) -> Iterable[Any]:
        moves = np.diag(self.region.span)[self.region.free]
        return (self.nearest(best + share * move) for move in moves for share in (-1, -0.1, 0.1, 1))

    def risk_curve(self, problem: Objective, best: Any, chosen: Any, rival: Any, points: int) -> RiskCurve:
        shares = np.linspace(0, 1, 11).tolist()
        return RiskCurve("path", [best + share * (chosen - best) for share in shares], shares, 1.0, 0.0)


def as_limits(kind: str, low: ArrayLike, high: ArrayLike) -> tuple[Array, Array]:
    """Lower and upper limits as two vectors of one length."""
    labels = [list(limit.keys()) for limit in (low, high) if hasattr(limit, "keys")]
    if len(labels) == 2 and labels[0] != labels[1]:
        raise InputError(f"{kind} got lower and upper limits with different labels; put both in the loss's order.")
    try:
        lows, highs = np.broadcast_arrays(*(np.array(limit, dtype=float, ndmin=1) for limit in (low, high)))
    except (TypeError, ValueError):
        raise InputError(f"{kind} needs limits that are numbers, or two lists of numbers of the same length.") from None
    if lows.ndim > 1 or not 0 < lows.size <= MOST_ELEMENTS:
        raise InputError(f"{kind} needs flat lists of 1 to {MOST_ELEMENTS:,} limits, but got shape {lows.shape}.")
    return lows.copy(), highs.copy()


def as_constraints(given: Constraints) -> list["LinearConstraint"]:
    """A list of SciPy's linear constraints, from one or several."""
    if isinstance(given, tuple) and not given:
        return []
    from scipy.optimize import LinearConstraint

    constraints = list(given) if isinstance(given, Iterable) else [given]
    if not all(isinstance(constraint, LinearConstraint) for constraint in constraints):
        raise InputError(
            f"constraints must be scipy.optimize.LinearConstraint objects, but got {given!r}. "
            "A limit on a probability is a vb.ChanceConstraint, and belongs to the Decision."
        )
    return constraints


def polytope(low: Array, high: Array, total: float | None, constraints: list["LinearConstraint"]) -> Polytope:
    """The region that the limits describe. Raises if they contradict each other."""
    from scipy import sparse

    matrices = [c.A.toarray() if sparse.issparse(c.A) else c.A for c in constraints]
    if wrong := [matrix.shape[1] for matrix in matrices if matrix.shape[1] != len(low)]:
        raise InputError(f"A linear constraint has {wrong[0]} columns for {len(low)} elements; give one for each.")
    matrix = np.vstack([np.empty((0, len(low))), *matrices])
    lower, upper = (np.concatenate([[], *(getattr(c, side) for c in constraints)]) for side in ("lb", "ub"))
    if not (np.isfinite(matrix).all() and matrix.any(axis=1).all() and (lower <= upper).all()):
        raise InputError("Each linear constraint needs finite coefficients, not all zero, and lb at most ub.")
    region = Polytope(low, high, total, matrix, lower, upper)
    if constraints and not region.meets_constraints(region.nearest(low + region.span / 2), rounding=1e-9):
        raise InputError("No action meets both the limits and the linear constraints; loosen one of them.")
    return region
