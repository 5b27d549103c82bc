"""Uniform and normal noise, plain or with its variance reduced, from which every distribution draws."""

import numpy as np
from scipy import linalg, special

from vbdecide.core.types import Array

_STRATIFIED_COLUMNS = 256


def uniforms(n: int, columns: int, rng: np.random.Generator, *, stratified: bool = False) -> Array:
    """Uniform noise strictly inside (0, 1), shape (n, columns).

    Stratified noise is a scrambled Sobol sequence in random order. Its estimates are closer to the
    truth, and standard errors that take it as independent err on the wide side.
    """
    noise = rng.random((n, columns))
    if stratified and (width := min(columns, _STRATIFIED_COLUMNS)):
        from scipy.stats import qmc

        sequence = qmc.Sobol(width, rng=rng).random_base2(int(np.ceil(np.log2(n))))
        noise[:, :width] = sequence[rng.permutation(n)] + 2.0**-31
    return np.clip(noise, 1e-16, 1 - 1e-16, out=noise)


def normals(n: int, columns: int, rng: np.random.Generator, *, stratified: bool = False) -> Array:
    """Standard normal noise, shape (n, columns), by inversion of :func:`uniforms`."""
    return np.asarray(special.ndtri(uniforms(n, columns, rng, stratified=stratified)))


def _shuffled_ranks(n: int, columns: int, rng: np.random.Generator) -> Array:
    """Each column holds 0 to n - 1 in an order of its own."""
    return rng.permuted(np.tile(np.arange(n, dtype=np.int32), (columns, 1)), axis=1).T


def _sizes(n: int) -> Array:
    """The root mean square of a standard normal in each of ``n`` equally likely ranges of its size."""
    edges = special.ndtri(0.5 + np.arange(n) / (2 * n))
    moments = np.append(edges * np.exp(-(edges**2) / 2) * np.sqrt(2 / np.pi), 0)
    return np.asarray(np.sqrt(np.maximum(1 - n * np.diff(moments), 0)))


def _whitened(rows: Array, like: Array) -> Array:
    """``rows`` under the map that gives ``like`` the identity as its second moment."""
    factor = linalg.cholesky(like.T @ like / len(like), lower=True)
    return np.asarray(linalg.solve_triangular(factor, rows.T, lower=True, check_finite=False).T)


def _orthogonalised(columns: Array) -> Array:
    """Gram-Schmidt, to unit mean square. It changes the first columns least."""
    orthonormal, triangle = linalg.qr(columns, mode="economic", check_finite=False)
    return np.asarray(orthonormal * np.copysign(np.sqrt(len(columns)), np.diag(triangle)))


def matched_normals(n: int, dim: int, rng: np.random.Generator) -> Array:
    """Standard normal rows, shape (n, dim), whose second half is minus the first.

    Odd moments vanish and, given as many pairs as dimensions, the covariance is exactly the identity, so the
    mean of any cubic has no error. With fewer pairs only the variances are exact.
    """
    pairs = n // 2
    if pairs >= 128 and dim <= 32:
        centred = uniforms(pairs, dim, rng, stratified=True) - 0.5
        ranks, signs = np.abs(centred).argsort(axis=0).argsort(axis=0), np.sign(centred)
    else:
        ranks, signs = _shuffled_ranks(pairs, dim, rng), rng.choice([-1.0, 1.0], (pairs, dim))
    # Set sizes leave no chance outlier, which on a log scale could outweigh thousands of other draws.
    half = _sizes(pairs)[ranks] * signs
    del ranks, signs
    if pairs >= dim:
        half = _orthogonalised(half)
        # With few pairs to spare that undoes the sizes. Restoring each in turn comes close to having both.
        for _ in range(3 if pairs < 8 * dim else 0):
            half = _orthogonalised(np.copysign(_sizes(pairs)[np.abs(half).argsort(axis=0).argsort(axis=0)], half))
    return np.vstack([half, -half])


def orthogonal_normals(n: int, priority: Array, rng: np.random.Generator) -> Array:
    """Like :func:`matched_normals`, with a column for each ``priority``, but of use with fewer pairs than columns.

    Not every two columns can then be uncorrelated. Those of highest priority are uncorrelated with all others, and
    the rest with their neighbours, as they take turns at the remaining orthogonal columns with random signs. So a
    quadratic whose matrix is a band with a dense border, as in hierarchies and time series, has no error.
    """
    order = np.argsort(-priority)
    pairs = n // 2
    own = len(order) if len(order) <= pairs else pairs // 4
    # A random period keeps two coordinates a fixed lag apart from sharing a column in every set of draws.
    period = 0 if own == len(order) else pairs - own - int(rng.integers(min(4, pairs // 8 + 1)))
    source = np.empty(len(order), int)
    source[order[:own]] = np.arange(own)
    source[np.sort(order[own:])] = own + np.arange(len(order) - own) % max(period, 1)
    noise = matched_normals(n, own + period, rng)[:, source]
    noise *= rng.choice([-1.0, 1.0], len(order))
    return noise


def balanced(directions: Array, lengths: Array) -> Array:
    """Unit rows near ``directions`` that, at these ``lengths``, have nearly the same spread along every axis."""
    for _ in range(4 if len(directions) > 2 * directions.shape[1] else 0):
        directions = _whitened(directions, directions * lengths)
        directions = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    return directions
