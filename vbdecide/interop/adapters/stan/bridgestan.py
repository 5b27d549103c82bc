"""Stan models, through BridgeStan."""

import os
import zlib
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import numpy as np

from vbdecide.core.errors import InputError
from vbdecide.core.runtime import require
from vbdecide.core.types import Array, Values
from vbdecide.interop.adapters.base import ForeignModel
from vbdecide.interop.files.columns import group_columns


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
        try:
            model = bridgestan.StanModel(model, data)
        except (OSError, RuntimeError, ValueError) as error:
            cause = " ".join(str(error).split())[-300:]
            raise InputError(f"BridgeStan cannot load {model} ({cause}); check it, its data and BRIDGESTAN.") from error
    elif data is not None:
        raise InputError("A bridgestan.StanModel already holds its data; leave data out.")
    return StanModel(model, derived)


class StanModel(ForeignModel):
    """A ``bridgestan.StanModel``. Stan rejects a point by raising, which counts as a density of zero."""

    index_base = 1

    def __init__(self, model: Any, derived: Collection[str] | None = None) -> None:
        self._model = model
        names = model.param_names(include_tp=True, include_gq=True)
        variables, _ = group_columns(names, range(len(names)), "The Stan model", base=1)
        self._columns = {name: variable.columns for name, variable in variables.items()}
        self._width, self._n_parameters = len(names), model.param_num()
        parameters = [name for name, at in self._columns.items() if at.max() < self._n_parameters]
        shapes = {name: at.shape for name, at in self._columns.items()}
        super().__init__(model.param_unc_num(), parameters, shapes, derived)

    def logp(self, z: Array) -> Array:
        density = np.full(len(z), -np.inf)
        for at, row in enumerate(np.ascontiguousarray(z, dtype=float)):
            with suppress(RuntimeError):
                density[at] = self._model.log_density(row, propto=False)
        return np.fmax(density, -np.inf)

    def logp_and_grad(self, z: Array) -> tuple[Array, Array]:
        density, grad = np.full(len(z), -np.inf), np.full(z.shape, np.nan)
        for at, row in enumerate(np.ascontiguousarray(z, dtype=float)):
            with suppress(RuntimeError):
                density[at], grad[at] = self._model.log_density_gradient(row, propto=False)
        return np.fmax(density, -np.inf), grad

    def constrain(self, z: Array) -> dict[str, Array]:
        values = {name: np.empty((len(z), *shape)) for name, shape in self.shapes.items()}
        for at, row in enumerate(np.ascontiguousarray(z, dtype=float)):
            # Generated quantities take their seed from the draw, so that one seed gives one result.
            rng = self._model.new_rng(zlib.crc32(row.tobytes()))
            try:
                flat = self._model.param_constrain(row, include_tp=True, include_gq=True, rng=rng)
            except RuntimeError:
                flat = np.full(self._width, np.nan)
                flat[: self._n_parameters] = self._model.param_constrain(row)
            for name, array in values.items():
                array[at] = flat[self._columns[name]]
        return values

    def unconstrain(self, values: Values) -> Array:
        parameters = self.parameter_values(values)
        flat = np.empty((len(parameters[self.parameter_names[0]]), self._n_parameters))
        for name, array in parameters.items():
            flat[:, self._columns[name]] = array
        z = np.full((len(flat), self.dim), np.nan)
        for at, row in enumerate(flat):
            with suppress(RuntimeError):
                z[at] = self._model.param_unconstrain(row)
        return z
