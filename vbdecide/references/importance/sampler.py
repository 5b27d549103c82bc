"""References from Pareto-smoothed importance sampling, with extra draws where a decision needs them."""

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
from vbdecide.core.pareto import KHAT_LIMIT, smooth_log_weights
from vbdecide.core.runtime import progress
from vbdecide.core.types import Array
from vbdecide.distributions.densities import Gaussian
from vbdecide.models.base import BaseModel
from vbdecide.numerics.guarded import GuardedDensity
from vbdecide.numerics.mode_set import Modes
from vbdecide.numerics.modes import find_modes
from vbdecide.references.diagnostics import Diagnostics, diagnose
from vbdecide.references.failures import MissedMass, PoorProposal, TimeRanOut
from vbdecide.references.importance.adaptation import Batch, adapt, first_proposal, grow_proposal, mixed_log_prob
from vbdecide.references.importance.frontier import missed_mass
from vbdecide.references.importance.proposal import Proposal, efficiency
from vbdecide.references.importance.slices import Slicer
from vbdecide.references.sampling import Focus, Goal, Run

_LEAST_EFFICIENCY = 0.02
_MOST_DRAWS = 2**20
_MOST_CELLS = 2**24
_PATCHES = 2
_MOST_REFINEMENTS = 2
_FOCUS_DRAWS = 8192
# Rows this far below the mean log weight add nothing to any probability, but their values can overflow a loss.
_WEIGHTLESS = 30.0
# The log of the weight, against the mean, that a mode may have.
_UNREACHED = math.log(200)
# If no weight is this many times the mean, there is no rising edge for walkers to follow.
_EVEN_WEIGHT = 4.0
# Missed mass may be this much over the root of the effective size: 0.3% at 1,000 effective draws.
_MISSED_ERRORS = 0.1


def start(model: BaseModel, hint: Array | None, goal: Goal, budget: ComputeBudget, rng: np.random.Generator) -> Run:
    """Importance sampling, with more parts to its proposal while there is hope in that."""
    modes = find_modes(model, hint, rng, budget)
    # NUTS cannot weigh separate modes at all, and cannot work on a density with jumps.
    least = _LEAST_EFFICIENCY if np.sum(modes.shares > 1e-3) > 1 or not model.differentiable else 0.2
    sampler = ImportanceSampler(model, modes, (adapt(model, first_proposal(modes), rng, budget),))
    run = None
    while True:
        trial = sampler.batches[0]
        if trial.efficiency >= least:
            run = sampler.extend(None, goal, budget, rng)
            if not run.diagnostics.faults or not modes.complete or not budget.left:
                return run
        elif sampler.refinements:
            break
        if (refined := sampler.refined(rng, budget)) is None:
            break
        sampler = refined
    run = run or sampler.reference(rng, budget)
    failure = PoorProposal(len(trial.z), trial.efficiency * len(trial.z))
    return replace(run, diagnostics=run.diagnostics.failing(failure)) if run.diagnostics.curable else run


@dataclass(frozen=True, eq=False)
class ImportanceSampler:
    """Batches of draws, weighted as one sample from the mixture of their proposals.

    The first batch's proposal covers the whole posterior; later ones may cover a part of it.
    """

    model: BaseModel
    modes: Modes
    batches: tuple[Batch, ...]
    refinements: int = 0

    @cached_property
    def z(self) -> Array:
        """Every draw so far."""
        return np.vstack([batch.z for batch in self.batches])

    @cached_property
    def log_ratios(self) -> Array:
        """Log posterior minus the log of the mixture of proposals, for every draw."""
        return np.concatenate([batch.logp for batch in self.batches]) - self._log_proposal(self.z)

    def _log_proposal(self, z: Array) -> Array:
        return mixed_log_prob(self.batches, z)

    def refined(self, rng: np.random.Generator, budget: ComputeBudget) -> Self | None:
        """A fresh start from a proposal with more parts; None if that has been tried enough or cannot be done."""
        if self.refinements == _MOST_REFINEMENTS or not (
            trial := grow_proposal(self.model, self.batches[0], rng, budget)
        ):
            return None
        sampler = replace(self, batches=(trial,), refinements=self.refinements + 1)
        if trial.efficiency < _LEAST_EFFICIENCY or not (found := list(sampler._slicer(budget).uncovered(rng))):
            return sampler
        return replace(sampler, batches=(Batch.draw(self.model, trial.proposal.joined(found), 2048, rng, budget),))

    @cached_property
    def _log_evidence(self) -> float:
        return float(special.logsumexp(self.log_ratios)) - math.log(len(self.z))

    @cached_property
    def _unreached(self) -> list[Gaussian]:
        """The modes that the proposals all but miss."""
        peaks = self.modes.peaks
        reach = self._log_proposal(np.array([peak.gaussian.mean for peak in peaks])) + self._log_evidence + _UNREACHED
        return [peak.gaussian for peak, most in zip(peaks, reach, strict=True) if peak.logp > most or not peak.settled]

    def _slicer(self, budget: ComputeBudget) -> Slicer:
        parts = self.batches[0].proposal.parts[: None if self.refinements else 1]
        probe, weights = GuardedDensity(self.model, budget, far=True), special.softmax(self.log_ratios)
        return Slicer(probe, self._log_proposal, self.z, self.log_ratios, weights, self._unreached, parts)

    def patience(self, goal: Goal) -> float:
        return 40_000

    def extend(self, reference: Run | None, goal: Goal, budget: ComputeBudget, rng: np.random.Generator) -> Run:
        """Draw until the effective size is reached, then mend the weights' tail if it is too heavy."""
        size, focus = goal.effective_size, goal.focus
        sampler, whole = self, self.batches[0].proposal
        if focus is not None and budget.left and (aimed := self._aimed(focus, rng)):
            missing = size - efficiency(self.log_ratios) * len(self.z)
            sampler = sampler._with_more(aimed, max(missing / 2, size / 4), rng, budget)
        rate = max(self.batches[0].efficiency, _LEAST_EFFICIENCY)
        for _ in range(3):
            if (missing := size - efficiency(sampler.log_ratios) * len(sampler.z)) > 0:
                sampler = sampler._with_more(whole, 1.05 * missing / rate, rng, budget)
        for _ in range(_PATCHES):
            ratios = sampler.log_ratios
            if smooth_log_weights(ratios)[1] <= KHAT_LIMIT:
                break
            heavy = np.argsort(ratios)[-int(np.sqrt(len(ratios))) :]
            patch = whole.adapted(sampler.z[heavy], ratios[heavy], widen_only=True)
            sampler = sampler._with_more(patch, len(ratios) / 2, rng, budget)
        if reference is None:
            return sampler.reference(rng, budget)
        if sampler is self and not (reference.diagnostics.failures and budget.left):
            return reference
        extended = sampler.reference(rng, budget)
        # More draws that there was no time to check are worth less than fewer that passed.
        return reference if extended.diagnostics.failures and not budget.left else extended

    def _with_more(self, proposal: Proposal, count: float, rng: np.random.Generator, budget: ComputeBudget) -> Self:
        """Add ``count`` draws of ``proposal``, or as many as time and memory allow."""
        room = min(_MOST_DRAWS, _MOST_CELLS // self.model.dim) - len(self.z)
        total = min(max(math.ceil(count), 64), room)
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

    def reference(self, rng: np.random.Generator, budget: ComputeBudget) -> Run:
        """The draws so far, in random order, with their diagnostics."""
        ratios, n = self.log_ratios, len(self.z)
        log_weights, khat = smooth_log_weights(ratios)
        least = min(-math.log(n) - _WEIGHTLESS, np.sort(log_weights)[-2])
        rows = rng.permutation(np.flatnonzero(log_weights >= least))
        z = self.z[rows]
        source = Source(method="importance", independent=True)
        draws = self.model.to_draws(z, source=source, log_weights=log_weights[rows])
        diagnostics = diagnose(draws, khat=khat)
        diagnostics = diagnostics.with_modes(self.modes).noting(efficiency=self.batches[0].efficiency)

        log_evidence = self._log_evidence
        margin = 1.96 * math.sqrt(max(1 / efficiency(ratios) - 1, 0) / n)
        if diagnostics.curable:
            diagnostics = self._with_missed_mass(diagnostics, np.exp(log_weights), rng, budget)
        return Run(
            draws=draws,
            method="importance",
            diagnostics=diagnostics,
            log_evidence=Estimate(log_evidence, log_evidence - margin, log_evidence + margin),
            unconstrained=z,
            sampler=self,
        )

    def _with_missed_mass(
        self, diagnostics: Diagnostics, weights: Array, rng: np.random.Generator, budget: ComputeBudget
    ) -> Diagnostics:
        """Fail the sample if the mass that it leaves out is not small beside its Monte Carlo error."""
        whole = self.batches[0]
        # A proposal of many parts fits its own draws so well that even weights prove little.
        ridged = self._unreached or self.refinements
        if not ridged and special.softmax(whole.log_ratios).max() * len(whole.z) < _EVEN_WEIGHT:
            return diagnostics
        limit = _MISSED_ERRORS / math.sqrt(diagnostics.effective_size)
        sample = GuardedDensity(self.model, budget, far=True), self._log_proposal, self.z, self.log_ratios, weights
        try:
            in_tails = missed_mass(*sample, 20 * limit, whole.proposal.parts, rng)
            on_ridges = self._slicer(budget).missed_mass(limit, rng) if ridged and in_tails <= limit else 0.0
        except OutOfTime:
            return diagnostics.failing(TimeRanOut())
        if in_tails > limit or not on_ridges <= limit:
            diagnostics = diagnostics.failing(MissedMass())
        return diagnostics.noting(missed_mass=max(in_tails, on_ridges))
