"""Subsets of a fixed size."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from vbdecide.core.errors import InputError, check_count
from vbdecide.core.types import Array
from vbdecide.decisions.actions.base import ActionSet, Objective, cheapest, require_allowed

_MOST_LISTED = 5000
_MOST_SWAPS = 400
_MOST_RESTARTS = 8


@dataclass(frozen=True)
class TopK(ActionSet):
    """Any ``k`` of ``n`` items. The loss gets their zero-based positions, in order, as an array.

    Parameters
    ----------
    n
        The number of items.
    k
        How many to choose.
    names
        What a report calls the items. By default the labels of the quantity's elements.
    """

    n: int
    k: int
    names: Sequence[Any] | None = field(default=None, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        if check_count("k", self.k) >= check_count("n", self.n, 2):
            raise InputError(f"Choosing {self.k} of {self.n} items leaves nothing to decide; lower k.")
        if self.names is not None and len(self.names) != self.n:
            raise InputError(f"There are {len(self.names)} names for {self.n} items; give one for each.")

    @property
    def _few(self) -> bool:
        return math.comb(self.n, self.k) <= _MOST_LISTED

    def subsets(self) -> list[Array]:
        """Every action."""
        return [np.array(chosen) for chosen in itertools.combinations(range(self.n), self.k)]

    def minimise(self, problem: Objective, start: Any = None, *, local: bool = False) -> list[Any]:
        """The best of all subsets if there are few; else swap items, from new starts until two end equally well."""
        if self._few:
            return [cheapest(problem, self.subsets())]
        ends = [self._swap_down(problem, np.arange(self.k) if start is None else start)]
        rng = np.random.default_rng(0)  # The starts are part of the method, not a random sample.
        for _ in range(0 if local else _MOST_RESTARTS):
            ends.append(self._swap_down(problem, np.sort(rng.choice(self.n, self.k, replace=False))))
            ends.sort(key=problem.cost)
            if problem.cost(ends[0]) == problem.cost(ends[1]) < np.inf:
                break
        require_allowed([problem.cost(ends[0])])
        return list({tuple(end): end for end in ends}.values())

    def _swap_down(self, problem: Objective, chosen: Array) -> Array:
        """Give each place in turn its best item, until a whole round changes nothing."""
        chosen, cost, unchanged = chosen.copy(), problem.cost(chosen), 0
        for place in itertools.cycle(range(self.k)):
            kept, others = np.delete(chosen, place), np.setdiff1d(np.arange(self.n), chosen)
            costs = [problem.cost(np.sort(np.append(kept, other))) for other in others]
            if min(costs) < cost:
                chosen[place], cost, unchanged = others[np.argmin(costs)], min(costs), 0
            if (unchanged := unchanged + 1) == self.k:
                break
        return np.sort(chosen)

    def rivals(self, problem: Objective, optima: list[Any], chosen: Any) -> list[Any]:
        if self._few and problem.known_least() is None:
            return self.subsets()
        return [*optima, *self._closest_swaps(problem, optima[0])]

    def _closest_swaps(self, problem: Objective, best: Array) -> list[Array]:
        """The swaps between items whose means are fewest standard deviations apart."""
        if self.k * (self.n - self.k) <= _MOST_SWAPS or problem.quantity.shape[1:] != (self.n,):
            return self.neighbours(best)
        means = problem.weights @ problem.quantity
        variances = problem.weights @ (problem.quantity - means) ** 2
        others = np.setdiff1d(np.arange(self.n), best)
        gaps = np.abs(means[best, None] - means[others]) / np.sqrt(variances[best, None] + variances[others] + 1e-300)
        closest = zip(*np.unravel_index(np.argsort(gaps, axis=None)[:_MOST_SWAPS], gaps.shape), strict=True)
        return [np.sort(np.append(np.delete(best, out), others[new])) for out, new in closest]

    def neighbours(self, action: Array) -> list[Array]:
        """Every subset that differs from ``action`` in one item."""
        others = np.setdiff1d(np.arange(self.n), action)
        return [np.sort(np.append(np.delete(action, i), other)) for i in range(self.k) for other in others]

    def changes(self, one: Any, other: Any) -> int:
        return len(np.setdiff1d(one, other))

    def options(self) -> list[Any] | None:
        return self.subsets() if self._few else None

    def label(self, action: Any) -> Any:
        return [int(at) if self.names is None else self.names[int(at)] for at in action]

    def named(self, element_labels: Callable[[int], Sequence[Any]]) -> ActionSet:
        return replace(self, names=element_labels(self.n)) if self.names is None else self


@dataclass(frozen=True)
class OneItem(TopK):
    """One of ``n`` items, which a report names alone and not as a list of one."""

    k: int = 1

    def label(self, action: Any) -> Any:
        return super().label(action)[0]
