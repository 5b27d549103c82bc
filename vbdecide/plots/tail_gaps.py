"""How distributions that agree in the middle differ in a tail."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, NullFormatter

from vbdecide.evaluation.compare import Comparison
from vbdecide.evaluation.report.report import Report
from vbdecide.metrics.intervals import negated
from vbdecide.plots.drawing.canvas import DOUBLE, GREY, PALE, REFERENCE, drawing, keys, series, stroke
from vbdecide.plots.drawing.marks import draw_rows, fold, label_axis, limits, number
from vbdecide.plots.drawing.posteriors import levels_of
from vbdecide.plots.drawing.selection import doubt, judged_reports


def tails(
    result: Report | Comparison, axes: Any = None, *, decision: str | None = None, quantity: str | None = None
) -> Figure:
    """The tail that the decision cares about, and the gaps in the mean, VaR and CVaR with their intervals.

    With many units, approximations that serve a different unit worst than the first one does are left out, and the
    title says so.

    Parameters
    ----------
    result
        From :func:`vbdecide.evaluate` or :func:`vbdecide.compare`.
    axes
        Two matplotlib axes to draw in; by default a new figure.
    decision
        Which one to show, if there are several.
    quantity
        What to call the quantity.

    Returns
    -------
    matplotlib.figure.Figure
    """
    every = judged_reports(result, decision)
    first = next(iter(every.values()))
    side, depth = first.decision["tail"]
    shown = [
        (index, name, report)
        for index, (name, report) in enumerate(every.items())
        if all(report.decision[key] == first.decision[key] for key in ("unit", "tail"))
    ]
    with drawing(axes, (DOUBLE, 2.5), columns=2) as canvas:
        curves, gaps = canvas.panels
        lines = [(first.curves["reference_quantiles"], REFERENCE)]
        lines += [(report.curves["approximation_quantiles"], series(index)) for index, _, report in shown]
        halves = [np.array(values if side == "lower" else values[::-1])[: len(values) // 2] for values, _ in lines]
        for half, (_, style) in zip(halves, lines, strict=True):
            curves.plot(half, levels_of(half) / 2, **stroke(style))
        curves.axhline(1 - depth, color=GREY, linewidth=0.5)
        across: dict[str, Any] = {"xycoords": curves.get_yaxis_transform(), "textcoords": "offset points"}
        place, align = (0.02, "left") if side == "lower" else (0.98, "right")
        curves.annotate(f"VaR {depth:g}", (place, 1 - depth), (0, 2), **across, ha=align, color=GREY, size="small")
        curves.set(yscale="log", xlim=limits(halves), ylim=(0.5 / len(lines[0][0]), 0.6))
        curves.yaxis.set(major_formatter=FuncFormatter(number), minor_formatter=NullFormatter())
        curves.set_ylabel(f"Probability of a {'higher' if side == 'upper' else 'lower'} value")
        label_axis(curves.xaxis, quantity or first.decision["measured"], 50)
        whose = "" if first.units is None else f" of unit {fold(first.decision['unit'], 20, 1)}"
        missing = f"\n({len(every) - len(shown)} left out: another unit or tail)" if len(shown) < len(every) else ""
        curves.set_title(f"The {side} tail{whose}{missing}{doubt(every.values())}")

        rows = {"Mean": None, f"VaR {depth:g}": f"var_gap_{side}", f"CVaR {depth:g}": f"cvar_gap_{side}"}
        found = {
            index: {row: r.metrics[key] if key else negated(r.metrics["mean_error"]) for row, key in rows.items()}
            for index, _, r in shown
        }
        threshold = first.metrics["tail_gap"].threshold or 0.0
        gaps.axvspan(-threshold, threshold, color=PALE, linewidth=0)
        draw_rows(gaps, list(rows), found, [-threshold, threshold])
        label_axis(gaps.xaxis, "Reference minus approximation (quantity's units)", 50)
        gaps.set_title("The gaps")
        named = [(series(index), fold(name, 30, 1)) for index, name, _ in shown]
        canvas.legend([*keys([(stroke(REFERENCE), "reference"), *named]), (Patch(color=PALE), "negligible gap")])
        return canvas.figure
