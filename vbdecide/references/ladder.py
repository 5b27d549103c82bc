"""The methods that give a reference, from the cheapest to the dearest."""

from collections.abc import Callable

import numpy as np

from vbdecide.approximators.approximation import Approximation
from vbdecide.core.compute_budget import ComputeBudget
from vbdecide.core.draws import Draws, Source
from vbdecide.core.types import Array
from vbdecide.models.base import BaseModel
from vbdecide.references import exact
from vbdecide.references.diagnostics import Diagnostics
from vbdecide.references.failures import TimeRanOut
from vbdecide.references.importance import sampler as importance
from vbdecide.references.mcmc import nuts
from vbdecide.references.sampling import Goal, Run

#: Each takes the model and a hint, and gives its first run or raises ``Declined``.
RUNGS: dict[str, Callable[[BaseModel, Array | None, Goal, ComputeBudget, np.random.Generator], Run]] = {
    "exact": exact.start,
    "importance": importance.start,
    "nuts": nuts.start,
}
METHODS = ("auto", *RUNGS)
_HINT_DRAWS = 64


def starting_at(method: str) -> tuple[str, ...]:
    """The methods to try in turn, from ``method`` on."""
    order = tuple(RUNGS)
    return order if method == "auto" else order[order.index(method) :] if method in order else ()


def hint_from(fit: Approximation | Draws | None, model: BaseModel, rng: np.random.Generator) -> Array | None:
    """A few draws of the fit on the model's unconstrained scale, if it has them."""
    if isinstance(fit, Approximation) and fit.model is model and fit.density is not None:
        return fit.density.sample(_HINT_DRAWS, rng)
    return None


def placeholder(model: BaseModel, hint: Array | None, rng: np.random.Generator) -> Run:
    """Draws that are worth nothing. They let a report be made if the time runs out before any method answers."""
    z = model.initial_point() + rng.standard_normal((_HINT_DRAWS, model.dim)) if hint is None else hint
    draws = model.to_draws(z, source=Source(method="guess", independent=True))
    return Run(draws=draws, method="importance", diagnostics=Diagnostics((TimeRanOut(),)), unconstrained=z)
