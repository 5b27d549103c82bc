"""A random generator that spreads each parameter draw's simulated outcomes evenly."""

from typing import Any

import numpy as np
from scipy import special

from vbdecide.core.types import Array


class StratifiedGenerator(np.random.Generator):
    """A NumPy generator for ``groups`` parameter draws, each repeated ``repeats`` times in a row.

    Uniform, normal, lognormal, exponential and Bernoulli noise forms a Latin hypercube within each group,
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

    def binomial(self, n: Any, p: Any, size: Any = None) -> Any:
        if np.ndim(n) or n != 1 or not np.all((np.asarray(p) >= 0) & (np.asarray(p) <= 1)):
            return super().binomial(n, p, size)
        return (self._noise(size, p) < p).astype(int)
