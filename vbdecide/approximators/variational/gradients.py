"""Ways to estimate an objective and its gradient. Each fixes its noise and gives a deterministic surface."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from vbdecide.approximators.variational.objectives import Objective, ReverseKL
from vbdecide.approximators.variational.parameterisations import Chart
from vbdecide.core.errors import InputError, check_count
from vbdecide.core.types import Array
from vbdecide.distributions.densities import Density, Mixture, MultivariateT
from vbdecide.distributions.low_rank import as_gaussian, stretched
from vbdecide.models.base import BaseModel
from vbdecide.numerics.chunked import log_densities, log_densities_and_gradients
from vbdecide.numerics.optimiser import Surface

# Fixed draws speak for a fit only while its weights on them keep this share of their effective size.
_TRUSTED_SHARE = 0.25
_MOST_BATCHES = 256


@dataclass(frozen=True)
class Gradient(ABC):
    """An estimator of the objective and its gradient."""

    @property
    def moves_draws(self) -> bool:
        """Whether the draws follow the fit, so that the estimate holds far from where a round began."""
        return True

    @abstractmethod
    def surface(
        self, model: BaseModel, objective: Objective, chart: Chart, guess: Density, n: int, rng: np.random.Generator
    ) -> Surface:
        """The objective as a function of the chart's coordinates. ``guess`` is a rough picture of the posterior."""


def _along_paths(
    evaluate: Callable[[Array], tuple[Array, Array]], objective: Objective, chart: Chart, noise: object
) -> Surface:
    # A bound that rewards its best draws can be raised without end by fitting those few, so it moves in short steps.
    reach = np.inf if isinstance(objective, ReverseKL) else 1.0

    def surface(x: Array) -> tuple[float, Array]:
        if not chart.covers(x) or np.abs(x).max() > reach:
            return -np.inf, x
        z = chart.draw(x, noise)
        log_q = chart.density(x).log_prob(z)
        log_p, gradients = evaluate(z)
        value, weights, by_share = objective.of_ratios((log_p - log_q).reshape(chart.strata, -1), chart.log_shares(x))
        return value, chart.pathwise(x, noise, z, gradients, weights.ravel(), by_share)

    return surface


@dataclass(frozen=True)
class Pathwise(Gradient):
    """Differentiate through the draws, using the gradient of the log density."""

    def surface(
        self, model: BaseModel, objective: Objective, chart: Chart, guess: Density, n: int, rng: np.random.Generator
    ) -> Surface:
        return _along_paths(lambda z: log_densities_and_gradients(model, z), objective, chart, chart.noise(n, rng))


@dataclass(frozen=True)
class Minibatch(Gradient):
    """Pathwise, with each pair of draws seeing its own ``size`` rows of the data.

    Each batch is corrected to have the full data's value and gradient at the current centre, so the noise that
    remains comes only from the batch's curvature.
    """

    size: int = 1000

    def __post_init__(self) -> None:
        check_count("size", self.size)

    def surface(
        self, model: BaseModel, objective: Objective, chart: Chart, guess: Density, n: int, rng: np.random.Generator
    ) -> Surface:
        if not isinstance(objective, ReverseKL):
            raise InputError(f"Minibatches would bias the {objective.name} objective; use them with ReverseKL().")
        noise, count = chart.noise(n, rng), min(n // 2, _MOST_BATCHES)
        centre = chart.draw(np.zeros(chart.size), noise).mean(axis=0, keepdims=True)
        full_value, full_gradient = model.logp_and_grad(centre)
        owners = np.arange(chart.strata * n) % (n // 2) % count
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

        return _along_paths(evaluate, objective, chart, noise)


def heavy_tailed(density: Density) -> Density:
    """Student t distributions with the centres and spreads of ``density`` or of its components."""
    if isinstance(density, Mixture):
        return Mixture(density.weights, tuple(map(heavy_tailed, density.components)))
    gaussian = as_gaussian(density)
    return MultivariateT(gaussian.mean, gaussian.scale, 4 + np.sqrt(gaussian.dim) / 2)


class FixedDraws:
    """Draws from around a chart's anchor, and from ``others``, reweighted to stand for nearby members."""

    def __init__(self, chart: Chart, n: int, rng: np.random.Generator, others: tuple[Density, ...] = ()) -> None:
        anchor = chart.density(np.zeros(chart.size))
        parts = (anchor, *(others or [stretched(anchor, 1 + 0.7 / np.sqrt(anchor.dim))]))
        proposal = Mixture(np.full(len(parts), 1 / len(parts)), parts)
        self.chart, self.z = chart, proposal.sample(n, rng, stratified=anchor.dim <= 32)
        self.log_proposal = proposal.log_prob(self.z)
        self.at_anchor = self.normalised(anchor.log_prob(self.z))

    def normalised(self, log_density: Array) -> Array:
        """Log weights that make the draws stand for a density with these values."""
        with np.errstate(invalid="ignore"):
            return np.asarray(special.log_softmax(log_density - self.log_proposal))

    def surface(self, of_weights: Callable[[Array], tuple[float, Array]]) -> Surface:
        """The surface of a function of q's log weights, as far out as the draws can be trusted."""
        most_concentration = np.exp(2 * self.at_anchor).sum() / _TRUSTED_SHARE

        def surface(x: Array) -> tuple[float, Array]:
            if not self.chart.covers(x):
                return -np.inf, x
            log_q = self.normalised(self.chart.density(x).log_prob(self.z))
            if np.exp(2 * log_q).sum() > most_concentration:
                return -np.inf, x
            value, weights = of_weights(log_q)
            return value, self.chart.score(x, self.z, weights)

        return surface


@dataclass(frozen=True)
class Score(Gradient):
    """The score-function estimator: only q is differentiated, so the density may have kinks and jumps.

    Draws stay fixed and are reweighted as q moves. Normalising the weights is what gives the usual baseline.
    """

    @property
    def moves_draws(self) -> bool:
        return False

    def surface(
        self, model: BaseModel, objective: Objective, chart: Chart, guess: Density, n: int, rng: np.random.Generator
    ) -> Surface:
        others = (chart.density(np.zeros(chart.size)), guess) if objective.covering else ()
        draws = FixedDraws(chart, n, rng, tuple(map(heavy_tailed, others)))
        log_p = draws.normalised(log_densities(model, draws.z))
        return draws.surface(lambda log_q: objective.of_weights(log_p, log_q))
