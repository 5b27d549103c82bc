"""A limit on the probability that an action goes wrong."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from vbdecide.core.errors import InputError, check_finite, check_level
from vbdecide.core.types import Array
from vbdecide.core.weighted import weighted_quantile

DEFAULT_SLACK = 0.2


@dataclass(frozen=True)
class ChanceConstraint:
    """Allow only actions that are violated with probability at most ``limit``.

    Parameters
    ----------
    violation
        ``violation(quantity, action)`` is true, or above zero, for the draws where the action fails.
    limit
        The largest allowed probability.
    slack
        How far the true probability may exceed the limit before the verdict is ``affected``.
        The default is a fifth of the limit.
    name
        What the report calls it.
    """

    violation: Callable[[Array, Any], Any]
    limit: float
    slack: float | None = None
    name: str = "constraint"

    def __post_init__(self) -> None:
        if not callable(self.violation):
            raise InputError("A chance constraint starts with a function violation(quantity, action).")
        check_level("limit", self.limit)
        if self.slack is not None and check_finite("slack", self.slack) < 0:
            raise InputError(f"slack cannot be negative, but got {self.slack!r}.")

    @property
    def allowed(self) -> float:
        """The limit plus the slack."""
        return self.limit + (DEFAULT_SLACK * self.limit if self.slack is None else self.slack)

    def margins(self, quantity: Array, action: Any) -> Array:
        """For each draw, a value that is above zero where the action fails."""
        margins = np.asarray(self.violation(quantity.copy(), action))
        if margins.shape != quantity.shape[:1] or np.isnan(margins).any():
            raise InputError(f"The {self.name} must give one number or truth value for each draw, none of them NaN.")
        return margins

    def exact_slack(self, quantity: Array, weights: Array, action: Any) -> float:
        """A number that varies continuously with ``action``, and is negative where the limit is exceeded."""
        return -weighted_quantile(self._sizes(quantity, action), weights, 1 - self.limit)

    def smooth_slack(self, quantity: Array, weights: Array, action: Any) -> float:
        """:meth:`exact_slack` averaged over nearby limits, so that its gradient does not rest on one draw."""
        margins, half = self._sizes(quantity, action), min(self.limit, 1 - self.limit) / 2
        order = np.argsort(-margins)
        shares = np.diff(
            np.clip(np.cumsum(weights[order]), self.limit - half, self.limit + half), prepend=self.limit - half
        )
        return -float(shares[shares > 0] @ margins[order[shares > 0]]) / (2 * half)

    def _sizes(self, quantity: Array, action: Any) -> Array:
        if (margins := self.margins(quantity, action)).dtype == bool:
            raise InputError(
                "With a vector of actions a constraint must give a margin, above 0 where it is broken, "
                "not a truth value: write a - b in place of a > b."
            )
        return margins
