"""The methods that give a reference, from the cheapest to the dearest."""

from collections.abc import Callable

import numpy as np

from vbdecide.core.compute_budget import ComputeBudget
from vbdecide.core.draws import Draws, Source
from vbdecide.core.errors import InputError, unknown
from vbdecide.models.base import BaseModel
from vbdecide.references import exact
from vbdecide.references.diagnostics import Diagnostics
from vbdecide.references.failures import TimeRanOut
from vbdecide.references.importance import sampler as importance
from vbdecide.references.mcmc import external, nuts
from vbdecide.references.mcmc import sampler as mcmc
from vbdecide.references.sampling import Goal, Run
from vbdecide.references.start import Start

#: Gives a method's first run, or raises ``Declined``.
Rung = Callable[[Start, Goal, ComputeBudget, np.random.Generator], Run]

_LADDERS: dict[str, tuple[Rung, ...]] = {
    "auto": (exact.begin, importance.try_first, mcmc.begin),
    "exact": (exact.begin,),
    "importance": (importance.begin, mcmc.begin),
    "mcmc": (mcmc.begin,),
    "nuts": (nuts.begin,),
}
METHODS = tuple(_LADDERS)


def rungs(method: str, model: BaseModel) -> tuple[Rung, ...]:
    """The methods to try in turn, from the named one on."""
    if method not in _LADDERS:
        raise unknown("reference method", method, METHODS)
    if model.has_density:
        return _LADDERS[method]
    if method in ("exact", "importance"):
        raise InputError(f"The {method} method needs a log density, which this model does not give; use 'auto'.")
    return (external.begin,)


def placeholder(start: Start, rng: np.random.Generator) -> Run:
    """Draws that are worth nothing. They let a report be made if the time runs out before any method answers."""
    model, source = start.model, Source(method="guess", independent=True)
    if start.fit_draws is not None and not model.has_density:
        draws = start.fit_draws.replace(source=source)
    elif start.hint is not None:
        draws = model.to_draws(start.hint, source=source)
    elif model.has_density:
        draws = model.to_draws(model.initial_point() + rng.normal(0, 0.1, (64, model.dim)), source=source)
    else:
        draws = Draws({"not sampled": rng.standard_normal(64)}, source=source)
    return Run(draws=draws, method="mcmc", diagnostics=Diagnostics((TimeRanOut(),)))
