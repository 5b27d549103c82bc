"""References from NUTS: dispersed chains, extended until they pass their checks."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Self

import numpy as np

from vbdecide.core.compute_budget import ComputeBudget, OutOfTime
from vbdecide.core.draws import Draws, Source
from vbdecide.core.types import Array
from vbdecide.distributions.densities import Gaussian
from vbdecide.models.base import BaseModel
from vbdecide.numerics.guarded import GuardedDensity
from vbdecide.numerics.mode_set import Modes
from vbdecide.numerics.modes import find_modes
from vbdecide.references.diagnostics import DIVERGENCE_LIMIT, Diagnostics, diagnose
from vbdecide.references.failures import Divergences, UnweighedMode
from vbdecide.references.importance.proposal import refitted
from vbdecide.references.mcmc.nutpie_chains import Chain, ChainPlan, run_chains
from vbdecide.references.sampling import Goal, Run

_CHAINS = 4
_MOST_CHAINS = 8
_FIRST_TUNE, _LATER_TUNE = 300, 100
_MOST_FIRST_DRAWS = 1250
_ACCEPT, _CAREFUL_ACCEPT = 0.8, 0.95
# Beyond this a dense preconditioner costs more for each step than most densities do.
_DENSE_LIMIT = 300
_DRAWS_FOR_EACH_EFFECTIVE = 20
_MOST_CELLS = 2**25
_NOTABLE_SHARE = 1e-4
_FEWEST_CROSSINGS = 40


def start(model: BaseModel, hint: Array | None, goal: Goal, budget: ComputeBudget, rng: np.random.Generator) -> Run:
    """Dispersed chains, run until they reach the goal and pass their checks."""
    sampler = NutsSampler.dispersed(model, find_modes(model, hint, rng, budget), rng, budget, None)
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
    def dispersed(
        cls, model: BaseModel, modes: Modes, rng: np.random.Generator, budget: ComputeBudget, odd_point: Array | None
    ) -> Self:
        """Start a chain in every notable mode, and one at ``odd_point``, where another method found surprising mass."""
        notable = [peak.gaussian for peak in modes.peaks[: int(np.sum(modes.shares >= _NOTABLE_SHARE))]][:_MOST_CHAINS]
        guide = modes.guide if model.dim <= _DENSE_LIMIT else Gaussian(modes.guide.mean, modes.guide.sd)
        homes = notable if len(notable) > 1 else [guide]
        starts = [_start_near(homes[i % len(homes)], model, rng, budget) for i in range(max(_CHAINS, len(homes)))]
        if odd_point is not None and len(homes) < _CHAINS:
            starts[-1] = odd_point
        return cls(model, modes, guide, np.array(starts))

    def patience(self, goal: Goal) -> float:
        return 40_000 if goal.focus else 10_000

    def extend(self, reference: Run | None, goal: Goal, budget: ComputeBudget, rng: np.random.Generator) -> Run:
        """Run until the size is reached and every check passes, or until more draws would not help."""
        sampler, size = self, goal.effective_size
        reference = reference or (sampler := self._begun(size, rng, budget))._reference()
        most = min(max(_DRAWS_FOR_EACH_EFFECTIVE * size, 20_000), max(_MOST_CELLS / self.model.dim, 8000))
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
        return chains

    def _begun(self, size: float, rng: np.random.Generator, budget: ComputeBudget) -> Self:
        total = min(1.25 * size, _MOST_FIRST_DRAWS * _CHAINS)
        return replace(self, chains=tuple(self._run(self.starts, _FIRST_TUNE, total, rng, budget)))

    def _continued(self, total: float, rng: np.random.Generator, budget: ComputeBudget) -> Self:
        """nutpie cannot resume, so each chain goes on from its last draw after a short new warm-up."""
        more = self._run(np.array([chain.z[-1] for chain in self.chains]), _LATER_TUNE, total, rng, budget)
        return replace(self, chains=tuple(old.joined(new) for old, new in zip(self.chains, more, strict=True)))

    @cached_property
    def _pooled(self) -> Chain:
        return reduce(Chain.joined, self.chains)

    def _refitted(self, found: Diagnostics) -> Self:
        z, scale = self._pooled.z, self.guide.scale
        if scale.ndim == 1:
            # nutpie adapts a diagonal by itself, so only the correlations are worth learning.
            scale = np.diag(np.maximum(z.std(axis=0), 1e-6 * scale)) if self.model.dim <= _DENSE_LIMIT else scale
        guide = refitted(Gaussian(z.mean(axis=0), scale), z, np.ones(len(z)), found.effective_size)
        return replace(self, guide=guide)

    def _diverges(self) -> bool:
        """Whether divergences are too many to be strays.

        Chains that never enter a funnel's neck can diverge well under 1% of the time. So a tenth of
        that counts, and where the density is far higher than at any draw, every divergence does.
        """
        diverging = self._pooled.diverging
        return bool(diverging.sum() > (0 if self._has_neck() else max(2, DIVERGENCE_LIMIT / 10 * len(diverging))))

    def _has_neck(self) -> bool:
        """A Gaussian's mode is only half its dimension above its typical draw."""
        return bool(self.modes.summit > np.median(self._pooled.logp) + self.model.dim + 5)

    def _wants_smaller_steps(self) -> bool:
        """Smaller steps cure divergences on a sharp bend, but not frequent ones in a funnel."""
        hopeless = self._pooled.diverging.mean() > DIVERGENCE_LIMIT * (1 if self._has_neck() else 15)
        return self.target_accept == _ACCEPT and self._diverges() and not hopeless and not self._mode_failure()

    def _mode_failure(self) -> UnweighedMode | None:
        """Chains weigh modes rightly only by crossing between them often."""
        if len(self.modes.peaks) == 1:
            return None
        labels = [self.modes.nearest(chain.z) for chain in self.chains]
        n = sum(map(len, labels))
        for mode, share in enumerate(self.modes.shares):
            inside = [chain == mode for chain in labels]
            crossings = sum(int(np.sum(chain[1:] != chain[:-1])) for chain in inside)
            seen = sum(int(chain.sum()) for chain in inside) / n
            weight = min(max(share, seen), 1 - min(share, seen))
            # A light mode is seldom visited even by chains that mix perfectly.
            if weight > _NOTABLE_SHARE and crossings < min(_FEWEST_CROSSINGS, max(weight * n / 20, 1)):
                return UnweighedMode(len(self.modes.peaks), share, crossings)
        return None

    def _reference(self) -> Run:
        z, logp, diverging = self._pooled.z, self._pooled.logp, self._pooled.diverging
        source = Source(method="nuts", diverging=diverging, in_chain_order=True, log_density=logp)
        draws = self.model.to_draws(z, source=source, chains=[len(chain.z) for chain in self.chains])
        # The log density mixes slowest of all in funnels and heavy tails.
        checked = Draws({**draws, "the log density": logp}, chains=draws.chain_lengths, source=source)
        checked = checked.replace(coords=draws.coords, index_base=draws.index_base)
        diagnostics = diagnose(checked).with_modes(self.modes).noting(target_accept=self.target_accept)
        if self._diverges() and diverging.mean() <= DIVERGENCE_LIMIT:
            diagnostics = diagnostics.failing(Divergences(int(diverging.sum()), len(z)))
        if failure := self._mode_failure():
            diagnostics = diagnostics.failing(failure)
        return Run(draws=draws, method="nuts", diagnostics=diagnostics, unconstrained=z, sampler=self)


def _start_near(home: Gaussian, model: BaseModel, rng: np.random.Generator, budget: ComputeBudget) -> Array:
    """A point somewhat more dispersed than ``home``, drawn in until it has a density and a gradient."""
    noise = rng.uniform(-2, 2, (1, model.dim))
    probe = GuardedDensity(model, budget, far=True)
    points = (home.push(noise * 0.5**halvings) for halvings in range(30))
    return next((z[0] for z in points if np.isfinite(probe.logp_and_grad(z)[0][0])), home.mean)
