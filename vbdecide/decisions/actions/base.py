"""What every action set can do, and what it may ask of the problem that it is given."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, Self

import numpy as np

from vbdecide.core.errors import FitError
from vbdecide.core.types import Array
from vbdecide.decisions.chance import ChanceConstraint
from vbdecide.decisions.risks import Risk


class Objective(Protocol):
    """A decision on weighted draws, as an action set sees it. ``DecisionProblem`` documents each member."""

    @property
    def quantity(self) -> Array: ...
    @property
    def weights(self) -> Array: ...
    @property
    def risk(self) -> Risk: ...
    @property
    def constraints(self) -> tuple[ChanceConstraint, ...]: ...
    @property
    def own_actions(self) -> bool: ...
    @property
    def estimates(self) -> bool: ...
    @property
    def convex(self) -> bool: ...
    def on(self, quantity: Array, weights: Array | None = None) -> Self: ...
    def knowing(self, row: int) -> Self: ...
    def losses(self, action: Any, quantity: Array | None = None) -> Array: ...
    def risk_of(self, action: Any) -> float: ...
    def gradient(self, action: Array, smoothing: float) -> Array | None: ...
    def violations(self, action: Any) -> list[float]: ...
    def slack(self, action: Any) -> Array: ...
    def allows(self, action: Any) -> bool: ...
    def cost(self, action: Any) -> float: ...
    def informed_action(self, row: int, best: Any) -> Any: ...
    def known_least(self) -> Array | None: ...


@dataclass(frozen=True)
class RiskCurve:
    """The actions at which a report draws the risk, and where each stands on the axis.

    On a ``"line"`` the positions are the actions, on a ``"path"`` they are shares of the way from
    the best action to the chosen one, and in a ``"list"`` they number separate choices.
    """

    axis: Literal["line", "path", "list"]
    actions: list[Any]
    positions: list[float]
    chosen_at: float
    best_at: float


class ActionSet(ABC):
    """The actions open to a decision.

    A subclass must define :meth:`minimise` and :meth:`rivals`. The other members have defaults that
    hold for any set; overriding them saves time or improves the report.
    """

    #: Whether :meth:`rivals` always gives every action.
    exhaustive = False
    #: Whether an action may be moved by any small amount. Such a set defines :meth:`nearest`.
    continuous = False

    @abstractmethod
    def minimise(self, problem: Objective, start: Any = None, *, local: bool = False) -> list[Any]:
        """Search for the action of least ``problem.cost``, which is infinite for an action that is ruled out.

        Parameters
        ----------
        problem
            The decision on one set of draws.
        start
            A good action, or None.
        local
            Whether ``start`` solved a problem so like this one that a search around it is enough.

        Returns
        -------
        list
            The best action, then any other local optima.
        """

    @abstractmethod
    def rivals(self, problem: Objective, optima: list[Any], chosen: Any) -> list[Any]:
        """Name the actions that could be the true best, given that the draws are only a sample.

        Parameters
        ----------
        problem
            The decision on the reference's draws.
        optima
            What :meth:`minimise` found there.
        chosen
            The action under test.

        Returns
        -------
        list
            Every action if there are few; else the optima and their neighbours in every direction.
            The regret's upper limit covers these and what a search from them finds.
        """

    @property
    def shape(self) -> tuple[int, ...] | None:
        """The shape of an action that is a number or an array of amounts; None for any other kind."""
        return None

    @property
    def unbounded(self) -> bool:
        """Whether there are actions of any size."""
        return False

    def sized(self, shape: tuple[int, ...]) -> "ActionSet":
        """The set for a quantity whose draws have this shape, for a set that leaves its size open."""
        return self

    def options(self) -> list[Any] | None:
        """Every action, if they are few enough to list."""
        return None

    def nearest(self, point: Any) -> Array:
        """The action nearest to ``point``."""
        raise NotImplementedError(f"{type(self).__name__} is continuous, so it must define nearest(point).")

    def restrict(self, problem: Objective, free: Any) -> Any:
        """The action of least mean loss, given the best of the loss's own actions; None if that does not settle it."""
        return free if problem.own_actions else None

    def least_losses(self, problem: Objective, best: Any) -> Array | None:
        """Each draw's loss under its own best action; None to have a sample of draws solved one by one."""
        if (options := self.options()) is None:
            return None
        return least_among(problem, options, problem.quantity, problem.losses(best))[0]

    def informed_losses(self, problem: Objective, best: Any, fewest: int) -> Iterator[float]:
        """The least loss of each draw in turn, by a search. If that is slow it may end after the ``fewest``."""
        for row in range(len(problem.quantity)):
            yield problem.knowing(row).risk_of(problem.informed_action(row, best))

    def rivals_around(self, leader: Any, rivals: list[Any]) -> list[Any] | None:
        """New rivals closer to ``leader`` than those tried; None to find them by :meth:`minimise`."""
        return [] if self.exhaustive else None

    def resolution(self, problem: Objective, action: Any) -> Array | None:
        """How far from ``action`` a search for it may end, in each element; None if that is too little to matter."""
        return None

    def changes(self, one: Any, other: Any) -> int:
        """How many separate choices a switch between two actions makes."""
        return np.size(self.label(one))

    def order(self, rivals: list[Any]) -> Array:
        """Positions in ``rivals`` that put like actions next to each other."""
        return np.arange(len(rivals))

    def extends_beyond(self, action: Any, rivals: list[Any]) -> bool:
        """Whether ``action`` is the last of ``rivals`` in a direction in which the set has no end."""
        return False

    def probes(self, problem: Objective, best: Any) -> Iterable[Any]:
        """Actions near and far whose risk cannot all be that of ``best`` unless the search saw nothing."""
        return []

    def neighbours(self, action: Any) -> list[Any] | None:
        """The actions with which ``action`` shares a decision boundary; None if they cannot be listed."""
        return None

    def at_edge(self, action: Any) -> bool:
        """Whether ``action`` is an end of a range, which may mean that the range was set wrongly."""
        return False

    def risk_curve(self, problem: Objective, best: Any, chosen: Any, rival: Any, points: int) -> RiskCurve:
        """The actions at which to draw the risk: about ``points`` of them, with ``best`` and ``chosen``."""
        return self._listed([best, chosen, rival], best, chosen)

    def label(self, action: Any) -> Any:
        """The action as a report shows and stores it: text, a number or a list of them."""
        plain = np.asarray(action)
        return str(action) if plain.dtype == object else plain.tolist()

    def named(self, element_labels: Callable[[int], Sequence[Any]]) -> "ActionSet":
        """The set with labels that name the quantity's elements; ``element_labels(n)`` gives those names."""
        return self

    def _listed(self, actions: list[Any], best: Any, chosen: Any) -> RiskCurve:
        distinct = {str(self.label(action)): action for action in actions}
        chosen_at, best_at = (list(distinct).index(str(self.label(action))) for action in (chosen, best))
        return RiskCurve("list", list(distinct.values()), list(range(len(distinct))), chosen_at, best_at)


def cheapest(problem: Objective, options: Sequence[Any]) -> Any:
    """The first option of least cost."""
    costs = [problem.cost(option) for option in options]
    require_allowed(costs)
    return options[int(np.argmin(costs))]


def require_allowed(costs: Sequence[float]) -> None:
    """Raise if every cost is infinite."""
    if not np.isfinite(min(costs)):
        raise FitError("No action has a finite risk and meets the constraints; widen the actions or raise the limits.")


def least_among(problem: Objective, options: Sequence[Any], quantity: Array, ceiling: Array) -> tuple[Array, Array]:
    """Each row's least loss over the options that do not fail for it, and the option's position.

    A row for which no option is below its ``ceiling`` keeps that, with position -1.
    """
    least, taken = ceiling.copy(), np.full(len(ceiling), -1)
    for position, option in enumerate(options):
        losses = problem.losses(option, quantity)
        better = losses < least
        for constraint in problem.constraints:
            better &= ~(constraint.margins(quantity, option) > 0)
        least[better], taken[better] = losses[better], position
    return least, taken


def points_between(best: Any, chosen: Any) -> list[Any]:
    """Points on the line through two numeric actions, between them and a little beyond ``best``."""
    return [best + share * (chosen - best) for share in (-0.25, 0.25, 0.5, 0.75)]
