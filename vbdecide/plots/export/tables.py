"""Results as LaTeX and Markdown tables, in which every name stays text."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from vbdecide.core.errors import InputError, unknown
from vbdecide.core.estimate import Estimate
from vbdecide.evaluation.check import Check
from vbdecide.evaluation.compare import Comparison
from vbdecide.evaluation.error_budget import ErrorBudget
from vbdecide.evaluation.report import wording
from vbdecide.evaluation.report.report import Report
from vbdecide.evaluation.studies.summary import is_study, mean_over_seeds, scores
from vbdecide.evaluation.verdict import any_broken
from vbdecide.plots.export.latex import tabular

if TYPE_CHECKING:
    import pandas as pd

_MARKDOWN = re.compile(r"[\\`*_\[\]<>|~&$]")
_DIGITS = {"share_of_evpi": ".1f", "density_calls": ".0f"}
_BEST = {"lowest": min, "highest": max}


@dataclass(frozen=True, repr=False)
class Table:
    """Rows of text, the header first, and the (row, column) of each cell that is the best of its kind."""

    rows: list[list[str]]
    best: frozenset[tuple[int, int]] = frozenset()

    def __str__(self) -> str:
        return "\n".join(wording.aligned(self.rows))

    __repr__ = __str__


Result: TypeAlias = "Report | Comparison | Check | ErrorBudget | Table | pd.DataFrame"


def to_latex(result: Result) -> str:
    r"""A ``tabular`` with the rules of the booktabs package, digits aligned and the least regret in bold.

    Parameters
    ----------
    result
        A report, comparison, check, error budget, DataFrame or :func:`study_table`. A study's whole frame is
        summarised by that function first.

    Returns
    -------
    str
        The table's source.

    Examples
    --------
    >>> import pandas as pd
    >>> import vbdecide as vb
    >>> vb.plots.to_latex(pd.DataFrame({"regret": [12.5, 0.25]})).splitlines()[4:6]
    ['$12.5\\phantom{0}$ \\\\', '$0.25$ \\\\']
    """
    table = _table(result)
    return tabular(table.rows, table.best)


def to_markdown(result: Result) -> str:
    """A pipe table, with the least regret in bold.

    Parameters
    ----------
    result
        As in :func:`to_latex`.

    Returns
    -------
    str
        The table's source.
    """
    table = _table(result)
    header, *rows = cells = [[_MARKDOWN.sub(r"\\\g<0>", cell) for cell in row] for row in table.rows]
    for row, column in table.best:
        cells[row][column] = f"**{cells[row][column]}**"
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


def study_table(
    frame: "pd.DataFrame",
    value: str = "share_of_evpi",
    *,
    by: str | Sequence[str] = ("dataset", "decision"),
    best: Literal["lowest", "highest"] | None = "lowest",
) -> Table:
    """A study with a column for each method: means over seeds, their 95% intervals, and the best of each row.

    Parameters
    ----------
    frame
        What :func:`vbdecide.study` or :func:`vbdecide.benchmark` gives, or some of its rows.
    value
        The column to show. ``share_of_evpi`` is shown in percent.
    by
        The columns that make the rows. Without ``"decision"``, each fit counts with its highest value.
    best
        Which mean to set in bold. Any other inside its interval is bold too, as noise could put it first.

    Returns
    -------
    Table
        Print it, or pass it to :func:`to_latex` or :func:`to_markdown`. A method with any failed fit in a row shows
        their number and no mean, since the mean of the rest would flatter it.
    """
    if best is not None and best not in _BEST:
        raise unknown("best", best, _BEST)
    by = [by] if isinstance(by, str) else list(by)
    fits = scores(frame, value, by)
    methods, digits = list(fits["approximator"].unique()), _DIGITS.get(value, ".3g")
    rows, bold = [[*by, *methods]], set()
    for names, group in fits.groupby(by, sort=False):
        cells, printed = [*names], {}
        for method in methods:
            own = group[group["approximator"] == method]
            if own.empty or (lost := own["value"].isna().sum()):
                cells.append("" if own.empty else f"{lost} of {len(own)} failed")
                continue
            found = mean_over_seeds(own)
            mean, low, high = (f"{number:{digits}}" for number in (found.value, found.low, found.high))
            printed[len(cells)] = Estimate(float(mean), float(low), float(high))
            cells.append(mean if low == high else f"{mean} [{low}, {high}]")
        if best and printed and len(methods) > 1:
            leader = _BEST[best](printed.values(), key=lambda found: found.value)
            bold |= {(len(rows), at) for at, found in printed.items() if leader.low <= found.value <= leader.high}
        rows.append(cells)
    return Table(_texts(rows), frozenset(bold))


def _table(result: Result) -> Table:
    import pandas as pd

    match result:
        case Table():
            return result
        case Report():
            return Table(_texts(wording.table(result)))
        case Comparison():
            return _comparison_table(result)
        case ErrorBudget() | Check():
            return Table(_texts(result.table()))
        case pd.DataFrame():
            return study_table(result) if is_study(result) else _frame_table(result)
    raise InputError(f"A table needs a report, comparison, error budget or DataFrame, not {type(result).__name__}.")


def _comparison_table(comparison: Comparison) -> Table:
    tables = {decision: comparison.table(decision) for decision in comparison.decisions}
    header = max((table[0] for table in tables.values()), key=len)
    rows, bold = [("decision", *header)], set()
    for decision, table in tables.items():
        reports = (comparison[name, decision] for name in comparison.approximations)
        ranked = [r.regret for r in reports if not r.reference["failures"] and not any_broken(r.constraints)]
        least = str(min(ranked, key=lambda regret: regret.value)) if ranked and len(table) > 2 else None
        for row in table[1:]:
            bold |= {(len(rows), at) for at, cell in enumerate(row, 1) if cell == least}
            rows.append((decision, *row, *[""] * (len(header) - len(row))))
    return Table(_texts(rows), frozenset(bold))


def _frame_table(frame: "pd.DataFrame") -> Table:
    import pandas as pd

    if any(frame.index.names) or not pd.api.types.is_integer_dtype(frame.index):
        frame = frame.reset_index(allow_duplicates=True)
    header = [" ".join(map(str, name)) if isinstance(name, tuple) else name for name in frame.columns]
    return Table(_texts([header, *frame.astype(object).where(frame.notna(), None).itertuples(index=False)]))


def _texts(rows: Iterable[Sequence[Any]]) -> list[list[str]]:
    return [[_text(cell) for cell in row] for row in rows]


def _text(cell: Any) -> str:
    if cell is None:
        return ""
    return str(cell) if isinstance(cell, float) and math.isinf(cell) else " ".join(wording.show_actions(cell).split())
