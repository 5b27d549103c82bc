"""The loaded columns of a table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from vbdecide.core.types import Array


@dataclass(frozen=True, eq=False)
class Cells:
    """Some columns of a table, known by their places in its header.

    ``values`` has one column for each of the sorted ``columns``, with NaN at text. ``words`` holds that text for
    the columns that have any, with None at numbers.
    """

    columns: Array
    values: Array
    words: Mapping[int, Array] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.values)

    def numbers(self, at: int) -> Array:
        """One column's numbers."""
        return self.values[:, np.searchsorted(self.columns, at)]

    def categories(self, at: int) -> tuple[Array, list[str]]:
        """One column as codes into its distinct cells, in order of appearance; -1 where it is empty."""
        import pandas as pd

        numbers, words = self.numbers(at), self.words.get(at)
        codes, distinct = pd.factorize(numbers if words is None else np.where(words.astype(bool), words, numbers))
        return codes, [cell if isinstance(cell, str) else f"{cell:.15g}" for cell in distinct]

    def block(self, columns: Array) -> Array:
        """An array of columns, without a copy where they stand side by side in row-major or column-major order."""
        places = np.searchsorted(self.columns, columns)
        for flip in (False, True) if places.ndim else ():
            laid_out = places.T if flip else places
            if np.all(np.diff(laid_out.ravel()) == 1):
                block = self.values[:, places.min() : places.max() + 1].reshape(len(self), *laid_out.shape)
                return block.transpose(0, *range(places.ndim, 0, -1)) if flip else block
        return np.take(self.values, places, axis=1)

    def rows(self, chosen: Array | slice) -> "Cells":
        """The chosen rows alone."""
        return Cells(self.columns, self.values[chosen], {at: words[chosen] for at, words in self.words.items()})

    @staticmethod
    def stacked(parts: Sequence["Cells"]) -> "Cells":
        """The rows of each part in turn."""
        words = {
            at: np.concatenate([part.words.get(at, np.full(len(part), None)) for part in parts])
            for at in sorted({at for part in parts for at in part.words})
        }
        return Cells(parts[0].columns, np.concatenate([part.values for part in parts]), words)
