"""Whatever holds finished draws, turned into ``Draws``."""

import os
from collections.abc import Mapping
from typing import Any

from vbdecide.core.draws import Draws
from vbdecide.core.errors import InputError
from vbdecide.interop.adapters.base import is_a
from vbdecide.interop.files import arrays, arviz_data
from vbdecide.interop.files.raw import RawDraws, Request, to_draws
from vbdecide.interop.files.read import read


def draws_from(obj: Any) -> Draws:
    """The draws in a file, in a container of arrays, or in another library's finished run."""
    if isinstance(obj, Draws):
        return obj
    if is_a(obj, "vbdecide", "Reference"):
        return obj.draws
    if is_a(obj, "cmdstanpy") and not is_a(obj, "cmdstanpy", "CmdStanModel"):
        run = getattr(obj, "runset", None) or getattr(obj, "_runset", obj)
        return read(run.csv_files if hasattr(run, "csv_files") else run.csv_file)
    if isinstance(obj, str | os.PathLike) or (
        isinstance(obj, list | tuple) and all(isinstance(path, str | os.PathLike) for path in obj)
    ):
        return read(obj)
    return to_draws([_raw(obj)], Request())


def _raw(obj: Any) -> RawDraws:
    request = Request()
    if is_a(obj, "arviz", "InferenceData") or is_a(obj, "xarray", "DataTree", "Dataset", "DataArray"):
        return arviz_data.from_groups(arviz_data.groups_of(obj), f"the {type(obj).__name__}", request)
    if is_a(obj, "pandas", "DataFrame"):
        return arrays.from_frame(obj, request)
    if is_a(obj, "pandas", "Series"):
        return arrays.from_mapping({obj.name if isinstance(obj.name, str) else "theta": obj}, "the Series", request)
    if is_a(obj, "numpyro", "MCMC"):
        return arrays.from_numpyro_run(obj, request)
    if is_a(obj, "numpyro"):
        raise InputError(
            "A NumPyro fit needs its guide, parameters and data together; "
            "pass vb.interop.from_numpyro_guide(guide, params, *data)."
        )
    if isinstance(obj, Mapping):
        return arrays.from_mapping(obj, "the mapping", request)
    if (array := arrays.as_numbers(obj)) is None or obj is None:
        raise InputError(
            f"A {type(obj).__name__} is not a fit; pass draws (a path, array, dict, DataFrame or ArviZ data), "
            "a frozen SciPy distribution, or what vb.fit gives."
        )
    return arrays.from_mapping({"theta": array}, "the array", request)
