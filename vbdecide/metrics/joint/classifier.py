"""A lower bound on joint total variation, from how well held-out draws can be told apart."""

import numpy as np
from scipy import special

from vbdecide.core.estimate import Estimate
from vbdecide.core.types import Array
from vbdecide.metrics import intervals
from vbdecide.metrics.joint.transport import Transport

_RANDOM_WAVES = 20
_MOST_DIRECTIONS = 6
# Keeps exact linear constraints, and the rounding of a file, from deciding the class.
_JITTER = 1e-6


def classifier_total_variation(groups: list[Transport], rng: np.random.Generator) -> Estimate:
    """P(A) - Q(A) on the second halves, for the best of a few sets A learnt on the first halves.

    The columns of ``groups`` must be standardised.
    """
    halves = groups[0].halves
    normal = sum(_normal_log_ratio(group, diagonal=False) for group in groups)
    scores = [normal, sum(_normal_log_ratio(group, diagonal=True) for group in groups)]
    if groups[0].search:
        waves = _wave_score(groups[0], rng)
        scores += [waves, normal + 3 * waves]
    sets = max((np.asarray(score) > 0 for score in scores), key=lambda inside: inside[1].mean() - inside[0].mean())
    gap = intervals.difference(*(intervals.probability(halves.parts[side][1], sets[side]) for side in (1, 0)))
    # The best of several sets was picked, so the lower limit holds for all of them at once.
    low = gap.value - (gap.value - gap.low) * special.ndtri(1 - 0.025 / len(scores)) / intervals.Z
    note = "from a classifier on held-out draws, which may miss part of the difference"
    value, low, high = np.clip([gap.value, low, gap.high], 0, 1)
    return Estimate(value, low, high, "lower_bound", note=note)


def _normal_log_ratio(group: Transport, diagonal: bool) -> Array:
    """Twice the log ratio, second side over first, of normals fitted to the first halves; shape (side, draw)."""
    held_out = group.halves.values[:, 1]
    logs = []
    for mean, covariance in zip(group.means[:, 0], group.covariances[:, 0], strict=True):
        variances, vectors = (np.diag(covariance), None) if diagonal else np.linalg.eigh(covariance)
        variances = np.maximum(variances, 0) + _JITTER
        turned = held_out - mean if vectors is None else (held_out - mean) @ vectors
        logs.append(-(turned**2) @ (1 / variances) - np.log(variances).sum())
    return np.asarray(logs[1] - logs[0])


def _wave_score(group: Transport, rng: np.random.Generator) -> Array:
    """A ridge classifier on waves along the least normal directions, the radius and random directions."""
    values = group.halves.values
    n, k = values.shape[2:]
    shift = group.means[1, 0] - group.means[0, 0]
    covariance = group.covariances[:, 0].mean(axis=0) + np.outer(shift, shift) / 4 + _JITTER * np.eye(k)
    variances, vectors = np.linalg.eigh(covariance)
    roots = np.sqrt(np.maximum(variances, _JITTER))
    white = (values - group.means[:, 0].mean(axis=0)).astype(np.float32) @ (vectors / roots).astype(np.float32)
    strongest = np.argsort(-group.found[1])[:_MOST_DIRECTIONS] if group.found else slice(0)
    lines = (vectors * roots).T @ group.normals[:, strongest]
    lines /= np.linalg.norm(lines, axis=0)
    random = rng.standard_normal((k, _RANDOM_WAVES)) * 2 / np.sqrt(k)
    radius = np.sqrt(np.einsum("shnk,shnk->shn", white, white))[..., None]
    frequencies = np.hstack([lines, 2 * lines, 3.5 * lines, random]).astype(np.float32)
    phases = np.concatenate([white @ frequencies, radius * np.array([0.3, 1, 2], dtype=np.float32)], axis=-1)
    learnt, tested = (np.hstack([np.sin(half), np.cos(half)]) for half in np.concatenate(phases, axis=1))
    penalty = 20 * n / group.halves.size
    centre = learnt.mean(axis=0)
    learnt, labels = learnt - centre, np.repeat(np.array([-1, 1], dtype=np.float32), n)
    slopes = np.linalg.solve(learnt.T @ learnt + penalty * np.eye(len(centre)), labels @ learnt)
    return np.asarray((tested - centre) @ slopes).reshape(2, n)
