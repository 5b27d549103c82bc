"""Log densities written in JAX, evaluated in batches and in double precision."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from vbdecide.core.errors import InputError
from vbdecide.core.runtime import require
from vbdecide.models.constraints import Constraint
from vbdecide.models.model import Model

_BATCH = 64
_LOOPED = 4


def from_jax(
    log_density: Callable[[Any], Any],
    params: Mapping[str, Constraint],
    *,
    derived: Callable[[Any], Any] | None = None,
    **options: Any,
) -> Model:
    """A model from a JAX function, which is differentiated, vectorised and compiled for you.

    Parameters
    ----------
    log_density, derived
        Each takes a dict of the constrained values of one draw. The library adds the Jacobian.
    params, options
        As for :class:`vbdecide.Model`.

    Returns
    -------
    Model
        The posterior, evaluated in double precision.
    """
    jax = require("jax", "jax")
    further = None if derived is None else Batched(derived)
    model = Model(
        Batched(log_density), params, grad=Batched(jax.grad(log_density)), vectorized=True, derived=further, **options
    )
    point = {name: value[0] for name, value in model.parameters(model.initial_point()[None]).items()}
    try:
        with double_precision():
            shape = getattr(jax.eval_shape(log_density, point), "shape", None)
    except jax.errors.JAXTypeError as error:
        raise InputError(
            f"JAX cannot trace log_density ({type(error).__name__}); write it with jax.numpy and jnp.where, "
            "or pass it to vb.Model."
        ) from error
    if shape != ():
        raise InputError(f"log_density returned shape {shape}; sum its terms to one number.")
    return model


def double_precision() -> Any:
    """A context in which JAX computes in float64, in this thread only."""
    jax = require("jax", "jax")
    return (jax if hasattr(jax, "enable_x64") else require("jax.experimental", "jax")).enable_x64(True)


class Batched:
    """A function of one draw, applied to NumPy arrays with a leading axis.

    JAX compiles anew for each shape, so batches are cut and padded to just two lengths.
    """

    def __init__(self, function: Callable[[Any], Any]) -> None:
        jax = require("jax", "jax")
        self._function, self._compiled = function, jax.jit(jax.vmap(function))

    def __reduce__(self) -> tuple[type, tuple[Any]]:
        return Batched, (self._function,)

    def __call__(self, values: Any) -> Any:
        from jax import tree

        n = len(tree.leaves(values)[0])
        size = 1 if n <= _LOOPED else _BATCH
        with double_precision():
            if n == 1:
                return tree.map(np.array, self._compiled(values))
            batches = np.minimum(np.arange(n + -n % size), n - 1).reshape(-1, size)
            results = [self._compiled(tree.map(lambda v, rows=rows: v[rows], values)) for rows in batches]
            return tree.map(lambda *parts: np.concatenate(parts)[:n], *results)
