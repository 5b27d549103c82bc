"""Split regret among errors of location, scale, dependence and shape in the elements that a decision reads."""

import math
from typing import Any

import numpy as np

from vbdecide.core.errors import InputError
from vbdecide.core.types import Array
from vbdecide.decisions.losses import Threshold, TopK
from vbdecide.decisions.quantities.view import View, column_values
from vbdecide.regret.attribution.hybrids import PARTS, Attribution, Hybrids, share_out
from vbdecide.regret.decision_draws import DecisionDraws
from vbdecide.regret.findings import Findings

_MOST_NUMBERS = 400_000
_FEWEST_ROWS, _USUAL_ROWS = 1024, 8192
_MOST_UNITS = 32


class RegretOf:
    """The regret of deciding on other values of the elements that a decision reads.

    Among many units only those with most regret are solved, and they stand for the total.
    """

    def __init__(self, reference: DecisionDraws, findings: Findings) -> None:
        self.reference, self.total = reference, findings.total.regret.value
        regrets = np.array([unit.regret.value for unit in findings.units])
        self.units = np.argsort(-np.abs(regrets), kind="stable")[:_MOST_UNITS]
        solved = regrets[self.units].sum()
        self.factor = self.total / solved if solved else 1.0
        self.problems = [reference.problems[at] for at in self.units]
        self.best = [findings.units[at].best for at in self.units]
        self.least = [problem.risk_of(best) for problem, best in zip(self.problems, self.best, strict=True)]
        width = max(sum(map(len, reference.columns.values())), len(regrets))
        # A decision about a far tail needs some draws there.
        level = reference.decision.loss.tail_level or 0.5
        wanted = max(_USUAL_ROWS, min(64 / min(level, 1 - level), 2**16))
        self.rows = int(np.clip(_MOST_NUMBERS // width, _FEWEST_ROWS, wanted))
        action_set = self.problems[0].actions
        if (amounts := math.prod(action_set.shape or ())) > 1 and not self.problems[0].loss.promised_level:
            # A search over many amounts passes over the rows for each, and their noise costs only EVPI / rows.
            self.rows = min(self.rows, max(_FEWEST_ROWS // 2, 4 * _USUAL_ROWS // amounts))
        self.drift: Array | None = None
        if reference.repeats > 1 and reference.columns and action_set.continuous and action_set.shape == ():
            # All values meet the same simulation noise, so the reference's own show what to take off.
            self.drift = np.subtract(self._actions(*self.thinned(reference)), self.best)

    def thinned(self, side: DecisionDraws) -> tuple[Array, Array]:
        """One side's values of the elements, and their weights."""
        kept = side.draws.thinned(self.rows, self.reference.columns)
        return column_values(kept, self.reference.columns), kept.weights

    def __call__(self, values: Array, weights: Array) -> float:
        actions = self._actions(values, weights)
        if self.drift is not None:
            actions = list(self.problems[0].actions.nearest(actions - self.drift))
        excess = [p.risk_of(a) - floor for p, a, floor in zip(self.problems, actions, self.least, strict=True)]
        return self.factor * float(np.sum(excess if self.reference.decision.constraints else np.maximum(excess, 0)))

    def _actions(self, values: Array, weights: Array) -> list[Any]:
        view = View(self.reference.draws, (self.reference.columns, values))
        return self.reference.best_actions_on(view, weights, dict(zip(self.units.tolist(), self.best, strict=True)))


def attribute(approx: DecisionDraws, regret_of: RegretOf, rng: np.random.Generator) -> Attribution:
    """Solve the decision on every hybrid of the two posteriors, and share out the regret."""
    reference, total = regret_of.reference, regret_of.total
    if total == 0 or not reference.columns:
        return Attribution(dict.fromkeys(PARTS, 0.0), dict.fromkeys(PARTS, total))
    values, weights = map(list, zip(regret_of.thinned(reference), regret_of.thinned(approx), strict=True))
    free = takes_any_number(reference) and reference.simulation is None and _is_linear(reference, values[0])
    return share_out(Hybrids(values, weights, rng, free=free), regret_of, total)


def takes_any_number(side: DecisionDraws) -> bool:
    """Whether the loss carries on beyond the quantity's support, so that "the mean" can be the quantity's own."""
    decision = side.decision
    return not decision.constraints and (decision.loss.estimates or isinstance(decision.loss, Threshold | TopK))


def _is_linear(reference: DecisionDraws, values: Array) -> bool:
    near = values[:: max(1, len(values) // 32)]
    views = [View(reference.draws, (reference.columns, p)) for p in (near, near[::-1], 9 * near - 8 * near[::-1])]
    try:
        one, other, far = map(reference.decision.quantity, views)
    except (InputError, ValueError, ArithmeticError):
        # The far points are ours and may lie outside the quantity's domain, which answers the question.
        return False
    return bool(np.abs(9 * one - 8 * other - far).max() <= 1e-4 * np.ptp(one))
