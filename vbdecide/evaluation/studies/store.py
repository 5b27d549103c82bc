"""A folder of finished cells, each a report in a file named by everything that could change it."""

import os
import warnings
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from vbdecide import __version__
from vbdecide.core.errors import InputError
from vbdecide.core.runtime import one_thread
from vbdecide.evaluation.report.report import Report
from vbdecide.evaluation.studies.behaviour import decision_checksum, fit_checksum, model_checksum
from vbdecide.evaluation.studies.cell import Job, Packed, Posterior, timed_fit
from vbdecide.evaluation.studies.fingerprint import fingerprint
from vbdecide.interop.objects import as_model
from vbdecide.references.reference import Reference


def open_store(path: str | os.PathLike[str]) -> Path:
    """The folder, made if need be."""
    try:
        Path(path).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {path}: {error.strerror}; choose another store.") from None
    return Path(path).resolve()


@one_thread()
def resume(jobs: list[Job], folder: Path) -> tuple[dict[int, Report], list[Job]]:
    """The stored reports that still hold, by row, and the jobs with only the cells that remain."""
    jobs = _with_files(jobs)
    reports: dict[int, Report] = {}
    by_method = defaultdict(list)
    for job in jobs:
        by_method[job.method].append(job)
        for cell in job.cells:
            # A file that is missing or cut off is made again.
            with suppress(InputError):
                reports[cell.row] = Report.load(folder / str(cell.file))
    revisions = {
        method: _drop_outdated(own, reports) for method, own in by_method.items() if not isinstance(method.open(), str)
    }
    remaining = (
        replace(job, cells=tuple(c for c in job.cells if c.row not in reports), revision=revisions.get(job.method))
        for job in jobs
    )
    return reports, [job for job in remaining if job.cells]


def _with_files(jobs: list[Job]) -> list[Job]:
    by_posterior = defaultdict(list)
    for job in jobs:
        by_posterior[job.posterior].append(job)
    packed = {job.method for job in jobs} | {cell.decision for job in jobs for cell in job.cells}
    code = {each: fingerprint(each.open()) for each in packed}
    named = []
    for posterior, own in by_posterior.items():
        keys = _decision_keys(posterior.open(), {cell.decision for job in own for cell in job.cells})
        for job in own:
            fit = (__version__, code[job.method], job.seed)
            cells = (replace(c, file=f"{fingerprint(fit, code[c.decision], keys[c.decision])}.json") for c in job.cells)
            named.append(replace(job, cells=tuple(cells)))
    return named


def _decision_keys(posterior: Posterior, decisions: set[Packed]) -> dict[Packed, str]:
    """A hash of the model and its reference, and of how each decision behaves on that model."""
    model, reference = as_model(posterior.model), posterior.reference
    if not model.has_density:
        raise InputError("A store needs the model's density, to notice edits; use BridgeStan, or leave store out.")
    if isinstance(reference, Reference):
        reference = reference.draws, reference.diagnostics, reference.log_evidence
    # The probes come first: they leave a model in the same state whether or not it was used before.
    shared = fingerprint(model_checksum(model), model, reference, posterior.seed)
    return {decision: fingerprint(shared, decision_checksum(decision.open(), model)) for decision in decisions}


def _drop_outdated(jobs: list[Job], reports: dict[int, Report]) -> str:
    """Drop the reports that this method would no longer give, and name the revision for its new ones.

    Reports of one revision were made by a method that behaved alike, so its quickest fit is repeated for them all.
    """
    by_revision = defaultdict(list)
    for job in jobs:
        for cell in job.cells:
            if cell.row in reports:
                by_revision[reports[cell.row].approximation["revision"]].append((cell.row, job))
    current = os.urandom(8).hex()
    for revision, stored in by_revision.items():
        row, job = min(stored, key=lambda pair: reports[pair[0]].approximation["seconds"])
        if _unchanged(job, reports[row]):
            current = revision
        else:
            for row, _ in stored:
                del reports[row]
    return current


def _unchanged(job: Job, report: Report) -> bool:
    model = as_model(job.posterior.open().model)
    try:
        first = fit_checksum(timed_fit(job, model)[0])
        if first == report.approximation["checksum"]:
            return True
        if first == fit_checksum(timed_fit(job, model)[0]):
            return False
    except Exception:
        # Its cells are run again, and the table shows the error.
        return False
    warnings.warn(
        f"The method behind the stored {report.approximation['method']} fits gives other draws each time, so only "
        "its code was checked for changes; take all its random numbers from the rng that it is given.",
        stacklevel=2,
    )
    return True
