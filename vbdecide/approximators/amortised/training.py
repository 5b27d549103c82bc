"""Training an encoder, alone or with its decoder, by Adam on the ELBO."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from vbdecide.approximators.amortised.encoder import Encoder, kl_from_prior
from vbdecide.core.errors import FitError, InputError, check_count, check_positive
from vbdecide.core.runtime import progress
from vbdecide.core.types import Array, Seed
from vbdecide.distributions.densities import LOG_ROOT_TWO_PI
from vbdecide.models.latent.decoder import LatentModel, data_matrix
from vbdecide.models.latent.networks import Network

_BATCH = 64
_RATE = 0.01
_TRACE_POINTS = 50


@dataclass(frozen=True, eq=False)
class _Autoencoder:
    """The arrays that training changes in place. All of it works on standardised data."""

    encoder: Network
    decoder: Network
    log_noise: Array
    learn_decoder: bool
    learn_noise: bool

    @property
    def arrays(self) -> list[Array]:
        return [*self.encoder.arrays, *self.decoder.arrays * self.learn_decoder, *[self.log_noise] * self.learn_noise]

    def gradients(self, x: Array, noise: Array, kl_weight: float) -> tuple[float, list[Array]]:
        """The mean ELBO of a batch, and the gradient in :attr:`arrays` of the ELBO with its KL term weighted."""
        encoded, encoder_hidden = self.encoder.forward(x)
        means, log_sds = np.hsplit(encoded, 2)
        sds = np.exp(log_sds)
        moves = sds * noise
        # Opposite draws cancel the noise that a steep decoder puts into the gradient of the means.
        z = np.vstack([means + moves, means - moves])
        decoded, hidden = self.decoder.forward(z)
        residual = np.vstack([x, x]) - decoded
        slope = residual * (np.exp(-2 * self.log_noise) / len(z))
        above, below = np.vsplit(self.decoder.input_gradient(hidden, slope), 2)
        weight, squares = kl_weight / len(x), np.vdot(slope, residual)
        in_encoded = np.hstack([above + below - weight * means, (above - below) * moves - weight * (sds**2 - 1)])
        grads = list(self.encoder.weight_gradients(x, encoder_hidden, in_encoded))
        if self.learn_decoder:
            grads += self.decoder.weight_gradients(z, hidden, slope)
        if self.learn_noise:
            grads.append(np.array([squares - x.shape[1]]))
        fit = -squares / 2 - x.shape[1] * (self.log_noise[0] + LOG_ROOT_TWO_PI)
        return float(fit - kl_from_prior(means, sds).sum() / len(x)), grads


def _train(parts: _Autoencoder, x: Array, steps: int, kl_weight: float, rng: np.random.Generator) -> Array:
    """Run Adam with a rate that falls to zero, and give the ELBO of each step's batch."""
    arrays, elbos = parts.arrays, np.empty(check_count("steps", steps))
    ends = np.cumsum([array.size for array in arrays])
    first, second = np.zeros((2, ends[-1]))
    kl_weight = check_positive("kl_weight", kl_weight)
    with progress("Training", steps, "step") as bar, np.errstate(all="ignore"):
        for step in range(steps):
            noise = rng.standard_normal((_BATCH, len(parts.decoder.direct)))
            elbos[step], grads = parts.gradients(x[rng.integers(len(x), size=_BATCH)], noise, kl_weight)
            grad = np.concatenate([part.ravel() for part in grads])
            first += 0.1 * (grad - first)
            second += 0.01 * (grad * grad - second)
            rate = _RATE * (1 - step / steps) * np.sqrt(1 - 0.99 ** (step + 1)) / (1 - 0.9 ** (step + 1))
            move = rate * first / (np.sqrt(second) + 1e-8)
            for array, end in zip(arrays, ends, strict=True):
                array += move[end - array.size : end].reshape(array.shape)
            bar.update()
    if not (np.isfinite(elbos).all() and np.isfinite(move).all()):
        raise FitError("Training overflowed; remove extreme rows from the data, or raise the noise sd.")
    return elbos


def _standardised(rows: Array) -> tuple[Array, Array, float]:
    """One scale serves all columns, as one noise sd does."""
    centre, spread = rows.mean(axis=0), float(np.sqrt(rows.var(axis=0).mean()))
    if not spread > 0:
        raise InputError("Every row of data is the same; an encoder needs rows that differ.")
    return (rows - centre) / spread, centre, spread


def _trace(elbos: Array, spread: float, columns: int) -> tuple[float, ...]:
    parts = np.array_split(elbos, min(_TRACE_POINTS, len(elbos)))
    return tuple(float(part.mean() - columns * np.log(spread)) for part in parts)


def train_encoder(
    model: LatentModel, data: Any, *, hidden: int = 64, steps: int = 3000, kl_weight: float = 1.0, rng: Seed = None
) -> Encoder:
    """Train an encoder for a fixed latent-variable model.

    Parameters
    ----------
    model
        Such as :func:`vbdecide.models.ppca` gives, or the ``model`` of another encoder.
    data
        One datum in each row.
    hidden
        The number of hidden units; 0 makes the encoder linear.
    steps
        The number of minibatches. What training leaves undone is part of the amortisation gap.
    kl_weight
        The weight of the KL term in the objective. Above 1 it pushes the encoder toward the prior.
    rng
        A seed or generator.

    Returns
    -------
    Encoder
        It gives each datum a mean-field Gaussian.
    """
    if not isinstance(model, LatentModel):
        raise InputError(f"train_encoder needs a latent-variable model, not {type(model).__name__}; see models.ppca.")
    generator = np.random.default_rng(rng)
    x, centre, spread = _standardised(model.rows(data))
    network = Network.untrained(x.shape[1], check_count("hidden", hidden, 0), 2 * model.latent_dim, generator)
    decoder = model.decoder.rescaled(-centre / spread, 1 / spread)
    parts = _Autoencoder(network, decoder, np.log([model.noise_sd / spread]), False, False)
    elbos = _train(parts, x, steps, kl_weight, generator)
    return Encoder(model, network, centre, spread, _trace(elbos, spread, x.shape[1]))


def train_autoencoder(
    data: Any,
    latent_dim: int,
    *,
    hidden: int = 64,
    decoder_hidden: int = 32,
    noise_sd: float | None = None,
    steps: int = 3000,
    kl_weight: float = 1.0,
    rng: Seed = None,
) -> Encoder:
    """Train a variational autoencoder. The learnt decoder is the result's ``model``.

    Parameters
    ----------
    data, hidden, steps, kl_weight, rng
        As in :func:`train_encoder`.
    latent_dim
        The length of ``z``.
    decoder_hidden
        The decoder's number of hidden units; 0 makes it linear.
    noise_sd
        The sd of the noise; learnt by default.

    Returns
    -------
    Encoder
        It gives each datum a mean-field Gaussian.
    """
    generator = np.random.default_rng(rng)
    x, centre, spread = _standardised(data_matrix(data, latent_dim))
    network = Network.untrained(x.shape[1], check_count("hidden", hidden, 0), 2 * latent_dim, generator)
    decoder = Network.untrained(latent_dim, check_count("decoder_hidden", decoder_hidden, 0), x.shape[1], generator)
    log_noise = np.log([0.5 if noise_sd is None else check_positive("noise_sd", noise_sd) / spread])
    elbos = _train(_Autoencoder(network, decoder, log_noise, True, noise_sd is None), x, steps, kl_weight, generator)
    model = LatentModel(decoder.rescaled(centre, spread), spread * float(np.exp(log_noise[0])))
    return Encoder(model, network, centre, spread, _trace(elbos, spread, x.shape[1]))
