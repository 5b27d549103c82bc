"""Posteriors that are given outright: a Gaussian, or a mixture of Gaussians."""

from typing import Any

import numpy as np

from vbdecide.core.errors import InputError
from vbdecide.core.types import Array
from vbdecide.distributions.densities import LOG_ROOT_TWO_PI, Gaussian, Mixture
from vbdecide.models.base import ExactPosterior
from vbdecide.models.builtin import BuiltinModel, column, covariance_factor, finite_array, inner
from vbdecide.models.constraints import real


class GaussianTarget(BuiltinModel):
    """A normalised Gaussian density of the vector ``theta``."""

    def __init__(self, density: Gaussian) -> None:
        super().__init__({"theta": real(density.dim)})
        self.density = density
        self._whitener = density.inverse_scale
        self._constant = -density.log_det - self.dim * LOG_ROOT_TWO_PI
        self._start = density.mean

    def _evaluate(self, points: Array, grad: Array | None) -> Any:
        white = self._whitener.dot(points - column(self.density.mean, points))
        if grad is not None:
            grad -= self._whitener.T.dot(white)
        return self._constant - 0.5 * inner(white, white)

    def hessian(self, z: Array) -> Array:
        return -self._whitener.T @ self._whitener

    def exact_posterior(self) -> ExactPosterior:
        return ExactPosterior(self.density, 0.0, "a Gaussian")

    def log_prior(self, z: Array) -> Array:
        return self.logp(z)


class MixtureTarget(BuiltinModel):
    """A normalised mixture of Gaussian densities of the vector ``theta``."""

    def __init__(self, weights: Array, components: list[Gaussian]) -> None:
        super().__init__({"theta": real(components[0].dim)})
        self.density = Mixture(weights, tuple(components))
        self._components = [GaussianTarget(component) for component in components]
        self._log_weights = np.log(weights)
        self._start = components[int(np.argmax(weights))].mean

    def _evaluate(self, points: Array, grad: Array | None) -> Any:
        grads = [None if grad is None else np.zeros(points.shape) for _ in self._components]
        terms = np.array([c._evaluate(points, g) for c, g in zip(self._components, grads, strict=True)])
        terms += column(self._log_weights, points)
        total = np.logaddexp.reduce(terms)
        if grad is not None:
            for share, own in zip(np.exp(terms - total), grads, strict=True):
                grad += share * own
        return total

    def exact_posterior(self) -> ExactPosterior:
        return ExactPosterior(self.density, 0.0, "a mixture of Gaussians")

    def log_prior(self, z: Array) -> Array:
        return self.logp(z)


def gaussian(mean: Any, cov: Any) -> GaussianTarget:
    """A Gaussian posterior of the vector ``theta``.

    Parameters
    ----------
    mean
        A vector, or one number.
    cov
        The covariance matrix, a vector of variances, or one variance for every element.

    Returns
    -------
    GaussianTarget
        A model with an exact posterior and a log evidence of 0.
    """
    centre = np.atleast_1d(finite_array("mean", mean))
    if centre.ndim != 1:
        raise InputError(f"mean has shape {centre.shape}; pass a vector.")
    return GaussianTarget(Gaussian(centre, covariance_factor("cov", cov, len(centre))))


def gaussian_mixture(weights: Any, means: Any, covs: Any) -> MixtureTarget:
    """A posterior of the vector ``theta`` that is a mixture of Gaussians.

    Parameters
    ----------
    weights
        One positive number for each component. They are scaled to add up to one.
    means
        One vector for each component, or one number for each in one dimension.
    covs
        One covariance for each component, in any form that :func:`gaussian` takes, or one variance for all.

    Returns
    -------
    MixtureTarget
        A model with an exact posterior and a log evidence of 0.
    """
    shares = np.atleast_1d(finite_array("weights", weights))
    if shares.ndim != 1 or shares.min() <= 0:
        raise InputError("weights must be a list of numbers above 0, one for each component.")
    centres = np.atleast_1d(finite_array("means", means))
    spreads = list(covs) if np.iterable(covs) else [covs] * len(shares)
    if not len(shares) == len(centres) == len(spreads) or centres.ndim > 2:
        raise InputError(
            f"Got {len(shares)} weights, means of shape {centres.shape} and {len(spreads)} covs; "
            "pass one weight, one mean vector and one covariance for each component."
        )
    components = [
        Gaussian(centre, covariance_factor(f"covs[{k}]", spread, len(centre)))
        for k, (centre, spread) in enumerate(zip(centres.reshape(len(shares), -1), spreads, strict=True))
    ]
    return MixtureTarget(shares / shares.sum(), components)
