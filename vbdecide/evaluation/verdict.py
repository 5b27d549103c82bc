"""The verdict on one decision, or on one unit of many."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from vbdecide.core.estimate import Estimate
from vbdecide.regret.findings import Finding, Findings

Verdict = Literal["safe", "affected", "undetermined"]
_BEST_TO_WORST = ("safe", "undetermined", "affected")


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


@dataclass(frozen=True, eq=False)
class Verdicts:
    """Every verdict on one set of findings.

    Attributes
    ----------
    overall
        The verdict on the decision.
    regret
        The verdict on the total regret alone, leaving out single units and constraints.
    units, constraints
        For each unit, its verdict and its constraints.
    close_calls
        The positions of the undetermined units that are known to be near their tolerance, and so hold nothing up.
    worst_unit
        The position of the unit that is served worst.
    open
        The findings whose intervals settle nothing, easiest to settle first, without the close calls.
    """

    overall: Verdict
    regret: Verdict
    units: list[Verdict]
    constraints: list[tuple[Violation, ...]]
    close_calls: tuple[int, ...]
    worst_unit: int
    open: list[Finding]


def decide(findings: Findings, *, reference_failed: bool = False, harm_only: bool = False) -> Verdicts:
    """The verdicts that the findings support.

    The whole is affected if the total or any unit is. It is safe if the total and all units but close calls are.

    Parameters
    ----------
    reference_failed
        The reference failed its checks, so it settles nothing.
    harm_only
        The reference can show harm but never safety, as when it is the fit's own draws reweighted.
    """

    def supported(verdict: Verdict) -> Verdict:
        return "undetermined" if reference_failed or (harm_only and verdict == "safe") else verdict

    units, total = findings.units, findings.total
    close_calls = set(findings.close_calls)
    distinct = units if len(units) == 1 else [*(u for at, u in enumerate(units) if at not in close_calls), total]
    return Verdicts(
        overall=supported(_worst(map(_of_finding, distinct))),
        regret=supported(_compare(total.regret, total.tolerance)),
        units=[supported(_of_finding(unit)) for unit in units],
        constraints=[_violations(unit) for unit in units],
        close_calls=() if reference_failed or harm_only else findings.close_calls,
        worst_unit=max(range(len(units)), key=lambda at: _harm(units[at])),
        open=sorted((finding for finding in distinct if finding.is_open), key=lambda finding: finding.growth),
    )


def _compare(value: Estimate, limit: Estimate) -> Verdict:
    return "safe" if value.within(limit) else "affected" if value.exceeds(limit) else "undetermined"


def _worst(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=_BEST_TO_WORST.index)


def _of_finding(finding: Finding) -> Verdict:
    return _worst(_compare(*pair) for pair in finding.comparisons)


def _violations(finding: Finding) -> tuple[Violation, ...]:
    return tuple(
        Violation(**vars(found), verdict=_compare(found.probability, Estimate.exact(found.allowed)))
        for found in finding.constraints
    )


def _harm(finding: Finding) -> tuple[float, ...]:
    """Orders units by verdict, then by the constraint that gave it, then by regret."""
    verdict = _of_finding(finding)
    broken = [v.probability.value / v.allowed for v in _violations(finding) if v.verdict == verdict != "safe"]
    share = finding.regret.value / (finding.tolerance.value + 1e-300)
    return _BEST_TO_WORST.index(verdict), max(broken, default=0), share, finding.evpi.value


def any_broken(constraints: Iterable[Violation]) -> bool:
    """Whether the action surely breaks a constraint, so that a low regret is no merit."""
    return any(found.verdict == "affected" for found in constraints)
