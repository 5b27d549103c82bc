"""Check that a user's function treats each draw by itself, as every interval assumes."""

from collections.abc import Callable

import numpy as np

from vbdecide.core.errors import InputError
from vbdecide.core.types import Array

_ROWS = 7


def require_rowwise(name: str, values: Array, compute: Callable[[Array], Array]) -> None:
    """Raise unless ``compute(rows)`` gives those rows of ``values`` again."""
    rows = np.linspace(0, len(values) - 1, _ROWS).astype(int)
    again = compute(rows)
    # The allowance lets a function work in single precision.
    allowed = 1e-5 * np.abs(values[rows]).max() + 1e-4 * np.ptp(values[rows])
    if again.shape != values[rows].shape or np.abs(again - values[rows]).max() > allowed:
        raise InputError(
            f"{name} gives other values when called on a few of the draws. It must treat each draw by itself: "
            "do not sum or average over the first axis, and simulate any noise with predictive=..."
        )
