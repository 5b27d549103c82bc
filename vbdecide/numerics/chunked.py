"""A model's density, gradient or importance ratios at any number of rows, a few at a time to bound memory."""

import numpy as np

from vbdecide.core.batches import batches
from vbdecide.core.types import Array
from vbdecide.distributions.densities import Density
from vbdecide.numerics.target import Target

_CHUNK_CELLS = 2**19


def chunks(n: int, dim: int) -> list[slice]:
    """Ranges of rows that are small enough to hand to a model at once."""
    return batches(n, int(np.clip(_CHUNK_CELLS // dim, 1, 2048)))


def log_densities(model: Target, z: Array) -> Array:
    """``model.logp`` in chunks; minus infinity where it is not a number."""
    return np.fmax(np.concatenate([model.logp(z[rows]) for rows in chunks(*z.shape)]), -np.inf)


def log_densities_and_gradients(model: Target, z: Array) -> tuple[Array, Array]:
    """``model.logp_and_grad`` in chunks."""
    values, gradients = np.empty(len(z)), np.empty(z.shape)
    for rows in chunks(*z.shape):
        values[rows], gradients[rows] = model.logp_and_grad(z[rows])
    return np.fmax(values, -np.inf), gradients


def log_ratios_at(model: Target, density: Density, z: Array) -> Array:
    """Log importance ratios: ``model.logp`` minus the log of ``density``, at the rows of ``z``."""
    return np.concatenate([log_densities(model, z[rows]) - density.log_prob(z[rows]) for rows in chunks(*z.shape)])


def log_ratios(model: Target, density: Density, n: int, rng: np.random.Generator) -> Array:
    """Log importance ratios at ``n`` independent draws from ``density``, which are not kept."""
    sizes = [rows.stop - rows.start for rows in chunks(n, model.dim)]
    return np.concatenate([log_ratios_at(model, density, density.sample(size, rng)) for size in sizes])
