"""A search for the orthogonal directions in which two whitened samples are least normal."""

import numpy as np

from vbdecide.core.types import Array

_FREQUENCY = 1.5
_STEPS = 24


def nearest_orthonormal(matrix: Array) -> Array:
    """The polar factor: orthonormal columns closest to those given, the long ones moving least."""
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    return np.asarray(left @ right)


def least_normal_directions(samples: Array, axes: Array) -> tuple[Array, Array]:
    """Orthonormal directions, as columns, and how far from normal the samples are along each.

    This is a fixed-point independent component analysis of both samples at once. Its contrast is the
    characteristic function at one frequency: the sine sees skew, the cosine sees heavy tails and
    separate modes, and neither is swayed by an outlier.

    Parameters
    ----------
    samples
        Shape (2, n, k), each roughly white.
    axes
        A basis worth trying as a start.
    """
    white = np.stack([_whitened(sample) for sample in samples]).astype(np.float32)
    starts = [axes, np.eye(len(axes)), _moment_start(white)]
    gradient, strength = max((_step(white, start) for start in starts), key=lambda step: np.sum(step[1] ** 2))
    for _ in range(_STEPS):
        basis, before = nearest_orthonormal(gradient), strength.sum()
        gradient, strength = _step(white, basis)
        if abs(strength.sum() - before) < 1e-3 * before:
            break
    return basis, strength


def _whitened(sample: Array) -> Array:
    centred = sample - sample.mean(axis=0)
    variances, vectors = np.linalg.eigh(centred.T @ centred / len(centred))
    return np.asarray(centred @ (vectors / np.sqrt(np.maximum(variances, 1e-6)) @ vectors.T))


def _moment_start(white: Array) -> Array:
    """The direction of greatest skew, then the eigenvectors of a fourth-moment matrix, most unusual first."""
    pooled = white.reshape(-1, white.shape[-1])
    excess = np.einsum("nk,nk->n", pooled, pooled) - pooled.shape[1]
    kurtosis, vectors = np.linalg.eigh((pooled.T * excess) @ pooled)
    vectors = vectors[:, np.argsort(-np.abs(kurtosis - np.median(kurtosis)))]
    return np.linalg.qr(np.column_stack([excess @ pooled, vectors[:, :-1]]))[0]


def _step(white: Array, basis: Array) -> tuple[Array, Array]:
    """The Newton direction for each column of ``basis``, and the contrast there."""
    n = white.shape[1]
    phases = white @ (_FREQUENCY * basis).astype(np.float32)
    sines, cosines = np.sin(phases), np.cos(phases)
    average = np.full((1, n), 1 / n, dtype=np.float32)
    odd, level = average @ sines, average @ cosines
    even = level - np.float32(np.exp(-(_FREQUENCY**2) / 2))
    cosines *= odd
    sines *= even
    cosines -= sines
    slope = (white.transpose(0, 2, 1) @ cosines).sum(axis=0) / n
    curvature = -_FREQUENCY * (odd * odd + even * level).sum(axis=(0, 1))
    gradient = slope - curvature * basis
    return gradient * np.where(np.sum(gradient * basis, axis=0) < 0, -1, 1), (odd**2 + even**2).sum(axis=(0, 1))
