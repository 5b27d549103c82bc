"""The time and memory of a call, and of a whole process."""

import os
import subprocess
import sys
import time
import tracemalloc

import numpy as np

JUDGE = "import sys; from vbdecide.cli import main; sys.exit(main())"
_PATIENCE = 1.5


def seconds(call) -> float:
    """The least time of up to three calls."""
    times: list[float] = []
    while len(times) < 3 and sum(times) < _PATIENCE:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def megabytes(call) -> float:
    """The peak that one call allocates."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def measure(*arguments: object) -> np.ndarray:
    """Wall seconds, CPU seconds and peak megabytes of one Python process."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-c", *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"Failed: {arguments}")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return np.array([time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak])
