"""One decision on one set of weighted values: the risk of any action, and the best."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from vbdecide.core.errors import FitError, InputError
from vbdecide.core.types import Array
from vbdecide.core.weighted import weighted_quantile
from vbdecide.decisions.actions import ActionSet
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

    @property
    def estimates(self) -> bool:
        """Whether the loss is convex in the action, and least where that equals the quantity."""
        return self.loss.estimates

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
        if undefined.any() and not (self.own_actions and self.actions.unbounded):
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
        known = self._closed_form()
        if known is not None and isinstance(self.risk, Mean) and self.allows(known):
            return [known]
        return self.actions.minimise(self, known if near is None else near, local=near is not None)

    def informed_action(self, row: int, best: Any) -> Any:
        """The best action if draw ``row`` were known to be the truth."""
        alone = replace(self, risk=Mean()).on(self.quantity[row : row + 1])
        # Dropping the constraints where even `best` fails keeps the chance of failure within its limit.
        return alone.solve(best) if alone.allows(best) else best

    def known_least(self) -> Array | None:
        """Each draw's loss under the best of the loss's own actions, if the loss knows it."""
        return self.loss.least(self.quantity)

    def least_losses(self, best: Any) -> Array | None:
        """Each draw's loss under its own best action; None if that needs a search for every draw.

        Under constraints a draw may take ``best`` or any action that does not fail for it.
        """
        known = self.known_least() if self.own_actions and not self.constraints else None
        return self.actions.least_losses(self, best) if known is None else known

    def require_rowwise(self, action: Any) -> None:
        """Raise if the loss is random, or mixes draws."""
        require_rowwise("The loss", self.losses(action), lambda rows: self.losses(action, self.quantity[rows]))

    def require_slope(self, best: Any) -> None:
        """Raise if a search on a continuum saw the same risk everywhere, and so found nothing."""
        if self.estimates or self._closed_form() is not None:
            return
        others, lowest = self.actions.probes(self, best), self.cost(best)
        if others and all(self.cost(other) == lowest for other in others):
            raise FitError(
                "The risk is the same for every action tried, so the search found nothing; "
                "check that the loss depends on the action, and narrow or list the actions."
            )

    def _closed_form(self) -> Any:
        """The best action for the mean risk without constraints, if the loss knows it."""
        free: Any = None
        if self.estimates and self.quantity.ndim == 2:
            guesses = [self.loss.best_action(column, self.weights) for column in self.quantity.T]
            free = None if None in guesses else np.array(guesses)
        elif self.estimates or self.own_actions:
            free = self.loss.best_action(self.quantity, self.weights)
        return None if free is None else self.actions.restrict(self, free)

    def negligible(self, action: Any) -> float:
        """A change in risk near ``action`` that is far below the Monte Carlo error of any set of draws."""
        losses = self.losses(action)
        return 1e-6 * float(self.weights @ np.abs(losses - self.weights @ losses))

    def slack(self, action: Array) -> Array:
        """For each constraint, a value that varies continuously with ``action`` and is negative where it is broken."""
        margins = [c.margins(self.quantity, action) for c in self.constraints]
        if any(margin.dtype == bool for margin in margins):
            raise InputError(
                "With a vector of actions a constraint must give a margin, above 0 where it is broken, "
                "not a truth value: write a - b in place of a > b."
            )
        return -np.array(
            [weighted_quantile(m, self.weights, 1 - c.limit) for m, c in zip(margins, self.constraints, strict=True)]
        )
