"""The packaged suite with one method from outside the package: its time, and each method's verdicts.

python -m benchmarks.study_suite [N_JOBS]
"""

import sys
import time

from scipy import stats

import vbdecide as vb


def heavier(model, rng):
    normal = vb.fit(model, "fullrank", rng=rng).density
    t = stats.multivariate_t(normal.mean, normal.cov, df=7)
    return vb.approximators.unconstrained_fit(model, t.rvs, t.logpdf)


def main(n_jobs: int = 1) -> None:
    wall, cpu = time.perf_counter(), time.process_time()
    frame = vb.benchmark(heavier, n_jobs=n_jobs)
    print(f"{len(frame)} cells in {time.perf_counter() - wall:.0f} s; {time.process_time() - cpu:.0f} s of CPU here")
    print(frame.fillna({"verdict": "failed"}).groupby("approximator").verdict.value_counts().unstack(fill_value=0))
    print(vb.plots.study_table(frame, by="dataset"))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
