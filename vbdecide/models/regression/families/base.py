"""What a response distribution must give.

``eta`` is the linear predictor, of shape (rows,) for one draw or (rows, n) for n. ``logs`` holds
the logarithm of each of the family's own parameters, as one number or n.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from vbdecide.core.errors import InputError
from vbdecide.core.types import Array
from vbdecide.models.priors import ScalePrior
from vbdecide.models.regression.rows import Rows

# The log likelihood, then its derivatives in eta and in each of the logs if they were asked for.
Terms = tuple[Any, Any, Sequence[Any]]


class ResponseFamily(ABC):
    """A distribution of the response given the linear predictor and the positive parameters in ``scales``."""

    scales: ClassVar[tuple[str, ...]] = ()
    mean_uses_scales: ClassVar[bool] = False

    def check(self, rows: Rows, response: str) -> None:  # noqa: B027
        """Raise if a response is outside the support."""

    @abstractmethod
    def typical(self, rows: Rows) -> tuple[float, float]:
        """The level and the spread of the linear predictor, without its offset, that the data suggest."""

    def default_priors(self, spread: float) -> tuple[ScalePrior, ...]:
        """One weakly informative prior for each of ``scales``."""
        return ()

    def first_guess(self, spread: float) -> tuple[float, ...]:
        """One starting value for each of ``scales``."""
        return ()

    @abstractmethod
    def mean(self, eta: Array, scales: Sequence[Array], trials: Any) -> Array:
        """The mean response."""

    @abstractmethod
    def quantile(self, u: Array, eta: Array, scales: Sequence[Array], trials: Any) -> Array:
        """The inverse distribution function at ``u``, which has the shape of ``eta``."""

    @abstractmethod
    def distribution(self, eta: Array, scales: Sequence[Array], trials: Any) -> Any:
        """The response as a frozen SciPy distribution."""


class RowFamily(ResponseFamily):
    """A family whose likelihood has to visit every row."""

    @abstractmethod
    def terms(self, eta: Array, rows: Rows, logs: Sequence[Any], gradient: bool) -> Terms:
        """The part of the log likelihood that depends on ``eta``, which may be overwritten."""

    @abstractmethod
    def summarise(self, rows: Rows) -> Any:
        """What :meth:`rest` needs of the data."""

    def rest(self, summary: Any, logs: Sequence[Any]) -> tuple[Any, Sequence[Any]]:
        """The other part, and its derivatives in ``logs``."""
        return summary, ()

    @abstractmethod
    def curvature(self, eta: Array, rows: Rows, logs: Sequence[Any]) -> Array:
        """Minus the second derivative in ``eta``, for one draw."""


def refuse(bad: Array, rows: Rows, response: str, rule: str) -> None:
    """Raise for the first response that is ``bad``, giving the ``rule`` that it breaks."""
    if bad.any():
        first = int(np.argmax(bad))
        raise InputError(f"The response {response!r} is {rows.y[first]:g} in row {first + 1}; {rule}.")
