"""Exceptions, warnings and the checks that many callers share."""

import difflib
import math
from collections.abc import Iterable
from numbers import Integral, Real


class VbdecideError(Exception):
    """Base of every error that the library raises on purpose. The message is one line."""


class InputError(VbdecideError, ValueError):
    """Bad input. The message names the cause and the remedy."""


class FitError(VbdecideError, RuntimeError):
    """A fit, a sampler or a search for an action could not give an answer."""


class ConvergenceWarning(UserWarning):
    """A fit stopped before it reached its optimum."""


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not among ``known``, with the nearest one suggested."""
    names = list(known)
    folded = {candidate.lower(): candidate for candidate in names}
    nearest = difflib.get_close_matches(str(name).lower(), folded, n=1, cutoff=0.5)
    hint = f" Did you mean {folded[nearest[0]]!r}?" if nearest else ""
    listed = ", ".join(names[:14]) + (", ..." if len(names) > 14 else "")
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {listed}.")


def check_finite(name: str, value: object) -> float:
    """Return ``value`` as a float, or raise if it is not a finite number."""
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise InputError(f"{name} must be a finite number, but got {value!r}.")
    return float(value)


def check_positive(name: str, value: object) -> float:
    """Return ``value`` as a float, or raise if it is not above zero."""
    if (number := check_finite(name, value)) <= 0:
        raise InputError(f"{name} must be above 0, but got {value!r}.")
    return number


def check_level(name: str, value: object) -> float:
    """Return ``value`` as a float, or raise if it is not strictly between 0 and 1."""
    if not 0 < (number := check_finite(name, value)) < 1:
        raise InputError(f"{name} must lie strictly between 0 and 1, but got {value!r}; write 95% as 0.95.")
    return number


def check_count(name: str, value: object, least: int = 1) -> int:
    """Return ``value`` as an int, or raise if it is not a whole number of at least ``least``."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, but got {value!r}.")
    return int(value)
