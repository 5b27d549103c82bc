"""One Hamiltonian Monte Carlo transition of several chains at once, for a target near the standard normal."""

import math
from typing import NamedTuple

import numpy as np

from vbdecide.core.types import Array
from vbdecide.references.mcmc.transport import Points, Transported

#: A standard normal's position is independent of its start after this time.
QUARTER_PERIOD = math.pi / 2
LONGEST_STEP = QUARTER_PERIOD / 2
_DIVERGENT_ERROR = 1000.0
# A trajectory with a larger error of energy is run again, with steps this many times shorter.
_FAILED_ERROR, _REFINEMENT = 5.0, 4
# A step that moves no coordinate further than this, from a point of sound energy, lands where there is mass.
_ORDINARY_MOVE = 4.0


class Trajectory(NamedTuple):
    """Each chain's points, its last momentum, and its error of energy, which is infinite if it was cut short.

    ``outside`` marks those that left the support, and ``undefined`` those that met a density that is not a number,
    both on an ordinary step.
    """

    path: list[Points]
    momentum: Array
    error: Array
    outside: Array
    undefined: Array

    @property
    def failed(self) -> Array:
        """Whether shorter steps are called for."""
        return (self.error > _FAILED_ERROR) & ~self.outside & ~self.undefined


class Transition(NamedTuple):
    """Where each chain is now. ``accepted`` is about the ``first`` trajectory; one that ``diverged`` did so twice."""

    points: Points
    first: Trajectory
    accepted: Array
    diverged: Array


def _integrate(target: Transported, start: Points, momentum: Array, steps: Array, count: int) -> Trajectory:
    """Take ``count`` leapfrog steps, of each chain's own size.

    The drift is ``sin(step)`` and the kick ``tan(step / 2)``, which is leapfrog with a slightly changed mass. That
    conserves energy exactly on a standard normal, in any dimension (Casas, Sanz-Serna and Shaw 2022).
    """
    drift, kick = np.sin(steps)[:, None], np.tan(steps / 2)[:, None]
    energy = 0.5 * np.vecdot(momentum, momentum) - start.logp
    stopped, outside, undefined = np.zeros((3, len(steps)), dtype=bool)
    here, error, path = start, np.zeros(len(steps)), []
    for _ in range(count):
        momentum = momentum + kick * here.grad
        move, last_error = drift * momentum, error
        here = target.points(here.u + move)
        momentum += kick * here.grad
        error = 0.5 * np.vecdot(momentum, momentum) - here.logp - energy
        if (ending := ~(np.abs(error) < _DIVERGENT_ERROR) & ~stopped).any():
            ordinary = ending & (np.abs(move).max(axis=1) < _ORDINARY_MOVE) & (last_error < _FAILED_ERROR)
            outside |= ordinary & np.isneginf(here.logp)
            undefined |= ordinary & np.isnan(here.logp)
            stopped |= ending
            # A stopped chain waits at its start, so that the model never sees a wild point.
            here = start.where(stopped, here)
            drift[stopped] = kick[stopped] = momentum[stopped] = 0
        path.append(here)
        if stopped.all():
            break
    return Trajectory(path, momentum, np.where(stopped, np.inf, error), outside, undefined)


@np.errstate(all="ignore")
def transition(target: Transported, start: Points, steps: Array, count: int, rng: np.random.Generator) -> Transition:
    """A Metropolis step along a trajectory, with delayed rejection (Modi, Barnett and Carpenter 2024).

    A failed trajectory is run again with shorter steps, so that chains enter and leave narrow regions. For detailed
    balance, the second is accepted only if the first would also have failed on the way back.
    """
    momentum = rng.standard_normal(start.u.shape)
    first = _integrate(target, start, momentum, steps, count)
    accepted = rng.random(len(steps)) < np.exp(-first.error)
    points, diverged = first.path[-1].where(accepted, start), np.zeros(len(steps), dtype=bool)
    if len(rows := np.flatnonzero(first.failed & ~accepted)):
        second = _integrate(target, start.rows(rows), momentum[rows], steps[rows] / _REFINEMENT, count * _REFINEMENT)
        back = _integrate(target, second.path[-1], -second.momentum, steps[rows], count)
        chance = back.failed * np.exp(-second.error) * np.expm1(-back.error) / np.expm1(-first.error[rows])
        taken = rng.random(len(rows)) < chance
        for values, ends in zip(points, second.path[-1], strict=True):
            values[rows[taken]] = ends[taken]
        diverged[rows] = second.failed & np.isinf(second.error)
    return Transition(points, first, accepted, diverged)
