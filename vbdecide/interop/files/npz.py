"""NumPy's ``.npz`` and ``.npy`` files. Pickled objects in them are never loaded."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from vbdecide.core.errors import InputError
from vbdecide.interop.files.arrays import from_arrays
from vbdecide.interop.files.raw import NOT_LOADED, RawDraws, Request, check_size


def recognises(head: bytes) -> bool:
    """Whether a file is a NumPy array or a zip archive."""
    return head.startswith((b"PK\x03\x04", b"\x93NUMPY"))


def load(path: Path, request: Request) -> RawDraws:
    """Read the requested arrays."""
    arrays, unusable = _arrays(path, request)
    raw = from_arrays(arrays, str(path), request, saved=True)
    raw.unusable |= unusable
    return raw


def _arrays(path: Path, request: Request) -> tuple[dict[str, Any], dict[str, str]]:
    if not zipfile.is_zipfile(path):
        try:
            return {"theta": np.array(np.load(path, mmap_mode="r", allow_pickle=False))}, {}
        except ValueError:
            raise InputError(f"{path} is cut off or holds pickled objects; save plain arrays of numbers.") from None
    arrays, unusable, size = {}, {}, 0
    with zipfile.ZipFile(path) as archive:
        members = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}
        if not all(info.filename.endswith(".npy") for info in members.values()):
            raise InputError(f"{path} is a workbook or an archive of several files; save the draws alone, as CSV.")
        if {"header", "variable_0"} <= members.keys():
            raise InputError(f"{path} is a saved reference; open it with vb.Reference.load(path).")
        request = request.among(members)
        for key, info in members.items():
            with archive.open(info) as stream:
                shape, dtype = _array_header(stream, f"{key!r} in {path}", info.file_size)
            if dtype.kind not in "biuf":
                unusable[key] = f"it holds text or pickled objects in {path}, which are never loaded; save numbers."
            # A vector is small, and may hold the chains or the weights.
            elif len(shape) > 1 and not request.wants(key):
                unusable[key] = NOT_LOADED
            else:
                check_size(str(path), size := size + info.file_size // dtype.itemsize, len(shape) - 1)
                with archive.open(info) as stream:
                    arrays[key] = np.lib.format.read_array(stream, allow_pickle=False)
    return arrays, unusable


def _array_header(stream: Any, name: str, size: int) -> tuple[tuple[int, ...], np.dtype]:
    npy = np.lib.format
    try:
        read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read_header(stream)
        if dtype.hasobject or np.prod(shape, dtype=float) * dtype.itemsize <= size - stream.tell():
            return shape, dtype
    except ValueError:
        pass
    raise InputError(f"Array {name} is damaged; save the file again.")
