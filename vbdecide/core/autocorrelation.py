"""How many consecutive draws of a chain are worth one independent draw."""

from collections.abc import Sequence

import numpy as np

from vbdecide.core.types import Array

_COLUMNS_EXAMINED = 8


def by_chain(values: Array, lengths: Sequence[int]) -> Array:
    """Stack chains on a new first axis, keeping the end of each where their lengths differ."""
    shortest = min(lengths)
    return np.stack([values[end - shortest : end] for end in np.cumsum(lengths)])


def autocorrelation_time(values: Array, lengths: Sequence[int]) -> float:
    """The longest integrated autocorrelation time, at least 1, of the values or of their spread.

    NUTS can be antithetic for a mean and still slow for its tails, hence the spread.
    """
    from arviz_stats.base import array_stats

    chains = by_chain(values.reshape(len(values), -1), lengths)
    chains = chains[:, :, np.ptp(chains, axis=(0, 1)) > 0]
    if chains.shape[1] < 8 or not chains.size:
        return 1.0
    chains = chains - chains[:1, :1]
    chains = (chains - chains.mean(axis=(0, 1))) / chains.std(axis=(0, 1))
    if chains.shape[2] > _COLUMNS_EXAMINED:
        lag_one = np.einsum("cnk,cnk->k", chains[:, 1:], chains[:, :-1])
        chains = chains[:, :, np.argsort(lag_one)[-_COLUMNS_EXAMINED:]]
    # Clipping stops a few huge draws from hiding the correlation of the rest.
    chains = np.clip(chains, -3, 3)
    series = np.concatenate([chains, np.abs(chains)], axis=2)
    sizes = array_stats.ess(series, chain_axis=0, draw_axis=1, method="mean")
    return max(1.0, chains.shape[0] * chains.shape[1] / float(np.nanmin(sizes)))
