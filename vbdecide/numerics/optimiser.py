"""The one call to SciPy's L-BFGS that every search in this package goes through."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy import optimize

from vbdecide.core.types import Array

Surface = Callable[[Array], tuple[float, Array]]

# What a point with no finite value counts as, in nats below the start.
_NON_FINITE_PENALTY = 30.0
_MOST_NON_FINITE = 12
_LINEAR_RANGE = 2.0
_PATIENCE = 10


@dataclass(frozen=True, eq=False)
class Ascent:
    """The highest point seen. ``value`` is minus infinity if the start had no finite value or gradient.

    ``non_finite`` counts the points without one. ``levelled`` says that the search ended for want of progress.
    """

    x: Array
    value: float
    gradient: Array
    evaluations: int
    trace: tuple[float, ...]
    non_finite: int
    levelled: bool = False

    @property
    def slope(self) -> float:
        """The largest element of the gradient, in size."""
        return float(np.abs(self.gradient).max())


class _Stop(Exception):
    """Ends a search that keeps running into points with no finite value, or makes no progress."""


def corrected(rough: Surface, offset: float, tilt: Array, damping: float = 0.0) -> Surface:
    """``rough`` with ``offset`` added to its value at zero, and ``tilt`` to its gradient (Johnson and Zhang 2013).

    The correction is linear near zero and bounded, so it cannot take away the maximum of ``rough``. ``damping`` is
    added to the curvature, which shortens the step but leaves a maximum at zero where it is.
    """

    def surface(x: Array) -> tuple[float, Array]:
        height, slope = rough(x)
        bounded = np.tanh(x / _LINEAR_RANGE)
        height += offset + _LINEAR_RANGE * tilt @ bounded - damping * (x @ x) / 2
        return height, slope + tilt * (1 - bounded**2) - damping * x

    return surface


def ascend(
    surface: Surface,
    size: int,
    *,
    slope: float,
    iterations: int,
    least_gain: float = 0.0,
    first_step: float = 3.0,
    on_step: Callable[[], object] = lambda: None,
) -> Ascent:
    """Maximise from zero until no element of the gradient exceeds ``slope``.

    At a kink that never happens, so it also ends once ten evaluations in a row gain less than ``least_gain``.

    The coordinates should have a curvature near one: the first step is then Newton's, cut to ``first_step``.
    """

    def evaluate(x: Array) -> tuple[float, Array]:
        on_step()
        with np.errstate(all="ignore"):
            value, gradient = surface(x)
            return (value if np.isfinite(value + gradient @ gradient) else -np.inf), gradient

    best = np.zeros(size)
    start, gradient = evaluate(best)
    if start == -np.inf or np.abs(gradient).max() <= slope:
        return Ascent(best, start, gradient, 1, (start,), int(start == -np.inf))
    # L-BFGS-B always begins with a step of length one, so the variables are rescaled to suit it.
    unit = min(float(np.linalg.norm(gradient)), first_step)
    trace, evaluations, non_finite, first = [start], 1, 0, -unit * gradient

    heights = deque([start], maxlen=_PATIENCE + 1)

    def levelled() -> bool:
        return len(heights) > _PATIENCE and heights[-1] - heights[0] < least_gain

    def descent(y: Array) -> tuple[float, Array]:
        nonlocal best, gradient, evaluations, non_finite
        if not y.any():
            return 0.0, first
        value, rise = evaluate(unit * y)
        evaluations += 1
        if value == -np.inf:
            if (non_finite := non_finite + 1) > _MOST_NON_FINITE:
                raise _Stop
            return _NON_FINITE_PENALTY, np.zeros(size)
        if value > trace[-1]:
            best, gradient = unit * y, rise
            trace.append(value)
        heights.append(trace[-1])
        if levelled():
            raise _Stop
        if (fall := start - value) > 1:
            # An overshoot of 1e50 would make the line search's interpolation take a step of nothing.
            return 1 + float(np.log(fall)), -unit * rise / fall
        return fall, -unit * rise

    options = {"gtol": slope * unit, "ftol": 1e-13, "maxiter": iterations, "maxfun": 2 * iterations, "maxcor": 20}
    with suppress(_Stop):
        optimize.minimize(descent, np.zeros(size), jac=True, method="L-BFGS-B", options=options)
    return Ascent(best, trace[-1], gradient, evaluations, tuple(trace), non_finite, levelled())
