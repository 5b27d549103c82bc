"""Where each named, constrained parameter lies in a model's flat, unconstrained vector."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from vbdecide.core.errors import InputError, unknown
from vbdecide.core.types import Array, Values
from vbdecide.models.constraints import Constraint, Real


class Layout:
    """The parameters side by side. A sampler converts millions of small batches, so real ones skip their map."""

    def __init__(self, params: Mapping[str, Constraint]) -> None:
        if not isinstance(params, Mapping) or not params or not all(isinstance(s, Constraint) for s in params.values()):
            raise InputError("params must map names to supports, such as {'mu': vb.real(), 'sd': vb.positive()}.")
        self.params = dict(params)
        ends = np.cumsum([support.size for support in params.values()]).tolist()
        self.slices = {name: slice(end - params[name].size, end) for name, end in zip(params, ends, strict=True)}
        self.dim: int = ends[-1]
        self._entries = [(name, s, self.slices[name], not isinstance(s, Real)) for name, s in params.items()]

    def constrain(self, z: Array) -> dict[str, Array]:
        """The parameters by name, each with a leading axis."""
        leading = (len(z),)
        return {
            name: (support.constrain(z[:, at]) if bounded else z[:, at]).reshape(leading + support.shape)
            for name, support, at, bounded in self._entries
        }

    def unconstrain(self, values: Values) -> Array:
        """The inverse of :meth:`constrain`; not finite outside the support."""
        with np.errstate(all="ignore"):
            return np.hstack(
                [s.unconstrain(values[name].reshape(len(values[name]), -1)) for name, s in self.params.items()]
            )

    def log_jacobian(self, z: Array) -> Array | float:
        """The log determinant of the derivative of :meth:`constrain`."""
        return sum([support.log_jacobian(z[:, at]) for _, support, at, bounded in self._entries if bounded], 0.0)

    def pull_back(self, z: Array, values: Values, slopes: Values) -> Array:
        """The gradient in ``z`` of a log density plus the log Jacobian, from its ``slopes`` in the ``values``."""
        n, total = len(z), np.empty(z.shape)
        for name, support, at, bounded in self._entries:
            slope = slopes[name].reshape(n, -1)
            total[:, at] = support.pull_back(z[:, at], values[name].reshape(n, -1), slope) if bounded else slope
        return total

    def point(self, init: Mapping[str, Any]) -> Array:
        """The unconstrained point with these constrained values, and zero for the other parameters."""
        point = np.zeros(self.dim)
        for name, value in init.items():
            if name not in self.params:
                raise unknown("parameter in init", name, self.params)
            support = self.params[name]
            try:
                flat = np.broadcast_to(np.asarray(value, dtype=float), support.shape).reshape(1, -1)
            except (TypeError, ValueError):
                raise InputError(f"init[{name!r}] must be numbers of shape {support.shape}.") from None
            with np.errstate(all="ignore"):
                z = support.unconstrain(flat)
            if not np.isfinite(z).all() or not np.allclose(support.constrain(z), flat):
                raise InputError(f"init[{name!r}] is outside its support; give a value strictly inside it.")
            point[self.slices[name]] = z[0]
        return point
