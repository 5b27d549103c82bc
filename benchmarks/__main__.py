"""Every benchmark of time and memory, each in a process of its own: ``python -m benchmarks``."""

import subprocess
import sys

for name in ("features", "limits", "read_speed", "study_scale", "fit_speed", "verdict_speed"):
    print(f"\n## {name}", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
