"""Where the climbs of a search for modes begin."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from vbdecide.core.types import Array
from vbdecide.numerics.guarded import GuardedDensity
from vbdecide.numerics.modes.peaks import Peak

Map = Callable[[Array], Array]

#: With more rows of data than this, each density call is dear.
MANY_ROWS = 20_000
_SCATTER_UNITS = (1.0, 4.0, 20.0, 100.0, 1000.0)
_SCATTER_SDS = (3.0, 10.0, 40.0, 300.0)
_RAY_SDS = np.geomspace(2.5, 250, 24)
_MOST_AXES, _MOST_BUMPS = 10, 64
_AXIS_GROUPS, _GROUP_DISTANCES = 3, 18


def _pairs(count: int, dim: int, rng: np.random.Generator) -> Array:
    """Noise in opposite pairs: far enough out, one of a pair lies on the side of any equally wide mode."""
    noise = rng.standard_normal((count, dim))
    return np.vstack([noise, -noise])


class Frame(NamedTuple):
    """Standardised coordinates around ``centre``: the maps from them and to them, and that of gradients to them."""

    centre: Array
    push: Map
    whiten: Map
    pull_back: Map


def scattered(probe: GuardedDensity, frame: Frame, rng: np.random.Generator) -> Array:
    """Starts at many scales, in the model's units around its own start and in sds around the centre."""
    dim, origin = probe.dim, probe.initial_point()
    # In many dimensions one random direction is much like another, and each climb is dearer.
    pairs = 3 if dim <= 12 else 1
    return np.vstack(
        [
            origin,
            -frame.centre,
            *(origin + units * _pairs(pairs, dim, rng) for units in _SCATTER_UNITS),
            *(frame.push(sds * _pairs(pairs, dim, rng)) for sds in _SCATTER_SDS),
        ]
    )


def on_rays(probe: GuardedDensity, frame: Frame) -> Array:
    """Signs of another mode along the axes, the diagonal and the line from the origin. Usually there are none."""
    dim, centre = probe.dim, frame.centre
    costly = (getattr(probe.model, "n_rows", 0) or 0) > MANY_ROWS or dim > 3 * _MOST_AXES
    axes = np.eye(min(dim, 1 if costly else _MOST_AXES), dim)
    rays = np.vstack([axes, np.ones(dim), centre] if dim > 1 else [axes])
    lengths = np.linalg.norm(frame.whiten(centre + rays), axis=1)
    found = bumps(probe, centre, rays[lengths > 0] / lengths[lengths > 0, None])
    return np.vstack([found, _pushed_outwards(probe, frame)]) if dim > len(axes) else found


def _pushed_outwards(probe: GuardedDensity, frame: Frame) -> Array:
    """Points on single axes where the gradient leads away from the centre, found for many axes at once.

    Standardised coordinates are nearly independent, so one ray along several of them shows each one's own slope.
    """
    groups = np.arange(probe.dim) % _AXIS_GROUPS == np.arange(_AXIS_GROUPS)[:, None]
    u = (np.vstack([groups, -1.0 * groups])[:, None] * _RAY_SDS[:_GROUP_DISTANCES, None]).reshape(-1, probe.dim)
    logp, gradient = probe.logp_and_grad(frame.push(u))
    rows, axes = np.nonzero(frame.pull_back(gradient) * u > 0)
    # Each axis is tried once, at its highest such point.
    order = np.argsort(-logp[rows])
    first = order[np.sort(np.unique(axes[order], return_index=True)[1])][:_MOST_AXES]
    return frame.push(u[rows[first]] * (np.arange(probe.dim) == axes[first, None]))


def bumps(probe: GuardedDensity, centre: Array, directions: Array) -> Array:
    """Local maxima along rays from ``centre``, both ways: a narrow mode has a small basin that scatter misses."""
    distances = np.geomspace(1, 1e4, 120) if probe.dim <= 2 else _RAY_SDS
    points = centre + np.vstack([directions, -directions])[:, None] * distances[:, None]
    values = probe.logp(points.reshape(-1, probe.dim)).reshape(points.shape[:2])
    later = np.column_stack([values[:, 2:], np.full(len(values), -np.inf)])
    bump = (values[:, 1:] > values[:, :-1]) & (values[:, 1:] >= later)
    return np.asarray(points[:, 1:][bump][np.argsort(-values[:, 1:][bump])[:_MOST_BUMPS]])


def starts_around(fresh: list[Peak], peaks: list[Peak], rng: np.random.Generator) -> Array:
    """Starts near the new modes and among all of them, at the distances that part those already known."""
    centres = np.array([peak.gaussian.mean for peak in peaks])
    dim, spread = centres.shape[1], centres.std(axis=0)
    spread = np.maximum(spread, peaks[0].gaussian.sd)
    return np.vstack(
        [
            centres[:-1] / 2 + centres[1:] / 2 + 0.01 * spread * rng.standard_normal(dim),
            *(centres.mean(axis=0) + factor * spread * _pairs(8, dim, rng) for factor in (0.7, 2.0)),
            *(peak.gaussian.push(sds * _pairs(2, dim, rng)) for peak in fresh for sds in _SCATTER_SDS[:3]),
        ]
    )
