"""Linear regression with a conjugate prior."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg, special

from vbdecide.core.errors import InputError, check_positive
from vbdecide.core.types import Array
from vbdecide.distributions.densities import LOG_ROOT_TWO_PI, Density, Gaussian
from vbdecide.distributions.noise import uniforms
from vbdecide.models.base import ExactPosterior
from vbdecide.models.builtin import covariance_factor, finite_array, inner
from vbdecide.models.priors import InverseGammaVariance
from vbdecide.models.regression.coefficients import CoefficientPriors, coefficient_priors
from vbdecide.models.regression.design.formulas import formula_design, matrix_design
from vbdecide.models.regression.families.continuous import NormalFamily
from vbdecide.models.regression.likelihoods import NormalLikelihood
from vbdecide.models.regression.model import Regression, ScaleParameter, unused_name
from vbdecide.models.regression.rows import triangular_factor


@dataclass(frozen=True, eq=False)
class NormalInverseGamma(Density):
    """Rows ``[beta, log sigma]``, where ``sigma ** 2`` is inverse gamma and ``beta`` is ``unit`` widened by it."""

    unit: Gaussian
    noise: InverseGammaVariance

    @property
    def dim(self) -> int:
        return self.unit.dim + 1

    def sample(self, n: int, rng: np.random.Generator, *, stratified: bool = False) -> Array:
        levels = uniforms(n, self.dim, rng, stratified=stratified)
        sigma = np.sqrt(self.noise.scale / special.gammaincinv(self.noise.shape, 1 - levels[:, :1]))
        return np.hstack([self.unit.push(sigma * special.ndtri(levels[:, 1:])), np.log(sigma)])

    def log_prob(self, z: Array) -> Array:
        shrunk = self.unit.mean + (z[:, :-1] - self.unit.mean) * np.exp(-z[:, -1:])
        return self.unit.log_prob(shrunk) - self.unit.dim * z[:, -1] + self.noise.of_log(z[:, -1])[0]


class ConjugateRegression(Regression):
    """A normal regression whose coefficients' prior is widened by the noise sd, unless that is known."""

    @property
    def noise_prior(self) -> Any:
        """The inverse gamma prior of the noise variance; None if the noise is known."""
        return self.scales[0].prior

    def _coefficient_prior(self, points: Array, grad: Array | None) -> Any:
        if self.noise_prior is None:
            return super()._coefficient_prior(points, grad)
        standard = self.prior.standardised(points[:-1])
        pull = standard * np.exp(-2 * points[-1])
        squares = inner(standard, pull)
        if grad is not None:
            grad[:-1] -= self.prior.root.T.dot(pull)
            grad[-1] += squares - len(standard)
        return self.prior.constant - 0.5 * squares - len(standard) * points[-1]

    def _prior_information(self, z: Array) -> Array:
        return super()._prior_information(z) * (1 if self.noise_prior is None else np.exp(-2 * z[-1]))

    def initial_point(self) -> Array:
        exact: Any = self.exact_posterior()
        if exact is None or self.noise_prior is None:
            return super().initial_point()
        return np.append(exact.density.unit.mean, np.log(exact.density.noise.scale / exact.density.noise.shape) / 2)

    def _solve(self, data: NormalLikelihood) -> ExactPosterior:
        p, known = len(self.design.names), self.noise_prior is None
        sigma = self.scales[0].value if known else 1.0
        stacked = np.vstack([np.column_stack([self.prior.root, self.prior.shift]), data.within / sigma])
        # With the columns reversed, the inverse of the factor is a lower triangular root of the covariance.
        factor = triangular_factor([stacked[:, [*range(p - 1, -1, -1), p]]])
        inverse = linalg.solve_triangular(factor[:p, :p], np.eye(p))
        unit = Gaussian(
            (inverse @ factor[:p, p])[::-1].copy(), (inverse * np.sign(np.diag(inverse)))[::-1, ::-1].copy()
        )
        misfit = factor[p, p] ** 2 / 2
        evidence = self.prior.constant + data.constant + unit.log_det + p * LOG_ROOT_TWO_PI
        if known:
            return ExactPosterior(unit, float(evidence - data.n_rows * np.log(sigma) - misfit), "a Gaussian")
        before = self.noise_prior
        after = InverseGammaVariance(before.shape + data.n_rows / 2, before.scale + misfit)
        for sign, noise in ((1, before), (-1, after)):
            evidence += sign * (noise.shape * np.log(noise.scale) - special.gammaln(noise.shape))
        return ExactPosterior(NormalInverseGamma(unit, after), float(evidence), "a normal-inverse-gamma distribution")


def linear_regression(
    formula: Any = None,
    data: Any = None,
    *,
    X: Any = None,
    y: Any = None,
    noise_sd: float | None = None,
    prior_mean: Any = None,
    prior_cov: Any = None,
    prior_shape: float = 1.0,
    prior_scale: float | None = None,
) -> ConjugateRegression:
    """Linear regression whose posterior has a closed form.

    With ``noise_sd``, ``beta ~ N(prior_mean, prior_cov)``. Without it, ``sigma ** 2`` is inverse gamma and
    ``beta ~ N(prior_mean, sigma ** 2 * prior_cov)``.

    Parameters
    ----------
    formula, data
        As in :func:`glm`, without varying intercepts; or a matrix and a vector, in place of ``X`` and ``y``.
    X, y
        Predictors and responses. ``X`` is used as it is, so it gets no intercept. Its columns are named
        ``x0``, ``x1``, ... unless it is a DataFrame.
    noise_sd
        The sd of the noise, if it is known.
    prior_mean, prior_cov
        One number, one for each coefficient, or for ``prior_cov`` a matrix. By default the prior is that of
        :func:`glm` when ``sigma`` is the least-squares estimate. With ``prior_cov`` the mean defaults to 0.
    prior_shape, prior_scale
        Of the inverse gamma. The scale defaults to the shape times the least-squares estimate of the variance.

    Returns
    -------
    ConjugateRegression
        A model with an exact posterior and exact coordinate ascent, which predicts as :func:`glm` does.
    """
    if (formula is None) == (X is None) or (data is None) == (y is None):
        raise InputError("linear_regression takes a formula and data, or X and y; pass exactly one of those pairs.")
    first, second = X if formula is None else formula, y if data is None else data
    design, rows = formula_design(first, second)[:2] if isinstance(first, str) else matrix_design(first, second)
    if design.groupings:
        raise InputError("Varying intercepts have no conjugate prior; use vb.models.glm for this formula.")
    family, name = NormalFamily(), unused_name("sigma", design.names)
    level, spread = family.typical(rows)
    if noise_sd is None:
        sd = _least_squares_sd(NormalLikelihood(family, rows), spread)
        shape = check_positive("prior_shape", prior_shape)
        noise = InverseGammaVariance(shape, shape * sd**2 if prior_scale is None else prior_scale)
        scale = ScaleParameter(name, noise, sd)
    else:
        sd, scale = 1.0, ScaleParameter(name, None, check_positive("noise_sd", noise_sd))
    p = len(design.names)
    if prior_cov is None:
        prior = coefficient_priors(design, rows, level, spread, {})
        prior = CoefficientPriors(prior.root * sd, prior.shift * sd, prior.df, prior.constant + p * np.log(sd))
    else:
        root = Gaussian(np.zeros(p), covariance_factor("prior_cov", prior_cov, p)).inverse_scale
        constant = np.log(np.diag(root)).sum() - p * LOG_ROOT_TWO_PI
        prior = CoefficientPriors(root, np.zeros(p), np.full(p, np.inf), constant)
    if prior_mean is not None:
        if (mean := finite_array("prior_mean", prior_mean)).shape not in ((), (p,)):
            raise InputError(f"prior_mean has shape {mean.shape}; give one number, or one for each of {design.names}.")
        prior = replace(prior, shift=prior.root @ (mean * np.ones(p)))
    model = ConjugateRegression(design, rows, family, prior, [scale])
    model.prior_uses_data = prior_cov is None or (noise_sd is None and prior_scale is None)
    return model


def _least_squares_sd(data: NormalLikelihood, otherwise: float) -> float:
    x, y = data.within[:, :-1], data.within[:, -1]
    x = x / np.maximum(np.linalg.norm(x, axis=0), 1e-300)
    slopes, _, rank, _ = np.linalg.lstsq(x, y, rcond=1e-12)
    if data.n_rows <= rank:
        return otherwise
    return max(float(np.linalg.norm(y - x @ slopes) / np.sqrt(data.n_rows - rank)), 1e-8 * otherwise)
