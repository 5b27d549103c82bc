"""CODA output of JAGS and BUGS: an index of each element's lines, and for each chain a file of those lines."""

import glob
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from vbdecide.core.errors import InputError
from vbdecide.interop.files.arrays import from_mapping
from vbdecide.interop.files.raw import RawDraws, Request, check_size

_INDEX = re.compile(rb"[A-Za-z]\S*[ \t]+1[ \t]+\d+\s*(\n\S+[ \t]+\d+[ \t]+\d+[ \t\r]*(\n|\Z)|\Z)")
_CHAIN_NAME = re.compile(r"(.*)chain\d+\.txt")


def find_files(paths: Sequence[Path]) -> tuple[Path, list[Path]] | None:
    """The index and the chains, if these are CODA files. What is not given is found by the names that JAGS gives."""
    indices = [path for path in paths if _is_index(path)]
    if not indices and (match := _CHAIN_NAME.fullmatch(paths[0].name)):
        indices = [path for path in [paths[0].with_name(f"{match[1]}index.txt")] if _is_index(path)]
    if not indices:
        return None
    index = indices[0]
    if chains := [path for path in paths if path != index]:
        return index, chains
    stem = glob.escape(index.name.removesuffix("index.txt"))
    if not (chains := sorted(index.parent.glob(f"{stem}chain[0-9]*.txt"))):
        raise InputError(f"{index} is a CODA index, which holds no draws; pass it in a list with its chains' files.")
    return index, chains


def _is_index(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return bool(_INDEX.match(stream.read(1000)))


def load(index: Path, chain: Path, request: Request) -> RawDraws:
    """Read one chain."""
    import pandas as pd

    try:
        spans = pd.read_csv(index, sep=r"\s+", header=None, dtype={0: str, 1: int, 2: int}, keep_default_na=False)
        check_size(str(chain), expected := int(spans[2].max()))
        table = pd.read_csv(chain, sep=r"\s+", header=None, dtype=float, float_precision="round_trip")
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{index} and {chain} are not a CODA pair; pass the files as JAGS wrote them.") from error
    if table.shape != (expected, 2):
        raise InputError(f"{chain} has {len(table)} lines where {index} lists {expected}; copy it again.")
    lines = {name: table.to_numpy()[first - 1 : last] for name, first, last in spans.itertuples(index=False)}
    iterations = next(iter(lines.values()))[:, 0]
    if not all(np.array_equal(own[:, 0], iterations) for own in lines.values()):
        raise InputError(f"{chain}: its variables were monitored at different iterations; monitor them all together.")
    raw = from_mapping({name: own[:, 1] for name, own in lines.items()}, str(chain), request, model=True)
    raw.method, raw.in_chain_order = "mcmc", True
    return raw
