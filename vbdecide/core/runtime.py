"""Progress bars, optional imports, threads and whole-file writes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from vbdecide.core.errors import InputError


def progress(description: str, total: int | None = None, unit: str = "it") -> Any:
    """A tqdm bar that appears only on a terminal, and only once the work has taken two seconds."""
    from tqdm import tqdm

    return tqdm(desc=description, total=total, unit=unit, disable=None, delay=2, leave=False)


def require(module: str, extra: str) -> Any:
    """Import an optional library, or say how to install it."""
    try:
        return import_module(module)
    except ModuleNotFoundError:
        raise InputError(f'{module} is not installed; in a vbdecide checkout run: pip install ".[{extra}]"') from None


@cache
def _thread_pools() -> Any:
    # SciPy brings a pool of its own, which must be loaded to be found.
    import scipy.linalg  # noqa: F401
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def one_thread() -> Iterator[None]:
    """Keep linear algebra to one thread.

    On small matrices NumPy's and SciPy's pools mostly wait for each other, up to ten times as long on a busy
    machine. Threaded sums also round differently, which would change what a seed gives.
    """
    with _thread_pools().limit(limits=1, user_api="blas"):
        yield


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Give a temporary path that replaces ``path`` on success, so no output is ever half written."""
    target = Path(path)
    temporary = target.with_name(f".{target.stem}.{os.urandom(4).hex()}{target.suffix}")
    try:
        yield temporary
        temporary.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write {target}: {error.strerror}; choose a file in a writable folder.") from None
    finally:
        if temporary.exists():
            temporary.unlink()
