"""One self-contained HTML page, for a reader who has never heard of regret."""

import base64
import math
import os
from pathlib import PureWindowsPath
from typing import Any

from matplotlib.figure import Figure

from vbdecide.core.errors import InputError
from vbdecide.core.runtime import replacing
from vbdecide.evaluation.check import Check
from vbdecide.evaluation.compare import Comparison
from vbdecide.evaluation.report import wording
from vbdecide.evaluation.report.fields import ApproximationSummary
from vbdecide.evaluation.report.opening import sentences
from vbdecide.evaluation.report.report import Report
from vbdecide.plots.drawing.canvas import VERDICT_COLOURS, expect
from vbdecide.plots.export.files import render
from vbdecide.plots.intervals import intervals
from vbdecide.plots.maps import metric_map
from vbdecide.plots.summary import overview
from vbdecide.plots.unit_regrets import worst_first

# Each overview takes most of a second to draw and 100 kB to hold.
_MOST_OVERVIEWS = 12
_OPEN_UNITS = 15


def save_html(result: Report | Comparison | Check, path: str | os.PathLike[str]) -> None:
    """Write a result as one page, with its figures inside and no scripts or links.

    Parameters
    ----------
    result
        From :func:`vbdecide.evaluate`, :func:`vbdecide.compare` or :func:`vbdecide.check`.
    path
        Where to write it; the name must end in ``.html``.
    """
    import jinja2

    expect(result, Report, Comparison, Check)
    if not os.fspath(path).lower().endswith((".html", ".htm")):
        raise InputError(f"Cannot save a page as {path}, which could overwrite other work; end its name with .html.")
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("vbdecide.plots.export", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    if isinstance(result, Report):
        content = {"report": _section(result, with_figure=True)}
    else:
        content = _check(result) if isinstance(result, Check) else _comparison(result)
    page = environment.get_template("page.html.jinja").render(content, colours=VERDICT_COLOURS, open_units=_OPEN_UNITS)
    with replacing(path) as temporary:
        temporary.write_text(page, encoding="utf-8")


def _inline(figure: Figure) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(render(figure, "svg")).decode()


def _untitled(figure: Figure) -> Figure:
    """The page has just said what the headline says."""
    figure.suptitle("")
    return figure


def _check(check: Check) -> dict[str, Any]:
    first, *rest = check.sentences()
    return {
        "check": {
            "fit": _fit(check.approximation),
            "verdict": check.verdict,
            "sentences": [first.removeprefix(check.verdict.upper()).strip(), *rest],
            "figure": _inline(_untitled(intervals(check))),
            "table": check.table(),
            "notes": check.footnotes(),
        }
    }


def _fit(summary: ApproximationSummary) -> str:
    """The method and the file. The page is for sending, so it leaves out the folders, with either kind of slash."""
    return ", ".join(dict.fromkeys(filter(None, (summary["method"], PureWindowsPath(summary["source"] or "").name))))


def _comparison(comparison: Comparison) -> dict[str, Any]:
    drawn = sorted(comparison.reports, key=lambda pair: comparison[pair].verdict == "safe")[:_MOST_OVERVIEWS]
    return {
        "map": _inline(metric_map(comparison)),
        "disagreements": comparison.disagreements,
        "decisions": [
            {
                "name": decision,
                "table": comparison.table(decision),
                "remarks": comparison.remarks(decision),
                "reports": {
                    name: _section(comparison[name, decision], (name, decision) in drawn)
                    for name in comparison.approximations
                },
            }
            for decision in comparison.decisions
        ],
    }


def _section(report: Report, with_figure: bool) -> dict[str, Any]:
    first, *rest = sentences(report)
    explained = report.regret.low > 0 and not report.reference["failures"]
    return {
        "name": report.decision["name"],
        "fit": _fit(report.approximation),
        "verdict": report.verdict,
        "sentences": [first.removeprefix(report.verdict.upper()).strip(), *rest],
        "figure": _inline(_untitled(overview(report))) if with_figure and report.curves else None,
        "table": wording.table(report),
        "causes": [
            (part, f"{share:.3g}", f"{report.repairs.get(part, math.nan):.3g}")
            for part, share in report.attribution.items()
            if explained
        ],
        "bounds": [
            (
                bound.formula + (" (estimated constant)" if bound.constant_is_estimated else ""),
                f"{bound.value:.3g}",
                f"{bound.low:.3g} to {bound.high:.3g}",
                f"{bound.slack:.3g}",
            )
            for bound in report.bounds.values()
        ],
        "units": [
            (
                unit.label,
                unit.verdict,
                wording.show_actions(unit.action, unit.best_action),
                wording.show_actions(unit.best_action, unit.action),
                unit.regret,
                f"{unit.tolerance:.3g}",
            )
            for unit in worst_first(report)
        ],
        "notes": wording.footnotes(report),
    }
