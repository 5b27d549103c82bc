"""Linear response: covariances from how the variational optimum moves when the posterior is tilted."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from vbdecide.approximators.approximation import Approximation, DensityApproximation, Method, announced
from vbdecide.approximators.variational.gradients import LocalProblem, Pathwise
from vbdecide.approximators.variational.method import Variational
from vbdecide.approximators.variational.objectives import ReverseKL
from vbdecide.approximators.variational.parameterisations import Parameterisation
from vbdecide.approximators.variational.refinement import continued, own_settings
from vbdecide.core.errors import FitError, InputError
from vbdecide.core.runtime import progress
from vbdecide.core.types import Array, Seed
from vbdecide.decisions.decision import Decision
from vbdecide.decisions.quantities.view import View
from vbdecide.distributions.densities import Gaussian
from vbdecide.distributions.scale_matrix import cholesky_of
from vbdecide.models.base import BaseModel
from vbdecide.numerics.curvature import preconditioner
from vbdecide.numerics.differences import forward_jacobian

_MOST_PARAMETERS = 1000
_STEP = 1e-3
# Curvatures are near one in a parameterisation; ones this small belong to moves that leave the density as it is.
_FLAT = 5e-3


def _jacobian(function: Callable[[Array], Array], size: int) -> Array:
    with progress("Linear response", size + 1) as bar:

        def counted(x: Array) -> Array:
            bar.update()
            return function(x)

        return forward_jacobian(counted, size, _STEP)


@dataclass(frozen=True, eq=False)
class _Response:
    """A reverse-KL optimum with a square root of the inverse of the ELBO's curvature there."""

    fit: DensityApproximation
    parameterisation: Parameterisation
    root: Array

    def factor(self, expectation: Callable[[Array], Array]) -> Array:
        """A square root of the covariance of whatever has this expectation, as a function of the parameterisation."""
        return np.asarray(_jacobian(expectation, self.parameterisation.size).T @ self.root)


def _response(approximation: Approximation, rng: np.random.Generator) -> _Response:
    settings, fit = own_settings(approximation, "Linear response"), approximation
    if not isinstance(settings.objective, ReverseKL):
        raise InputError(f"Linear response needs a reverse-KL fit, but got {approximation.method}; refit it.")
    # The identity holds only at an optimum, which another tool's fit need not have reached.
    if not isinstance(fit, DensityApproximation) or fit.settings is not settings or fit.convergence is None:
        fit = continued(approximation, settings, rng)
    model, problem = fit.model, replace(settings.problem(fit.model), gradient=Pathwise())
    if not model.differentiable:
        raise InputError("Linear response needs a differentiable density; use 'fullrank' instead.")
    parameterisation = problem.family.parameterise(model, fit.density, None)
    if parameterisation.size > _MOST_PARAMETERS:
        raise InputError(
            f"Linear response is limited to {_MOST_PARAMETERS} variational parameters, but this fit has "
            f"{parameterisation.size}; use 'lowrank' instead."
        )
    parameterisation = problem.family.parameterise(model, fit.density, preconditioner(model, fit.density, rng))
    assert fit.convergence is not None
    n = max(problem.first_draws(), problem.draws(fit.convergence.draws / 4))
    surface = problem.gradient.surface(LocalProblem(model, problem.objective, parameterisation, fit.density), n, rng)
    with np.errstate(all="ignore"):
        hessian = _jacobian(lambda x: surface(x)[1], parameterisation.size)
    values, vectors = linalg.eigh(np.nan_to_num(-(hessian + hessian.T) / 2))
    if not np.isfinite(hessian).all() or values[0] < -0.1 or np.sum(values > _FLAT) < model.dim:
        raise FitError("The fit is not at a strict maximum of the ELBO, so it has no linear response; use 'fullrank'.")
    return _Response(fit, parameterisation, vectors[:, values > _FLAT] / np.sqrt(values[values > _FLAT]))


def _corrected(approximation: Approximation, rng: np.random.Generator) -> DensityApproximation:
    response = _response(approximation, rng)
    factor = response.factor(lambda x: response.parameterisation.density(x).centre_and_width()[0])
    return replace(
        response.fit,
        method="linear_response",
        density=Gaussian(response.fit.density.centre_and_width()[0], cholesky_of(factor)),
        settings=LinearResponse(own_settings(response.fit, "Linear response")),
    )


@dataclass(frozen=True)
class LinearResponse(Method):
    """Fit, then apply :func:`linear_response`.

    Parameters
    ----------
    base
        The settings of the reverse-KL fit to correct.
    """

    base: Variational = field(default_factory=Variational)

    @property
    def maximises_elbo(self) -> bool:
        return False

    def run(self, model: BaseModel, rng: np.random.Generator) -> DensityApproximation:
        if not isinstance(self.base, Variational):
            raise InputError(f"base must be settings such as Variational('meanfield'), but got {self.base!r}.")
        return _corrected(self.base.run(model, rng), rng)


def linear_response(approximation: Approximation, *, rng: Seed = None) -> DensityApproximation:
    """The Gaussian with the fit's mean and its linear-response covariance, on the unconstrained scale.

    Tilting the posterior by exp(t'g) moves the fit's mean of g at a rate that estimates the covariance of g. That
    is exact for a Gaussian posterior. It is local, so it cannot restore a mode that the fit missed.

    Parameters
    ----------
    approximation
        A fit with a model and a density.
    rng
        A seed or generator.

    Returns
    -------
    DensityApproximation
        A full-rank Gaussian.

    References
    ----------
    Giordano, Broderick and Jordan (2018), Covariances, robustness, and variational Bayes, JMLR 19.

    Examples
    --------
    >>> import vbdecide as vb
    >>> fit = vb.fit(vb.models.gaussian([0, 0], [[1, 0.9], [0.9, 1]]), rng=0)
    >>> linear_response(fit, rng=0).density.sd.round(2)
    array([1., 1.])
    """
    return announced(_corrected(approximation, np.random.default_rng(rng)))


def linear_response_covariance(
    approximation: Approximation, of: str | Callable[[View], ArrayLike], *, rng: Seed = None
) -> Array:
    """The linear-response covariance of any smooth quantity, shape (k, k) for a quantity with k elements.

    Parameters
    ----------
    approximation
        A fit with a model and a density.
    of
        An expression or a function of the draws, as in :class:`vbdecide.Decision`.
    rng
        A seed or generator.

    Returns
    -------
    ndarray
        The covariance matrix.
    """
    generator, quantity = np.random.default_rng(rng), Decision("squared", of).quantity
    response = _response(approximation, generator)
    parameterisation, model = response.parameterisation, announced(response.fit).model
    noise = parameterisation.noise(4096, generator)

    def expectation(x: Array) -> Array:
        values = quantity(model.to_draws(parameterisation.draw(x, noise))).reshape(parameterisation.strata, 4096, -1)
        return np.asarray(np.exp(parameterisation.log_shares(x)) @ values.mean(axis=1))

    factor = response.factor(expectation)
    return np.asarray(factor @ factor.T)
