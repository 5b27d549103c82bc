"""Fit an importance proposal to a density: first one part for each mode, then more parts where it bends."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from vbdecide.core.compute_budget import ComputeBudget
from vbdecide.core.types import Array
from vbdecide.distributions.densities import Gaussian
from vbdecide.models.base import BaseModel
from vbdecide.numerics.guarded import GuardedDensity
from vbdecide.numerics.mode_set import Modes
from vbdecide.references.importance.proposal import Proposal, efficiency

_PILOT_DRAWS = 512
_ADAPTATIONS = 10
_GOOD_EFFICIENCY = 0.6
_HOPELESS_EFFICIENCY, _REFINED_EFFICIENCY = 0.02, 0.45
_FEWEST_REFINEMENTS, _REFINEMENTS = 8, 16
_POOLED_BATCHES = 4
MOST_REFINED_DIMENSIONS = 30


@dataclass(frozen=True, eq=False)
class Batch:
    """Draws from one proposal, with the model's log density at each."""

    proposal: Proposal
    z: Array
    logp: Array

    @classmethod
    def draw(
        cls, model: BaseModel, proposal: Proposal, n: int, rng: np.random.Generator, budget: ComputeBudget
    ) -> Self:
        """``n`` draws, or :class:`OutOfTime`."""
        core, wide = proposal.sample(n, rng)
        logp = GuardedDensity(model, budget).logp(core), GuardedDensity(model, budget, far=True).logp(wide)
        return cls(proposal, np.vstack([core, wide]), np.concatenate(logp))

    @cached_property
    def log_ratios(self) -> Array:
        """Log posterior minus log proposal."""
        return self.logp - self.proposal.log_prob(self.z)

    @property
    def efficiency(self) -> float:
        """Effective draws for each draw."""
        return efficiency(self.log_ratios)


def first_proposal(modes: Modes) -> Proposal:
    """A part for each mode, and one for the bulk if that is not around the heaviest mode."""
    parts, shares = [peak.gaussian for peak in modes.peaks], modes.shares
    bulk = modes.guide
    if bulk is parts[0]:
        return Proposal.around(parts, shares)
    if bulk.dim > MOST_REFINED_DIMENSIONS:
        return Proposal.around(parts if modes.peaks[0].settled else [bulk], shares)
    # Adaptation keeps a diagonal scale diagonal.
    bulk = Gaussian(bulk.mean, np.diag(bulk.scale)) if bulk.scale.ndim == 1 else bulk
    if not modes.peaks[0].settled:
        return Proposal.around([bulk], shares)
    return Proposal.around([bulk, *parts], np.append(1.0, shares))


def adapt(model: BaseModel, proposal: Proposal, rng: np.random.Generator, budget: ComputeBudget) -> Batch:
    """Improve a proposal while that pays; gives the best one with its trial draws."""
    best = latest = Batch.draw(model, proposal, _PILOT_DRAWS, rng, budget)
    stalled = 0
    for _ in range(_ADAPTATIONS):
        # With many parameters, a handful of effective draws cannot show which way to move.
        hopeless = latest.efficiency * len(latest.z) <= max(model.dim - 20, 0) / 8
        if best.efficiency > _GOOD_EFFICIENCY or stalled == 3 or hopeless:
            break
        proposal = latest.proposal.adapted(latest.z, latest.log_ratios)
        latest = Batch.draw(model, proposal, 2048 if model.dim < 20 else 4096, rng, budget)
        # A small trial overstates a low efficiency, so the first one never wins on that alone.
        first = len(best.z) == _PILOT_DRAWS and best.efficiency < 0.3
        stalled = 0 if latest.efficiency > 1.15 * best.efficiency else stalled + 1
        best = latest if first or latest.efficiency > best.efficiency else best
    return best


def grow_proposal(model: BaseModel, trial: Batch, rng: np.random.Generator, budget: ComputeBudget) -> Batch | None:
    """A trial of a proposal with more parts, which can follow a skew, a curve or a changing width.

    None if there are too many parameters for that. A draw costs one density and no gradient, so all
    of this is cheaper than the warm-up of NUTS.
    """
    if model.dim > MOST_REFINED_DIMENSIONS or not trial.efficiency:
        return None
    batches = [trial]
    for count in range(1, _REFINEMENTS + 1):
        pool = batches[-_POOLED_BATCHES:]
        z = np.vstack([batch.z for batch in pool])
        log_ratios = np.concatenate([batch.logp for batch in pool]) - mixed_log_prob(pool, z)
        proposal = batches[-1].proposal.grown(z, log_ratios)
        batches.append(Batch.draw(model, proposal, 2048 if model.dim < 10 else 4096, rng, budget))
        if count >= _FEWEST_REFINEMENTS and batches[-1].efficiency > _REFINED_EFFICIENCY:
            break
        if count >= _REFINEMENTS / 2 and max(batch.efficiency for batch in batches) < _HOPELESS_EFFICIENCY:
            break
    return batches[-1]


def mixed_log_prob(batches: Sequence[Batch], z: Array) -> Array:
    """The log density of the batches' proposals, mixed in proportion to their draws."""
    total = sum(len(batch.z) for batch in batches)
    return np.logaddexp.reduce([batch.proposal.log_prob(z) + math.log(len(batch.z) / total) for batch in batches])
