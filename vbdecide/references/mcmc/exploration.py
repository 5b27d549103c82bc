"""The search for modes outside the region that warmed-up chains occupy.

It runs in the chains' standardised coordinates, where their region is one standard normal peak.
"""

from dataclasses import dataclass, replace

import numpy as np

from vbdecide.core.compute_budget import ComputeBudget
from vbdecide.core.types import Array
from vbdecide.distributions.densities import Gaussian
from vbdecide.numerics.guarded import GuardedDensity
from vbdecide.numerics.modes.peaks import MASSLESS_NATS, Modes, Peak
from vbdecide.numerics.modes.search import find_other_modes
from vbdecide.numerics.modes.shapes import MOST_SLAB_AXES
from vbdecide.numerics.modes.starts import Frame, bumps, on_rays, scattered
from vbdecide.references.mcmc.ensemble import Ensemble
from vbdecide.references.mcmc.transport import Transported
from vbdecide.references.start import Start


@np.errstate(all="ignore")
def modes_beside(
    ensemble: Ensemble, start: Start, known: Modes | None, budget: ComputeBudget, rng: np.random.Generator
) -> tuple[Modes, Transported]:
    """The chains' own region and any other mode, and the transport in whose coordinates they are given.

    Where a sound search has ``known`` modes, only those are tried.
    """
    guarded = GuardedDensity(start.model, budget, far=True)
    transport, affine = replace(ensemble.transport, target=guarded), ensemble.transport.affine
    if known is not None:
        signs = twins = dispersed = np.array([peak.gaussian.mean for peak in known.peaks])
    else:
        frame = Frame(affine.shift, affine.forward, affine.inverse, lambda gradient: gradient @ affine.basis.matrix)
        signs, twins = on_rays(guarded, frame), np.vstack([start.points[-2:], start.images(affine.shift)])
        dispersed = np.vstack([scattered(guarded, frame, rng), signs, twins])
    if transport.rescalings:
        modes = _beside_scales(transport, _bulk(transport, ensemble), dispersed, twins, budget, rng)
        if not (modes.complete and modes.is_only_bulk):
            return modes, ensemble.transport
        # A rescaling can distort a distant mode past finding, so what looked like one is tried again without any.
        dispersed = signs[guarded.logp(signs) > ensemble.points.own_logp.min() - MASSLESS_NATS - guarded.dim]
        if not len(dispersed):
            return modes, ensemble.transport
    linear = replace(transport, rescalings=())
    bulk = _bulk(linear, ensemble)
    modes = find_other_modes(linear, bulk, [bulk], linear.inverse(dispersed), rng, budget)
    return modes, replace(ensemble.transport, rescalings=())


def _bulk(transport: Transported, ensemble: Ensemble) -> Peak:
    """The chains' region, as the standard normal whose density matches the target's at their positions."""
    points, dim = transport.adopt(ensemble.points), transport.dim
    height = float(np.median(points.logp + 0.5 * np.vecdot(points.u, points.u)))
    axes = transport.affine.basis.inverse.T if dim <= MOST_SLAB_AXES else None
    unit_axes = None if axes is None else axes / np.linalg.norm(axes, axis=1, keepdims=True)
    return Peak(Gaussian(np.zeros(dim), np.ones(dim)), height, is_bulk=True, axes=unit_axes)


def _beside_scales(
    transport: Transported, bulk: Peak, dispersed: Array, twins: Array, budget: ComputeBudget, rng: np.random.Generator
) -> Modes:
    affine, scales = transport.affine, [rescaling.scale for rescaling in transport.rescalings]
    # Far from the bulk most climbs would end in a funnel's neck, so they are made with the scales held.
    directions = np.array([affine.basis.matrix.T @ (np.arange(transport.dim) == scale) for scale in scales])
    held = np.where(np.isin(np.arange(transport.dim), scales), affine.shift, dispersed)
    pinned = _Pinned(transport, np.linalg.qr(directions.T)[0].T)
    found = find_other_modes(pinned, bulk, [replace(bulk, is_weighed=True)], transport.inverse(held), rng, budget)
    # A mode at another value of a scale is then looked for along the scales, and where symmetry suggests one.
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    on_scales = bumps(GuardedDensity(transport, budget), bulk.gaussian.mean, directions)
    starts = np.vstack([on_scales, transport.inverse(twins)])
    peaks = [bulk, *(peak for peak in found.peaks if not peak.is_bulk)]
    return find_other_modes(transport, bulk, peaks, starts, rng, budget) if found.complete else found


@dataclass(frozen=True, eq=False)
class _Pinned:
    """A target whose position along the orthonormal rows of ``held`` is zero, and standard normal along them."""

    target: Transported
    held: Array

    @property
    def dim(self) -> int:
        return self.target.dim

    def logp(self, z: Array) -> Array:
        offset = z @ self.held.T
        return np.asarray(self.target.logp(z - offset @ self.held) - 0.5 * np.vecdot(offset, offset))

    def logp_and_grad(self, z: Array) -> tuple[Array, Array]:
        offset = z @ self.held.T
        logp, gradient = self.target.logp_and_grad(z - offset @ self.held)
        return logp - 0.5 * np.vecdot(offset, offset), gradient - (gradient @ self.held.T + offset) @ self.held

    def hessian(self, z: Array) -> None:
        return None

    def initial_point(self) -> Array:
        return np.zeros(self.dim)
