"""One look at the reference: regret, EVPI, tolerance and constraints, for every unit and in total."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

import numpy as np

from vbdecide.core.errors import FitError
from vbdecide.core.estimate import Estimate
from vbdecide.core.types import Array
from vbdecide.decisions.decision import Decision
from vbdecide.decisions.problem import DecisionProblem
from vbdecide.decisions.risks import Entropic
from vbdecide.regret.decision_draws import DecisionDraws
from vbdecide.regret.evpi import unit_evpis
from vbdecide.regret.interval import Regret, regret, violation_estimates
from vbdecide.regret.tails import check_tails, losses_beyond, unresolved_tail

TOLERATED_SHARE = 0.05


class Doubt(Enum):
    """Why regret or its tolerance has no upper limit."""

    #: A few extreme draws decide the loss, which may have no finite mean.
    HEAVY_TAIL = auto()
    #: The loss grows exponentially, and the draws do not show a tail that is light enough.
    EXPONENTIAL_LOSS = auto()
    #: The quantity has one value in every draw of the reference.
    CONSTANT_QUANTITY = auto()
    #: Too few draws lie in the tail that the decision depends on.
    SPARSE_TAIL = auto()
    #: EVPI is infinite or unstable, and so is the default tolerance.
    UNSTABLE_EVPI = auto()


@dataclass(frozen=True)
class ConstraintFinding:
    """How often the action breaks a chance constraint, as the fit promises and as the reference finds."""

    name: str
    limit: float
    allowed: float
    promised: float
    probability: Estimate


@dataclass(frozen=True, eq=False)
class Finding:
    """What one look found for one unit, or for the total.

    Attributes
    ----------
    action, best, rival
        The approximation's action, the reference's, and the one that comes closest to beating the first.
    growth
        The factor by which the reference should grow to settle what is open; infinite if none would.
    """

    action: Any
    best: Any
    rival: Any
    regret: Estimate
    evpi: Estimate
    tolerance: Estimate
    constraints: tuple[ConstraintFinding, ...] = ()
    doubt: Doubt | None = None
    growth: float = 1.0

    @property
    def comparisons(self) -> list[tuple[Estimate, Estimate]]:
        """Each estimate with the limit that it is held to: regret, then the constraints."""
        constraints = [(found.probability, Estimate.exact(found.allowed)) for found in self.constraints]
        return [(self.regret, self.tolerance), *constraints]

    @property
    def is_open(self) -> bool:
        """Whether no limit is surely exceeded, and one may be."""
        pairs = self.comparisons
        return not any(v.exceeds(limit) for v, limit in pairs) and not all(v.within(limit) for v, limit in pairs)


@dataclass(frozen=True, eq=False)
class Findings:
    """The finding for each unit, and for their total. A single decision is its own total."""

    units: list[Finding]
    total: Finding


def assess(approx: DecisionDraws, reference: DecisionDraws, actions: list[Any], alpha: float) -> Findings:
    """Estimate what the approximation's ``actions`` cost, at confidence 1 - ``alpha`` over all units at once."""
    decision, each = reference.decision, alpha / len(actions)
    solvable = replace(reference, problems=[_solvable(*pair) for pair in zip(reference.problems, actions, strict=True)])
    regrets = [
        regret(p, reference.sample, a, each, repeats=reference.repeats, parameter_draws=reference.parameter_draws)
        for p, a in zip(solvable.problems, actions, strict=True)
    ]
    evpis = unit_evpis(solvable, [found.best for found in regrets], each)
    stable = [evpi for evpi in evpis if np.isfinite(evpi.high)]
    floor = Estimate.total(stable or evpis).scaled(1 / len(evpis))
    units = []
    for at, (found, evpi) in enumerate(zip(regrets, evpis, strict=True)):
        scale = Estimate(max(evpi.value, floor.value), max(evpi.low, floor.low), max(evpi.high, floor.high))
        tolerance, constraints = _tolerance(decision, scale), _constraints(approx, reference, at, actions[at], each)
        finding = Finding(actions[at], found.best, found.rival, found.estimate, evpi, tolerance, constraints)
        units.append(_with_growth(_with_doubts(finding, solvable, at, found), found.lead))
    if len(units) == 1:
        return Findings(units, units[0])
    total_regret, total_evpi = Estimate.total(unit.regret for unit in units), Estimate.total(evpis)
    total = Finding(actions, None, None, total_regret, total_evpi, _tolerance(decision, total_evpi))
    return Findings(units, _with_growth(total))


def _solvable(problem: DecisionProblem, action: Any) -> DecisionProblem:
    """Where no action meets the constraints, regret is against those that break them no more than ``action`` does."""
    try:
        if not problem.allows(action):
            problem.solve()
    except FitError:
        broken = zip(problem.constraints, problem.violations(action), strict=True)
        return replace(problem, constraints=tuple(replace(c, limit=max(c.limit, p)) for c, p in broken if p < 1 - 1e-9))
    return problem


def _tolerance(decision: Decision, evpi: Estimate) -> Estimate:
    return evpi.scaled(TOLERATED_SHARE) if decision.tolerance is None else Estimate.exact(decision.tolerance)


def _constraints(
    approx: DecisionDraws, reference: DecisionDraws, at: int, action: Any, alpha: float
) -> tuple[ConstraintFinding, ...]:
    problem = reference.problems[at]
    promised = approx.problems[at].violations(action)
    found = violation_estimates(problem, reference.sample, action, alpha)
    return tuple(
        ConstraintFinding(c.name, c.limit, c.allowed, promise, estimate)
        for c, promise, estimate in zip(problem.constraints, promised, found, strict=True)
    )


def _with_doubts(finding: Finding, reference: DecisionDraws, at: int, found: Regret) -> Finding:
    problem, sample, action = reference.problems[at], reference.sample, finding.action

    def contrast(values: Array) -> Array:
        # Entropic risk weighs the whole loss exponentially, so nothing cancels between two actions.
        own = losses_beyond(problem, action, values)
        with np.errstate(invalid="ignore"):
            return own if isinstance(problem.risk, Entropic) else own - losses_beyond(problem, found.rival, values)

    gains = np.subtract(*(problem.risk.scores(problem.losses(a), problem.weights) for a in (action, found.rival)))
    tails = check_tails(problem, sample, contrast, gains - problem.weights @ gains)
    if tails.heavy:
        doubt, growth = Doubt.HEAVY_TAIL, np.inf
    elif tails.unproven:
        doubt, growth = Doubt.EXPONENTIAL_LOSS, 4.0 if sample.effective_size < 8000 else np.inf
    elif finding.is_open and not np.ptp(problem.quantity, axis=0).any():
        doubt, growth = Doubt.CONSTANT_QUANTITY, 30.0
    elif (shortfall := unresolved_tail(problem, sample, action)) or np.isinf(finding.regret.high):
        doubt, growth = Doubt.SPARSE_TAIL, 4 * (shortfall or 5)
    else:
        return finding
    return replace(finding, regret=replace(finding.regret, high=np.inf), doubt=doubt, growth=growth)


def _with_growth(finding: Finding, lead: float = 0.0) -> Finding:
    if not finding.is_open or finding.doubt:
        return finding
    if np.isinf(finding.tolerance.high):
        return replace(finding, doubt=Doubt.UNSTABLE_EVPI, growth=np.inf)
    regret = finding.regret
    pairs = replace(finding, regret=replace(regret, value=-lead) if regret.value == 0 else regret).comparisons
    return replace(finding, growth=max(_growth(value, limit) for value, limit in pairs if not value.within(limit)))


def _growth(value: Estimate, limit: Estimate) -> float:
    """Margins shrink with the root of the number of draws; the factor leaves some room for luck."""
    below = value.value <= limit.value
    margins = value.high - limit.low if below else limit.high - value.low
    gap = abs(value.value - limit.value)
    if gap == 0 or np.isinf(margins):
        return 4.0
    ratio = (margins + gap) / gap
    # Near zero regret, and for events never seen, the upper limit falls with the number of draws itself.
    return max(2.0, 2 * ratio if 0 <= value.value < 0.1 * limit.value or limit.value == 0 else 2 * ratio**2)
