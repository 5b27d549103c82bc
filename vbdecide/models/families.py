"""Response distributions of :func:`vbdecide.models.glm`.

``eta`` is the linear predictor, of shape (rows,) for one draw or (rows, n) for n. ``logs`` holds
the logarithm of each of the family's own parameters, as one number or n.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
from scipy import special

from vbdecide.core.errors import InputError
from vbdecide.core.types import Array
from vbdecide.models import counts
from vbdecide.models.builtin import column, inner, sum_of_logs
from vbdecide.models.priors import Exponential, Gamma, InverseGamma, ScalePrior
from vbdecide.models.rows import Rows

# The log likelihood, then its derivatives in eta and in each of the logs if they were asked for.
Terms = tuple[Any, Any, Sequence[Any]]


class Family(ABC):
    """A distribution of the response given the linear predictor and the positive parameters in ``scales``."""

    scales: ClassVar[tuple[str, ...]] = ()

    def check(self, rows: Rows, response: str) -> None:  # noqa: B027
        """Raise if a response is outside the support."""

    @abstractmethod
    def typical(self, rows: Rows) -> tuple[float, float]:
        """The level and the spread of the linear predictor, without its offset, that the data suggest."""

    def default_priors(self, spread: float) -> tuple[ScalePrior, ...]:
        """One weakly informative prior for each of ``scales``."""
        return ()

    def first_guess(self, spread: float) -> tuple[float, ...]:
        """One starting value for each of ``scales``."""
        return ()

    @abstractmethod
    def mean(self, eta: Array, scales: Sequence[Array], trials: Any) -> Array:
        """The mean response."""

    @abstractmethod
    def quantile(self, u: Array, eta: Array, scales: Sequence[Array], trials: Any) -> Array:
        """The inverse distribution function at ``u``, which has the shape of ``eta``."""


class RowFamily(Family):
    """A family whose likelihood has to visit every row."""

    @abstractmethod
    def terms(self, eta: Array, rows: Rows, logs: Sequence[Any], gradient: bool) -> Terms:
        """The part of the log likelihood that depends on ``eta``, which may be overwritten."""

    @abstractmethod
    def summarise(self, rows: Rows) -> Any:
        """What :meth:`rest` needs of the data."""

    def rest(self, summary: Any, logs: Sequence[Any]) -> tuple[Any, Sequence[Any]]:
        """The other part, and its derivatives in ``logs``."""
        return summary, ()

    @abstractmethod
    def curvature(self, eta: Array, rows: Rows, logs: Sequence[Any]) -> Array:
        """Minus the second derivative in ``eta``, for one draw."""


def _refuse(bad: Array, rows: Rows, response: str, rule: str) -> None:
    if bad.any():
        first = int(np.argmax(bad))
        raise InputError(f"The response {response!r} is {rows.y[first]:g} in row {first + 1}; {rule}.")


def _level_and_spread(y: Array, offset: Array | None) -> tuple[float, float]:
    values = y if offset is None else y - offset
    level, spread = float(values.mean()), float(values.std())
    return level, spread if spread > 1e-14 * abs(level) else abs(level) or 1.0


def _flat(quantile: Callable[..., Array], u: Array, *arguments: Any) -> Array:
    return quantile(*(a.ravel() for a in np.broadcast_arrays(u, *arguments))).reshape(u.shape)


class Normal(Family):
    """Normal with sd ``sigma``."""

    scales = ("sigma",)

    def normalised(self, y: Array) -> tuple[Array, float]:
        """The responses on the scale where they are normal, and the log Jacobian of that map."""
        return y, 0.0

    def typical(self, rows: Rows) -> tuple[float, float]:
        return _level_and_spread(self.normalised(rows.y)[0], rows.offset)

    def default_priors(self, spread: float) -> tuple[ScalePrior, ...]:
        return (Exponential(1 / spread),)

    def first_guess(self, spread: float) -> tuple[float, ...]:
        return (spread,)

    def mean(self, eta: Array, scales: Sequence[Array], trials: Any) -> Array:
        return eta

    def quantile(self, u: Array, eta: Array, scales: Sequence[Array], trials: Any) -> Array:
        return eta + scales[0] * special.ndtri(u)


class LogNormal(Normal):
    """The response's logarithm is normal with sd ``sigma``."""

    def check(self, rows: Rows, response: str) -> None:
        _refuse(rows.y <= 0, rows, response, "the lognormal family needs values above 0")

    def normalised(self, y: Array) -> tuple[Array, float]:
        logs = np.log(y)
        return logs, -float(logs.sum())

    def mean(self, eta: Array, scales: Sequence[Array], trials: Any) -> Array:
        return np.exp(eta + scales[0] ** 2 / 2)

    def quantile(self, u: Array, eta: Array, scales: Sequence[Array], trials: Any) -> Array:
        return np.exp(super().quantile(u, eta, scales, trials))


class Student(RowFamily):
    """Student t with scale ``sigma`` and ``nu`` degrees of freedom."""

    scales = ("sigma", "nu")

    def typical(self, rows: Rows) -> tuple[float, float]:
        return _level_and_spread(rows.y, rows.offset)

    def default_priors(self, spread: float) -> tuple[ScalePrior, ...]:
        return Exponential(1 / spread), Gamma(2, 0.1)

    def first_guess(self, spread: float) -> tuple[float, ...]:
        return spread, 5.0

    def terms(self, eta: Array, rows: Rows, logs: Sequence[Any], gradient: bool) -> Terms:
        nu, unit = np.exp(logs[1]), np.exp(-2 * logs[0] - logs[1])
        residual = np.subtract(column(rows.y, eta), eta, out=eta)
        base = residual * residual * unit + 1
        if not np.isfinite(total := sum_of_logs(base)).all():
            total = np.log(base).sum(axis=0)
        if not gradient:
            return -(nu + 1) / 2 * total, None, ()
        slope = residual / base * ((nu + 1) * unit)
        squares = inner(slope, residual)
        return -(nu + 1) / 2 * total, slope, (squares, (squares - nu * total) / 2)

    def summarise(self, rows: Rows) -> int:
        return len(rows)

    def rest(self, summary: Any, logs: Sequence[Any]) -> tuple[Any, Sequence[Any]]:
        half = np.exp(logs[1]) / 2
        value = -special.betaln(half, 0.5) - logs[1] / 2 - logs[0]
        return summary * value, (-summary, summary * (half * (special.psi(half + 0.5) - special.psi(half)) - 0.5))

    def curvature(self, eta: Array, rows: Rows, logs: Sequence[Any]) -> Array:
        unit = np.exp(-2 * logs[0] - logs[1])
        squares = (rows.y - eta) ** 2 * unit
        return (np.exp(logs[1]) + 1) * unit * (1 - squares) / (1 + squares) ** 2

    def mean(self, eta: Array, scales: Sequence[Array], trials: Any) -> Array:
        return eta

    def quantile(self, u: Array, eta: Array, scales: Sequence[Array], trials: Any) -> Array:
        return eta + scales[0] * special.stdtrit(scales[1], u)


class Binomial(RowFamily):
    """Successes out of ``trials``, or out of one, with a logit link."""

    def check(self, rows: Rows, response: str) -> None:
        if rows.trials is None:
            rule = "the bernoulli family needs 0 or 1, so recode it, or use family='binomial' with trials"
            _refuse((rows.y != 0) & (rows.y != 1), rows, response, rule)
        else:
            bad = (rows.y < 0) | (rows.y > rows.trials) | (rows.y % 1 != 0)
            _refuse(bad, rows, response, "the binomial family needs a whole number of successes from 0 to the trials")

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


class Poisson(RowFamily):
    """Counts with a log link."""

    def check(self, rows: Rows, response: str) -> None:
        rule = "counts must be whole numbers from 0, so for a rate give the count and offset(log(exposure))"
        _refuse((rows.y < 0) | (rows.y % 1 != 0), rows, response, rule)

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


FAMILIES: dict[str, Family] = {
    "gaussian": Normal(),
    "student_t": Student(),
    "bernoulli": Binomial(),
    "binomial": Binomial(),
    "poisson": Poisson(),
    "negative_binomial": NegativeBinomial(),
    "lognormal": LogNormal(),
}
