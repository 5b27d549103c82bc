"""The Donsker-Varadhan tilt, and the worst risk among distributions near a fit."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import optimize, special

from vbdecide.approximators.approximation import Approximation
from vbdecide.core.draws import Draws
from vbdecide.core.errors import InputError, check_count, check_positive
from vbdecide.core.estimate import Estimate
from vbdecide.core.sample import Sample
from vbdecide.core.types import Array, Seed
from vbdecide.decisions.decision import Decision
from vbdecide.decisions.risks import Mean

_FEWEST_EFFECTIVE = 400


@dataclass(frozen=True, eq=False)
class Tilt:
    """Draws reweighted by exp(f): the distribution that maximises E f minus its KL from the original.

    That maximum is ``log_normaliser``, log E exp(f), and ``kl`` is the divergence at it.
    """

    draws: Draws
    log_normaliser: float
    kl: float


def _tilted(weights: Array, values: Array) -> tuple[Array, float, float]:
    """Normalised log weights, the log normaliser and the KL divergence."""
    with np.errstate(divide="ignore"):
        terms = np.log(weights) + values
    normaliser = float(special.logsumexp(terms))
    return terms - normaliser, normaliser, float(np.exp(terms - normaliser) @ (values - normaliser))


def tilt(draws: Draws, values: Any) -> Tilt:
    """Tilt ``draws`` by the exponential of ``values``.

    Parameters
    ----------
    draws
        The distribution to tilt.
    values
        The function f at each draw.

    Returns
    -------
    Tilt
        The reweighted draws, log E exp(f), and their KL from the original.
    """
    values = np.asarray(values, dtype=float)
    if values.shape != (draws.n_draws,) or not np.isfinite(values).all():
        raise InputError(f"tilt needs one finite value for each of the {draws.n_draws} draws; got {values.shape}.")
    log_weights, normaliser, kl = _tilted(draws.weights, values)
    return Tilt(draws.replace(log_weights=log_weights), normaliser, kl)


@dataclass(frozen=True, eq=False)
class WorstRisk:
    """An action's risk under the fit (``nominal``) and under the least favourable nearby distribution (``draws``)."""

    action: Any
    radius: float
    nominal: Estimate
    worst: Estimate
    draws: Draws


def worst_risk(
    approximation: Approximation | Draws,
    decision: Decision,
    radius: float,
    *,
    action: Any = None,
    n: int = 40_000,
    rng: Seed = None,
) -> WorstRisk:
    """The largest expected loss over all P with KL(P || fit) at most ``radius``.

    The worst P is the fit tilted by a multiple of the loss. Note the direction: the ELBO's gap is KL(fit || P), and
    a small gap does not put the posterior in this ball. Where the tilt rests on too few draws the result is marked
    as a lower bound; for a loss with tails heavier than exponential the true value is infinite.

    Parameters
    ----------
    approximation
        A fit, from which ``n`` draws are taken, or draws.
    decision
        A single decision about the parameters, with the mean as its risk.
    radius
        In nats. Shifting a Gaussian by s sds costs s^2 / 2.
    action
        By default the one that the fit picks.
    n, rng
        The number of draws to take from a fit, and a seed or generator.

    Returns
    -------
    WorstRisk
        The nominal and the worst risk, and the least favourable draws.
    """
    radius = check_positive("radius", radius)
    if not isinstance(decision, Decision) or not isinstance(decision.risk, Mean):
        raise InputError("worst_risk needs a vb.Decision whose risk is the mean; leave risk out.")
    if isinstance(approximation, Approximation):
        draws = approximation.sample(check_count("n", n, 2), rng)
    else:
        draws = approximation if isinstance(approximation, Draws) else Draws(approximation)
    problem = decision.problem(draws)
    action = problem.solve() if action is None else action
    if not np.isfinite(losses := problem.losses(action)).all():
        raise InputError(f"The loss of action {action!r} is not finite for every draw; choose an allowed action.")
    sample = Sample.of(losses, draws)
    unit = float(sample.sd) or 1.0
    below_top = (losses - losses[draws.weights > 0].max()) / unit

    def spare(rate: float) -> float:
        return radius - _tilted(draws.weights, rate * below_top)[2]

    # If the ball holds all mass on the largest loss seen, no finite tilt reaches its edge.
    rate = 1e6 if spare(1e6) > 0 else optimize.brentq(spare, 0, 1e6)
    worst = tilt(draws, rate * below_top)
    value = float(worst.draws.weights @ losses)
    ratios = np.exp(np.minimum(rate * below_top - worst.log_normaliser, 300))
    estimate = sample.estimate(value + (ratios - 1) * unit / rate)
    effective = sample.effective_size * float((draws.weights @ draws.weights) / np.sum(worst.draws.weights**2))
    if effective < _FEWEST_EFFECTIVE or not np.ptp(losses):
        note = "Too few draws reach the worst losses; use more draws or a smaller radius."
        estimate = replace(estimate, kind="lower_bound", note=note)
    return WorstRisk(action, radius, sample.estimate(losses), estimate, worst.draws)
