"""Labels, intervals and notes, as every figure draws them."""

import math
import re
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import FixedLocator, FuncFormatter, MaxNLocator

from vbdecide.core.estimate import Estimate
from vbdecide.core.types import Array
from vbdecide.plots.drawing.canvas import GREY, PALE, dots, series

LOSS_UNITS = "loss units"
_MOST_DECADES = 6


def _finite(values: Any) -> Array:
    array = np.asarray(values, dtype=float)
    return array[np.isfinite(array)]


def fold(text: object, width: int, lines: int = 2) -> str:
    """Text on at most so many lines. A cut keeps the end, where similar names tend to differ."""
    folded = textwrap.wrap(str(text), width, break_on_hyphens=False)
    if len(folded) > lines:
        end = " ".join(str(text).split())[-(width // 2) :]
        folded[lines - 1 :] = [f"{folded[lines - 1][: width - len(end) - 1]}…{end}"]
    return "\n".join(folded)


def label_axis(axis: Axis, text: str, width: int = 34) -> None:
    """Label a linear axis once its data is drawn. A large offset or power of ten goes into the label."""
    low, high = sorted(axis.get_view_interval())
    origin, span = 0.0, high - low
    if abs(low) > 2000 * span:
        step = 10.0 ** math.ceil(math.log10(10 * span))
        origin = round((low + high) / 2 / step) * step
    power = math.floor(math.log10(max(abs(low - origin), abs(high - origin))))
    unit = 1.0 if -3 <= power <= 4 else 10.0**power
    shift = f"{'minus' if origin > 0 else 'plus'} {abs(origin):,.15g}" if origin else ""
    changes = ", ".join(filter(None, [shift, "" if unit == 1 else f"in units of 1e{power}"]))
    axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], min_n_ticks=3))
    digits = 1 - math.floor(math.log10(span / unit / 5))
    axis.set_major_formatter(FuncFormatter(lambda x, _: number(round((x - origin) / unit, digits) + 0.0)))
    axis.set_label_text(fold(text, width, 3) + (f"\n{changes}" if changes else ""))


def label_log_axis(panel: Axes, which: Literal["x", "y"], text: str, values: Any, small: float) -> None:
    """Label an axis, and make it logarithmic above about ``small`` and linear through zero below."""
    finite = _finite(values)
    top = float(finite.max(initial=0))
    knee = 10.0 ** math.floor(math.log10(small if 0 < small < math.inf else top / 100 or 1))
    knee = max(knee, 10.0 ** (math.floor(math.log10(top or knee)) - _MOST_DECADES))
    low, high = min(1.5 * finite.min(initial=0), -0.2 * knee), 1.6 * max(top, knee)
    getattr(panel, f"set_{which}scale")("symlog", linthresh=knee, linscale=0.6)
    getattr(panel, f"set_{which}lim")(low, high)
    axis = getattr(panel, f"{which}axis")
    axis.set_major_formatter(FuncFormatter(number))
    axis.set_minor_locator(FixedLocator([knee * k * 10**n for n in range(_MOST_DECADES + 2) for k in range(2, 10)]))
    axis.set_label_text(fold(text, 50 if which == "x" else 28, 3))


def name_steps(panel: Axes, names: list[str]) -> None:
    """Name evenly spaced positions on the x axis."""
    # Settings from np.linspace come with rounding noise, as in 0.30000000000000004.
    rounded = [f"{float(name):.4g}" if re.fullmatch(r"-?\d\.\d{12,}", name) else name for name in names]
    every = -(-len(names) // 14)
    shown = [fold(name, 24, 1) for name in (rounded if len(set(rounded)) == len(names) else names)[::every]]
    crowded = (max(map(len, shown)) + 1) * len(shown) > 48
    slanted: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    panel.set_xticks(range(0, len(names), every), shown, **slanted)
    panel.set_xlim(-0.5, len(names) - 0.5)


def number(value: float, _position: object = None) -> str:
    """A tick's text, without mathematical markup."""
    return f"{value:g}".replace("-", "\N{MINUS SIGN}")


def note(panel: Axes, text: str, width: int = 30) -> None:
    """Say in a panel why there is nothing to draw."""
    panel.set_axis_off()
    panel.text(0.02, 0.92, fold(text, width, 12), va="top", color=GREY, transform=panel.transAxes)


def whiskers(estimates: Sequence[Estimate], reach: float | None = None) -> Any:
    """The distances down and up to the ends of each interval. An open end runs ``reach``, or far out of view."""
    values, lows, highs = np.array([(e.value, e.low, e.high) for e in estimates]).T
    if reach is None:
        reach = 100 * float(_finite(np.abs([values, lows, highs])).max(initial=0)) or 1.0
    with np.errstate(invalid="ignore"):
        return np.maximum(np.nan_to_num([values - lows, highs - values], posinf=reach, neginf=0), 0)


def limits(values: Any, margin: float = 0.06) -> tuple[float, float]:
    """A view that holds every finite value."""
    finite = _finite(values)
    low, high = (finite.min(), finite.max()) if finite.size else (0.0, 0.0)
    pad = margin * (high - low) or max(1.0, 1e-9 * abs(low))
    return float(low - pad), float(high + pad)


def ends(estimates: Sequence[Estimate]) -> list[float]:
    """Each value and both ends of its interval."""
    return [end for found in estimates for end in (found.low, found.value, found.high)]


def draw_rows(
    panel: Axes, rows: Sequence[str], found: Mapping[int, Mapping[str, Estimate]], in_view: Sequence[float] = ()
) -> None:
    """Named rows, each with a point and an interval for every series that has one there."""
    for place, (index, estimates) in enumerate(found.items()):
        if shown := list(estimates.values()):
            at = np.array([rows.index(row) for row in estimates]) + (place - (len(found) - 1) / 2) * 0.7 / len(found)
            panel.errorbar([e.value for e in shown], at, xerr=whiskers(shown), **dots(series(index)), elinewidth=0.9)
    panel.axvline(0, color=GREY, linewidth=0.6, zorder=1)
    panel.set_yticks(range(len(rows)), rows)
    panel.hlines(np.arange(1, len(rows)) - 0.5, 0, 1, transform=panel.get_yaxis_transform(), color=PALE, linewidth=0.6)
    view = [0, *in_view, *(end for estimates in found.values() for end in ends(list(estimates.values())))]
    panel.set(xlim=limits(view), ylim=(len(rows) - 0.5, -0.5))
