"""A Gaussian, a Student t and a mixture, each fitted to draws by maximum likelihood."""

import numpy as np
from scipy import special

from vbdecide.core.types import Array
from vbdecide.distributions.densities import Gaussian, Mixture, MultivariateT

_T_STEPS, _MIXTURE_STEPS = 5, 25
_MIXTURE_ROWS = 2048


def fit_gaussian(rows: Array, weights: Array) -> Gaussian:
    """The Gaussian with the rows' weighted mean and covariance."""
    weights = weights / weights.sum()
    centred = rows - (mean := weights @ rows)
    # The ridge keeps a component that holds few rows from collapsing.
    return Gaussian(mean, np.linalg.cholesky((centred.T * weights) @ centred + 1e-12 * np.diag(rows.var(axis=0))))


def fit_student_t(rows: Array, df: float) -> MultivariateT:
    """The EM algorithm of Kent, Tyler and Vardi (1994), which settles in a few steps."""
    weights = np.ones(len(rows))
    for _ in range(_T_STEPS):
        core = fit_gaussian(rows, weights)
        weights = 1 / (df + np.sum(core.whiten(rows) ** 2, axis=1))
    return MultivariateT(core.mean, core.scale, df)


def direction_of_skew(white: Array) -> Array:
    """The unit vector along which the squared length of whitened rows grows fastest."""
    skew = np.sum(white**2, axis=1) @ white
    return np.asarray(skew / (np.linalg.norm(skew) + 1e-300))


def fit_mixture(rows: Array) -> Mixture:
    """Two Gaussians by EM, from a split across the direction of greatest skew."""
    rows = rows[:: 1 + len(rows) // _MIXTURE_ROWS]
    white = fit_gaussian(rows, np.ones(len(rows))).whiten(rows)
    share = special.expit(2 * white @ direction_of_skew(white))
    for _ in range(_MIXTURE_STEPS):
        parts = fit_gaussian(rows, share), fit_gaussian(rows, 1 - share)
        odds = special.logit(share.mean()) + parts[0].log_prob(rows) - parts[1].log_prob(rows)
        share = special.expit(odds).clip(1e-9, 1 - 1e-9)
    return Mixture(np.array([share.mean(), 1 - share.mean()]), parts)
