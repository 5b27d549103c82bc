"""The distances and the differences in risk that matter to a decision.

The bounds do not give them: a box may be a billion times wider than anything that the decision
turns on, and amounts may be in cents or in millions. The draws do. Along one direction, the step at
which the risk's curvature outgrows the spread of the loss's slope is how far the best action would
move on knowing a draw, and that spread is what the knowledge would be worth.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from vbdecide.core.types import Array
from vbdecide.core.weighted import representative_rows
from vbdecide.decisions.actions.base import Objective
from vbdecide.decisions.actions.search.polytope import Polytope
from vbdecide.decisions.risks import Mean

#: Enough draws to find the scale of a decision and the neighbourhood of its optimum: for the mean, and for a tail.
_FEW_DRAWS, _FEW_DRAWS_FOR_TAIL = 128, 256
_GROWTH = 8.0
_FIRST_STEPS = (1e-3, 1e-7, 1e-11, 1e-15)
#: Curvature below this share of the loss may be rounding error.
_ROUNDING = 1e-11


@dataclass(frozen=True)
class _Probe:
    """One direction's natural ``step``, the ``curvature`` of the risk along it, and the ``worth`` of knowing a draw.

    The step was ended by a bound, by the risk's being ``curved``, by a chance constraint, or by a wall
    in the loss that is the same for all draws.
    """

    step: float
    curvature: float
    worth: float
    curved: bool
    constrained: bool
    walled: bool

    @property
    def natural(self) -> bool:
        return self.constrained or (self.curved and not self.walled)


@dataclass(frozen=True, eq=False)
class Scale:
    """Units in which the risk has a curvature of about one along every axis.

    Attributes
    ----------
    lengths
        The unit of each element of the action.
    risk
        The unit of risk: roughly the value of perfect information for one direction.
    noise
        The Monte Carlo error, in that unit, that chance constraints give the least risk.
    walled
        Whether some direction ends at a wall, a jump or a kink that is the same for all draws.
    """

    lengths: Array
    risk: float
    noise: float
    walled: bool

    @classmethod
    def at(cls, problem: Objective, region: Polytope, point: Array) -> Self:
        """Measure the scale around ``point``, on a few of the draws."""
        binding = [p >= c.limit / 10 for p, c in zip(problem.violations(point), problem.constraints, strict=True)]
        line = _Line(few_draws(problem, point), point, binding)
        directions = region.directions(point)
        found, walled = {}, False
        for at, (element, vector) in enumerate(zip(directions.elements, directions.vectors, strict=True)):
            probes = [line.probe(vector, directions.ahead[at])]
            if not (probes[0] and probes[0].natural):
                probes.append(line.probe(-vector, directions.behind[at]))
            rooms = directions.ahead[at], directions.behind[at]
            walled |= any(probe.walled if probe else room > 0 for probe, room in zip(probes, rooms, strict=False))
            if any(probes):
                # The distance to a wall or a bound says little about the decision.
                found[element] = max(filter(None, probes), key=lambda probe: (probe.natural, probe.step))
        worths = [probe.worth for probe in found.values() if probe.worth > 0]
        # The median keeps one vague element from making the search careless about the others.
        risk = float(np.median(worths)) if worths else 0.01 * (line.size or 1.0) / region.dimension
        lengths = region.span.copy()
        if found:
            elements, curvatures = list(found), np.array([probe.curvature for probe in found.values()])
            if region.total is not None:
                # Each move also changes the element that makes up for it, which adds its own curvature.
                curvatures -= curvatures.min() / 2
            limits = [probe.step if probe.constrained else np.inf for probe in found.values()]
            natural = np.minimum(np.sqrt(risk / np.maximum(curvatures, 1e-300 * max(risk, 1))), limits)
            lengths = np.minimum(lengths, natural.max())
            lengths[elements] = np.minimum(natural, region.span[elements])
        constrained = len(problem.weights) > 1 and any(binding)
        noise = region.dimension * float(np.linalg.norm(problem.weights)) if constrained else 0.0
        return cls(lengths, risk, noise, walled)


def few_draws(problem: Objective, action: Array) -> Objective:
    """The decision on a few weighted draws. Those with an unusual loss are favoured, so rare events are kept."""
    count = _FEW_DRAWS if isinstance(problem.risk, Mean) and not problem.constraints else _FEW_DRAWS_FOR_TAIL
    if len(problem.weights) <= count:
        return problem
    losses = problem.losses(action)
    distances = np.abs(losses - problem.weights @ losses)
    favour = 1 + distances / (float(problem.weights @ distances) or 1.0)
    rows = representative_rows(np.argsort(losses), problem.weights * favour / (problem.weights @ favour), count)
    return problem.on(problem.quantity[rows], 1 / favour[rows] / np.sum(1 / favour[rows]))


class _Line:
    """How the losses, and the margins of the binding constraints, change on moving from one point."""

    def __init__(self, problem: Objective, point: Array, binding: list[bool]) -> None:
        self.problem, self.point, self.losses = problem, point, problem.losses(point)
        self.level, self.size = problem.risk(self.losses, problem.weights), float(problem.weights @ np.abs(self.losses))
        constraints = [c for c, binds in zip(problem.constraints, binding, strict=True) if binds]
        self.margins = [(c, c.margins(problem.quantity, point) * 1.0) for c in constraints]

    def _change(self, move: Array) -> tuple[float, float]:
        """The change in the risk, and the spread over the draws of the change in the loss."""
        losses = self.problem.losses(self.point + move)
        if not np.isfinite(losses.sum()):
            return np.inf, np.inf if np.isfinite(losses).any() else 0.0
        return self.problem.risk(losses, self.problem.weights) - self.level, self._spread(losses - self.losses)

    def _shifts_constraint(self, move: Array) -> bool:
        """Whether a move changes a margin by more than it varies between draws."""
        return any(
            np.abs(c.margins(self.problem.quantity, self.point + move) - margins).mean() > self._spread(margins) > 0
            for c, margins in self.margins
        )

    def probe(self, vector: Array, room: float) -> _Probe | None:
        """The first probe that starts with a step short enough; None if the point touches a wall or a bound."""
        room *= 1 - 1e-12  # Rounding must not carry the last step past a bound.
        probes = (self._lengthen(vector, share * room, room) for share in _FIRST_STEPS if room > 0)
        return next(filter(None, probes), None)

    def _lengthen(self, vector: Array, first: float, room: float) -> _Probe | None:
        """Lengthen a step until curvature or a constraint matters; None if they do at once."""
        last, step, floor = first / _GROWTH, first, _ROUNDING * self.size
        last_change, last_spread = self._change(last * vector)
        while np.isfinite(last_change):
            (change, spread), ratio = self._change(step * vector), step / last
            bend = 2 * abs(change - ratio * last_change) / (1 - 1 / ratio)
            walled = bend > 2 * ratio**2 * spread + floor
            spread = spread if np.isfinite(change) else ratio * last_spread
            curved, constrained = bend > 2 * spread + floor, self._shifts_constraint(step * vector)
            if (curved or constrained) and step == first:
                break
            if walled or np.isinf(bend):
                # A smooth risk cannot have bent more since the last step. The rest is a wall or a kink.
                bend = min(bend, ratio**2 * (2 * last_spread + floor))
            if curved or constrained or step == room:
                worth = spread**2 / max(bend, spread) if spread > floor else 0.0
                # A spread that grew faster than the step comes from far beyond any action worth taking.
                worth = min(worth, max(abs(last_change), ratio * last_spread))
                if constrained:
                    worth = max(worth, ratio * abs(last_change) / len(self.point))
                return _Probe(step, bend / step**2, worth, curved, constrained, walled)
            last, last_change, last_spread = step, change, spread
            step = room if 2 * _GROWTH * step > room else _GROWTH * step
        return None

    def _spread(self, values: Array) -> float:
        """The mean absolute deviation, which heavy tails disturb less than they do a standard deviation."""
        return float(self.problem.weights @ np.abs(values - self.problem.weights @ values))
