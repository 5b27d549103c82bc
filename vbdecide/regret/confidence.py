"""Confidence limits for means that may be skewed or rest on rare events."""

import numpy as np
from scipy import special

from vbdecide.core.estimate import Estimate
from vbdecide.core.sample import Sample
from vbdecide.core.types import Array


def margin(residuals: Array, critical: float, unseen: Array | float = 0.0) -> Array:
    """How far above each estimate its upper limit lies; negate ``residuals`` for the lower limit.

    The Cornish-Fisher term widens the side on which a skewed mean tends to be missed. ``unseen`` is
    what events absent from the draws could add. Together they match the exact Poisson limits for counts.
    """
    largest = np.abs(residuals).max(axis=0) + 1e-300
    scaled = residuals / largest
    spread = np.sqrt(np.sum(scaled**2, axis=0))
    skewness = np.sum(scaled**3, axis=0) / np.maximum(spread, 1e-100) ** 3
    return np.asarray(
        np.hypot(largest * spread * (critical + np.maximum(skewness, 0) * (2 * critical**2 + 1) / 6), unseen)
    )


def simultaneous_critical_value(residuals: Array, sample: Sample, alpha: float) -> float:
    """A multiplier that all columns' studentised errors stay below, with probability 1 - alpha / 2.

    This is Hunter's improvement on the union bound: a column costs little if it is much like the one before.
    """
    lengths = np.linalg.norm(residuals, axis=0)
    units = residuals[:, lengths > 0] / lengths[lengths > 0]
    angles = np.arccos(np.clip(np.sum(units[:, 1:] * units[:, :-1], axis=0), -1, 1))
    # The chance of exceeding c in one column but not the last is at most angle * exp(-c^2 / 2) / (2 pi).
    c = float(-special.ndtri(alpha / 2)) + 0.5
    tests = 1 + np.minimum(1, angles * np.exp(-(c**2) / 2) / (2 * np.pi * special.ndtr(-c))).sum()
    return sample.critical_value(alpha / tests)


def skewed_estimate(sample: Sample, values: Array, alpha: float, unseen: float = 0.0) -> Estimate:
    """The weighted mean of ``values`` with limits that allow for skew, and for ``unseen`` above."""
    sums = sample.block_sums(values)
    residuals, critical, mean = sample.residuals(sums), sample.critical_value(alpha), float(sums.sum())
    return Estimate(mean, mean - float(margin(-residuals, critical)), mean + float(margin(residuals, critical, unseen)))


def unseen_count(alpha: float) -> float:
    """The upper limit on the expected count of an event that never occurred."""
    return float(-np.log(alpha / 2))
