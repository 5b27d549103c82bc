"""References from NUTS: dispersed chains, extended until they pass their checks."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from vbdecide.core.compute_budget import ComputeBudget, OutOfTime
from vbdecide.core.types import Array
from vbdecide.distributions.densities import Gaussian
from vbdecide.models.base import BaseModel
from vbdecide.numerics.guarded import GuardedDensity
from vbdecide.numerics.modes.peaks import Modes
from vbdecide.references.convergence import LEAST_SIZE
from vbdecide.references.diagnostics import DIVERGENCE_LIMIT, Diagnostics
from vbdecide.references.importance.proposal import refitted
from vbdecide.references.mcmc.chains import Chain, checked_run, joined, too_many_divergences, unweighed_mode
from vbdecide.references.mcmc.nutpie_chains import ChainPlan, run_chains
from vbdecide.references.sampling import Closeness, Goal, Run
from vbdecide.references.start import Start

_CHAINS = 4
_MOST_CHAINS = 8
_FIRST_TUNE, _LATER_TUNE = 300, 100
_MOST_FIRST_DRAWS = 1250
_ACCEPT, _CAREFUL_ACCEPT = 0.8, 0.95
# Beyond this a dense preconditioner costs more for each step than most densities do.
_DENSE_LIMIT = 300
_DRAWS_FOR_EACH_EFFECTIVE = 20


def begin(start: Start, goal: Goal, budget: ComputeBudget, rng: np.random.Generator) -> Run:
    """Dispersed chains, run until they reach the goal and pass their checks."""
    sampler = NutsSampler.dispersed(start.model, start.found_modes(budget, rng), rng, budget)
    return sampler.extend(None, goal, budget, rng)


@dataclass(frozen=True, eq=False)
class NutsSampler:
    """Chains so far, where they started, and the Gaussian that preconditions them."""

    model: BaseModel
    modes: Modes
    guide: Gaussian
    starts: Array
    target_accept: float = _ACCEPT
    chains: tuple[Chain, ...] = ()

    @classmethod
    def dispersed(cls, model: BaseModel, modes: Modes, rng: np.random.Generator, budget: ComputeBudget) -> Self:
        """Start a chain in every notable mode."""
        notable = [peak.gaussian for peak in modes.notable().peaks[:_MOST_CHAINS]]
        guide = modes.guide if model.dim <= _DENSE_LIMIT else Gaussian(modes.guide.mean, modes.guide.sd)
        homes = notable if len(notable) > 1 else [guide]
        starts = [_start_near(homes[i % len(homes)], model, rng, budget) for i in range(max(_CHAINS, len(homes)))]
        return cls(model, modes, guide, np.array(starts))

    def patience(self, run: Run, goal: Goal) -> float:
        return 0 if goal.closeness is Closeness.SURE else 40_000 if goal.focus else 10_000

    def extend(self, reference: Run | None, goal: Goal, budget: ComputeBudget, rng: np.random.Generator) -> Run:
        """Run until the size is reached and every check passes, or until more draws would not help."""
        sampler, size = self, max(goal.effective_size, 1.25 * LEAST_SIZE)
        reference = reference or (sampler := self._begun(size, rng, budget))._reference()
        most = min(max(_DRAWS_FOR_EACH_EFFECTIVE * size, 20_000), budget.most_draws(self.model.dim))
        while budget.left:
            found, n = reference.diagnostics, reference.draws.n_draws
            try:
                if sampler._wants_smaller_steps():
                    careful = replace(sampler._refitted(found), target_accept=_CAREFUL_ACCEPT, chains=())
                    sampler = careful._begun(size, rng, budget)
                elif found.curable and n < most and (found.failures or found.effective_size < 0.9 * size):
                    growth = np.clip(1.1 * size / found.effective_size - 1, 0.5 if found.failures else 0.1, 3)
                    sampler = sampler._refitted(found)._continued(min(growth * n, most - n), rng, budget)
                else:
                    break
            except OutOfTime:
                break
            reference = sampler._reference()
        return reference

    def _run(
        self, starts: Array, tune: int, total: float, rng: np.random.Generator, budget: ComputeBudget
    ) -> list[Chain]:
        draws = max(tune, math.ceil(total / len(starts)))
        plans = [
            ChainPlan(self.guide, start, int(rng.integers(2**32)), tune, draws, self.target_accept, f"NUTS chain {i}")
            for i, start in enumerate(starts, 1)
        ]
        chains = run_chains(self.model, plans, budget)
        if min(len(chain.z) for chain in chains) < 8:
            raise OutOfTime
        return [chain._replace(mode=self.modes.notable().nearest(chain.z)) for chain in chains]

    def _begun(self, size: float, rng: np.random.Generator, budget: ComputeBudget) -> Self:
        total = min(1.25 * size, _MOST_FIRST_DRAWS * _CHAINS)
        return replace(self, chains=tuple(self._run(self.starts, _FIRST_TUNE, total, rng, budget)))

    def _continued(self, total: float, rng: np.random.Generator, budget: ComputeBudget) -> Self:
        """nutpie cannot resume, so each chain goes on from its last draw after a short new warm-up."""
        more = self._run(np.array([chain.z[-1] for chain in self.chains]), _LATER_TUNE, total, rng, budget)
        return replace(self, chains=tuple(joined(pair) for pair in zip(self.chains, more, strict=True)))

    @cached_property
    def _pooled(self) -> Chain:
        return joined(self.chains)

    def _refitted(self, found: Diagnostics) -> Self:
        z, scale = self._pooled.z, self.guide.scale
        if scale.ndim == 1:
            # nutpie adapts a diagonal by itself, so only the correlations are worth learning.
            scale = np.diag(np.maximum(z.std(axis=0), 1e-6 * scale)) if self.model.dim <= _DENSE_LIMIT else scale
        guide = refitted(Gaussian(z.mean(axis=0), scale), z, np.ones(len(z)), found.effective_size)
        return replace(self, guide=guide)

    def _diverges(self) -> bool:
        """Whether divergences are too many to be strays. Where the density is far higher than at any draw, one is."""
        diverging = self._pooled.diverging
        return bool(diverging.any()) if self._has_neck() else too_many_divergences(diverging)

    def _has_neck(self) -> bool:
        """A Gaussian's mode is only half its dimension above its typical draw."""
        return bool(self.modes.summit > np.median(self._pooled.logp) + self.model.dim + 5)

    def _wants_smaller_steps(self) -> bool:
        """Smaller steps cure divergences on a sharp bend, but not frequent ones in a funnel."""
        hopeless = self._pooled.diverging.mean() > DIVERGENCE_LIMIT * (1 if self._has_neck() else 15)
        return (
            self.target_accept == _ACCEPT
            and self._diverges()
            and not hopeless
            and not unweighed_mode(self.modes, self.chains)
        )

    def _reference(self) -> Run:
        run = checked_run(self.model, self.chains, "nuts", self.modes, diverges=self._diverges())
        return replace(run, diagnostics=run.diagnostics.noting(target_accept=self.target_accept), sampler=self)


def _start_near(home: Gaussian, model: BaseModel, rng: np.random.Generator, budget: ComputeBudget) -> Array:
    """A point somewhat more dispersed than ``home``, drawn in until it has a density and a gradient."""
    noise = rng.uniform(-2, 2, (1, model.dim))
    probe = GuardedDensity(model, budget, far=True)
    points = (home.push(noise * 0.5**halvings) for halvings in range(30))
    return next((z[0] for z in points if np.isfinite(probe.logp_and_grad(z)[0][0])), home.mean)
