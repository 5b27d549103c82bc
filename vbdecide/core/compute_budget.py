"""The time budget of one call."""

import math
import time
from dataclasses import dataclass
from typing import Self

from vbdecide.core.errors import InputError, check_finite


class OutOfTime(Exception):
    """The budget ran out. Always caught inside this package and turned into a failure of the reference."""


@dataclass(frozen=True)
class ComputeBudget:
    """A moment on the wall clock, which worker processes share."""

    at: float = math.inf

    @classmethod
    def after(cls, max_seconds: float | None) -> Self:
        """The deadline ``max_seconds`` from now; never, if that is None or infinite."""
        if max_seconds is None or max_seconds == math.inf:
            return cls()
        if check_finite("max_seconds", max_seconds) < 0:
            raise InputError(f"max_seconds must not be negative, but got {max_seconds!r}.")
        return cls(time.time() + max_seconds)

    @property
    def left(self) -> float:
        """Seconds that remain."""
        return max(self.at - time.time(), 0.0)

    def share(self, fraction: float) -> Self:
        """An earlier deadline, after this fraction of the time that remains."""
        return type(self)(time.time() + fraction * self.left)

    def check(self) -> None:
        """Raise :class:`OutOfTime` if no time remains."""
        if not self.left:
            raise OutOfTime
