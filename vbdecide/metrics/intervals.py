"""Thresholds, and the intervals that several metrics share."""

import numpy as np
from scipy import special

from vbdecide.core.estimate import Estimate
from vbdecide.core.sample import Sample
from vbdecide.core.types import Array

# Every threshold is what a shift of this many standard deviations does to a normal distribution.
SHIFT = 0.22
TOTAL_VARIATION_THRESHOLD = 0.09
KL_THRESHOLD = SHIFT**2 / 2

Z = float(special.ndtri(0.975))
_FEW_BLOCKS = 10


def probability_threshold(probability: float) -> float:
    """How much a shift of ``SHIFT`` sds adds to the smaller of a normal probability and its complement."""
    smaller = min(probability, 1 - probability)
    return float(special.ndtr(special.ndtri(smaller) + SHIFT) - smaller)


def difference(first: Estimate, second: Estimate) -> Estimate:
    """``first - second`` for independent estimates; margins add in squares, each side on its own."""
    value = first.value - second.value
    below = np.hypot(first.value - first.low, second.high - second.value)
    above = np.hypot(first.high - first.value, second.value - second.low)
    return Estimate(value, value - below, value + above, note=first.note or second.note)


def negated(estimate: Estimate) -> Estimate:
    """The estimate of minus the same number."""
    return Estimate(-estimate.value, -estimate.high, -estimate.low, note=estimate.note)


def binomial_size(sample: Sample, sums: Array) -> float:
    """The number of independent draws that would estimate an event as well, from its weight in each block."""
    share = float(sums.sum())
    squares = sample.residuals(sums) ** 2
    variance, critical = float(squares.sum()), sample.critical_value()
    seen = min(np.count_nonzero(sums), np.count_nonzero(sample.block_weights - sums > 1e-12))
    size = share * (1 - share) / variance if seen and variance > 0 else sample.effective_size
    if seen < _FEW_BLOCKS:
        # A handful of sightings say little about their own variance.
        size = min(size, sample.effective_size)
    elif variance > 0:
        # A chain visits a tail in a few long excursions, which leave that variance few degrees of freedom.
        freedom = 1 / float(np.sum((squares / variance) ** 2))
        critical = max(critical, float(special.stdtrit(max(freedom, _FEW_BLOCKS / 2), 0.975)))
    return min(size, 1e15) * (Z / critical) ** 2


def probability(sample: Sample, rows: Array | slice) -> Estimate:
    """The weight of the chosen rows, with Clopper-Pearson limits at the size that the blocks support."""
    sums = np.bincount(sample.blocks[rows], sample.weights[rows], sample.n_blocks)
    share, size = min(float(sums.sum()), 1.0), binomial_size(sample, sums)
    hits, misses = share * size, (1 - share) * size
    low = special.betaincinv(hits, misses + 1, 0.025) if hits > 1e-9 else 0.0
    high = special.betaincinv(hits + 1, misses, 0.975) if misses > 1e-9 else 1.0
    return Estimate(share, low, high)
