"""Amortised inference: one encoder gives every datum its approximation, at a price that can be measured."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from vbdecide.approximators.amortised.local_fits import best_gaussians, elbo_gain
from vbdecide.approximators.approximation import Convergence, DensityApproximation, announced
from vbdecide.core.errors import check_positive
from vbdecide.core.types import Array, Seed
from vbdecide.distributions.densities import Gaussian
from vbdecide.models.latent.decoder import LatentModel
from vbdecide.models.latent.networks import Network

AMORTISED = "amortised"


@dataclass(frozen=True, eq=False)
class AmortisationGap:
    """For each datum, how much nearer in KL the family's best member is than the encoder's fit.

    For a Gaussian posterior ``values`` are exact. Otherwise a search can miss the best, so they are estimates of
    a lower bound, with Monte Carlo ``standard_errors``. ``converged`` says which searches reached an optimum.
    """

    values: Array
    standard_errors: Array
    converged: Array


@dataclass(frozen=True, eq=False)
class Collapse:
    """For each latent dimension, the mean KL from the prior of the encoder's factor and of each datum's best.

    A dimension has collapsed if the first is under ``threshold``. If the second is too, the decoder
    ignores the dimension and the prior is the right answer. If not, the encoder throws information away.
    """

    encoder_kl: Array
    best_kl: Array
    threshold: float

    @property
    def collapsed(self) -> Array:
        """Which dimensions the encoder leaves at their prior."""
        return self.encoder_kl < self.threshold

    @property
    def encoder_at_fault(self) -> Array:
        """Which collapsed dimensions the data do inform."""
        return self.collapsed & (self.best_kl >= self.threshold)

    def __str__(self) -> str:
        collapsed, blamed = int(self.collapsed.sum()), int(self.encoder_at_fault.sum())
        opening = f"{collapsed} of {len(self.collapsed)} latent dimensions have collapsed to the prior"
        causes = f": the decoder ignores {collapsed - blamed}, and the encoder misses {blamed} that the data inform"
        return f"{opening}{causes if collapsed else ''}."


@dataclass(frozen=True, eq=False)
class Encoder:
    """A trained map from a datum to a mean-field Gaussian for its latent vector.

    Attributes
    ----------
    model
        The latent-variable model whose posteriors it approximates.
    network, centre, spread
        The network maps ``(datum - centre) / spread`` to means, then log sds.
    trace
        The mean ELBO of a datum, as training went on.
    """

    model: LatentModel
    network: Network
    centre: Array
    spread: float
    trace: tuple[float, ...] = ()

    def encode(self, data: Any) -> tuple[Array, Array]:
        """The encoder's Gaussians for rows of data.

        Parameters
        ----------
        data
            One datum in each row.

        Returns
        -------
        means, sds
            Each of shape (rows, latent dimensions).
        """
        means, log_sds = np.hsplit(self.network((self.model.rows(data) - self.centre) / self.spread), 2)
        return means, np.exp(log_sds)

    def approximation(self, datum: Any) -> DensityApproximation:
        """The encoder's answer for one datum.

        Parameters
        ----------
        datum
            One row of data.

        Returns
        -------
        DensityApproximation
            Its ``model`` is that datum's posterior, so it can be evaluated.
        """
        (mean, *_), (sd, *_) = self.encode(datum)
        return DensityApproximation(method=AMORTISED, model=self.model.posterior(datum), density=Gaussian(mean, sd))

    def refined(self, datum: Any, *, rng: Seed = None) -> DensityApproximation:
        """The best mean-field Gaussian for one datum, searched for from the encoder's answer.

        Parameters
        ----------
        datum
            One row of data.
        rng
            A seed or generator.

        Returns
        -------
        DensityApproximation
            The nearest optimum of the ELBO.
        """
        posterior = self.model.posterior(datum)
        means, sds, converged = self._best(datum, np.random.default_rng(rng))
        message = "The ELBO stopped rising." if converged[0] else "The ELBO was still rising; use vb.fit on the model."
        record = Convergence(bool(converged[0]), message)
        density = Gaussian(means[0], sds[0])
        return announced(DensityApproximation(method="meanfield", model=posterior, density=density, convergence=record))

    def gap(self, data: Any, *, rng: Seed = None) -> AmortisationGap:
        """The amortisation gap of each row of ``data``, at this one trained network.

        Parameters
        ----------
        data
            One datum in each row.
        rng
            A seed or generator.

        Returns
        -------
        AmortisationGap
            A value for each row, in nats.
        """
        generator = np.random.default_rng(rng)
        means, sds, converged = self._best(data, generator)
        gains = elbo_gain(self.model, self.model.rows(data), self.encode(data), (means, sds), generator)
        return AmortisationGap(*gains, converged)

    def collapse(self, data: Any, *, threshold: float = 0.01, rng: Seed = None) -> Collapse:
        """Check each latent dimension for posterior collapse.

        Parameters
        ----------
        data
            One datum in each row.
        threshold
            The mean KL from the prior, in nats, under which a dimension has collapsed.
        rng
            A seed or generator.

        Returns
        -------
        Collapse
            Which dimensions have collapsed, and whether the encoder or the decoder is the cause.
        """
        threshold = check_positive("threshold", threshold)
        best = self._best(data, np.random.default_rng(rng))[:2]
        return Collapse(kl_from_prior(*self.encode(data)).mean(axis=0), kl_from_prior(*best).mean(axis=0), threshold)

    def _best(self, data: Any, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        return best_gaussians(self.model, self.model.rows(data), *self.encode(data), rng)


def kl_from_prior(means: Array, sds: Array) -> Array:
    """The KL divergence of each normal factor from the standard normal."""
    return (means**2 + sds**2 - 1) / 2 - np.log(sds)
