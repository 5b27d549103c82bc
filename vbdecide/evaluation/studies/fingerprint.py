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
            members = {name: v for name, v in vars(obj).items() if isinstance(v, FunctionType) or name[0] != "_"}
            return [obj.__bases__, members]
        case property():
            return [obj.fget]
        case cached_property():
            return [obj.func]
        case staticmethod() | classmethod():
            return [obj.__func__]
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
    modules = [m for m in (*used.values(), *closed) if isinstance(m, ModuleType) and not _is_library(m.__name__)]
    members = [{name: vars(module)[name] for name in names if name in vars(module)} for module in modules]
    return [function.__code__, function.__defaults__, function.__kwdefaults__, closed, used, members]


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def _is_library(module: str | None) -> bool:
    top = (module or "").partition(".")[0]
    path = getattr(sys.modules.get(module or ""), "__file__", None) or ""
    return top != "__main__" and (top == "vbdecide" or top in sys.stdlib_module_names or path.startswith(_INSTALLED))
