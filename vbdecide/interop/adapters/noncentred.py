"""Coordinates in which a mixed model has no funnel.

Each random effect is divided by roughly its conditional posterior sd, (1 / sd^2 + information)^(-1/2).
That is the non-centred form where its group has little data, and the centred form where it has much.
"""

from dataclasses import dataclass

import numpy as np

from vbdecide.core.types import Array, Values
from vbdecide.distributions.densities import Density
from vbdecide.models.base import BaseModel


class Rescaled(BaseModel):
    """A model whose last coordinates are random effects, with those rescaled.

    Parameters
    ----------
    centred
        The model in the effects themselves.
    log_sd_at, information
        For each effect, the coordinate that holds its log sd, and roughly the data's information about it.
    """

    def __init__(self, centred: BaseModel, log_sd_at: Array, information: Array) -> None:
        self.centred, self._log_sd_at = centred, log_sd_at
        self.dim, self.parameter_names, self.coords = centred.dim, centred.parameter_names, centred.coords
        self._log_information = np.log(np.maximum(information, 1e-300))
        self._effects = slice(self.dim - len(log_sd_at), None)

    def convert(self, z: Array, power: int) -> tuple[Array, Array]:
        """Rows taken to the centred model (``power`` 1) or from it (-1), and the log of each effect's scale."""
        log_scale = -0.5 * np.logaddexp(-2 * z[:, self._log_sd_at], self._log_information)
        converted = np.array(z, dtype=float)
        converted[:, self._effects] *= np.exp(power * log_scale)
        return converted, log_scale

    def logp(self, z: Array) -> Array:
        x, log_scale = self.convert(z, 1)
        return np.fmax(self.centred.logp(x) + log_scale.sum(axis=1), -np.inf)

    def logp_and_grad(self, z: Array) -> tuple[Array, Array]:
        x, log_scale = self.convert(z, 1)
        density, grad = self.centred.logp_and_grad(x)
        with np.errstate(all="ignore"):
            prior_share = np.exp(2 * (log_scale - z[:, self._log_sd_at]))
            through_scale = prior_share * (grad[:, self._effects] * x[:, self._effects] + 1)
            np.add.at(grad.T, self._log_sd_at, through_scale.T)
            grad[:, self._effects] *= np.exp(log_scale)
        return np.fmax(density + log_scale.sum(axis=1), -np.inf), grad

    def constrain(self, z: Array) -> dict[str, Array]:
        return self.centred.constrain(self.convert(z, 1)[0])

    def unconstrain(self, values: Values) -> Array:
        return self.convert(self.centred.unconstrain(values), -1)[0]


@dataclass(frozen=True, eq=False)
class RescaledDensity(Density):
    """A density on the centred model's coordinates, seen in those of ``model``."""

    centred: Density
    model: Rescaled

    @property
    def dim(self) -> int:
        return self.centred.dim

    def sample(self, n: int, rng: np.random.Generator, *, stratified: bool = False) -> Array:
        return self.model.convert(self.centred.sample(n, rng, stratified=stratified), -1)[0]

    def log_prob(self, z: Array) -> Array:
        x, log_scale = self.model.convert(z, 1)
        return self.centred.log_prob(x) + log_scale.sum(axis=1)
