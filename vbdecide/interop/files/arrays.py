"""Draws held in memory: mappings of arrays, DataFrames, and samplers that have run."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from vbdecide.core.draws import common_length
from vbdecide.core.errors import InputError
from vbdecide.core.types import Array
from vbdecide.interop.files.raw import RawDraws, Request
from vbdecide.interop.files.tables.cells import Cells
from vbdecide.interop.files.tables.header import Header
from vbdecide.interop.files.tables.rows import assemble

# No fit has so few draws of variables that are all so long.
_MOST_CHAINS, _FEWEST_DRAWS = 16, 100


def from_mapping(named: Mapping[Any, Any], name: str, request: Request, *, model: bool = False) -> RawDraws:
    """Arrays with the draws on the first axis. One-dimensional ones are treated as the columns of a table.

    ``model`` says that all names are a model's own, so that none stands for the chain or the weight.
    """
    arrays, unusable = {}, {}
    for key, values in named.items():
        if (array := as_numbers(values)) is None:
            unusable[str(key)] = f"it does not hold real numbers in {name}; pass numeric draws."
        elif array.ndim == 0:
            unusable[str(key)] = f"it is a single point in {name}, not draws; pass many draws."
        else:
            arrays[str(key)] = array
    columns = [key for key, array in arrays.items() if array.ndim == 1]
    blocks = {key: array for key, array in arrays.items() if array.ndim > 1}
    header = Header(columns, request, name, model=model, base=0 if blocks else None)
    values = np.empty((len(header.needed), common_length(arrays) if arrays else 0))
    for row, column in zip(values, header.needed, strict=True):
        row[:] = arrays[columns[column]]
    raw = assemble(header, Cells(header.needed, values.T), blocks=blocks)
    raw.unusable |= unusable
    raw.layout = ()
    raw.variables = {key: raw.variables[key] for key in arrays if key in raw.variables} | raw.variables
    return raw


def from_chains(by_chain: Mapping[Any, Any], name: str, request: Request, *, model: bool = False) -> RawDraws:
    """Arrays of shape (chain, draw, ...)."""
    chains, length = next(np.shape(values)[:2] for values in by_chain.values() if np.ndim(values))
    flat = {key: np.reshape(a, (-1, *np.shape(a)[2:])) if np.ndim(a) else a for key, a in by_chain.items()}
    raw = from_mapping(flat, name, request, model=model)
    raw.in_chain_order = True
    if sum(raw.chains) == chains * length:
        raw.chains = (length,) * chains
    return raw


def from_arrays(
    named: Mapping[Any, Any], name: str, request: Request, *, model: bool = False, saved: bool = False
) -> RawDraws:
    """Arrays of unstated layout: (draw, ...), or (chain, draw, ...), or emcee's (step, walker, parameter).

    A lone matrix of few rows may be transposed. It is taken as chains only in a ``saved`` file, if its rows agree.
    """
    named = {key: values if (array := as_numbers(values)) is None else array for key, values in named.items()}
    arrays = {key: array for key, array in named.items() if isinstance(array, np.ndarray) and array.ndim}
    leading = {array.shape[:2] for array in arrays.values()}
    if len(leading) != 1 or len(shape := leading.pop()) < 2:
        return from_mapping(named, name, request, model=model)
    first, *others = arrays.values()
    unclear = first.ndim == 2 and not others and not (saved and _are_alike(first.T[:, :, None]))
    if shape[0] <= _MOST_CHAINS and shape[1] >= _FEWEST_DRAWS and not unclear:
        note = f"The first two axes were taken as {shape[0]} chain(s) of {shape[1]} draws."
    elif any(_are_walkers(array) for array in arrays.values()):
        named |= {key: array.swapaxes(0, 1) for key, array in arrays.items()}
        note = f"The first two axes were taken as {shape[0]} steps of {shape[1]} walkers."
    else:
        return from_mapping(named, name, request, model=model)
    raw = from_chains(named, name, request, model=model)
    raw.set_aside.append(note)
    return raw


def _are_alike(array: Array, share: float = 0.1) -> bool:
    """Whether the second axis of three explains at most a share of each parameter's variance."""
    return bool(np.all(array.mean(axis=0).var(axis=0) <= share * array.var(axis=(0, 1))))


def _are_walkers(array: Array) -> bool:
    """Walkers are at least twice as many as their parameters, share one distribution, and move slowly."""
    if array.ndim != 3 or array.shape[1] < max(4, 2 * array.shape[2]) or len(array) < 3:
        return False
    # A walker that rejects a move stays put while others move, which no row of a continuous matrix does.
    stays = (array[1:] == array[:-1]).all(axis=2)
    if np.mean(stays.any(axis=1) & ~stays.all(axis=1)) > 0.5 and np.any(array != np.round(array)):
        return _are_alike(array, 0.9)
    # Thinning hides that, but leaves the lag-one correlation, here above 0.2.
    slow = np.all(np.diff(array, axis=0).var(axis=(0, 1)) < 1.6 * array.var(axis=0).mean(axis=0))
    return bool(slow) and _are_alike(array)


def from_frame(frame: Any, request: Request, name: str = "the DataFrame") -> RawDraws:
    """A pandas DataFrame. Named levels of its index count as columns, and a column of arrays is one variable."""
    if levels := [level for level in frame.index.names if level is not None and level not in frame.columns]:
        frame = frame.reset_index(levels)
    names = [_column_name(label) for label in frame.columns]
    header = Header(names, request, name, has_text=any(dtype.kind == "O" for dtype in frame.dtypes))
    values, words, problems, blocks = np.full((len(header.needed), len(frame)), np.nan), {}, {}, {}
    for row, at in zip(values, header.needed.tolist(), strict=True):
        column = frame.iloc[:, at]
        if column.dtype.kind in "biuf":
            row[:] = column.to_numpy(float, na_value=np.nan)
        elif (numbers := as_numbers(column.tolist())) is None:
            words[at] = column.astype(str).where(column.notna()).to_numpy(object, na_value=None)
            problems[at] = f"column {names[at]!r} of {name} does not hold numbers; convert it."
        elif numbers.ndim == 1:
            row[:] = numbers
        else:
            blocks[names[at]] = numbers
            header.variables.pop(names[at], None)
    return assemble(header, Cells(header.needed, values.T, words), problems=problems, blocks=blocks)


def from_numpyro_run(run: Any, request: Request) -> RawDraws:
    """The draws of a NumPyro ``MCMC`` object that has run."""
    if run.last_state is None:
        raise InputError("The NumPyro sampler has not been run; call its run method first.")
    raw = from_chains(run.get_samples(group_by_chain=True), "the NumPyro run", request, model=True)
    raw.tool, raw.method = "numpyro", "nuts" if type(run.sampler).__name__ == "NUTS" else "mcmc"
    if "diverging" in (fields := run.get_extra_fields()):
        raw.diverging = np.asarray(fields["diverging"])
    if "potential_energy" in fields:
        raw.log_density = -np.asarray(fields["potential_energy"], dtype=float)
    return raw


def from_emcee_run(run: Any, request: Request) -> RawDraws:
    """Every stored step of an emcee sampler or backend, with one chain for each walker."""
    if not run.iteration:
        raise InputError("The emcee sampler has not been run; call its run_mcmc method first.")
    raw = from_chains({"theta": run.get_chain().swapaxes(0, 1)}, "the emcee run", request)
    raw.tool, raw.method, raw.log_density = "emcee", "mcmc", run.get_log_prob().T.ravel()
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
