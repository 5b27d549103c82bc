"""CmdStan's CSV output, of every method, read a line at a time so that only the needed columns are held."""

import re
from collections.abc import Callable, Iterator
from itertools import chain
from operator import itemgetter
from pathlib import Path

import numpy as np

from vbdecide.core.errors import InputError
from vbdecide.core.types import Array
from vbdecide.interop import stan_rows, tables
from vbdecide.interop.header import Header
from vbdecide.interop.raw import MOST_VALUES, RawDraws, Request, check_size
from vbdecide.interop.streams import numbered_lines, open_bytes

# Below this, splitting a row costs less than a call to NumPy.
_FEW_COLUMNS = 200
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
    """Each row, reduced to the needed columns."""
    width, needed = len(header.names), header.needed
    reduce, most_rows = _reducer(needed, width), MOST_VALUES // len(needed)
    for n, (number, line) in enumerate(lines, 1):
        found = line.count(b",") + 1
        if found != width or not (line.endswith(b"\n") or _ends_whole(line, n, comments)):
            problem = f"has {found} of {width} values" if found != width else "stops in or just after its last value"
            raise InputError(
                f"{header.name}, line {number}: the row {problem}, so the file is cut off or damaged; "
                "copy it or run the fit again."
            )
        if n > most_rows:
            check_size(header.name, n * len(needed))
        yield reduce(line)


def _reducer(needed: Array, width: int) -> Callable[[bytes], bytes]:
    """The quickest way to cut a row down to the ``needed`` of its ``width`` values."""
    if len(needed) == width:
        return bytes
    if len(needed) > 1 and needed[-1] < _FEW_COLUMNS:
        pick, splits = itemgetter(*needed.tolist()), int(needed[-1]) + 1
        return lambda line: b",".join(pick(line.split(b",", splits)))
    breaks = np.flatnonzero(np.diff(needed) > 1)
    firsts, ends = needed[np.r_[0, breaks + 1]], needed[np.r_[breaks, -1]] + 1

    def stretches(line: bytes) -> bytes:
        commas = np.flatnonzero(np.frombuffer(b"," + line + b",", np.uint8) == ord(","))
        return b",".join([line[a : b - 1] for a, b in zip(commas[firsts].tolist(), commas[ends].tolist(), strict=True)])

    return stretches


def _ends_whole(line: bytes, n: int, comments: list[tuple[int, str]]) -> bool:
    """Stan ends every line, so a last row without an end is whole only if no row and no digit is missing."""
    config = stan_rows.settings(comments)
    if (promised := stan_rows.promised_rows(config)) is None:
        return True
    digits = re.sub(rb"e.*|\D", b"", line.rpartition(b",")[2]).lstrip(b"0")
    # Stan leaves out trailing zeros, so one digit fewer is common.
    return n == promised and len(digits) >= (stan_rows.count(config, "sig_figs") or 6) - 1
