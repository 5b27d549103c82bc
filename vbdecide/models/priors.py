"""Priors for the built-in models.

``Normal``, ``StudentT``, ``Cauchy`` and ``Flat`` are for coefficients. The others, and ``Flat``, are for
positive parameters. Every scale is on the scale of an sd, never a variance.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from vbdecide.core.errors import InputError, check_finite, check_positive
from vbdecide.distributions.densities import LOG_ROOT_TWO_PI


@dataclass(frozen=True)
class Prior:
    """A prior for one number."""

    def __post_init__(self) -> None:
        for field in fields(self):
            check = check_finite if field.name == "loc" else check_positive
            check(f"The {field.name} of {type(self).__name__}", getattr(self, field.name))


class CoefficientPrior(Prior, ABC):
    """A prior on the whole real line."""

    @abstractmethod
    def as_student(self) -> tuple[float, float, float]:
        """Degrees of freedom, location and scale; the first is infinite if normal, the last if flat."""


class ScalePrior(Prior, ABC):
    """A prior for a positive number."""

    @abstractmethod
    def of_log(self, u: Any) -> tuple[Any, Any]:
        """The log density of the number's logarithm ``u``, and its derivative in ``u``."""


def student_constant(df: float) -> float:
    """The log density of a standard Student t at zero; ``df`` may be infinite."""
    if df > 1e8:
        return -LOG_ROOT_TWO_PI
    return math.lgamma((df + 1) / 2) - math.lgamma(df / 2) - 0.5 * math.log(df * math.pi)


@dataclass(frozen=True)
class Normal(CoefficientPrior):
    """Normal with mean ``loc`` and sd ``scale``."""

    loc: float = 0.0
    scale: float = 1.0

    def as_student(self) -> tuple[float, float, float]:
        return math.inf, self.loc, self.scale


@dataclass(frozen=True)
class StudentT(CoefficientPrior):
    """Student t with ``df`` degrees of freedom."""

    df: float
    loc: float = 0.0
    scale: float = 1.0

    def as_student(self) -> tuple[float, float, float]:
        return self.df, self.loc, self.scale


@dataclass(frozen=True)
class Cauchy(CoefficientPrior):
    """Student t with one degree of freedom."""

    loc: float = 0.0
    scale: float = 1.0

    def as_student(self) -> tuple[float, float, float]:
        return 1.0, self.loc, self.scale


@dataclass(frozen=True)
class Flat(CoefficientPrior, ScalePrior):
    """Constant over the support. It is improper, so the log evidence has no meaning."""

    def as_student(self) -> tuple[float, float, float]:
        return math.inf, 0.0, math.inf

    def of_log(self, u: Any) -> tuple[Any, Any]:
        return u, 1.0


@dataclass(frozen=True)
class HalfNormal(ScalePrior):
    """The size of a zero-mean normal."""

    scale: float = 1.0

    def of_log(self, u: Any) -> tuple[Any, Any]:
        square = np.exp(2 * u) / self.scale**2
        return u - 0.5 * square + (math.log(2 / self.scale) - LOG_ROOT_TWO_PI), 1 - square


def _half_student(u: Any, df: float, scale: float) -> tuple[Any, Any]:
    base = 1 + np.exp(2 * u) / (df * scale**2)
    constant = math.log(2 / scale) + student_constant(df)
    return u - (df + 1) / 2 * np.log(base) + constant, (df + 1) / base - df


@dataclass(frozen=True)
class HalfStudentT(ScalePrior):
    """The size of a Student t that is centred on zero."""

    df: float
    scale: float = 1.0

    def of_log(self, u: Any) -> tuple[Any, Any]:
        return _half_student(u, self.df, self.scale)


@dataclass(frozen=True)
class HalfCauchy(ScalePrior):
    """The size of a Cauchy that is centred on zero."""

    scale: float = 1.0

    def of_log(self, u: Any) -> tuple[Any, Any]:
        return _half_student(u, 1.0, self.scale)


def _gamma(u: Any, shape: float, rate: float) -> tuple[Any, Any]:
    scaled = rate * np.exp(u)
    return shape * u - scaled + (shape * math.log(rate) - math.lgamma(shape)), shape - scaled


@dataclass(frozen=True)
class Exponential(ScalePrior):
    """Exponential with mean ``1 / rate``."""

    rate: float = 1.0

    def of_log(self, u: Any) -> tuple[Any, Any]:
        return _gamma(u, 1.0, self.rate)


@dataclass(frozen=True)
class Gamma(ScalePrior):
    """Gamma with mean ``shape / rate``."""

    shape: float
    rate: float

    def of_log(self, u: Any) -> tuple[Any, Any]:
        return _gamma(u, self.shape, self.rate)


@dataclass(frozen=True)
class InverseGamma(ScalePrior):
    """The number's reciprocal is gamma with this ``shape`` and with rate ``scale``."""

    shape: float
    scale: float

    def of_log(self, u: Any) -> tuple[Any, Any]:
        value, slope = _gamma(-u, self.shape, self.scale)
        return value, -slope


@dataclass(frozen=True)
class InverseGammaVariance(ScalePrior):
    """The number's square is inverse gamma: the conjugate prior of a normal sd."""

    shape: float
    scale: float

    def of_log(self, u: Any) -> tuple[Any, Any]:
        value, slope = _gamma(-2 * u, self.shape, self.scale)
        return value + math.log(2), -2 * slope


@dataclass(frozen=True)
class LogNormal(ScalePrior):
    """The number's logarithm is normal with mean ``loc`` and sd ``scale``."""

    loc: float = 0.0
    scale: float = 1.0

    def of_log(self, u: Any) -> tuple[Any, Any]:
        standard = (u - self.loc) / self.scale
        return -0.5 * standard**2 - (math.log(self.scale) + LOG_ROOT_TWO_PI), -standard / self.scale


def check_coefficient_prior(name: str, prior: object) -> CoefficientPrior:
    """Return ``prior``, or raise if it does not suit a real number."""
    if not isinstance(prior, CoefficientPrior):
        raise InputError(
            f"The prior of {name!r} is {prior!r}; use Normal, StudentT, Cauchy or Flat from vb.models.priors."
        )
    return prior


def check_scale_prior(name: str, prior: object) -> ScalePrior:
    """Return ``prior``, or raise if it does not suit a positive number."""
    if not isinstance(prior, ScalePrior):
        raise InputError(
            f"{name!r} is positive but its prior is {prior!r}; use HalfNormal, HalfCauchy, HalfStudentT, "
            "Exponential, Gamma, InverseGamma, LogNormal or Flat from vb.models.priors."
        )
    return prior
