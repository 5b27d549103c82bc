"""The results that a figure shows, by name."""

from collections.abc import Mapping
from typing import Any

from vbdecide.core.errors import InputError, unknown
from vbdecide.evaluation.compare import Comparison
from vbdecide.evaluation.report.report import Report
from vbdecide.plots.drawing.canvas import expect


def judged_reports(result: Report | Comparison, decision: str | None) -> dict[str, Report]:
    """Each approximation's report on one decision, which may be left out if there is no other."""
    expect(result, Report, Comparison)
    if isinstance(result, Report):
        reports = {"approximation": result}
    else:
        if decision is None and len(result.decisions) > 1:
            raise InputError(f"This figure shows one decision; choose it, as in decision={result.decisions[0]!r}.")
        if (chosen := result.decisions[0] if decision is None else decision) not in result.decisions:
            raise unknown("decision", chosen, result.decisions)
        reports = {name: result[name, chosen] for name in result.approximations}
    for name, report in reports.items():
        if not report.curves:
            raise InputError(f"{name!r} was judged against no reference; evaluate it with model=... or reference=...")
    return reports


def by_name(results: Any, default: str, *kinds: type) -> dict[str, Any]:
    """A mapping of results of these kinds, or a single one under the name ``default``."""
    named = results if isinstance(results, Mapping) and results else {default: results}
    for result in named.values():
        expect(result, *kinds)
    return {str(name): result for name, result in named.items()}


def doubt(reports: Any) -> str:
    """What to add to a title if a reference behind these reports cannot be trusted."""
    return "\n(the reference failed its checks)" if any(report.reference["failures"] for report in reports) else ""
