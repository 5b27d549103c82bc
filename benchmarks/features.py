"""Time and memory of every feature on a small input, a usual one and one ten times larger.

    python -m benchmarks.features [word ...]

Words choose the jobs whose group or name holds one. A time is the least of up to three calls after imports.
Memory is the peak that one more call allocates, as tracemalloc sees it.
"""

import contextlib
import sys
import tempfile

from benchmarks.jobs import JOBS, Job
from benchmarks.timing import megabytes, seconds

MOST_TIME, MOST_MEMORY = 13, 10


def row(job: Job) -> str:
    small = job.prepare(job.usual // 10)
    small()
    times, peaks = [seconds(small)], []
    for size in job.usual, 10 * job.usual:
        call = job.prepare(size)
        times.append(seconds(call))
        peaks.append(megabytes(call))
    slower, larger = times[2] / times[1], peaks[1] / peaks[0]
    missed = " MISSED" if slower > MOST_TIME or round(larger, 1) > MOST_MEMORY else ""
    cells = [job.group, job.name, f"{job.usual:,} {job.grows}", *(f"{t:.3f}" for t in times)]
    return f"| {' | '.join(cells)} | {slower:.1f} | {peaks[1]:.0f} | {larger:.1f} |{missed}"


def main(*words: str) -> None:
    print("| group | feature | usual | small, s | usual, s | large, s | time ratio | large, MB | memory ratio |")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for job in JOBS:
            if not words or any(word in f"{job.group} {job.name}" for word in words):
                print(row(job), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
