"""Run NUTS chains with nutpie."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

import numpy as np

from vbdecide.core.compute_budget import ComputeBudget, OutOfTime
from vbdecide.core.errors import FitError
from vbdecide.core.runtime import one_thread, progress
from vbdecide.core.types import Array
from vbdecide.distributions.densities import Gaussian
from vbdecide.distributions.scale_matrix import pulled_back
from vbdecide.models.base import BaseModel
from vbdecide.models.counting import add_calls
from vbdecide.numerics.guarded import NUMERICAL_ERRORS
from vbdecide.references.mcmc.chains import Chain

_POLL_SECONDS = 0.1
# Importing nutpie cannot be cut short, so it is not begun with less time than this.
_IMPORT_SECONDS = 3.0
_ATTEMPTS = 3


@dataclass(frozen=True, eq=False)
class ChainPlan:
    """One chain to run, in the coordinates that make ``guide`` standard normal."""

    guide: Gaussian
    start: Array
    seed: int
    tune: int
    draws: int
    target_accept: float
    label: str


def run_chains(model: BaseModel, plans: Sequence[ChainPlan], budget: ComputeBudget) -> list[Chain]:
    """Run every plan in turn, each with an equal share of the time."""
    if "nutpie" not in sys.modules and budget.left < _IMPORT_SECONDS:
        raise OutOfTime
    budget.check()
    # The import must not count against the first chain's time.
    import_module("nutpie")
    return [_run_again_if_needed(model, plan, budget.share(1 / (len(plans) - at))) for at, plan in enumerate(plans)]


class _SamplerCrashed(Exception):
    """nutpie refused its start, or panicked."""


def _run_again_if_needed(model: BaseModel, plan: ChainPlan, budget: ComputeBudget) -> Chain:
    for attempt in range(_ATTEMPTS):
        try:
            return _run(model, replace(plan, seed=plan.seed + attempt), budget)
        except _SamplerCrashed as crash:
            reason = " ".join(str(crash).split())[:200]
    raise FitError(f"NUTS could not run ({reason}); check that the density and its gradient are finite.")


class _Callbacks:
    """What nutpie calls from its own thread. An exception must not cross into Rust, so it is kept here."""

    def __init__(self, model: BaseModel, guide: Gaussian) -> None:
        self.model, self.guide = model, guide
        self.error: BaseException | None = None
        self.stopped = False
        self.iterations = self.calls = 0

    def density(self, x: Array) -> tuple[float, Array]:
        if not self.stopped:
            try:
                self.calls += 1
                logp, grad = self.model.logp_and_grad(self.guide.push(x[None]))
                with np.errstate(all="ignore"):
                    pulled = pulled_back(self.guide.scale, grad[0])
                # nutpie panics on a gradient of exactly zero. A slightly wrong force leaves the draws exact.
                pulled = np.where(pulled == 0, 1e-3, pulled)
                if np.isfinite(logp[0]):
                    return float(logp[0]), np.ascontiguousarray(pulled, dtype=np.float64)
            except NUMERICAL_ERRORS:
                pass
            except BaseException as error:
                self.error, self.stopped = error, True
        # No density ends the trajectory at once, which lets an abort through.
        return -np.inf, np.zeros(len(x))

    def record(self, x: Array) -> dict[str, Array]:
        self.iterations += not self.stopped
        return {"x": np.array(x)}


def _run(model: BaseModel, plan: ChainPlan, budget: ComputeBudget) -> Chain:
    nothing = Chain(np.empty((0, model.dim)), np.empty(0), np.empty(0, dtype=bool), np.empty(0, dtype=int))
    if not budget.left:
        return nothing
    callbacks = _Callbacks(model, plan.guide)
    with one_thread():
        trace = _wait(_start(callbacks, plan), callbacks, plan, budget)
    if callbacks.iterations <= plan.tune:
        return nothing
    (draws,), (stats,) = trace.get_arrow_trace()
    import pyarrow

    kept = slice(plan.tune, callbacks.iterations)
    x = pyarrow.array(draws.column("x")).flatten().to_numpy().reshape(-1, model.dim)[kept]
    logp, diverging = (np.asarray(stats.column(name).to_numpy())[kept] for name in ("logp", "diverging"))
    return Chain(plan.guide.push(x), logp, diverging, np.zeros(len(x), dtype=int))


def _start(callbacks: _Callbacks, plan: ChainPlan) -> Any:
    import nutpie
    from nutpie.compiled_pyfunc import from_pyfunc

    start = np.ascontiguousarray(plan.guide.whiten(plan.start[None])[0])
    compiled = from_pyfunc(
        len(start),
        lambda: callbacks.density,
        lambda *_: callbacks.record,
        [np.dtype(np.float64)],
        [start.shape],
        ["x"],
        make_initial_point_fn=lambda _: start.copy(),
    )
    return nutpie.sample(
        compiled,
        draws=plan.draws,
        tune=plan.tune,
        chains=1,
        cores=1,
        seed=plan.seed,
        target_accept=plan.target_accept,
        progress_bar=False,
        blocking=False,
        return_raw_trace=True,
    )


def _wait(sampler: Any, callbacks: _Callbacks, plan: ChainPlan, budget: ComputeBudget) -> Any:
    """The trace, once the chain ends or the time is up. nutpie's own waiting would swallow Ctrl-C."""
    bar = progress(plan.label, plan.tune + plan.draws, "draw")
    try:
        while budget.left and not callbacks.stopped:
            try:
                return sampler.wait(timeout=min(_POLL_SECONDS, budget.left))
            except TimeoutError:
                bar.update(callbacks.iterations - bar.n)
        callbacks.stopped = True
        return sampler.abort()
    except (KeyboardInterrupt, SystemExit):
        callbacks.stopped = True
        sampler.cancel()
        raise
    except BaseException as error:
        # A panic in Rust is no Exception, and its class cannot be imported.
        callbacks.stopped = True
        raise _SamplerCrashed(error) from None
    finally:
        bar.close()
        add_calls(callbacks.calls)
        if callbacks.error is not None:
            raise callbacks.error from None
