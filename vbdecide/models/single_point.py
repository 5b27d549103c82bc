"""The density and gradient of a user's model at one point, with as few array operations as possible."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from vbdecide.core.types import Array
from vbdecide.models.constraints import Constraint, Positive, Real


class SinglePoint:
    """For models whose parameters are all real or positive. A sampler makes millions of these calls."""

    def __init__(self, params: Mapping[str, Constraint], slices: Mapping[str, slice], vectorized: bool) -> None:
        self.logged = np.zeros(max(at.stop for at in slices.values()), dtype=bool)
        self.layout: list[tuple[str, Any, tuple[int, ...] | None]] = []
        for name, support in params.items():
            at, shape = slices[name], (1, *support.shape) if vectorized else support.shape
            self.logged[at] = isinstance(support, Positive)
            self.layout.append((name, at if shape else at.start, shape if len(shape) > 1 else None))
        self.slope = self.logged.astype(float)

    @staticmethod
    def suits(params: Mapping[str, Constraint]) -> bool:
        """Whether every support is real or positive."""
        return all(isinstance(support, Real | Positive) for support in params.values())

    def _named(self, x: Array) -> dict[str, Any]:
        return {name: x[at].reshape(shape) if shape else x[at] for name, at, shape in self.layout}

    def evaluate(
        self, log_density: Callable[[Any], Any], grad: Callable[[Any], Any], z: Array
    ) -> tuple[Array, Array] | None:
        """The two as a batch of one, at ``z`` of shape (dim,); None if the functions return something unusual."""
        stretch = np.exp(z * self.slope)
        x = np.where(self.logged, stretch, z)
        density, slopes = log_density(self._named(x.copy())), grad(self._named(x))
        total = np.empty(len(z))
        try:
            value = float(np.asarray(density).item()) + z.dot(self.slope)
            for name, at, shape in self.layout:
                total[at] = np.ravel(slopes[name]) if shape else slopes[name]
        except (KeyError, IndexError, TypeError, ValueError):
            return None
        return np.array([value if value == value else -np.inf]), (total * stretch + self.slope)[None]
