"""What the draws cannot show: events that never occurred, and tails too heavy for a mean."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from vbdecide.core.pareto import tail_shape
from vbdecide.core.sample import Sample
from vbdecide.core.types import Array
from vbdecide.core.weighted import kish_size, representative_rows
from vbdecide.decisions.problem import DecisionProblem
from vbdecide.decisions.risks import CVaR, Entropic

# Between the shapes of squared error on a t with 3 degrees of freedom (2/3) and of no finite mean (1).
HEAVY_SHAPE = 0.78
_EXTREME_DRAWS = 20
_FEWEST_BEYOND_QUANTILE = 5
_FEWEST_IN_CVAR = 15
_MOST_ROWS = 40_000
# Multiples of the most extreme draw's distance, each with the share of an unseen event that may lie so far out.
_STRETCHES = {1.2: 1.0, 1.5: 0.1, 2.0: 0.01}
# Exponential scores are capped above this, which is no sign of a limit.
_OVERFLOW = 1e80


def losses_beyond(problem: DecisionProblem, action: Any, values: Array) -> Array:
    """Losses at values outside the draws; NaN where the user's function is not defined there."""
    try:
        return problem.losses(action, values)
    except Exception:
        return np.full(len(values), np.nan)


@dataclass(frozen=True, eq=False)
class Probes:
    """Values of the quantity that stand for events never seen, each with the weight of one draw there.

    ``values`` stacks the extreme draws, points at each of ``_STRETCHES`` beyond them, and two sets far beyond.
    """

    values: Array
    mass: Array

    @classmethod
    def of(cls, problem: DecisionProblem, sample: Sample) -> Self:
        """Probes around the draws of ``problem``."""
        quantity = problem.quantity
        flat = quantity.reshape(len(quantity), -1)
        edges = quantity[np.concatenate([flat.argmin(axis=0)[:64], flat.argmax(axis=0)[:64]])]
        centre = _centre(quantity)
        if (states := problem.loss.states(quantity)) is not None:
            edges, values = states, np.concatenate([states] * (len(_STRETCHES) + 3))
        else:
            reach = edges - centre
            if quantity.ndim == 1:
                reach = np.where(reach == 0, np.array([-1, 1]) * (np.ptp(edges) or 1.0), reach)
            values = np.concatenate([edges, *(centre + stretch * reach for stretch in (*_STRETCHES, 1e3, 1e4))])
        mass = np.full(len(edges), 1 / sample.effective_size)
        if quantity.ndim == 1 and len(quantity) > 10 * _EXTREME_DRAWS and np.ptp(sample.weights) > 0:
            # A proposal that visits a tail often leaves less room for a surprise there.
            order = np.argpartition(quantity, [_EXTREME_DRAWS, -_EXTREME_DRAWS])
            low, high = (_draw_weight(sample, rows) for rows in (order[:_EXTREME_DRAWS], order[-_EXTREME_DRAWS:]))
            mass = np.where(edges > centre, high, low)
        return cls(values, mass)

    def reach(self, values: Array) -> Array:
        """For functions at the probes, shape (probes, k): one unseen draw's largest effect on each mean."""
        edge, *near, far, farther = values.reshape(len(_STRETCHES) + 3, len(self.mass), -1)
        with np.errstate(invalid="ignore"):
            # A function that levels off is taken at its limit; any other, a little beyond the draws.
            level = (np.abs(far - farther) <= 1e-3 * np.abs(far)) & (np.abs(far) < _OVERFLOW)
        beyond = [share * at for share, at in zip(_STRETCHES.values(), near, strict=True)]
        worst = np.nan_to_num(np.fmax.reduce([edge, *beyond, np.where(level, far, np.nan)]), nan=0.0, posinf=1e300)
        return np.asarray((np.maximum(worst, 0) * self.mass[:, None]).max(axis=0))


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


def check_tails(
    problem: DecisionProblem, sample: Sample, function: Callable[[Array], Array], terms: Array
) -> TailCheck:
    """Whether the risk of ``function(quantity)``, estimated by the mean of ``terms``, can be trusted to exist."""
    quantity = problem.quantity
    if problem.loss.states(quantity) is not None:
        return TailCheck()
    entropic = isinstance(problem.risk, Entropic)
    if quantity.ndim > 1:
        unproven = entropic and not _lighter_than_exponential(_evened(function(quantity), sample), sample)
        return TailCheck(_dominated(np.abs(terms) * sample.weights), unproven)
    heavy = unproven = False
    centre, evened = _centre(quantity), None
    for edge in (quantity.min(), quantity.max()):
        power = _growth(function, centre, edge)
        if power < 0.2:
            continue
        evened = _evened(quantity, sample) if evened is None else evened
        distance = (evened - centre) / (edge - centre)
        if entropic or np.isinf(power):
            unproven |= not _lighter_than_exponential(distance, sample)
            heavy |= _dominated(np.abs(terms) * sample.weights)
        else:
            heavy |= _dominated(np.maximum(distance, 0) ** power, 2.0, power)
    return TailCheck(heavy, unproven)


def _evened(values: Array, sample: Sample) -> Array:
    """Equally weighted values with the same distribution."""
    stride = max(1, len(values) // _MOST_ROWS) | 1
    values, weights = values[::stride], sample.weights[::stride]
    if np.ptp(weights) == 0:
        return values
    weights = weights / weights.sum()
    return values[representative_rows(np.argsort(values), weights, int(kish_size(weights)) + 1)]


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


def _dominated(terms: Array, tail_factor: float = 1.0, power: float = 1.0) -> bool:
    """Whether non-negative terms have a tail so heavy that their mean may not exist."""
    positive = terms[terms > 0]
    if len(positive) < 100 or positive.max() < 0.02 * positive.sum():
        return False
    # A distant mode ends in a cluster. A tail with no mean has its ten largest this close once in 3,000 times.
    largest = np.unique(positive)[-10:]
    if len(largest) == 10 and largest[-1] < 1.7 * largest[0]:
        return False
    shape = tail_shape(positive, tail_factor)
    if power > 1.2:
        # The fit to a power overstates a lognormal's tail, and that to its root is noisier.
        shape = (shape + power * tail_shape(positive ** (1 / power), tail_factor)) / 2
    return shape > HEAVY_SHAPE


def _lighter_than_exponential(values: Array, sample: Sample) -> bool:
    """Whether the upper tail is clearly lighter than exponential, as an exponential loss needs."""
    size = min(sample.effective_size, len(values))
    count = min(size / 5, 13 * np.sqrt(size))
    excess = values - np.quantile(values, 1 - count / size)
    excess = excess[excess > 0]
    if len(excess) < 2 or np.ptp(excess) == 0:
        return True
    # Excesses have a coefficient of variation of one under an exponential tail, and less under a lighter one.
    shape = (1 - excess.mean() ** 2 / excess.var()) / 2
    return bool(shape + 3 / np.sqrt(count) < 0)
