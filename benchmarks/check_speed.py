"""The CPU time of vb.check on many parameters, beside ArviZ's summary of the same draws.

python -m benchmarks.check_speed [parameters]
"""

import sys
import time

import arviz
import numpy as np
from scipy import signal

import vbdecide as vb

CHAINS, LENGTH = 4, 1000


def cpu_seconds(call):
    start = time.process_time()
    result = call()
    return time.process_time() - start, result


def timed(count, rng):
    """The two times and the check, on chains with autocorrelation 0.3 and a fit that errs in a third of the sds."""
    means, noise = rng.normal(0, 2, count), rng.normal(size=(CHAINS, LENGTH, count))
    chains = means + signal.lfilter([np.sqrt(1 - 0.3**2)], [1, -0.3], noise, axis=1)
    fit = {"x": means + rng.choice([1, 1, 0.5], count) * rng.normal(size=(CHAINS * LENGTH, count))}
    peer, _ = cpu_seconds(lambda: arviz.summary(arviz.convert_to_dataset({"x": chains})))
    reference = vb.Draws({"x": chains.reshape(-1, count)}, chains=CHAINS)
    return peer, *cpu_seconds(lambda: vb.check(fit, reference, rng=0))


def main(count=1000):
    rng = np.random.default_rng(0)
    # The first call pays for imports.
    timed(3, rng)
    peer, own, result = timed(count, rng)
    print(*result.sentences(), sep="\n")
    print(f"vb.check {own:.1f} s, arviz.summary {peer:.1f} s: {own / peer:.2f} times as long.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
