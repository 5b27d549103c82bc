"""Find a table's delimiter, header and decimal mark from its first lines, and read numbers as it spells them."""

import csv
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from vbdecide.core.errors import InputError

# A comma can be a decimal mark and a space can be padding, so they come late. The last stands for one column.
_DELIMITERS = "\t;|, \x1f"
_CELLS_EXAMINED = 5000
_ROWS_EXAMINED = 40
# R calls a coefficient (Intercept).
_UNIT = re.compile(r"\((?!Intercept\)).*\)|\[[^,\d]*\]|[-%$\u2013\u20ac\u00a3]")
_WORDS = {"true": 1.0, "false": 0.0} | dict.fromkeys(("", "na", "n/a", "#n/a", "null", "none", "<na>"), math.nan)
# Tables that turn a number with the given decimal mark into Python's spelling, with commas between thousands.
_SPELLINGS = {".": str.maketrans("\u2212", "-"), ",": str.maketrans("\u2212,.", "-.,")}
# Text that a spreadsheet would run.
FORMULA = re.compile(r"\s*[=+\-@\t\r]")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([,' \u00a0\u202f\u2019])\d{3}(\1\d{3})*(\.\d*)?")


@dataclass(frozen=True)
class Dialect:
    """How a table is written. ``start`` counts the lines, comments apart, that stand above the first draw."""

    delimiter: str
    names: list[str]
    header_line: int
    start: int
    titles: int = 0
    mark: str = "."
    has_units: bool = False


def number(cell: str, mark: str = ".") -> float | None:
    """The value of a cell whose decimal mark is ``mark``: NaN if it is missing, None if it is text."""
    text = unicodedata.normalize("NFKC", cell).strip()
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    text = text.translate(_SPELLINGS[mark])
    if grouped := _GROUPED.fullmatch(text):
        text = text.replace(grouped[1], "")
    try:
        return None if "_" in text else float(text)
    except ValueError:
        return None


def is_value(cell: str) -> bool:
    """Whether a cell holds a number, with either decimal mark, or a word for a missing one."""
    return bool(cell.strip()) and any(number(cell, mark) is not None for mark in _SPELLINGS)


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that the cells which can be read in only one way use; None if no cell settles it."""
    votes: Counter[str] = Counter()
    for cell in cells:
        if len(marks := [mark for mark in _SPELLINGS if number(cell, mark) is not None]) == 1:
            votes[marks[0]] += 1
    return votes.most_common(1)[0][0] if votes else None


def split(line: str, delimiter: str) -> list[str]:
    """The cells of one line."""
    if '"' not in line:
        return line.split() if delimiter == " " else line.split(delimiter)
    text = line.strip() if delimiter == " " else line
    return next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))


def find_dialect(lines: Sequence[tuple[int, str]], comment: tuple[int, str] | None, name: str) -> Dialect:
    """The dialect of numbered ``lines``. ``comment`` is the last one above them, where NumPy puts a header."""
    misfit = None
    for delimiter in _DELIMITERS:
        rows = [split(line, delimiter) for _, line in lines[:_ROWS_EXAMINED]]
        width = Counter(map(len, reversed(rows))).most_common(1)[0][0]
        start = _first_draw(rows, width)
        if start is None or (width == 1 and delimiter != _DELIMITERS[-1]):
            continue
        has_units = start > 1 and _are_units(rows[start - 1], rows[start - 2], width)
        if names := _counted_names(rows[start]):
            at, start, titles = lines[start][0], start + 1, start
        elif start:
            titles = start - 1 - has_units
            at, names = lines[titles][0], _rejoined(rows[titles])
        elif comment:
            at, names, titles = comment[0], _rejoined(split(comment[1].lstrip("# "), delimiter)), 0
        else:
            at, names, titles = lines[0][0], [], 0
        if len(names) == width - 1 and names and _are_row_names([row[0] for row in rows[start:]]):
            names = ["", *names]
        filled = max((_filled_width(row) for row in rows[start:] if len(row) == width), default=0)
        # Where they cannot have split the line, a title or a comment is the likelier thing to stand above numbers.
        if not any(names) or len(names) < filled or _filled_width(names) > width or (names[1:] and not any(names[1:])):
            misfit = misfit or (at, len(names), width)
            continue
        if width == 1 and misfit and not all(is_value(row[0]) for row in rows[start:]):
            continue
        names = names[: max(_filled_width(names), filled)]
        return Dialect(delimiter, names, at, start, titles, _mark(lines[start:], delimiter, name), has_units)
    if misfit and misfit[1]:
        raise InputError(
            f"{name}, line {misfit[0]}: the line above the numbers does not name their {misfit[2]} columns; "
            "give each column a name, and use semicolons between cells if the numbers have decimal commas."
        )
    problem = "has no header above its numbers" if misfit else "holds no rows of numbers"
    raise InputError(f"{name} {problem}; a table needs a line of column names, then one draw on each line.")


def _filled_width(row: Sequence[str]) -> int:
    return next((at for at in range(len(row), 0, -1) if row[at - 1].strip()), 0)


def _first_draw(rows: Sequence[Sequence[str]], width: int) -> int | None:
    """The first row that holds a number and is more than half filled, which a title or a header is not."""
    filled = [[cell for cell in row if cell.strip()] for row in rows]
    most = min(width, max(map(len, filled)))
    start = next((at for at, row in enumerate(filled) if 2 * len(row) > most and any(map(is_value, row[:50]))), None)
    while start and all(map(is_value, filled[start - 1])):
        start -= 1
    return start


def _are_units(row: Sequence[str], above: Sequence[str], width: int) -> bool:
    """Whether a row under a full line of names is plainly units: some are signs, in brackets, or repeated."""
    units, names = ([cell.strip() for cell in _rejoined(cells) if cell.strip()] for cells in (row, above))
    if not len(set(names)) == len(names) >= max(width - 1, len(units), 2):
        return False
    return len(set(units)) < len(units) or any(map(_UNIT.fullmatch, units))


def _counted_names(row: Sequence[str]) -> list[str]:
    """pandas calls the columns of a bare array 0, 1, 2, ..."""
    blank = int(not row[0].strip())
    if list(row[blank:]) != [str(i) for i in range(len(row) - blank)] or len(row) == 1:
        return []
    return [""] * blank + [f"theta[{i}]" for i in row[blank:]]


def _rejoined(cells: Sequence[str]) -> list[str]:
    """Mend names such as ``Sigma[1,2]`` that were written without quotes."""
    names: list[str] = []
    for cell in cells:
        if names and names[-1].count("[") > names[-1].count("]"):
            names[-1] += "," + cell
        else:
            names.append(cell[1:] if cell[:1] == "'" and FORMULA.match(cell[1:]) else cell.strip())
    return names


def _are_row_names(cells: Sequence[str]) -> bool:
    """R's write.table gives row names no heading. They must not be the whole parts of decimal commas."""
    if all(re.fullmatch(r"[0-9]{1,12}", cell) for cell in cells):
        return len(cells) > 2 and [int(cell) for cell in cells] == sorted(set(map(int, cells)))
    return not any(map(is_value, cells))


def _mark(lines: Sequence[tuple[int, str]], delimiter: str, name: str) -> str:
    marked: list[tuple[int, str]] = []
    for at, line in lines:
        marked += [(at, cell) for cell in split(line, delimiter) if "." in cell or "," in cell]
        if len(marked) > _CELLS_EXAMINED:
            break
    if mark := decimal_mark(cell for _, cell in marked[:_CELLS_EXAMINED]):
        return mark
    usual = "," if delimiter == ";" else "."
    for at, cell in marked[:_CELLS_EXAMINED]:
        if usual not in cell and is_value(cell):
            raise InputError(
                f"{name}, line {at}: {cell.strip()!r} may have a decimal mark or a thousands separator; "
                "save the table with commas between cells, decimal points and no thousands separators."
            )
    return usual
