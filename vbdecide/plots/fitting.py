"""How a fit went: its objective, and where its error comes from."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from vbdecide.approximators.amortised.encoder import Encoder
from vbdecide.approximators.approximation import Approximation
from vbdecide.core.errors import InputError
from vbdecide.evaluation.error_budget import ErrorBudget
from vbdecide.plots.drawing.canvas import DOUBLE, GREY, SINGLE, dots, drawing, keys, series
from vbdecide.plots.drawing.marks import LOSS_UNITS, draw_rows, ends, fold, label_axis, label_log_axis, limits, note
from vbdecide.plots.drawing.selection import by_name

_ABSENT: dict[str, Any] = {"ha": "center", "va": "center", "color": GREY, "fontsize": "small"}


def elbo_trace(fits: Approximation | Encoder | Mapping[str, Approximation | Encoder], axes: Any = None) -> Figure:
    """The objective as a fit or an encoder's training went on, for one or several by name.

    For reverse KL it is the ELBO; for an encoder, the mean ELBO of a datum.

    Parameters
    ----------
    fits
        A fit or an encoder, or a dict of them.
    axes
        Matplotlib axes to draw on; by default a new figure is made.

    Returns
    -------
    Figure
        One line for each fit.
    """
    named = by_name(fits, getattr(fits, "method", "encoder"), Approximation, Encoder)
    records = {name: fit if isinstance(fit, Encoder) else fit.convergence for name, fit in named.items()}
    for name, record in records.items():
        if record is None or not record.trace:
            raise InputError(f"{name!r} has no record of its iterations; pass a variational fit from vb.fit.")
    traces = [np.array(record.trace) for record in records.values()]
    trained = all(isinstance(fit, Encoder) for fit in named.values())
    with drawing(axes, (SINGLE, 2.3)) as canvas:
        (panel,) = canvas.panels
        for index, trace in enumerate(traces):
            marked = slice(len(trace) - 1, None, -max(1, len(trace) // 8))
            panel.plot(np.arange(len(trace)) + 1, trace, **series(index), markevery=marked, markersize=3.5)
        # The first steps can lie so far down that the rest would look flat.
        late = np.concatenate([trace[len(trace) // 4 :] for trace in traces])
        low, high = limits(late, 0)
        every = np.concatenate(traces)
        panel.set_ylim(limits(every[every >= low - max(3 * (high - low), 5)]))
        label_axis(panel.yaxis, "ELBO of a datum (nats)" if trained else "ELBO or other objective (nats)")
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        panel.set_xlabel("Stage of training" if trained else "Iteration")
        labels = [
            fold(name, 30, 1) + ("" if getattr(record, "converged", True) else " (not converged)")
            for name, record in records.items()
        ]
        canvas.legend(keys([(series(index), label) for index, label in enumerate(labels)]))
        return canvas.figure


def error_budget(
    budgets: ErrorBudget | Mapping[Any, ErrorBudget], axes: Any = None, *, unit: str = LOSS_UNITS
) -> Figure:
    """Each source of error, as regret and as KL divergence, for one budget or several by name, on two axes.

    Parameters
    ----------
    budgets
        What :func:`vbdecide.error_budget` gave, or a dict of them.
    axes
        Matplotlib axes to draw on; by default a new figure is made.
    unit
        The unit of the loss, for the axis label.

    Returns
    -------
    Figure
        One row for each source.
    """
    named = by_name(budgets, "", ErrorBudget)
    rows = list(dict.fromkeys(part for budget in named.values() for part in (*budget.regret, *budget.kl)))
    with drawing(axes, (DOUBLE, 0.8 + len(rows) * (0.25 + 0.07 * len(named))), columns=2) as canvas:
        measures = {
            "regret": ("What it costs the decision", f"Regret ({unit})"),
            "kl": ("What it costs the ELBO", "KL divergence (nats)"),
        }
        for panel, (measure, (title, label)) in zip(canvas.panels, measures.items(), strict=True):
            found = {index: getattr(budget, measure) for index, budget in enumerate(named.values())}
            panel.set_title(title)
            if not any(found.values()):
                note(panel, "This is not known for these fits.")
                continue
            draw_rows(panel, rows, found)
            estimates = [estimate for parts in found.values() for estimate in parts.values()]
            largest = max((abs(estimate.value) for estimate in estimates if np.isfinite(estimate.value)), default=0)
            label_log_axis(panel, "x", label, ends(estimates), largest / 100)
            for at, row in enumerate(rows):
                values = [parts[row].value for parts in found.values() if row in parts]
                if not values or np.inf in values:
                    text = "infinite" if values else "not measured"
                    panel.text(0.5, at, text, **_ABSENT, transform=panel.get_yaxis_transform())
        if any(named):
            canvas.legend(keys([(dots(series(index)), fold(name, 30, 1)) for index, name in enumerate(named)]))
        return canvas.figure
