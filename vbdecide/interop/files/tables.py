"""Plain tables of draws, as R, pandas and spreadsheets write them."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

import numpy as np

from vbdecide.core.errors import InputError
from vbdecide.core.types import Array
from vbdecide.interop.files.cells import SPELLINGS, number
from vbdecide.interop.files.dialect import Dialect, find_dialect, split
from vbdecide.interop.files.header import Header
from vbdecide.interop.files.raw import RawDraws, Request, check_size, listed
from vbdecide.interop.files.streams import numbered_lines, open_bytes

_BATCH_CELLS = 200_000
_HEAD_LINES, _HEAD_CHARACTERS = 1000, 5_000_000
# A spreadsheet's error values begin with # too.
_COMMENT = re.compile(r'\s*"?#(?!N/A|DIV/0|VALUE!|NUM!|REF!|NAME\?|NULL!|#+[,;\t])')
_EMPTY = re.compile(r'[\s,;|"\x1a]*|sep=.\s*|```\w*\s*')
_SUMMARY = re.compile(r"\s*((grand |sub)?totals?|sum|mean|average|median|sd|std|min|max|count):?\s*", re.IGNORECASE)


def recognises(head: bytes) -> bool:
    """Any file that no other format claims is tried as a table."""
    return True


def load(path: Path, request: Request) -> RawDraws:
    """Read the requested columns, checking every row's length."""
    try:
        with io.TextIOWrapper(open_bytes(path), encoding="utf-8-sig") as stream:
            return _Table(path, numbered_lines(stream, path)).read(request)
    except UnicodeDecodeError:
        raise InputError(
            f"{path} is not UTF-8 text, netCDF or .npz; save it as one of those (in a spreadsheet: CSV UTF-8)."
        ) from None
    except csv.Error as error:
        raise InputError(f"{path} is not a table ({error}); check its quotes.") from None


class _Table:
    """One pass over the lines of a table."""

    def __init__(self, path: Path, lines: Iterator[tuple[int, str]]) -> None:
        self.name = str(path)
        self.n_rows = 0
        self.comments: list[tuple[int, str]] = []
        self.last_comment: tuple[int, str] | None = None
        self.summaries: list[int] = []
        self.problems: dict[int, str] = {}
        self.chain_codes: dict[str, int] = {}
        self.lines = self._content(lines)

    def read(self, request: Request) -> RawDraws:
        head = list(islice(self.lines, 1))
        if not head:
            raise InputError(f"{self.name} holds no draws, only comments or empty rows; check that the fit finished.")
        comment, size = self.last_comment, 0
        for line in islice(self.lines, _HEAD_LINES):
            head.append(line)
            if (size := size + len(line[1])) > _HEAD_CHARACTERS and len(head) > 10:
                break
        dialect = find_dialect(head, comment, self.name)
        stan = any("stan_version" in text for _, text in self.comments)
        header = Header(dialect.names, request, self.name, dialect.header_line, stan=stan)
        rows = self._rows(chain(head[dialect.start :], self.lines), dialect, header.needed.tolist())
        blocks = [np.empty((0, len(header.needed)))]
        while batch := list(islice(rows, 1 + _BATCH_CELLS // (1 + len(header.needed)))):
            blocks.append(self._numbers(batch, header, dialect.mark))
            check_size(self.name, sum(block.size for block in blocks))
        comments = [(max(0, above - dialect.start), text) for above, text in self.comments]
        raw = header.assemble(np.concatenate(blocks), comments, self.problems)
        if dialect.titles:
            raw.set_aside.append(f"{dialect.titles} line(s) above the header were taken as a title.")
        if dialect.has_units:
            raw.set_aside.append("The line under the header was taken as units.")
        if self.summaries:
            raw.set_aside.append(f"Summary rows are not draws: line {listed(self.summaries)}.")
        return raw

    def _content(self, lines: Iterator[tuple[int, str]]) -> Iterator[tuple[int, str]]:
        for at, line in lines:
            if _COMMENT.match(line):
                self.comments.append((self.n_rows, line.lstrip(' "')))
                self.last_comment = at, line
            elif not _EMPTY.fullmatch(line):
                self.n_rows += 1
                yield at, line

    def _rows(
        self, lines: Iterator[tuple[int, str]], dialect: Dialect, needed: list[int]
    ) -> Iterator[tuple[int, list[str]]]:
        width = len(dialect.names)
        for at, line in lines:
            cells = split(line, dialect.delimiter)
            if len(cells) < width or "".join(cells[width:]).strip():
                raise InputError(
                    f"{self.name}, line {at}: the row has {len(cells)} cell(s) but the header has {width}; "
                    "the file is cut off or holds more than draws, so write it again or remove the line."
                )
            if cells[width - 1].strip() == dialect.names[-1]:
                raise InputError(f"{self.name}, line {at}: the header is repeated; pass each chain as its own file.")
            if _SUMMARY.fullmatch(cells[0] or cells[min(1, width - 1)]):
                self.summaries.append(at)
            else:
                yield at, [cells[column] for column in needed]

    def _numbers(self, batch: Sequence[tuple[int, list[str]]], header: Header, mark: str) -> Array:
        values = np.full((len(batch), len(header.needed)), np.nan)
        lines, rows = zip(*batch, strict=True)
        for at, (column, cells) in enumerate(zip(header.needed.tolist(), zip(*rows, strict=True), strict=True)):
            if column in self.problems:
                continue
            try:
                values[:, at] = cells if mark == "." else [cell.translate(SPELLINGS[mark]) for cell in cells]
            except ValueError:
                numbers = [number(cell, mark) for cell in cells]
                if column == header.roles.get("chain") and set(numbers) == {None}:
                    values[:, at] = [self.chain_codes.setdefault(cell, len(self.chain_codes)) for cell in cells]
                elif None in numbers:
                    row = numbers.index(None)
                    self.problems[column] = (
                        f"{self.name}, line {lines[row]} has {cells[row].strip()[:40]!r} under "
                        f"{header.names[column]!r}, which is not a number with the decimal mark {mark!r}; correct it."
                    )
                else:
                    values[:, at] = numbers
        return values
