"""The distribution of a future outcome given each draw, for the families whose partial means have closed forms."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from scipy import special

from vbdecide.core.errors import InputError
from vbdecide.core.types import Array
from vbdecide.distributions.counts import Counts

# For each continuous family f in standard form, the mean of (the outcome where it is at most z, else 0).
_PARTIAL_MEANS: dict[str, Callable[..., Array]] = {
    "norm": lambda f, z: -f.pdf(z),
    "t": lambda f, z, df: -(df + z * z) / (df - 1) * f.pdf(z, df),
    "lognorm": lambda f, z, s: np.exp(s * s / 2) * f.cdf(z * np.exp(-s * s), s),
    "expon": lambda f, z: special.gammainc(2, np.maximum(z, 0)),
    "gamma": lambda f, z, a: a * f.cdf(z, a + 1),
    "beta": lambda f, z, a, b: a / (a + b) * f.cdf(z, a + 1, b),
}
_COUNTS: dict[str, Callable[..., Counts]] = {
    "poisson": Counts.poisson,
    "bernoulli": lambda p: Counts.binomial(special.logit(p), np.ones(len(p))),
    "binom": lambda n, p: Counts.binomial(special.logit(p), n),
    "nbinom": lambda n, p: Counts.negative_binomial(n * (1 - p) / p, n),
}


@dataclass(frozen=True, eq=False)
class Outcomes(ABC):
    """Independent outcomes of one ``scipy.stats`` family, whose ``parameters`` share a shape with the draws first."""

    family: Any
    parameters: tuple[Array, ...]

    discrete: ClassVar[bool]

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one outcome for each draw."""
        return self.parameters[0].shape

    @property
    def table_length(self) -> float:
        """How many values hold nearly all of the mass."""
        return np.inf

    def map(self, change: Callable[[Array], Array]) -> Self:
        """The outcomes that an indexing or reshaping function picks."""
        return replace(self, parameters=tuple(map(change, self.parameters)))

    def column(self, at: int) -> Self:
        """One element of the outcome."""
        return self.map(lambda values: values.reshape(len(values), -1)[:, at])

    @property
    @abstractmethod
    def mean(self) -> Array:
        """The mean given each draw."""

    @property
    @abstractmethod
    def variance(self) -> Array:
        """The variance given each draw."""

    @abstractmethod
    def quantile(self, levels: Array | float) -> Array:
        """The quantile given each draw."""

    @abstractmethod
    def cdf(self, points: Array | float) -> Array:
        """For one column: the probability of an outcome at or below the point."""

    @abstractmethod
    def shortfall(self, points: Array | float) -> Array:
        """For one column: the mean of max(point - outcome, 0)."""

    @abstractmethod
    def mixture_quantile(self, level: float, weights: Array) -> float:
        """For one column: the quantile of the outcome when the draw is not known."""


class ContinuousOutcomes(Outcomes):
    """Outcomes with a density. The parameters are the family's shapes, its location and its scale."""

    discrete = False

    @cached_property
    def mean(self) -> Array:
        return np.asarray(self.family.mean(*self.parameters))

    @cached_property
    def variance(self) -> Array:
        return np.asarray(self.family.var(*self.parameters))

    def quantile(self, levels: Array | float) -> Array:
        return np.asarray(self.family.ppf(levels, *self.parameters))

    def cdf(self, points: Array | float) -> Array:
        return np.asarray(self.family.cdf(points, *self.parameters))

    def shortfall(self, points: Array | float) -> Array:
        *shapes, location, scale = self.parameters
        z, partial_mean = (points - location) / scale, _PARTIAL_MEANS[self.family.name]
        return np.asarray(scale * (z * self.family.cdf(z, *shapes) - partial_mean(self.family, z, *shapes)))

    def mixture_quantile(self, level: float, weights: Array) -> float:
        from scipy.optimize import brentq

        # Cantelli's inequality brackets the quantile.
        mean = float(weights @ self.mean)
        sd = float(np.sqrt(weights @ (self.variance + (self.mean - mean) ** 2)))
        low, high = mean - 2 * sd / np.sqrt(level), mean + 2 * sd / np.sqrt(1 - level)
        return float(brentq(lambda at: weights @ self.cdf(at) - level, low, high, xtol=1e-300, rtol=1e-14, disp=False))


class CountOutcomes(Outcomes):
    """Outcomes that are whole numbers from 0."""

    discrete = True

    @cached_property
    def counts(self) -> Counts:
        """The same distributions, flat."""
        return _COUNTS[self.family.name](*(values.ravel() for values in self.parameters))

    @property
    def table_length(self) -> float:
        return self.counts.table_length

    @property
    def mean(self) -> Array:
        return self.counts.mean.reshape(self.shape)

    @property
    def variance(self) -> Array:
        return self.mean * self.counts.dispersion.reshape(self.shape)

    def quantile(self, levels: Array | float) -> Array:
        return self.counts.quantile(np.broadcast_to(levels, self.shape).ravel()).reshape(self.shape)

    def cdf(self, points: Array | float) -> Array:
        return self.counts.up_to(points)[0]

    def shortfall(self, points: Array | float) -> Array:
        return self.counts.up_to(points)[1]

    def mixture_quantile(self, level: float, weights: Array) -> float:
        return self.counts.mixture_quantile(level, weights)


@dataclass(frozen=True, eq=False)
class Mixture:
    """One column of outcomes when the draw is not known."""

    outcomes: Outcomes
    weights: Array

    @property
    def mean(self) -> float:
        """The predictive mean."""
        return float(self.weights @ self.outcomes.mean)

    def quantile(self, level: float) -> float:
        """The predictive quantile."""
        return self.outcomes.mixture_quantile(level, self.weights)


def known_outcomes(
    family: Any, shapes: tuple[Any, ...], location: Any = 0.0, scale: Any = 1.0, size: Any = None
) -> Outcomes | None:
    """Outcomes of a ``scipy.stats`` family; None if it has no closed forms here, or some outcome has no spread."""
    discrete = family.name in _COUNTS and not np.any(location)
    if not (discrete or family.name in _PARTIAL_MEANS) or np.any(np.equal(scale, 0)):
        return None
    given = [np.asarray(values, dtype=float) for values in (shapes if discrete else (*shapes, location, scale))]
    if np.isnan(family.support(*given)[0]).any():
        raise InputError(
            f"The predictive {family.name} distribution has invalid parameters for some draws; check them."
        )
    shape = np.broadcast_shapes(*map(np.shape, given)) if size is None else size
    return (CountOutcomes if discrete else ContinuousOutcomes)(
        family, tuple(np.broadcast_to(values, shape) for values in given)
    )
