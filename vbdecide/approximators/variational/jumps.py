"""Find jumps in a log density. A gradient does not see them, so a pathwise fit would be quietly wrong."""

import numpy as np

from vbdecide.distributions.densities import Density
from vbdecide.models.base import BaseModel
from vbdecide.numerics.chunked import log_densities

_LINES = 4
_POINTS = 17
_ZOOMS = 9
_SMALLEST = 2e-3


def has_jumps(model: BaseModel, q: Density, rng: np.random.Generator) -> bool:
    """Whether the density jumps on a few lines through the bulk of ``q``.

    Under magnification a third difference fades where the density is smooth or only kinked, and stays at a jump.
    """
    gaussian = q.as_gaussian()
    directions = rng.standard_normal((_LINES, q.dim))
    directions *= max(3, np.sqrt(q.dim)) / np.linalg.norm(directions, axis=1, keepdims=True)
    offsets = 0.5 * rng.standard_normal((_LINES, q.dim))
    ends = np.stack([gaussian.push(offsets - directions), gaussian.push(offsets + directions)], axis=1)
    for _ in range(_ZOOMS):
        points = np.linspace(ends[:, 0], ends[:, 1], _POINTS, axis=1)
        values = log_densities(model, points.reshape(-1, q.dim)).reshape(-1, _POINTS)
        with np.errstate(invalid="ignore"):
            # Far down a steep slope, rounding alone makes steps.
            rough = np.abs(np.diff(values, 3)) - 1e-6 * (values.max() - values[:, 3:])
        rough[~np.isfinite(rough)] = 0
        if not len(lines := np.flatnonzero(rough.max(axis=1) > _SMALLEST)):
            return False
        worst = rough[lines].argmax(axis=1)
        ends = np.stack([points[lines, worst], points[lines, worst + 3]], axis=1)
    return True
