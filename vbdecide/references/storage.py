"""A reference as one ``.npz`` file of arrays and a JSON header. Loading runs no code."""

import json
import os
import zipfile
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from vbdecide.core.draws import Draws, Source
from vbdecide.core.errors import InputError
from vbdecide.core.estimate import Estimate
from vbdecide.core.runtime import replacing
from vbdecide.core.types import Array
from vbdecide.models.base import BaseModel
from vbdecide.references.diagnostics import Diagnostics
from vbdecide.references.ladder import Rebuilder
from vbdecide.references.reference import Reference

FORMAT = "vbdecide reference"
# Raise this when the layout changes, keep reading the earlier ones, and add a file to tests/references/stored.
VERSION = 1
_WITNESS_ROWS = 8


def save(reference: Reference, path: str | os.PathLike[str]) -> None:
    """Write ``reference`` to exactly ``path``."""
    draws, source, z = reference.draws, reference.draws.source, reference.unconstrained
    header = {
        "format": FORMAT,
        "version": VERSION,
        "method": reference.method,
        "diagnostics": asdict(reference.diagnostics),
        "log_evidence": reference.log_evidence and reference.log_evidence.to_dict(),
        "skipped": reference.skipped,
        "variables": list(draws),
        "draws": {"chains": draws.chain_lengths, "coords": draws.coords, "index_base": draws.index_base},
        "source": {
            "name": source.name,
            "method": source.method,
            "independent": source.independent,
            "set_aside": source.set_aside,
            "unusable": dict(source.unusable),
        },
    }
    arrays: dict[str, Any] = {
        "header": np.array(json.dumps(header, default=_plain)),
        "log_weights": draws.log_weights,
        "log_ratios": source.log_ratios,
        "diverging": source.diverging,
        "unconstrained": z,
        # The density at a few draws tells later whether a model is the same one, with the same data.
        "witness": None if z is None or reference.model is None else reference.model.logp(z[:_WITNESS_ROWS]),
        **{f"variable_{i}": values for i, values in enumerate(draws.values())},
    }
    with replacing(path) as temporary, temporary.open("wb") as file:
        np.savez(file, **{name: array for name, array in arrays.items() if array is not None})


def _plain(value: Any) -> Any:
    """NumPy numbers as Python's; labels such as dates as their text, which is how they are matched."""
    return value.item() if isinstance(value, np.number | np.bool_) else str(value)


def load(path: str | os.PathLike[str], model: BaseModel | None) -> Reference:
    """Read what :func:`save` wrote, and check that ``model`` is the one that it was drawn from."""
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            arrays = dict(archive)
        header = json.loads(str(arrays["header"]))
        if header["format"] != FORMAT:
            raise ValueError
        if header["version"] > VERSION:
            raise InputError(f"{path} has format version {header['version']}, later than {VERSION}; upgrade vbdecide.")
        reference = _assembled(header, arrays)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}; check the path.") from None
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, EOFError, zipfile.BadZipFile):
        raise InputError(f"{path} is not a whole saved reference; use vb.read for files of draws.") from None
    if model is None:
        return reference
    if "witness" in arrays and not _is_same(model, arrays["unconstrained"][:_WITNESS_ROWS], arrays["witness"]):
        raise InputError(f"{path} was drawn from another model or other data; build a new reference for this model.")
    sampler = None if reference.method == "draws" else Rebuilder(model, reference.method)
    return replace(reference, model=model, sampler=sampler)


def _assembled(header: dict[str, Any], arrays: dict[str, Array]) -> Reference:
    source = header["source"] | {"set_aside": tuple(header["source"]["set_aside"])}
    draws = Draws(
        {name: arrays[f"variable_{i}"] for i, name in enumerate(header["variables"])},
        log_weights=arrays.get("log_weights"),
        source=Source(**source, log_ratios=arrays.get("log_ratios"), diverging=arrays.get("diverging")),
        **header["draws"],
    )
    return Reference(
        draws=draws,
        method=header["method"],
        diagnostics=Diagnostics(**header["diagnostics"] | {"failures": tuple(header["diagnostics"]["failures"])}),
        log_evidence=header["log_evidence"] and Estimate(**header["log_evidence"]),
        skipped=tuple(header["skipped"]),
        unconstrained=arrays.get("unconstrained"),
    )


def _is_same(model: BaseModel, z: Array, logp: Array) -> bool:
    return model.dim == z.shape[1] and np.allclose(model.logp(z), logp, rtol=1e-9, atol=1e-4)
