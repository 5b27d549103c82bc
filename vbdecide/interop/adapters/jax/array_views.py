"""Keep the user's NumPy arrays out of JAX's double-precision traces."""

import sys
import sysconfig
from collections.abc import Collection, Mapping
from copy import copy
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from vbdecide.interop.adapters.base import is_a

_LIBRARY_FOLDERS = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def with_array_views(obj: Any, seen: dict[int, Any] | None = None, names: Collection[str] = ()) -> Any:
    """``obj`` with a new view in place of each NumPy array that it holds or, if it is a function, refers to.

    JAX remembers its conversion of an array by identity, whatever the precision. If the user's single-precision
    code and this library converted the same array, whichever came second would crash. Only what leads to an
    array is copied; ``names`` are the attributes to follow in a module.
    """
    seen = {} if seen is None else seen
    if isinstance(obj, ModuleType):
        changed = {} if _is_library(vars(obj)) else _views({n: vars(obj)[n] for n in names if n in vars(obj)}, seen)
        return SimpleNamespace(**(vars(obj) | changed)) if changed else obj
    if id(obj) not in seen:
        # An object that refers back to itself finds the original. It is kept so that its id is not reused.
        seen[id(obj)] = obj, obj
        seen[id(obj)] = obj, _rebuilt(obj, seen)
    return seen[id(obj)][1]


def _views(parts: Mapping[Any, Any], seen: dict[int, Any], names: Collection[str] = ()) -> dict[Any, Any]:
    """Those of ``parts`` that change."""
    return {key: new for key, old in parts.items() if (new := with_array_views(old, seen, names)) is not old}


def _rebuilt(obj: Any, seen: dict[int, Any]) -> Any:
    # Single-precision data would clash with double-precision state, as in the carry of a scan.
    if (type(obj) is np.ndarray or is_a(obj, "jaxlib", "ArrayImpl")) and obj.dtype == np.float32:
        return obj.astype(np.float64)
    if type(obj) is np.ndarray:
        return obj.view()
    if isinstance(obj, FunctionType):
        return _rebuilt_function(obj, seen)
    if isinstance(obj, partial):
        old = (obj.func, obj.args, obj.keywords)
        return obj if (new := _rebuilt(old, seen)) is old else partial(new[0], *new[1], **new[2])
    if isinstance(obj, MethodType):
        bound = (obj.__func__, obj.__self__)
        return obj if (new := _rebuilt(bound, seen)) is bound else MethodType(*new)
    if is_a(obj, "jaxlib", "PjitFunction"):
        return obj if (new := with_array_views(obj.__wrapped__, seen)) is obj.__wrapped__ else new
    if isinstance(obj, list | tuple) and (changed := _views(dict(enumerate(obj)), seen)):
        return getattr(obj, "_make", type(obj))(changed.get(at, item) for at, item in enumerate(obj))
    if isinstance(obj, dict) or _holds_users_data(obj):
        return _rebuilt_holder(obj, seen)
    return obj


def _rebuilt_holder(obj: Any, seen: dict[int, Any]) -> Any:
    """A copy of a dict with other items, or of an object with other attributes."""

    def contents(holder: Any) -> dict[Any, Any]:
        return holder if isinstance(holder, dict) else vars(holder)

    # Dropping a copy would run the finaliser on what the original still uses.
    if hasattr(type(obj), "__del__") or not (changed := _views(contents(obj), seen)):
        return obj
    new = copy(obj)
    # The copy of a singleton, or of an object that shares its state, is the user's own.
    if contents(new) is contents(obj):
        return obj
    dict.update(contents(new), changed)
    return new


def _rebuilt_function(function: FunctionType, seen: dict[int, Any]) -> FunctionType:
    names, scope = _names_used(function.__code__), function.__globals__
    cells = list(function.__closure__ or ())
    # An empty cell, which cannot be read, is equal to any other empty one.
    enclosed = _views({at: cell.cell_contents for at, cell in enumerate(cells) if cell != CellType()}, seen, names)
    shared = {} if _is_library(scope) else _views({name: scope[name] for name in names if name in scope}, seen, names)
    old = (function.__defaults__, function.__kwdefaults__)
    defaults = _rebuilt(old, seen)
    if not enclosed and not shared and defaults is old:
        return function
    closure = tuple(CellType(enclosed[at]) if at in enclosed else cell for at, cell in enumerate(cells))
    new = FunctionType(function.__code__, scope | shared if shared else scope, None, defaults[0], closure)
    new.__kwdefaults__ = defaults[1]
    return new


def _names_used(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names_used(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def _is_library(scope: Mapping[str, Any]) -> bool:
    return str(scope.get("__file__")).startswith(_LIBRARY_FOLDERS)


def _holds_users_data(obj: Any) -> bool:
    """Whether ``obj`` is of the user's own class, a namespace, or one of NumPyro's or our wrappers of a model."""
    if isinstance(obj, type) or not hasattr(obj, "__dict__"):
        return False
    if isinstance(obj, SimpleNamespace) or is_a(obj, "numpyro") or is_a(obj, "vbdecide.interop"):
        return True
    module = sys.modules.get(type(obj).__module__)
    return not (module and _is_library(vars(module)))
