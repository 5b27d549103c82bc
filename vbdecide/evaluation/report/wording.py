"""A report in plain sentences and one table."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

from vbdecide.core.estimate import Estimate
from vbdecide.evaluation.report.fields import ReportFields
from vbdecide.evaluation.verdict import Unit, any_broken

METRIC_NAMES = {
    "wasserstein1": "Wasserstein-1",
    "wasserstein2": "Wasserstein-2",
    "total_variation": "total variation",
    "tail_gap": "tail gap",
    "mean_error": "mean error",
    "sd_ratio": "sd ratio",
    "coverage": "coverage of the 95% interval",
    "joint_wasserstein2": "joint Wasserstein-2",
    "joint_total_variation": "joint total variation",
    "elbo_gap": "ELBO gap (KL)",
    "khat": "Pareto k-hat",
}
_REPAIRS = {
    "location": ("the means", "run the fit to convergence, or use a more flexible family"),
    "scale": ("the spreads", "try a full-rank fit or the linear-response correction"),
    "dependence": ("the correlations", "try a full-rank or low-rank fit"),
    "shape": ("the skew and tails", "try a Student t or mixture family, or importance weighting"),
}
# These have a full covariance already, so more of that cannot be their repair.
_CORRELATED = ("fullrank", "student_t", "mixture", "laplace", "linear_response", "pathfinder")
_FURTHER = "run the fit to convergence, or let vb.recommend try more flexible ones"
_WIDTH = 110


def show_actions(action: Any, other: Any = None) -> str:
    """An action, with enough digits to tell it from ``other``."""
    if isinstance(action, list):
        others = other if isinstance(other, list) and len(other) == len(action) else [None] * len(action)
        shown = [show_actions(one, two) for one, two in zip(action[:8], others, strict=False)]
        return f"[{', '.join(shown)}{', ...' if len(action) > 8 else ''}]"
    if not isinstance(action, float):
        return str(action)
    digits = 3 if abs(action) < 1000 else len(str(int(abs(action))))
    if isinstance(other, float) and 0 < abs(action - other) < abs(action):
        digits = max(digits, min(15, 1 + math.ceil(math.log10(abs(action) / abs(action - other)))))
    return f"{round(action, 12) if other is None else action:.{digits}g}"


def percent(share: float) -> str:
    """A share as a percentage, without false precision."""
    if 0 < abs(share) < 5e-4:
        return "under 0.1%"
    return f"{share:,.0%}" if abs(share) >= 0.095 else f"{share:.1%}".replace(".0%", "%")


def sentences(report: ReportFields) -> list[str]:
    """The verdict, the cost, the cause and the repair."""
    lines = [f"{report.verdict.upper()}  {_choice(report)}"]
    if not math.isnan(report.regret.value):
        lines.append(_cost(report))
    for found in report.constraints:
        lines.append(
            f"The {found.name} is broken with probability {found.probability}; the approximation promised "
            f"{found.promised:.3g} (limit {found.limit:.3g}, or {found.allowed:.3g} with slack)."
        )
    if report.reason:
        lines.append(report.reason)
    if report.verdict == "affected" and report.regret.low > 0 and report.attribution:
        lines += _cause(report)
    elif report.verdict == "safe" and (differing := _differing(report)):
        lines.append(f"The two posteriors do differ ({differing}), but not in a way that this decision feels.")
    return lines


def _choice(report: ReportFields) -> str:
    if report.units is not None:
        count = len(report.units)
        if report.best_action is None:
            return f"The approximation decides for {count} units."
        verdicts = [unit.verdict for unit in report.units]
        tally = ", ".join(f"{verdicts.count(v)} {v}" for v in ("affected", "undetermined", "safe") if v in verdicts)
        return f"Of {count} units: {tally}.{_worst_served(report, report.units)}"
    chosen, best = report.decision["action_text"], report.decision["best_action_text"]
    if report.best_action is None:
        return f"The approximation picks {chosen}."
    return f"The approximation picks {chosen}; " + (
        "so does the reference." if chosen == best else f"the reference picks {best}."
    )


def _worst_served(report: ReportFields, units: Sequence[Unit]) -> str:
    if report.verdict == "safe":
        return ""
    unit = next(unit for unit in units if unit.label == report.decision["unit"])
    if unit.verdict != report.verdict:
        return f" Their total is {report.verdict}."
    cost = f"regret {unit.regret.value:.3g} against a tolerance of {unit.tolerance:.3g}"
    return f" Served worst: unit {unit.label}, with {'a broken constraint' if any_broken(unit.constraints) else cost}."


def _cost(report: ReportFields) -> str:
    regret, opening = report.regret.value, "That costs" if report.units is None else "In all that costs"
    if regret < 0:
        return f"That seems to save {-regret:.3g}, but only by risking a constraint."
    if regret == 0:
        return f"{opening} nothing" + ("." if report.verdict == "safe" else " on these draws.")
    given = report.tolerance_interval.kind == "exact"
    if report.share_of_evpi is None:
        return f"{opening} {regret:.3g}" + (f" (tolerance {report.tolerance:.3g})." if given else ".")
    tolerance = f"{report.tolerance:.3g}" if given else percent(report.tolerance / report.evpi.value)
    return (
        f"{opening} {regret:.3g}, {percent(report.share_of_evpi)} of the value of perfect information "
        f"(tolerance {tolerance})."
    )


def _cause(report: ReportFields) -> list[str]:
    regret = report.regret.value
    shares = sorted(((value / regret, part) for part, value in report.attribution.items()), reverse=True)
    # A share smaller than the regret's own error may be noise.
    least = min(max(0.05, 1 - report.regret.low / regret), shares[0][0])
    named, caveat = [(share, part) for share, part in shares if abs(share) >= least], ""
    if abs(1 - sum(share for share, _ in named)) > 0.1:
        named = [(share, part) for share, part in shares if abs(share) >= 0.05]
        caveat = f" (shares under {least:.0%} may be noise)"
    cause = f"Cause: {', '.join(f'{part} {share:,.0%}' for share, part in named)}{caveat}."
    hurting = [part for part, left in report.repairs.items() if left > (1.25 + 2 * least) * regret]
    right = "mean_error" in report.metrics and report.metrics["mean_error"].status == "negligible"
    right = right and "location" not in (*hurting, *(part for _, part in named))
    lines = [cause + (" The means are right." if right else "")]
    if report.driver:
        (what, how), left = _REPAIRS[report.driver], report.repairs[report.driver]
        if any(name in (report.approximation["method"] or "") for name in _CORRELATED):
            how = _FURTHER
        rest = f"a cost of {left:.3g}" if left > 1e-3 * regret else "almost no cost"
        lines.append(f"Repairing {what} alone would leave {rest}: {how}.")
    if hurting:
        part = max(hurting, key=report.repairs.__getitem__)
        lines.append(
            f"Errors partly cancel: repairing {_REPAIRS[part][0]} alone would make it worse, "
            f"raising the cost to {report.repairs[part]:.3g}."
        )
    if not report.driver:
        lines.append("Repair them together, with a more flexible fit; vb.recommend tries some.")
    return lines


def _differing(report: ReportFields) -> str:
    names = [name for name in list(METRIC_NAMES)[:4] if name in report.metrics]
    return ", ".join(METRIC_NAMES[name] for name in names if report.metrics[name].status == "affected")


def table(report: ReportFields) -> list[tuple[str, ...]]:
    """The header and rows of the main numbers."""

    def line(name: str, found: Estimate, status: str = "") -> tuple[str, ...]:
        sign = {"lower_bound": ">= ", "upper_bound": "<= "}.get(found.kind, "")
        interval = "exact" if found.kind == "exact" else f"{found.low:.3g} to {found.high:.3g}"
        return name, f"{sign}{found.value:.3g}", interval, status

    # Units and constraints have verdicts of their own, so with them the report's is not the regret's alone.
    verdict = "" if report.units or report.constraints else report.verdict
    rows = [
        line("regret (extra loss from the action)", report.regret, verdict),
        line("tolerance", report.tolerance_interval),
        line("value of perfect information", report.evpi),
        line("risk that the fit promises", report.promised_risk),
        line("risk that it delivers", report.delivered_risk),
    ]
    for name, label in METRIC_NAMES.items():
        if name in report.metrics:
            found = report.metrics[name]
            tail = " ({} {:g})".format(*report.decision["tail"]) if name == "tail_gap" else ""
            rows.append(line(label + tail, found, found.status or ""))
    return [("", "value", "95% interval", "status"), *(row for row in rows if row[1] != "nan")]


def footnotes(report: ReportFields) -> list[str]:
    """What was judged, against what, and what was set aside."""
    decision, reference = report.decision, report.reference
    lines = [f"Decision: {decision['name']}; it reads {_listed(decision['elements'])}."]
    if report.governing_metric and report.regret.value > 0:
        tightest = min(bound.value for bound in report.bounds.values())
        estimated = any(bound.constant_is_estimated for bound in report.bounds.values())
        whose = "regret" if report.units is None else "that unit's regret"
        lines.append(
            f"Governing metric: {METRIC_NAMES[report.governing_metric]}, which bounds {whose} by {tightest:.3g}"
            + (" (with an estimated constant)." if estimated else ".")
        )
    if reference["method"]:
        lines.append(
            f"Reference: {reference['method']}, {reference['draws']:,} draws worth {reference['effective_size']:,.0f}. "
            + " ".join(reference["skipped"])
        )
    return [line.strip() for line in (*lines, *report.notes)]


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:6]) + (" and more" if len(names) > 6 else "") or "no variable"


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Rows of text in columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows]


def wrapped(lines: Sequence[str]) -> list[str]:
    """Each line, folded to the width of a terminal."""
    return [textwrap.fill(line, _WIDTH, subsequent_indent="  ", break_on_hyphens=False) for line in lines]


def text(report: ReportFields) -> str:
    """The printed form."""
    return "\n".join([*wrapped(sentences(report)), "", *aligned(table(report)), "", *wrapped(footnotes(report))])
