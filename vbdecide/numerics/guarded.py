"""Evaluate a model in pieces that bound memory, respect the budget, and survive points far out."""

from collections.abc import Callable

import numpy as np

from vbdecide.core.batches import batches
from vbdecide.core.compute_budget import ComputeBudget
from vbdecide.core.errors import VbdecideError
from vbdecide.core.types import Array
from vbdecide.numerics.target import Target

# Errors that mean "no density here", which a diverging trajectory meets in any model.
NUMERICAL_ERRORS = (OverflowError, FloatingPointError, np.linalg.LinAlgError)
# Far from the posterior, scales underflow to zero and domain checks fail in densities that are sound.
_FAR_ERRORS = (ArithmeticError, ValueError, AssertionError)
# A vectorised density may hold several arrays of this many rows by the length of its data.
_ROWS_AT_ONCE = 32


class GuardedDensity:
    """A model whose density is zero wherever it or its gradient is not a number.

    ``far`` is for points where the model's author may never have looked: there, more kinds of
    exception mean zero density. Any other exception is the user's to see.
    """

    def __init__(self, model: Target, budget: ComputeBudget, *, far: bool = False) -> None:
        self.model, self.budget = model, budget
        self.dim = model.dim
        self.excused = _FAR_ERRORS if far else NUMERICAL_ERRORS

    def logp(self, z: Array) -> Array:
        return self._in_pieces(lambda rows: self.model.logp(rows)[:, None], z, 1)[:, 0]

    def logp_and_grad(self, z: Array) -> tuple[Array, Array]:
        both = self._in_pieces(lambda rows: np.column_stack(self.model.logp_and_grad(rows)), z, 1 + self.dim)
        return both[:, 0], np.where(np.isfinite(both[:, :1]), both[:, 1:], 0.0)

    def hessian(self, z: Array) -> Array | None:
        return self.model.hessian(z)

    def initial_point(self) -> Array:
        return self.model.initial_point()

    def _in_pieces(self, function: Callable[[Array], Array], z: Array, width: int) -> Array:
        def attempt(rows: Array) -> Array:
            self.budget.check()
            try:
                return function(rows)
            except VbdecideError:
                raise
            except self.excused:
                if len(rows) == 1:
                    return np.full((1, width), -np.inf)
            return np.vstack([attempt(half) for half in np.array_split(rows, 2)])

        result = np.empty((len(z), width))
        with np.errstate(all="ignore"):
            for rows in batches(len(z), _ROWS_AT_ONCE):
                result[rows] = attempt(z[rows])
        result[~np.isfinite(result).all(axis=1)] = -np.inf
        return result
