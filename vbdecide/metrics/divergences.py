"""Divergences that need both densities: KL, the ELBO and its gap, k-hat and total variation."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from vbdecide.core.errors import InputError
from vbdecide.core.estimate import Estimate
from vbdecide.core.pareto import KHAT_LIMIT, smooth_log_weights
from vbdecide.core.sample import Sample
from vbdecide.core.tails import RULE_OF_THREE
from vbdecide.core.types import Array
from vbdecide.metrics import intervals

_FEWEST_SHARED_DRAWS = 5


@dataclass(frozen=True, eq=False)
class _Evidence:
    """The log normaliser: each draw's influence on it, and the error that is independent of the draws."""

    estimate: Estimate
    on_approx: Array | float = 0.0
    on_reference: Array | float = 0.0

    def sides(self, approx: Sample, reference: Sample | None) -> list[tuple[Sample, Array | float]]:
        """Each sample that there is, with its influence."""
        return [(approx, self.on_approx), *([] if reference is None else [(reference, self.on_reference)])]


def density_metrics(
    at_approx: Sample, at_reference: Sample | None = None, log_evidence: Estimate | None = None
) -> dict[str, Estimate]:
    """Divergences between an approximation q and a posterior p, from log density ratios.

    Parameters
    ----------
    at_approx, at_reference
        Unnormalised log p minus normalised log q, at draws from q and from p.
    log_evidence
        The log of p's normaliser; found by bridge sampling if not given.

    Returns
    -------
    dict
        ``khat`` always. With either optional input also ``elbo``, ``elbo_gap``, ``kl_reverse`` (the
        same number) and ``joint_total_variation``; with ``at_reference`` also ``kl_forward``.
    """
    approx = _checked(at_approx)
    khat = _khat(approx)
    reference = None if at_reference is None else _checked(at_reference)
    if log_evidence is not None:
        evidence = _Evidence(log_evidence)
    elif reference is not None:
        evidence = _bridge(approx, reference)
    else:
        return {"khat": khat}
    variation = _total_variation(approx, reference, evidence)
    reverse = _judged_kl(_divergence(approx, reference, evidence, forward=False), variation)
    metrics = {"kl_reverse": reverse}
    if reference is not None:
        metrics["kl_forward"] = _judged_kl(_divergence(approx, reference, evidence, forward=True), variation)
    elbo = Estimate.exact(-np.inf) if np.isinf(approx.values).any() else _mean(approx, approx.values)
    return metrics | {
        "elbo": replace(elbo, status=reverse.status, note="its status is that of its gap to the log evidence"),
        "elbo_gap": reverse,
        "khat": khat,
        "joint_total_variation": variation,
    }


def _checked(sample: Sample) -> Sample:
    kept = sample if sample.weights.all() else sample.rows(sample.weights > 0)
    if np.isnan(kept.values).any():
        raise InputError("A log density is NaN at some draws; make it a number, or -inf outside the support.")
    return kept


def _mean(sample: Sample, values: Array) -> Estimate:
    """The mean of log ratios, which in a poor fit can be large enough for their squares to overflow."""
    size = max(float(np.abs(values).max()), 1.0)
    return sample.estimate(values / size).scaled(size)


def _khat(approx: Sample) -> Estimate:
    ratios = approx.values + np.log(approx.weights)
    value = smooth_log_weights(ratios)[1] if np.isfinite(ratios.max()) else np.inf
    if np.isinf(value):
        note = ", at which the density ratio is constant" if value < 0 else ", of which a handful hold all the weight"
        low = high = value
    else:
        # The large-sample error of a generalised Pareto shape, fitted to the draws in the tail.
        n = len(ratios)
        tail = min(n / 5, 3 * np.sqrt(n)) * min(approx.effective_size / n, 1)
        margin = intervals.Z * (1 + max(value, 0)) / np.sqrt(tail)
        low, high, note = value - margin, value + margin, ""
    status = Estimate(value, max(low, 0), max(high, 0)).judged(KHAT_LIMIT).status
    return Estimate(value, low, high, status=status, threshold=KHAT_LIMIT, note=f"from {len(ratios):,} draws{note}")


def _bridge(approx: Sample, reference: Sample) -> _Evidence:
    """Meng and Wong's optimal bridge: the constant at which a classifier's two kinds of error balance."""
    from scipy.optimize import brentq

    odds = reference.effective_size / approx.effective_size

    def logits(sample: Sample, constant: float) -> Array:
        return sample.values - constant + np.log(odds)

    def imbalance(constant: float) -> float:
        mistaken = approx.weights @ special.expit(logits(approx, constant))
        return float(mistaken - odds * reference.weights @ special.expit(-logits(reference, constant)))

    # By Markov's inequality, log Z is not far below the ratios at q's draws nor far above those at p's.
    low, high = float(approx.quantile(0.9)) - 5, float(reference.quantile(0.1)) + 5
    finite = np.concatenate([side.values[np.isfinite(side.values)] for side in (approx, reference)])
    start, end = np.clip(
        [min(low, high) - 40, max(low, high) + 40], finite.min(initial=0) - 40, finite.max(initial=0) + 40
    )
    value = float(start + end) / 2
    if imbalance(start) > 0 > imbalance(end):
        value = brentq(imbalance, start, end, xtol=1e-9, maxiter=2000)
        ours, theirs = (special.expit(logits(side, value)) for side in (approx, reference))
        slope = approx.weights @ (ours * (1 - ours)) + odds * reference.weights @ (theirs * (1 - theirs))
        if slope * approx.effective_size >= _FEWEST_SHARED_DRAWS:
            return _Evidence(Estimate.exact(value), ours / slope, odds * theirs / slope)
    note = "the two sets of draws barely overlap, so the normaliser is only bracketed"
    return _Evidence(Estimate(value, min(low, value), max(high, value), note=note))


def _divergence(approx: Sample, reference: Sample | None, evidence: _Evidence, forward: bool) -> Estimate:
    """KL(q || p) = log Z - E_q[ratio], or KL(p || q) = E_p[ratio] - log Z."""
    sides = evidence.sides(approx, reference)
    own, influence = sides.pop(int(forward))
    excess = own.values - evidence.estimate.value
    if np.isinf(excess).any():
        # A draw at which its own density is zero says nothing; one at which the other's is zero settles it.
        settled = (excess == (np.inf if forward else -np.inf)).any()
        return Estimate(np.inf, np.inf if settled else 0, np.inf, note="one density is zero at some draws")
    # Near a perfect fit the errors of the mean ratio and of the normaliser cancel, so they are taken together.
    gap = _mean(own, excess - _centred(own, influence))
    for other, effect in sides:
        gap = intervals.difference(gap, other.estimate(_centred(other, effect)))
    given = evidence.estimate
    gap = intervals.difference(gap, Estimate(0, given.low - given.value, given.high - given.value, note=given.note))
    return gap if forward else intervals.negated(gap)


def _judged_kl(kl: Estimate, variation: Estimate) -> Estimate:
    """Pinsker's inequality, KL >= 2 TV^2, keeps one wild draw from hiding a plain difference."""
    low = max(kl.low, 2 * variation.low**2)
    return replace(kl, value=max(kl.value, low), low=low, high=max(kl.high, low)).judged(intervals.KL_THRESHOLD)


def _centred(sample: Sample, influence: Array | float) -> Array:
    values = np.broadcast_to(influence, sample.weights.shape)
    return np.asarray(values - sample.weights @ values)


def _total_variation(approx: Sample, reference: Sample | None, evidence: _Evidence) -> Estimate:
    """E|p - q| / (p + q) under the even mixture, or E_q (1 - p / q)+ without reference draws. Both are bounded."""
    sides = evidence.sides(approx, reference)

    def terms(side: Sample, constant: float) -> Array:
        excess = side.values - constant
        return -np.expm1(np.minimum(excess, 0)) if reference is None else np.abs(np.tanh(excess / 2)) / 2

    def at(constant: float) -> float:
        return sum(float(side.weights @ terms(side, constant)) for side, _ in sides)

    given = evidence.estimate
    value = at(given.value)
    slope = (at(given.value + 0.01) - value) / 0.01
    ends = [value, *(at(end) for end in {given.low, given.high} - {given.value} if np.isfinite(end))]
    unseen = RULE_OF_THREE / min(side.effective_size for side, _ in sides)
    below, above = [unseen, value - min(ends)], [unseen, max(ends) - value]
    for side, influence in sides:
        part = side.estimate(terms(side, given.value) + slope * influence)
        below.append(part.value - part.low)
        above.append(part.high - part.value)
    ends_95 = np.clip([value, value - np.linalg.norm(below), value + np.linalg.norm(above)], 0, 1)
    return Estimate(*ends_95).judged(intervals.TOTAL_VARIATION_THRESHOLD)
