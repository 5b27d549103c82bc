"""Generalised variational Bayes: a loss takes the place of the negative log likelihood."""

import copy
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np

from vbdecide.approximators.approximation import Approximation, model_and_density
from vbdecide.approximators.variational.families import StudentT
from vbdecide.approximators.variational.method import Variational
from vbdecide.approximators.variational.objectives import Objective, ReverseKL
from vbdecide.core.batches import batches
from vbdecide.core.errors import InputError, check_finite, check_level, check_positive
from vbdecide.core.estimate import Estimate
from vbdecide.core.sample import Sample
from vbdecide.core.types import Array, Seed
from vbdecide.distributions.densities import Mixture
from vbdecide.models.base import BaseModel, DerivedModel
from vbdecide.numerics.chunked import chunks, log_ratios, log_ratios_at
from vbdecide.numerics.differences import numerical_gradient

_DRAWS = 4000
_CELLS = 2**20


class GibbsPosterior(DerivedModel):
    """The prior times exp(-learning_rate * loss). Its rows are the observations that the loss gives a value for."""

    def __init__(self, base: BaseModel, objective: "Generalised") -> None:
        super().__init__(base)
        self.prior, self.objective = base.prior_model(), objective
        self.differentiable = base.differentiable and objective.differentiable
        with np.errstate(all="ignore"):
            count = self.losses(base.initial_point()[None]).shape[1]
        self.n_rows = count if count > 1 else None
        self._columns, self._batch = np.arange(count), int(np.clip(_CELLS // count, 1, 256))
        self._weights = np.full(count, objective.learning_rate)

    def losses(self, z: Array) -> Array:
        """The user's losses, shape (draws, observations); one column if the loss gives only their sum."""
        values, loss = {name: value.copy() for name, value in self.constrain(z).items()}, self.objective.loss
        if self.objective.vectorized:
            losses = np.asarray(loss(values), dtype=float)
        else:
            losses = np.array([loss({name: v[i] for name, v in values.items()}) for i in range(len(z))], dtype=float)
        if losses.shape[:1] != (len(z),):
            raise InputError(f"The loss gave shape {losses.shape} for {len(z)} draws; keep the leading axis of draws.")
        # Several values for one observation are not independent, so they count as one loss.
        count = next((size for size in losses.shape[1:] if size > 1), 1)
        return losses.reshape(len(z), count, -1).sum(axis=2)

    def log_prior(self, z: Array) -> Array:
        return self.prior.logp(z)

    def prior_model(self) -> BaseModel:
        return self.prior

    def log_likelihood(self, z: Array) -> Array:
        with np.errstate(all="ignore"):
            parts = [self.losses(z[rows])[:, self._columns] @ self._weights for rows in batches(len(z), self._batch)]
        return -np.concatenate(parts)

    def logp(self, z: Array) -> Array:
        return self._total(self.prior.logp(z), self.log_likelihood(z))

    def logp_and_grad(self, z: Array) -> tuple[Array, Array]:
        (prior, slope), likelihood = self.prior.logp_and_grad(z), self.log_likelihood(z)
        with np.errstate(all="ignore"):
            return self._total(prior, likelihood), slope + numerical_gradient(self.log_likelihood, z, likelihood)

    @staticmethod
    def _total(prior: Array, likelihood: Array) -> Array:
        # The loss need not be defined where the prior has no mass.
        return prior + np.where(prior == -np.inf, 0, likelihood)

    def on_rows(self, index: Array, weight: float = 1.0) -> Self:
        other = copy.copy(self)
        other.n_rows, other._columns, other._weights = len(index), self._columns[index], weight * self._weights[index]
        return other


@dataclass(frozen=True)
class Generalised(Objective):
    """Minimise E loss + KL(q || prior) / learning_rate.

    This is reverse KL against the Gibbs posterior, which becomes the result's ``model``, so references and
    reports judge the fit against it. The model given to ``fit`` supplies the parameters and the prior, and
    its likelihood is set aside. A ``vb.Model`` that was not written in parts is taken as the prior. Any other
    model whose prior cannot be told from its likelihood is refused. See Bissiri, Holmes and Walker (2016).

    Parameters
    ----------
    loss
        Takes a dict of constrained values and gives the loss of each observation, or their sum. The observations
        lie on the first axis, and any further axes are summed.
    learning_rate
        With the negative log likelihood as the loss, 1 gives the usual posterior.
    vectorized
        The loss takes and gives a leading batch axis.
    differentiable
        Pass False if the loss has jumps, as the zero-one loss has.
    """

    loss: Callable[[Any], Any]
    learning_rate: float = 1.0
    _: KW_ONLY
    vectorized: bool = False
    differentiable: bool = True

    def __post_init__(self) -> None:
        if not callable(self.loss):
            raise InputError(f"loss must be a function of a dict of parameter values, but got {self.loss!r}.")
        check_positive("learning_rate", self.learning_rate)

    @property
    def name(self) -> str:
        return f"generalised, learning rate {self.learning_rate:g}"

    def target(self, model: BaseModel) -> tuple[BaseModel, Objective]:
        return GibbsPosterior(model, self), ReverseKL()


@dataclass(frozen=True)
class PacBayesBound:
    """A bound on the loss of a new observation, averaged over the fit, with the two estimates that make it."""

    bound: Estimate
    empirical_risk: Estimate
    kl: Estimate
    confidence: float


def _log_mass(prior: BaseModel, rng: np.random.Generator) -> Estimate:
    """The log of the prior's integral by importance sampling, as a user's prior may lack its constants."""
    fitted = Variational(StudentT(), tolerance=0.05).run(prior, rng).density
    ratios = log_ratios(prior, Mixture(np.array([0.5, 0.5]), (fitted, fitted.heavy_tailed())), 4 * _DRAWS, rng)
    weights = np.exp(ratios - ratios.max())
    mass = Sample.of(weights).estimate(weights)
    return Estimate(*(ratios.max() + np.log([mass.value, max(mass.low, 1e-300), mass.high])))


def pac_bayes_bound(
    approximation: Approximation, limits: tuple[float, float] = (0, 1), confidence: float = 0.95, *, rng: Seed = None
) -> PacBayesBound:
    """Catoni's bound on the expected loss of one new observation, for a generalised fit.

    With n independent observations whose losses lie within ``limits``, a range of length C, and a prior and
    learning rate eta chosen without the data, with probability ``confidence`` over the data::

        risk <= empirical risk + (KL(q || prior) - log(1 - confidence)) / (eta n) + eta C^2 / 8

    It follows from the Donsker-Varadhan identity, and the generalised objective minimises its right side. The
    loss must give one value for each observation.

    Parameters
    ----------
    approximation
        A fit made with the :class:`Generalised` objective.
    limits
        The least and the greatest loss that an observation can have.
    confidence
        The probability, over the data, that the bound holds.
    rng
        A seed or generator.

    Returns
    -------
    PacBayesBound
        The bound, with the empirical risk and the KL in it.
    """
    model, density = model_and_density(approximation, "pac_bayes_bound")
    if not isinstance(model, GibbsPosterior):
        raise InputError("pac_bayes_bound needs a fit made with the Generalised objective.")
    if model.prior_uses_data:
        raise InputError(
            "The model's default priors are scaled to the data, and the bound holds only for a prior chosen "
            "without them; give every prior yourself."
        )
    (low, high), generator = (check_finite("Each limit", end) for end in limits), np.random.default_rng(rng)
    surprise, rate = -np.log1p(-check_level("confidence", confidence)), model.objective.learning_rate
    z = density.sample(_DRAWS, generator)
    if (n := model.n_rows) is None:
        raise InputError("The loss gives one number; for a PAC-Bayes bound return the loss of each observation.")
    risks = np.empty(_DRAWS)
    for rows in chunks(_DRAWS, n):
        losses = model.losses(z[rows])
        if not np.all((losses >= low) & (losses <= high)):
            raise InputError(f"Some losses lie outside limits={limits}; the bound needs limits that always hold.")
        risks[rows] = losses.mean(axis=1)
    mass, sample = _log_mass(model.prior, generator), Sample.of(risks)
    excess = mass.value - log_ratios_at(model.prior, density, z)

    def widened(values: Array, share: float) -> tuple[float, float, float]:
        own = sample.estimate(values)
        margin = float(np.hypot(own.high - own.value, share * (mass.high - mass.value)))
        return own.value, own.value - margin, own.value + margin

    terms = risks + (excess + surprise) / (rate * n) + rate * (high - low) ** 2 / 8
    bound = Estimate(*widened(terms, 1 / (rate * n)), kind="upper_bound")
    return PacBayesBound(bound, sample.estimate(risks), Estimate(*widened(excess, 1)), confidence)
