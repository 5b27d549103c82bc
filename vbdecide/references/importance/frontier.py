"""Measure the mass that lies beyond the reach of an importance sample.

k-hat and effective size describe the draws in hand. Down the arms of a banana or the neck of a funnel
the weights keep growing where no draw fell, and both can look well with a tenth of the mass missing.
Metropolis walkers, started at the heaviest draws and kept among weights as high, find that region if
it is there: their share of time in it gives its mass against that of the draws they left from.
"""

from collections.abc import Callable, Sequence

import numpy as np

from vbdecide.core.types import Array
from vbdecide.core.weighted import representative_rows
from vbdecide.distributions.densities import Gaussian
from vbdecide.numerics.guarded import GuardedDensity

_WALKERS = 64
_STEPS = 80
_FEWEST_STARTS = 20


def missed_mass(
    probe: GuardedDensity,
    log_proposal: Callable[[Array], Array],
    z: Array,
    log_ratios: Array,
    weights: Array,
    share: float,
    metrics: Sequence[Gaussian],
    rng: np.random.Generator,
) -> float:
    """The posterior mass that the weighted draws leave out, by walking from the heaviest ``share`` of them.

    Mass counts as left out by the fraction of its weight that is above the second largest seen. Walkers
    that have not had time to spread make the result too small, never too large.
    """
    order = np.argsort(-log_ratios)
    heavy = order[: max(int(np.searchsorted(np.cumsum(weights[order]), share)) + 1, _FEWEST_STARTS)]
    share, floor, ceiling = float(weights[heavy].sum()), log_ratios[heavy[-1]], log_ratios[heavy[1]]
    rows = representative_rows(heavy, weights / share, _WALKERS)
    z, ratios = z[rows], log_ratios[rows]
    owners = np.argmax([metric.log_prob(z) for metric in metrics], axis=0)
    logp, excess = ratios + log_proposal(z), []
    for step in range(_STEPS):
        trial = z.copy()
        for owner in np.unique(owners):
            trial[owners == owner] += _moves(metrics[owner], int(np.sum(owners == owner)), step, rng)
        trial_logp = probe.logp(trial)
        trial_ratios = trial_logp - log_proposal(trial)
        accepted = (trial_logp - logp > -rng.exponential(size=_WALKERS)) & (trial_ratios >= floor)
        z[accepted], logp[accepted], ratios[accepted] = trial[accepted], trial_logp[accepted], trial_ratios[accepted]
        excess.append(-np.expm1(np.minimum(ceiling - ratios, 0)))
    beyond = min(float(np.mean(excess[_STEPS // 2 :])), 0.95)
    missed = share * beyond / (1 - beyond)
    return missed / (1 + missed)


def _moves(metric: Gaussian, n: int, step: int, rng: np.random.Generator) -> Array:
    """Symmetric steps of many lengths: in turn along one of the model's axes, and in any direction."""
    lengths = np.exp(rng.uniform(np.log(0.1), np.log(4), (n, 1)))
    noise = rng.standard_normal((n, metric.dim))
    if step % 2:
        return lengths * (metric.push(noise) - metric.mean) / np.sqrt(metric.dim)
    return lengths * noise * metric.sd * (np.arange(metric.dim) == rng.integers(metric.dim, size=(n, 1)))
