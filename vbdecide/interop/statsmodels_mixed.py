"""statsmodels' Bayesian mixed GLMs and their fits."""

from typing import Any

import numpy as np
from scipy import sparse, special

from vbdecide.approximators.approximation import Approximation, Convergence, DensityApproximation
from vbdecide.core.errors import InputError
from vbdecide.core.types import Array, Values
from vbdecide.interop.distributions import gaussian
from vbdecide.interop.foreign import is_a
from vbdecide.interop.funnel import Rescaled, RescaledDensity
from vbdecide.models.constraints import real
from vbdecide.models.model import Model


class MixedModel(Model):
    """The density of a ``BayesMixedGLM``, for batches; its vector is in statsmodels' order.

    Each fixed effect is a variable. ``log_sd`` holds the variance parameters, ``sd`` their
    exponentials, and ``vc`` the random effects, all labelled with statsmodels' names.
    """

    def __init__(self, model: Any) -> None:
        self._fixed = [str(name) for name in model.fep_names]
        if len({*self._fixed, "log_sd", "sd", "vc"}) < model.k_fep + 3:
            raise InputError("Fixed effects need distinct names other than log_sd, sd and vc; rename the column.")
        self._binomial = is_a(model, "statsmodels", "BinomialBayesMixedGLM")
        self._y, self._x = np.asarray(model.endog, float), np.asarray(model.exog, float)
        self._z, self._ident = sparse.csr_array(model.exog_vc), np.asarray(model.ident)
        self._members = sparse.csr_array(np.eye(model.k_vcp)[self._ident])
        self._fixed_sd, self._log_sd_sd = model.fe_p, model.vcp_p
        self._constant = 0.0 if self._binomial else -special.gammaln(self._y + 1).sum()
        labels = {"log_sd": model.vcp_names, "sd": model.vcp_names, "vc": model.vc_names}
        super().__init__(
            self._density,
            dict.fromkeys(self._fixed, real()) | {"log_sd": real(model.k_vcp), "vc": real(model.k_vc)},
            grad=self._gradient,
            vectorized=True,
            derived=lambda values: {"sd": np.exp(values["log_sd"])},
            coords={key: names for key, names in labels.items() if names and len(set(names)) == len(names)},
        )

    def _parts(self, values: Values) -> tuple[Array, Array, Array]:
        """The fixed effects, the linear predictor, and the random effects in units of their sds."""
        fixed = np.reshape([values[name] for name in self._fixed], (-1, len(values["vc"]))).T
        predictor = fixed @ self._x.T + (self._z @ values["vc"].T).T
        return fixed, predictor, values["vc"] * np.exp(-values["log_sd"][:, self._ident])

    def _density(self, values: Values) -> Array:
        fixed, predictor, standard = self._parts(values)
        cumulant = np.logaddexp(0, predictor) if self._binomial else np.exp(predictor)
        scaled = np.hstack([standard, fixed / self._fixed_sd, values["log_sd"] / self._log_sd_sd])
        prior = -0.5 * np.sum(scaled**2, axis=1) - values["log_sd"][:, self._ident].sum(axis=1)
        return predictor @ self._y - cumulant.sum(axis=1) + self._constant + prior

    def _gradient(self, values: Values) -> Values:
        fixed, predictor, standard = self._parts(values)
        residuals = self._y - (special.expit(predictor) if self._binomial else np.exp(predictor))
        return dict(zip(self._fixed, (residuals @ self._x - fixed / self._fixed_sd**2).T, strict=True)) | {
            "log_sd": (standard**2 - 1) @ self._members - values["log_sd"] / self._log_sd_sd**2,
            "vc": residuals @ self._z - standard * np.exp(-values["log_sd"][:, self._ident]),
        }


def from_mixed_model(model: Any) -> Rescaled:
    """The posterior of a ``BayesMixedGLM``, in coordinates that samplers cross easily."""
    design = sparse.csr_array(model.exog_vc)
    information = (design * design).sum(axis=0) * model.family.variance(np.mean(model.endog, keepdims=True))
    return Rescaled(MixedModel(model), model.k_fep + np.asarray(model.ident), information)


def from_mixed_results(results: Any) -> Approximation:
    """The normal that ``fit_vb`` (whose covariance is a vector of variances) or ``fit_map`` found."""
    cov, outcome = np.asarray(results.cov_params()), results.optim_retvals
    model = from_mixed_model(results.model)
    # fit_map's covariance comes from the optimiser's updates, which leave it not quite symmetric.
    return DensityApproximation(
        method="meanfield" if cov.ndim == 1 else "laplace",
        model=model,
        density=RescaledDensity(gaussian(np.asarray(results.params), (cov + cov.T) / 2), model),
        convergence=None if outcome is None else Convergence(bool(outcome.success), str(outcome.message)),
    )
