"""Progress bars, optional imports, threads, worker processes and whole-file writes."""

import os
import shutil
import threading
import time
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


class _SharedLimit:
    """The limit on threads holds for the whole process, so the first call to enter sets it and the last lifts it."""

    def __init__(self) -> None:
        self._lock, self._holders = threading.Lock(), 0

    def acquire(self) -> None:
        with self._lock:
            if not self._holders:
                self._limit = _thread_pools().limit(limits=1, user_api="blas")
            self._holders += 1

    def release(self) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                self._limit.restore_original_limits()


_BLAS_LIMIT = _SharedLimit()


@contextmanager
def one_thread() -> Iterator[None]:
    """Keep linear algebra to one thread.

    On small matrices NumPy's and SciPy's pools mostly wait for each other, up to ten times as long on a busy
    machine. Threaded sums also round differently, which would change what a seed gives.
    """
    _BLAS_LIMIT.acquire()
    try:
        yield
    finally:
        _BLAS_LIMIT.release()


def worker_pool(n_jobs: int, **options: Any) -> Any:
    """A ``joblib.Parallel`` whose worker processes end with this one, even if it is killed."""
    from joblib import Parallel

    return Parallel(n_jobs, backend="loky", initializer=_end_with, initargs=(os.getpid(),), **options)


def _end_with(parent: int) -> None:
    def watch() -> None:
        # An orphan is given a new parent.
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    # On Windows the parent's number never changes, and may be that of a launcher.
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Give a temporary path that replaces ``path`` on success, so no output is ever half written.

    A symbolic link is written through, and a file that exists keeps its permissions.
    """
    target = Path(os.path.realpath(path))
    temporary = target.parent / f".{os.urandom(8).hex()}{Path(path).suffix[:16]}"
    try:
        if existed := os.path.lexists(target):
            if not target.is_file() or not os.access(target, os.W_OK):
                raise InputError(f"Cannot write {path}: it is not a writable file; choose another name.")
            temporary.touch(0o600)
        yield temporary
        if existed:
            shutil.copymode(target, temporary)
        temporary.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}; choose a file in a writable folder.") from None
    finally:
        if os.path.exists(temporary):
            temporary.unlink()
