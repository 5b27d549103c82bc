"""Twelve posteriors with exact references and three decisions each, on which to try a new method."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from vbdecide import models
from vbdecide.core.errors import InputError, unknown
from vbdecide.decisions import losses
from vbdecide.decisions.decision import Decision
from vbdecide.evaluation.studies import targets
from vbdecide.evaluation.studies.study import DataSet, Methods, named_methods, run_study
from vbdecide.models.base import BaseModel

if TYPE_CHECKING:
    import pandas as pd

BUILT_IN = ("laplace", "meanfield", "fullrank", "student_t", "mixture")


@dataclass(frozen=True)
class Benchmark:
    """A posterior of the suite: what makes it hard, its model, and its decisions by name."""

    feature: str
    model: BaseModel
    decisions: dict[str, Decision]


def benchmark_suite() -> dict[str, Benchmark]:
    """The posteriors of :func:`benchmark`. Each has a closed form or is tabulated by quadrature.

    Returns
    -------
    dict
        By name, objects with a ``feature``, a ``model`` and ``decisions``: an ``estimate``, a 95% upper ``limit``,
        and a ``choice`` among a few actions.
    """
    from statsmodels.datasets import longley, nile

    economy = longley.load_pandas().data
    economy = (economy - economy.mean()) / economy.std()
    # Racine, Grieve, Flühler and Smith (1986): deaths among five animals at each log dose.
    assay = {"dose": [-0.86, -0.30, -0.05, 0.73], "deaths": [0, 1, 3, 5]}
    # Gaver and O'Muircheartaigh (1987): failures of ten pumps, and thousands of hours.
    failures = np.array([5, 1, 5, 14, 3, 19, 1, 1, 4, 22])
    hours = np.array([94.3, 15.7, 62.9, 126, 5.24, 31.4, 1.05, 1.05, 2.1, 10.5])
    lags = np.abs(np.subtract.outer(range(20), range(20)))
    corners = [[-4, -4], [-4, 4], [4, -4], [4, 4]]
    schools = _decisions("tau", "theta[0]", Decision(losses.TopK(3), "theta"))
    return {
        "autoregression": Benchmark(
            "correlation",
            models.gaussian(np.zeros(20), 0.9**lags),
            _decisions("theta[0]", "mean(theta)", _alarm("theta[0] - theta[1]", 1)),
        ),
        "longley": Benchmark(
            "correlation",
            models.linear_regression("TOTEMP ~ GNP + POP + UNEMP + ARMED", economy),
            _decisions("GNP", "GNP - POP", _alarm("POP", 0)),
        ),
        "bioassay": Benchmark(
            "skew",
            models.glm("deaths ~ dose", assay, "binomial", trials=5),
            _decisions("dose", "expit(Intercept - 0.5 * dose)", _alarm("dose", 9)),
        ),
        "pumps": Benchmark(
            "skew",
            targets.poisson_rates(failures, hours),
            _decisions("rate[6]", "rate[6]", Decision(losses.TopK(3), "rate")),
        ),
        "nile": Benchmark(
            "heavy tails",
            models.linear_regression("volume ~ 1", nile.load_pandas().data.tail(6)),
            _decisions("sigma", "900 - Intercept + 1.28 * sigma", _alarm("Intercept", 900)),
        ),
        "student t": Benchmark(
            "heavy tails", targets.student_t(), _decisions("abs(theta[0])", "max(theta)", _alarm("theta[0]", 2.5))
        ),
        "banana": Benchmark("curvature", targets.banana(), _decisions("y", "x", _alarm("y", 2))),
        "funnel": Benchmark("funnel", targets.funnel(), _decisions("v", "x[0]", _alarm("v", 3))),
        "two modes": Benchmark(
            "modes",
            models.gaussian_mixture([0.7, 0.3], [[-3, 0], [4, 2]], [1, 0.5]),
            _decisions("theta[0]", "theta[0]", _alarm("theta[0]", 2)),
        ),
        "four modes": Benchmark(
            "modes",
            models.gaussian_mixture([0.4, 0.3, 0.2, 0.1], corners, 1),
            _decisions("theta[0]", "sum(theta)", _alarm("theta[1]", 0)),
        ),
        "schools, centred": Benchmark("hierarchy", models.eight_schools(centered=True), schools),
        "schools, non-centred": Benchmark("hierarchy", models.eight_schools(centered=False), schools),
    }


def _decisions(estimate: str, limit: str, choice: Decision) -> dict[str, Decision]:
    return {
        "estimate": Decision(losses.Absolute(), estimate),
        "limit": Decision(losses.Quantile(0.95), limit),
        "choice": choice,
    }


def _alarm(quantity: str, cutoff: float) -> Decision:
    """Act if the quantity has more than a 1 in 20 chance of passing the cutoff."""
    return Decision(losses.Threshold(cutoff, false_negative=19), quantity)


def benchmark(
    methods: Methods,
    *,
    against: Methods = BUILT_IN,
    posteriors: Iterable[str] | None = None,
    seeds: int | Iterable[int] = 3,
    store: str | os.PathLike[str] | None = None,
    n_jobs: int = 1,
    client: Any = None,
) -> "pd.DataFrame":
    """Try methods beside the built-in ones on twelve posteriors with exact references, three decisions each.

    Parameters
    ----------
    methods
        A function ``(model, rng)`` that gives a fit, or anything else that :func:`vbdecide.study` takes.
    against
        The methods to compare with.
    posteriors
        Names from :func:`vbdecide.benchmark_suite`; by default all.
    seeds, store, n_jobs, client
        As in :func:`vbdecide.study`.

    Returns
    -------
    pandas.DataFrame
        A study's table, with each posterior's ``feature``.

    Examples
    --------
    >>> import vbdecide as vb
    >>> frame = vb.benchmark("mixture", against="laplace", posteriors=["two modes"], seeds=1)
    >>> frame[frame.decision == "limit"].verdict.tolist()
    ['safe', 'affected']
    """
    own, others, suite = named_methods(methods), named_methods(against), benchmark_suite()
    if clash := [name for name in own if name in others and own[name] != others[name]]:
        raise InputError(f"{clash[0]!r} also names a method to compare with; pass a mapping with another name.")
    datasets = {}
    for name in suite if posteriors is None else [posteriors] if isinstance(posteriors, str) else posteriors:
        if name not in suite:
            raise unknown("posterior", name, suite)
        datasets[name] = DataSet(suite[name].model, suite[name].decisions, "exact")
    frame = run_study(datasets, own | others, seeds, store, n_jobs, client)
    frame.insert(1, "feature", [suite[name].feature for name in frame["dataset"]])
    return frame
