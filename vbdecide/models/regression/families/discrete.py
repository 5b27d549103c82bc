"""Binomial, Poisson and negative binomial responses."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import special

from vbdecide.core.types import Array
from vbdecide.distributions import counts
from vbdecide.models.builtin import column, sum_of_logs
from vbdecide.models.priors import InverseGamma, ScalePrior
from vbdecide.models.regression.families.base import RowFamily, Terms, refuse
from vbdecide.models.regression.rows import Rows


def _flat(quantile: Callable[..., Array], u: Array, *arguments: Any) -> Array:
    return quantile(*(a.ravel() for a in np.broadcast_arrays(u, *arguments))).reshape(u.shape)


class Binomial(RowFamily):
    """Successes out of ``trials``, or out of one, with a logit link."""

    def check(self, rows: Rows, response: str) -> None:
        if rows.trials is None:
            rule = "the bernoulli family needs 0 or 1, so recode it, or use family='binomial' with trials"
            refuse((rows.y != 0) & (rows.y != 1), rows, response, rule)
        else:
            bad = (rows.y < 0) | (rows.y > rows.trials) | (rows.y % 1 != 0)
            refuse(bad, rows, response, "the binomial family needs a whole number of successes from 0 to the trials")

    def typical(self, rows: Rows) -> tuple[float, float]:
        share = (rows.y.sum() + 0.5) / ((len(rows) if rows.trials is None else rows.trials.sum()) + 1)
        return float(special.logit(share) - (0 if rows.offset is None else rows.offset.mean())), 1.0

    def terms(self, eta: Array, rows: Rows, logs: Sequence[Any], gradient: bool) -> Terms:
        base = np.exp(eta)
        base += 1
        total = sum_of_logs(base) if rows.trials is None else rows.trials @ np.log(base)
        if not (total if eta.ndim == 1 else total.max()) < np.inf:
            total = (np.ones(len(eta)) if rows.trials is None else rows.trials) @ np.logaddexp(0, eta)
        value = rows.y @ eta - total
        if not gradient:
            return value, None, ()
        trials = 1.0 if rows.trials is None else column(rows.trials, eta)
        slope = np.divide(trials, base, out=base)
        slope += column(rows.y, eta) - trials
        return value, slope, ()

    def summarise(self, rows: Rows) -> float:
        if rows.trials is None:
            return 0.0
        return -float(np.sum(special.betaln(rows.y + 1, rows.trials - rows.y + 1) + np.log1p(rows.trials)))

    def curvature(self, eta: Array, rows: Rows, logs: Sequence[Any]) -> Array:
        odds = np.exp(-np.abs(eta))
        return (1.0 if rows.trials is None else rows.trials) * odds / (1 + odds) ** 2

    def mean(self, eta: Array, scales: Sequence[Array], trials: Any) -> Array:
        return special.expit(eta) * (1.0 if trials is None else trials)

    def quantile(self, u: Array, eta: Array, scales: Sequence[Array], trials: Any) -> Array:
        if trials is None:
            return (u * (1 + np.exp(eta)) > 1).astype(float)
        return _flat(counts.binomial_quantile, u, eta, trials)

    def distribution(self, eta: Array, scales: Sequence[Array], trials: Any) -> Any:
        from scipy import stats

        return stats.bernoulli(special.expit(eta)) if trials is None else stats.binom(trials, special.expit(eta))


class Poisson(RowFamily):
    """Counts with a log link."""

    def check(self, rows: Rows, response: str) -> None:
        rule = "counts must be whole numbers from 0, so for a rate give the count and offset(log(exposure))"
        refuse((rows.y < 0) | (rows.y % 1 != 0), rows, response, rule)

    def typical(self, rows: Rows) -> tuple[float, float]:
        exposure = np.log(len(rows)) if rows.offset is None else special.logsumexp(rows.offset)
        return float(np.log(rows.y.sum() + 0.5) - exposure), 1.0

    def terms(self, eta: Array, rows: Rows, logs: Sequence[Any], gradient: bool) -> Terms:
        value = rows.y @ eta
        mean = np.exp(eta, out=eta)
        return value - np.add.reduce(mean), column(rows.y, eta) - mean if gradient else None, ()

    def summarise(self, rows: Rows) -> Any:
        return -float(special.gammaln(rows.y + 1).sum())

    def curvature(self, eta: Array, rows: Rows, logs: Sequence[Any]) -> Array:
        return np.exp(eta)

    def mean(self, eta: Array, scales: Sequence[Array], trials: Any) -> Array:
        return np.exp(eta)

    def quantile(self, u: Array, eta: Array, scales: Sequence[Array], trials: Any) -> Array:
        return _flat(counts.poisson_quantile, u, np.exp(eta))

    def distribution(self, eta: Array, scales: Sequence[Array], trials: Any) -> Any:
        from scipy import stats

        return stats.poisson(np.exp(eta))


class NegativeBinomial(Poisson):
    """Counts with a log link and variance ``mean + mean ** 2 / phi``."""

    scales = ("phi",)

    def default_priors(self, spread: float) -> tuple[ScalePrior, ...]:
        # Its long right tail leaves room for counts that are nearly Poisson.
        return (InverseGamma(0.4, 0.3),)

    def first_guess(self, spread: float) -> tuple[float, ...]:
        return (1.0,)

    def terms(self, eta: Array, rows: Rows, logs: Sequence[Any], gradient: bool) -> Terms:
        phi = np.exp(logs[0])
        eta -= logs[0]
        odds = np.exp(eta)
        softplus = np.log1p(odds)
        shared = phi * np.add.reduce(softplus)
        value = rows.y @ (eta - softplus) - shared
        if not gradient:
            return value, None, ()
        slope = (column(rows.y, eta) - phi * odds) / (1 + odds)
        return value, slope, (-np.add.reduce(slope) - shared,)

    def summarise(self, rows: Rows) -> Any:
        return np.unique(rows.y[rows.y > 0], return_counts=True)

    def rest(self, summary: Any, logs: Sequence[Any]) -> tuple[Any, Sequence[Any]]:
        phi = np.exp(logs[0])
        y, repeats = summary[0][:, None] if np.ndim(phi) else summary[0], summary[1]
        # Differences of log gammas and digammas cancel when phi is large.
        rise = np.where(
            phi < 1e5, special.psi(y + phi) - special.psi(phi), np.log1p(y / phi) + y / (2 * phi * (phi + y))
        )
        return -repeats @ (special.betaln(y, phi) + np.log(y)), (phi * (repeats @ rise),)

    def curvature(self, eta: Array, rows: Rows, logs: Sequence[Any]) -> Array:
        return (rows.y + np.exp(logs[0])) * special.expit(eta - logs[0]) * special.expit(logs[0] - eta)

    def quantile(self, u: Array, eta: Array, scales: Sequence[Array], trials: Any) -> Array:
        return _flat(counts.negative_binomial_quantile, u, np.exp(eta), scales[0])

    def distribution(self, eta: Array, scales: Sequence[Array], trials: Any) -> Any:
        from scipy import stats

        return stats.nbinom(scales[0], special.expit(np.log(scales[0]) - eta))
