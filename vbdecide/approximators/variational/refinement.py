"""The optimum of an approximation's own family, by a far longer run from where it stands."""

from dataclasses import replace

import numpy as np

from vbdecide.approximators.approximation import Approximation, DensityApproximation, announced, model_and_density
from vbdecide.approximators.variational import families
from vbdecide.approximators.variational.method import Variational
from vbdecide.approximators.variational.sample_average import optimise
from vbdecide.core.errors import InputError
from vbdecide.core.types import Seed
from vbdecide.distributions.densities import Density, Gaussian, IndependentT, Mixture, MultivariateT
from vbdecide.distributions.low_rank import LowRankGaussian

_TOLERANCE = 0.002


def family_of(density: Density) -> families.Family:
    """The smallest family that holds a density."""
    if isinstance(density, Gaussian):
        diagonal = density.scale.ndim == 1 or not np.tril(density.scale, -1).any()
        return families.MeanField() if diagonal else families.FullRank()
    if isinstance(density, LowRankGaussian):
        return families.LowRank(density.factor.shape[1])
    if isinstance(density, MultivariateT | IndependentT):
        return families.StudentT(density.df, independent=isinstance(density, IndependentT))
    if isinstance(density, Mixture):
        return families.GaussianMixture(len(density.weights))
    raise InputError(f"No family holds a {type(density).__name__}; pass a Gaussian, Student t or mixture fit.")


def own_settings(approximation: Approximation, purpose: str) -> Variational:
    """The settings that made a fit, or else reverse KL on the family that its density belongs to."""
    density = model_and_density(approximation, purpose)[1]
    settings = approximation.settings
    return settings if isinstance(settings, Variational) else Variational(family_of(density))


def continued(
    approximation: Approximation, settings: Variational, rng: np.random.Generator, least_draws: int = 0
) -> DensityApproximation:
    """Optimise under ``settings`` from where the approximation stands."""
    model, density = model_and_density(approximation, "Refitting")
    density, convergence = optimise(settings.problem(model), density, None, rng, least_draws)
    return DensityApproximation(
        method=approximation.method, model=model, density=density, convergence=convergence, settings=settings
    )


def refine(approximation: Approximation, *, rng: Seed = None) -> Approximation:
    """The nearest optimum of the approximation's own family and objective, to about 0.002 posterior sd.

    What the approximation loses against this is its optimisation error. A density that this library did not
    optimise (another tool's fit, Laplace, linear response) goes to the reverse-KL optimum of its family: mean-field
    for a diagonal Gaussian, full-rank for any other. Converged coordinate ascent is already exact and comes back
    as it is. Like the fit itself the search is local: it does not look for a better mode.

    Parameters
    ----------
    approximation
        A fit with a model and a density.
    rng
        A seed or generator.

    Returns
    -------
    Approximation
        The optimum, with a record of how the longer run ended.
    """
    record = approximation.convergence if isinstance(approximation, Approximation) else None
    if record is not None and record.converged and approximation.method == "cavi":
        return approximation
    settings = own_settings(approximation, "refine")
    settings = replace(settings, tolerance=min(_TOLERANCE, settings.tolerance))
    result = continued(approximation, settings, np.random.default_rng(rng), max(512, 4 * record.draws if record else 0))
    return announced(replace(result, method=f"refined {approximation.method}"))
