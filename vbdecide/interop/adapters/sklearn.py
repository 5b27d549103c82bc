"""The variational posterior of scikit-learn's ``BayesianGaussianMixture``."""

from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np

from vbdecide.approximators.approximation import Approximation, Convergence
from vbdecide.core.errors import InputError
from vbdecide.core.types import Array, Values
from vbdecide.interop.adapters.base import DrawnApproximation


def from_mixture(fit: Any) -> Approximation:
    """Draws ``weights`` (k), ``means`` (k, d), and ``precisions`` and ``covariances`` (k, d, d)."""
    if not hasattr(fit, "means_"):
        raise InputError("The BayesianGaussianMixture has not been fitted; call its fit method first.")
    message = "converged" if fit.converged_ else "scikit-learn reached max_iter"
    return DrawnApproximation(
        method="cavi",
        tool="sklearn",
        draw=partial(_draw, deepcopy(fit)),
        convergence=Convergence(bool(fit.converged_), message),
    )


def _draw(fit: Any, n: int, rng: np.random.Generator, stratified: bool) -> Values:
    roots = _precision_roots(fit, n, rng)
    inverse = np.linalg.inv(roots)
    noise = np.einsum("nkji,nkj->nki", inverse, rng.standard_normal((n, *fit.means_.shape)))
    return {
        "weights": _weights(fit, n, rng),
        "means": fit.means_ + noise / np.sqrt(fit.mean_precision_)[:, None],
        "precisions": roots @ roots.mT,
        "covariances": inverse.mT @ inverse,
    }


def _weights(fit: Any, n: int, rng: np.random.Generator) -> Array:
    if fit.weight_concentration_prior_type == "dirichlet_distribution":
        return rng.dirichlet(fit.weight_concentration_, n)
    taken, left = fit.weight_concentration_
    sticks = rng.beta(taken, left, (n, fit.n_components))
    weights = sticks * np.cumprod(np.hstack([np.ones((n, 1)), 1 - sticks[:, :-1]]), axis=1)
    # As in scikit-learn's weights_, what the truncation leaves over is shared out.
    return weights / weights.sum(axis=1, keepdims=True)


def _precision_roots(fit: Any, n: int, rng: np.random.Generator) -> Array:
    """Lower Cholesky factors, shape (n, k, d, d), of Wishart precisions whose mean is ``precisions_``."""
    k, d = fit.means_.shape
    freedom = np.reshape(fit.degrees_of_freedom_, (-1, 1))
    if fit.covariance_type in ("diag", "spherical"):
        scale = fit.precisions_.reshape(k, -1) / freedom
        return np.sqrt(scale * rng.chisquare(freedom, (n, *scale.shape)))[..., None] * np.eye(d)
    scale = fit.precisions_.reshape(-1, d, d) / freedom[..., None]
    # Bartlett's decomposition gives the factor itself, which stays invertible for an empty component.
    bartlett = np.tril(rng.standard_normal((n, *scale.shape)), -1)
    bartlett += np.sqrt(rng.chisquare(freedom - np.arange(d), (n, len(scale), d)))[..., None] * np.eye(d)
    return np.broadcast_to(np.linalg.cholesky(scale) @ bartlett, (n, k, d, d))
