"""References from a posterior that is known: in closed form, by quadrature, or because the user says so."""

import math
from dataclasses import dataclass

import numpy as np

from vbdecide.approximators.approximation import Approximation
from vbdecide.core.compute_budget import ComputeBudget
from vbdecide.core.draws import Source
from vbdecide.core.estimate import Estimate
from vbdecide.models.base import BaseModel, ExactPosterior
from vbdecide.numerics import quadrature
from vbdecide.numerics.guarded import GuardedDensity
from vbdecide.references.convergence import LEAST_SIZE
from vbdecide.references.diagnostics import Diagnostics, diagnose
from vbdecide.references.failures import Declined, NoExactPosterior
from vbdecide.references.sampling import Goal, Run
from vbdecide.references.start import Start

USUAL_DRAWS = 32_768
_USUAL_NUMBERS = 2**19
_PROBING_DRAWS = 4096


def begin(start: Start, goal: Goal, budget: ComputeBudget, rng: np.random.Generator) -> Run:
    """Draws from the closed form, or by quadrature in one or two dimensions."""
    posterior = start.model.exact_posterior() or _by_quadrature(start, budget, rng)
    return ExactSampler(start.model, posterior).draw(goal.effective_size, budget, rng)


def _by_quadrature(start: Start, budget: ComputeBudget, rng: np.random.Generator) -> ExactPosterior:
    if (model := start.model).dim > quadrature.MOST_DIMENSIONS:
        raise Declined(NoExactPosterior(f"{model.dim} parameters are too many"))
    modes = start.found_modes(budget, rng)
    if not modes.complete:
        raise Declined(NoExactPosterior("the density has too many modes"))
    try:
        table = quadrature.tabulate(GuardedDensity(model, budget, far=True).logp, [p.gaussian for p in modes.peaks])
    except quadrature.Declined as reason:
        raise Declined(NoExactPosterior(str(reason))) from None
    # An exception beside real mass is a fault of the model, so those points are evaluated again, unexcused.
    if np.isnan(GuardedDensity(model, budget, undefined=np.nan).logp(table.boundary)).any():
        # Rounding can cause that far out in a tail, so the test is whether a short step from a draw meets it.
        z = table.sample(_PROBING_DRAWS, rng)
        z += rng.normal(0, 0.3, z.shape) * modes.peaks[0].gaussian.sd
        if np.isnan(GuardedDensity(model, budget, undefined=np.nan).logp(z)).sum() > 2:
            raise Declined(NoExactPosterior("the density is NaN or +inf beside its mass"))
    return ExactPosterior(table, table.log_total, "adaptive quadrature")


class _Redrawing:
    """Extends a run by drawing afresh: one larger stratified set is better than two joined."""

    def draw(self, size: float, budget: ComputeBudget, rng: np.random.Generator) -> Run:
        raise NotImplementedError

    def extend(self, run: Run, goal: Goal, budget: ComputeBudget, rng: np.random.Generator) -> Run:
        enough = goal.effective_size <= run.draws.n_draws
        return run if enough or not budget.left else self.draw(goal.effective_size, budget, rng)

    def patience(self, run: Run, goal: Goal) -> float:
        return math.inf


@dataclass(frozen=True, eq=False)
class ExactSampler(_Redrawing):
    """Stratified draws from a model's known posterior."""

    model: BaseModel
    posterior: ExactPosterior

    def draw(self, size: float, budget: ComputeBudget, rng: np.random.Generator) -> Run:
        """At least ``size`` draws, and more where they are cheap."""
        wanted = max(size, LEAST_SIZE, min(USUAL_DRAWS, _USUAL_NUMBERS / self.model.dim))
        # Sobol points are balanced only in powers of two.
        n = min(2 ** math.ceil(math.log2(wanted)), budget.most_draws(self.model.dim))
        z = self.posterior.density.sample(n, rng, stratified=True)
        return Run(
            draws=self.model.to_draws(z, source=Source(method="exact", independent=True)),
            method="exact",
            diagnostics=Diagnostics(effective_size=float(n)),
            log_evidence=Estimate.exact(self.posterior.log_evidence),
            unconstrained=z,
            sampler=self,
        )


@dataclass(frozen=True, eq=False)
class DistributionSampler(_Redrawing):
    """Stratified draws from a distribution that the user gives as the posterior."""

    distribution: Approximation

    def draw(self, size: float, budget: ComputeBudget, rng: np.random.Generator) -> Run:
        """``size`` draws."""
        draws = self.distribution.sample(int(size), rng=rng, stratified=True)
        return Run(draws=draws, method="draws", diagnostics=diagnose(draws), sampler=self)
