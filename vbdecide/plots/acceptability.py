"""Acceptability and EVPI curves: what each side believes across a parameter of the loss."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vbdecide.core.errors import InputError, unknown
from vbdecide.core.estimate import Estimate
from vbdecide.evaluation.compare import Comparison
from vbdecide.plots.drawing.canvas import DOUBLE, INK, drawing, expect, keys, series
from vbdecide.plots.drawing.marks import LOSS_UNITS, fold, label_axis, name_steps, note
from vbdecide.plots.drawing.selection import doubt, judged_reports

_MOST_ACTIONS = 6
_SIDES: dict[str, dict[str, Any]] = {
    "reference": {"linestyle": "-"},
    "approximation": {"linestyle": (0, (3, 1.5)), "markerfacecolor": "white"},
}


def acceptability(
    comparison: Comparison,
    axes: Any = None,
    *,
    approximation: str | None = None,
    label: str = "Decision",
    unit: str = LOSS_UNITS,
) -> Figure:
    """Draw each action's probability of being best, and EVPI, under the reference and under one approximation.

    Across a willingness to pay, these are the acceptability curves of van Hout and others (1994) and the EVPI curve.

    Parameters
    ----------
    comparison
        Over a mapping from a parameter's values to decisions. Numbers go on a number line, and names in order.
    axes
        Two matplotlib axes to draw in; by default a new figure.
    approximation
        Which one to show, if there are several.
    label, unit
        What to call the parameter, and the unit of the loss.

    Returns
    -------
    matplotlib.figure.Figure
    """
    expect(comparison, Comparison)
    names = comparison.approximations
    if approximation is None and len(names) > 1:
        raise InputError(f"This figure shows one approximation; choose it, as in approximation={names[0]!r}.")
    if (chosen := names[0] if approximation is None else approximation) not in names:
        raise unknown("approximation", chosen, names)
    numbers = _numbers(steps := comparison.decisions)
    at = np.arange(len(steps)) if numbers is None else np.sort(numbers)
    steps = steps if numbers is None else [steps[i] for i in np.argsort(numbers)]
    reports = [judged_reports(comparison, step)[chosen] for step in steps]
    with drawing(axes, (DOUBLE, 2.6), columns=2) as canvas:
        chances, worth = canvas.panels
        canvas.headline(fold(f"Approximation: {chosen}", 100, 1) + doubt(reports))
        entries = _draw_chances(chances, at, [report.probability_best or {} for report in reports])
        for side, field in zip(_SIDES, ("evpi", "approximation_evpi"), strict=True):
            _draw_curve(worth, at, [getattr(report, field) for report in reports], {"color": INK} | _SIDES[side])
        worth.set_ylim(bottom=0)
        worth.set_title("Value of perfect information")
        label_axis(worth.yaxis, f"EVPI ({unit})", 26)
        for panel in canvas.panels if entries else [worth]:
            if numbers is None:
                name_steps(panel, steps)
                panel.set_xlabel(fold(label, 48))
            else:
                label_axis(panel.xaxis, label, 48)
        sides = [({"color": INK} | style, side) for side, style in _SIDES.items()]
        canvas.legend(keys([*entries, *sides]))
        return canvas.figure


def _numbers(names: list[str]) -> list[float] | None:
    try:
        return [float(name) for name in names]
    except ValueError:
        return None


def _draw_chances(
    panel: Axes, at: Any, steps: list[dict[str, dict[str, Estimate]]]
) -> list[tuple[dict[str, Any], str]]:
    """Gives the style and name of each action drawn."""
    highest: dict[str, float] = {}
    for step in steps:
        for chances in step.values():
            highest |= {action: max(chance.value, highest.get(action, 0)) for action, chance in chances.items()}
    if not highest:
        note(panel, "Only a finite list of actions has probabilities of being best.", 40)
        return []
    likeliest = sorted(highest, key=highest.__getitem__, reverse=True)[:_MOST_ACTIONS]
    entries = []
    for index, action in enumerate(action for action in highest if action in likeliest):
        style = series(index) | _SIDES["reference"] | {"markersize": 3.5, "markevery": 1 + len(steps) // 12}
        for side, look in _SIDES.items():
            unknown_chance = Estimate.exact(np.nan)
            _draw_curve(panel, at, [step.get(side, {}).get(action, unknown_chance) for step in steps], style | look)
        entries.append((style, fold(action, 24, 1)))
    panel.set(ylim=(-0.03, 1.03), ylabel="Probability", title="Probability of being best")
    return entries


def _draw_curve(panel: Axes, at: Any, estimates: list[Estimate], style: dict[str, Any]) -> None:
    """A line in a pale band of its 95% intervals."""
    values, lows, highs = np.array([(found.value, found.low, found.high) for found in estimates]).T
    panel.plot(at, values, **style)
    panel.fill_between(at, lows, highs, np.isfinite(highs - lows), color=style["color"], alpha=0.12, linewidth=0)
