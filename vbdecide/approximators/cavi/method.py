"""Coordinate ascent: each factor in turn is set to its optimum, exactly where a model is conjugate."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from scipy import linalg, special

from vbdecide.approximators.approximation import Convergence, DensityApproximation, Method
from vbdecide.approximators.cavi.factors import GaussianWithScale, MixtureFactors, ScaleFactor
from vbdecide.approximators.cavi.free_form import MOST_COORDINATES, free_form_ascent
from vbdecide.approximators.cavi.hierarchy import hierarchy_sweeps
from vbdecide.approximators.variational.method import Variational
from vbdecide.core.errors import InputError, check_positive
from vbdecide.core.runtime import progress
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
_PILOT_TOLERANCE = 0.05


@dataclass(frozen=True)
class CoordinateAscent(Method):
    """Mean-field factors of any shape, each set in turn to exp E[log p] over the others.

    The conjugate built-in models have exact updates. Any other model of up to 50 unconstrained coordinates gets
    one factor for each coordinate, tabulated on an adaptive grid. See Blei, Kucukelbir and McAuliffe (2017).

    Parameters
    ----------
    free_form
        Use the grid even where exact updates exist.
    start
        For the grid, as in :class:`Variational`: the ascent begins at the mean-field Gaussian nearest to this.
    tolerance
        For the grid, the Monte Carlo error to allow in each centre (in posterior sds) and log width.
    """

    free_form: bool = False
    start: Any = None
    tolerance: float = 0.01

    def __post_init__(self) -> None:
        check_positive("tolerance", self.tolerance)

    def run(self, model: BaseModel, rng: np.random.Generator) -> DensityApproximation:
        density: Density
        runs = [] if self.free_form else _exact_sweeps(model, rng)
        if runs:
            density, record = max(map(_climb, runs), key=lambda result: result[1].trace[-1])
        elif model.dim > MOST_COORDINATES:
            raise InputError(
                f"Coordinate ascent on a grid is limited to {MOST_COORDINATES} parameters, but the model has "
                f"{model.dim}; use 'meanfield'."
            )
        else:
            pilot = Variational(start=self.start, tolerance=_PILOT_TOLERANCE).run(model, rng)
            density, record = free_form_ascent(model, pilot.density.as_gaussian(), self.tolerance, rng)
        return DensityApproximation(method="cavi", model=model, density=density, convergence=record, settings=self)


def _exact_sweeps(model: BaseModel, rng: np.random.Generator) -> list[Sweeps]:
    """The runs of exact updates, of which the best is kept; none if the model is not conjugate."""
    if isinstance(model, BayesianMixture):
        return [islice(_mixture_sweeps(model, rng), _MOST_SWEEPS) for _ in range(_MIXTURE_STARTS)]
    if isinstance(model, NormalHierarchy):
        return [islice(hierarchy_sweeps(model), _MOST_HIERARCHY_ROUNDS)]
    exact: Any = model.exact_posterior() if isinstance(model, GaussianTarget | ConjugateRegression) else None
    if exact is None:
        return []
    sweeps: Any = _gaussian_sweeps if isinstance(exact.density, Gaussian) else _regression_sweeps
    return [islice(sweeps(exact.density, exact.log_evidence), _MOST_SWEEPS)]


def _climb(sweeps: Sweeps) -> tuple[Density, Convergence]:
    first, best = next(sweeps)
    trace, converged, message = [first], False, "The ELBO was still rising at the last sweep; try 'meanfield'."
    with progress("Coordinate ascent", unit="sweep") as bar:
        for elbo, density in sweeps:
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
