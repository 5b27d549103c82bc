"""Whether a set of draws can be trusted as the posterior."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from vbdecide.core.autocorrelation import by_chain
from vbdecide.core.draws import Draws
from vbdecide.core.pareto import KHAT_LIMIT, smooth_log_weights, tail_shape
from vbdecide.core.types import Array
from vbdecide.core.weighted import kish_size
from vbdecide.numerics.modes.peaks import Modes
from vbdecide.references.convergence import LEAST_SIZE, USUAL_LIMITS, Limits, Mixing, worst_columns
from vbdecide.references.failures import (
    ApproximateDraws,
    ChainsDisagree,
    Divergences,
    Failure,
    FewDraws,
    HeavyWeights,
    UndefinedDensity,
    UnfinishedSearch,
)

DIVERGENCE_LIMIT = 0.01
_UNDEFINED_LIMIT = 0.001
# Beyond this R-hat the chains are in different places, and longer runs seldom bring them together.
_HOPELESS_RHAT = 1.2
_MOST_ROWS = 100_000
_MOST_CELLS = 20_000_000
_SHORTEST_CHAIN = 8


@dataclass(frozen=True)
class Diagnostics:
    """What is known about a reference's accuracy.

    Attributes
    ----------
    faults
        The checks that failed; empty if the draws can be trusted.
    effective_size
        The number of independent, equally weighted draws that the worst column is worth.
    values
        Finite numbers by name, such as ``rhat``, ``khat`` and ``divergences``.
    """

    faults: tuple[Failure, ...] = ()
    effective_size: float = 0.0
    values: dict[str, float] = field(default_factory=dict)

    @property
    def failures(self) -> tuple[str, ...]:
        """A sentence for each fault, which says what failed and what would settle it."""
        return tuple(map(str, self.faults))

    @property
    def curable(self) -> bool:
        """Whether more draws could cure every fault. True if there is none."""
        return all(fault.curable for fault in self.faults)

    def failing(self, failure: Failure) -> Self:
        """The same with one more fault, which comes first unless more draws could cure it."""
        return replace(self, faults=(*self.faults, failure) if failure.curable else (failure, *self.faults))

    def with_modes(self, modes: Modes) -> Self:
        """The same with the number of modes, and a fault if there may be others."""
        count = len(modes.peaks)
        return (self if modes.complete else self.failing(UnfinishedSearch(count))).noting(modes=count)

    def with_undefined(self, count: int, draws: int) -> Self:
        """The same with a fault if the density was undefined for more than a stray few of the draws."""
        return self.failing(UndefinedDensity(count / draws)) if count > max(1, _UNDEFINED_LIMIT * draws) else self

    def noting(self, **values: float) -> Self:
        """The same with more values; those that are not finite are left out."""
        return replace(self, values=self.values | {name: v for name, v in values.items() if math.isfinite(v)})


def diagnose(
    draws: Draws, variables: Iterable[str] | None = None, *, khat: float | None = None, limits: Limits = USUAL_LIMITS
) -> Diagnostics:
    """Check R-hat, effective size, divergences and the weights.

    ``variables`` names variables or single elements. They are checked by themselves as well as among
    the rest, so that the allowance for chance among many columns does not excuse them. ``khat``
    is for weights that have been smoothed already, which hides their tail.
    """
    kish = kish_size(draws.weights)
    size = kish
    if draws.first_occurrence is not None:
        size = 1 / float(np.sum(np.bincount(draws.first_occurrence, draws.weights) ** 2))
    columns = [] if draws.source.independent else list(_mixing(draws, variables, limits))
    weighting = kish / draws.n_draws
    result = Diagnostics(effective_size=min([size, *(column.size * weighting for column in columns)]))
    if size < limits.size - 1e-6 or any(column.size * weighting < column.size_limit for column in columns):
        result = result.failing(FewDraws(draws.n_draws, result.effective_size, limits.size))
    result = _with_rhat(result, columns, draws, limits)
    if draws.source.diverging is not None:
        result = _with_divergences(result, int(np.sum(draws.source.diverging)), draws.n_draws)
    if draws.log_weights is not None:
        result = _with_khat(result, smooth_log_weights(draws.log_weights)[1] if khat is None else khat, draws.n_draws)
    return result.failing(ApproximateDraws(draws.source.method)) if draws.source.approximate else result


def heavy_for_loss(draws: Draws, gains: Array) -> Failure | None:
    """A failure if the weights, times the ``gains`` whose mean decides the verdict, have too heavy a tail."""
    if not draws.source.weighted:
        return None
    weights = draws.weights
    gains = gains - weights @ gains
    terms = weights * np.sqrt(gains**2 + weights @ gains**2)
    if terms.max() <= 0.03 * terms.sum() or (khat := tail_shape(terms)) <= KHAT_LIMIT:
        return None
    return HeavyWeights(khat, draws.n_draws, with_loss=True)


def _with_khat(result: Diagnostics, khat: float, n: int) -> Diagnostics:
    return (result.failing(HeavyWeights(khat, n)) if khat > KHAT_LIMIT else result).noting(khat=khat)


def _with_divergences(result: Diagnostics, count: int, n: int) -> Diagnostics:
    return (result.failing(Divergences(count, n)) if count > DIVERGENCE_LIMIT * n else result).noting(divergences=count)


def _with_rhat(result: Diagnostics, columns: list[Mixing], draws: Draws, limits: Limits) -> Diagnostics:
    if not columns:
        return result
    if failed := [column for column in columns if column.rhat > column.rhat_limit]:
        worst = max(failed, key=lambda column: column.rhat)
        apart = limits.can_be_apart and worst.rhat >= _HOPELESS_RHAT and worst.size >= limits.size / 4
        # Chains in different places are not helped by the further draws that a shortage would ask for.
        result = replace(result, faults=()) if apart else result
        element = draws.element_names()[worst.column]
        result = result.failing(ChainsDisagree(element, worst.rhat, worst.rhat_limit, draws.chains, apart))
    return result.noting(rhat=max(column.rhat for column in columns))


def _mixing(draws: Draws, variables: Iterable[str] | None, limits: Limits) -> Iterator[Mixing]:
    """The worst columns of all, then of each named variable or element."""
    lengths = draws.chain_lengths if min(draws.chain_lengths) >= _SHORTEST_CHAIN else (draws.n_draws,)
    if min(lengths) < _SHORTEST_CHAIN:
        return
    rows = by_chain(np.arange(draws.n_draws), lengths)
    # Chains cut to the shortest stand for all the rows. Thinned ones do not: their size is a lower bound.
    cut = draws.n_draws / rows.size
    width = sum(values[0].size for values in draws.values())
    for columns in [np.arange(width), *_named_columns(draws, variables, width)]:
        most = np.clip(_MOST_CELLS // max(len(columns), 1), 10 * LEAST_SIZE, _MOST_ROWS)
        step = max(1, min(rows.size // most, rows.shape[1] // _SHORTEST_CHAIN))
        if len(columns):
            for found in worst_columns(_gather(draws, rows[:, ::step], columns), limits):
                yield replace(found, column=int(columns[found.column]), size=found.size * cut)


def _named_columns(draws: Draws, variables: Iterable[str] | None, width: int) -> list[Array]:
    """The columns of named single numbers together, and of named arrays together."""
    owners = np.repeat(list(draws), [values[0].size for values in draws.values()])
    names = [variables] if isinstance(variables, str) else list(variables or ())
    elements = {} if all(name in draws for name in names) else {e: i for i, e in enumerate(draws.element_names())}
    # Looking a name up raises the usual error for one that is unknown.
    found = [[elements[n]] if n in elements else np.flatnonzero(owners == n)[: draws[n][0].size] for n in names]
    groups = [[f for f in found if len(f) == 1], [f for f in found if len(f) > 1]]
    merged = [np.unique(np.concatenate(group)) for group in groups if group]
    return [columns for columns in merged if len(columns) < width]


def _gather(draws: Draws, rows: Array, columns: Array) -> Array:
    """The chosen rows (chain, draw) and sorted columns, without copying the others."""
    parts, start = [], 0
    for values in draws.values():
        flat = values.reshape(draws.n_draws, -1)
        own = columns[slice(*np.searchsorted(columns, [start, start + flat.shape[1]]))] - start
        if len(own):
            parts.append(flat[rows] if len(own) == flat.shape[1] else flat[rows[:, :, None], own])
        start += flat.shape[1]
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)
