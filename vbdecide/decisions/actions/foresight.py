"""What each draw would lose if the action were chosen knowing that draw."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from vbdecide.core.types import Array
from vbdecide.decisions.actions import Box, Choices, Integers, Interval, TopK, search
from vbdecide.decisions.problem import DecisionProblem
from vbdecide.decisions.risks import Mean

_GRID = 41


def least_losses(problem: DecisionProblem, best: Any) -> Array | None:
    """Each draw's loss under its own best action; None if that needs a search for every draw.

    Under constraints a draw may take ``best`` or any action that does not fail for it.
    """
    loss, actions, quantity = problem.loss, problem.actions, problem.quantity
    if not problem.constraints:
        if problem.own_actions and (least := loss.least(quantity)) is not None:
            return least
        if loss.estimates and isinstance(actions, Integers):
            return np.minimum(*(problem.losses(actions.nearest(f(quantity))) for f in (np.floor, np.ceil)))
        if loss.estimates and (isinstance(actions, Interval) or type(actions) is Box):
            return problem.losses(actions.nearest(quantity))
    least = problem.losses(best).copy()
    if isinstance(actions, Choices):
        _lower(problem, actions.values, quantity, least)
    elif isinstance(actions, TopK) and math.comb(actions.n, actions.k) <= search.MOST_SETS_LISTED:
        _lower(problem, search.all_sets(actions), quantity, least)
    elif isinstance(actions, Interval):
        _lower_on_line(problem, actions, best, least)
    else:
        return None
    return least


def informed_action(problem: DecisionProblem, row: int, best: Any) -> Any:
    """The best action if draw ``row`` were known to be the truth."""
    alone = replace(problem, risk=Mean()).on(problem.quantity[row : row + 1])
    # Dropping the constraints where even `best` fails keeps the chance of failure within its limit.
    return alone.solve(best) if alone.allows(best) else best


def action_scales(problem: DecisionProblem, best: float) -> tuple[float, float]:
    """How far a typical draw, and the most extreme, would move a single-number action."""
    quantity = problem.quantity
    key = quantity if quantity.ndim == 1 else quantity.reshape(len(quantity), -1).sum(axis=1)
    stride = max(1, len(key) // 1024)
    order = np.argsort(key[::stride]) * stride
    rows = [*order[[len(order) // 4, len(order) // 2, 3 * len(order) // 4]], key.argmin(), key.argmax()]
    if problem.loss.estimates:
        moves = np.abs(key[rows] - best)
    else:
        rows.append(problem.losses(best).argmax())
        moves = np.abs([informed_action(problem, int(row), best) - best for row in rows])
    reach = float(moves.max()) or abs(best) or 1.0
    return float(np.median(moves[:3])) or reach, reach


def _lower(problem: DecisionProblem, options: list[Any], quantity: Array, least: Array) -> Array:
    """Lower ``least`` in place to the loss of any option that is better; gives the option taken, or -1."""
    taken = np.full(len(least), -1)
    for i, option in enumerate(options):
        losses = problem.losses(option, quantity)
        better = losses < least
        for constraint in problem.constraints:
            better &= ~(constraint.margins(quantity, option) > 0)
        least[better], taken[better] = losses[better], i
    return taken


def _lower_on_line(problem: DecisionProblem, actions: Interval, best: float, least: Array) -> None:
    typical, reach = action_scales(problem, best)
    edge = np.arcsinh(1.5 * reach / typical)
    grid = actions.grid(np.append(best + typical * np.sinh(np.linspace(-edge, edge, _GRID)), best))
    taken = _lower(problem, grid, problem.quantity, least)
    taken[taken < 0] = np.argmin(np.abs(np.subtract(grid, best)))
    for at in np.unique(taken):
        rows = np.flatnonzero(taken == at)
        finer = actions.grid(np.linspace(grid[max(at - 1, 0)], grid[min(at + 1, len(grid) - 1)], 25))
        refined = least[rows]
        _lower(problem, finer, problem.quantity[rows], refined)
        least[rows] = refined
