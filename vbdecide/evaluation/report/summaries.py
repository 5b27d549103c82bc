"""The decision, its units, the fit and the reference, as the user knows them."""

from typing import Any

import numpy as np

from vbdecide.approximators.approximation import Approximation
from vbdecide.core.draws import Draws
from vbdecide.decisions.quantities.view import column_names, column_values
from vbdecide.evaluation.report.fields import ApproximationSummary, DecisionSummary, ReferenceSummary
from vbdecide.evaluation.report.reasons import unit_reason
from vbdecide.evaluation.report.wording import show_actions
from vbdecide.evaluation.sequential import Settled
from vbdecide.evaluation.verdict import Unit
from vbdecide.regret.decision_draws import DecisionDraws
from vbdecide.regret.tolerance import Cap

Fit = Approximation | Draws
_MOST_NAMED = 50
_CAPS = {
    Cap.SPREAD: "as EVPI is inflated by uncertainty that this choice does not depend on",
    Cap.LEVEL: "as the level reached is further from the promise than that would allow on a normal posterior",
}


class Names:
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
        """An action in words or numbers, with enough digits to tell it from ``other``."""
        label = self.label(action)
        return self.decision.loss.describe(label) or show_actions(label, None if other is None else self.label(other))

    def collect(self, labels: list[Any]) -> Any:
        """One label for each unit, or the only one where there are no units."""
        return labels if self.units else labels[0]

    def summary(self, action: Any, best: Any, unit: int) -> DecisionSummary:
        """The decision in words, with the two actions of the ``unit`` at this position."""
        decision, columns = self.decision, {name: at[:_MOST_NAMED] for name, at in self.approx.columns.items()}
        scalar, unnamed = self.problem.quantity.ndim == 1, decision.of is None and decision.predictive is None
        quantity = next(iter(columns)) if unnamed else decision.quantity_name
        return {
            "name": str(decision),
            "loss": repr(decision.loss),
            "risk": repr(decision.risk),
            "quantity": quantity,
            "measured": quantity if scalar else "loss of the action minus its closest rival's",
            "elements": column_names(self.approx.draws, columns)[:_MOST_NAMED],
            "variables": list(columns),
            "unit": self.units[unit] if self.units else None,
            "action_text": self.text(action, best),
            "best_action_text": None if best is None else self.text(best, action),
        }


def judged_units(settled: Settled, names: Names) -> list[Unit]:
    """The result for each unit, or for the only one."""
    verdicts = settled.verdicts
    return [
        Unit(
            label,
            verdicts.units[at],
            unit_reason(settled, at),
            names.label(found.action),
            names.label(found.best),
            found.regret,
            found.evpi,
            found.tolerance.value,
            verdicts.constraints[at],
        )
        for at, (label, found) in enumerate(zip(names.units or [None], settled.findings.units, strict=True))
    ]


def summarise_reference(settled: Settled, further_calls: int = 0) -> ReferenceSummary:
    """The reference of the last look; ``further_calls`` to the density were made for the report."""
    reference, diagnostics = settled.reference, settled.reference.diagnostics
    return {
        "method": "reweighted" if reference.harm_only else reference.method,
        "draws": reference.draws.n_draws,
        "effective_size": min(diagnostics.effective_size, settled.posterior.parameter_draws),
        "diagnostics": dict(diagnostics.values),
        "failures": list(diagnostics.failures),
        "skipped": list(reference.skipped),
        "looks": settled.looks,
        "density_calls": reference.density_calls + further_calls,
    }


def summarise_fit(fit: Fit, approx: DecisionDraws) -> ApproximationSummary:
    """What is known of the fit, whose draws are those of ``approx``."""
    convergence = None if isinstance(fit, Draws) else fit.convergence
    return {
        "method": fit.source.method if isinstance(fit, Draws) else fit.method,
        "source": approx.draws.source.name,
        "draws": approx.draws.n_draws,
        "effective_size": approx.parameter_draws,
        "converged": None if convergence is None else convergence.converged,
        "tool": fit.source.tool if isinstance(fit, Draws) else fit.tool,
    }


def fit_notes(fit: Fit, approx: DecisionDraws) -> list[str]:
    """What a reader should know of the fit and its draws."""
    notes = []
    if isinstance(fit, Approximation) and fit.convergence and not fit.convergence.converged:
        notes.append(f"The fit did not converge: {fit.convergence.message}")
    if isinstance(fit, Draws) and fit.chains > 1 and fit.source.name and not fit.source.method:
        notes.append(
            f"The approximation pools {fit.chains} chains or files as one fit; compare judges fits one by one."
        )
    return notes + _side_notes(approx, "approximation")


def chain_notes(settled: Settled) -> list[str]:
    """Say so if the order of the reference's draws had to be assumed."""
    source = settled.reference.draws.source
    if settled.reference.method != "draws" or source.in_chain_order or source.independent:
        return []
    return [
        "The reference names no chains, so its rows were taken in the order drawn; if they were shuffled, its "
        "effective size is too high. Add columns chain and draw, or pass vb.Draws(..., chains=4)."
    ]


def _side_notes(side: DecisionDraws, role: str) -> list[str]:
    notes = []
    if aside := side.draws.source.set_aside:
        notes.append(f"Set aside from the {role}: {' '.join(aside)}")
    if side.columns and (constant := np.ptp(column_values(side.draws, side.columns), axis=0) == 0).any():
        names = np.array(column_names(side.draws, side.columns))[constant]
        notes.append(f"Constant in the {role}, with the same value in every draw: {', '.join(names[:6])}.")
    return notes


def notes_on(fit: Fit, settled: Settled) -> list[str]:
    """The remarks under a report's table."""
    posterior, findings = settled.posterior, settled.findings
    notes = fit_notes(fit, settled.approx) + _side_notes(posterior, "reference")
    notes += chain_notes(settled)
    if cap := findings.units[settled.verdicts.worst_unit].cap:
        notes.append(f"The tolerance is below its usual 5% of EVPI, {_CAPS[cap]}.")
    if len(findings.units) > 1:
        notes.append(
            "Regret and its attribution are totals; the metrics, bounds and cause describe the unit served worst."
        )
    if posterior.problems[0].quantity.ndim > 1:
        notes.append("The quantity is a vector, so its metrics compare the action's loss minus its closest rival's.")
    if sum(map(len, posterior.columns.values())) == 1 and settled.verdicts.overall == "affected":
        notes.append("With one element read, the shares cannot show dependence; the cause may.")
    actions, (first, *others) = posterior.problems[0].actions, findings.units
    if not others and actions.at_edge(first.action) and first.action == first.best:
        notes.append("Both actions lie at the edge of the allowed range; check that the range and the units are meant.")
    return notes
