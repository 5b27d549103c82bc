"""Upper bounds on regret, each through one metric.

With d = loss(., action) - loss(., best), the approximation expects d to be at most zero, so regret is at
most the gap between the two expectations of d. That gap is at most Lip(d) W1, and at most range(d) TV.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from vbdecide.core.estimate import Estimate
from vbdecide.core.types import Array
from vbdecide.decisions.losses import Squared
from vbdecide.decisions.problem import DecisionProblem
from vbdecide.decisions.risks import Mean
from vbdecide.regret.tails import losses_beyond


@dataclass(frozen=True)
class Bound:
    """Regret is at most ``value``, which has the interval ``low`` to ``high``.

    ``slack`` is the bound minus the regret. ``constant`` multiplies the metric.
    """

    metric: str
    value: float
    low: float
    high: float
    slack: float
    constant: float
    constant_is_estimated: bool
    formula: str
    kind: str = "upper_bound"


def mean_bounds(
    approx: DecisionProblem,
    reference: DecisionProblem,
    action: Any,
    best: Any,
    metrics: Mapping[str, Estimate],
    regret: float,
) -> dict[str, Bound]:
    """The bounds for the mean risk. For a vector quantity, ``metrics`` are those of d itself."""
    if not isinstance(reference.risk, Mean) or reference.constraints:
        return {}
    differences = [side.losses(action) - side.losses(best) for side in (reference, approx)]
    gap = float(reference.weights @ differences[0] - approx.weights @ differences[1])
    summed = reference.quantity.ndim > 1 and reference.loss.estimates
    known = None if summed else reference.loss.constants(action, best)
    if reference.quantity.ndim > 1:
        lipschitz, span = 1.0, (np.inf if known is None else known[1])
    else:
        lipschitz, span = known or _estimate_constants(reference, approx.quantity, action, best)
    estimated = known is None and reference.quantity.ndim == 1

    def bound(metric: str, constant: float, formula: str, power: int = 1, floor: float = gap) -> Bound:
        found = metrics[metric]
        # A smoothed or debiased distance can fall below what this one function already proves of it.
        value, high = (
            max(constant * end**power, floor, regret) for end in (found.value, found.high if constant else 0)
        )
        return Bound(metric, value, constant * found.low**power, high, value - regret, constant, estimated, formula)

    bounds = {}
    if np.isfinite(lipschitz):
        bounds["wasserstein1"] = bound("wasserstein1", float(lipschitz), "Lipschitz constant x W1")
    if isinstance(reference.loss, Squared) and reference.own_actions:
        bounds["wasserstein1_squared"] = bound("wasserstein1", 1.0, "W1 squared", power=2, floor=0.0)
    if np.isfinite(span):
        bounds["total_variation"] = bound("total_variation", float(span), "range x TV")
    return {name: found for name, found in bounds.items() if metrics[found.metric].kind != "lower_bound"}


def cvar_bound(at_action: Estimate, at_best: Estimate, regret: float) -> Bound:
    """The bound for the CVaR risk, from the gaps in the loss's CVaR at the two actions."""
    gaps = (at_action, at_best)
    value = max(sum(abs(gap.value) for gap in gaps), regret)
    low = sum(max(gap.low, -gap.high, 0.0) for gap in gaps)
    high = max(sum(max(gap.high, -gap.low) for gap in gaps), value)
    return Bound("tail_gap", value, low, high, value - regret, 1.0, False, "CVaR gaps of the loss at both actions")


def _estimate_constants(problem: DecisionProblem, others: Array, action: Any, best: Any) -> tuple[float, float]:
    """The Lipschitz constant and range of d, from a grid over both sets of draws and points far beyond."""

    def difference(values: Array) -> Array:
        with np.errstate(invalid="ignore"):
            return losses_beyond(problem, action, values) - losses_beyond(problem, best, values)

    seen = np.unique(np.concatenate([problem.quantity[:: max(1, len(others) // 50_000)], others[:50_000]]))
    reach = float(np.ptp(seen)) or 1.0
    grid = np.concatenate([seen[0] - reach * np.array([1e3, 1e2, 1]), seen, seen[-1] + reach * np.array([1, 1e2, 1e3])])
    grid = grid[np.append(True, np.diff(grid) > 1e-4 * reach / len(seen))]
    values = difference(grid)
    grid, values = grid[~np.isnan(values)], values[~np.isnan(values)]
    if len(grid) < 5 or not np.isfinite(values).all():
        return np.inf, np.inf
    slopes = np.abs(np.diff(values) / np.diff(grid))
    span = np.ptp(values) if np.ptp(values) <= 1.01 * np.ptp(values[1:-1]) else np.inf
    steepest = int(slopes.argmax())
    finer = np.linspace(grid[steepest], grid[steepest + 1], 9)
    # A slope that grows on a finer grid is a jump, and one that grows far out has no limit.
    jumps = np.abs(np.diff(difference(finer))).max() > 0.5 * abs(values[steepest + 1] - values[steepest]) > 0
    return (np.inf if jumps or slopes.max() > 1.01 * slopes[1:-1].max() else float(slopes.max())), float(span)
