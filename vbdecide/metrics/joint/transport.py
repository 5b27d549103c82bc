"""Joint Wasserstein distances from Gaussian maps and sorted projections.

Let S hold the singular values of the product of the two covariances' roots, and carry both samples
linearly to covariance S. Then W2^2 is exactly the Bures distance squared plus W2^2 between the carried
samples. That remainder is at least the sum over any orthonormal basis of one-dimensional costs, and
at least the cost between the radii; it equals them for independent components and for radial maps.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vbdecide.core.types import Array
from vbdecide.metrics.joint.directions import least_normal_directions, nearest_orthonormal
from vbdecide.metrics.joint.sample_splitting import Halves


@dataclass(frozen=True)
class Cost:
    """An estimate of a squared distance, and its standard error."""

    value: float
    error: float


@dataclass(frozen=True)
class Search:
    """How hard to look for directions beyond the axes: on which sides, and for how many steps."""

    sides: tuple[int, ...]
    steps: int


class Transport:
    """The distances within one group of columns."""

    def __init__(self, halves: Halves, search: Search | None) -> None:
        self.halves, self.search = halves, search
        values = halves.values
        self.means = np.full(values.shape[2], 1 / values.shape[2]) @ values
        self.mean = self.means.mean(axis=1)
        self.centred = values - self.mean[:, None, None]
        apart = self.means - self.mean[:, None]
        moments = self.centred.mT @ self.centred / values.shape[2]
        self.covariances = moments - apart[..., None] * apart[..., None, :]
        self.covariance = moments.mean(axis=1)
        roots, inverses = _roots(self.covariance)
        left, self.singular, right = np.linalg.svd(roots[0] @ roots[1])
        # Where either side has no spread, the Bures distance is the whole cost.
        kept = self.singular > 1e-10 * self.singular[0]
        self.spread = np.sqrt(self.singular[kept])
        rotations = np.stack([left, right.T])[:, :, kept]
        self.whiteners = inverses @ rotations
        self.axes = rotations.sum(axis=0).T
        self.white = (self.centred @ self.whiteners[:, None]).astype(np.float32)

    @cached_property
    def found(self) -> tuple[Array, Array] | None:
        """The least normal directions of the first halves in whitened coordinates, and their strengths."""
        if not self.search or len(self.spread) < 2:
            return None
        square = nearest_orthonormal(self.axes[:, np.argsort(-np.sum(self.axes**2, axis=0))[: len(self.spread)]])
        return least_normal_directions(self.white[self.search.sides, 0], square, self.search.steps)

    def squared_w2(self) -> Cost:
        """The Bures cost plus the largest of the bounds on the remainder."""
        bures = self._bures()
        if not len(self.spread):
            return bures
        carried = self.white * self.spread.astype(np.float32)
        # Rows of an orthonormal matrix split a length just as its columns do.
        bases = [nearest_orthonormal(self.axes)]
        if self.found is not None:
            directions, strength = self.found
            normals = directions / self.spread[:, None]
            weight = strength * (self.spread**2 @ directions**2)
            bases.append(nearest_orthonormal(normals / np.linalg.norm(normals, axis=0) * np.sqrt(weight)))
        views = [
            _rescaled(_project(carried, basis), np.sqrt(self.spread**2 @ basis**2), centre=True) for basis in bases
        ]
        views.append(_rescaled(_radii(carried), np.linalg.norm(self.spread, axis=0, keepdims=True), centre=False))
        shape = _largest_cost(self.halves, views, 2)
        # In a heavy tail the same draws drive both errors, so they add.
        return Cost(bures.value + shape.value, bures.error + shape.error)

    def squared_w1(self) -> Cost:
        """The largest of several bounds: over orthogonal subspaces, one-dimensional W1s add in squares."""
        values = (self.halves.values - self.means[:, 0].mean(axis=0)).astype(np.float32)
        change, vectors = np.linalg.eigh(self.covariances[1, 0] - self.covariances[0, 0])
        shift = self.means[1, 0] - self.means[0, 0]
        along = shift[:, None] / max(float(np.linalg.norm(shift)), 1e-300)
        # Radii where the second side is wider and where it is narrower, with and without the line of the shift.
        subspaces = np.array([change > 0, change <= 0], dtype=np.float32)
        whole, across = (
            np.sqrt(subspaces @ _project(values, basis) ** 2)
            for basis in (vectors, vectors - along @ (along.T @ vectors))
        )
        views = [
            np.ascontiguousarray(values.mT),
            whole,
            np.concatenate([across, _project(values, along)], axis=2),
            _radii(values),
        ]
        if self.found is not None:
            views.append(_project(values, nearest_orthonormal(self.normals * np.sqrt(self.found[1]))))
        return _largest_cost(self.halves, views, 1)

    @cached_property
    def normals(self) -> Array:
        """The directions found, as unit vectors in the original coordinates; none without a search."""
        if self.found is None:
            return np.empty((len(self.singular), 0))
        normals = self.whiteners[1] @ self.found[0]
        return np.asarray(normals / np.linalg.norm(normals, axis=0))

    def _bures(self) -> Cost:
        """The squared W2 between normals with these moments. Its bias doubles on half the draws, and so cancels."""
        whole = _bures(self.mean, self.covariance, self.singular)
        roots = _roots(self.covariances)[0]
        singular = np.linalg.svd(roots[0] @ roots[1], compute_uv=False)
        halved = np.mean([_bures(self.means[:, h], self.covariances[:, h], singular[h]) for h in (0, 1)])
        # A draw's influence is the transport potential at that draw.
        shift = self.mean[0] - self.mean[1]
        potential = np.einsum("shnk,shnk->shn", self.centred, self.centred) - self.white**2 @ self.spread**2
        potential += 2 * (self.centred @ shift) * np.array([1, -1])[:, None, None]
        variance = sum(np.sum(self.halves.residuals(s, h, potential[s, h]) ** 2) for s in (0, 1) for h in (0, 1)) / 4
        return Cost(float(2 * whole - halved), float(np.sqrt(variance)))


def _roots(covariances: Array) -> tuple[Array, Array]:
    """Symmetric square roots of a stack of matrices, and their pseudo-inverses."""
    variances, vectors = np.linalg.eigh(covariances)
    real = variances > 1e-13 * variances[..., -1:]
    sds = np.sqrt(np.where(real, variances, 1))[..., None, :]
    vectors = vectors * real[..., None, :]
    return (vectors * sds) @ vectors.mT, (vectors / sds) @ vectors.mT


def _bures(means: Array, covariances: Array, singular: Array) -> float:
    return float(np.sum((means[0] - means[1]) ** 2) + np.einsum("skk->", covariances) - 2 * singular.sum())


def _project(values: Array, basis: Array) -> Array:
    """A view of the draws, shape (side, half, direction, draw): sorting is fastest along the last axis."""
    return np.asarray(basis.T.astype(np.float32) @ values.mT)


def _radii(values: Array) -> Array:
    return np.sqrt(np.einsum("shnk,shnk->shn", values, values))[:, :, None]


def _rescaled(view: Array, sizes: Array, centre: bool) -> Array:
    """Give each half the same first two moments, whose differences the Bures distance has counted."""
    if centre:
        view = view - view.mean(axis=-1, keepdims=True)
    norms = np.sqrt(np.einsum("shjn,shjn->shj", view, view) / view.shape[-1])
    return view * (sizes / np.maximum(norms, 1e-6 * sizes + 1e-30)).astype(np.float32)[..., None]


def _largest_cost(halves: Halves, views: list[Array], p: int) -> Cost:
    """The largest, over views, of the summed squares of one-dimensional distances.

    Each square is the product of the quantile gaps in the two halves. Their noise is independent, so
    it adds nothing on average, even along directions that were fitted to the first halves.
    """

    def scored(view: Array) -> tuple[float, Array, Array, Array]:
        ordered = np.sort(view, axis=-1)
        learnt, tested = ordered[0] - ordered[1]
        slopes = learnt if p == 2 else np.sign(learnt) * np.abs(learnt).mean(axis=1, keepdims=True)
        return float(np.vdot(slopes, tested)) / view.shape[-1], view, ordered, slopes

    value, view, ordered, slopes = max(map(scored, views), key=lambda candidate: candidate[0])
    variance = 0.0
    for side in (0, 1):
        steps = np.diff(ordered[side, 1], prepend=ordered[side, 1, :, :1])
        potential = np.cumsum(slopes * steps, axis=1)
        influence = np.bincount(np.argsort(view[side, 1], axis=1).ravel(), potential.ravel())
        variance += float(np.sum(halves.residuals(side, 1, influence) ** 2))
    if p == 2:
        value += np.clip(value / 2, 0, _tail_noise(ordered))
    # The first halves are as noisy as the second.
    return Cost(value, float(np.sqrt(2 * variance)))


def _tail_noise(ordered: Array) -> float:
    """What the product of gaps loses where only one side has a heavy tail.

    The extremes of such a tail differ widely between halves, yet they are distance and not noise.
    Only the wobble that both sides share would also appear between equal distributions.
    """
    apart = ordered[:, 0] - ordered[:, 1]
    wobble = np.sqrt(np.einsum("sjn,sjn->s", apart, apart) / (2 * apart.shape[-1]))
    return float(wobble[0] - wobble[1]) ** 2
