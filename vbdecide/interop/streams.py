"""Files opened through whatever compression they have."""

import gzip
from pathlib import Path
from typing import IO, Any


def open_bytes(path: Path) -> IO[bytes] | Any:
    """The file's bytes, unpacked if it is gzipped."""
    with path.open("rb") as stream:
        packed = stream.read(2) == b"\x1f\x8b"
    return gzip.open(path) if packed else path.open("rb", buffering=1 << 20)
