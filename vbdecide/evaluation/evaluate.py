"""The main job: from a fit and a decision to a report."""

from typing import Any

import numpy as np

from vbdecide.core.compute_budget import ComputeBudget
from vbdecide.core.runtime import one_thread
from vbdecide.core.types import Seed
from vbdecide.decisions.decision import Decision
from vbdecide.evaluation.inputs import prepare
from vbdecide.evaluation.report.assemble import assemble, unjudged
from vbdecide.evaluation.report.report import Report
from vbdecide.evaluation.sequential import settle
from vbdecide.references.reference import Reference
from vbdecide.regret.decision_draws import DecisionDraws, Simulation


def evaluate(
    approx: Any,
    decision: Decision,
    reference: Any = "auto",
    *,
    model: Any = None,
    max_seconds: float | None = None,
    rng: Seed = None,
) -> Report:
    """Find what an approximation costs a decision, which error causes that, and what would repair it.

    Parameters
    ----------
    approx
        The result of :func:`vbdecide.fit`, draws, a file of draws, or another library's fit.
    decision
        What will be decided with it.
    reference
        The true posterior: ``"auto"``, ``"exact"``, ``"importance"``, ``"mcmc"`` or ``"nuts"`` to get it
        from the model, or a :class:`vbdecide.Reference`, draws, files of draws, or a known distribution.
    model
        The model, if the approximation does not carry it.
    max_seconds
        The time for the whole call. If it runs out before the reference is trusted, the verdict is ``undetermined``.
    rng
        A seed or generator.

    Returns
    -------
    Report
        The verdict, the regret and the metrics. Print it, or read its fields.

    Examples
    --------
    >>> import vbdecide as vb
    >>> fit = vb.fit(vb.models.gaussian([0, 0], [[1, 0.9], [0.9, 1]]), "meanfield", rng=0)
    >>> vb.evaluate(fit, vb.Decision(vb.losses.Quantile(0.95), of="theta[0] + theta[1]"), rng=0).verdict
    'affected'
    """
    return evaluate_keeping(
        approx, decision, reference, model, ComputeBudget.after(max_seconds), np.random.default_rng(rng)
    )[0]


@one_thread()
def evaluate_keeping(
    approx: Any,
    decision: Decision,
    reference: Any,
    model: Any,
    budget: ComputeBudget,
    rng: np.random.Generator,
    fit_seed: int | None = None,
) -> tuple[Report, Reference | None]:
    """:func:`evaluate`, and the reference as far as it was drawn if it can serve another fit.

    ``fit_seed`` fixes the draws taken from the fit, so that it has the same metrics under every decision.
    """
    fit_rng, reference_rng, report_rng = rng.spawn(3)
    if fit_seed is not None:
        fit_rng, report_rng = np.random.default_rng(fit_seed).spawn(2)
    inputs = prepare(approx, decision, reference, model, budget, fit_rng, reference_rng)
    fit, decision, draws, first = inputs.fit, inputs.decision, inputs.draws, inputs.reference
    if first is None:
        assert inputs.obstacle is not None
        simulation = Simulation.plan(decision, draws, 2**19, int(fit_rng.integers(2**31)))
        return unjudged(fit, DecisionDraws.of(decision, draws, simulation), inputs.obstacle, report_rng), None
    settled = settle(draws, decision, first, budget, reference_rng, inputs.obstacle)
    report = assemble(fit, settled, report_rng, budget)
    # Exact draws are cheap to make again, and the many that one close call needed would slow every later report.
    worth_keeping = first.can_extend and first.method != "exact" and not settled.mismatched
    return report, None if first.harm_only else settled.reference if worth_keeping else first
