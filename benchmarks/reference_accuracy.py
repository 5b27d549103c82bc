"""Automatic references against known answers.

python -m benchmarks.reference_accuracy gold [seeds]     means and sds against the gold draws
python -m benchmarks.reference_accuracy traps [seeds]    verdicts on posteriors that mislead
python -m benchmarks.reference_accuracy rows [rows]      CPU time and peak memory of a verdict on large data
"""

import resource
import sys
import time
import warnings
from collections import Counter

import numpy as np

import vbdecide as vb
from benchmarks import posteriors
from benchmarks.verdict_accuracy import quantile_case, squared_case
from tests.references import traps
from vbdecide.core.sample import Sample
from vbdecide.references.reference import build_reference

TRAPS = {
    **{
        f"two modes, {weight:.0%} in the fit's, {dim}-d": lambda dim=dim, weight=weight: traps.two_modes(dim, weight)
        for dim in (1, 10)
        for weight in (0.5, 0.9)
    },
    "funnel, 2-d": lambda: traps.funnel(2),
    "funnel, 10-d": lambda: traps.funnel(10),
    "centred eight schools": traps.centred_eight_schools,
    "banana, 2-d": lambda: traps.banana(2),
    "banana, 3-d": lambda: traps.banana(3),
    "Student t3, 1-d": lambda: traps.heavy_tail(1),
    "Student t3, 5-d": lambda: traps.heavy_tail(5),
}


def gold(seeds: int = 5) -> None:
    print(f"{'model':15}{'method':12}{'worst mean error, sds':>22}{'worst sd error':>16}{'failed':>8}")
    for name in posteriors.GOLD:
        model, truth = posteriors.load(name), posteriors.gold(name)
        references = [vb.reference(model, rng=seed) for seed in range(seeds)]
        samples = [Sample.of(reference.draws.matrix(truth), reference.draws) for reference in references]
        mean, sd = truth.matrix().mean(axis=0), truth.matrix().std(axis=0)
        print(
            f"{name:15}{'/'.join(sorted({reference.method for reference in references})):12}"
            f"{max(np.abs((sample.mean - mean) / sd).max() for sample in samples):22.3f}"
            f"{max(np.abs(sample.sd / sd - 1).max() for sample in samples):16.1%}"
            f"{sum(bool(reference.diagnostics.failures) for reference in references):8}"
        )


def trap_verdicts(seeds: int = 10) -> None:
    """Mean-field and full-rank fits in turn; their decisions, on two coordinates, share one first reference."""
    for name, make in TRAPS.items():
        trap, tally, methods = make(), Counter[str](), set()
        truth = trap.gold()["x"]
        for seed in range(seeds):
            fit = vb.fit(trap.model, ("meanfield", "fullrank")[seed % 2], rng=seed)
            reference = build_reference(trap.model, rng=seed, effective_size=1000, start=fit)
            for i, values in enumerate(truth.T[:2]):
                quantiles = [quantile_case(level, f"x[{i}]", values) for level in (0.01, 0.05, 0.5, 0.95)]
                for case in [*quantiles, squared_case(f"x[{i}]", values)]:
                    report = vb.evaluate(fit, case.decision, reference, rng=seed)
                    harmful = case.harm(report.action) > 0.05
                    tally[f"{'harmful' if harmful else 'harmless'}: {report.verdict}"] += 1
                    methods.add(report.reference["method"])
        print(f"{name:36}{'/'.join(sorted(methods)):16}{dict(sorted(tally.items()))}", flush=True)


def rows(count: int = 1_000_000) -> None:
    model = posteriors.load("large", count)
    began = time.process_time()
    report = vb.evaluate(vb.fit(model, rng=0), vb.Decision(vb.losses.Quantile(0.95), of="x5"), rng=0)
    # Linux counts in kilobytes and macOS in bytes.
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    seconds, method = time.process_time() - began, report.reference["method"]
    print(f"{count:,} rows: {report.verdict} by {method}, {seconds:.1f} CPU seconds, peak {peak / 1e9:.2f} GB")


if __name__ == "__main__":
    warnings.simplefilter("ignore", vb.ConvergenceWarning)
    parts = {"gold": gold, "traps": trap_verdicts, "rows": rows}
    if len(sys.argv) < 2 or sys.argv[1] not in parts:
        sys.exit(__doc__)
    parts[sys.argv[1]](*map(int, sys.argv[2:]))
