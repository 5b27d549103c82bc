"""One look at the reference: regret, EVPI, tolerance and constraints, for every unit and in total."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

import numpy as np

from vbdecide.core.errors import FitError
from vbdecide.core.estimate import Estimate
from vbdecide.decisions.problem import DecisionProblem
from vbdecide.regret.decision_draws import DecisionDraws
from vbdecide.regret.evpi import unit_evpis
from vbdecide.regret.interval import Regret, regret, violation_estimates
from vbdecide.regret.tails import check_gain_tails, unresolved_tail
from vbdecide.regret.tolerance import Cap, Level, capped, default_tolerances, levels_reached
from vbdecide.regret.vectorised import regrets_at_once

# Batch means understate the error of slow chains a little, so no interval spends over half of the usual 5%.
_MOST_ALPHA = 0.025
#: Among many units, one that may be beyond its tolerance but not beyond this many times it is a close call.
CLOSE_CALL_RATIO = 3.0
# Among fewer units a near tie is not to be expected, so each must pass as it would alone.
_MANY_UNITS = 10
# Below these effective sizes, a light tail may still pass for a heavy one or for an exponential one.
_SIZE_TO_SHOW_HEAVY, _SIZE_TO_SHOW_LIGHT = 2000, 8000
# A forecast without room for luck would fall short half of the time.
_ROOM_FOR_LUCK = 1.5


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
    level
        For a limit or an interval, the level that it promises and the one that it reaches.
    cap
        What lowered the default tolerance, if anything did.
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
    level: Level | None = None
    cap: Cap | None = None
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
    """The finding for each unit, and for their total. A single decision is its own total.

    ``close_calls`` are the positions of the open units whose regret is known to be near their tolerance.
    """

    units: list[Finding]
    total: Finding
    close_calls: tuple[int, ...] = ()


def assess(approx: DecisionDraws, reference: DecisionDraws, actions: list[Any], alpha: float) -> Findings:
    """Estimate what the approximation's ``actions`` cost, at confidence 1 - ``alpha`` over all units at once."""
    decision, each = reference.decision, min(alpha, _MOST_ALPHA) / len(actions)
    solvable = replace(reference, problems=[_solvable(*pair) for pair in zip(reference.problems, actions, strict=True)])
    actions, regrets, evpis, tail_doubts = _estimates(approx, solvable, actions, each)
    best = [found.best for found in regrets]
    # Where a constraint sets the best action, neither its level nor the spread of a gain says what matters.
    bound = [problem.constraints_bind(action) for problem, action in zip(reference.problems, best, strict=True)]
    levels = [None if bound[at] else level for at, level in enumerate(levels_reached(reference, actions, best, each))]
    stated = [level if decision.loss.states_level else None for level in levels]
    if decision.tolerance is None:
        tolerances, total_tolerance = default_tolerances(decision.loss, evpis, stated)
    else:
        total_tolerance = Estimate.exact(decision.tolerance)
        tolerances = [total_tolerance] * len(actions)
    units = []
    for at, (action, found) in enumerate(zip(actions, regrets, strict=True)):
        constraints = _constraints(approx, reference, at, action, each)
        unit = Finding(
            action, found.best, found.rival, found.estimate, evpis[at], tolerances[at], constraints, levels[at]
        )
        if at in tail_doubts:
            doubt, growth = tail_doubts[at]
            unit = replace(unit, regret=replace(unit.regret, high=np.inf), doubt=doubt, growth=growth)
        if decision.tolerance is None and not bound[at]:
            tolerance, cap = capped(unit.tolerance, unit.regret, found.spread, stated[at])
            unit = replace(unit, tolerance=tolerance, cap=cap)
        if unit.is_open and not unit.doubt and not np.ptp(reference.problems[at].quantity, axis=0).any():
            unit = replace(unit, regret=replace(unit.regret, high=np.inf), doubt=Doubt.CONSTANT_QUANTITY, growth=30.0)
        units.append(_with_growth(unit, reference, found.lead))
    return Findings(units, units[0]) if len(units) == 1 else _together(units, total_tolerance, reference, alpha, each)


def _estimates(
    approx: DecisionDraws, reference: DecisionDraws, actions: list[Any], alpha: float
) -> tuple[list[Any], list[Regret], list[Estimate], dict[int, tuple[Doubt, float]]]:
    """Each unit's action, regret and EVPI; and for those whose tail is in doubt, the doubt and the growth needed."""
    found, actions, singly = regrets_at_once(reference, actions, alpha), list(actions), {}
    for at in sorted(set(range(len(actions))) - set(found)):
        actions[at], singly[at] = _cross_checked(approx.problems[at], reference, at, actions[at], alpha)
    evpis = unit_evpis(reference, {at: one.best for at, one in singly.items()})
    found |= {at: (singly[at], evpis[at]) for at in singly}
    doubts = {at: doubt for at, one in singly.items() if (doubt := _tail_doubt(reference, at, actions[at], one))}
    units = range(len(actions))
    return actions, [found[at][0] for at in units], [found[at][1] for at in units], doubts


def _together(
    units: list[Finding], tolerance: Estimate, reference: DecisionDraws, alpha: float, each: float
) -> Findings:
    """The total of units whose limits are simultaneous, each at error rate ``each``, and the close calls."""
    critical = reference.sample.critical_value
    # The error of a sum is at most the sum of its parts' errors, so its upper limit ignores their number.
    highs = [_narrowed(unit.regret, critical(min(alpha, _MOST_ALPHA)) / critical(each)).high for unit in units]
    regret = replace(Estimate.total(unit.regret for unit in units), high=sum(highs))
    evpi = Estimate.total(unit.evpi for unit in units)
    total = _with_growth(Finding([unit.action for unit in units], None, None, regret, evpi, tolerance), reference)
    if len(units) < _MANY_UNITS:
        return Findings(units, total)

    # A large unit must not hide the others in the total, so they are also averaged, each in its own tolerance.
    tolerances = np.array([unit.tolerance.low for unit in units]) + 1e-150
    values = [unit.regret.value for unit in units]
    mean_share = Estimate(np.mean(values / tolerances), 0, np.mean(highs / tolerances))
    close_calls, one_sided = [], critical(2 * alpha) / critical(each)
    for at, unit in enumerate(units):
        # All units must pass, so each is tested alone (Berger 1982).
        alone, ceiling = _narrowed(unit.regret, one_sided), unit.tolerance.scaled(CLOSE_CALL_RATIO)
        conditions = [(alone, ceiling), (mean_share, Estimate.exact(1))]
        may_pass = not alone.exceeds(unit.tolerance) and all(v.value <= limit.value for v, limit in conditions)
        if not (may_pass and _only_regret_is_open(unit)):
            continue
        if growths := [_growth(value, limit) for value, limit in conditions if not value.within(limit)]:
            units[at] = replace(unit, growth=min(unit.growth, max(growths)))
        else:
            close_calls.append(at)
    return Findings(units, total, tuple(close_calls))


def _only_regret_is_open(unit: Finding) -> bool:
    _, *constraints = unit.comparisons
    return unit.is_open and not unit.doubt and all(value.within(limit) for value, limit in constraints)


def _narrowed(regret: Estimate, ratio: float) -> Estimate:
    """The limits at ``ratio`` times the critical value. Being convex in it, neither lies above these."""
    value = regret.value
    return Estimate(value, value - ratio * (value - regret.low), value + ratio * (regret.high - value))


def _cross_checked(
    fit: DecisionProblem, reference: DecisionDraws, at: int, action: Any, alpha: float
) -> tuple[Any, Regret]:
    """The fit's action and its regret. Where the fit too prefers the reference's action, the search was at fault."""
    for _ in range(2):
        found = regret(
            reference.problems[at], reference.sample, action, alpha, reference.repeats, reference.parameter_draws
        )
        tested, action = action, fit.improved(action, found.best)
        if action is tested:
            return action, found
    # The two actions differ by less than the search can resolve, which is no evidence of harm.
    return tested, replace(found, estimate=replace(found.estimate, low=min(found.estimate.low, 0.0)))


def _solvable(problem: DecisionProblem, action: Any) -> DecisionProblem:
    """Where no action meets the constraints, regret is against those that break them no more than ``action`` does."""
    try:
        if not problem.allows(action):
            problem.solve()
    except FitError:
        broken = zip(problem.constraints, problem.violations(action), strict=True)
        return replace(problem, constraints=tuple(replace(c, limit=max(c.limit, p)) for c, p in broken if p < 1 - 1e-9))
    return problem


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


def _tail_doubt(reference: DecisionDraws, at: int, action: Any, found: Regret) -> tuple[Doubt, float] | None:
    problem, sample = reference.problems[at], reference.sample
    tails = check_gain_tails(reference, at, action, found.rival)
    if tails.heavy:
        return Doubt.HEAVY_TAIL, _growth_to_recheck(reference, _SIZE_TO_SHOW_HEAVY)
    if tails.unproven:
        return Doubt.EXPONENTIAL_LOSS, _growth_to_recheck(reference, _SIZE_TO_SHOW_LIGHT)
    if (shortfall := unresolved_tail(problem, sample, action)) or np.isinf(found.estimate.high):
        return Doubt.SPARSE_TAIL, 4 * (shortfall or 2)
    return None


def _growth_to_recheck(reference: DecisionDraws, enough: float) -> float:
    return 4.0 if reference.parameter_draws < enough else np.inf


def _with_growth(finding: Finding, reference: DecisionDraws, lead: float = 0.0) -> Finding:
    if not finding.is_open or finding.doubt:
        return finding
    (regret, tolerance), *pairs = finding.comparisons
    if np.isinf(tolerance.high) and (tolerance.low == 0 or regret.value > tolerance.value):
        return replace(finding, doubt=Doubt.UNSTABLE_EVPI, growth=_growth_to_recheck(reference, _SIZE_TO_SHOW_HEAVY))
    if finding.level and finding.cap is Cap.LEVEL:
        pairs.append((finding.level.error, Estimate.exact(1)))
    elif regret.value == 0 and lead:
        pairs.append((replace(regret, value=-lead), tolerance))
    elif reference.problems[0].actions.continuous and not pairs:
        # On a continuum regret is the square of an error in the action, and it is that error that shrinks.
        pairs.append((_root(regret), _root(tolerance)))
    else:
        pairs.append((regret, tolerance))
    return replace(finding, growth=max(_growth(value, limit) for value, limit in pairs if not value.within(limit)))


def _root(estimate: Estimate) -> Estimate:
    return Estimate(*np.sqrt([estimate.value, estimate.low, estimate.high]))


def _growth(value: Estimate, limit: Estimate) -> float:
    """The factor in draws at which both margins, which shrink with its root, fit between the two values."""
    lesser, greater = (value, limit) if value.value <= limit.value else (limit, value)
    margins, gap = lesser.high - lesser.value + greater.value - greater.low, greater.value - lesser.value
    if gap == 0 or np.isinf(margins):
        return 4.0
    # For events never seen, the upper limit falls with the number of draws itself.
    return _ROOM_FOR_LUCK * (margins / gap) ** (1 if value.value == 0 or limit.value == 0 else 2)
