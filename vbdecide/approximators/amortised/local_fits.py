"""Each datum's own best mean-field Gaussian, found for many data at once."""

import numpy as np

from vbdecide.core.batches import batches
from vbdecide.core.types import Array
from vbdecide.distributions.noise import matched_normals
from vbdecide.models.latent.decoder import LatentModel

_CELLS = 2**16
_MOST_STEPS = 300
_DECREMENT = 1e-5
_REPLICATES = 8


def _noise(model: LatentModel, rng: np.random.Generator) -> Array:
    return matched_normals(max(32, 4 * model.latent_dim), model.latent_dim, rng)


def _elbos(
    model: LatentModel, rows: Array, means: Array, sds: Array, noise: Array, gradient: bool = False
) -> tuple[Array, Array, Array]:
    """Each datum's ELBO on fixed draws, up to a constant, and if asked its gradients in means and log sds."""
    values, in_means, in_log_sds = np.log(sds).sum(axis=1), np.zeros(means.shape), np.ones(means.shape)
    block = max(1, _CELLS // (len(noise) * rows.shape[1]))
    for part in batches(len(rows), block):
        moves = sds[part, None] * noise
        joint, slope = model.log_joint(rows[part, None], means[part, None] + moves, gradient=gradient)
        values[part] += joint.mean(axis=1)
        if gradient:
            in_means[part] = slope.mean(axis=1)
            in_log_sds[part] += (slope * moves).mean(axis=1)
    return values, in_means, in_log_sds


def best_gaussians(
    model: LatentModel, rows: Array, means: Array, sds: Array, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """Means, sds and whether each search converged, by damped Gauss-Newton steps from ``means`` and ``sds``.

    The draws have exact means and covariances, so one step is exact for a linear decoder.
    """
    noise, means, sds = _noise(model, rng), means.copy(), sds.copy()
    values, in_means, in_log_sds = _elbos(model, rows, means, sds, noise, True)
    going, lengths = np.arange(len(rows)), np.ones((len(rows), 1))
    for _ in range(_MOST_STEPS):
        # The floor keeps the step finite where the log density is convex.
        log_moves = -np.log(np.where(in_log_sds[going] < 1, 1 - in_log_sds[going], 0.1)) / 2
        moves = np.linalg.solve(model.information(means[going]), in_means[going, :, None])[..., 0]
        far = (moves * in_means[going] + log_moves * in_log_sds[going]).sum(axis=1) > _DECREMENT
        if not len(going := going[far]):
            break
        trial = means[going] + lengths[going] * moves[far], sds[going] * np.exp(lengths[going] * log_moves[far])
        found = _elbos(model, rows[going], *trial, noise, True)
        better = found[0] > values[going]
        for kept, new in zip((means, sds, values, in_means, in_log_sds), (*trial, *found), strict=True):
            kept[going[better]] = new[better]
        lengths[going] = np.minimum(lengths[going] * np.where(better, 1.3, 0.4)[:, None], 1)
    return means, sds, ~np.isin(np.arange(len(rows)), going)


def elbo_gain(
    model: LatentModel, rows: Array, before: tuple[Array, Array], after: tuple[Array, Array], rng: np.random.Generator
) -> tuple[Array, Array]:
    """Each datum's rise in ELBO between two sets of means and sds, and its standard error, on fresh draws."""
    noises = [_noise(model, rng) for _ in range(_REPLICATES)]
    gains = np.array([_elbos(model, rows, *after, e)[0] - _elbos(model, rows, *before, e)[0] for e in noises])
    return gains.mean(axis=0), gains.std(axis=0, ddof=1) / np.sqrt(_REPLICATES)
