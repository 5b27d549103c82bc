"""The posterior of any model with one or two parameters, by adaptive quadrature.

Space is cut into boxes. In each, the log density is interpolated from a 5-point grid on every axis,
and the box is halved while a 3-point interpolant disagrees by enough to matter. Interpolating the
logarithm needs few evaluations, and it reveals a thin ridge that passes between the points.
"""

import itertools
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special

from vbdecide.core.compute_budget import ComputeBudget
from vbdecide.core.types import Array
from vbdecide.distributions.densities import Density, Gaussian
from vbdecide.distributions.uniform_noise import uniforms
from vbdecide.models.base import BaseModel, ExactPosterior
from vbdecide.references.probing import Probe
from vbdecide.references.survey import Survey

MOST_DIMENSIONS = 2
_NODES = (1 - np.cos(np.linspace(0, np.pi, 5))) / 2
_CELLS = {1: 256, 2: 24}
_MOST_BOXES = 2500
# Coordinates are nearly linear within this many sds and logarithmic beyond, which brings heavy tails in.
_LINEAR_SDS = 3.0
_WIDEST = 30.0
_NEGLIGIBLE = 15.0
_DEEPEST = 1e8
_TOLERANCE = 0.004
_CHECKED_DRAWS = 256


class Declined(Exception):
    """Quadrature cannot vouch for this density. The message says why."""


def _place(frame: Gaussian, u: Array) -> tuple[Array, Array]:
    """The model's coordinates of grid points ``u``, and the log Jacobian of that map."""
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
    probe: Probe
    frame: Gaussian
    top: float

    def nodes(self, low: Array, width: Array) -> tuple[Array, Array]:
        """The model's coordinates of every node of these boxes, and the log Jacobian there."""
        u = low[:, None] + width[:, None] * np.array(list(itertools.product(_NODES, repeat=self.frame.dim)))
        return _place(self.frame, u.reshape(-1, self.frame.dim))

    def boxes(self, low: Array, width: Array) -> _Boxes:
        """Evaluate new boxes. Values are relative to ``top``."""
        n, dim = low.shape
        z, log_jacobian = self.nodes(low, width)
        values = self.probe.logp(z) + log_jacobian - self.top
        values = np.maximum(values, -_DEEPEST).reshape(n, *[len(_NODES)] * dim)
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
    """A density that is constant, in grid coordinates, on each cell of each box."""

    frame: Gaussian
    low: Array
    width: Array
    log_shares: Array

    @property
    def dim(self) -> int:
        return self.frame.dim

    @cached_property
    def _cumulative(self) -> Array:
        total = np.cumsum(np.exp(self.log_shares))
        return total / total[-1]

    def sample(self, n: int, rng: np.random.Generator, *, stratified: bool = False) -> Array:
        noise, cells = uniforms(n, 1 + self.dim, rng, stratified=stratified), _CELLS[self.dim]
        shape = (len(self.low), *[cells] * self.dim)
        box, *cell = np.unravel_index(np.searchsorted(self._cumulative, noise[:, 0]), shape)
        return _place(self.frame, self.low[box] + self.width[box] * (np.stack(cell, axis=1) + noise[:, 1:]) / cells)[0]

    def log_prob(self, z: Array) -> Array:
        u, cells = _grid_coordinates(self.frame, z), _CELLS[self.dim]
        result = np.full(len(z), -np.inf)
        for low, width, log_shares in zip(self.low, self.width, self.log_shares, strict=True):
            at = np.floor((u - low) / width * cells)
            inside = ((at >= 0) & (at < cells)).all(axis=1)
            cell = np.ravel_multi_index(tuple(at[inside].astype(int).T), [cells] * self.dim)
            result[inside] = log_shares[cell] - np.log(width / cells).sum()
        return result - _place(self.frame, u)[1]


def integrate(model: BaseModel, survey: Survey, rng: np.random.Generator, budget: ComputeBudget) -> ExactPosterior:
    """The posterior and its evidence, or :class:`Declined`."""
    if not survey.complete:
        raise Declined("the density has too many modes")
    frame = survey.peaks[0].gaussian
    top = survey.peaks[0].logp + float(_place(frame, np.zeros((1, model.dim)))[1][0])
    integrand = _Integrand(Probe(model, budget, far=True), frame, top)
    boxes = _refined(integrand, _first_edges(frame, survey))
    log_total = float(special.logsumexp(boxes.log_mass))
    kept = np.flatnonzero(boxes.log_mass > log_total - 40)
    kept = kept[np.lexsort(boxes.low[kept].T[::-1])]
    log_cell = np.log(boxes.width[kept] / _CELLS[model.dim]).sum(axis=1, keepdims=True)
    density = Tabulated(frame, boxes.low[kept], boxes.width[kept], _cells(boxes.values[kept]) + log_cell - log_total)

    # An exception beside real mass is a fault of the model, so those nodes are evaluated again, unexcused.
    massive = boxes.values.reshape(len(boxes.low), -1).max(axis=1) > log_total - 10
    empty = boxes.values[massive].ravel() == -_DEEPEST
    Probe(model, budget).logp(integrand.nodes(boxes.low[massive], boxes.width[massive])[0][empty])
    z = density.sample(_CHECKED_DRAWS, rng)
    gaps = Probe(model, budget).logp(z) - density.log_prob(z) - log_total - top
    if not (np.mean(np.abs(gaps)) < 0.15 and abs(np.mean(gaps)) < 0.03):
        raise Declined("the density is too rough to interpolate")
    return ExactPosterior(density, log_total + top, "adaptive quadrature")


def _first_edges(frame: Gaussian, survey: Survey) -> list[Array]:
    """Edges through every mode and on both sides of it, so that none lies between nodes."""
    marks = [np.tile(np.array([-1.6, -0.8, 0.0, 0.8, 1.6])[:, None], frame.dim)]
    for peak in survey.peaks[1:]:
        offsets = 4 * np.vstack([np.eye(frame.dim), -np.eye(frame.dim)])
        around = _grid_coordinates(frame, peak.gaussian.push(offsets))
        marks.append(np.stack([around.min(axis=0), around.max(axis=0)]))
        marks.append(_grid_coordinates(frame, peak.gaussian.mean[None]))
    edges = [np.unique(axis.round(9)) for axis in np.vstack(marks).T]
    if np.prod([len(axis) for axis in edges]) > _MOST_BOXES:
        raise Declined("the density has too many modes")
    return edges


def _refined(integrand: _Integrand, edges: list[Array]) -> _Boxes:
    """Halve boxes, and add strips outside, until neither changes the answer."""
    boxes = integrand.tiling(edges)
    while len(boxes.low) <= _MOST_BOXES:
        log_total = float(special.logsumexp(boxes.log_mass))
        # The square root asks for relative accuracy in the tails too, where decisions are often made.
        allowed = np.log(_TOLERANCE * np.exp((boxes.log_mass - log_total) / 2) + 1e-6) + log_total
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
                if abs(end) > _WIDEST:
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
