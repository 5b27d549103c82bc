"""Whether a set of draws can be trusted as the posterior."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from vbdecide.core.autocorrelation import by_chain
from vbdecide.core.draws import Draws
from vbdecide.core.pareto import KHAT_LIMIT, smooth_log_weights
from vbdecide.core.types import Array
from vbdecide.core.weighted import kish_size
from vbdecide.references.convergence import LEAST_SIZE, Mixing, worst_columns

DIVERGENCE_LIMIT = 0.01
# Beyond this R-hat the chains are in different places, and longer runs seldom bring them together.
_HOPELESS_RHAT = 1.2
_MOST_ROWS = 100_000
_MOST_CELLS = 20_000_000
_SHORTEST_CHAIN = 8
_APPROXIMATE = re.compile(
    r"variational|advi|svi|mean.?field|full.?rank|low.?rank|pathfinder|laplace|cavi|linear_response"
    r"|^(student_t|mixture|vi|vb|auto\w+)$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Diagnostics:
    """What is known about a reference's accuracy.

    Attributes
    ----------
    failures
        Sentences that say what failed and what would settle it; empty if the draws can be trusted.
    curable
        Whether more draws could cure every failure. True if there is none.
    effective_size
        The number of independent, equally weighted draws that the worst column is worth.
    values
        Finite numbers by name, such as ``rhat``, ``khat`` and ``divergences``.
    """

    failures: tuple[str, ...] = ()
    curable: bool = True
    effective_size: float = 0.0
    values: dict[str, float] = field(default_factory=dict)

    def failing(self, sentence: str, *, curable: bool = False) -> Self:
        """The same with one more failure, which comes first unless more draws could cure it."""
        failures = (*self.failures, sentence) if curable else (sentence, *self.failures)
        return replace(self, failures=failures, curable=self.curable and curable)

    def noting(self, **values: float) -> Self:
        """The same with more values; those that are not finite are left out."""
        return replace(self, values=self.values | {name: v for name, v in values.items() if math.isfinite(v)})


def diagnose(draws: Draws, variables: Iterable[str] | None = None, *, khat: float | None = None) -> Diagnostics:
    """Check R-hat, effective size, divergences and the weights.

    ``variables`` names variables or single elements. They are checked by themselves as well as among
    the rest, so that the allowance for chance among many columns does not excuse them. ``khat``
    is for weights that have been smoothed already, which hides their tail.
    """
    kish = kish_size(draws.weights)
    size = kish
    if draws.first_occurrence is not None:
        size = 1 / float(np.sum(np.bincount(draws.first_occurrence, draws.weights) ** 2))
    columns = [] if draws.source.independent else list(_mixing(draws, variables))
    weighting = kish / draws.n_draws
    result = Diagnostics(effective_size=min([size, *(column.size * weighting for column in columns)]))
    if size < LEAST_SIZE - 1e-6 or any(column.size * weighting < column.size_limit for column in columns):
        needed = math.ceil(1.25 * draws.n_draws * LEAST_SIZE / result.effective_size)
        result = result.failing(
            f"The reference's {draws.n_draws:,} draws are worth only {result.effective_size:,.0f} independent ones, "
            f"under the {LEAST_SIZE} needed; about {needed:,} draws would do.",
            curable=True,
        )
    result = _with_rhat(result, columns, draws)
    if draws.source.diverging is not None:
        result = _with_divergences(result, int(np.sum(draws.source.diverging)), draws.n_draws)
    if draws.log_weights is not None:
        result = _with_khat(result, smooth_log_weights(draws.log_weights)[1] if khat is None else khat)
    if draws.source.method and _APPROXIMATE.search(draws.source.method):
        result = result.failing(
            f"The reference is itself an approximate fit ({draws.source.method}); pass MCMC draws or the model instead."
        )
    return result


def _with_khat(result: Diagnostics, khat: float) -> Diagnostics:
    if khat > KHAT_LIMIT:
        result = result.failing(
            f"A few draws hold most of the reference's importance weight (k-hat {khat:.2f}, above {KHAT_LIMIT}); "
            "a reference from NUTS would settle it."
        )
    return result.noting(khat=khat)


def _with_divergences(result: Diagnostics, count: int, n: int) -> Diagnostics:
    if count > DIVERGENCE_LIMIT * n:
        result = result.failing(
            f"{count / n:.1%} of the reference's draws diverged, above {DIVERGENCE_LIMIT:.0%}; "
            "reparameterise the model (non-centred, if it is hierarchical) or sample with smaller steps."
        )
    return result.noting(divergences=count)


def _with_rhat(result: Diagnostics, columns: list[Mixing], draws: Draws) -> Diagnostics:
    if not columns:
        return result
    if failed := [column for column in columns if column.rhat > column.rhat_limit]:
        worst = max(failed, key=lambda column: column.rhat)
        curable = worst.rhat < _HOPELESS_RHAT or worst.size < LEAST_SIZE / 4
        parts = "chains" if draws.chains > 1 else "first and second halves"
        remedy = "longer chains would settle it" if curable else "look for separate modes or leftover warm-up"
        result = result.failing(
            f"The reference's {parts} disagree about {draws.element_names()[worst.column]} "
            f"(R-hat {min(worst.rhat, 99):.3f}, above {worst.rhat_limit:.3g}); {remedy}.",
            curable=curable,
        )
    return result.noting(rhat=max(column.rhat for column in columns))


def _mixing(draws: Draws, variables: Iterable[str] | None) -> Iterator[Mixing]:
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
            for found in worst_columns(_gather(draws, rows[:, ::step], columns)):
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
