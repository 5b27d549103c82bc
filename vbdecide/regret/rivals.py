"""The actions that could be the true best, against which the chosen one is tested."""

from typing import Any

import numpy as np

from vbdecide.core.sample import Sample
from vbdecide.core.types import Array
from vbdecide.decisions.problem import DecisionProblem


def first_rivals(problem: DecisionProblem, sample: Sample, action: Any, optima: list[Any]) -> list[Any]:
    """All actions if they are few; else some at every distance from the reference's best."""
    return problem.actions.rivals(problem, optima, action)


def closer_rivals(
    problem: DecisionProblem, sample: Sample, rivals: list[Any], leaders: list[int], residuals: Array, critical: float
) -> list[Any]:
    """Actions that may have a higher upper limit than the ``leaders`` among the rivals so far."""
    if (around := problem.actions.rivals_around(rivals[leaders[0]], rivals)) is not None:
        return around
    # A rival's upper limit is its gain under the least favourable plausible weights, so solve under those.
    found = []
    for leader in leaders:
        if length := np.linalg.norm(residuals[:, leader]):
            weights = sample.weights * np.exp(critical * residuals[:, leader] / length)[sample.blocks]
            found.append(problem.on(problem.quantity, weights / weights.sum()).solve(rivals[leader]))
    return found
