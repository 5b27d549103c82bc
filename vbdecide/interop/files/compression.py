"""Files opened through whatever compression they have."""

import gzip
import zipfile
from pathlib import Path
from typing import Any


def open_bytes(path: Path) -> Any:
    """A binary stream of the file, or of what it packs if it is gzipped or a zip of one file."""
    with path.open("rb") as stream:
        magic = stream.read(4)
    if magic.startswith(b"\x1f\x8b"):
        return gzip.open(path)
    if magic == b"PK\x03\x04":
        with zipfile.ZipFile(path) as archive:
            members = [name for name in archive.namelist() if not name.startswith("__MACOSX") and name[-1] != "/"]
            if len(members) == 1 and not members[0].endswith(".npy"):
                return archive.open(members[0])
    return path.open("rb", buffering=1 << 20)
