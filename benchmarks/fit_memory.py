"""The peak memory and CPU time of one ``meanfield`` fit with many parameters, on Linux.

python -m benchmarks.fit_memory groups|logistic|chain <parameters>
"""

import argparse
import resource
import time

import numpy as np

import vbdecide as vb


def groups(dim: int, rng: np.random.Generator) -> vb.Model:
    """A Poisson regression with five rows for each varying intercept."""
    group = np.repeat(np.arange(dim - 3), 5)
    x = rng.normal(size=len(group))
    y = rng.poisson(np.exp(0.5 + 0.3 * x + rng.normal(0, 0.6, dim - 3)[group]))
    return vb.models.glm("y ~ x + (1 | g)", {"y": y, "x": x, "g": group}, "poisson")


def logistic(dim: int, rng: np.random.Generator) -> vb.Model:
    """A logistic regression with five correlated predictors and twenty rows for each varying intercept."""
    group = rng.integers(dim - 7, size=20 * dim)
    x = (rng.normal(size=(5, len(group))) + rng.normal(size=len(group))) / np.sqrt(2)
    y = rng.logistic(size=len(group)) < rng.normal(0, 0.4, 5) @ x + rng.normal(-0.5, 0.7, dim - 7)[group]
    data = dict(zip("abcde", x, strict=True)) | {"y": y.astype(int), "g": group}
    return vb.models.glm("y ~ a + b + c + d + e + (1 | g)", data, "bernoulli")


def chain(dim: int, rng: np.random.Generator) -> vb.Model:
    """A badly scaled Gaussian in which each coordinate is tied to its neighbours."""
    unit, centre = np.exp(rng.normal(0, 2, dim)), rng.normal(0, 3, dim)

    def log_density(p: dict[str, np.ndarray]) -> np.ndarray:
        u = p["x"] / unit - centre
        return -np.sum(u**2, axis=1) / 2 - 2 * np.sum(np.diff(u) ** 2, axis=1)

    def grad(p: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        u = p["x"] / unit - centre
        return {"x": (4 * np.diff(np.diff(u), prepend=0, append=0) - u) / unit}

    return vb.Model(log_density, {"x": vb.real(dim)}, grad=grad, vectorized=True)


def main() -> None:
    """Print one row of the table."""
    models = {"groups": groups, "logistic": logistic, "chain": chain}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", choices=models)
    parser.add_argument("parameters", type=int)
    arguments = parser.parse_args()
    model, start = models[arguments.model](arguments.parameters, np.random.default_rng(0)), time.process_time()
    converged = "yes" if vb.fit(model, rng=0).convergence.converged else "no"
    seconds, megabytes = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"| {arguments.model} | {model.dim:,} | {megabytes:.0f} MB | {seconds:.1f} s | {converged} |")


if __name__ == "__main__":
    main()
