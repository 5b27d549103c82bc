"""One report in three panels: what differs, what that costs, and why."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vbdecide.evaluation.report import opening, wording
from vbdecide.evaluation.report.report import Report
from vbdecide.plots.drawing.canvas import (
    ACCENT,
    DOUBLE,
    GREY,
    PALE,
    REFERENCE,
    TOLERANCE,
    dots,
    drawing,
    expect,
    keys,
    series,
    stroke,
)
from vbdecide.plots.drawing.marks import LOSS_UNITS, ends, fold, label_axis, limits, note, whiskers
from vbdecide.plots.drawing.posteriors import draw_posteriors
from vbdecide.plots.unit_regrets import shown_unit

_REGRET: dict[str, Any] = {"color": ACCENT, "alpha": 0.35, "linewidth": 4, "solid_capstyle": "butt"}
_MOST_CONSTRAINTS = 3


def overview(report: Report, axes: Any = None, *, quantity: str | None = None, unit: str = LOSS_UNITS) -> Figure:
    """Both posteriors of the decision quantity, both risk curves with the two actions, and the attribution.

    Parameters
    ----------
    report
        From :func:`vbdecide.evaluate` or ``Report.load``. With many units, the curves are the worst served one's.
    axes
        Three matplotlib axes to draw in; by default a new figure, two journal columns wide.
    quantity, unit
        What to call the quantity, and the unit of the loss.

    Returns
    -------
    matplotlib.figure.Figure
    """
    expect(report, Report)
    lines = opening.finding(report)[: 3 + _MOST_CONSTRAINTS] if report.curves else opening.finding(report)[:1]
    headline = [fold(line, 108, 3) for line in (*lines, opening.metrics(report), opening.cause(report)) if line]
    height = (2.5 if report.curves else 1.0) + 0.15 * "\n".join(headline).count("\n")
    with drawing(axes, (DOUBLE, height), columns=3, width_ratios=[1, 1, 0.85]) as canvas:
        canvas.headline("\n".join(headline))
        posteriors, risks, causes = canvas.panels
        if not report.curves:
            for panel in canvas.panels:
                panel.set_axis_off()
            note(posteriors, report.reason or "", 105 if canvas.own else 30)
            posteriors.texts[-1].set_in_layout(False)
            return canvas.figure
        curves = report.curves
        whose = "" if report.units is None else f" for unit {fold(report.decision['unit'], 14, 1)}"
        draw_posteriors(posteriors, *(np.array(curves[f"{side}_quantiles"]) for side in ("approximation", "reference")))
        label_axis(posteriors.xaxis, quantity or report.decision["measured"])
        posteriors.set_title(f"Beliefs{whose}")
        _draw_risks(risks, report, unit)
        risks.set_title("Cost of each action")
        _draw_causes(causes, report, unit)
        causes.set_title("Shares of the regret")
        sides = [(REFERENCE, "reference, its action"), (series(0), "approximation, its action")]
        canvas.legend(keys([*sides, (_REGRET, "regret"), (TOLERANCE, "tolerance")]))
        return canvas.figure


def _draw_risks(panel: Axes, report: Report, unit: str) -> None:
    """Each side's risk above that of its own action, so that regret is the height of the reference's curve."""
    curves, result = report.curves, shown_unit(report)
    actions = np.array(curves["actions"], dtype=float)
    chosen, best = (int(np.abs(actions - curves[key]).argmin()) for key in ("action_at", "best_at"))
    risks = [np.array(curves[key], dtype=float) for key in ("reference_risk", "approximation_risk")]
    reference, approx = (np.where(np.isfinite(risk), risk, np.nan) for risk in risks)
    reference, approx = reference - reference[best], approx - approx[chosen]
    listed = curves["axis"] == "list"
    nudge = 0.1 if listed else 0.0

    def oriented(action: Any, risk: Any) -> tuple[Any, Any]:
        return (risk, action) if listed else (action, risk)

    # The reference's marker is the larger, so that it still shows where both pick the same action.
    sides = ((reference, REFERENCE, -nudge, best, 8), (approx, series(0), nudge, chosen, 4.5))
    for risk, style, shift, own, size in sides:
        look = dots(style) | {"markerfacecolor": "white"} if listed else stroke(style)
        panel.plot(*oriented(actions + shift, risk), **look)
        panel.plot(*oriented(actions[own] + shift, 0), **dots(style), markersize=size, zorder=4)
    needed = [0, result.tolerance, *ends([result.regret])]
    view = limits([*reference, *approx, *needed], 0.08)
    if result.regret.value != 0 and np.isfinite(reference[chosen]):
        at, error = actions[chosen] - nudge, {"xerr" if listed else "yerr": whiskers([result.regret])}
        panel.plot(*oriented([at, at], [0, reference[chosen]]), **_REGRET, zorder=1)
        panel.errorbar(*oriented(at, reference[chosen]), **error, color=ACCENT, linewidth=0.9, capsize=2, zorder=5)
    (panel.axvline if listed else panel.axhline)(result.tolerance, **TOLERANCE)
    if listed:
        panel.set_yticks(actions, [fold(label, 16, 2 if len(actions) < 6 else 1) for label in curves["labels"]])
        panel.set(xlim=view, ylim=(len(actions) - 0.5, -0.5))
    else:
        # A steep loss would flatten the part between the two actions.
        top = min(view[1], 6 * max(limits(needed, 0)[1], abs(np.nan_to_num(approx[best]))))
        bottom = min(np.nanmin([*reference, *approx, 0]), 0)
        panel.set(xlim=limits(actions, 0.04), ylim=limits([bottom, top]))
        path = "Share of the way from the reference's action to the approximation's"
        label_axis(panel.xaxis, path if curves["axis"] == "path" else "Action")
    label_axis(panel.xaxis if listed else panel.yaxis, f"Extra risk ({unit})", 26)


def _draw_causes(panel: Axes, report: Report, unit: str) -> None:
    regret = report.regret
    if report.reference["failures"]:
        return note(panel, "The reference failed its checks, so no cause is given.", 26)
    if regret.value < 0:
        return note(panel, "The action seems cheaper only because it risks a constraint.", 26)
    if not regret.low > 0:
        return note(panel, "There is no regret beyond Monte Carlo noise, so nothing to explain.", 26)
    if not report.attribution:
        return note(panel, "The regret could not be split into causes; see the report's notes.", 26)
    if report.cause and report.cause.kind == "missed_mode":
        mass = wording.percent(report.cause.size)
        return note(
            panel, f"A missed mode, with {mass} of the probability. No repair of a mean or an sd would restore it.", 24
        )
    parts, shares = zip(*report.attribution.items(), strict=True)
    colours = [ACCENT if part == report.driver and report.attribution[part] > 0 else PALE for part in parts]
    panel.barh(parts, shares, 0.6, color=colours, edgecolor=GREY, linewidth=0.5)
    for row, share in enumerate(shares):
        alone = parts[row] == "dependence" and len(report.decision["elements"]) == 1
        text = "not assessed" if alone else f"{round(100 * share / regret.value):,}%"
        panel.annotate(text, (max(share, 0), row), (3, 0), textcoords="offset points", va="center", fontsize="small")
    panel.axvline(0, color=GREY, linewidth=0.6)
    low, high = min(0, *shares), max(shares)
    panel.set(xlim=(1.05 * low, high + 0.4 * (high - low)), ylim=(len(parts) - 0.5, -0.5))
    label_axis(panel.xaxis, f"{'Regret' if report.units is None else 'Total regret'} ({unit})", 24)
    panel.locator_params(axis="x", nbins=3)
