"""References from Pareto-smoothed importance sampling (Vehtari and others 2024), for nearly Gaussian modes.

Weights cannot show mass where no draw falls. So the sample is trusted only if it is so efficient, and its weights so
even, that the proposal plainly has the posterior's shape. Anything else is left to MCMC.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special

from vbdecide.core.compute_budget import ComputeBudget, OutOfTime
from vbdecide.core.draws import Source
from vbdecide.core.errors import InputError
from vbdecide.core.estimate import Estimate
from vbdecide.core.pareto import smooth_log_weights
from vbdecide.core.runtime import progress
from vbdecide.core.types import Array
from vbdecide.models.base import BaseModel
from vbdecide.numerics.guarded import GuardedDensity
from vbdecide.numerics.modes.peaks import Modes
from vbdecide.references.convergence import LEAST_SIZE
from vbdecide.references.diagnostics import diagnose
from vbdecide.references.failures import Declined, NotGaussian, TooManyParameters, UnevenWeights
from vbdecide.references.importance.proposal import Proposal, efficiency
from vbdecide.references.sampling import Closeness, Focus, Goal, Run
from vbdecide.references.start import Start

# Log weights with this sd leave half of the draws' worth, which adapting the proposal can still mend.
_LARGEST_MISFIT = 0.8
_TRIAL_DRAWS = 512
# A Gaussian posterior gives about 0.9.
_TRUSTED_EFFICIENCY = 0.65
_LARGEST_WEIGHT = 6.0
_FOCUS_DRAWS = 8192
# Rows this far below the mean log weight add nothing to any probability, but their values can overflow a loss.
_WEIGHTLESS = 30.0


def try_first(start: Start, goal: Goal, budget: ComputeBudget, rng: np.random.Generator) -> Run:
    """:func:`begin`, but declined as soon as a dozen draws, or then a trial, show that it would fail."""
    geometry = start.geometry(budget, rng)
    if not geometry.curvature.is_dense:
        raise Declined(TooManyParameters(start.model.dim))
    if geometry.misfit > _LARGEST_MISFIT:
        raise Declined(NotGaussian())
    if not (sampler := _after_trial(start, budget, rng)).is_even:
        raise Declined(UnevenWeights(sampler.batches[0].efficiency))
    return sampler.grown(goal, budget, rng).run(rng)


def begin(start: Start, goal: Goal, budget: ComputeBudget, rng: np.random.Generator) -> Run:
    """Draw from a Student t at every mode, adapted to its own weighted draws if it needs that."""
    return _after_trial(start, budget, rng).grown(goal, budget, rng).run(rng)


def _after_trial(start: Start, budget: ComputeBudget, rng: np.random.Generator) -> "ImportanceSampler":
    model, modes = start.model, start.found_modes(budget, rng)
    trial = Batch.draw(model, Proposal.around(modes), _TRIAL_DRAWS, rng, budget)
    if trial.efficiency and not trial.is_even:
        trial = Batch.draw(model, trial.proposal.adapted(trial.z, trial.log_ratios), _TRIAL_DRAWS, rng, budget)
    if not trial.efficiency:
        raise Declined(NotGaussian())
    return ImportanceSampler(model, modes, (trial,), trial.is_even)


@dataclass(frozen=True, eq=False)
class Batch:
    """Draws from one proposal, with the model's log density at each: NaN where it is undefined."""

    proposal: Proposal
    z: Array
    logp: Array

    @classmethod
    def draw(
        cls, model: BaseModel, proposal: Proposal, n: int, rng: np.random.Generator, budget: ComputeBudget
    ) -> Self:
        """``n`` draws, or :class:`OutOfTime`."""
        core, wide = proposal.sample(n, rng)
        near, far = GuardedDensity(model, budget, undefined=np.nan), GuardedDensity(model, budget, far=True)
        return cls(proposal, np.vstack([core, wide]), np.concatenate([near.logp(core), far.logp(wide)]))

    @cached_property
    def log_ratios(self) -> Array:
        """Log posterior minus log proposal."""
        return np.fmax(self.logp, -np.inf) - self.proposal.log_prob(self.z)

    @property
    def efficiency(self) -> float:
        """Effective draws for each draw."""
        return efficiency(self.log_ratios)

    @property
    def is_even(self) -> bool:
        """Whether the weights are even enough to be trusted."""
        if self.efficiency < _TRUSTED_EFFICIENCY:
            return False
        return bool(special.softmax(self.log_ratios).max() * len(self.z) < _LARGEST_WEIGHT)


@dataclass(frozen=True, eq=False)
class ImportanceSampler:
    """Batches of draws, weighted as one sample from the mixture of their proposals.

    The first batch's proposal covers the whole posterior; later ones may cover a part of it.
    """

    model: BaseModel
    modes: Modes
    batches: tuple[Batch, ...]
    is_even: bool

    @cached_property
    def z(self) -> Array:
        """Every draw so far."""
        return np.vstack([batch.z for batch in self.batches])

    @cached_property
    def logp(self) -> Array:
        """The log density at every draw."""
        return np.concatenate([batch.logp for batch in self.batches])

    @cached_property
    def log_ratios(self) -> Array:
        """Log posterior minus the log of the mixture of proposals, for every draw."""
        terms = [batch.proposal.log_prob(self.z) + math.log(len(batch.z) / len(self.z)) for batch in self.batches]
        return np.asarray(np.fmax(self.logp, -np.inf) - np.logaddexp.reduce(terms))

    def patience(self, run: Run, goal: Goal) -> float:
        return {Closeness.UNKNOWN: 40_000, Closeness.LIKELY: 10_000, Closeness.SURE: 0}[goal.closeness]

    def extend(self, run: Run, goal: Goal, budget: ComputeBudget, rng: np.random.Generator) -> Run:
        grown = self.grown(goal, budget, rng)
        return run if grown is self else grown.run(rng)

    def grown(self, goal: Goal, budget: ComputeBudget, rng: np.random.Generator) -> Self:
        """With draws enough for the goal, half of the new ones in its focus."""
        sampler, whole, size = self, self.batches[0], max(goal.effective_size, 1.1 * LEAST_SIZE)
        if goal.focus is not None and budget.left and (aimed := self._aimed(goal.focus, rng)):
            missing = size - efficiency(self.log_ratios) * len(self.z)
            sampler = sampler._with_more(aimed, max(missing / 2, size / 4), rng, budget)
        for _ in range(3):
            if (missing := size - efficiency(sampler.log_ratios) * len(sampler.z)) > 0:
                sampler = sampler._with_more(whole.proposal, 1.05 * missing / max(whole.efficiency, 0.05), rng, budget)
        return sampler

    def _with_more(self, proposal: Proposal, count: float, rng: np.random.Generator, budget: ComputeBudget) -> Self:
        """Add ``count`` draws of ``proposal``, or as many as time and memory allow."""
        total = min(max(math.ceil(count), 64), budget.most_draws(2 * self.model.dim) - len(self.z))
        pieces: list[Batch] = []
        with progress("Importance sampling", total, "draw") as bar:
            while (left := total - sum(len(piece.z) for piece in pieces)) > 0:
                try:
                    n = min(left, max(512, (total - left) // 4))
                    pieces.append(Batch.draw(self.model, proposal, n, rng, budget))
                except OutOfTime:
                    break
                bar.update(n)
        if not pieces:
            return self
        groups = {batch.proposal: [batch] for batch in self.batches}
        groups.setdefault(proposal, []).extend(pieces)
        batches = [
            Batch(source, np.vstack([b.z for b in group]), np.concatenate([b.logp for b in group]))
            for source, group in groups.items()
        ]
        return replace(self, batches=tuple(batches))

    def _aimed(self, focus: Focus, rng: np.random.Generator) -> Proposal | None:
        """A proposal for the marked region, or None if it cannot be found.

        The first proposal's core stands in for the posterior here, so aiming costs no density evaluations.
        """
        whole = self.batches[0].proposal
        aimed = None
        for _ in range(3):
            current = aimed or whole
            wider = replace(current, df=min(current.df, 4.0))
            z = np.vstack(wider.sample(min(_FOCUS_DRAWS, max(1024, 2**19 // self.model.dim)), rng))
            log_weights = whole.core.log_prob(z) - wider.log_prob(z)
            kept = self._representable(z) & (log_weights > -_WEIGHTLESS / 2)
            z, log_weights = z[kept], log_weights[kept]
            draws = self.model.to_draws(z, source=Source(independent=True), log_weights=log_weights)
            marked = np.asarray(focus(draws), dtype=bool)
            if marked.shape != (len(z),):
                raise InputError(f"focus gave shape {marked.shape} for {len(z)} draws; give one flag for each draw.")
            if marked.sum() < 5:
                break
            aimed = current.adapted(z[marked], log_weights[marked], widen_only=True)
        return aimed

    def _representable(self, z: Array) -> Array:
        """Whether each row's values are numbers of a size that can be squared."""
        with np.errstate(all="ignore"):
            values = self.model.constrain(z).values()
            return np.all([(np.abs(v.reshape(len(z), -1)) < 1e150).all(axis=1) for v in values], axis=0)

    def run(self, rng: np.random.Generator) -> Run:
        """The draws so far, in random order, with their diagnostics."""
        ratios, n, whole = self.log_ratios, len(self.z), self.batches[0]
        log_weights, khat = smooth_log_weights(ratios)
        least = min(-math.log(n) - _WEIGHTLESS, np.sort(log_weights)[-2])
        rows = rng.permutation(np.flatnonzero(log_weights >= least))
        source = Source(method="importance", independent=True, log_density=self.logp[rows])
        draws = self.model.to_draws(self.z[rows], source=source, log_weights=log_weights[rows])
        diagnostics = diagnose(draws, khat=khat).with_modes(self.modes).noting(efficiency=whole.efficiency)
        if not self.is_even:
            diagnostics = diagnostics.failing(UnevenWeights(whole.efficiency))
        log_evidence = float(special.logsumexp(ratios)) - math.log(n)
        margin = 1.96 * math.sqrt(max(1 / efficiency(ratios) - 1, 0) / n)
        return Run(
            draws=draws,
            method="importance",
            diagnostics=diagnostics.with_undefined(int(np.isnan(whole.logp).sum()), len(whole.z)),
            log_evidence=Estimate(log_evidence, log_evidence - margin, log_evidence + margin),
            unconstrained=self.z[rows],
            sampler=self,
        )
