"""The role of each column of a table of draws."""

from collections.abc import Sequence

import numpy as np

from vbdecide.core.errors import InputError
from vbdecide.interop.files import stan_csv
from vbdecide.interop.files.columns import group_columns, lone_elements, renumbered
from vbdecide.interop.files.raw import Request

# An animal's log weight is spelled so too, so these mean importance weights only where nothing says otherwise.
AMBIGUOUS_WEIGHTS = ("log_weight", "logweight", "log_w", "logw")
# Compared in lower case, without the dots and underscores around a name. Earlier spellings win.
_ROLES = {
    "chain": ("chain", "chain_id", "chains", "walker"),
    "draw": ("iteration", "iter", "draw", "draw_id", "sample"),
    "log_weight": ("log_weights", "logweights", *AMBIGUOUS_WEIGHTS),
    "diverging": ("divergent", "diverging", "numerical_error"),
    "warm_up": ("warmup", "is_warmup"),
}
_ROW_NAMES = ("", "unnamed: 0", "unnamed: 0.1", "...1", "row.names", "rownames", "rowname")
# Turing's statistics carry no mark, but no model has a variable called hamiltonian_energy.
_TURING_STATISTICS = {
    *("lp", "logprior", "loglikelihood", "logjoint", "log_density", "n_steps", "is_accept", "acceptance_rate"),
    *("hamiltonian_energy", "hamiltonian_energy_error", "max_hamiltonian_energy_error"),
    *("tree_depth", "step_size", "nom_step_size"),
}
_MOST_COLUMNS = 2_000_000
# A table in long form is narrow, and its labels must be loaded before that form can be seen.
_WIDEST_LONG_FORM = 32


class Header:
    """The names of a table's columns, sorted into variables and bookkeeping.

    Attributes
    ----------
    needed
        The columns to load, in order.
    leading
        The first column and the first named one, where a row's label would stand. They are always loaded.
    roles
        The columns that may hold the chain, the draw's number, the log weight and so on, the likeliest first.
        Where the names are a ``model``'s own, only those that end in two underscores can have a role.
    may_be_long
        The table could be in long form. If it also numbers its draws or ``has_text``, all its columns are loaded.
    stacked
        The columns of names and of values, if all variables are stacked in one.
    """

    def __init__(
        self,
        names: Sequence[str],
        request: Request,
        name: str,
        line: int | None = None,
        *,
        model: bool = False,
        base: int | None = None,
        has_text: bool = False,
    ) -> None:
        self.name, self.origin = name, name if line is None else f"{name}, line {line}"
        if len(names) > _MOST_COLUMNS:
            raise InputError(f"{self.origin}: the limit is {_MOST_COLUMNS:,} columns; save fewer variables.")
        self.names = [column.strip() for column in names]
        keys = [name.lower().strip("._").replace(" ", "_").replace(".", "_").replace("-", "_") for name in self.names]
        if "mean" in keys and set(keys) & {"r_hat", "rhat", "ess_bulk", "n_eff", "hdi_3%", "2_5%"}:
            raise InputError(f"{self.origin}: this is a summary of a fit, not its draws; pass one draw a row.")
        self.may_be_long = not model and len(names) <= _WIDEST_LONG_FORM
        self.roles, self.bookkeeping = self._find_roles(keys, model)
        self.stacked = None if model else self._find_stacked(keys)
        self.stats = {self.names[at]: at for at in self.bookkeeping if self.names[at] in stan_csv.TELLING_COLUMNS}
        self.counted_from = request.index_base
        if self.may_be_long and ("draw" in self.roles or has_text):
            request = Request(index_base=request.index_base)
        self._find_variables(request, base)
        self.leading = {0, next((at for at, name in enumerate(self.names) if name), 0)} if names else set()
        special = [*self.leading, *self.stats.values(), *(at for found in self.roles.values() for at in found)]
        columns = [variable.columns.ravel() for variable in self.variables.values()]
        self.needed = np.unique(np.concatenate([special, *columns])).astype(int)

    def _find_roles(self, keys: Sequence[str], model: bool) -> tuple[dict[str, list[int]], list[int]]:
        unmarked = {*_ROW_NAMES, *(_TURING_STATISTICS if "hamiltonian_energy" in keys else ())}
        bookkeeping = {
            at for at, name in enumerate(self.names) if name.lower() in unmarked or name.split("[")[0].endswith("__")
        }
        roles: dict[str, list[int]] = {}
        for role, spellings in _ROLES.items():
            found = [at for at, key in enumerate(keys) if key in spellings and (not model or at in bookkeeping)]
            # Beside .draw or draw__, a plain draw is one of the model's variables.
            found = [at for at in found if self.names[at].strip("._") != self.names[at]] or found
            if role == "log_weight" and ("lp__" in self.names or "hamiltonian_energy" in keys):
                found = [at for at in found if self.names[at].lower() not in AMBIGUOUS_WEIGHTS]
            if found:
                roles[role] = sorted(found, key=lambda at: spellings.index(keys[at]))
                bookkeeping.update(found)
        return roles, sorted(bookkeeping)

    def _find_stacked(self, keys: Sequence[str]) -> tuple[int, int] | None:
        if "value" not in keys or not (named := [key for key in ("variable", "parameter") if key in keys]):
            return None
        if "draw" not in self.roles:
            raise InputError(
                f"{self.origin}: the table is in long form, but no column numbers the draws; add one called .draw."
            )
        return keys.index(named[0]), keys.index("value")

    def _find_variables(self, request: Request, base: int | None) -> None:
        chosen = sorted(set(range(len(self.names))).difference(self.bookkeeping))
        found, self.index_base = group_columns(self.names, chosen, self.origin, base)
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
