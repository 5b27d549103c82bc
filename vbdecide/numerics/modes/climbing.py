"""Climb a density from many starts at once.

SciPy's optimisers take one start at a time and give up on meeting zero density, which most far
starts do. This L-BFGS evaluates all climbers in one batch and drops each as soon as its end is known.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vbdecide.core.types import Array
from vbdecide.distributions.densities import Gaussian
from vbdecide.distributions.scale_matrix import pulled_back
from vbdecide.numerics.guarded import GuardedDensity
from vbdecide.numerics.modes.peaks import Peak

_MEMORY = 8
_MOST_STEPS = 80
# How many climbers a frugal search keeps from each step on.
_SURVIVORS = {8: 12, 14: 6, 22: 3, 40: 1}
# A Newton step that lands within this many sds of a peak's centre leads to that peak.
_CAPTURE_RADIUS = 2.0
# Chains themselves visit points that are within this many sds along every axis.
_BULK_RADIUS = 3.0


class Ends(NamedTuple):
    """The position, log density and gradient at the end of some climbs, and whether each reached a top."""

    z: Array
    logp: Array
    gradient: Array
    finished: Array


@np.errstate(all="ignore")
def captured(peaks: Sequence[Peak], z: Array, logp: Array, gradient: Array) -> Array:
    """Whether each point is on its way to one of the known peaks."""
    result = np.zeros(len(z), dtype=bool)
    for peak in peaks:
        position = peak.gaussian.whiten(z)
        if peak.is_bulk:
            result |= (np.abs(position).max(axis=1) < _BULK_RADIUS) & (logp > peak.logp - len(position.T) - 10)
            continue
        landing = np.linalg.norm(position + pulled_back(peak.gaussian.scale, gradient), axis=1)
        # Near the centre every landing is near, that of a neighbouring peak too.
        reach = np.minimum(_CAPTURE_RADIUS, 0.1 + np.linalg.norm(position, axis=1) / 2)
        result |= (landing < reach) & (logp < peak.logp + 0.1)
    return result


@np.errstate(all="ignore")
def climb(
    model: GuardedDensity, starts: Array, metric: Gaussian, peaks: Sequence[Peak], *, frugal: bool = False
) -> Ends:
    """Where each climb ended that did not lead to a known peak.

    ``frugal`` halves the climbers in turn, keeping the highest. One that has found another basin rises fast.
    """
    logp, gradient = model.logp_and_grad(starts)
    x, n = metric.whiten(starts), len(starts)
    moves, turns = np.zeros((2, _MEMORY, n, model.dim))
    unexplained = np.isfinite(logp) & ~captured(peaks, starts, logp, gradient)
    active, finished = unexplained.copy(), np.zeros(n, dtype=bool)
    # A short first step measures the curvature without leaping out of a narrow basin.
    reach = 0.1 * np.linalg.norm(x, axis=1) + 0.1
    floor = max((peak.logp for peak in peaks), default=-np.inf) - 200 - 5 * model.dim
    for count in range(_MOST_STEPS):
        # Climbers on an exponential wall gain a constant factor with each step, and would need hundreds.
        active &= (count < _MOST_STEPS / 2) | (logp > floor)
        if frugal and count in _SURVIVORS:
            active[np.argsort(np.where(active, -logp, np.inf))[_SURVIVORS[count] :]] = False
        if not len(at := np.flatnonzero(active)):
            break
        slope = pulled_back(metric.scale, gradient[at])
        step = _direction(slope, moves[:, at], turns[:, at])
        length = np.linalg.norm(step, axis=1)
        step = np.nan_to_num(step * np.minimum(1, reach[at] / length)[:, None])
        length, promised = np.minimum(length, reach[at]), np.sum(step * slope, axis=1)
        z = metric.push(x[at] + step)
        new_logp, new_gradient = model.logp_and_grad(z)
        better = new_logp > logp[at] + 1e-4 * promised
        reach[at] = np.where(better, 10, 0.25) * length
        active[at], finished[at] = promised > 1e-4, promised <= 1e-4

        turn = slope - pulled_back(metric.scale, new_gradient)
        curved = better & (np.sum(step * turn, axis=1) > 1e-6 * promised)
        for history, latest in ((moves, step), (turns, turn)):
            history[:, at[curved]] = np.concatenate([history[1:, at[curved]], latest[None, curved]])
        moved = at[better]
        x[moved] += step[better]
        logp[moved], gradient[moved] = new_logp[better], new_gradient[better]
        unexplained[moved] = ~captured(peaks, z[better], logp[moved], gradient[moved])
        # Where the density is convex the quadratic model has no top, so go as far as the reach allows.
        _seed_history(moves, turns, at[better & ~curved], slope[better & ~curved], reach)
        active &= unexplained
    return Ends(metric.push(x[unexplained]), logp[unexplained], gradient[unexplained], finished[unexplained])


def _seed_history(moves: Array, turns: Array, rows: Array, slope: Array, reach: Array) -> None:
    """Replace these climbers' history by one pair that asks for a full-reach step up the slope."""
    moves[:, rows] = turns[:, rows] = 0
    moves[-1, rows] = slope * (reach[rows] / np.linalg.norm(slope, axis=1))[:, None]
    turns[-1, rows] = slope


def _direction(slope: Array, moves: Array, turns: Array) -> Array:
    """The L-BFGS two-loop recursion, a row for each climber; empty history is all zeros."""
    products = np.einsum("mnd,mnd->mn", moves, turns)
    inverse = np.where(products > 0, 1 / products, 0.0)
    used = np.flatnonzero(inverse.any(axis=1))
    step, shares = slope.copy(), np.zeros_like(products)
    for i in used[::-1]:
        shares[i] = inverse[i] * np.vecdot(moves[i], step)
        step -= shares[i][:, None] * turns[i]
    step *= np.where(products[-1] > 0, products[-1] / np.vecdot(turns[-1], turns[-1]), 1.0)[:, None]
    for i in used:
        step += (shares[i] - inverse[i] * np.vecdot(turns[i], step))[:, None] * moves[i]
    return step
