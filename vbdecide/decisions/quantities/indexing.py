"""Turn an index, as the source of the draws spells it, into positions."""

import math
from collections.abc import Container
from dataclasses import dataclass

import numpy as np

from vbdecide.core.errors import InputError, unknown
from vbdecide.core.names import split_name
from vbdecide.core.types import Array
from vbdecide.decisions.quantities.view import View

Index = int | str | slice


@dataclass(frozen=True)
class Element:
    """A variable, or part of one, as an expression names it."""

    name: str
    index: tuple[Index, ...] = ()

    def __str__(self) -> str:
        parts = [
            f"{'' if i.start is None else i.start}:{'' if i.stop is None else i.stop}" if isinstance(i, slice) else i
            for i in self.index
        ]
        return f"{self.name}[{','.join(map(str, parts))}]" if parts else self.name

    @property
    def is_numbered(self) -> bool:
        """Whether its meaning depends on where counting starts."""
        return any(not isinstance(i, str) and i != slice(None) for i in self.index)

    def within(self, names: Container[str]) -> "Element":
        """The same element as draws with these variables know it, where it is spelled as a file's column was."""
        if self.name in names:
            return self
        # The brackets of R's (Intercept) are lost in parsing.
        if f"({self.name})" in names:
            return Element(f"({self.name})", self.index)
        name, index = split_name(self.name)
        element = Element(name, index + self.index)
        return element if index and (name in names or str(element) in names) else self

    def locate(self, view: View) -> tuple[str, Array]:
        """The variable that holds it and its flat positions there."""
        if (known := self.within(view)) is not self:
            return known.locate(view)
        if self.index and self.name not in view and str(self) in view:
            return Element(str(self)).locate(view)
        shape = view.shape(self.name)
        if len(self.index) > len(shape):
            raise InputError(f"{self} has too many indices: {self.name} has shape {shape}.")
        simulated = self.name in view.simulated
        labels = None if simulated else view.draws.coords.get(self.name)
        base = 0 if simulated else view.draws.index_base
        chosen = tuple(
            self._position(index, shape[axis], labels[axis] if labels else None, base)
            for axis, index in enumerate(self.index)
        )
        positions = np.asarray(np.arange(math.prod(shape)).reshape(shape)[chosen])
        if not positions.size:
            raise InputError(f"{self} selects no element; widen the range.")
        return self.name, positions

    def _position(self, index: Index, size: int, labels: tuple[object, ...] | None, base: int) -> int | slice:
        if index == slice(None):
            return slice(None)
        names = [str(label) for label in labels or ()]
        numbered = any(name.lstrip("-").isdigit() for name in names)
        if isinstance(index, slice):
            if numbered:
                raise InputError(f"{self} is ambiguous, as the labels are numbers; list the elements: [x[1], x[2]].")
            start = base if index.start is None else index.start
            stop = size if index.stop is None else index.stop
            if start < base or not 0 <= stop <= size:
                raise InputError(f"{self} is out of range: the {size} elements count from {base}.")
            # One-based sources include the end of a range, and zero-based ones do not.
            return slice(start - base, stop)
        if isinstance(index, str) or numbered:
            if not names:
                raise InputError(f"{self.name} has no labels, so {self} means nothing; index it by number.")
            if str(index) not in names:
                raise unknown(f"label of {self.name}", str(index), names)
            return names.index(str(index))
        if not (base <= index < size + base or (base == 0 and -size <= index < 0)):
            raise InputError(f"{self} is out of range: these draws count from {base}, up to {size + base - 1}.")
        return index - base
