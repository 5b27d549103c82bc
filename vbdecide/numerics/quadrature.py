"""Adaptive quadrature of a log density in one or two dimensions.

Space is cut into boxes. In each, the log density is interpolated from a 5-point grid on every axis,
and the box is halved while a 3-point interpolant disagrees by enough to matter. Interpolating the
logarithm needs few evaluations, and it reveals a thin ridge that passes between the points.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special

from vbdecide.core.types import Array
from vbdecide.distributions.densities import Density, Gaussian
from vbdecide.distributions.noise import uniforms

LogDensity = Callable[[Array], Array]

MOST_DIMENSIONS = 2
_NODES = (1 - np.cos(np.linspace(0, np.pi, 5))) / 2
_CELLS = {1: 256, 2: 24}
_MOST_BOXES = 2500
# Grid coordinates are nearly linear within this many sds and logarithmic beyond, which brings heavy tails in.
_LINEAR_SDS = 3.0
_WIDEST = 30.0
# A scale is looked for within e^60 of its start. Mass that reaches so far counts as improper.
_LOG_SCALE_REACH = 60.0
_NEGLIGIBLE = 15.0
_DEEPEST = 1e8
_CHECKED_DRAWS = 256


class Declined(Exception):
    """Quadrature cannot vouch for this density. The message says why."""


def _place(frame: Gaussian, u: Array) -> tuple[Array, Array]:
    """The density's coordinates of grid points ``u``, and the log Jacobian of that map."""
    return frame.push(_LINEAR_SDS * np.sinh(u)), frame.log_det + np.log(_LINEAR_SDS * np.cosh(u)).sum(axis=1)


def _grid_coordinates(frame: Gaussian, z: Array) -> Array:
    return np.arcsinh(frame.whiten(z) / _LINEAR_SDS)


def _interpolate(values: Array, coarse_axis: int | None = None) -> Array:
    """From nodes (box, 5, ...) to the centres of each box's cells; quadratic along ``coarse_axis``."""
    dim = values.ndim - 1
    centres = (np.arange(_CELLS[dim]) + 0.5) / _CELLS[dim]
    for axis in range(dim):
        used = slice(None, None, 2 if axis == coarse_axis else 1)
        nodes = _NODES[used]
        basis = np.vander(centres, len(nodes)) @ np.linalg.inv(np.vander(nodes))
        values = np.tensordot(values[:, used], basis, axes=(1, 1))
    return values


@dataclass(frozen=True, eq=False)
class _Boxes:
    """Boxes with the log integrand at their nodes, their log mass, and its log error along each axis."""

    low: Array
    width: Array
    values: Array
    log_mass: Array
    log_error: Array

    def replacing(self, dropped: Array, others: Self) -> Self:
        names = [field.name for field in fields(self)]
        return type(self)(*(np.concatenate([getattr(self, n)[~dropped], getattr(others, n)]) for n in names))


@dataclass(frozen=True, eq=False)
class _Integrand:
    log_density: LogDensity
    frame: Gaussian
    top: float

    def nodes(self, low: Array, width: Array) -> tuple[Array, Array]:
        """The density's coordinates of every node of these boxes, and the log Jacobian there."""
        u = low[:, None] + width[:, None] * np.array(list(itertools.product(_NODES, repeat=self.frame.dim)))
        return _place(self.frame, u.reshape(-1, self.frame.dim))

    def boxes(self, low: Array, width: Array) -> _Boxes:
        """Evaluate new boxes. Values are relative to ``top``."""
        n, dim = low.shape
        z, log_jacobian = self.nodes(low, width)
        values = self.log_density(z) + log_jacobian - self.top
        values = np.fmax(values, -_DEEPEST).reshape(n, *[len(_NODES)] * dim)
        log_cell = np.log(width / _CELLS[dim]).sum(axis=1)
        cells = _cells(values)
        fine, errors = _interpolate(values), []
        for axis in range(dim):
            # The second term is the cost of holding the density constant within a cell.
            doubt = np.abs(fine - _interpolate(values, axis)) + np.gradient(fine, axis=axis + 1) ** 2 / 24 + 1e-12
            worst = np.minimum((fine + doubt).reshape(n, -1), _ceiling(values))
            errors.append(special.logsumexp(worst + np.log(-np.expm1(-doubt)).reshape(n, -1), axis=1) + log_cell)
        empty = _surely_empty(values)
        log_mass = np.where(empty, -np.inf, special.logsumexp(cells, axis=1) + log_cell)
        return _Boxes(low, width, values, log_mass, np.where(empty[:, None], -np.inf, np.stack(errors, axis=1)))

    def tiling(self, edges: list[Array]) -> _Boxes:
        """The boxes between consecutive ``edges`` of each axis."""
        low = np.array(list(itertools.product(*(axis[:-1] for axis in edges))))
        return self.boxes(low, np.array(list(itertools.product(*map(np.diff, edges)))))


def _surely_empty(values: Array) -> Array:
    """Boxes that are deep throughout.

    Beside a funnel the depth grows exponentially, which no polynomial follows, but its logarithm is
    smooth. Across a hidden ridge the logarithm is not, so such boxes are still refined.
    """
    log_depth = np.log(np.maximum(-values, 1))
    fine = _interpolate(log_depth)
    doubt = sum(np.abs(fine - _interpolate(log_depth, axis)) for axis in range(values.ndim - 1))
    return fine.reshape(len(values), -1).min(axis=1) - 6 * np.reshape(doubt, (len(values), -1)).max(axis=1) > np.log(50)


def _ceiling(values: Array) -> Array:
    """How high an interpolant is believed: one through very deep nodes overshoots wildly."""
    return np.maximum(values.reshape(len(values), -1).max(axis=1, keepdims=True) + 3, 0.0)


def _cells(values: Array) -> Array:
    return np.minimum(_interpolate(values).reshape(len(values), -1), _ceiling(values))


@dataclass(frozen=True, eq=False)
class Tabulated(Density):
    """A density that is constant, in grid coordinates, on each cell of each box.

    Attributes
    ----------
    log_shares
        The log of each cell's share of the mass, shape (boxes, cells).
    log_total
        The log integral of the unnormalised density.
    boundary
        Points that have no density but lie beside real mass.
    """

    frame: Gaussian
    low: Array
    width: Array
    log_shares: Array
    log_total: float
    boundary: Array

    @property
    def dim(self) -> int:
        return self.frame.dim

    def _at(self, box: Array, position: Array) -> Array:
        return _place(self.frame, self.low[box] + self.width[box] * position / _CELLS[self.dim])[0]

    def expectation(self, function: Callable[[Array], Array]) -> float:
        """The mean of a function of rows, by the midpoint rule."""
        box, *cell = np.indices((len(self.low), *[_CELLS[self.dim]] * self.dim)).reshape(1 + self.dim, -1)
        return float(np.exp(self.log_shares).ravel() @ function(self._at(box, np.stack(cell, axis=1) + 0.5)))

    @cached_property
    def _strips(self) -> tuple[Array, Array, Array]:
        """Strips of cells that share a box and a first coordinate: their order, and two distribution functions.

        The first is of the strips. In the second, each strip's conditional takes one unit of a single rising line.
        """
        cells = _CELLS[self.dim]
        order = np.argsort((self.low[:, :1] + self.width[:, :1] * (np.arange(cells) + 0.5) / cells).ravel())
        masses = np.exp(np.maximum(self.log_shares, -600)).reshape(len(order), -1)[order]
        totals = masses.sum(axis=1, keepdims=True)
        return order, np.r_[0, np.cumsum(totals)], np.r_[0, np.cumsum(masses / totals)]

    def quantiles(self, levels: Array) -> Array:
        """Map uniform rows to draws: the first coordinate by its marginal, the second by its conditional."""
        (order, marginal, conditional), cells = self._strips, _CELLS[self.dim]
        along = np.interp(levels[:, 0] * marginal[-1], marginal, np.arange(len(marginal)))
        strip = np.minimum(along.astype(int), len(order) - 1)
        box, cell = np.divmod(order[strip], cells)
        position = [cell + along - strip]
        if self.dim == 2:
            position.append(np.interp(strip + levels[:, 1], conditional, np.arange(len(conditional))) - strip * cells)
        return self._at(box, np.stack(position, axis=1))

    def sample(self, n: int, rng: np.random.Generator, *, stratified: bool = False) -> Array:
        return self.quantiles(uniforms(n, self.dim, rng, stratified=stratified))

    def log_prob(self, z: Array) -> Array:
        u, cells = _grid_coordinates(self.frame, z), _CELLS[self.dim]
        result = np.full(len(z), -np.inf)
        for low, width, log_shares in zip(self.low, self.width, self.log_shares, strict=True):
            at = np.floor((u - low) / width * cells)
            inside = ((at >= 0) & (at < cells)).all(axis=1)
            cell = np.ravel_multi_index(tuple(at[inside].astype(int).T), [cells] * self.dim)
            result[inside] = log_shares[cell] - np.log(width / cells).sum()
        return result - _place(self.frame, u)[1]


def tabulate(
    log_density: LogDensity, modes: Sequence[Gaussian], tolerance: float = 0.004, *, checked_draws: int = _CHECKED_DRAWS
) -> Tabulated:
    """Normalise a density whose ``modes`` are known, heaviest first, or raise :class:`Declined`.

    ``tolerance`` bounds the relative error of the coarser interpolant; that of the result is far smaller.
    The table is compared with the density at ``checked_draws`` of its own draws.
    """
    table = _tabulate(log_density, modes[0], _first_edges(modes), tolerance, _WIDEST)
    return _checked(table, log_density, checked_draws) if checked_draws else table


def tabulate_log_scales(log_density: LogDensity, start: Array, tolerance: float) -> Tabulated:
    """The same for the logs of one or two scales. Their range is short enough to cover whole, so no mode is needed."""
    widest = float(np.arcsinh(_LOG_SCALE_REACH / _LINEAR_SDS))
    edges = [np.linspace(-widest, widest, 13) for _ in start]
    with np.errstate(all="ignore"):
        table = _tabulate(log_density, Gaussian(start, np.ones(len(start))), edges, tolerance, widest)
        return _checked(table, log_density, _CHECKED_DRAWS)


def _tabulate(
    log_density: LogDensity, frame: Gaussian, edges: list[Array], tolerance: float, widest: float
) -> Tabulated:
    centre, log_jacobian = _place(frame, np.zeros((1, frame.dim)))
    integrand = _Integrand(log_density, frame, float(log_density(centre)[0] + log_jacobian[0]))
    if not np.isfinite(integrand.top):
        raise Declined("the density is not finite at the start")
    boxes = _subdivide(integrand, edges, tolerance, widest)
    log_total = float(special.logsumexp(boxes.log_mass))
    kept = boxes.log_mass > log_total - 40
    log_cell = np.log(boxes.width[kept] / _CELLS[frame.dim]).sum(axis=1, keepdims=True)
    log_shares = _cells(boxes.values[kept]) + log_cell - log_total
    massive = boxes.values.reshape(len(boxes.low), -1).max(axis=1) > log_total - 10
    boundary = integrand.nodes(boxes.low[massive], boxes.width[massive])[0][boxes.values[massive].ravel() == -_DEEPEST]
    return Tabulated(frame, boxes.low[kept], boxes.width[kept], log_shares, log_total + integrand.top, boundary)


def _checked(table: Tabulated, log_density: LogDensity, draws: int) -> Tabulated:
    z = table.sample(draws, np.random.default_rng(0))
    gaps = log_density(z) - table.log_prob(z) - table.log_total
    if not (np.mean(np.abs(gaps)) < 0.15 and abs(np.mean(gaps)) < 0.03):
        raise Declined("the density is too rough to interpolate")
    return table


def _first_edges(modes: Sequence[Gaussian]) -> list[Array]:
    """Edges through every mode and on both sides of it, so that none lies between nodes."""
    frame = modes[0]
    marks = [np.tile(np.array([-1.6, -0.8, 0.0, 0.8, 1.6])[:, None], frame.dim)]
    for mode in modes[1:]:
        offsets = 4 * np.vstack([np.eye(frame.dim), -np.eye(frame.dim)])
        around = _grid_coordinates(frame, mode.push(offsets))
        marks.append(np.stack([around.min(axis=0), around.max(axis=0)]))
        marks.append(_grid_coordinates(frame, mode.mean[None]))
    edges = [np.unique(axis.round(9)) for axis in np.vstack(marks).T]
    if np.prod([len(axis) for axis in edges]) > _MOST_BOXES:
        raise Declined("the density has too many modes")
    return edges


def _subdivide(integrand: _Integrand, edges: list[Array], tolerance: float, widest: float) -> _Boxes:
    """Halve boxes, and add strips outside, until neither changes the answer."""
    boxes = integrand.tiling(edges)
    while len(boxes.low) <= _MOST_BOXES:
        log_total = float(special.logsumexp(boxes.log_mass))
        # The square root asks for relative accuracy in the tails too, where decisions are often made.
        allowed = np.log(tolerance * (np.exp((boxes.log_mass - log_total) / 2) + 2.5e-4)) + log_total
        split = special.logsumexp(boxes.log_error, axis=1) > allowed
        if split.any():
            halved = np.eye(len(edges))[boxes.log_error[split].argmax(axis=1)] * boxes.width[split] / 2
            low, width = boxes.low[split], boxes.width[split] - halved
            if width.min() < 1e-12:
                raise Declined("the density is unbounded")
            boxes = boxes.replacing(split, integrand.boxes(np.vstack([low, low + halved]), np.vstack([width, width])))
        elif sides := _open_sides(boxes, edges, log_total):
            for axis, side in sides:
                end = edges[axis][side]
                if abs(end) >= widest:
                    raise Declined("the tails are too heavy, or the posterior is improper")
                strip = np.sort([end, end + np.sign(end) * max(0.8, abs(end) / 3)])
                added = integrand.tiling([strip if i == axis else other for i, other in enumerate(edges)])
                boxes = boxes.replacing(np.zeros(len(boxes.low), dtype=bool), added)
                edges[axis] = np.union1d(edges[axis], strip)
        else:
            return boxes
    raise Declined(f"{_MOST_BOXES:,} boxes did not resolve the density")


def _open_sides(boxes: _Boxes, edges: list[Array], log_total: float) -> list[tuple[int, int]]:
    """The outer faces, as (axis, 0 or -1), where the integrand has not yet died away."""
    sides = []
    for axis, side in itertools.product(range(len(edges)), (0, -1)):
        face = boxes.low[:, axis] - side * boxes.width[:, axis]
        values = np.take(boxes.values[np.abs(face - edges[axis][side]) < 1e-10], side, axis=axis + 1)
        if values.max() > log_total - _NEGLIGIBLE:
            sides.append((axis, side))
    return sides
