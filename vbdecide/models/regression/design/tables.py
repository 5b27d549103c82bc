"""The user's table of data, checked before a formula reads it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from vbdecide.core.errors import InputError, unknown

if TYPE_CHECKING:
    import pandas as pd

_MOST_INDICATORS = 10_000


def as_frame(data: Any, name: str) -> "pd.DataFrame":
    """A DataFrame from one, from a dict of columns, or from one row as a dict or Series."""
    import pandas as pd

    if isinstance(data, pd.Series):
        data = data.to_dict()
    if isinstance(data, Mapping) and not any(np.ndim(values) for values in data.values()):
        data = [data]
    elif hasattr(data, "to_pandas"):
        data = data.to_pandas()
    try:
        frame = data if isinstance(data, pd.DataFrame) else pd.DataFrame(data)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not a table ({error}); pass a DataFrame or a dict of equal columns.") from None
    if not len(frame):
        raise InputError(f"{name} has no rows; pass at least one.")
    return frame.rename(columns=str).reset_index(drop=True)


def complete_column(frame: "pd.DataFrame", name: str) -> "pd.Series":
    """A column that exists once and has no missing value."""
    if name not in frame:
        raise unknown("column", name, frame.columns)
    if (values := frame[name]).ndim != 1:
        raise InputError(f"There are {values.shape[1]} columns named {name!r}; rename all but one.")
    if (missing := values.isna().to_numpy()).any():
        raise InputError(
            f"Column {name!r} is missing in {missing.sum()} of {len(frame)} rows (first: row {missing.argmax() + 1}); "
            "drop those rows or fill them in."
        )
    return values


def prepared(frame: "pd.DataFrame", used: Mapping[str, bool]) -> "pd.DataFrame":
    """The ``used`` columns, as floats unless they are text or are marked as categories."""
    import pandas as pd

    columns = {}
    for name, categorical in used.items():
        values = complete_column(frame, name).infer_objects()
        if values.dtype.kind in "mMc":
            raise InputError(f"Column {name!r} has type {values.dtype}; convert it to real numbers or to text.")
        if values.dtype.kind in "biuf":
            # Integer arithmetic would overflow silently.
            whole = categorical and values.dtype.kind != "f"
            columns[name] = values.astype((bool if values.dtype.kind == "b" else np.int64) if whole else float)
        elif isinstance(values.dtype, pd.CategoricalDtype):
            columns[name] = values.cat.remove_unused_categories()
        else:
            columns[name] = values.astype(str)
            if not categorical:
                _refuse_numbers_as_text(name, columns[name])
    return pd.DataFrame(columns, index=frame.index, copy=False)


def as_category(values: "pd.Series", dtype: Any) -> "pd.Series":
    """New values of a column that held no numbers, in the data's own ``dtype``, so that they compare as it did."""
    import pandas as pd

    if not isinstance(dtype, pd.CategoricalDtype):
        return values.astype(str)
    known = dtype.categories
    plain = values.astype(object)
    codes = known.get_indexer(plain)
    # Categories such as intervals or numbers can arrive as their text.
    codes = np.where(codes < 0, known.astype(str).get_indexer(plain.astype(str)), codes)
    if (codes < 0).any():
        raise InputError(f"The categories {set(plain[codes < 0])} are not among the model's; use known ones.")
    return pd.Series(pd.Categorical.from_codes(codes, dtype=dtype), index=values.index)


def _refuse_numbers_as_text(name: str, values: "pd.Series") -> None:
    numeric = values.iloc[:1000].str.fullmatch(r"\s*[-+$€£]?[\d.,]*\d([eE][-+]?\d+)?\s*%?\s*")
    if numeric.mean() > 0.5:
        example = values.iloc[int(numeric.argmin())]
        raise InputError(
            f"Column {name!r} is text that looks like numbers (such as {example!r}); convert it to numbers, "
            f"or write C({name}) to make each value a category."
        )


def check_levels(frame: "pd.DataFrame", names: list[str]) -> None:
    """Refuse categories with so many levels that their indicator columns would exhaust memory."""
    for name in names:
        if (levels := frame[name].nunique()) > _MOST_INDICATORS or levels * len(frame) > 5e8:
            raise InputError(
                f"Column {name!r} has {levels} categories, too many for a column each; write (1 | {name}) instead."
            )
