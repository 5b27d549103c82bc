"""Calibration of a fit's spread by refitting it to resampled data."""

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
from vbdecide.approximators.fit import as_method
from vbdecide.approximators.variational.refinement import own_settings
from vbdecide.approximators.variational.sample_average import optimise, posterior_basis
from vbdecide.core.errors import InputError, check_count
from vbdecide.core.runtime import progress
from vbdecide.core.types import Seed
from vbdecide.distributions.densities import Gaussian
from vbdecide.distributions.scale_matrix import cholesky_of
from vbdecide.models.base import BaseModel

# A refit's own error adds to the spread in quadrature, so this much changes it by about 0.1%.
_TOLERANCE = 0.05
_PRIOR_LED = 0.7


def _calibrated(approximation: Approximation, replicates: int | None, rng: np.random.Generator) -> DensityApproximation:
    model, density = model_and_density(approximation, "Bootstrap calibration")
    settings = replace(own_settings(approximation, "Bootstrap calibration"), tolerance=_TOLERANCE)
    count = max(200, 4 * model.dim) if replicates is None else check_count("replicates", replicates, model.dim + 2)
    basis, centres, failures = posterior_basis(model, density, None, rng), [], 0
    with progress("Bootstrap", count, "fit") as bar:
        for _ in range(count):
            if (resampled := model.resampled(rng)) is None:
                raise InputError("This model has no rows to resample; use linear_response, or a built-in regression.")
            refit, record = optimise(settings.problem(resampled), density, basis, rng)
            centres.append(refit.centre_and_width()[0])
            failures += not record.converged
            bar.update()
    centre, width = density.centre_and_width()
    factor = (np.array(centres) - np.mean(centres, axis=0)).T / np.sqrt(count - 1)
    # Resampling does not move what only the prior pins down, so such a coordinate keeps the fit's own variance.
    variances = np.sum(factor**2, axis=1)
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
    """Fit with ``base``, a name or settings, then apply :func:`bootstrap_calibrated`."""

    base: Method | str = "meanfield"
    replicates: int | None = None

    def run(self, model: BaseModel, rng: np.random.Generator) -> DensityApproximation:
        return _calibrated(as_method(self.base).run(model, rng), self.replicates, rng)


def bootstrap_calibrated(
    approximation: Approximation, replicates: int | None = None, *, rng: Seed = None
) -> DensityApproximation:
    """The Gaussian with the fit's mean and the covariance of that mean over bootstrap samples of the rows.

    This is the sampling spread of the estimate. It matches the posterior's where the model is right and the data
    outweigh the prior, and stays honest about coverage where the model is wrong.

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
