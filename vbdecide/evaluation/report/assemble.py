"""Gather a settled verdict and its explanation into a report."""

import math
from typing import Any

import numpy as np

from vbdecide.approximators.approximation import Approximation
from vbdecide.core.compute_budget import ComputeBudget
from vbdecide.core.draws import Draws
from vbdecide.core.errors import VbdecideError
from vbdecide.core.estimate import Estimate
from vbdecide.decisions.quantities.view import column_names, column_values
from vbdecide.evaluation.report.curves import curves
from vbdecide.evaluation.report.fields import ApproximationSummary, DecisionSummary
from vbdecide.evaluation.report.measure import densities, measure
from vbdecide.evaluation.report.reasons import overall_reason, unit_reason
from vbdecide.evaluation.report.report import Report
from vbdecide.evaluation.report.wording import show_actions
from vbdecide.evaluation.sequential import Settled
from vbdecide.evaluation.verdict import Unit
from vbdecide.references.failures import Failure
from vbdecide.regret.attribution import Attribution, attribute
from vbdecide.regret.decision_draws import DecisionDraws
from vbdecide.regret.findings import Finding

Fit = Approximation | Draws
_MOST_NAMED = 50


def assemble(fit: Fit, settled: Settled, rng: np.random.Generator, budget: ComputeBudget) -> Report:
    """The full report on a verdict that is already decided."""
    approx, truth, findings, verdicts = settled.approx, settled.truth, settled.findings, settled.verdicts
    total, worst, verdict = findings.total, verdicts.worst_unit, verdicts.overall
    names = _Names(approx)
    measured = measure(settled, fit, rng)
    notes = _notes(fit, settled)
    try:
        best = [finding.best for finding in findings.units]
        attribution = attribute(approx, truth, best, total.regret.value, rng)
        if attribution.logged and verdict == "affected":
            notes.append("To stay within their support, some coordinates are attributed on the log or logit scale.")
    except VbdecideError as error:
        attribution = Attribution({}, {})
        notes.append(f"Regret could not be attributed, as the decision fails between the two posteriors: {error}")
    drawn = curves(settled, measured.samples)
    options = drawn.pop("options")
    drawn["labels"] = [names.text(option) for option in options] if drawn["axis"] == "list" else None
    actions = [finding.action for finding in findings.units]
    delivered, regret = _risk(truth, actions), total.regret.value
    units = [
        Unit(
            label,
            verdicts.units[at],
            unit_reason(settled, at),
            names.label(f.action),
            names.label(f.best),
            f.regret,
            f.evpi,
            f.tolerance.value,
            verdicts.constraints[at],
        )
        for at, (label, f) in enumerate(zip(names.units or [None], findings.units, strict=True))
    ]
    reference, diagnostics = settled.reference, settled.reference.diagnostics
    return Report(
        verdict=verdict,
        reason=overall_reason(settled, names.units),
        action=names.collect([unit.action for unit in units]),
        best_action=names.collect([unit.best_action for unit in units]),
        regret=total.regret,
        evpi=total.evpi,
        tolerance=total.tolerance.value,
        tolerance_interval=total.tolerance,
        share_of_evpi=regret / total.evpi.value if total.evpi.value > 0 and math.isfinite(total.evpi.high) else None,
        share_of_risk=regret / delivered.value if delivered.value > 0 else None,
        promised_risk=_risk(approx, actions),
        delivered_risk=delivered,
        constraints=verdicts.constraints[worst],
        metrics=measured.metrics,
        bounds=measured.bounds,
        governing_metric=min(measured.bounds.values(), key=lambda b: b.value).metric if measured.bounds else None,
        attribution=attribution.shares,
        repairs=attribution.repairs,
        driver=None if diagnostics.failures else _driver(attribution, total),
        units=tuple(units) if names.units else None,
        decision=names.summary(findings.units[worst].action, findings.units[worst].best, worst)
        | {"tail": list(measured.tail)},
        approximation=_approximation(fit, approx),
        reference={
            "method": "reweighted" if reference.harm_only else reference.method,
            "draws": reference.draws.n_draws,
            "effective_size": min(diagnostics.effective_size, truth.parameter_draws),
            "diagnostics": dict(diagnostics.values),
            "failures": list(diagnostics.failures),
            "skipped": list(reference.skipped),
            "looks": settled.looks,
        },
        notes=tuple(notes),
        curves=drawn,
    )


def unjudged(fit: Fit, approx: DecisionDraws, failure: Failure, rng: np.random.Generator) -> Report:
    """The report when there is nothing to judge against."""
    names, actions = _Names(approx), approx.best_actions()
    return Report(
        verdict="undetermined",
        reason=str(failure),
        action=names.collect([names.label(action) for action in actions]),
        promised_risk=_risk(approx, actions),
        metrics=densities(fit, None, rng),
        decision=names.summary(actions[0], None, 0),
        approximation=_approximation(fit, approx),
        reference={"method": None, "draws": 0, "effective_size": 0.0, "diagnostics": {}, "failures": [], "skipped": []},
        notes=tuple(_fit_notes(fit, approx)),
    )


class _Names:
    """Units, elements and actions, as the user knows them."""

    def __init__(self, approx: DecisionDraws) -> None:
        decision, shape = approx.decision, approx.sample.values.shape[1:]
        self.decision, self.approx, self.problem = decision, approx, approx.problems[0]
        self.units: list[Any] | None = None
        if isinstance(decision.units, list):
            self.units = decision.units
        elif decision.has_units(shape):
            self.units = list(decision.element_labels(approx.draws, shape[0]))
        self.label = self.problem.actions.named(lambda count: decision.element_labels(approx.draws, count)).label

    def text(self, action: Any, other: Any = None) -> str:
        label = self.label(action)
        return self.decision.loss.describe(label) or show_actions(label, None if other is None else self.label(other))

    def collect(self, labels: list[Any]) -> Any:
        return labels if self.units else labels[0]

    def summary(self, action: Any, best: Any, unit: int) -> DecisionSummary:
        decision, columns = self.decision, {name: at[:_MOST_NAMED] for name, at in self.approx.columns.items()}
        scalar = self.problem.quantity.ndim == 1
        return {
            "name": str(decision),
            "loss": repr(decision.loss),
            "risk": repr(decision.risk),
            "quantity": decision.quantity_name,
            "measured": decision.quantity_name if scalar else "loss of the action minus its closest rival's",
            "elements": column_names(self.approx.draws, columns)[:_MOST_NAMED],
            "unit": self.units[unit] if self.units else None,
            "action_text": self.text(action, best),
            "best_action_text": None if best is None else self.text(best, action),
        }


def _driver(attribution: Attribution, total: Finding) -> str | None:
    if total.regret.low <= 0 or not attribution.shares:
        return None
    largest = max(attribution.shares, key=attribution.shares.__getitem__)
    return largest if attribution.repairs[largest] < total.regret.value else None


def _risk(side: DecisionDraws, actions: list[Any]) -> Estimate:
    return side.sample.estimate(side.scores(actions))


def _approximation(fit: Fit, approx: DecisionDraws) -> ApproximationSummary:
    convergence = None if isinstance(fit, Draws) else fit.convergence
    return {
        "method": fit.source.method if isinstance(fit, Draws) else fit.method,
        "source": approx.draws.source.name,
        "draws": approx.draws.n_draws,
        "effective_size": approx.parameter_draws,
        "converged": None if convergence is None else convergence.converged,
    }


def _fit_notes(fit: Fit, approx: DecisionDraws) -> list[str]:
    notes = []
    if isinstance(fit, Approximation) and fit.convergence and not fit.convergence.converged:
        notes.append(f"The fit did not converge: {fit.convergence.message}")
    if isinstance(fit, Draws) and fit.chains > 1 and fit.source.name and not fit.source.method:
        notes.append(
            f"The approximation pools {fit.chains} chains or files as one fit; compare judges fits one by one."
        )
    return notes + _side_notes(approx, "approximation")


def _side_notes(side: DecisionDraws, role: str) -> list[str]:
    notes = []
    if aside := side.draws.source.set_aside:
        notes.append(f"Set aside from the {role}: {' '.join(aside)}")
    if side.columns and (constant := np.ptp(column_values(side.draws, side.columns), axis=0) == 0).any():
        names = np.array(column_names(side.draws, side.columns))[constant]
        notes.append(f"Constant in the {role}, with the same value in every draw: {', '.join(names[:6])}.")
    return notes


def _notes(fit: Fit, settled: Settled) -> list[str]:
    truth, findings = settled.truth, settled.findings
    notes = _fit_notes(fit, settled.approx) + _side_notes(truth, "reference")
    if len(findings.units) > 1:
        notes.append("Regret and its attribution are totals; metrics and bounds describe the unit served worst.")
    if truth.problems[0].quantity.ndim > 1:
        notes.append("The quantity is a vector, so its metrics compare the action's loss minus its closest rival's.")
    if sum(map(len, truth.columns.values())) == 1 and settled.verdicts.overall == "affected":
        notes.append("With one coordinate, dependence is not assessed. Write any derived quantity in its parameters.")
    actions, (first, *others) = truth.problems[0].actions, findings.units
    if not others and actions.at_edge(first.action) and first.action == first.best:
        notes.append("Both actions lie at the edge of the allowed range; check that the range and the units are meant.")
    return notes
