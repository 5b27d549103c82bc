"""The random generators that a simulator is given: one stratifies its noise, and one notes what it asks for."""

from abc import ABC, abstractmethod
from typing import Any, NoReturn

import numpy as np
from scipy import special

from vbdecide.core.types import Array
from vbdecide.distributions.outcomes import Outcomes, known_outcomes


class _FamilyGenerator(np.random.Generator, ABC):
    """A NumPy generator that takes counts as :class:`Outcomes`."""

    @abstractmethod
    def _values(self, outcomes: Outcomes) -> Any:
        """What the simulator gets for these outcomes."""

    def _from_family(self, name: str, size: Any, *shapes: Any, location: Any = 0.0, scale: Any = 1.0) -> Any:
        from scipy import stats

        family = getattr(stats, name)
        outcomes = known_outcomes(family, shapes, location, scale, size)
        if outcomes is None:
            return family.rvs(*shapes, location, scale, size, np.random.Generator(self.bit_generator))
        return self._values(outcomes)

    def poisson(self, lam: Any = 1.0, size: Any = None) -> Any:
        return self._from_family("poisson", size, lam)

    def binomial(self, n: Any, p: Any, size: Any = None) -> Any:
        return self._from_family("binom", size, n, p)

    def negative_binomial(self, n: Any, p: Any, size: Any = None) -> Any:
        return self._from_family("nbinom", size, n, p)


class _Placeholder:
    """Stands for random numbers without having any, so that whatever reads or changes them raises."""

    def __init__(self, outcomes: Outcomes) -> None:
        self.outcomes = outcomes

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise TypeError("These outcomes have not been drawn.")

    __array__ = __bool__ = __eq__ = _refuse


class SymbolicGenerator(_FamilyGenerator):
    """Gives placeholders for outcomes. A simulator that returns one has provably done nothing else to the outcome."""

    def __init__(self) -> None:
        super().__init__(np.random.PCG64(0))
        self._unused_state = self.bit_generator.state

    def distribution_of(self, result: Any) -> Outcomes | None:
        """The distribution of what a simulator returned, if it is known and no other noise went into it."""
        if self.bit_generator.state != self._unused_state:
            return None
        if isinstance(result, _Placeholder):
            return result.outcomes
        return _frozen_outcomes(result) if hasattr(result, "ppf") else None

    def _values(self, outcomes: Outcomes) -> _Placeholder:
        return _Placeholder(outcomes)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return self._from_family("norm", size, location=loc, scale=scale)

    def lognormal(self, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
        return self._from_family("lognorm", size, sigma, scale=np.exp(mean))

    def exponential(self, scale: Any = 1.0, size: Any = None) -> Any:
        return self._from_family("expon", size, scale=scale)

    def gamma(self, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
        return self._from_family("gamma", size, shape, scale=scale)

    def beta(self, a: Any, b: Any, size: Any = None) -> Any:
        return self._from_family("beta", size, a, b)


class StratifiedGenerator(_FamilyGenerator):
    """A NumPy generator for ``groups`` parameter draws, each repeated ``repeats`` times in a row.

    Uniform, normal, lognormal, exponential and count noise forms a Latin hypercube within each group,
    and is the same in every group if ``shared``. All other methods are NumPy's own.
    """

    def __init__(self, seed: Any, groups: int, repeats: int, shared: bool) -> None:
        super().__init__(np.random.PCG64(seed))
        self.groups, self.repeats, self.shared = groups, repeats, shared

    def _noise(self, size: Any, *parameters: Any) -> Array:
        shape = np.broadcast_shapes(*map(np.shape, parameters)) if size is None else tuple(np.atleast_1d(size))
        if shape[:1] != (self.groups * self.repeats,):
            return np.asarray(super().random(shape))
        layout = (1 if self.shared else self.groups, self.repeats, *shape[1:])
        strata = np.arange(float(self.repeats)).reshape(-1, *[1] * (len(shape) - 1))
        noise = self.permuted((strata + super().random(layout)) / self.repeats, axis=1)
        return np.broadcast_to(noise, (self.groups, *layout[1:])).reshape(shape).clip(1e-16, 1 - 1e-16)

    def random(self, size: Any = None, dtype: Any = np.float64, out: None = None) -> Any:  # type: ignore[override]
        return self._noise(size).astype(dtype, copy=False)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        return low + np.subtract(high, low) * self._noise(size, low, high)

    def standard_normal(self, size: Any = None, dtype: Any = np.float64, out: None = None) -> Any:  # type: ignore[override]
        return self.normal(size=size).astype(dtype, copy=False)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return loc + scale * special.ndtri(self._noise(size, loc, scale))

    def lognormal(self, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
        return np.exp(self.normal(mean, sigma, size))

    def exponential(self, scale: Any = 1.0, size: Any = None) -> Any:
        return -np.log(self._noise(size, scale)) * scale

    def draw(self, outcomes: Outcomes) -> Array:
        """One value of each outcome."""
        return outcomes.quantile(self._noise(outcomes.shape or None))

    def draw_frozen(self, frozen: Any) -> Array:
        """One value for each element of a frozen ``scipy.stats`` distribution's parameters."""
        if (outcomes := _frozen_outcomes(frozen)) is not None:
            return self.draw(outcomes)
        return np.asarray(frozen.ppf(self._noise(None, *frozen.args, *frozen.kwds.values())))

    def _values(self, outcomes: Outcomes) -> Any:
        counts = self.draw(outcomes)
        return (counts.astype(int) if np.all(counts < 2**62) else counts)[()]


def _frozen_outcomes(frozen: Any) -> Outcomes | None:
    names = (frozen.dist.shapes or "").replace(",", " ").split()
    given = dict(zip([*names, "loc", "scale"], frozen.args, strict=False)) | frozen.kwds
    shapes = tuple(given[name] for name in names)
    return known_outcomes(frozen.dist, shapes, given.get("loc", 0.0), given.get("scale", 1.0))
