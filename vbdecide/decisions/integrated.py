"""Decisions about a future outcome whose distribution is known, so that it is integrated out and not simulated."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vbdecide.core.types import Array
from vbdecide.decisions.actions import Integers
from vbdecide.decisions.decision import Decision
from vbdecide.decisions.problem import DecisionProblem
from vbdecide.decisions.quantities.generators import RecordingGenerator
from vbdecide.decisions.quantities.view import View
from vbdecide.decisions.risks import Mean
from vbdecide.distributions.outcomes import Mixture, Outcomes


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

    def losses(self, action: Any, quantity: Array | None = None) -> Array:
        return self.loss.expected(self.outcomes, action) if quantity is None else super().losses(action, quantity)

    def _closed_form(self) -> Any:
        free = self.loss.best_for(Mixture(self.outcomes, self.weights))
        return None if free is None else self.actions.restrict(self, free)

    def least_losses(self, best: Any) -> Array:
        if (options := self.actions.options()) is None:
            options = [free := self.loss.best_for(self.outcomes)]
            if not self.own_actions:
                whole = [free] if self.actions.continuous else [np.floor(free), np.ceil(free)]
                options = [self.actions.nearest(points) for points in whole]
        least = self.losses(options[0])
        for option in options[1:]:
            least = np.minimum(least, self.losses(option))
        return least

    def require_rowwise(self, action: Any) -> None:
        self.on(self.quantity.copy()).require_rowwise(action)


def integrable_outcomes(decision: Decision, view: View) -> Outcomes | None:
    """The distribution of the quantity given each draw, if it is known and the decision can be integrated over it.

    It is known when the simulator makes one call for a known distribution, and the quantity is that call's result.
    """
    loss, actions = decision.loss, decision.actions
    if decision.risk != Mean() or decision.constraints or not (loss.integrable or loss.linear):
        return None
    # Each draw's best action must be found without a search.
    if not (actions is None or actions.options() or (loss.estimates and hasattr(actions, "grid"))):
        return None
    recorder = RecordingGenerator()
    try:
        with np.errstate(all="ignore"):
            quantity = decision.simulate_once(view.at(np.arange(view.n_draws)), recorder)
    except (ValueError, ArithmeticError, IndexError):
        # The far outcomes are ours. A fault of the simulator's own is raised again when it is run.
        return None
    if (outcomes := recorder.source_of(quantity)) is None or not np.isfinite(outcomes.variance).all():
        return None
    return outcomes if loss.linear or quantity.ndim == 1 + decision.has_units(quantity.shape[1:]) else None


def integrated_problems(
    decision: Decision, outcomes: Outcomes, quantity: Array, weights: Array
) -> list[DecisionProblem]:
    """The problem of each unit. ``quantity`` has one outcome for each draw; for a linear loss, the mean outcome."""
    problems = decision.problems(quantity, weights)
    if decision.loss.linear:
        return problems
    if outcomes.discrete and decision.actions is None and decision.loss.estimates and decision.loss.tail_level:
        # The best action is then a quantile of counts, so only whole numbers need be tried.
        problems = [replace(problem, actions=Integers()) for problem in problems]
    return [IntegratedProblem(**vars(problem), outcomes=outcomes.column(at)) for at, problem in enumerate(problems)]
