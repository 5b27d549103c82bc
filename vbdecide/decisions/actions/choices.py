"""A finite list of actions."""

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from vbdecide.core.errors import InputError
from vbdecide.decisions.actions.base import ActionSet, Objective, RiskCurve, cheapest

MOST_CHOICES = 1_000_000
_MOST_BARS = 12


class Choices(ActionSet):
    """A finite list of actions. A list or a mapping given as ``actions`` becomes one.

    Parameters
    ----------
    options
        The values that the loss gets, or a mapping from labels to them.

    Examples
    --------
    >>> Choices({"wait": 0, "treat": 1})
    Choices(['wait', 'treat'])
    """

    exhaustive = True

    def __init__(self, options: Iterable[Any] | Mapping[Any, Any]) -> None:
        if hasattr(options, "__len__") and len(options) > MOST_CHOICES:  # type: ignore[arg-type]
            raise InputError(f"There are over {MOST_CHOICES:,} actions; use vb.actions.Integers or Interval.")
        self.values = list(options.values() if isinstance(options, Mapping) else options)
        self.labels = list(options) if isinstance(options, Mapping) else self.values
        if not self.values:
            raise InputError("actions is empty; list at least one action.")

    def __repr__(self) -> str:
        return f"Choices({self.labels[:8]}{' ...' if len(self.labels) > 8 else ''})"

    @property
    def shape(self) -> tuple[int, ...] | None:
        try:
            table = np.asarray(self.values)
        except ValueError:  # The values differ in shape.
            return None
        return table.shape[1:] if table.dtype.kind in "iuf" else None

    def minimise(self, problem: Objective, start: Any = None, *, local: bool = False) -> list[Any]:
        return [cheapest(problem, self.values)]

    def rivals(self, problem: Objective, optima: list[Any], chosen: Any) -> list[Any]:
        return list(self.values)

    def restrict(self, problem: Objective, free: Any) -> Any:
        return self.values[self.values.index(free)] if problem.own_actions else None

    def options(self) -> list[Any]:
        return self.values

    def neighbours(self, action: Any) -> list[Any]:
        return [value for value in self.values if value is not action]

    def risk_curve(self, problem: Objective, best: Any, chosen: Any, rival: Any, points: int) -> RiskCurve:
        return self._listed(self.values if len(self.values) <= _MOST_BARS else [best, chosen, rival], best, chosen)

    def label(self, action: Any) -> Any:
        return super().label(
            next(name for name, value in zip(self.labels, self.values, strict=True) if value is action)
        )


def as_actions(actions: Any) -> ActionSet:
    """An action set from what a user passed as ``actions``."""
    if isinstance(actions, ActionSet):
        return actions
    if isinstance(actions, tuple) and len(actions) == 2 and all(isinstance(end, Real) for end in actions):
        raise InputError(
            f"actions={actions} could be two actions or a range; write {list(actions)} or vb.actions.Interval{actions}."
        )
    if isinstance(actions, str) or not isinstance(actions, Iterable):
        raise InputError(f"actions must be a list, a mapping or a set from vb.actions, but got {actions!r}.")
    return Choices(actions)
