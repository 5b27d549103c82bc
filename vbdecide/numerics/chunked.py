"""A model's density at any number of rows, handed over a few at a time to bound memory."""

import numpy as np

from vbdecide.core.batches import batches
from vbdecide.core.types import Array
from vbdecide.numerics.target import Target

_CHUNK_CELLS = 2**19


def chunks(n: int, dim: int) -> list[slice]:
    """Ranges of rows that are small enough to hand to a model at once."""
    return batches(n, int(np.clip(_CHUNK_CELLS // dim, 1, 2048)))


def log_densities(model: Target, z: Array, size: int | None = None) -> Array:
    """``model.logp``, of ``size`` rows at a time."""
    return np.concatenate([model.logp(z[rows]) for rows in _ranges(z, size)])


def log_densities_and_gradients(model: Target, z: Array, size: int | None = None) -> tuple[Array, Array]:
    """``model.logp_and_grad``, of ``size`` rows at a time."""
    values, gradients = np.empty(len(z)), np.empty(z.shape)
    for rows in _ranges(z, size):
        values[rows], gradients[rows] = model.logp_and_grad(z[rows])
    return values, gradients


def _ranges(z: Array, size: int | None) -> list[slice]:
    return chunks(*z.shape) if size is None else batches(len(z), size)
