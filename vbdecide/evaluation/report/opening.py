"""The few sentences that open a report: the verdict, the cost, the metrics, the cause and the advice."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from vbdecide.evaluation.report.fields import Advice, ReportFields
from vbdecide.evaluation.report.wording import listed, metric_name, percent
from vbdecide.evaluation.verdict import Unit, any_broken
from vbdecide.regret.attribution.cause import Cause
from vbdecide.regret.findings import CLOSE_CALL_RATIO

_MAIN_METRICS = ("wasserstein1", "total_variation", "tail_gap", "mean_error", "sd_ratio")
_PARTS = {"location": "means", "scale": "spreads", "dependence": "correlations", "shape": "skew and tails"}
_FAMILIES = {"fullrank": "a full-rank Gaussian", "student_t": "a Student t", "mixture": "a mixture of Gaussians"}
_FULL_RANK_IN = {
    "pymc": 'pm.fit(method="fullrank_advi")',
    "bambi": 'fit(inference_method="vi", method="fullrank_advi")',
    "numpyro": "the guide AutoMultivariateNormal",
    "blackjax": "blackjax.fullrank_vi",
    "stan": "algorithm=fullrank",
}
_RUNNING_ON_IN = {
    "pymc": " (a larger n in pm.fit)",
    "bambi": " (a larger n in fit)",
    "numpyro": " (more steps of svi.run, with a falling step size)",
    "stan": " (a smaller tol_rel_obj and a larger iter)",
}


def sentences(report: ReportFields) -> list[str]:
    """The whole opening, a line for each point."""
    lines = *finding(report), metrics(report), cause(report), advice(report), _meaning_of_evpi(report)
    return [line for line in lines if line]


def _meaning_of_evpi(report: ReportFields) -> str:
    if report.share_of_evpi is None or not (columns := report.decision.get("columns")):
        return ""
    elements = report.decision["elements"]
    known = listed(elements if len(elements) <= 3 else columns, 3)
    return f"EVPI is the value of knowing {known} exactly: for a column of predictive draws, noise and all."


def finding(report: ReportFields) -> list[str]:
    """The verdict with the actions, what they cost and promise, and any reason for doubt."""
    lines = [f"{report.verdict.upper()}  {_choice(report)}"]
    if not math.isnan(report.regret.value):
        lines.append(" ".join(filter(None, [_cost(report), _level(report)])))
    lines += [
        f"The {found.name} is broken with probability {found.probability}; the approximation promised "
        f"{found.promised:.3g} (limit {found.limit:.3g}, or {found.allowed:.3g} with slack)."
        for found in report.constraints
    ]
    return [*lines, report.reason] if report.reason else lines


def _choice(report: ReportFields) -> str:
    if report.units is not None:
        return _tally(report, report.units)
    chosen, best = report.decision["action_text"], report.decision["best_action_text"]
    if report.best_action is None:
        return f"The approximation picks {chosen}."
    if chosen == best:
        return f"The approximation picks {chosen}; so does the reference."
    errors = np.atleast_1d(report.best_action_error or 0.0)
    margin = f" (Monte Carlo error {'up to ' * (len(errors) > 1)}{_rounded(errors.max())})" if errors.any() else ""
    instead = ", so take that instead" * (report.verdict == "affected")
    return f"The approximation picks {chosen}; the reference picks {best}{margin}{instead}."


def _rounded(error: float) -> str:
    return f"{float(f'{error:.2g}'):g}"


def _tally(report: ReportFields, units: Sequence[Unit]) -> str:
    if report.best_action is None:
        return f"The approximation decides for {len(units)} units."
    found = Counter(unit.verdict for unit in units)
    counts = [f"{found[v]} {v}" for v in ("affected", "undetermined", "safe") if found[v]]
    tally = f"Of {len(units)} units: {', '.join(counts)}."
    if report.close_calls:
        tally += f" Close calls, known to be under {CLOSE_CALL_RATIO:g} times their tolerance: {report.close_calls}."
    if report.verdict == "safe":
        return tally
    unit = next(unit for unit in units if unit.label == report.decision["unit"])
    if unit.verdict != report.verdict:
        return f"{tally} Their total is {report.verdict}."
    cost = f"regret {unit.regret.value:.3g} against a tolerance of {unit.tolerance:.3g}"
    actions = (
        f"it gets {report.decision['action_text']} where the reference picks {report.decision['best_action_text']}"
    )
    harm = "a broken constraint" if any_broken(unit.constraints) else cost
    return f"{tally} Served worst: unit {unit.label}, with {harm}; {actions}."


def _cost(report: ReportFields) -> str:
    regret, opening = report.regret.value, "That costs" if report.units is None else "In all that costs"
    if regret < 0:
        return f"That seems to save {-regret:.3g}, but only by risking a constraint."
    if regret == 0:
        return f"{opening} nothing" + ("." if report.verdict == "safe" else " on these draws.")
    given, shares = report.tolerance_interval.kind == "exact", []
    if report.share_of_risk is not None:
        shares.append(f"{percent(report.share_of_risk, exact=True)} of the expected loss")
    if report.share_of_evpi is not None:
        shares.append(f"{percent(report.share_of_evpi)} of the value of perfect information")
    tolerance = f" (tolerance {report.tolerance:.3g})" * given
    if not given and report.share_of_evpi is not None:
        tolerance = f" (tolerance {percent(report.tolerance / report.evpi.value)})"
    return f"{opening} {regret:.3g}{': ' * bool(shares)}{' and '.join(shares)}{tolerance}."


def _level(report: ReportFields) -> str:
    if report.level is None or report.reference["failures"]:
        return ""
    promised, reached = report.level.promised, report.level.reached
    digits = max(0, math.ceil(-math.log10(min(promised, 1 - promised)) - 1.05))
    low, value, high = (f"{share:.{digits}%}" for share in (reached.low, reached.value, reached.high))
    whose = "It" if report.units is None else f"Unit {report.decision['unit']}"
    return f"{whose} promises a level of {100 * promised:.4g}% and reaches {value}" + (
        "." if low == high else f" ({low} to {high})."
    )


def metrics(report: ReportFields) -> str:
    """Which metric the decision depends on, then the status of the main others."""
    if report.reference["failures"] or report.best_action is None:
        return ""
    parts, decisive = [], report.decisive_metric
    if decisive is not None:
        found = report.metrics[decisive]
        slight = ", but by too little to matter" * (found.status == "affected" and report.verdict == "safe")
        parts.append(f"This decision depends on the {metric_name(report, decisive)}, which is {found.status}{slight}.")
    others = [name for name in _MAIN_METRICS if name in report.metrics and name != decisive]
    affected = {"safe": "Affected, but harmless here", "affected": "Also affected"}.get(report.verdict, "Affected")
    headings = {
        "affected": affected if decisive else "Affected",
        "negligible": "Not affected",
        "undetermined": "Unclear",
    }
    for status, heading in headings.items():
        if names := [metric_name(report, name) for name in others if report.metrics[name].status == status]:
            parts.append(f"{heading}: {', '.join(names)}.")
    return " ".join(parts)


def cause(report: ReportFields) -> str:
    """The cause in words; for a report of format 1, which stored none, its largest part."""
    if report.verdict != "affected":
        return ""
    if (found := report.cause) is None:
        return f"Cause: mainly the {_PARTS[report.driver]}." if report.driver else ""
    whole = report.decision["quantity"] if report.units is None else f"unit {report.decision['unit']}"
    quantity, variables = found.element or whole, listed(found.variables)
    carried = f" The error lies mainly in {variables}." * (variables != quantity)
    if found.kind == "missed_mode":
        text = f"a missed mode. The fit all but leaves out a separate mode of {variables} that holds "
        return f"Cause: {text}{percent(found.size)} of the probability."
    if found.kind == "dependence":
        between = f"between {variables}" if len(found.variables) > 1 else f"of {variables} with the other parameters"
        text = f"ignored dependence. The fit misses the correlation {between}"
        text += "." if found.symptom == "dependence" else f", so {_symptom(found, quantity)}."
    elif found.kind == "unconverged":
        text = f"the fit has not converged, so {_symptom(found, quantity)}.{carried}"
    else:
        text = f"{_symptom(found, quantity)}.{carried}"
    return f"Cause: {text}" + " Errors partly cancel, so repairing one alone could make it worse." * found.cancels


def _symptom(found: Cause, subject: str) -> str:
    if math.isnan(found.size):
        return f"{subject} differs from the reference's constant"
    if found.symptom == "location":
        return f"the mean of {subject} is {_rounded(abs(found.size))} sd too {'high' if found.size > 0 else 'low'}"
    if found.symptom == "scale":
        way = "narrow" if found.size < 1 else "wide"
        return f"the spread of {subject} is too {way} ({percent(found.size)} of the true sd)"
    if found.symptom == "dependence":
        return "the correlations are wrong"
    way = "are too short" if found.size < 0.85 else "are too long" if found.size > 1 / 0.85 else "have the wrong shape"
    return f"the tails of {subject} {way}"


def advice(report: ReportFields) -> str:
    """What to do next, in the words of the tool that made the fit."""
    if (found := report.advice) is None:
        return ""
    if found.refit is None:
        if report.reference["method"] == "reweighted":
            return "Advice: run MCMC and act on that, as the fit's own draws cannot show which refit would do."
        return "Advice: act on the reference, as nothing shows that a refit would do much better."
    if found.regret is None:
        outlook = "which gives each mode a component"
    elif any_broken(report.constraints):
        outlook = "which should bring the action near the reference's"
    elif found.regret <= report.tolerance:
        outlook = "which should bring the cost within the tolerance"
    else:
        outlook = f"which should cut the cost to about {_rounded(found.regret)}"
    return f"Advice: {_refit(report, found, found.refit)}, {outlook}."


def _refit(report: ReportFields, found: Advice, family: str) -> str:
    tool = report.approximation.get("tool") or ""
    running_on = f"more iterations{_RUNNING_ON_IN.get(tool, '')}"
    if family == report.approximation["method"]:
        return f"run the fit for {running_on}"
    if family == "fullrank" and tool in _FULL_RANK_IN:
        return f"refit with {_FULL_RANK_IN[tool]}" + f" and {running_on}" * found.run_longer
    return f'refit with {_FAMILIES[family]}, such as vb.fit(model, "{family}")'
