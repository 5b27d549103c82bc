"""What a fit maximises. Each objective is a function of log density ratios, so any family goes with it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy import special

from vbdecide.approximators.density_checks import tails_too_light
from vbdecide.core.errors import InputError, check_count, check_positive
from vbdecide.core.types import Array
from vbdecide.distributions.densities import Density
from vbdecide.models.base import BaseModel


@dataclass(frozen=True)
class Objective(ABC):
    """An objective, estimated from draws that move with the fit or from fixed draws that are reweighted."""

    @property
    @abstractmethod
    def name(self) -> str:
        """The short form that labels a fit."""

    @property
    def covering(self) -> bool:
        """Whether it is an average over the posterior, so that draws must reach wherever that has mass."""
        return False

    @property
    def group(self) -> int:
        """The number of draws in one term."""
        return 1

    def target(self, model: BaseModel) -> tuple[BaseModel, "Objective"]:
        """The posterior to approximate, and the objective to use on it."""
        return model, self

    def is_infinite(self, model: BaseModel, q: Density, rng: np.random.Generator) -> bool:
        """Whether the tails make it infinite at ``q``, which its estimate from draws would not show."""
        return False

    def of_ratios(self, ratios: Array, log_shares: Array) -> tuple[float, Array, Array]:
        """The value, and its gradients in both arguments.

        ``ratios`` is log p - log q at draws from q, shape (strata, n); the strata have the given probabilities.
        """
        raise InputError(f"The {self.name} objective has no pathwise gradient; leave gradient at 'auto'.")

    def of_weights(self, log_p: Array, log_q: Array) -> tuple[float, Array]:
        """The value, and its gradient in q's log weights before normalising, from normalised log weights."""
        raise InputError(f"The {self.name} objective needs a differentiable density; use ReverseKL() or Alpha(0.5).")


@dataclass(frozen=True)
class ReverseKL(Objective):
    """KL(q || p), by the evidence lower bound. It seeks one mode and tends to be too narrow."""

    @property
    def name(self) -> str:
        return "reverse KL"

    def of_ratios(self, ratios: Array, log_shares: Array) -> tuple[float, Array, Array]:
        shares = np.exp(log_shares)
        terms = shares * ratios.mean(axis=1)
        weights = np.broadcast_to(shares[:, None] / ratios.shape[1], ratios.shape)
        return float(terms.sum()), weights, terms - shares * terms.sum()

    def of_weights(self, log_p: Array, log_q: Array) -> tuple[float, Array]:
        q, ratios = np.exp(log_q), log_p - log_q
        value = float(q @ ratios)
        return value, q * (ratios - value)


@dataclass(frozen=True)
class ForwardKL(Objective):
    """KL(p || q), by importance sampling. A Gaussian then matches the posterior's moments."""

    @property
    def name(self) -> str:
        return "forward KL"

    @property
    def covering(self) -> bool:
        return True

    def of_weights(self, log_p: Array, log_q: Array) -> tuple[float, Array]:
        p = np.exp(log_p)
        return float(p @ log_q + special.entr(p).sum()), p - np.exp(log_q)


@dataclass(frozen=True)
class Alpha(Objective):
    """The divergence (1 - integral of p^alpha q^(1 - alpha)) / (alpha (1 - alpha)).

    It tends to KL(q || p) as ``alpha`` falls to 0 and to KL(p || q) as it rises to 1. Some libraries count the
    other way. ``Alpha(2)`` minimises the chi-squared divergence, and with it the upper bound on the evidence of
    CHIVI (Dieng, Tran, Ranganath, Paisley and Blei 2017). Above 1 the divergence is finite only if the family's
    tails are heavy enough, so use it with ``"student_t"``.

    Parameters
    ----------
    alpha
        Any positive number but 1, which is :class:`ForwardKL`.
    """

    alpha: float = 0.5

    def __post_init__(self) -> None:
        if check_positive("alpha", self.alpha) == 1:
            raise InputError("alpha must not be 1; that limit is ForwardKL().")

    @property
    def name(self) -> str:
        return f"alpha {self.alpha:g}"

    @property
    def covering(self) -> bool:
        # From here on the terms under q alone can have infinite variance.
        return self.alpha >= 0.5

    def is_infinite(self, model: BaseModel, q: Density, rng: np.random.Generator) -> bool:
        return self.alpha > 1 and tails_too_light(model, q, self.alpha, rng)

    def of_ratios(self, ratios: Array, log_shares: Array) -> tuple[float, Array, Array]:
        if self.alpha > 1:
            # On draws from q alone, the divergence falls as q shrinks away from the posterior.
            return super().of_ratios(ratios, log_shares)
        terms = self.alpha * ratios + log_shares[:, None] - np.log(ratios.shape[1])
        weights = special.softmax(terms)
        return float(special.logsumexp(terms)) / self.alpha, weights, weights.sum(axis=1) / self.alpha

    def of_weights(self, log_p: Array, log_q: Array) -> tuple[float, Array]:
        terms = self.alpha * log_p + (1 - self.alpha) * log_q
        value = float(special.logsumexp(terms)) / (self.alpha * (1 - self.alpha))
        return value, (special.softmax(terms) - np.exp(log_q)) / self.alpha


@dataclass(frozen=True)
class ImportanceWeighted(Objective):
    """The bound E log(mean of ``k`` importance ratios), which rises with ``k`` toward the log evidence.

    The fit is a proposal for importance sampling rather than a posterior. For a mixture, each term takes ``k``
    draws from every component.

    Parameters
    ----------
    k
        The number of ratios averaged inside the logarithm.
    """

    k: int = 10

    def __post_init__(self) -> None:
        check_count("k", self.k)

    @property
    def name(self) -> str:
        return f"importance-weighted, k={self.k}"

    @property
    def group(self) -> int:
        return self.k

    def of_ratios(self, ratios: Array, log_shares: Array) -> tuple[float, Array, Array]:
        terms = (ratios + log_shares[:, None] - np.log(self.k)).reshape(len(ratios), -1, self.k)
        weights = special.softmax(terms, axis=(0, 2)).reshape(ratios.shape) / terms.shape[1]
        return float(special.logsumexp(terms, axis=(0, 2)).mean()), weights, weights.sum(axis=1)
