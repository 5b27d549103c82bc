"""What fitting and sampling need of any model: a log density on a flat, unconstrained vector."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from vbdecide.core.align import in_label_order
from vbdecide.core.compute_budget import ComputeBudget
from vbdecide.core.draws import Draws, Source
from vbdecide.core.errors import InputError, check_count
from vbdecide.core.types import Array, Values
from vbdecide.distributions.densities import Density
from vbdecide.models.counting import Counted
from vbdecide.models.jacobian import LogJacobian
from vbdecide.numerics.differences import numerical_gradient


@dataclass(frozen=True, eq=False)
class ExactPosterior:
    """A posterior known in closed form or by quadrature, on the unconstrained scale."""

    density: Density
    log_evidence: float
    description: str


def parameter_draws(
    values: Values, name: str, shape: tuple[int, ...], labels: Any = None, *, any_layout: bool = False
) -> Array:
    """The draws of one parameter as floats, in the order of its ``labels`` if the draws have labels too.

    ``any_layout`` accepts every shape with the right number of elements.
    """
    if name not in values:
        raise InputError(f"The model's parameter {name!r} is not among the draws; include every parameter.")
    value = np.asarray(in_label_order(values, name, labels), dtype=float)
    if not (value.ndim and value[:1].size == np.prod(shape) if any_layout else value.shape[1:] == shape):
        raise InputError(
            f"Parameter {name!r} has shape {value.shape[1:]} in the draws and {shape} in the model; "
            "pass draws of this model, with the draws on the first axis."
        )
    return value


class BaseModel(Counted, ABC):
    """A posterior up to a constant. Throughout, ``z`` is unconstrained with shape (n, dim).

    Attributes
    ----------
    dim
        The number of unconstrained coordinates.
    parameter_names
        The variables that :meth:`unconstrain` needs; others that :meth:`constrain` gives are derived.
    coords, index_base
        As in :class:`vbdecide.Draws`.
    n_rows
        The number of rows of data, if the likelihood is known to be a sum over rows.
    differentiable
        False if the density has jumps, so that its gradient must not be relied on.
    has_density
        False if the model can only be sampled, by :meth:`sample_posterior`.
    prior_uses_data
        The prior was scaled to the data, so no PAC-Bayes bound holds for it.
    """

    dim: int
    parameter_names: tuple[str, ...]
    coords: Mapping[str, Any] = {}
    index_base: int = 0
    n_rows: int | None = None
    differentiable: bool = True
    has_density: bool = True
    prior_uses_data: bool = False

    @abstractmethod
    def logp(self, z: Array) -> Array:
        """The log density, Jacobian included, shape (n,).

        Minus infinity marks a point outside the support. NaN and plus infinity are faults of the model, and are
        passed on so that a reference can tell whether they lie where there is mass.
        """

    @abstractmethod
    def logp_and_grad(self, z: Array) -> tuple[Array, Array]:
        """:meth:`logp` and its gradient, shapes (n,) and (n, dim)."""

    @abstractmethod
    def constrain(self, z: Array) -> dict[str, Array]:
        """The parameters and derived variables, by name, each with a leading axis of length n."""

    @abstractmethod
    def unconstrain(self, values: Values) -> Array:
        """The ``z`` of named, constrained values that have a leading axis."""

    def in_own_order(self, values: Values, name: str) -> Array:
        """``values[name]`` with its elements in the order of this model's labels, where both have labels."""
        return in_label_order(values, name, self.coords.get(name))

    def log_jacobian(self, z: Array) -> Array | float:
        """The log determinant of the map from ``z`` to the parameters; by differences unless a subclass knows it."""
        return self._differenced_jacobian(z)

    @cached_property
    def _differenced_jacobian(self) -> LogJacobian:
        return LogJacobian(self.constrain, self.parameter_names, self.initial_point())

    def initial_point(self) -> Array:
        """A reasonable place to start a search, shape (dim,)."""
        return np.zeros(self.dim)

    def exact_posterior(self) -> ExactPosterior | None:
        """The posterior, if the model's structure gives it without sampling."""
        return None

    def sample_posterior(
        self, start: Draws | None, n_draws: int, rng: np.random.Generator, budget: ComputeBudget
    ) -> Draws:
        """MCMC draws from the model's own sampler, with some chains begun at rows of ``start``."""
        raise InputError("This model has no sampler of its own; use vb.reference(model).")

    def hessian(self, z: Array) -> Array | None:
        """The second derivatives of :meth:`logp` at one point of shape (dim,), if they come cheaply."""
        return None

    def log_prior(self, z: Array) -> Array | None:
        """The prior's part of :meth:`logp`, Jacobian included, if it is known apart from the likelihood."""
        return None

    def log_likelihood(self, z: Array) -> Array | None:
        """The rest of :meth:`logp`, if :meth:`log_prior` is known."""
        prior = self.log_prior(z)
        return None if prior is None else self.logp(z) - prior

    def prior_model(self) -> "BaseModel":
        """The prior as a model of its own, on the same coordinates."""
        if self.log_prior(self.initial_point()[None]) is None:
            raise InputError(
                "This model's prior cannot be told from its likelihood; pass a model of the prior alone, without "
                "observed data, potentials or factors, or write one with vb.Model.from_parts."
            )
        return _Prior(self)

    def on_rows(self, index: Array, weight: float = 1.0) -> "BaseModel":
        """The model with the same prior, and ``weight`` times the likelihood of the chosen rows, which may repeat."""
        raise InputError("This model does not know its rows of data; write it with vb.Model.from_parts.")

    def minibatch(self, rng: np.random.Generator, size: int) -> "BaseModel | None":
        """The model on ``size`` random rows, rescaled so that its :meth:`logp` is unbiased; None without rows."""
        if self.n_rows is None:
            return None
        if check_count("size", size) >= self.n_rows:
            return self
        return self.on_rows(rng.choice(self.n_rows, size, replace=False), self.n_rows / size)

    def resampled(self, rng: np.random.Generator) -> "BaseModel | None":
        """The model, with the same prior, on a bootstrap sample of its rows; None without rows."""
        return None if self.n_rows is None else self.on_rows(rng.integers(self.n_rows, size=self.n_rows))

    def predictive(self, new_rows: Any = None) -> Callable[[Values, np.random.Generator], Array]:
        """A function ``simulate(draws, rng)`` of new outcomes: shape (draws,) for one row, else (draws, rows).

        It takes one uniform number from ``rng`` for each outcome, whatever the parameters are, so
        two sets of draws given the same seed share their noise. ``new_rows`` defaults to the data.
        """
        raise InputError("This model cannot simulate outcomes; write a function simulate(draws, rng) and use that.")

    def expected(self, new_rows: Any = None) -> Callable[[Values], Array]:
        """A function of the draws that gives the mean response of each row, shape (draws, rows)."""
        raise InputError("This model has no mean response; write the quantity as a function of the draws.")

    def to_draws(self, z: Array, *, source: Source | None = None, **structure: Any) -> Draws:
        """Named draws from unconstrained rows; ``structure`` is ``chains`` or ``log_weights``."""
        return Draws(self.constrain(z), coords=self.coords, index_base=self.index_base, source=source, **structure)


class DerivedModel(BaseModel):
    """Another density over the parameters of ``base``. Subclasses give :meth:`logp`."""

    def __init__(self, base: BaseModel) -> None:
        self.base, self.dim, self.parameter_names = base, base.dim, base.parameter_names
        self.coords, self.index_base, self.differentiable = base.coords, base.index_base, base.differentiable
        self.prior_uses_data = base.prior_uses_data

    def logp_and_grad(self, z: Array) -> tuple[Array, Array]:
        with np.errstate(all="ignore"):
            values = self.logp(z)
            return values, numerical_gradient(self.logp, z, values)

    def constrain(self, z: Array) -> dict[str, Array]:
        return self.base.constrain(z)

    def unconstrain(self, values: Values) -> Array:
        return self.base.unconstrain(values)

    def log_jacobian(self, z: Array) -> Array | float:
        return self.base.log_jacobian(z)

    def initial_point(self) -> Array:
        return self.base.initial_point()

    def predictive(self, new_rows: Any = None) -> Callable[[Values, np.random.Generator], Array]:
        return self.base.predictive(new_rows)

    def expected(self, new_rows: Any = None) -> Callable[[Values], Array]:
        return self.base.expected(new_rows)

    def to_draws(self, z: Array, *, source: Source | None = None, **structure: Any) -> Draws:
        return self.base.to_draws(z, source=source, **structure)


class _Prior(DerivedModel):
    def logp(self, z: Array) -> Array:
        return np.asarray(self.base.log_prior(z))

    def log_prior(self, z: Array) -> Array:
        return self.logp(z)
