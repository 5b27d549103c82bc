"""Loss-calibrated fitting: the decision's risk becomes part of the objective."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from vbdecide.approximators.approximation import DensityApproximation, Method
from vbdecide.approximators.variational.gradients import FixedDraws, Gradient
from vbdecide.approximators.variational.method import Variational
from vbdecide.approximators.variational.objectives import Objective
from vbdecide.approximators.variational.parameterisations import Parameterisation
from vbdecide.approximators.variational.sample_average import optimise
from vbdecide.core.draws import Draws
from vbdecide.core.errors import InputError, check_positive
from vbdecide.core.types import Array
from vbdecide.decisions.decision import Decision
from vbdecide.distributions.densities import Density
from vbdecide.models.base import BaseModel
from vbdecide.numerics.optimiser import Surface

_MOST_CELLS = 4_000_000


def _scores(decision: Decision, draws: Draws) -> Array:
    """Each draw's part in the risk of the best action for these draws."""
    problem = decision.problem(draws)
    losses = problem.losses(problem.solve())
    if not np.isfinite(losses).all():
        raise InputError("Loss calibration needs a finite loss for every draw; bound the loss.")
    return problem.risk.scores(losses, problem.weights)


@dataclass(frozen=True)
class _Penalised(Gradient):
    """Another estimator, less ``rate`` times the least risk.

    The action is chosen anew at every step: taking turns with the fit, the two would creep and seem to have settled.
    The risk is reweighted over draws of its own, which cost no evaluation of the model and let the loss jump.
    """

    inner: Gradient
    decision: Decision
    rate: float

    @property
    def moves_draws(self) -> bool:
        return self.inner.moves_draws

    def surface(
        self,
        model: BaseModel,
        objective: Objective,
        parameterisation: Parameterisation,
        guess: Density,
        n: int,
        rng: np.random.Generator,
    ) -> Surface:
        plain = self.inner.surface(model, objective, parameterisation, guess, n, rng)
        draws = FixedDraws(parameterisation, min(max(16 * n, 8192), _MOST_CELLS // model.dim), rng)
        named = model.to_draws(draws.z)

        def of_weights(log_q: Array) -> tuple[float, Array]:
            q, gains = np.exp(log_q), -self.rate * _scores(self.decision, named.replace(log_weights=log_q))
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

    Parameters
    ----------
    decision
        A single decision about the parameters.
    base
        The family and objective.
    strength
        The weight of the loss against the ELBO.
    """

    decision: Any
    base: Variational = field(default_factory=Variational)
    strength: float = 1.0

    def __post_init__(self) -> None:
        if not isinstance(self.decision, Decision) or not isinstance(self.base, Variational):
            raise InputError("LossCalibrated takes a vb.Decision, then settings such as Variational('meanfield').")
        check_positive("strength", self.strength)

    def run(self, model: BaseModel, rng: np.random.Generator) -> DensityApproximation:
        plain = self.base.run(model, rng)
        assert isinstance(plain.settings, Variational)
        scores = _scores(self.decision, plain.sample(8192, rng, stratified=True))
        reach = np.quantile(scores, 0.9) - scores.min() or np.ptp(scores) or 1.0
        problem = plain.settings.problem(plain.model)
        problem = replace(problem, gradient=_Penalised(problem.gradient, self.decision, self.strength / reach))
        density, convergence = optimise(problem, plain.density, None, rng)
        return replace(
            plain,
            method=f"loss-calibrated {plain.method}",
            density=density,
            convergence=convergence,
            settings=replace(self, base=plain.settings),
        )
