"""Figures, tables and the HTML page, from finished results. ``docs/figures.md`` shows each."""

from vbdecide.plots.files import save
from vbdecide.plots.maps import metric_map
from vbdecide.plots.page import save_html
from vbdecide.plots.summary import overview
from vbdecide.plots.unit_regrets import units

__all__ = ["metric_map", "overview", "save", "save_html", "units"]
