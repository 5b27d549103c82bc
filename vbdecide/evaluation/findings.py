"""One look at the reference: regret, tolerance and verdict for every unit and in total."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vbdecide.core.errors import FitError
from vbdecide.core.estimate import Estimate
from vbdecide.core.types import Array
from vbdecide.core.weighted import representative_rows
from vbdecide.decisions.decision import Decision
from vbdecide.decisions.problem import DecisionProblem
from vbdecide.decisions.quantities.view import View
from vbdecide.decisions.risks import Entropic
from vbdecide.evaluation.verdict import Verdict, Violation, judge_against, worst_of
from vbdecide.regret.decision_draws import DecisionDraws, Simulation
from vbdecide.regret.evpi import evpi, predictive_evpi
from vbdecide.regret.interval import Regret, regret, violation_estimates
from vbdecide.regret.tails import check_tails, losses_beyond, unresolved_tail

TOLERATED_SHARE = 0.05
_KNOWN_PARAMETER_DRAWS = 128


@dataclass(frozen=True, eq=False)
class Finding:
    """What one look found for one unit, or for the total.

    ``doubt`` says why the regret has no upper limit. ``growth`` is the factor by which the reference
    should grow to settle an undetermined verdict, and is infinite if no number of draws would.
    """

    action: Any
    best: Any
    rival: Any
    regret: Estimate
    evpi: Estimate
    tolerance: Estimate
    violations: tuple[Violation, ...] = ()
    doubt: str | None = None
    growth: float = 1.0

    @property
    def verdict(self) -> Verdict:
        """Constraints and regret together."""
        return worst_of([judge_against(self.regret, self.tolerance), *(v.verdict for v in self.violations)])


@dataclass(frozen=True, eq=False)
class Judgement:
    """The findings for each unit, and for their total."""

    units: list[Finding]
    total: Finding

    @property
    def verdict(self) -> Verdict:
        """Affected if the total or any unit is, and safe only if all are."""
        return worst_of(finding.verdict for finding in (self.total, *self.units))

    @property
    def open(self) -> list[Finding]:
        """The findings that are undetermined, easiest to settle first."""
        findings = {id(finding): finding for finding in (*self.units, self.total)}.values()
        return sorted((f for f in findings if f.verdict == "undetermined"), key=lambda finding: finding.growth)

    @property
    def worst(self) -> int:
        """The unit that is served worst."""
        return self.units.index(max(self.units, key=_harm))


def _harm(finding: Finding) -> tuple[float, ...]:
    """Orders units by verdict, then by the constraint that gave it, then by regret."""
    verdict = finding.verdict
    broken = [v.probability.value / v.allowed for v in finding.violations if v.verdict == verdict != "safe"]
    rank = ("safe", "undetermined", "affected").index(verdict)
    return rank, max(broken, default=0), finding.regret.value / (finding.tolerance.value + 1e-300), finding.evpi.value


def choose(approx: DecisionDraws) -> list[Any]:
    """The action that the approximation picks for each unit."""
    actions = [problem.solve() for problem in approx.problems]
    for problem, action in zip(approx.problems, actions, strict=True):
        problem.require_rowwise(action)
        problem.require_slope(action)
    return actions


def judge(
    decision: Decision,
    approx: DecisionDraws,
    reference: DecisionDraws,
    actions: list[Any],
    alpha: float,
    simulation: Simulation | None,
) -> Judgement:
    """Judge the ``actions`` at confidence 1 - ``alpha``, simultaneously over the units."""
    each = alpha / len(actions)
    given, problems = reference, [_solvable(*pair) for pair in zip(reference.problems, actions, strict=True)]
    reference = replace(given, problems=problems)
    regrets = [
        regret(p, reference.sample, a, each, repeats=reference.repeats, parameter_draws=reference.parameter_draws)
        for p, a in zip(reference.problems, actions, strict=True)
    ]
    if simulation is None:
        worths = [evpi(p, reference.sample, r.best, each) for p, r in zip(reference.problems, regrets, strict=True)]
    else:
        worths = _predictive_worths(decision, reference, simulation, each)
    total_worth = Estimate.total(worths)
    stable = [worth for worth in worths if np.isfinite(worth.high)]
    floor = Estimate.total(stable or worths).scaled(1 / len(worths))
    units = []
    for at, (found, worth) in enumerate(zip(regrets, worths, strict=True)):
        scale = Estimate(max(worth.value, floor.value), max(worth.low, floor.low), max(worth.high, floor.high))
        finding = Finding(actions[at], found.best, found.rival, found.estimate, worth, _tolerance(decision, scale))
        violations = _violations(approx.problems[at], given, at, actions[at], each)
        units.append(
            _with_growth(_with_doubts(replace(finding, violations=violations), reference, at, found), found.lead)
        )
    if len(units) == 1:
        return Judgement(units, units[0])
    regret_sum = Estimate.total([unit.regret for unit in units])
    total = Finding(actions, None, None, regret_sum, total_worth, _tolerance(decision, total_worth))
    return Judgement(units, _with_growth(total))


def _solvable(problem: DecisionProblem, action: Any) -> DecisionProblem:
    """Where no action meets the constraints, regret is against those that break them no more than ``action`` does."""
    try:
        if not problem.allows(action):
            problem.solve()
    except FitError:
        broken = zip(problem.constraints, problem.violations(action), strict=True)
        return replace(problem, constraints=tuple(replace(c, limit=max(c.limit, p)) for c, p in broken if p < 1 - 1e-9))
    return problem


def _tolerance(decision: Decision, worth: Estimate) -> Estimate:
    return worth.scaled(TOLERATED_SHARE) if decision.tolerance is None else Estimate.exact(decision.tolerance)


def _predictive_worths(
    decision: Decision, reference: DecisionDraws, simulation: Simulation, alpha: float
) -> list[Estimate]:
    """Simulate many outcomes for a few draws that span the posterior."""
    draws, groups = reference.draws, _KNOWN_PARAMETER_DRAWS
    pool = representative_rows(np.arange(draws.n_draws), draws.weights, 16 * groups)
    typical = decision.simulate(View(draws, rows=pool), 16, simulation.seed, shared=True).reshape(len(pool), -1)
    rows = pool[np.argsort(typical.mean(axis=1))[8::16]]
    repeats = max(64, simulation.draws * simulation.repeats // groups)
    weights = np.full(groups * repeats, 1 / (groups * repeats))
    sets = [
        decision.problems(decision.simulate(View(draws, rows=rows), repeats, simulation.seed + i, shared=True), weights)
        for i in (1, 2)
    ]
    return [predictive_evpi(pair, groups, alpha) for pair in zip(*sets, strict=True)]


def _violations(
    promised: DecisionProblem, reference: DecisionDraws, at: int, action: Any, alpha: float
) -> tuple[Violation, ...]:
    found = violation_estimates(reference.problems[at], reference.sample, action, alpha)
    return tuple(
        Violation(c.name, c.limit, c.allowed, promise, estimate, judge_against(estimate, Estimate.exact(c.allowed)))
        for c, promise, estimate in zip(promised.constraints, promised.violations(action), found, strict=True)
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
        doubt, growth = "The loss may have no finite mean: a few extreme draws decide it. Use a bounded loss.", np.inf
    elif tails.unproven:
        doubt = (
            "The loss grows exponentially, and the draws do not show a tail light enough for it to have a finite mean. "
            "Cap the loss; more draws help only if the tail is light."
        )
        growth = 4.0 if sample.effective_size < 8000 else np.inf
    elif finding.verdict == "undetermined" and not np.ptp(problem.quantity, axis=0).any():
        doubt, growth = "The quantity is constant in the reference; decide about a variable that varies.", 30.0
    elif (shortfall := unresolved_tail(problem, sample, action)) or np.isinf(finding.regret.high):
        doubt, growth = (
            "The reference has too few draws in the tail that the decision depends on.",
            4 * (shortfall or 5),
        )
    else:
        return finding
    return replace(finding, regret=replace(finding.regret, high=np.inf), doubt=doubt, growth=growth)


def _with_growth(finding: Finding, lead: float = 0.0) -> Finding:
    if finding.verdict != "undetermined" or finding.doubt:
        return finding
    if np.isinf(finding.tolerance.high):
        doubt = "The value of perfect information is infinite or unstable, so give a tolerance in the loss's units."
        return replace(finding, doubt=doubt, growth=np.inf)
    regret = finding.regret
    pairs = [(replace(regret, value=-lead) if regret.value == 0 else regret, finding.tolerance)]
    pairs += [(v.probability, Estimate.exact(v.allowed)) for v in finding.violations]
    return replace(finding, growth=max(_growth(*pair) for pair in pairs if judge_against(*pair) == "undetermined"))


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
