"""Every way in which two distributions of one decision quantity are compared."""

import math

import numpy as np
from scipy import special

from vbdecide.core.errors import check_finite
from vbdecide.core.estimate import Estimate
from vbdecide.core.sample import Sample
from vbdecide.core.tails import SortedSample, sort_samples
from vbdecide.core.types import Seed
from vbdecide.metrics import intervals
from vbdecide.metrics.univariate.distances import Distances
from vbdecide.metrics.univariate.tail_risk import judged_shift, mass_above, sorted_tail_gaps, value_at_risk

_CREDIBLE = 0.95
# What a normal's central 95% interval loses when the sd is too small by the share SHIFT / 2.
_COVERAGE_THRESHOLD = _CREDIBLE - float(special.erf(intervals.Z * (1 - intervals.SHIFT / 2) / np.sqrt(2)))


def quantity_metrics(
    approx: Sample,
    reference: Sample,
    *,
    level: float = 0.95,
    upper: bool = True,
    cutoff: float | None = None,
    rng: Seed = None,
) -> dict[str, Estimate]:
    """Distances and gaps between two samples of one-dimensional values, each judged against its threshold.

    Parameters
    ----------
    level
        The depth of both tails: each holds ``1 - level`` of the mass.
    upper
        Which tail's CVaR gap is also given as ``tail_gap``.
    cutoff
        Adds ``cutoff_gap``, the gap in the probability of a value above it.

    Returns
    -------
    dict
        Every gap is reference minus approximation. ``mean_error`` is approximation minus reference,
        and ``sd_ratio`` is approximation over reference.
    """
    ours, theirs = sort_samples(approx, reference)
    distances = Distances(ours, theirs, np.random.default_rng(rng))
    tails = {
        f"{name}_{side}": gap
        for side in ("upper", "lower")
        for name, gap in sorted_tail_gaps(ours, theirs, level, side == "upper").items()
    }
    metrics = {
        "wasserstein1": judged_shift(distances.wasserstein(1), theirs),
        "wasserstein2": judged_shift(distances.wasserstein(2), theirs),
        "total_variation": distances.total_variation().judged(intervals.TOTAL_VARIATION_THRESHOLD),
        "tail_gap": tails["cvar_gap_upper" if upper else "cvar_gap_lower"],
        **tails,
        "mean_error": judged_shift(intervals.difference(_mean(ours), _mean(theirs)), theirs),
        "sd_ratio": _sd_ratio(ours, theirs).judged(intervals.SHIFT, centre=1),
        "coverage": _coverage(ours, theirs),
    }
    if cutoff is not None:
        metrics["cutoff_gap"] = _cutoff_gap(ours, theirs, (check_finite("cutoff", cutoff) - ours.origin) / ours.unit)
    return metrics


def _mean(sample: SortedSample) -> Estimate:
    seen = sample.estimate(sample.values)
    below = np.hypot(seen.value - seen.low, sample.mirrored.unseen())
    return Estimate(seen.value, seen.value - below, seen.value + np.hypot(seen.high - seen.value, sample.unseen()))


def _log_variance(sample: SortedSample) -> Estimate:
    seen = sample.estimate(((sample.values - sample.mean) / sample.sd) ** 2)
    unseen = (sample.unseen(2) + sample.mirrored.unseen(2)) / sample.sd**2
    value = 2 * float(np.log(sample.sd))
    return Estimate(value, value - (1 - seen.low), value + np.hypot(seen.high - 1, unseen))


def _sd_ratio(approx: SortedSample, reference: SortedSample) -> Estimate:
    if approx.sd == 0 or reference.sd == 0:
        ratio = 1.0 if approx.sd == reference.sd else 0.0 if approx.sd == 0 else np.inf
        # A constant beside a rare event may be that same event, not yet seen.
        varying = approx if reference.sd == 0 else reference
        rare = intervals.probability(varying, varying.values != varying.quantile(0.5))
        if rare.value > 0 and rare.low * min(approx.effective_size, reference.effective_size) < 5:
            return Estimate(ratio, 0, np.inf, note="one side is constant and the other nearly so")
        return Estimate(ratio, ratio, ratio, note="at least one side is constant")
    logs = intervals.difference(_log_variance(approx), _log_variance(reference))
    return Estimate(*np.exp(np.minimum([logs.value, logs.low, logs.high], [np.inf, 1400, np.inf]) / 2))


def _coverage(approx: SortedSample, reference: SortedSample) -> Estimate:
    """The reference's mass in the approximation's central interval, judged against the approximation's own."""
    top, bottom = (value_at_risk(side, (1 + _CREDIBLE) / 2) for side in (approx, approx.mirrored))
    promised, delivered = (
        intervals.probability(side, slice(np.searchsorted(side.values, -bottom.value), side.above(top.value).start))
        for side in (approx, reference)
    )
    # The ends are estimates too. Their effect adds in full, since for a discrete quantity it is a whole jump.
    beyond = mass_above(reference, top), mass_above(reference.mirrored, bottom)
    below = math.hypot(*(end.high - end.value for end in beyond))
    above = math.hypot(*(end.value - end.low for end in beyond))
    result = Estimate(delivered.value, max(delivered.low - below, 0), min(delivered.high + above, 1))
    # Ties make a discrete quantity's interval hold more than its nominal mass.
    return result.judged(_COVERAGE_THRESHOLD, centre=promised.value)


def _cutoff_gap(approx: SortedSample, reference: SortedSample, cutoff: float) -> Estimate:
    ours, theirs = (intervals.probability(side, side.above(cutoff)) for side in (approx, reference))
    return intervals.difference(theirs, ours).judged(intervals.probability_threshold(theirs.value))
