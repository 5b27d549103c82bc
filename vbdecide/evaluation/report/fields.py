"""What a report holds."""

import math
from dataclasses import dataclass, field
from typing import Any, NotRequired, TypedDict

from vbdecide.core.estimate import Estimate
from vbdecide.evaluation.report.storage import FORMAT_VERSION
from vbdecide.evaluation.verdict import Unit, Verdict, Violation
from vbdecide.regret.attribution.cause import Cause
from vbdecide.regret.bounds import Bound
from vbdecide.regret.tolerance import Level

UNKNOWN = Estimate(math.nan, -math.inf, math.inf)


@dataclass(frozen=True)
class Advice:
    """What to do about a fit that is affected.

    Attributes
    ----------
    refit
        The method to fit again with, by its name in :func:`vbdecide.fit`; None to act on the reference.
    run_longer
        The fit needs more iterations, in its own family or in the new one.
    regret
        The regret that the refit is forecast to leave, where there is a forecast.
    """

    refit: str | None
    run_longer: bool = False
    regret: float | None = None


class DecisionSummary(TypedDict):
    """The decision in words. ``unit`` is the one served worst, and ``tail`` the side and level of the tail gap.

    ``columns`` names the variables read that may be predictive draws, as nothing shows them to be parameters.
    """

    name: str
    loss: str
    risk: str
    quantity: str
    measured: str
    elements: list[str]
    unit: Any
    action_text: str
    best_action_text: str | None
    variables: NotRequired[list[str]]
    tail: NotRequired[list[Any]]
    columns: NotRequired[list[str]]


class ApproximationSummary(TypedDict):
    """The fit that was judged. What its source does not say is None.

    A study adds what the fit cost, and the ``revision`` and ``checksum`` by which it notices a changed method.
    """

    method: str | None
    source: str | None
    draws: int
    effective_size: float
    converged: bool | None
    tool: NotRequired[str | None]
    seconds: NotRequired[float]
    density_calls: NotRequired[int]
    revision: NotRequired[str]
    checksum: NotRequired[str]


class ReferenceSummary(TypedDict):
    """What the fit was judged against. ``method`` is None if there was nothing."""

    method: str | None
    draws: int
    effective_size: float
    diagnostics: dict[str, Any]
    failures: list[str]
    skipped: list[str]
    looks: NotRequired[int]
    density_calls: NotRequired[int]


@dataclass(frozen=True, kw_only=True, repr=False)
class ReportFields:
    """The data of a :class:`vbdecide.Report`, which describes each field."""

    verdict: Verdict
    reason: str | None
    action: Any
    best_action: Any = None
    best_action_error: float | list[float] | None = None
    regret: Estimate = UNKNOWN
    evpi: Estimate = UNKNOWN
    approximation_evpi: Estimate = UNKNOWN
    tolerance: float = math.nan
    tolerance_interval: Estimate = UNKNOWN
    share_of_evpi: float | None = None
    share_of_risk: float | None = None
    promised_risk: Estimate = UNKNOWN
    delivered_risk: Estimate = UNKNOWN
    level: Level | None = None
    probability_best: dict[str, dict[str, Estimate]] | None = None
    constraints: tuple[Violation, ...] = ()
    metrics: dict[str, Estimate] = field(default_factory=dict)
    decisive_metric: str | None = None
    affected_metrics: list[str] = field(default_factory=list)
    bounds: dict[str, Bound] = field(default_factory=dict)
    governing_metric: str | None = None
    attribution: dict[str, float] = field(default_factory=dict)
    repairs: dict[str, float] = field(default_factory=dict)
    driver: str | None = None
    cause: Cause | None = None
    advice: Advice | None = None
    units: tuple[Unit, ...] | None = None
    close_calls: int = 0
    decision: DecisionSummary
    approximation: ApproximationSummary
    reference: ReferenceSummary
    notes: tuple[str, ...] = ()
    curves: dict[str, Any] = field(default_factory=dict)
    format_version: int = FORMAT_VERSION

    def __post_init__(self) -> None:
        affected = [name for name, found in self.metrics.items() if found.status == "affected"]
        object.__setattr__(self, "affected_metrics", affected)
