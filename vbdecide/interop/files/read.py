"""Read draws from files, whose format is recognised from their content."""

import os
import zipfile
import zlib
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from vbdecide.core.draws import Draws
from vbdecide.core.errors import InputError
from vbdecide.interop.files import arviz_data, csv_table, json_draws, npz
from vbdecide.interop.files.compression import open_bytes
from vbdecide.interop.files.raw import NOT_LOADED, RawDraws, Request, to_draws

PathLike = str | os.PathLike[str]

# Each is a module with recognises(head) and load(path, request). Any other file is read as a table.
FORMATS = [arviz_data, npz, json_draws]
LARGE_BYTES = 20_000_000
_HEAD_BYTES = 1 << 16


def read(
    path_or_paths: PathLike | Iterable[PathLike],
    *,
    variables: Collection[str] | None = None,
    elements: Mapping[str, Collection[tuple[Any, ...]]] | None = None,
    index_base: int | None = None,
) -> Draws:
    r"""Read draws from a file, or from several that are the chains of one fit.

    Parameters
    ----------
    path_or_paths
        CmdStan CSV, ArviZ netCDF, ``.npz``, posteriordb JSON, or a table of draws.
    variables
        The variables that are needed. Files of up to 20 MB in all are read whole regardless; of larger
        ones only these are loaded. A name that is not there is reported when it is used.
    elements
        For some of ``variables``, the only indices that are needed, counted as the result counts. Of a large
        CSV file these are loaded alone, as scalars with names such as ``theta[3]``, which expressions find.
    index_base
        Call the first element 0 or 1, whatever the file calls it.

    Returns
    -------
    Draws
        Its ``source`` names the method and says which rows and columns were set aside.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import vbdecide as vb
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "draws.csv")
    ...     _ = path.write_text("mu,b[1],b[2]\n0.1,1.5,2.5\n0.3,1.2,2.9\n")
    ...     vb.read(path)
    Draws(2 draws, 1 chain(s): mu, b[2])
    """
    several = isinstance(path_or_paths, Iterable) and not isinstance(path_or_paths, str)
    given: list[Any] = [*path_or_paths] if several else [path_or_paths]  # type: ignore[misc]
    if not all(isinstance(path, str | os.PathLike) for path in given):
        raise InputError(f"read takes a path or a list of paths, but got a {type(path_or_paths).__name__}.")
    paths = [Path(path) for path in given]
    if not paths:
        raise InputError("The list of files is empty; check the pattern that made it.")
    if index_base not in (None, 0, 1):
        raise InputError(f"index_base must be 0 or 1, but got {index_base!r}.")
    for path in paths:
        if not os.path.isfile(path):
            raise InputError(f"{path} is {'not a file' if os.path.exists(path) else 'not found'}; check the path.")
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("The same file is given twice, which would count its draws twice; list each chain once.")
    request = Request(index_base=index_base)
    if variables is not None and sum(path.stat().st_size for path in paths) > LARGE_BYTES:
        request = Request({variables} if isinstance(variables, str) else set(variables), elements or {}, index_base)
    draws = to_draws([_load(path, request) for path in paths], request)
    if NOT_LOADED not in draws.source.unusable.values() and all((v == v[0]).all() for v in draws.values()):
        raise InputError(
            f"{draws.source.name} is one draw copied {draws.n_draws:,} times, so every variable is constant: a point, "
            "not draws. The fit collapsed; run it again (for Pathfinder, with more paths or psis_resample=false)."
        )
    return draws


def _load(path: Path, request: Request) -> RawDraws:
    try:
        with open_bytes(path) as stream:
            head = stream.read(_HEAD_BYTES)
        if not head.strip():
            raise InputError(f"{path} is empty; check that the fit finished.")
        return next((format_ for format_ in FORMATS if format_.recognises(head)), csv_table).load(path, request)
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile) as error:
        cause = " ".join(str(getattr(error, "strerror", None) or error).split())
        raise InputError(f"Cannot read {path}: {cause}; check that it is whole and readable.") from None
