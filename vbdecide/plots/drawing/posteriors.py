"""Two distributions of one quantity, drawn from their quantiles."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy.ndimage import gaussian_filter1d

from vbdecide.core.types import Array
from vbdecide.plots.drawing.canvas import PALE, REFERENCE, dots, series, stroke
from vbdecide.plots.drawing.marks import label_axis, limits

_MOST_STEMS = 30
_LARGEST_TIE = 0.03
_WIDEST_RATIO = 15
_BANDWIDTH = 6


def levels_of(quantiles: Array) -> Array:
    """The level of each of a report's quantiles."""
    return (np.arange(len(quantiles)) + 0.5) / len(quantiles)


def draw_posteriors(panel: Axes, approx: Array, reference: Array) -> None:
    """Probabilities of a few values, densities of smooth ones, and cumulative curves for anything between."""
    sides = ((reference, REFERENCE), (approx, series(0)))
    values = np.unique([approx, reference])
    spreads = [np.ptp(np.quantile(side, [0.1, 0.9])) for side in (approx, reference)]
    tie = max(np.unique(side, return_counts=True)[1].max() / len(side) for side in (approx, reference))
    if len(values) <= _MOST_STEMS:
        low, high = limits(values, 0.15)
        for (side, style), nudge in zip(sides, (-0.014, 0.014), strict=True):
            at, counts = np.unique(side, return_counts=True)
            at = at + nudge * (high - low)
            panel.vlines(at, 0, counts / len(side), color=style["color"], linewidth=1)
            panel.plot(at, counts / len(side), **dots(style))
        name = "Probability"
    elif tie > _LARGEST_TIE or max(spreads) > _WIDEST_RATIO * min(spreads):
        low, high = limits([_bulk(approx), _bulk(reference)])
        for side, style in sides:
            panel.plot(
                np.r_[min(low, side[0]), side, max(high, side[-1])], np.r_[0, levels_of(side), 1], **stroke(style)
            )
        name = "Cumulative probability"
    else:
        low, high = limits([_bulk(approx), _bulk(reference)])
        panel.fill_between(*density(reference), color=PALE, linewidth=0)
        for side, style in sides:
            panel.plot(*density(side), **stroke(style))
        name = "Density"
    panel.set_xlim(low, high)
    panel.set_ylim(0, 1.06 * panel.dataLim.y1)
    label_axis(panel.yaxis, name)


def density(quantiles: Array) -> tuple[Any, Any]:
    """The slope of the distribution function, lightly smoothed. It ends where the draws do, as at a boundary."""
    edges = np.linspace(*_bulk(quantiles), 161)
    slopes = np.diff(np.interp(edges, quantiles, levels_of(quantiles))) / np.diff(edges)
    smooth = gaussian_filter1d(slopes, _BANDWIDTH, mode="reflect")
    # Smoothing flattens peaks; adding back the smoothed remainder (Tukey's twicing) restores them.
    smooth += gaussian_filter1d(slopes - smooth, _BANDWIDTH, mode="reflect")
    return (edges[1:] + edges[:-1]) / 2, np.maximum(smooth, 0)


def _bulk(quantiles: Array) -> tuple[float, float]:
    """The range, short of tails so long that they would squeeze the rest into a line."""
    low, high = np.quantile(quantiles, [0.05, 0.95])
    reach = 0.8 * (high - low) or np.inf
    return max(quantiles[0], low - reach), min(quantiles[-1], high + reach)
