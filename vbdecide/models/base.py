"""What fitting and sampling need of any model: a log density on a flat, unconstrained vector."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from vbdecide.core.draws import Draws, Source
from vbdecide.core.errors import InputError
from vbdecide.core.types import Array, Values
from vbdecide.distributions.densities import Density
from vbdecide.models.counting import Counted


@dataclass(frozen=True, eq=False)
class ExactPosterior:
    """A posterior known in closed form or by quadrature, on the unconstrained scale."""

    density: Density
    log_evidence: float
    description: str


def parameter_draws(values: Values, name: str, shape: tuple[int, ...], *, any_layout: bool = False) -> Array:
    """The draws of one parameter as floats; ``any_layout`` accepts every shape with the right number of elements."""
    if name not in values:
        raise InputError(f"The model's parameter {name!r} is not among the draws; include every parameter.")
    value = np.asarray(values[name], dtype=float)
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
    """

    dim: int
    parameter_names: tuple[str, ...]
    coords: Mapping[str, Any] = {}
    index_base: int = 0
    n_rows: int | None = None
    differentiable: bool = True

    @abstractmethod
    def logp(self, z: Array) -> Array:
        """The log density, Jacobian included, shape (n,); minus infinity where it is not a number."""

    @abstractmethod
    def logp_and_grad(self, z: Array) -> tuple[Array, Array]:
        """:meth:`logp` and its gradient, shapes (n,) and (n, dim)."""

    @abstractmethod
    def constrain(self, z: Array) -> dict[str, Array]:
        """The parameters and derived variables, by name, each with a leading axis of length n."""

    @abstractmethod
    def unconstrain(self, values: Values) -> Array:
        """The ``z`` of named, constrained values that have a leading axis."""

    def initial_point(self) -> Array:
        """A reasonable place to start a search, shape (dim,)."""
        return np.zeros(self.dim)

    def exact_posterior(self) -> ExactPosterior | None:
        """The posterior, if the model's structure gives it without sampling."""
        return None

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

    def minibatch(self, rng: np.random.Generator, size: int) -> "BaseModel | None":
        """The model on ``size`` random rows, rescaled so that its :meth:`logp` is unbiased; None without rows."""
        return None

    def resampled(self, rng: np.random.Generator) -> "BaseModel | None":
        """The model, with the same prior, on a bootstrap sample of its rows; None without rows."""
        return None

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
