"""Make sure that a decision means the same elements in the approximation and in the reference."""

from contextlib import suppress

import numpy as np

from vbdecide.core.align import align
from vbdecide.core.draws import Draws, MissingVariable
from vbdecide.core.errors import InputError
from vbdecide.core.names import split_name
from vbdecide.decisions.decision import Decision
from vbdecide.decisions.quantities.expression import Expression
from vbdecide.decisions.quantities.indexing import Element
from vbdecide.decisions.quantities.view import View
from vbdecide.interop.files.raw import READ_AS_WEIGHTS
from vbdecide.interop.files.tables.header import AMBIGUOUS_WEIGHTS


def pair(approx: Draws, reference: Draws, decision: Decision) -> tuple[Draws, Draws]:
    """Both sets of draws with their elements in the approximation's order, and with each other's labels."""
    if approx is not reference:
        _require_one_use_of_weights(approx, reference)
    approx, reference = _split_like(approx, reference), _split_like(reference, approx)
    # Even in a variable that the decision does not read, another size betrays another model.
    resized = [name for name in approx if name in reference and approx[name][0].size != reference[name][0].size]
    elements = [e.within(approx) for e in decision.of.elements] if isinstance(decision.of, Expression) else []
    shared = [element for element in elements if element.name in approx and element.name in reference]
    aligned, common = align(reference, approx, [*resized, *(element.name for element in shared)])
    for element in shared:
        if element.is_numbered and approx[element.name].ndim == reference[element.name].ndim:
            _require_one_meaning(element, approx, reference, aligned)
    if _numbers_mean_positions(elements):
        return approx, aligned
    return _with_labels_of(approx, aligned, common), _with_labels_of(aligned, approx, common)


def _with_labels_of(draws: Draws, other: Draws, names: list[str]) -> Draws:
    """The draws, with the other's labels on each axis that has none. ``align`` has checked that they fit."""
    merged = {
        name: tuple(own or theirs for own, theirs in zip(draws.labels(name), other.labels(name), strict=True))
        for name in names
        if name in other.coords
    }
    unchanged = all(labels == draws.coords.get(name) for name, labels in merged.items())
    return draws if unchanged else draws.replace(coords=draws.coords | merged)


def _require_one_use_of_weights(approx: Draws, reference: Draws) -> None:
    """A column such as ``log_weight`` that both sides hold is likelier the model's variable than importance weights."""
    for one, other in (approx, reference), (reference, approx):
        for name, reason in one.source.unusable.items():
            in_both = name in other or name in other.source.unusable
            if reason == READ_AS_WEIGHTS and name.lower() in AMBIGUOUS_WEIGHTS and in_both:
                raise InputError(
                    f"Both sets of draws have {name!r}, which may be a variable of the model or importance weights; "
                    "rename the column: to .log_weight if it holds weights, and to anything else if it does not."
                )


def _split_like(draws: Draws, like: Draws) -> Draws:
    """The draws, with an array replaced by those lone elements, such as ``theta[3]``, that ``like`` holds."""
    view, lone = View(draws), {}
    for key in like:
        name, index = split_name(key)
        if key.endswith("]") and name in draws and name not in like:
            # An element that only one side has is reported if the decision reads it.
            with suppress(InputError):
                lone[key] = view.take(*Element(name, index).locate(view))
    return draws.replace({name: draws[name] for name in draws if name not in view.used} | lone) if lone else draws


def _numbers_mean_positions(elements: list[Element]) -> bool:
    """Borrowed labels that are numbers would change what an index means, unless the expression asks for labels."""
    indices = [i for element in elements for i in element.index]
    return any(i != slice(None) for i in indices) and not any(isinstance(i, str) for i in indices)


def _require_one_meaning(element: Element, approx: Draws, reference: Draws, aligned: Draws) -> None:
    bases = approx.index_base, reference.index_base
    try:
        name, positions = element.locate(View(approx))
        own = View(reference).take(*element.locate(View(reference)))
        if np.array_equal(own, View(aligned).take(name, positions)):
            return
    except MissingVariable:
        raise
    except InputError:
        if bases[0] == bases[1]:
            raise
    if bases[0] == bases[1]:
        raise InputError(f"{element} is ambiguous: the two sets of draws label or order it differently; use a label.")
    raise InputError(
        f"{element} is ambiguous: the approximation counts from {bases[0]} and the reference from {bases[1]}; "
        "choose one with vb.read(..., index_base=1), draws.replace(index_base=1) or --index-base 1, or use a label."
    )


def require_spread(draws: Draws, role: str) -> None:
    """Refuse a single point dressed as draws."""
    if draws.first_occurrence is not None and not draws.first_occurrence.any() and draws.matrix()[0].size > 1:
        raise InputError(
            f"The {role} is one draw copied {draws.n_draws:,} times, so it is a point and not a distribution; "
            "rerun the fit (for Pathfinder, with psis_resample=0)."
        )
