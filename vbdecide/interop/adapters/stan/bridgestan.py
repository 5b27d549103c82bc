"""Stan models, through BridgeStan."""

import ctypes
import logging
import os
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from vbdecide.core.batches import batches
from vbdecide.core.errors import InputError
from vbdecide.core.runtime import require
from vbdecide.core.types import Array, Values
from vbdecide.interop.adapters.base import ForeignModel
from vbdecide.interop.files.columns import group_columns

_CELLS_AT_ONCE = 2**21
# Stan's own samplers give up after as many random starts.
_STARTS = 100


def from_bridgestan(model: Any, data: Any = None, *, derived: Collection[str] | None = None) -> "StanModel":
    """The posterior of a Stan model. Its elements count from 1.

    Parameters
    ----------
    model, data
        A ``bridgestan.StanModel``; or the path of a ``.stan`` file or compiled library, with its data.
    derived
        The transformed parameters and generated quantities to keep; by default the smallest, up to
        2,000 elements in all.

    Returns
    -------
    StanModel
        The posterior, with Stan's own density and gradient.
    """
    if isinstance(model, str | os.PathLike):
        bridgestan = require("bridgestan", "stan")
        path = Path(model)
        if path.suffix == ".stan" and path.is_file() and not path.with_name(f"{path.stem}_model.so").exists():
            logging.getLogger("vbdecide").warning("Compiling %s with BridgeStan, once; it can take minutes.", path.name)
        try:
            model = bridgestan.StanModel(model, data, warn=False)
        # A library built from older sources than the Python package lacks some of its symbols.
        except (AttributeError, OSError, RuntimeError, ValueError) as error:
            cause = " ".join(str(error).split())[-300:]
            raise InputError(
                f"BridgeStan cannot load {model} ({cause}); check it, its data, and that BRIDGESTAN names the sources "
                f"of version {bridgestan.__version__}."
            ) from error
    elif data is not None:
        raise InputError("A bridgestan.StanModel already holds its data; leave data out.")
    return StanModel(model, derived)


class StanModel(ForeignModel):
    """A ``bridgestan.StanModel``. A point that Stan rejects has a density of zero.

    Rows go to BridgeStan's C functions by address. On a small model, the checks of its Python methods take
    several times as long as the gradient.
    """

    tool, index_base = "stan", 1

    def __init__(self, model: Any, derived: Collection[str] | None = None) -> None:
        self._model, self._derived = model, derived
        names = model.param_names(include_tp=True, include_gq=True)
        variables, _ = group_columns(names, range(len(names)), "The Stan model", base=1)
        self._columns = {name: variable.columns for name, variable in variables.items()}
        self._n_parameters, self._n_transformed = model.param_num(), model.param_num(include_tp=True)
        parameters = [name for name, at in self._columns.items() if at.max() < self._n_parameters]
        shapes = {name: at.shape for name, at in self._columns.items()}
        super().__init__(model.param_unc_num(), parameters, shapes, derived)
        self._density = _c_function(model, "bs_log_density", flags=2, pointers=3)
        self._gradient = _c_function(model, "bs_log_density_gradient", flags=2, pointers=4)
        self._constrain = _c_function(model, "bs_param_constrain", flags=2, pointers=4)
        self._unconstrain = _c_function(model, "bs_param_unconstrain", flags=0, pointers=3)
        self._start = self._first_start()

    def __reduce__(self) -> tuple[Any, ...]:
        return _loaded, (self._model.lib_path, self._model.data, self._model.seed, self._derived)

    def _first_start(self) -> Array:
        """A point that has a density. If Stan rejects them all, as for an index out of range, its reason is raised."""
        starts = np.random.default_rng(0).uniform(-2, 2, (_STARTS, self.dim))
        starts[0] = 0
        rejections = []
        for start in starts:
            try:
                if np.isfinite(self._model.log_density(start, propto=False)):
                    return start
            except RuntimeError as error:
                rejections.append(error)
        if len(rejections) < _STARTS:
            return starts[0]
        cause = " ".join(str(rejections[0]).split())
        raise InputError(
            f"Stan rejects {_STARTS} starting points ({cause}); repair the model or its data."
        ) from rejections[0]

    def initial_point(self) -> Array:
        return self._start.copy()

    def logp(self, z: Array) -> Array:
        z, density, handle = self._rows(z), np.empty(len(z)), self._model.model
        for at, (row, value) in enumerate(zip(_addresses(z), _addresses(density), strict=True)):
            if self._density(handle, False, True, row, value, None):
                density[at] = -np.inf
        return density

    def logp_and_grad(self, z: Array) -> tuple[Array, Array]:
        z, density, grad, handle = self._rows(z), np.empty(len(z)), np.empty(z.shape), self._model.model
        for at, (row, value, slopes) in enumerate(zip(*map(_addresses, (z, density, grad)), strict=True)):
            if self._gradient(handle, False, True, row, value, slopes, None):
                density[at], grad[at] = -np.inf, np.nan
        return density, grad

    def _rows(self, z: Array) -> Array:
        if np.shape(z)[1:] != (self.dim,):
            raise InputError(f"z has shape {np.shape(z)}; pass rows of this model's {self.dim} coordinates.")
        return np.ascontiguousarray(z, dtype=float)

    def constrain(self, z: Array) -> dict[str, Array]:
        z, model = self._rows(z), self._model
        last = max(self._columns[name].max() for name in self.shapes)
        transformed, generated = bool(last >= self._n_parameters), bool(last >= self._n_transformed)
        width = model.param_num(include_tp=transformed, include_gq=generated)
        # Generated quantities take their seed from the draws, so that one seed gives one result.
        rng = model.new_rng(zlib.crc32(z.tobytes()))
        values = {name: np.empty((len(z), *shape)) for name, shape in self.shapes.items()}
        for part in batches(len(z), max(1, _CELLS_AT_ONCE // width)):
            flat = np.full((len(z[part]), width), np.nan)
            for row, out in zip(_addresses(z[part]), _addresses(flat), strict=True):
                if self._constrain(model.model, transformed, generated, row, out, rng.ptr, None):
                    self._constrain(model.model, False, False, row, out, None, None)
            for name, array in values.items():
                array[part] = flat[:, self._columns[name]]
        return values

    def unconstrain(self, values: Values) -> Array:
        parameters = self.parameter_values(values)
        flat = np.empty((len(parameters[self.parameter_names[0]]), self._n_parameters))
        for name, array in parameters.items():
            flat[:, self._columns[name]] = array
        z = np.full((len(flat), self.dim), np.nan)
        for row, out in zip(_addresses(flat), _addresses(z), strict=True):
            # A row outside the support is left as NaN.
            self._unconstrain(self._model.model, row, out, None)
        return z


def _loaded(library: str, data: str, seed: int, derived: Collection[str] | None) -> StanModel:
    return StanModel(require("bridgestan", "stan").StanModel(library, data or None, seed=seed, warn=False), derived)


def _c_function(model: Any, name: str, flags: int, pointers: int) -> Any:
    """A function of bridgestan.h: it takes the model, flags and pointers, and returns nonzero on failure."""
    function = model.stanlib[name]
    function.argtypes = [ctypes.c_void_p, *[ctypes.c_bool] * flags, *[ctypes.c_void_p] * pointers]
    return function


def _addresses(array: Array) -> range:
    """Where each row of a contiguous array starts."""
    start = array.ctypes.data
    return range(start, start + array.nbytes, max(array[:1].nbytes, 1))
