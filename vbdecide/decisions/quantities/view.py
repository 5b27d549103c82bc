"""What a quantity or a simulator sees of the draws."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from vbdecide.core.draws import Draws
from vbdecide.core.types import Array

Columns = dict[str, Array]


class View(Mapping[str, Array]):
    """Read-only draws that note which elements are read.

    Parameters
    ----------
    draws
        Gives names, shapes and labels, and the values unless ``stand_in`` does.
    stand_in
        The flat positions of some elements of each variable, and a matrix of other values for them.
    rows
        The rows to show, with repeats; all of them by default.
    """

    def __init__(self, draws: Draws, stand_in: tuple[Columns, Array] | None = None, rows: Array | None = None) -> None:
        self.draws, self.stand_in, self.rows = draws, stand_in, rows
        self.used: Columns = {}
        self.simulated: dict[str, Array] = {}
        self.read_simulated = False

    @property
    def n_draws(self) -> int:
        """The number of rows shown."""
        if self.rows is not None:
            return len(self.rows)
        return self.draws.n_draws if self.stand_in is None else len(self.stand_in[1])

    @property
    def coords(self) -> Mapping[str, Any]:
        """The labels along each variable's axes."""
        return self.draws.coords

    def at(self, rows: Array) -> "View":
        """The chosen rows of this view; what is read through it is noted here."""
        view = View(self.draws, self.stand_in, rows if self.rows is None else self.rows[rows])
        view.used = self.used
        return view

    def shape(self, name: str) -> tuple[int, ...]:
        """The shape of one draw of a variable."""
        return (self.simulated[name] if name in self.simulated else self.draws[name]).shape[1:]

    def take(self, name: str, positions: Array) -> Array:
        """Elements by flat position, shape (rows, *positions.shape)."""
        if name in self.simulated:
            self.read_simulated = True
            return np.take(self.simulated[name].reshape(self.n_draws, -1), positions, axis=1)
        self.used[name] = np.union1d(self.used.get(name, positions.ravel()), positions)
        if self.stand_in is None:
            matrix = self.draws[name].reshape(self.draws.n_draws, -1)
        else:
            columns, matrix = self.stand_in
            before = list(columns)[: list(columns).index(name)]
            positions = sum(len(columns[other]) for other in before) + np.searchsorted(columns[name], positions)
        if self.rows is None:
            return np.take(matrix, positions, axis=1)
        return matrix[self.rows.reshape(-1, *[1] * positions.ndim), positions]

    def __getitem__(self, name: str) -> Array:
        shape = self.shape(name)
        return self.take(name, np.arange(math.prod(shape)).reshape(shape))

    def __contains__(self, name: object) -> bool:
        return name in self.simulated or name in self.draws

    def __iter__(self) -> Iterator[str]:
        return iter({**self.draws.variables, **self.simulated})

    def __len__(self) -> int:
        return len(list(iter(self)))


def column_values(draws: Draws, columns: Columns) -> Array:
    """The matrix of the given elements, in the order that a ``stand_in`` needs."""
    return np.hstack([draws[name].reshape(draws.n_draws, -1).take(at, axis=1) for name, at in columns.items()])


def column_names(draws: Draws, columns: Columns) -> list[str]:
    """The name of each column of :func:`column_values`."""
    return [
        draws.element_name(name, tuple(int(i) for i in np.unravel_index(position, draws[name].shape[1:])))
        for name, positions in columns.items()
        for position in positions
    ]


def columns_at(columns: Columns, kept: Array) -> Columns:
    """The columns at these sorted positions of their matrix."""
    starts = np.cumsum([0, *map(len, columns.values())])
    chosen = {
        name: positions[kept[(start <= kept) & (kept < start + len(positions))] - start]
        for (name, positions), start in zip(columns.items(), starts, strict=False)
    }
    return {name: positions for name, positions in chosen.items() if len(positions)}
