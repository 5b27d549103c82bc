"""Draws that stand for the true posterior, and improve themselves towards a goal."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np

from vbdecide.approximators.approximation import Approximation
from vbdecide.core.compute_budget import ComputeBudget, OutOfTime
from vbdecide.core.draws import Draws
from vbdecide.core.errors import InputError, check_positive
from vbdecide.core.pareto import KHAT_LIMIT, smooth_log_weights
from vbdecide.core.types import Array, Seed
from vbdecide.core.weighted import kish_size
from vbdecide.models.base import BaseModel
from vbdecide.models.counting import counting
from vbdecide.references import exact, ladder, storage
from vbdecide.references.diagnostics import Diagnostics, diagnose, heavy_for_loss
from vbdecide.references.failures import Declined, NoReference, TimeRanOut, UnevenOwnWeights
from vbdecide.references.sampling import Focus, Goal, Run
from vbdecide.references.start import Start

USUAL_SIZE = 4000
_LARGEST_GROWTH = 6
_FEWEST_REWEIGHTED = 100


@dataclass(frozen=True, eq=False, kw_only=True)
class Reference(Run):
    """The posterior that an approximation is judged against.

    Attributes
    ----------
    draws
        The draws, weighted if they come from importance sampling.
    method
        ``"exact"``, ``"importance"``, ``"mcmc"``, ``"nuts"``, or ``"draws"`` for those that the user brought.
    diagnostics
        Whether the draws can be trusted.
    model
        The model, if known.
    log_evidence
        The log of the integral of the model's density, where the method gives it.
    skipped
        Why each cheaper method did not answer.
    unconstrained
        The draws on the model's unconstrained scale, shape (n, dim).
    density_calls
        The points at which the density or its gradient was computed, all searches included.
    harm_only
        The draws are the fit's own, reweighted. They can show harm, but never safety.
    """

    model: BaseModel | None = None
    skipped: tuple[str, ...] = ()
    density_calls: int = 0
    harm_only: bool = False
    untried: tuple[ladder.Rung, ...] = field(default=(), repr=False)
    start: Start | None = field(default=None, repr=False)

    @classmethod
    def from_draws(cls, draws: Any, variables: Iterable[str] | None = None) -> Self:
        """Diagnose draws from elsewhere.

        Parameters
        ----------
        draws
            :class:`vbdecide.Draws`, or anything that it takes as one chain.
        variables
            The variables or elements (``"theta[3]"``) that the decision uses. They are checked by
            themselves too, without the allowance for chance that the worst of many columns gets.

        Returns
        -------
        Reference
            The draws, with their diagnostics.
        """
        draws = (draws if isinstance(draws, Draws) else Draws(draws)).with_walkers_apart()
        return cls(draws=draws, method="draws", diagnostics=diagnose(draws, variables))

    @classmethod
    def from_distribution(cls, distribution: Approximation, budget: ComputeBudget, rng: np.random.Generator) -> Self:
        """Draws from a distribution that the user vouches for as the posterior."""
        return cls(**_fields_of(exact.DistributionSampler(distribution).draw(exact.USUAL_DRAWS, budget, rng)))

    @classmethod
    def reweighting(cls, draws: Draws) -> Self:
        """A fit's own draws, weighted by its own density ratios. Raises :class:`Declined` if that cannot serve."""
        if draws.source.log_ratios is None:
            raise Declined(NoReference())
        log_weights, khat = smooth_log_weights(draws.source.log_ratios)
        weighted = draws.replace(log_weights=log_weights, source=replace(draws.source, set_aside=()))
        size = kish_size(weighted.weights)
        if khat > KHAT_LIMIT or size < _FEWEST_REWEIGHTED:
            raise Declined(UnevenOwnWeights(khat, draws.n_draws, size))
        diagnostics = Diagnostics(effective_size=size).noting(khat=khat)
        return cls(draws=weighted, method="importance", diagnostics=diagnostics, harm_only=True)

    @property
    def can_extend(self) -> bool:
        """Whether :meth:`extend` has a way to draw more."""
        return self.sampler is not None or bool(self.untried)

    def extend(
        self, effective_size: float, *, rng: Seed = None, max_seconds: float | None = None, focus: Focus | None = None
    ) -> Self:
        """Draw more. Each method has a most that it will hold in memory, so check the size of the result.

        Parameters
        ----------
        effective_size
            The number of effective draws wanted in all.
        rng
            A seed or generator.
        max_seconds
            The time allowed.
        focus
            Marks, among any draws, those in the rare region that a decision depends on. Importance
            sampling puts extra draws there and weights them down to match.

        Returns
        -------
        Reference
            A new reference; this one stays as it is.
        """
        goal = Goal(check_positive("effective_size", effective_size), focus)
        if not self.can_extend:
            raise InputError("This reference has no model to draw from; build it with vb.reference(model).")
        return self._reaching(goal, ComputeBudget.after(max_seconds), np.random.default_rng(rng))

    def checked_for(self, draws: Draws, elements: list[str], gains: Array | None) -> Self:
        """The same reference, after the checks that depend on the decision.

        ``draws`` are its own draws under the names that the decision uses, and ``elements`` those that it
        reads. ``gains`` holds, for each draw, the difference in loss whose mean decides the verdict.
        """
        diagnostics = self.diagnostics
        if self.method == "draws" and self.sampler is None:
            diagnostics = diagnose(draws, elements)
        elif gains is not None and not diagnostics.faults and (failure := heavy_for_loss(draws, gains)):
            diagnostics = diagnostics.failing(failure)
        return replace(self, diagnostics=diagnostics)

    def improved(self, goal: Goal, budget: ComputeBudget, rng: np.random.Generator) -> Self | None:
        """One step towards the goal, or past this reference's failures; None if no step would help."""
        diagnostics, size = self.diagnostics, self.diagnostics.effective_size
        if not diagnostics.curable:
            return self._reaching(Goal(), budget, rng) if self.untried else None
        wanted = 2 * size if diagnostics.faults else goal.effective_size
        if np.isinf(wanted):
            # Among few draws, those from a light, distant mode look like the start of a heavy tail.
            if diagnostics.values.get("modes", 1) == 1 or size >= 2 * USUAL_SIZE:
                return None
            wanted = _LARGEST_GROWTH * size
        width = 2 * sum(values[0].size for values in self.draws.values())
        most = budget.most_draws(width, self.sampler.patience(self, goal) if self.sampler else np.inf)
        hopeless = size >= USUAL_SIZE and wanted > 30 * most and goal.focus is None
        if not self.can_extend or size >= 0.8 * most or hopeless:
            return None
        return self._reaching(replace(goal, effective_size=min(wanted, _LARGEST_GROWTH * size, most)), budget, rng)

    def _reaching(self, goal: Goal, budget: ComputeBudget, rng: np.random.Generator) -> Self:
        """Go on with this method while it can succeed, and then with the next on the ladder."""
        if goal.effective_size <= self.diagnostics.effective_size and not self.diagnostics.faults and not goal.focus:
            return self
        run: Run = self
        untried, skipped = self.untried, list(self.skipped)
        with counting() as tally:
            try:
                if run.sampler is not None and run.diagnostics.curable:
                    run = run.sampler.extend(run, goal, budget, rng)
                while untried and self.start and (run.sampler is None or not run.diagnostics.curable):
                    try:
                        fresh = untried[0](self.start, goal, budget, rng)
                        skipped += run.diagnostics.failures[:1] if run.sampler else []
                        run = fresh
                    except Declined as declined:
                        if run.sampler is None and len(untried) == 1:
                            raise InputError(f"{declined} Use method='auto'.") from None
                        skipped.append(str(declined))
                    untried = untried[1:]
            except OutOfTime:
                pass
        diagnostics = run.diagnostics
        if diagnostics.faults and not budget.left and TimeRanOut() not in diagnostics.faults:
            run = replace(run, diagnostics=diagnostics.failing(TimeRanOut()))
        calls = self.density_calls + tally.calls
        return replace(self, **_fields_of(run), untried=untried, skipped=tuple(skipped), density_calls=calls)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the draws and diagnostics to one NumPy ``.npz`` file, which holds no code.

        Parameters
        ----------
        path
            The file, which is named exactly so.
        """
        storage.save(storage.Stored(self, self.skipped, self.density_calls), self.model, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str], model: BaseModel | None = None) -> Self:
        """Read what :meth:`save` wrote.

        Parameters
        ----------
        path
            The file.
        model
            The model that it was drawn from. With it, the reference can be extended.

        Returns
        -------
        Reference
            The reference as it was saved.
        """
        run, skipped, calls = storage.load(path, model)
        loaded = cls(**_fields_of(run), model=model, skipped=skipped, density_calls=calls)
        if model is None or run.method == "draws":
            return loaded
        # A file keeps no sampler, so extending it starts the method again, from its draws.
        start = Start.of(model, run.draws, np.random.default_rng(0))
        return replace(loaded, start=start, untried=ladder.rungs(run.method, model))

    def __repr__(self) -> str:
        state = " ".join(self.diagnostics.failures) or "No check failed."
        size = f"{self.draws.n_draws:,} draws worth {self.diagnostics.effective_size:,.0f}"
        return f"Reference({self.method}, {size}. {state})"


def _fields_of(run: Run) -> dict[str, Any]:
    return {each.name: getattr(run, each.name) for each in fields(Run)}


def build_reference(
    model: BaseModel,
    method: str = "auto",
    *,
    rng: Seed = None,
    budget: ComputeBudget | None = None,
    effective_size: float = 0,
    start: Approximation | Draws | None = None,
) -> Reference:
    """Draws from the model's posterior, by the named method or the cheapest that can be trusted.

    ``start`` is a fit of the same model. It tells the methods where to begin, and does not narrow their search.
    By default only as much is drawn as the method's checks need.
    """
    rungs, rng = ladder.rungs(method, model), np.random.default_rng(rng)
    origin = Start.of(model, start, rng)
    # A method that the user named gives its own result, failures and all. A verdict may then go on from it.
    first, later = (rungs, ()) if method == "auto" else (rungs[:1], rungs[1:])
    empty = Reference(**_fields_of(ladder.placeholder(origin, rng)), model=model, untried=first, start=origin)
    result = empty._reaching(Goal(effective_size), budget or ComputeBudget(), rng)
    return replace(result, untried=result.untried + later)
