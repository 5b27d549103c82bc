"""Twelve posteriors from posteriordb (stan-dev/posteriordb) and a large logistic regression, as models.

The data and gold draws are read from ``../shared/posteriordb``. Nothing is rescaled. Run as a module,
it prints the time of one gradient of each model.
"""

import json
import time
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from scipy import special

from benchmarks.posterior_models import BUILDERS, Data
from vbdecide.core.draws import Draws, Source
from vbdecide.core.errors import unknown
from vbdecide.models.model import Model

FOLDER = Path(__file__).resolve().parents[2] / "shared" / "posteriordb"
_FOLDERS = {
    "eight_schools": "eight_schools-eight_schools_noncentered",
    "kidiq": "kidiq-kidscore_momiq",
    "mesquite": "mesquite-logmesquite",
    "nes": "nes2000-nes",
    "sblrc": "sblrc-blr",
    "kilpisjarvi": "kilpisjarvi_mod-kilpisjarvi",
    "diamonds": "diamonds-diamonds",
    "gauss_mix": "low_dim_gauss_mix-low_dim_gauss_mix",
    "arma": "arma-arma11",
    "gp": "gp_pois_regr-gp_regr",
    "wells": "wells_data",
    "radon": "radon_mn",
}
NAMES = (*_FOLDERS, "large")
GOLD = NAMES[:10]


def _read(name: str, file: str) -> Any:
    with zipfile.ZipFile(FOLDER / _FOLDERS[name] / f"{file}.json.zip") as archive:
        return json.loads(archive.read(archive.namelist()[0]))


def data(name: str, rows: int = 50_000) -> Data:
    """A model's data under posteriordb's names; for ``large``, ``X`` (25 columns, the first all ones) and ``y``."""
    if name not in NAMES:
        raise unknown("posterior", name, NAMES)
    if name != "large":
        return {
            key: np.array(value) if isinstance(value, list) else value for key, value in _read(name, "data").items()
        }
    rng = np.random.default_rng(0)
    beta = rng.normal(0, 0.3, 25)
    columns = rng.standard_normal((25, rows))
    for j in range(2, 25):
        columns[j] = 0.7 * columns[j - 1] + np.sqrt(1 - 0.7**2) * columns[j]
    columns[0] = 1
    return {"X": columns.T, "y": (rng.random(rows) < special.expit(beta @ columns)).astype(float)}


def gold(name: str) -> Draws:
    """The gold draws, 10 chains of 1,000, with the model's names and shapes."""
    if name not in GOLD:
        raise unknown("posterior with gold draws", name, GOLD)
    chains = _read(name, "draws")
    elements: dict[str, list[str]] = {}
    for key in chains[0]:
        elements.setdefault(key.partition("[")[0], []).append(key)
    variables = {}
    for variable, keys in elements.items():
        matrix = np.column_stack([np.concatenate([chain[key] for chain in chains]) for key in keys])
        variables[variable] = matrix[:, 0] if keys == [variable] else matrix
    return Draws(variables, chains=len(chains), source=Source(name=f"posteriordb {name}", method="nuts"))


def load(name: str, rows: int = 50_000) -> Model:
    """A model by name; ``rows`` is the size of ``large``."""
    values = data(name, rows)
    return BUILDERS[name](values)


def main() -> None:
    """Print the CPU microseconds of a gradient taken alone, and of a density in a batch."""
    print(f"{'model':14}{'dim':>5}{'gradient':>10}{'batched density':>17}")
    for name in NAMES:
        model = load(name)
        z = model.initial_point() + np.random.default_rng(0).normal(0, 0.01, (512, model.dim))
        model.logp_and_grad(z[:1])
        start = time.process_time()
        for row in z:
            model.logp_and_grad(row[None])
        middle = time.process_time()
        model.logp(z)
        single, batched = (1e6 * seconds / len(z) for seconds in (middle - start, time.process_time() - middle))
        print(f"{name:14}{model.dim:5}{single:10.1f}{batched:17.1f}")


if __name__ == "__main__":
    main()
