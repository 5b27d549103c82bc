"""Results as LaTeX and Markdown tables, in which every name stays text."""

import re
from collections.abc import Sequence
from typing import Any

from vbdecide.core.errors import InputError
from vbdecide.evaluation.compare import Comparison
from vbdecide.evaluation.error_budget import ErrorBudget
from vbdecide.evaluation.report import wording
from vbdecide.evaluation.report.report import Report

_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # At the start of a row, a rule or a line break would take these as its own argument.
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
    }
)
_NUMBER = r"-?(?:\d+\.?\d*(?:e[+-]\d+)?|inf)"
_NUMBERS = re.compile(rf"(?:[<>]= )?{_NUMBER}(?: to {_NUMBER}| \[{_NUMBER}, {_NUMBER}\])?")
_MATHEMATICS = {">=": r"\geq", "<=": r"\leq", "inf": r"\infty", " to ": "$ to $", " [": "$ $["}
_MARKDOWN = re.compile(r"[\\`*_\[\]<>|~&$]")


def to_latex(result: Any) -> str:
    """A ``tabular`` with the rules of the booktabs package.

    Parameters
    ----------
    result
        A report, comparison, error budget or DataFrame.

    Returns
    -------
    str
        The table's source.
    """
    header, *rows = (" & ".join(map(_latex, row)) + r" \\" for row in _rows(result))
    opening = rf"\begin{{tabular}}{{{'l' * (header.count(' & ') + 1)}}}"
    return "\n".join([opening, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", ""])


def _latex(cell: str) -> str:
    if not _NUMBERS.fullmatch(cell):
        return cell.translate(_LATEX)
    cell = re.sub(r"e\+?(-?)0*(\d+)", r"\\times10^{\1\2}", cell)
    for plain, typeset in _MATHEMATICS.items():
        cell = cell.replace(plain, typeset)
    return f"${cell}$"


def to_markdown(result: Any) -> str:
    """A pipe table.

    Parameters
    ----------
    result
        A report, comparison, error budget or DataFrame.

    Returns
    -------
    str
        The table's source.
    """
    header, *rows = ([_MARKDOWN.sub(r"\\\g<0>", cell) for cell in row] for row in _rows(result))
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


def _rows(result: Any) -> list[list[str]]:
    rows: list[Sequence[Any]]
    if isinstance(result, Report):
        rows = [*wording.table(result)]
    elif isinstance(result, Comparison):
        tables = {decision: result.table(decision) for decision in result.decisions}
        header = max((table[0] for table in tables.values()), key=len)
        rows = [("decision", *header)]
        rows += [(name, *row, *[""] * (len(header) - len(row))) for name, table in tables.items() for row in table[1:]]
    elif isinstance(result, ErrorBudget):
        rows = [*result.table()]
    else:
        rows = _frame_rows(result)
    return [[_text(cell) for cell in row] for row in rows]


def _frame_rows(frame: Any) -> list[Sequence[Any]]:
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"A table needs a report, comparison, error budget or DataFrame, not {type(frame).__name__}.")
    if any(frame.index.names) or not pd.api.types.is_integer_dtype(frame.index):
        frame = frame.reset_index(allow_duplicates=True)
    header = [" ".join(map(str, name)) if isinstance(name, tuple) else name for name in frame.columns]
    return [header, *frame.astype(object).where(frame.notna(), None).itertuples(index=False)]


def _text(cell: Any) -> str:
    return " ".join(("" if cell is None else wording.show_actions(cell)).split())
