"""Column names such as ``theta[1]`` and ``Sigma.2.1``, gathered into arrays."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from operator import ge

import numpy as np

from vbdecide.core.errors import InputError
from vbdecide.core.names import Index, element_name, split_name
from vbdecide.core.types import Array
from vbdecide.interop.files.raw import check_size


@dataclass(frozen=True, eq=False)
class Variable:
    """The column of each element of a variable, in the variable's shape, and the labels of its axes."""

    columns: Array
    labels: tuple[tuple[int | str, ...] | None, ...] = ()


def group_columns(
    names: Sequence[str], chosen: Sequence[int], origin: str, base: int | None
) -> tuple[dict[str, Variable], int]:
    """The variables that the ``chosen`` columns make up, and whether their indices count from 0 or 1."""
    split = [split_name(names[at]) for at in chosen]
    # A dot is part of a plain name beside names with brackets, beside that name itself, and in a lone dose0.5.
    bracketed = any(names[at].endswith("]") for at in chosen)
    plain = {name for name, index in split if not index}
    sizes = Counter(name for name, _ in split)
    arrays = {name for name, index in split if set(index) == {1} and sizes[name] > 1}
    for i, (at, (name, index)) in enumerate(zip(chosen, split, strict=True)):
        if index and not names[at].endswith("]"):
            decimal = name[-1].isdigit() and base is None and name not in arrays
            if bracketed or decimal or name in plain:
                split[i] = names[at], ()
    return group_elements(split, chosen, origin, base)


def group_elements(
    elements: Sequence[tuple[str, Index]], columns: Sequence[int], origin: str, base: int | None
) -> tuple[dict[str, Variable], int]:
    """As :func:`group_columns`, given each column's variable and index.

    Columns that do not fill a whole array stay scalars, named as elements, so that none is renumbered.
    """
    if repeated := [key for key, count in Counter(elements).items() if count > 1]:
        raise InputError(f"{origin}: column {element_name(*repeated[0])!r} appears twice; remove or rename one.")
    groups: dict[str, dict[Index, int]] = {}
    for column, (name, index) in zip(columns, elements, strict=True):
        groups.setdefault(name, {})[index] = column
    if base is None:
        base = min(1, min((entry for _, index in elements for entry in index if isinstance(entry, int)), default=0))
    variables = {}
    for name, own in groups.items():
        check_size(origin, 0, max(map(len, own)))
        if whole := _whole_array(own, base):
            variables[name] = whole
        else:
            variables |= {element_name(name, index): Variable(np.array(at)) for index, at in own.items()}
    return variables, base


def renumbered(variables: dict[str, Variable], shift: int) -> dict[str, Variable]:
    """Lone elements carry their index in their name, which must follow a change of base."""
    if not shift:
        return variables
    renamed = {}
    for key, variable in variables.items():
        name, index = split_name(key) if key.endswith("]") else (key, ())
        renamed[element_name(name, tuple(i + shift if isinstance(i, int) else i for i in index))] = variable
    return renamed


def lone_elements(name: str, variable: Variable, indices: Collection[Index], base: int) -> dict[str, Variable]:
    """The elements as scalars named like ``theta[3]``; none if the array has labels or an index is not plain."""
    shape = variable.columns.shape
    if any(variable.labels):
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
    # Beside a label, as in brms's r_subject[308,Intercept], numbers that do not count are labels too.
    labelled = any(isinstance(entry, str) for entry in next(iter(elements)))
    for entries in zip(*elements, strict=True):
        distinct = tuple(dict.fromkeys(entries))
        counted = range(base, base + len(distinct))
        if not labelled and all(isinstance(entry, int) for entry in distinct) and set(distinct) != set(counted):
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
