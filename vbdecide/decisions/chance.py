"""A limit on the probability that an action goes wrong."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from vbdecide.core.errors import InputError, check_finite, check_level
from vbdecide.core.types import Array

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
