"""Numbers as tables spell them."""

import math
import re
from collections import Counter
from collections.abc import Iterable

_WORDS = {"true": 1.0, "false": 0.0} | dict.fromkeys(("", "na", "n/a", "#n/a", "null", "none", "<na>"), math.nan)
# Tables that turn a number with the given decimal mark into Python's spelling, with commas between thousands.
SPELLINGS = {".": str.maketrans("\u2212", "-"), ",": str.maketrans("\u2212,.", "-.,")}
# Text that a spreadsheet would run.
FORMULA = re.compile(r"\s*[=+\-@\t\r]")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([,' \u00a0\u202f\u2019])\d{3}(\1\d{3})*(\.\d*)?")


def number(cell: str, mark: str = ".") -> float | None:
    """The value of a cell whose decimal mark is ``mark``: NaN if it is missing, None if it is text."""
    text = cell.strip()
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    text = text.translate(SPELLINGS[mark])
    if grouped := _GROUPED.fullmatch(text):
        text = text.replace(grouped[1], "")
    try:
        return None if "_" in text else float(text)
    except ValueError:
        return None


def is_value(cell: str) -> bool:
    """Whether a cell holds a number, with either decimal mark, or a word for a missing one."""
    return bool(cell.strip()) and any(number(cell, mark) is not None for mark in SPELLINGS)


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that the cells which can be read in only one way use; None if no cell settles it."""
    votes: Counter[str] = Counter()
    for cell in cells:
        if len(marks := [mark for mark in SPELLINGS if number(cell, mark) is not None]) == 1:
            votes[marks[0]] += 1
    return votes.most_common(1)[0][0] if votes else None
