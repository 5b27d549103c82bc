"""Figures, tables and the HTML page, from finished results. ``docs/figures.md`` shows each."""

from vbdecide.plots.acceptability import acceptability
from vbdecide.plots.export.files import save
from vbdecide.plots.export.page import save_html
from vbdecide.plots.export.tables import study_table, to_latex, to_markdown
from vbdecide.plots.fitting import elbo_trace, error_budget
from vbdecide.plots.intervals import intervals
from vbdecide.plots.joint import contours
from vbdecide.plots.maps import metric_map
from vbdecide.plots.regrets import regret_across, regret_against
from vbdecide.plots.studies import regret_against_cost, regret_by_method
from vbdecide.plots.summary import overview
from vbdecide.plots.tail_gaps import tails
from vbdecide.plots.unit_regrets import units

__all__ = [
    "acceptability",
    "contours",
    "elbo_trace",
    "error_budget",
    "intervals",
    "metric_map",
    "overview",
    "regret_across",
    "regret_against",
    "regret_against_cost",
    "regret_by_method",
    "save",
    "save_html",
    "study_table",
    "tails",
    "to_latex",
    "to_markdown",
    "units",
]
