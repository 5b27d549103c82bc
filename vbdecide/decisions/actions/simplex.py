"""Shares that add up to one."""

import numpy as np

from vbdecide.core.errors import check_count
from vbdecide.core.types import Array
from vbdecide.decisions.actions.box import Box


class Simplex(Box):
    """Shares, none negative, that add up to one.

    Parameters
    ----------
    n
        The number of shares.
    """

    shares = True

    def __init__(self, n: int) -> None:
        super().__init__(np.zeros(check_count("n", n, 2)), np.ones(n))

    def __repr__(self) -> str:
        return f"Simplex({len(self.low)})"

    def nearest(self, point: Array) -> Array:
        shares = np.maximum(point, 0)
        return shares / shares.sum() if shares.any() else np.full(len(shares), 1 / len(shares))

    def scatter(self, uniforms: Array) -> Array:
        return -np.log(uniforms)
