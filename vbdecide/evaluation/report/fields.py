"""What a report holds."""

import math
from dataclasses import dataclass, field
from typing import Any, NotRequired, TypedDict

from vbdecide.core.estimate import Estimate
from vbdecide.evaluation.report.storage import FORMAT_VERSION
from vbdecide.evaluation.verdict import Unit, Verdict, Violation
from vbdecide.regret.bounds import Bound

UNKNOWN = Estimate(math.nan, -math.inf, math.inf)


class DecisionSummary(TypedDict):
    """The decision in words. ``unit`` is the one served worst, and ``tail`` the side and level of the tail gap."""

    name: str
    loss: str
    risk: str
    quantity: str
    measured: str
    elements: list[str]
    unit: Any
    action_text: str
    best_action_text: str | None
    tail: NotRequired[list[Any]]


class ApproximationSummary(TypedDict):
    """The fit that was judged. What its source does not say is None."""

    method: str | None
    source: str | None
    draws: int
    effective_size: float
    converged: bool | None


class ReferenceSummary(TypedDict):
    """What the fit was judged against. ``method`` is None if there was nothing."""

    method: str | None
    draws: int
    effective_size: float
    diagnostics: dict[str, Any]
    failures: list[str]
    skipped: list[str]
    looks: NotRequired[int]


@dataclass(frozen=True, kw_only=True, repr=False)
class ReportFields:
    """The data of a :class:`vbdecide.Report`, which describes each field."""

    verdict: Verdict
    reason: str | None
    action: Any
    best_action: Any = None
    regret: Estimate = UNKNOWN
    evpi: Estimate = UNKNOWN
    tolerance: float = math.nan
    tolerance_interval: Estimate = UNKNOWN
    share_of_evpi: float | None = None
    share_of_risk: float | None = None
    promised_risk: Estimate = UNKNOWN
    delivered_risk: Estimate = UNKNOWN
    constraints: tuple[Violation, ...] = ()
    metrics: dict[str, Estimate] = field(default_factory=dict)
    bounds: dict[str, Bound] = field(default_factory=dict)
    governing_metric: str | None = None
    attribution: dict[str, float] = field(default_factory=dict)
    repairs: dict[str, float] = field(default_factory=dict)
    driver: str | None = None
    units: tuple[Unit, ...] | None = None
    decision: DecisionSummary
    approximation: ApproximationSummary
    reference: ReferenceSummary
    notes: tuple[str, ...] = ()
    curves: dict[str, Any] = field(default_factory=dict)
    format_version: int = FORMAT_VERSION
