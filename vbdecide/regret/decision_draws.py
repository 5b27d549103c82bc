"""A decision laid over one set of draws."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from vbdecide.core.batches import batches
from vbdecide.core.draws import Draws
from vbdecide.core.sample import Sample
from vbdecide.core.types import Array
from vbdecide.core.weighted import kish_size, representative_rows
from vbdecide.decisions.decision import Decision
from vbdecide.decisions.integrated import integrable_outcomes, integrated_problems
from vbdecide.decisions.problem import DecisionProblem
from vbdecide.decisions.quantities.generators import StratifiedGenerator
from vbdecide.decisions.quantities.rowwise import require_rowwise
from vbdecide.decisions.quantities.view import Columns, View, column_values
from vbdecide.distributions.outcomes import Outcomes

_FEWEST_REPEATS = 8
_PILOT = 64
# A smaller simulation, for solving the decision many times over.
_FEW_DRAWS, _FEW_REPEATS = 1024, 128
# Units are worked on in batches of about this many numbers, which stay in the processor's cache.
_BATCH = 2**17


@dataclass(frozen=True)
class Simulation:
    """How outcomes are simulated. Both sides get the same, and so the same random numbers row by row.

    If ``exact``, the outcome is integrated out on any draws that allow it, and simulated on others only.
    """

    draws: int
    repeats: int
    seed: int
    exact: bool = False

    @classmethod
    def plan(cls, decision: Decision, draws: Draws, outcomes: int, seed: int) -> Self | None:
        """About ``outcomes`` simulated numbers for each side; None for a decision about parameters."""
        if decision.predictive is None:
            return None
        rows = representative_rows(np.arange(draws.n_draws), draws.weights, _PILOT)
        known = integrable_outcomes(decision, View(draws, rows=rows))
        if known is not None and _agree(known, integrable_outcomes(decision, View(draws, rows=rows[::-1]))):
            repeats = int(outcomes / np.sqrt(known.mean[0].size)) // draws.n_draws
            return cls(draws.n_draws, max(_FEWEST_REPEATS, repeats), seed, exact=True)
        pilot = decision.simulate(View(draws, rows=rows), _PILOT, seed, shared=True)
        budget = int(outcomes / np.sqrt(pilot[0].size))
        # The less the parameters matter beside the noise, the more outcomes each draw needs.
        repeats = max(128, 8 / np.sqrt(_share_of_parameters(pilot, _PILOT).min() + 1e-12))
        count = min(draws.n_draws, max(4096, int(outcomes / repeats)))
        return cls(count, max(_FEWEST_REPEATS, budget // count), seed)


@dataclass(frozen=True, eq=False)
class DecisionDraws:
    """The approximation's or the reference's view of a decision.

    Attributes
    ----------
    columns
        The elements of the draws that the quantity depends on.
    sample
        The quantity, with one row for each draw or for each simulated outcome.
    problems
        One for each unit.
    repeats, parameter_draws
        Rows for each draw, and the effective number of draws.
    outcomes
        The distribution of a future outcome given each draw, where that is integrated out.
    """

    decision: Decision
    simulation: Simulation | None
    draws: Draws
    columns: Columns
    sample: Sample
    problems: list[DecisionProblem]
    repeats: int
    parameter_draws: float
    outcomes: Outcomes | None = None

    @classmethod
    def of(cls, decision: Decision, draws: Draws, simulation: Simulation | None) -> Self:
        """Compute the quantity, simulating outcomes if the decision is predictive."""
        if simulation is None:
            view = View(draws)
            sample = Sample.of(decision.quantity(view), draws)
            require_rowwise("of", sample.values, lambda rows: decision.quantity(view.at(rows)))
            problems = decision.problems(sample.values, sample.weights)
            return cls(decision, None, draws, view.used, sample, problems, 1, sample.effective_size)
        if simulation.exact and (outcomes := integrable_outcomes(decision, view := View(draws))) is not None:
            return cls._integrated(decision, simulation, view, outcomes)
        return cls._simulated(decision, simulation, draws)

    @classmethod
    def _integrated(cls, decision: Decision, simulation: Simulation, view: View, outcomes: Outcomes) -> Self:
        whole = _parameter_sample(view)
        if decision.loss.linear:
            sample = whole.with_values(outcomes.mean)
        else:
            quantity = outcomes.quantile(np.random.default_rng(simulation.seed).uniform(1e-16, 1, outcomes.shape))
            # The less the parameters matter beside the noise, the more the draws show of a rare outcome.
            between = np.maximum(outcomes.mean.var(axis=0), np.sqrt(outcomes.variance).var(axis=0))
            share = np.max(between / (between + outcomes.variance.mean(axis=0) + 1e-300))
            sample = replace(whole, values=quantity, effective_size=whole.effective_size / max(share, 1e-12))
        problems = integrated_problems(decision, outcomes, sample.values, sample.weights)
        return cls(decision, simulation, view.draws, view.used, sample, problems, 1, whole.effective_size, outcomes)

    @classmethod
    def _simulated(cls, decision: Decision, simulation: Simulation, draws: Draws) -> Self:
        # A short set of draws is cycled through, so that it meets all the noise that the other side does.
        count, n, repeats = max(simulation.draws, min(draws.n_draws, 2048)), draws.n_draws, simulation.repeats
        rows = np.arange(count) % n if n < count else np.arange(count) * n // count
        view = View(draws, rows=rows)
        quantity = decision.simulate(view, repeats, simulation.seed)
        whole = _parameter_sample(view)
        weights = whole.weights[rows] / np.bincount(rows)[rows]
        weights = weights / weights.sum()
        size = min(whole.effective_size, kish_size(weights))
        blocks = np.unique(whole.blocks[rows], return_inverse=True)[1]
        # Outcomes of one draw are alike as far as the draw fixes them, and then show no more of a rare event.
        outcome_draws = size * repeats / (1 + (repeats - 1) * float(_share_of_parameters(quantity, repeats).max()))
        sample = Sample(quantity, np.repeat(weights / repeats, repeats), np.repeat(blocks, repeats), outcome_draws)
        problems = decision.problems(quantity, sample.weights)
        return cls(decision, simulation, draws, view.used, sample, problems, repeats, size)

    def best_actions(self) -> list[Any]:
        """The action that these draws pick for each unit."""
        actions = [problem.solve() for problem in self.problems]
        for problem, action in zip(self.problems, actions, strict=True):
            problem.require_slope(action)
        # All units share the loss, so a few of them show whether it treats each draw by itself.
        for at in range(0, len(actions), 1 + len(actions) // 16):
            self.problems[at].require_rowwise(actions[at])
        return actions

    def best_actions_on(self, view: View, weights: Array, near: Mapping[int, Any]) -> list[Any]:
        """The actions that other values of the same elements pick, for the units that have a start in ``near``."""
        decision, simulation = self.decision, self.simulation
        if simulation is None:
            problems = decision.problems(decision.quantity(view), weights)
        elif self.outcomes is not None and (outcomes := integrable_outcomes(decision, view)) is not None:
            problems = integrated_problems(decision, outcomes, outcomes.mean, weights)
        else:
            name, positions = next(iter(self.columns.items()))
            rows = representative_rows(np.argsort(view.take(name, positions[:1])[:, 0]), weights, _FEW_DRAWS)
            quantity = decision.simulate(view.at(rows), min(simulation.repeats, _FEW_REPEATS), simulation.seed)
            problems = decision.problems(quantity, np.full(len(quantity), 1 / len(quantity)))
        return [problems[at].solve(start) for at, start in near.items()]

    def batches(self) -> Iterable[slice]:
        """The units, a few at a time."""
        return batches(len(self.problems), max(1, _BATCH // len(self.sample.values)))

    def cdf(self, units: slice, points: Array) -> Array:
        """For each row and each of these units, the probability that the quantity is at most the unit's point."""
        if self.outcomes is not None:
            pairs = zip(range(len(self.problems))[units], points, strict=True)
            return np.column_stack([self.outcomes.column(at).cdf(point) for at, point in pairs])
        return np.asarray(self.sample.values.reshape(len(self.sample.values), -1)[:, units] <= points, dtype=float)

    def scores(self, actions: list[Any]) -> Array:
        """For each row, a score whose weighted mean is the total risk of one action for each unit."""
        pairs = zip(self.problems, actions, strict=True)
        return np.asarray(sum(p.risk.scores(p.losses(action), p.weights) for p, action in pairs))

    def sample_of(self, values: Array, most: int = 2**17) -> Sample:
        """Per-row ``values`` with this side's weights and blocks; simulated outcomes are thinned to ``most``."""
        if self.repeats > 1:
            return self.sample.with_values(values).thinned(most)
        return replace(self.sample, values=values, effective_size=self.parameter_draws)

    def quantity_sample(self, unit: int, most: int = 2**17) -> Sample:
        """One unit's quantity, to measure. An outcome that was integrated out is simulated ``most`` times."""
        if self.simulation is None or self.outcomes is None or self.decision.loss.linear:
            return self.sample_of(self.problems[unit].quantity, most)
        sample, count = self.sample, self.draws.n_draws
        repeats = max(1, most // count)
        rng = StratifiedGenerator(self.simulation.seed, count, repeats, shared=False)
        values = rng.draw(self.outcomes.column(unit).map(lambda parameter: np.repeat(parameter, repeats)))
        size = min(sample.effective_size, max(self.parameter_draws, repeats * kish_size(sample.weights)))
        return Sample(values, np.repeat(sample.weights / repeats, repeats), np.repeat(sample.blocks, repeats), size)


def _agree(outcomes: Outcomes, in_reverse: Outcomes | None) -> bool:
    """Whether the draws alone fix the distribution. Noise from a simulator's own generator would pass for theirs."""
    return in_reverse is not None and all(
        np.allclose(one, other[::-1], rtol=1e-9, atol=1e-4 * np.ptp(one, axis=0))
        for one, other in ((outcomes.mean, in_reverse.mean), (outcomes.variance, in_reverse.variance))
    )


def _parameter_sample(view: View) -> Sample:
    """The elements that were read through ``view``, over all of its draws."""
    draws = view.draws
    return Sample.of(column_values(draws, view.used) if view.used else np.zeros(draws.n_draws), draws)


def _share_of_parameters(outcomes: Array, repeats: int) -> Array:
    """For each column, the share of the variance in its level or its spread that lies between draws."""
    grouped = outcomes.reshape(len(outcomes) // repeats, repeats, -1)
    grouped = grouped[:: 1 + grouped.size // 2**21]
    shares = []
    for values in grouped, np.abs(grouped - grouped.mean(axis=(0, 1))):
        total = values.var(axis=(0, 1))
        shares.append(np.divide(values.mean(axis=1).var(axis=0), total, out=np.ones(len(total)), where=total > 0))
    return np.asarray(np.maximum(*shares))
