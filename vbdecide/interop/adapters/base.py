"""What the adapters of other libraries' models and fits share."""

import math
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any

import numpy as np

from vbdecide.approximators.approximation import Approximation, DensityApproximation
from vbdecide.core.draws import Draws, Source
from vbdecide.core.errors import InputError, check_count, unknown
from vbdecide.core.types import Array, Seed, Values
from vbdecide.interop.adapters.predictive import Simulator
from vbdecide.models.base import BaseModel, DerivedModel, parameter_draws
from vbdecide.numerics.chunked import log_ratios

Shapes = Mapping[str, tuple[int, ...]]

# A derived variable with one element for each row of data would take far more memory than the parameters.
MOST_DERIVED_ELEMENTS = 2000
# The last steps of a fit that stand for its final objective, and the fewest that show the objective's spread.
_LAST_STEPS, _FEWEST_STEPS = 100, 20
# How far, in radians, the window on an angle takes to close at each end of its turn.
_WINDOW_EDGE = 0.1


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
        end = start + math.prod(shape)
        parts[name] = z[..., start:end].reshape(z.shape[:-1] + shape)
        start = end
    return parts


def flatten(values: Values, names: Iterable[str]) -> Array:
    """The inverse of :func:`unflatten`, for arrays with one leading axis."""
    return np.concatenate([np.reshape(values[name], (len(values[name]), -1)) for name in names], axis=1)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class DrawnApproximation(Approximation):
    """An approximation known by a function ``draw(n, rng, stratified)`` that gives named arrays."""

    draw: Callable[[int, np.random.Generator, bool], Values]
    coords: Mapping[str, Any] | None = None

    def sample(self, n: int, rng: Seed = None, *, stratified: bool = False) -> Draws:
        values = self.draw(check_count("n", n, 2), np.random.default_rng(rng), stratified)
        draws = values if isinstance(values, Draws) else Draws(values, coords=self.coords)
        marks: dict[str, Any] = {"method": self.method, "tool": self.tool, "independent": True, "approximate": True}
        return draws.replace(source=replace(draws.source, **marks))


class ForeignModel(BaseModel):
    """A model that another library evaluates.

    Parameters
    ----------
    shapes
        The constrained shape of every variable, parameters first.
    derived
        The other variables to compute; by default the smallest, up to 2,000 elements in all.

    Attributes
    ----------
    tool
        The library, as its fits name it in :class:`vbdecide.Source`.
    layout
        The library's own unconstrained variables with their shapes, in the order of the flat vector, if known.
    """

    tool: str
    layout: Shapes = MappingProxyType({})

    def __init__(self, dim: int, parameters: Collection[str], shapes: Shapes, derived: Collection[str] | None) -> None:
        if not dim:
            raise InputError("The model has no free parameters; pass a model that has a posterior.")
        self.dim, self.parameter_names = dim, tuple(parameters)
        sizes = {name: math.prod(shape) for name, shape in shapes.items() if name not in parameters}
        if derived is None:
            by_size = sorted(sizes, key=sizes.__getitem__)
            totals = np.cumsum([sizes[name] for name in by_size])
            derived = by_size[: np.count_nonzero(totals <= MOST_DERIVED_ELEMENTS)]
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
        return self.labelled(self.constrain(z), source, **structure)

    def labelled(self, values: Values, source: Source | None = None, **structure: Any) -> Draws:
        """Constrained values as draws. A derived variable that is not finite fails only a decision that reads it."""
        broken = {
            name: "the model gives NaN or infinity for it in some draws; repair its formula."
            for name in values
            if name not in self.parameter_names and not np.isfinite(values[name]).all()
        }
        values = {name: value for name, value in values.items() if name not in broken}
        coords = {name: labels for name, labels in self.coords.items() if name in values}
        source = replace(source or Source(), unusable=self._left_out | broken)
        return Draws(values, coords=coords, index_base=self.index_base, source=source, **structure)

    def parameter_values(self, values: Values, names: Collection[str] | None = None) -> dict[str, Array]:
        """The parameters among ``values``, or those in ``names``, in the model's shapes and order of labels."""
        chosen = self.parameter_names if names is None else names
        unusable = values.source.unusable if isinstance(values, Draws) else {}
        if withheld := [name for name in chosen if name in unusable and name not in values]:
            raise InputError(f"The model's parameter {withheld[0]!r} cannot be used: {unusable[withheld[0]]}")
        return {name: parameter_draws(values, name, self.shapes[name], self.coords.get(name)) for name in chosen}


class ProgramModel(ForeignModel):
    """A probabilistic program, which says which of its terms are observations.

    Attributes
    ----------
    has_prior
        False if some term, such as a potential, could belong to either the prior or the likelihood.
    angles
        Which coordinates are angles that the library lets run over the whole line; see :func:`log_window`.
    """

    has_prior: bool
    angles: Array

    def wrapped(self, z: Array) -> Array:
        """The same point with each angle between -pi and pi."""
        return np.where(self.angles, np.angle(np.exp(1j * z)), z)

    @abstractmethod
    def prior_and_grad(self, z: Array) -> tuple[Array, Array]:
        """:meth:`log_prior` and its gradient."""

    @abstractmethod
    def weighted_logp_and_grad(self, z: Array, weights: Array) -> tuple[Array, Array]:
        """:meth:`logp_and_grad` with each row's log likelihood multiplied by its weight."""

    @abstractmethod
    def predictive(self, new_rows: Any = None) -> Simulator: ...

    def expected(self, new_rows: Any = None) -> Callable[[Values], Array]:
        return self.predictive(new_rows).expected

    def log_prior(self, z: Array) -> Array | None:
        return self.prior_and_grad(z)[0] if self.has_prior else None

    def prior_model(self) -> BaseModel:
        return _Reweighted(self, np.empty(0, int), 0.0) if self.has_prior else super().prior_model()

    def on_rows(self, index: Array, weight: float = 1.0) -> BaseModel:
        return _Reweighted(self, np.asarray(index), weight) if self.n_rows else super().on_rows(index, weight)


class _Reweighted(DerivedModel):
    """A program's prior, with ``weight`` times the log likelihood of the rows ``index``."""

    base: ProgramModel

    def __init__(self, program: ProgramModel, index: Array, weight: float) -> None:
        super().__init__(program)
        self._index, self.n_rows = index, len(index) or None
        self._weights = weight * np.bincount(index, minlength=program.n_rows or 0).astype(float)

    def logp(self, z: Array) -> Array:
        return self.logp_and_grad(z)[0]

    def logp_and_grad(self, z: Array) -> tuple[Array, Array]:
        return self.base.weighted_logp_and_grad(z, self._weights) if self.n_rows else self.base.prior_and_grad(z)

    def log_prior(self, z: Array) -> Array | None:
        return self.base.log_prior(z)

    def on_rows(self, index: Array, weight: float = 1.0) -> BaseModel:
        return self.base.on_rows(self._index[index], weight)


def log_window(angles: Any, softplus: Callable[[Any], Any]) -> Any:
    """The log of a smooth window on one turn of each angle, whose density would otherwise repeat for ever.

    Copies of the window a turn apart add up to one. So it makes the density proper, and leaves the distribution
    of the wrapped angle as it was.
    """
    return -(softplus((angles - np.pi) / _WINDOW_EDGE) + softplus((-angles - np.pi) / _WINDOW_EDGE)).sum()


def common_rows(shapes: Iterable[tuple[int, ...]]) -> int | None:
    """The length of the first axis that the log likelihoods of these shapes share, if there is one."""
    lengths = {shape[0] if shape else None for shape in shapes}
    return lengths.pop() if len(lengths) == 1 else None


def check_recorded_elbo(fit: DensityApproximation, recorded: Array, remedy: str) -> None:
    """Raise if the ELBO that the optimiser recorded at its last steps is not the fit's ELBO under its model.

    Each record is a noisy estimate from a fit that may still be moving, so the two are held to differ only by
    more than three times the spread of single estimates. Records in single precision get a share of their size too.
    """
    last = recorded[-_LAST_STEPS:]
    last = last[np.isfinite(last)]
    if len(last) < _FEWEST_STEPS:
        return
    ratios = log_ratios(fit.model, fit.density, _LAST_STEPS, np.random.default_rng(0))
    if not np.isfinite(ratios).all():
        return
    if abs(ratios.mean() - last.mean()) > 3 * (ratios.std() + last.std()) + 1 + 1e-4 * abs(last.mean()):
        raise InputError(
            f"The fit recorded an ELBO of {last.mean():.6g} but has {ratios.mean():.6g} under the model as it is now, "
            f"so it was fitted to other data or another model; {remedy}."
        )
