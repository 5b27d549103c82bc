"""Models with a latent vector for each datum: ``z ~ N(0, I)`` and ``x ~ N(decoder(z), noise_sd)``."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from vbdecide.core.errors import InputError, check_count, check_positive
from vbdecide.core.types import Array
from vbdecide.distributions.densities import LOG_ROOT_TWO_PI, Gaussian
from vbdecide.models.base import ExactPosterior
from vbdecide.models.builtin import BuiltinModel, finite_array
from vbdecide.models.constraints import real
from vbdecide.models.latent.networks import Network


@dataclass(frozen=True, eq=False)
class LatentModel:
    """A fixed decoder and its noise. Each datum has a posterior of its own, given by :meth:`posterior`."""

    decoder: Network
    noise_sd: float

    @property
    def latent_dim(self) -> int:
        """The length of ``z``."""
        return len(self.decoder.direct)

    def rows(self, data: Any) -> Array:
        """``data`` as a checked matrix with one datum in each row."""
        rows, width = np.atleast_2d(finite_array("data", data)), len(self.decoder.bias)
        if rows.shape[1:] != (width,):
            raise InputError(f"data has shape {np.shape(data)}; each datum must be a row of {width} numbers.")
        return rows

    def log_joint(self, x: Array, z: Array, *, gradient: bool = False) -> tuple[Array, Any]:
        """The log density of data and latents, which broadcast, and if asked its gradient in the latents."""
        mean, hidden = self.decoder.forward(z)
        residual = (x - mean) / self.noise_sd
        constant = (x.shape[-1] + self.latent_dim) * LOG_ROOT_TWO_PI + x.shape[-1] * np.log(self.noise_sd)
        value = -constant - (np.vecdot(residual, residual) + np.vecdot(z, z)) / 2
        return value, self.decoder.input_gradient(hidden, residual) / self.noise_sd - z if gradient else None

    def information(self, z: Array) -> Array:
        """The posterior precision if the decoder were linear about each row of ``z``, shape (rows, dim, dim)."""
        slopes = self.decoder.jacobian(z) / self.noise_sd
        return np.eye(self.latent_dim) + slopes @ slopes.swapaxes(1, 2)

    def posterior(self, datum: Any) -> "LatentPosterior":
        """The model of one datum's latent vector.

        Parameters
        ----------
        datum
            One row of data.

        Returns
        -------
        LatentPosterior
            Its variables are ``z`` and the decoder's output, ``decoded``.
        """
        if len(rows := self.rows(datum)) != 1:
            raise InputError(f"A posterior belongs to one datum, but got {len(rows)}; pass one row.")
        return LatentPosterior(self, rows[0])


class LatentPosterior(BuiltinModel):
    """The posterior of one datum's latent vector ``z``. The variable ``decoded`` is the decoder's output."""

    def __init__(self, latent: LatentModel, datum: Array) -> None:
        super().__init__({"z": real(latent.latent_dim)})
        self.latent, self.datum = latent, datum

    @property
    def _block(self) -> int:
        return max(16, super()._block * self.dim // len(self.datum))

    def _evaluate(self, points: Array, grad: Array | None) -> Any:
        value, slope = self.latent.log_joint(self.datum, points.T, gradient=grad is not None)
        if grad is not None:
            grad += slope.T
        return value

    def constrain(self, z: Array) -> dict[str, Array]:
        return {"z": z, "decoded": self.latent.decoder(z)}

    def log_prior(self, z: Array) -> Array:
        return Gaussian(np.zeros(self.dim), np.ones(self.dim)).log_prob(z)

    def exact_posterior(self) -> ExactPosterior | None:
        if self.latent.decoder.outer.any():
            return None
        origin = np.zeros((1, self.dim))
        cov = np.linalg.inv(self.latent.information(origin)[0])
        density = Gaussian(cov @ self.logp_and_grad(origin)[1][0], np.linalg.cholesky(cov))
        mean = density.mean[None]
        return ExactPosterior(density, float(self.logp(mean)[0] - density.log_prob(mean)[0]), "a Gaussian")


def linear_latent(loadings: Any, noise_sd: float, mean: Any = 0.0) -> LatentModel:
    """The model ``x = mean + loadings @ z + noise``, where ``z`` is standard normal.

    Parameters
    ----------
    loadings
        Shape (columns, latent dimensions).
    noise_sd
        The sd of the noise in every column.
    mean
        One number, or one for each column.

    Returns
    -------
    LatentModel
        Its ``posterior(datum)`` is the model of one datum's ``z``, which is Gaussian.
    """
    matrix, centre = finite_array("loadings", loadings), finite_array("mean", mean)
    if matrix.ndim != 2 or centre.shape not in ((), matrix.shape[:1]):
        raise InputError(f"loadings has shape {matrix.shape} and mean {centre.shape}; give each a row for each column.")
    return LatentModel(Network.linear(np.full(len(matrix), centre), matrix.T), check_positive("noise_sd", noise_sd))


def data_matrix(data: Any, latent_dim: int) -> Array:
    """``data`` as a checked matrix from which ``latent_dim`` latent dimensions can be learnt."""
    rows = finite_array("data", data)
    if rows.ndim != 2 or min(rows.shape) <= check_count("latent_dim", latent_dim) or not np.ptp(rows, axis=0).any():
        raise InputError(f"data has shape {rows.shape}; pass a varying matrix of over {latent_dim} rows and columns.")
    return rows


def ppca(data: Any, latent_dim: int, *, noise_sd: float | None = None) -> LatentModel:
    """Probabilistic principal components, fitted by maximum likelihood.

    The loadings are orthogonal, so each posterior has independent coordinates. With a given ``noise_sd``,
    a direction whose own sd is smaller gets no loading, and its posterior collapses to the prior.

    Parameters
    ----------
    data
        One datum in each row.
    latent_dim
        The length of ``z``.
    noise_sd
        The sd of the noise; estimated by default.

    Returns
    -------
    LatentModel
        Its ``posterior(datum)`` is the model of one datum's ``z``, which is Gaussian.
    """
    rows = data_matrix(data, latent_dim)
    mean = rows.mean(axis=0)
    _, singular, axes = np.linalg.svd(rows - mean, full_matrices=False)
    variances = singular**2 / len(rows)
    if noise_sd is None:
        noise_sd = float(np.sqrt(variances[latent_dim:].sum() / (rows.shape[1] - latent_dim)))
        if noise_sd <= 1e-10 * np.sqrt(variances[0]):
            raise InputError(f"{latent_dim} dimensions explain the data exactly; use fewer, or give noise_sd.")
    excess = np.maximum(variances[:latent_dim] - check_positive("noise_sd", noise_sd) ** 2, 0)
    return linear_latent(axes[:latent_dim].T * np.sqrt(excess), noise_sd, mean)
