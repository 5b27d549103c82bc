"""One cell of a study: what it is made of, and how a worker computes it."""

import pickle
import warnings
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Self

import cloudpickle
import numpy as np

from vbdecide import __version__
from vbdecide.approximators.fit import fit
from vbdecide.core.errors import ConvergenceWarning, InputError
from vbdecide.core.runtime import one_thread, replacing
from vbdecide.evaluation.evaluate import evaluate
from vbdecide.evaluation.report.report import Report
from vbdecide.evaluation.studies.fingerprint import fingerprint
from vbdecide.interop.objects import as_model
from vbdecide.references.reference import FIRST_SIZE, Reference, build_reference


@dataclass(frozen=True)
class Outcome:
    """A cell's key, with its report as JSON or else the error that it raised."""

    key: str
    report: str | None = None
    error: str | None = None


@dataclass(frozen=True)
class Packed:
    """An object as bytes, so that every cell starts from the same state wherever it runs.

    The bytes only travel to the user's own workers; they are never stored.
    """

    key: str
    content: bytes = field(compare=False, repr=False)

    @classmethod
    def of(cls, name: object, obj: Any) -> Self:
        """Pack the object that a study calls ``name``."""
        try:
            return cls(fingerprint(obj), cloudpickle.dumps(obj))
        except (TypeError, ValueError, pickle.PicklingError, RecursionError) as error:
            raise InputError(
                f"{name!r} cannot be sent to a worker ({error}); make it of plain data and functions."
            ) from None

    def open(self) -> Any:
        """A new copy of the object."""
        return pickle.loads(self.content)


@dataclass(frozen=True)
class Cell:
    """One model, approximator, decision and seed."""

    model: Packed
    approximator: Packed
    decision: Packed
    reference: str
    seed: int

    @cached_property
    def key(self) -> str:
        """Changes with anything that could change the result."""
        return fingerprint(
            __version__, self.model.key, self.approximator.key, self.decision.key, self.reference, self.seed
        )


def stream(seed: int, purpose: str) -> np.random.Generator:
    """Random numbers that depend on the seed alone, not on a cell's place in the study."""
    return np.random.default_rng([seed, *purpose.encode()])


@lru_cache(maxsize=2)
def _reference(model: Packed, method: str, seed: int) -> Reference:
    return build_reference(as_model(model.open()), method, rng=stream(seed, "reference"), effective_size=FIRST_SIZE)


@lru_cache(maxsize=2)
def _fit(model: Packed, approximator: Packed, reference: str, seed: int) -> Any:
    method, rng, shared = approximator.open(), stream(seed, "fit"), _reference(model, reference, seed).model
    assert shared is not None
    return method(shared, rng) if callable(method) else fit(shared, method, rng=rng)


def compute(cell: Cell) -> Outcome:
    """Fit and evaluate one cell. An error is kept for the table, so that the other cells go on."""
    try:
        with one_thread(), warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            approx = _fit(cell.model, cell.approximator, cell.reference, cell.seed)
            reference = _reference(cell.model, cell.reference, cell.seed)
            report = evaluate(approx, cell.decision.open(), reference, rng=stream(cell.seed, "report"))
    except Exception as error:
        return Outcome(cell.key, error=describe(error))
    return Outcome(cell.key, report.to_json())


def stored(folder: Path | None, key: str) -> Report | None:
    """A finished cell's report, if the folder holds a whole one."""
    with suppress(InputError):
        return Report.load(folder / f"{key}.json") if folder else None
    return None


def store_outcome(folder: Path | None, outcome: Outcome) -> Outcome:
    """Keep the outcome's report, if it has one and there is a folder."""
    if folder and outcome.report:
        with replacing(folder / f"{outcome.key}.json") as temporary:
            temporary.write_text(outcome.report)
    return outcome


def compute_and_store(cell: Cell, folder: Path | None) -> Outcome:
    """:func:`compute`, stored at once, so that a worker which dies later in its batch loses nothing."""
    if report := stored(folder, cell.key):
        return Outcome(cell.key, report.to_json())
    return store_outcome(folder, compute(cell))


def describe(error: BaseException) -> str:
    """An error as a study's table shows it."""
    return f"{type(error).__name__}: {error}"


def forget() -> None:
    """Free the fits and references that this process kept for neighbouring cells."""
    _fit.cache_clear()
    _reference.cache_clear()
