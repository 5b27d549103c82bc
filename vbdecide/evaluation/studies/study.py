"""Simulation studies: data sets x approximators x decisions x seeds, in one table."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vbdecide.core.errors import InputError, check_count, unknown
from vbdecide.core.runtime import progress, require
from vbdecide.evaluation.compare import named_decisions
from vbdecide.evaluation.report.report import Report, row
from vbdecide.evaluation.studies.cell import (
    Cell,
    Outcome,
    Packed,
    compute,
    compute_and_store,
    describe,
    forget,
    store_outcome,
    stored,
    stream,
)
from vbdecide.references.ladder import METHODS

if TYPE_CHECKING:
    import pandas as pd

MOST_CELLS = 1_000_000
_AXES = ("dataset", "approximator", "decision", "seed")


def study(
    datasets: Mapping[Any, Any],
    approximators: Iterable[Any] | Mapping[Any, Any],
    decisions: Any,
    seeds: int | Iterable[int] = 1,
    *,
    reference: str = "auto",
    store: str | os.PathLike[str] | None = None,
    n_jobs: int = 1,
    client: Any = None,
) -> "pd.DataFrame":
    """Evaluate every combination, giving one row each. The result does not depend on how the work is spread.

    Parameters
    ----------
    datasets
        Maps names to models, or to functions ``make(rng)`` that give a model for each seed.
    approximators
        Methods for :func:`vbdecide.fit`, or functions ``approximate(model, rng)``; a mapping names them.
    decisions
        Decisions, or a mapping that names them.
    seeds
        How many, or which.
    reference
        The method of :func:`vbdecide.reference`.
    store
        A folder that keeps each finished cell's report. A later call skips those whose content is unchanged.
    n_jobs
        The number of processes; -1 for all cores.
    client
        A ``dask.distributed.Client`` to use instead.

    Returns
    -------
    pandas.DataFrame
        A cell that raised has its message in ``error`` and no verdict, and is tried again by the next call.

    Examples
    --------
    >>> import vbdecide as vb
    >>> model = vb.models.gaussian([0, 0], [[1, 0.9], [0.9, 1]])
    >>> limit = vb.Decision(vb.losses.Quantile(0.95), of="theta[0]")
    >>> vb.study({"correlated": model}, ["meanfield", "fullrank"], limit).verdict.tolist()
    ['affected', 'safe']
    """
    import pandas as pd

    cells, unmade = _plan(datasets, approximators, decisions, seeds, reference)
    folder = None if store is None else _folder(store)
    wanted = {cell.key: cell for cell in cells.values() if cell}
    rows = {key: _row(report) for key in wanted if (report := stored(folder, key))}
    pending = [cell for key, cell in wanted.items() if key not in rows]
    outcomes = _on_cluster(pending, client, folder) if client is not None else _on_this_machine(pending, n_jobs, folder)
    with progress("study", len(pending), "cell") as bar, closing(outcomes):  # type: ignore[type-var]
        for outcome in outcomes:
            rows[outcome.key] = _row(Report.from_json(outcome.report)) if outcome.report else {"error": outcome.error}
            bar.update()
    frame = pd.DataFrame(
        dict(zip(_AXES, place, strict=True)) | (rows[cell.key] if cell else {"error": unmade[place[0], place[3]]})
        for place, cell in cells.items()
    )
    return frame.reindex(columns=[*dict.fromkeys([*_AXES, "verdict", "regret", *frame.columns.drop("error")]), "error"])


def _plan(
    datasets: Any, approximators: Any, decisions: Any, seeds: Any, reference: str
) -> tuple[dict[Any, Cell | None], dict[Any, str]]:
    """The cell at each place in the table, and the error of each data set and seed whose model could not be made."""
    if not isinstance(datasets, Mapping):
        raise InputError("datasets must map names to models, such as {'small': model}.")
    if reference not in METHODS:
        raise unknown("reference method", reference, METHODS)
    if not isinstance(approximators, Mapping):
        listed = [approximators] if isinstance(approximators, str) else list(approximators)
        approximators = {getattr(method, "__name__", str(method)): method for method in listed}
        if len(approximators) < len(listed):
            raise InputError("Two approximators have the same name; pass a mapping from names to approximators.")
    seeds = (
        [check_count("A seed", s, 0) for s in seeds]
        if isinstance(seeds, Iterable)
        else range(check_count("seeds", seeds))
    )
    methods = {name: Packed.of(name, method) for name, method in approximators.items()}
    questions = {name: Packed.of(name, decision) for name, decision in named_decisions(decisions).items()}
    if not 0 < (count := len(datasets) * len(methods) * len(questions) * len(seeds)) <= MOST_CELLS:
        raise InputError(f"The study has {count:,} cells; give it between 1 and {MOST_CELLS:,}.")
    cells: dict[Any, Cell | None] = {}
    unmade = {}
    for name, source in datasets.items():
        fixed = None if callable(source) else Packed.of(name, source)
        for seed in seeds:
            try:
                model: Packed | None = fixed or Packed.of(name, source(stream(seed, "data")))
            except Exception as error:
                model, unmade[name, seed] = None, describe(error)
            cells |= {
                (name, m, d, seed): Cell(model, method, question, reference, seed) if model else None
                for m, method in methods.items()
                for d, question in questions.items()
            }
    return cells, unmade


def _folder(store: str | os.PathLike[str]) -> Path:
    try:
        Path(store).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {store}: {error.strerror}; choose another store.") from None
    return Path(store).resolve()


def _row(report: Report) -> dict[str, Any]:
    converged, method = report.approximation["converged"], report.reference["method"]
    return row(report) | {"converged": converged, "reference": method, "error": None}


def _on_this_machine(cells: list[Cell], n_jobs: int, folder: Path | None) -> Iterator[Outcome]:
    from joblib import Parallel, delayed, effective_n_jobs
    from joblib.externals.loky.process_executor import TerminatedWorkerError

    pending, alone = {cell.key: cell for cell in cells}, 0
    workers = effective_n_jobs(n_jobs)
    # Cells of one model and seed share a reference, so they go to a worker together while that leaves none idle.
    together = len(cells) // max(len({(cell.model, cell.seed) for cell in cells}), 2 * workers) or 1
    try:
        while pending:
            # After a worker dies, the cells that may have been running go one by one, to find any that kills it.
            batch = list(pending.values())[: 1 if alone else None]
            parallel = Parallel(n_jobs, return_as="generator_unordered", batch_size=together)
            try:
                for outcome in parallel(delayed(compute_and_store)(cell, folder) for cell in batch):
                    del pending[outcome.key]
                    yield outcome
            except TerminatedWorkerError:
                if alone:
                    del pending[batch[0].key]
                    yield Outcome(batch[0].key, error="The worker died; it may have run out of memory.")
                else:
                    alone = 1 + 2 * workers * together
            alone = max(alone - 1, 0)
    finally:
        forget()


def _on_cluster(cells: list[Cell], client: Any, folder: Path | None) -> Iterator[Outcome]:
    futures = {client.submit(compute, cell, pure=False, priority=-place): cell.key for place, cell in enumerate(cells)}
    try:
        for future in require("distributed", "dask").as_completed(list(futures)):
            key = futures.pop(future)
            try:
                outcome = future.result()
            except Exception as error:
                outcome = Outcome(key, error=describe(error))
            # A cluster's workers need not see this folder.
            yield store_outcome(folder, outcome)
    finally:
        client.cancel(list(futures))
