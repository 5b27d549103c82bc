"""What the draws cannot show: events that never occurred, and tails too heavy for a mean."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from vbdecide.core.sample import Sample
from vbdecide.core.tails import sort_samples
from vbdecide.core.types import Array
from vbdecide.core.weighted import kish_size
from vbdecide.decisions.losses import Loss
from vbdecide.decisions.problem import DecisionProblem
from vbdecide.decisions.risks import CVaR, Entropic, Mean
from vbdecide.regret.decision_draws import DecisionDraws

# Between the shapes of squared error on a t with 3 degrees of freedom (2/3) and of no finite mean (1).
HEAVY_SHAPE = 0.78
_EXTREME_DRAWS = 20
_FEWEST_BEYOND_QUANTILE = 5
_FEWEST_IN_CVAR = 15
# Multiples of the most extreme draw's distance, each with the share of an unseen event that may lie so far out.
_STRETCHES = {1.2: 1.0, 1.5: 0.1, 2.0: 0.01}
_SETS = len(_STRETCHES) + 3
# Exponential scores are capped above this, which is no sign of a limit.
_OVERFLOW = 1e80


def losses_beyond(problem: DecisionProblem, action: Any, values: Array) -> Array:
    """Losses at values outside the draws; NaN where the user's function is not defined there."""
    try:
        return problem.losses(action, values)
    except Exception:
        return np.full(len(values), np.nan)


@dataclass(frozen=True, eq=False)
class ExtremePoints:
    """Values of the quantity that stand for events never seen, each with the weight of one draw there.

    ``values`` stacks the extreme draws, points at each of ``_STRETCHES`` beyond them, and two sets far beyond.
    """

    values: Array
    mass: Array

    @classmethod
    def of(cls, problem: DecisionProblem, sample: Sample) -> Self:
        """The points around the draws of ``problem``."""
        quantity = problem.quantity
        if quantity.ndim == 1:
            points = cls.of_columns(problem.loss, quantity[:, None], sample)
            return cls(points.values[:, 0], points.mass[:, 0])
        if (states := problem.loss.states(quantity)) is not None:
            values = _repeated(states)
        else:
            flat = quantity.reshape(len(quantity), -1)
            edges = quantity[np.concatenate([flat.argmin(axis=0)[:64], flat.argmax(axis=0)[:64]])]
            values = _stretched(edges, _centre(quantity), edges - _centre(quantity))
        return cls(values, np.full(len(values) // _SETS, 1 / sample.effective_size))

    @classmethod
    def of_columns(cls, loss: Loss, quantity: Array, sample: Sample) -> Self:
        """The points around each column of ``quantity``, with a last axis for the columns."""
        centre = _centre(quantity)
        if (states := loss.states(quantity[:, 0])) is not None:
            edges = np.repeat(states[:, None], len(centre), axis=1)
            values = _repeated(edges)
        else:
            edges = np.array([quantity.min(axis=0), quantity.max(axis=0)])
            width = np.where(edges[1] > edges[0], edges[1] - edges[0], 1.0)
            values = _stretched(edges, centre, np.where(edges == centre, np.outer([-1, 1], width), edges - centre))
        if len(quantity) <= 10 * _EXTREME_DRAWS or not np.ptp(sample.weights):
            return cls(values, np.full(edges.shape, 1 / sample.effective_size))
        # A proposal that visits a tail often leaves less room for a surprise there.
        orders = np.argpartition(quantity, [_EXTREME_DRAWS, -_EXTREME_DRAWS], axis=0).T
        low = [_draw_weight(sample, order[:_EXTREME_DRAWS]) for order in orders]
        high = [_draw_weight(sample, order[-_EXTREME_DRAWS:]) for order in orders]
        return cls(values, np.where(edges > centre, high, low))

    def unseen_effect(self, values: Array) -> Array:
        """For functions at the points, shape (points, functions, ...): an unseen draw's largest effect on a mean."""
        edge, *near, far, farther = np.split(values, _SETS)
        with np.errstate(invalid="ignore"):
            # A function that levels off is taken at its limit; any other, a little beyond the draws.
            level = (np.abs(far - farther) <= 1e-3 * np.abs(far)) & (np.abs(far) < _OVERFLOW)
        beyond = [share * at for share, at in zip(_STRETCHES.values(), near, strict=True)]
        worst = np.nan_to_num(np.fmax.reduce([edge, *beyond, np.where(level, far, np.nan)]), nan=0.0, posinf=1e300)
        return np.asarray((np.maximum(worst, 0) * self.mass[:, None]).max(axis=0))


def _stretched(edges: Array, centre: Array, reach: Array) -> Array:
    return np.concatenate([edges, *(centre + stretch * reach for stretch in (*_STRETCHES, 1e3, 1e4))])


def _repeated(states: Array) -> Array:
    return np.concatenate([states] * _SETS)


def has_far_draws(quantity: Array) -> Array:
    """For each column, whether a draw is over 5.4 normal sds from the median, as some are under any heavy tail."""
    few = quantity[:: max(1, len(quantity) // 256)]
    centre = np.median(few, axis=0)
    reach = np.maximum(quantity.max(axis=0) - centre, centre - quantity.min(axis=0))
    return np.asarray(reach > 8 * np.median(np.abs(few - centre), axis=0))


def _centre(quantity: Array) -> Array:
    return np.asarray(np.median(quantity[:: max(1, len(quantity) // 1024)], axis=0))


def _draw_weight(sample: Sample, rows: Array) -> float:
    """The share of the posterior that one independent draw among ``rows`` stands for."""
    weights = sample.weights[rows]
    redundancy = kish_size(sample.weights) / sample.effective_size
    return float(weights @ weights / max(weights.sum(), 1e-300)) * redundancy


def unresolved_tail(problem: DecisionProblem, sample: Sample, action: Any) -> float | None:
    """By what factor the draws must grow to resolve the decision's tail level; None if they do."""
    tails = []
    if problem.quantity.ndim == 1 and (level := problem.loss.tail_level) is not None:
        tails.append((problem.quantity * (1 if level >= 0.5 else -1), min(level, 1 - level), _FEWEST_BEYOND_QUANTILE))
    if isinstance(problem.risk, CVaR):
        tails.append((problem.losses(action), 1 - problem.risk.level, _FEWEST_IN_CVAR))
    shortfall = 1.0
    for values, share, fewest in tails:
        if share * sample.effective_size < fewest:
            order = np.argsort(values)[::-1]
            rows = order[: 1 + int(np.searchsorted(np.cumsum(sample.weights[order]), share))]
            shortfall = max(shortfall, fewest * _draw_weight(sample, rows) / share)
    return shortfall if shortfall > 1 else None


@dataclass(frozen=True)
class TailCheck:
    """``heavy``: the mean rests on a few draws. ``unproven``: it needs a lighter tail than the draws show."""

    heavy: bool = False
    unproven: bool = False


def check_tails(reference: DecisionDraws, unit: int, function: Callable[[Array], Array], terms: Array) -> TailCheck:
    """Whether the risk of ``function(quantity)``, estimated by the mean of ``terms``, can be trusted to exist."""
    problem = reference.problems[unit]
    sample = reference.sample_of(problem.quantity, len(problem.quantity))
    quantity = problem.quantity
    if problem.loss.states(quantity) is not None:
        return TailCheck()
    entropic = isinstance(problem.risk, Entropic)
    # Where the mean over outcomes has a closed form, only the tail over the draws is in doubt.
    if quantity.ndim > 1 or (reference.outcomes is not None and problem.loss.integrable):
        unproven = entropic and not _is_light(sample, function(quantity))
        return TailCheck(_is_heavy(np.abs(terms) * sample.weights), unproven)
    heavy = unproven = False
    centre = _centre(quantity)
    for edge in (quantity.min(), quantity.max()):
        if (power := _growth(function, centre, edge)) < 0.2:
            continue
        distance = (quantity - centre) / (edge - centre)
        if entropic or np.isinf(power):
            unproven |= not _is_light(sample, distance)
            heavy |= _is_heavy(np.abs(terms) * sample.weights)
        elif _is_dominated(sample.weights * np.maximum(distance, 0) ** power):
            heavy |= power * sort_samples(sample.with_values(distance))[0].tail_shape > HEAVY_SHAPE
    return TailCheck(heavy, unproven)


def check_gain_tails(reference: DecisionDraws, unit: int, action: Any, rival: Any) -> TailCheck:
    """:func:`check_tails` for the gain from switching to ``rival``."""
    problem = reference.problems[unit]
    # Entropic risk weighs the whole loss exponentially, so nothing cancels between two actions.
    entropic = isinstance(problem.risk, Entropic)
    if isinstance(problem.risk, Mean) and problem.quantity.ndim == 1:
        constants = problem.loss.constants(action, rival)
        if constants is not None and np.isfinite(constants[1]):
            return TailCheck()

    def gain(values: Array) -> Array:
        own = losses_beyond(problem, action, values)
        with np.errstate(invalid="ignore"):
            return own if entropic else own - losses_beyond(problem, rival, values)

    gains = np.subtract(*(problem.risk.scores(problem.losses(a), problem.weights) for a in (action, rival)))
    return check_tails(reference, unit, gain, gains - problem.weights @ gains)


def _growth(function: Callable[[Array], Array], centre: Array, edge: float) -> float:
    """The power with which the function grows from the centre through ``edge``; infinite if faster than any."""
    values = function(centre + (edge - centre) * np.append(0, 2.0 ** np.arange(-6, 13)))
    with np.errstate(all="ignore"):
        sizes = np.abs(values[1:] - values[0])
        # A difference of two losses that has levelled off still shows their growing rounding error.
        sizes = sizes[sizes > 1e-6 * np.abs(values[:8]).max()]
        powers = np.log2(sizes[1:] / sizes[:-1])
    steep = powers > 6
    if (steep[1:] & steep[:-1]).any() or np.isinf(sizes).any():
        return np.inf
    return float(powers[-1]) if len(powers) else 0.0


def _is_dominated(terms: Array) -> bool:
    """Whether the largest of many non-negative terms is a visible share of their sum, as under any heavy tail."""
    return bool(np.count_nonzero(terms) >= 100 and terms.max() >= 0.02 * terms.sum())


def _is_heavy(terms: Array) -> bool:
    return _is_dominated(terms) and sort_samples(Sample.of(terms[terms > 0]))[0].tail_shape > HEAVY_SHAPE


def _is_light(sample: Sample, values: Array) -> bool:
    return sort_samples(sample.with_values(values))[0].is_lighter_than_exponential
