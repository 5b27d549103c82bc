"""Coordinate ascent on any model: each coordinate's factor is tabulated as exp E[log p] over the other factors.

The expectation is an average over fixed normal scores with exact means and covariances, mapped through the other
factors' quantiles. It is exact wherever those are Gaussian and the log density is at most cubic in them.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from vbdecide.approximators.approximation import Convergence
from vbdecide.core.compute_budget import ComputeBudget
from vbdecide.core.errors import FitError
from vbdecide.core.runtime import progress
from vbdecide.core.types import Array
from vbdecide.distributions.densities import Density, Gaussian
from vbdecide.distributions.noise import matched_normals, uniforms
from vbdecide.distributions.scale_matrix import dense, widths
from vbdecide.models.base import BaseModel
from vbdecide.numerics.chunked import log_densities, log_densities_and_gradients, log_ratios_at
from vbdecide.numerics.curvature import preconditioner
from vbdecide.numerics.modes.search import find_modes
from vbdecide.numerics.quadrature import Declined, Tabulated, tabulate

MOST_COORDINATES = 50
_MOST_SWEEPS = 200
_FIRST_DRAWS, _MOST_DRAWS = 32, 2**14
_REPLICATES, _REPLICATE_DRAWS = 8, 512
# What the cells and the interpolation of one factor can cost the ELBO, in nats.
_RESOLUTION = 1e-4
_ONE_SD = special.ndtr([[-1.0], [0.0], [1.0]])


@dataclass(frozen=True)
class FreeFormConvergence(Convergence):
    """How free-form ascent ended. No step of ``trace`` falls by more than ``noise``, in nats."""

    noise: float = 0.0


@dataclass(frozen=True, eq=False)
class Product(Density):
    """Independent coordinates, each with a tabulated density."""

    factors: tuple[Tabulated, ...]

    @property
    def dim(self) -> int:
        return len(self.factors)

    def quantiles(self, levels: Array) -> Array:
        """Map uniform rows to draws."""
        return np.hstack([factor.quantiles(levels[:, [j]]) for j, factor in enumerate(self.factors)])

    def sample(self, n: int, rng: np.random.Generator, *, stratified: bool = False) -> Array:
        return self.quantiles(uniforms(n, self.dim, rng, stratified=stratified))

    def log_prob(self, z: Array) -> Array:
        return np.sum([factor.log_prob(z[:, [j]]) for j, factor in enumerate(self.factors)], axis=0)

    def as_gaussian(self) -> Gaussian:
        """The Gaussian with the same medians and central 68% widths, which heavy tails do not upset."""
        low, median, high = self.quantiles(np.tile(_ONE_SD, self.dim))
        return Gaussian(median, (high - low) / 2)

    def shifted(self, step: Array) -> Self:
        """The same shapes, moved by ``step``."""
        frames = (Gaussian(f.frame.mean + move, f.frame.scale) for f, move in zip(self.factors, step, strict=True))
        return type(self)(tuple(replace(f, frame=frame) for f, frame in zip(self.factors, frames, strict=True)))


def _marginal(gaussian: Gaussian, j: int) -> Gaussian:
    return Gaussian(gaussian.mean[[j]], gaussian.sd[[j]])


@dataclass(frozen=True, eq=False)
class _Updates:
    """The steps of a sweep. ``modes`` mark where a factor may have mass far from the rest; ``basis`` whitens."""

    model: BaseModel
    modes: list[Gaussian]
    basis: Array

    def sweep(self, q: Product, levels: Array) -> Product:
        """Move all factors together, then update each in turn, with expectations over the draws at ``levels``."""
        q = q.shifted(self._joint_step(q.quantiles(levels)))
        factors, z, rough = list(q.factors), q.quantiles(levels), q.as_gaussian()
        for j in range(q.dim):
            factors[j] = self._best_factor(z if q.dim > 1 else z[:1], j, _marginal(rough, j))
            z[:, [j]] = factors[j].quantiles(levels[:, [j]])
        return Product(tuple(factors))

    def _best_factor(self, z: Array, j: int, rough: Gaussian) -> Tabulated:
        known: dict[float, float] = {}

        def expected_logp(nodes: Array) -> Array:
            # Neighbouring boxes share nodes, and each node costs a whole set of draws.
            for node in set(nodes[:, 0]) - set(known):
                points = z.copy()
                points[:, j] = node
                known[node] = float(log_densities(self.model, points).mean())
            return np.array([known[node] for node in nodes[:, 0]])

        others = [_marginal(mode, j) for mode in self.modes]
        try:
            return tabulate(expected_logp, [rough, *others], checked_draws=0)
        except Declined as reason:
            raise FitError(
                f"The factor of coordinate {j} cannot be tabulated, as {reason}; declare each parameter's support "
                "(vb.positive, vb.interval, ...), or use 'meanfield'."
            ) from None

    def _joint_step(self, z: Array) -> Array:
        """A Newton step that moves all factors together, without which the ascent would crawl along a ridge."""
        if self.model.differentiable and z.shape[1] > 1:
            values, gradients = log_densities_and_gradients(self.model, z)
            step = self.basis @ (self.basis.T @ gradients.mean(axis=0))
            for length in (1.0, 0.25):
                if log_densities(self.model, z + length * step).mean() > values.mean():
                    return np.asarray(length * step)
        return np.zeros(z.shape[1])


def _levels(n: int, dim: int, rng: np.random.Generator) -> Array:
    return np.asarray(special.ndtr(matched_normals(n, dim, rng)))


def _movement(old: Product, new: Product, posterior_sd: Array) -> float:
    """The largest change in a centre, in posterior sds, or in a log width."""
    before, after = old.as_gaussian(), new.as_gaussian()
    shift = (after.mean - before.mean) / np.maximum(posterior_sd, after.sd)
    return float(np.abs([shift, np.log(after.sd / before.sd)]).max())


def free_form_ascent(
    model: BaseModel, start: Gaussian, tolerance: float, rng: np.random.Generator
) -> tuple[Product, FreeFormConvergence]:
    """Sweep from the mean-field Gaussian ``start`` until four times the draws leave the factors where they were.

    The ELBO is measured on draws that the updates never see. A sweep that lowers it by more than its noise is
    undone, and the draws are increased.
    """
    peaks = find_modes(model, None, rng, ComputeBudget()).peaks
    modes = [peak.gaussian for peak in peaks] if len(peaks) > 1 else []
    updates = _Updates(model, modes, dense(preconditioner(model, start, rng)))
    posterior_sd = widths(updates.basis)
    held_out = np.vstack([_levels(_REPLICATE_DRAWS, model.dim, rng) for _ in range(_REPLICATES)])

    def elbos(q: Product) -> Array:
        return log_ratios_at(model, q, q.quantiles(held_out)).reshape(_REPLICATES, -1).mean(axis=1)

    marginals = [_marginal(start, j) for j in range(model.dim)]
    q = Product(tuple(tabulate(marginal.log_prob, [marginal]) for marginal in marginals))
    current, levels = elbos(q), _levels(max(_FIRST_DRAWS, 4 * model.dim), model.dim, rng)
    trace, noise, moved, settled, error = [float(current.mean())], 0.0, np.inf, None, None
    message = f"The factors were still moving after {_MOST_SWEEPS} sweeps; try 'meanfield'."
    with progress("Coordinate ascent", unit="sweep") as bar, np.errstate(invalid="ignore"):
        for sweeps in range(1, _MOST_SWEEPS + 1):
            bar.update()
            found = elbos(new := updates.sweep(q, levels))
            gains = found - current
            allowed = model.dim * _RESOLUTION + np.nan_to_num(3 * gains.std(ddof=1) / np.sqrt(_REPLICATES))
            if not gains.mean() < -allowed:
                before, moved = moved, _movement(q, new, posterior_sd)
                q, current, noise = new, found, max(noise, allowed)
                trace.append(float(found.mean()))
                # Sweeps converge geometrically, so the ratio of two moves tells how much is left.
                if moved > tolerance * max(1 - moved / before, 0.05) / 2:
                    continue
            error = None if settled is None else _movement(settled, q, posterior_sd) / 2
            if error is not None and error <= tolerance and q is new:
                message = f"Fresh draws confirm the factors to within {error:.1g} sd."
                return q, FreeFormConvergence(True, message, sweeps, tuple(trace), len(levels), error, noise)
            if 4 * len(levels) > _MOST_DRAWS:
                message = f"Even {len(levels)} draws leave the factors unsettled; raise tolerance, or use 'meanfield'."
                break
            settled, moved, levels = q, np.inf, _levels(4 * len(levels), model.dim, rng)
    return q, FreeFormConvergence(False, message, sweeps, tuple(trace), len(levels), error, noise)
