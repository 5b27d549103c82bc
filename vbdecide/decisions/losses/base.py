"""What every loss can do, and a loss made of a user's function."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from vbdecide.core.errors import InputError
from vbdecide.core.types import Array
from vbdecide.decisions.actions import ActionSet, Interval
from vbdecide.distributions.outcomes import Mixture, Outcomes

_MOST_COPIED = 2**16


class Loss(ABC):
    """The cost of an action for each draw of a quantity.

    Only ``__call__`` is required. The other members are knowledge that saves a numerical search or
    makes a bound exact.
    """

    #: One draw of the quantity is a number (0) or a vector (1); None if either will do.
    quantity_ndim: ClassVar[int | None] = None
    #: The action estimates the quantity: the loss is convex in it, and least where the two are equal.
    estimates: ClassVar[bool] = False
    #: The loss is convex in the action, so one local search finds the best.
    convex: ClassVar[bool] = False
    #: Costs are in one unit of measure whatever the quantity's scale, so units may share their tolerance.
    common_scale: ClassVar[bool] = False
    #: The action is reported at :attr:`promised_level`, so it must reach about that level to be safe.
    states_level: ClassVar[bool] = False
    #: The loss defines :meth:`expected`, and :meth:`best_for` unless its actions are listed.
    integrable: ClassVar[bool] = False

    @abstractmethod
    def __call__(self, quantity: Array, action: Any) -> Array:
        """The loss for each draw, shape (n,)."""

    def actions(self, shape: tuple[int, ...]) -> ActionSet:
        """The actions when the decision names none, given the shape of one draw."""
        if shape:
            raise InputError(
                f"The quantity has shape {shape}, so the loss needs actions=..., "
                "or units=True for one decision about each element."
            )
        return Interval()

    def best_action(self, quantity: Array, weights: Array) -> Any:
        """The action of least expected loss among :meth:`actions`; None to search for it."""
        return None

    def gradient(self, quantity: Array, action: Array, weights: Array) -> Array | None:
        """The gradient of the weighted mean loss in a vector action; None to take finite differences."""
        return None

    def least(self, quantity: Array) -> Array | None:
        """Each draw's loss under its own best action among :meth:`actions`; None to search for it."""
        return None

    def plausible_actions(self, quantity: Array, error: float) -> Array | None:
        """For each column of equally weighted draws, the best action and then others that may truly be best.

        ``error`` is the Monte Carlo margin of a mean, in sds. The first axis of the result runs over the actions
        and the last over the columns. A loss that gives them takes such arrays, and is zero when a draw is known.
        """
        return None

    def expected(self, outcomes: Outcomes, action: Any) -> Array:
        """For each draw, the mean loss over a future outcome. The action may differ from draw to draw."""
        raise NotImplementedError

    def best_for(self, outcomes: Outcomes | Mixture) -> Any:
        """The action of least :meth:`expected` loss for each draw, or for their mixture."""
        return None

    @property
    def linear(self) -> bool:
        """Whether the loss is linear in the quantity, so that a future outcome may be replaced by its mean."""
        return False

    def winsorised(self, quantity: Array, weights: Array, action: Any) -> Array:
        """The draws with far ones pulled in, as far as that changes no gain from leaving ``action`` for a good one."""
        return quantity

    def constants(self, one: Any, other: Any) -> tuple[float, float] | None:
        """The Lipschitz constant and the range of ``loss(., one) - loss(., other)``; None to estimate them."""
        return None

    def states(self, quantity: Array) -> Array | None:
        """Values of the quantity that include the worst for every action, if a few do."""
        return None

    @property
    def tail_level(self) -> float | None:
        """The quantile of the quantity that the best action follows, if there is one."""
        return None

    @property
    def promised_level(self) -> float | None:
        """The probability below or inside the best action, for a loss that sets a limit or an interval."""
        return None

    def covered(self, cdf: Callable[[Array], Array], action: Array) -> tuple[Array, Array]:
        """With a :attr:`promised_level`: the probability below or inside ``action``, without ties and with them."""
        raise NotImplementedError

    def level_band(self, share: float) -> tuple[float, float]:
        """With a :attr:`promised_level`: the levels reached under a normal at a regret of this ``share`` of EVPI."""
        raise NotImplementedError

    def describe(self, label: Any) -> str | None:
        """Words for an action that is a bare code."""
        return None


@dataclass(frozen=True)
class Function(Loss):
    """A user's ``function(quantity, action)``, vectorised over draws.

    Parameters
    ----------
    function
        Gets every draw of the quantity and one action, and gives one cost for each draw.
    """

    function: Callable[[Array, Any], Any]

    def __call__(self, quantity: Array, action: Any) -> Array:
        try:
            losses = np.array(self._apply(quantity, action), dtype=float)
        except (TypeError, ValueError) as error:
            error.add_note("A loss gets all draws as one array and one action: use np.maximum and np.where on it.")
            raise
        # An action such as "do nothing" may cost the same whatever happens.
        return np.full(len(quantity), losses) if losses.ndim == 0 else losses

    def _apply(self, quantity: Array, action: Any) -> Any:
        """A function may change its argument in place, but copying many draws can cost more than the loss does."""
        if quantity.size > _MOST_COPIED:
            locked = quantity.view()
            locked.flags.writeable = False
            # An error that the lock did not cause is raised again below.
            with contextlib.suppress(Exception):
                return self.function(locked, action)
        return self.function(quantity.copy(), action)

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", "function").replace("<lambda>", "function")
