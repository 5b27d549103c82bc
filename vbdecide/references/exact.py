"""References from a posterior that is known in closed form or by quadrature."""

from dataclasses import dataclass

import numpy as np

from vbdecide.core.compute_budget import ComputeBudget
from vbdecide.core.draws import Source
from vbdecide.core.estimate import Estimate
from vbdecide.models.base import BaseModel, ExactPosterior
from vbdecide.references.convergence import LEAST_SIZE
from vbdecide.references.diagnostics import Diagnostics
from vbdecide.references.reference import Focus, Reference

_USUAL_DRAWS = 32_768
_USUAL_CELLS = 2**20
_MOST_DRAWS = 2**21
_MOST_CELLS = 2**25


@dataclass(frozen=True, eq=False)
class ExactSampler:
    """Stratified draws from a known posterior."""

    model: BaseModel
    posterior: ExactPosterior

    def draw(self, size: float, rng: np.random.Generator) -> Reference:
        """At least ``size`` draws, and more where they are cheap."""
        dim = self.model.dim
        wanted = max(size, LEAST_SIZE, min(_USUAL_DRAWS, _USUAL_CELLS / dim / 2))
        # Sobol points are balanced only in powers of two.
        n = min(2 ** int(np.ceil(np.log2(wanted))), _MOST_DRAWS, max(_MOST_CELLS // dim, 4096))
        z = self.posterior.density.sample(n, rng, stratified=True)
        return Reference(
            draws=self.model.to_draws(z, source=Source(method="exact", independent=True)),
            method="exact",
            diagnostics=Diagnostics(effective_size=float(n)),
            model=self.model,
            log_evidence=Estimate.exact(self.posterior.log_evidence),
            unconstrained=z,
            sampler=self,
        )

    def extend(
        self, reference: Reference, size: float, rng: np.random.Generator, budget: ComputeBudget, focus: Focus | None
    ) -> Reference:
        """Draw afresh: one larger stratified set is better than two joined."""
        return reference if size <= reference.draws.n_draws or not budget.left else self.draw(size, rng)
