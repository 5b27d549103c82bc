"""The few hundred numbers from which a report is drawn, so that a saved report can still be plotted."""

from typing import Any

import numpy as np

from vbdecide.core.sample import Sample
from vbdecide.decisions.actions import Box, Choices, Interval
from vbdecide.evaluation.sequential import Settled

QUANTILES = 400
_MOST_BARS = 12


def curves(settled: Settled, samples: list[Sample]) -> dict[str, Any]:
    """Quantiles of the decision quantity and the risk of some actions, on both sides, for the worst unit.

    ``axis`` is ``"line"`` if ``actions`` are numbers, ``"path"`` if they are shares of the way from the
    best action to the chosen one, and ``"list"`` if they stand for separate choices.
    """
    at = settled.judgement.worst
    finding, truth = settled.judgement.units[at], settled.truth.problems[at]
    action, best, actions = finding.action, finding.best, truth.actions
    count = 41 if settled.truth.repeats == 1 else 15
    chosen_at: Any
    if isinstance(actions, Interval):
        reach = max(abs(action - best), float(samples[1].sd) if truth.loss.estimates else abs(finding.rival - best))
        ends = min(action, best) - 0.8 * (reach or 1), max(action, best) + 0.8 * (reach or 1)
        options = actions.grid(np.append(np.linspace(*ends, count), [action, best]))
        axis, shown, chosen_at, best_at = "line", [float(option) for option in options], float(action), float(best)
    elif isinstance(actions, Box):
        shown = np.linspace(0, 1, 11).tolist()
        options = [best + share * (action - best) for share in shown]
        axis, chosen_at, best_at = "path", 1.0, 0.0
    else:
        few = isinstance(actions, Choices) and len(actions.values) <= _MOST_BARS
        options = actions.values if isinstance(actions, Choices) and few else [best, action, finding.rival]
        options = list({str(actions.label(option)): option for option in options}.values())
        shown = list(range(len(options)))
        chosen_at, best_at = (
            next(i for i, option in enumerate(options) if actions.label(option) == actions.label(target))
            for target in (action, best)
        )
        axis = "list"
    levels = (np.arange(QUANTILES) + 0.5) / QUANTILES
    return {
        "approximation_quantiles": samples[0].quantile(levels).tolist(),
        "reference_quantiles": samples[1].quantile(levels).tolist(),
        "axis": axis,
        "actions": shown,
        "options": options,
        "action_at": chosen_at,
        "best_at": best_at,
        "approximation_risk": [settled.approx.problems[at].risk_of(option) for option in options],
        "reference_risk": [truth.risk_of(option) for option in options],
    }
