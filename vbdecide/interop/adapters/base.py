"""What the adapters of other libraries' models and fits share."""

import math
from bisect import bisect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import numpy as np

from vbdecide.approximators.approximation import Approximation
from vbdecide.core.draws import Draws, Source
from vbdecide.core.errors import InputError, check_count, unknown
from vbdecide.core.types import Array, Seed, Values
from vbdecide.models.base import BaseModel, parameter_draws

Shapes = Mapping[str, tuple[int, ...]]

# A derived variable with one element for each row of data would take far more memory than the parameters.
MOST_DERIVED_ELEMENTS = 2000


def is_a(obj: Any, package: str, *names: str) -> bool:
    """Whether ``obj`` is of a class of ``package``, with one of ``names`` if any are given. Imports nothing."""
    return any(
        f"{cls.__module__}.".startswith(f"{package}.") and (not names or cls.__name__ in names)
        for cls in type(obj).__mro__
    )


def unflatten(z: Any, shapes: Shapes) -> dict[str, Any]:
    """Split the last axis of ``z`` into named arrays."""
    parts, start = {}, 0
    for name, shape in shapes.items():
        parts[name] = z[..., start : (start := start + math.prod(shape))].reshape(z.shape[:-1] + shape)
    return parts


@dataclass(frozen=True, eq=False, kw_only=True)
class DrawnApproximation(Approximation):
    """An approximation known by a function ``draw(n, rng, stratified)`` that gives named arrays."""

    draw: Callable[[int, np.random.Generator, bool], Values]
    coords: Mapping[str, Any] | None = None

    def sample(self, n: int, rng: Seed = None, *, stratified: bool = False) -> Draws:
        values = self.draw(check_count("n", n, 2), np.random.default_rng(rng), stratified)
        if isinstance(values, Draws):
            return values.replace(source=replace(values.source, method=self.method, independent=True, approximate=True))
        return Draws(values, coords=self.coords, source=Source(method=self.method, independent=True, approximate=True))


class ForeignModel(BaseModel):
    """A model that another library evaluates.

    Parameters
    ----------
    shapes
        The constrained shape of every variable, parameters first.
    derived
        The other variables to compute; by default the smallest, up to 2,000 elements in all.
    """

    def __init__(self, dim: int, parameters: Collection[str], shapes: Shapes, derived: Collection[str] | None) -> None:
        if not dim:
            raise InputError("The model has no free parameters; pass a model that has a posterior.")
        self.dim, self.parameter_names = dim, tuple(parameters)
        sizes = {name: math.prod(shape) for name, shape in shapes.items() if name not in parameters}
        if derived is None:
            by_size = sorted(sizes, key=sizes.__getitem__)
            derived = by_size[: bisect(list(accumulate(sorted(sizes.values()))), MOST_DERIVED_ELEMENTS)]
        derived = [derived] if isinstance(derived, str) else derived
        if missing := [name for name in derived if name not in shapes]:
            raise unknown("derived variable", missing[0], sizes)
        self.shapes = {name: shape for name, shape in shapes.items() if name in parameters or name in derived}
        self._left_out = {
            name: f"its {size:,} elements were not computed; convert the model with derived=[{name!r}]."
            for name, size in sizes.items()
            if name not in self.shapes
        }

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(self.parameter_names)})"

    def to_draws(self, z: Array, *, source: Source | None = None, **structure: Any) -> Draws:
        values, unusable = self.constrain(z), dict(self._left_out)
        for name in [name for name in values if name not in self.parameter_names]:
            if not np.isfinite(values[name]).all():
                unusable[name] = "the model gives NaN or infinity for it in some draws; repair its formula."
                del values[name]
        coords = {name: labels for name, labels in self.coords.items() if name in values}
        source = replace(source or Source(), unusable=unusable)
        return Draws(values, coords=coords, index_base=self.index_base, source=source, **structure)

    def parameter_values(self, values: Values) -> dict[str, Array]:
        """The parameters among ``values``, checked against the model's shapes."""
        return {name: parameter_draws(values, name, self.shapes[name]) for name in self.parameter_names}
