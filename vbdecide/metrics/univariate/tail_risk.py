"""Value at risk (VaR), its conditional mean (CVaR), and how two distributions differ in a tail."""

import numpy as np

from vbdecide.core.errors import check_level
from vbdecide.core.estimate import Estimate
from vbdecide.core.sample import FEWEST_DRAWS, Sample
from vbdecide.core.tails import SortedSample, sort_samples
from vbdecide.metrics import intervals

_FEWEST_TAIL_DRAWS = 10
_UNRESOLVED = "too few draws reach this tail"
_NO_MEAN = "the tail is so heavy that its mean may not exist"


def tail_gaps(approx: Sample, reference: Sample, *, level: float = 0.95, upper: bool = True) -> dict[str, Estimate]:
    """Reference minus approximation in one tail of one-dimensional values.

    Parameters
    ----------
    level
        The depth of the tail, which holds ``1 - level`` of the mass.
    upper
        Whether that is the highest or the lowest mass.

    Returns
    -------
    dict
        ``var_gap``, ``cvar_gap``, and ``exceedance_gap``: the gap in the probability of passing the
        approximation's VaR.
    """
    ours, theirs = sort_samples(approx, reference)
    return sorted_tail_gaps(ours, theirs, level, upper)


def judged_shift(gap: Estimate, reference: SortedSample) -> Estimate:
    """A gap between sorted values, in the quantity's units and judged. Rounding alone never exceeds the threshold."""
    threshold = max(intervals.SHIFT * reference.scale * reference.unit, 4 * float(np.spacing(abs(reference.origin))))
    return gap.scaled(reference.unit).judged(threshold)


def sorted_tail_gaps(approx: SortedSample, reference: SortedSample, level: float, upper: bool) -> dict[str, Estimate]:
    """:func:`tail_gaps` for samples that are sorted already."""
    check_level("level", level)
    ours, theirs = (approx, reference) if upper else (approx.mirrored, reference.mirrored)
    promised = _tail(ours, level)
    gaps = [intervals.difference(*pair) for pair in zip(_tail(theirs, level), promised, strict=True)]
    var_gap, cvar_gap = (judged_shift(gap if upper else intervals.negated(gap), reference) for gap in gaps)
    exceedance = _exceedance_gap(ours, theirs, promised[0])
    return {
        "var_gap": var_gap,
        "cvar_gap": cvar_gap,
        "exceedance_gap": exceedance.judged(intervals.probability_threshold(level)),
    }


def mass_above(sample: SortedSample, cutoff: Estimate) -> Estimate:
    """The sample's weight above a cutoff, and its weight above that cutoff's limits."""
    starts = np.searchsorted(sample.values, [cutoff.value, cutoff.high, cutoff.low], "right")
    return Estimate(*(sample.cumulative[-1] - sample.cumulative[starts]))


def value_at_risk(sample: SortedSample, level: float) -> Estimate:
    """The quantile at ``level``, with its interval."""
    return _between_order_statistics(sample, level, _tail_size(sample, int(sample.position(level))))


def _exceedance_gap(approx: SortedSample, reference: SortedSample, var: Estimate) -> Estimate:
    ours, theirs = (intervals.probability(side, side.above(var.value)) for side in (approx, reference))
    # The approximation's noise shows either in its own mass or in where its VaR falls, never in both.
    moved = mass_above(reference, var)
    low, high = ours.value - (moved.high - moved.value), ours.value + (moved.value - moved.low)
    return intervals.difference(theirs, Estimate(ours.value, min(ours.low, low), max(ours.high, high)))


def _tail(sample: SortedSample, level: float) -> tuple[Estimate, Estimate]:
    """VaR and CVaR of the upper tail."""
    share = 1 - level
    start = int(sample.position(level))
    blocks, weights = sample.blocks[start:], sample.weights[start:]
    size = _tail_size(sample, start)
    var = _between_order_statistics(sample, level, size)
    sums = np.bincount(blocks, weights * (sample.values[start:] - var.value) / share, sample.n_blocks)
    value = var.value + float(sums.sum())
    if share * size < _FEWEST_TAIL_DRAWS:
        return var, Estimate(value, var.low, np.inf, note=_UNRESOLVED)
    below, above = map(float, sample.margins(sums))
    above = float(np.hypot(above, sample.unseen() / share))
    # With ties at the top, the excess shows no spread although the VaR itself is in doubt.
    low = max(value - below, var.low) if below > 0 else var.low
    return var, Estimate(value, low, value + above, note=_NO_MEAN if np.isinf(above) else None)


def _tail_size(sample: SortedSample, start: int) -> float:
    """The effective size for the event of reaching row ``start``."""
    value = sample.values[start]
    # Tied rows are in no random order, so the event takes all of them or none.
    ends = np.array([np.searchsorted(sample.values, value, "left"), sample.above(value).start])
    rows = slice(int(ends[np.argmin(np.abs(ends - start))]), None)
    return intervals.binomial_size(sample, np.bincount(sample.blocks[rows], sample.weights[rows], sample.n_blocks))


def _between_order_statistics(sample: SortedSample, level: float, size: float) -> Estimate:
    """The quantile between the order statistics that the binomial count of draws beyond it allows."""
    angle = np.arcsin(np.sqrt(level)) + np.array([-1, 1]) * intervals.Z / (2 * np.sqrt(size))
    lower, higher = np.sin(np.clip(angle, 0, np.pi / 2)) ** 2 + np.array([-0.5, 0.5]) / size
    low, value, high = sample.quantile(np.array([lower, level, higher]))
    if lower * size < 0.5 or sample.effective_size < FEWEST_DRAWS:
        low = -np.inf
    if (1 - higher) * size < 0.5 or sample.effective_size < FEWEST_DRAWS:
        high = np.inf
    return Estimate(value, low, high, note=_UNRESOLVED if np.isinf(high - low) else None)
