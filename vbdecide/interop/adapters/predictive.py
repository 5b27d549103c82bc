"""What the simulators of other libraries' models share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from vbdecide.core.errors import InputError
from vbdecide.core.types import Array, Values
from vbdecide.distributions.noise import uniforms


class Simulator(ABC):
    """New outcomes for each draw, as :meth:`vbdecide.models.base.BaseModel.predictive` gives them.

    Attributes
    ----------
    has_family
        There is one outcome, and SciPy has its distribution.
    has_new_effects
        The new rows need parameters that the fit did not have, which are drawn from their prior.
    """

    has_family: bool
    has_new_effects: bool

    @abstractmethod
    def _distribution(self, values: Values, rng: np.random.Generator) -> Any:
        """The frozen distribution of the outcome, given one draw of any new effects."""

    @abstractmethod
    def _simulate(self, values: Values, rng: np.random.Generator) -> dict[str, Array]:
        """Each outcome by name, from the library's own sampler."""

    def distribution(self, values: Values) -> Any:
        """The frozen SciPy distribution of the outcome given each draw, or None if it must be simulated."""
        known = self.has_family and not self.has_new_effects
        return self._distribution(values, np.random.default_rng(0)) if known else None

    def expected(self, values: Values) -> Array:
        """The mean outcome, shape (draws, rows)."""
        if (distribution := self.distribution(values)) is None:
            raise InputError("The mean of these rows has no closed form; decide about the outcome with predictive=.")
        mean = distribution.mean()
        return mean.reshape(len(mean), -1)

    def __call__(self, values: Values, rng: np.random.Generator) -> Any:
        rng = np.random.default_rng(rng)
        if self.has_family:
            return by_quantiles(self._distribution(values, rng), rng)
        outcomes = {name: without_single_axes(value) for name, value in self._simulate(values, rng).items()}
        return outcomes if len(outcomes) > 1 else outcomes.popitem()[1]


def scipy_distribution(family: str, parameters: Sequence[Array], shape: tuple[int, ...]) -> Any:
    """SciPy's ``family``, for draws of ``shape`` each. Every parameter has a leading axis of draws."""
    from scipy import stats

    aligned = [np.expand_dims(p, tuple(range(1, len(shape) + 2 - p.ndim))) for p in parameters]
    return getattr(stats, family)(*(without_single_axes(np.broadcast_to(p, (len(p), *shape))) for p in aligned))


def without_single_axes(values: Array) -> Array:
    """Draws of outcomes without axes of length one, so that one new row gives one number for each draw."""
    return values.squeeze(tuple(axis for axis in range(1, values.ndim) if values.shape[axis] == 1))


def by_quantiles(distribution: Any, rng: np.random.Generator) -> Array:
    """Draws that take one uniform number each, so that one seed gives the same noise whatever the parameters."""
    shape = distribution.args[0].shape
    return distribution.ppf(uniforms(shape[0], int(np.prod(shape[1:])), rng).reshape(shape))


def row_seeds(n: int, rng: np.random.Generator) -> Array:
    """A seed for each draw, which keeps a library's own noise in step between two sets of draws."""
    return np.floor(uniforms(n, 1, rng)[:, 0] * 2**31)


def check_extension(name: str, fitted: tuple[int, ...], new: tuple[int, ...], event_dims: int) -> None:
    """Raise unless a variable's shape changes only on axes along which its elements are independent."""
    if event_dims and new[-event_dims:] != fitted[-event_dims:]:
        raise not_extendable(name)


def not_extendable(name: str) -> InputError:
    """The error for effects to which a group cannot be added without changing the others."""
    return InputError(
        f"The effects in {name!r} depend on each other, so a new one cannot be drawn alone from the prior; "
        "pass predictive=simulate, a function of the draws and an rng."
    )


def lengthened(values: Array, shape: tuple[int, ...]) -> Array:
    """``values`` with their last elements repeated up to ``shape``."""
    return np.pad(values, [(0, new - old) for old, new in zip(values.shape, shape, strict=True)], mode="edge")
