"""How near default fits land to their own family's optimum, on the twelve posteriordb models.

    python -m benchmarks.fit_accuracy [--seeds 10] [model ...]

The optimum is ``refine`` of a fit with a seed of its own. Errors are taken on the parameters as the model names
them, from draws that share their noise: the worst mean in posterior sds, and the worst sd as a share. Posterior
sds come from the gold draws; wells and radon have none, and use the full-rank optimum's.
"""

import argparse
from typing import Any

import numpy as np

import vbdecide as vb
from benchmarks import posteriors
from vbdecide.approximators import refine
from vbdecide.core.types import Array

MEAN_LIMIT = SD_LIMIT = 0.05
FAMILIES = ("meanfield", "fullrank")


def moments(approximation: Any, names: list[str]) -> tuple[Array, Array]:
    """Means and sds of the named variables, on the same noise for every approximation."""
    values = approximation.sample(2**14, 0, stratified=True).matrix(names)
    return values.mean(axis=0), values.std(axis=0)


def errors(fit: tuple[Array, Array], optimum: tuple[Array, Array], posterior_sd: Array) -> tuple[float, float]:
    """The worst error in a mean, in posterior sds, and the worst relative error in an sd."""
    return float(np.abs((fit[0] - optimum[0]) / posterior_sd).max()), float(np.abs(fit[1] / optimum[1] - 1).max())


def worst_errors(name: str, seeds: int) -> dict[str, tuple[float, float, int]]:
    """For each family, the worst errors over the seeds and the number of fits that converged."""
    model = posteriors.load(name)
    gold = posteriors.gold(name) if name in posteriors.GOLD else None
    names = list(gold or model.parameter_names)
    optima = {family: moments(refine(vb.fit(model, family, rng=10**6), rng=1), names) for family in FAMILIES}
    posterior_sd = optima["fullrank"][1] if gold is None else gold.matrix(names).std(axis=0)
    result = {}
    for family in FAMILIES:
        fits = [vb.fit(model, family, rng=seed) for seed in range(seeds)]
        mean, sd = np.max([errors(moments(q, names), optima[family], posterior_sd) for q in fits], axis=0)
        result[family] = mean, sd, sum(q.convergence.converged for q in fits)
    return result


def main() -> None:
    """Print the table, and exit with 1 if any fit is outside the limits."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=posteriors.NAMES[:12])
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args()
    print("| Model | Mean-field mean | Mean-field sd | Full-rank mean | Full-rank sd |\n|---|---|---|---|---|")
    missed = []
    for name in arguments.models:
        rows = worst_errors(name, arguments.seeds).values()
        print(f"| {name} | " + " | ".join(f"{mean:.3f} | {sd:.1%}" for mean, sd, _ in rows) + " |", flush=True)
        if any(mean > MEAN_LIMIT or sd > SD_LIMIT or converged < arguments.seeds for mean, sd, converged in rows):
            missed.append(name)
    if missed:
        raise SystemExit(f"Outside the limits or not converged: {', '.join(missed)}")


if __name__ == "__main__":
    main()
