"""The role of each column of a table of draws, and the draws that its rows then make."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vbdecide.core.errors import InputError
from vbdecide.core.types import Array
from vbdecide.interop import stan_rows
from vbdecide.interop.columns import Variable, element_name, gather, split_name
from vbdecide.interop.raw import NOT_LOADED, RawDraws, Request, listed

# Compared in lower case, without the dots and underscores around a name. Earlier spellings win.
_ROLES = {
    "chain": ("chain", "chain_id", "chains"),
    "draw": ("iteration", "iter", "draw", "draw_id"),
    "log_weight": ("log_weight", "log_weights", "logweight", "logweights", "log_w", "logw"),
    "diverging": ("divergent", "diverging"),
    "warm_up": ("warmup", "is_warmup"),
}
_ROW_NAMES = ("", "unnamed: 0", "unnamed: 0.1", "...1", "row.names", "rownames", "rowname")
_MOST_COLUMNS = 2_000_000


class Header:
    """The names of a table's columns, sorted into variables and bookkeeping.

    Attributes
    ----------
    needed
        The columns to load, in order.
    roles
        The column that holds the chain, the draw's number, the log weight and so on, where there is one.
    """

    def __init__(self, names: Sequence[str], request: Request, name: str, line: int | None = None) -> None:
        self.name, self.origin = name, name if line is None else f"{name}, line {line}"
        if len(names) > _MOST_COLUMNS:
            raise InputError(f"{self.origin}: the limit is {_MOST_COLUMNS:,} columns; save fewer variables.")
        self.names = [column.strip() for column in names]
        self.roles, self.bookkeeping = _find_roles(self.names)
        self.stats = {self.names[at]: at for at in self.bookkeeping if self.names[at].endswith("__")}
        chosen = sorted(set(range(len(names))).difference(self.bookkeeping))
        found, self.index_base = gather(self.names, chosen, self.origin)
        if request.index_base is not None:
            found = _renumbered(found, request.index_base - self.index_base)
        request = request.among([key.partition("[")[0] for key in found])
        self.variables = {k: v for k, v in found.items() if request.wants(k) or request.wants(k.partition("[")[0])}
        self.skipped = [key for key in found if key not in self.variables]
        columns = [variable.columns.ravel() for variable in self.variables.values()]
        self.needed = np.unique(np.concatenate([[*self.roles.values(), *self.stats.values()], *columns])).astype(int)

    def assemble(
        self, values: Array, comments: Sequence[tuple[int, str]] = (), problems: Mapping[int, str] | None = None
    ) -> RawDraws:
        """Draws from the ``needed`` columns' values. ``problems`` says why a column does not hold numbers."""
        raw = RawDraws(self.name, index_base=self.index_base, origin=self.origin, layout=self.names)
        problems = problems or {}

        def pick(columns: Mapping[str, int]) -> dict[str, Array]:
            return {key: values[:, np.searchsorted(self.needed, at)] for key, at in columns.items()}

        values = values[stan_rows.first_draw(raw, len(values), pick(self.stats), comments) :]
        for role, column in pick(self.roles).items():
            if len(rows := np.flatnonzero(np.isnan(column))):
                why = problems.get(self.roles[role], f"it is empty in draw {rows[0] + 1}; fill it or remove the row.")
                raise InputError(f"{self.name}: column {self.names[self.roles[role]]!r} cannot be used: {why}")
        if "warm_up" in self.roles and (warm_up := pick(self.roles)["warm_up"] != 0).any():
            raw.set_aside.append(f"{warm_up.sum()} rows are marked as warm-up.")
            values = values[~warm_up]
        order, raw.chains = _chain_order(pick(self.roles), len(values))
        values = values[order]
        roles = pick(self.roles)
        raw.log_weights = roles.get("log_weight")
        raw.diverging = roles["diverging"] != 0 if "diverging" in roles else None
        raw.log_ratios = stan_rows.log_ratios(pick(self.stats), comments)
        if aside := [self.names[at] or "(row names)" for at in self.bookkeeping]:
            raw.set_aside.append(f"Sampler and bookkeeping columns are not variables: {listed(aside, 12)}.")
        raw.unusable = dict.fromkeys(self.skipped, NOT_LOADED)
        for key, variable in self.variables.items():
            if problems and (bad := [problems[at] for at in variable.columns.flat if at in problems]):
                raw.unusable[key] = bad[0]
                continue
            raw.variables[key] = _take(values, np.searchsorted(self.needed, variable.columns))
            if any(variable.labels):
                raw.coords[key] = variable.labels
        return raw


def _find_roles(names: Sequence[str]) -> tuple[dict[str, int], list[int]]:
    keys = [name.lower().strip("._").replace(" ", "_").replace(".", "_").replace("-", "_") for name in names]
    roles: dict[str, int] = {}
    bookkeeping = {at for at, name in enumerate(names) if name.lower() in _ROW_NAMES or _is_sampler_column(name)}
    for role, spellings in _ROLES.items():
        if found := [at for at, key in enumerate(keys) if key in spellings]:
            # Beside .draw or draw__, a plain draw is one of the model's variables.
            found = [at for at in found if names[at].strip("._") != names[at]] or found
            roles[role] = min(found, key=lambda at: spellings.index(keys[at]))
            bookkeeping.update(found)
    return roles, sorted(bookkeeping)


def _is_sampler_column(name: str) -> bool:
    return name.partition("[")[0].endswith("__")


def _renumbered(variables: dict[str, Variable], shift: int) -> dict[str, Variable]:
    """Lone elements carry their index in their name, which must follow a change of base."""
    renamed = {}
    for key, variable in variables.items():
        name, index = split_name(key)
        renamed[element_name(name, tuple(i + shift if isinstance(i, int) else i for i in index))] = variable
    return renamed


def _chain_order(roles: Mapping[str, Array], n: int) -> tuple[Any, tuple[int, ...]]:
    """The order that puts rows chain after chain, and the length of each chain."""
    chain, draw = roles.get("chain", np.zeros(n)), roles.get("draw")
    order = np.argsort(chain, kind="stable")
    lengths = np.unique(chain, return_counts=True)[1]
    if draw is not None and n:
        by_draw = np.lexsort((draw, chain))
        if np.all((np.diff(draw[by_draw]) > 0) | (np.diff(chain[by_draw]) > 0)):
            order = by_draw
        elif "chain" not in roles and 1 < len(starts := np.flatnonzero(draw == draw.min())) <= n // 4:
            # Chains were stacked without a column to name them: the count starts again with each.
            lengths = np.diff([0, *starts[1:], n])
    return slice(None) if np.array_equal(order, np.arange(n)) else order, tuple(lengths.tolist())


def _take(values: Array, columns: Array) -> Array:
    """``values[:, columns]``, without a copy where they stand side by side in either layout."""
    for flip in (False, True) if columns.ndim else ():
        laid_out = columns.T if flip else columns
        if np.all(np.diff(laid_out.ravel()) == 1):
            block = values[:, columns.min() : columns.max() + 1].reshape(len(values), *laid_out.shape)
            return block.transpose(0, *range(columns.ndim, 0, -1)) if flip else block
    return np.take(values, columns, axis=1)
