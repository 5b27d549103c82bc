"""ArviZ data of either generation, in memory or in its files, and plain xarray datasets."""

import os
from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np

from vbdecide.core.errors import InputError
from vbdecide.core.types import Array
from vbdecide.interop.files.raw import NOT_LOADED, RawDraws, Request, check_size, listed

EXPORTED_FLAGS = ("approximate", "independent", "resampled", "in_chain_order")
_TOOLS = {"pymc": "pymc", "numpyro": "numpyro", "cmdstanpy": "stan", "cmdstan": "stan", "stan": "stan"}


def recognises(head: bytes) -> bool:
    """Whether a file is HDF5, as netCDF 4 is."""
    return head.startswith(b"\x89HDF\r\n\x1a\n")


def is_zarr(path: Path) -> bool:
    """Whether a path is the folder of a zarr store, of version 2 or 3."""
    return any(os.path.isfile(path / marker) for marker in (".zgroup", "zarr.json"))


def load(path: Path, request: Request) -> RawDraws:
    """Read the requested variables of the posterior group."""
    import xarray as xr

    options: dict[str, Any] = {"engine": "h5netcdf", "phony_dims": "access"}
    if path.is_dir():
        options = {"engine": "zarr", "consolidated": False}
    groups = xr.open_groups(path, decode_timedelta=False, **options)
    try:
        named = {key.strip("/"): group for key, group in groups.items() if key != "/"}
        return from_groups(named or groups_of(groups["/"]), str(path), request)
    finally:
        for group in groups.values():
            group.close()


def from_groups(groups: Mapping[str, Any], name: str, request: Request) -> RawDraws:
    """The draws in the ``posterior`` group; each group is an xarray ``Dataset``."""
    if "posterior" not in groups:
        raise InputError(f"{name} has no posterior group (it has: {listed(groups) or 'none'}); pass posterior draws.")
    posterior = _with_chains(groups["posterior"], name)
    raw = RawDraws(name, chains=(posterior.sizes["draw"],) * posterior.sizes["chain"])
    raw.in_chain_order = {"chain", "draw"} <= set(groups["posterior"].dims)
    names = [str(key) for key in posterior.data_vars if not str(key).endswith("__")]
    if internal := [str(key) for key in posterior.data_vars if str(key).endswith("__")]:
        raw.set_aside.append(f"The sampler's transformed variables were set aside: {listed(internal)}.")
    if others := [group for group in groups if group != "posterior"]:
        raw.set_aside.append(f"Groups that are not posterior draws (warm-up, statistics, data): {listed(others)}.")
    request, size = request.among(names), 0
    for key in names:
        variable = posterior[key]
        if not request.wants(key):
            raw.unusable[key] = NOT_LOADED
        elif variable.dtype.kind not in "biuf" or not {"chain", "draw"} <= set(variable.dims):
            raw.unusable[key] = f"it does not hold a number for each draw in {name}; use another variable."
        else:
            check_size(name, size := size + variable.size, variable.ndim - 2)
            variable = _in_counted_order(variable)
            raw.variables[key] = _by_draw(variable)
            if any(
                labels := [axis_labels(variable[dim].values) for dim in variable.dims if dim not in ("chain", "draw")]
            ):
                raw.coords[key] = labels
    # Pathfinder's statistics describe its paths, and not its draws.
    if (stats := groups.get("sample_stats")) and {"draw", "sample"} & set(stats.dims):
        _add_statistics(raw, _with_chains(stats, name), posterior)
    _add_marks(raw, groups)
    _drop_padding(raw)
    return raw


def groups_of(data: Any) -> dict[str, Any]:
    """The groups of an ``InferenceData`` or ``DataTree``; a dataset or array alone is a posterior."""
    if hasattr(type(data), "children"):
        groups = {name: node.to_dataset() for name, node in data.children.items()}
        own = data.name if data.name and data.parent is not None else "posterior"
        return groups or {own: data.to_dataset()}
    if hasattr(type(data), "groups"):
        return {name: data[name] for name in data.groups()}
    return {"posterior": data if hasattr(type(data), "data_vars") else data.to_dataset(name=data.name or "theta")}


def _with_chains(dataset: Any, name: str) -> Any:
    if "draw" not in dataset.dims and "sample" in dataset.dims:
        stacked = {"chain", "draw"} <= set(dataset.coords)
        if stacked and np.prod([len(np.unique(dataset[d])) for d in ("chain", "draw")]) == dataset.sizes["sample"]:
            return dataset.unstack("sample")
        dataset = dataset.drop_vars(["sample", "chain", "draw"], errors="ignore").rename_dims(sample="draw")
    if "draw" not in dataset.dims:
        raise InputError(f"{name} has no dimension named draw; name the dimensions chain and draw, as ArviZ does.")
    return dataset if "chain" in dataset.dims else dataset.expand_dims("chain")


def _by_draw(variable: Any) -> Array:
    values = np.asarray(variable.transpose("chain", "draw", ...), dtype=np.float64)
    return values.reshape(values.shape[0] * values.shape[1], *values.shape[2:])


def _in_counted_order(variable: Any) -> Any:
    """Labels that only count from 0 are dropped, so elements that were shuffled must be put back first."""
    for dim in set(variable.dims) - {"chain", "draw"}:
        labels = variable[dim].values
        if labels.dtype.kind in "iu" and np.array_equal(np.sort(labels), np.arange(len(labels))):
            variable = variable if np.all(np.diff(labels) == 1) else variable.sortby(dim)
    return variable


def axis_labels(values: Any) -> list[Any] | None:
    """The labels of an axis as plain values; None if they only count from 0 or do not tell elements apart."""
    labels = [_label(value) for value in values]
    return None if labels == list(range(len(labels))) or len(set(labels)) < len(labels) else labels


def _label(value: Any) -> str | int | float:
    if isinstance(value, np.datetime64 | date):
        return str(np.datetime_as_string(np.datetime64(value), unit="auto"))
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, bytes):
        return value.decode()
    return value if isinstance(value, str | int | float) else str(value)


def _add_statistics(raw: RawDraws, stats: Any, posterior: Any) -> None:
    if stats.keys() & {"tree_depth", "depth", "diverging"}:
        raw.method = "nuts"
    elif stats.keys() & {"accept", "accepted", "acceptance_rate", "nstep_out"}:
        raw.method = "mcmc"
    if not stats.keys() & {"diverging", "numerical_error", "log_weight", "lp", "logp"}:
        return
    # The posterior alone is often thinned or sliced.
    stats = stats.reindex({dim: posterior[dim] for dim in ("chain", "draw") if dim in stats.indexes})
    for key in stats.keys() & {"diverging", "numerical_error"}:
        flags = _by_draw(stats[key]) > 0
        raw.diverging = np.asarray(flags.any(axis=tuple(range(1, flags.ndim))))
    if "log_weight" in stats:
        raw.log_weights = _by_draw(stats["log_weight"])
    for key in stats.keys() & {"lp", "logp"}:
        if set(stats[key].dims) == {"chain", "draw"} and stats[key].size == sum(raw.chains):
            raw.log_density = _by_draw(stats[key]) if stats[key].dtype.kind == "f" else None


def _add_marks(raw: RawDraws, groups: Mapping[str, Any]) -> None:
    """What the groups and attributes say about the method, where ``to_arviz``, PyMC or pymc-extras wrote them."""
    attributes = groups["posterior"].attrs
    library = str(attributes.get("inference_library"))
    stats = groups.get("sample_stats") or {}
    raw.tool = "bambi" if attributes.get("modeling_interface") == "bambi" else _TOOLS.get(library)
    # PyMC's samplers record statistics and their time. Its variational fits and Bambi's Laplace have neither.
    unsampled = len(raw.chains) == 1 and not stats and "sampling_time" not in attributes
    if "importance_sampling_method" in stats or "pathfinder" in groups:
        raw.tool, raw.method, raw.approximate = raw.tool or "pymc", "pathfinder", True
        raw.resampled = "psir" in np.ravel(stats.get("importance_sampling_method", "")).tolist()
    elif "fit" in groups or "optimizer_result" in groups:
        # pymc-extras writes both groups for Laplace, and only the second for DADVI.
        raw.tool, raw.method = raw.tool or "pymc", "laplace" if "fit" in groups else "meanfield"
        raw.approximate = raw.independent = True
    elif unsampled and (library == "pymc" or (raw.tool == "bambi" and len(groups) > 1)):
        raw.method = "variational" if library == "pymc" else "laplace"
        raw.approximate = raw.independent = True
    elif library == "vbdecide":
        raw.method = attributes.get("method", raw.method)
        for flag in EXPORTED_FLAGS:
            setattr(raw, flag, bool(attributes.get(flag)))


def _drop_padding(raw: RawDraws) -> None:
    """Chains of unequal length are stored with rows of NaN after the shorter ones."""
    if not raw.variables or not sum(raw.chains):
        return
    empty = np.all([np.isnan(v).all(axis=tuple(range(1, v.ndim))) for v in raw.variables.values()], axis=0)
    padding = np.logical_and.accumulate(empty.reshape(len(raw.chains), -1)[:, ::-1], axis=1)[:, ::-1]
    if not padding.any() or padding[:, -1].all():
        return
    kept = ~padding.ravel()
    raw.variables = {key: values[kept] for key, values in raw.variables.items()}
    raw.diverging = None if raw.diverging is None else raw.diverging[kept]
    raw.log_weights = None if raw.log_weights is None else raw.log_weights[kept]
    raw.log_density = None if raw.log_density is None else raw.log_density[kept]
    raw.chains = tuple(length for length in (~padding).sum(axis=1).tolist() if length)
    raw.set_aside.append(f"{padding.sum()} empty rows pad the shorter chains.")
