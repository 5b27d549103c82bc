"""Line up two sets of draws, or draws and a model, element by element."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from vbdecide.core.draws import Draws, Labels, as_labels
from vbdecide.core.errors import InputError
from vbdecide.core.types import Array, Values

_ROWS_COMPARED = 2000
# Means this many sds apart differ by more than the noise of a few hundred draws.
_MISFIT_SDS = 0.5
# A reordering must remove all but this share of the squared misfit. Errors of a fit do not cancel so neatly.
_LEFT_BY_REORDERING = 0.05


def align(draws: Draws, like: Draws, names: Iterable[str] = ()) -> tuple[Draws, list[str]]:
    """Put the elements of ``draws`` in the order and shape of ``like``, by label where both have labels.

    Gives the reordered draws and the variables that the two can be compared on. A variable in
    ``names`` that is missing or cannot be lined up is an error; any other is left out of the list.
    """
    needed = list(names)
    variables, coords, common = dict(draws), dict(draws.coords), []
    for name in dict.fromkeys([*needed, *(name for name in like if name in draws)]):
        try:
            variables[name], labels = _lined_up(name, draws, like)
        except InputError:
            if name in needed:
                raise
            continue
        common.append(name)
        coords.pop(name, None)
        if any(labels):
            coords[name] = labels
    moved = any(variables[name] is not draws[name] for name in common)
    return (draws.replace(variables, coords=coords) if moved else draws), common


def in_label_order(values: Values, name: str, labels: Any) -> Array:
    """``values[name]`` with its elements in the order of a model's ``labels``, as far as both have labels."""
    array, own = values[name], getattr(values, "coords", {}).get(name)
    if own is None or labels is None:
        return array
    wanted = as_labels(labels, len(own))
    return _reordered(name, array, own, wanted)[0] if len(wanted) == len(own) else array


def _lined_up(name: str, draws: Draws, like: Draws) -> tuple[Array, Labels]:
    """A variable of ``draws`` laid out as in ``like``, with its own labels."""
    values, shape = draws[name], like[name].shape[1:]
    own, wanted = draws.labels(name), like.labels(name)
    if draws.index_base != like.index_base and re.search(r"[\[,]\d+[,\]]", name):
        raise InputError(
            f"{name} is ambiguous, as one set of draws counts from 0 and the other from 1; "
            "choose one with vb.read(..., index_base=1) or --index-base 1."
        )
    if len(own) != len(wanted) and _squeezed(values.shape[1:]) == _squeezed(shape):
        long_axes = iter([labels for labels, size in zip(own, values.shape[1:], strict=True) if size != 1])
        values, own = values.reshape(len(values), *shape), tuple(None if n == 1 else next(long_axes) for n in shape)
    if len(own) == len(wanted):
        values, own = _reordered(name, values, own, wanted)
    if values.shape[1:] != shape:
        transposed = values.shape == like[name].shape[::-1] or values.shape[1:] == shape[::-1]
        raise InputError(
            f"Variable {name!r} has shape {values.shape[1:]} in one set of draws and {shape} in the other; "
            + ("one of them looks transposed." if transposed else "pass fits of the same model.")
        )
    for axis, (mine, theirs) in enumerate(zip(own, wanted, strict=True), 1):
        if bool(mine) != bool(theirs) and _orders_differ(values, draws.weights, like[name], like.weights, axis):
            raise InputError(
                f"Only one set of draws labels {name!r}, and the other seems to hold its elements in another order; "
                f"label that one too, with draws.replace(coords={{{name!r}: [...]}})."
            )
    return values, own


def _squeezed(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]


def _reordered(name: str, values: Array, own: Labels, wanted: Labels) -> tuple[Array, Labels]:
    """Match axes, and then elements, by their labels as text: a file has ``"2021"`` where a model has 2021."""
    have, want = ([frozenset(map(str, axis or ())) for axis in labels] for labels in (own, wanted))
    if have != want and len(set(have)) == len(have) and set(have) == set(want):
        axes = [have.index(labels) for labels in want]
        values, own, have = values.transpose(0, *(1 + a for a in axes)), tuple(own[a] for a in axes), want
    for axis, (mine, theirs) in enumerate(zip(own, wanted, strict=True)):
        if not (mine and theirs) or mine == theirs:
            continue
        if odd := have[axis] ^ want[axis]:
            raise InputError(f"Variable {name!r} has label {min(odd)!r} in only one of the two; label both alike.")
        position = {str(label): i for i, label in enumerate(mine)}
        values = np.take(values, [position[str(label)] for label in theirs], axis + 1)
    return values, tuple(mine and (theirs or mine) for mine, theirs in zip(own, wanted, strict=True))


def _orders_differ(one: Array, one_weights: Array, other: Array, other_weights: Array, axis: int) -> bool:
    """Whether the elements that disagree along an axis match no better than at random, yet agree once reordered."""
    (a, a_variance), (b, b_variance) = _moments(one, one_weights, axis), _moments(other, other_weights, axis)
    misfit = (a - b) ** 2 > _MISFIT_SDS**2 * np.maximum(a_variance, b_variance)
    if misfit.sum() < 2:
        return False
    a, b = a[misfit], b[misfit]
    as_given, reordered = np.mean((a - b) ** 2), np.mean((np.sort(a) - np.sort(b)) ** 2)
    at_random = a.var() + b.var() + (a.mean() - b.mean()) ** 2
    return bool(reordered < _LEFT_BY_REORDERING * as_given and as_given > at_random / 4)


def _moments(values: Array, weights: Array, axis: int) -> tuple[Array, Array]:
    """The mean and variance of each element along an axis, averaged over any other axes."""
    rows = slice(None, None, 1 + len(values) // _ROWS_COMPARED) if np.ptp(weights) == 0 else slice(None)
    elements = values[rows].mean(axis=tuple(a for a in range(1, values.ndim) if a != axis))
    mean = np.average(elements, axis=0, weights=weights[rows])
    return mean, np.average((elements - mean) ** 2, axis=0, weights=weights[rows])
