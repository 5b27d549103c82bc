"""Look at the reference and ask it for more until the verdict is clear, by alpha spending (Lan and DeMets 1983)."""

from dataclasses import dataclass, replace

import numpy as np

from vbdecide.core.align import align
from vbdecide.core.compute_budget import ComputeBudget
from vbdecide.core.draws import Draws
from vbdecide.core.types import Array
from vbdecide.core.weighted import weighted_quantile
from vbdecide.decisions.decision import Decision
from vbdecide.decisions.quantities.view import column_names
from vbdecide.decisions.risks import CVaR
from vbdecide.evaluation.label_switching import label_switching
from vbdecide.evaluation.pairing import pair, require_spread
from vbdecide.evaluation.verdict import Verdicts, decide
from vbdecide.references.failures import Failure
from vbdecide.references.reference import Reference
from vbdecide.references.sampling import Closeness, Focus, Goal
from vbdecide.regret.decision_draws import DecisionDraws, Simulation
from vbdecide.regret.findings import Finding, Findings, assess

ALPHA = 0.05
# Each look spends a share of the error rate, so the interval holds wherever the looks stop.
_SHARES = (0.5, 0.2, 0.12, 0.08, 0.06, 0.04)
_SHARES_OF_SIMULATIONS = (0.6, 0.25, 0.15)
_OUTCOMES = (2**19, 2**21, 2**22)
_RARE = 0.02
_MOST_NAMED = 50


@dataclass(frozen=True, eq=False)
class Settled:
    """The last look at the reference.

    Attributes
    ----------
    approx, posterior
        The decision on the approximation's draws, and on the reference's.
    verdicts
        What the ``findings`` support, given the reference's checks.
    out_of_time
        The budget ended while the reference could still have grown.
    mismatched
        The two sides may not mean the same thing. The reference then carries that failure, for this verdict only.
    """

    approx: DecisionDraws
    posterior: DecisionDraws
    reference: Reference
    findings: Findings
    verdicts: Verdicts
    simulation: Simulation | None
    looks: int
    out_of_time: bool
    mismatched: bool

    @property
    def closeness(self) -> Closeness:
        """Whether everything that is open lies within a factor of two of its limit."""
        pairs = [(v, limit) for found in self.verdicts.open for v, limit in found.comparisons if not v.within(limit)]
        if not pairs or not all(
            limit.value / 2 <= v.value <= 2 * limit.value and v.high < np.inf for v, limit in pairs
        ):
            return Closeness.UNKNOWN
        sure = all(limit.value / 2 <= v.low and v.high <= 2 * limit.value for v, limit in pairs)
        return Closeness.SURE if sure else Closeness.LIKELY

    @property
    def is_close_call(self) -> bool:
        """Whether that is sure."""
        return self.closeness is Closeness.SURE


def settle(
    draws: Draws,
    decision: Decision,
    reference: Reference,
    budget: ComputeBudget,
    rng: np.random.Generator,
    mismatch: Failure | None = None,
) -> Settled:
    """Judge the action that ``draws`` pick, improving the reference while that could close an open verdict.

    ``mismatch`` is a reason to doubt that the reference is of the fit's posterior. No more draws would remove it.
    """
    seed = int(rng.integers(2**31))
    predictive = decision.predictive is not None
    shares = _SHARES if reference.can_extend else _SHARES_OF_SIMULATIONS
    require_spread(reference.draws, "reference")
    approx = None
    for look, share in enumerate(shares, 1):
        paired, aligned = pair(draws, reference.draws, decision)
        simulation = Simulation.plan(decision, aligned, _OUTCOMES[min(look, len(_OUTCOMES)) - 1], seed)
        if approx is None or predictive:
            approx = DecisionDraws.of(decision, paired, simulation)
            actions = approx.best_actions()
            align(aligned, paired, approx.columns)
        posterior = DecisionDraws.of(decision, aligned, simulation)
        findings = assess(approx, posterior, actions, ALPHA * share)
        reference = reference.checked_for(aligned, _elements(posterior), _deciding_gains(posterior, findings))
        if mismatch := mismatch or (label_switching(decision, paired, aligned, reference.model) if look == 1 else None):
            reference = replace(reference, diagnostics=reference.diagnostics.failing(mismatch))
        verdicts = decide(findings, reference_failed=bool(reference.diagnostics.faults), harm_only=reference.harm_only)
        out_of_time = reference.can_extend and not budget.left
        settled = Settled(
            approx, posterior, reference, findings, verdicts, simulation, look, out_of_time, bool(mismatch)
        )
        if verdicts.overall != "undetermined" or mismatch or look == len(shares) or not budget.left:
            break
        size = _growth(verdicts.open) * reference.diagnostics.effective_size
        goal = Goal(size, _focus(settled), settled.closeness)
        if (improved := reference.improved(goal, budget, rng)) is not None:
            reference = improved
        elif not _needs_more_outcomes(settled):
            break
    return settled


def _elements(posterior: DecisionDraws) -> list[str]:
    """The elements that the decision reads; where those are many, their variables."""
    few = sum(map(len, posterior.columns.values())) <= _MOST_NAMED
    return column_names(posterior.draws, posterior.columns) if few else list(posterior.columns)


def _deciding_gains(posterior: DecisionDraws, findings: Findings) -> Array | None:
    """For each draw, the worst unit's loss beyond its closest rival's; None if that has no trustworthy mean anyway."""
    at = decide(findings).worst_unit
    finding, problem = findings.units[at], posterior.problems[at]
    gains = (problem.losses(finding.action) - problem.losses(finding.rival)).reshape(-1, posterior.repeats).mean(axis=1)
    return None if finding.doubt or len(gains) != posterior.draws.n_draws else gains


def _growth(open_findings: list[Finding]) -> float:
    """The factor that should settle every open finding that more draws can settle; infinite if there is none."""
    return max((finding.growth for finding in open_findings if np.isfinite(finding.growth)), default=np.inf)


def _needs_more_outcomes(settled: Settled) -> bool:
    """Whether simulating more outcomes of the same draws could settle the verdict."""
    if settled.posterior.repeats == 1 or settled.looks >= len(_OUTCOMES) or settled.reference.diagnostics.faults:
        return False
    return bool(np.isfinite(_growth(settled.verdicts.open)))


def _focus(settled: Settled) -> Focus | None:
    """The rare region that a single decision about parameters depends on, if there is one."""
    if settled.simulation is not None or len(settled.posterior.problems) > 1:
        return None
    decision, problem, finding = settled.posterior.decision, settled.posterior.problems[0], settled.findings.units[0]
    level, cutoff = problem.loss.tail_level, getattr(problem.loss, "cutoff", None)
    if cutoff is not None:
        level = float(problem.weights @ (problem.quantity <= cutoff))
    by_loss = isinstance(problem.risk, CVaR)
    if isinstance(problem.risk, CVaR):
        level = problem.risk.level
    if level is None or min(level, 1 - level) > _RARE or (problem.quantity.ndim > 1 and not by_loss):
        return None

    def depth(quantity: Array) -> Array:
        return problem.losses(finding.action, quantity) if by_loss else quantity * (1 if level > 0.5 else -1)

    edge = weighted_quantile(depth(problem.quantity), problem.weights, 1 - max(3 * min(level, 1 - level), 3e-4))
    return lambda draws: depth(decision.quantity(pair(settled.approx.draws, draws, decision)[1])) >= edge
