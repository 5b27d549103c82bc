"""The sets from which an action is chosen."""

from abc import ABC
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from vbdecide.core.errors import InputError, check_count
from vbdecide.core.types import Array

MOST_CHOICES = 1_000_000

__all__ = ["ActionSet", "Box", "Choices", "Integers", "Interval", "Simplex", "TopK"]


class ActionSet(ABC):  # noqa: B024
    """The actions open to a decision."""

    def label(self, action: Any) -> Any:
        """The action as a report shows it."""
        return np.asarray(action).tolist()


class Choices(ActionSet):
    """A finite list of actions, or a mapping from labels to the values that the loss gets."""

    def __init__(self, options: Iterable[Any] | Mapping[Any, Any]) -> None:
        if hasattr(options, "__len__") and len(options) > MOST_CHOICES:  # type: ignore[arg-type]
            raise InputError(f"There are over {MOST_CHOICES:,} actions; use vb.actions.Integers or Interval.")
        self.values = list(options.values() if isinstance(options, Mapping) else options)
        self.labels = list(options) if isinstance(options, Mapping) else self.values
        if not self.values:
            raise InputError("actions is empty; list at least one action.")

    def __repr__(self) -> str:
        return f"Choices({self.labels[:8]}{' ...' if len(self.labels) > 8 else ''})"

    def label(self, action: Any) -> Any:
        label = next(label for label, value in zip(self.labels, self.values, strict=True) if value is action)
        plain = np.asarray(label)
        return str(label) if plain.dtype == object else plain.tolist()


@dataclass(frozen=True)
class Interval(ActionSet):
    """Any number from ``low`` to ``high``."""

    low: float = -np.inf
    high: float = np.inf

    def __post_init__(self) -> None:
        if not (isinstance(self.low, Real) and isinstance(self.high, Real) and self.low < self.high):
            raise InputError(f"Actions need numbers with low below high, but got {self.low!r} and {self.high!r}.")

    def nearest(self, points: Any) -> Array:
        """The allowed action nearest to each point."""
        return np.asarray(np.clip(points, self.low, self.high), dtype=float)

    def grid(self, points: Any) -> list[Any]:
        """The distinct allowed actions nearest to ``points``, in order."""
        return list(np.unique(self.nearest(points)))


@dataclass(frozen=True)
class Integers(Interval):
    """Any whole number from ``low`` to ``high``, both included."""

    def nearest(self, points: Any) -> Array:
        return np.asarray(np.clip(np.round(points), np.ceil(self.low), np.floor(self.high)))

    def grid(self, points: Any) -> list[Any]:
        return [int(point) for point in super().grid(points)]


class Box(ActionSet):
    """A vector with each element between its own finite limits."""

    def __init__(self, low: Any, high: Any) -> None:
        self.low, self.high = (np.array(limit, dtype=float, ndmin=1) for limit in (low, high))
        if self.low.ndim > 1 or self.high.ndim > 1 or len({1, self.low.size, self.high.size}) > 2:
            raise InputError("A Box needs two lists of limits of the same length.")
        self.low, self.high = np.broadcast_arrays(self.low, self.high)
        if not (np.isfinite(self.high - self.low).all() and (self.low < self.high).all()):
            raise InputError(f"A Box needs finite limits with low below high, but got {low!r} and {high!r}.")

    def __repr__(self) -> str:
        return f"Box({self.low.tolist()}, {self.high.tolist()})"

    def nearest(self, point: Array) -> Array:
        """An allowed action near ``point``."""
        return np.clip(point, self.low, self.high)


class Simplex(Box):
    """``n`` shares, none negative, that add up to one."""

    def __init__(self, n: int) -> None:
        super().__init__(np.zeros(check_count("n", n, 2)), np.ones(n))

    def __repr__(self) -> str:
        return f"Simplex({len(self.low)})"

    def nearest(self, point: Array) -> Array:
        shares = np.maximum(point, 0)
        return shares / shares.sum() if shares.any() else np.full(len(shares), 1 / len(shares))


@dataclass(frozen=True)
class TopK(ActionSet):
    """Any ``k`` of ``n`` items. The loss gets their zero-based positions, in order, as an array."""

    n: int
    k: int

    def __post_init__(self) -> None:
        if check_count("k", self.k) >= check_count("n", self.n, 2):
            raise InputError(f"Choosing {self.k} of {self.n} items leaves nothing to decide; lower k.")

    def swaps(self, chosen: Array) -> list[Array]:
        """Every set that differs from ``chosen`` in one item."""
        others = np.setdiff1d(np.arange(self.n), chosen)
        return [np.sort(np.append(np.delete(chosen, i), other)) for i in range(self.k) for other in others]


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
