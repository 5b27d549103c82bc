"""Decisions about a future outcome whose distribution is known, so that it is integrated out and not simulated."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, reduce
from typing import Any, cast

import numpy as np

from vbdecide.core.batches import batches
from vbdecide.core.types import Array
from vbdecide.decisions.actions import Integers, Interval
from vbdecide.decisions.decision import Decision
from vbdecide.decisions.problem import DecisionProblem
from vbdecide.decisions.quantities.view import View
from vbdecide.decisions.risks import Mean
from vbdecide.distributions.outcomes import Mixture, Outcomes

# Rounding each draw's action to one of this many lowers EVPI by under 0.1%.
_GRID = 129
_LARGEST_TABLE = 2**24


@dataclass(frozen=True, eq=False)
class IntegratedProblem(DecisionProblem):
    """A problem in which each draw's loss is its expected loss over ``outcomes``.

    ``quantity`` holds one outcome for each draw, which only sets the scale of searches and the reach of the tails.
    """

    outcomes: Outcomes

    def on(self, quantity: Array, weights: Array | None = None) -> DecisionProblem:  # type: ignore[override]
        if quantity is self.quantity:
            return super().on(quantity, weights)
        plain = DecisionProblem(self.loss, self.actions, self.own_actions, self.risk, (), self.quantity, self.weights)
        return plain.on(quantity, weights)

    def knowing(self, row: int) -> DecisionProblem:  # type: ignore[override]
        return self.on(self.quantity[row : row + 1])

    def losses(self, action: Any, quantity: Array | None = None) -> Array:
        return self.loss.expected(self.outcomes, action) if quantity is None else super().losses(action, quantity)

    def _closed_form(self) -> Any:
        free = self.loss.best_for(Mixture(self.outcomes, self.weights))
        return None if free is None else self.actions.restrict(cast(DecisionProblem, self), free)

    def least_losses(self, best: Any) -> Array:
        return reduce(np.minimum, map(self.losses, self.actions.options() or self._informed_actions()))

    def _informed_actions(self) -> list[Array]:
        """Arrays with an action for each draw, one of which is that draw's best."""
        free = self.loss.best_for(self.outcomes)
        if self.own_actions:
            return [free]
        candidates = [free] if self.actions.continuous else [np.floor(free), np.ceil(free)]
        return [self.actions.nearest(points) for points in candidates]

    def require_rowwise(self, action: Any) -> None:
        self.on(self.quantity.copy()).require_rowwise(action)


@dataclass(frozen=True, eq=False)
class SummedProblem(IntegratedProblem):
    """Any loss of a count, summed over its mass. ``table(outcomes)`` gives the mass at each count for each draw."""

    table: Callable[[Outcomes], Array]

    @cached_property
    def _predictive(self) -> DecisionProblem:
        return self._on_counts(self.table(self.outcomes) @ self.weights)

    def _on_counts(self, masses: Array) -> DecisionProblem:
        return self.on(np.arange(float(len(masses))), masses)

    def losses(self, action: Any, quantity: Array | None = None) -> Array:
        if quantity is not None:
            return super().losses(action, quantity)
        return np.asarray(self._predictive.losses(action) @ self.table(self.outcomes))

    def risk_of(self, action: Any) -> float:
        return self._predictive.risk_of(action)

    def _closed_form(self) -> Any:
        return self._predictive._closed_form()

    def least_losses(self, best: Any) -> Array:
        table = self.table(self.outcomes)
        if (options := self.actions.options()) is None:
            # The extreme draws show the range of the actions that knowledge would pick.
            moments = self.outcomes.mean, self.outcomes.variance
            rows = {*np.argmin(moments, axis=1), *np.argmax(moments, axis=1)}
            informed = [best, *(self._on_counts(table[:, row]).solve(best) for row in rows)]
            options = cast(Interval, self.actions).grid(np.linspace(min(informed), max(informed), _GRID))
        least = self.losses(best)
        for part in batches(len(options), _GRID):
            losses = np.array([self._predictive.losses(option) for option in options[part]])
            least = np.fmin(least, np.fmin.reduce(losses @ table))
        return least


def integrable_outcomes(decision: Decision, view: View) -> Outcomes | None:
    """The distribution of the quantity given each draw, if it is known and the decision can be integrated over it."""
    loss, actions = decision.loss, decision.actions
    if decision.risk != Mean() or decision.constraints:
        return None
    outcomes = decision.outcome_distribution(view)
    if outcomes is None or not np.isfinite(outcomes.variance).all():
        return None
    if loss.linear:
        return outcomes
    if len(outcomes.shape) != 1 + decision.has_units(outcomes.shape[1:]):
        return None
    # Each draw's best action must come from a list, a closed form or a grid on a line.
    actions = loss.actions(()) if actions is None else actions
    listed, on_line = actions.options() is not None, hasattr(actions, "grid")
    if loss.integrable:
        return outcomes if listed or on_line or decision.actions is None else None
    return outcomes if (listed or on_line) and outcomes.table_length * view.n_draws <= _LARGEST_TABLE else None


def integrated_problems(
    decision: Decision, outcomes: Outcomes, quantity: Array, weights: Array
) -> list[DecisionProblem]:
    """The problem of each unit. ``quantity`` has one outcome for each draw; for a linear loss, the mean outcome."""
    problems = decision.problems(quantity, weights)
    if decision.loss.linear:
        return problems
    columns = map(outcomes.column, range(len(problems)))
    if not decision.loss.integrable:
        # Tables are large, so only that of the unit in hand is kept.
        table = lru_cache(maxsize=1)(lambda column: column.counts.masses())
        return [SummedProblem(**vars(p), outcomes=c, table=table) for p, c in zip(problems, columns, strict=True)]
    if outcomes.discrete and decision.actions is None and decision.loss.estimates and decision.loss.tail_level:
        # The best action is then a quantile of counts, so only whole numbers need be tried.
        problems = [replace(problem, actions=Integers()) for problem in problems]
    return [IntegratedProblem(**vars(p), outcomes=c) for p, c in zip(problems, columns, strict=True)]
