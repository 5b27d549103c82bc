"""The expected value of perfect information, which is the scale for regret."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np

from vbdecide.core.errors import FitError
from vbdecide.core.estimate import Estimate
from vbdecide.core.sample import Sample
from vbdecide.core.types import Array
from vbdecide.core.weighted import representative_rows, weighted_quantile
from vbdecide.decisions.problem import DecisionProblem
from vbdecide.decisions.quantities.view import View
from vbdecide.decisions.risks import Mean
from vbdecide.regret.decision_draws import DecisionDraws
from vbdecide.regret.tails import check_tails, losses_beyond

#: Draws that are solved one by one: at most, and at least for the mean and for a risk that weighs the tail.
_MOST_SOLVED, _FEWEST_SOLVED, _FEWEST_SOLVED_FOR_TAIL = 500, 48, 200
#: No more are solved once the error that this leaves is such a share of EVPI.
_PRECISION = 0.05
_KNOWN_PARAMETER_DRAWS = 128


def unit_evpis(reference: DecisionDraws, best: dict[int, Any]) -> dict[int, Estimate]:
    """EVPI for the units whose ``best`` action is given, by position."""
    if (simulation := reference.simulation) is None or reference.repeats == 1:
        return {at: evpi(reference, at, action) for at, action in best.items()}
    # Simulate many outcomes for a few draws that span the posterior.
    decision, draws, groups = reference.decision, reference.draws, _KNOWN_PARAMETER_DRAWS
    pool = representative_rows(np.arange(draws.n_draws), draws.weights, 16 * groups)
    typical = decision.simulate(View(draws, rows=pool), 16, simulation.seed, shared=True).reshape(len(pool), -1)
    rows = pool[np.argsort(typical.mean(axis=1))[8::16]]
    repeats = max(64, simulation.draws * simulation.repeats // groups)
    weights = np.full(groups * repeats, 1 / (groups * repeats))
    sets = [
        decision.problems(decision.simulate(View(draws, rows=rows), repeats, simulation.seed + i, shared=True), weights)
        for i in (1, 2)
    ]
    return {at: predictive_evpi([problems[at] for problems in sets], groups) for at in best}


def evpi(reference: DecisionDraws, unit: int, best: Any) -> Estimate:
    """The least risk minus the risk when each draw gets its own best action.

    The upper limit is infinite where the value may not exist.
    """
    problem, sample = reference.problems[unit], reference.sample
    scores = problem.risk.scores(problem.losses(best), problem.weights)
    try:
        if (least := problem.least_losses(best)) is None:
            gains, found = _from_single_searches(problem, sample, best, scores)
        else:
            gains = scores - problem.risk.scores(least, problem.weights)
            found = sample.estimate(gains)
    except FitError:
        return Estimate(np.inf, 0.0, np.inf, note="A draw that is known leaves no best action.")
    if check_tails(reference, unit, lambda values: losses_beyond(problem, best, values), gains).heavy:
        # Cutting off the largest gains can only lower their mean, and leaves one that can be estimated.
        low = sample.estimate(np.minimum(gains, weighted_quantile(gains, sample.weights, 0.99))).low
        found = Estimate(found.value, low, np.inf, note="It rests on a few extreme draws and may be infinite.")
    return found.clipped(0)


def _from_single_searches(problem: DecisionProblem, sample: Sample, best: Any, scores: Array) -> tuple[Array, Estimate]:
    """Each draw's gain from being known, and EVPI. The draws that are solved double until they give it precisely."""
    losses, pull = problem.losses(best), _pull_of_rivals(problem, best)
    margins = [constraint.margins(problem.quantity, best) for constraint in problem.constraints]
    features = np.column_stack([losses, pull, np.sqrt(pull), *margins])
    rows = representative_rows(np.argsort(pull), sample.weights, _MOST_SOLVED)
    # In the order of the golden ratio's multiples, however many are solved span the draws evenly.
    rows = rows[np.argsort(np.argsort((np.arange(len(rows)) * (np.sqrt(5) - 1) / 2 + 0.5) % 1))]
    fewest = _FEWEST_SOLVED if isinstance(problem.risk, Mean) else _FEWEST_SOLVED_FOR_TAIL
    searches = problem.actions.informed_losses(problem.on(problem.quantity[rows]), best, fewest)
    least: list[float] = []
    while more := list(islice(searches, max(fewest, len(least)))):
        least += more
        predicted, errors = _predicted_scores(problem, losses, features, rows[: len(least)], np.array(least))
        gains, correction = scores - predicted, Sample.of(errors).estimate(errors)
        found = Estimate.total((sample.estimate(gains), correction))
        if correction.high - correction.low <= 2 * _PRECISION * found.value:
            break
    return gains + correction.value, found


def _predicted_scores(
    problem: DecisionProblem, losses: Array, features: Array, rows: Array, least: Array
) -> tuple[Array, Array]:
    """The score of every draw's least loss, by regression on the solved ``rows``; and its errors on those."""
    solved = features[rows]
    standardised = (features - solved.mean(axis=0)) / np.where(np.ptp(solved, axis=0), solved.std(axis=0), np.inf)
    design = np.column_stack([standardised, np.ones(len(features))])
    predicted = losses - design @ np.linalg.lstsq(design[rows], losses[rows] - least)[0]
    # Predictions vary less than what they predict, which matters to a risk that weighs the tail.
    score = problem.risk.scorer(predicted + np.resize(least - predicted[rows], len(losses)), problem.weights)
    return score(predicted), score(predicted[rows]) - score(least)


def _pull_of_rivals(problem: DecisionProblem, best: Any) -> Array:
    """For each draw, the sum of its squared standardised gains from the rivals of ``best``; in effect its slope's."""
    own, pull = problem.losses(best), np.zeros(len(problem.quantity))
    for rival in problem.actions.rivals(problem, [best], best):
        if np.isfinite((gains := own - problem.losses(rival)).sum()) and (spread := gains.std()):
            pull += (np.maximum(gains, 0) / (spread + abs(gains.mean()))) ** 2
    return pull


def predictive_evpi(simulations: Sequence[DecisionProblem], groups: int) -> Estimate:
    """The value of knowing the parameters, not the outcome.

    ``simulations`` are two independent sets of outcomes for the same ``groups`` parameter draws, in
    order of their typical outcome. Actions chosen on the first look too good there and too bad on the
    second, by about as much. A tenth is allowed for the tails beyond those draws.
    """
    first = simulations[0]
    outcomes = [np.split(simulation.quantity, groups) for simulation in simulations]
    try:
        best = first.solve()
        informed = [_solve_or_keep(first.on(own), best) for own in outcomes[0]]
    except FitError:
        return Estimate(np.inf, 0.0, np.inf, note="Parameters that are known leave no best action.")
    gains: list[Array] = []
    for simulation, parts in zip(simulations, outcomes, strict=True):
        least = np.concatenate([first.losses(action, own) for action, own in zip(informed, parts, strict=True)])
        risk, weights = simulation.risk, simulation.weights
        gain = risk.scores(simulation.losses(best), weights) - risk.scores(least, weights)
        gains.append(gain.reshape(groups, -1).mean(axis=1))
    both = (gains[0] + gains[1]) / 2
    # Neighbouring draws are alike, so their differences give the error of a stratified sample.
    error = Sample.of(both).critical_value() * np.sqrt(np.sum(np.diff(both) ** 2) / 2) / groups
    value, reach = both.mean(), error + abs(gains[0].mean() - gains[1].mean()) / 4 + 0.1 * abs(both.mean())
    return Estimate(value, value - reach, value + reach).clipped(0)


def _solve_or_keep(problem: DecisionProblem, best: Any) -> Any:
    return problem.solve(best) if problem.allows(best) else best
