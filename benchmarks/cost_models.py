"""Fourteen posteriors that people really fit, each as a vbdecide model and as a nutpie model.

Seven are posteriordb's Stan programs, and need BridgeStan. Four are jobs in PyMC, Bambi and NumPyro. All of these
are read from ``../shared``. Compiled libraries and long runs are kept in ``benchmarks/.cache``.

python -m benchmarks.cost_models [names]    makes the long NUTS runs that serve as the truth
"""

import json
import runpy
import shutil
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import vbdecide as vb
from benchmarks import plain_models, posteriors

SHARED = posteriors.FOLDER.parent
CACHE = Path(__file__).parent / ".cache"


@dataclass(frozen=True)
class Posterior:
    """A model for vbdecide, and a function that compiles it for nutpie, natively where that can be done."""

    model: Any
    for_nutpie: Callable[[], Any]
    for_long_run: Callable[[], Any] | None = None


def _stan(program: str) -> Posterior:
    import bridgestan

    source, library = SHARED / "stan" / "posteriors" / f"{program}.stan", CACHE / f"{program}_model.so"
    if not library.exists():
        CACHE.mkdir(exist_ok=True)
        bridgestan.compile_model(shutil.copyfile(source, CACHE / source.name), make_args=["STAN_THREADS=true"])
    data = source.with_suffix(".json")

    def for_nutpie() -> Any:
        from nutpie import _lib
        from nutpie.compile_stan import CompiledStanModel

        # nutpie's own compile_stan_model would build the same library again.
        loaded = _lib.StanLibrary(library)
        compiled = CompiledStanModel(code="", library=loaded, dims={}, _coords={}, model=None, data=None)
        return compiled.with_data(**json.loads(data.read_text()))

    return Posterior(vb.interop.from_bridgestan(library, data), for_nutpie)


def _job(name: str) -> dict[str, Any]:
    return runpy.run_path(str(SHARED / "jobs" / f"{name}_model.py"))


def _pymc(model: Any) -> Posterior:
    import nutpie

    return Posterior(vb.interop.as_model(model), partial(nutpie.compile_pymc_model, model))


def _churn() -> Posterior:
    model = _job("bambi")["m"]
    model.build()
    converted = vb.interop.as_model(model)
    # Bambi's variables are not those of its PyMC model, so the long run goes through the converted density.
    return Posterior(converted, _pymc(model.backend.model).for_nutpie, _by_callback(converted).for_nutpie)


def _stock() -> Posterior:
    job = _job("sku")
    return _by_callback(vb.interop.from_numpyro(job["model"], job["promo"], job["y"]))


def _by_callback(model: Any) -> Posterior:
    def density(z: np.ndarray) -> tuple[float, np.ndarray]:
        logp, grad = model.logp_and_grad(z[None])
        return float(logp[0]), np.ascontiguousarray(grad[0], dtype=float)

    def for_nutpie() -> Any:
        from nutpie.compiled_pyfunc import from_pyfunc

        density(model.initial_point())
        layout = [np.dtype(float)], [(model.dim,)], ["unconstrained"]
        return from_pyfunc(model.dim, lambda: density, lambda *_: lambda z: {"unconstrained": np.array(z)}, *layout)

    return Posterior(model, for_nutpie)


#: For each posterior, how to load it and the element that the timed decisions are about.
CASES: dict[str, tuple[Callable[[], Posterior], str]] = {
    "garch11": (partial(_stan, "garch11"), "alpha1"),
    "gp_pois_regr": (partial(_stan, "gp_pois_regr"), "alpha"),
    "seeds": (partial(_stan, "seeds_model"), "alpha1"),
    "prophet": (partial(_stan, "prophet"), "k"),
    "accel_gp": (partial(_stan, "accel_gp"), "Intercept"),
    "radon_stan": (partial(_stan, "radon_hierarchical_intercept_noncentered"), "sigma_alpha"),
    "irt_2pl": (partial(_stan, "irt_2pl"), "sigma_theta"),
    "marketing": (lambda: _pymc(_job("mmm")["model"]), "beta[0]"),
    "churn": (_churn, "tenure"),
    "stock": (_stock, "sb"),
    "groups_1000": (lambda: _by_callback(vb.interop.from_numpyro(_job("large_hierarchy")["model"])), "s"),
    "wells": (lambda: _by_callback(posteriors.load("wells")), "arsenic"),
    "radon": (lambda: _by_callback(posteriors.load("radon")), "sd_county"),
    "large": (lambda: _by_callback(posteriors.load("large")), "x5"),
}
#: Further models, for vbdecide and nutpie alike through a Python gradient.
PLAIN: dict[str, tuple[Callable[[], Posterior], str]] = {
    "groups_300": (lambda: _by_callback(plain_models.logistic_groups()), "s"),
    "crossed": (lambda: _by_callback(plain_models.crossed_counts()), "sd_b"),
    "local_level": (lambda: _by_callback(plain_models.local_level()), "tau"),
    "spline": (lambda: _by_callback(plain_models.spline()), "w[10]"),
    "volatility": (lambda: _by_callback(plain_models.volatility()), "phi"),
}
ALL = CASES | PLAIN


def load(name: str) -> Posterior:
    """A posterior by name."""
    return ALL[name][0]()


@dataclass(frozen=True)
class NutsRun:
    """What a run of nutpie cost, warm-up counted, and what it drew."""

    calls: int
    seconds: float
    divergences: int
    values: dict[str, np.ndarray]


def run_nutpie(compiled: Any, seed: int = 0, **settings: Any) -> NutsRun:
    """Four chains, by default with nutpie's own settings. The seconds are CPU, after compiling."""
    import nutpie

    began = time.process_time()
    trace = nutpie.sample(compiled, chains=4, cores=1, seed=seed, progress_bar=False, **{"draws": 1000} | settings)
    seconds = time.process_time() - began
    calls = sum(int(trace[group]["n_steps"].sum()) for group in ("sample_stats", "warmup_sample_stats"))
    values = {name: np.concatenate(array.values) for name, array in trace["posterior"].data_vars.items()}
    return NutsRun(calls, seconds, int(trace["sample_stats"]["diverging"].sum()), values)


# Gradients are dear in these, so their long runs are shorter.
_LONG_DRAWS = {"prophet": 2500, "accel_gp": 2500, "stock": 2500, "groups_1000": 2500, "large": 2500}
_CORRELATED = {"prophet", "large", "marketing"}


def long_run(name: str, posterior: Posterior) -> vb.Draws:
    """The parameters' draws from four long chains of NUTS with small steps."""
    path = CACHE / f"{name}.npz"
    if not path.exists():
        run = run_nutpie(
            (posterior.for_long_run or posterior.for_nutpie)(),
            seed=99,
            draws=_LONG_DRAWS.get(name, 10_000),
            target_accept=0.8 if name in ("groups_1000", "large") else 0.9,
            low_rank_modified_mass_matrix=name in _CORRELATED,
        )
        print(f"{name}: {run.calls:,} calls, {run.seconds:.0f} s, {run.divergences} divergences", flush=True)
        CACHE.mkdir(exist_ok=True)
        model, values = posterior.model, run.values
        values = model.constrain(values["unconstrained"]) if "unconstrained" in values else values
        np.savez(path, **{name: values[name] for name in model.parameter_names})
    with np.load(path) as saved:
        return vb.Draws(dict(saved), chains=4, index_base=posterior.model.index_base)


if __name__ == "__main__":
    for case in sys.argv[1:] or CASES:
        long_run(case, load(case))
