"""The time of ``meanfield`` against NumPyro SVI and PyMC ADVI run to the same accuracy, or to their best.

    python -m benchmarks.fit_speed [--seconds 30] [model ...]

Every fit runs in a fresh process. The peers get better settings than their defaults, which stop far from the
optimum: Adam with a falling step, and the average of the latter half of the iterates. Each is checked every 250
steps, and is timed at the first check within 0.05 posterior sd in every mean and 5% in every sd of the mean-field
optimum (on the unconstrained scale), or else at its best check within ``--seconds`` of optimising.
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

import numpy as np

from benchmarks import peers, posteriors

MODELS = ("wells", "radon", "large")
LIMIT = 0.05
_CHUNK = 250
# A fitter yields once when it is compiled, then a mean and sds for each check.
Checks = Iterator[tuple[np.ndarray, np.ndarray] | None]


def _step_size(step: Any) -> Any:
    return 0.05 / (1 + step / 100) ** 0.5


def _averaged(advance: Callable[[], np.ndarray]) -> Checks:
    """Checks from a function that takes a chunk of steps and gives their mean locations and pre-softplus scales."""
    yield None
    history = []
    while True:
        history.append(advance())
        mean, raw_sd = np.mean(history[len(history) // 2 :], axis=0)
        yield mean, np.logaddexp(0, raw_sd)


def _numpyro(name: str) -> Checks:
    import jax
    from numpyro import infer, optim

    model = peers.numpyro_model(name)
    svi = infer.SVI(model, infer.autoguide.AutoDiagonalNormal(model), optim.Adam(_step_size), infer.Trace_ELBO())
    state = svi.init(jax.random.key(0))

    def step(state: Any, _: None) -> tuple[Any, Any]:
        raw = svi.optim.get_params(state.optim_state)
        return svi.update(state)[0], jax.numpy.stack([raw["auto_loc"], raw["auto_scale"]])

    chunk = jax.jit(lambda state: jax.lax.scan(step, state, length=_CHUNK)).lower(state).compile()

    def advance() -> np.ndarray:
        nonlocal state
        state, iterates = chunk(state)
        return np.asarray(iterates).mean(axis=0)

    return _averaged(advance)


def _pymc(name: str) -> Checks:
    import pymc as pm
    import pytensor

    size, steps = pytensor.shared(_step_size(0)), 0
    with peers.pymc_model(name):
        advi = pm.ADVI(random_seed=0)
        # Without the score as an output, the compiled step draws the same noise every time.
        step = advi.objective.step_function(obj_optimizer=pm.adam(learning_rate=size), score=True)

    def advance() -> np.ndarray:
        nonlocal steps
        total = np.zeros((2, advi.approx.ndim))
        for _ in range(_CHUNK):
            size.set_value(_step_size(steps := steps + 1))
            step()
            total += [parameter.get_value(borrow=True) for parameter in advi.approx.params]
        return total / _CHUNK

    return _averaged(advance)


def _vbdecide(name: str) -> Checks:
    import vbdecide as vb

    model = posteriors.load(name)
    yield None
    density = vb.fit(model, "meanfield", rng=0).density
    yield density.mean, density.sd


FITTERS: dict[str, tuple[Callable[[str], Checks], tuple[str, ...]]] = {
    "vbdecide": (_vbdecide, ("vbdecide.approximators.fit", "formulaic", "tqdm")),
    "NumPyro": (_numpyro, ("numpyro.infer",)),
    "PyMC": (_pymc, ("pymc",)),
}


def _work(fitter: str, name: str, seconds: float) -> None:
    """Run one fitter against the target on standard input, and print its best check."""
    target, (start, modules) = json.load(sys.stdin), FITTERS[fitter]
    for module in modules:
        import_module(module)
    imported, checks = time.time(), start(name)
    next(checks)
    compiled, best = time.time(), {"error": np.inf}
    for mean, sd in checks:
        now = time.time()
        error = np.abs([(mean - target["mean"]) / target["posterior_sd"], sd / target["sd"] - 1]).max()
        if error < best["error"]:
            times = {"process": now - target["launched"], "compile and fit": now - imported, "fit": now - compiled}
            best = {"error": float(error), **times}
        if error <= LIMIT or now - compiled > seconds:
            break
    print(json.dumps(best))


def _target(name: str) -> dict[str, list[float]]:
    import vbdecide as vb

    model = posteriors.load(name)
    optimum = vb.approximators.refine(vb.fit(model, "meanfield", rng=1), rng=2).density
    wide = vb.fit(model, "fullrank", rng=1).density
    return {"mean": optimum.mean.tolist(), "sd": optimum.sd.tolist(), "posterior_sd": wide.sd.tolist()}


def _run(fitter: str, name: str, seconds: float, target: dict[str, list[float]]) -> dict[str, float]:
    command = [sys.executable, "-m", "benchmarks.fit_speed", name, "--fitter", fitter, "--seconds", str(seconds)]
    done = subprocess.run(command, input=json.dumps(target | {"launched": time.time()}), capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{fitter} failed on {name}:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def main() -> None:
    """Print seconds for each fitter, and the ratio of the faster peer's to this library's."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--fitter", choices=FITTERS, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.fitter:
        return _work(arguments.fitter, arguments.models[0], arguments.seconds)
    clocks = ("process", "compile and fit", "fit")
    print("| Model | Fitter | Worst error | Whole process | Build, compile and fit | Fit alone |\n" + "|---" * 6 + "|")
    for name in arguments.models:
        target = _target(name)
        results = {fitter: _run(fitter, name, arguments.seconds, target) for fitter in FITTERS}
        for fitter, result in results.items():
            cells = " | ".join(f"{result[clock]:.3g} s" for clock in clocks)
            print(f"| {name} | {fitter} | {result['error']:.3f} | {cells} |")
        own = results.pop("vbdecide")
        ratios = (min(result[clock] for result in results.values()) / own[clock] for clock in clocks)
        print(f"| {name} | faster peer / vbdecide | | " + " | ".join(f"{r:.1f}" for r in ratios) + " |", flush=True)


if __name__ == "__main__":
    main()
