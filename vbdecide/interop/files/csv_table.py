"""Delimited text with one draw on each line, as CmdStan, R, pandas and spreadsheets write it."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from vbdecide.core.errors import InputError
from vbdecide.core.types import Array
from vbdecide.interop.files import stan_csv
from vbdecide.interop.files.compression import open_bytes
from vbdecide.interop.files.raw import RawDraws, Request, check_size
from vbdecide.interop.files.tables.cells import Cells
from vbdecide.interop.files.tables.dialect import Dialect, find_dialect, number, split
from vbdecide.interop.files.tables.header import Header
from vbdecide.interop.files.tables.rows import assemble

LONGEST_LINE = 100_000_000
# Rows are parsed a batch at a time, so that only the needed columns are ever held whole.
BATCH_CHARACTERS = 1_000_000
_HEAD_LINES, _HEAD_CHARACTERS = 1000, 5_000_000
# A spreadsheet's error values begin with # too.
_COMMENT = re.compile(r'\s*"?#(?!N/A|DIV/0|VALUE!|NUM!|REF!|NAME\?|NULL!|#+[,;\t])')
_EMPTY = re.compile(r'[\s,;|"\x1a]*|sep=.\s*|```\w*\s*')
_NUMBER_STARTS = frozenset("-0123456789")
_TOTAL = re.compile(r"((grand )?totals?|sum):?", re.IGNORECASE)
_STATISTIC = re.compile(r"((grand |sub)?totals?|sum|mean|average|median|sd|std|min|max|count):?", re.IGNORECASE)


def load(path: Path, request: Request) -> RawDraws:
    """Read the requested columns, checking every row's length."""
    try:
        with io.TextIOWrapper(open_bytes(path), encoding="utf-8-sig") as stream:
            return _read(_Lines(stream, str(path)), request)
    except UnicodeDecodeError:
        raise InputError(
            f"{path} is not UTF-8 text or a known binary format; save it as CSV (in a spreadsheet: CSV UTF-8)."
        ) from None
    except csv.Error as error:
        raise InputError(f"{path} is not a table ({error}); check its quotes.") from None


class _Lines:
    """A file's lines without the empty ones. Each comment is kept, with the count of other lines above it."""

    def __init__(self, stream: TextIO, name: str) -> None:
        self.stream, self.name = stream, name
        self.comments: list[tuple[int, str]] = []
        self.comment_above: tuple[int, str] | None = None
        self.unended: str | None = None
        self.n_read = self.n_kept = 0

    def batches(self, characters: int) -> Iterator[str]:
        """The rest of the file, in whole lines. Each batch is to be passed to :meth:`kept` or :meth:`all_kept`."""
        while text := self.stream.read(characters):
            if len(rest := self.stream.readline(LONGEST_LINE)) == LONGEST_LINE:
                raise InputError(f"{self.name}: the limit is {LONGEST_LINE:,} characters a line; save fewer variables.")
            yield text + rest

    def all_kept(self, count: int) -> Array:
        """The line numbers of a batch that is known to hold only rows."""
        self.n_read, self.n_kept = self.n_read + count, self.n_kept + count
        return np.arange(self.n_read - count, self.n_read) + 1

    def kept(self, text: str) -> tuple[Array, list[str]]:
        """The numbers and the text of a batch's lines."""
        *lines, last = text.split("\n")
        if last:
            lines.append(last)
        dropped: list[int] = []
        for at in [at for at, line in enumerate(lines) if line[:1] not in _NUMBER_STARTS]:
            if _COMMENT.match(lines[at]):
                above = self.n_kept + at - len(dropped)
                self.comments.append((above, lines[at].lstrip(' "')))
                if not above:
                    self.comment_above = self.n_read + at + 1, lines[at]
            elif not _EMPTY.fullmatch(lines[at]):
                continue
            dropped.append(at)
        if last and len(lines) - 1 not in dropped:
            self.unended = last
        kept = np.delete(np.arange(len(lines)), dropped)
        numbers = self.n_read + 1 + kept
        self.n_read, self.n_kept = self.n_read + len(lines), self.n_kept + len(kept)
        return numbers, [lines[at] for at in kept] if dropped else lines

    def head(self) -> list[tuple[int, str]]:
        """Enough numbered lines to show how the table is written."""
        head: list[tuple[int, str]] = []
        for numbers, lines in map(self.kept, self.batches(BATCH_CHARACTERS // 5)):
            head += zip(numbers.tolist(), lines, strict=True)
            if len(head) > _HEAD_LINES or (len(head) > 10 and sum(len(line) for _, line in head) > _HEAD_CHARACTERS):
                break
        return head


def _read(source: _Lines, request: Request) -> RawDraws:
    if not (head := source.head()):
        raise InputError(f"{source.name} holds no draws, only comments or empty rows; check that the fit finished.")
    if by_stan := stan_csv.is_untouched([line for _, line in head[:2]]):
        dialect = Dialect(",", head[0][1].split(","), header_line=head[0][0], start=1)
    else:
        dialect = find_dialect(head[:_HEAD_LINES], source.comment_above, source.name)
    if not (rest := head[dialect.start :]):
        raise InputError(f"{source.name} holds no draws; check that the fit finished.")
    stan = any("stan_version" in text for _, text in source.comments)
    has_text = not stan and any(number(cell, dialect.mark) is None for cell in split(rest[0][1], dialect.delimiter))
    base = 1 if stan else None
    header = Header(dialect.names, request, source.name, dialect.header_line, model=stan, base=base, has_text=has_text)
    cells, line_numbers = _parse(rest, source, dialect, header)
    comments = [(max(0, above - dialect.start), text) for above, text in source.comments]
    if by_stan and source.unended and not stan_csv.ends_whole(source.unended, len(line_numbers), comments):
        raise InputError(
            f"{source.name}, line {line_numbers[-1]}: the row stops in or just after its last value, "
            "so the file is cut off; copy it or run the fit again."
        )
    if has_totals := _ends_with_totals(cells, header):
        cells = cells.rows(slice(-1))
    _check_rows_are_draws(cells, line_numbers, header)
    raw = assemble(header, cells, comments, _problems(cells, line_numbers, header, dialect.mark))
    if dialect.titles:
        raw.set_aside.append(f"{dialect.titles} line(s) above the header were taken as a title.")
    if dialect.has_units:
        raw.set_aside.append("The line under the header was taken as units.")
    if has_totals:
        raw.set_aside.append(f"The last line ({line_numbers[-1]}) holds totals, not a draw.")
    return raw


def _parse(head: list[tuple[int, str]], source: _Lines, dialect: Dialect, header: Header) -> tuple[Cells, Array]:
    """The needed cells of the rows in ``head`` and of all later ones, and each row's line number."""
    line_numbers = [np.array([at for at, _ in head])]
    parts = [_cells(line_numbers[0], [line for _, line in head], dialect, header)]
    # The parser pays for each column of each batch, so a wide table gets larger batches.
    for text in source.batches(int(np.clip(2000 * len(header.needed), BATCH_CHARACTERS, LONGEST_LINE))):
        check_size(header.name, source.n_kept * len(header.needed))
        # Nearly every batch is rows of plain numbers, and then no line needs looking at.
        if text.endswith("\n") and (plain := _plain_numbers(text, dialect, header)):
            parts.append(plain)
            line_numbers.append(source.all_kept(len(plain)))
        elif (kept := source.kept(text))[1]:
            parts.append(_cells(*kept, dialect, header))
            line_numbers.append(kept[0])
    check_size(header.name, source.n_kept * len(header.needed))
    return Cells.stacked(parts), np.concatenate(line_numbers)


def _cells(line_numbers: Array, lines: list[str], dialect: Dialect, header: Header) -> Cells:
    """The needed cells of rows in which some may be words, empty, or numbers as a spreadsheet spells them."""
    text = _rectangular(line_numbers, lines, dialect, header.name)
    if plain := _plain_numbers(text, dialect, header):
        return plain
    columns = [_read_column(column, dialect.mark) for column in _table(text, "string", dialect, header).columns]
    words = {at: own for at, (_, own) in zip(header.needed.tolist(), columns, strict=True) if own is not None}
    return Cells(header.needed, np.column_stack([values for values, _ in columns]), words)


def _rectangular(numbers: Array, lines: list[str], dialect: Dialect, name: str) -> str:
    """The lines with exactly one cell for each name. Only padding is ever taken off."""
    delimiter, width = dialect.delimiter, len(dialect.names)
    for at, line in enumerate(lines):
        if line.count(delimiter) == width - 1 and '"' not in line and delimiter != " ":
            continue
        cells = split(line, delimiter)
        if len(cells) < width or "".join(cells[width:]).strip():
            raise InputError(
                f"{name}, line {numbers[at]}: the row has {len(cells)} cell(s) but the header has {width}; "
                "the file is cut off or holds more than draws, so write it again or remove the line."
            )
        lines[at] = delimiter.join('"' + cell.replace('"', '""') + '"' for cell in cells[:width])
    return "\n".join(lines) + "\n"


def _plain_numbers(text: str, dialect: Dialect, header: Header) -> Cells | None:
    """The needed cells, if every line is a row of the right length and every such cell is a plain number."""
    import pyarrow as pa

    with suppress(pa.ArrowInvalid):
        if len(table := _table(text, "float64", dialect, header)) == text.count("\n"):
            return Cells(header.needed, np.asarray(table.to_tensor()))
    return None


def _table(text: str, kind: str, dialect: Dialect, header: Header) -> Any:
    import pyarrow as pa
    from pyarrow import csv as arrow_csv

    data, names = text.encode(), [str(at) for at in range(len(dialect.names))]
    needed = [names[at] for at in header.needed]
    table = arrow_csv.read_csv(
        pa.BufferReader(data),
        arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data)),
        arrow_csv.ParseOptions(delimiter=dialect.delimiter, ignore_empty_lines=False),
        arrow_csv.ConvertOptions(
            column_types=dict.fromkeys(needed, kind), include_columns=needed, null_values=[], decimal_point=dialect.mark
        ),
    )
    return table.to_batches()[0]


def _read_column(column: Any, mark: str) -> tuple[Array, Array | None]:
    """The numbers in a column of text, and the cells that are not numbers, if it has any."""
    import pyarrow as pa

    if mark == ".":
        with suppress(pa.ArrowInvalid):
            return np.asarray(column.cast(pa.float64())), None
    encoded = column.dictionary_encode()
    distinct, codes = encoded.dictionary.to_pylist(), np.asarray(encoded.indices)
    numbers = [number(cell, mark) for cell in distinct]
    words = [cell.strip() if value is None else None for cell, value in zip(distinct, numbers, strict=True)]
    return np.array(numbers, dtype=float)[codes], np.array(words, dtype=object)[codes] if any(words) else None


def _ends_with_totals(cells: Cells, header: Header) -> bool:
    """Whether the last row, and no other, is labelled as the total, or else holds the sum of every column."""
    columns = [cells.words[at] for at in header.leading if at in cells.words]
    if any(_TOTAL.fullmatch(words[-1] or "") and words[-1] not in words[:-1] for words in columns):
        return True
    last, sums = cells.values[-1], cells.values[:-1].sum(axis=0)
    telling = np.isfinite(last) & (last != np.round(last)) & ~np.isin(cells.columns, header.bookkeeping)
    return len(cells) > 10 and telling.any() and np.allclose(last[telling], sums[telling], rtol=1e-4, atol=0)


def _check_rows_are_draws(cells: Cells, line_numbers: Array, header: Header) -> None:
    """Refuse a repeated header, and a row that begins with a word where draws have numbers or with a statistic."""
    for at, words in cells.words.items():
        if len(rows := np.flatnonzero(words == header.names[at])) and np.isnan(cells.values[rows[0]]).all():
            raise InputError(
                f"{header.name}, line {line_numbers[rows[0]]}: the header is repeated; pass each chain as its own file."
            )
    for at in sorted(cells.words.keys() & header.leading):
        rows = np.flatnonzero(cells.words[at].astype(bool))
        distinct, first, counts = np.unique(cells.words[at][rows].astype(str), return_index=True, return_counts=True)
        among_numbers = 2 * len(rows) < len(cells)
        odd = [
            row
            for word, row, count in zip(distinct, rows[first], counts, strict=True)
            if count == 1 and (_STATISTIC.fullmatch(word) or (among_numbers and word[0].isalpha()))
        ]
        if odd:
            raise InputError(
                f"{header.name}, line {line_numbers[min(odd)]}: the row that begins {cells.words[at][min(odd)][:40]!r} "
                "is not a draw; remove it, so that every row under the header is one."
            )


def _problems(cells: Cells, line_numbers: Array, header: Header, mark: str) -> dict[int, str]:
    """For each column that holds text, why it cannot be a variable."""
    return {
        at: f"{header.name}, line {line_numbers[rows[0]]} has {words[rows[0]][:40]!r} under {header.names[at]!r}, "
        f"which is not a number with the decimal mark {mark!r}; correct it."
        for at, words in cells.words.items()
        if len(rows := np.flatnonzero(words.astype(bool)))
    }
