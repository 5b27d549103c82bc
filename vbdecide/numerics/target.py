"""What the numerical routines need of a log density."""

from typing import Protocol

from vbdecide.core.types import Array


class Target(Protocol):
    """An unnormalised log density on real vectors of length ``dim``. Points are the rows of ``z``."""

    @property
    def dim(self) -> int:
        """The length of a point."""

    def logp(self, z: Array) -> Array:
        """The log density, shape (n,)."""

    def logp_and_grad(self, z: Array) -> tuple[Array, Array]:
        """The log density and its gradient, shapes (n,) and (n, dim)."""

    def hessian(self, z: Array) -> Array | None:
        """The second derivatives at one point of shape (dim,), if they come cheaply."""

    def initial_point(self) -> Array:
        """A reasonable place to start a search."""
