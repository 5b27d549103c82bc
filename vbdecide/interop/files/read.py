"""Read draws from files, whose format is recognised from their content."""

import os
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from vbdecide.core.draws import Draws
from vbdecide.core.errors import InputError
from vbdecide.core.names import split_name
from vbdecide.interop.files import arviz_data, coda, columnar, csv_table, json_draws, npz, stan_csv
from vbdecide.interop.files.compression import open_bytes
from vbdecide.interop.files.raw import NOT_LOADED, RawDraws, Request, to_draws

PathLike = str | os.PathLike[str]

# Each is a module with recognises(head) and load(path, request). Any other file is read as a table.
FORMATS = [arviz_data, columnar, npz, json_draws]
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
        CmdStan CSV; ArviZ netCDF, zarr or JSON; ``.npz`` or ``.npy``; posteriordb JSON; JAGS's CODA files;
        or a table of draws, wide or long, as text, Parquet or Feather.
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
        if not os.path.isfile(path) and not arviz_data.is_zarr(path):
            raise InputError(f"{path} is {'not a file' if os.path.exists(path) else 'not found'}; check the path.")
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("The same file is given twice, which would count its draws twice; list each chain once.")
    request = Request(index_base=index_base)
    if variables is not None and sum(map(_size, paths)) > LARGE_BYTES:
        request = _request(variables, elements or {}, index_base)
    draws = to_draws(list(_parts(paths, request)), request)
    if NOT_LOADED not in draws.source.unusable.values() and all((v == v[0]).all() for v in draws.values()):
        raise InputError(
            f"{draws.source.name} is one draw copied {draws.n_draws:,} times, so every variable is constant: a point, "
            "not draws. The fit collapsed; run it again (for Pathfinder, with more paths or psis_resample=false)."
        )
    return draws


def read_generated(paths: Sequence[PathLike], fit_paths: Sequence[PathLike]) -> Draws:
    """Stan's generated quantities, together with the fit from whose files they were made."""
    request = Request()
    pairs = zip(fit_paths, paths, strict=True)
    return to_draws([stan_csv.with_generated(*(_load(Path(p), request) for p in pair)) for pair in pairs], request)


def _parts(paths: Sequence[Path], request: Request) -> Iterator[RawDraws]:
    with _reading(paths[0]):
        if found := coda.find_files(paths):
            yield from (coda.load(found[0], chain, request) for chain in found[1])
            return
    for path in paths:
        raw = _load(path, request)
        yield raw if raw.fitted_params is None else _with_its_fit(raw, path, Path(raw.fitted_params), request)


def _with_its_fit(generated: RawDraws, path: Path, named: Path, request: Request) -> RawDraws:
    """Generated quantities alone do not say which rows are draws, nor by which method."""
    for candidate in path.with_name(named.name), named:
        if os.path.isfile(candidate) and not candidate.samefile(path):
            return stan_csv.with_generated(_load(candidate, request), generated)
    raise InputError(
        f"{path} holds quantities generated from {named.name}, which is not found; put that file beside it, "
        "as only it says which rows are warm-up or ADVI's mean, or pass the CmdStanPy object."
    )


def _load(path: Path, request: Request) -> RawDraws:
    with _reading(path):
        if arviz_data.is_zarr(path):
            return arviz_data.load(path, request)
        with open_bytes(path) as stream:
            head = stream.read(_HEAD_BYTES)
        if not head.strip():
            raise InputError(f"{path} is empty; check that the fit finished.")
        return next((format_ for format_ in FORMATS if format_.recognises(head)), csv_table).load(path, request)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile) as error:
        cause = " ".join(str(getattr(error, "strerror", None) or error).split())
        raise InputError(f"Cannot read {path}: {cause}; check that it is whole and readable.") from None


def _size(path: Path) -> int:
    return sum(file.stat().st_size for file in (path.rglob("*") if path.is_dir() else [path]))


def _request(
    variables: Collection[str], elements: Mapping[str, Collection[tuple[Any, ...]]], index_base: int | None
) -> Request:
    """A name that spells an element, such as ``theta.3``, asks for its whole variable."""
    names = {variables} if isinstance(variables, str) else set(variables)
    whole = {split_name(name)[0] for name in names if split_name(name)[1]} | {f"({name})" for name in names}
    return Request(names | whole, {key: at for key, at in elements.items() if key not in whole}, index_base)
