"""What every reader gives: draws as found, before chains are joined and unusable variables are set aside."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from vbdecide.core.draws import Draws, Source
from vbdecide.core.errors import InputError
from vbdecide.core.types import Array

MOST_VALUES = 500_000_000
MOST_AXES = 16
READ_AS_WEIGHTS = "it was read as log importance weights; if the model has such a variable, rename its column."
NOT_LOADED = "it was not loaded from this large file; add it to variables=."


@dataclass(frozen=True)
class Request:
    """What the caller wants of a source; see :func:`vbdecide.read`. ``variables`` is None for everything."""

    variables: Collection[str] | None = None
    elements: Mapping[str, Collection[tuple[Any, ...]]] = field(default_factory=dict)
    index_base: int | None = None

    def wants(self, name: str) -> bool:
        """Whether a variable is to be loaded."""
        return self.variables is None or name in self.variables

    def among(self, names: Collection[str]) -> "Request":
        """The request for a source with these variables: the first is loaded if no wanted one is there."""
        if any(map(self.wants, names)):
            return self
        return replace(self, variables=list(names)[:1])


@dataclass
class RawDraws:
    """The draws of one file or object. The fields are those of ``Draws`` and ``Source``.

    ``origin`` says where the names of the variables stand, and ``layout`` lists them, to compare chains.
    ``n_rows`` counts a table's rows, draws or not. ``fitted_params`` is the file from which Stan generated these.
    """

    name: str
    variables: dict[str, Array] = field(default_factory=dict)
    chains: tuple[int, ...] = ()
    coords: dict[str, Any] = field(default_factory=dict)
    index_base: int = 0
    log_weights: Array | None = None
    method: str | None = None
    tool: str | None = None
    approximate: bool = False
    independent: bool = False
    resampled: bool = False
    in_chain_order: bool = False
    set_aside: list[str] = field(default_factory=list)
    unusable: dict[str, str] = field(default_factory=dict)
    log_ratios: Array | None = None
    log_density: Array | None = None
    diverging: Array | None = None
    origin: str | None = None
    layout: Sequence[str] = ()
    n_rows: int = 0
    fitted_params: str | None = None


def listed(names: Iterable[Any], most: int = 8) -> str:
    """The first few names, for a message."""
    words = [str(name) for name in names]
    return ", ".join(words[:most]) + (f" and {len(words) - most} more" if len(words) > most else "")


def check_size(name: str, values: int, axes: int = 0) -> None:
    """Refuse a source past the stated limits, before it is loaded."""
    if values > MOST_VALUES:
        raise InputError(f"{name} holds over {MOST_VALUES:,} values; thin it, or load fewer variables with variables=.")
    if axes > MOST_AXES:
        raise InputError(f"{name} has a variable with {axes} axes; the limit is {MOST_AXES}.")


def join(parts: Sequence[RawDraws]) -> RawDraws:
    """The parts as the chains of one fit, less the variables that any of them cannot use."""
    first, unusable = parts[0], dict[str, str]()
    for part in parts:
        _check_same_layout(first, part)
        if not sum(part.chains) and not part.unusable:
            raise InputError(f"{part.name} holds no draws; check that the fit finished.")
        unusable = _not_finite(part) | part.unusable | unusable
    methods = dict.fromkeys(part.method for part in parts if part.method)
    if len(parts) > 1 and (len(methods) > 1 or any(part.independent and part.method for part in parts)):
        raise InputError(
            f"{listed(part.name for part in parts)} are separate fits ({listed(methods)}), not the chains of one; "
            "read each by itself, or judge them side by side with compare."
        )
    return replace(
        first,
        name=first.name if len(parts) == 1 else f"{first.name} and {len(parts) - 1} more",
        variables={k: _join([part.variables[k] for part in parts]) for k in first.variables if k not in unusable},
        chains=tuple(length for part in parts for length in part.chains),
        coords={key: labels for key, labels in first.coords.items() if key not in unusable},
        log_weights=_join([part.log_weights for part in parts]),
        method=first.method if all(part.method == first.method for part in parts) else None,
        approximate=any(part.approximate for part in parts),
        independent=all(part.independent for part in parts),
        resampled=any(part.resampled for part in parts),
        in_chain_order=all(part.in_chain_order for part in parts),
        log_density=_join([part.log_density for part in parts]),
        set_aside=list(dict.fromkeys(sentence for part in parts for sentence in part.set_aside)),
        unusable=unusable,
        # Separate fits leave different constants out of their log ratios.
        log_ratios=first.log_ratios if len(parts) == 1 else None,
        diverging=_join([part.diverging for part in parts]),
    )


def to_draws(parts: Sequence[RawDraws], request: Request) -> Draws:
    """The ``Draws`` that the parts make together."""
    raw = join(parts)
    if broken := [key for key, reason in raw.unusable.items() if reason not in (NOT_LOADED, READ_AS_WEIGHTS)]:
        raw.set_aside.append(f"Variables that cannot be used were set aside: {listed(broken)}.")
    if skipped := [key for key, reason in raw.unusable.items() if reason == NOT_LOADED]:
        raw.set_aside.append(f"Not loaded, as not needed: {listed(skipped)}.")
    if not raw.variables and broken:
        raise InputError(f"Variable {broken[0]!r} cannot be used: {raw.unusable[broken[0]]}")
    if not raw.variables:
        raise InputError(f"{raw.name} holds no variables; pass the draws of at least one.")
    if sum(raw.chains) == 1:
        raise InputError(f"{raw.name} holds a single point, not draws; pass a fit that has many draws.")
    _check_not_transposed(raw)
    source = Source(
        name=raw.name,
        method=raw.method,
        tool=raw.tool,
        approximate=raw.approximate,
        independent=raw.independent,
        resampled=raw.resampled,
        in_chain_order=raw.in_chain_order,
        set_aside=tuple(raw.set_aside),
        unusable=raw.unusable,
        log_ratios=raw.log_ratios,
        log_density=raw.log_density if raw.log_density is not None and np.isfinite(raw.log_density).all() else None,
        diverging=raw.diverging,
    )
    base = raw.index_base if request.index_base is None else request.index_base
    return Draws(
        raw.variables, chains=raw.chains, log_weights=raw.log_weights, coords=raw.coords, index_base=base, source=source
    ).with_walkers_apart()


def _check_not_transposed(raw: RawDraws) -> None:
    """Refuse a handful of draws of one very long vector, or of very many numbers, unless a tool wrote them so."""
    n, shapes = sum(raw.chains), [values.shape[1:] for values in raw.variables.values()]
    width = sum(math.prod(shape) for shape in shapes)
    flat = not any(shapes) or shapes == [(width,)]
    if flat and n < 100 and width >= max(100, 10 * n) and not (raw.in_chain_order or raw.method):
        raise InputError(
            f"{raw.name} has {n} rows of {width:,} numbers, so it looks transposed; put one draw in each row. "
            f"If the rows are chains, pass vb.Draws(array.ravel(), chains={n}); if they are draws, vb.Draws(array)."
        )


def _join(arrays: Sequence[Any]) -> Any:
    if any(array is None for array in arrays):
        return None
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _not_finite(part: RawDraws) -> dict[str, str]:
    reasons = {}
    for key, values in part.variables.items():
        if len(rows := np.flatnonzero(~np.isfinite(values).all(axis=tuple(range(1, values.ndim))))):
            reasons[key] = (
                f"it is NaN, missing or infinite in {len(rows)} of the {len(values)} draws of {part.name} "
                f"(first: draw {rows[0] + 1}); repair the fit that made them."
            )
    return reasons


def _check_same_layout(first: RawDraws, other: RawDraws) -> None:
    def signature(part: RawDraws) -> set[str]:
        names = part.layout or [f"{key}{list(v.shape[1:]) or ''}" for key, v in part.variables.items()]
        names = [*names, *(() if part.layout else part.unusable)]
        labels = [f"{key} with labels {axes}" for key, axes in part.coords.items()]
        return {*names, *labels, *(["log weights"] if part.log_weights is not None else [])}

    if other is not first and (odd := signature(first) ^ signature(other)):
        raise InputError(
            f"{other.origin or other.name}: its columns differ from those of {first.name} "
            f"(only one has {listed(sorted(odd), 3)}); pass the chains of one fit."
        )
