"""Which metric a decision depends on, and how large it may be before it costs the tolerance."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from vbdecide.core.estimate import Estimate
from vbdecide.core.sample import Sample
from vbdecide.core.types import Array
from vbdecide.decisions.problem import DecisionProblem
from vbdecide.decisions.risks import CVaR, Mean
from vbdecide.regret.findings import Finding
from vbdecide.regret.tails import losses_beyond

USUAL_LEVEL = 0.95
_LEVELS = np.concatenate([[0.001, 0.01, 0.04], np.linspace(0.1, 0.9, 9), [0.96, 0.99, 0.999]])
_LOWER, _CENTRE, _UPPER = slice(4), slice(3, -3), slice(-4, None)


@dataclass(frozen=True)
class Decisive:
    """The metrics that a decision may depend on, of which the largest does, and the level of its tail."""

    metrics: tuple[str, ...]
    level: float = USUAL_LEVEL


def decisive(problem: DecisionProblem, sample: Sample, action: Any, other: Any) -> Decisive:
    """What the choice between two actions depends on. ``sample`` is the reference's, of what the metrics compare."""
    loss, risk, scalar = problem.loss, problem.risk, problem.quantity.ndim == 1
    if not isinstance(risk, Mean):
        depth = max(risk.level, 0.5) if isinstance(risk, CVaR) else USUAL_LEVEL
        losses = sample.with_values(problem.losses(other, sample.values)) if scalar else sample
        # The tail that matters is the one that adds most to the loss's own tail.
        excess = losses.weights * np.maximum(losses.values - losses.quantile(depth), 0)
        return Decisive(("loss_cvar_gap",), depth if excess @ np.sign(sample.values - sample.mean) >= 0 else 1 - depth)
    if not scalar:
        # The metrics then compare the difference in loss, whose mean is the regret.
        return Decisive(("mean_error",))
    if getattr(loss, "cutoff", None) is not None:
        return Decisive(("cutoff_gap",))
    if (level := loss.tail_level) is None:
        return _from_shape(problem, sample, action, other)
    if np.ndim(action):
        return Decisive(("var_gap_upper", "var_gap_lower"), level)
    if level == 0.5:
        return Decisive(("median_gap",))
    return Decisive(("var_gap_upper" if level > 0.5 else "var_gap_lower",), level)


def _from_shape(problem: DecisionProblem, sample: Sample, action: Any, other: Any) -> Decisive:
    """Regret is the mean of the difference in loss, so the shape of that difference says which metric controls it."""
    points = sample.quantile(_LEVELS)
    difference = problem.losses(action, points) - problem.losses(other, points)
    if not np.isfinite(difference).all() or np.ptp(points) == 0:
        return Decisive(("wasserstein1",))
    line = np.interp(points, points[[0, -1]], difference[[0, -1]])
    if np.ptp(difference) > 0 and len(np.unique(points)) > 2 and np.ptp(difference - line) <= 0.01 * np.ptp(difference):
        return Decisive(("mean_error",))
    if _is_bounded(problem, points, action) and _is_bounded(problem, points, other):
        return Decisive(("total_variation",))
    lower, centre, upper = (
        np.abs(np.diff(difference[part])).sum() / (np.ptp(points[part]) or np.inf) for part in (_LOWER, _CENTRE, _UPPER)
    )
    if max(lower, upper) > 2 * centre:
        return Decisive(("tail_gap",), USUAL_LEVEL if upper >= lower else 1 - USUAL_LEVEL)
    return Decisive(("wasserstein1",))


def _is_bounded(problem: DecisionProblem, points: Array, action: Any) -> bool:
    """Whether the loss has stopped growing a hundred ranges beyond the draws."""
    if problem.loss.states(points) is not None:
        return True
    near, far = (
        losses_beyond(problem, action, points[[0, -1]] + np.ptp(points) * np.array([-reach, reach]))
        for reach in (1e2, 1e4)
    )
    defined = ~np.isnan(far + near)
    if not defined.any() or np.isinf(far[defined]).any():
        return False
    return bool(np.abs(far - near)[defined].max() <= 0.01 * np.ptp([*near[defined], *problem.losses(action, points)]))


def held_to_tolerance(metric: Estimate, finding: Finding, *, smooth: bool) -> Estimate:
    """The decisive metric, judged against the size at which it costs the tolerance if that is the smaller.

    The usual thresholds suit the default tolerance on a normal posterior. Regret grows with the square of the
    metric around a ``smooth`` optimum, and in proportion to it between separate actions.
    """
    regret, tolerance = finding.regret, finding.tolerance
    if not regret.exceeds(tolerance) or metric.threshold is None:
        return metric
    costly = abs(metric.value) * (tolerance.value / regret.value) ** (0.5 if smooth else 1)
    return metric.judged(min(metric.threshold, costly))
