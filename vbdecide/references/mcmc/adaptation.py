"""Learn a transport from points of the posterior and the gradients at them.

A gradient tells far more than its point does: for a Gaussian, the two together give the covariance without noise.
Every fit here lowers the Fisher divergence to a standard normal, the mean square of ``gradient + point``.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from vbdecide.core.types import Array
from vbdecide.numerics.sparse_hessian import Basis
from vbdecide.references.hessian import Curvature, inverse_root
from vbdecide.references.mcmc.transport import Affine, Rescaling, ScaleTerms, TailStretch, Transported

# A precision is a power of an sd, a variance or their inverses.
_POWERS = (-2.0, 2.0, -1.0, 1.0)
_BENDS = (0.0, 0.1, -0.1, 0.2, -0.2, 0.4, -0.4, 0.8, -0.8)
_MOST_RESCALINGS = 5
_LEAST_SHARES = 1.0
# A scale is tried if its coupling is this large, and kept if at most this share of it is left.
_NOTABLE_COUPLING, _WORTHWHILE_REST = 0.15, 0.8
# A rescaling follows its scale up to this log ratio of precisions.
_REACH = 20.0
_MOST_RANK = 24
_TERM_VARIANCE = 1.0


class Scores(NamedTuple):
    """Points, and the gradient of the log density at each."""

    x: Array
    grad: Array

    def standardised(self, affine: Affine) -> "Scores":
        """Both in the coordinates before ``affine``."""
        return Scores(affine.inverse(self.x), np.asarray(self.grad @ affine.basis.matrix))

    def before(self, rescaling: Rescaling) -> "Scores":
        """Both in the coordinates before ``rescaling``."""
        return Scores(*rescaling.pulled_back(self.x, self.grad))

    def centred(self) -> "Scores":
        """Both less their means."""
        return Scores(self.x - self.x.mean(axis=0), self.grad - self.grad.mean(axis=0))


@np.errstate(all="ignore")
def refitted(
    transport: Transported, curvature: Curvature, scores: Scores, draws: int, *, seek_scales: bool
) -> Transported:
    """The transport fitted to ``scores``, which come from about ``draws`` independent trajectories.

    With ``seek_scales``, the coordinates that are most coupled to the rest are tried as scale parameters.
    """
    base, own_points, rescalings = transport.affine, scores.x, []
    if not curvature.is_dense:
        # Few points say little about many dimensions, but a sparse Hessian is cheap to take again.
        base = Affine(base.shift, curvature.basis(curvature.at(own_points[-2:])))
    for old in transport.rescalings:
        best = _best_rescaling(
            old.scale, [power for power in _POWERS if power * old.power > 0], old.axes, scores, draws
        )
        if np.isfinite(best.rest):
            rescalings.append(best.rescaling)
            scores = best.scores
    affine = _refitted_affine(base, scores, draws)
    # In many dimensions that map follows the few points so closely that it hides most of any coupling.
    notable = _NOTABLE_COUPLING * min(1, draws / len(affine.shift)) if not curvature.is_dense else _NOTABLE_COUPLING
    missed: list[int] = []
    while seek_scales and len(rescalings) < _MOST_RESCALINGS and len(missed) < 2:
        coupling = _couplings(affine, scores)
        if not curvature.is_dense and curvature.pattern is not None:
            coupling *= curvature.pattern.dense
        coupling[[*missed, *(rescaling.scale for rescaling in rescalings)]] = 0
        if not coupling[scale := int(np.argmax(coupling))] > notable:
            break
        axes = _rescaling_axes(curvature, scale, own_points)
        found = axes and _best_rescaling(scale, _POWERS, axes, scores, draws)
        if found and found.rest < _WORTHWHILE_REST:
            rescalings.append(found.rescaling)
            affine = _refitted_affine(base, scores := found.scores, draws)
        else:
            missed.append(scale)
    return Transported(transport.target, affine, tuple(rescalings))


class _Candidate(NamedTuple):
    """A rescaling, the scores before it, and the share of the scale's coupling that it leaves."""

    rescaling: Rescaling
    scores: Scores
    rest: float


def _best_rescaling(scale: int, powers: Sequence[float], axes: Affine, scores: Scores, draws: int) -> _Candidate:
    options = [_fitted_rescaling(scale, power, axes, scores, draws) for power in powers]
    along = [_along_scale(option, scores.before(option)) for option in options]
    best = int(np.argmin([_unexplained(*pair) for pair in along]))
    distance, slope = along[best]

    def left_by(stretch: TailStretch) -> float:
        _, first, second = stretch.at(w := stretch.inverse(distance))
        return _unexplained(w, slope * first + second / first)

    stretch = min((TailStretch(bend, float(distance.std())) for bend in _BENDS), key=left_by)
    # While the coupling hides the scale's own shape, a stretch would only follow noise.
    rescaling = replace(
        options[best], stretch=stretch if left_by(stretch) < left_by(TailStretch()) / 2 else TailStretch()
    )
    rest = left_by(TailStretch()) / _unexplained(*_along_scale(rescaling, scores))
    # A coordinate that sets next to none of the others' precision is no scale, and would only distort the true ones.
    is_scale = np.isfinite(rest) and rescaling.share.sum() > _LEAST_SHARES
    return _Candidate(rescaling, scores.before(rescaling), rest if is_scale else np.inf)


def _along_scale(rescaling: Rescaling, scores: Scores) -> tuple[Array, Array]:
    """The scale's distance from its centre, and the density's slope along its trend."""
    y, grad = scores.standardised(rescaling.axes)
    return y[:, rescaling.scale], grad[:, rescaling.scale] + grad @ rescaling.trend[1]


def _unexplained(position: Array, slope: Array) -> float:
    """The variance of the slope that is not linear in the position, in the position's sds; zero for a Gaussian."""
    return float(np.nan_to_num(np.linalg.det(np.cov(position, slope)), nan=np.inf)) + 1e-12


def _refitted_affine(affine: Affine, scores: Scores, draws: int) -> Affine:
    """``affine`` corrected by ``scores``, which come from about ``draws`` independent trajectories.

    The covariance is the geometric mean of the points' covariance and the inverse of the gradients', as in nutpie.
    Both are shrunk towards the identity by the size of their noise, so that what the points cannot resolve stays.
    """
    standard = scores.standardised(affine)
    u, grad = standard.centred()
    (n, dim), prior = u.shape, 1 / draws
    sd = ((u.var(axis=0) + prior) / (grad.var(axis=0) + prior)) ** 0.25
    u, grad = u / sd, grad * sd
    noise = prior + min(float(np.median(np.var(u + grad, axis=0))), 1.0) * dim / draws
    span = np.linalg.qr(np.vstack([u, grad]).T)[0] if 2 * n < dim else np.eye(dim)
    u, grad = u @ span, grad @ span
    ridge = noise * np.eye(span.shape[1])
    variances, vectors = np.linalg.eigh(_geometric_mean(u.T @ u / n + ridge, grad.T @ grad / n + ridge))
    stretch, vectors = np.sqrt(variances), span @ vectors
    if isinstance(affine.basis.matrix, np.ndarray):
        matrix = affine.basis.matrix @ (sd[:, None] * (np.eye(dim) + (vectors * (stretch - 1)) @ vectors.T))
        inverse = (np.eye(dim) + (vectors * (1 / stretch - 1)) @ vectors.T) / sd @ affine.basis.inverse
    else:
        kept = np.argsort(-np.abs(np.log(stretch)))[:_MOST_RANK]
        stretch, vectors = stretch[kept], vectors[:, kept]
        diagonal, undone = (aslinearoperator(sparse.diags_array(d)) for d in (sd, 1 / sd))
        matrix = aslinearoperator(affine.basis.matrix) @ diagonal @ _low_rank(vectors, stretch)
        inverse = _low_rank(vectors, 1 / stretch) @ undone @ aslinearoperator(affine.basis.inverse)
    # A Newton step from the points' mean finds a Gaussian's mean without noise; far away it is not to be trusted.
    newton = np.clip(scores.grad.mean(axis=0, keepdims=True) @ matrix, -1, 1) @ matrix.T
    return Affine(scores.x.mean(axis=0) + newton[0], Basis(matrix, inverse))


def _geometric_mean(covariance: Array, precision: Array) -> Array:
    """The matrix ``M`` for which ``M @ precision @ M`` is ``covariance``."""
    lower = np.linalg.cholesky(covariance)
    values, vectors = np.linalg.eigh(lower.T @ precision @ lower)
    half = lower @ vectors * np.maximum(values, 1e-15 * values[-1]) ** -0.25
    return np.asarray(half @ half.T)


def _low_rank(vectors: Array, stretch: Array) -> LinearOperator:
    """Stretches along orthonormal ``vectors``, and leaves the other directions alone."""
    scaled = vectors * (stretch - 1)

    def apply(columns: Array) -> Array:
        return np.asarray(columns + scaled @ (vectors.T @ columns))

    return LinearOperator((len(vectors),) * 2, apply, apply, apply, float, apply)


def _couplings(affine: Affine, scores: Scores) -> Array:
    """For each coordinate, the variance of the gradient along it that no Gaussian explains.

    For a scale it is the factor, less one, by which its effects narrow it, and so by which they slow a chain.
    """
    u, grad = scores.standardised(affine)
    return np.asarray(np.var((u + grad) @ affine.basis.matrix.T, axis=0) / (scores.x.var(axis=0) + 1e-300))


def _rescaling_axes(curvature: Curvature, scale: int, x: Array) -> Affine | None:
    """Axes along which the other coordinates stay independent as the coordinate ``scale`` changes."""
    order, dim = np.argsort(x[:, scale]), x.shape[1]
    others = np.arange(dim) != scale
    if not curvature.is_dense:
        if (matrix := curvature.at(x.mean(axis=0)[None])) is None:
            return None
        mask = sparse.diags_array(1.0 * others)
        alone = replace(curvature, sd=np.where(others, curvature.sd, 1))
        return Affine(x.mean(axis=0), alone.basis(mask @ matrix @ mask + sparse.diags_array(1.0 * ~others)))
    low, high = (curvature.at(x[rows].mean(axis=0)[None]) for rows in np.array_split(order, 2))
    if low is None or high is None:
        return None
    block, sd = np.ix_(others, others), curvature.sd[others]
    whitening = inverse_root((low + high)[block] / 2)
    vectors = np.linalg.eigh(whitening.matrix.T @ (high - low)[block] @ whitening.matrix)[1]
    matrix, inverse = np.eye(dim), np.eye(dim)
    matrix[block], inverse[block] = sd[:, None] * whitening.matrix @ vectors, vectors.T @ whitening.inverse / sd
    return Affine(x.mean(axis=0), Basis(matrix, inverse))


def _fitted_rescaling(scale: int, power: float, axes: Affine, scores: Scores, draws: int) -> Rescaling:
    """Regress each axis's gradient on its position and the scale, which gives its conditional precision and mean."""
    axes = replace(axes, shift=scores.x.mean(axis=0))
    y, grad = scores.standardised(axes)
    reach = _REACH / abs(power)
    terms = ScaleTerms.at(y[:, scale], power, reach)
    share, precision = _precision_shares(y, grad, terms, draws)
    share[scale] = 0
    relative = 1 + share * (terms.ratio - 1)
    mean_terms = _mean_terms(y + grad / (precision * relative), relative, share, terms.features, power, draws)
    trend = np.linalg.lstsq(terms.features[:, :2], terms.features @ mean_terms / relative)[0]
    mean_terms[:, scale] = trend[:, scale] = 0
    return Rescaling(scale, power, reach, axes, share, mean_terms, trend)


@np.errstate(all="ignore")
def _precision_shares(y: Array, grad: Array, terms: ScaleTerms, draws: int) -> tuple[Array, Array]:
    """Each axis's share of precision from the scale, shrunk towards the others' by its noise, and its precision."""
    root_weights = (1 + terms.ratio) ** -0.5
    span = np.linalg.qr(terms.features * root_weights)[0]
    fixed, scaled, force = (
        (weighted := values * root_weights) - span @ (span.T @ weighted) for values in (y, y * (terms.ratio - 1), -grad)
    )
    length = np.sum(fixed * fixed, axis=0)
    overlap = np.sum(fixed * scaled, axis=0) / length
    scaled = scaled - overlap * fixed
    level, slope = (
        np.sum(fixed * force, axis=0) / length,
        np.sum(scaled * force, axis=0) / np.sum(scaled**2, axis=0),
    )
    precision = level - slope * overlap
    share = slope / precision
    noise = np.sum((force - level * fixed - slope * scaled) ** 2, axis=0) / np.sum(scaled**2, axis=0)
    noise = noise / precision**2 / draws
    sound = np.isfinite(share + noise) & (precision > 0)
    if not sound.any():
        return np.zeros(len(share)), np.ones(len(share))
    bounded = np.clip(share[sound], -1, 2)
    common, spread = bounded.mean(), max(bounded.var() - np.median(noise[sound]), 0.1 * bounded.var()) + 1e-12
    share = common + (share - common) * spread / (spread + noise)
    return np.where(sound, np.clip(share, 0, 1), 0), np.where(sound, precision, np.inf)


def _mean_terms(means: Array, relative: Array, share: Array, features: Array, power: float, draws: int) -> Array:
    """Weighted least squares of ``means`` on ``features / relative``, for every axis at once."""
    n, count = features.shape
    products = (features[:, :, None] * features[:, None, :]).reshape(n, -1)
    gram = ((1 / relative).T @ products).reshape(-1, count, count) / n
    right = (means.T @ features / n)[:, :, None]
    rough = np.linalg.solve(gram + 1e-9 * gram * np.eye(count), right)[:, :, 0].T
    noise = np.mean(relative * (means - features @ rough / relative) ** 2, axis=0)
    # The prior is what extrapolates safely: a mean that follows the ratio's root and so levels off as the ratio
    # vanishes, with no term in the ratio itself where the scale sets none of the precision.
    unbounded, squared = np.array([0, -2 / power, 1, 0]), np.eye(count)[-1]
    penalty = np.outer(unbounded, unbounded) + np.outer(squared, squared) / (share**2 + 1e-6)[:, None, None]
    ridge = (noise / draws / _TERM_VARIANCE)[:, None, None] * penalty + 1e-9 * gram * np.eye(count)
    return np.asarray(np.linalg.solve(gram + ridge, right)[:, :, 0].T)
