"""A model written as a Python log density of named, constrained parameters."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from vbdecide.core.errors import InputError, unknown
from vbdecide.core.types import Array, Values
from vbdecide.models.base import BaseModel, parameter_draws
from vbdecide.models.constraints import Constraint, Real
from vbdecide.models.single_point import SinglePoint
from vbdecide.numerics.chunked import log_densities, log_densities_and_gradients
from vbdecide.numerics.differences import first_wrong_slope, numerical_gradient

# A vectorised density usually makes arrays of draws by rows of data, so the draws come in batches.
_BATCH = 512
_CHECKED_ELEMENTS = 32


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
        It is checked on first use. Without it, the density is differentiated numerically.
    vectorized
        The functions take and give a leading batch axis.
    derived
        Gives a dict of further variables from the parameters, always with a leading batch axis.
    coords
        Labels of elements, as in :class:`vbdecide.Draws`.
    init
        Constrained values of some or all parameters, from which searches start.
    differentiable
        Pass False if the density has jumps, so that fits do not rely on its gradient.

    Examples
    --------
    >>> import vbdecide as vb
    >>> model = vb.Model(lambda p: -0.5 * (p["mu"] - 3) ** 2, {"mu": vb.real()})
    >>> round(float(vb.fit(model, rng=0).sample(4000, rng=0)["mu"].mean()))
    3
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
        init: Mapping[str, Any] | None = None,
        differentiable: bool = True,
    ) -> None:
        if not callable(log_density) or not all(f is None or callable(f) for f in (grad, derived)):
            raise InputError("log_density, grad and derived must be functions that take a dict of parameter values.")
        if not isinstance(params, Mapping) or not params or not all(isinstance(s, Constraint) for s in params.values()):
            raise InputError("params must map names to supports, such as {'mu': vb.real(), 'sd': vb.positive()}.")
        self.log_density, self.grad, self.vectorized, self.derived = log_density, grad, vectorized, derived
        self.differentiable = differentiable
        self.params = dict(params)
        self.parameter_names = tuple(params)
        self.coords = dict(coords or {})
        ends = np.cumsum([support.size for support in params.values()]).tolist()
        self.slices = {name: slice(end - params[name].size, end) for name, end in zip(params, ends, strict=True)}
        self.dim = ends[-1]
        self._bounded = [(name, s, self.slices[name]) for name, s in params.items() if not isinstance(s, Real)]
        self._start = self._start_from(init or {})
        self._grad_checked, self._batch_checked = False, not vectorized
        self._single = SinglePoint(params, self.slices, vectorized) if SinglePoint.suits(params) else None

    def __repr__(self) -> str:
        shapes = ", ".join(f"{name}{list(support.shape) or ''}" for name, support in self.params.items())
        return f"{type(self).__name__}({shapes})"

    def _start_from(self, init: Mapping[str, Any]) -> Array:
        start = np.zeros(self.dim)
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
            start[self.slices[name]] = z[0]
        return start

    def initial_point(self) -> Array:
        return self._start.copy()

    def parameters(self, z: Array) -> dict[str, Array]:
        """The constrained parameters alone."""
        n = len(z)
        return {name: s.constrain(z[:, self.slices[name]]).reshape(n, *s.shape) for name, s in self.params.items()}

    def constrain(self, z: Array) -> dict[str, Array]:
        values = self.parameters(z)
        if self.derived is None:
            return values
        derived = self.derived(values)
        if not isinstance(derived, Mapping) or any(np.shape(v)[:1] != (len(z),) for v in derived.values()):
            raise InputError("derived must return a dict of arrays that keep the leading axis of draws.")
        return values | dict(derived)

    def unconstrain(self, values: Values) -> Array:
        parts = []
        for name, support in self.params.items():
            value = parameter_draws(values, name, support.shape, any_layout=True)
            with np.errstate(all="ignore"):
                parts.append(support.unconstrain(value.reshape(len(value), -1)))
        return np.hstack(parts)

    def log_jacobian(self, z: Array) -> Array | float:
        """The log determinant of the map from ``z`` to the parameters."""
        return sum([support.log_jacobian(z[:, at]) for _, support, at in self._bounded], 0.0)

    def _call(self, function: Callable[[Any], Any], values: Values, n: int) -> Any:
        # Copies, so that a function that works in place cannot change the caller's draws.
        own = {name: value.copy() for name, value in values.items()}
        if self.vectorized:
            return function(own)
        return [function({name: value[i] for name, value in own.items()}) for i in range(n)]

    def _logp(self, z: Array, values: Values) -> Array:
        n = len(z)
        result = self._call(self.log_density, values, n)
        density = _numbers(result, "log_density")
        if density.size != n or (self.vectorized and n > 1 and len(density) != n):
            if self.vectorized:
                raise InputError(
                    f"log_density returned shape {density.shape} for a batch of {n}; with vectorized=True it must "
                    f"return shape ({n},), so sum over every axis but the first."
                )
            raise InputError(f"log_density returned shape {density.shape[1:]}; sum its terms to one number.")
        # fmax turns NaN into minus infinity.
        total = np.fmax(density.reshape(n) + self.log_jacobian(z), -np.inf)
        if not self._batch_checked and n > 1:
            self._check_batch(z, total)
        return total

    def _check_batch(self, z: Array, together: Array) -> None:
        """A sum that forgets its axis can still give the right shape, so one row is evaluated again alone."""
        best = int(np.argmax(together))
        alone = self.logp(z[best : best + 1])[0]
        if not np.isclose(together[best], alone, rtol=1e-4, atol=1e-4):
            raise InputError(
                f"log_density gives one point {alone:.6g} alone but {together[best]:.6g} in a batch; with "
                "vectorized=True never sum over the first axis, and use no random numbers."
            )
        self._batch_checked = True

    def _given_grad(self, grad: Callable[[Any], Any], z: Array, values: Values) -> Array:
        n = len(z)
        result = self._call(grad, values, n)
        rows = [result] if self.vectorized else result
        total = np.empty(z.shape)
        for name, at in self.slices.items():
            try:
                entries = [row[name] for row in rows]
            except (KeyError, IndexError, TypeError):
                raise InputError(
                    f"grad must return a dict with an entry for each parameter, but gave none for {name!r}."
                ) from None
            part, value = _numbers(entries[0] if self.vectorized else entries, "grad"), values[name]
            if part.shape != value.shape and part.squeeze().shape != value.squeeze().shape:
                skip = 0 if self.vectorized else 1
                raise InputError(
                    f"grad returned shape {part.shape[skip:]} for {name!r}; it must match the value's shape, "
                    f"{value.shape[skip:]}."
                )
            total[:, at] = self.params[name].pull_back(z[:, at], value.reshape(n, -1), part.reshape(n, -1))
        return total

    def logp(self, z: Array) -> Array:
        if len(z) > _BATCH:
            return log_densities(self, z, _BATCH)
        with np.errstate(all="ignore"):
            return self._logp(z, self.parameters(z))

    def logp_and_grad(self, z: Array) -> tuple[Array, Array]:
        if len(z) > _BATCH:
            return log_densities_and_gradients(self, z, _BATCH)
        with np.errstate(all="ignore"):
            single = self._single if len(z) == 1 and self._grad_checked else None
            if single and self.grad and (result := single.evaluate(self.log_density, self.grad, z[0])):
                return result
            values = self.parameters(z)
            density = self._logp(z, values)
            if self.grad is None:
                return density, numerical_gradient(self.logp, z, density)
            if not self._grad_checked and np.isfinite(density).any():
                self._check_grad(self.grad, z[np.argmax(np.isfinite(density))])
                self._grad_checked = True
            return density, self._given_grad(self.grad, z, values)

    def _check_grad(self, grad: Callable[[Any], Any], near: Array) -> None:
        spread = [np.linspace(at.start, at.stop - 1, _CHECKED_ELEMENTS).astype(int) for at in self.slices.values()]
        columns = np.unique(spread)
        # Round starting values hide wrong terms and sit on kinks, so the check steps off them.
        wave = np.sin(1 + 2.4 * np.arange(self.dim))
        offsets = (wave + np.sign(wave)) / 2
        for size in (0.3, -5e-3):
            z = (near + size * offsets)[None]
            if not np.isfinite(self.logp(z)[0]):
                continue
            given = self._given_grad(grad, z, self.parameters(z))[0]
            if wrong := first_wrong_slope(self.logp, z[0], given, columns):
                column, slope = wrong
                name, at = next((name, at) for name, at in self.slices.items() if column < at.stop)
                element = f" (element {column - at.start})" if self.params[name].shape else ""
                raise InputError(
                    f"grad does not match log_density for {name!r}{element}: it implies a slope of {given[column]:.6g} "
                    f"where differences give {slope:.6g}; return derivatives in the constrained values, without "
                    "the Jacobian, or leave grad out."
                )


def _numbers(result: Any, function: str) -> Array:
    try:
        array = np.asarray(result)
    except ValueError:
        raise InputError(f"{function} returned values of unequal shapes; return numbers of one shape.") from None
    if array.dtype.kind not in "fiu":
        found = type(array.flat[0]).__name__ if array.size else "nothing"
        raise InputError(f"{function} returned {found} where real numbers are needed; check its return statement.")
    return array
