"""The Laplace approximation."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from vbdecide.approximators.approximation import Convergence, DensityApproximation, Method
from vbdecide.approximators.variational import start as starts
from vbdecide.core.errors import FitError, InputError
from vbdecide.models.base import BaseModel
from vbdecide.numerics.curvature import DENSE_LIMIT
from vbdecide.numerics.modes.local import Mode, find_mode

__all__ = ["Laplace", "Mode", "find_mode"]


@dataclass(frozen=True)
class Laplace(Method):
    """The Gaussian with the curvature at the mode of the unconstrained density.

    Parameters
    ----------
    start
        Named constrained values from which to climb; by default the model's initial point.
    """

    start: Mapping[str, ArrayLike] | None = None

    @property
    def maximises_elbo(self) -> bool:
        return False

    def run(self, model: BaseModel, rng: np.random.Generator) -> DensityApproximation:
        if model.dim > DENSE_LIMIT:
            raise InputError(f"laplace is limited to {DENSE_LIMIT} parameters, but got {model.dim}; use 'meanfield'.")
        mode = find_mode(model, None if self.start is None else starts.start_point(model, self.start))
        if mode.gaussian is None:
            raise FitError(
                "There is no Laplace approximation: the mode is degenerate (a funnel, a kink or an improper "
                "posterior); use 'fullrank', or reparameterise the model."
            )
        convergence = Convergence(True, "The gradient vanishes at the mode.", mode.evaluations, (mode.logp,))
        return DensityApproximation(
            method="laplace", model=model, density=mode.gaussian, convergence=convergence, settings=self
        )
