"""From a formula and a table to the numeric rows of a regression, for the data and for new rows."""

import re
import threading
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vbdecide.core.errors import InputError
from vbdecide.core.types import Array
from vbdecide.models.builtin import finite_array
from vbdecide.models.regression.design.expressions import NUMPY_FUNCTIONS, columns_used
from vbdecide.models.regression.design.tables import as_category, as_frame, check_levels, complete_column, prepared
from vbdecide.models.regression.rows import Rows

_VARYING = re.compile(r"(?:\+|(?<=~))\s*\(\s*1\s*\|\s*((?:`[^`]*`|[^()|`])+)\)(?=\s*(?:[-+]|$))")
_CONTEXT = {name: getattr(np, name) for name in NUMPY_FUNCTIONS} | {"offset": np.positive, "Offset": np.positive}
# formulaic reports an unseen category only by a warning, and the filter that catches it is shared by all threads.
_WARNING_FILTERS = threading.Lock()


@dataclass(frozen=True)
class Term:
    """The columns of the design that one term makes, and the columns of the data that it reads."""

    columns: tuple[int, ...]
    variables: frozenset[str]


@dataclass(frozen=True, eq=False)
class Grouping:
    """A set of varying intercepts: one for each level of a column, or for each combination of several."""

    columns: tuple[str, ...]
    levels: tuple[Any, ...]

    @property
    def name(self) -> str:
        """The suffix of the grouping's variables."""
        return "_".join(self.columns)


@dataclass(frozen=True, eq=False)
class Design:
    """How rows of a table become predictors. Without formulaic's ``spec``, rows are given as a numeric matrix.

    ``used`` is as in ``tables.prepared``; ``categories`` maps the columns that held no numbers to their types.
    """

    names: tuple[str, ...]
    terms: tuple[Term, ...]
    spec: Any = None
    used: Any = None
    categories: Mapping[str, Any] = field(default_factory=dict)
    groupings: tuple[Grouping, ...] = ()
    trials: str | float | None = None

    def rows(self, table: Any) -> Rows:
        """New rows, encoded as the data were. Their responses are not needed."""
        if self.spec is None:
            if hasattr(table, "keys"):
                table = prepared(as_frame(table, "new_rows"), dict.fromkeys(self.names, False))
            x = np.atleast_2d(finite_array("new_rows", table))
            if x.shape[1:] != (len(self.names),):
                raise InputError(f"new_rows has shape {x.shape}; pass rows of {len(self.names)} columns, as in X.")
            return Rows(x, np.zeros(len(x)))
        frame = as_frame(table, "new_rows")
        used = self.used | dict.fromkeys(self.categories, True)
        columns = prepared(frame, used)
        for name, dtype in self.categories.items():
            columns[name] = as_category(columns[name], dtype)
        return self.encode(frame, _materialise(self.spec, columns), np.zeros(len(frame)))

    def encode(self, frame: Any, matrix: Any, y: Array) -> Rows:
        """Rows from a table and the matrix that formulaic made of it."""
        values = _finite(matrix)
        offsets = np.array([name not in self.names for name in matrix.model_spec.column_names], dtype=bool)
        offset = values[:, offsets].sum(axis=1) if offsets.any() else None
        # Column-major order makes the product with a single draw several times faster.
        x = np.asfortranarray(values if offset is None else values[:, ~offsets])
        return Rows(x, y, offset, self._trials(frame), tuple(_codes(frame, g) for g in self.groupings))

    def _trials(self, frame: Any) -> Array | None:
        if self.trials is None:
            return None
        given = complete_column(frame, self.trials) if isinstance(self.trials, str) else self.trials
        trials = finite_array("trials", given) * np.ones(len(frame))
        if (bad := (trials < 0) | (trials % 1 != 0)).any():
            raise InputError(f"trials is {trials[bad][0]:g} in row {bad.argmax() + 1}; use whole numbers from 0.")
        return trials


def matrix_design(predictors: Any, responses: Any) -> tuple[Design, Rows]:
    """The design of a matrix that is used as it is; a DataFrame's columns keep their names."""
    x, y = finite_array("X", predictors), finite_array("y", responses)
    x, y = x[:, None] if x.ndim == 1 else x, y[:, 0] if y.shape[1:] == (1,) else y
    if x.ndim != 2 or y.shape != x.shape[:1]:
        raise InputError(f"X has shape {x.shape} and y {y.shape}; pass a matrix with one row for each element of y.")
    names = tuple(map(str, getattr(predictors, "columns", [f"x{j}" for j in range(x.shape[1])])))
    if len(set(names)) < len(names):
        raise InputError("X has two columns of one name; rename one.")
    return Design(names, tuple(Term((j,), frozenset([name])) for j, name in enumerate(names))), Rows(x, y)


def formula_design(
    formula: str, data: Any, offset: str | None = None, trials: str | float | None = None
) -> tuple[Design, Rows, str]:
    """The design that a formula describes, the rows of ``data``, and the name of the response."""
    if not isinstance(formula, str) or "~" not in formula:
        raise InputError(f"The formula is {formula!r}; write it as text, such as 'y ~ x + (1 | group)'.")
    frame = as_frame(data, "data")
    groupings = tuple(_grouping(frame, columns) for columns in _grouping_columns(formula))
    fixed = _VARYING.sub("", formula).replace("~", "~ ", 1).strip()
    fixed += " 1" if fixed.endswith("~") else ""
    taken = {trials, *(name for grouping in groupings for name in grouping.columns)}
    if offset is not None:
        offset = f"`{offset}`" if offset in frame else offset
        taken |= set(columns_used(offset, frame.columns))
        fixed += f" + offset({offset})"
    if "offset" in frame:
        # formulaic looks among the columns first, so this one would hide the function.
        fixed = re.sub(r"\boffset\(", "Offset(", fixed)
    left, right = _parse(fixed, [name for name in frame.columns if name not in taken])
    response = _materialise(left, prepared(frame, _merged(_used(term, frame) for term in left)))
    if response.shape[1] != 1 or response.model_spec.column_names[0] != left[0].factors[0].expr:
        raise InputError(f"The response {left} must be one numeric column; for text write I({left} == 'a value').")
    reads = {term: _used(term, frame) for term in right}
    used = _merged(reads.values())
    table = prepared(frame, used)
    categories = {name: table[name].dtype for name in used if table[name].dtype.kind not in "bif"}
    factors = [factor.expr.replace("`", "") for term in right for factor in term.factors]
    wrapped = [name for name in used if any(text.startswith((f"C({name})", f"C({name},")) for text in factors)]
    check_levels(table, [*wrapped, *(name for name in categories if name in factors)])
    matrix = _materialise(right, table)
    spec = matrix.model_spec
    names: list[str] = []
    terms = []
    for term, indices in spec.term_indices.items():
        if not _is_offset(term):
            terms.append(Term(tuple(range(len(names), len(names) + len(indices))), frozenset(reads[term])))
            names += [spec.column_names[i] for i in indices]
    if not names or len(set(names)) < len(names):
        raise InputError(f"{formula!r} must give at least one coefficient, and no two of one name; keep the intercept.")
    design = Design(tuple(names), tuple(terms), spec, used, categories, groupings, trials)
    return design, design.encode(frame, matrix, _finite(response)[:, 0].copy()), str(left)


def _parse(formula: str, available: list[str]) -> tuple[Any, Any]:
    from formulaic import Formula
    from formulaic.errors import FormulaicError

    if re.search(r"(\*\*|\^)\s*\d\d", re.sub(r"`[^`]*`|\w\([^()]*\)|\{[^{}]*\}", "", formula)):
        raise InputError(f"{formula!r} asks for interactions of order 10 or more; for a power write I(x ** 10).")
    try:
        parsed = Formula.from_spec(formula, context={"__formulaic_variables_available__": available})
        sides = parsed.lhs, parsed.rhs
    except (FormulaicError, SyntaxError, AttributeError, IndexError) as error:
        raise InputError(f"Cannot read the formula {formula!r} ({_first_line(error)}); write 'y ~ x + z'.") from None
    if any(isinstance(side, tuple) for side in sides) or not len(sides[0]):
        raise InputError(f"Cannot use {formula!r}; give one response, and use | only as + (1 | group).")
    return sides


def _first_line(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")


def _is_offset(term: Any) -> bool:
    marked = any(factor.expr.startswith(("offset(", "Offset(")) for factor in term.factors)
    if marked and len(term.factors) > 1:
        raise InputError(f"The term {term} multiplies an offset; move the product inside offset(...).")
    return marked


def _used(term: Any, frame: Any) -> dict[str, bool]:
    quoted = {"lookup": "Q({!r})", "python": "{}"}
    kinds = ((factor.eval_method.value, factor.expr) for factor in term.factors)
    return _merged(columns_used(quoted[kind].format(text), frame.columns) for kind, text in kinds if kind in quoted)


def _merged(uses: Iterable[dict[str, bool]]) -> dict[str, bool]:
    merged: dict[str, bool] = {}
    for use in uses:
        merged |= {name: categorical or merged.get(name, False) for name, categorical in use.items()}
    return merged


def _materialise(spec: Any, table: Any) -> Any:
    from formulaic.errors import DataMismatchWarning, FormulaicError

    with _WARNING_FILTERS, warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("error", DataMismatchWarning)
        try:
            return spec.get_model_matrix(table, context=_CONTEXT, output="numpy", na_action="ignore")
        except (FormulaicError, DataMismatchWarning, TypeError, ValueError) as error:
            if unseen := re.search(r"not seen in original dataset\): (\{.*?\})\.", str(error)):
                raise InputError(f"The categories {unseen[1]} are not among the model's; use known ones.") from None
            raise InputError(f"Cannot evaluate the formula: {_first_line(error)}; check that term's columns.") from None


def _finite(matrix: Any) -> Array:
    values = np.asarray(matrix, dtype=float)
    if not (finite := np.isfinite(values)).all():
        row, column = np.argwhere(~finite)[0]
        raise InputError(
            f"The term {matrix.model_spec.column_names[column]!r} is {values[row, column]} in row {row + 1}; "
            "drop that row or change the term."
        )
    return values


def _grouping_columns(formula: str) -> list[tuple[str, ...]]:
    """``a:b`` is one grouping by both columns; ``a/b`` is that and also ``a``."""
    found: dict[tuple[str, ...], None] = {}
    for text in _VARYING.findall(formula):
        columns: tuple[str, ...] = ()
        for name, joint in re.findall(r"\s*(`[^`]*`|[^:/]+)\s*([:/]?)", text):
            columns += (name.strip().strip("`"),)
            if joint != ":":
                found[columns] = None
    return list(found)


def _labels(frame: Any, columns: Sequence[str]) -> Any:
    first, *others = (complete_column(frame, name) for name in columns)
    return first.astype(str).str.cat([other.astype(str) for other in others], sep=":") if others else first


def _grouping(frame: Any, columns: tuple[str, ...]) -> Grouping:
    return Grouping(columns, tuple(_labels(frame, columns).factorize(sort=True)[1].tolist()))


def _codes(frame: Any, grouping: Grouping) -> Array:
    import pandas as pd

    labels = _labels(frame, grouping.columns)
    codes = pd.Index(grouping.levels).get_indexer(labels)
    if (codes < 0).any():
        raise InputError(
            f"{':'.join(grouping.columns)} has the level {labels[codes < 0].tolist()[0]!r}, which the data did not "
            f"hold; use a known level, or draw a new group's effect from N(0, sd_{grouping.name}) in your own function."
        )
    return codes
