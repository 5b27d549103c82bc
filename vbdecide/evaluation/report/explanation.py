"""From a regret to its shares, its cause, and what to do about it."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from vbdecide.core.compute_budget import ComputeBudget
from vbdecide.core.errors import VbdecideError
from vbdecide.core.sample import Sample
from vbdecide.decisions.quantities.view import Columns
from vbdecide.evaluation.report.fields import Advice, ApproximationSummary
from vbdecide.evaluation.sequential import Settled
from vbdecide.models.base import BaseModel
from vbdecide.regret.attribution.cause import Carriers, Cause, Kind, missed_mass, size_of, symptom_of
from vbdecide.regret.attribution.hybrids import Attribution
from vbdecide.regret.attribution.refits import LogDensities, Refits
from vbdecide.regret.attribution.shares import RegretOf, attribute

# A refit is advised so as to halve the regret at least, and forecasts have errors of their own.
_WORTH_REFITTING = 0.3
_NEARLY_NONE = 0.05
# From simple to rich, each with the forecast of its regret.
_FAMILIES = {"fullrank": Refits.fullrank, "student_t": Refits.student_t, "mixture": Refits.mixture}
_MOST_FULL_RANK = 1000
_LOGGED = "To stay within their support, some coordinates are attributed on the log or logit scale."


@dataclass(frozen=True)
class Explanation:
    """The fields of a report that say why, and what now."""

    attribution: Attribution = field(default_factory=lambda: Attribution({}, {}))
    driver: str | None = None
    cause: Cause | None = None
    advice: Advice | None = None
    notes: tuple[str, ...] = ()


def explain(
    settled: Settled,
    fit: ApproximationSummary,
    model: BaseModel | None,
    samples: list[Sample],
    log_densities: LogDensities | None,
    rng: np.random.Generator,
    budget: ComputeBudget,
) -> Explanation:
    """Explain as far as the ``budget`` allows. ``samples`` hold, for both sides, what the metrics compare."""
    if not budget.left:
        return Explanation()
    try:
        regret_of = RegretOf(settled.posterior, settled.findings)
        attribution = attribute(settled.approx, regret_of, rng)
        driver = _driver(attribution, settled)
        if settled.verdicts.overall != "affected" or not settled.posterior.columns or not budget.left:
            return Explanation(attribution, driver)
        refits = Refits.of(settled.approx, regret_of, model, log_densities, rng)
        converged = _regret_once_converged(refits, fit)
        cause = _cause(settled, fit, model, samples, refits, converged, rng)
        advice = _advice(settled, fit, model, cause, refits, converged)
    except VbdecideError as error:
        return Explanation(
            notes=(f"Regret is not explained, as the decision fails between the two posteriors: {error}",)
        )
    if min(attribution.shares.values()) < -regret_of.total / 4 < 0:
        cause = replace(cause, cancels=True)
    # A mode or a tail moves the mean and the sd too, but repairing those would not be the remedy.
    if cause.kind in ("missed_mode", "shape") and driver:
        driver = "shape"
    return Explanation(attribution, driver, cause, advice, (_LOGGED,) if attribution.logged else ())


def _driver(attribution: Attribution, settled: Settled) -> str | None:
    regret = settled.findings.total.regret
    if regret.low <= 0 or settled.reference.diagnostics.faults:
        return None
    largest = max(attribution.shares, key=attribution.shares.__getitem__)
    return largest if attribution.repairs[largest] < regret.value else None


def _regret_once_converged(refits: Refits | None, fit: ApproximationSummary) -> float:
    """The forecast for running on. Other tools' stopping rules are loose, so only ours is taken at its word."""
    trusted = fit["converged"] and fit.get("tool") is None
    if refits is None or trusted or fit["method"] not in ("meanfield", "fullrank"):
        return math.inf
    return refits.converged(meanfield=fit["method"] == "meanfield")


def _cause(
    settled: Settled,
    fit: ApproximationSummary,
    model: BaseModel | None,
    samples: list[Sample],
    refits: Refits | None,
    converged: float,
    rng: np.random.Generator,
) -> Cause:
    at, total = settled.verdicts.worst_unit, abs(settled.findings.total.regret.value)
    approx, posterior, finding = settled.approx, settled.posterior, settled.findings.units[at]
    symptom, cancels = symptom_of(approx, posterior, at, finding, rng)
    carriers = Carriers(approx, posterior, _explanatory(settled, model, refits), at, finding)
    named = carriers.most_wrong(symptom)
    element = None if posterior.problems[at].quantity.ndim == 1 else carriers.names[named[0]]
    size = size_of(symptom, *(carriers.column(named[0]) if element else samples))
    kind: Kind = symptom
    if missed := max(missed_mass(*view) for view in (samples, *map(carriers.column, named))):
        kind, size = "missed_mode", missed
    elif converged < _WORTH_REFITTING * total or (fit["converged"] is False and symptom == "location"):
        kind = "unconverged"
    elif refits is not None and refits.ignores_dependence and refits.with_dependence() < total / 2:
        kind = "dependence"
    if kind == "dependence":
        variables = [carriers.names[i] for i in carriers.most_dependent()]
    else:
        variables = carriers.named(named, symptom)
    return Cause(kind, symptom, size, element, tuple(variables), cancels)


def _explanatory(settled: Settled, model: BaseModel | None, refits: Refits | None) -> Columns:
    """The model's parameters where both sides have them, so that a derived quantity is traced back to those."""
    if model is None or refits is None or not refits.whole:
        return settled.posterior.columns
    return {name: np.arange(settled.posterior.draws[name][0].size) for name in model.parameter_names}


def _richer_families(method: str | None, model: BaseModel | None) -> list[str]:
    """The families beyond the fit's own that could be fitted to a model of this size."""
    if model is not None and model.dim > _MOST_FULL_RANK:
        return []
    families = list(_FAMILIES)
    return families[families.index(method) + 1 :] if method in families else families


def _advice(
    settled: Settled,
    fit: ApproximationSummary,
    model: BaseModel | None,
    cause: Cause,
    refits: Refits | None,
    converged: float,
) -> Advice:
    """The simplest refit that is forecast to be about safe, or else the best one, if it gains enough."""
    method, total = fit["method"], settled.findings.total
    families = _richer_families(method, model)
    if cause.kind == "missed_mode":
        return Advice("mixture" if model is not None and "mixture" in families else None)
    if refits is None or settled.reference.harm_only:
        return Advice(None)
    regret = abs(total.regret.value)
    if method is None and cause.kind == "location" and refits.log_densities is None:
        # Correlations move no mean, so a Gaussian helps only if this fit, of which nothing is known, stopped early.
        forecast = refits.converged(meanfield=False)
        return Advice("fullrank", True, forecast) if forecast <= _WORTH_REFITTING * regret else Advice(None)
    # How narrow mean-field ends up depends on every parameter, and full-rank needs no such knowledge.
    own_family = "fullrank" if method == "meanfield" and not refits.whole else method or ""
    forecasts = {own_family: converged}
    enough = min(max(total.tolerance.value, _NEARLY_NONE * regret), _WORTH_REFITTING * regret)
    for family in families:
        if min(forecasts.values()) <= enough:
            break
        forecasts[family] = _FAMILIES[family](refits)
    best = min(forecasts, key=forecasts.__getitem__)
    if forecasts[best] > _WORTH_REFITTING * regret:
        return Advice(None)
    stopped_early = fit["converged"] is False or (math.isfinite(converged) and cause.symptom == "location")
    return Advice(best, stopped_early or cause.kind == "unconverged", forecasts[best])
