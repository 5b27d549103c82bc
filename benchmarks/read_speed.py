"""Time a verdict on a 500 MB Stan file against pandas.read_csv, and on a small one against importing POT.

Run as ``python -m benchmarks.read_speed``. Every figure is for a whole process.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.timing import JUDGE, measure

FIXTURES = Path(__file__).parents[1] / "tests" / "interop" / "fixtures"
_POOL = 1_000_000


def write_stan_file(path: Path, columns: int, rows: int, rng: np.random.Generator) -> None:
    """A sampler's output with one long vector. Each row is a random stretch of one pool of formatted numbers."""
    cells = [f"{value:.8g}," for value in rng.normal(size=_POOL + columns)]
    starts, pool = np.cumsum([0, *map(len, cells)]), "".join(cells)
    names = ",".join(f"theta.{i + 1}" for i in range(columns))
    with path.open("w") as file:
        file.write(f"# stan_version_major = 2\n# method = sample\n#   num_samples = {rows}\n")
        file.write(f"lp__,accept_stat__,treedepth__,divergent__,{names}\n")
        for first in rng.choice(_POOL, rows, replace=rows > _POOL):
            file.write(f"-7.5,0.9,3,0,{pool[starts[first] : starts[first + columns] - 1]}\n")


def compare(title: str, fit: Path, reference: Path, of: str, baseline: str, repeats: int) -> None:
    """Print the best of ``repeats`` runs of a verdict and of the baseline."""
    command = JUDGE, "evaluate", fit, "--reference", reference, "--loss", "quantile:level=0.95", "--of", of
    ours, theirs = np.min([(measure(*command), measure(baseline)) for _ in range(repeats)], axis=0)
    print(title)
    for name, (wall, cpu, peak) in ("vbdecide", ours), ("baseline", theirs):
        print(f"  {name}  {wall:6.2f} s wall  {cpu:6.2f} s CPU  {peak:6.0f} MB")
    print(f"  ratio     {ours[0] / theirs[0]:6.2f}   wall  {ours[1] / theirs[1]:6.2f}   CPU")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=float, default=500)
    parser.add_argument("--columns", type=int, default=5000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    small = FIXTURES / "meanfield.csv", FIXTURES / "sample_1.csv"
    # The baseline is not to be slowed by JAX, which POT imports if it is installed.
    plain = "import os; os.environ['POT_BACKEND_DISABLE_JAX'] = '1'; import ot"
    compare("Small file against import ot (target: 1.5)", *small, "theta[1]", plain, options.repeats)
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        fit, large = Path(folder, "fit.csv"), Path(folder, "large.csv")
        write_stan_file(fit, options.columns, 1000, rng)
        write_stan_file(large, options.columns, int(options.megabytes * 1e6 / (11.2 * options.columns + 13)), rng)
        title = f"{large.stat().st_size / 1e6:.0f} MB file against pandas.read_csv (targets: 1.0, and 1,000 MB)"
        baseline = f"import pandas; pandas.read_csv({str(large)!r}, comment='#')"
        compare(title, fit, large, f"theta[2] - theta[{options.columns}]", baseline, options.repeats)


if __name__ == "__main__":
    main()
