"""The default tolerance: a share of EVPI, capped where EVPI holds uncertainty that the choice does not depend on."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from typing import Any

import numpy as np

from vbdecide.core.estimate import Estimate
from vbdecide.core.sample import unseen_count
from vbdecide.decisions.losses import Loss
from vbdecide.regret.decision_draws import DecisionDraws

TOLERATED_SHARE = 0.05
# At that share of EVPI, regret is 0.03 to 0.15 sd of the loss difference under normal and t3 posteriors.
_TOLERATED_SDS = 0.15


class Cap(Enum):
    """What holds the default tolerance below its share of EVPI."""

    #: Regret is not small beside the sd of the difference in loss between the two actions.
    SPREAD = auto()
    #: The level that a limit or an interval reaches is too far from the one that it states.
    LEVEL = auto()


@dataclass(frozen=True)
class Level:
    """The probability below a limit, or inside an interval, as promised and as the reference finds it.

    Attributes
    ----------
    promised, reached
        The loss's level, and the action's under the reference. Ties at the action count as suits the promise.
    low, high
        The levels that a normal posterior reaches at the default tolerance.
    """

    promised: float
    reached: Estimate
    low: float
    high: float

    @property
    def error(self) -> Estimate:
        """How far the level reached is from the one promised, where 1 is the edge of the band."""
        ends = np.array([self.reached.value, self.reached.low, self.reached.high]) - self.promised
        value, below, above = ends / np.where(ends > 0, self.high - self.promised, self.promised - self.low)
        return Estimate(abs(value), max(below, -above, 0), max(above, -below))


def levels_reached(reference: DecisionDraws, actions: list[Any], best: list[Any], alpha: float) -> list[Level | None]:
    """Each unit's level, where its ``best`` action is a quantile or two unless a constraint binds."""
    problem, sample = reference.problems[0], reference.sample
    loss = problem.loss
    if loss.promised_level is None or not problem.unconstrained().follows_loss:
        return [None] * len(actions)
    promised, band, levels = loss.promised_level, loss.level_band(TOLERATED_SHARE), []
    # Block sums say little of an event that was seen a few times or never.
    unseen = unseen_count(alpha) / sample.effective_size
    for units in reference.batches():
        ends = []
        for covered in loss.covered(partial(reference.cdf, units), np.transpose(actions[units])):
            value, low, high = sample.limits(covered, alpha)
            ends.append([value, np.minimum(low, value - unseen), np.maximum(high, value + unseen)])
        reached = np.clip(promised, np.array(ends[0]), np.array(ends[1])).clip(0, 1)
        levels += [Level(promised, Estimate(*column), *band) for column in reached.T]
    return [None if problem.actions.at_edge(action) else level for action, level in zip(best, levels, strict=True)]


def default_tolerances(
    loss: Loss, evpis: list[Estimate], stated: list[Level | None]
) -> tuple[list[Estimate], Estimate]:
    """The share of EVPI that each unit may lose, and that all may lose together."""
    # An EVPI that may be infinite excuses no regret, unless a stated level gives a second yardstick.
    own = [e if np.isfinite(e.high) or level else replace(e, low=0.0) for e, level in zip(evpis, stated, strict=True)]
    own = [evpi.scaled(TOLERATED_SHARE) for evpi in own]
    total = Estimate.total(own)
    if not loss.common_scale:
        return own, total
    mean = total.scaled(1 / len(own))
    return [Estimate(max(t.value, mean.value), max(t.low, mean.low), max(t.high, mean.high)) for t in own], total


def capped(tolerance: Estimate, regret: Estimate, spread: Estimate, level: Level | None) -> tuple[Estimate, Cap | None]:
    """The default ``tolerance``, lowered only if a cap makes the verdict on ``regret`` worse."""
    cap, by_spread = None, spread.scaled(_TOLERATED_SDS)
    lowered = Estimate(
        min(tolerance.value, by_spread.value), min(tolerance.low, by_spread.low), min(tolerance.high, by_spread.high)
    )
    if _is_stricter(lowered, tolerance, regret):
        tolerance, cap = lowered, Cap.SPREAD
    if level is not None and (error := level.error).high > 1:
        # Regret grows with the square of the error in the level, which gives the regret at the edge of the band.
        if error.low > 1:
            most = min(regret.value / error.value**2, regret.low / error.low**2)
            lowered = Estimate(most, most, most)
        else:
            most = regret.high / error.high**2
            lowered = Estimate(min(tolerance.value, most), min(tolerance.low, most), tolerance.high)
        if _is_stricter(lowered, tolerance, regret):
            tolerance, cap = lowered, Cap.LEVEL
    return tolerance, cap


def _is_stricter(lowered: Estimate, tolerance: Estimate, regret: Estimate) -> bool:
    no_longer_safe = regret.within(tolerance) and not regret.within(lowered)
    return no_longer_safe or (regret.exceeds(lowered) and not regret.exceeds(tolerance))
