"""The joint prior of a regression's coefficients, and its default."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from vbdecide.core.types import Array
from vbdecide.models.builtin import column, inner
from vbdecide.models.priors import CoefficientPrior, student_constant
from vbdecide.models.regression.design.formulas import Design, Term
from vbdecide.models.regression.rows import Rows, triangular_factor

_WIDTH = 2.5


@dataclass(frozen=True, eq=False)
class CoefficientPriors:
    """Each element of ``root @ beta - shift`` is an independent standard t with ``df`` degrees of freedom.

    ``df`` is infinite for a normal. A flat prior has no row. ``constant`` is the log normalising constant.
    """

    root: Array
    shift: Array
    df: Array
    constant: float

    @cached_property
    def is_normal(self) -> bool:
        """Whether no element has heavy tails."""
        return bool(np.isinf(self.df).all())

    def standardised(self, beta: Array) -> Array:
        """``root @ beta - shift``."""
        return self.root.dot(beta) - column(self.shift, beta)

    def evaluate(self, beta: Array, grad: Array | None) -> Any:
        """The log density. Its gradient is added to ``grad``, if that is given."""
        t = self.standardised(beta)
        if self.is_normal:
            value, pull = -0.5 * inner(t, t), t
        else:
            df = column(np.minimum(self.df, 1e100), beta)
            value, pull = -0.5 * np.add.reduce((df + 1) * np.log1p(t * t / df)), t * (df + 1) / (df + t * t)
        if grad is not None:
            grad -= self.root.T.dot(pull)
        return value + self.constant

    def curvature(self, beta: Array) -> Array:
        """Minus the second derivative in each standardised element, for one draw."""
        squares = self.standardised(beta) ** 2 / self.df
        return (1 + 1 / self.df) * (1 - squares) / (1 + squares) ** 2


def coefficient_priors(
    design: Design, rows: Rows, level: float, spread: float, chosen: Mapping[str, CoefficientPrior]
) -> CoefficientPriors:
    """The ``chosen`` priors, and defaults for the other coefficients that ignore the columns' units and origins.

    A default says that a column, once cleared of what the terms it is built from explain, moves the
    linear predictor by up to a few times ``spread``. ``level`` is the predictor's typical value.
    """
    p = len(design.names)
    constant = next((list(t.columns) for t in design.terms if _adds_up_to_one(rows.x, t)), [])
    clearing, sizes = _cleared_columns(design, rows, constant)
    root = np.linalg.inv(clearing)
    df, loc = np.full(p, np.inf), np.zeros(p)
    scale = _WIDTH * (spread if constant else np.hypot(level, spread)) / sizes
    loc[constant], scale[constant] = level, _WIDTH * spread
    for j, name in enumerate(design.names):
        if name in chosen:
            root[j] = np.arange(p) == j
            df[j], loc[j], scale[j] = chosen[name].as_student()
    proper = np.isfinite(scale)
    # Up to a permutation, root is triangular with a unit diagonal, so it adds no Jacobian.
    log_constant = sum(map(student_constant, df[proper])) - np.log(scale[proper]).sum()
    return CoefficientPriors((root / scale[:, None])[proper], (loc / scale)[proper], df[proper], log_constant)


def _adds_up_to_one(x: Array, term: Term) -> bool:
    return bool(term.columns) and all(np.allclose(part[:, term.columns].sum(axis=1), 1) for part in (x[:64], x))


def _cleared_columns(design: Design, rows: Rows, constant: list[int]) -> tuple[Array, Array]:
    """A matrix that turns each column into its residual on the constant and its parents, and each residual's size.

    The parents of ``x:z`` are ``x`` and ``z``, and of ``I(x ** 2)`` is ``x``. Without this, a quadratic in
    calendar years would get a prior far narrower than the same quadratic in years since the first.
    """
    x, p = rows.x, len(design.names)
    means = x.mean(axis=0) if constant else np.zeros(p)
    sizes = np.sqrt(sum(((part.x - means) ** 2).sum(axis=0) for part in rows.chunks()) / len(x))
    sizes = np.where(sizes > 1e-13 * np.abs(means), sizes, np.where(means != 0, np.abs(means), 1))
    clearing = np.eye(p)
    terms = [term for term in design.terms if term.columns and list(term.columns) != constant]
    for position, term in enumerate(terms):
        parents = [j for earlier in terms[:position] if earlier.variables <= term.variables for j in earlier.columns]
        if not parents:
            continue
        own, both, k = np.array(term.columns), [*parents, *term.columns], len(parents)
        norms = np.sqrt(sum(((part.x[:, both] - means[both]) ** 2).sum(axis=0) for part in rows.chunks())) + 1e-300
        factor = triangular_factor((part.x[:, both] - means[both]) / norms for part in rows.chunks())
        slopes = np.linalg.lstsq(factor[:, :k], factor[:, k:], rcond=1e-12)[0]
        left = np.linalg.norm(factor[:, k:] - factor[:, :k] @ slopes, axis=0)
        # A column that its parents explain in full keeps its own size, or its prior would be flat.
        new = left > 1e-11
        clearing[np.ix_(parents, own[new])] = -(slopes * norms[k:] / norms[:k, None])[:, new]
        sizes[own[new]] *= left[new]
    others = [j for j in range(p) if j not in constant]
    clearing[np.ix_(constant, others)] = -(means @ clearing)[others]
    return clearing, sizes
