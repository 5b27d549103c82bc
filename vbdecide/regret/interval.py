"""The regret of an action under the reference, with its interval.

Regret is the largest gain, over rival actions, from switching to that rival. The true best action is
one fixed rival, so pointwise upper limits suffice. The lower limit picks the luckiest rival, so it
is simultaneous.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from vbdecide.core.errors import InputError
from vbdecide.core.estimate import Estimate
from vbdecide.core.sample import Sample, unseen_count
from vbdecide.core.types import Array
from vbdecide.decisions.problem import DecisionProblem
from vbdecide.regret.tails import ExtremePoints, losses_beyond

_REFINEMENTS = 2


@dataclass(frozen=True, eq=False)
class Regret:
    """The reference's best action, the regret, and the rival that comes closest to beating the action.

    ``lead`` is how far the action is ahead of that rival, if it is. ``spread`` is the sd over the parameters of the
    gain from switching to it, times the root of the number of choices that this changes. Its lower limit allows for
    another rival being the true best.
    """

    best: Any
    estimate: Estimate
    rival: Any
    lead: float
    spread: Estimate


class _Gains:
    """For each rival added, the gain from switching to it: block sums, and what unseen draws could add."""

    def __init__(
        self, problem: DecisionProblem, sample: Sample, action: Any, repeats: int, parameter_draws: float
    ) -> None:
        self.problem, self.sample, self.repeats, self.parameter_draws = problem, sample, repeats, parameter_draws
        self.extremes = ExtremePoints.of(problem, sample)
        if (scores := self._scores(action)) is None:
            raise InputError(f"The loss is not finite for the action {action!r} under the reference; bound it.")
        self.base, self.base_at_extremes = scores
        self.rounding = 1e-15 * float(sample.weights @ np.abs(self.base))
        self.action, self.resolution = action, problem.resolution(action)
        self.rivals: list[Any] = []
        self._sums: list[Array] = []
        self._at_extremes: list[Array] = []
        self._ranges: list[tuple[float, float]] = []

    def _scores(self, action: Any) -> tuple[Array, Array] | None:
        losses = self.problem.losses(action)
        if not np.isfinite(losses.sum()):
            return None
        scorer = self.problem.risk.scorer(losses, self.problem.weights)
        return scorer(losses), scorer(losses_beyond(self.problem, action, self.extremes.values))

    def add(self, rivals: list[Any]) -> None:
        for found in rivals:
            # Two searches that end at one wall differ a little, and that is not the approximation's doing.
            same = self.resolution is not None and (np.abs(found - self.action) <= self.resolution).all()
            rival = self.action if same else found
            if (scores := self._scores(rival)) is None:
                continue
            gains = self.base - scores[0]
            self.rivals.append(rival)
            self._sums.append(self.sample.block_sums(gains))
            with np.errstate(invalid="ignore"):
                self._at_extremes.append(self.base_at_extremes - scores[1])
            if self.parameter_draws < self.sample.effective_size:
                by_draw = gains.reshape(-1, self.repeats).mean(axis=1)
                self._ranges.append((by_draw.min(), by_draw.max()))
        sums = np.array(self._sums).T
        self.means, self.residuals = sums.sum(axis=0), self.sample.residuals(sums)

    def spread(self, at: int, error: float) -> float:
        """``Regret.spread`` for one rival, whose mean gain has this ``error``."""
        problem, rival = self.problem, self.rivals[at]
        gains = self.base - problem.risk.scores(problem.losses(rival), problem.weights)
        by_draw = np.repeat(gains.reshape(-1, self.repeats).mean(axis=1), self.repeats)
        sd = gain_spread(self.sample, by_draw, error, self.parameter_draws)
        return float(sd * np.sqrt(max(problem.actions.changes(self.action, rival), 1)))

    @property
    def t_statistics(self) -> Array:
        """Each rival's mean gain over its standard error."""
        return np.asarray(self.means / np.maximum(np.linalg.norm(self.residuals, axis=0), self.rounding + 1e-300))

    def limits(self, sign: int, critical: Array | float, alpha: float) -> Array:
        """Each rival's upper (``sign`` 1) or lower (-1) limit."""
        unseen = self.extremes.unseen_effect(sign * (np.array(self._at_extremes).T - self.means))
        if self._ranges:
            # Outcomes are many, but a rare value of the parameters may still be missing.
            rare = (sign * (np.array(self._ranges).T - self.means)).max(axis=0) / self.parameter_draws
            unseen = np.maximum(unseen, rare)
        return self.means + sign * self.sample.margin(sign * self.residuals, critical, unseen_count(alpha) * unseen)


def regret(
    problem: DecisionProblem,
    sample: Sample,
    action: Any,
    alpha: float,
    repeats: int = 1,
    parameter_draws: float = np.inf,
) -> Regret:
    """The regret of ``action`` in ``problem``, whose draws ``sample`` describes, at confidence 1 - ``alpha``.

    For a predictive decision each of ``parameter_draws`` effective draws has ``repeats`` rows in turn.
    """
    problem = problem.winsorised(action)
    optima = problem.optima()
    if (better := problem.improved(optima[0], action)) is not optima[0]:
        optima.insert(0, better)
    problem.require_slope(optima[0])
    critical = sample.critical_value(alpha)
    loose, tight = _shifted_limits(problem, sample, optima[0], alpha)
    gains = _Gains(problem, sample, action, repeats, parameter_draws)
    gains.add(_first_rivals(problem, sample, optima, action, loose, tight))
    for attempt in range(_REFINEMENTS + 1):
        upper = np.where(_allowed(loose, gains.rivals), gains.limits(1, critical, alpha), -np.inf)
        # Where no rival can gain, the one to watch is the least surely beaten.
        highest, surest = int(upper.argmax()), int(np.where(upper != 0, gains.t_statistics, -np.inf).argmax())
        if attempt < _REFINEMENTS:
            leaders = list(dict.fromkeys([highest, surest]))
            gains.add(_closer_rivals(loose, sample, gains.rivals, leaders, gains.residuals, critical))

    best, value = _best_rival(gains, optima[0])
    low, high = _lower_limit(gains, tight, alpha), _upper_limit(gains, upper)
    closest = highest if high > 0 else surest
    lead = max(-float(gains.means[closest]), 0.0)
    spread = _spread(gains, closest, low, upper, critical)
    return Regret(best, Estimate(value, min(low, value), max(high, value)), gains.rivals[closest], lead, spread)


def _first_rivals(
    problem: DecisionProblem,
    sample: Sample,
    optima: list[Any],
    action: Any,
    loose: DecisionProblem,
    tight: DecisionProblem | None,
) -> list[Any]:
    """The action set's rivals, and the best actions under the :func:`_shifted_limits`."""
    best, rivals = optima[0], problem.actions.rivals(problem, optima, action)
    if problem.constraints and not problem.actions.exhaustive:
        surely = [tight.solve(best)] if tight and any(map(tight.allows, rivals)) else []
        rivals += [action, loose.solve(best), *surely]
    # An outcome that is integrated out fixes the best action more closely than its rows suggest.
    for _ in range(int(np.log2(1 + sample.effective_size / len(sample.values)) / 2)):
        rivals += problem.actions.rivals_around(best, rivals) or []
    return rivals


def _allowed(problem: DecisionProblem | None, actions: list[Any]) -> list[bool]:
    return [problem is not None and problem.allows(action) for action in actions]


def _best_rival(gains: _Gains, optimum: Any) -> tuple[Any, float]:
    """The best action and its gain. A rival replaces the search's ``optimum`` only if it is clearly better."""
    problem, action = gains.problem, gains.action
    means = np.where(_allowed(problem, gains.rivals), gains.means, -np.inf)
    gain = float(means.max())
    if problem.allows(action) and gain <= gains.rounding:
        return action, 0.0
    if gain > problem.risk_of(action) - problem.risk_of(optimum) + 1e3 * gains.rounding:
        return gains.rivals[int(means.argmax())], gain
    return optimum, gain


def _lower_limit(gains: _Gains, tight: DecisionProblem | None, alpha: float) -> float:
    """The largest simultaneous lower limit of the actions that are surely allowed."""
    order = gains.problem.actions.order(gains.rivals)
    lower = gains.limits(-1, simultaneous_critical_value(gains.residuals[:, order], gains.sample, alpha), alpha)
    allowed = _allowed(tight, [*gains.rivals, gains.action])
    return float(np.where(allowed, np.append(lower, 0.0), -np.inf).max())


def _upper_limit(gains: _Gains, upper: Array) -> float:
    """The largest of the rivals' ``upper`` limits; infinite if it is still rising at the last rival on an open line."""
    high, highest = float(upper.max()), gains.rivals[int(upper.argmax())]
    is_peak = high > gains.rounding and np.sum(upper >= high * (1 - 1e-9)) == 1
    if is_peak and gains.problem.actions.extends_beyond(highest, gains.rivals):
        return np.inf
    high = 0.0 if abs(high) <= gains.rounding else high
    typical_loss = np.median(np.abs(gains.base[:: 1 + len(gains.base) // 1024]))
    # A few losses may be so vast that their rounding error could hide a regret that matters.
    return high + gains.rounding if gains.rounding > 1e-6 * typical_loss > 0 else high


def _spread(gains: _Gains, closest: int, low: float, upper: Array, critical: float) -> Estimate:
    """``Regret.spread``, where regret is at least ``low`` and each rival's gain at most ``upper``."""
    problem, errors = gains.problem, (upper - gains.means) / critical
    spread = least = gains.spread(closest, errors[closest])
    may_be_best = upper > max(low, gains.rounding)
    # Among separate alternatives a vague one has the highest limit, and must not excuse the sure gain of another.
    if problem.quantity.ndim > 1 and (problem.loss.linear or not problem.actions.continuous) and may_be_best.any():
        surest = int(np.where(may_be_best, gains.t_statistics, -np.inf).argmax())
        least = min(spread, gains.spread(surest, errors[surest]) * upper[closest] / upper[surest])
    return Estimate(spread, least, spread)


def gain_spread(sample: Sample, gains: Array, error: Array | float, parameter_draws: float) -> Array:
    """The sd of each column of ``gains``, or the larger one that its mean's ``error`` implies with unseen events."""
    return np.maximum(sample.with_values(gains).sd, error * np.sqrt(min(parameter_draws, sample.effective_size)))


def _closer_rivals(
    problem: DecisionProblem, sample: Sample, rivals: list[Any], leaders: list[int], residuals: Array, critical: float
) -> list[Any]:
    """Actions that may have a higher upper limit than the ``leaders`` among the rivals so far."""
    if (around := problem.actions.rivals_around(rivals[leaders[0]], rivals)) is not None:
        return around
    # A rival's upper limit is its gain under the least favourable plausible weights, so solve under those.
    found = []
    for leader in leaders:
        if length := np.linalg.norm(residuals[:, leader]):
            weights = sample.weights * np.exp(critical * residuals[:, leader] / length)[sample.blocks]
            found.append(problem.on(problem.quantity, weights / weights.sum()).solve(rivals[leader]))
    return found


def simultaneous_critical_value(residuals: Array, sample: Sample, alpha: float) -> Array:
    """A multiplier that all rivals' studentised errors stay below, with probability 1 - alpha / 2.

    This is Hunter's (1976) improvement on the union bound: a rival costs little if it is much like the one before.
    The axes of ``residuals`` are blocks, rivals and perhaps units.
    """
    lengths = np.linalg.norm(residuals, axis=0)
    directions, varies = residuals / np.where(lengths > 0, lengths, 1), lengths > 0
    angles = np.arccos(np.clip(np.sum(directions[:, 1:] * directions[:, :-1], axis=0), -1, 1))
    # The chance of exceeding c in one rival but not the last is at most angle * exp(-c^2 / 2) / (2 pi).
    c = float(-special.ndtri(alpha / 2)) + 0.5
    costs = np.minimum(1, angles * np.exp(-(c**2) / 2) / (2 * np.pi * special.ndtr(-c)))
    tests = varies[0] + np.sum(np.where(varies[:-1], costs, 1) * varies[1:], axis=0)
    return np.asarray(special.stdtrit(sample.degrees_of_freedom, 1 - alpha / 2 / np.maximum(tests, 1)))


def violation_estimates(problem: DecisionProblem, sample: Sample, action: Any, alpha: float) -> list[Estimate]:
    """The probability that ``action`` breaks each constraint."""
    estimates = []
    for constraint in problem.constraints:
        broken = (constraint.margins(problem.quantity, action) > 0).astype(float)
        unseen = unseen_count(alpha) / sample.effective_size
        estimates.append(sample.estimate(broken, alpha / len(problem.constraints), unseen).clipped(0, 1))
    return estimates


def _shifted_limits(
    problem: DecisionProblem, sample: Sample, best: Any, alpha: float
) -> tuple[DecisionProblem, DecisionProblem | None]:
    """The problem with limits that admit every action that may be allowed, and only those that surely are.

    The second is None where a limit is too small for these draws to show that any action meets it.
    """
    loose, tight = [], []
    for constraint, found in zip(problem.constraints, violation_estimates(problem, sample, best, alpha), strict=True):
        limit = constraint.limit
        error = sample.critical_value(alpha) * np.sqrt(limit * (1 - limit) / sample.effective_size)
        error = max(error, found.high - found.value)
        loose.append(replace(constraint, limit=min(limit + error, 1 - 1e-9)))
        if limit > error:
            tight.append(replace(constraint, limit=limit - error))
    sure = replace(problem, constraints=tuple(tight)) if len(tight) == len(loose) else None
    return replace(problem, constraints=tuple(loose)), sure
