"""Log densities written in JAX, evaluated in batches and in double precision."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from vbdecide.core.errors import InputError
from vbdecide.core.runtime import require
from vbdecide.core.types import Array
from vbdecide.interop.adapters.jax.array_views import with_array_views
from vbdecide.models.constraints import Constraint
from vbdecide.models.model import Model

# A compiled loop takes a buffer of one size, which must cost little to fill however few of its rows are used.
_BUFFER_CELLS, _MOST_BUFFER_ROWS = 2**14, 256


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
    further = None if derived is None else Rowwise(derived)
    density, grad = Rowwise(log_density), Rowwise(log_density, jax.grad)
    model = Model(density, params, grad=grad, vectorized=True, derived=further, **options)
    point = {name: value[0] for name, value in model.parameters(model.initial_point()[None]).items()}
    try:
        shape = getattr(traced(log_density, point)[1], "shape", None)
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
    import jax

    return (jax if hasattr(jax, "enable_x64") else require("jax.experimental", "jax")).enable_x64(True)


def traced(function: Callable[..., Any], *examples: Any) -> tuple[Callable[..., Any], Any]:
    """The function traced in double precision, with its own copy of its data, and the shapes of its results."""
    import jax
    from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

    with double_precision():
        own = with_array_views(function)
        # JAX keeps a trace, and so its arrays, for as long as the function that it was given lives.
        closed, shapes = jax.make_jaxpr(lambda *arguments: own(*arguments), return_shape=True)(*examples)
        evaluate = jaxpr_as_fun(ClosedJaxpr(closed.jaxpr, [_own_copy(value) for value in closed.consts]))
    structure = jax.tree.structure(shapes)
    return lambda *arguments: structure.unflatten(evaluate(*jax.tree.leaves(arguments))), shapes


def _own_copy(value: Any) -> Any:
    return np.array(value) if isinstance(value, np.ndarray) else value


class Rowwise:
    """A JAX function of one draw, applied in double precision to NumPy arrays with a leading axis.

    JAX compiles anew for each shape. So rows are copied into a buffer of fixed size, and one compiled loop runs
    over as many of them as are filled. Further arguments are the same for every row.

    Parameters
    ----------
    transform
        Such as ``jax.grad``; it is applied to the traced function.
    """

    def __init__(self, function: Callable[..., Any], transform: Callable[[Any], Any] | None = None) -> None:
        self._function, self._transform = function, transform
        self._loop: Any = None

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return Rowwise, (self._function, self._transform)

    def __call__(self, values: Any, *shared: Array) -> Any:
        from jax import tree

        leaves = tree.leaves(values)
        n = len(leaves[0])
        if self._loop is None:
            self._compile(tree.map(lambda v: np.zeros(v.shape[1:]), values), shared)
        flat = np.concatenate([leaf.reshape(n, math.prod(leaf.shape[1:])) for leaf in leaves], axis=1)
        out = np.empty((n, self._results.width))
        with double_precision():
            for start in range(0, n, self._rows):
                count = min(self._rows, n - start)
                buffer = np.zeros((self._rows, flat.shape[1]))
                buffer[:count] = flat[start : start + count]
                out[start : start + count] = np.asarray(self._loop(buffer, count, *shared))[:count]
        return self._results.unpack(out)

    def _compile(self, example: Any, shared: tuple[Array, ...]) -> None:
        import jax
        from jax import numpy as jnp

        function, shapes = traced(self._function, example, *shared)
        if self._transform:
            function = self._transform(function)
            with double_precision():
                shapes = jax.eval_shape(function, example, *shared)
        inputs, self._results = _Packing(example), _Packing(shapes)
        self._rows = int(np.clip(_BUFFER_CELLS // (inputs.width + self._results.width), 4, _MOST_BUFFER_ROWS))
        size = self._rows, self._results.width

        def loop(buffer: Any, count: Any, *shared: Any) -> Any:
            def step(row: Any, out: Any) -> Any:
                results = jax.tree.leaves(function(inputs.unpack(buffer[row]), *shared))
                return out.at[row].set(jnp.concatenate([jnp.ravel(part).astype(float) for part in results]))

            return jax.lax.fori_loop(0, count, step, jnp.zeros(size))

        self._loop = jax.jit(loop)


class _Packing:
    """Where the leaves of a tree of arrays stand in one flat vector."""

    def __init__(self, example: Any) -> None:
        from jax import tree

        leaves, self._structure = tree.flatten(example)
        ends = np.cumsum([math.prod(leaf.shape) for leaf in leaves]).tolist()
        self._parts = [(slice(a, b), leaf.shape) for a, b, leaf in zip([0, *ends], ends, leaves, strict=False)]
        self.width = ends[-1]

    def unpack(self, flat: Any) -> Any:
        return self._structure.unflatten([flat[..., at].reshape(flat.shape[:-1] + shape) for at, shape in self._parts])
