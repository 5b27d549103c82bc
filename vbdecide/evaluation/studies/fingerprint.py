"""A hash of an object's content that also changes when the user's code in it does.

Pickle names an importable function without its body, so it would not notice an edited loss or density.
"""

import hashlib
import site
import sys
import sysconfig
from collections.abc import Iterator
from functools import cached_property
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from vbdecide.core.runtime import require
from vbdecide.interop.adapters.base import is_a

_INSTALLED = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())


def fingerprint(*objects: Any) -> str:
    """The same text for equal content, in any process."""
    digest = hashlib.sha256()
    for piece in _pieces(objects, ()):
        digest.update(len(piece).to_bytes(8) + piece)
    return digest.hexdigest()[:32]


def _pieces(obj: Any, above: tuple[int, ...]) -> Iterator[bytes]:
    if id(obj) in above:
        yield b"cycle"
    elif obj is None or obj is Ellipsis or isinstance(obj, str | int | float | complex | np.dtype | np.ufunc):
        yield repr(obj).encode()
    elif isinstance(obj, bytes | bytearray):
        yield bytes(obj)
    elif isinstance(obj, np.ndarray) and not obj.dtype.hasobject:
        yield from (f"{obj.dtype}{obj.shape}".encode(), obj.tobytes())
    else:
        yield f"<{type(obj).__name__}".encode()
        for part in _parts(obj):
            yield from _pieces(part, (*above, id(obj)))
        yield b">"


def _parts(obj: Any) -> list[Any]:
    match obj:
        case list() | tuple():
            return list(obj)
        case dict():
            return list(obj.items())
        case set() | frozenset():
            return sorted(fingerprint(item) for item in obj)
        case CodeType():
            return [obj.co_code, obj.co_consts, obj.co_names]
        case MethodType():
            return [obj.__func__, obj.__self__]
        case ModuleType() | BuiltinFunctionType():
            return [obj.__name__]
        case FunctionType():
            return _function_parts(obj)
        case type():
            if _is_library(obj.__module__):
                return [obj.__module__, obj.__qualname__]
            own = {name: v for name, v in vars(obj).items() if isinstance(v, FunctionType) or name[:2] != "__"}
            return [obj.__bases__, sorted(own.items())]
        case property():
            return [obj.fget]
        case cached_property():
            return [obj.func]
        case staticmethod() | classmethod():
            return [obj.__func__]
        case np.random.RandomState() | np.random.Generator():
            # SciPy's and PyMC's objects carry unseeded ones. A seed that matters shows in behaviour.
            return []
    if is_a(obj, "pymc", "Model"):
        return _pymc_parts(obj)
    if is_a(obj, "bambi", "Model"):
        # Its pickle holds the whole namespace of the code that made it.
        return [str(obj.formula), obj.data, obj.backend.model if obj.built else None]
    if is_a(obj, "pytensor", "Variable"):
        return _graph_parts([obj])
    try:
        reduced = obj.__reduce_ex__(4)
    except TypeError:
        # Locks, open files and the like hold no content.
        return [type(obj)]
    if isinstance(reduced, str):
        return [reduced, getattr(obj, "__wrapped__", None)]
    return [list(part) if isinstance(part, Iterator) else _without_caches(obj, part) for part in reduced]


def _without_caches(obj: Any, state: Any) -> Any:
    if not isinstance(state, dict):
        return state
    return {key: v for key, v in state.items() if not isinstance(getattr(type(obj), str(key), None), cached_property)}


def _function_parts(function: FunctionType) -> list[Any]:
    closed = [cell.cell_contents for cell in function.__closure__ or ()]
    if _is_library(function.__module__):
        return [function.__module__, function.__qualname__, closed if "<locals>" in function.__qualname__ else None]
    names = sorted(_names(function.__code__))
    used = {name: function.__globals__[name] for name in names if name in function.__globals__}
    defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    members = _module_members([*used.values(), *closed, *defaults], names, ())
    return [function.__code__, defaults, vars(function), closed, used, members]


def _module_members(values: list[Any], names: list[str], above: tuple[ModuleType, ...]) -> list[Any]:
    """What the user's modules among ``values``, and their submodules, hold under these names."""
    found = []
    for module in values:
        if isinstance(module, ModuleType) and module not in above and not _is_library(module.__name__):
            members = {name: vars(module)[name] for name in names if name in vars(module)}
            found += [members, *_module_members(list(members.values()), names, (*above, module))]
    return found


def _pymc_parts(model: Any) -> list[Any]:
    """A PyMC model's definition. Its pickle also holds names that count up within a process."""
    variables = [*model.basic_RVs, *model.deterministics, *model.potentials]
    observed = [model.rvs_to_values[variable] for variable in model.observed_RVs]
    transforms = [type(model.rvs_to_transforms[variable]) for variable in model.free_RVs]
    return [_graph_parts([*variables, *observed]), transforms, model.coords, model.named_vars_to_dims]


def _graph_parts(outputs: list[Any]) -> list[Any]:
    """Each node of a PyTensor graph: its operation and the places of its inputs, or else its numbers."""
    nodes = list(require("pytensor.graph", "pymc").ancestors(outputs))
    place, parts = {node: at for at, node in enumerate(nodes)}, []
    for node in nodes:
        if node.owner:
            inner = _graph_parts(list(getattr(node.owner.op, "inner_outputs", ())))
            content = [str(node.owner.op), node.index, [place[each] for each in node.owner.inputs], inner]
        else:
            content = [node.get_value() if hasattr(node, "get_value") else getattr(node, "data", None)]
        parts.append([node.name, content])
    return parts


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def _is_library(module: str | None) -> bool:
    top = (module or "").partition(".")[0]
    path = getattr(sys.modules.get(module or ""), "__file__", None) or ""
    return top != "__main__" and (top == "vbdecide" or top in sys.stdlib_module_names or path.startswith(_INSTALLED))
