"""Line up two sets of draws, element by element."""

import re
from collections.abc import Iterable

import numpy as np

from vbdecide.core.draws import Draws
from vbdecide.core.errors import InputError


def align(draws: Draws, like: Draws, names: Iterable[str] = ()) -> tuple[Draws, list[str]]:
    """Put the elements of ``draws`` in the order of ``like``, by label where both have labels.

    Gives the reordered draws and the variables that the two can be compared on. A variable in
    ``names`` that is missing or cannot be lined up is an error; any other is left out of the list.
    """
    needed = list(names)
    variables, coords, common = dict(draws), dict(draws.coords), []
    for name in dict.fromkeys([*needed, *(name for name in like if name in draws)]):
        if problem := _mismatch(name, draws, like):
            if name in needed:
                raise InputError(problem)
            continue
        common.append(name)
        if name in draws.coords and name in like.coords:
            axes = list(zip(draws.coords[name], like.coords[name], strict=True))
            for axis, (own, wanted) in enumerate(axes, 1):
                if own and wanted and own != wanted:
                    position = {str(label): i for i, label in enumerate(own)}
                    variables[name] = np.take(variables[name], [position[str(label)] for label in wanted], axis)
            coords[name] = tuple(wanted or own for own, wanted in axes)
    moved = any(variables[name] is not draws[name] for name in common)
    return (draws.replace(variables, coords=coords) if moved else draws), common


def _mismatch(name: str, one: Draws, other: Draws) -> str | None:
    shapes = one[name].shape[1:], other[name].shape[1:]
    if shapes[0] != shapes[1]:
        return (
            f"Variable {name!r} has shape {shapes[0]} in one set of draws and {shapes[1]} in the other; "
            "pass fits of the same model."
        )
    if one.index_base != other.index_base and re.search(r"[\[,]\d+[,\]]", name):
        return (
            f"{name} is ambiguous, as one set of draws counts from 0 and the other from 1; "
            "choose one with vb.read(..., index_base=1) or --index-base 1."
        )
    for own, wanted in zip(one.coords.get(name, ()), other.coords.get(name, ()), strict=False):
        if own and wanted and (odd := set(map(str, own)) ^ set(map(str, wanted))):
            return f"Variable {name!r} has label {min(odd)!r} in only one set of draws; give both the same labels."
    return None
