"""Forecast, from the reference alone, the regret that another fit would leave.

Each family is fitted to the reference's draws by maximum likelihood. A variational fit finds that same member only
if the family holds the posterior. So the forecast moves each mean back towards the present fit's and narrows each
sd, by as much as the misfit between the family and the posterior allows. No density is evaluated.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from vbdecide.core.draws import Draws
from vbdecide.core.errors import VbdecideError
from vbdecide.core.types import Array
from vbdecide.core.weighted import representative_rows
from vbdecide.decisions.quantities.view import View, column_values
from vbdecide.distributions.densities import Density, Gaussian
from vbdecide.models.base import BaseModel
from vbdecide.regret.attribution.maximum_likelihood import direction_of_skew, fit_gaussian, fit_mixture, fit_student_t
from vbdecide.regret.attribution.shares import RegretOf
from vbdecide.regret.decision_draws import DecisionDraws

_ROWS = 4096
_MOST_COORDINATES, _DRAWS_PER_COORDINATE = 300, 3
# Beyond this the draws cannot tell a t or a mixture from a Gaussian.
_MOST_FLEXIBLE = 20
# Marginal distributions show only part of a misfit. This much is assumed to lie in the rest.
_UNSEEN_MISFIT = 0.1


@dataclass(frozen=True, eq=False)
class LogDensities:
    """The model's log density at some of the reference's draws, which are ``z`` on the unconstrained scale.

    ``calls`` counts those that had to be computed.
    """

    draws: Draws
    z: Array
    values: Array
    calls: int


@dataclass(frozen=True, eq=False)
class Refits:
    """Both posteriors as equally weighted rows, on a scale where a Gaussian is plausible.

    Attributes
    ----------
    elements_of
        Turns such rows into the elements that the decision reads.
    whole
        The rows are all of the model's unconstrained coordinates, and not just those elements.
    size
        The effective number of the reference's rows.
    """

    fit: Array
    reference: Array
    elements_of: Callable[[Array], Array]
    whole: bool
    size: float
    log_densities: LogDensities | None
    regret_of: RegretOf
    rng: np.random.Generator

    @classmethod
    def of(
        cls,
        approx: DecisionDraws,
        regret_of: RegretOf,
        model: BaseModel | None,
        log_densities: LogDensities | None,
        rng: np.random.Generator,
    ) -> Self | None:
        """The forecasts for one fit; None if the draws are too few for a covariance of what the decision reads."""
        reference = regret_of.reference
        columns, size = reference.columns, min(reference.parameter_draws, _ROWS)
        most = min(_MOST_COORDINATES, size / _DRAWS_PER_COORDINATE)
        sides = [_equally_weighted(side.draws) for side in (approx, reference)]
        if (
            model is not None
            and model.dim <= most
            and _describes(model, [approx.draws, reference.draws], list(columns))
        ):
            fit, true = (model.unconstrain({name: view[name] for name in model.parameter_names}) for view in sides)
            if np.isfinite(fit).all() and _is_regular(true):

                def constrained(z: Array) -> Array:
                    return column_values(model.to_draws(z), columns)

                return cls(fit, true, constrained, True, size, log_densities, regret_of, rng)
        if not 0 < sum(map(len, columns.values())) <= most:
            return None
        fit, true = (np.hstack([view.take(*column) for column in columns.items()]) for view in sides)
        if not _is_regular(true):
            return None
        floor = np.where((fit > 0).all(axis=0) & (true > 0).all(axis=0), true.min(axis=0) / 2, -np.inf)
        logged = _non_normality(np.log(true, where=floor > 0, out=true.copy())) < _non_normality(true)

        def positive(z: Array) -> Array:
            return np.maximum(np.exp(z, where=logged, out=z.copy()), floor)

        fit, true = (np.log(values, where=logged, out=values.copy()) for values in (fit, true))
        return cls(fit, true, positive, False, size, None, regret_of, rng)

    @cached_property
    def ignores_dependence(self) -> bool:
        """Whether the fit's coordinates are uncorrelated, while the reference's are not."""
        fit, true = (np.abs(np.triu(_correlation(rows), 1)).max() for rows in (self.fit, self.reference))
        # No correlation between independent coordinates passes five standard errors.
        return bool(fit < 5 / np.sqrt(len(self.fit)) and true > 5 / np.sqrt(self.size))

    def with_dependence(self) -> float:
        """The regret if the fit had the reference's correlations, with or without the spread that they add."""
        centre = self.fit.mean(axis=0)
        correlated = (self.fit - centre) / (self.fit.std(axis=0) + 1e-300) @ _root(_correlation(self.reference))
        return min(self._regret(centre + sd * correlated) for sd in (self.fit.std(axis=0), self._correlated_sd))

    def converged(self, *, meanfield: bool) -> float:
        """The regret at the optimum of the fit's own Gaussian family."""
        best, sd = self._gaussian, self.fit.std(axis=0)
        if meanfield:
            narrowed = self._conditional_sd if self.whole else np.minimum(sd, best.sd)
            best = Gaussian(best.mean, narrowed)
        misfit = self._misfit(self._gaussian)
        # Without the density, only an error of several sds is beyond what a converged fit could make.
        return self._forecast(best, misfit if self.log_densities else max(misfit, 1.0), sd)

    def fullrank(self) -> float:
        """The regret of a Gaussian with any covariance."""
        return self._forecast(self._gaussian, self._misfit(self._gaussian), self._correlated_sd)

    def student_t(self) -> float:
        """The regret of a multivariate Student t; infinite where there is no evidence."""
        if not self._can_judge_shapes:
            return np.inf
        return self._if_closer(min((fit_student_t(self.reference, df) for df in (4, 8, 16)), key=self._misfit))

    def mixture(self) -> float:
        """The regret of two Gaussians; infinite where there is no evidence."""
        if not self._can_judge_shapes:
            return np.inf
        return self._if_closer(fit_mixture(self.reference), elliptical=False)

    def _if_closer(self, density: Density, *, elliptical: bool = True) -> float:
        """A richer family that does not halve the Gaussian's misfit would be fitted much as the Gaussian is."""
        misfit = self._misfit(density)
        closer = misfit < self._misfit(self._gaussian) / 2
        return self._forecast(density, misfit, self._correlated_sd, elliptical=elliptical) if closer else np.inf

    @property
    def _can_judge_shapes(self) -> bool:
        return self.log_densities is not None and self.reference.shape[1] <= _MOST_FLEXIBLE

    @cached_property
    def _gaussian(self) -> Gaussian:
        return fit_gaussian(self.reference, np.ones(len(self.reference)))

    @property
    def _conditional_sd(self) -> Array:
        # A residual variance is too small by the share of the draws that the other coordinates use up.
        return self._gaussian.conditional_sd / np.sqrt(1 - (self._gaussian.dim - 1) / self.size)

    @property
    def _correlated_sd(self) -> Array:
        """The fit's sds, if it allowed for correlation: mean-field finds conditional sds in place of marginal ones."""
        sd = self.fit.std(axis=0)
        return sd * self._gaussian.sd / self._conditional_sd if self.ignores_dependence else sd

    def _misfit(self, density: Density) -> float:
        """The variance of the log density ratio under the reference, which is about twice the KL divergence."""
        dim, known = density.dim, self.log_densities
        if known is None:
            return _UNSEEN_MISFIT + max(float(_non_normality(self.reference).sum()) - 2 * dim / self.size, 0.0)
        ratios, weights = known.values - density.log_prob(known.z), known.draws.weights
        # Each estimated mean and covariance adds noise of one over the number of draws.
        return max(float(weights @ (ratios - weights @ ratios) ** 2) - dim * (dim + 3) / 2 / self.size, 0.0)

    def _forecast(self, density: Density, misfit: float, fit_sd: Array, *, elliptical: bool = True) -> float:
        if misfit > density.dim:
            # Like a Gaussian in a funnel, this member is so unlike the posterior that it says nothing of the fit.
            return np.inf
        z = density.sample(_ROWS, self.rng, stratified=True)
        centre = z.mean(axis=0)
        # For a small misfit the two directions of KL have optima that differ in second order only.
        reach = min(misfit, np.sqrt(misfit))
        # Where the ELBO's optimum errs, it is too narrow, whichever way the present fit errs.
        shift, stretch = self.fit.mean(axis=0) - centre, -np.abs(np.log(fit_sd / z.std(axis=0) + 1e-300))
        distance = np.linalg.norm(self._gaussian.whiten(self._gaussian.mean + shift[None]))
        shift *= min(1, reach / (distance + 1e-300))
        stretch *= min(1, reach / (np.abs(stretch).max() + 1e-300))
        forecast = self._regret(centre + shift + np.exp(stretch) * (z - centre))
        return max(forecast, self._regret(self._narrowed_by_coupling(z))) if elliptical else forecast

    def _narrowed_by_coupling(self, z: Array) -> Array:
        """The rows, narrowed along the direction that governs the spread of the others, as a hierarchy's scale does.

        The ELBO's optimum has the posterior's Fisher information as its precision. A covariance that changes at the
        rate T along a direction adds |T|^2 / 2 to that. Two halves estimate T, so that its noise adds nothing.
        """
        white = self._gaussian.whiten(self.reference)
        direction = direction_of_skew(white)
        rates = [(half.T * (half @ direction)) @ half / len(half) for half in np.array_split(white, 2)]
        # Skew along the direction itself is no coupling.
        across = np.eye(len(direction)) - np.outer(direction, direction)
        gained = max(float(np.vdot(across @ rates[0], across @ rates[1])), 0.0) / 2
        along = self._gaussian.whiten(z) @ direction
        return z - np.outer((1 - 1 / np.sqrt(1 + gained)) * along, self._gaussian.scale @ direction)

    def _regret(self, z: Array) -> float:
        try:
            # Under a constraint, an action that seems cheaper than the best is no nearer to it.
            return abs(self.regret_of(self.elements_of(z), np.full(len(z), 1 / len(z))))
        except VbdecideError:
            # The decision is undefined somewhere in this family, which rules the family out.
            return np.inf


def _equally_weighted(draws: Draws) -> View:
    return View(draws, rows=representative_rows(np.arange(draws.n_draws), draws.weights, min(draws.n_draws, _ROWS)))


def _describes(model: BaseModel, sides: list[Draws], read: list[str]) -> bool:
    """Whether both sides hold the model's parameters, and the model gives what the decision reads, laid out alike."""
    own = model.to_draws(model.initial_point() + np.zeros((2, 1)))
    return all(
        name in own
        and name in draws
        and own[name].shape[1:] == draws[name].shape[1:]
        and own.coords.get(name) in (None, draws.coords.get(name))
        for draws in sides
        for name in (*model.parameter_names, *read)
    )


def _is_regular(rows: Array) -> bool:
    """Whether the rows are finite, are not counts, and fill their space, as a Gaussian's would."""
    if not np.isfinite(rows).all() or (rows % 1 == 0).all(axis=0).any():
        return False
    return bool(np.linalg.eigvalsh(_correlation(rows))[0] > 1e-10)


def _correlation(rows: Array) -> Array:
    standard = (rows - rows.mean(axis=0)) / (rows.std(axis=0) + 1e-300)
    return np.asarray(standard.T @ standard / len(rows))


def _root(matrix: Array) -> Array:
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray(vectors * np.sqrt(values) @ vectors.T)


def _non_normality(rows: Array) -> Array:
    """For each column, Jarque and Bera's statistic over the number of rows: about twice its KL from a normal."""
    standard = (rows - rows.mean(axis=0)) / (rows.std(axis=0) + 1e-300)
    squares = standard * standard
    return np.asarray((squares * standard).mean(axis=0) ** 2 / 6 + ((squares * squares).mean(axis=0) - 3) ** 2 / 24)
