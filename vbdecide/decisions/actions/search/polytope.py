"""The vectors that meet bounds and linear constraints."""

import bisect
import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vbdecide.core.types import Array

#: Two sums that differ by this share of their terms differ only by rounding.
_ROUNDING = 1e-12
#: Past these numbers of pairs of elements, short moves and jumps take a random share of the pairs.
_MOST_EXCHANGES, _MOST_PAIRS = 60, 5000


@dataclass(frozen=True, eq=False)
class Directions:
    """A basis of the moves from a point that keep the total, each with room before the next bound.

    Row ``i`` of ``vectors`` changes element ``elements[i]`` by one. It may be taken up to
    ``ahead[i]`` times forwards and ``behind[i]`` times backwards.
    """

    elements: Array
    vectors: Array
    ahead: Array
    behind: Array

    def gradient(self, slopes: Array) -> Array:
        """A gradient with these slopes along the directions; each column of ``slopes`` gives a column."""
        gradient = np.zeros((self.vectors.shape[1], *slopes.shape[1:]))
        gradient[self.elements] = np.linalg.solve(self.vectors[:, self.elements], slopes)
        return gradient


@dataclass(frozen=True, eq=False)
class Polytope:
    """Vectors between ``low`` and ``high`` with ``lower <= matrix @ x <= upper``, and perhaps a fixed ``total``."""

    low: Array
    high: Array
    total: float | None
    matrix: Array
    lower: Array
    upper: Array

    @cached_property
    def span(self) -> Array:
        """The width of each element's range."""
        return np.asarray(self.high - self.low)

    @cached_property
    def free(self) -> Array:
        """The positions of the elements that their bounds do not fix."""
        return np.flatnonzero(self.span > 0)

    @property
    def dimension(self) -> int:
        """The number of elements that can be set at will."""
        return len(self.free) - (self.total is not None)

    @property
    def is_box(self) -> bool:
        """Whether there are only bounds."""
        return self.total is None and not len(self.matrix)

    @cached_property
    def equalities(self) -> tuple[Array, Array]:
        """``A`` and ``b`` of ``A @ x == b``, the total included."""
        equal = self.lower == self.upper
        if self.total is None:
            return self.matrix[equal], self.lower[equal]
        return np.vstack([np.ones(len(self.low)), self.matrix[equal]]), np.append(self.total, self.lower[equal])

    @cached_property
    def inequalities(self) -> tuple[Array, Array]:
        """``A`` and ``b`` of ``A @ x >= b``, the bounds left out."""
        rows, limits = np.vstack([self.matrix, -self.matrix]), np.append(self.lower, -self.upper)
        kept = np.isfinite(limits) & np.tile(self.lower < self.upper, 2)
        return rows[kept], limits[kept]

    @cached_property
    def _half_spaces(self) -> tuple[Array, Array]:
        (equal, values), (rows, limits) = self.equalities, self.inequalities
        return np.vstack([equal, -equal, rows]), np.concatenate([values, -values, limits])

    def meets_constraints(self, point: Array, rounding: float = _ROUNDING) -> bool:
        """Whether ``point`` meets the linear constraints and the total."""
        rows, limits = self._half_spaces
        return self.is_box or bool((rows @ point - limits >= -rounding * (np.abs(rows) @ np.abs(point))).all())

    def nearest(self, point: Array, lengths: Array | None = None) -> Array:
        """The projection of ``point`` on the set, with each element's distance in units of its ``lengths``."""
        found = np.minimum(np.maximum(point, self.low), self.high)
        if self.meets_constraints(found):
            return found
        lengths = np.where(self.span > 0, self.span if lengths is None else lengths, self.span.max())
        if self.total is not None and self.meets_constraints(found := self._with_total(point, lengths, self.total)):
            return found
        # The first answer is exact only to a share of the distance moved, which may dwarf the answer itself.
        found = self._least_distance(point, lengths)
        return found if self.meets_constraints(found) else self._least_distance(found, lengths)

    def _with_total(self, point: Array, lengths: Array, total: float) -> Array:
        """The sum is piecewise linear in its Lagrange multiplier, so find the piece and interpolate."""
        rates = (lengths / lengths.max()) ** 2

        def shifted(multiplier: float) -> Array:
            return np.asarray(np.minimum(np.maximum(point + multiplier * rates, self.low), self.high))

        knots = np.sort(np.concatenate([self.low - point, self.high - point]) / np.tile(rates, 2))
        at = bisect.bisect_left(knots, total, 1, len(knots) - 1, key=lambda knot: shifted(knot).sum())
        below, above = shifted(knots[at - 1]), shifted(knots[at])
        gap = above.sum() - below.sum()
        return np.clip(below + (above - below) * (total - below.sum()) / (gap or 1.0), self.low, self.high)

    def _least_distance(self, point: Array, lengths: Array) -> Array:
        """Least distance programming by non-negative least squares (Lawson and Hanson 1974, chapter 23)."""
        from scipy.optimize import nnls

        rows, limits = self._half_spaces
        axes = np.eye(len(point))
        rows, limits = np.vstack([rows, axes, -axes]), np.concatenate([limits, self.low, -self.high])
        norms = np.linalg.norm(rows * lengths, axis=1)
        # Rounding must not make two constraints that only just meet contradict each other.
        shortfalls = (limits - rows @ point - 1e-14 * (np.abs(rows) @ np.abs(point))) / norms
        if (worst := shortfalls.max()) <= 0:
            return np.clip(point, self.low, self.high)
        system = np.vstack([(rows * lengths).T / norms, np.maximum(shortfalls / worst, -1e6)])
        target = np.eye(1, len(system), len(point))[0]
        residual = system @ nnls(system, target, maxiter=30 * len(rows))[0] - target
        return np.clip(point - worst * lengths * residual[:-1] / min(residual[-1], -1e-300), self.low, self.high)

    def snapped(self, point: Array, lengths: Array) -> Array:
        """``point`` put exactly on the bounds that it touches, so that rounding never makes one vertex two."""
        close = 1e-9 * np.minimum(lengths, self.span)
        point = np.where(point - self.low <= close, self.low, np.where(self.high - point <= close, self.high, point))
        inner = (self.low < point) & (point < self.high)
        rows, limits = self._half_spaces
        active = np.abs(rows @ point - limits) <= np.abs(rows) @ close
        rows, limits = rows[active], limits[active]
        if 0 < inner.sum() <= len(rows):
            solution, _, rank, _ = np.linalg.lstsq(rows[:, inner], limits - rows[:, ~inner] @ point[~inner])
            if rank == inner.sum():
                point[inner] = solution
        return self.nearest(point, lengths)

    def directions(self, point: Array) -> Directions:
        """Move each element the way in which it has more room; under a total, another element makes up for it."""
        up, down, elements = self.high - point, point - self.low, self.free
        if self.total is None:
            signs = np.where(up >= down, 1.0, -1.0)[elements]
            vectors = np.eye(len(point))[elements] * signs[:, None]
            return Directions(elements, vectors, np.maximum(up, down)[elements], np.minimum(up, down)[elements])
        giver, taker = int(down.argmax()), int(up.argmax())
        elements = elements[elements != giver]
        rises = (np.minimum(up, down[giver]) >= np.minimum(down, up[taker]))[elements] | (elements == taker)
        gaining, losing = np.where(rises, elements, taker), np.where(rises, giver, elements)
        axes = np.eye(len(point))
        ahead, behind = np.minimum(up[gaining], down[losing]), np.minimum(down[gaining], up[losing])
        return Directions(elements, axes[gaining] - axes[losing], ahead, behind)

    def moves(self, lengths: Array, rng: np.random.Generator) -> list[Array]:
        """Steps up and down each axis; under a total, between all pairs of elements, or random pairs if many."""
        axes = np.eye(len(lengths))
        if self.total is None:
            return [sign * lengths[at] * axes[at] for at in self.free for sign in (1, -1)]
        pairs = list(itertools.combinations(self.free, 2)) if len(self.free) ** 2 <= 2 * _MOST_EXCHANGES else []
        pairs = pairs or list(itertools.pairwise(rng.permutation(self.free)))
        return [sign * min(lengths[i], lengths[j]) * (axes[i] - axes[j]) for i, j in pairs for sign in (1, -1)]

    def jumps(self, point: Array, rng: np.random.Generator, most: int | None = None) -> list[Array]:
        """Far points that differ from ``point`` mainly in one or two elements, in random order.

        In a box one element crosses its range. Under a total two elements trade amounts, or one is dropped or
        given a usual amount while the others are rescaled.
        """
        offsets, axes = point - self.low, np.eye(len(point))
        if self.total is None:
            shares = np.linspace(0, 1, 9)
            found = [offsets + (share * self.span[i] - offsets[i]) * axes[i] for i in self.free for share in shares]
        else:
            pairs = rng.permutation(list(itertools.combinations(self.free, 2)))[: most or _MOST_PAIRS]
            found = [offsets + (offsets[j] - offsets[i]) * (axes[i] - axes[j]) for i, j in pairs]
            usual = offsets @ offsets / offsets.sum()
            changed = [offsets + (amount - offsets[i]) * axes[i] for i in self.free for amount in (0, usual)]
            found += [amounts * offsets.sum() / amounts.sum() for amounts in changed if amounts.sum() > 0]
        return [self.nearest(self.low + found[at]) for at in rng.permutation(len(found))[:most]]

    def scatter(self, count: int, rng: np.random.Generator) -> list[Array]:
        """A central point, then ``count`` spread over the set."""
        uniforms = rng.random((count, len(self.low)))
        if self.total is None:
            offsets = np.vstack([self.span / 2, uniforms * self.span])
        else:
            # Exponential weights give uniform shares, all alike if there are many; their cubes favour a few elements.
            weights = np.vstack([self.span, (-np.log(uniforms)) ** rng.choice([1, 3], (count, 1)) * self.span])
            offsets = (self.total - self.low.sum()) * weights / weights.sum(axis=1, keepdims=True)
        return [self.nearest(self.low + offset) for offset in offsets]
