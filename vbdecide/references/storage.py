"""A reference as one ``.npz`` file of arrays and a JSON header. Loading runs no code."""

import json
import os
import zipfile
from typing import Any, NamedTuple

import numpy as np

from vbdecide.core.draws import Draws, Source
from vbdecide.core.errors import InputError
from vbdecide.core.estimate import Estimate
from vbdecide.core.runtime import replacing
from vbdecide.core.types import Array
from vbdecide.models.base import BaseModel
from vbdecide.references.diagnostics import Diagnostics
from vbdecide.references.failures import Recorded
from vbdecide.references.sampling import Run

FORMAT = "vbdecide reference"
# Raise this when the layout changes, keep reading the earlier ones, and add a file to tests/references/stored.
VERSION = 2
_WITNESS_ROWS = 8
_SOURCE_ARRAYS = ("log_ratios", "log_density", "diverging")
# Version 1 did not record that draws were approximate, but only the method that made them.
_APPROXIMATE_METHODS = {
    "advi",
    "svi",
    "variational",
    "meanfield",
    "fullrank",
    "lowrank",
    "block",
    "student_t",
    "mixture",
    "laplace",
    "pathfinder",
    "cavi",
    "linear_response",
}


class Stored(NamedTuple):
    """What a file keeps of a reference."""

    run: Run
    skipped: tuple[str, ...]
    density_calls: int


def save(stored: Stored, model: BaseModel | None, path: str | os.PathLike[str]) -> None:
    """Write a reference that was drawn from ``model`` to exactly ``path``."""
    reference, diagnostics = stored.run, stored.run.diagnostics
    draws, source, z = reference.draws, reference.draws.source, reference.unconstrained
    header = {
        "format": FORMAT,
        "version": VERSION,
        "method": reference.method,
        "diagnostics": {
            "failures": diagnostics.failures,
            "curable": diagnostics.curable,
            "effective_size": diagnostics.effective_size,
            "values": diagnostics.values,
        },
        "log_evidence": reference.log_evidence and reference.log_evidence.to_dict(),
        "skipped": stored.skipped,
        "density_calls": stored.density_calls,
        "variables": list(draws),
        "draws": {"chains": draws.chain_lengths, "coords": draws.coords, "index_base": draws.index_base},
        "source": {
            "name": source.name,
            "method": source.method,
            "independent": source.independent,
            "approximate": source.approximate,
            "tool": source.tool,
            "resampled": source.resampled,
            "in_chain_order": source.in_chain_order,
            "set_aside": source.set_aside,
            "unusable": dict(source.unusable),
        },
    }
    arrays: dict[str, Any] = {
        "header": np.array(json.dumps(header, default=_plain)),
        "log_weights": draws.log_weights,
        **{name: getattr(source, name) for name in _SOURCE_ARRAYS},
        "unconstrained": z,
        # The density at a few draws tells later whether a model is the same one, with the same data.
        "witness": None if z is None or model is None else model.logp(z[:_WITNESS_ROWS]),
        **{f"variable_{i}": values for i, values in enumerate(draws.values())},
    }
    with replacing(path) as temporary, temporary.open("wb") as file:
        np.savez(file, **{name: array for name, array in arrays.items() if array is not None})


def _plain(value: Any) -> Any:
    """NumPy numbers as Python's; labels such as dates as their text, which is how they are matched."""
    return value.item() if isinstance(value, np.number | np.bool_) else str(value)


def load(path: str | os.PathLike[str], model: BaseModel | None) -> Stored:
    """Read what :func:`save` wrote, and check that ``model`` is the one that it was drawn from."""
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            arrays = dict(archive)
        header = json.loads(str(arrays["header"]))
        if header["format"] != FORMAT:
            raise ValueError
        if header["version"] > VERSION:
            raise InputError(f"{path} has format version {header['version']}, later than {VERSION}; upgrade vbdecide.")
        stored = Stored(_assembled(header, arrays), tuple(header["skipped"]), header.get("density_calls", 0))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}; check the path.") from None
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, EOFError, zipfile.BadZipFile):
        raise InputError(f"{path} is not a whole saved reference; use vb.read for files of draws.") from None
    if (
        model is not None
        and "witness" in arrays
        and not _is_same(model, arrays["unconstrained"][:_WITNESS_ROWS], arrays["witness"])
    ):
        raise InputError(f"{path} was drawn from another model or other data; build a new reference for this model.")
    return stored


def _assembled(header: dict[str, Any], arrays: dict[str, Array]) -> Run:
    source = header["source"] | {"set_aside": tuple(header["source"]["set_aside"])}
    source.setdefault("approximate", source["method"] in _APPROXIMATE_METHODS)
    draws = Draws(
        {name: arrays[f"variable_{i}"] for i, name in enumerate(header["variables"])},
        log_weights=arrays.get("log_weights"),
        source=Source(**source | {name: arrays.get(name) for name in _SOURCE_ARRAYS}),
        **header["draws"],
    )
    found = header["diagnostics"]
    faults = tuple(Recorded(sentence, found["curable"]) for sentence in found["failures"])
    return Run(
        draws=draws,
        method=header["method"],
        diagnostics=Diagnostics(faults, found["effective_size"], found["values"]),
        log_evidence=header["log_evidence"] and Estimate(**header["log_evidence"]),
        unconstrained=arrays.get("unconstrained"),
    )


def _is_same(model: BaseModel, z: Array, logp: Array) -> bool:
    return model.dim == z.shape[1] and np.allclose(model.logp(z), logp, rtol=1e-9, atol=1e-4)
