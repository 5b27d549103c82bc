"""Ways to estimate an objective and its gradient. Each fixes its noise and gives a deterministic surface."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from vbdecide.approximators.variational.objectives import Objective, ReverseKL
from vbdecide.approximators.variational.parameterisations import Parameterisation
from vbdecide.core.errors import InputError, check_count
from vbdecide.core.types import Array
from vbdecide.distributions.densities import Density, Mixture
from vbdecide.models.base import BaseModel
from vbdecide.numerics.chunked import log_densities, log_densities_and_gradients
from vbdecide.numerics.optimiser import Surface

# Fixed draws speak for a fit only while its weights on them keep this share of their effective size.
_TRUSTED_SHARE = 0.25
_MOST_BATCHES = 256


@dataclass(frozen=True, eq=False)
class LocalProblem:
    """An objective in coordinates around the current fit. ``guess`` roughly approximates the posterior."""

    model: BaseModel
    objective: Objective
    parameterisation: Parameterisation
    guess: Density


@dataclass(frozen=True)
class Gradient(ABC):
    """An estimator of the objective and its gradient."""

    @property
    def moves_draws(self) -> bool:
        """Whether the draws follow the fit, so that the estimate holds far from where a round began."""
        return True

    @abstractmethod
    def surface(self, local: LocalProblem, n: int, rng: np.random.Generator) -> Surface:
        """The objective as a function of the variational parameters, on ``n`` fixed draws."""

    def at_origin(self, local: LocalProblem, n: int, rng: np.random.Generator) -> tuple[float, Array]:
        """The objective and its gradient at zero. The gradient may be less noisy than any surface's."""
        return self.surface(local, n, rng)(np.zeros(local.parameterisation.size))


def _along_paths(evaluate: Callable[[Array], tuple[Array, Array]], local: LocalProblem, noise: object) -> Surface:
    objective, parameterisation = local.objective, local.parameterisation
    # A bound that rewards its best draws can be raised without end by fitting those few, so it moves in short steps.
    reach = np.inf if isinstance(objective, ReverseKL) else 1.0

    def surface(x: Array) -> tuple[float, Array]:
        if not parameterisation.covers(x) or np.abs(x).max() > reach:
            return -np.inf, x
        z = parameterisation.draw(x, noise)
        log_q = parameterisation.log_prob(x, noise, z)
        log_p, gradients = evaluate(z)
        value, weights, by_share = objective.of_ratios(
            (log_p - log_q).reshape(parameterisation.strata, -1), parameterisation.log_shares(x)
        )
        return value, parameterisation.pathwise(x, noise, z, gradients, weights.ravel(), by_share)

    return surface


@dataclass(frozen=True)
class Pathwise(Gradient):
    """Differentiate through the draws, using the gradient of the log density."""

    def surface(self, local: LocalProblem, n: int, rng: np.random.Generator) -> Surface:
        noise = local.parameterisation.noise(n, rng)
        return _along_paths(lambda z: log_densities_and_gradients(local.model, z), local, noise)

    def at_origin(self, local: LocalProblem, n: int, rng: np.random.Generator) -> tuple[float, Array]:
        objective, parameterisation = local.objective, local.parameterisation
        if objective.group == 1 or parameterisation.strata > 1:
            return super().at_origin(local, n, rng)
        # The plain gradient of an importance-weighted bound loses its signal as k grows. The doubly reparameterised
        # one, which squares the weights and drops the score, gains it (Tucker, Lawson, Gu and Maddison 2019).
        x, noise = np.zeros(parameterisation.size), parameterisation.noise(n, rng)
        z = parameterisation.draw(x, noise)
        log_p, gradients = log_densities_and_gradients(local.model, z)
        value, weights, _ = objective.of_ratios((log_p - parameterisation.log_prob(x, noise, z))[None], np.zeros(1))
        slopes = (gradients - parameterisation.slopes(x, z)) * weights.T**2 * (n / objective.group)
        return value, parameterisation.pull_back(x, noise, slopes)


@dataclass(frozen=True)
class Minibatch(Gradient):
    """Pathwise, with each pair of draws seeing its own ``size`` rows of the data.

    Each batch is corrected to have the full data's value and gradient at the current centre, so the noise that
    remains comes only from the batch's curvature.

    Parameters
    ----------
    size
        The number of rows in a batch.
    """

    size: int = 1000

    def __post_init__(self) -> None:
        check_count("size", self.size)

    def surface(self, local: LocalProblem, n: int, rng: np.random.Generator) -> Surface:
        model, objective, parameterisation = local.model, local.objective, local.parameterisation
        if not isinstance(objective, ReverseKL):
            raise InputError(f"Minibatches would bias the {objective.name} objective; use them with ReverseKL().")
        noise, count = parameterisation.noise(n, rng), min(n // 2, _MOST_BATCHES)
        centre = parameterisation.draw(np.zeros(parameterisation.size), noise).mean(axis=0, keepdims=True)
        full_value, full_gradient = model.logp_and_grad(centre)
        owners = np.arange(parameterisation.strata * n) % (n // 2) % count
        batches = []
        for index in range(count):
            if (batch := model.minibatch(rng, self.size)) is None:
                raise InputError("This model has no rows to take minibatches of; leave gradient at 'auto'.")
            value, gradient = batch.logp_and_grad(centre)
            batches.append((batch, np.flatnonzero(owners == index), full_value - value, (full_gradient - gradient)[0]))

        def evaluate(z: Array) -> tuple[Array, Array]:
            values, gradients = np.empty(len(z)), np.empty(z.shape)
            for batch, rows, offset, tilt in batches:
                value, gradient = log_densities_and_gradients(batch, z[rows])
                values[rows], gradients[rows] = value + offset + (z[rows] - centre) @ tilt, gradient + tilt
            return values, gradients

        return _along_paths(evaluate, local, noise)


class FixedDraws:
    """Draws from around a parameterisation's origin, and from ``others``, reweighted to stand for nearby members."""

    def __init__(
        self, parameterisation: Parameterisation, n: int, rng: np.random.Generator, others: tuple[Density, ...] = ()
    ) -> None:
        origin = parameterisation.density(np.zeros(parameterisation.size))
        parts = (origin, *(others or [origin.stretched(1 + 0.7 / np.sqrt(origin.dim))]))
        proposal = Mixture(np.full(len(parts), 1 / len(parts)), parts)
        self.parameterisation, self.z = parameterisation, proposal.sample(n, rng, stratified=origin.dim <= 32)
        self.log_proposal = proposal.log_prob(self.z)
        self.at_origin = self.normalised(origin.log_prob(self.z))

    def normalised(self, log_density: Array) -> Array:
        """Log weights that make the draws stand for a density with these values."""
        with np.errstate(invalid="ignore"):
            return np.asarray(special.log_softmax(log_density - self.log_proposal))

    def surface(self, of_weights: Callable[[Array], tuple[float, Array]]) -> Surface:
        """The surface of a function of q's log weights, as far out as the draws can be trusted."""
        most_concentration = np.exp(2 * self.at_origin).sum() / _TRUSTED_SHARE

        def surface(x: Array) -> tuple[float, Array]:
            if not self.parameterisation.covers(x):
                return -np.inf, x
            log_q = self.normalised(self.parameterisation.density(x).log_prob(self.z))
            if np.exp(2 * log_q).sum() > most_concentration:
                return -np.inf, x
            value, weights = of_weights(log_q)
            return value, self.parameterisation.score(x, self.z, weights)

        return surface


@dataclass(frozen=True)
class Score(Gradient):
    """The score-function estimator: only q is differentiated, so the density may have kinks and jumps.

    Draws stay fixed and are reweighted as q moves. Normalising the weights is what gives the usual baseline.
    """

    @property
    def moves_draws(self) -> bool:
        return False

    def surface(self, local: LocalProblem, n: int, rng: np.random.Generator) -> Surface:
        objective, parameterisation = local.objective, local.parameterisation
        others = (parameterisation.density(np.zeros(parameterisation.size)), local.guess) if objective.covering else ()
        draws = FixedDraws(parameterisation, n, rng, tuple(other.heavy_tailed() for other in others))
        log_p = draws.normalised(log_densities(local.model, draws.z))
        return draws.surface(lambda log_q: objective.of_weights(log_p, log_q))
