"""Where each named, constrained parameter lies in a model's flat, unconstrained vector."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from vbdecide.core.errors import InputError, unknown
from vbdecide.core.types import Array, Values
from vbdecide.models.constraints import Constraint, Positive, Real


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


class SinglePoint:
    """A layout of real and positive parameters at one point, as NUTS asks for, in a third of a batch's overhead."""

    def __init__(self, layout: Layout, vectorized: bool) -> None:
        self._logged = np.zeros(layout.dim, dtype=bool)
        self._entries: list[tuple[str, slice | int, tuple[int, ...]]] = []
        for name, support in layout.params.items():
            at, shape = layout.slices[name], (1, *support.shape) if vectorized else support.shape
            self._logged[at] = isinstance(support, Positive)
            self._entries.append((name, at if shape else at.start, shape))
        self._jacobian_slope = self._logged.astype(float)

    @staticmethod
    def suits(layout: Layout) -> bool:
        """Whether every support is real or positive."""
        return all(isinstance(support, Real | Positive) for support in layout.params.values())

    def _named(self, x: Array) -> dict[str, Any]:
        return {name: x[at].reshape(shape) if len(shape) > 1 else x[at] for name, at, shape in self._entries}

    def logp_and_grad(
        self, log_density: Callable[[Any], Any], grad: Callable[[Any], Any], z: Array
    ) -> tuple[Array, Array] | None:
        """The two as a batch of one, at ``z`` of shape (dim,); None if what the functions return needs checking."""
        stretch = np.exp(z * self._jacobian_slope)
        x = np.where(self._logged, stretch, z)
        density, slopes = log_density(self._named(x.copy())), grad(self._named(x))
        flat = np.empty(len(z))
        try:
            value = float(np.asarray(density).item()) + z @ self._jacobian_slope
            for name, at, shape in self._entries:
                flat[at] = np.ravel(slopes[name]) if shape else slopes[name]
        except (KeyError, IndexError, TypeError, ValueError):
            return None
        return np.array([value]), (flat * stretch + self._jacobian_slope)[None]
