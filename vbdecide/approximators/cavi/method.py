"""Exact coordinate ascent: each factor in turn is set to its optimum, so the ELBO never falls."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
from scipy import linalg, special

from vbdecide.approximators.approximation import Convergence, DensityApproximation, Method
from vbdecide.approximators.cavi.factors import GaussianWithScale, MixtureFactors, ScaleFactor
from vbdecide.approximators.cavi.hierarchy import hierarchy_sweeps
from vbdecide.core.errors import InputError
from vbdecide.core.runtime import progress
from vbdecide.core.types import Seed
from vbdecide.distributions.densities import LOG_ROOT_TWO_PI, Density, Gaussian
from vbdecide.models.base import BaseModel
from vbdecide.models.hierarchy import NormalHierarchy
from vbdecide.models.mixtures.clustering import BayesianMixture
from vbdecide.models.mixtures.gaussians import GaussianTarget
from vbdecide.models.priors import InverseGammaVariance
from vbdecide.models.regression.conjugate import ConjugateRegression, NormalInverseGamma

Sweeps = Iterator[tuple[float, Density]]

_MOST_SWEEPS = 5000
_MOST_HIERARCHY_ROUNDS = 300
_SINGLE_SWEEPS = 100
_MIXTURE_STARTS = 4
_GAIN = 1e-9


@dataclass(frozen=True)
class CoordinateAscent(Method):
    """Exact mean-field updates, for the built-in models that have them; see :func:`coordinate_ascent`."""

    def run(self, model: BaseModel, rng: np.random.Generator) -> DensityApproximation:
        return replace(coordinate_ascent(model, rng=rng), settings=self)


def coordinate_ascent(model: BaseModel, *, rng: Seed = None) -> DensityApproximation:
    """The mean-field optimum of a built-in model that has exact updates.

    The factors are: each coordinate of a Gaussian target, or of a regression with known noise; the
    coefficients together and the noise of any other conjugate regression; ``mu``, ``tau`` and each group
    of a normal hierarchy; and the weights, each component and each assignment of a mixture model. Only
    the mixture model uses ``rng``, for several starts, and its ELBO also covers the assignments.
    """
    generator, most = np.random.default_rng(rng), _MOST_SWEEPS
    exact: Any = model.exact_posterior() if isinstance(model, GaussianTarget | ConjugateRegression) else None
    runs: list[Sweeps]
    if isinstance(model, BayesianMixture):
        runs = [_mixture_sweeps(model, generator) for _ in range(_MIXTURE_STARTS)]
    elif isinstance(model, NormalHierarchy):
        runs, most = [hierarchy_sweeps(model)], _MOST_HIERARCHY_ROUNDS
    elif exact is not None:
        sweeps: Any = _gaussian_sweeps if isinstance(exact.density, Gaussian) else _regression_sweeps
        runs = [sweeps(exact.density, exact.log_evidence)]
    else:
        raise InputError(
            "Exact coordinate ascent exists only for gaussian, linear_regression, normal_hierarchy, eight_schools "
            "and bayesian_mixture; use 'meanfield' for this model."
        )
    density, record = max((_climb(run, most) for run in runs), key=lambda result: result[1].trace[-1])
    return DensityApproximation(method="cavi", model=model, density=density, convergence=record)


def _climb(sweeps: Sweeps, most: int) -> tuple[Density, Convergence]:
    first, best = next(sweeps)
    trace, converged, message = [first], False, f"The ELBO was still rising after {most} sweeps; try 'meanfield'."
    with progress("Coordinate ascent", unit="sweep") as bar:
        for elbo, density in islice(sweeps, most):
            bar.update()
            gain, rounding = elbo - trace[-1], 1e-13 * abs(elbo)
            if gain >= 0:
                trace.append(elbo)
                best = density
            if not gain > _GAIN + rounding:
                converged = gain > -1e3 * (_GAIN + rounding)
                message = "The ELBO stopped rising." if converged else "A sweep lost accuracy; rescale the data."
                break
    return best, Convergence(bool(converged), message, len(trace), tuple(trace))


def _gaussian_sweeps(target: Gaussian, log_evidence: float) -> Sweeps:
    """Sweeps from zero, which close the gap at the rate of the squared correlations, then all means at once."""
    whitener = target.inverse_scale
    precision = whitener.T @ whitener
    sd, upper = np.diag(precision) ** -0.5, np.triu(precision, 1)
    optimum = float(log_evidence + np.log(sd).sum() - target.log_det)
    error, before = -target.mean, np.inf
    for _ in range(_SINGLE_SWEEPS):
        error = linalg.solve_triangular(precision, -upper @ error, lower=True)
        shortfall = float(np.sum((whitener @ error) ** 2)) / 2
        if before - shortfall < 1e-6 * (1 + abs(optimum) + shortfall):
            break
        yield optimum - shortfall, Gaussian(target.mean + error, sd)
        before = shortfall
    while True:
        yield optimum, Gaussian(target.mean, sd)


def _regression_sweeps(exact: NormalInverseGamma, log_evidence: float) -> Sweeps:
    p, shape, scale = exact.unit.dim, exact.noise.shape, exact.noise.scale
    own_shape, variance = shape + p / 2, scale / shape
    # The coefficients' factor is the exact unit Gaussian widened by `variance`, the reciprocal of E[1 / sigma^2].
    # Its fixed point is scale / shape, so the first sweep lands on the optimum and the second confirms it.
    while True:
        own_scale = scale + p * variance / 2
        normalisers = special.gammaln(own_shape) - special.gammaln(shape) + shape * np.log(scale)
        elbo = log_evidence + normalisers - own_shape * np.log(own_scale) + p / 2 * (1 + np.log(variance))
        noise = ScaleFactor(InverseGammaVariance(own_shape, own_scale), np.log(variance) / 2)
        yield float(elbo), GaussianWithScale(Gaussian(exact.unit.mean, np.sqrt(variance) * exact.unit.scale), noise, p)
        variance = own_scale / own_shape


def _mixture_sweeps(model: BayesianMixture, rng: np.random.Generator) -> Sweeps:
    shares = model.rough_shares(rng)
    constant = -model.prior.log_normaliser - model.data.size * LOG_ROOT_TWO_PI
    while True:
        factors = model.prior.updated(model.data, shares)
        # With the parameters' factors at their optimum, the ELBO is a ratio of normalisers plus an entropy.
        yield float(factors.log_normaliser + constant + special.entr(shares).sum()), MixtureFactors(model, factors)
        shares = special.softmax(factors.expected_log_joint(model.data), axis=0)
