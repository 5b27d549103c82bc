"""The local geometry of a log density, as a basis in which its curvature is near one.

A basis is a lower triangular matrix, or a vector that holds a diagonal one. Differences are always taken in
the last basis, so each pass measures what the one before could not resolve.
"""

from typing import cast

import numpy as np
from scipy import linalg

from vbdecide.core.types import Array
from vbdecide.distributions.densities import Density
from vbdecide.distributions.scale_matrix import cholesky_of, dense, diagonal, pulled_back
from vbdecide.numerics.chunked import chunks, log_densities_and_gradients
from vbdecide.numerics.sparse_hessian import sparse_basis
from vbdecide.numerics.target import Target

DENSE_LIMIT = 3000
# Up to here a dense curvature takes no more gradients than the search for a sparse one.
_CHEAP_DENSE = 100
_STEP = 0.01
_LEAST_CURVATURE = 1e-10


def _axes(basis: Array, rows: slice) -> Array:
    return basis.T[rows] if basis.ndim == 2 else np.eye(rows.stop - rows.start, len(basis), rows.start) * basis


def falls(model: Target, point: Array, basis: Array) -> Array:
    """How far the log density falls one step forward and one back along each axis, shape (2, dim)."""
    sides = [
        [model.logp(point + sign * _axes(basis, rows)) for rows in chunks(model.dim, model.dim)] for sign in (1, -1)
    ]
    return model.logp(point[None])[0] - np.array([np.concatenate(side) for side in sides])


def axis_widths(model: Target, point: Array) -> Array:
    """A diagonal basis from values of the density alone, so kinks and steps do not mislead it."""
    basis = np.ones(model.dim)
    for _ in range(12):
        fall = falls(model, point, basis)
        with np.errstate(all="ignore"):
            factor = np.clip(np.nan_to_num(np.abs(fall.sum(axis=0)) ** -0.5), 0.03, 3)
        # On a slope, a small second difference does not mean that the density is wide.
        factor = np.where(fall.min(axis=0) < 0, np.minimum(factor, 1), factor)
        basis = basis * factor
        if np.abs(np.log(factor)).max() < 0.5:
            break
    return basis


def diagonal_samples(model: Target, point: Array, sd: Array, pairs: int, rng: np.random.Generator) -> Array:
    """Estimates of the curvature's diagonal in units of ``sd``, shape (pairs, dim), at two gradients each.

    They are secants across random corners of the box ``point +- sd`` (Bekas, Kokiopoulou and Saad 2007). The
    variance of a column is the sum of squares of the rest of that row of the curvature.
    """
    signs = rng.choice([-1.0, 1.0], (pairs, model.dim))
    with np.errstate(all="ignore"):
        values, gradients = log_densities_and_gradients(model, point + np.vstack([-signs, signs]) * sd)
        gradients[~np.isfinite(values)] = np.nan
        return np.asarray((gradients[:pairs] - gradients[pairs:]) * signs * sd / 2)


def conditional_widths(model: Target, point: Array, sd: Array, rng: np.random.Generator) -> Array:
    """The sd of each coordinate given the others, to within a factor of a few, improving on ``sd``."""
    for _ in range(12):
        with np.errstate(all="ignore"):
            factor = np.abs(diagonal_samples(model, point, sd, 4, rng).mean(axis=0)) ** -0.5
        factor = np.clip(np.nan_to_num(factor), 0.1, 3)
        sd = sd * factor
        if np.abs(np.log(factor)).max() < 1:
            break
    return sd


def curvature(model: Target, point: Array, basis: Array) -> Array:
    """Minus the Hessian of the log density in the coordinates of ``basis``; not finite if it cannot be had."""
    result = np.empty((model.dim, model.dim))
    with np.errstate(all="ignore"):
        if (hessian := model.hessian(point)) is not None:
            return -pulled_back(basis, pulled_back(basis, hessian).T)
        for rows in chunks(model.dim, model.dim):
            for step in (_STEP, _STEP * 1e-3, _STEP * 1e-6):
                shifts = step * _axes(basis, rows)
                values, gradients = model.logp_and_grad(np.vstack([point - shifts, point + shifts]))
                result[rows] = pulled_back(basis, np.subtract(*np.split(gradients, 2))) / (2 * step)
                if np.isfinite(values).all() and np.abs(result[rows]).max() * step**2 < 1:
                    break
        return (result + result.T) / 2


def whitened(basis: Array, matrix: Array) -> tuple[Array, bool]:
    """The basis in which the curvature ``matrix`` is the identity, and whether that was positive definite.

    Negative curvature is taken by its size, and no axis grows more than a thousandfold at once.
    """
    size = np.sqrt(np.maximum(np.abs(np.diag(matrix)), 1e-6))
    scaled = (matrix / size / size[:, None])[::-1, ::-1]
    factor, failed = linalg.lapack.dpotrf(scaled, lower=True)
    definite = not failed and np.diag(factor).min() > 1e-6
    if not definite:
        values, vectors = linalg.eigh(scaled, driver="evd")
        values = np.maximum(np.abs(values), max(1e-6, 1e-12 * np.abs(values).max()))
        factor = linalg.cholesky((vectors * values) @ vectors.T, lower=True)
    # Factorising in reversed order is what keeps the new basis lower triangular.
    upper = factor[::-1, ::-1] * size[:, None]
    return linalg.solve_triangular(upper, dense(basis).T, check_finite=False).T, bool(definite)


def change(old: Array, new: Array) -> float:
    """The largest log ratio between the axes of two bases."""
    return float(np.abs(np.log(diagonal(new) / diagonal(old))).max())


def secant_basis(model: Target, centre: Array, sd: Array, rng: np.random.Generator) -> Array:
    """The basis for the curvature across the box ``centre +- sd``; just ``sd`` if the density is not finite there.

    It takes differences of the gradient along every edge that leaves two opposite corners. Unlike the Hessian at one
    point, that sees kinks, and is well behaved in a funnel.
    """
    matrix, signs = np.zeros((model.dim, model.dim)), rng.choice([-1.0, 1.0], model.dim)
    with np.errstate(all="ignore"):
        for corner in (signs, -signs):
            point = centre + corner * sd
            gradient = model.logp_and_grad(point[None])[1]
            for rows in chunks(model.dim, model.dim):
                values, gradients = log_densities_and_gradients(model, point - 2 * _axes(corner * sd, rows))
                gradients[~np.isfinite(values)] = np.nan
                matrix[rows] += (gradients - gradient) * sd * corner[rows, None] / 4
    if not np.isfinite(matrix).all():
        return sd
    # Secants are not symmetric. Averaging with the transpose would fill in a flat direction; singular vectors keep it.
    _, curvatures, directions = linalg.svd(matrix, overwrite_a=True, check_finite=False)
    return cholesky_of(sd[:, None] * directions.T / np.sqrt(np.maximum(curvatures, _LEAST_CURVATURE)))


def preconditioner(model: Target, q: Density, rng: np.random.Generator) -> Array:
    """A basis that whitens the posterior's curvature around ``q``: sparse if that is, else dense if it fits."""
    centre, width = q.centre_and_width()
    fits = model.dim <= DENSE_LIMIT
    sd = q.as_gaussian().conditional_sd if fits else width
    if model.dim > _CHEAP_DENSE:
        corner = sd * rng.choice([-1.0, 1.0], model.dim)
        if found := sparse_basis(model, np.array([centre + corner, centre - corner]), sd):
            return cast(Array, found.matrix)
    return secant_basis(model, centre, sd, rng) if fits else sd
