"""Losses by name."""

import inspect
from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any, cast

from vbdecide.core.errors import InputError, unknown
from vbdecide.decisions.losses.base import Function, Loss

_REGISTRY: dict[str, Callable[..., Any]] = {}


def register(name: str, loss: Callable[..., Any] | None = None) -> Any:
    """Make a loss available by name; also works as a decorator.

    Parameters
    ----------
    name
        Any but a built-in loss's. Case does not matter.
    loss
        A :class:`Loss` subclass, or a function ``loss(quantity, action, **params)``.

    Returns
    -------
    callable
        ``loss`` itself; without one, a decorator.

    Examples
    --------
    >>> @register("cubic")
    ... def cubic(quantity, action, scale=1.0):
    ...     return scale * abs(quantity - action) ** 3
    """
    if not isinstance(name, str):
        raise InputError("register takes the name first: register('name', loss) or @register('name').")
    if loss is None:
        return partial(register, name)
    taken = _REGISTRY.get(_key(name))
    if taken is not None and taken.__module__.startswith(__package__) and taken is not loss:
        raise InputError(f"{name!r} is a built-in loss; register yours under another name.")
    _REGISTRY[_key(name)] = loss
    return loss


def get(name: str, /, **params: Any) -> Loss:
    """The loss registered under ``name``, with its parameters set.

    Parameters
    ----------
    name
        One of those in :func:`catalogue`.
    **params
        The loss's own parameters.

    Returns
    -------
    Loss

    Examples
    --------
    >>> get("quantile", level=0.9)
    Quantile(level=0.9)
    """
    if _key(name) not in _REGISTRY:
        raise unknown("loss", name, _REGISTRY)
    entry, signature = _REGISTRY[_key(name)], _signature(_key(name))
    try:
        signature.bind(**params)
    except TypeError as error:
        raise InputError(f"Loss {name!r}: {error}; it takes {_parameters(signature) or 'no parameters'}.") from None
    if inspect.isclass(entry):
        return cast(Loss, entry(**params))
    return Function(update_wrapper(partial(entry, **params), entry))


def catalogue() -> list[tuple[str, str, str]]:
    """List the registered losses.

    Returns
    -------
    list of tuple
        Each loss's name, its parameters and what it is.
    """
    return [
        (name, _parameters(_signature(name)), (entry.__doc__ or "").strip().partition("\n")[0])
        for name, entry in _REGISTRY.items()
    ]


def _key(name: str) -> str:
    return name.strip().lower().replace("-", "_")


def _signature(key: str) -> inspect.Signature:
    signature = inspect.signature(_REGISTRY[key])
    skipped = 0 if inspect.isclass(_REGISTRY[key]) else 2
    return signature.replace(parameters=list(signature.parameters.values())[skipped:])


def _parameters(signature: inspect.Signature) -> str:
    return ", ".join(p.name if p.default is p.empty else f"{p.name}={p.default}" for p in signature.parameters.values())
