"""Coordinate ascent for the normal hierarchy, in the model's own parameterisation.

There is one factor each for ``mu``, ``tau`` and every group. The means of the Gaussian factors are
one block, solved together, so that the ascent does not crawl along their ridge.
"""

from collections.abc import Iterator

import numpy as np

from vbdecide.approximators.cavi.factors import GaussianWithScale, ScaleFactor
from vbdecide.core.errors import FitError
from vbdecide.core.types import Array
from vbdecide.distributions.densities import LOG_ROOT_TWO_PI, Gaussian
from vbdecide.models.hierarchy import NormalHierarchy

# The ELBO, the factors, and the logs of the moments of tau that the next sweep needs.
Sweep = tuple[float, GaussianWithScale, Array]


def hierarchy_sweeps(model: NormalHierarchy) -> Iterator[tuple[float, GaussianWithScale]]:
    """The ELBO and factors after each round: two sweeps, then a leap along their path if that is better still."""
    sweep = _centred_sweep if model.centered else _standardised_sweep
    log_tau = model.initial_point()[1]
    best = sweep(model, np.array([log_tau] if model.centered else [log_tau, log_tau - 3]))
    while True:
        yield best[:2]
        start, middle = best[2], sweep(model, best[2])[2]
        best = sweep(model, middle)
        move, turn = middle - start, best[2] - 2 * middle + start
        # Varadhan and Roland's squared extrapolation, shortened until it helps.
        length = min(np.linalg.norm(move) / (np.linalg.norm(turn) + 1e-300), 1 / (np.abs(move).max() + 1e-300))
        while length > 2:
            try:
                leap = sweep(model, sweep(model, start + 2 * length * move + length**2 * turn)[2])
            except FitError:
                break
            if leap[0] > best[0]:
                best = leap
                break
            length /= 4


def _mu_mean(model: NormalHierarchy, weights: Array) -> float:
    return float((weights @ model.y + model.mu_precision * model.mu_mean) / (weights.sum() + model.mu_precision))


def _finish(
    model: NormalHierarchy, mean: Array, variance: Array, misfit: float, scale: ScaleFactor
) -> tuple[float, GaussianWithScale]:
    """``misfit`` holds the expected squares that neither the prior of ``mu`` nor the factor of ``tau`` does."""
    misfit += model.mu_precision * ((mean[0] - model.mu_mean) ** 2 + variance[0])
    entropy = np.log(variance).sum() / 2 + len(mean) * (0.5 + LOG_ROOT_TWO_PI)
    elbo = model.log_constant - misfit / 2 + entropy + scale.grid.log_total
    return float(elbo), GaussianWithScale(Gaussian(mean, np.sqrt(variance)), scale, 1)


def _centred_sweep(model: NormalHierarchy, moments: Array) -> Sweep:
    pooling, groups = np.exp(-2 * moments[0]), len(model.y)
    variance = 1 / np.r_[model.mu_precision + groups * pooling, model.precision + pooling]
    mu = _mu_mean(model, model.precision * pooling * variance[1:])
    effects = model.precision * variance[1:] * (model.y - mu)
    squares = effects @ effects + variance[1:].sum() + groups * variance[0]
    scale = ScaleFactor(model.tau_prior, moments[0], count=groups, squares=squares)
    misfit = model.precision @ ((model.y - mu - effects) ** 2 + variance[1:])
    after = np.array([-np.log(scale.expectation(lambda s: s**-2)) / 2])
    return *_finish(model, np.r_[mu, mu + effects], variance, misfit, scale), after


def _standardised_sweep(model: NormalHierarchy, moments: Array) -> Sweep:
    tau, tau_sd = np.exp(moments)
    variance = 1 / np.r_[model.mu_precision + model.precision.sum(), 1 + model.precision * (tau**2 + tau_sd**2)]
    mu = _mu_mean(model, model.precision * (1 + model.precision * tau_sd**2) * variance[1:])
    residual = model.y - mu
    standard = tau * model.precision * variance[1:] * residual
    precision = model.precision @ (standard**2 + variance[1:])
    centre = model.precision @ (standard * residual) / precision
    scale = ScaleFactor(model.tau_prior, moments[0], precision=precision, centre=centre)
    misfit = model.precision @ ((residual - centre * standard) ** 2 + centre**2 * variance[1:] + variance[0])
    misfit += standard @ standard + variance[1:].sum()
    mean = scale.expectation(lambda s: s)
    after = np.log([mean, np.sqrt(scale.expectation(lambda s: (s - mean) ** 2))])
    return *_finish(model, np.r_[mu, standard], variance, misfit, scale), after
