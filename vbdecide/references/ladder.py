"""Climb from cheap references to dear ones: exact, then importance sampling, then NUTS."""

from dataclasses import dataclass, field, replace

import numpy as np

from vbdecide.approximators.approximation import Approximation
from vbdecide.core.compute_budget import ComputeBudget, OutOfTime
from vbdecide.core.draws import Source
from vbdecide.core.errors import InputError, check_positive, unknown
from vbdecide.core.types import Array, Seed
from vbdecide.distributions.densities import Gaussian
from vbdecide.models.base import BaseModel
from vbdecide.references import quadrature
from vbdecide.references.convergence import LEAST_SIZE
from vbdecide.references.diagnostics import Diagnostics
from vbdecide.references.exact import ExactSampler
from vbdecide.references.importance.adaptation import MOST_REFINED_DIMENSIONS, adapt, first_proposal
from vbdecide.references.importance.sampler import ImportanceSampler
from vbdecide.references.mcmc.nuts import NutsSampler
from vbdecide.references.modes import find_modes
from vbdecide.references.reference import Focus, Method, Reference
from vbdecide.references.survey import Survey

METHODS = ("auto", "exact", "importance", "nuts")
USUAL_SIZE = 4000
# Below this the weights are too uneven for k-hat to be believed, and NUTS is hardly dearer.
_TRUSTED_EFFICIENCY = 0.2
_OUT_OF_TIME = "The time ran out before the reference could be trusted; a larger max_seconds would settle it."


def build_reference(
    model: BaseModel,
    method: str = "auto",
    *,
    rng: Seed = None,
    max_seconds: float | None = None,
    effective_size: float | None = None,
    start: Approximation | None = None,
) -> Reference:
    """Draws from the model's true posterior, by the cheapest method that can be trusted.

    Parameters
    ----------
    model
        The posterior.
    method
        ``"exact"``, ``"importance"`` or ``"nuts"``; ``"auto"`` tries them in that order.
    max_seconds
        A budget. When it runs out, the result is what has been drawn, with its failures.
    effective_size
        The number of effective draws to aim at; 4,000 by default.
    start
        A fit of the same model. It tells the search for modes where to begin, and does not narrow it.
    """
    if not isinstance(model, BaseModel):
        raise InputError(f"A reference needs a model, but got {type(model).__name__}; wrap a density in vb.Model.")
    if method not in METHODS:
        raise unknown("reference method", method, METHODS)
    size = USUAL_SIZE if effective_size is None else check_positive("effective_size", effective_size)
    rng = np.random.default_rng(rng)
    hint = None if start is None or start.density is None else start.density.sample(64, rng)
    if hint is not None and hint.shape[1] != model.dim:
        raise InputError(f"start has {hint.shape[1]} parameters and the model {model.dim}; pass a fit of this model.")
    return _Climb(model, method, max(size, 1.25 * LEAST_SIZE), rng, ComputeBudget.after(max_seconds), hint).reference()


def next_rung(
    reference: Reference, why: str, *, rng: Seed = None, max_seconds: float | None = None
) -> Reference | None:
    """What replaces an importance sample that failed, noting ``why``: one from a better proposal, or else NUTS.

    None if there is no dearer method.
    """
    if reference.method != "importance" or reference.model is None:
        return None
    size = float(np.clip(reference.diagnostics.effective_size, 1000, USUAL_SIZE))
    climb = _Climb(reference.model, "nuts", size, np.random.default_rng(rng), ComputeBudget.after(max_seconds))
    if isinstance(reference.sampler, ImportanceSampler):
        if not reference.sampler.survey.complete:
            return None
        climb.method, climb.found, climb.failed = "auto", reference.sampler.survey, reference.sampler
    result = climb.reference()
    noted = reference.skipped if result.method == "importance" else (*reference.skipped, why)
    return replace(result, skipped=noted)


@dataclass(frozen=True, eq=False)
class Rebuilder:
    """Extends a reference that has no sampler to go on from, by starting again."""

    model: BaseModel
    method: str

    def extend(
        self, reference: Reference, size: float, rng: np.random.Generator, budget: ComputeBudget, focus: Focus | None
    ) -> Reference:
        """A fresh reference, unless it turns out worse than the one in hand."""
        old = reference.diagnostics
        if size <= old.effective_size and not old.failures and (focus is None or self.method != "importance"):
            return reference
        fresh = _Climb(self.model, self.method, max(size, old.effective_size), rng, budget).reference()
        if focus is not None and isinstance(fresh.sampler, ImportanceSampler):
            fresh = replace(fresh.sampler.extend(fresh, size, rng, budget, focus), skipped=fresh.skipped)
        return fresh if budget.left or fresh.diagnostics.effective_size > old.effective_size else reference


@dataclass
class _Climb:
    """One ascent of the ladder, and what it has learned on the way."""

    model: BaseModel
    method: str
    size: float
    rng: np.random.Generator
    budget: ComputeBudget
    hint: Array | None = None
    skipped: list[str] = field(default_factory=list)
    found: Survey | None = None
    odd_point: Array | None = None
    failed: ImportanceSampler | None = None
    rejected: Reference | None = None
    rung: Method = "importance"

    @property
    def survey(self) -> Survey:
        """The modes, searched for once and only if needed."""
        self.found = self.found or find_modes(self.model, self.hint, self.rng, self.budget)
        return self.found

    def reference(self) -> Reference:
        """The first rung's answer that stands."""
        try:
            result = self._exact() or self._importance() or self._nuts()
        except OutOfTime:
            result = replace(self.rejected or self._placeholder(), sampler=Rebuilder(self.model, self.method))
            diagnostics = replace(result.diagnostics, failures=(_OUT_OF_TIME,), curable=True)
            return replace(result, diagnostics=diagnostics, skipped=tuple(self.skipped))
        if result.diagnostics.failures and result.diagnostics.curable and not self.budget.left:
            result = replace(result, diagnostics=result.diagnostics.failing(_OUT_OF_TIME, curable=True))
        return replace(result, skipped=tuple(self.skipped))

    def _exact(self) -> Reference | None:
        if self.method not in ("auto", "exact") or self.failed is not None:
            return None
        self.rung = "exact" if self.method == "exact" else self.rung
        try:
            if (posterior := self.model.exact_posterior()) is None:
                if self.model.dim > quadrature.MOST_DIMENSIONS:
                    raise quadrature.Declined(f"{self.model.dim} parameters are too many")
                posterior = quadrature.integrate(self.model, self.survey, self.rng, self.budget)
        except quadrature.Declined as reason:
            sentence = f"No exact reference: the model has no closed form, and for quadrature {reason}"
            if self.method == "exact":
                raise InputError(f"{sentence}; use method='auto'.") from None
            self.skipped.append(f"{sentence}.")
            return None
        return ExactSampler(self.model, posterior).draw(self.size, self.rng)

    def _importance(self) -> Reference | None:
        if self.method not in ("auto", "importance"):
            return None
        if self.failed is not None:
            return self._refined(self.failed)
        survey = self.survey
        if not (survey.peaks[0].settled or self.method == "importance" or self.model.dim <= MOST_REFINED_DIMENSIONS):
            self.skipped.append("No importance sampling: the density rises without end, as in the neck of a funnel.")
            return None
        trial = adapt(self.model, first_proposal(survey), self.rng, self.budget)
        sampler = ImportanceSampler(self.model, survey, (trial,))
        return self._weighted(sampler) or self._refined(sampler)

    def _refined(self, sampler: ImportanceSampler) -> Reference | None:
        """Importance sampling again, with more parts to its proposal while there is hope in that."""
        while refined := sampler.refined(self.rng, self.budget):
            sampler = refined
            if result := self._weighted(sampler):
                return result
            if not self._is_efficient(sampler):
                break
        trial = sampler.batches[0]
        if self.method == "importance":
            return self.rejected or sampler.extend(None, self.size, self.rng, self.budget, None)
        if self.rejected is not None:
            self.skipped.append(f"Importance sampling failed. {self.rejected.diagnostics.failures[0].split(';')[0]}.")
        elif not self._is_efficient(sampler):
            self.skipped.append(
                f"Importance sampling was too inefficient to trust: {len(trial.z):,} draws from its best "
                f"proposal were worth {trial.efficiency * len(trial.z):,.0f}."
            )
        if trial.efficiency:
            self.odd_point = trial.z[np.argmax(trial.log_ratios)]
        return None

    def _is_efficient(self, sampler: ImportanceSampler) -> bool:
        # NUTS cannot weigh separate modes at all, and cannot work on a density with jumps.
        last_hope = np.sum(self.survey.shares > 1e-3) > 1 or not self.model.differentiable
        return sampler.batches[0].efficiency >= _TRUSTED_EFFICIENCY / (10 if last_hope else 1)

    def _weighted(self, sampler: ImportanceSampler) -> Reference | None:
        """The sampler's reference, unless another proposal or method might do better."""
        if not self._is_efficient(sampler):
            return None
        result = sampler.extend(None, self.size, self.rng, self.budget, None)
        found = result.diagnostics
        if not found.failures or not self.survey.complete or (found.curable and not self.budget.left):
            return result
        self.rejected = result
        return None

    def _nuts(self) -> Reference:
        self.rung = "nuts"
        sampler = NutsSampler.dispersed(self.model, self.survey, self.rng, self.budget, self.odd_point)
        return sampler.extend(None, self.size, self.rng, self.budget, None)

    def _placeholder(self) -> Reference:
        """Draws from the best guess so far. They are worth nothing, and are there so that a report can be made."""
        if self.found is not None:
            z = self.found.guide.sample(256, self.rng)
        elif self.hint is not None:
            z = self.hint
        else:
            z = Gaussian(self.model.initial_point(), np.ones(self.model.dim)).sample(256, self.rng)
        draws = self.model.to_draws(z, source=Source(method="guess", independent=True))
        return Reference(draws=draws, method=self.rung, diagnostics=Diagnostics(), model=self.model, unconstrained=z)
