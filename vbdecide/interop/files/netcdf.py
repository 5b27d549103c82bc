"""ArviZ's netCDF files."""

from pathlib import Path

from vbdecide.interop.files.arviz_data import from_groups, groups_of
from vbdecide.interop.files.raw import RawDraws, Request


def recognises(head: bytes) -> bool:
    """Whether a file is HDF5, as netCDF 4 is."""
    return head.startswith(b"\x89HDF\r\n\x1a\n")


def load(path: Path, request: Request) -> RawDraws:
    """Read the requested variables of the posterior group."""
    import xarray as xr

    groups = xr.open_groups(path, engine="h5netcdf", phony_dims="access", decode_timedelta=False)
    try:
        named = {key.strip("/"): group for key, group in groups.items() if key != "/"}
        return from_groups(named or groups_of(groups["/"]), str(path), request)
    finally:
        for group in groups.values():
            group.close()
