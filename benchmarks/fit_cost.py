"""What a default mean-field fit costs, and how near it lands to its family's optimum, on fourteen posteriors.

    python -m benchmarks.fit_cost [--seeds 3] [--peer] [model ...]

Every point at which the density or its gradient is computed counts as a call. The optimum is a fit with a seed of
its own, continued to a third of the tolerance. Errors are the worst over seeds and unconstrained coordinates:
means in the posterior sds of the long runs of ``benchmarks.cost_models``, and sds as a share. ``--peer`` also runs
default nutpie, which takes about ten minutes, and demands a fifth of its calls.
"""

import argparse
import time

import numpy as np

import vbdecide as vb
from benchmarks import cost_models
from vbdecide.approximators import Variational
from vbdecide.models.base import BaseModel
from vbdecide.models.counting import counting

ERROR_LIMIT = 0.05
LEAST_SAVING = 5


def measure(model: BaseModel, posterior_sd: np.ndarray, seeds: int) -> np.ndarray:
    """For each seed: calls, CPU seconds, the errors in mean and sd, and whether the fit converged."""
    start = vb.fit(model, rng=10**6)
    optimum = vb.fit(model, Variational(start=start, tolerance=0.008), rng=1).density
    centre, sd = optimum.centre_and_width()
    rows = []
    for seed in range(seeds):
        began = time.process_time()
        with counting() as tally:
            fit = vb.fit(model, rng=seed)
        seconds, (mean, width) = time.process_time() - began, fit.density.centre_and_width()
        errors = np.abs((mean - centre) / posterior_sd).max(), np.abs(width / sd - 1).max()
        rows.append([tally.calls, seconds, *errors, fit.convergence.converged])
    return np.array(rows)


def main() -> None:
    """Print the table, and exit with 1 if any fit is outside the limits."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=list(cost_models.CASES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--peer", action="store_true")
    arguments = parser.parse_args()
    print("| Model | Dimensions | Median calls | Most calls | Seconds | Mean | Sd | nutpie calls | nutpie seconds |")
    print("|---" * 9 + "|")
    missed = []
    for name in arguments.models:
        posterior = cost_models.load(name)
        posterior_sd = posterior.model.unconstrain(cost_models.long_run(name, posterior)).std(axis=0)
        calls, seconds, mean, sd, converged = measure(posterior.model, posterior_sd, arguments.seeds).T
        peer = cost_models.run_nutpie(posterior.for_nutpie()) if arguments.peer else None
        print(
            f"| {name} | {posterior.model.dim} | {np.median(calls):,.0f} | {calls.max():,.0f} | {seconds.mean():.2f} "
            f"| {mean.max():.3f} | {sd.max():.1%} | " + (f"{peer.calls:,} | {peer.seconds:.1f} |" if peer else "| |"),
            flush=True,
        )
        too_dear = peer is not None and LEAST_SAVING * calls.max() > peer.calls
        if too_dear or max(mean.max(), sd.max()) > ERROR_LIMIT or not converged.all():
            missed.append(name)
    if missed:
        raise SystemExit(f"Outside the limits or not converged: {', '.join(missed)}")


if __name__ == "__main__":
    main()
