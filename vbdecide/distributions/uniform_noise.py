"""Base noise from which every parametric distribution draws."""

import numpy as np

from vbdecide.core.types import Array

_STRATIFIED_COLUMNS = 256


def uniforms(n: int, columns: int, rng: np.random.Generator, *, stratified: bool = False) -> Array:
    """Uniform noise strictly inside (0, 1), shape (n, columns).

    Stratified noise is a scrambled Sobol sequence in random order. Its estimates are closer to the
    truth, and standard errors that take it as independent err on the wide side.
    """
    noise = rng.random((n, columns))
    if stratified and (width := min(columns, _STRATIFIED_COLUMNS)):
        from scipy.stats import qmc

        sequence = qmc.Sobol(width, rng=rng).random_base2(int(np.ceil(np.log2(n))))
        noise[:, :width] = sequence[rng.permutation(n)] + 2.0**-31
    return np.clip(noise, 1e-16, 1 - 1e-16, out=noise)
