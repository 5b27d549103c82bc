"""The member of a whole family that is nearest to the posterior in KL(q || p), and the KL between fits."""

from contextlib import suppress
from dataclasses import replace
from typing import cast

import numpy as np
from scipy import special

from vbdecide.approximators.approximation import Approximation, DensityApproximation, model_and_density
from vbdecide.approximators.variational.families import Family
from vbdecide.approximators.variational.method import Variational
from vbdecide.approximators.variational.refinement import continued, own_settings
from vbdecide.core.compute_budget import ComputeBudget
from vbdecide.core.errors import FitError, InputError
from vbdecide.core.estimate import Estimate
from vbdecide.core.types import Array
from vbdecide.distributions.densities import Density, Gaussian, Mixture
from vbdecide.distributions.noise import matched_normals
from vbdecide.models.base import BaseModel
from vbdecide.numerics.chunked import log_ratios_at
from vbdecide.numerics.modes.search import find_modes

_ROUGH_TOLERANCE = 0.05
_MOST_MODES = 8
_REPLICATES, _DRAWS = 8, 512
# Optima whose ELBOs are closer than this, in nats, are tied, as a mixture's relabelled modes are.
_TIE = 0.005


def elbo_replicates(fit: Approximation, seed: int) -> Array:
    """Independent estimates of the ELBO. Fits given one seed share their noise, so differences are sharp."""
    (model, density), rng = model_and_density(fit, "The ELBO"), np.random.default_rng(seed)

    def draws() -> Array:
        if isinstance(density, Gaussian):
            return density.push(matched_normals(_DRAWS, model.dim, rng))
        return density.sample(_DRAWS, rng, stratified=True)

    return np.array([log_ratios_at(model, density, draws()).mean() for _ in range(_REPLICATES)])


def mean_of(replicates: Array) -> Estimate:
    """The mean of independent estimates, with Student's interval."""
    mean, count = replicates.mean(), len(replicates)
    if not np.isfinite(mean):
        return Estimate(mean, mean, mean)
    margin = special.stdtrit(count - 1, 0.975) * replicates.std(ddof=1) / np.sqrt(count)
    return Estimate(mean, mean - margin, mean + margin)


def clearly_best(first: Approximation, others: list[Approximation], rng: np.random.Generator) -> Approximation:
    """The fit with the highest ELBO; ``first``, unless another beats it by more than noise."""
    if not others:
        return first
    seed = int(rng.integers(2**31))
    own = elbo_replicates(first, seed)
    gains = [np.nan_to_num(mean_of(elbo_replicates(other, seed) - own).low) for other in others]
    return others[int(np.argmax(gains))] if max(gains) > _TIE else first


def family_or_none(fit: Approximation, named: Family | str | None) -> Family | None:
    """The family that is ``named``, else the one that the fit was chosen from or that holds it, if there is one."""
    if named is not None:
        return cast(Family, Variational(named).family)
    try:
        return cast(Family, own_settings(fit, "Projection").family)
    except InputError:
        return None


def _other_starts(model: BaseModel, family: Family, rng: np.random.Generator) -> list[Density]:
    """Each of the heaviest modes, and all of them together, since a wide member can beat any that keeps to one."""
    modes = find_modes(model, None, rng, ComputeBudget())
    settled = [i for i, peak in enumerate(modes.peaks[:_MOST_MODES]) if peak.settled]
    starts: list[Density] = [modes.peaks[i].gaussian for i in settled]
    if len(starts) > 1:
        shares = modes.shares[settled]
        together = Mixture(shares / shares.sum(), tuple(starts))
        starts.append(together if family.multimodal else together.as_gaussian())
    return starts


def project(
    fit: Approximation, family: Family, tolerance: float, rng: np.random.Generator
) -> tuple[Approximation, Approximation]:
    """The reverse-KL optimum of ``family`` that lies uphill of ``fit``, and the best from there or from any mode.

    The two are one object unless the second is clearly better.
    """
    model, density = model_and_density(fit, "Projection")
    gradient = fit.settings.gradient if isinstance(fit.settings, Variational) else "auto"
    exact = Variational(family, gradient=gradient, tolerance=tolerance)
    rough = replace(exact, tolerance=max(tolerance, _ROUGH_TOLERANCE))

    def climb(start: Density, settings: Variational) -> Approximation:
        return continued(DensityApproximation(method=family.name, model=model, density=start), settings, rng)

    local, others = climb(density, exact), []
    for start in _other_starts(model, family, rng):
        # A start in a funnel's neck or at the edge of the support may lead nowhere.
        with suppress(FitError):
            others.append(climb(start, rough))
    best = clearly_best(local, others, rng)
    return local, best if best is local else continued(best, exact, rng)
