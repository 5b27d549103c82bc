"""Draws held in memory: mappings of arrays, and DataFrames."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from vbdecide.core.errors import InputError
from vbdecide.core.types import Array
from vbdecide.interop.files.header import Cells, Header
from vbdecide.interop.files.raw import RawDraws, Request


def from_mapping(named: Mapping[Any, Any], name: str, request: Request) -> RawDraws:
    """Arrays with the draws on the first axis. One-dimensional ones are treated as the columns of a table."""
    arrays, unusable = {}, {}
    for key, values in named.items():
        if (array := as_numbers(values)) is None:
            unusable[str(key)] = f"it does not hold real numbers in {name}; pass numeric draws."
        elif array.ndim == 0:
            unusable[str(key)] = f"it is a single point in {name}, not draws; pass many draws."
        else:
            arrays[str(key)] = array
    if len(lengths := {len(array): key for key, array in arrays.items()}) > 1:
        found = ", ".join(f"{key!r} has {n}" for n, key in list(lengths.items())[:4])
        raise InputError(
            f"Variables in {name} differ in their number of draws ({found}); "
            "put draws on the first axis, and leave out what is not draws."
        )
    columns = [key for key, array in arrays.items() if array.ndim == 1]
    blocks = {key: array for key, array in arrays.items() if array.ndim > 1}
    header = Header(columns, request, name, base=0 if blocks else None)
    values = np.empty((len(header.needed), next(iter(lengths), 0)))
    for row, column in zip(values, header.needed, strict=True):
        row[:] = arrays[columns[column]]
    raw = header.assemble(Cells(values.T), blocks=blocks)
    raw.unusable |= unusable
    raw.layout = ()
    raw.variables = {key: raw.variables[key] for key in arrays if key in raw.variables} | raw.variables
    return raw


def from_frame(frame: Any, request: Request) -> RawDraws:
    """A pandas DataFrame, with one draw in each row. Named levels of its index count as columns."""
    if levels := [level for level in frame.index.names if level is not None and level not in frame.columns]:
        frame = frame.reset_index(levels)
    names = [_column_name(label) for label in frame.columns]
    header = Header(names, request, "the DataFrame")
    values, words, problems = np.full((len(header.needed), len(frame)), np.nan), {}, {}
    for row, at in zip(values, header.needed.tolist(), strict=True):
        column = frame.iloc[:, at]
        if column.dtype.kind in "biuf":
            row[:] = column.to_numpy(float, na_value=np.nan)
        elif (numbers := as_numbers(column.tolist())) is not None and numbers.ndim == 1:
            row[:] = numbers
        else:
            words[at] = column.astype(str).where(column.notna()).to_numpy(object, na_value=None)
            problems[at] = f"column {names[at]!r} of the DataFrame does not hold numbers; convert it."
    return header.assemble(Cells(values.T, words), problems=problems)


def from_numpyro_run(run: Any, request: Request) -> RawDraws:
    """The draws of a NumPyro ``MCMC`` object that has run."""
    if run.last_state is None:
        raise InputError("The NumPyro sampler has not been run; call its run method first.")
    raw = from_mapping(run.get_samples(), "the NumPyro run", request)
    raw.chains = (sum(raw.chains) // run.num_chains,) * run.num_chains
    raw.in_chain_order = True
    raw.method = "nuts" if type(run.sampler).__name__ == "NUTS" else "mcmc"
    if "diverging" in (fields := run.get_extra_fields()):
        raw.diverging = np.asarray(fields["diverging"])
    return raw


def as_numbers(values: Any) -> Array | None:
    """``values`` as floats, with NaN for what is masked or None; None if they are not real numbers."""
    try:
        array = np.asanyarray(values)
        return np.ma.filled(array.astype(np.float64, copy=False), np.nan) if array.dtype.kind in "biufO" else None
    except (TypeError, ValueError, OverflowError):
        return None


def _column_name(label: Any) -> str:
    if isinstance(label, int | np.integer):
        return f"theta[{label}]"
    if isinstance(label, tuple):
        parts = [str(part) for part in label if part != ""]
        # ArviZ's to_dataframe writes ("theta[0]", "A"), after the group's name if there are several.
        parts = parts[1:] if parts[0] == "posterior" and parts[1:] else parts
        if parts[1:]:
            return re.sub(r"\[.*", "", parts[0]) + f"[{','.join(parts[1:])}]"
        return parts[0]
    return str(label)
