"""Regret and EVPI for many units at once, where the loss can name the rivals of every column in one call."""

from typing import Any

import numpy as np

from vbdecide.core.estimate import Estimate
from vbdecide.core.sample import Sample, unseen_count
from vbdecide.core.types import Array
from vbdecide.decisions.problem import DecisionProblem
from vbdecide.decisions.risks import Mean
from vbdecide.regret.decision_draws import DecisionDraws
from vbdecide.regret.interval import Regret, gain_spread, simultaneous_critical_value
from vbdecide.regret.tails import ExtremePoints, has_far_draws


def regrets_at_once(reference: DecisionDraws, actions: list[Any], alpha: float) -> dict[int, tuple[Regret, Estimate]]:
    """Regret and EVPI by the position of the unit. Units that need a search or a check of their tails are left out."""
    problems, sample = reference.problems, reference.sample
    if len(problems) == 1 or reference.simulation is not None or not _is_plain(problems[0], sample, alpha):
        return {}
    found: dict[int, tuple[Regret, Estimate]] = {}
    for batch in reference.batches():
        quantity = np.ascontiguousarray(sample.values[:, batch])
        usual = np.ptp(quantity, axis=0) > 0
        if problems[0].loss.states(quantity[:, 0]) is None:
            usual &= ~has_far_draws(quantity)
        if units := np.arange(len(problems))[batch][usual].tolist():
            chosen = np.array([actions[at] for at in units])
            results = _regrets(problems[0], sample, np.compress(usual, quantity, axis=1), chosen, alpha)
            found.update(zip(units, results, strict=True))
    return found


def _is_plain(problem: DecisionProblem, sample: Sample, alpha: float) -> bool:
    """Whether the loss's own rivals serve: its own actions and mean, on equal weights that resolve its tail."""
    level = problem.loss.tail_level or 0.5
    return (
        problem.own_actions
        and isinstance(problem.risk, Mean)
        and not problem.constraints
        and not np.ptp(sample.weights)
        and min(level, 1 - level) * sample.effective_size > unseen_count(alpha)
        and problem.loss.plausible_actions(problem.quantity[:2, None], 0.0) is not None
    )


def _regrets(
    problem: DecisionProblem, sample: Sample, quantity: Array, chosen: Array, alpha: float
) -> list[tuple[Regret, Estimate]]:
    """The limits of :func:`vbdecide.regret.interval.regret`, with a last axis for the units."""
    loss, units, critical = problem.loss, np.arange(quantity.shape[1]), sample.critical_value(alpha)
    rivals = loss.plausible_actions(quantity, critical / np.sqrt(sample.effective_size))
    assert rivals is not None
    extremes, base = ExtremePoints.of_columns(loss, quantity, sample), loss(quantity, chosen.T)
    sums = np.stack([sample.block_sums(base - loss(quantity, rival)) for rival in rivals], axis=1)
    means, residuals = sums.sum(axis=0), sample.residuals(sums)
    at_extremes = np.stack([loss(extremes.values, rival) for rival in rivals], axis=1)
    surprises = loss(extremes.values, chosen.T)[:, None] - at_extremes - means
    unseen_above = unseen_count(alpha) * extremes.unseen_effect(surprises)
    unseen_below = unseen_count(alpha) * extremes.unseen_effect(-surprises)
    above = sample.margin(residuals, critical, unseen_above)
    below = sample.margin(-residuals, simultaneous_critical_value(residuals, sample, alpha), unseen_below)

    # The chosen action is no rival of its own.
    upper = np.where((means == 0) & (above == 0), -np.inf, means + above)
    closest = upper.argmax(axis=0)
    closest_rivals = rivals[closest, ..., units]
    gains, errors = base - loss(quantity, closest_rivals.T), above[closest, units] / critical
    changes = (chosen != closest_rivals).reshape(len(units), -1).sum(axis=1)
    spreads = gain_spread(sample, gains, errors, sample.effective_size) * np.sqrt(np.maximum(changes, 1))
    values, leads = np.maximum(means[0], 0), np.maximum(-means[closest, units], 0)
    lows, highs = np.clip((means - below).max(axis=0), 0, values), np.maximum(upper.max(axis=0), values)
    best = [problem.actions.restrict(problem, action) for action in rivals[0].T]
    rival = [problem.actions.restrict(problem, action) for action in closest_rivals]
    estimates = map(Estimate, values, lows, highs)
    # Each of these losses is zero when the draw is known.
    evpis = map(Estimate, *np.maximum(sample.limits(loss(quantity, rivals[0])), 0))
    return list(zip(map(Regret, best, estimates, rival, leads, map(Estimate.exact, spreads)), evpis, strict=True))
