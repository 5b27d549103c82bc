"""Parquet and Feather files, which hold a table."""

from pathlib import Path

from vbdecide.core.errors import InputError
from vbdecide.interop.files.arrays import from_frame
from vbdecide.interop.files.raw import RawDraws, Request, check_size


def recognises(head: bytes) -> bool:
    """Whether a file begins as Parquet or as Arrow's own format, which is Feather."""
    return head.startswith((b"PAR1", b"ARROW1"))


def load(path: Path, request: Request) -> RawDraws:
    """Read the table, with the index that pandas stored."""
    import pyarrow as pa
    from pyarrow import dataset

    with path.open("rb") as stream:
        kind = "parquet" if stream.read(4) == b"PAR1" else "feather"
    try:
        data = dataset.dataset(path, format=kind)
        check_size(str(path), data.count_rows() * len(data.schema))
        frame = data.to_table().to_pandas()
    except pa.ArrowException as error:
        raise InputError(f"Cannot read {path} as {kind.title()}; check that it is whole.") from error
    return from_frame(frame, request, str(path))
