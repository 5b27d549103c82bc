"""Named posterior draws that remember their chains, weights and source."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from vbdecide.core.autocorrelation import interleaved_chains
from vbdecide.core.duplicates import first_occurrences
from vbdecide.core.errors import InputError, check_count, unknown
from vbdecide.core.types import Array

if TYPE_CHECKING:
    import pandas as pd

Labels = tuple[tuple[Any, ...] | None, ...]


@dataclass(frozen=True, eq=False)
class Source:
    """What is known about where draws came from.

    Attributes
    ----------
    name, method
        A file or object, and the algorithm that it ran (``"nuts"``, ``"meanfield"``, ...). They are for display only.
    tool
        The library that made the draws (``"stan"``, ``"pymc"``, ...), so that advice can be given in its terms.
    approximate
        The draws come from an approximate fit, so they cannot serve as a reference.
    independent
        The rows are known to be independent, so autocorrelation need not be estimated.
    resampled
        The rows were drawn with replacement from a pool, so equal rows are copies.
    weighted
        The rows carry importance weights. ``Draws`` sets this from its ``log_weights``.
    in_chain_order
        The source states each row's chain and its place there. Otherwise the order given is assumed to be that.
    set_aside
        One sentence for each group of rows or columns that was not taken as draws.
    unusable
        Variables that exist but cannot be used, each with the reason.
    log_ratios
        Log posterior minus log approximation for each draw, up to a constant. Never applied as weights.
    log_density
        The log posterior density that the tool recorded for each draw, up to a constant and perhaps a Jacobian.
    diverging
        Whether each draw ended a divergent trajectory.
    """

    name: str | None = None
    method: str | None = None
    independent: bool = False
    set_aside: tuple[str, ...] = ()
    unusable: Mapping[str, str] = field(default_factory=dict)
    log_ratios: Array | None = None
    diverging: Array | None = None
    approximate: bool = False
    resampled: bool = False
    weighted: bool = False
    in_chain_order: bool = False
    log_density: Array | None = None
    tool: str | None = None


class Draws(Mapping[str, Array]):
    """Named arrays with the draws on the first axis, chain after chain.

    Parameters
    ----------
    variables
        A mapping or DataFrame of columns, or one array, which is named ``theta``.
    chains
        The number of chains of equal length, or the length of each.
    log_weights
        Unnormalised log importance weights, one for each draw.
    coords
        For a variable, the labels of its elements: one list for a vector, one for each axis otherwise.
    index_base
        Whether the source calls the first element 0 or 1.
    source
        What is known about where the draws came from.

    Attributes
    ----------
    n_draws, chain_lengths
        The number of draws in all, and in each chain.

    Examples
    --------
    >>> import numpy as np
    >>> import vbdecide as vb
    >>> effect = np.random.default_rng(0).normal(size=(1000, 2))
    >>> draws = vb.Draws({"effect": effect}, chains=4, coords={"effect": ["north", "south"]})
    >>> draws.element_names()
    ['effect[north]', 'effect[south]']
    """

    def __init__(
        self,
        variables: Any,
        *,
        chains: int | Sequence[int] = 1,
        log_weights: Any = None,
        coords: Mapping[str, Any] | None = None,
        index_base: int = 0,
        source: Source | None = None,
    ) -> None:
        named = variables if hasattr(variables, "items") and hasattr(variables, "keys") else {"theta": variables}
        if getattr(named, "ndim", None) == 1:  # A pandas Series has items, but they are rows.
            named = {variables.name or "theta": variables}
        self.variables = {str(name): _as_draws(str(name), values) for name, values in named.items()}
        self.n_draws = common_length(self.variables)
        self.chain_lengths = _chain_lengths(chains, self.n_draws)
        self.log_weights = None if log_weights is None else _as_log_weights(log_weights, self.n_draws)
        source = source or Source()
        self.source = replace(
            source, weighted=log_weights is not None, in_chain_order=source.in_chain_order or self.chains > 1
        )
        self.coords = {name: _fitting_labels(name, own, self[name].shape[1:]) for name, own in (coords or {}).items()}
        if index_base not in (0, 1):
            raise InputError(f"index_base must be 0 or 1, but got {index_base!r}.")
        self.index_base = index_base

    def __getitem__(self, name: str) -> Array:
        if name in self.variables:
            return self.variables[name]
        if name in self.source.unusable:
            raise MissingVariable(f"Variable {name!r} cannot be used: {self.source.unusable[name]}")
        where = f" in {self.source.name}:" if self.source.name else ""
        raise MissingVariable(str(unknown(f"variable{where}", name, [*self.variables, *self.source.unusable])))

    def __iter__(self) -> Iterator[str]:
        return iter(self.variables)

    def __len__(self) -> int:
        return len(self.variables)

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        shapes = ", ".join(f"{name}{list(v.shape[1:]) or ''}" for name, v in list(self.items())[:12])
        weighted = "" if self.log_weights is None else ", weighted"
        return f"Draws({self.n_draws} draws, {self.chains} chain(s){weighted}: {shapes})"

    @property
    def chains(self) -> int:
        """The number of chains."""
        return len(self.chain_lengths)

    @cached_property
    def weights(self) -> Array:
        """Weights that add up to one; equal if there are no log weights."""
        if self.log_weights is None:
            return np.full(self.n_draws, 1 / self.n_draws)
        weights = np.exp(self.log_weights - self.log_weights.max())
        return weights / weights.sum()

    @cached_property
    def first_occurrence(self) -> Array | None:
        """For each row, the first row of which it is a copy; None if no row is copied."""
        matrices = [values.reshape(self.n_draws, -1) for values in self.values()]
        return first_occurrences(matrices, resampled=self.source.resampled)

    def labels(self, name: str) -> Labels:
        """The labels of each axis of a variable, or None for an axis that has none."""
        return self.coords.get(name, (None,) * (self[name].ndim - 1))

    def replace(self, variables: Any = None, **changes: Any) -> "Draws":
        """A copy with other variables (for the same rows) or other settings."""
        variables = self.variables if variables is None else variables
        settings: dict[str, Any] = {
            "chains": self.chain_lengths,
            "log_weights": self.log_weights,
            "coords": {name: labels for name, labels in self.coords.items() if name in variables},
            "index_base": self.index_base,
            "source": self.source,
        }
        return Draws(variables, **(settings | changes))

    def rows(self, index: Array, chains: int | Sequence[int] = 1) -> "Draws":
        """The chosen rows in the given order, with all that is known about each, as these ``chains``."""

        def chosen(values: Array | None) -> Any:
            return None if values is None else values[index]

        old = self.source
        source = replace(
            old, log_ratios=chosen(old.log_ratios), log_density=chosen(old.log_density), diverging=chosen(old.diverging)
        )
        variables = {name: values[index] for name, values in self.items()}
        return self.replace(variables, chains=chains, log_weights=chosen(self.log_weights), source=source)

    def with_walkers_apart(self) -> "Draws":
        """The draws as one chain for each walker, if they are an ensemble's steps laid end to end."""
        if self.chains > 1 or self.source.independent:
            return self
        if (count := interleaved_chains([values.reshape(self.n_draws, -1) for values in self.values()])) == 1:
            return self
        walker = np.arange(self.n_draws) % count
        note = f"The rows interleave {count} chains or walkers, which were put apart."
        noted = self.replace(source=replace(self.source, set_aside=(*self.source.set_aside, note)))
        return noted.rows(np.argsort(walker, kind="stable"), np.bincount(walker).tolist())

    def thinned(self, most: int, names: Iterable[str] | None = None) -> "Draws":
        """At most ``most`` evenly spaced rows of the named variables, in their chains."""
        rows: Array | slice = slice(None)
        lengths, log_weights = self.chain_lengths, self.log_weights
        if self.n_draws > most:
            rows = np.arange(most) * self.n_draws // most
            counts = np.diff(np.searchsorted(rows, np.cumsum((0, *lengths))))
            lengths = tuple(counts[counts > 0].tolist())
        return self.replace(
            {name: self[name][rows] for name in (self if names is None else names)},
            chains=lengths,
            log_weights=None if log_weights is None else log_weights[rows],
            source=replace(self.source, set_aside=(), unusable={}, log_ratios=None, log_density=None, diverging=None),
        )

    def matrix(self, names: Iterable[str] | None = None) -> Array:
        """The variables side by side, shape (draws, elements), each in row-major order."""
        return np.hstack([self[name].reshape(self.n_draws, -1) for name in (self if names is None else names)])

    def element_name(self, name: str, position: tuple[int, ...]) -> str:
        """An element, given by zero-based position, as the source spells it."""
        labels = self.labels(name)
        parts = [str(axis[i] if axis else i + self.index_base) for axis, i in zip(labels, position, strict=True)]
        return f"{name}[{','.join(parts)}]" if parts else name

    def element_names(self, names: Iterable[str] | None = None) -> list[str]:
        """The name of each column of :meth:`matrix`."""
        chosen = self if names is None else names
        return [self.element_name(name, at) for name in chosen for at in np.ndindex(self[name].shape[1:])]

    def to_frame(self) -> "pd.DataFrame":
        """One row for each draw and one column for each element, with ``.chain`` and ``.log_weight``."""
        import pandas as pd

        frame = pd.DataFrame(self.matrix(), columns=self.element_names())
        frame.insert(0, ".chain", np.repeat(np.arange(1, self.chains + 1), self.chain_lengths))
        if self.log_weights is not None:
            frame.insert(1, ".log_weight", self.log_weights)
        return frame


class MissingVariable(InputError, KeyError):
    """A variable that the draws do not hold."""

    __str__ = InputError.__str__


def _as_draws(name: str, values: Any) -> Array:
    try:
        array = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"Variable {name!r} is not an array of numbers ({error}); pass numeric draws.") from None
    if array.ndim == 0 or len(array) < 2:
        raise InputError(
            f"Variable {name!r} is a single point, not draws; pass many draws, with the draws on the first axis."
        )
    if not (finite := np.isfinite(array)).all():
        rows = np.flatnonzero(~finite.reshape(len(array), -1).all(axis=1))
        raise InputError(
            f"Variable {name!r} is NaN or infinite in {len(rows)} of {len(array)} draws (first: draw "
            f"{rows[0] + 1}); repair the fit that made them, or leave the variable out."
        )
    return array


def common_length(variables: Mapping[str, Array]) -> int:
    """The number of draws, which all variables must share."""
    lengths = {len(values): name for name, values in variables.items()}
    if not lengths:
        raise InputError("There are no variables; pass at least one array of draws.")
    if len(lengths) > 1:
        found = ", ".join(f"{name!r} has {n}" for n, name in list(lengths.items())[:4])
        turned = [key for key, v in variables.items() if v.ndim > 1 and v.shape[-1] in lengths.keys() - {len(v)}]
        hint = f", and {turned[0]!r} looks transposed" if turned else ""
        raise InputError(
            f"Variables differ in their number of draws ({found}){hint}; "
            "put draws on the first axis, and leave out what is not draws."
        )
    return next(iter(lengths))


def _chain_lengths(chains: int | Sequence[int], n: int) -> tuple[int, ...]:
    if isinstance(chains, Iterable):
        lengths = tuple(check_count("A chain's length", length) for length in chains)
    else:
        lengths = (n // check_count("chains", chains),) * chains
    if sum(lengths) != n:
        raise InputError(f"{n} draws do not split into chains={chains!r}; pass the length of each chain.")
    return lengths


def _as_log_weights(log_weights: Any, n: int) -> Array:
    array = np.asarray(log_weights, dtype=np.float64)
    if array.shape != (n,):
        raise InputError(f"log_weights has shape {array.shape}; pass one for each of the {n} draws.")
    if not np.isfinite(array.max()):
        raise InputError("log_weights holds NaN or +inf, or is -inf everywhere; pass finite log weights.")
    return array


def as_labels(labels: Any, n_axes: int) -> Labels:
    """Labels as ``coords`` takes them, with one tuple or None for each axis."""
    axes = list(labels)
    if n_axes == 1 and not (len(axes) == 1 and (axes[0] is None or np.ndim(axes[0]) == 1)):
        axes = [axes]
    return tuple(None if axis is None else tuple(np.asarray(axis, dtype=object).ravel().tolist()) for axis in axes)


def _fitting_labels(name: str, labels: Any, shape: tuple[int, ...]) -> Labels:
    result = as_labels(labels, len(shape))
    if len(result) != len(shape) or any(
        axis is not None and (len(axis) != size or len(set(axis)) != size)
        for axis, size in zip(result, shape, strict=False)
    ):
        raise InputError(f"coords[{name!r}] does not fit shape {shape}; give each element one distinct label.")
    return result
