"""Draws and tables, written out for other tools."""

import os
import re
from dataclasses import replace
from typing import Any

import numpy as np

from vbdecide.core.draws import Draws
from vbdecide.core.runtime import replacing
from vbdecide.core.types import Array
from vbdecide.interop.files.arviz_data import EXPORTED_FLAGS
from vbdecide.interop.files.tables.dialect import FORMULA
from vbdecide.interop.objects import as_draws

_NUMBER = re.compile(r"[+-][0-9]*\.?[0-9]+(e[+-]?[0-9]+)?")


def to_arviz(draws: Any) -> Any:
    """Draws, or a reference's, as the installed ArviZ holds them: ``InferenceData`` before 1.0, else ``DataTree``.

    Shorter chains are padded with NaN. ArviZ ignores weights, so weighted draws are resampled, systematically,
    into one chain of as many equally weighted ones. :func:`write_csv` keeps the weights.

    Parameters
    ----------
    draws
        ``Draws``, a ``Reference``, or any fit that :func:`as_draws` takes.

    Returns
    -------
    arviz.InferenceData or xarray.DataTree
        The group ``posterior``, and ``sample_stats`` where divergences or log densities are known.
    """
    import arviz
    import xarray as xr

    draws = _equally_weighted(as_draws(draws))
    present = np.arange(max(draws.chain_lengths)) < np.array(draws.chain_lengths)[:, None]
    counts = {"chain": np.arange(len(present)), "draw": np.arange(present.shape[1])}

    def by_chain(name: str, values: Array) -> Any:
        padded = np.full(present.shape + values.shape[1:], False if values.dtype == bool else np.nan)
        padded[present] = values
        labels = draws.labels(name) if values.ndim > 1 else ()
        axes = {f"{name}_dim_{i}": list(own or range(values.shape[i + 1])) for i, own in enumerate(labels)}
        return xr.DataArray(padded, dims=[*counts, *axes], coords=counts | axes)

    marks: dict[str, str | int] = {flag: int(getattr(draws.source, flag)) for flag in EXPORTED_FLAGS}
    marks |= {"inference_library": "vbdecide"} | ({"method": draws.source.method} if draws.source.method else {})
    groups = {"posterior": xr.Dataset({name: by_chain(name, values) for name, values in draws.items()}, attrs=marks)}
    statistics = {"diverging": draws.source.diverging, "lp": draws.source.log_density}
    if known := {name: by_chain(name, values) for name, values in statistics.items() if values is not None}:
        groups["sample_stats"] = xr.Dataset(known)
    return arviz.InferenceData(**groups) if arviz.__version__.startswith("0.") else xr.DataTree.from_dict(groups)


def _equally_weighted(draws: Draws) -> Draws:
    if not draws.source.weighted:
        return draws
    n = draws.n_draws
    rows = np.searchsorted(np.cumsum(draws.weights), (np.arange(n) + 0.5) / n).clip(max=n - 1)
    copied = draws.rows(rows)
    source = replace(copied.source, resampled=True, independent=False, log_ratios=None)
    return copied.replace(log_weights=None, source=source)


def write_csv(frame: Any, path: str | os.PathLike[str]) -> None:
    """Write a DataFrame, or anything with ``to_frame()``, so that a spreadsheet runs none of its text.

    Text that begins like a formula gets a leading apostrophe, which :func:`vbdecide.read` takes off again.

    Parameters
    ----------
    frame
        A DataFrame, ``Draws``, a report or a comparison. An index that holds labels becomes the first columns.
    path
        The file to write. It is replaced only once the new one is whole.
    """
    import pandas as pd

    frame = frame if isinstance(frame, pd.DataFrame) else frame.to_frame()
    if frame.index.names != [None] or frame.index.dtype.kind not in "iu":
        frame = frame.reset_index(allow_duplicates=True)
    frame = frame.apply(lambda column: column if column.dtype.kind in "biuf" else column.map(_as_text))
    frame = frame.rename(columns=_as_text).rename_axis(columns=[None] * frame.columns.nlevels)
    with replacing(path) as temporary:
        frame.to_csv(temporary, index=False)


def _as_text(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
