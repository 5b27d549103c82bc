"""Gather a settled verdict and its explanation into a report."""

import math
from typing import Any

import numpy as np

from vbdecide.core.compute_budget import ComputeBudget
from vbdecide.core.draws import Draws
from vbdecide.core.estimate import Estimate
from vbdecide.core.sample import Sample
from vbdecide.evaluation.report.explanation import explain
from vbdecide.evaluation.report.measure import densities, measure
from vbdecide.evaluation.report.reasons import overall_reason
from vbdecide.evaluation.report.report import Report
from vbdecide.evaluation.report.summaries import (
    Fit,
    Names,
    fit_notes,
    judged_units,
    notes_on,
    summarise_fit,
    summarise_reference,
)
from vbdecide.evaluation.sequential import Settled
from vbdecide.models.base import BaseModel
from vbdecide.models.counting import counting
from vbdecide.references.failures import Failure
from vbdecide.regret.choice import action_error, probabilities_of_being_best
from vbdecide.regret.decision_draws import DecisionDraws
from vbdecide.regret.evpi import unit_evpis

_QUANTILES = 400
_CUT_SHORT = "The time ran out, so some of the metrics and of the explanation may be missing."


def assemble(fit: Fit, settled: Settled, rng: np.random.Generator, budget: ComputeBudget) -> Report:
    """The full report on a verdict that is already decided. Once ``budget`` is spent, explanation is left out."""
    approx, posterior, findings, verdicts = settled.approx, settled.posterior, settled.findings, settled.verdicts
    total, worst, verdict = findings.total, verdicts.worst_unit, verdicts.overall
    names, summary = Names(approx), summarise_fit(fit, approx)
    model = getattr(fit, "model", None) or settled.reference.model
    model = model if model is not None and model.has_density else None
    with counting() as tally:
        measured = measure(settled, fit, model, rng, budget)
    explained = explain(settled, summary, model, measured.samples, measured.log_densities, rng, budget)
    actions = [finding.action for finding in findings.units]
    delivered, regret = _risk(posterior, actions), total.regret.value
    # A loss that states a level has a tolerance even where EVPI has no upper limit.
    has_scale = math.isfinite(total.evpi.high) or posterior.decision.loss.states_level
    units = judged_units(settled, names)
    extras = _of_choice(settled, names, budget)
    notes = [*notes_on(fit, settled), *explained.notes, *([] if budget.left else [_CUT_SHORT])]
    return Report(
        verdict=verdict,
        reason=overall_reason(settled, names.units),
        action=names.collect([unit.action for unit in units]),
        best_action=names.collect([unit.best_action for unit in units]),
        regret=total.regret,
        evpi=total.evpi,
        tolerance=total.tolerance.value,
        tolerance_interval=total.tolerance,
        share_of_evpi=regret / total.evpi.value if total.evpi.value > 0 and has_scale else None,
        share_of_risk=regret / delivered.value if delivered.value > 0 else None,
        promised_risk=_risk(approx, actions),
        delivered_risk=delivered,
        level=findings.units[worst].level,
        close_calls=len(verdicts.close_calls),
        constraints=verdicts.constraints[worst],
        metrics=measured.metrics,
        decisive_metric=measured.decisive_metric,
        bounds=measured.bounds,
        governing_metric=min(measured.bounds.values(), key=lambda b: b.value).metric if measured.bounds else None,
        attribution=explained.attribution.shares,
        repairs=explained.attribution.repairs,
        driver=explained.driver,
        cause=explained.cause,
        advice=explained.advice,
        units=tuple(units) if names.units else None,
        decision=names.summary(findings.units[worst].action, findings.units[worst].best, worst)
        | {"tail": list(measured.tail), "columns": _columns(fit, posterior, model)},
        approximation=summary,
        reference=summarise_reference(settled, tally.calls),
        notes=tuple(notes),
        curves=_curves(settled, names, measured.samples),
        **extras,
    )


def unjudged(fit: Fit, approx: DecisionDraws, failure: Failure, rng: np.random.Generator) -> Report:
    """The report when there is nothing to judge against."""
    names, actions = Names(approx), approx.best_actions()
    return Report(
        verdict="undetermined",
        reason=str(failure),
        action=names.collect([names.label(action) for action in actions]),
        promised_risk=_risk(approx, actions),
        metrics=densities(fit, None, rng),
        decision=names.summary(actions[0], None, 0),
        approximation=summarise_fit(fit, approx),
        reference={
            "method": None,
            "draws": 0,
            "effective_size": 0.0,
            "diagnostics": {},
            "failures": [],
            "skipped": [],
            "density_calls": 0,
        },
        notes=tuple(fit_notes(fit, approx)),
    )


def _of_choice(settled: Settled, names: Names, budget: ComputeBudget) -> dict[str, Any]:
    """The fields that say how sure each side is of its choice, as far as there is time for them."""
    approx, posterior, at = settled.approx, settled.posterior, settled.verdicts.worst_unit
    units, fields = settled.findings.units, dict[str, Any]()
    if budget.left:
        fields["best_action_error"] = action_error(posterior, at, units[at].best)
    if budget.left:
        evpis = list(unit_evpis(approx, dict(enumerate(unit.action for unit in units))).values())
        fields["approximation_evpi"] = evpis[0] if len(units) == 1 else Estimate.total(evpis)
    if budget.left and (chances := probabilities_of_being_best([approx, posterior], at)):
        options = posterior.problems[at].actions.options() or []
        fields["probability_best"] = {
            side: {str(names.label(options[i])): chance for i, chance in found.items()}
            for side, found in zip(("approximation", "reference"), chances, strict=True)
        }
    return fields


def _curves(settled: Settled, names: Names, samples: list[Sample]) -> dict[str, Any]:
    """The worst unit's quantiles and risk curves on both sides, from which a saved report can still be plotted."""
    at = settled.verdicts.worst_unit
    finding, problem = settled.findings.units[at], settled.posterior.problems[at]
    points = 41 if settled.posterior.repeats == 1 else 15
    curve = problem.actions.risk_curve(problem, finding.best, finding.action, finding.rival, points)
    levels = (np.arange(_QUANTILES) + 0.5) / _QUANTILES
    return {
        "approximation_quantiles": samples[0].quantile(levels).tolist(),
        "reference_quantiles": samples[1].quantile(levels).tolist(),
        "axis": curve.axis,
        "actions": curve.positions,
        "action_at": curve.chosen_at,
        "best_at": curve.best_at,
        "approximation_risk": [settled.approx.problems[at].risk_of(action) for action in curve.actions],
        "reference_risk": [problem.risk_of(action) for action in curve.actions],
        "labels": [names.text(action) for action in curve.actions] if curve.axis == "list" else None,
    }


def _columns(fit: Fit, posterior: DecisionDraws, model: BaseModel | None) -> list[str]:
    """The variables read that may be columns of predictive draws, as nothing shows them to be parameters."""
    if posterior.simulation is not None or (model is not None and not isinstance(fit, Draws)):
        return []
    return [name for name in posterior.columns if model is None or name not in model.parameter_names]


def _risk(side: DecisionDraws, actions: list[Any]) -> Estimate:
    scores = side.scores(actions)
    risk = side.sample.estimate(scores)
    # A rare, large loss gives a margin wide enough to pass zero, which no loss does.
    return risk.clipped(0) if scores.min() >= 0 else risk
