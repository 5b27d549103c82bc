"""Why a verdict is undetermined and what would settle it, in words."""

import math
from collections.abc import Sequence
from typing import Any

from vbdecide.evaluation.sequential import Settled
from vbdecide.references.failures import NEXT_STEP, TimeRanOut
from vbdecide.regret.findings import Doubt, Finding

_DOUBTS = {
    Doubt.HEAVY_TAIL: "The loss may have no finite mean: a few extreme draws decide it. Use a bounded loss.",
    Doubt.EXPONENTIAL_LOSS: (
        "The loss grows exponentially, and the draws do not show a tail light enough for it to have a finite mean. "
        "Cap the loss; more draws help only if the tail is light."
    ),
    Doubt.CONSTANT_QUANTITY: "The quantity is constant in the reference; decide about a variable that varies.",
    Doubt.SPARSE_TAIL: "The reference has too few draws in the tail that the decision depends on.",
    Doubt.UNSTABLE_EVPI: (
        "The value of perfect information is infinite or unstable, so give a tolerance in the loss's units."
    ),
}
_MOST_PRACTICAL_DRAWS = 1e8


def overall_reason(settled: Settled, labels: Sequence[Any] | None) -> str | None:
    """Why the whole decision is undetermined, if it is. ``labels`` name its units."""
    if settled.verdicts.overall != "undetermined":
        return None
    if shared := reference_reason(settled):
        return shared
    hardest, units = settled.verdicts.open[-1], settled.findings.units
    if labels is None:
        return _open_reason(hardest, settled)
    where = f"unit {labels[units.index(hardest)]}" if hardest in units else "the total"
    return f"Hardest to settle is {where}. {_open_reason(hardest, settled)}"


def unit_reason(settled: Settled, at: int) -> str | None:
    """Why the unit at this position is undetermined, if it is."""
    if settled.verdicts.units[at] != "undetermined":
        return None
    return reference_reason(settled) or _open_reason(settled.findings.units[at], settled)


def reference_reason(settled: Settled) -> str | None:
    """What keeps the reference from settling any decision, if anything does."""
    if faults := settled.reference.diagnostics.faults:
        return " ".join([*map(str, faults), *([] if TimeRanOut() in faults else _lateness(settled))])
    if settled.reference.harm_only:
        return f"Reweighting the fit's own draws shows no clear harm, but it can never show safety. {NEXT_STEP}"
    return None


def _lateness(settled: Settled) -> list[str]:
    return ["The time budget ran out."] if settled.out_of_time else []


def _open_reason(finding: Finding, settled: Settled) -> str:
    (regret, tolerance), *constraints = finding.comparisons
    if finding.doubt:
        why = _DOUBTS[finding.doubt]
    elif not all(probability.within(limit) for probability, limit in constraints):
        why = "The reference cannot tell whether the constraint holds."
    else:
        why = (
            f"Regret lies between {regret.low:.3g} and {regret.high:.3g}, on both sides of the tolerance "
            f"({tolerance.low:.3g} to {tolerance.high:.3g})."
        )
    return " ".join([why, *_lateness(settled), *_remedy(finding, settled)])


def _remedy(finding: Finding, settled: Settled) -> list[str]:
    if math.isinf(growth := finding.growth):
        return []
    if finding.doubt in (Doubt.HEAVY_TAIL, Doubt.UNSTABLE_EVPI):
        return ["More reference draws may tell."]
    if _is_limited_by_simulation(settled):
        return ["The simulation of outcomes limits this, not the reference; give a tolerance in the loss's units."]
    reference, is_close = settled.reference, settled.is_close_call and finding in settled.verdicts.open
    close = "It is a close call, between half and twice the tolerance. " if is_close else ""
    needed = float(f"{reference.draws.n_draws * max(growth, 2):.1g}")
    if needed > _MOST_PRACTICAL_DRAWS:
        remedy = "give a tolerance" if is_close else "bound the loss, or give a tolerance"
        return [f"{close}No practical number of reference draws would settle it; {remedy}."]
    how = ""
    if reference.model is not None and reference.method != "exact":
        how = f"; pass {'a larger ' if settled.out_of_time else ''}max_seconds (--max-seconds) to allow them"
    return [f"{close}About {needed:,.0f} reference draws should settle it{how}."]


def _is_limited_by_simulation(settled: Settled) -> bool:
    """Whether draws went unused, or the outcomes' own noise outweighs what the draws add."""
    posterior = settled.posterior
    return (
        posterior.repeats > 1
        and settled.simulation is not None
        and (
            settled.simulation.draws < settled.reference.draws.n_draws
            or posterior.sample.effective_size > posterior.parameter_draws * posterior.repeats / 2
        )
    )
