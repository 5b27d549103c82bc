"""Loss-calibrated fitting: the decision's risk becomes part of the objective."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from vbdecide.approximators.approximation import DensityApproximation, Method
from vbdecide.approximators.variational.gradients import FixedDraws, Gradient, LocalProblem
from vbdecide.approximators.variational.method import Variational
from vbdecide.approximators.variational.sample_average import optimise
from vbdecide.core.draws import Draws
from vbdecide.core.errors import InputError, check_positive
from vbdecide.core.types import Array
from vbdecide.decisions.decision import Decision
from vbdecide.decisions.quantities.view import View
from vbdecide.models.base import BaseModel
from vbdecide.numerics.optimiser import Surface

_MOST_CELLS = 4_000_000
_LEAST_DRAWS = 8192
# Stratified outcomes for each draw of the parameters, in a predictive decision.
_REPEATS = 8


@dataclass(frozen=True, eq=False)
class _Outcomes:
    """A decision's quantity for some draws: one row for each, or ``repeats`` simulated rows in turn."""

    decision: Decision
    quantity: Array
    repeats: int

    @classmethod
    def of(cls, decision: Decision, draws: Draws, rng: np.random.Generator) -> Self:
        if decision.predictive is None:
            return cls(decision, decision.quantity(draws), 1)
        return cls(decision, decision.simulate(View(draws), _REPEATS, int(rng.integers(2**31))), _REPEATS)

    def scores(self, weights: Array) -> Iterator[Array]:
        """For each unit, each row's part in the risk of the best action when the draws have these weights."""
        for problem in self.decision.problems(self.quantity, np.repeat(weights / self.repeats, self.repeats)):
            losses = problem.losses(problem.solve())
            if not np.isfinite(losses).all():
                raise InputError("Loss calibration needs a finite loss for every draw; bound the loss.")
            yield problem.risk.scores(losses, problem.weights)


def _reach(losses: Array) -> float:
    """How far the 90th percentile lies above the least loss; the whole range for a loss that is rarely incurred."""
    return float(np.quantile(losses, 0.9) - losses.min()) or float(np.ptp(losses)) or 1.0


@dataclass(frozen=True, eq=False)
class _Penalised(Gradient):
    """Another estimator, less each unit's least risk times its rate.

    The action is chosen anew at every step: taking turns with the fit, the two would creep and seem to have settled.
    The risk is reweighted over draws of its own, which cost no evaluation of the model and let the loss jump.
    ``width`` is how many numbers a draw and its outcomes take.
    """

    inner: Gradient
    decision: Decision
    rates: Array
    width: int

    @property
    def moves_draws(self) -> bool:
        return self.inner.moves_draws

    def surface(self, local: LocalProblem, n: int, rng: np.random.Generator) -> Surface:
        plain = self.inner.surface(local, n, rng)
        draws = FixedDraws(local.parameterisation, min(max(16 * n, _LEAST_DRAWS), _MOST_CELLS // self.width), rng)
        outcomes = _Outcomes.of(self.decision, local.model.to_draws(draws.z), rng)

        def of_weights(log_q: Array) -> tuple[float, Array]:
            q = np.exp(log_q)
            costs = sum(rate * scores for rate, scores in zip(self.rates, outcomes.scores(q), strict=True))
            gains = -np.reshape(costs, (len(q), -1)).mean(axis=1)
            return float(q @ gains), q * (gains - q @ gains)

        penalty = draws.surface(of_weights)

        def surface(x: Array) -> tuple[float, Array]:
            gain, gain_gradient = penalty(x)
            value, gradient = plain(x) if np.isfinite(gain) else (gain, x)
            return value + gain, gradient + gain_gradient

        return surface


@dataclass(frozen=True)
class LossCalibrated(Method):
    """Maximise the ELBO plus the expected log utility, over the fit and the action together.

    The utility is exp(-strength * loss / M), where M is how far the 90th percentile of the loss lies above its
    least value under the plain fit. The fit leans toward where the chosen action does well. That helps when the
    plain fit is too wide for the decision and hurts when it is too narrow, so check it with ``evaluate``.
    Each unit has its own M, and the utilities of units multiply. For a predictive decision the expectation also
    runs over the future outcome. See Lacoste-Julien, Huszar and Ghahramani (2011), and Kusmierczyk, Sakaya and
    Klami (2019).

    Parameters
    ----------
    decision
        Any decision: about parameters or future outcomes, single or for many units.
    base
        The family and objective.
    strength
        The weight of the loss against the ELBO.
    """

    decision: Decision
    base: Variational = field(default_factory=Variational)
    strength: float = 1.0

    def __post_init__(self) -> None:
        if not isinstance(self.decision, Decision) or not isinstance(self.base, Variational):
            raise InputError("LossCalibrated takes a vb.Decision, then settings such as Variational('meanfield').")
        check_positive("strength", self.strength)

    @property
    def maximises_elbo(self) -> bool:
        return False

    def run(self, model: BaseModel, rng: np.random.Generator) -> DensityApproximation:
        plain, decision = self.base.run(model, rng), self.decision.for_model(model)
        assert isinstance(plain.settings, Variational)
        width = model.dim + _Outcomes.of(decision, plain.sample(2, rng), rng).quantity.size // 2
        draws = plain.sample(min(_LEAST_DRAWS, _MOST_CELLS // width), rng, stratified=True)
        scores = _Outcomes.of(decision, draws, rng).scores(draws.weights)
        reaches = np.array([_reach(unit) for unit in scores])
        problem = plain.settings.problem(plain.model)
        problem = replace(problem, gradient=_Penalised(problem.gradient, decision, self.strength / reaches, width))
        density, convergence = optimise(problem, plain.density, None, rng)
        return replace(
            plain,
            method=f"loss-calibrated {plain.method}",
            density=density,
            convergence=convergence,
            settings=replace(self, base=plain.settings),
        )
