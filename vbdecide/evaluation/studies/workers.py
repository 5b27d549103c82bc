"""A study's jobs, run in this process, in worker processes or on a Dask cluster."""

from collections.abc import Generator
from pathlib import Path
from typing import Any

from vbdecide.core.runtime import require, worker_pool
from vbdecide.evaluation.studies.cell import Job, Outcome, compute, describe, failed, forget


def on_this_machine(jobs: list[Job], n_jobs: int, folder: Path | None) -> Generator[Outcome, None, None]:
    """Each cell's outcome, as it is finished. A job that kills its worker fails alone."""
    from joblib import delayed, effective_n_jobs
    from joblib.externals.loky.process_executor import TerminatedWorkerError

    pending, alone = {job.cells[0].row: job for job in jobs}, 0
    workers = effective_n_jobs(n_jobs)
    # Jobs of one posterior share a reference, so they go to a worker together while that leaves none idle.
    together = len(jobs) // max(len({job.posterior for job in jobs}), 2 * workers) or 1
    try:
        while pending:
            # After a worker dies, the jobs that may have been running go one by one, to find any that kills it.
            batch = list(pending.values())[: 1 if alone else None]
            pool = worker_pool(n_jobs, return_as="generator_unordered", batch_size=together)
            try:
                for outcomes in pool(delayed(compute)(job, folder) for job in batch):
                    del pending[outcomes[0].cell.row]
                    yield from outcomes
            except TerminatedWorkerError:
                if alone:
                    yield from failed(pending.pop(batch[0].cells[0].row), "The worker died; it may be out of memory.")
                else:
                    alone = 1 + 2 * workers * together
            alone = max(alone - 1, 0)
    finally:
        forget()


def on_cluster(jobs: list[Job], client: Any, folder: Path | None) -> Generator[Outcome, None, None]:
    """Each cell's outcome, as it is finished. It is stored from here, as the workers need not see the folder."""
    futures = {client.submit(compute, job, pure=False, priority=-place): job for place, job in enumerate(jobs)}
    try:
        for future in require("distributed", "dask").as_completed(list(futures)):
            job = futures.pop(future)
            try:
                outcomes = future.result()
            except Exception as error:
                outcomes = failed(job, describe(error))
            yield from (outcome.save(folder) for outcome in outcomes)
    finally:
        client.cancel(list(futures))
