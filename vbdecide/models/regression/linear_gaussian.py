"""Exact posteriors of Gaussian regressions, with or without one set of varying intercepts.

Given the noise sd and the sd of the intercepts, everything else is Gaussian. So those two are
tabulated with the rest integrated out, and the rest is drawn exactly for each draw of them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg, special

from vbdecide.core.batches import batches
from vbdecide.core.types import Array
from vbdecide.distributions.densities import LOG_ROOT_TWO_PI, Density
from vbdecide.distributions.noise import uniforms
from vbdecide.models.base import BaseModel, ExactPosterior
from vbdecide.models.priors import ScalePrior
from vbdecide.models.regression.rows import triangular_factor
from vbdecide.numerics.quadrature import Declined, Tabulated, tabulate_log_scales

# With varying intercepts each draw needs its own Cholesky factor; past this size sampling is cheaper.
_MOST_COEFFICIENTS = 80
_CELLS = 2**16
# By the number of free scales: one can be tabulated finely at little cost.
_TOLERANCE = {1: 1e-4, 2: 2e-3}


class LinearGaussian:
    """Least-squares rows ``[x, y]``, each of which says that ``y - x @ beta`` is normal noise.

    Parameters
    ----------
    prior
        Rows with unit noise.
    within
        Rows with noise ``sigma``.
    means, counts
        One row for each group, with noise ``sigma / sqrt(count)`` plus an effect of sd ``tau``.
    n_rows
        The power of ``1 / sigma`` in the likelihood.
    constant
        The log of the normalising constants of the coefficients' prior and the likelihood.
    start
        Rough values of log ``sigma`` and log ``tau``.
    """

    def __init__(
        self, prior: Array, within: Array, means: Array, counts: Array, n_rows: float, constant: float, start: Array
    ) -> None:
        self.counts, self.n_rows, self.start = counts, n_rows, start
        self.size = p = prior.shape[1] - 1
        sigma, tau = np.exp(start)
        stacked = np.vstack([prior, within / sigma, means * np.sqrt(counts / (sigma**2 + counts * tau**2))[:, None]])
        factor = triangular_factor([stacked, np.zeros((p, p + 1))])
        self.identified = bool(np.all(np.abs(np.diag(factor))[:p] > 1e-11 * np.linalg.norm(stacked, axis=0)[:p]))
        if not self.identified:
            return
        # Coordinates in which the posterior at the start is standard keep the normal equations accurate.
        basis = linalg.solve_triangular(factor[:p, :p], np.eye(p))
        self.centre = basis @ factor[:p, p]
        self.basis = basis @ np.linalg.svd(within[:, :p] @ basis)[2].T if len(within) else basis
        change = np.block([[self.basis, -self.centre[:, None]], [np.zeros(p), 1.0]])
        self.rows = prior @ change, within @ change
        # Rounding in a direction that the data do not see would look like information as sigma falls.
        self.rows[1][:, np.flatnonzero(np.linalg.norm(self.rows[1][:, :p], axis=0) < 1e-10 * sigma)] = 0
        self.prior, self.within = (rows.T @ rows for rows in self.rows)
        self.means = means @ change
        self.constant = constant - np.log(np.abs(np.diag(factor)[:p])).sum() + p * LOG_ROOT_TWO_PI
        self.sizes, self.kind, self.repeats = np.unique(counts, return_inverse=True, return_counts=True)
        self.scatter = np.zeros((p + 1, p + 1, len(self.sizes)))
        for k in range(len(self.sizes)):
            self.scatter[:, :, k] = self.means[self.kind == k].T @ self.means[self.kind == k]
        self.block = max(128, _CELLS // (len(counts) + (p + 1) ** (2 if len(counts) else 1)))

    def _factor(self, log_scales: Array) -> tuple[Array, Array, Array | None]:
        """The precision's Cholesky factor L: its diagonal, L^-1 of the data, and L if not diagonal."""
        p = self.size
        noise, spread = np.exp(2 * log_scales.T)
        if not len(self.counts):
            # The basis makes both matrices diagonal in the coefficients.
            pivots = np.sqrt(np.diag(self.prior)[:p, None] + np.diag(self.within)[:p, None] / noise)
            solved = (self.prior[:p, p, None] + self.within[:p, p, None] / noise) / pivots
            return pivots, solved, None
        weights = self.sizes[:, None] / (noise + self.sizes[:, None] * spread)
        lower = np.tensordot(self.scatter, weights, 1) + self.prior[..., None] + self.within[..., None] / noise
        # Unlike LAPACK, this gives NaN for one hopeless matrix without failing the batch.
        for j in range(p + 1):
            lower[j:, j] -= np.einsum("ikn,kn->in", lower[j:, :j], lower[j, :j])
            if j < p:
                lower[j:, j] /= np.sqrt(lower[j, j])
        return lower[np.arange(p), np.arange(p)], lower[p, :p], lower

    def log_marginal(self, log_scales: Array) -> Array:
        """The log density of the data given rows of log ``sigma`` and log ``tau``."""
        values = []
        for batch in batches(len(log_scales), self.block):
            part = log_scales[batch]
            pivots, solved, lower = self._factor(part)
            if lower is None:
                # Squared residuals, unlike a difference of squares, stay accurate when the fit is nearly perfect.
                best = np.vstack([solved / pivots, -np.ones(len(part))])
                in_prior, in_data = (np.sum((rows @ best) ** 2, axis=0) for rows in self.rows)
                misfit = in_prior + in_data * np.exp(-2 * part[:, 0])
            else:
                misfit = lower[-1, -1]
            inflation = self.repeats @ np.log1p(np.outer(self.sizes, np.exp(2 * (part[:, 1] - part[:, 0]))))
            value = self.constant - self.n_rows * part[:, 0] - np.log(pivots).sum(axis=0) - (inflation + misfit) / 2
            values.append(np.where((misfit > -1e-6) & np.isfinite(value), value, -np.inf))
        return np.concatenate(values)

    def draw(self, log_scales: Array, normals: Array) -> tuple[Array, Array]:
        """Coefficients and group effects given the scales, from a row of standard normals for each."""
        p = self.size
        pivots, solved, lower = self._factor(log_scales)
        white = solved + normals[:p]
        for j in reversed(range(p)):
            if lower is not None:
                white[j] -= np.einsum("in,in->n", lower[j + 1 : p, j], white[j + 1 :])
            white[j] /= pivots[j]
        noise, spread = np.exp(2 * log_scales.T)
        information = self.sizes[:, None] / noise
        variance = 1 / (information + 1 / spread)
        effects = self.means @ np.vstack([-white, np.ones(len(noise))])
        effects *= (variance * information)[self.kind]
        effects += np.sqrt(variance)[self.kind] * normals[p:]
        return self.centre + white.T @ self.basis.T, effects.T


@dataclass(frozen=True, eq=False)
class _Posterior(Density):
    model: BaseModel
    system: LinearGaussian
    free: list[int]
    grid: Tabulated | None
    log_evidence: float
    assemble: Callable[[Array, Array, Array], Array]

    @property
    def dim(self) -> int:
        return self.model.dim

    def sample(self, n: int, rng: np.random.Generator, *, stratified: bool = False) -> Array:
        k = len(self.free)
        levels = uniforms(n, self.dim if stratified else k, rng, stratified=stratified)
        log_scales = np.tile(self.system.start, (n, 1))
        if self.grid:
            log_scales[:, self.free] = self.grid.quantiles(levels[:, :k])
        z = np.empty((n, self.dim))
        for part in batches(n, self.system.block):
            noise = levels[part, k:].T
            normals = special.ndtri(noise) if stratified else rng.standard_normal((self.dim - k, noise.shape[1]))
            z[part] = self.assemble(*self.system.draw(log_scales[part], normals), log_scales[part])
        return z

    def log_prob(self, z: Array) -> Array:
        return self.model.logp(z) - self.log_evidence


def gaussian_posterior(
    model: BaseModel,
    system: LinearGaussian,
    priors: Sequence[ScalePrior | None],
    assemble: Callable[[Array, Array, Array], Array],
) -> ExactPosterior | None:
    """The posterior of ``model``, or None if it is improper or cannot be tabulated accurately.

    ``priors`` are those of ``sigma`` and ``tau``; None holds one at its start. ``assemble`` makes the
    model's unconstrained rows from coefficients, group effects and the two log scales.
    """
    if not system.identified or (len(system.counts) and system.size > _MOST_COEFFICIENTS):
        return None
    free = {i: prior for i, prior in enumerate(priors) if prior is not None}

    def log_density(points: Array) -> Array:
        log_scales = np.tile(system.start, (len(points), 1))
        log_scales[:, list(free)] = points
        return system.log_marginal(log_scales) + sum(prior.of_log(log_scales[:, i])[0] for i, prior in free.items())

    try:
        grid = tabulate_log_scales(log_density, system.start[list(free)], _TOLERANCE[len(free)]) if free else None
    except Declined:
        return None
    log_evidence = grid.log_total if grid else float(system.log_marginal(system.start[None])[0])
    description = ("a Gaussian", "quadrature over one variance", "quadrature over two variances")[len(free)]
    return ExactPosterior(
        _Posterior(model, system, list(free), grid, log_evidence, assemble), log_evidence, description
    )
