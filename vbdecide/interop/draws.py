"""Whatever holds finished draws, turned into ``Draws``."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from vbdecide.core.draws import Draws
from vbdecide.core.errors import InputError
from vbdecide.interop.adapters.base import is_a
from vbdecide.interop.files import arrays, arviz_data
from vbdecide.interop.files.raw import RawDraws, Request, to_draws
from vbdecide.interop.files.read import read, read_generated
from vbdecide.interop.files.tables.header import AMBIGUOUS_WEIGHTS


def draws_from(obj: Any) -> Draws:
    """The draws in a file, in a container of arrays, or in another library's finished run."""
    if isinstance(obj, Draws):
        return obj.with_walkers_apart()
    if is_a(obj, "vbdecide", "Reference"):
        return obj.draws
    if is_a(obj, "cmdstanpy", "CmdStanGQ"):
        return read_generated(_csv_files(obj), _csv_files(obj.previous_fit))
    if is_a(obj, "cmdstanpy") and not is_a(obj, "cmdstanpy", "CmdStanModel"):
        return read(_csv_files(obj))
    if isinstance(obj, str | os.PathLike) or (
        isinstance(obj, list | tuple) and all(isinstance(path, str | os.PathLike) for path in obj)
    ):
        return read(obj)
    return to_draws([_raw(obj)], Request())


def _csv_files(fit: Any) -> list[str]:
    """The output of a CmdStanPy fit, which version 1 keeps in a run set."""
    run = getattr(fit, "runset", None) or getattr(fit, "_runset", fit)
    return list(run.csv_files) if hasattr(run, "csv_files") else [run.csv_file]


def _from_mapping(named: Mapping[Any, Any], request: Request) -> RawDraws:
    """A dict is how samplers hand back a model's own variables, so a name that could be one is not guessed at."""
    unclear = [key for key, values in named.items() if str(key).lower() in AMBIGUOUS_WEIGHTS and np.ndim(values) == 1]
    from_jax = any(is_a(named[key], "jax") or is_a(named[key], "jaxlib") for key in unclear)
    if unclear and not from_jax and "lp__" not in named:
        raise InputError(
            f"{unclear[0]!r} may be one of the model's variables or importance weights. If it is a variable, pass "
            "vb.Draws(mapping) or the sampler's own result; if it holds weights, name it 'log_weights'."
        )
    return arrays.from_arrays(named, "the mapping", request, model=from_jax)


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
    if is_a(obj, "emcee", "EnsembleSampler", "Backend"):
        return arrays.from_emcee_run(obj, request)
    if is_a(obj, "numpyro"):
        raise InputError(
            "A NumPyro fit needs its guide, parameters and data together; "
            "pass vb.interop.from_numpyro_guide(guide, params, *data)."
        )
    if isinstance(obj, Mapping):
        return _from_mapping(obj, request)
    if (array := arrays.as_numbers(obj)) is None or obj is None:
        raise InputError(
            f"A {type(obj).__name__} is not a fit; pass draws (a path, array, dict, DataFrame or ArviZ data), "
            "a frozen SciPy distribution, or what vb.fit gives."
        )
    return arrays.from_arrays({"theta": array}, "the array", request)
