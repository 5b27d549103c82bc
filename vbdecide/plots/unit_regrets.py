"""Many decisions at once: the regret of each unit."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from vbdecide.core.errors import InputError
from vbdecide.evaluation.report.report import Report
from vbdecide.evaluation.report.wording import WORST_FIRST
from vbdecide.evaluation.verdict import Unit
from vbdecide.plots.drawing.canvas import GREY, INK, SINGLE, drawing, expect, verdict_marker
from vbdecide.plots.drawing.marks import LOSS_UNITS, ends, fold, label_axis, limits, whiskers


def shown_unit(report: Report) -> Report | Unit:
    """The result that a report's curves, metrics and bounds describe: its worst served unit, or itself."""
    return next((unit for unit in report.units or () if unit.label == report.decision["unit"]), report)


def worst_first(report: Report) -> list[Unit]:
    """A report's units by verdict, then by regret."""
    return sorted(report.units or (), key=lambda unit: (WORST_FIRST.index(unit.verdict), -unit.regret.value))


def units(report: Report, axes: Any = None, *, most: int = 15, unit: str = LOSS_UNITS) -> Figure:
    """The regret of the ``most`` worst served units, each with its simultaneous interval and its tolerance.

    Parameters
    ----------
    report
        On a decision with units.
    axes
        One matplotlib axes to draw in; by default a new figure.
    most
        The number of units to show.
    unit
        What to call the unit of the loss.

    Returns
    -------
    matplotlib.figure.Figure
    """
    expect(report, Report)
    shown = worst_first(report)[: max(most, 1)]
    if report.units is None or not shown:
        raise InputError("This report has no judged units; use report.plot().")
    with drawing(axes, (SINGLE, 1.1 + 0.15 * len(shown))) as canvas:
        (panel,) = canvas.panels
        rows, regrets = np.arange(len(shown)), [found.regret for found in shown]
        values, tolerances = np.array([(found.regret.value, found.tolerance) for found in shown]).T
        panel.errorbar(values, rows, xerr=whiskers(regrets), linestyle="", color=GREY, linewidth=0.9)
        entries: list[tuple[Line2D, str]] = []
        for verdict in WORST_FIRST:
            if at := [row for row in rows if shown[row].verdict == verdict]:
                entries.append((panel.plot(values[at], at, **verdict_marker(verdict))[0], verdict))
        entries.append((panel.plot(tolerances, rows, "|", color=INK, markersize=8)[0], "tolerance"))
        panel.set_yticks(rows, [fold(found.label, 20, 1) for found in shown])
        panel.set(xlim=limits([0, *tolerances, *ends(regrets)]), ylim=(len(shown) - 0.4, -0.6))
        label_axis(panel.xaxis, f"Regret ({unit})", 44)
        count = len(report.units)
        panel.set_title("Regret of each unit" if len(shown) == count else f"The worst {len(shown)} of {count:,} units")
        canvas.legend(entries)
        return canvas.figure
