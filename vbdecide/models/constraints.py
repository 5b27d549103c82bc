"""Supports of parameters, each a smooth map from unconstrained reals with its Jacobian.

Every method takes a leading batch axis. Unconstrained values are flat: shape (n, size).
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from vbdecide.core.errors import InputError, check_count, check_finite
from vbdecide.core.types import Array

Shape = int | tuple[int, ...]


@dataclass(frozen=True)
class Constraint(ABC):
    """The shape and support of one parameter."""

    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        """The number of unconstrained coordinates."""
        return math.prod(self.shape)

    @abstractmethod
    def constrain(self, z: Array) -> Array:
        """Flat constrained values."""

    @abstractmethod
    def unconstrain(self, x: Array) -> Array:
        """The inverse of :meth:`constrain`; not finite outside the support."""

    @abstractmethod
    def log_jacobian(self, z: Array) -> Array | float:
        """The log determinant of the derivative of :meth:`constrain`, shape (n,)."""

    @abstractmethod
    def pull_back(self, z: Array, x: Array, grad: Array) -> Array:
        """The gradient in ``z`` of a log density plus the log Jacobian, from its flat gradient in ``x``."""


@dataclass(frozen=True)
class Real(Constraint):
    """Any real values."""

    def constrain(self, z: Array) -> Array:
        return z

    def unconstrain(self, x: Array) -> Array:
        return x

    def log_jacobian(self, z: Array) -> float:
        return 0.0

    def pull_back(self, z: Array, x: Array, grad: Array) -> Array:
        return grad


@dataclass(frozen=True)
class Positive(Constraint):
    """Values above zero, through the exponential."""

    def constrain(self, z: Array) -> Array:
        return np.exp(z)

    def unconstrain(self, x: Array) -> Array:
        return np.log(x)

    def log_jacobian(self, z: Array) -> Array:
        return np.add.reduce(z, axis=1) if self.shape else z[:, 0]

    def pull_back(self, z: Array, x: Array, grad: Array) -> Array:
        return grad * x + 1


@dataclass(frozen=True)
class BoundedReal(Constraint):
    """Values between two limits, through the logistic function."""

    low: float
    high: float

    def constrain(self, z: Array) -> Array:
        return self.low + (self.high - self.low) * special.expit(z)

    def unconstrain(self, x: Array) -> Array:
        return special.logit((x - self.low) / (self.high - self.low))

    def log_jacobian(self, z: Array) -> Array:
        return (np.log(self.high - self.low) + special.log_expit(z) + special.log_expit(-z)).sum(axis=1)

    def pull_back(self, z: Array, x: Array, grad: Array) -> Array:
        share = special.expit(z)
        return grad * (self.high - self.low) * share * (1 - share) + 1 - 2 * share


@dataclass(frozen=True)
class UnitSimplex(Constraint):
    """Positive values that add up to one, through log ratios to the last."""

    @property
    def size(self) -> int:
        return self.shape[0] - 1

    def _logs(self, z: Array) -> Array:
        return special.log_softmax(np.hstack([z, np.zeros((len(z), 1))]), axis=1)

    def constrain(self, z: Array) -> Array:
        return np.exp(self._logs(z))

    def unconstrain(self, x: Array) -> Array:
        return np.log(x[:, :-1] / x[:, -1:])

    def log_jacobian(self, z: Array) -> Array:
        return self._logs(z).sum(axis=1)

    def pull_back(self, z: Array, x: Array, grad: Array) -> Array:
        in_logs = grad * x + 1
        return (in_logs - x * in_logs.sum(axis=1, keepdims=True))[:, :-1]


@dataclass(frozen=True)
class Ordered(Constraint):
    """Increasing values, through the first and the logs of the steps."""

    def constrain(self, z: Array) -> Array:
        return np.cumsum(np.hstack([z[:, :1], np.exp(z[:, 1:])]), axis=1)

    def unconstrain(self, x: Array) -> Array:
        return np.hstack([x[:, :1], np.log(np.diff(x, axis=1))])

    def log_jacobian(self, z: Array) -> Array:
        return z[:, 1:].sum(axis=1)

    def pull_back(self, z: Array, x: Array, grad: Array) -> Array:
        later = np.cumsum(grad[:, ::-1], axis=1)[:, ::-1]
        return np.hstack([later[:, :1], later[:, 1:] * np.exp(z[:, 1:]) + 1])


@dataclass(frozen=True)
class CholeskyFactors(Constraint):
    """A stack of lower triangular matrices with positive diagonals, through the logs of the diagonals."""

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1] * (self.shape[1] + 1) // 2

    @cached_property
    def _layout(self) -> tuple[Array, Array]:
        """The flat position of each free element, and whether it lies on a diagonal."""
        _, row, column = np.indices(self.shape).reshape(3, -1)
        return np.flatnonzero(row >= column), (row == column)[row >= column]

    def constrain(self, z: Array) -> Array:
        free, diagonal = self._layout
        x = np.zeros((len(z), math.prod(self.shape)))
        x[:, free] = z
        x[:, free[diagonal]] = np.exp(z[:, diagonal])
        return x

    def unconstrain(self, x: Array) -> Array:
        free, diagonal = self._layout
        z = x[:, free]
        z[:, diagonal] = np.log(z[:, diagonal])
        return z

    def log_jacobian(self, z: Array) -> Array:
        return z[:, self._layout[1]].sum(axis=1)

    def pull_back(self, z: Array, x: Array, grad: Array) -> Array:
        free, diagonal = self._layout
        return np.where(diagonal, grad[:, free] * x[:, free] + 1, grad[:, free])


def _shape(shape: Shape) -> tuple[int, ...]:
    sizes = shape if isinstance(shape, tuple | list) else (shape,)
    return tuple(check_count("Each size in a shape", size) for size in sizes)


def real(shape: Shape = ()) -> Constraint:
    """A parameter that takes any real values.

    Parameters
    ----------
    shape
        The shape of one value; a scalar by default.

    Returns
    -------
    Constraint
        An entry for the ``params`` of :class:`vbdecide.Model`.
    """
    return Real(_shape(shape))


def positive(shape: Shape = ()) -> Constraint:
    """A parameter above zero.

    Parameters
    ----------
    shape
        The shape of one value; a scalar by default.

    Returns
    -------
    Constraint
        An entry for the ``params`` of :class:`vbdecide.Model`. Fits work on its logarithm.
    """
    return Positive(_shape(shape))


def interval(low: float, high: float, shape: Shape = ()) -> Constraint:
    """A parameter between ``low`` and ``high``.

    Parameters
    ----------
    low, high
        Finite limits, which the parameter never reaches.
    shape
        The shape of one value; a scalar by default.

    Returns
    -------
    Constraint
        An entry for the ``params`` of :class:`vbdecide.Model`. Fits work on its logit.
    """
    if check_finite("low", low) >= check_finite("high", high):
        raise InputError(f"interval needs low below high, but got {low} and {high}.")
    return BoundedReal(_shape(shape), float(low), float(high))


def simplex(k: int) -> Constraint:
    """``k`` positive values that add up to one.

    Parameters
    ----------
    k
        The number of values, at least 2.

    Returns
    -------
    Constraint
        An entry for the ``params`` of :class:`vbdecide.Model`. Fits work on the log ratios to the last value.
    """
    return UnitSimplex((check_count("k", k, 2),))


def ordered(k: int) -> Constraint:
    """``k`` increasing values.

    Parameters
    ----------
    k
        The number of values.

    Returns
    -------
    Constraint
        An entry for the ``params`` of :class:`vbdecide.Model`. Fits work on the first value and the log steps.
    """
    return Ordered((check_count("k", k),))
