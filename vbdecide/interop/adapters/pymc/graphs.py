"""Copies of a model's PyTensor graphs, compiled for this library's use. The user's own are never changed."""

import hashlib
import pickle
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from importlib.util import find_spec
from typing import Any

import numpy as np

from vbdecide.core.batches import batches
from vbdecide.core.types import Array
from vbdecide.interop.adapters.base import is_a

# Intermediate results are taken to be no larger, for each draw, than the largest constant or output.
_CELLS_AT_ONCE = 2**21
# The latest Numba functions, by their graphs' signatures: enough for one model's posterior, prior and weighted form.
_COMPILED: deque[tuple[list[Any], Any]] = deque(maxlen=3)


def ancestors(outputs: Iterable[Any], ends: Iterable[Any] = ()) -> list[Any]:
    """Every variable that the outputs depend on, themselves included, but nothing behind ``ends``."""
    from pytensor.graph import ancestors

    return list(ancestors(list(outputs), set(ends)))


def replaced(outputs: Sequence[Any], replacements: Mapping[Any, Any]) -> list[Any]:
    """A copy of the graph with other variables in places, which may have other lengths."""
    from pytensor.graph.replace import clone_replace

    return list(clone_replace(list(outputs), dict(replacements), rebuild_strict=False))


def placeholder(variable: Any) -> Any:
    """A plain tensor that can stand for the variable."""
    import pytensor.tensor as pt

    return pt.tensor(dtype=variable.dtype, shape=variable.type.shape)


def shared_values(outputs: Iterable[Any]) -> dict[Any, Any]:
    """A copy of the value of each shared variable: ``pm.Data``, the lengths of dimensions, and generators."""
    return {v: deepcopy(v.get_value(borrow=True)) for v in ancestors(outputs) if is_a(v, "pytensor", "SharedVariable")}


def frozen(outputs: Sequence[Any], values: Mapping[Any, Any]) -> list[Any]:
    """The graph with constants for shared variables, and with generators of its own."""
    import pytensor

    def fixed(variable: Any, value: Any) -> Any:
        is_random = isinstance(value, np.random.Generator)
        return pytensor.shared(np.random.default_rng(0)) if is_random else variable.type.make_constant(value)

    return replaced(outputs, {v: fixed(v, values.get(v, now)) for v, now in shared_values(outputs).items()})


def minibatches(outputs: Iterable[Any]) -> dict[Any, Any]:
    """For each output of a ``pm.Minibatch``, the data that it is drawn from."""
    drawn = [v for v in ancestors(outputs) if v.owner and is_a(v.owner.op, "pymc", "MinibatchOp")]
    return {v: v.owner.inputs[v.index] for v in drawn}


def without_total_size(variable: Any) -> Any:
    """An observed variable without the wrapper that ``total_size`` puts around it."""
    return variable.owner.inputs[0] if is_a(variable.owner.op, "pymc", "MinibatchRandomVariable") else variable


def interpreted(inputs: Sequence[Any], outputs: Sequence[Any]) -> Any:
    """A function that runs the graph with NumPy, which spares the seconds that compiling takes."""
    from pymc.pytensorf import compile
    from pytensor.compile.mode import Mode

    # Canonical form merges products into calls with many arguments, which have no NumPy function.
    mode = Mode(linker="py", optimizer="fast_compile").excluding(
        "canonicalize", "local_mul_canonizer", "local_add_canonizer"
    )
    return compile(inputs, list(outputs), 0, mode, on_unused_input="ignore", allow_input_downcast=True)


def over_draws(inputs: Sequence[Any], outputs: Sequence[Any]) -> Callable[..., list[Array]]:
    """A function of arrays that have a leading axis of draws, from a graph for one draw."""
    import pytensor.tensor as pt
    from pymc.model.fgraph import remove_view_rewrite
    from pytensor.graph import rewrite_graph
    from pytensor.graph.replace import vectorize_graph

    outputs = [pt.as_tensor(output, allow_xtensor_conversion=True) for output in outputs]
    # A Deterministic is a view, which has no batched form and would be looped over.
    outputs = rewrite_graph(outputs, include=(), custom_rewrite=remove_view_rewrite)
    stacked = [pt.tensor(dtype=v.dtype, shape=(None, *v.type.shape)) for v in inputs]
    if not all(map(_can_be_stacked, ancestors(outputs))):
        return row_by_row(interpreted(inputs, outputs))
    function = interpreted(stacked, vectorize_graph(outputs, dict(zip(inputs, stacked, strict=True))))
    largest = max([np.size(v.data) for v in ancestors(outputs) if is_a(v, "pytensor", "TensorConstant")], default=1)
    ranks = [output.ndim for output in outputs]

    def evaluate(*arrays: Array) -> list[Array]:
        parts, width = [], max(largest, *(array[0].size for array in arrays))
        for rows in batches(len(arrays[0]), max(1, _CELLS_AT_ONCE // width)):
            with np.errstate(all="ignore"):
                results = function(*(array[rows] for array in arrays))
            # An output that reads no input has no axis of draws.
            count = len(arrays[0][rows])
            parts.append(
                [np.broadcast_to(r, (count, *r.shape[r.ndim - k :])) for r, k in zip(results, ranks, strict=True)]
            )
        return [np.concatenate(pieces, dtype=float) for pieces in zip(*parts, strict=True)]

    return evaluate


def _can_be_stacked(variable: Any) -> bool:
    """Sparse and labelled tensors have no batched form, and a batch would share one draw of a random variable."""
    return not is_a(variable.type, "pytensor", "SparseTensorType", "XTensorType", "RandomType")


def row_by_row(function: Callable[..., Any]) -> Callable[..., list[Array]]:
    """A function of arrays that have a leading axis of draws, from a function of one draw."""

    def evaluate(*arrays: Array) -> list[Array]:
        with np.errstate(all="ignore"):
            rows = [function(*map(np.asarray, row)) for row in zip(*arrays, strict=True)]
        return [np.array(results, dtype=float) for results in zip(*rows, strict=True)]

    return evaluate


class Density:
    """A log density of the flat vector ``z`` and its gradient, compiled and applied to rows."""

    def __init__(self, density: Any, z: Any, *shared: Any) -> None:
        import pytensor

        inputs = [z, *shared]
        # A mode that the user chose, such as FAST_COMPILE, is kept.
        prefers_numba = pytensor.config.mode in ("Mode", "FAST_RUN", "NUMBA") and find_spec("numba")
        fastest = _with_numba(density, inputs) if prefers_numba else None
        self._call = fastest or _compiled(density, inputs, None)

    def __call__(self, z: Array, *shared: Array) -> tuple[Array, Array]:
        density, gradient, call = np.empty(len(z)), np.empty(z.shape), self._call
        with np.errstate(all="ignore"):
            for at, row in enumerate(np.array(z, dtype=float, order="C")):
                density[at], gradient[at] = call(row, *shared)
        return density, gradient


def _compiled(density: Any, inputs: list[Any], mode: str | None) -> Any:
    """PyTensor's function for the density and its gradient in the first input."""
    import pytensor
    from pymc.pytensorf import compile, rewrite_pregrad

    density = rewrite_pregrad(density)
    gradient = pytensor.grad(density, inputs[0], disconnected_inputs="ignore")
    return compile(inputs, [density, gradient], 0, mode, on_unused_input="ignore", trust_input=True)


def _signature(output: Any, inputs: list[Any]) -> list[Any]:
    """A description that two graphs share only if they compute the same function of their inputs."""
    numbers = {variable: at for at, variable in enumerate(dict.fromkeys([*inputs, *ancestors([output])]))}

    def origin(variable: Any) -> Any:
        if variable.owner:
            return variable.owner.op, variable.index, [numbers[parent] for parent in variable.owner.inputs]
        return hashlib.sha256(pickle.dumps(variable.data)).digest() if is_a(variable, "pytensor", "Constant") else None

    return [(variable.type, origin(variable)) for variable in numbers]


def _with_numba(density: Any, inputs: list[Any]) -> Any:
    """The bare Numba function, which makes one call where PyTensor's C backend makes one for each operation.

    It is None for a graph that Numba cannot compile.
    """
    from numba.core.errors import NumbaError

    signature = _signature(density, inputs)
    for known, function in list(_COMPILED):
        if known == signature:
            return function
    try:
        function = _compiled(density, inputs, "NUMBA")
        with np.errstate(all="ignore"):
            function(*(np.zeros(v.type.shape) for v in inputs))
    except (NotImplementedError, NumbaError):
        return None
    if function.get_shared():
        return function
    # The bare function holds no state, so models and threads can share it.
    _COMPILED.append((signature, function.vm.jit_fn))
    return function.vm.jit_fn
