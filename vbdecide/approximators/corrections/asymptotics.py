"""The variational Bernstein-von Mises prediction: what mean-field will do, from the curvature alone."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from vbdecide.approximators.approximation import DensityApproximation
from vbdecide.approximators.variational.laplace import Laplace
from vbdecide.core.types import Array, Seed
from vbdecide.decisions.decision import Decision
from vbdecide.decisions.quantities.view import View
from vbdecide.distributions.densities import Gaussian
from vbdecide.models.base import BaseModel


@dataclass(frozen=True, eq=False)
class MeanFieldPrediction:
    """The large-sample limits of the posterior and of its mean-field fit. They share their mean.

    Attributes
    ----------
    posterior, meanfield
        Gaussians at the mode, with the inverse of the curvature and the inverse of its diagonal.
    sd_ratio
        The fit's sd over the posterior's for each unconstrained coordinate; never above one.
    kl
        KL(meanfield || posterior), which more data does not shrink.
    """

    posterior: DensityApproximation
    meanfield: DensityApproximation
    sd_ratio: Array
    kl: float

    def sd_ratio_of(self, of: str | Callable[[View], ArrayLike], *, rng: Seed = None) -> Array:
        """The fit's sd over the posterior's for any quantity.

        Parameters
        ----------
        of
            An expression or a function of the draws, as in :class:`vbdecide.Decision`.
        rng
            A seed or generator.

        Returns
        -------
        ndarray
            A ratio for each element. For a contrast it can exceed one.
        """
        generator, quantity = np.random.default_rng(rng), Decision("squared", of).quantity
        narrow, wide = (
            quantity(q.sample(8192, generator, stratified=True)).std(axis=0) for q in (self.meanfield, self.posterior)
        )
        return cast(Array, narrow / wide)


def predict_meanfield(model: BaseModel) -> MeanFieldPrediction:
    """Predict the bias of mean-field without fitting it. It holds as far as the posterior is Gaussian.

    Parameters
    ----------
    model
        A posterior with a regular mode.

    Returns
    -------
    MeanFieldPrediction

    References
    ----------
    Wang and Blei (2019), Frequentist consistency of variational Bayes, JASA 114.
    """
    posterior = Laplace().run(model, np.random.default_rng(0))
    assert isinstance(posterior.density, Gaussian)
    full = posterior.density
    diagonal = Gaussian(full.mean, full.conditional_sd)
    meanfield = replace(posterior, method="predicted meanfield", density=diagonal, settings=None)
    return MeanFieldPrediction(posterior, meanfield, diagonal.sd / full.sd, full.log_det - diagonal.log_det)
