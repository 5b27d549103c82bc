"""One decision on one set of weighted values: the risk of any action, and the best."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from vbdecide.core.errors import FitError, InputError
from vbdecide.core.types import Array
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

    @property
    def convex(self) -> bool:
        """Whether the cost is known to be convex in the action, so that any local optimum is the best."""
        return (self.loss.estimates or self.loss.convex) and not self.constraints

    @property
    def follows_loss(self) -> bool:
        """Whether the best action is the loss's own, such as its quantile, or else the nearest end of a range."""
        in_range = self.estimates and self.actions.continuous and self.quantity.ndim == 1
        return (self.own_actions or in_range) and isinstance(self.risk, Mean) and not self.constraints

    def on(self, quantity: Array, weights: Array | None = None) -> Self:
        """The same decision on other values, equally weighted by default."""
        weights = np.full(len(quantity), 1 / len(quantity)) if weights is None else weights
        return replace(self, quantity=quantity, weights=weights)

    def unconstrained(self) -> Self:
        """The same decision without its chance constraints."""
        return replace(self, constraints=())

    def winsorised(self, action: Any) -> Self:
        """The problem with the same regret for ``action``, without far draws whose rounding error would swamp it."""
        if not self.follows_loss:
            return self
        return replace(self, quantity=self.loss.winsorised(self.quantity, self.weights, action))

    def knowing(self, row: int) -> Self:
        """The decision if draw ``row`` were known to be the truth."""
        return replace(self, risk=Mean(), quantity=self.quantity[row : row + 1], weights=np.ones(1))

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

    def gradient(self, action: Array, smoothing: float) -> Array | None:
        """The gradient of the risk, if the loss knows its own.

        A kink in the risk measure is averaged over ``smoothing`` standard deviations of the loss.
        """
        if self.loss.gradient(self.quantity[:1], action, np.ones(1)) is None:
            return None
        weights, losses = self.weights, self.losses(action)
        if not isinstance(self.risk, Mean) and (step := smoothing * losses.std()):
            score = self.risk.scorer(losses, weights)
            weights = weights * (score(losses + step) - score(losses - step))
        return self.loss.gradient(self.quantity, action, weights / weights.sum())

    def violations(self, action: Any) -> list[float]:
        """The probability that ``action`` breaks each constraint."""
        return [float(self.weights @ (c.margins(self.quantity, action) > 0)) for c in self.constraints]

    def allows(self, action: Any) -> bool:
        """Whether ``action`` meets every constraint."""
        return all(p <= c.limit + 1e-12 for p, c in zip(self.violations(action), self.constraints, strict=True))

    def constraints_bind(self, best: Any) -> bool:
        """Whether the constraints rule out the action that would be best without them."""
        if not self.constraints:
            return False
        try:
            return not self.allows(self.unconstrained().solve(best))
        except (FitError, InputError):  # Without them the risk falls for ever, or the loss is undefined.
            return True

    def cost(self, action: Any) -> float:
        """The risk of ``action``, or infinity if it is not allowed."""
        return self.risk_of(action) if self.allows(action) else np.inf

    def solve(self, near: Any = None) -> Any:
        """The action of least risk. With ``near``, a vector of real numbers is searched for only from there."""
        return self.optima(near)[0]

    def optima(self, near: Any = None) -> list[Any]:
        """The best action, then any other local optima that the search met."""
        known = self._closed_form()
        if self._is_solved_by(known):
            return [known]
        return self.actions.minimise(self, known if near is None else near, local=near is not None)

    def resolution(self, action: Any) -> Array | None:
        """How far from ``action`` a search for it may end; None if the best action is found exactly."""
        return None if self._is_solved_by(self._closed_form()) else self.actions.resolution(self, action)

    def improved(self, action: Any, other: Any) -> Any:
        """``action`` itself, unless a search from ``other`` finds a better one.

        ``other`` is what the same search found on other draws. Had either search stopped short, the
        difference between the two would pass for regret, or hide it.
        """
        if self.actions.exhaustive or np.array_equal(action, other) or self._is_solved_by(self._closed_form()):
            return action
        if (near := self.actions.resolution(self, action)) is not None and (np.abs(other - action) <= near).all():
            return action
        cost, start = self.cost(action), self.cost(other)
        # A search along a line, or of a convex cost, ends in the same place from any start.
        if np.isinf(self.risk_of(other)) or (start >= cost and (self.convex or self.actions.shape == ())):
            return action
        try:
            found = self.solve(other)
        except FitError:  # No allowed action lies near the other.
            return action
        # A gain that is small beside the gap between the two is the search's own imprecision.
        slight = 0.05 * abs(self.risk_of(other) - cost) if start >= cost else 0.0
        return found if self.cost(found) < cost - slight else action

    def informed_action(self, row: int, best: Any) -> Any:
        """The best action if draw ``row`` were known to be the truth."""
        alone = self.knowing(row)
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
        lowest = self.cost(best)
        flat = (self.cost(other) == lowest for other in self.actions.probes(self, best))
        if next(flat, False) and all(flat):
            raise FitError(
                "The risk is the same for every action tried, so the search found nothing; "
                "check that the loss depends on the action, and narrow or list the actions."
            )

    def _is_solved_by(self, closed_form: Any) -> bool:
        return closed_form is not None and isinstance(self.risk, Mean) and self.allows(closed_form)

    def _closed_form(self) -> Any:
        """The best action for the mean risk without constraints, if the loss knows it."""
        free: Any = None
        if self.estimates and self.quantity.ndim == 2:
            guesses = [self.loss.best_action(column, self.weights) for column in self.quantity.T]
            free = None if None in guesses else np.array(guesses)
        elif self.estimates or self.own_actions:
            free = self.loss.best_action(self.quantity, self.weights)
        return None if free is None else self.actions.restrict(self, free)

    def slack(self, action: Array) -> Array:
        """For each constraint, a value that varies continuously with ``action`` and is negative where it is broken."""
        return np.array([c.exact_slack(self.quantity, self.weights, action) for c in self.constraints])
