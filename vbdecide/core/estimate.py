"""A number with its 95% interval."""

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, Self

Kind = Literal["exact", "estimated", "lower_bound", "upper_bound"]
Status = Literal["affected", "negligible", "undetermined"]


@dataclass(frozen=True)
class Estimate:
    """A value, its 95% interval, and what sort of number it is.

    Attributes
    ----------
    value, low, high
        The estimate and its limits. For a bound, the limits are those of the bound and not of the thing bounded.
    kind
        ``"exact"``, ``"estimated"``, ``"lower_bound"`` or ``"upper_bound"``.
    status, threshold
        On metrics only: whether the whole interval is beyond the threshold (``"affected"``), within it
        (``"negligible"``) or neither.
    note
        What limits the estimate, if anything does.

    Examples
    --------
    >>> print(Estimate(0.12, 0.1, 0.15))
    0.12 [0.1, 0.15]
    """

    value: float
    low: float
    high: float
    kind: Kind = "estimated"
    status: Status | None = None
    threshold: float | None = None
    note: str | None = None

    def __post_init__(self) -> None:
        for name in ("value", "low", "high"):
            object.__setattr__(self, name, float(getattr(self, name)))

    @classmethod
    def exact(cls, value: float) -> Self:
        """A number without Monte Carlo error."""
        return cls(value, value, value, "exact")

    @classmethod
    def total(cls, estimates: Iterable["Estimate"]) -> Self:
        """The sum of estimates whose intervals hold together, so that their ends add up."""
        parts = list(estimates)
        return cls(sum(e.value for e in parts), sum(e.low for e in parts), sum(e.high for e in parts))

    def scaled(self, factor: float) -> Self:
        """The same estimate in units ``factor`` (positive) times smaller."""
        threshold = None if self.threshold is None else self.threshold * factor
        return replace(
            self,
            value=self.value * factor,
            low=self.low * factor,
            high=self.high * factor,
            threshold=threshold,
        )

    def clipped(self, low: float, high: float = math.inf) -> Self:
        """The estimate of a number that is known to lie from ``low`` to ``high``."""
        value, lower, upper = (min(max(end, low), high) for end in (self.value, self.low, self.high))
        return replace(self, value=value, low=lower, high=upper)

    def within(self, limit: "Estimate") -> bool:
        """Whether the whole interval is at or below the whole of ``limit``'s."""
        return self.high <= limit.low

    def exceeds(self, limit: "Estimate") -> bool:
        """Whether the whole interval is above the whole of ``limit``'s."""
        return self.low > limit.high

    def judged(self, threshold: float, centre: float = 0.0) -> Self:
        """Set the status from how far the whole interval lies from ``centre``."""
        low, high = self.low - centre, self.high - centre
        status: Status = "undetermined"
        if (low > threshold or high < -threshold) and self.kind != "upper_bound":
            status = "affected"
        elif -threshold <= low and high <= threshold and self.kind != "lower_bound":
            status = "negligible"
        return replace(self, status=status, threshold=float(threshold))

    def to_dict(self) -> dict[str, Any]:
        """Every field, by name."""
        return asdict(self)

    def __float__(self) -> float:
        return self.value

    def __str__(self) -> str:
        if self.kind == "exact":
            return f"{self.value:.3g}"
        sign = {"lower_bound": ">= ", "upper_bound": "<= "}.get(self.kind, "")
        return f"{sign}{self.value:.3g} [{self.low:.3g}, {self.high:.3g}]"
