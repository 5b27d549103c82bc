"""Calibration of a fit's spread by refitting it to resampled data."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from vbdecide.approximators.approximation import (
    Approximation,
    Convergence,
    DensityApproximation,
    Method,
    announced,
    model_and_density,
)
from vbdecide.approximators.cavi.free_form import Product
from vbdecide.approximators.fit import as_method
from vbdecide.approximators.user_defined import UserMethod
from vbdecide.approximators.variational.refinement import own_settings
from vbdecide.approximators.variational.sample_average import optimise
from vbdecide.core.errors import InputError, check_count
from vbdecide.core.runtime import progress
from vbdecide.core.types import Array, Seed
from vbdecide.distributions.densities import Gaussian
from vbdecide.distributions.scale_matrix import cholesky_of
from vbdecide.models.base import BaseModel
from vbdecide.numerics.curvature import preconditioner

# A refit's own error adds to the spread in quadrature, so this much changes it by about 0.1%.
_TOLERANCE = 0.05
_PRIOR_LED = 0.7
# Refits whose spread is under this share of the fit's width in every coordinate have ignored the rows.
_UNMOVED = 0.25
_MOMENT_DRAWS = 1024
_NO_ROWS = "This fit's model has no rows to resample; write it with vb.Model.from_parts, or use linear_response."

# Fits a resampled model, and gives the fit's centre and whether it converged.
Refit = Callable[[BaseModel], tuple[Array, bool]]


def _centre_and_width(fit: Approximation, model: BaseModel, rng: np.random.Generator) -> tuple[Array, Array]:
    if fit.density is not None:
        return fit.density.centre_and_width()
    draws = fit.sample(_MOMENT_DRAWS, rng)
    z = model.unconstrain(draws)
    centre = draws.weights @ z
    return centre, np.sqrt(draws.weights @ (z - centre) ** 2)


def _continuing(approximation: Approximation, rng: np.random.Generator) -> Refit:
    """Refits that start from the fit and stay in its family, which is far quicker than fitting afresh."""
    model, density = model_and_density(approximation, "Bootstrap calibration")
    if isinstance(density, Product):
        # Free-form refits are slow, and their centres move as those of mean-field Gaussians do.
        approximation = replace(approximation, density=(density := density.as_gaussian()))
    settings = replace(own_settings(approximation, "Bootstrap calibration"), tolerance=_TOLERANCE)
    basis = preconditioner(model, density, rng)

    def refit(resampled: BaseModel) -> tuple[Array, bool]:
        found, record = optimise(settings.problem(resampled), density, basis, rng)
        return found.centre_and_width()[0], record.converged

    return refit


def _rerunning(settings: Method, rng: np.random.Generator) -> Refit:
    def refit(resampled: BaseModel) -> tuple[Array, bool]:
        found = settings.run(resampled, rng)
        return _centre_and_width(found, resampled, rng)[0], found.convergence is None or found.convergence.converged

    return refit


def _calibrated(approximation: Approximation, replicates: int | None, rng: np.random.Generator) -> DensityApproximation:
    if (model := getattr(approximation, "model", None)) is None:
        raise InputError(_NO_ROWS)
    settings = approximation.settings
    refit = _rerunning(settings, rng) if isinstance(settings, UserMethod) else _continuing(approximation, rng)
    count = max(200, 4 * model.dim) if replicates is None else check_count("replicates", replicates, model.dim + 2)
    centres, failures = [], 0
    with progress("Bootstrap", count, "fit") as bar:
        for _ in range(count):
            if (resampled := model.resampled(rng)) is None:
                raise InputError(_NO_ROWS)
            found, converged = refit(resampled)
            centres.append(found)
            failures += not converged
            bar.update()
    centre, width = _centre_and_width(approximation, model, rng)
    factor = (np.array(centres) - np.mean(centres, axis=0)).T / np.sqrt(count - 1)
    variances = np.sum(factor**2, axis=1)
    if isinstance(settings, UserMethod) and np.all(variances < (_UNMOVED * width) ** 2):
        raise InputError(
            "Resampling the rows does not move the fit; a method must fit the model that it is given, and the "
            "data must inform the parameters."
        )
    # Resampling does not move what only the prior pins down, so such a coordinate keeps the fit's own variance.
    missing = np.where(variances < (_PRIOR_LED * width) ** 2, width**2 - variances, 0)
    convergence = Convergence(not failures, f"{count - failures} of {count} refits converged.")
    if approximation.convergence is not None and not approximation.convergence.converged:
        convergence = approximation.convergence
    return DensityApproximation(
        method=f"{approximation.method} + bootstrap",
        model=model,
        density=Gaussian(centre, cholesky_of(np.hstack([factor, np.diag(np.sqrt(missing))]))),
        convergence=convergence,
        settings=approximation.settings and BootstrapCalibrated(approximation.settings, replicates),
    )


@dataclass(frozen=True)
class BootstrapCalibrated(Method):
    """Fit, then apply :func:`bootstrap_calibrated`.

    Parameters
    ----------
    base
        The name or settings of the method to correct.
    replicates
        The number of refits: by default 200, or four for each parameter.
    """

    base: Method | str = "meanfield"
    replicates: int | None = None

    @property
    def maximises_elbo(self) -> bool:
        return False

    def run(self, model: BaseModel, rng: np.random.Generator) -> DensityApproximation:
        return _calibrated(as_method(self.base).run(model, rng), self.replicates, rng)


def bootstrap_calibrated(
    approximation: Approximation, replicates: int | None = None, *, rng: Seed = None
) -> DensityApproximation:
    """The Gaussian with the fit's mean and the covariance of that mean over bootstrap samples of the rows.

    This is the sampling spread of the estimate. It matches the posterior's where the model is right and the data
    outweigh the prior, and stays honest about coverage where the model is wrong (Chen, Wang and
    Erosheva 2018).

    Parameters
    ----------
    approximation
        A fit of a model that knows its rows.
    replicates
        The number of refits: by default 200, or four for each parameter. 200 give each sd to about 5%.
    rng
        A seed or generator.

    Returns
    -------
    DensityApproximation
        A Gaussian on the unconstrained scale.
    """
    return announced(_calibrated(approximation, replicates, np.random.default_rng(rng)))
