"""The Gaussian that stands for a mode, and so its mass."""

from dataclasses import replace

import numpy as np

from vbdecide.core.types import Array
from vbdecide.distributions.densities import Gaussian
from vbdecide.distributions.scale_matrix import cholesky_of
from vbdecide.numerics import curvature as geometry
from vbdecide.numerics.guarded import GuardedDensity
from vbdecide.numerics.modes.local import find_mode
from vbdecide.numerics.modes.peaks import CROSSABLE_NATS, MASSLESS_NATS, Peak

_MOST_DENSE = 400
_WIDTHS = np.geomspace(1.5, 1000, 24)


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


def by_shells(peak: Peak, probe: GuardedDensity, rng: np.random.Generator) -> list[Peak]:
    """The peak at the width where its mass lies, and any far shell of mass around it.

    The curvature at a kink says nothing of the width, and a slab around a spike has no mode for a climb to find.
    """
    gaussian, dim = peak.gaussian, probe.dim
    if dim <= 2 or not peak.settled:
        return [peak]
    directions = rng.standard_normal(dim) * np.array([1, -1])[:, None, None]
    directions *= np.sqrt(dim) / np.linalg.norm(directions, axis=2, keepdims=True)
    logp = probe.logp(gaussian.push((directions * _WIDTHS[:, None]).reshape(-1, dim))).reshape(2, -1).mean(axis=0)
    # The log mass, beside the peak's, of a Gaussian of each width that has this density on its typical shell.
    masses = logp + dim * (0.5 + np.log(_WIDTHS)) - peak.logp
    shells = [
        Peak(gaussian.stretched(width), peak.logp, mass_correction=mass - dim * np.log(width))
        for width, mass in zip(_WIDTHS, masses, strict=True)
    ]
    in_a_gap = masses < np.maximum.accumulate(np.append(0, masses))[1:] - CROSSABLE_NATS
    gap = int(np.argmax(in_a_gap)) if in_a_gap.any() else len(masses)
    near, far = (
        int(np.argmax(masses[: max(gap, 1)])),
        np.minimum.accumulate(masses[gap:]) + CROSSABLE_NATS < masses[gap:],
    )
    found = [shells[near] if masses[near] > 1 and not peak.is_bulk else peak]
    return [*found, shells[gap + int(np.argmax(np.where(far, masses[gap:], -np.inf)))]] if far.any() else found
