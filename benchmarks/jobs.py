"""Every public feature as a job of a given size, on simulated models that no default was tuned to.

A job is a function of its size that prepares the input and gives the call to time.
"""

import contextlib
import io
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import vbdecide as vb
from benchmarks.read_speed import write_stan_file
from vbdecide.cli import main as command_line

L, A, P = vb.losses, vb.approximators, vb.plots
QUANTILE = vb.Decision(L.Quantile(0.95), "theta[0] + theta[1]")
SLOPE = vb.Decision(L.Quantile(0.95), "x0")


@dataclass(frozen=True)
class Job:
    group: str
    name: str
    grows: str
    usual: int
    prepare: Callable[[int], Callable[[], object]]


def draws(n, width=4):
    """A correlated, skewed reference, and a fit that is too narrow and has no correlation."""
    rng = np.random.default_rng(1)
    reference = rng.gamma(9, size=(n, width)) / 3 + 0.7 * rng.normal(size=(n, 1)) + np.linspace(0, 0.5, width)
    fit = rng.normal(reference.mean(axis=0) + 0.2 * rng.normal(size=width), 0.7, (n, width))
    return vb.Draws(fit), vb.Draws(reference, chains=2)


def regression(rows, family="negative_binomial", columns=6):
    rng = np.random.default_rng(2)
    x = (rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1))) * np.geomspace(0.1, 30, columns)
    eta = 1 + x @ (0.15 / np.geomspace(0.1, 30, columns))
    y = eta + rng.normal(size=rows) if family == "gaussian" else rng.negative_binomial(4, 4 / (4 + np.exp(eta)))
    data = pd.DataFrame(x, columns=[f"x{i}" for i in range(columns)])
    return vb.models.glm(f"y ~ {' + '.join(data)}", data.assign(y=y), family)


def conjugate(rows):
    rng = np.random.default_rng(3)
    x = rng.normal(size=(rows, 6)) + rng.normal(size=(rows, 1))
    return vb.models.linear_regression(x, x.sum(axis=1) + rng.normal(size=rows))


def fitting(method, model=regression):
    return lambda rows: partial(vb.fit, model(rows), method, rng=0)


def on_fit(function, *arguments, **options):
    return lambda rows: partial(function, vb.fit(regression(rows), rng=0), *arguments, rng=0, **options)


def judging(loss, of="theta[0] + theta[1]", **options):
    def prepare(n):
        fit, reference = draws(n)
        return lambda: vb.evaluate(fit.replace(), vb.Decision(loss, of, **options), reference.replace(), rng=0)

    return prepare


def with_width(loss, of):
    def prepare(width):
        fit, reference = draws(4000, width)
        return lambda: vb.evaluate(fit.replace(), vb.Decision(loss, of), reference.replace(), rng=0)

    return prepare


def listed(count):
    return judging(L.Quantile(0.9), actions=np.linspace(4, 12, count).tolist())(4000)


def reading(suffix):
    def prepare(n):
        path, reference = Path(f"draws{n}{suffix}"), draws(n, 50)[1]
        if suffix == ".stan.csv":
            write_stan_file(path, 50, n, np.random.default_rng(0))
        elif suffix == ".npz":
            np.savez(path, **reference)
        elif suffix == ".json":
            path.write_text(json.dumps([reference.to_frame().drop(columns=".chain").to_dict("list")]))
        elif suffix == ".parquet":
            reference.to_frame().to_parquet(path)
        elif suffix == ".nc":
            vb.interop.to_arviz(reference).to_netcdf(path)
        else:
            reference.to_frame().to_csv(path, index=False)
        return partial(vb.read, path)

    return prepare


def drawing(figure, result="report"):
    def prepare(n):
        fit, reference = draws(n)
        levels = {level: vb.Decision(L.Quantile(level), "theta[0] + theta[1]") for level in (0.5, 0.8, 0.95)}
        make = {
            "report": lambda: vb.evaluate(fit, QUANTILE, reference, rng=0),
            "units": lambda: vb.evaluate(fit, vb.Decision(L.Quantile(0.9), "theta"), reference, rng=0),
            "comparison": lambda: vb.compare({"a": fit, "b": draws(n + 2)[1]}, levels, reference, rng=0),
            "draws": lambda: (fit, reference),
            "fit": lambda: vb.fit(regression(n), rng=0),
            "budget": lambda: vb.error_budget(vb.fit(regression(n), rng=0), SLOPE, rng=0),
        }
        made = make[result]()
        return lambda: P.save(figure(made), "figure.png") if figure else P.save_html(made, "page.html")

    return prepare


def running(*arguments, decision=("--loss", "quantile:level=0.95", "--of", "theta[0]")):
    def prepare(n):
        for name, side in zip(("fit.csv", "reference.csv"), draws(n, 50), strict=True):
            side.to_frame().to_csv(name, index=False)

        def call():
            with contextlib.redirect_stdout(io.StringIO()):
                assert command_line([*arguments, "--reference", "reference.csv", *decision]) == 0

        return call

    return prepare


def encoding(rows):
    data = np.tanh(np.random.default_rng(4).normal(size=(rows, 3)) @ np.random.default_rng(5).normal(size=(3, 20)))
    return lambda: A.train_encoder(vb.models.ppca(data + 0.1 * np.sin(997 * data), 3), data, rng=0)


def capped(quantity, action):
    return np.minimum(np.abs(quantity - action) + 0.6 * (quantity - action), 4)


FITS = {
    **{name: fitting(name) for name in ("meanfield", "block", "lowrank", "fullrank", "student_t", "mixture")},
    **{name: fitting(name) for name in ("laplace", "linear_response")},
    "cavi": fitting("cavi", conjugate),
    "forward KL": fitting(A.ForwardKL()),
    "alpha divergence": fitting(A.Alpha(0.5)),
    "chi-squared": fitting(A.Variational("student_t", A.Alpha(2))),
    "minibatches": fitting(A.Variational(gradient=A.Minibatch(500))),
    "score gradient": fitting(A.Variational(gradient="score")),
    "loss-calibrated": fitting(A.LossCalibrated(SLOPE)),
    "Pareto-smoothed": fitting(A.ParetoSmoothed("fullrank")),
    "bootstrap-calibrated": on_fit(A.bootstrap_calibrated),
    "amortised": encoding,
}
REFERENCES = {
    "exact": lambda rows: partial(vb.reference, conjugate(rows), "exact", rng=0),
    "importance": lambda rows: partial(vb.reference, regression(rows), "importance", rng=0),
    "mcmc": lambda rows: partial(vb.reference, regression(rows), "mcmc", effective_size=1000, rng=0),
    "nuts": lambda rows: partial(vb.reference, regression(rows), "nuts", effective_size=1000, rng=0),
}
FROM_MODELS = {
    "evaluate": on_fit(vb.evaluate, SLOPE),
    "check": on_fit(vb.check),
    "error_budget": on_fit(vb.error_budget, SLOPE),
    "worst_risk": on_fit(A.worst_risk, SLOPE, 0.1),
    "recommend": lambda rows: partial(vb.recommend, regression(rows), SLOPE, rng=0),
    "study": lambda rows: partial(vb.study, {"a": regression(rows)}, ["meanfield", "fullrank"], [SLOPE]),
}
DECISIONS = {
    "squared": judging(L.Squared()),
    "absolute": judging(L.Absolute()),
    "quantile": judging(L.Quantile(0.95)),
    "newsvendor": judging(L.Newsvendor(9, 1)),
    "linex": judging(L.Linex(0.5)),
    "huber": judging(L.Huber()),
    "threshold": judging(L.Threshold(9, 1, 15)),
    "cost matrix": judging(L.CostMatrix([[0, 2, 9], [1, 0, 4], [3, 1, 0]], cutoffs=[6, 8])),
    "interval score": judging(L.IntervalScore()),
    "choose the best": judging(L.ChooseBest(), "theta"),
    "top k": judging(L.TopK(2), "theta"),
    "portfolio (simplex)": judging(L.Portfolio(0.2), "theta"),
    "own function": judging(capped),
    "integers": judging(L.Quantile(0.95), actions=vb.actions.Integers(0, 50)),
    "interval": judging(L.Quantile(0.95), actions=vb.actions.Interval(0, 9)),
    "box": judging(lambda q, a: ((q - a) ** 4).sum(axis=1), "theta[:2]", actions=vb.actions.Box([0, 0], [9, 9])),
    "budget": judging(lambda q, a: -np.abs(q) @ np.log1p(a), "theta", actions=vb.actions.Budget(10, np.zeros(4))),
    "CVaR": judging(L.Quantile(0.8), risk=vb.risks.CVaR(0.9)),
    "entropic": judging(L.Absolute(), risk=vb.risks.Entropic(0.3)),
    "chance constraint": judging(L.Absolute(), constraints=vb.ChanceConstraint(lambda q, a: q - a, 0.1)),
    "predictive": judging(L.Quantile(0.9), None, predictive=lambda d, rng: rng.normal(d["theta"][:, 0], 2)),
}
METRICS = {
    "wasserstein, p=1": lambda n: partial(vb.wasserstein, *draws(n, 10), p=1, rng=0),
    "wasserstein, p=2": lambda n: partial(vb.wasserstein, *draws(n, 10), rng=0),
    "total_variation": lambda n: partial(vb.total_variation, *draws(n, 10), rng=0),
}
READERS = {
    suffix[1:]: reading(suffix) for suffix in (".stan.csv", ".csv", ".csv.gz", ".npz", ".nc", ".json", ".parquet")
}
FIGURES = {
    "overview": drawing(P.overview),
    "tails": drawing(P.tails),
    "units": drawing(P.units, "units"),
    "metric_map": drawing(P.metric_map, "comparison"),
    "regret_against": drawing(partial(P.regret_against, decision="0.95"), "comparison"),
    "regret_across": drawing(P.regret_across, "comparison"),
    "contours": drawing(lambda sides: P.contours(*sides, "theta[0]", "theta[1]"), "draws"),
    "elbo_trace": drawing(P.elbo_trace, "fit"),
    "error_budget": drawing(P.error_budget, "budget"),
    "save_html": drawing(None),
}
COMMANDS = {
    "evaluate": running("evaluate", "fit.csv"),
    "evaluate --json --html": running("evaluate", "fit.csv", "--json", "--html", "page.html"),
    "check": running("check", "fit.csv", decision=()),
    "compare": running("compare", "fit.csv", "reference.csv"),
}
JOBS = [
    *(
        Job(group, name, grows, usual, prepare)
        for group, grows, usual, jobs in (
            ("fit", "rows", 2000, FITS),
            ("reference", "rows", 2000, REFERENCES),
            ("from a model", "rows", 2000, FROM_MODELS),
            ("report", "draws", 4000, DECISIONS),
            ("metric", "draws", 4000, METRICS),
            ("read", "draws", 4000, READERS),
            ("figure", "draws", 4000, FIGURES),
            ("command", "draws", 4000, COMMANDS),
        )
        for name, prepare in jobs.items()
    ),
    Job("fit", "importance-weighted bound", "rows", 300, fitting(A.ImportanceWeighted(8))),
    Job("report", "listed actions", "actions", 500, listed),
    Job("report", "many units", "units", 50, with_width(L.Quantile(0.9), "theta")),
    Job("report", "top 3 of many", "items", 50, with_width(L.TopK(3), "theta")),
    Job("report", "attribution of a sum", "parameters", 50, with_width(L.Quantile(0.95), "sum(theta)")),
]
