"""Which rows of a table are draws, in what order, and the variables that they make."""

from collections.abc import Mapping, Sequence

import numpy as np

from vbdecide.core.errors import InputError
from vbdecide.core.types import Array
from vbdecide.interop.files import stan_csv
from vbdecide.interop.files.columns import Variable
from vbdecide.interop.files.raw import NOT_LOADED, READ_AS_WEIGHTS, RawDraws, listed
from vbdecide.interop.files.tables import long_form
from vbdecide.interop.files.tables.cells import Cells
from vbdecide.interop.files.tables.header import Header


def assemble(
    header: Header,
    cells: Cells,
    comments: Sequence[tuple[int, str]] = (),
    problems: Mapping[int, str] | None = None,
    blocks: Mapping[str, Array] | None = None,
) -> RawDraws:
    """Draws from the cells of the header's needed columns.

    ``problems`` says why a column does not hold numbers. ``blocks`` are further variables for the same rows.
    """
    raw = RawDraws(header.name, index_base=header.index_base, origin=header.origin, layout=header.names)
    problems = problems or {}
    roles, unclaimed = _role_columns(header, cells, problems)
    variables = header.variables | {header.names[at]: Variable(np.array(at)) for at in unclaimed}
    stats = {key: cells.numbers(at) for key, at in header.stats.items()}
    rows = np.arange(stan_csv.first_draw(raw, len(cells), stats, comments), len(cells))
    if "warm_up" in roles:
        rows = _without(rows, roles["warm_up"][rows] != 0, "are marked as warm-up", raw)
    wide = long_form.pivot(header, cells, _draw_ids(roles), rows) if "draw" in roles else None
    if wide:
        if blocks:
            raise InputError(f"{header.name} is in long form but also holds arrays; give each draw one row.")
        raw.set_aside.append(f"The table is in long form, and was pivoted by {listed(wide.by)}.")
        cells, variables, rows, raw.index_base, problems = wide.cells, wide.variables, wide.rows, wide.index_base, {}
        roles, stats = ({key: column[rows] for key, column in columns.items()} for columns in (roles, stats))
        rows = np.arange(len(rows))
    order, chain = _chain_order({role: column[rows] for role, column in roles.items()}, len(rows))
    rows = rows[order]
    if not wide:
        long_form.require_wide(header, cells, rows[chain == chain[:1]])
    if "stepsize__" in stats:
        adapting = stan_csv.adapting(stats["stepsize__"][rows])
        rows, chain = _without(rows, adapting, "are warm-up, as their step size still changes", raw), chain[~adapting]
    raw.chains = tuple(np.unique(chain, return_counts=True)[1].tolist())
    raw.in_chain_order |= "chain" in roles or ("draw" in roles and len(raw.chains) > 1)
    kept = slice(rows[0], rows[-1] + 1) if len(rows) and np.all(np.diff(rows) == 1) else rows
    if aside := [header.names[at] or "(row names)" for at in header.bookkeeping if at not in unclaimed]:
        raw.set_aside.append(f"Sampler and bookkeeping columns are not variables: {listed(aside, 12)}.")
    raw.unusable = dict.fromkeys(header.skipped, NOT_LOADED)
    raw.variables = {key: block[kept] for key, block in (blocks or {}).items()}
    _add_variables(raw, cells.rows(kept), variables, problems)
    raw.diverging = roles["diverging"][kept] != 0 if "diverging" in roles else None
    stan_csv.add_densities(raw, {key: column[kept] for key, column in stats.items()}, comments)
    if "log_weight" in roles:
        column = header.names[header.roles["log_weight"][0]]
        raw.log_weights, raw.unusable[column] = roles["log_weight"][kept], READ_AS_WEIGHTS
        raw.set_aside.append(f"Draws are weighted by the log weights in {column!r}.")
    elif weights := [key for key in variables if key.lower().strip("._") in ("weight", "weights", "lw")]:
        raw.set_aside.append(f"{weights[0]!r} is read as a variable; to weight draws, add a column .log_weight.")
    return raw


def _role_columns(header: Header, cells: Cells, problems: Mapping[int, str]) -> tuple[dict[str, Array], list[int]]:
    """The values for each role, and the columns that turn out to be variables after all."""
    roles, unclaimed = {}, []
    for role, candidates in header.roles.items():
        # R's posterior package leaves .chain and .iteration empty where it knows only .draw.
        for at in [at for at in candidates if at in cells.words or not np.isnan(cells.numbers(at)).all()][:1]:
            values = cells.numbers(at)
            if role == "chain" and at in cells.words and all(cells.words[at]):
                values = cells.categories(at)[0]
            if len(empty := np.flatnonzero(np.isnan(values))):
                why = problems.get(at, f"it is empty in draw {empty[0] + 1}; fill it or remove the row.")
                raise InputError(f"{header.name}: column {header.names[at]!r} cannot be used: {why}")
            # A model can have a variable called draw or chain, but it would not count.
            if role != "log_weight" and np.any(values != np.round(values)):
                unclaimed.append(at)
            else:
                roles[role] = values
    return roles, unclaimed


def _draw_ids(roles: Mapping[str, Array]) -> Array:
    """One number for each pair of chain and draw."""
    draw = roles["draw"] - roles["draw"].min(initial=0)
    return roles.get("chain", 0) * (draw.max(initial=0) + 1) + draw


def _without(rows: Array, dropped: Array, reason: str, raw: RawDraws) -> Array:
    if dropped.any():
        raw.set_aside.append(f"{dropped.sum()} rows {reason}.")
    return rows[~dropped]


def _chain_order(roles: Mapping[str, Array], n: int) -> tuple[Array, Array]:
    """The order that puts rows chain after chain, and the chain of each row in that order."""
    chain, draw = roles.get("chain", np.zeros(n)), roles.get("draw")
    order = np.argsort(chain, kind="stable")
    if draw is not None and n:
        by_draw = np.lexsort((draw, chain))
        if np.all((np.diff(draw[by_draw]) > 0) | (np.diff(chain[by_draw]) > 0)):
            order = by_draw
        elif "chain" not in roles and 1 < np.sum(draw == draw.min()) <= n // 4:
            # Chains were stacked without a column to name them: the count starts again with each.
            chain = np.cumsum(draw == draw.min()).clip(1)
    return order, chain[order]


def _add_variables(raw: RawDraws, cells: Cells, variables: Mapping[str, Variable], problems: Mapping[int, str]) -> None:
    for key, variable in variables.items():
        if problems and (bad := [problems[at] for at in variable.columns.flat if at in problems]):
            raw.unusable[key] = bad[0]
            continue
        raw.variables[key] = cells.block(variable.columns)
        if any(variable.labels):
            raw.coords[key] = variable.labels
