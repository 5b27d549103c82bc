"""One decision on one set of weighted values: the risk of any action, and the best."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from vbdecide.core.errors import FitError, InputError
from vbdecide.core.types import Array
from vbdecide.core.weighted import weighted_quantile
from vbdecide.decisions.actions import ActionSet, Box, Choices, Integers, Interval, TopK, search
from vbdecide.decisions.actions.search_box import search_box
from vbdecide.decisions.chance import ChanceConstraint
from vbdecide.decisions.losses.base import Loss
from vbdecide.decisions.quantities.rowwise import require_rowwise
from vbdecide.decisions.risks import Mean, Risk


@dataclass(frozen=True, eq=False)
class DecisionProblem:
    """A loss, actions, a risk and constraints, with the values of the quantity and their weights.

    ``own_actions`` says that the actions are the loss's own, so that its closed forms apply.
    """

    loss: Loss
    actions: ActionSet
    own_actions: bool
    risk: Risk
    constraints: tuple[ChanceConstraint, ...]
    quantity: Array
    weights: Array

    def on(self, quantity: Array, weights: Array | None = None) -> Self:
        """The same decision on other values, equally weighted by default."""
        weights = np.full(len(quantity), 1 / len(quantity)) if weights is None else weights
        return replace(self, quantity=quantity, weights=weights)

    def losses(self, action: Any, quantity: Array | None = None) -> Array:
        """The loss of ``action`` for each draw, or at other values of the quantity. May hold NaN."""
        quantity = self.quantity if quantity is None else quantity
        with np.errstate(all="ignore"):
            losses = self.loss(quantity, action)
        if self.loss.estimates and losses.ndim == 2:
            losses = losses.sum(axis=1)
        if losses.shape != (len(quantity),):
            raise InputError(
                f"The loss gave shape {losses.shape} for {len(quantity)} draws; it must give one number for each draw."
            )
        return losses

    def risk_of(self, action: Any) -> float:
        """The risk of ``action``; infinite if any draw's loss is."""
        losses = self.losses(action)
        if np.isfinite(losses.sum()):
            return self.risk(losses, self.weights)
        undefined = np.isnan(losses) | np.isneginf(losses)
        # On an open line the search tries actions that the loss was never meant for.
        if undefined.any() and not (self.own_actions and isinstance(self.actions, Interval)):
            raise InputError(
                f"The loss is NaN or minus infinity for {undefined.sum()} draws at action {action!r}; "
                "make it a number for every allowed action."
            )
        return np.inf

    def violations(self, action: Any) -> list[float]:
        """The probability that ``action`` breaks each constraint."""
        return [float(self.weights @ (c.margins(self.quantity, action) > 0)) for c in self.constraints]

    def allows(self, action: Any) -> bool:
        """Whether ``action`` meets every constraint."""
        return all(p <= c.limit + 1e-12 for p, c in zip(self.violations(action), self.constraints, strict=True))

    def cost(self, action: Any) -> float:
        """The risk of ``action``, or infinity if it is not allowed."""
        return self.risk_of(action) if self.allows(action) else np.inf

    def solve(self, near: Any = None) -> Any:
        """The action of least risk. With ``near``, a vector of real numbers is searched for only from there."""
        return self.optima(near)[0]

    def optima(self, near: Any = None) -> list[Any]:
        """The best action, then any other local optima that the search met."""
        actions, known = self.actions, self._closed_form()
        if known is not None and isinstance(self.risk, Mean) and self.allows(known):
            return [known]
        if isinstance(actions, Choices):
            return [search.search_list(self.cost, actions.values)]
        if isinstance(actions, TopK):
            return [search.search_sets(self.cost, actions, known if near is None else near)]
        if isinstance(actions, Interval):
            convex = self.loss.estimates and not self.constraints
            return search.search_line(
                self.cost, self._negligible, actions, self._hints(3 if convex else 65), convex=convex
            )
        assert isinstance(actions, Box)
        if self.own_actions and self.quantity.ndim == 1:
            reach = np.ptp(self.quantity) or 1.0
            ends = [
                np.full(len(actions.low), end) for end in (self.quantity.min() - reach, self.quantity.max() + reach)
            ]
            actions = Box(*ends)
        starts = [start for start in (known if near is None else near,) if start is not None]
        slack = self._slack if self.constraints else None
        return search_box(self.cost, self.risk_of, slack, self._negligible, actions, starts, wide=near is None)

    def require_rowwise(self, action: Any) -> None:
        """Raise if the loss is random, or mixes draws."""
        require_rowwise("The loss", self.losses(action), lambda rows: self.losses(action, self.quantity[rows]))

    def require_slope(self, best: Any) -> None:
        """Raise if a search on a continuum saw the same risk everywhere, and so found nothing."""
        actions = self.actions
        if self.loss.estimates or self._closed_form() is not None or not isinstance(actions, Interval | Box):
            return
        if isinstance(actions, Interval):
            others = actions.grid(np.append(self._hints(9), best + np.array([-1e9, -1, 1, 1e9])))
        else:
            moves = np.diag(actions.high - actions.low)
            others = [actions.nearest(best + share * move) for move in moves for share in (-1, -0.1, 0.1, 1)]
        lowest = self.cost(best)
        if all(self.cost(other) == lowest for other in others):
            raise FitError(
                "The risk is the same for every action tried, so the search found nothing; "
                "check that the loss depends on the action, and narrow or list the actions."
            )

    def _closed_form(self) -> Any:
        """The best action for the mean risk without constraints, if the loss knows it."""
        actions, loss = self.actions, self.loss
        if loss.estimates and type(actions) is Box and self.quantity.ndim == 2:
            guesses = [loss.best_action(column, self.weights) for column in self.quantity.T]
            return None if None in guesses else actions.nearest(np.array(guesses))
        if not (self.own_actions or (loss.estimates and isinstance(actions, Interval))):
            return None
        best = loss.best_action(self.quantity, self.weights)
        if best is None or not isinstance(actions, Interval | Choices):
            return best
        if isinstance(actions, Choices):
            return actions.values[actions.values.index(best)]
        if isinstance(actions, Integers):
            return min(actions.grid([np.floor(best), np.ceil(best)]), key=self.risk_of)
        return actions.grid([best])[0]

    def _negligible(self, action: Any) -> float:
        losses = self.losses(action)
        return 1e-6 * float(self.weights @ np.abs(losses - self.weights @ losses))

    def _hints(self, count: int) -> Array:
        values = self.quantity.ravel()
        values = np.append(values[:: max(1, len(values) // 4096)], [values.min(), values.max()])
        return np.quantile(values, np.linspace(0, 1, count))

    def _slack(self, action: Array) -> Array:
        margins = [c.margins(self.quantity, action) for c in self.constraints]
        if any(margin.dtype == bool for margin in margins):
            raise InputError(
                "With a vector of actions a constraint must give a margin, above 0 where it is broken, "
                "not a truth value: write a - b in place of a > b."
            )
        return -np.array(
            [weighted_quantile(m, self.weights, 1 - c.limit) for m, c in zip(margins, self.constraints, strict=True)]
        )
