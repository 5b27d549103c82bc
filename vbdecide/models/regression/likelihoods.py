"""The log likelihood of a regression and its gradient, in memory that does not grow with the draws."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from vbdecide.core.types import Array
from vbdecide.distributions.densities import LOG_ROOT_TWO_PI
from vbdecide.models.builtin import CACHE_CELLS, column, inner
from vbdecide.models.regression.families.base import RowFamily
from vbdecide.models.regression.families.continuous import NormalFamily
from vbdecide.models.regression.rows import Rows, add_by_level, triangular_factor

_DRAWS_PER_PASS = 128


class Parameters(NamedTuple):
    """Coefficients, the effects of each grouping and the logs of the family's parameters; or derivatives in them."""

    beta: Any
    effects: list[Any]
    logs: list[Any]

    def zeros(self) -> "Parameters":
        """A state of the same shapes, in which to add up a gradient."""
        return Parameters(np.zeros(self.beta.shape), [np.zeros(e.shape) for e in self.effects], [0.0] * len(self.logs))


class Likelihood(ABC):
    """A log likelihood; ``block`` draws are best evaluated together."""

    block: int

    @abstractmethod
    def evaluate(self, state: Parameters, grad: Parameters | None) -> Any:
        """The log likelihood. Its gradient is added to ``grad``, if that is given."""

    @abstractmethod
    def weighted_rows(self, state: Parameters) -> Iterator[tuple[Rows, Array]]:
        """Rows and weights whose cross products are minus the Hessian in coefficients and effects, for one draw."""


def _add_slopes(grad: Parameters, rows: Rows, slope: Array) -> None:
    grad.beta[...] += rows.x.T @ slope
    for totals, codes in zip(grad.effects, rows.codes, strict=True):
        add_by_level(totals, codes, slope)


class RowLikelihood(Likelihood):
    """A sum over rows, taken in pieces that fit the cache."""

    def __init__(self, family: RowFamily, rows: Rows) -> None:
        self.family, self.rows, self.summary = family, rows, family.summarise(rows)
        self.block = max(_DRAWS_PER_PASS, CACHE_CELLS // len(rows))

    def evaluate(self, state: Parameters, grad: Parameters | None) -> Any:
        draws = state.beta.shape[1] if state.beta.ndim == 2 else 1
        value, totals = self.family.rest(self.summary, state.logs)
        # For few draws it is the predictors that must stay in cache between the two products.
        size = CACHE_CELLS // max(draws, self.rows.x.shape[1] // 4, 1)
        for rows in self.rows.chunks(max(256, -(-size // 64) * 64)):
            eta = rows.predictor(state.beta, state.effects)
            part, slope, in_logs = self.family.terms(eta, rows, state.logs, grad is not None)
            value = value + part
            if grad is not None:
                _add_slopes(grad, rows, slope)
                totals = [total + more for total, more in zip(totals, in_logs, strict=True)]
        if grad is not None:
            for i, total in enumerate(totals):
                grad.logs[i] += total
        return value

    def weighted_rows(self, state: Parameters) -> Iterator[tuple[Rows, Array]]:
        for rows in self.rows.chunks():
            yield rows, self.family.curvature(rows.predictor(state.beta, state.effects), rows, state.logs)


class NormalLikelihood(Likelihood):
    """A normal likelihood from sufficient statistics, so that its cost does not depend on the rows.

    The squared residuals split into those of the mean of each *cell* (a combination of group levels),
    and those within cells, which a triangular factor holds.
    """

    def __init__(self, family: NormalFamily, rows: Rows) -> None:
        y, log_jacobian = family.normalised(rows.y)
        self.n_rows, self.constant = len(rows), log_jacobian - len(rows) * LOG_ROOT_TWO_PI
        y = y if rows.offset is None else y - rows.offset
        cell = np.zeros(len(rows), dtype=np.intp)
        self.counts, self.means = np.empty(0), np.empty((0, rows.x.shape[1] + 1))
        first = cell[:0]
        for codes in rows.codes:
            _, first, cell = np.unique(cell * (codes.max() + 1) + codes, return_index=True, return_inverse=True)
        if rows.codes:
            self.counts = np.bincount(cell).astype(float)
            self.means = np.column_stack([np.bincount(cell, values) for values in (*rows.x.T, y)])
            self.means /= self.counts[:, None]
        self.within = triangular_factor(
            np.column_stack([part.x, part.y]) - (self.means[part.codes[0]] if rows.codes else 0)
            for part in Rows(rows.x, y, codes=(cell,)).chunks(2048)
        )
        self._within = Rows(self.within[:, :-1].copy(), self.within[:, -1].copy())
        self.cells = Rows(
            self.means[:, :-1].copy(), self.means[:, -1].copy(), codes=tuple(c[first] for c in rows.codes)
        )
        self.block = max(16, CACHE_CELLS // (len(self.cells) + rows.x.shape[1]))

    def evaluate(self, state: Parameters, grad: Parameters | None) -> Any:
        beta, log_sigma = state.beta, state.logs[0]
        precision = np.exp(-2 * log_sigma)
        residual = column(self._within.y, beta) - self._within.x.dot(beta)
        squares = inner(residual, residual)
        if grad is not None:
            grad.beta[...] += self._within.x.T.dot(residual) * precision
        if state.effects:
            residual = column(self.cells.y, beta) - self.cells.predictor(beta, state.effects)
            weighted = residual * column(self.counts, beta)
            squares = squares + inner(residual, weighted)
            if grad is not None:
                _add_slopes(grad, self.cells, weighted * precision)
        if grad is not None:
            grad.logs[0] += squares * precision - self.n_rows
        return self.constant - self.n_rows * log_sigma - 0.5 * squares * precision

    def weighted_rows(self, state: Parameters) -> Iterator[tuple[Rows, Array]]:
        precision = np.exp(-2 * state.logs[0])
        yield self._within, np.full(len(self._within), precision)
        yield self.cells, self.counts * precision


def likelihood_of(family: Any, rows: Rows) -> Likelihood:
    """The likelihood of ``rows`` under a family."""
    return NormalLikelihood(family, rows) if isinstance(family, NormalFamily) else RowLikelihood(family, rows)
