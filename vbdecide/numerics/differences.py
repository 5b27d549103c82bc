"""Finite differences: derivatives of any function, the gradient of a density that has none, and its check."""

from collections.abc import Callable

import numpy as np

from vbdecide.core.batches import batches
from vbdecide.core.types import Array

LogDensity = Callable[[Array], Array]

_ROUNDING = 4 * np.finfo(float).eps
_FIRST_STEP = 1e-5
_LONGEST_STEP = 10.0
_ROUNDS = 6
# A second difference is the squared step in local sds, so this allows steps of a hundredth of an sd.
_MOST_BEND = 1e-4
_CELLS = 2**20
_CHECK_STEPS = (1e-5, 1e-7, 1e-3, 1e-9, 1e-11, 1e-1, 1e-4, 1e-6, 1e-8, 1e-10, 1e-2)
_CHECK_TOLERANCE = 2e-3


def central_difference(function: Callable[[Array], Array], at: Array, step: Array | float) -> Array:
    """The derivative of a function that acts on each element of ``at`` separately."""
    return np.asarray((function(at + step) - function(at - step)) / (2 * step))


def forward_jacobian(function: Callable[[Array], Array], size: int, step: float) -> Array:
    """The derivatives at zero of a function of ``size`` coordinates, one row for each coordinate."""
    here = function(np.zeros(size))
    return np.array([(function(shift) - here) / step for shift in step * np.eye(size)])


def _both_sides(logp: LogDensity, z: Array, rows: Array, columns: Array, steps: Array) -> tuple[Array, Array]:
    """The density a step above and below ``z[rows]`` along ``columns``, in batches of bounded size."""
    sides = np.empty((2, len(rows)))
    size = max(1, _CELLS // max(z.shape[1], 1024))
    for part in batches(len(rows), size):
        points = np.stack([z[rows[part]]] * 2)
        points[:, np.arange(points.shape[1]), columns[part]] += [steps[part], -steps[part]]
        sides[:, part] = np.fmax(logp(points.reshape(-1, z.shape[1])), -np.inf).reshape(2, -1)
    return sides[0], sides[1]


def numerical_gradient(logp: LogDensity, z: Array, value: Array) -> Array:
    """Central differences at rows ``z``, whose densities are ``value``, with a step fitted to each coordinate.

    A step shrinks where the density bends across it or ends within it, and grows where the change
    is lost in rounding. A well-scaled coordinate needs only the first step.
    """
    grad = np.zeros(z.shape)
    rows, columns = np.nonzero(np.broadcast_to(np.isfinite(value)[:, None], z.shape))
    relative = np.full(len(rows), _FIRST_STEP)
    for _ in range(_ROUNDS):
        at, centre = z[rows, columns], value[rows]
        steps = np.maximum(relative * np.maximum(np.abs(at), 1), 16 * np.spacing(np.abs(at)))
        steps = (at + steps) - at
        above, below = _both_sides(logp, z, rows, columns, steps)
        rise, fall = above - centre, centre - below
        bend, noise = np.abs(rise - fall), _ROUNDING * np.maximum(np.abs(centre), 1)
        inside = np.isfinite(bend)
        slopes = np.where(inside, (rise + fall) / 2, np.where(np.isfinite(rise), rise, fall)) / steps
        grad[rows, columns] = np.where(np.isfinite(slopes), slopes, 0)
        limit = np.maximum(_MOST_BEND, 1e4 * noise)
        shrink = ~inside | (bend > limit)
        grow = (np.abs(rise) < 1e6 * noise) & (bend < 1e-4 * limit)
        grow &= (relative >= _FIRST_STEP) & (relative < _LONGEST_STEP / 2)
        if not (again := shrink | grow).any():
            break
        relative = relative * np.where(shrink, np.clip(0.1 * np.sqrt(limit / bend), 1e-3, 0.1), 100)
        rows, columns, relative = rows[again], columns[again], relative[again]
    return grad


def first_wrong_slope(logp: LogDensity, point: Array, grad: Array, columns: Array) -> tuple[int, float] | None:
    """A coordinate among ``columns`` whose slope at ``point`` is clearly not ``grad``, and its true slope.

    No one step suits every scale or precision. So a slope is wrong only if no step confirms it and
    two steps agree with each other on something else.
    """
    size = max(abs(float(logp(point[None])[0])), 1)
    slopes, lengths = np.empty((2, len(_CHECK_STEPS), len(point)))
    for attempt, relative in enumerate(_CHECK_STEPS):
        at = point[columns]
        steps = (at + relative * np.maximum(np.abs(at), 1)) - at
        above, below = _both_sides(logp, point[None], np.zeros(len(columns), int), columns, steps)
        slope = (above - below) / (2 * steps)
        slopes[attempt, columns], lengths[attempt, columns] = slope, steps
        confirmed = np.isfinite(slope) & (np.abs(slope - grad[columns]) <= _CHECK_TOLERANCE * np.abs(slope))
        if not len(columns := columns[~confirmed]):
            return None
    order = np.argsort(_CHECK_STEPS)
    for column in columns:
        slope = _other_slope(slopes[order, column], lengths[order, column], size, grad[column])
        if slope is not None:
            return int(column), slope
    return None


def _other_slope(slopes: Array, steps: Array, size: float, given: float) -> float | None:
    """The slope that rising ``steps`` establish for a density of about ``size``, if it rules out ``given``."""
    if not slopes.any():
        return None if abs(given) * steps[-1] <= 1e-6 * size else 0.0
    # What the shorter steps get wrong measures the density's own noise, which may be far above rounding.
    errors = (np.tril(np.abs(slopes[:, None] - slopes) * steps).max(axis=1) + _ROUNDING * size) / steps
    doubts = np.abs(np.diff(slopes))[1:] + errors[1:-1]
    best = 1 + int(np.argmin(np.nan_to_num(doubts / np.abs(slopes[1:-1]), nan=np.inf, posinf=np.inf)))
    gap = abs(slopes[best] - given)
    if not slopes[best] or not np.isfinite(doubts[best - 1]) or gap <= 30 * doubts[best - 1]:
        return None
    # Long steps can agree across a kink; the next shorter ones then side with the given slope.
    shorter = slice(max(best - 2, 0), best)
    return None if np.any(np.abs(slopes[shorter] - given) < gap / 4) else float(slopes[best])
