"""Tables with several rows for each draw, as tidybayes, ggmcmc and xarray's ``to_dataframe`` give them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from vbdecide.core.errors import InputError
from vbdecide.core.names import Index, split_name
from vbdecide.core.types import Array
from vbdecide.interop.files.columns import Variable, group_elements, renumbered
from vbdecide.interop.files.tables.cells import Cells
from vbdecide.interop.files.tables.header import Header

# Codes of shape (draws, rows of a draw), and the label that each stands for.
Labelling = tuple[Array, list[str]]
# With fewer rows for each label, a pattern in a column may be chance.
_FEWEST_DRAWS = 10


@dataclass(frozen=True, eq=False)
class Wide:
    """A pivoted table. ``rows`` has one row of the long table for each draw, and ``by`` names its label columns."""

    cells: Cells
    variables: dict[str, Variable]
    index_base: int
    rows: Array
    by: list[str]


def pivot(header: Header, cells: Cells, draw_ids: Array, rows: Array) -> Wide | None:
    """The ``rows`` with one for each draw; None if they are so already, or are chains that each count anew."""
    counts = np.unique(draw_ids[rows], return_counts=True)[1]
    if len(counts) == len(rows) and not header.stacked:
        return None
    columns = [at for at in cells.columns.tolist() if at not in header.bookkeeping]
    grid = rows[np.argsort(draw_ids[rows], kind="stable")]
    labellings: dict[int, Labelling] = {}
    if not np.ptp(counts):
        grid = grid.reshape(len(counts), -1)
        labellings = _label_columns(cells, columns, grid)
    if grid.ndim == 1 or not (keys := _keys(labellings, header, cells, grid.shape[1])):
        restarts = np.mean(np.diff(draw_ids[rows]) > 0) > 0.75
        if restarts and not header.stacked and not any(_may_label(cells, at, counts.max()) for at in columns):
            return None
        raise InputError(
            f"{header.origin}: draw numbers repeat, as in long form, but no columns label the rows of every draw "
            "alike; give each draw one row, or one for each label, or rename the column if it is a variable."
        )
    order = np.lexsort([labellings[at][0] for at in reversed(keys)])
    grid = np.take_along_axis(grid, order, axis=1)
    entries = {at: _entries(labellings[at], order[0]) for at in keys}
    elements: list[tuple[tuple[str, Index], Array]] = []
    if header.stacked:
        names = entries.pop(header.stacked[0])
        values = cells.numbers(header.stacked[1])[grid]
        for name in dict.fromkeys(names):
            own = np.flatnonzero([other == name for other in names])
            elements += _elements(str(name), values[:, own], [[axis[i] for i in own] for axis in entries.values()])
    for at in columns:
        if at not in labellings and at not in cells.words and at not in (header.stacked or ()):
            elements += _elements(header.names[at], cells.numbers(at)[grid], list(entries.values()))
    if not elements:
        raise InputError(f"{header.origin}: the table is in long form, but no column holds only numbers; correct it.")
    places = range(len(elements))
    variables, base = group_elements([name for name, _ in elements], places, header.origin, None)
    variables = renumbered(variables, 0 if header.counted_from is None else header.counted_from - base)
    wide = Cells(np.array(places), np.column_stack([values for _, values in elements]))
    return Wide(wide, variables, base, grid[:, 0], [header.names[at] for at in keys])


def require_wide(header: Header, cells: Cells, rows: Array) -> None:
    """Refuse the ``rows`` of one chain if a column shows them to be of several things, which would be pooled."""
    if not header.may_be_long or len(rows) < 2 * _FEWEST_DRAWS:
        return
    columns = [at for at in cells.columns.tolist() if at not in header.bookkeeping]
    labels = [at for at in columns if _groups_rows(cells, at, rows)]
    if 0 < len(labels) < len(columns):
        raise InputError(
            f"{header.origin}: column {header.names[labels[0]]!r} sorts the rows into groups, as in long form, but no "
            "column says which rows are one draw; add one called .draw. If the groups are chains, call the column "
            "chain; if each row is a draw of its own, drop the column or pass vb.Draws(table)."
        )


def _groups_rows(cells: Cells, at: int, rows: Array) -> bool:
    """Whether a column's cells recur by design, as no random variable's do.

    Words do if they are equally frequent or come in one run each. Numbers must be equally frequent and also come
    in runs or in turn, since a sticky indicator has runs too.
    """
    numbers, is_text = cells.numbers(at)[rows], at in cells.words
    if not is_text and np.count_nonzero(numbers == numbers[0]) < _FEWEST_DRAWS:
        return False
    codes = cells.categories(at)[0][rows]
    counts = np.unique(codes, return_counts=True)[1]
    n_groups = len(counts)
    if not 2 <= n_groups <= len(rows) / _FEWEST_DRAWS:
        return False
    balanced = bool(np.ptp(counts) <= 1)
    in_runs = bool(np.count_nonzero(np.diff(codes)) < n_groups)
    if is_text:
        return balanced or in_runs
    # Many fractions, each repeated a few times, are a parameter's draws beside several simulations from each.
    if n_groups > counts.min() and np.any(numbers != np.round(numbers)):
        return False
    return balanced and (in_runs or np.array_equal(codes[n_groups:], codes[:-n_groups]))


def _label_columns(cells: Cells, columns: Sequence[int], grid: Array) -> dict[int, Labelling]:
    """The columns that hold the same cells in every draw, in any order."""
    found = {}
    for at in columns:
        codes, labels = cells.categories(at)
        in_order = np.sort(codes[grid], axis=1)
        if (in_order == in_order[0]).all():
            found[at] = codes[grid], labels
    return found


def _keys(labellings: Mapping[int, Labelling], header: Header, cells: Cells, n_rows: int) -> list[int]:
    """As few label columns as tell a draw's rows apart; none if they do not. Text is preferred to numbers."""

    def tell_apart(keys: Sequence[int]) -> bool:
        combined = np.zeros_like(labellings[keys[0]][0])
        for at in keys:
            codes, labels = labellings[at]
            combined = np.unique(combined * (len(labels) + 1) + codes + 1, return_inverse=True)[1].reshape(codes.shape)
        return bool(combined.max() == n_rows - 1 and (np.sort(combined, axis=1) == np.arange(n_rows)).all())

    keys, fixed = list(labellings), (header.stacked or ())[:1]
    if not keys or not set(fixed) <= set(keys) or not tell_apart(keys):
        return []
    for at in sorted(keys, key=lambda at: (at in cells.words, -at)):
        if at not in fixed and len(keys) > 1 and tell_apart(rest := [other for other in keys if other != at]):
            keys = rest
    return keys


def _may_label(cells: Cells, at: int, n_rows: int) -> bool:
    """Whether a column holds words that recur, or changes no more often than the count of draws starts anew."""
    codes, distinct = cells.categories(at)
    recurring_words = at in cells.words and len(distinct) < len(cells)
    return len(distinct) > 1 and (recurring_words or int(np.count_nonzero(np.diff(codes))) < n_rows)


def _entries(labelling: Labelling, order: Array) -> list[int | str | None]:
    """The label of each row of a draw. Labels that count from 0 or 1 are indices."""
    codes, labels = labelling
    counted = any(set(labels) == {str(first + i) for i in range(len(labels))} for first in (0, 1))
    return [None if code < 0 else int(labels[code]) if counted else labels[code] for code in codes[0][order]]


def _elements(
    column: str, values: Array, axes: Sequence[Sequence[int | str | None]]
) -> Iterator[tuple[tuple[str, Index], Array]]:
    """Each element of a variable with its draws. An axis along which the values only repeat is not one of its own."""

    def first_rows(axes: Sequence[Sequence[int | str | None]]) -> tuple[dict[Index, int], list[int]]:
        first: dict[Index, int] = {}
        indices = [tuple(axis[row] for axis in axes if axis[row] is not None) for row in range(values.shape[1])]
        return first, [first.setdefault(index, row) for row, index in enumerate(indices)]  # type: ignore[arg-type]

    for axis in list(axes):
        rest = [other for other in axes if other is not axis]
        if np.array_equal(values, values[:, first_rows(rest)[1]], equal_nan=True):
            axes = rest
    name, own = split_name(column) if column.endswith("]") else (column, ())
    for index, row in first_rows(axes)[0].items():
        yield (name, own + index), values[:, row]
