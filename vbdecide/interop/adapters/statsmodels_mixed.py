"""statsmodels' Bayesian mixed GLMs and their fits."""

from typing import Any

import numpy as np
from scipy import sparse, special

from vbdecide.approximators.approximation import Approximation, Convergence, DensityApproximation
from vbdecide.core.errors import InputError
from vbdecide.core.types import Array, Values
from vbdecide.interop.adapters.base import ForeignModel, Shapes, is_a, unflatten
from vbdecide.interop.adapters.distributions import gaussian
from vbdecide.interop.adapters.noncentred import Rescaled, RescaledDensity
from vbdecide.numerics.chunked import log_densities, log_densities_and_gradients

# Each draw takes a number for each row of data.
_BATCH = 256
# Up to this many entries, a dense product costs less than the call to a sparse one.
_MOST_DENSE_ENTRIES = 50_000


class MixedModel(ForeignModel):
    """The density of a ``BayesMixedGLM``, for batches; its vector is in statsmodels' order.

    Each fixed effect is a variable. ``log_sd`` holds the variance parameters, ``sd`` their
    exponentials, and ``vc`` the random effects, all labelled with statsmodels' names.
    """

    def __init__(self, model: Any) -> None:
        fixed = [str(name) for name in model.fep_names]
        if len({*fixed, "log_sd", "sd", "vc"}) < model.k_fep + 3:
            raise InputError("Fixed effects need distinct names other than log_sd, sd and vc; rename the column.")
        self._layout: Shapes = dict.fromkeys(fixed, ()) | {"log_sd": (model.k_vcp,), "vc": (model.k_vc,)}
        dim = model.k_fep + model.k_vcp + model.k_vc
        super().__init__(dim, self._layout, {**self._layout, "sd": (model.k_vcp,)}, "sd")
        labels = {"log_sd": model.vcp_names, "sd": model.vcp_names, "vc": model.vc_names}
        self.coords = {key: names for key, names in labels.items() if names and len(set(names)) == len(names)}
        self._binomial = is_a(model, "statsmodels", "BinomialBayesMixedGLM")
        self._y = np.asarray(model.endog, float)
        self._constant = 0.0 if self._binomial else -special.gammaln(self._y + 1).sum()
        blocks = np.asarray(model.exog, float), (len(self._y), model.k_vcp), model.exog_vc
        design = sparse.hstack([sparse.csr_array(block) for block in blocks], format="csr")
        self._design = design.toarray() if len(self._y) * dim <= _MOST_DENSE_ENTRIES else design
        self._transposed = self._design.T
        self._prior_sd = np.repeat([model.fe_p, model.vcp_p], [model.k_fep, model.k_vcp])
        self._effects = slice(len(self._prior_sd), None)
        self.log_sd_at = model.k_fep + np.asarray(model.ident)

    def _evaluate(self, z: Array) -> tuple[Array, Array, Array, Array]:
        """The log density, the linear predictor, each coordinate's prior sd, and the coordinates in those units."""
        predictor, log_sd, sd = self._design @ z.T, z[:, self.log_sd_at], np.empty(z.shape)
        sd[:, : self._effects.start], sd[:, self._effects] = self._prior_sd, np.exp(log_sd)
        standard = z / sd
        cumulant = np.logaddexp(0, predictor) if self._binomial else np.exp(predictor)
        prior = -0.5 * np.vecdot(standard, standard) - log_sd.sum(axis=1)
        density = self._y @ predictor - cumulant.sum(axis=0) + self._constant + prior
        return np.fmax(density, -np.inf), predictor, sd, standard

    @np.errstate(all="ignore")
    def logp(self, z: Array) -> Array:
        return log_densities(self, z, _BATCH) if len(z) > _BATCH else self._evaluate(z)[0]

    @np.errstate(all="ignore")
    def logp_and_grad(self, z: Array) -> tuple[Array, Array]:
        if len(z) > _BATCH:
            return log_densities_and_gradients(self, z, _BATCH)
        density, predictor, sd, standard = self._evaluate(z)
        residuals = self._y[:, None] - (special.expit(predictor) if self._binomial else np.exp(predictor))
        grad = self._transposed @ residuals - (standard / sd).T
        np.add.at(grad, self.log_sd_at, standard[:, self._effects].T ** 2 - 1)
        return density, grad.T

    def constrain(self, z: Array) -> dict[str, Array]:
        values = unflatten(z, self._layout)
        return values | {"sd": np.exp(values["log_sd"])}

    def unconstrain(self, values: Values) -> Array:
        return np.column_stack(list(self.parameter_values(values).values()))


def from_mixed_model(model: Any) -> Rescaled:
    """The posterior of a ``BayesMixedGLM``, in coordinates that samplers cross easily."""
    design = sparse.csr_array(model.exog_vc)
    information = (design * design).sum(axis=0) * model.family.variance(np.mean(model.endog, keepdims=True))
    centred = MixedModel(model)
    return Rescaled(centred, centred.log_sd_at, information)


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
