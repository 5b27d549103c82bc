"""Pareto smoothing of importance weights, and the shape of a tail."""

import numpy as np
from scipy.special import logsumexp

from vbdecide.core.types import Array

KHAT_LIMIT = 0.7


def smooth_log_weights(log_ratios: Array, tail_factor: float = 1.0) -> tuple[Array, float]:
    """Pareto-smoothed, normalised log weights and k-hat, from log target minus log proposal.

    k-hat is minus infinity where the largest ratios are equal (an exact proposal), and plus
    infinity where a handful of draws hold all the weight. ``tail_factor`` lengthens the tail fitted.
    """
    from arviz_stats.base import array_stats

    shifted = log_ratios - log_ratios.max()
    plain = shifted - logsumexp(shifted)
    n = len(shifted)
    tail = np.sort(shifted)[-int(min(n / 5, 3 * tail_factor * np.sqrt(n))) - 1 :]
    if len(tail) < 6 or tail[len(tail) // 4] < -100:
        return plain, np.inf
    # Rounding alone varies ratios this little, and a tail fitted to ties means nothing.
    if tail[len(tail) // 4] - tail[0] < 1e-9 and tail[0] > -1e-3:
        return plain, -np.inf
    if tail[len(tail) // 4] == tail[0]:
        shifted = shifted + np.linspace(0, 1e-6, n)
    # arviz-stats negates its input.
    smoothed, khat = array_stats.psislw(-np.maximum(shifted, -700), r_eff=tail_factor**-2)
    if not np.isfinite(khat):
        return plain, np.inf
    smoothed = np.where(np.isneginf(shifted), -np.inf, smoothed)
    return smoothed - logsumexp(smoothed), float(khat)


def tail_shape(values: Array, tail_factor: float = 1.0) -> float:
    """The Pareto shape k of the upper tail of non-negative values: moments below order 1 / k exist."""
    if not values.max() > 0:
        return -np.inf
    return smooth_log_weights(np.log(np.maximum(values / values.max(), 1e-300)), tail_factor)[1]
