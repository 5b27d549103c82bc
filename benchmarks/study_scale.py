"""A 200-cell study serially, on two processes, on a local Dask cluster, and killed midway and resumed.

python -m benchmarks.study_scale
"""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd

import vbdecide as vb


def logistic(rows):
    def make(rng):
        data = pd.DataFrame({"u": rng.normal(2, 1, rows), "v": rng.normal(size=rows)})
        data["y"] = rng.binomial(1, 1 / (1 + np.exp(1 - 0.6 * data.u + 0.4 * data.v)))
        return vb.models.glm("y ~ u + v", data, family="bernoulli")

    return make


def run(**options):
    decisions = [vb.Decision(loss, "u") for loss in (vb.losses.Squared(), vb.losses.Quantile(0.95))]
    start = time.perf_counter()
    frame = vb.study({n: logistic(n) for n in (2000, 20_000)}, ["meanfield", "fullrank"], decisions, 25, **options)
    return frame, time.perf_counter() - start


def wait_for(folder: Path, cells: int) -> None:
    while len(list(folder.glob("[!.]*.json"))) < cells:
        time.sleep(0.05)


def on_cluster(folder: Path):
    from distributed import Client, LocalCluster

    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        victim = next(iter(client.run(os.getpid).values()))
        threading.Thread(target=lambda: (wait_for(folder, 80), os.kill(victim, signal.SIGKILL)), daemon=True).start()
        return run(client=client, store=folder)


def resumed(folder: Path):
    process = subprocess.Popen([sys.executable, "-m", __spec__.name, folder], start_new_session=True)
    wait_for(folder, 100)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    kept = {path: path.stat().st_mtime_ns for path in folder.glob("[!.]*.json")}
    result = run(n_jobs=2, store=folder)
    print(f"{len(kept)} cells survived the kill; {sum(p.stat().st_mtime_ns != t for p, t in kept.items())} were redone")
    return result


def main() -> None:
    serial, alone = run()
    print(f"serial: {len(serial)} cells, {serial.error.count()} errors, {alone:.1f} s")
    ways = {"two processes": lambda _: run(n_jobs=2), "Dask, a worker killed": on_cluster, "resumed": resumed}
    for name, way in ways.items():
        with tempfile.TemporaryDirectory() as folder:
            frame, seconds = way(Path(folder))
        same = frame.drop(columns="seconds").equals(serial.drop(columns="seconds"))
        print(f"{name}: {seconds:.1f} s, {alone / seconds:.2f} times faster, identical: {same}")


if __name__ == "__main__":
    run(n_jobs=2, store=sys.argv[1]) if len(sys.argv) > 1 else main()
