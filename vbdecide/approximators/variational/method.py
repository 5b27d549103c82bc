"""A family, an objective and a gradient estimator, put together as one method."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from vbdecide.approximators.approximation import Approximation, Convergence, DensityApproximation, Method
from vbdecide.approximators.density_checks import check_proper, has_jumps
from vbdecide.approximators.variational import start as starts
from vbdecide.approximators.variational.families import (
    BlockMeanField,
    Family,
    FullRank,
    GaussianMixture,
    LowRank,
    MeanField,
    StudentT,
)
from vbdecide.approximators.variational.gradients import Gradient, Minibatch, Pathwise, Score
from vbdecide.approximators.variational.objectives import Objective, ReverseKL
from vbdecide.approximators.variational.problem import VariationalProblem
from vbdecide.approximators.variational.sample_average import optimise
from vbdecide.core.draws import Draws
from vbdecide.core.errors import InputError, check_positive, unknown
from vbdecide.distributions.densities import Density
from vbdecide.models.base import BaseModel
from vbdecide.numerics.curvature import preconditioner

FAMILIES: dict[str, Family] = {
    family.name: family
    for family in (MeanField(), BlockMeanField(), LowRank(), FullRank(), StudentT(), GaussianMixture())
}
_GRADIENTS: dict[str, Gradient | None] = {
    "auto": None,
    "pathwise": Pathwise(),
    "score": Score(),
    "minibatch": Minibatch(),
}


@dataclass(frozen=True)
class Variational(Method):
    """Any family with any objective.

    Parameters
    ----------
    family
        A :class:`Family` or its name.
    objective
        What to maximise.
    gradient
        ``"pathwise"``, ``"score"``, ``"minibatch"`` or ``Minibatch(size)``. ``"auto"`` is pathwise unless the
        density is declared or found to have jumps, or the objective averages over the posterior.
    start
        Named constrained values, draws, an earlier fit, or a density on the unconstrained scale. The fit moves
        from there to the nearest optimum. By default it starts uphill of the model's initial point.
    tolerance
        The Monte Carlo error to allow in each mean (in posterior sds) and log sd.
    """

    family: Family | str = "meanfield"
    objective: Objective = field(default_factory=ReverseKL)
    gradient: Gradient | str = "auto"
    start: Mapping[str, ArrayLike] | Draws | Approximation | Density | None = None
    tolerance: float = 0.025

    def __post_init__(self) -> None:
        if not isinstance(self.family, Family):
            if not isinstance(self.family, str) or self.family not in FAMILIES:
                raise unknown("family", self.family, FAMILIES)
            object.__setattr__(self, "family", FAMILIES[self.family])
        if not isinstance(self.objective, Objective):
            raise InputError(f"objective must be an object such as ForwardKL(), but got {self.objective!r}.")
        if not isinstance(self.gradient, Gradient) and str(self.gradient) not in _GRADIENTS:
            raise unknown("gradient", self.gradient, _GRADIENTS)
        check_positive("tolerance", self.tolerance)

    def problem(self, model: BaseModel) -> VariationalProblem:
        """What these settings ask of the optimiser for ``model``."""
        assert isinstance(self.family, Family)
        model, objective = self.objective.target(model)
        gradient = _GRADIENTS[self.gradient] if isinstance(self.gradient, str) else self.gradient
        gradient = gradient or (Score() if objective.covering or not model.differentiable else Pathwise())
        return VariationalProblem(model, self.family, objective, gradient, self.tolerance)

    @property
    def maximises_elbo(self) -> bool:
        return isinstance(self.objective, ReverseKL)

    def run(self, model: BaseModel, rng: np.random.Generator) -> DensityApproximation:
        problem = self.problem(model)
        model, name = problem.model, problem.family.name
        smooth = model.differentiable and (problem.gradient.moves_draws or problem.objective.covering)
        density, convergence = self._optimum(problem, smooth, rng)
        settings = replace(self, objective=problem.objective)
        if self.gradient == "auto" and problem.gradient.moves_draws and has_jumps(model, density, rng):
            settings = replace(settings, gradient="score")
            density, convergence = self._optimum(settings.problem(model), False, rng)
        return DensityApproximation(
            method=name if isinstance(self.objective, ReverseKL) else f"{name} ({self.objective.name})",
            model=model,
            density=density,
            convergence=convergence,
            settings=settings,
        )

    def _optimum(
        self, problem: VariationalProblem, smooth: bool, rng: np.random.Generator
    ) -> tuple[Density, Convergence]:
        if self.start is not None:
            start = starts.given(problem.model, self.start, rng)
        elif not smooth:
            start = starts.without_gradient(problem.model, rng)
        elif problem.pathwise_elbo and isinstance(problem.family, MeanField):
            start = starts.rough_meanfield(problem.model, rng)
        else:
            every_mode = problem.family.multimodal or problem.objective.covering
            start = starts.search(problem.model, rng, every_mode=every_mode)
        # On few draws a shallow optimum can vanish, and a given start is meant to stay in it.
        least_draws = 0 if self.start is None else problem.first_draws()
        guess, family = start.guess, problem.family.unsplit(start.guess)
        direct = family is problem.family and isinstance(problem.objective, ReverseKL)
        if self.start is None and problem.gradient.moves_draws and not direct:
            # Reverse KL converges from any distance on few draws, and its optimum is near those of the other bounds.
            # A mixture's spare component would lose all its weight on the way, so it joins afterwards.
            rough = replace(problem, family=family, objective=ReverseKL(), tolerance=starts.PILOT_TOLERANCE)
            guess, least_draws = optimise(rough, guess, start.basis, rng)[0], 16 * problem.model.dim
        density, convergence = optimise(problem, guess, start.basis, rng, least_draws)
        if not smooth or self.start is not None:
            check_proper(problem.model, density, preconditioner(problem.model, density, rng), rng)
        return density, convergence
