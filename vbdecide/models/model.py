"""A model written as a Python log density of named, constrained parameters."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np

from vbdecide.core.batches import batches
from vbdecide.core.errors import InputError
from vbdecide.core.types import Array, Values
from vbdecide.models.base import BaseModel, parameter_draws
from vbdecide.models.constraints import Constraint
from vbdecide.models.layout import Layout, SinglePoint
from vbdecide.models.parts import Data, Parts, checked_data, real_numbers
from vbdecide.numerics.differences import first_wrong_slope, numerical_gradient

# A vectorised density usually makes arrays of draws by rows of data, so the draws come in batches.
_BATCH = 512
_BATCH_CELLS = 2**20
_CHECKED_ELEMENTS = 32


class Model(BaseModel):
    """A log posterior density, up to a constant.

    Parameters
    ----------
    log_density
        Takes a dict of constrained values. The library adds the Jacobian. Minus infinity marks a point outside
        the support; NaN is a fault.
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
        self._layout = Layout(params)
        self.log_density, self.grad, self.vectorized, self.derived = log_density, grad, vectorized, derived
        self.differentiable = differentiable
        self.params, self.slices, self.dim = self._layout.params, self._layout.slices, self._layout.dim
        self.parameter_names = tuple(params)
        self.coords = dict(coords or {})
        self._start = self._layout.point(init or {})
        self._single = SinglePoint(self._layout, vectorized) if SinglePoint.suits(self._layout) else None
        self._parts: Parts | None = None
        self._batch = _BATCH
        self._grad_checked, self._batch_checked, self._rows_checked = False, not vectorized, False

    @classmethod
    def from_parts(
        cls,
        log_prior: Callable[[Any], Any],
        log_likelihood: Callable[[Any, Any], Any],
        params: Mapping[str, Constraint],
        data: Data,
        *,
        vectorized: bool = False,
        grad_prior: Callable[[Any], Any] | None = None,
        grad_likelihood: Callable[[Any, Any], Any] | None = None,
        **options: Any,
    ) -> Self:
        """A model that knows its prior and its rows, as minibatches, the bootstrap and generalised VB need.

        Parameters
        ----------
        log_prior
            Takes a dict of constrained values and gives one number.
        log_likelihood
            Takes that dict and ``data``, or some rows of it, and gives one value for each row.
        params
            As in :class:`Model`.
        data
            A DataFrame, or a dict of arrays with the rows on their first axis.
        vectorized
            The parameters have a leading batch axis; the results have shapes (batch,) and (batch, rows).
        grad_prior, grad_likelihood
            Both or neither: the derivatives of the log prior, and of the log likelihood summed over the given rows.
        **options
            ``derived``, ``coords``, ``init`` and ``differentiable``, as in :class:`Model`.

        Returns
        -------
        Model
            Its density is the log prior plus the sum over rows.

        Examples
        --------
        >>> import vbdecide as vb
        >>> model = vb.Model.from_parts(
        ...     lambda p: -p["mu"] ** 2 / 2, lambda p, d: -(d["y"] - p["mu"]) ** 2 / 2, {"mu": vb.real()}, {"y": [1, 5]}
        ... )
        >>> round(float(vb.fit(model, rng=0).density.mean[0]), 2)
        2.0
        """
        if not callable(log_prior) or not callable(log_likelihood):
            raise InputError("log_prior(p) and log_likelihood(p, data) must be functions.")
        if (grad_prior is None) != (grad_likelihood is None) or "grad" in options:
            raise InputError("Give the gradient as both grad_prior(p) and grad_likelihood(p, data), or leave both out.")
        parts = Parts(log_prior, log_likelihood, grad_prior, grad_likelihood, bool(vectorized), *checked_data(data))
        model = cls(parts.log_density, params, vectorized=vectorized, **options)
        model._use(parts)
        return model

    def _use(self, parts: Parts) -> None:
        self._parts, self.n_rows = parts, parts.n_rows
        self.log_density, self.grad = parts.log_density, parts.grad_prior and parts.grad
        self._batch = int(np.clip(_BATCH_CELLS // parts.n_rows, 2, _BATCH))

    def __repr__(self) -> str:
        shapes = ", ".join(f"{name}{list(support.shape) or ''}" for name, support in self.params.items())
        return f"{type(self).__name__}({shapes})"

    def initial_point(self) -> Array:
        return self._start.copy()

    def parameters(self, z: Array) -> dict[str, Array]:
        """The constrained parameters alone."""
        return self._layout.constrain(z)

    def constrain(self, z: Array) -> dict[str, Array]:
        values = self.parameters(z)
        if self.derived is None:
            return values
        derived = self.derived(values)
        if not isinstance(derived, Mapping) or any(np.shape(v)[:1] != (len(z),) for v in derived.values()):
            raise InputError("derived must return a dict of arrays that keep the leading axis of draws.")
        return values | dict(derived)

    def unconstrain(self, values: Values) -> Array:
        own = {
            name: parameter_draws(values, name, support.shape, self.coords.get(name), any_layout=True)
            for name, support in self.params.items()
        }
        return self._layout.unconstrain(own)

    def log_jacobian(self, z: Array) -> Array | float:
        return self._layout.log_jacobian(z)

    def _call(self, function: Callable[[Any], Any], values: Values) -> Any:
        # Copies, so that a function that works in place cannot change the caller's draws.
        own = {name: value.copy() for name, value in values.items()}
        if self.vectorized:
            return function(own)
        return [function(dict(zip(own, row, strict=False))) for row in zip(*own.values(), strict=False)]

    def _logp(self, z: Array, values: Values) -> Array:
        n = len(z)
        density = real_numbers(self._call(self.log_density, values), "log_density")
        if density.size != n or (self.vectorized and n > 1 and len(density) != n):
            if self.vectorized:
                raise InputError(
                    f"log_density returned shape {density.shape} for a batch of {n}; with vectorized=True it must "
                    f"return shape ({n},), so sum over every axis but the first."
                )
            raise InputError(f"log_density returned shape {density.shape[1:]}; sum its terms to one number.")
        total = density.reshape(n) + self._layout.log_jacobian(z)
        if not self._batch_checked and n > 1:
            self._check_batch(z, total)
        return total

    def _check_batch(self, z: Array, together: Array) -> None:
        """A sum that forgets its axis can still give the right shape, so one row is evaluated again alone."""
        if not np.isfinite(together).any():
            return
        best = int(np.argmax(np.where(np.isfinite(together), together, -np.inf)))
        alone = self.logp(z[best : best + 1])[0]
        if not np.isclose(together[best], alone, rtol=1e-4, atol=1e-4):
            raise InputError(
                f"log_density gives one point {alone:.6g} alone but {together[best]:.6g} in a batch; with "
                "vectorized=True never sum over the first axis, and use no random numbers."
            )
        self._batch_checked = True

    def _given_grad(self, grad: Callable[[Any], Any], z: Array, values: Values) -> Array:
        result, slopes = self._call(grad, values), {}
        for name, value in values.items():
            try:
                entry = result[name] if self.vectorized else [row[name] for row in result]
            except (KeyError, IndexError, TypeError):
                raise InputError(
                    f"grad must return a dict with an entry for each parameter, but gave none for {name!r}."
                ) from None
            slopes[name] = slope = real_numbers(entry, "grad")
            if slope.shape != value.shape and slope.squeeze().shape != value.squeeze().shape:
                skip = 0 if self.vectorized else 1
                raise InputError(
                    f"grad returned shape {slope.shape[skip:]} for {name!r}; it must match the value's shape, "
                    f"{value.shape[skip:]}."
                )
        return self._layout.pull_back(z, values, slopes)

    def logp(self, z: Array) -> Array:
        if len(z) > self._batch:
            return np.concatenate([self.logp(z[rows]) for rows in batches(len(z), self._batch)])
        with np.errstate(all="ignore"):
            return self._logp(z, self._layout.constrain(z))

    def logp_and_grad(self, z: Array) -> tuple[Array, Array]:
        if len(z) > self._batch:
            densities, grads = zip(*(self.logp_and_grad(z[rows]) for rows in batches(len(z), self._batch)), strict=True)
            return np.concatenate(densities), np.vstack(grads)
        with np.errstate(all="ignore"):
            single = self._single if len(z) == 1 and self._grad_checked else None
            if single and self.grad and (both := single.logp_and_grad(self.log_density, self.grad, z[0])):
                return both
            values = self._layout.constrain(z)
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
        for size in (0.3, -5e-3):
            z = _stepped_off(near, size)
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

    def log_prior(self, z: Array) -> Array | None:
        if self._parts is None:
            return None
        with np.errstate(all="ignore"):
            return np.asarray(self._call(self._parts.prior, self.parameters(z))) + self.log_jacobian(z)

    def prior_model(self) -> BaseModel:
        """The prior; a model that was not given in parts is taken to be its own prior."""
        return self if self.log_prior(self._start[None]) is None else super().prior_model()

    def on_rows(self, index: Array, weight: float = 1.0) -> BaseModel:
        if self._parts is None:
            return super().on_rows(index, weight)
        if not self._rows_checked:
            with np.errstate(all="ignore"):
                self._call(self._parts.require_independent_rows, self.parameters(_stepped_off(self._start, 0.01)))
            self._rows_checked = True
        other = copy.copy(self)
        other._use(self._parts.on_rows(index, weight))
        return other


def _stepped_off(point: Array, size: float) -> Array:
    """A row near ``point`` at which to make a check, as round starting values hide wrong terms and sit on kinks."""
    wave = np.sin(1 + 2.4 * np.arange(len(point)))
    return (point + size * (wave + np.sign(wave)) / 2)[None]
