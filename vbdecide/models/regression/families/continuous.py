"""Normal, lognormal and Student t responses."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from vbdecide.core.types import Array
from vbdecide.models.builtin import column, inner, sum_of_logs
from vbdecide.models.priors import Exponential, Gamma, ScalePrior
from vbdecide.models.regression.families.base import ResponseFamily, RowFamily, Terms, refuse
from vbdecide.models.regression.rows import Rows


def _level_and_spread(y: Array, offset: Array | None) -> tuple[float, float]:
    values = y if offset is None else y - offset
    level, spread = float(values.mean()), float(values.std())
    return level, spread if spread > 1e-14 * abs(level) else abs(level) or 1.0


class NormalFamily(ResponseFamily):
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

    def distribution(self, eta: Array, scales: Sequence[Array], trials: Any) -> Any:
        from scipy import stats

        return stats.norm(eta, scales[0])


class LogNormalFamily(NormalFamily):
    """The response's logarithm is normal with sd ``sigma``."""

    mean_uses_scales = True

    def check(self, rows: Rows, response: str) -> None:
        refuse(rows.y <= 0, rows, response, "the lognormal family needs values above 0")

    def normalised(self, y: Array) -> tuple[Array, float]:
        logs = np.log(y)
        return logs, -float(logs.sum())

    def mean(self, eta: Array, scales: Sequence[Array], trials: Any) -> Array:
        return np.exp(eta + scales[0] ** 2 / 2)

    def quantile(self, u: Array, eta: Array, scales: Sequence[Array], trials: Any) -> Array:
        return np.exp(super().quantile(u, eta, scales, trials))

    def distribution(self, eta: Array, scales: Sequence[Array], trials: Any) -> Any:
        from scipy import stats

        return stats.lognorm(scales[0], scale=np.exp(eta))


class StudentFamily(RowFamily):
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

    def distribution(self, eta: Array, scales: Sequence[Array], trials: Any) -> Any:
        from scipy import stats

        return stats.t(scales[1], eta, scales[0])
