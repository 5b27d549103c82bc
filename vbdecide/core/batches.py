"""Rows in runs of bounded length."""


def batches(n: int, size: int) -> list[slice]:
    """Consecutive ranges of at most ``size`` that together cover ``n`` rows."""
    return [slice(first, min(first + size, n)) for first in range(0, n, size)]
