"""A search for the orthogonal directions in which whitened samples are least normal."""

import numpy as np

from vbdecide.core.types import Array

_FREQUENCY = 1.4
# The weights of the sine and cosine contrasts. Searched together in many dimensions, the noise of
# the first hides the second, so each gets a run of its own.
_SKEW, _TAILS_AND_MODES, _BOTH = (1, 0), (0, 1), (1, 1)


def nearest_orthonormal(matrix: Array) -> Array:
    """The polar factor: orthonormal columns closest to those given, the long ones moving least."""
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    return np.asarray(left @ right)


def least_normal_directions(samples: Array, axes: Array, steps: int) -> tuple[Array, Array]:
    """Orthonormal directions, as columns, and how far from normal the samples are along each.

    This is a fixed-point independent component analysis. Its contrast is the characteristic function
    at one frequency: the sine sees skew, the cosine sees heavy tails and separate modes, and neither
    is swayed by an outlier.

    Parameters
    ----------
    samples
        Shape (samples, n, k), each roughly white.
    axes
        A basis worth trying as a start.
    steps
        The length of the longest run.
    """
    white = np.stack([_whitened(sample) for sample in samples])
    candidates = []
    for sample in white[:, None]:
        starts = (axes, np.eye(len(axes)), _moment_start(sample[0]))
        tried = [(start, _step(sample, start, _BOTH)[1]) for start in starts]
        start = max(tried, key=_merit)[0]
        candidates += [*tried, _climb(sample, start, _SKEW, steps // 3), _climb(sample, start, _TAILS_AND_MODES, steps)]
    return _climb(white, max(candidates, key=_merit)[0], _BOTH, steps // 3)


def _merit(candidate: tuple[Array, Array]) -> float:
    # Squaring prefers one real direction to many that fit noise.
    return float(np.sum(candidate[1] ** 2))


def _whitened(sample: Array) -> Array:
    centred = sample - sample.mean(axis=0)
    variances, vectors = np.linalg.eigh(centred.T @ centred / len(centred))
    return np.asarray(centred @ (vectors / np.sqrt(np.maximum(variances, 1e-4)) @ vectors.T))


def _moment_start(white: Array) -> Array:
    """The direction of greatest skew, then the eigenvectors of a fourth-moment matrix, most unusual first."""
    excess = np.einsum("nk,nk->n", white, white) - white.shape[1]
    kurtosis, vectors = np.linalg.eigh((white.T * excess) @ white)
    vectors = vectors[:, np.argsort(-np.abs(kurtosis - np.median(kurtosis)))]
    return np.linalg.qr(np.column_stack([vectors[:, 0], excess @ white, vectors[:, 1:-1]]))[0]


def _climb(white: Array, basis: Array, contrasts: tuple[int, int], steps: int) -> tuple[Array, Array]:
    gradient, strength = _step(white, basis, contrasts)
    for _ in range(steps):
        basis, before = nearest_orthonormal(gradient), strength.sum()
        gradient, strength = _step(white, basis, contrasts)
        if abs(strength.sum() - before) < 2e-3 * before:
            break
    return basis, strength


def _step(white: Array, basis: Array, contrasts: tuple[int, int]) -> tuple[Array, Array]:
    """The Newton direction for each column of ``basis``, and the sum of both contrasts there."""
    n = white.shape[1]
    phases = white @ (_FREQUENCY * basis).astype(np.float32)
    sines, cosines = np.sin(phases), np.cos(phases, out=phases)
    average = np.full((1, n), 1 / n, dtype=np.float32)
    sine, cosine = average @ sines, average @ cosines
    excess = cosine - np.float32(np.exp(-(_FREQUENCY**2) / 2))
    odd, even = contrasts[0] * sine, contrasts[1] * excess
    cosines *= odd
    sines *= even
    cosines -= sines
    slope = (white.mT @ cosines).sum(axis=0) / n
    gradient = slope + _FREQUENCY * (odd * sine + even * cosine).sum(axis=(0, 1)) * basis
    return gradient, (sine**2 + excess**2).sum(axis=(0, 1))
