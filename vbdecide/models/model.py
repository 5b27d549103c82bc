"""A model written as a Python log density of named, constrained parameters."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from vbdecide.core.errors import InputError
from vbdecide.core.types import Array, Values
from vbdecide.models.base import BaseModel
from vbdecide.models.constraints import Constraint


class Model(BaseModel):
    """A log posterior density, up to a constant.

    Parameters
    ----------
    log_density
        Takes a dict of constrained values. The library adds the Jacobian.
    params
        Maps each name to ``real``, ``positive``, ``interval``, ``simplex`` or ``ordered``.
    grad
        Takes the same dict and gives a dict of derivatives with respect to the constrained values.
    vectorized
        The functions take and give a leading batch axis.
    derived
        Gives a dict of further variables from the parameters, always with a leading batch axis.
    coords
        Labels of elements, as in :class:`vbdecide.Draws`.
    """

    def __init__(
        self,
        log_density: Callable[[Any], Any],
        params: Mapping[str, Constraint],
        *,
        grad: Callable[[Any], Any] | None = None,
        vectorized: bool = False,
        derived: Callable[[Values], Values] | None = None,
        coords: Mapping[str, Any] | None = None,
    ) -> None:
        if not params or not all(isinstance(support, Constraint) for support in params.values()):
            raise InputError("params must map names to supports, such as {'mu': vb.real(), 'sd': vb.positive()}.")
        self.log_density, self.grad, self.vectorized, self.derived = log_density, grad, vectorized, derived
        self.params = dict(params)
        self.parameter_names = tuple(params)
        self.coords = dict(coords or {})
        ends = np.cumsum([support.size for support in params.values()]).tolist()
        self.slices = {name: slice(end - params[name].size, end) for name, end in zip(params, ends, strict=True)}
        self.dim = ends[-1]

    def parameters(self, z: Array) -> dict[str, Array]:
        """The constrained parameters alone."""
        return {
            name: support.constrain(z[:, self.slices[name]]).reshape(len(z), *support.shape)
            for name, support in self.params.items()
        }

    def constrain(self, z: Array) -> dict[str, Array]:
        values = self.parameters(z)
        return values | dict(self.derived(values)) if self.derived else values

    def unconstrain(self, values: Values) -> Array:
        with np.errstate(all="ignore"):
            return np.hstack(
                [s.unconstrain(np.reshape(values[name], (len(values[name]), -1))) for name, s in self.params.items()]
            )

    def _with_jacobian(self, z: Array, density: Array) -> Array:
        total = density + sum(s.log_jacobian(z[:, self.slices[name]]) for name, s in self.params.items())
        return np.where(np.isnan(total), -np.inf, total)

    def _call(self, function: Callable[[Any], Any], values: Values, n: int) -> Any:
        return (
            function(values) if self.vectorized else [function({k: v[i] for k, v in values.items()}) for i in range(n)]
        )

    def logp(self, z: Array) -> Array:
        with np.errstate(all="ignore"):
            density = np.asarray(self._call(self.log_density, self.parameters(z), len(z)), dtype=float)
            return self._with_jacobian(z, density.reshape(len(z)))

    def logp_and_grad(self, z: Array) -> tuple[Array, Array]:
        n = len(z)
        if self.grad is None:
            steps = 1e-5 * np.eye(self.dim)
            columns = [(self.logp(z + step) - self.logp(z - step)) / 2e-5 for step in steps]
            return self.logp(z), np.stack(columns, axis=1)
        with np.errstate(all="ignore"):
            values = self.parameters(z)
            grads = self._call(self.grad, values, n)
            if not self.vectorized:
                grads = {name: np.array([row[name] for row in grads]) for name in self.params}
            parts = [
                s.pull_back(z[:, self.slices[name]], values[name].reshape(n, -1), np.reshape(grads[name], (n, -1)))
                for name, s in self.params.items()
            ]
        return self.logp(z), np.hstack(parts)
