"""The few hundred numbers from which a report is drawn, so that a saved report can still be plotted."""

from typing import Any

import numpy as np

from vbdecide.core.sample import Sample
from vbdecide.evaluation.sequential import Settled

QUANTILES = 400


def curves(settled: Settled, samples: list[Sample]) -> dict[str, Any]:
    """Quantiles of the decision quantity and the risk of some actions, on both sides, for the worst unit."""
    at = settled.verdicts.worst_unit
    finding, truth = settled.findings.units[at], settled.truth.problems[at]
    points = 41 if settled.truth.repeats == 1 else 15
    curve = truth.actions.risk_curve(truth, finding.best, finding.action, finding.rival, points)
    levels = (np.arange(QUANTILES) + 0.5) / QUANTILES
    return {
        "approximation_quantiles": samples[0].quantile(levels).tolist(),
        "reference_quantiles": samples[1].quantile(levels).tolist(),
        "axis": curve.axis,
        "actions": curve.positions,
        "options": curve.actions,
        "action_at": curve.chosen_at,
        "best_at": curve.best_at,
        "approximation_risk": [settled.approx.problems[at].risk_of(option) for option in curve.actions],
        "reference_risk": [truth.risk_of(option) for option in curve.actions],
    }
