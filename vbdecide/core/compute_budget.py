"""The limits of one call on time, memory and draws."""

import math
import time
from dataclasses import dataclass, replace
from typing import Self

from vbdecide.core.errors import InputError, check_finite


class OutOfTime(Exception):
    """The budget ran out. Always caught inside this package and turned into a failure of the reference."""


@dataclass(frozen=True)
class ComputeBudget:
    """What one call may spend.

    Attributes
    ----------
    deadline
        A moment on the wall clock.
    numbers
        The most numbers that one array of draws may hold.
    """

    deadline: float = math.inf
    numbers: int = 2**25

    @classmethod
    def after(cls, max_seconds: float | None) -> Self:
        """The budget that ends ``max_seconds`` from now; never, if that is None or infinite."""
        if max_seconds is None or max_seconds == math.inf:
            return cls()
        if check_finite("max_seconds", max_seconds) < 0:
            raise InputError(f"max_seconds must not be negative, but got {max_seconds!r}.")
        return cls(time.time() + max_seconds)

    @property
    def left(self) -> float:
        """Seconds that remain."""
        return max(self.deadline - time.time(), 0.0)

    @property
    def is_timed(self) -> bool:
        """Whether the user set a time, which then replaces the usual limits on draws."""
        return math.isfinite(self.deadline)

    def share(self, fraction: float) -> Self:
        """The budget that ends after this fraction of the time that remains."""
        return replace(self, deadline=time.time() + fraction * self.left)

    def check(self) -> None:
        """Raise :class:`OutOfTime` if no time remains."""
        if not self.left:
            raise OutOfTime

    def most_draws(self, width: int, usual: float = math.inf) -> int:
        """How many draws of ``width`` numbers fit in memory; without a time limit, no more than ``usual``."""
        fitting = min(2**21, max(self.numbers // width, 2048))
        return fitting if self.is_timed else int(min(fitting, usual))
