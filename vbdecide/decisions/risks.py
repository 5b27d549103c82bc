"""Ways to sum up an uncertain loss in one number."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from vbdecide.core.errors import check_level, check_positive
from vbdecide.core.types import Array
from vbdecide.core.weighted import weighted_quantile

__all__ = ["CVaR", "Entropic", "Mean", "Risk"]


class Risk(ABC):
    """A risk measure."""

    @abstractmethod
    def scorer(self, losses: Array, weights: Array) -> Callable[[Array], Array]:
        """A map from losses to scores whose weighted mean is the risk, and whose spread gives its error.

        The score is the risk plus its influence function.
        """

    def scores(self, losses: Array, weights: Array) -> Array:
        """The score of each of these losses."""
        return self.scorer(losses, weights)(losses)

    def __call__(self, losses: Array, weights: Array) -> float:
        return float(weights @ self.scores(losses, weights))


@dataclass(frozen=True)
class Mean(Risk):
    """The expected loss."""

    def scorer(self, losses: Array, weights: Array) -> Callable[[Array], Array]:
        return lambda values: values


@dataclass(frozen=True)
class CVaR(Risk):
    """The mean of the worst ``1 - level`` share of the losses.

    Parameters
    ----------
    level
        Between 0 and 1 (Rockafellar and Uryasev 2000).
    """

    level: float = 0.95

    def __post_init__(self) -> None:
        check_level("level", self.level)

    def scorer(self, losses: Array, weights: Array) -> Callable[[Array], Array]:
        edge = weighted_quantile(losses, weights, self.level)
        return lambda values: edge + np.maximum(values - edge, 0) / (1 - self.level)


@dataclass(frozen=True)
class Entropic(Risk):
    """``log E exp(aversion * loss) / aversion``, the sure loss that is as bad under exponential utility.

    Parameters
    ----------
    aversion
        Positive, in one over the loss's units.
    """

    aversion: float = 1.0

    def __post_init__(self) -> None:
        check_positive("aversion", self.aversion)

    def scorer(self, losses: Array, weights: Array) -> Callable[[Array], Array]:
        worst = losses.max()
        risk = worst + np.log(weights @ np.exp(self.aversion * (losses - worst))) / self.aversion
        return lambda values: risk + np.expm1(np.minimum(self.aversion * (values - risk), 300)) / self.aversion
