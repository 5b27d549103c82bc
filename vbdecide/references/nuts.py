"""References from NUTS: dispersed chains, extended until they pass their checks."""

import math
from dataclasses import dataclass, replace

import numpy as np

from vbdecide.core.densities import Gaussian
from vbdecide.core.draws import Source
from vbdecide.core.types import Array
from vbdecide.models.base import BaseModel
from vbdecide.references.chain import Chain, ChainPlan, run_chains
from vbdecide.references.deadline import Deadline
from vbdecide.references.diagnostics import diagnose
from vbdecide.references.reference import Focus, Reference
from vbdecide.references.survey import Survey


@dataclass(frozen=True, eq=False)
class NutsSampler:
    model: BaseModel
    survey: Survey
    guide: Gaussian
    chains: tuple[Chain, ...] = ()

    def extend(
        self,
        reference: Reference | None,
        size: float,
        rng: np.random.Generator,
        deadline: Deadline,
        focus: Focus | None,
    ) -> Reference:
        have = reference.diagnostics.effective_size if reference else 0
        rate = have / reference.draws.n_draws if reference else 0.8
        draws = max(250, math.ceil((size - have) / rate / 4))
        starts = [c.z[-1] for c in self.chains] or self.guide.sample(4, rng)
        plans = [ChainPlan(self.guide, s, int(rng.integers(2**32)), 300, draws, 0.8, "NUTS") for s in starts]
        new = run_chains(self.model, plans, Deadline())
        chains = tuple(a.joined(b) for a, b in zip(self.chains, new, strict=True)) if self.chains else tuple(new)
        z: Array = np.vstack([c.z for c in chains])
        source = Source(method="nuts", diverging=np.concatenate([c.diverging for c in chains]))
        named = self.model.to_draws(z, source=source, chains=[len(c.z) for c in chains])
        return Reference(
            draws=named,
            method="nuts",
            diagnostics=diagnose(named),
            model=self.model,
            unconstrained=z,
            sampler=replace(self, chains=chains),
        )
