"""The verdict on one decision, or on one unit of many."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from vbdecide.core.estimate import Estimate

Verdict = Literal["safe", "affected", "undetermined"]


@dataclass(frozen=True)
class Violation:
    """How often the chosen action breaks a chance constraint, as the fit promises and as the reference finds.

    ``allowed`` is the limit plus its slack.
    """

    name: str
    limit: float
    allowed: float
    promised: float
    probability: Estimate
    verdict: Verdict


@dataclass(frozen=True)
class Unit:
    """One unit's result. The fields mean what they do in :class:`vbdecide.Report`."""

    label: Any
    verdict: Verdict
    reason: str | None
    action: Any
    best_action: Any
    regret: Estimate
    evpi: Estimate
    tolerance: float
    constraints: tuple[Violation, ...]


def judge_against(value: Estimate, limit: Estimate) -> Verdict:
    """Safe if all of ``value``'s interval is within all of ``limit``'s, and affected if it is all beyond."""
    if value.high <= limit.low:
        return "safe"
    return "affected" if value.low > limit.high else "undetermined"


def any_broken(constraints: Iterable[Violation]) -> bool:
    """Whether the action surely breaks a constraint, so that a low regret is no merit."""
    return any(found.verdict == "affected" for found in constraints)


def worst_of(verdicts: Iterable[Verdict]) -> Verdict:
    """Affected if any is, and safe only if all are."""
    return max(verdicts, key=("safe", "undetermined", "affected").index)
