"""The few sentences that open a report: the verdict, the cost, the metrics, the cause and the advice."""

import math
from collections.abc import Sequence

import numpy as np

from vbdecide.evaluation.report.fields import Advice, ReportFields
from vbdecide.evaluation.report.wording import listed, metric_name, percent, tally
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
    return (
        f"EVPI is the value of knowing {known} exactly. If that is a column of predictive draws, it includes the noise."
    )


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
        return _choices_of_units(report, report.units)
    chosen, best = report.decision["action_text"], report.decision["best_action_text"]
    if report.best_action is None:
        return f"The approximation picks {chosen}."
    if np.array_equal(report.action, report.best_action):
        return f"The approximation picks {chosen}; so does the reference."
    if chosen == best:
        best = "an action that differs beyond what is shown here (see best_action)"
    errors = np.atleast_1d(report.best_action_error or 0.0)
    if errors.any():
        best = f"{best} (Monte Carlo error {'up to ' if len(errors) > 1 else ''}{_rounded(errors.max())})"
    instead = ", so take that instead" if report.verdict == "affected" else ""
    return f"The approximation picks {chosen}; the reference picks {best}{instead}."


def _rounded(error: float) -> str:
    return f"{float(f'{error:.2g}'):g}"


def _choices_of_units(report: ReportFields, units: Sequence[Unit]) -> str:
    if report.best_action is None:
        return f"The approximation decides for {len(units)} units."
    counts = f"Of {len(units)} units: {tally(unit.verdict for unit in units)}."
    if report.close_calls:
        counts += f" Close calls, known to be under {CLOSE_CALL_RATIO:g} times their tolerance: {report.close_calls}."
    # Unless it is affected, the worst of many units may be no more than the largest noise.
    if report.verdict != "affected":
        return counts
    unit = next(unit for unit in units if unit.label == report.decision["unit"])
    if unit.verdict != "affected":
        return f"{counts} Their total is affected."
    harm = f"regret {unit.regret.value:.3g} against a tolerance of {unit.tolerance:.3g}"
    if any_broken(unit.constraints):
        harm = "a broken constraint"
    return (
        f"{counts} Served worst: unit {unit.label}, with {harm}; it gets {report.decision['action_text']} "
        f"where the reference picks {report.decision['best_action_text']}."
    )


def _cost(report: ReportFields) -> str:
    """The regret, worded no more firmly than its interval allows."""
    regret, subject = report.regret, "That" if report.units is None else "In all that"
    if regret.value < 0:
        return f"That seems to save {-regret.value:.3g}, but only by risking a constraint."
    verb = {"affected": "costs", "safe": "costs at most", "undetermined": "seems to cost"}[report.verdict]
    amount = regret.high if report.verdict == "safe" else regret.value
    if amount == 0:
        return f"{subject} costs nothing{'' if report.verdict == 'safe' else ' on these draws'}."
    shares, tolerance = [], ""
    # Where losses can be negative, their mean may be less than the regret, and is then no yardstick.
    if report.share_of_risk is not None and report.share_of_risk <= 1:
        shares.append(f"{percent(amount / report.delivered_risk.value, exact=True)} of the expected loss")
    if report.share_of_evpi is not None:
        shares.append(f"{percent(amount / report.evpi.value)} of the value of perfect information")
        tolerance = f" (tolerance {percent(report.tolerance / report.evpi.value)})"
    if report.tolerance_interval.kind == "exact":
        tolerance = f" (tolerance {report.tolerance:.3g})"
    return f"{subject} {verb} {amount:.3g}{': ' if shares else ''}{' and '.join(shares)}{tolerance}."


def _level(report: ReportFields) -> str:
    if report.level is None or report.reference["failures"]:
        return ""
    promised, reached = report.level.promised, report.level.reached
    digits = max(0, math.ceil(-math.log10(min(promised, 1 - promised)) - 1.05))
    low, value, high = (f"{share:.{digits}%}" for share in (reached.low, reached.value, reached.high))
    whose = "It" if report.units is None else f"The worst unit, {report.decision['unit']},"
    limits = "" if low == high else f" ({low} to {high})"
    return f"{whose} promises a level of {100 * promised:.4g}% and reaches {value}{limits}."


def metrics(report: ReportFields) -> str:
    """Which metric the decision depends on, then the status of the main others."""
    if report.reference["failures"] or report.best_action is None:
        return ""
    parts, decisive = [], report.decisive_metric
    headings = {"affected": "Affected", "negligible": "Not affected", "undetermined": "Unclear"}
    if decisive is not None:
        status = report.metrics[decisive].status
        where = "" if report.units is None else f" in unit {report.decision['unit']}"
        slight = ", but by too little to matter" if status == "affected" and report.verdict == "safe" else ""
        parts.append(f"This decision depends on the {metric_name(report, decisive)}, which is {status}{where}{slight}.")
        if report.verdict != "undetermined":
            headings["affected"] = "Affected, but harmless here" if report.verdict == "safe" else "Also affected"
    others = [name for name in _MAIN_METRICS if name in report.metrics and name != decisive]
    for wanted, heading in headings.items():
        if names := [metric_name(report, name) for name in others if report.metrics[name].status == wanted]:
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
    carried = "" if variables == quantity else f" The error lies mainly in {variables}."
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
    if found.cancels:
        text += " Errors partly cancel, so repairing one alone could make it worse."
    return f"Cause: {text}"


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
        return f"refit with {_FULL_RANK_IN[tool]}" + (f" and {running_on}" if found.run_longer else "")
    converged = " that is run until it converges" if found.run_longer else ""
    return f'refit with {_FAMILIES[family]}{converged}, such as vb.fit(model, "{family}")'
