"""A check of every parameter: the two intervals of each, beside its verdicts."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from vbdecide.evaluation.check import USES, Check, CheckedUse, Use
from vbdecide.evaluation.report.wording import WORST_FIRST
from vbdecide.plots.drawing.canvas import DOUBLE, REFERENCE, drawing, expect, keys, series, verdict_marker
from vbdecide.plots.drawing.marks import fold, label_axis, limits

# A fit that is far off would squeeze every other row into a line.
_FURTHEST = 5


def intervals(check: Check, axes: Any = None, *, most: int = 20) -> Figure:
    """Draw the mean and 95% interval of the worst elements on both sides, with their three verdicts.

    Parameters
    ----------
    check
        From :func:`vbdecide.check`.
    axes
        Two matplotlib axes to draw in; by default a new figure.
    most
        The number of elements to show.

    Returns
    -------
    matplotlib.figure.Figure
    """
    expect(check, Check)
    elements = check.elements
    shown = list(elements.values())[: max(most, 1)]
    with drawing(axes, (DOUBLE, 1.1 + 0.22 * len(shown)), columns=2, width_ratios=[1, 2.4]) as canvas:
        verdicts, ranges = canvas.panels
        which = "Every parameter" if len(shown) == len(elements) else f"The worst {len(shown)} of {len(elements):,}"
        canvas.headline(f"{which}: can the fit's estimate, 95% interval and sign be trusted?")
        for verdict in WORST_FIRST:
            cells = [
                (x, y) for y, uses in enumerate(shown) for x, use in enumerate(USES) if uses[use].verdict == verdict
            ]
            verdicts.plot(*np.reshape(cells, (-1, 2)).T, **verdict_marker(verdict), markersize=7)
        verdicts.set_xticks(range(len(USES)), list(USES))
        verdicts.set_yticks(range(len(shown)), [fold(name, 26, 1) for name in list(elements)[: len(shown)]])
        verdicts.set_xlim(-0.6, len(USES) - 0.4)
        verdicts.tick_params(length=0)
        verdicts.spines[:].set_visible(False)
        _draw_intervals(ranges, shown)
        for panel in canvas.panels:
            panel.set_ylim(len(shown) - 0.4, -0.6)
        marks = [(Line2D([], [], **verdict_marker(v), markersize=7), v) for v in ("safe", "undetermined", "affected")]
        canvas.legend([*marks, *keys([(REFERENCE, "reference"), (series(0) | {"linestyle": "-"}, "fit")])])
        return canvas.figure


def _draw_intervals(panel: Axes, shown: list[dict[Use, CheckedUse]]) -> None:
    fit = np.array([[uses["estimate"].action, *uses["interval"].action] for uses in shown])
    true = np.array([[uses["estimate"].best_action, *uses["interval"].best_action] for uses in shown])
    half = (true[:, 2:] - true[:, 1:2]) / 2
    sides = [(side - true[:, :1]) / np.where(half > 0, half, 1) for side in (true, fit)]
    rows = np.arange(len(shown))
    for side, style, nudge in zip(sides, (REFERENCE, series(0)), (-0.17, 0.17), strict=True):
        panel.hlines(rows + nudge, side[:, 1], side[:, 2], color=style["color"], linewidth=1.3)
        panel.plot(side[:, 0], rows + nudge, style["marker"], color=style["color"], markersize=3.5)
    for row in np.flatnonzero(np.abs(sides[1][:, 0]) > _FURTHEST):
        mean = sides[1][row, 0]
        panel.plot(np.sign(mean) * _FURTHEST, row + 0.17, ">" if mean > 0 else "<", color=series(0)["color"])
    panel.set(xlim=limits(np.clip(sides, -_FURTHEST, _FURTHEST), 0.03), yticks=[])
    panel.spines["left"].set_visible(False)
    label_axis(panel.xaxis, "Distance from the reference's mean, in halves of its 95% interval", 70)
