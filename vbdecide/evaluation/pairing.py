"""Make sure that a decision means the same elements in the approximation and in the reference."""

from contextlib import suppress

import numpy as np

from vbdecide.core.align import align
from vbdecide.core.draws import Draws, MissingVariable
from vbdecide.core.errors import InputError
from vbdecide.decisions.decision import Decision
from vbdecide.decisions.quantities.expression import Expression
from vbdecide.decisions.quantities.indexing import Element
from vbdecide.decisions.quantities.view import View
from vbdecide.interop.files.columns import split_name


def pair(approx: Draws, reference: Draws, decision: Decision) -> tuple[Draws, Draws]:
    """Both sets of draws with their elements in the approximation's order, and with each other's labels."""
    approx, reference = _split_like(approx, reference), _split_like(reference, approx)
    # Even in a variable that the decision does not read, another size betrays another model.
    resized = [name for name in approx if name in reference and approx[name][0].size != reference[name][0].size]
    aligned, common = align(reference, approx, resized)
    for element in decision.of.elements if isinstance(decision.of, Expression) else ():
        if element.name in approx and element.name in reference:
            align(reference, approx, [element.name])
            if element.is_numbered:
                _require_one_meaning(element, approx, reference, aligned)
    lent = [{name: side.coords[name] for name in common if name in side.coords} for side in (approx, aligned)]
    if lent[0].keys() == lent[1].keys() or _numbers_mean_positions(decision):
        return approx, aligned
    return approx.replace(coords=lent[1] | approx.coords), aligned.replace(coords=lent[0] | aligned.coords)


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


def _numbers_mean_positions(decision: Decision) -> bool:
    """Borrowed labels that are numbers would change what an index means, unless the expression asks for labels."""
    indices = [i for e in decision.of.elements for i in e.index] if isinstance(decision.of, Expression) else []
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
