"""Cheap verdicts against long NUTS runs, on the posteriors of ``benchmarks.cost_models``.

python -m benchmarks.verdict_trust [names] [--seeds N] [--csv FILE]

Each seed judges three fits: the default mean-field one, the Gaussian with the long run's own means and sds, and
that Gaussian shifted and narrowed to lie near the tolerance. Each gets a fresh reference from its own draws, which
its eight decisions then extend separately. The truth is computed from the long run, without the library.
"""

import argparse
import time
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

import vbdecide as vb
from benchmarks import cost_models
from benchmarks.verdict_accuracy import Case, cases
from vbdecide.approximators.approximation import DensityApproximation
from vbdecide.core.compute_budget import ComputeBudget
from vbdecide.distributions.densities import Gaussian
from vbdecide.evaluation.inputs import draws_of
from vbdecide.evaluation.sequential import settle
from vbdecide.references.reference import build_reference

# Verdicts on these are dear, so they get at most this many seeds.
MOST_SEEDS = dict.fromkeys(
    ["gp_pois_regr", "irt_2pl", "prophet", "accel_gp", "stock", "groups_1000"], 1
) | dict.fromkeys(["radon_stan", "marketing", "large"], 2)


def fits(model: Any, gold: vb.Draws, rng: np.random.Generator) -> dict[str, Any]:
    z = model.unconstrain(gold.thinned(8000))
    mean, sd = z.mean(axis=0), z.std(axis=0)
    near = Gaussian(mean + sd * rng.normal(0, 0.25, model.dim), sd * rng.uniform(0.75, 1, model.dim))
    given = {"matched": Gaussian(mean, sd), "near": near}
    made = {name: DensityApproximation(method=name, model=model, density=q) for name, q in given.items()}
    return {"meanfield": vb.fit(model, rng=rng), **made}


def judged(fit: Any, reference: vb.Reference, case: Case, rng: np.random.Generator) -> dict[str, Any]:
    settled = settle(draws_of(fit, case.decision, rng), case.decision, reference, ComputeBudget(), rng)
    found = settled.findings.total
    share = case.harm(found.action)
    # Regret in the units of the loss.
    regret, slack = share * case.evpi, 1e-9 * case.evpi
    return {
        "decision": case.name,
        "share": share,
        "tolerated": min(found.tolerance.value / max(found.evpi.value, 1e-300), 0.05),
        "verdict": settled.verdicts.overall,
        "covered": found.regret.low - slack <= regret <= found.regret.high + slack,
        "failed": type(faults[0]).__name__ if (faults := settled.reference.diagnostics.faults) else "",
        "calls": settled.reference.density_calls,
    }


def rows(name: str, seeds: int) -> Iterator[dict[str, Any]]:
    posterior = cost_models.load(name)
    model, gold = posterior.model, cost_models.long_run(name, posterior)
    for seed in range(min(seeds, MOST_SEEDS.get(name, seeds))):
        rng = np.random.default_rng([seed, list(cost_models.ALL).index(name)])
        for kind, fit in fits(model, gold, rng).items():
            reference = build_reference(model, rng=rng, start=fit)
            for case in cases(gold, rng, by_variable=True):
                yield {"model": name, "fit": kind, "seed": seed} | judged(fit, reference, case, rng)


def summarise(table: pd.DataFrame) -> None:
    harmful, harmless = table["share"] > 0.05, table["share"] < table["tolerated"]
    clear = (table["share"] > 0.1) | (table["share"] < table["tolerated"] / 2)
    table = table.assign(
        wrong_safe=harmful & (table["verdict"] == "safe"),
        wrong_affected=harmless & (table["verdict"] == "affected"),
        clear=clear,
        clear_but_open=clear & (table["verdict"] == "undetermined"),
        cases=1,
        harmful=harmful,
    )
    columns = ["cases", "harmful", "wrong_safe", "wrong_affected", "covered", "clear", "clear_but_open"]
    counts = table.groupby("model", sort=False)[columns].sum()
    counts.loc["all"] = counts.sum()
    print(counts.to_string())
    print(table[table["wrong_safe"] | table["wrong_affected"]].iloc[:, :10].to_string())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(cost_models.CASES))
    parser.add_argument("--seeds", type=int, default=6)
    parser.add_argument("--csv", help="where to write every case")
    options = parser.parse_args()
    warnings.simplefilter("ignore", vb.ConvergenceWarning)
    table = pd.DataFrame()
    for name in options.names:
        table = pd.concat([table, pd.DataFrame(rows(name, options.seeds))], ignore_index=True)
        print(f"{name}: done after {time.process_time():.0f} CPU seconds", flush=True)
        if options.csv:
            table.to_csv(options.csv, index=False)
    summarise(table)
    print(f"{time.process_time():.0f} CPU seconds")


if __name__ == "__main__":
    main()
