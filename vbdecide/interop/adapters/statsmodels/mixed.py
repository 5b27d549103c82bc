"""statsmodels' Bayesian mixed GLMs and their fits."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from vbdecide.approximators.approximation import Approximation, Convergence, DensityApproximation
from vbdecide.core.errors import InputError
from vbdecide.core.types import Array, Values
from vbdecide.distributions.densities import Density
from vbdecide.interop.adapters.base import is_a
from vbdecide.interop.adapters.scipy import gaussian
from vbdecide.models.builtin import CACHE_CELLS, BuiltinModel, column, inner
from vbdecide.models.constraints import real
from vbdecide.models.regression.families.discrete import Binomial, Poisson
from vbdecide.models.regression.rows import Rows

# Up to this many entries, a dense product costs less than the call to a sparse one.
_MOST_DENSE_ENTRIES = 50_000


class MixedGLM(BuiltinModel):
    """The posterior of a ``BayesMixedGLM``: a response family of ``vb.models.glm`` on statsmodels' sparse design.

    Each fixed effect is a variable. ``log_sd`` holds the variance parameters, ``sd`` their exponentials, and
    ``vc`` the random effects. The vector is in statsmodels' order, but each random effect is divided by roughly
    its conditional posterior sd, (1 / sd^2 + information)^(-1/2). That is the non-centred form where its group
    has little data and the centred form where it has much, so neither has a funnel.
    """

    def __init__(self, model: Any) -> None:
        fixed = [str(name) for name in model.fep_names]
        if len({*fixed, "log_sd", "sd", "vc"}) < model.k_fep + 3:
            raise InputError("Fixed effects need distinct names other than log_sd, sd and vc; rename the column.")
        labels = {"log_sd": model.vcp_names, "sd": model.vcp_names, "vc": model.vc_names}
        super().__init__(
            dict.fromkeys(fixed, real()) | {"log_sd": real(model.k_vcp), "vc": real(model.k_vc)},
            {key: names for key, names in labels.items() if names and len(set(names)) == len(names)},
        )
        self.original = model
        self._family = Binomial() if is_a(model, "statsmodels", "BinomialBayesMixedGLM") else Poisson()
        self._rows = rows = Rows(np.asarray(model.exog, float), np.asarray(model.endog, float))
        self._constant = self._family.summarise(rows)
        random = sparse.csr_array(model.exog_vc)
        design = sparse.hstack([sparse.csr_array(rows.x), sparse.csr_array((len(rows), model.k_vcp)), random], "csr")
        self._design = design.toarray() if len(rows) * self.dim <= _MOST_DENSE_ENTRIES else design
        self._transposed = self._design.T
        self._prior_sd = np.repeat([model.fe_p, model.vcp_p], [model.k_fep, model.k_vcp])
        self._effects, self._log_sd_at = self.slices["vc"], model.k_fep + np.asarray(model.ident)
        information = (random * random).sum(axis=0) * model.family.variance(rows.y.mean(keepdims=True))
        self._log_information = np.log(np.maximum(information, 1e-300))

    @property
    def _block(self) -> int:
        return max(16, CACHE_CELLS // len(self._rows))

    def _log_scales(self, points: Array) -> Array:
        return -0.5 * np.logaddexp(-2 * points[self._log_sd_at], column(self._log_information, points))

    def centred(self, z: Array) -> Array:
        """Rows ``z`` as statsmodels' own vectors."""
        x = np.array(z, dtype=float)
        x[:, self._effects] *= np.exp(self._log_scales(x.T)).T
        return x

    def standardised(self, x: Array) -> Array:
        """The inverse of :meth:`centred`."""
        z = np.array(x, dtype=float)
        z[:, self._effects] /= np.exp(self._log_scales(z.T)).T
        return z

    def log_jacobian(self, z: Array) -> Array:
        return self._log_scales(z.T).sum(axis=0)

    def parameters(self, z: Array) -> dict[str, Array]:
        return super().parameters(self.centred(z))

    def constrain(self, z: Array) -> dict[str, Array]:
        values = self.parameters(z)
        return values | {"sd": np.exp(values["log_sd"])}

    def unconstrain(self, values: Values) -> Array:
        return self.standardised(super().unconstrain(values))

    def log_prior(self, z: Array) -> Array:
        standard, log_shrinkage = self._in_prior_sds(z.T, self._log_scales(z.T))
        return -0.5 * inner(standard, standard) + log_shrinkage.sum(axis=0)

    def _in_prior_sds(self, points: Array, log_scales: Array) -> tuple[Array, Array]:
        """Each parameter over its prior sd, and the log of each random effect's scale over its prior sd."""
        log_shrinkage = log_scales - points[self._log_sd_at]
        shared = points[: self._effects.start] / column(self._prior_sd, points)
        return np.concatenate([shared, points[self._effects] * np.exp(log_shrinkage)]), log_shrinkage

    def _evaluate(self, points: Array, grad: Array | None) -> Any:
        effects, shared = self._effects, slice(self._effects.start)
        log_scales = self._log_scales(points)
        standard, log_shrinkage = self._in_prior_sds(points, log_scales)
        scales, shrinkage, prior_sd = np.exp(log_scales), np.exp(log_shrinkage), column(self._prior_sd, points)
        x = np.concatenate([points[shared], points[effects] * scales])
        likelihood, slope, _ = self._family.terms(self._design @ x, self._rows, (), grad is not None)
        if grad is not None:
            from_data = self._transposed @ slope
            grad[shared] += from_data[shared] - standard[shared] / prior_sd
            grad[effects] += from_data[effects] * scales - standard[effects] * shrinkage
            # An effect's log scale moves with its log sd at this rate.
            rate = shrinkage**2
            in_log_sd = rate * from_data[effects] * x[effects] + (1 - rate) * (standard[effects] ** 2 - 1)
            np.add.at(grad, self._log_sd_at, in_log_sd)
        return likelihood + self._constant - 0.5 * inner(standard, standard) + log_shrinkage.sum(axis=0)


@dataclass(frozen=True, eq=False)
class _StandardisedDensity(Density):
    """A density of statsmodels' own vector, seen in the coordinates of ``model``."""

    centred: Density
    model: MixedGLM

    @property
    def dim(self) -> int:
        return self.centred.dim

    def sample(self, n: int, rng: np.random.Generator, *, stratified: bool = False) -> Array:
        return self.model.standardised(self.centred.sample(n, rng, stratified=stratified))

    def log_prob(self, z: Array) -> Array:
        return self.centred.log_prob(self.model.centred(z)) + self.model.log_jacobian(z)


def from_mixed_results(results: Any, model: MixedGLM | None = None) -> Approximation:
    """The normal that ``fit_vb`` (whose covariance is a vector of variances) or ``fit_map`` found."""
    cov, outcome = np.asarray(results.cov_params()), results.optim_retvals
    model = model or MixedGLM(results.model)
    # fit_map's covariance comes from the optimiser's updates, which leave it not quite symmetric.
    return DensityApproximation(
        method="meanfield" if cov.ndim == 1 else "laplace",
        tool="statsmodels",
        model=model,
        density=_StandardisedDensity(gaussian(np.asarray(results.params), (cov + cov.T) / 2), model),
        convergence=None if outcome is None else Convergence(bool(outcome.success), str(outcome.message)),
    )
