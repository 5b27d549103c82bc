"""The map of approximations by metrics, for each decision."""

import math
from typing import Any

from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from vbdecide.core.errors import unknown
from vbdecide.core.estimate import Estimate
from vbdecide.evaluation.compare import Comparison
from vbdecide.evaluation.report.report import Report
from vbdecide.evaluation.report.wording import metric_name
from vbdecide.plots.drawing.canvas import DOUBLE, GREY, INK, VERDICT_COLOURS, drawing, expect
from vbdecide.plots.drawing.marks import fold

# A number, its verdict or status, and words to follow it.
_Cell = tuple[Estimate | None, str | None, str]
_COLUMNS = {
    "wasserstein1": "Wasserstein-1\n(own units)",
    "total_variation": "Total variation\n(probability)",
    "tail_gap": "Tail gap\n(own units)",
    "elbo_gap": "ELBO gap\n(nats)",
    "khat": "Pareto\nk-hat",
}
_FILLS = VERDICT_COLOURS | {"negligible": VERDICT_COLOURS["safe"], None: "#ffffff"}
_MEANINGS = {"safe": "safe, or negligible", "undetermined": "undetermined", "affected": "affected", None: "not judged"}


def metric_map(comparison: Comparison, axes: Any = None, *, decision: str | None = None) -> Figure:
    """For each decision, every approximation's regret beside its distances, coloured by verdict or status.

    A distance that is ``affected`` says that the distributions differ; only the regret says that it matters.

    Parameters
    ----------
    comparison
        From :func:`vbdecide.compare`.
    axes
        One matplotlib axes for each decision shown; by default a new figure.
    decision
        Show only this one.

    Returns
    -------
    matplotlib.figure.Figure
    """
    expect(comparison, Comparison)
    if decision is not None and decision not in comparison.decisions:
        raise unknown("decision", decision, comparison.decisions)
    names, decisions = comparison.approximations, comparison.decisions if decision is None else [decision]
    columns = [name for name in _COLUMNS if any(name in report.metrics for report in comparison.reports.values())]
    headings = ["Regret\n(loss units)", "Decisive\nmetric", *(_COLUMNS[name] for name in columns)]
    with drawing(axes, (DOUBLE, 0.5 + len(decisions) * (0.45 + 0.33 * len(names))), rows=len(decisions)) as canvas:
        for panel, decision in zip(canvas.panels, decisions, strict=True):
            reports = [comparison[name, decision] for name in names]
            mixed = len({report.decision["tail"][0] for report in reports if "tail_gap" in report.metrics}) > 1
            _draw_cells(panel, [_cells(report, columns, mixed) for report in reports])
            panel.set_yticks(range(len(names)), [fold(name, 20) for name in names])
            shown = [] if canvas.own and panel is not canvas.panels[-1] else headings
            panel.set_xticks(range(len(shown)), shown)
            decisive = dict.fromkeys(metric_name(r, r.decisive_metric) for r in reports if r.decisive_metric)
            depends = f"\nDepends on the {fold(' or the '.join(decisive), 80, 1)}" if decisive else ""
            panel.set_title(fold(decision, 85) + depends)
        if canvas.own:
            canvas.legend([(Patch(fc=_FILLS[key], ec=GREY, lw=0.5), text) for key, text in _MEANINGS.items()])
        return canvas.figure


def _cells(report: Report, columns: list[str], name_tail: bool) -> list[_Cell]:
    columns = [report.decisive_metric or "", *columns]
    metrics = [report.metrics.get(name) for name in columns]
    # A distance from a reference that failed its checks says nothing, whatever status a stored report gave it.
    doubted = bool(report.reference["failures"])
    statuses = [("undetermined" if doubted else found.status) if found and found.status else None for found in metrics]
    tails = [
        f" ({report.decision['tail'][0]})" if name_tail and found and name == "tail_gap" else ""
        for name, found in zip(columns, metrics, strict=True)
    ]
    return [(report.regret, report.verdict, ""), *zip(metrics, statuses, tails, strict=True)]


def _draw_cells(panel: Axes, rows: list[list[_Cell]]) -> None:
    edges = [[at - 0.5 for at in range(count + 1)] for count in (len(rows[0]), len(rows))]
    fills = [[to_rgb(_FILLS[status]) for _, status, _ in row] for row in rows]
    panel.pcolormesh(*edges, fills, edgecolors="#bbbbbb", linewidth=0.4)
    for y, row in enumerate(rows):
        for x, (found, status, suffix) in enumerate(row):
            look: dict[str, Any] = {"ha": "center", "color": "white" if status == "affected" else INK}
            if found is None or math.isnan(found.value):
                panel.text(x, y, "unknown", va="center", fontsize="small", **look)
                continue
            value = str(found).partition(" [")[0] + suffix
            low, high = f"{found.low:.3g}", f"{found.high:.3g}"
            interval = "" if low == high else f"{low} to {high}"
            if found.value == -math.inf:
                interval = "top weights equal"
            panel.text(x, y - 0.02, value, va="baseline", weight="bold" if x == 0 else "normal", **look)
            panel.text(x, y + 0.1, interval, va="top", fontsize="x-small", **look)
    panel.axvline(0.5, color="white", linewidth=5)
    panel.set_ylim(len(rows) - 0.5, -0.5)
    panel.tick_params(length=0)
    panel.spines[:].set_visible(False)
