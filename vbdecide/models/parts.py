"""A user's log density given in parts: a prior, and a likelihood that is a sum over rows of data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np

from vbdecide.core.errors import InputError
from vbdecide.core.types import Array, Values

if TYPE_CHECKING:
    import pandas as pd

Data: TypeAlias = "pd.DataFrame | Mapping[str, Any]"


def real_numbers(result: Any, function: str) -> Array:
    """What the user's ``function`` returned, as an array; raise if it is not real numbers of one shape."""
    try:
        array = np.asarray(result)
    except ValueError:
        raise InputError(f"{function} returned values of unequal shapes; return numbers of one shape.") from None
    if array.dtype.kind not in "fiu":
        found = type(array.flat[0]).__name__ if array.size else "nothing"
        raise InputError(f"{function} returned {found} where real numbers are needed; check its return statement.")
    return array


def checked_data(data: Any) -> tuple[Data, int]:
    """A DataFrame as it is, or a dict with its entries as arrays, and the number of rows. A scalar is a constant."""
    if hasattr(data, "iloc") and data.ndim == 2:
        lengths = {len(data): "data"}
    elif isinstance(data, Mapping):
        data = {name: np.asarray(values) if np.ndim(values) else values for name, values in data.items()}
        lengths = {len(values): name for name, values in data.items() if np.ndim(values)}
    else:
        raise InputError(f"data is a {type(data).__name__}; pass a pandas DataFrame or a dict of arrays.")
    if len(lengths) > 1:
        found = ", ".join(f"{name!r} has {n}" for n, name in lengths.items())
        raise InputError(f"The arrays in data differ in their rows ({found}); keep in data only what each row has.")
    if not any(lengths):
        raise InputError("data has no rows; pass at least one.")
    return data, max(lengths)


@dataclass(frozen=True, eq=False)
class Parts:
    """The log prior plus ``weight`` times the log likelihood of each row; see :meth:`vbdecide.Model.from_parts`."""

    log_prior: Callable[..., Any]
    log_likelihood: Callable[..., Any]
    grad_prior: Callable[..., Any] | None
    grad_likelihood: Callable[..., Any] | None
    vectorized: bool
    data: Any
    n_rows: int
    weight: float = 1.0

    def on_rows(self, index: Array, weight: float) -> Self:
        """The parts with only the chosen rows of data, which count ``weight`` times as much."""
        if isinstance(self.data, Mapping):
            data = {name: values[index] if np.ndim(values) else values for name, values in self.data.items()}
        else:
            data = self.data.iloc[index]
        return replace(self, data=data, n_rows=len(index), weight=self.weight * weight)

    def _leading(self, values: Values) -> tuple[int, ...]:
        return np.shape(next(iter(values.values())))[: self.vectorized]

    def prior(self, values: Values) -> Array:
        """The log prior: one number, or one for each member of a batch."""
        result, leading = real_numbers(self.log_prior(values), "log_prior"), self._leading(values)
        # One number would be broadcast over a batch, which hides a sum that forgot its axis.
        if result.size != np.prod(leading):
            wanted = f"shape {leading}, so sum over every axis but the first" if leading else "one number"
            raise InputError(f"log_prior returned shape {result.shape}; it must return {wanted}.")
        return result.reshape(leading)

    def row_terms(self, values: Values) -> Array:
        """The log likelihood of each row, on the last axis."""
        terms = real_numbers(self.log_likelihood(values, self.data), "log_likelihood")
        if terms.shape != (wanted := (*self._leading(values), self.n_rows)):
            raise InputError(
                f"log_likelihood returned shape {terms.shape} where {wanted} is needed; return one value for each "
                "row of its data argument, without summing over rows."
            )
        return terms

    def log_density(self, values: Values) -> Array:
        """The sum of the parts."""
        return self.prior(_copied(values)) + self.weight * self.row_terms(values).sum(axis=-1)

    def grad(self, values: Values) -> dict[str, Array]:
        """The sum of the parts' gradients. A parameter that one part leaves out does not appear in it."""
        assert self.grad_prior is not None and self.grad_likelihood is not None
        prior, likelihood = self.grad_prior(_copied(values)), self.grad_likelihood(values, self.data)
        if not isinstance(prior, Mapping) or not isinstance(likelihood, Mapping):
            raise InputError("grad_prior and grad_likelihood must each return a dict of derivatives by name.")
        weighted = {name: self.weight * np.asarray(slope) for name, slope in likelihood.items()}
        return {name: weighted.get(name, 0.0) + np.asarray(prior.get(name, 0.0)) for name in {*prior, *weighted}}

    def require_independent_rows(self, values: Values) -> None:
        """Raise if a row's term depends on its position or on other rows, as resampling would then be wrong."""
        index = np.arange(self.n_rows)[::-2]
        whole, alone = self.row_terms(_copied(values))[..., index], self.on_rows(index, 1.0).row_terms(values)
        if not np.allclose(alone, whole, rtol=1e-4, atol=1e-6, equal_nan=True):
            raise InputError(
                "log_likelihood gives a row another value when other rows are left out, so rows cannot be resampled; "
                "put indices, lags and standardised columns in data, and read rows only from the data argument."
            )


def _copied(values: Values) -> dict[str, Array]:
    return {name: value.copy() for name, value in values.items()}
