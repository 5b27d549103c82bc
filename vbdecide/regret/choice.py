"""How sure the choice of an action is: the Monte Carlo error of the best one, and each one's chance of being best."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from vbdecide.core.errors import FitError
from vbdecide.core.estimate import Estimate
from vbdecide.core.sample import Sample
from vbdecide.core.tails import RULE_OF_THREE
from vbdecide.core.types import Array
from vbdecide.decisions.quantities.view import View
from vbdecide.decisions.risks import Mean
from vbdecide.regret.decision_draws import DecisionDraws

_GROUPS = 8
_MOST_LOSSES, _FEWEST_DRAWS = 2**23, 500
_MOST_ACTIONS = 50


def action_error(reference: DecisionDraws, at: int, best: Any) -> Any:
    """Half the 95% interval of the ``best`` action, shaped like it; None unless it is a number or amounts.

    The decision is solved on each of a few independent sections of the draws (Asmussen and Glynn 2007).
    """
    problem, sample = reference.problems[at], reference.sample
    if problem.actions.shape is None or problem.actions.exhaustive or sample.n_blocks < _GROUPS:
        return None
    groups = sample.blocks % _GROUPS
    if not np.bincount(groups, sample.weights).all():
        return None

    def solve(rows: Array) -> Any:
        weights = sample.weights[rows] / sample.weights[rows].sum()
        if reference.outcomes is None:
            return problem.on(problem.quantity[rows], weights).solve(best)
        return reference.best_actions_on(View(reference.draws, rows=rows), weights, {at: best})[0]

    try:
        actions = [solve(np.flatnonzero(groups == group)) for group in range(_GROUPS)]
    except FitError:
        # On some of the draws no action meets the constraints.
        return None
    return (special.stdtrit(_GROUPS - 1, 0.975) * np.std(actions, axis=0) / np.sqrt(_GROUPS - 1)).tolist()


def probabilities_of_being_best(sides: list[DecisionDraws], at: int) -> list[dict[int, Estimate]] | None:
    """On each side, the chance that the parameters make an action best, by its position among the options.

    Ties are shared, and of many actions only the likeliest are kept. None where there is no list of actions, or
    no best action for known parameters alone.
    """
    problem, repeats = sides[0].problems[at], sides[0].repeats
    options = problem.actions.options()
    if options is None or problem.constraints or (repeats > 1 and not isinstance(problem.risk, Mean)):
        return None
    if (count := _MOST_LOSSES // (len(options) * repeats)) < _FEWEST_DRAWS:
        return None
    wins = [_wins(side, at, options, count) for side in sides]
    likeliest = np.argsort(-np.max([sample.mean for sample in wins], axis=0), kind="stable")[:_MOST_ACTIONS]
    return [{int(i): _chance(sample, sample.values[:, i]) for i in np.sort(likeliest)} for sample in wins]


def _wins(side: DecisionDraws, at: int, options: list[Any], most: int) -> Sample:
    """For at most ``most`` draws, each option's share of being the one with least loss."""
    problem, repeats = side.problems[at], side.repeats
    total = len(problem.quantity) // repeats
    count = min(total, most)
    first = np.arange(count) * total // count * repeats
    if side.outcomes is None:
        quantity = problem.quantity[(first[:, None] + np.arange(repeats)).ravel()]
        losses = np.array([problem.losses(option, quantity).reshape(count, repeats).mean(axis=1) for option in options])
    else:
        losses = np.array([problem.losses(option)[first] for option in options])
    best = losses == np.fmin.reduce(losses, axis=0)
    shares = (best / np.maximum(best.sum(axis=0), 1)).T
    return replace(side.sample.rows(first), values=shares, effective_size=min(side.parameter_draws, count))


def _chance(sample: Sample, shares: Array) -> Estimate:
    found = sample.estimate(shares)
    unseen = RULE_OF_THREE / sample.effective_size
    ends = found.value, min(found.low, found.value - unseen), max(found.high, found.value + unseen)
    return Estimate(*np.clip(ends, 0, 1))
