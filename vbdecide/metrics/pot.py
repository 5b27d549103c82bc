"""POT, imported on first use."""

from typing import Any


def load_pot() -> Any:
    """The library."""
    import ot

    return ot
