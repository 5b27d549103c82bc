"""Fit and judge a logistic regression with 20 rows to a group, for two numbers of groups, each in its own process.

python -m benchmarks.large_hierarchy [groups ...]
"""

import resource
import sys
import time

import vbdecide as vb
from benchmarks import plain_models, timing


def judge(groups: int) -> None:
    """Print the cost of a fit and of a verdict on the 95% limit of the groups' sd, after imports."""
    limit = vb.Decision(vb.losses.Quantile(0.95), of="s")
    vb.evaluate(vb.fit(plain_models.logistic_groups(10), rng=0), limit, rng=0)
    model, began = plain_models.logistic_groups(groups), time.process_time()
    fit = vb.fit(model, rng=0)
    fitted = time.process_time()
    report = vb.evaluate(fit, limit, rng=0)
    # Linux counts in kilobytes and macOS in bytes.
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(
        f"{groups:,} groups: {report.verdict} in {report.reference['density_calls']:,} calls; CPU seconds "
        f"{fitted - began:.1f} to fit and {time.process_time() - fitted:.1f} to judge; peak {peak / 1e9:.2f} GB",
        file=sys.stderr,
    )


if __name__ == "__main__":
    for count in sys.argv[1:] or (1000, 10_000):
        timing.measure(f"from benchmarks.large_hierarchy import judge; judge({int(count)})")
