"""Regret by plain arithmetic on a long run of the modelling library's own NUTS."""

import numpy as np

BATCHES = 20


def assert_agrees(estimate, per_draw):
    """The interval holds the mean of ``per_draw``, give or take three of that mean's own standard errors."""
    means = [batch.mean() for batch in np.array_split(per_draw, BATCHES)]
    mean, error = per_draw.mean(), 3 * np.std(means, ddof=1) / np.sqrt(BATCHES)
    assert estimate.low - error <= mean <= estimate.high + error, (estimate, mean)
    # An interval from nothing to everything would hold any mean.
    assert abs(estimate.value - mean) < 0.3 * mean, (estimate, mean)
