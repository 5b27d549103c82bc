"""What fitting and sampling need of any model: a log density on a flat, unconstrained vector."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from vbdecide.core.densities import Density
from vbdecide.core.draws import Draws, Source
from vbdecide.core.types import Array, Values


@dataclass(frozen=True, eq=False)
class ExactPosterior:
    """A posterior known in closed form or by quadrature, on the unconstrained scale."""

    density: Density
    log_evidence: float
    description: str


class BaseModel(ABC):
    """A posterior up to a constant. Throughout, ``z`` is unconstrained with shape (n, dim).

    Attributes
    ----------
    dim
        The number of unconstrained coordinates.
    parameter_names
        The variables that :meth:`unconstrain` needs; others that :meth:`constrain` gives are derived.
    coords, index_base
        As in :class:`vbdecide.Draws`.
    """

    dim: int
    parameter_names: tuple[str, ...]
    coords: Mapping[str, Any] = {}
    index_base: int = 0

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

    def to_draws(self, z: Array, *, source: Source | None = None, **structure: Any) -> Draws:
        """Named draws from unconstrained rows; ``structure`` is ``chains`` or ``log_weights``."""
        return Draws(self.constrain(z), coords=self.coords, index_base=self.index_base, source=source, **structure)
