"""Count the points at which any model's density or gradient is computed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from typing import Any

from vbdecide.core.compute_budget import ComputeBudget
from vbdecide.core.types import Array


@dataclass
class Tally:
    """The number of points so far, and the budget that they may not outlast."""

    calls: int = 0
    budget: ComputeBudget | None = None


_ACTIVE: ContextVar[Tally | None] = ContextVar("density_calls", default=None)


@contextmanager
def counting(budget: ComputeBudget | None = None) -> Iterator[Tally]:
    """Count the density calls that this thread makes inside the block. An enclosing block counts them too.

    Once ``budget`` is spent, the next call raises ``OutOfTime``.
    """
    outer = _ACTIVE.get()
    token = _ACTIVE.set(tally := Tally(budget=budget or (outer.budget if outer else None)))
    try:
        yield tally
    finally:
        _ACTIVE.reset(token)
        add_calls(tally.calls)


def add_calls(count: int) -> None:
    """Record calls that were made in another thread or process."""
    if (tally := _ACTIVE.get()) is not None:
        tally.calls += count


class Counted:
    """Makes ``logp`` and ``logp_and_grad`` of every subclass report to :func:`counting`."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name in {"logp", "logp_and_grad"} & vars(cls).keys():
            setattr(cls, name, _reporting(vars(cls)[name]))


def _reporting(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def counted(model: Any, z: Array, *rest: Any) -> Any:
        if (tally := _ACTIVE.get()) is None:
            return method(model, z, *rest)
        if tally.budget is not None:
            tally.budget.check()
        before = tally.calls
        result = method(model, z, *rest)
        # A method that only hands its rows on, whole or in chunks, has had them counted already.
        if tally.calls != before + len(z):
            tally.calls += len(z)
        return result

    return counted
