"""The random generators that a simulator is given: one stratifies its noise, and one notes what it asks for."""

from abc import ABC, abstractmethod
from operator import itemgetter
from typing import Any

import numpy as np
from scipy import special

from vbdecide.core.types import Array
from vbdecide.distributions.outcomes import Outcomes, known_outcomes

_EXTREME_LEVEL = 1e-12


class OutcomeGenerator(np.random.Generator, ABC):
    """A NumPy generator that draws counts, and any frozen SciPy distribution, through :meth:`draw`."""

    @abstractmethod
    def draw(self, outcomes: Outcomes) -> Array:
        """One value of each outcome."""

    def draw_frozen(self, frozen: Any) -> Array:
        """One value for each element of a frozen ``scipy.stats`` distribution's parameters."""
        names = (frozen.dist.shapes or "").replace(",", " ").split()
        given = dict(zip([*names, "loc", "scale"], frozen.args, strict=False)) | frozen.kwds
        shapes = tuple(given[name] for name in names)
        if (
            outcomes := known_outcomes(frozen.dist, shapes, given.get("loc", 0.0), given.get("scale", 1.0))
        ) is not None:
            return self.draw(outcomes)
        return np.asarray(frozen.ppf(self.random(np.broadcast_shapes(*map(np.shape, given.values())))))

    def _draw_family(self, name: str, size: Any, *shapes: Any, location: Any = 0.0, scale: Any = 1.0) -> Any:
        from scipy import stats

        outcomes = known_outcomes(family := getattr(stats, name), shapes, location, scale, size)
        if outcomes is None:
            return family.rvs(*shapes, location, scale, size, np.random.Generator(self.bit_generator))
        values = self.draw(outcomes)
        return (values.astype(int) if outcomes.discrete and np.all(values < 2**62) else values)[()]

    def poisson(self, lam: Any = 1.0, size: Any = None) -> Any:
        return self._draw_family("poisson", size, lam)

    def binomial(self, n: Any, p: Any, size: Any = None) -> Any:
        return self._draw_family("binom", size, n, p)

    def negative_binomial(self, n: Any, p: Any, size: Any = None) -> Any:
        return self._draw_family("nbinom", size, n, p)


class RecordingGenerator(OutcomeGenerator):
    """Notes the distributions that a simulator draws from.

    It answers with a typical value of each, and with far quantiles for the first two draws, so that
    whatever the simulator then does to them shows, be it only to clip a tail.
    """

    def __init__(self) -> None:
        super().__init__(np.random.PCG64(0))
        self._unused_state = self.bit_generator.state
        self._calls: list[tuple[Outcomes, Array]] = []

    def draw(self, outcomes: Outcomes) -> Array:
        if not outcomes.shape or not np.isfinite(outcomes.variance).all():
            return outcomes.quantile(self.random(outcomes.shape))
        values = np.array(outcomes.mean)
        if outcomes.discrete:
            values[::2], values[1::2] = np.floor(values[::2]), np.ceil(values[1::2])
        for row, level in enumerate([_EXTREME_LEVEL, 1 - _EXTREME_LEVEL][: len(values)]):
            values[row] = outcomes.map(itemgetter(row)).quantile(level)
        self._calls.append((outcomes, values))
        return values.copy()

    def source_of(self, quantity: Array) -> Outcomes | None:
        """The distribution of ``quantity``, if it is the result of the only call for random numbers."""
        if len(self._calls) != 1 or self.bit_generator.state != self._unused_state:
            return None
        outcomes, values = self._calls[0]
        same = len(values) == len(quantity) and np.array_equal(values.ravel(), quantity.ravel())
        return outcomes.map(lambda parameter: parameter.reshape(quantity.shape)) if same else None

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return self._draw_family("norm", size, location=loc, scale=scale)

    def lognormal(self, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
        return self._draw_family("lognorm", size, sigma, scale=np.exp(mean))

    def exponential(self, scale: Any = 1.0, size: Any = None) -> Any:
        return self._draw_family("expon", size, scale=scale)

    def gamma(self, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
        return self._draw_family("gamma", size, shape, scale=scale)

    def beta(self, a: Any, b: Any, size: Any = None) -> Any:
        return self._draw_family("beta", size, a, b)


class StratifiedGenerator(OutcomeGenerator):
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
        return outcomes.quantile(self._noise(outcomes.shape or None))
