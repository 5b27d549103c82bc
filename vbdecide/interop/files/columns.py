"""Column names such as ``theta[1]`` and ``Sigma.2.1``, gathered into arrays."""

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from operator import ge

import numpy as np

from vbdecide.core.errors import InputError
from vbdecide.core.types import Array
from vbdecide.interop.files.raw import check_size

Index = tuple[int | str, ...]

MOST_LOADED_WHOLE = 32
_BRACKETS = re.compile(r"([^\[\]]+)\[([^\[\]]+)\]")
# R turns theta[1] into theta.1. when it reads a table.
_DOTS = re.compile(r"(.+?)((?:\.[0-9]{1,9}){1,32})\.?")
_INTEGER = re.compile(r"[0-9]{1,9}")


@dataclass(frozen=True, eq=False)
class Variable:
    """The column of each element of a variable, in the variable's shape, and the labels of its axes."""

    columns: Array
    labels: tuple[tuple[int | str, ...] | None, ...] = ()


def element_name(name: str, index: Index) -> str:
    """An element, spelled with brackets."""
    return f"{name}[{','.join(map(str, index))}]" if index else name


def split_name(column: str) -> tuple[str, Index]:
    """The variable and the index that a column's name holds."""
    if match := _BRACKETS.fullmatch(column):
        parts = [part.strip() for part in match[2].split(",")]
        return match[1].strip(), tuple(int(part) if _INTEGER.fullmatch(part) else part for part in parts)
    if match := _DOTS.fullmatch(column):
        return match[1], tuple(map(int, match[2][1:].split(".")))
    return column, ()


def group_columns(
    names: Sequence[str], chosen: Sequence[int], origin: str, base: int | None
) -> tuple[dict[str, Variable], int]:
    """The variables that the ``chosen`` columns make up, and whether their indices count from 0 or 1.

    Columns that do not fill a whole array stay scalars, named as elements, so that none is renumbered.
    """
    split = [split_name(names[column]) for column in chosen]
    if repeated := [key for key, count in Counter(split).items() if count > 1]:
        raise InputError(f"{origin}: column {element_name(*repeated[0])!r} appears twice; remove or rename one.")
    groups: dict[str, dict[Index, int]] = {}
    for column, (name, index) in zip(chosen, split, strict=True):
        groups.setdefault(name, {})[index] = column
    if base is None:
        base = min(1, min((entry for _, index in split for entry in index if isinstance(entry, int)), default=0))
    variables = {}
    for name, elements in groups.items():
        check_size(origin, 0, max(map(len, elements)))
        if whole := _whole_array(elements, base):
            variables[name] = whole
        else:
            variables |= {
                names[at] if () in elements else element_name(name, index): Variable(np.array(at))
                for index, at in elements.items()
            }
    return variables, base


def renumbered(variables: dict[str, Variable], shift: int) -> dict[str, Variable]:
    """Lone elements carry their index in their name, which must follow a change of base."""
    renamed = {}
    for key, variable in variables.items():
        name, index = split_name(key) if key.endswith("]") else (key, ())
        renamed[element_name(name, tuple(i + shift if isinstance(i, int) else i for i in index))] = variable
    return renamed


def lone_elements(name: str, variable: Variable, indices: Collection[Index], base: int) -> dict[str, Variable]:
    """The elements as scalars named like ``theta[3]``; none if the array is short or an index is not plain."""
    shape = variable.columns.shape
    if any(variable.labels) or variable.columns.size <= MOST_LOADED_WHOLE:
        return {}
    columns = {}
    for index in indices:
        position = tuple(i - base for i in index if isinstance(i, int))
        if not len(position) == len(index) == len(shape) or min(position) < 0 or any(map(ge, position, shape)):
            return {}
        columns[element_name(name, index)] = variable.columns[position]
    return {key: Variable(np.array(columns[key])) for key in sorted(columns, key=columns.__getitem__)}


def _whole_array(elements: dict[Index, int], base: int) -> Variable | None:
    if len(set(map(len, elements))) > 1:
        return None
    axes: list[Sequence[int | str]] = []
    for entries in zip(*elements, strict=True):
        distinct = tuple(dict.fromkeys(entries))
        counted = range(base, base + len(distinct))
        if all(isinstance(entry, int) for entry in distinct) and set(distinct) != set(counted):
            return None
        axes.append(counted if set(distinct) == set(counted) else distinct)
    shape = tuple(map(len, axes))
    if math.prod(shape) != len(elements):
        return None
    positions = [{entry: at for at, entry in enumerate(axis)} for axis in axes]
    columns = np.empty(shape, dtype=np.intp)
    for index, column in elements.items():
        columns[tuple(position[entry] for position, entry in zip(positions, index, strict=True))] = column
    return Variable(columns, tuple(None if isinstance(axis, range) else tuple(axis) for axis in axes))
