"""Gather a settled verdict and its explanation into a report."""

import math
from typing import Any

import numpy as np

from vbdecide.approximators.approximation import Approximation
from vbdecide.core.draws import Draws
from vbdecide.core.errors import VbdecideError
from vbdecide.core.estimate import Estimate
from vbdecide.decisions.actions import Interval, TopK
from vbdecide.decisions.decision import Decision
from vbdecide.decisions.losses import ChooseBest
from vbdecide.decisions.quantities.view import column_names, column_values
from vbdecide.evaluation.findings import Finding, choose
from vbdecide.evaluation.report.curves import curves
from vbdecide.evaluation.report.fields import ApproximationSummary, DecisionSummary
from vbdecide.evaluation.report.measure import densities, measure
from vbdecide.evaluation.report.report import Report
from vbdecide.evaluation.report.wording import show_actions
from vbdecide.evaluation.sequential import ALPHA, Settled
from vbdecide.evaluation.verdict import Unit, Verdict
from vbdecide.regret.attribution import Attribution, attribute
from vbdecide.regret.confidence import skewed_estimate
from vbdecide.regret.decision_draws import DecisionDraws

Fit = Approximation | Draws
_MOST_NAMED = 50
_MOST_GROWTH = 1e6


def assemble(
    fit: Fit, decision: Decision, settled: Settled, rng: np.random.Generator, never_safe: str | None
) -> Report:
    """The full report. ``never_safe`` says why this reference can show harm only."""
    approx, truth, judgement = settled.approx, settled.truth, settled.judgement
    total, worst = judgement.total, judgement.worst
    names = _Names(decision, approx)
    verdict, reason = _verdict(judgement.verdict, judgement.open, settled, never_safe)
    if reason and names.units and not never_safe and not settled.reference.diagnostics.failures:
        hardest = judgement.open[-1]
        where = "the total" if hardest not in judgement.units else f"unit {names.units[judgement.units.index(hardest)]}"
        reason = f"Hardest to settle is {where}. {reason}"
    measured = measure(settled, fit, rng)
    notes = _notes(fit, settled)
    try:
        best = [finding.best for finding in judgement.units]
        attribution = attribute(decision, approx, truth, best, total.regret.value, settled.simulation, rng)
        if attribution.logged and verdict == "affected":
            notes.append("To stay within their support, some coordinates are attributed on the log or logit scale.")
    except VbdecideError as error:
        attribution = Attribution({}, {})
        notes.append(f"Regret could not be attributed, as the decision fails between the two posteriors: {error}")
    drawn = curves(settled, measured.samples)
    options = drawn.pop("options")
    drawn["labels"] = [names.text(option) for option in options] if drawn["axis"] == "list" else None
    actions = [finding.action for finding in judgement.units]
    delivered, regret = _risk(truth, actions), total.regret.value
    units = [
        Unit(
            label,
            *_verdict(f.verdict, [f], settled, never_safe),
            names.label(f.action),
            names.label(f.best),
            f.regret,
            f.evpi,
            f.tolerance.value,
            f.violations,
        )
        for label, f in zip(names.units or [None], judgement.units, strict=True)
    ]
    reference, diagnostics = settled.reference, settled.reference.diagnostics
    return Report(
        verdict=verdict,
        reason=reason,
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
        constraints=judgement.units[worst].violations,
        metrics=measured.metrics,
        bounds=measured.bounds,
        governing_metric=min(measured.bounds.values(), key=lambda b: b.value).metric if measured.bounds else None,
        attribution=attribution.shares,
        repairs=attribution.repairs,
        driver=None if diagnostics.failures else _driver(attribution, total),
        units=tuple(units) if names.units else None,
        decision=names.summary(judgement.units[worst].action, judgement.units[worst].best, worst)
        | {"tail": list(measured.tail)},
        approximation=_approximation(fit, approx),
        reference={
            "method": "reweighted" if never_safe else reference.method,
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


def unjudged(fit: Fit, decision: Decision, approx: DecisionDraws, reason: str, rng: np.random.Generator) -> Report:
    """The report when there is nothing to judge against."""
    names, actions = _Names(decision, approx), choose(approx)
    return Report(
        verdict="undetermined",
        reason=reason,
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

    def __init__(self, decision: Decision, approx: DecisionDraws) -> None:
        self.decision, self.approx, self.problem = decision, approx, approx.problems[0]
        shape, self.units = approx.sample.values.shape[1:], None
        if decision.has_units(shape):
            given = isinstance(decision.units, list)
            self.units = list(decision.units if given else decision.element_labels(approx.draws, shape[0]))
        if isinstance(actions := self.problem.actions, TopK):
            self.items = decision.element_labels(approx.draws, actions.n)

    def label(self, action: Any) -> Any:
        if not isinstance(self.problem.actions, TopK):
            return self.problem.actions.label(action)
        items = [self.items[int(at)] for at in action]
        return items[0] if isinstance(self.decision.loss, ChooseBest) else items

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


def _verdict(
    verdict: Verdict, unsettled: list[Finding], settled: Settled, never_safe: str | None
) -> tuple[Verdict, str | None]:
    late = ["The time budget ran out."] if settled.out_of_time and settled.reference.can_extend else []
    if failures := settled.reference.diagnostics.failures:
        return "undetermined", " ".join([*failures, *([] if "max_seconds" in failures[0] else late)])
    if never_safe and verdict != "affected":
        return "undetermined", never_safe
    if verdict != "undetermined":
        return verdict, None
    finding = unsettled[-1]
    regret = finding.regret
    why = finding.doubt or (
        "The reference cannot tell whether the constraint holds."
        if any(found.verdict == "undetermined" for found in finding.violations)
        else f"Regret lies between {regret.low:.3g} and {regret.high:.3g}, on both sides of the tolerance "
        f"({finding.tolerance.low:.3g} to {finding.tolerance.high:.3g})."
    )
    if math.isfinite(finding.growth) and _is_limited_by_simulation(settled):
        late.append("The simulation of outcomes limits this, not the reference; give a tolerance in the loss's units.")
    elif _MOST_GROWTH < finding.growth < math.inf:
        late.append("No practical number of reference draws would settle it; bound the loss, or give a tolerance.")
    elif math.isfinite(finding.growth):
        needed = float(f"{settled.reference.draws.n_draws * finding.growth:.1g}")
        needed = max(needed, 2 * settled.reference.draws.n_draws)
        how = "; pass max_seconds to allow them" if settled.reference.method in ("importance", "nuts") else ""
        late.append(f"About {needed:,.0f} reference draws should settle it{how}.")
    return verdict, " ".join([why, *late])


def _is_limited_by_simulation(settled: Settled) -> bool:
    """Whether draws went unused, or the outcomes' own noise outweighs what the draws add."""
    truth = settled.truth
    return settled.simulation is not None and (
        settled.simulation.draws < settled.reference.draws.n_draws
        or truth.sample.effective_size > truth.parameter_draws * truth.repeats / 2
    )


def _driver(attribution: Attribution, total: Finding) -> str | None:
    if total.regret.low <= 0 or not attribution.shares:
        return None
    largest = max(attribution.shares, key=attribution.shares.__getitem__)
    return largest if attribution.repairs[largest] < total.regret.value else None


def _risk(side: DecisionDraws, actions: list[Any]) -> Estimate:
    return skewed_estimate(side.sample, side.scores(actions), ALPHA)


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
    truth, judgement = settled.truth, settled.judgement
    notes = _fit_notes(fit, settled.approx) + _side_notes(truth, "reference")
    if len(judgement.units) > 1:
        notes.append("Regret and its attribution are totals; metrics and bounds describe the unit served worst.")
    if truth.problems[0].quantity.ndim > 1:
        notes.append("The quantity is a vector, so its metrics compare the action's loss minus its closest rival's.")
    if sum(map(len, truth.columns.values())) == 1 and judgement.verdict == "affected":
        notes.append("With one coordinate, dependence is not assessed. Write any derived quantity in its parameters.")
    actions, (first, *others) = truth.problems[0].actions, judgement.units
    if not others and isinstance(actions, Interval) and first.action == first.best in (actions.low, actions.high):
        notes.append("Both actions lie at the edge of the allowed range; check that the range and the units are meant.")
    return notes
