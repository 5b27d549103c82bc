"""Compare draws that hold a whole array with draws that hold only some of its elements."""

from contextlib import suppress

from vbdecide.core.draws import Draws
from vbdecide.core.errors import InputError
from vbdecide.decisions.quantities.indexing import Element
from vbdecide.decisions.quantities.view import View
from vbdecide.interop.files.columns import split_name


def match_elements(one: Draws, other: Draws) -> tuple[Draws, Draws]:
    """Both sets of draws, with an array replaced by those lone elements, such as ``theta[3]``, that the other holds."""
    return _split_like(one, other), _split_like(other, one)


def _split_like(draws: Draws, like: Draws) -> Draws:
    view, lone = View(draws), {}
    for key in like:
        name, index = split_name(key)
        if key.endswith("]") and name in draws and name not in like:
            # An element that only one side has is reported if the decision reads it.
            with suppress(InputError):
                lone[key] = view.take(*Element(name, index).locate(view))
    return draws.replace({name: draws[name] for name in draws if name not in view.used} | lone) if lone else draws
