"""Regret against distances, and across a family of decisions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vbdecide.core.errors import InputError, unknown
from vbdecide.evaluation.compare import Comparison
from vbdecide.evaluation.report.report import Report
from vbdecide.evaluation.report.wording import METRIC_NAMES
from vbdecide.evaluation.verdict import Unit
from vbdecide.plots.drawing.canvas import DOUBLE, GREY, SINGLE, TOLERANCE, dots, drawing, expect, keys, series
from vbdecide.plots.drawing.marks import (
    LOSS_UNITS,
    ends,
    fold,
    label_axis,
    label_log_axis,
    limits,
    name_steps,
    note,
    whiskers,
)
from vbdecide.plots.drawing.selection import doubt, judged_reports
from vbdecide.plots.unit_regrets import shown_unit

_DISTANCES = {
    "elbo_gap": "ELBO gap (nats)",
    "wasserstein1": "Wasserstein-1 (quantity's units)",
    "wasserstein2": "Wasserstein-2 (quantity's units)",
    "total_variation": "Total variation of the quantity",
    "joint_wasserstein2": "Joint Wasserstein-2 (reference sds)",
    "joint_total_variation": "Total variation of all parameters",
    "tail_gap": "Tail gap (quantity's units)",
    "khat": "Pareto k-hat",
}
_OF_THE_POSTERIOR = {"elbo_gap", "joint_wasserstein2", "joint_total_variation", "khat"}
_SHARES = {"evpi": "% of the value of perfect information", "risk": "% of the total risk"}
_BOUND: dict[str, Any] = {"marker": "_", "markersize": 9, "markeredgewidth": 1.3, "linestyle": ""}


def regret_against(
    comparison: Comparison,
    axes: Any = None,
    *,
    decision: str | None = None,
    metrics: Sequence[str] = ("elbo_gap", "wasserstein1", "total_variation"),
    unit: str = LOSS_UNITS,
) -> Figure:
    """Each approximation's regret against its distances, with the bound on regret that each distance gives.

    With many units, each approximation is shown at its worst served unit, as that is what its metrics and bounds
    describe; but at its total if all the ``metrics`` are of the whole posterior.

    Parameters
    ----------
    comparison
        From :func:`vbdecide.compare`.
    axes
        One matplotlib axes for each of ``metrics``; by default a new figure.
    decision
        Which one to show, if there are several.
    metrics
        The keys of the distances, a panel each.
    unit
        What to call the unit of the loss.

    Returns
    -------
    matplotlib.figure.Figure
    """
    expect(comparison, Comparison)
    reports = judged_reports(comparison, decision)
    metrics = [metrics] if isinstance(metrics, str) else metrics
    if odd := [name for name in metrics or [""] if name not in _DISTANCES]:
        raise unknown("metric", odd[0], _DISTANCES)
    totals = set(metrics) <= _OF_THE_POSTERIOR
    results = [report if totals else shown_unit(report) for report in reports.values()]
    tolerances = [result.tolerance for result in results]
    bounds = [b.value for report in reports.values() for b in report.bounds.values() if b.metric in metrics]
    view = [*tolerances, *bounds, *ends([result.regret for result in results])]
    first = next(iter(reports.values()))
    with drawing(axes, (DOUBLE if len(metrics) > 1 else SINGLE, 2.4), columns=len(metrics), sharey=True) as canvas:
        canvas.headline(
            fold(decision or comparison.decisions[0], 105 if len(metrics) > 1 else 50) + doubt(reports.values())
        )
        for panel, metric in zip(canvas.panels, metrics, strict=True):
            whose = "Regret" if first.units is None else "Total regret" if totals else "Worst unit's regret"
            label_log_axis(panel, "y", f"{whose} ({unit})", view, min(tolerances) / 3)
            _draw_against(panel, list(reports.values()), results, metric)
            if canvas.own:
                panel.label_outer()
        named = [(dots(series(index)), fold(name, 30, 1)) for index, name in enumerate(reports)]
        bounded = [(_BOUND | {"color": GREY}, "upper bound")] if bounds else []
        canvas.legend(keys([*named, *bounded, (TOLERANCE, "tolerance")]))
        return canvas.figure


def _draw_against(panel: Axes, reports: list[Report], results: list[Report | Unit], metric: str) -> None:
    known = {
        index: report
        for index, report in enumerate(reports)
        if metric in report.metrics and np.isfinite(report.metrics[metric].value)
    }
    if not known:
        note(panel, f"The {METRIC_NAMES[metric]} is not known for these approximations.")
        panel.set_axis_on()
        panel.set_xticks([])
        return
    for index, report in known.items():
        found, result, style = report.metrics[metric], results[index], series(index)
        errors = whiskers([result.regret]), whiskers([found])
        panel.errorbar(found.value, result.regret.value, *errors, **dots(style), elinewidth=0.9, zorder=3)
        if bounds := [bound.value for bound in report.bounds.values() if bound.metric == metric]:
            panel.plot(found.value, min(bounds), **_BOUND, color=style["color"])
            panel.vlines(found.value, result.regret.value, min(bounds), color=style["color"], linewidth=0.4, alpha=0.5)
    tolerances = [results[index].tolerance for index in known]
    left, right = limits([0, *ends([report.metrics[metric] for report in known.values()])], 0.08)
    if np.ptp(tolerances) <= 0.2 * max(tolerances):
        panel.axhline(np.median(tolerances), **TOLERANCE)
    else:
        # Each unit has its own tolerance, and the approximations serve different units worst.
        at, reach = np.array([report.metrics[metric].value for report in known.values()]), 0.06 * (right - left)
        panel.hlines(tolerances, at - reach, at + reach, **TOLERANCE)
    panel.set_xlim(left, right)
    label_axis(panel.xaxis, _DISTANCES[metric], 36)


def regret_across(
    results: Comparison | Mapping[Any, Comparison],
    axes: Any = None,
    *,
    decision: str | None = None,
    label: str = "Decision",
    relative: str | None = "evpi",
    joined: bool = True,
    unit: str = LOSS_UNITS,
) -> Figure:
    """Each approximation's regret along a loss parameter, such as the level or the cost ratio.

    Parameters
    ----------
    results
        A comparison over a mapping of decisions, such as ``{level: Decision(Quantile(level), ...)}``; they are
        spaced evenly in the order given. Or a mapping from settings, such as sample sizes, to comparisons.
    axes
        One matplotlib axes to draw in; by default a new figure.
    decision
        For such a mapping, which decision of each comparison to show.
    label
        The name of the parameter.
    relative
        Regret is a percentage of ``"evpi"`` (the value of perfect information) or of ``"risk"`` (the total). With
        None, or where a report has no such share, it is in ``unit``.
    joined
        Whether lines join the points, as suits settings that have an order.

    Returns
    -------
    matplotlib.figure.Figure
    """
    if isinstance(results, Mapping) and results:
        steps = {str(setting): judged_reports(found, decision) for setting, found in results.items()}
    else:
        expect(results, Comparison)
        assert isinstance(results, Comparison)
        steps = {name: judged_reports(results, name) for name in results.decisions}
    names = list(next(iter(steps.values())))
    if any(set(step) != set(names) for step in steps.values()):
        raise InputError("The comparisons name different approximations; give each the same ones.")
    every = [report for step in steps.values() for report in step.values()]
    if relative is not None and relative not in _SHARES:
        raise unknown("relative scale", relative, _SHARES)
    if relative and any(getattr(report, f"share_of_{relative}") is None for report in every):
        relative = None

    def factor(report: Report) -> float:
        return 100 / (report.evpi if relative == "evpi" else report.delivered_risk).value if relative else 1.0

    at = np.arange(len(steps))
    regrets = {name: [step[name].regret.scaled(factor(step[name])) for step in steps.values()] for name in names}
    tolerances = [np.median([r.tolerance * factor(r) for r in step.values()]) for step in steps.values()]
    with drawing(axes, (SINGLE, 2.5)) as canvas:
        (panel,) = canvas.panels
        entries = []
        for index, (name, found) in enumerate(regrets.items()):
            style = series(index) if joined else dots(series(index))
            nudge = (index - (len(names) - 1) / 2) * 0.25 / len(names)
            panel.errorbar(at + nudge, [e.value for e in found], whiskers(found), **style, elinewidth=0.8)
            entries.append((style, fold(name, 30, 1)))
        panel.stairs(tolerances, np.arange(len(steps) + 1) - 0.5, baseline=None, **TOLERANCE)
        view = [*tolerances, *(end for found in regrets.values() for end in ends(found))]
        label_log_axis(panel, "y", f"Regret ({_SHARES[relative] if relative else unit})", view, min(tolerances) / 3)
        name_steps(panel, list(steps))
        panel.set_xlabel(fold(label, 48))
        panel.set_title(doubt(every).strip())
        canvas.legend(keys([*entries, (TOLERANCE, "tolerance")]))
        return canvas.figure
