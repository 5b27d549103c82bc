"""A study's regrets, by method and against cost."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FuncFormatter, NullFormatter

from vbdecide.core.errors import unknown
from vbdecide.evaluation.studies.summary import scores
from vbdecide.plots.drawing.canvas import DOUBLE, PALE, SINGLE, TOLERANCE, dots, drawing, keys, series
from vbdecide.plots.drawing.marks import fold, label_log_axis, number

if TYPE_CHECKING:
    import pandas as pd

_COSTS = {"seconds": "Seconds for a fit", "density_calls": "Density calls for a fit"}
# The default tolerance, in percent of EVPI.
_USUAL_TOLERANCE = 5


def regret_by_method(frame: "pd.DataFrame", axes: Axes | None = None, *, by: str | None = None) -> Figure:
    """Each method's regret in a study: a small point for each seed, and a large one for their mean.

    Parameters
    ----------
    frame
        What :func:`vbdecide.study` or :func:`vbdecide.benchmark` gives, or some of its rows.
    axes
        One matplotlib axes to draw in; by default a new figure.
    by
        The column that makes the groups: by default ``"dataset"``, or ``"decision"`` if there is one data set.
        Where a group has several decisions, each fit is shown at its worst.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import vbdecide as vb
    >>> frame = vb.benchmark("laplace", against="meanfield", posteriors=["banana"], seeds=1)
    >>> figure = vb.plots.regret_by_method(frame)
    """
    import seaborn as sns

    by = by or ("dataset" if scores(frame, "share_of_evpi", [])["dataset"].nunique() > 1 else "decision")
    fits = scores(frame, "share_of_evpi", [by])
    groups, methods = list(fits[by].unique()), list(fits["approximator"].unique())
    # Each method has its own lane within a group, so seeds need no random jitter.
    lane = (fits["approximator"].map(methods.index) - (len(methods) - 1) / 2) * 0.8 / len(methods)
    fits = fits.assign(place=fits[by].map(groups.index) + lane)
    means = fits.groupby(["approximator", "place"], sort=False)["value"].agg(["mean", "min", "max", "count", "size"])
    means = means.reset_index()
    height = 1.1 + len(groups) * (0.08 + 0.075 * len(methods))
    with drawing(axes, (DOUBLE, height)) as canvas:
        (panel,) = canvas.panels
        colours = [series(methods.index(name))["color"] for name in means["approximator"]]
        panel.hlines(means["place"], means["min"], means["max"], colors=colours, linewidth=0.8)
        sns.scatterplot(fits, x="value", y="place", s=6, **_by_method(methods, panel))
        sns.scatterplot(means, x="mean", y="place", s=22, **_by_method(methods, panel))
        for (_, lost), colour in zip(means.iterrows(), colours, strict=True):
            if count := lost["size"] - lost["count"]:
                look: dict[str, Any] = {"color": colour, "fontsize": 6.5, "ha": "right", "va": "center"}
                text = f"{count} of {lost['size']} failed"
                panel.text(1, lost["place"], text, transform=panel.get_yaxis_transform(), **look)
        panel.axvline(_USUAL_TOLERANCE, **TOLERANCE)
        panel.hlines(np.arange(1, len(groups)) - 0.5, 0, 1, transform=panel.get_yaxis_transform(), color=PALE, lw=0.6)
        panel.set_yticks(range(len(groups)), [fold(group, 28) for group in groups])
        panel.set(ylim=(len(groups) - 0.5, -0.5), ylabel="")
        _label_regret(panel, "x", fits, len(frame) > len(fits))
        canvas.legend(_legend(methods))
        return canvas.figure


def regret_against_cost(frame: "pd.DataFrame", axes: Axes | None = None, *, cost: str = "seconds") -> Figure:
    """Regret against the cost of fitting: a small point for each fit, and a large one at each method's medians.

    Parameters
    ----------
    frame
        What :func:`vbdecide.study` or :func:`vbdecide.benchmark` gives, or some of its rows. Where there are several
        decisions, each fit is shown at its worst. A fit that failed counts as the worst in its method's median.
    axes
        One matplotlib axes to draw in; by default a new figure.
    cost
        ``"seconds"`` or ``"density_calls"``.

    Returns
    -------
    matplotlib.figure.Figure
    """
    import seaborn as sns

    if cost not in _COSTS:
        raise unknown("cost", cost, _COSTS)
    fits = scores(frame, "share_of_evpi", [])
    methods, lost = list(fits["approximator"].unique()), fits["value"].isna()
    medians = fits.fillna({"value": np.inf}).groupby("approximator", as_index=False)[[cost, "value"]].median()
    with drawing(axes, (SINGLE, 2.7)) as canvas:
        (panel,) = canvas.panels
        sns.scatterplot(fits, x=cost, y="value", s=9, alpha=0.4, **_by_method(methods, panel))
        outlined = {"edgecolor": "black", "linewidth": 0.6}
        sns.scatterplot(medians, x=cost, y="value", s=50, **_by_method(methods, panel) | outlined)
        panel.axhline(_USUAL_TOLERANCE, **TOLERANCE)
        _label_cost(panel, fits[cost].dropna(), _COSTS[cost])
        _label_regret(panel, "y", fits, len(frame) > len(fits))
        failures = fits.loc[lost, "approximator"].value_counts()
        canvas.legend(_legend([f"{name} ({failures[name]} failed)" if name in failures else name for name in methods]))
        return canvas.figure


def _by_method(methods: Sequence[Any], panel: Axes) -> dict[str, Any]:
    """Seaborn's arguments for one colour and marker to each method."""
    colours, markers = ({name: series(at)[key] for at, name in enumerate(methods)} for key in ("color", "marker"))
    mapped = {"hue": "approximator", "style": "approximator", "palette": colours, "markers": markers}
    return mapped | {"linewidth": 0, "legend": False, "zorder": 3, "ax": panel}


def _label_regret(panel: Axes, which: Literal["x", "y"], fits: "pd.DataFrame", worst: bool) -> None:
    text = f"{'Worst regret over decisions' if worst else 'Regret'} (% of EVPI)"
    # The room on the right is for the counts of failures.
    room = 4 if which == "x" and fits["value"].isna().any() else 1
    label_log_axis(panel, which, text, room * np.append(fits["value"], _USUAL_TOLERANCE), 0.1)


def _label_cost(panel: Axes, costs: "pd.Series", text: str) -> None:
    if not len(costs) or costs.min() == 0:
        label_log_axis(panel, "x", text, costs, costs[costs > 0].min())
        return
    low, high = 10 ** np.floor(np.log10(costs.min() / 1.2)), 10 ** np.ceil(np.log10(costs.max() * 1.2))
    panel.set(xscale="log", xlim=(low, high), xlabel=text)
    ticks = EngFormatter(sep="") if low >= 1 else FuncFormatter(number)
    panel.xaxis.set(major_formatter=ticks, minor_formatter=NullFormatter())


def _legend(names: Sequence[Any]) -> list[tuple[Any, str]]:
    styles = [(dots(series(at)), fold(name, 30, 1)) for at, name in enumerate(names)]
    return list(keys([*styles, (TOLERANCE, f"{_USUAL_TOLERANCE}% of EVPI")]))
