"""Simulation studies: data sets x approximators x decisions x seeds, in one table."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice, product
from typing import TYPE_CHECKING, Any

from vbdecide.approximators.fit import MethodLike, name_of
from vbdecide.core.compute_budget import ComputeBudget
from vbdecide.core.draws import Draws
from vbdecide.core.errors import InputError, check_count, unknown
from vbdecide.core.runtime import progress
from vbdecide.decisions.decision import Decision
from vbdecide.evaluation.compare import named_decisions
from vbdecide.evaluation.inputs import find_reference
from vbdecide.evaluation.report.report import Report, row
from vbdecide.evaluation.studies.cell import Cell, Job, Packed, Posterior, describe, stream
from vbdecide.evaluation.studies.store import open_store, resume
from vbdecide.evaluation.studies.workers import on_cluster, on_this_machine
from vbdecide.evaluation.verdict import any_broken
from vbdecide.references.ladder import METHODS

if TYPE_CHECKING:
    import pandas as pd

MOST_CELLS = 1_000_000
_AXES = ("dataset", "approximator", "decision", "seed")
# Present even if every cell fails.
_FOR_SUMMARIES = ("regret_low", "regret_high", "evpi", "trusted", "feasible")
_FIRST_COLUMNS = (*_AXES, "verdict", "regret", "share_of_evpi", "seconds", "density_calls", *_FOR_SUMMARIES)

Methods = Mapping[Any, MethodLike] | Iterable[MethodLike] | MethodLike


@dataclass(frozen=True)
class DataSet:
    """A model, or a function ``make(rng)`` that gives one, with its named decisions and its reference."""

    model: Any
    decisions: Mapping[str, Decision]
    reference: Any = "auto"


def study(
    datasets: Mapping[Any, Any],
    approximators: Methods,
    decisions: Decision | Iterable[Decision] | Mapping[str, Decision],
    seeds: int | Iterable[int] = 1,
    *,
    reference: Any = "auto",
    store: str | os.PathLike[str] | None = None,
    n_jobs: int = 1,
    client: Any = None,
) -> "pd.DataFrame":
    """Evaluate every combination, giving one row each. Only ``seconds`` depends on how the work is spread.

    Parameters
    ----------
    datasets
        Maps names to models, or to functions ``make(rng)`` that give a model for each seed.
    approximators
        Methods for :func:`vbdecide.fit`, or functions ``(model, rng)`` that give a fit; a mapping names them.
    decisions
        Decisions, or a mapping that names them.
    seeds
        How many, or which.
    reference
        The method of :func:`vbdecide.reference`, or a function ``(model, rng)`` that gives a reference. Or a
        mapping from some data sets' names to either, or to a reference as :func:`vbdecide.evaluate` takes it.
        All the cells of one model share one reference.
    store
        A folder that keeps each finished cell's report. A later call skips those whose content is unchanged.
    n_jobs
        The number of processes; -1 for all cores.
    client
        A ``dask.distributed.Client`` to use instead.

    Returns
    -------
    pandas.DataFrame
        The verdict, regret and metrics of each cell, and the ``seconds`` and ``density_calls`` of its fit.
        A cell that raised has its message in ``error`` and no verdict, and is tried again by the next call.

    Examples
    --------
    >>> import vbdecide as vb
    >>> model = vb.models.gaussian([0, 0], [[1, 0.9], [0.9, 1]])
    >>> limit = vb.Decision(vb.losses.Quantile(0.95), of="theta[0]")
    >>> vb.study({"correlated": model}, ["meanfield", "fullrank"], limit).verdict.tolist()
    ['affected', 'safe']
    """
    if not isinstance(datasets, Mapping):
        raise InputError("datasets must map names to models, such as {'small': model}.")
    questions, references = named_decisions(decisions), _references(reference, datasets)
    described = {name: DataSet(model, questions, references[name]) for name, model in datasets.items()}
    return run_study(described, named_methods(approximators), seeds, store, n_jobs, client)


def run_study(
    datasets: Mapping[Any, DataSet],
    methods: Mapping[Any, MethodLike],
    seeds: int | Iterable[int],
    store: str | os.PathLike[str] | None,
    n_jobs: int,
    client: Any,
) -> "pd.DataFrame":
    """:func:`study`, for data sets that each have their own decisions."""
    import pandas as pd

    per_seed = len(methods) * sum(len(dataset.decisions) for dataset in datasets.values())
    rows, jobs = _plan(datasets, methods, _listed_seeds(seeds, per_seed))
    folder = None if store is None else open_store(store)
    if folder:
        stored, jobs = resume(jobs, folder)
        for at, report in stored.items():
            rows[at] |= _row(report)
    outcomes = on_this_machine(jobs, n_jobs, folder) if client is None else on_cluster(jobs, client, folder)
    with progress("study", sum(len(job.cells) for job in jobs), "cell") as bar, closing(outcomes):
        for outcome in outcomes:
            found = _row(Report.from_json(outcome.report)) if outcome.report else {"error": outcome.error}
            rows[outcome.cell.row] |= found
            bar.update()
    frame = pd.DataFrame(rows)
    return frame.reindex(columns=[*dict.fromkeys([*_FIRST_COLUMNS, *frame.columns.drop("error")]), "error"])


def named_methods(approximators: Methods) -> dict[Any, MethodLike]:
    """Methods by distinct names."""
    if isinstance(approximators, Mapping):
        return dict(approximators)
    alone = isinstance(approximators, str) or not isinstance(approximators, Iterable)
    listed: list[Any] = [approximators] if alone else list(approximators)  # type: ignore[arg-type]
    named = {name_of(method): method for method in listed}
    if len(named) < len(listed):
        raise InputError("Two approximators have the same name; pass a mapping from names to approximators.")
    return named


def _listed_seeds(seeds: int | Iterable[int], cells_each: int) -> list[int]:
    every = seeds if isinstance(seeds, Iterable) else range(check_count("seeds", seeds))
    listed = list(islice(every, MOST_CELLS // max(cells_each, 1) + 1))
    if not listed or not cells_each:
        raise InputError("The study has no cells; give it a data set, an approximator, a decision and a seed.")
    if len(listed) * cells_each > MOST_CELLS:
        raise InputError(f"The study has over {MOST_CELLS:,} cells; split it, or use fewer seeds.")
    return list(dict.fromkeys(check_count("A seed", seed, 0) for seed in listed))


def _references(reference: Any, datasets: Mapping[Any, Any]) -> dict[Any, Any]:
    """For each data set: a method's name, a function, or a reference whose files have been read."""
    given = reference
    if isinstance(reference, Draws) or not isinstance(reference, Mapping):
        given = dict.fromkeys(datasets, reference)
        if len(datasets) > 1 and not _is_recipe(reference):
            raise InputError("One reference cannot serve several data sets; pass reference={name: reference, ...}.")
    found = dict.fromkeys(datasets, "auto")
    for name, source in given.items():
        if name not in datasets:
            raise unknown("data set in reference:", name, map(str, datasets))
        if not _is_recipe(source):
            if callable(datasets[name]):
                raise InputError(f"{name!r} has a new model for each seed; give it a reference function (model, rng).")
            source = find_reference(source, None, None, ComputeBudget(), stream(0, "reference"))
        found[name] = source
    return found


def _is_recipe(reference: Any) -> bool:
    """Whether this says how to draw a reference for any model."""
    if isinstance(reference, str) and reference not in METHODS and not os.path.exists(reference):
        raise unknown("reference method or file", reference, METHODS)
    return callable(reference) or (isinstance(reference, str) and reference in METHODS)


def _plan(
    datasets: Mapping[Any, DataSet], methods: Mapping[Any, MethodLike], seeds: Sequence[int]
) -> tuple[list[dict[str, Any]], list[Job]]:
    """The table's rows, with only their names or the error that making their model raised, and the jobs."""
    rows: list[dict[str, Any]] = []
    jobs = []
    packed_methods = {name: Packed.of(name, method) for name, method in methods.items()}
    for name, dataset in datasets.items():
        decisions = [Packed.of(label, decision) for label, decision in dataset.decisions.items()]
        fixed = None if callable(dataset.model) else Packed.of(name, Posterior(dataset.model, dataset.reference, 0))
        for seed in seeds:
            places, first = product([name], methods, dataset.decisions, [seed]), len(rows)
            rows += [dict(zip(_AXES, place, strict=True), error=None) for place in places]
            try:
                posterior = fixed or Packed.of(
                    name, Posterior(dataset.model(stream(seed, "data")), dataset.reference, seed)
                )
            except Exception as error:
                for unmade in rows[first:]:
                    unmade["error"] = describe(error)
                continue
            for at, method in enumerate(packed_methods.values()):
                cells = (Cell(*pair) for pair in enumerate(decisions, first + at * len(decisions)))
                jobs.append(Job(posterior, method, seed, tuple(cells)))
    return rows, jobs


def _row(report: Report) -> dict[str, Any]:
    of_fit = {name: report.approximation[name] for name in ("converged", "seconds", "density_calls")}
    of_reference = {"reference": report.reference["method"], "trusted": not report.reference["failures"]}
    return row(report) | of_fit | of_reference | {"feasible": not any_broken(report.constraints)}
