"""References from the sampler of a model that keeps its density to itself, as a CmdStan program does."""

from dataclasses import dataclass

import numpy as np

from vbdecide.core.compute_budget import ComputeBudget
from vbdecide.references.diagnostics import diagnose
from vbdecide.references.sampling import Closeness, Goal, Run
from vbdecide.references.start import Start

_FIRST_DRAWS, _MOST_DRAWS = 4000, 40_000


def begin(start: Start, goal: Goal, budget: ComputeBudget, rng: np.random.Generator) -> Run:
    """One run of the model's own sampler."""
    return ExternalSampler(start).draw(max(_FIRST_DRAWS, 2 * goal.effective_size), budget, rng)


@dataclass(frozen=True, eq=False)
class ExternalSampler:
    """It cannot resume, so each extension is a longer run."""

    start: Start

    def draw(self, count: float, budget: ComputeBudget, rng: np.random.Generator) -> Run:
        """A new run of ``count`` draws."""
        budget.check()
        draws = self.start.model.sample_posterior(self.start.fit_draws, int(count), rng, budget)
        return Run(draws=draws, method="nuts", diagnostics=diagnose(draws), sampler=self)

    def extend(self, run: Run, goal: Goal, budget: ComputeBudget, rng: np.random.Generator) -> Run:
        growth = max(1.2 * goal.effective_size / run.diagnostics.effective_size, 2)
        return self.draw(growth * run.draws.n_draws, budget, rng)

    def patience(self, run: Run, goal: Goal) -> float:
        return (
            0 if goal.closeness is Closeness.SURE else _MOST_DRAWS * run.diagnostics.effective_size / run.draws.n_draws
        )
