"""CmdStan's CSV output, of every method, read a few lines at a time so that only the needed columns are held."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np

from vbdecide.core.errors import InputError
from vbdecide.interop.files import stan_rows, tables
from vbdecide.interop.files.header import Header
from vbdecide.interop.files.raw import RawDraws, Request, check_size
from vbdecide.interop.files.streams import numbered_lines, open_bytes

_BATCH_CELLS = 30_000
_HEADER = re.compile(rb"(?:#[^\n]*\n|\r?\n)*+(?:lp|lp_approx|log_p)__,[\w.:,]*[\w.](?:\r?\n|,?\Z)")


def recognises(head: bytes) -> bool:
    """Whether the header is as Stan writes it. Output that was saved again in another form is a table."""
    return bool(_HEADER.match(head.removeprefix(b"\xef\xbb\xbf")))


def load(path: Path, request: Request) -> RawDraws:
    """Read the requested columns, checking every row's length."""
    comments: list[tuple[int, str]] = []
    with open_bytes(path) as stream:
        lines = _content(numbered_lines(stream, path), comments)
        number, line = next(lines)
        stan = any("stan_version" in text for _, text in comments)
        header = Header(line.decode(errors="replace").split(","), request, str(path), number, stan=stan)
        rows = _rows(lines, header, comments)
        if (first := next(rows, None)) is None:
            raise InputError(f"{path} holds no draws; check that the fit finished.")
        try:
            values = np.loadtxt(chain([first], rows), delimiter=",", ndmin=2)
        except InputError:
            raise
        except ValueError:
            # The table reader is slower, but says which cell is not a number and keeps the other variables.
            return tables.load(path, request)
    return header.assemble(values, comments)


def _content(lines: Iterator[tuple[int, bytes]], comments: list[tuple[int, str]]) -> Iterator[tuple[int, bytes]]:
    """The header and the rows. Each comment is kept with the number of rows above it."""
    n = -1
    for number, line in lines:
        if number == 1:
            line = line.removeprefix(b"\xef\xbb\xbf")
        if line.startswith(b"#"):
            comments.append((max(n, 0), line[:200].decode(errors="replace")))
        elif line.lstrip(b", \t\r\n"):
            n += 1
            yield number, line


def _rows(lines: Iterator[tuple[int, bytes]], header: Header, comments: list[tuple[int, str]]) -> Iterator[bytes]:
    """Each row, reduced to the needed columns. Rows are cut up in batches, since a call for each costs too much."""
    width, needed, n = len(header.names), header.needed, 0
    # Where runs of needed columns begin and end.
    edges = np.flatnonzero(np.diff(np.isin(np.arange(-1, width + 1), needed)))
    for first in lines:
        numbers, rows = zip(first, *islice(lines, _BATCH_CELLS // width), strict=True)
        n += len(rows)
        text = np.frombuffer(bytearray().join([*rows, b"" if rows[-1].endswith(b"\n") else b"\n"]), np.uint8)
        ends = np.append(np.cumsum([len(row) for row in rows])[:-1], len(text))
        text[ends - 1] = ord(",")
        commas = np.flatnonzero(text == ord(","))
        found = np.diff(np.searchsorted(commas, ends), prepend=0)
        if len(wrong := np.flatnonzero(found != width)):
            raise _damaged(header, numbers[wrong[0]], f"has {found[wrong[0]]} of {width} values")
        if not (rows[-1].endswith(b"\n") or _ends_whole(rows[-1], n, comments)):
            raise _damaged(header, numbers[-1], "stops in or just after its last value")
        check_size(header.name, n * len(needed))
        cells = np.arange(len(rows))[:, None] * width + edges
        cuts = np.where(cells, commas[cells - 1] + 1, 0)
        text[cuts[:, -1] - 1] = ord("\n")
        lengths = np.diff(cuts.ravel(), prepend=0, append=len(text))
        yield from text[np.repeat(np.arange(len(lengths)) % 2 == 1, lengths)].tobytes().split(b"\n")[:-1]


def _damaged(header: Header, line: int, problem: str) -> InputError:
    return InputError(
        f"{header.name}, line {line}: the row {problem}, so the file is cut off or damaged; "
        "copy it or run the fit again."
    )


def _ends_whole(line: bytes, n: int, comments: list[tuple[int, str]]) -> bool:
    """Stan ends every line, so a last row without an end is whole only if no row and no digit is missing."""
    config = stan_rows.settings(comments)
    if (promised := stan_rows.promised_rows(config)) is None:
        return True
    digits = re.sub(rb"e.*|\D", b"", line.rpartition(b",")[2]).lstrip(b"0")
    # Stan leaves out trailing zeros, so one digit fewer is common.
    return n == promised and len(digits) >= (stan_rows.count(config, "sig_figs") or 6) - 1
