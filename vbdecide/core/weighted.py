"""Statistics of weighted values, without their errors. Weights add up to one."""

import numpy as np

from vbdecide.core.types import Array


def kish_size(weights: Array) -> float:
    """The number of equally weighted draws that would be as informative."""
    return 1 / float(weights @ weights)


def weighted_mean(values: Array, weights: Array) -> Array:
    """The mean over the first axis, accurate even when the spread is tiny beside it."""
    return np.asarray(values[0] + weights @ (values - values[0]))


def weighted_quantile(values: Array, weights: Array, level: float) -> float:
    """The smallest value whose cumulative weight reaches ``level``."""
    n = len(values)
    if weights[0] == weights[-1] and np.ptp(weights) == 0:
        at = int(np.clip(np.ceil(level * n - 1e-7) - 1, 0, n - 1))
        return float(np.partition(values, at)[at])
    order = np.argsort(values)
    return float(values[order[min(int(np.searchsorted(np.cumsum(weights[order]), level - 1e-11)), n - 1)]])


def representative_rows(order: Array, weights: Array, count: int) -> Array:
    """``count`` rows that stand for equal shares of the weight, taken along ``order``."""
    at = np.searchsorted(np.cumsum(weights[order]), (np.arange(count) + 0.5) / count)
    return order[np.minimum(at, len(order) - 1)]
