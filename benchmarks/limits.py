"""Start-up time, the largest inputs' memory, and a full report against exact transport.

python -m benchmarks.limits
"""

import numpy as np

import vbdecide as vb
from benchmarks.jobs import QUANTILE, draws
from benchmarks.timing import JUDGE, measure, seconds

_SET_UP = "import numpy as np, vbdecide as vb; from benchmarks.jobs import *; "
LARGEST = {
    "1,000,000 draws": "judging(L.Quantile(0.95))(1_000_000)()",
    "10,000 actions on 10,000 draws": "judging(L.Quantile(0.9), actions=np.linspace(4, 12, 10_000).tolist())(10_000)()",
    "5,000 parameters, from draws": "with_width(L.Quantile(0.95), 'sum(theta)')(5000)()",
    "5,000 parameters, from a model": (
        "y = np.random.default_rng(0).normal(0, 2, 4998); model = vb.models.normal_hierarchy(y, np.ones(4998)); "
        "vb.evaluate(vb.fit(model, rng=0), QUANTILE, rng=0)"
    ),
}


def start_up() -> None:
    commands = {"import numpy": ["import numpy"], "import vbdecide": ["import vbdecide"], "--help": [JUDGE, "--help"]}
    times = {name: min(measure(*command)[0] for _ in range(7)) for name, command in commands.items()}
    for name, wall in times.items():
        print(f"{name}: {wall:.3f} s, {wall / times['import numpy']:.2f} times numpy's import (target: 3)")


def against_transport() -> None:
    import ot

    fit, reference = draws(4000, 50)

    def transport() -> None:
        _, log = ot.emd2([], [], ot.dist(fit["theta"], reference["theta"]), numItermax=10**9, log=True)
        assert log["warning"] is None

    def report() -> None:
        vb.evaluate(fit.replace(), QUANTILE, reference.replace(), rng=0)

    report()
    ours, theirs = seconds(report), seconds(transport)
    print(f"4,000 draws of 50: report {ours:.2f} s, ot.emd2 {theirs:.2f} s, ratio {ours / theirs:.3f} (target: 0.1)")


def main() -> None:
    start_up()
    # These come first, as a child's peak memory starts from its parent's.
    for name, code in LARGEST.items():
        wall, _, peak = np.round(measure(_SET_UP + code), 1)
        print(f"{name}: {wall} s, {peak:,.0f} MB (target: 2,000)", flush=True)
    against_transport()


if __name__ == "__main__":
    main()
