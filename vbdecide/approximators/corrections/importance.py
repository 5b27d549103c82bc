"""What the ratios of posterior to fit give: corrected draws, and bounds on the evidence."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from vbdecide.approximators.approximation import Approximation, Convergence, Method, announced, model_and_density
from vbdecide.approximators.fit import as_method
from vbdecide.core.draws import Draws, Source
from vbdecide.core.errors import FitError, check_count
from vbdecide.core.estimate import Estimate
from vbdecide.core.pareto import KHAT_LIMIT, smooth_log_weights
from vbdecide.core.sample import Sample
from vbdecide.core.types import Array, Seed
from vbdecide.models.base import BaseModel
from vbdecide.numerics.chunked import log_ratios, log_ratios_at

_PILOT = 4000


def smoothed_weights(ratios: Array) -> tuple[Array, float]:
    """Normalised Pareto-smoothed log weights and k-hat, from the log ratios at a fit's draws."""
    if not np.isfinite(ratios.max()):
        raise FitError("The model's density is zero or infinite where the fit draws; pass a fit of this model.")
    return smooth_log_weights(ratios)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class WeightedApproximation(Approximation):
    """A fit whose draws carry Pareto-smoothed importance weights. It has no density.

    Attributes
    ----------
    proposal
        The fit that the draws come from.
    khat
        The Pareto shape of 4,000 ratios. Above 0.7 the weights cannot be trusted.
    efficiency
        The effective size of those draws as a share of their number.
    """

    proposal: Approximation
    khat: float
    efficiency: float

    def sample(self, n: int, rng: Seed = None, *, stratified: bool = False) -> Draws:
        model, density = model_and_density(self.proposal, "Importance weighting")
        z = density.sample(check_count("n", n, 2), np.random.default_rng(rng), stratified=stratified)
        ratios = log_ratios_at(model, density, z)
        return model.to_draws(
            z,
            source=Source(method=self.method, independent=True, approximate=True),
            log_weights=smoothed_weights(ratios)[0],
        )


def _weighted(approximation: Approximation, rng: np.random.Generator) -> WeightedApproximation:
    model, density = model_and_density(approximation, "Importance weighting")
    log_weights, khat = smoothed_weights(log_ratios(model, density, _PILOT, rng))
    remedy = f", above {KHAT_LIMIT}; weight a fit with heavier tails, reparameterise the model, or use vb.reference"
    message = f"The weights have k-hat {khat:.2f} from {_PILOT:,} draws{'' if khat <= KHAT_LIMIT else remedy}."
    return WeightedApproximation(
        method=f"{approximation.method} + importance weights",
        model=model,
        convergence=Convergence(khat <= KHAT_LIMIT, message, draws=_PILOT),
        settings=approximation.settings and ParetoSmoothed(approximation.settings),
        proposal=approximation,
        khat=khat,
        efficiency=float(1 / np.exp(2 * log_weights).sum() / _PILOT),
    )


@dataclass(frozen=True)
class ParetoSmoothed(Method):
    """Fit, then apply :func:`pareto_smoothed`.

    Parameters
    ----------
    base
        The name or settings of the method to correct.
    """

    base: Method | str = "meanfield"

    @property
    def maximises_elbo(self) -> bool:
        return False

    def run(self, model: BaseModel, rng: np.random.Generator) -> WeightedApproximation:
        return _weighted(as_method(self.base).run(model, rng), rng)


def pareto_smoothed(approximation: Approximation, *, rng: Seed = None) -> WeightedApproximation:
    """Correct a fit by Pareto-smoothed importance weighting (Vehtari, Simpson, Gelman, Yao and Gabry).

    The result counts as not converged if k-hat is above 0.7. A low k-hat says nothing about mass that the fit
    never visits.

    Parameters
    ----------
    approximation
        A fit with a model and a density.
    rng
        A seed or generator.

    Returns
    -------
    WeightedApproximation
        Its draws carry weights, and its ``khat`` comes from 4,000 draws.
    """
    return announced(_weighted(approximation, np.random.default_rng(rng)))


def evidence_bound(approximation: Approximation, k: int = 1, *, n: int = 4000, rng: Seed = None) -> Estimate:
    """The importance-weighted lower bound on the log evidence, from ``n`` groups of ``k`` draws.

    With ``k=1`` it is the ELBO. It includes only the constants that the model's density includes.

    Parameters
    ----------
    approximation
        A fit with a model and a density.
    k
        The number of ratios averaged inside the logarithm.
    n
        The number of such averages.
    rng
        A seed or generator.

    Returns
    -------
    Estimate
        The bound, in nats, with its Monte Carlo interval.
    """
    model, density = model_and_density(approximation, "evidence_bound")
    ratios = log_ratios(model, density, check_count("k", k) * check_count("n", n, 2), np.random.default_rng(rng))
    terms = special.logsumexp(ratios.reshape(n, k), axis=1) - np.log(k)
    if np.isneginf(terms).any():
        return Estimate(-np.inf, -np.inf, -np.inf, note="The fit puts mass where the posterior has none.")
    return Sample.of(terms).estimate(terms)
