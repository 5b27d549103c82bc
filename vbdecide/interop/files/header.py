"""The role of each column of a table of draws, and the draws that its rows then make."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from vbdecide.core.errors import InputError
from vbdecide.core.types import Array
from vbdecide.interop.files import stan_csv
from vbdecide.interop.files.columns import Variable, group_columns, lone_elements, renumbered
from vbdecide.interop.files.raw import NOT_LOADED, RawDraws, Request, listed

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


@dataclass(frozen=True)
class Cells:
    """The needed columns of a table. ``values`` is NaN at text; ``words`` holds that text, by column, and else None."""

    values: Array
    words: Mapping[int, Array] = field(default_factory=dict)

    def rows(self, chosen: Array | slice) -> "Cells":
        """The chosen rows alone."""
        return Cells(self.values[chosen], {at: words[chosen] for at, words in self.words.items()})

    @staticmethod
    def stacked(parts: Sequence["Cells"]) -> "Cells":
        """The rows of each part in turn."""
        words = {
            at: np.concatenate([part.words.get(at, np.full(len(part.values), None)) for part in parts])
            for at in sorted({at for part in parts for at in part.words})
        }
        return Cells(np.concatenate([part.values for part in parts]), words)


class Header:
    """The names of a table's columns, sorted into variables and bookkeeping.

    Attributes
    ----------
    needed
        The columns to load, in order.
    leading
        The first column and the first named one, where a row's label would stand. They are always loaded.
    roles
        The column that holds the chain, the draw's number, the log weight and so on, where there is one.
        In Stan's own output (``stan``) only names that end in two underscores can have a role.
    """

    def __init__(
        self,
        names: Sequence[str],
        request: Request,
        name: str,
        line: int | None = None,
        *,
        stan: bool = False,
        base: int | None = None,
    ) -> None:
        self.name, self.origin = name, name if line is None else f"{name}, line {line}"
        if len(names) > _MOST_COLUMNS:
            raise InputError(f"{self.origin}: the limit is {_MOST_COLUMNS:,} columns; save fewer variables.")
        self.names = [column.strip() for column in names]
        self.roles, self.bookkeeping = _find_roles(self.names, stan)
        _check_not_a_summary(self.names, self.origin)
        self.stats = {self.names[at]: at for at in self.bookkeeping if self.names[at] in stan_csv.TELLING_COLUMNS}
        chosen = sorted(set(range(len(names))).difference(self.bookkeeping))
        found, self.index_base = group_columns(self.names, chosen, self.origin, 1 if stan else base)
        counted_from = self.index_base if request.index_base is None else request.index_base
        found = renumbered(found, counted_from - self.index_base)
        request = request.among([key.partition("[")[0] for key in found])
        self.variables = {k: v for k, v in found.items() if request.wants(k) or request.wants(k.partition("[")[0])}
        self.skipped = [key for key in found if key not in self.variables]
        for key in request.elements.keys() & self.variables.keys():
            if elements := lone_elements(key, self.variables[key], request.elements[key], counted_from):
                del self.variables[key]
                self.variables |= elements
                self.skipped.append(key)
        columns = [variable.columns.ravel() for variable in self.variables.values()]
        self.leading = {0, next((at for at, name in enumerate(self.names) if name), 0)} if names else set()
        special = [*self.leading, *self.roles.values(), *self.stats.values()]
        self.needed = np.unique(np.concatenate([special, *columns])).astype(int)

    def assemble(
        self,
        cells: Cells,
        comments: Sequence[tuple[int, str]] = (),
        problems: Mapping[int, str] | None = None,
        blocks: Mapping[str, Array] | None = None,
    ) -> RawDraws:
        """Draws from the ``needed`` columns' cells.

        ``problems`` says why a column does not hold numbers. ``blocks`` are further variables for the same rows.
        """
        raw = RawDraws(self.name, index_base=self.index_base, origin=self.origin, layout=self.names)
        values, problems = cells.values, problems or {}
        stats, roles = ({k: self._column(values, at) for k, at in c.items()} for c in (self.stats, self.roles))
        variables = dict(self.variables)
        for role, at in self.roles.items():
            if role == "chain" and at in cells.words and all(cells.words[at]):
                roles[role] = _codes(cells.words[at])
            if len(empty := np.flatnonzero(np.isnan(roles[role]))):
                why = problems.get(at, f"it is empty in draw {empty[0] + 1}; fill it or remove the row.")
                raise InputError(f"{self.name}: column {self.names[at]!r} cannot be used: {why}")
            # A model can have a variable called draw or chain, but it would not count.
            if role != "log_weight" and np.any(roles[role] != np.round(roles[role])):
                variables[self.names[at]] = Variable(np.array(at))
                del roles[role]
        rows = np.arange(stan_csv.first_draw(raw, len(values), stats, comments), len(values))
        if "warm_up" in roles and (warm_up := roles["warm_up"][rows] != 0).any():
            raw.set_aside.append(f"{warm_up.sum()} rows are marked as warm-up.")
            rows = rows[~warm_up]
        order, raw.chains = _chain_order({role: column[rows] for role, column in roles.items()}, len(rows))
        raw.in_chain_order |= "chain" in roles or "draw" in roles
        kept = _as_slice(rows[order])
        values = values[kept]
        if "log_weight" in roles:
            raw.log_weights = roles["log_weight"][kept]
            raw.set_aside.append(f"Draws are weighted by the log weights in {self.names[self.roles['log_weight']]!r}.")
        elif weights := [key for key in variables if key.lower().strip("._") in ("weight", "weights", "lw")]:
            raw.set_aside.append(f"{weights[0]!r} is read as a variable; to weight draws, add a column .log_weight.")
        raw.diverging = roles["diverging"][kept] != 0 if "diverging" in roles else None
        raw.log_ratios = stan_csv.log_ratios({key: column[kept] for key, column in stats.items()}, comments)
        if aside := [self.names[at] or "(row names)" for at in self.bookkeeping if self.names[at] not in variables]:
            raw.set_aside.append(f"Sampler and bookkeeping columns are not variables: {listed(aside, 12)}.")
        raw.variables = {key: block[kept] for key, block in (blocks or {}).items()}
        raw.unusable = dict.fromkeys(self.skipped, NOT_LOADED)
        for key, variable in variables.items():
            if problems and (bad := [problems[at] for at in variable.columns.flat if at in problems]):
                raw.unusable[key] = bad[0]
                continue
            raw.variables[key] = _take(values, np.searchsorted(self.needed, variable.columns))
            if any(variable.labels):
                raw.coords[key] = variable.labels
        return raw

    def _column(self, values: Array, at: int) -> Array:
        return values[:, np.searchsorted(self.needed, at)]


def _codes(labels: Array) -> Array:
    """The labels, numbered in order of first appearance."""
    seen: dict[object, int] = {}
    return np.array([seen.setdefault(label, len(seen)) for label in labels])


def _check_not_a_summary(names: Sequence[str], origin: str) -> None:
    keys = {name.lower().strip(".") for name in names}
    if "mean" in keys and keys & {"r_hat", "rhat", "ess_bulk", "n_eff", "hdi_3%", "2.5%"}:
        raise InputError(f"{origin}: this is a summary of a fit, not its draws; pass a table with one draw a row.")
    if "value" in keys and keys & {"variable", "parameter"}:
        raise InputError(f"{origin}: the table is in long form; pivot it so that each variable has a column.")


def _find_roles(names: Sequence[str], stan: bool) -> tuple[dict[str, int], list[int]]:
    keys = [name.lower().strip("._").replace(" ", "_").replace(".", "_").replace("-", "_") for name in names]
    roles: dict[str, int] = {}
    bookkeeping = {at for at, name in enumerate(names) if name.lower() in _ROW_NAMES or _is_sampler_column(name)}
    for role, spellings in _ROLES.items():
        if found := [at for at, key in enumerate(keys) if key in spellings and (not stan or at in bookkeeping)]:
            # Beside .draw or draw__, a plain draw is one of the model's variables.
            found = [at for at in found if names[at].strip("._") != names[at]] or found
            roles[role] = min(found, key=lambda at: spellings.index(keys[at]))
            bookkeeping.update(found)
    return roles, sorted(bookkeeping)


def _is_sampler_column(name: str) -> bool:
    return name.partition("[")[0].endswith("__")


def _chain_order(roles: Mapping[str, Array], n: int) -> tuple[Array, tuple[int, ...]]:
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
    return order, tuple(lengths.tolist())


def _as_slice(rows: Array) -> Array | slice:
    """Consecutive rows as a slice, which selects them without a copy."""
    return slice(rows[0], rows[-1] + 1) if len(rows) and np.all(np.diff(rows) == 1) else rows


def _take(values: Array, columns: Array) -> Array:
    """``values[:, columns]``, without a copy where they stand side by side in either layout."""
    for flip in (False, True) if columns.ndim else ():
        laid_out = columns.T if flip else columns
        if np.all(np.diff(laid_out.ravel()) == 1):
            block = values[:, columns.min() : columns.max() + 1].reshape(len(values), *laid_out.shape)
            return block.transpose(0, *range(columns.ndim, 0, -1)) if flip else block
    return np.take(values, columns, axis=1)
