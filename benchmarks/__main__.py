"""Every benchmark of time and memory, each in a process of its own: ``python -m benchmarks``.

The first needs BridgeStan and the posteriors that ``benchmarks.cost_models`` reads.
"""

import subprocess
import sys

NAMES = (
    "verdict_cost",
    "large_hierarchy",
    "check_speed",
    "unit_speed",
    "budget_speed",
    "features",
    "read_speed",
    "limits",
)

failed = []
for name in NAMES:
    print(f"\n## {name}", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=False).returncode:
        failed.append(name)
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
