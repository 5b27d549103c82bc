"""CmdStan's CSV output, of every method, read a line at a time so that only the needed columns are held."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np

from vbdecide.core.errors import InputError
from vbdecide.interop import stan_rows, tables
from vbdecide.interop.header import Header
from vbdecide.interop.raw import MOST_VALUES, RawDraws, Request, check_size
from vbdecide.interop.streams import numbered_lines, open_bytes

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
        first = list(islice(rows, 1))
        try:
            values = np.loadtxt(chain(first, rows), delimiter=",", ndmin=2) if first else np.empty((0, 0))
        except InputError:
            raise
        except ValueError:
            # The table reader is slower, but says which cell is not a number and keeps the other variables.
            return tables.load(path, request)
    return header.assemble(values.reshape(-1, len(header.needed)), comments)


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
    """Each row, reduced to the needed columns."""
    width, needed = len(header.names), header.needed
    breaks = np.flatnonzero(np.diff(needed) > 1)
    firsts, lasts = needed[np.r_[0, breaks + 1]], needed[np.r_[breaks, -1]]
    most_rows = MOST_VALUES // len(needed)
    for n, (number, line) in enumerate(lines, 1):
        if len(needed) == width:
            found = line.count(b",") + 1
        else:
            commas = np.flatnonzero(np.frombuffer(b"," + line + b",", np.uint8) == ord(","))
            found = len(commas) - 1
        if found != width or not (line.endswith(b"\n") or _ends_whole(line, n, comments)):
            problem = f"has {found} of {width} values" if found != width else "stops in or just after its last value"
            raise InputError(
                f"{header.name}, line {number}: the row {problem}, so the file is cut off or damaged; "
                "copy it or run the fit again."
            )
        if n > most_rows:
            check_size(header.name, n * len(needed))
        if len(needed) < width:
            spans = zip(commas[firsts].tolist(), commas[lasts + 1].tolist(), strict=True)
            line = b",".join([line[start : end - 1] for start, end in spans])
        yield line


def _ends_whole(line: bytes, n: int, comments: list[tuple[int, str]]) -> bool:
    """Stan ends every line, so a last row without an end is whole only if no row and no digit is missing."""
    config = stan_rows.settings(comments)
    if (promised := stan_rows.promised_rows(config)) is None:
        return True
    digits = re.sub(rb"e.*|\D", b"", line.rpartition(b",")[2]).lstrip(b"0")
    # Stan leaves out trailing zeros, so one digit fewer is common.
    return n == promised and len(digits) >= (stan_rows.count(config, "sig_figs") or 6) - 1
