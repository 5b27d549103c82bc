"""The work of a study: one fit, judged on each of its decisions."""

import os
import pickle
import time
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import cloudpickle
import numpy as np

from vbdecide.approximators.approximation import Approximation
from vbdecide.approximators.fit import as_method
from vbdecide.core.draws import Draws
from vbdecide.core.errors import InputError
from vbdecide.core.runtime import one_thread, replacing
from vbdecide.evaluation.evaluate import evaluate
from vbdecide.evaluation.studies.behaviour import fit_checksum
from vbdecide.interop.objects import as_approximation, as_model
from vbdecide.models.base import BaseModel
from vbdecide.models.counting import counting
from vbdecide.references.reference import USUAL_SIZE, build_reference


@dataclass(frozen=True)
class Packed:
    """An object as bytes, so that every cell starts from the same state wherever it runs.

    The bytes only travel to the user's own workers; they are never stored.
    """

    token: bytes
    content: bytes = field(compare=False, repr=False)

    @classmethod
    def of(cls, name: object, obj: object) -> Self:
        """Pack the object that a study calls ``name``."""
        try:
            return cls(os.urandom(16), cloudpickle.dumps(obj))
        except (TypeError, ValueError, pickle.PicklingError, RecursionError) as error:
            raise InputError(
                f"{name!r} cannot be sent to a worker ({error}); make it of plain data and functions."
            ) from error

    def open(self) -> Any:
        """A new copy of the object."""
        return pickle.loads(self.content)


@dataclass(frozen=True)
class Posterior:
    """A model, with its reference or with the method's name or the function that draws one from ``seed``."""

    model: Any
    reference: Any
    seed: int


@dataclass(frozen=True)
class Cell:
    """A row of the study's table, its decision, and its file's name if there is a store."""

    row: int
    decision: Packed
    file: str | None = None


@dataclass(frozen=True)
class Job:
    """The cells that share a fit. ``revision`` marks the stored cells that one version of a method made."""

    posterior: Packed
    method: Packed
    seed: int
    cells: tuple[Cell, ...]
    revision: str | None = None


@dataclass(frozen=True)
class Outcome:
    """A cell, with its report as JSON or else the error that it raised."""

    cell: Cell
    report: str | None = None
    error: str | None = None

    def save(self, folder: Path | None) -> Self:
        """Keep the report, if there is one and a folder for it."""
        if folder and self.report and self.cell.file:
            with replacing(folder / self.cell.file) as temporary:
                temporary.write_text(self.report, encoding="utf-8")
        return self


def stream(seed: int, purpose: str) -> np.random.Generator:
    """Random numbers that depend on the seed alone, not on a cell's place in the study."""
    return np.random.default_rng([seed, *purpose.encode()])


@one_thread()
def compute(job: Job, folder: Path | None = None) -> list[Outcome]:
    """Fit once and evaluate each cell. An error is kept for the table, so that the other cells go on."""
    try:
        model, reference = _model_and_reference(job.posterior)
        fit, record = timed_fit(job, model)
        if job.revision:
            record |= {"revision": job.revision, "checksum": fit_checksum(fit)}
    except Exception as error:
        return failed(job, describe(error))
    outcomes = []
    for cell in job.cells:
        try:
            report = evaluate(fit, cell.decision.open(), reference, model=model, rng=stream(job.seed, "report"))
            report.approximation.update(record)  # type: ignore[typeddict-item]
            outcome = Outcome(cell, report.to_json())
        except Exception as error:
            outcome = Outcome(cell, error=describe(error))
        # Stored at once, so that a worker which dies later loses nothing.
        outcomes.append(outcome.save(folder))
    return outcomes


def timed_fit(job: Job, model: BaseModel) -> tuple[Approximation | Draws, dict[str, Any]]:
    """The job's fit, and what it cost. The user's function may give anything that ``evaluate`` takes."""
    method = job.method.open()
    run = method if callable(method) else as_method(method).run
    with counting() as tally:
        start = time.perf_counter()
        fit = run(model, stream(job.seed, "fit"))
        seconds = time.perf_counter() - start
    return as_approximation(fit, model), {"seconds": seconds, "density_calls": tally.calls}


@lru_cache(maxsize=2)
def _model_and_reference(packed: Packed) -> tuple[BaseModel, Any]:
    posterior: Posterior = packed.open()
    model, source, rng = as_model(posterior.model), posterior.reference, stream(posterior.seed, "reference")
    if isinstance(source, str):
        # More than one verdict needs, so that few cells have to extend their own copy.
        return model, build_reference(model, source, rng=rng, effective_size=USUAL_SIZE)
    return model, source(model, rng) if callable(source) else source


def forget() -> None:
    """Free the references that this process kept for neighbouring jobs."""
    _model_and_reference.cache_clear()


def failed(job: Job, message: str) -> list[Outcome]:
    """The same error for each of the job's cells."""
    return [Outcome(cell, error=message) for cell in job.cells]


def describe(error: BaseException) -> str:
    """An error as a study's table shows it."""
    return f"{type(error).__name__}: {error}"
