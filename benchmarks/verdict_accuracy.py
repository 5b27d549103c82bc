"""How often the automatic reference, with early stopping, gives a verdict that the gold draws contradict.

    python -m benchmarks.verdict_accuracy [--seeds 3] [model ...]

Every case builds its own reference and runs the stopping loop of ``vb.evaluate``; the metrics, which do not
bear on the verdict, are left out. A case is harmful if its regret on the gold draws is above 5% of their EVPI.
"""

import argparse
import itertools
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

import vbdecide as vb
from benchmarks import posteriors
from vbdecide.core.compute_budget import ComputeBudget
from vbdecide.core.pareto import KHAT_LIMIT, smooth_log_weights
from vbdecide.evaluation.inputs import draws_of, find_reference
from vbdecide.evaluation.sequential import settle

FITS = ("meanfield", "lowrank", "fullrank", "student_t", "laplace")


@dataclass(frozen=True)
class Case:
    """A decision, and its regret over EVPI on gold values, computed without the library."""

    name: str
    decision: Any
    harm: Callable[[Any], float]
    evpi: float


def quantile_case(level: float, of: Any, gold: np.ndarray) -> Case:
    def risk(action: float) -> float:
        return float(np.mean(np.maximum(level * (gold - action), (1 - level) * (action - gold))))

    least = risk(np.quantile(gold, level, method="inverted_cdf"))
    return Case(
        f"quantile {level}", vb.Decision(vb.losses.Quantile(level), of=of), lambda a: risk(a) / least - 1, least
    )


def squared_case(of: Any, gold: np.ndarray) -> Case:
    return Case(
        "squared", vb.Decision(vb.losses.Squared(), of=of), lambda a: (a - gold.mean()) ** 2 / gold.var(), gold.var()
    )


def linex_case(of: Any, gold: np.ndarray) -> Case:
    slope = 0.5 / gold.std()

    def risk(action: float) -> float:
        return float(np.mean(np.expm1(slope * (action - gold)) - slope * (action - gold)))

    least = risk(gold.mean() - np.log(np.mean(np.exp(slope * (gold.mean() - gold)))) / slope)
    return Case("linex", vb.Decision(vb.losses.Linex(slope), of=of), lambda a: risk(a) / least - 1, least)


def threshold_case(of: Any, gold: np.ndarray) -> Case:
    """Acting is right: the event has probability 0.15, and is worth acting on from 0.05."""
    cutoff = float(np.quantile(gold, 0.85))
    risks = 19 * np.mean(gold > cutoff), np.mean(gold <= cutoff)
    decision = vb.Decision(vb.losses.Threshold(cutoff, false_positive=1, false_negative=19), of=of)
    return Case("threshold", decision, lambda a: risks[int(a)] / min(risks) - 1, min(risks))


def cases(gold: vb.Draws, rng: np.random.Generator, *, by_variable: bool = False) -> Iterator[Case]:
    """Eight decisions, each about a random element or the sum of two that are scaled to unit sd.

    ``by_variable`` gives every variable the same chance, so that a scale is not lost among its many effects.
    """
    names, sds = list(gold), gold.matrix().std(axis=0)
    chances = np.concatenate([np.full(v[0].size, 1 / v[0].size / len(names)) for v in gold.values()])
    makers = [*(lambda of, x, level=level: quantile_case(level, of, x) for level in (0.05, 0.5, 0.9, 0.95, 0.99))]
    for make in [*makers, squared_case, linex_case, threshold_case]:
        columns = rng.choice(len(sds), rng.integers(1, 3), replace=False, p=chances if by_variable else None)

        def of(draws: Any, columns: np.ndarray = columns) -> np.ndarray:
            matrix = np.column_stack([draws[name].reshape(len(draws[name]), -1) for name in names])
            return matrix[:, columns] @ (1 / sds[columns])

        yield make(of, of(gold))


def run(name: str, method: str, seed: int) -> Iterator[dict[str, Any]]:
    rng = np.random.default_rng([seed, posteriors.GOLD.index(name), FITS.index(method)])
    model = posteriors.load(name)
    fit = vb.fit(model, method, rng=rng)
    z = fit.density.sample(4000, rng)
    khat = smooth_log_weights(model.logp(z) - fit.density.log_prob(z))[1]
    for case in cases(posteriors.gold(name), rng):
        reference = find_reference("auto", model, fit, ComputeBudget(), rng)
        settled = settle(draws_of(fit, case.decision, rng), case.decision, reference, ComputeBudget(), rng)
        yield {
            "model": name,
            "fit": method,
            "decision": case.name,
            "harm": case.harm(settled.findings.units[0].action),
            "verdict": settled.verdicts.overall,
            "khat rule": "affected" if khat > KHAT_LIMIT else "safe",
            "method": settled.reference.method,
            "size": settled.reference.diagnostics.effective_size,
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=posteriors.GOLD)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", vb.ConvergenceWarning)
    settings = itertools.product(arguments.models, FITS, range(arguments.seeds))
    table = pd.DataFrame([row for setting in settings for row in run(*setting)])
    harmful = table["harm"] > 0.05
    print(f"{len(table)} cases, {harmful.sum()} harmful; median effective size {table['size'].median():,.0f}")
    print(f"{time.process_time():.0f} CPU seconds")
    for rule in ("verdict", "khat rule"):
        missed, alarms = (table[rule][harmful] == "safe"), (table[rule][~harmful] == "affected")
        print(
            f"{rule}: harmful called safe {missed.sum()} ({missed.mean():.1%}), harmless called affected "
            f"{alarms.sum()} ({alarms.mean():.1%}), undetermined {(table[rule] == 'undetermined').mean():.1%}"
        )
    print(pd.crosstab(table["model"], [table["method"], table["verdict"]]).to_string())
    near = table["harm"].between(0.025, 0.1) & (table["verdict"] == "undetermined")
    print(f"Undetermined with regret within a factor of 2 of the tolerance: {near.sum()}")
    wrong = table[table["verdict"] == np.where(harmful, "safe", "affected")]
    print("Contradicted by the gold draws:", wrong.to_string() if len(wrong) else "none", sep="\n")


if __name__ == "__main__":
    main()
