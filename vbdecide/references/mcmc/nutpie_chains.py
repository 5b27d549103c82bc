"""Run NUTS chains with nutpie, in this process or on all cores."""

import os
import sys
import time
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
from vbdecide.numerics.guarded import NUMERICAL_ERRORS

_POLL_SECONDS = 0.1
# Importing nutpie cannot be cut short, so it is not begun with less time than this.
_IMPORT_SECONDS = 3.0
# Starting a worker and importing nutpie in it takes a few seconds.
_WORTH_WORKERS_SECONDS = 6.0
_FEWEST_STEPS = 5


@dataclass(frozen=True, eq=False)
class ChainPlan:
    """One chain to run, in the coordinates that make ``guide`` standard normal."""

    guide: Gaussian
    start: Array
    seed: int
    tune: int
    draws: int
    target_accept: float
    label: str | None


@dataclass(frozen=True, eq=False)
class Chain:
    """Unconstrained draws after warm-up, with the log density and divergence flag of each."""

    z: Array
    logp: Array
    diverging: Array

    def joined(self, later: "Chain") -> "Chain":
        """This chain followed by its continuation."""
        pairs = (self.z, later.z), (self.logp, later.logp), (self.diverging, later.diverging)
        return Chain(*map(np.concatenate, pairs))


def run_chains(model: BaseModel, plans: Sequence[ChainPlan], budget: ComputeBudget) -> list[Chain]:
    """Run every plan. Each chain has its own seed, so the result does not depend on where it ran.

    A Python density holds the interpreter lock, so only processes run chains side by side. They are
    started once the chains that remain would take long enough to repay that.
    """
    import joblib

    if "nutpie" not in sys.modules and budget.left < _IMPORT_SECONDS:
        raise OutOfTime
    began = time.thread_time()
    model.logp_and_grad(plans[0].start[None])
    seconds = (time.thread_time() - began) * _FEWEST_STEPS * (plans[0].tune + plans[0].draws)
    chains: list[Chain] = []
    while pending := plans[len(chains) :]:
        workers = min(joblib.cpu_count(), len(pending))
        saved = seconds * (len(pending) - np.ceil(len(pending) / workers))
        if saved > _WORTH_WORKERS_SECONDS and budget.left > 3 * _WORTH_WORKERS_SECONDS and _can_be_sent(model):
            return chains + _run_in_workers(model, pending, budget, workers)
        budget.check()
        # The import must count neither against the first chain's time nor as the cost of a chain.
        import_module("nutpie")
        began = time.process_time()
        chains.append(_run(model, pending[0], budget.share(1 / len(pending))))
        seconds = time.process_time() - began
    return chains


def _can_be_sent(model: BaseModel) -> bool:
    """Whether the model can be copied to a worker; one that holds a compiled library or a lock cannot."""
    import cloudpickle

    try:
        with open(os.devnull, "wb") as nowhere:
            cloudpickle.dump(model, nowhere)
    except Exception:
        return False
    return True


def _run_in_workers(model: BaseModel, plans: Sequence[ChainPlan], budget: ComputeBudget, workers: int) -> list[Chain]:
    import joblib

    rounds = -(-len(plans) // workers)
    # The workers share one terminal line, so one chain of each round draws the bar.
    calls = [
        joblib.delayed(_run)(
            model, replace(plan, label=None) if i % workers else plan, budget.share((i // workers + 1) / rounds)
        )
        for i, plan in enumerate(plans)
    ]
    return list(joblib.Parallel(workers, backend="loky", max_nbytes=None)(calls))


class _Callbacks:
    """What nutpie calls from its own thread. An exception must not cross into Rust, so it is kept here."""

    def __init__(self, model: BaseModel, guide: Gaussian) -> None:
        self.model, self.guide = model, guide
        self.error: BaseException | None = None
        self.stopped = False
        self.iterations = 0

    def density(self, x: Array) -> tuple[float, Array]:
        if not self.stopped:
            try:
                logp, grad = self.model.logp_and_grad(self.guide.push(x[None]))
                with np.errstate(all="ignore"):
                    pulled = pulled_back(self.guide.scale, grad[0])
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
    nothing = Chain(np.empty((0, model.dim)), np.empty(0), np.empty(0, dtype=bool))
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
    return Chain(plan.guide.push(x), logp, diverging)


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
    bar = progress(plan.label, plan.tune + plan.draws, "draw") if plan.label else None
    try:
        while budget.left and not callbacks.stopped:
            try:
                return sampler.wait(timeout=min(_POLL_SECONDS, budget.left))
            except TimeoutError:
                if bar is not None:
                    bar.update(callbacks.iterations - bar.n)
        callbacks.stopped = True
        return sampler.abort()
    except RuntimeError as error:
        reason = " ".join(str(error).split())[:200]
        raise FitError(f"NUTS could not run ({reason}); check that the density and its gradient are finite.") from None
    except BaseException:
        callbacks.stopped = True
        sampler.cancel()
        raise
    finally:
        if bar is not None:
            bar.close()
        if callbacks.error is not None:
            raise callbacks.error from None
