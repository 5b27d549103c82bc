"""Bounds on a fit's error that need no reference (Huggins, Kasprzak, Campbell and Broderick 2020)."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from vbdecide.approximators.approximation import Approximation, model_and_density
from vbdecide.approximators.corrections.importance import smoothed_weights
from vbdecide.approximators.density_checks import tails_too_light
from vbdecide.core.compute_budget import ComputeBudget
from vbdecide.core.errors import check_count
from vbdecide.core.estimate import Estimate
from vbdecide.core.pareto import tail_shape
from vbdecide.core.sample import Sample
from vbdecide.core.types import Array, Seed
from vbdecide.decisions.decision import Decision
from vbdecide.decisions.quantities.view import View
from vbdecide.distributions.densities import Density
from vbdecide.models.base import BaseModel
from vbdecide.numerics.chunked import chunks, log_densities
from vbdecide.numerics.modes.search import find_modes

# The ratios have a second moment only if their Pareto shape is below this.
_KHAT_LIMIT = 0.5
_PILOT = 2000
_REMEDY = "fit Variational('student_t', Alpha(2))"


@dataclass(frozen=True)
class WassersteinBounds:
    """What :func:`wasserstein_bounds` finds. An interval is that of the bound, and ``high`` is the end to rely on.

    Attributes
    ----------
    wasserstein_1, wasserstein_2
        Bounds on the distances to the posterior. Both bound the length of the error in the mean, and the second
        bounds the error in every sd.
    divergence
        The bound 2 (``cubo`` - ``elbo``) on the Renyi divergence of order 2 of the posterior from the fit.
    elbo, cubo
        The lower bound on the log evidence, and the chi-squared upper bound: half the log of E (p / q)^2.
    khat, draws
        The Pareto shape of the ratios, and the number of draws behind it and all the rest. From 0.5 up the squared
        ratios may have no mean, so the upper bounds are infinite.
    """

    wasserstein_1: Estimate
    wasserstein_2: Estimate
    divergence: Estimate
    elbo: Estimate
    cubo: Estimate
    khat: float
    draws: int


def _ends(estimate: Estimate) -> Array:
    return np.array([estimate.value, estimate.low, estimate.high])


def _upper_bound(ends: Array, note: str | None = None) -> Estimate:
    value, low, high = np.nan_to_num(ends, nan=np.inf, posinf=np.inf, neginf=-np.inf)
    return Estimate(value, low, high, "upper_bound", note=note)


def _mean(values: Array) -> Estimate:
    return Sample.of(values).estimate(values)


def _missed_modes(model: BaseModel, q: Density, least_log_q: float, hint: Array, rng: np.random.Generator) -> float:
    """The log integral of p^2 / q around the posterior's modes, where q is lower than at any of its own draws."""
    parts = [-np.inf]
    for peak in find_modes(model, hint, rng, ComputeBudget()).peaks:
        z = peak.gaussian.sample(_PILOT, rng)
        # Only a mode that the fit misses altogether is added; the tails of the one that it covers are checked apart.
        if peak.settled and np.median(log_q := q.log_prob(z)) < least_log_q:
            terms = 2 * log_densities(model, z) - log_q - peak.gaussian.log_prob(z)
            parts.append(special.logsumexp(terms[log_q < least_log_q]) - np.log(_PILOT))
    return float(special.logsumexp(parts))


def _withheld(bound: Estimate, reason: str) -> Estimate:
    return replace(bound, value=np.inf, high=np.inf, note=reason)


@np.errstate(divide="ignore")
def _cubo(ratios: Array, missed: float) -> Estimate:
    """Half the log integral of p^2 / q, from the log ratios at the fit's draws and the log of the ``missed`` part."""
    top = ratios.max()
    visited = 2 * top + np.log(_ends(_mean(np.exp(2 * (ratios - top))).clipped(0)))
    return _upper_bound(np.logaddexp(visited, missed) / 2)


@np.errstate(over="ignore", invalid="ignore")
def _distance(order: int, squares: Array, divergence: Estimate) -> Estimate:
    """The bound on the Wasserstein distance of this order, from the draws' squared distances to their mean."""
    moment = _ends(_mean(squares**order).clipped(0))
    bound = _upper_bound(2 * (moment * np.expm1(_ends(divergence))) ** (0.5 / order), divergence.note)
    if bound.note is None and order * tail_shape(squares) >= 1:
        return _withheld(bound, f"Under the fit, the quantity seems to have no moment of order {2 * order}.")
    return bound


def wasserstein_bounds(
    approximation: Approximation,
    of: str | Callable[[View], ArrayLike] | None = None,
    *,
    n: int = 100_000,
    check_tails: bool = True,
    rng: Seed = None,
) -> WassersteinBounds:
    """Upper bounds on the Wasserstein distances from a fit to its posterior, from the fit's own draws.

    With d the bound on the divergence and m the fit's mean, the distance of order p is at most
    2 (E |x - m|^(2p))^(1 / 2p) (exp(d) - 1)^(1 / 2p). That is loose, often by a factor of ten or more, so a large
    bound does not show that the fit is poor. The modes are searched for, as the ratios cannot show a missed one.

    Parameters
    ----------
    approximation
        A fit with a model and a density. ``Variational("student_t", Alpha(2))`` makes the bounds finite most often.
    of
        An expression or a function of the draws, as in :class:`vbdecide.Decision`, whose Euclidean distance is
        meant. By default it is the whole unconstrained vector.
    n
        The number of draws.
    check_tails
        Pass False only to compare with published figures. The formula is then applied even where the squared ratios
        may have no mean, and the result can be far too small.
    rng
        A seed or generator.

    Returns
    -------
    WassersteinBounds
        A bound that the draws cannot support is infinite, and its ``note`` says why.

    References
    ----------
    Huggins, Kasprzak, Campbell and Broderick (2020), Validated variational inference via practical posterior error
    bounds, AISTATS.

    Examples
    --------
    >>> import vbdecide as vb
    >>> fit = vb.fit(vb.models.gaussian([0, 0], [[1, 0.2], [0.2, 1]]), rng=0)
    >>> wasserstein_bounds(fit, "theta[0]", n=10_000, rng=0).wasserstein_1.high < 1
    True
    """
    model, q = model_and_density(approximation, "wasserstein_bounds")
    n, generator = check_count("n", n, 1000), np.random.default_rng(rng)
    quantity = None if of is None else Decision("squared", of).quantity

    def measured(z: Array) -> Array:
        return z if quantity is None else quantity(model.to_draws(z)).reshape(len(z), -1)

    pilot = q.sample(_PILOT, generator)
    centre = measured(pilot).mean(axis=0)
    log_p, log_q, squares = np.empty((3, n))
    for rows in chunks(n, model.dim):
        z = q.sample(rows.stop - rows.start, generator)
        log_p[rows], log_q[rows] = log_densities(model, z), q.log_prob(z)
        squares[rows] = np.sum((measured(z) - centre) ** 2, axis=1)
    ratios = log_p - log_q
    khat = smoothed_weights(ratios)[1]
    elbo = _mean(ratios) if np.isfinite(ratios).all() else Estimate(-np.inf, -np.inf, -np.inf)
    cubo = _cubo(ratios, _missed_modes(model, q, log_q.min(), pilot, generator))
    if check_tails and khat >= _KHAT_LIMIT:
        cubo = _withheld(cubo, f"k-hat is {khat:.2f} from {n:,} draws, so the bound may be infinite; {_REMEDY}.")
    elif check_tails and tails_too_light(model, q, 2, generator):
        cubo = _withheld(cubo, f"Beyond its draws the fit falls off much faster than the posterior; {_REMEDY}.")
    gap = 2 * (_ends(cubo) - [elbo.value, elbo.high, elbo.low])
    divergence = _upper_bound(np.maximum(gap, 0), cubo.note)
    first, second = (_distance(order, squares, divergence) for order in (1, 2))
    return WassersteinBounds(
        wasserstein_1=min(first, second, key=float),
        wasserstein_2=second,
        divergence=divergence,
        elbo=replace(elbo, kind="lower_bound"),
        cubo=cubo,
        khat=khat,
        draws=n,
    )
