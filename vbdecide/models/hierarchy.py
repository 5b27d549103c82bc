"""Estimates with known standard errors whose true values share a normal distribution."""

from functools import cached_property
from typing import Any

import numpy as np

from vbdecide.core.errors import InputError
from vbdecide.core.types import Array, Values
from vbdecide.distributions.densities import LOG_ROOT_TWO_PI
from vbdecide.models.base import ExactPosterior
from vbdecide.models.builtin import BuiltinModel, column, finite_array, inner
from vbdecide.models.constraints import positive, real
from vbdecide.models.priors import Flat, HalfCauchy, HalfNormal, Normal, ScalePrior, check_scale_prior
from vbdecide.models.regression.linear_gaussian import LinearGaussian, gaussian_posterior


class NormalHierarchy(BuiltinModel):
    """``y ~ N(theta, se)`` and ``theta ~ N(mu, tau)``; see :func:`normal_hierarchy`.

    The unconstrained vector is ``mu``, ``log tau``, then ``theta`` if centred and ``(theta - mu) / tau`` if not.
    """

    def __init__(
        self, y: Array, se: Array, mu_prior: Normal | Flat, tau_prior: ScalePrior, centered: bool, labels: Any
    ) -> None:
        coords = None if labels is None else {"theta": list(labels)}
        super().__init__({"mu": real(), "tau": positive(), "theta": real(len(y))}, coords)
        self.y, self.se, self.tau_prior, self.centered = y, se, tau_prior, centered
        self.precision = se**-2.0
        _, self.mu_mean, scale = mu_prior.as_student()
        self.mu_precision = scale**-2
        self._mu_constant = -np.log(scale) - LOG_ROOT_TWO_PI if self.mu_precision else 0.0
        self._data_constant = -np.log(se).sum() - len(y) * LOG_ROOT_TWO_PI
        self.log_constant = self._mu_constant + self._data_constant - len(y) * LOG_ROOT_TWO_PI
        spread = max(np.var(y) - np.mean(se**2), np.min(se) ** 2 / 4)
        weights = 1 / (se**2 + spread)
        mu = (weights @ y + self.mu_precision * self.mu_mean) / (weights.sum() + self.mu_precision)
        log_scales = np.array([[0, np.log(spread) / 2]])
        self._start = self._assemble(np.array([[mu]]), (spread * weights * (y - mu))[None], log_scales)[0]

    def _assemble(self, mu: Array, effects: Array, log_scales: Array) -> Array:
        log_tau = log_scales[:, 1:]
        return np.hstack([mu, log_tau, mu + effects if self.centered else effects * np.exp(-log_tau)])

    def parameters(self, z: Array) -> dict[str, Array]:
        values = super().parameters(z)
        if not self.centered:
            values["theta"] = z[:, :1] + values["tau"][:, None] * z[:, 2:]
        return values

    def unconstrain(self, values: Values) -> Array:
        z = super().unconstrain(values)
        if not self.centered:
            z[:, 2:] = (z[:, 2:] - z[:, :1]) * np.exp(-z[:, 1:2])
        return z

    def log_jacobian(self, z: Array) -> Array:
        return z[:, 1] * (1 if self.centered else 1 + len(self.y))

    def _evaluate(self, points: Array, grad: Array | None) -> Any:
        mu, log_tau, own = points[0], points[1], points[2:]
        tau = np.exp(log_tau)
        theta, standard = (own, (own - mu) / tau) if self.centered else (mu + tau * own, own)
        residual = column(self.y, points) - theta
        pull = residual * column(self.precision, points)
        value, slope = self.tau_prior.of_log(log_tau)
        mu_pull, squares = (self.mu_mean - mu) * self.mu_precision, inner(standard, standard)
        value = value + self.log_constant - 0.5 * (inner(residual, pull) + squares + mu_pull * (self.mu_mean - mu))
        if grad is not None and self.centered:
            grad[0] = mu_pull + np.add.reduce(standard) / tau
            grad[1] = slope + squares - len(own)
            grad[2:] = pull - standard / tau
        elif grad is not None:
            grad[0] = mu_pull + np.add.reduce(pull)
            grad[1] = slope + tau * inner(pull, own)
            grad[2:] = tau * pull - own
        return value - len(own) * log_tau if self.centered else value

    def log_prior(self, z: Array) -> Array:
        misfit = (self.parameters(z)["theta"] - self.y) ** 2 @ self.precision
        return self.logp(z) - self._data_constant + misfit / 2

    @cached_property
    def _exact(self) -> ExactPosterior | None:
        system = LinearGaussian(
            prior=np.sqrt(self.mu_precision) * np.array([[1, self.mu_mean]]),
            within=np.empty((0, 2)),
            means=np.column_stack([np.ones(len(self.y)), self.y]),
            counts=self.precision,
            n_rows=0,
            constant=self._mu_constant + self._data_constant,
            start=np.array([0, self._start[1]]),
        )
        return gaussian_posterior(self, system, [None, self.tau_prior], self._assemble)

    def exact_posterior(self) -> ExactPosterior | None:
        return self._exact


def normal_hierarchy(
    y: Any,
    se: Any,
    *,
    mu_prior: Normal | Flat | None = None,
    tau_prior: ScalePrior | None = None,
    centered: bool = False,
    labels: Any = None,
) -> NormalHierarchy:
    """Partial pooling of estimates: ``y ~ N(theta, se)`` and ``theta ~ N(mu, tau)``.

    Parameters
    ----------
    y, se
        The estimates, and their standard errors (one each, or one for all).
    mu_prior, tau_prior
        With s the root of the variance of ``y`` plus the mean of ``se ** 2``, the defaults are
        ``Normal(mean(y), 2.5 s)`` and ``HalfNormal(2.5 s)``.
    centered
        Whether fits and samplers work on ``theta`` or on ``(theta - mu) / tau``. The posterior and
        its variables, ``mu``, ``tau`` and ``theta``, are the same.
    labels
        A name for each element of ``theta``.

    Returns
    -------
    NormalHierarchy
        A model with an exact posterior and exact coordinate ascent.
    """
    estimates, errors = finite_array("y", y), finite_array("se", se)
    if estimates.ndim != 1 or errors.shape not in ((), estimates.shape):
        raise InputError(f"y has shape {estimates.shape} and se {errors.shape}; pass two vectors of one length.")
    if errors.min() <= 0:
        raise InputError(f"se holds {errors.min():g}; every standard error must be above 0.")
    if labels is not None and not len(labels) == len(set(labels)) == len(estimates):
        raise InputError(f"labels must hold {len(estimates)} distinct names, one for each estimate.")
    scale = 2.5 * float(np.sqrt(np.var(estimates) + np.mean(errors**2)))
    defaulted = mu_prior is None or tau_prior is None
    mu_prior = Normal(float(estimates.mean()), scale) if mu_prior is None else mu_prior
    if not isinstance(mu_prior, Normal | Flat):
        raise InputError(f"mu_prior is {mu_prior!r}; use Normal or Flat from vb.models.priors.")
    tau_prior = check_scale_prior("tau", HalfNormal(scale) if tau_prior is None else tau_prior)
    model = NormalHierarchy(estimates, errors * np.ones(len(estimates)), mu_prior, tau_prior, centered, labels)
    model.prior_uses_data = defaulted
    return model


def eight_schools(centered: bool = False) -> NormalHierarchy:
    """Coaching effects in eight schools (Rubin 1981), with ``mu ~ N(0, 5)`` and ``tau ~ half-Cauchy(5)``.

    Parameters
    ----------
    centered
        As in :func:`normal_hierarchy`.

    Returns
    -------
    NormalHierarchy
        The model of ``mu``, ``tau`` and the eight effects ``theta``.
    """
    effects, errors = [28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]
    return normal_hierarchy(effects, errors, mu_prior=Normal(0, 5), tau_prior=HalfCauchy(5), centered=centered)
