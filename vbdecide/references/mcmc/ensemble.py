"""Several HMC chains that share one transport, step size and duration, and learn all three from one another."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from vbdecide.core.compute_budget import OutOfTime
from vbdecide.core.types import Array
from vbdecide.references.hessian import Curvature
from vbdecide.references.mcmc import hmc
from vbdecide.references.mcmc.adaptation import Scores, refitted
from vbdecide.references.mcmc.transport import Points, Transported

CHAINS = 8
MOST_STEPS = 64
# If the time runs out, a window of at least this many iterations is kept.
_FEWEST_KEPT = 16
_ACCEPTANCE = 0.85
# The slowest coordinate should keep half of its correlation over a trajectory; longer ones gain too little.
_ANGLE = math.pi / 3
# Trajectories are shortened until this share of them stays inside the support.
_STAYING = 0.7
_MOST_SCORES, _FEWEST_SCORES, _SCORE_NUMBERS = 1500, 160, 2**20


class Window(NamedTuple):
    """Consecutive iterations. The arrays are by iteration and chain.

    ``scores`` are the latest points along accepted trajectories, and ``scored`` the number of those trajectories.
    """

    x: Array
    logp: Array
    accepted: Array
    diverged: Array
    undefined: Array
    scores: Scores
    scored: int


@dataclass(frozen=True, eq=False)
class Ensemble:
    """The chains' positions, and the kernel that moves them."""

    transport: Transported
    points: Points
    curvature: Curvature
    step: float = hmc.LONGEST_STEP / 2
    duration: float = hmc.QUARTER_PERIOD
    tunings: int = 0

    def run(
        self, iterations: int, rng: np.random.Generator, on_step: Callable[[], object], *, tune: bool, most_steps: int
    ) -> tuple[Self, Window]:
        """Move every chain ``iterations`` times. With ``tune``, the step size follows the acceptance rate."""
        ensemble = self
        rows: list[tuple[Array, ...]] = []
        room = int(np.clip(_SCORE_NUMBERS // self.transport.dim, _FEWEST_SCORES, _MOST_SCORES))
        latest: deque[tuple[Array, Array, int]] = deque()
        for _ in range(iterations):
            # Jitter keeps a trajectory from resonating with the posterior.
            count = int(ensemble.duration * rng.uniform(0.7, 1.3) / ensemble.step + rng.random())
            steps = ensemble.step * rng.uniform(0.8, 1.2, CHAINS)
            try:
                move = hmc.transition(self.transport, ensemble.points, steps, int(np.clip(count, 1, most_steps)), rng)
            except OutOfTime:
                if tune or len(rows) < _FEWEST_KEPT:
                    raise
                break
            ensemble = replace(ensemble._tuned(move.first) if tune else ensemble, points=move.points)
            rows.append((move.points.x, move.points.own_logp, move.accepted, move.diverged, move.first.undefined))
            path = move.first.path[:: -math.ceil(len(move.first.path) / 3)]
            kept = [np.vstack([getattr(point, name)[move.accepted] for point in path]) for name in ("x", "own_grad")]
            latest.append((kept[0], kept[1], int(move.accepted.sum())))
            if len(latest) * 2 * CHAINS > room:
                latest.popleft()
            on_step()
        x, grad, counts = zip(*latest, (ensemble.points.x, ensemble.points.own_grad, 2), strict=True)
        columns = [np.array(column) for column in zip(*rows, strict=True)]
        return ensemble, Window._make([*columns, Scores(np.vstack(x), np.vstack(grad)), sum(counts)])

    def _tuned(self, trajectory: hmc.Trajectory) -> Self:
        """Robbins-Monro steps. Leaving the support says nothing about the step size, but much about the duration."""
        step, inside = self.step, ~(trajectory.outside | trajectory.undefined)
        if inside.any():
            excess = np.exp(-np.maximum(trajectory.error[inside], 0)).mean() - _ACCEPTANCE
            step *= math.exp(1.5 * excess / math.sqrt(1 + self.tunings / 2))
        duration = self.duration * math.exp(min(inside.mean() - _STAYING, 0) / 2)
        return replace(self, step=min(step, duration, hmc.LONGEST_STEP), duration=duration, tunings=self.tunings + 1)

    def lengthened(self, window: Window, longest: float) -> Self:
        """With the duration after which the slowest coordinate has half forgotten its start, up to ``longest``.

        A Gaussian coordinate's correlation over a trajectory is the cosine of an angle that grows with the duration.
        """
        jumps = np.diff(window.x, axis=0)[window.accepted[1:]]
        if not len(jumps):
            return self
        lost = np.mean(jumps**2, axis=0) / (2 * window.x.var(axis=(0, 1)))
        # The least of many noisy ratios is too low by about this factor.
        chance = math.exp(math.sqrt(math.log(len(lost) + 1) / len(jumps)))
        angle = math.acos(1 - np.clip(lost.min() * chance, 1e-9, 2))
        duration = self.duration * float(np.clip(_ANGLE / angle, 0.7, 2))
        least = min(self.duration, hmc.QUARTER_PERIOD)
        return replace(self, duration=float(np.clip(duration, least, longest)))

    def adapted(self, window: Window, *, seek_scales: bool) -> Self:
        """With the transport refitted to the window's scores."""
        transport = refitted(self.transport, self.curvature, window.scores, window.scored, seek_scales=seek_scales)
        # A new transport may allow another step size, so the tuning regains some of its first speed.
        return replace(self, transport=transport, points=transport.adopt(self.points), tunings=self.tunings // 3)

    def fisher_divergence(self, window: Window) -> float:
        """The median squared distance between the scores and a standard normal's; zero for a perfect transport."""
        x, grad = (values[-200:] for values in window.scores)
        points = self.transport.points(self.transport.inverse(x), (np.zeros(len(x)), grad))
        return float(np.median(np.sum((points.u + points.grad) ** 2, axis=1)))
