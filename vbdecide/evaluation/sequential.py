"""Draw more from the reference until the verdict is clear, without spoiling the intervals."""

from dataclasses import dataclass, replace

import numpy as np

from vbdecide.core.align import align
from vbdecide.core.compute_budget import ComputeBudget
from vbdecide.core.draws import Draws
from vbdecide.core.pareto import KHAT_LIMIT, tail_shape
from vbdecide.core.types import Array
from vbdecide.core.weighted import weighted_quantile
from vbdecide.decisions.decision import Decision
from vbdecide.decisions.quantities.view import column_names
from vbdecide.decisions.risks import CVaR
from vbdecide.evaluation.findings import Judgement, choose, judge
from vbdecide.evaluation.pairing import pair, require_spread
from vbdecide.references.ladder import next_rung
from vbdecide.references.reference import Focus, Reference
from vbdecide.regret.decision_draws import DecisionDraws, Simulation

ALPHA = 0.05
FIRST_SIZE = 1000
# Each look spends a share of the error rate, so the interval holds wherever the looks stop.
_SHARES = (0.5, 0.2, 0.12, 0.08, 0.06, 0.04)
_MOST_SAMPLED, _MOST_BY_NUTS = 40_000, 10_000
_MOST_NUMBERS = 2**24
_OUTCOMES = (2**19, 2**21, 2**22)
_RARE = 0.02


@dataclass(frozen=True, eq=False)
class Settled:
    """The last look, and why there was no further one if the verdict is still open."""

    approx: DecisionDraws
    truth: DecisionDraws
    reference: Reference
    judgement: Judgement
    simulation: Simulation | None
    looks: int
    out_of_time: bool


def settle(
    draws: Draws, decision: Decision, reference: Reference, budget: ComputeBudget, rng: np.random.Generator
) -> Settled:
    """Look at the reference, and extend it while the verdict is open and more draws could close it."""
    seed = int(rng.integers(2**31))
    predictive = decision.predictive is not None
    shares = _SHARES if reference.can_extend else (0.6, 0.25, 0.15) if predictive else (1.0,)
    require_spread(reference.draws, "reference")
    approx = None
    for look, share in enumerate(shares):
        paired, truth_draws = pair(draws, reference.draws, decision)
        simulation = Simulation.plan(decision, truth_draws, _OUTCOMES[min(look, len(_OUTCOMES) - 1)], seed)
        if approx is None or predictive:
            approx = DecisionDraws.of(decision, paired, simulation)
            actions = choose(approx)
            align(truth_draws, paired, approx.columns)
        truth = DecisionDraws.of(decision, truth_draws, simulation)
        if reference.method == "draws" and not look and reference.sampler is None:
            reference = _diagnosed(reference, truth)
        judgement = judge(decision, approx, truth, actions, ALPHA * share, simulation)
        if reference.method == "importance" and not reference.diagnostics.failures:
            reference = _checked_for_loss(reference, truth, judgement)
        settled = Settled(approx, truth, reference, judgement, simulation, look + 1, not budget.left)
        if look + 1 == len(shares) or settled.out_of_time or (more := _more(settled, decision, budget, rng)) is None:
            break
        reference = more
    return settled


def _diagnosed(reference: Reference, truth: DecisionDraws) -> Reference:
    """Check draws that the user brought again, now that the elements which matter are known."""
    few = sum(map(len, truth.columns.values())) <= 50
    used = column_names(truth.draws, truth.columns) if few else list(truth.columns)
    return Reference.from_draws(truth.draws, used)


def _checked_for_loss(reference: Reference, truth: DecisionDraws, judgement: Judgement) -> Reference:
    """Fail an importance sample whose weights, times the gain that decides the verdict, have too heavy a tail."""
    finding, problem = judgement.units[judgement.worst], truth.problems[judgement.worst]
    gains = (problem.losses(finding.action) - problem.losses(finding.rival)).reshape(-1, truth.repeats).mean(axis=1)
    weights = problem.weights[:: truth.repeats] * truth.repeats
    gains = gains - weights @ gains
    terms = weights * np.sqrt(gains**2 + weights @ gains**2)
    if finding.doubt or terms.max() <= 0.03 * terms.sum() or (khat := tail_shape(terms)) <= KHAT_LIMIT:
        return reference
    failure = f"A few importance draws decide this loss (k-hat {khat:.2f}); a reference from NUTS would settle it."
    return replace(reference, diagnostics=reference.diagnostics.failing(failure))


def _more(settled: Settled, decision: Decision, budget: ComputeBudget, rng: np.random.Generator) -> Reference | None:
    """The reference for the next look, or None if there should be none."""
    reference, judgement, diagnostics = settled.reference, settled.judgement, settled.reference.diagnostics
    if not diagnostics.curable:
        return next_rung(reference, diagnostics.failures[0], rng=rng, max_seconds=budget.left)
    if not diagnostics.failures and judgement.verdict != "undetermined":
        return None
    growth = 3.0 if diagnostics.failures else judgement.open[0].growth
    if np.isinf(growth):
        # Among few draws, those from a light, distant mode look like the start of a heavy tail.
        if diagnostics.values.get("modes", 1) == 1 or diagnostics.effective_size >= 8 * FIRST_SIZE:
            return None
        growth = 8.0
    more_outcomes = settled.simulation is not None and settled.looks < len(_OUTCOMES) and not diagnostics.failures
    focus = _focus(settled, decision)
    size, most = diagnostics.effective_size, _most_size(settled, budget, focus is not None)
    hopeless = size >= 4 * FIRST_SIZE and size * growth > 30 * most and focus is None
    if not reference.can_extend or size >= 0.8 * most or hopeless:
        return reference if more_outcomes and not hopeless else None
    if not diagnostics.failures:
        growth = max(growth, judgement.open[-1].growth if np.isfinite(judgement.open[-1].growth) else 0)
    wanted = min(size * min(growth, 4 if focus and reference.method == "importance" else 8), most)
    return reference.extend(max(wanted, FIRST_SIZE), rng=rng, max_seconds=budget.left, focus=focus)


def _most_size(settled: Settled, budget: ComputeBudget, rare: bool) -> float:
    """Memory limits every reference. Without a time budget, so does patience where draws are dear."""
    width = sum(values[0].size for values in settled.truth.draws.values()) + settled.truth.sample.values[0].size
    most = min(2**21, _MOST_NUMBERS / width)
    dear = settled.reference.method in ("importance", "nuts") and np.isinf(budget.left)
    patience = _MOST_BY_NUTS if settled.reference.method == "nuts" and not rare else _MOST_SAMPLED
    return min(most, patience) if dear else most


def _focus(settled: Settled, decision: Decision) -> Focus | None:
    """The rare region that a single decision about parameters depends on, if there is one."""
    if settled.simulation is not None or len(settled.truth.problems) > 1:
        return None
    problem, finding = settled.truth.problems[0], settled.judgement.units[0]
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
