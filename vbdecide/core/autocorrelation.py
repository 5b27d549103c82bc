"""How many consecutive draws of a chain are worth one independent draw."""

from collections.abc import Sequence

import numpy as np

from vbdecide.core.types import Array

_COLUMNS_EXAMINED = 8
_FEWEST_STEPS = 10
_MOST_ROWS = 2**16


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


def interleaved_chains(matrices: Sequence[Array]) -> int:
    """How many chains take turns down the rows, as emcee's flattened walkers do; 1 if there is no sign of any.

    With W of them, a row resembles the row W later, and not the rows in between.
    """
    columns = np.hstack([matrix[:_MOST_ROWS, :_COLUMNS_EXAMINED] for matrix in matrices[:_COLUMNS_EXAMINED]])
    columns = columns[:, np.ptp(columns, axis=0) > 0][:, :_COLUMNS_EXAMINED]
    n = len(columns)
    if n < 2 * _FEWEST_STEPS or not columns.size:
        return 1
    # Ranks keep heavy tails from hiding the correlation.
    ranks = np.column_stack([np.unique(column, return_inverse=True)[1] for column in columns.T])
    spectrum = np.abs(np.fft.rfft((ranks - ranks.mean(axis=0)) / ranks.std(axis=0), 2 * n, axis=0)) ** 2
    correlations = np.fft.irfft(spectrum.mean(axis=1))[1 : n // _FEWEST_STEPS + 1] / n
    lag = int(correlations.argmax()) + 1
    peak, between = correlations[lag - 1], correlations[: lag - 1]
    # The largest of thousands of chance correlations stays under six standard errors.
    if lag == 1 or peak < 6 / np.sqrt(n) or np.abs(between).max() > 0.6 * peak:
        return 1
    return lag
