"""The cheapest approximation that is safe for a decision."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from vbdecide.approximators.approximation import Approximation
from vbdecide.approximators.corrections.importance import ParetoSmoothed
from vbdecide.approximators.fit import MethodLike, as_method, name_of
from vbdecide.core.compute_budget import ComputeBudget, OutOfTime
from vbdecide.core.errors import FitError, VbdecideError
from vbdecide.core.estimate import Estimate
from vbdecide.core.runtime import one_thread
from vbdecide.core.types import Seed
from vbdecide.decisions.decision import Decision
from vbdecide.evaluation.evaluate import evaluate_keeping
from vbdecide.evaluation.inputs import bind
from vbdecide.evaluation.report import wording
from vbdecide.evaluation.report.report import Report
from vbdecide.interop.objects import as_model
from vbdecide.models.counting import counting

# Up to this many parameters a full covariance is about as cheap as a low-rank one.
_SMALL = 50


@dataclass(frozen=True)
class Attempt:
    """One method. ``outcome`` is a verdict, ``"not confirmed"``, ``"failed"`` or ``"not tried"``."""

    method: str
    outcome: str
    regret: Estimate | None = None
    reason: str | None = None


@dataclass(frozen=True, repr=False)
class Recommendation:
    """The first safe approximation, its report and what was tried; it unpacks into those three.

    If none was safe, ``approximation`` is None and ``report`` is that of the one with least regret, or None
    if the time ran out before any was fitted.
    """

    approximation: Approximation | None
    report: Report | None
    tried: tuple[Attempt, ...]

    def __iter__(self) -> Iterator[Any]:
        return iter((self.approximation, self.report, self.tried))

    def __str__(self) -> str:
        opening = "No approximation was shown to be safe; decide with the draws of vb.reference(model)."
        if self.approximation is not None:
            opening = f"Use {self.approximation.method}: it is safe, also on reference draws that did not choose it."
        rows = [(attempt.method, attempt.outcome, str(attempt.regret or "")) for attempt in self.tried]
        reasons = [f"{attempt.method}: {attempt.reason}" for attempt in self.tried if attempt.reason]
        table = wording.aligned([("method", "outcome", "regret [95% interval]"), *rows])
        return "\n".join([opening, "", *table, *wording.wrapped(reasons)])

    __repr__ = __str__


@one_thread()
def recommend(
    model: Any,
    decision: Decision,
    *,
    methods: Iterable[MethodLike] | None = None,
    max_seconds: float | None = None,
    rng: Seed = None,
) -> Recommendation:
    """Try approximations from cheap to dear, and give the first that is safe for this decision.

    A candidate that looks safe is judged again on a new reference, so that luck with the draws which
    chose it cannot pass it.

    Parameters
    ----------
    model
        A :class:`vbdecide.Model`, a built-in model or another library's.
    decision
        What will be decided with the fit.
    methods
        What to try, in order, each as :func:`vbdecide.fit` takes it. By default: mean-field, linear response,
        low-rank (above 50 parameters), full-rank, Student t, a mixture, and importance weighting.
    max_seconds
        The time for the whole search, fits included.
    rng
        A seed or generator.

    Returns
    -------
    Recommendation
        It unpacks into the approximation (None if none was safe), its report, and what was tried.

    Examples
    --------
    >>> import vbdecide as vb
    >>> model = vb.models.gaussian([0, 0], [[1, 0.9], [0.9, 1]])
    >>> vb.recommend(model, vb.Decision(vb.losses.Quantile(0.95), of="theta[0]"), rng=0).approximation.method
    'linear_response'
    """
    model, generator, budget = as_model(model), np.random.default_rng(rng), ComputeBudget.after(max_seconds)
    decision = bind(decision, model)
    if methods is None:
        cheap = ["meanfield", "linear_response", *(["lowrank"] if model.dim > _SMALL else [])]
        methods = [*cheap, "fullrank", "student_t", "mixture", ParetoSmoothed("student_t")]
    reference: Any = "auto"
    tried: list[Attempt] = []
    reports: list[Report] = []
    for method in [methods] if isinstance(methods, str) or not isinstance(methods, Iterable) else methods:
        try:
            # The first fit gets a second even of a spent budget, so that a quick model always has a report.
            with counting(budget if reports or budget.left > 1 else ComputeBudget.after(1)):
                # No warning if it did not converge: its report says so, and the verdict is what counts here.
                candidate = as_method(method).run(model, generator)
            if reports:
                budget.check()
        except OutOfTime:
            tried.append(Attempt(name_of(method), "not tried", reason="The time ran out; raise max_seconds."))
            return Recommendation(None, _least_regret(reports), tuple(tried))
        except VbdecideError as error:
            tried.append(Attempt(name_of(method), "failed", reason=str(error)))
            continue
        report, reference = evaluate_keeping(candidate, decision, reference, model, budget, generator)
        outcome: str = report.verdict
        if outcome == "safe":
            report, _ = evaluate_keeping(candidate, decision, "auto", model, budget, generator)
            outcome = "safe" if report.verdict == "safe" else "not confirmed"
        tried.append(Attempt(candidate.method, outcome, report.regret, report.reason))
        reports.append(report)
        if outcome == "safe":
            return Recommendation(candidate, report, tuple(tried))
        if report.reference["failures"]:
            break
    if not reports:
        raise FitError(f"No method could fit the model. {tried[0].reason if tried else 'methods is empty.'}")
    return Recommendation(None, _least_regret(reports), tuple(tried))


def _least_regret(reports: list[Report]) -> Report | None:
    return min(reports, key=lambda report: report.regret.value, default=None)
