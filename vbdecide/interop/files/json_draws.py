"""JSON: ArviZ's groups, or posteriordb's list of chains, each mapping the names of elements to their draws."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from vbdecide.core.errors import InputError
from vbdecide.interop.files.arrays import as_numbers, from_mapping
from vbdecide.interop.files.arviz_data import from_groups
from vbdecide.interop.files.compression import open_bytes
from vbdecide.interop.files.raw import RawDraws, Request, join

MOST_BYTES = 250_000_000


def recognises(head: bytes) -> bool:
    """Whether a file begins as a JSON object or a list of them."""
    return bool(re.match(rb'(\xef\xbb\xbf)?\s*(\[[\s\[]*\{|\[\s*\[|\[\s*\]|\{\s*["}])', head))


def load(path: Path, request: Request) -> RawDraws:
    """Read ArviZ's groups, a list of chains, or one chain."""
    with open_bytes(path) as stream:
        text = stream.read(MOST_BYTES + 1)
    if len(text) > MOST_BYTES:
        raise InputError(f"{path} is past the limit of {MOST_BYTES:,} bytes of JSON; save it as CSV or netCDF.")
    try:
        content = json.loads(text)
    except RecursionError:
        raise InputError(f"{path} is nested too deeply to be draws; pass a list of chains.") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON ({error}); check that it is whole.") from None
    if isinstance(content, dict) and isinstance(content.get("posterior"), dict):
        groups = [key for key, group in content.items() if isinstance(group, dict) and f"{key}_attrs" in content]
        return from_groups({key: _dataset(content, key, path) for key in ["posterior", *groups]}, str(path), request)
    chains = content if isinstance(content, list) else [content]
    if not chains or not all(isinstance(chain, dict) for chain in chains):
        raise InputError(f'{path} is not a list of chains; write [{{"mu": [draws], "theta[1]": [draws]}}, ...].')
    if not all(np.iterable(values) for values in chains[0].values()):
        raise InputError(
            f"{path} holds single values, as data or a point does, not draws; give each name a list of draws."
        )
    raw = join([from_mapping(chain, f"{path}, chain {at}", request) for at, chain in enumerate(chains, 1)])
    raw.name, raw.in_chain_order = str(path), raw.in_chain_order or isinstance(content, list)
    return raw


def _dataset(content: dict[str, Any], group: str, path: Path) -> Any:
    """A group as ``InferenceData.to_json`` writes it. ArviZ 1 has no reader for that."""
    import xarray as xr

    variables, labels = {}, content.get("coords", {})
    try:
        for name, values in content[group].items() if group in ("posterior", "sample_stats") else ():
            if (array := as_numbers(values)) is None or array.ndim < 2:
                continue
            # Only labelled dimensions are listed, and not always in their order, so they are matched by length.
            unused, axes = list(content.get("dims", {}).get(name, ())), []
            for axis, size in enumerate(array.shape[2:]):
                fitting = [dim for dim in unused if np.shape(labels.get(dim)) == (size,)]
                axes.append(unused.pop(unused.index(fitting[0])) if fitting else f"{name}_dim_{axis}")
            coords = {dim: labels[dim] for dim in axes if dim in labels}
            variables[name] = xr.DataArray(array, dims=["chain", "draw", *axes], coords=coords)
        return xr.Dataset(variables, attrs=content.get(f"{group}_attrs"))
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{path}: {group} is not laid out as ArviZ writes it; save it again, or as netCDF.") from error
