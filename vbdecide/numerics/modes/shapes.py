"""The Gaussian that stands for a mode, and so its mass."""

from dataclasses import replace

import numpy as np

from vbdecide.core.types import Array
from vbdecide.distributions.densities import Gaussian
from vbdecide.distributions.scale_matrix import cholesky_of, dense
from vbdecide.numerics import curvature as geometry
from vbdecide.numerics.guarded import GuardedDensity
from vbdecide.numerics.modes.local import find_mode
from vbdecide.numerics.modes.peaks import CROSSABLE_NATS, MASSLESS_NATS, Peak

_MOST_DENSE = 400
_WIDTHS = np.geomspace(1.5, 1000, 24)
# A slab along one axis is looked for this far out, in models this small, and counts from this share of the mass.
_SLAB_SDS, MOST_SLAB_AXES, _SLAB_SHARE = 20.0, 50, 0.04
_MOST_SLABS = 3


@np.errstate(all="ignore")
def peak_above(probe: GuardedDensity, start: Array) -> Peak:
    """The peak above ``start``; at a kink or an edge its width comes from how fast the density falls."""
    mode = find_mode(probe, start)
    if mode.gaussian is not None:
        return Peak(mode.gaussian, mode.logp)
    widths = _fall_widths(probe, mode.point)
    rising = geometry.falls(probe, mode.point, widths / 2).min() < -0.05
    vanishing = widths.min() < 1e-6 * widths.max()
    return Peak(Gaussian(mode.point, widths), mode.logp, settled=not (rising or vanishing))


@np.errstate(all="ignore")
def peak_beside(bulk: Peak, probe: GuardedDensity, start: Array) -> Peak:
    """:func:`peak_above` in coordinates where ``bulk`` is standard normal, at a cost that suits many dimensions.

    Most high points outside the bulk lie in a funnel's neck. One curvature shows that they hold no mass.
    """
    dim, logp = probe.dim, float(probe.logp(start[None])[0])
    if dim > _MOST_DENSE:
        # One product with signs gives the diagonal, which is enough where many effects narrow together.
        shift = 1e-4 * np.sign(np.sin(2.4 * np.arange(dim) + 1))
        stiffness = np.abs(np.subtract(*probe.logp_and_grad(np.array([start - shift, start + shift]))[1])) / 2e-4
        is_higher = logp > bulk.logp + MASSLESS_NATS
        rough = Peak(Gaussian(start, np.maximum(stiffness * is_higher, 1) ** -0.5), logp)
        return replace(rough, settled=rough.may_rival(bulk, MASSLESS_NATS))
    matrix = np.nan_to_num(geometry.curvature(probe, start, np.ones(dim)), posinf=0, neginf=0)
    values, vectors = np.linalg.eigh(matrix)
    # Away from a top, a small curvature does not mean a wide mode; later the mode's shells correct for any that is.
    rough = Peak(Gaussian(start, cholesky_of(vectors * np.maximum(np.abs(values), 1e-2) ** -0.5)), logp)
    if not rough.may_rival(bulk, MASSLESS_NATS):
        return replace(rough, settled=False)
    mode = find_mode(probe, start, rounds=3)
    if mode.gaussian is not None:
        return Peak(mode.gaussian, mode.logp)
    # A kink is a top that further climbing cannot leave; in a neck the density goes on rising.
    return replace(rough, settled=mode.logp < logp + 1)


def _fall_widths(probe: GuardedDensity, point: Array) -> Array:
    """For each axis, the step over which the density falls by a half on its wider side."""
    low, high = np.full(probe.dim, -36.0), np.full(probe.dim, 28.0)
    for _ in range(8):
        middle = (low + high) / 2
        short = geometry.falls(probe, point, np.exp(middle)).min(axis=0) < 0.5
        low, high = np.where(short, middle, low), np.where(short, high, middle)
    return np.exp((low + high) / 2)


def weighed(peak: Peak, probe: GuardedDensity, rng: np.random.Generator) -> list[Peak]:
    """The peak at the width where its mass lies, and any slab around it, as a wide peak with the same centre.

    The curvature at a kink says nothing of the width, and a slab around a spike has no mode for a climb to find.
    """
    if probe.dim <= 2 or not peak.settled or peak.is_weighed:
        return [peak]
    first, *slabs = _by_shells(peak, probe, rng)
    return [replace(found, is_weighed=True) for found in [first, *(slabs or _slabs_along_axes(first, probe))]]


def _by_shells(peak: Peak, probe: GuardedDensity, rng: np.random.Generator) -> list[Peak]:
    """Compare Gaussians of growing width, each by the density on its typical shell."""
    dim = probe.dim
    direction = rng.standard_normal(dim)
    radii = np.sqrt(dim) * np.concatenate([_WIDTHS, -_WIDTHS])
    logp = probe.logp(peak.gaussian.push(np.outer(radii, direction / np.linalg.norm(direction))))
    # Far out, cancellation in a density can give absurd heights. A true shell lies below its peak.
    logp = np.where(logp > peak.logp + MASSLESS_NATS, -np.inf, logp)
    corrections = logp.reshape(2, -1).mean(axis=0) + dim / 2 - peak.logp
    masses = corrections + dim * np.log(_WIDTHS)

    def shell(at: int) -> Peak:
        return Peak(peak.gaussian.stretched(_WIDTHS[at]), peak.logp, mass_correction=corrections[at])

    # Log masses are beside the peak's own. They fall into a gap, and a slab is where they rise again.
    in_a_gap = masses < np.maximum(np.maximum.accumulate(masses), 0) - CROSSABLE_NATS
    gap = int(np.argmax(in_a_gap)) if in_a_gap.any() else len(masses)
    near = int(np.argmax(masses[: max(gap, 1)]))
    found = [shell(near) if masses[near] > 1 and not peak.is_bulk else peak]
    beyond = masses[gap:]
    if (risen := beyond > np.minimum.accumulate(beyond) + CROSSABLE_NATS).any():
        found.append(shell(gap + int(np.argmax(np.where(risen, beyond, -np.inf)))))
    return found


def _slabs_along_axes(peak: Peak, probe: GuardedDensity) -> list[Peak]:
    """Wide peaks for the axes that have notable mass far out on both sides."""
    if (dim := probe.dim) > MOST_SLAB_AXES:
        return []
    axes = np.eye(dim) if peak.axes is None else peak.axes
    steps = _SLAB_SDS * axes
    logp = probe.logp(peak.gaussian.push(np.vstack([steps, -steps]))).reshape(2, dim).min(axis=0)
    logp = np.where(logp > peak.logp, -np.inf, logp)
    # One sd of the slab out, its density has fallen by a half.
    corrections = logp + 0.5 - peak.logp
    heaviest = [at for at in np.argsort(-logp)[:_MOST_SLABS] if np.exp(corrections[at]) * _SLAB_SDS > _SLAB_SHARE]
    stretches = (np.eye(dim) + (_SLAB_SDS - 1) * np.outer(axes[at], axes[at]) for at in heaviest)
    scales = (cholesky_of(dense(peak.gaussian.scale) @ stretch) for stretch in stretches)
    return [
        Peak(Gaussian(peak.gaussian.mean, scale), peak.logp, mass_correction=corrections[at])
        for at, scale in zip(heaviest, scales, strict=True)
    ]
