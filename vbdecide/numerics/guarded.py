"""Evaluate a log density in pieces that bound memory, within a budget, and at points far from its mass."""

from collections.abc import Callable

import numpy as np

from vbdecide.core.batches import batches
from vbdecide.core.compute_budget import ComputeBudget
from vbdecide.core.errors import VbdecideError
from vbdecide.core.types import Array
from vbdecide.numerics.target import Target

# A diverging trajectory meets these in any model.
NUMERICAL_ERRORS = (ArithmeticError, np.linalg.LinAlgError)
# Far from the posterior, scales underflow to zero and domain checks fail in densities that are sound.
_FAR_ERRORS = (ArithmeticError, ValueError, AssertionError)
# A vectorised density may hold several arrays of this many rows by the length of its data.
_ROWS_AT_ONCE = 32


class GuardedDensity:
    """A target that gives one value, ``undefined``, wherever its density or gradient cannot be computed.

    That is where either is NaN, where the density is plus infinity, and where a numerical error is raised. Minus
    infinity stays as it is, being how a model states its support. ``far`` is for points where the model's author
    may never have looked, and excuses more kinds of exception. Any other exception is the user's to see.
    """

    def __init__(self, model: Target, budget: ComputeBudget, *, far: bool = False, undefined: float = -np.inf) -> None:
        self.model, self.budget, self.dim, self.undefined = model, budget, model.dim, undefined
        self.excused = _FAR_ERRORS if far else NUMERICAL_ERRORS
        #: The latest exception that was excused only because its point might be far out.
        self.far_error: Exception | None = None

    def logp(self, z: Array) -> Array:
        """The log density of each row."""
        logp = self._in_pieces(lambda rows: (self.model.logp(rows), rows[:, :0]), z, 0)[0]
        return np.where(logp < np.inf, logp, self.undefined)

    def logp_and_grad(self, z: Array) -> tuple[Array, Array]:
        """The log density and its gradient, which is zero where the density is not finite."""
        logp, grad = self._in_pieces(self.model.logp_and_grad, z, self.dim)
        if not (sound := np.isfinite(logp) & np.isfinite(grad).all(axis=1)).all():
            logp[~sound & (logp != -np.inf)] = self.undefined
            grad[~sound] = 0
        return logp, grad

    def hessian(self, z: Array) -> Array | None:
        """The model's own second derivatives, if it has them."""
        return self.model.hessian(z)

    def initial_point(self) -> Array:
        """The model's own start."""
        return self.model.initial_point()

    @np.errstate(all="ignore")
    def _in_pieces(self, function: Callable[[Array], tuple[Array, Array]], z: Array, width: int) -> tuple[Array, Array]:
        logp, grad = np.full(len(z), np.nan), np.zeros((len(z), width))
        pending = batches(len(z), _ROWS_AT_ONCE)
        while pending:
            rows = pending.pop()
            self.budget.check()
            try:
                logp[rows], grad[rows] = function(z[rows])
            except VbdecideError:
                raise
            except self.excused as error:
                self.far_error = self.far_error if isinstance(error, NUMERICAL_ERRORS) else error
                if (middle := (rows.start + rows.stop) // 2) > rows.start:
                    pending += [slice(rows.start, middle), slice(middle, rows.stop)]
        return logp, grad
