"""The posterior of a regression: coefficients, positive scales and varying intercepts."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from vbdecide.core.types import Array, Values
from vbdecide.distributions.densities import LOG_ROOT_TWO_PI
from vbdecide.models.base import ExactPosterior
from vbdecide.models.builtin import RowModel, inner
from vbdecide.models.constraints import positive, real
from vbdecide.models.priors import ScalePrior
from vbdecide.models.regression.coefficients import CoefficientPriors
from vbdecide.models.regression.design.formulas import Design
from vbdecide.models.regression.families.base import ResponseFamily
from vbdecide.models.regression.initial_values import rough_fit
from vbdecide.models.regression.likelihoods import NormalLikelihood, Parameters, likelihood_of
from vbdecide.models.regression.linear_gaussian import LinearGaussian, gaussian_posterior
from vbdecide.models.regression.prediction import Predictor
from vbdecide.models.regression.rows import Rows, add_by_level

# Centring suits a grouping once a typical group's data outweigh its prior by about this factor.
_CENTRE_ABOVE = 3.0


@dataclass(frozen=True)
class ScaleParameter:
    """A positive parameter: fixed at ``value`` if it has no prior, else first guessed to be that."""

    name: str
    prior: ScalePrior | None
    value: float


def unused_name(name: str, taken: Iterable[str]) -> str:
    """``name``, with underscores added if a coefficient already has it."""
    return unused_name(f"{name}_", taken) if name in taken else name


class Regression(RowModel):
    """A generalised linear model; see :func:`vbdecide.models.glm`.

    The unconstrained vector is the coefficients, the logs of the free ``scales`` (the family's, then one
    sd for each grouping), and each grouping's effects, divided by their sd unless it is ``centered``.
    """

    def __init__(
        self,
        design: Design,
        rows: Rows,
        family: ResponseFamily,
        prior: CoefficientPriors,
        scales: Sequence[ScaleParameter],
        centered: bool | None = None,
    ) -> None:
        self.design, self.rows, self.family, self.prior, self.scales = design, rows, family, prior, tuple(scales)
        self.n_rows = len(rows)
        self.likelihood = likelihood_of(family, rows)
        self._beta_name = unused_name("beta", design.names)
        levels = {unused_name(f"r_{g.name}", design.names): g.levels for g in design.groupings}
        self._p, self._n_own = len(design.names), len(family.scales)
        free = {scale.name: positive() for scale in scales if scale.prior}
        params = {self._beta_name: real(self._p)} | free | {name: real(len(own)) for name, own in levels.items()}
        super().__init__(params, {self._beta_name: design.names} | levels)
        self._free = [(i, self.slices[s.name].start, s.prior) for i, s in enumerate(scales) if s.prior]
        self._logs = [float(np.log(scale.value)) for scale in scales]
        self._groups = [self.slices[name] for name in levels]
        self._find_start(centered)

    def _find_start(self, centered: bool | None) -> None:
        k, prior = self._n_own, self.prior
        beta = np.linalg.lstsq(prior.root, prior.shift, rcond=1e-14)[0]
        guess = Parameters(beta, [np.zeros(at.stop - at.start) for at in self._groups], self._logs[:k])
        own_priors = [scale.prior for scale in self.scales[:k]]
        state, groups = rough_fit(self.likelihood, prior, own_priors, guess, "sigma" in self.family.scales)
        sds = [sd if scale.prior else scale.value for scale, (sd, _) in zip(self.scales[k:], groups, strict=True)]
        self._logs = [*state.logs, *np.log(sds)]
        informed = [sd**2 * precision > _CENTRE_ABOVE for sd, (_, precision) in zip(sds, groups, strict=True)]
        self.centered = tuple(bool(own if centered is None else centered) for own in informed)
        effects = np.concatenate([[], *state.effects])
        self._start = self._assemble(state.beta[None], effects[None], np.array([self._logs]))[0]

    def _assemble(self, beta: Array, effects: Array, log_scales: Array) -> Array:
        z = np.hstack([beta, log_scales[:, [i for i, _, _ in self._free]], effects])
        for at, log_sd in self._standardised_groups(z):
            z[:, at] *= np.exp(-log_sd)
        return z

    def _log_scales(self, points: Array) -> list[Any]:
        logs = self._logs.copy()
        for i, position, _ in self._free:
            logs[i] = points[position]
        return logs

    def _standardised_groups(self, z: Array) -> list[tuple[slice, Array]]:
        """The columns of each grouping that is not centred, with its log sd as a column."""
        groups = zip(self._groups, self._log_scales(z.T)[self._n_own :], self.centered, strict=True)
        return [(at, np.reshape(log_sd, (-1, 1))) for at, log_sd, centered in groups if not centered]

    def parameters(self, z: Array) -> dict[str, Array]:
        z = z.copy()
        for at, log_sd in self._standardised_groups(z):
            z[:, at] *= np.exp(log_sd)
        return super().parameters(z)

    def constrain(self, z: Array) -> dict[str, Array]:
        values = self.parameters(z)
        return dict(zip(self.design.names, values[self._beta_name].T, strict=True)) | values

    def unconstrain(self, values: Values) -> Array:
        if self._beta_name not in values and all(name in values for name in self.design.names):
            beta = np.column_stack([values[name] for name in self.design.names])
            others = {name: self.in_own_order(values, name) for name in self.parameter_names if name in values}
            values = others | {self._beta_name: beta}
        z = super().unconstrain(values)
        for at, log_sd in self._standardised_groups(z):
            z[:, at] *= np.exp(-log_sd)
        return z

    def log_jacobian(self, z: Array) -> Array | float:
        stretches = ((at.stop - at.start) * log_sd[:, 0] for at, log_sd in self._standardised_groups(z))
        return sum(stretches, super().log_jacobian(z))

    @property
    def _block(self) -> int:
        return min(self.likelihood.block, max(64, super()._block))

    def _state(self, points: Array) -> tuple[Parameters, list[Any]]:
        """What the likelihood sees, and the factor that turned each grouping's coordinates into effects."""
        logs = self._log_scales(points)
        if not self._groups:
            return Parameters(points[: self._p], [], logs), []
        factors = [1.0 if own else np.exp(log) for own, log in zip(self.centered, logs[self._n_own :], strict=True)]
        effects = [points[at] * factor for at, factor in zip(self._groups, factors, strict=True)]
        return Parameters(points[: self._p], effects, logs), factors

    def _evaluate(self, points: Array, grad: Array | None) -> Any:
        state, factors = self._state(points)
        slopes = None if grad is None else state.zeros()
        value = self.likelihood.evaluate(state, slopes)
        if grad is not None and slopes is not None:
            grad[: self._p] = slopes.beta
            for g, at in enumerate(self._groups):
                grad[at] = slopes.effects[g] * factors[g]
                if not self.centered[g]:
                    slopes.logs[self._n_own + g] = inner(slopes.effects[g], state.effects[g])
            for i, position, _ in self._free:
                grad[position] = slopes.logs[i]
            if self._weight != 1:
                grad *= self._weight
        return self._weight * value + self._log_prior(points, state.logs, grad)

    def _coefficient_prior(self, points: Array, grad: Array | None) -> Any:
        return self.prior.evaluate(points[: self._p], None if grad is None else grad[: self._p])

    def _log_prior(self, points: Array, logs: list[Any], grad: Array | None) -> Any:
        value = self._coefficient_prior(points, grad)
        slopes = [0.0] * len(logs)
        for g, at in enumerate(self._groups):
            own, log_sd = points[at], logs[self._n_own + g] if self.centered[g] else 0.0
            pull = own * np.exp(-2 * log_sd) if self.centered[g] else own
            squares = inner(own, pull)
            value = value - 0.5 * squares - len(own) * (log_sd + LOG_ROOT_TWO_PI)
            if grad is not None:
                grad[at] -= pull
                slopes[self._n_own + g] = squares - len(own) if self.centered[g] else 0.0
        for i, position, prior in self._free:
            density, slope = prior.of_log(logs[i])
            value = value + density
            if grad is not None:
                grad[position] += slope + slopes[i]
        return value

    def log_prior(self, z: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.fmax(self._log_prior(z.T, self._log_scales(z.T), None), -np.inf)

    def _prior_information(self, z: Array) -> Array:
        return (self.prior.root.T * self.prior.curvature(z[: self._p])) @ self.prior.root

    def hessian(self, z: Array) -> Array:
        """Analytic in coefficients and effects; the few rows of the scales are differences of the gradient."""
        state, factors = self._state(z)
        p, information = self._p, np.zeros((self.dim, self.dim))
        mixed = np.zeros((self.dim, p))
        for rows, weights in self.likelihood.weighted_rows(state):
            weighted = rows.x * weights[:, None]
            information[:p, :p] += weighted.T @ rows.x
            positions = [at.start + codes for at, codes in zip(self._groups, rows.codes, strict=False)]
            for own in positions:
                add_by_level(mixed, own, weighted)
                for other in positions:
                    np.add.at(information, (own, other), weights)
        information[p:, :p], information[:p, p:] = mixed[p:], mixed[p:].T
        information *= self._weight
        for g, at in enumerate(self._groups):
            information[at] *= factors[g]
            information[:, at] *= factors[g]
            own = np.arange(at.start, at.stop)
            information[own, own] += np.exp(-2 * state.logs[self._n_own + g]) if self.centered[g] else 1
        information[:p, :p] += self._prior_information(z)
        for _, position, _ in self._free:
            step = 1e-5 * (np.arange(self.dim) == position)
            above, below = self.logp_and_grad(np.array([z + step, z - step]))[1]
            information[position] = information[:, position] = (below - above) / 2e-5
        return -information

    def _keep_rows(self, index: Array) -> None:
        self.__dict__.pop("_exact", None)
        self.rows = self.rows[index]
        self.likelihood = likelihood_of(self.family, self.rows)

    def _predictor(self, new_rows: Any) -> Predictor:
        rows = self.rows if new_rows is None else self.design.rows(new_rows)
        scales = tuple(scale.name if scale.prior else scale.value for scale in self.scales[: self._n_own])
        return Predictor(self.family, rows, self.coords, scales)

    def predictive(self, new_rows: Any = None) -> Predictor:
        return self._predictor(new_rows)

    def expected(self, new_rows: Any = None) -> Callable[[Values], Array]:
        return self._predictor(new_rows).expected

    def _solve(self, data: NormalLikelihood) -> ExactPosterior | None:
        if not self.prior.is_normal or len(self._groups) > 1:
            return None
        # Residuals that are only rounding mean a perfect fit, whose posterior is improper.
        if self.scales[0].prior and np.exp(self._logs[0]) < 1e-13 * np.abs(data.within[:, -1]).max() / data.n_rows**0.5:
            return None
        levels = self.dim - self._p - len(self._free)
        means, counts = np.zeros((levels, self._p + 1)), np.zeros(levels)
        if self._groups:
            # A bootstrap sample can miss a level, whose effect then keeps its prior.
            means[data.cells.codes[0]], counts[data.cells.codes[0]] = data.means, data.counts
        prior = np.column_stack([self.prior.root, self.prior.shift])
        start, constant = np.array([*self._logs, 0.0][:2]), self.prior.constant + data.constant
        system = LinearGaussian(prior, data.within, means, counts, data.n_rows, constant, start)
        return gaussian_posterior(self, system, [scale.prior for scale in self.scales], self._assemble)

    @cached_property
    def _exact(self) -> ExactPosterior | None:
        if isinstance(self.likelihood, NormalLikelihood) and self._weight == 1:
            return self._solve(self.likelihood)
        return None

    def exact_posterior(self) -> ExactPosterior | None:
        return self._exact
