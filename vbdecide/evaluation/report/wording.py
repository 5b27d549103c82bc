"""Numbers and names as text, and a report's table and footnotes."""

import math
import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from vbdecide.core.estimate import Estimate
from vbdecide.evaluation.report.fields import DecisionSummary, ReferenceSummary, ReportFields
from vbdecide.evaluation.verdict import Verdict

WORST_FIRST: tuple[Verdict, ...] = ("affected", "undetermined", "safe")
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
_DECISIVE_NAMES = {
    "median_gap": "gap in the median",
    "cutoff_gap": "gap in the probability above the cutoff",
    "loss_cvar_gap": "CVaR gap of the loss",
    "constraint_gap": "gap in the probability of breaking the constraint",
}
_WIDTH = 110
_MOST_LISTED = 6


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


def percent(share: float, *, exact: bool = False) -> str:
    """A share as a percentage, without false precision. A tiny one keeps its first digit if it is to be ``exact``."""
    if 0 < abs(share) < 5e-4:
        digits = np.format_float_positional(100 * share, precision=1, fractional=False)
        return f"{digits}%" if exact and share > 1e-9 else "under 0.1%"
    if 0.995 <= share < 0.9995:
        return f"{share:.1%}"
    return f"{share:,.0%}" if abs(share) >= 0.095 else f"{share:.1%}".replace(".0%", "%")


def listed(names: Sequence[str], most: int = _MOST_LISTED) -> str:
    """Names with commas and a last "and"."""
    shown = [*names[:most], "more"] if len(names) > most else list(names)
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def tally(verdicts: Iterable[Verdict]) -> str:
    """How many there are of each verdict, the worst first."""
    counts = Counter(verdicts)
    return ", ".join(f"{counts[verdict]:,} {verdict}" for verdict in WORST_FIRST if counts[verdict])


def metric_name(report: ReportFields, key: str) -> str:
    """What to call one of a report's metrics."""
    if key in ("var_gap_upper", "var_gap_lower"):
        depth = report.decision["tail"][1]
        return f"gap in the {100 * (depth if key == 'var_gap_upper' else 1 - depth):.4g}% quantile"
    return (METRIC_NAMES | _DECISIVE_NAMES)[key]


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
        line("value of perfect information (EVPI)", report.evpi),
        line("EVPI as the fit has it", report.approximation_evpi),
        line("risk that the fit promises", report.promised_risk),
        line("risk that it delivers", report.delivered_risk),
    ]
    for name in dict.fromkeys(filter(None, [report.decisive_metric, *METRIC_NAMES])):
        if name in report.metrics:
            found = report.metrics[name]
            tail = " ({} {:g})".format(*report.decision["tail"]) if name == "tail_gap" else ""
            mark = " (decisive)" if name == report.decisive_metric else ""
            rows.append(line(metric_name(report, name) + tail + mark, found, found.status or ""))
    return [("", "value", "95% interval", "status"), *(row for row in rows if row[1] != "nan")]


def footnotes(report: ReportFields) -> list[str]:
    """What was judged, against what, and what was set aside."""
    decision, reference = report.decision, report.reference
    lines = [_decision_line(decision)]
    if report.cause and report.attribution and report.regret.low > 0:
        shares = (f"{part} {round(100 * share / report.regret.value):,}%" for part, share in report.attribution.items())
        lines.append(f"Shares of the regret by moments: {', '.join(shares)}.")
        if report.cause.kind == "dependence" and report.driver == "scale":
            lines[-1] += " Ignoring dependence can also narrow each sd, which counts here as scale."
    if report.probability_best and not reference["failures"]:
        lines.append(_chances(report, report.probability_best))
    if (khat := report.metrics.get("khat")) and khat.note:
        lines.append(f"Pareto k-hat: {khat.note}.")
    if report.governing_metric and report.regret.value > 0:
        tightest = min(bound.value for bound in report.bounds.values())
        estimated = any(bound.constant_is_estimated for bound in report.bounds.values())
        whose = "regret" if report.units is None else f"the regret of unit {decision['unit']}"
        by = METRIC_NAMES[report.governing_metric] + (" (with an estimated constant)" if estimated else "")
        lines.append(f"Tightest bound: on these draws {whose} is at most {tightest:.3g}, by {by}.")
    return [*lines, *reference_line(reference), *report.notes]


def _decision_line(decision: DecisionSummary) -> str:
    """The decision, and the elements that it reads; or their variables, if they are many."""
    read = decision["elements"]
    if read == [decision["quantity"]]:
        return f"Decision: {decision['name']}."
    if len(read) > _MOST_LISTED:
        read = decision.get("variables", read)
    return f"Decision: {decision['name']}; it reads {listed(read) or 'no variable'}."


def reference_line(reference: ReferenceSummary) -> list[str]:
    """A line on what a fit was judged against, unless that was nothing."""
    if reference["method"] is None:
        return []
    size = f"{reference['draws']:,} draws worth {reference['effective_size']:,.0f}"
    return [" ".join([f"Reference: {reference['method']}, {size}.", *reference["skipped"]])]


def _chances(report: ReportFields, sides: dict[str, dict[str, Estimate]]) -> str:
    ours, theirs = sides["approximation"], sides["reference"]
    likeliest = sorted(theirs, key=lambda action: -max(theirs[action].value, ours[action].value))[:4]
    chances = (f"{action} has {percent(theirs[action].value)} ({percent(ours[action].value)})" for action in likeliest)
    where = "" if report.units is None else f" in unit {report.decision['unit']}"
    return f"Probability of being best{where}, with the fit's in brackets: action {', '.join(chances)}."


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Rows of text in columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows]


def wrapped(lines: Sequence[str]) -> list[str]:
    """Each line, folded to the width of a terminal."""
    return [textwrap.fill(line, _WIDTH, subsequent_indent="  ", break_on_hyphens=False) for line in lines]
