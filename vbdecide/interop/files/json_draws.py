"""posteriordb's JSON: a list of chains, each mapping the names of elements to their draws."""

import json
import re
from pathlib import Path

import numpy as np

from vbdecide.core.errors import InputError
from vbdecide.interop.files.arrays import from_mapping
from vbdecide.interop.files.compression import open_bytes
from vbdecide.interop.files.raw import RawDraws, Request, join

MOST_BYTES = 250_000_000


def recognises(head: bytes) -> bool:
    """Whether a file begins as a JSON object or a list of them."""
    return bool(re.match(rb'(\xef\xbb\xbf)?\s*(\[[\s\[]*\{|\[\s*\[|\[\s*\]|\{\s*["}])', head))


def load(path: Path, request: Request) -> RawDraws:
    """Read a list of chains, or one chain."""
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
