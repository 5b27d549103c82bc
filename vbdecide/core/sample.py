"""Values of a quantity with what their Monte Carlo error needs: weights and independent blocks."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse, special

from vbdecide.core.autocorrelation import autocorrelation_time
from vbdecide.core.draws import Draws
from vbdecide.core.estimate import Estimate
from vbdecide.core.types import Array
from vbdecide.core.weighted import kish_size, weighted_mean

MOST_BLOCKS = 200
# Below this effective size, draws cannot measure their own error.
FEWEST_DRAWS = 10
_FEWEST_BLOCKS = 8
# Batch means understate a variance by about half the autocorrelation time over the block's length.
_BLOCK_TIMES = 6


def unseen_count(alpha: float) -> float:
    """The upper limit on the expected count of an event that never occurred, at two-sided level ``alpha``."""
    return float(-np.log(alpha / 2))


@dataclass(frozen=True, eq=False)
class Sample:
    """Weighted values whose rows are grouped into nearly independent blocks.

    Every standard error comes from sums over blocks, so weights, autocorrelation and copied rows
    are all counted in one place.

    Attributes
    ----------
    values
        Shape (n,) or (n, k).
    weights
        Shape (n,), adding up to one.
    blocks
        The block of each row, from 0. Copies of a row share its block.
    effective_size
        The number of independent, equally weighted draws that would be as informative.
    """

    values: Array
    weights: Array
    blocks: Array
    effective_size: float

    @classmethod
    def of(cls, values: Array, draws: Draws | None = None) -> Self:
        """Pair ``values`` with the structure of the ``draws`` they were computed from, or take them as independent."""
        n = len(values)
        weights = np.full(n, 1 / n) if draws is None else draws.weights
        first = None if draws is None else draws.first_occurrence
        time = 1.0
        if draws is not None and not draws.source.independent:
            time = autocorrelation_time(values, draws.chain_lengths)
        count = min(n, int(np.clip(n / (_BLOCK_TIMES * time), _FEWEST_BLOCKS, MOST_BLOCKS)))
        blocks = np.arange(n) * count // n
        size = kish_size(weights) / time
        if first is not None:
            blocks = np.unique(blocks[first], return_inverse=True)[1]
            size = min(size, 1 / float(np.sum(np.bincount(first, weights) ** 2)))
        return cls(values, weights, blocks, size)

    def with_values(self, values: Array) -> Self:
        """Another function of the same draws."""
        return replace(self, values=values)

    def rows(self, index: Array | slice) -> Self:
        """The chosen rows, with weights and blocks renumbered."""
        weights = self.weights[index]
        share = float(weights.sum())
        blocks = np.unique(self.blocks[index], return_inverse=True)[1]
        return type(self)(self.values[index], weights / share, blocks, self.effective_size * share)

    def thinned(self, most: int) -> Self:
        """At most ``most`` evenly spaced rows."""
        n = len(self.values)
        if n <= most:
            return self
        kept = self.rows(np.arange(most) * n // most)
        return replace(kept, effective_size=min(self.effective_size, kish_size(kept.weights)))

    @cached_property
    def block_weights(self) -> Array:
        """The total weight of each block."""
        return np.bincount(self.blocks, self.weights)

    @property
    def n_blocks(self) -> int:
        """The number of blocks."""
        return len(self.block_weights)

    @cached_property
    def degrees_of_freedom(self) -> float:
        """Those of a variance from sums over blocks."""
        return max(kish_size(self.block_weights) - 1, 1.0)

    @cached_property
    def _summer(self) -> sparse.csr_array:
        return sparse.csr_array((self.weights, (self.blocks, np.arange(len(self.blocks)))))

    def block_sums(self, values: Array) -> Array:
        """Weighted sums of per-draw ``values``, shape (n,) or (n, k), within each block."""
        return np.asarray(self._summer @ values)

    def residuals(self, sums: Array) -> Array:
        """Centre :meth:`block_sums`, scaled so that their squares add up to the variance of the mean."""
        centred = sums - np.multiply.outer(self.block_weights, sums.sum(axis=0))
        return centred / np.sqrt(max(1 - float(self.block_weights @ self.block_weights), 1e-12))

    def standard_error(self, values: Array) -> Array:
        """The standard error of the weighted mean of per-draw ``values`` (or of an influence function)."""
        return np.sqrt(np.sum(self.residuals(self.block_sums(values - values[0])) ** 2, axis=0))

    def critical_value(self, alpha: float = 0.05) -> float:
        """The two-sided Student t multiplier for this many blocks."""
        return float(special.stdtrit(self.degrees_of_freedom, 1 - alpha / 2))

    def margin(self, residuals: Array, critical: Array | float, unseen: Array | float = 0.0) -> Array:
        """How far above each mean its upper limit lies; negate the :meth:`residuals` for the lower limit.

        The Cornish-Fisher term (Johnson 1978) widens the side on which a skewed mean tends to be missed. ``unseen``
        is what events absent from the draws could add. Together they match the exact Poisson limits for counts.
        """
        if self.effective_size < FEWEST_DRAWS:
            return np.full(residuals.shape[1:], np.inf)
        largest = np.abs(residuals).max(axis=0) + 1e-300
        scaled = residuals / largest
        squares = scaled * scaled
        spread = np.sqrt(squares.sum(axis=0))
        skewness = (squares * scaled).sum(axis=0) / np.maximum(spread, 1e-100) ** 3
        widened = critical + np.maximum(skewness, 0) * (2 * critical**2 + 1) / 6
        return np.asarray(np.hypot(largest * spread * widened, unseen))

    def margins(self, sums: Array, alpha: float = 0.05, unseen: float = 0.0) -> tuple[Array, Array]:
        """The distances from each mean down and up to its limits, from its :meth:`block_sums`."""
        residuals, critical = self.residuals(sums), self.critical_value(alpha)
        return self.margin(-residuals, critical), self.margin(residuals, critical, unseen)

    def limits(self, values: Array, alpha: float = 0.05, unseen: float = 0.0) -> Array:
        """The weighted mean of each column of per-draw ``values``, its lower limit and its upper limit."""
        mean = self.weights @ values
        below, above = self.margins(self.block_sums(values - mean), alpha, unseen)
        return np.array([mean, mean - below, mean + above])

    def estimate(self, values: Array, alpha: float = 0.05, unseen: float = 0.0) -> Estimate:
        """:meth:`limits` for values of shape (n,)."""
        return Estimate(*self.limits(values, alpha, unseen))

    @cached_property
    def mean(self) -> Array:
        """The weighted mean, accurate even when the spread is tiny beside it."""
        return weighted_mean(self.values, self.weights)

    @cached_property
    def sd(self) -> Array:
        """The weighted standard deviation."""
        return np.sqrt(self.weights @ (self.values - self.mean) ** 2)

    @cached_property
    def order(self) -> Array:
        """The order that sorts one-dimensional values."""
        return np.argsort(self.values)

    def quantile(self, levels: float | Array) -> Array:
        """The smallest value whose cumulative weight reaches each level, for one-dimensional values."""
        at = np.searchsorted(np.cumsum(self.weights[self.order]), np.asarray(levels) - 1e-11)
        return np.asarray(self.values[self.order[np.minimum(at, len(self.order) - 1)]])
