"""Other libraries' fits of eight schools, wells, radon and the large regression, for every benchmark.

    python -m benchmarks.peers <peer> <model> [--seed 0] [--rows 50000]

Each peer gives named draws, and the command prints their means and sds as JSON. The models have the priors and
the parameterisation of ``benchmarks.posteriors``; ``raw`` holds the standardised group effects. Libraries are
imported by the peer that needs them, so a fresh process pays for no others.
"""

import argparse
import json
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from benchmarks.posteriors import data

MODELS = ("eight_schools", "wells", "radon", "large")
CHAINS, DRAWS = 4, 1000
ROWS = 50_000
Named = dict[str, np.ndarray]


def arrays(name: str, rows: int = ROWS) -> Named:
    """A model's data: ``y``, with ``se``, a design ``X`` or zero-based ``group`` as it needs."""
    if name == "eight_schools":
        return {"y": np.array([28.0, 8, -3, 7, -1, 1, 18, 12]), "se": np.array([15.0, 10, 16, 11, 9, 11, 10, 18])}
    d = data(name, rows)
    if name == "wells":
        dist = d["dist"] / 100
        columns = [np.ones(len(dist)), dist, d["arsenic"], d["educ"] / 4, dist * d["arsenic"]]
        return {"X": np.column_stack(columns), "y": d["switched"].astype(float)}
    if name == "radon":
        design = np.column_stack([np.ones(d["N"]), d["floor_measure"]])
        return {"X": design, "y": d["log_radon"], "group": d["county_idx"] - 1}
    return d


def numpyro_model(name: str, rows: int = ROWS) -> Callable[[], None]:
    """The model for NumPyro, in its default single precision."""
    import jax.numpy as jnp
    import numpyro.distributions as dist
    from numpyro import sample

    d = {key: jnp.asarray(value) for key, value in arrays(name, rows).items()}
    groups = int(d["group"].max()) + 1 if "group" in d else len(d["y"])

    def eight_schools() -> None:
        mu, tau = sample("mu", dist.Normal(0, 5)), sample("tau", dist.HalfCauchy(5))
        raw = sample("raw", dist.Normal().expand([groups]).to_event())
        sample("y", dist.Normal(mu + tau * raw, d["se"]).to_event(), obs=d["y"])

    def radon() -> None:
        beta = sample("beta", dist.Normal(0, 10).expand([2]).to_event())
        sigma, spread = sample("sigma", dist.HalfNormal(1)), sample("sd_county", dist.HalfNormal(1))
        raw = sample("raw", dist.Normal().expand([groups]).to_event())
        sample("y", dist.Normal(d["X"] @ beta + spread * raw[d["group"]], sigma).to_event(), obs=d["y"])

    def logistic() -> None:
        beta = sample("beta", dist.Normal(0, 2.5).expand([d["X"].shape[1]]).to_event())
        sample("y", dist.Bernoulli(logits=d["X"] @ beta).to_event(), obs=d["y"])

    return {"eight_schools": eight_schools, "radon": radon}.get(name, logistic)


def pymc_model(name: str, rows: int = ROWS) -> Any:
    """The model for PyMC."""
    import pymc as pm

    d = arrays(name, rows)
    with pm.Model() as model:
        if name == "eight_schools":
            mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
            pm.Normal("y", mu + tau * pm.Normal("raw", shape=len(d["y"])), d["se"], observed=d["y"])
        elif name == "radon":
            beta = pm.Normal("beta", 0, 10, shape=2)
            sigma, spread = pm.HalfNormal("sigma", 1), pm.HalfNormal("sd_county", 1)
            raw = pm.Normal("raw", shape=int(d["group"].max()) + 1)
            pm.Normal("y", pm.math.dot(d["X"], beta) + spread * raw[d["group"]], sigma, observed=d["y"])
        else:
            beta = pm.Normal("beta", 0, 2.5, shape=d["X"].shape[1])
            pm.Bernoulli("y", logit_p=pm.math.dot(d["X"], beta), observed=d["y"])
    return model


def numpy_density(name: str, rows: int = ROWS) -> tuple[Callable[[np.ndarray], tuple[float, np.ndarray]], int]:
    """The unconstrained log density with its gradient, as one would write it by hand, and its dimension."""
    d = arrays(name, rows)
    y = d["y"]

    def eight_schools(z: np.ndarray) -> tuple[float, np.ndarray]:
        mu, tau, raw = z[0], np.exp(z[1]), z[2:]
        residual = (y - mu - tau * raw) / d["se"]
        pull = residual / d["se"]
        value = z[1] - np.log1p(tau**2 / 25) - (residual @ residual + raw @ raw + mu**2 / 25) / 2
        head = pull.sum() - mu / 25, 1 + tau * (pull @ raw) - 2 * tau**2 / (25 + tau**2)
        return value, np.concatenate([head, tau * pull - raw])

    def radon(z: np.ndarray) -> tuple[float, np.ndarray]:
        beta, (sigma, spread), raw = z[:2], np.exp(z[2:4]), z[4:]
        residual = (y - d["X"] @ beta - spread * raw[d["group"]]) / sigma
        squares, pull = residual @ residual, np.bincount(d["group"], residual) * spread / sigma
        value = (1 - len(y)) * z[2] + z[3] - (squares + raw @ raw + beta @ beta / 100 + sigma**2 + spread**2) / 2
        scales = 1 - len(y) + squares - sigma**2, 1 + pull @ raw - spread**2
        return value, np.concatenate([residual @ d["X"] / sigma - beta / 100, scales, pull - raw])

    def logistic(z: np.ndarray) -> tuple[float, np.ndarray]:
        eta = d["X"] @ z
        value = y @ eta - np.sum(np.maximum(eta, 0) + np.log1p(np.exp(-np.abs(eta)))) - z @ z / 12.5
        return value, (y - special.expit(eta)) @ d["X"] - z / 6.25

    if name == "eight_schools":
        return eight_schools, 2 + len(y)
    return (radon, 5 + int(d["group"].max())) if name == "radon" else (logistic, d["X"].shape[1])


def _named(name: str, z: np.ndarray) -> Named:
    if name == "eight_schools":
        return {"mu": z[:, 0], "tau": np.exp(z[:, 1]), "raw": z[:, 2:]}
    if name == "radon":
        return {"beta": z[:, :2], "sigma": np.exp(z[:, 2]), "sd_county": np.exp(z[:, 3]), "raw": z[:, 4:]}
    return {"beta": z}


def numpyro_svi(name: str, seed: int = 0, rows: int = ROWS) -> Named:
    """Mean-field with Adam(0.01) for 10,000 steps, compiled as one loop."""
    import jax
    from numpyro import infer, optim

    model = numpyro_model(name, rows)
    guide = infer.autoguide.AutoDiagonalNormal(model)
    fit_key, draw_key = jax.random.split(jax.random.key(seed))
    result = infer.SVI(model, guide, optim.Adam(0.01), infer.Trace_ELBO()).run(fit_key, 10_000, progress_bar=False)
    draws = guide.sample_posterior(draw_key, result.params, sample_shape=(CHAINS * DRAWS,))
    return {key: np.asarray(value, dtype=float) for key, value in draws.items()}


def pymc_advi(name: str, seed: int = 0, rows: int = ROWS) -> Named:
    """``pm.fit`` with its defaults."""
    import pymc as pm

    with pymc_model(name, rows):
        fitted = pm.fit(random_seed=seed, progressbar=False)
    # Drawing in NumPy spares the peer a second compilation.
    noise = np.random.default_rng(seed).standard_normal((CHAINS * DRAWS, fitted.ndim))
    mean, rho = (parameter.get_value() for parameter in fitted.params)
    return _named(name, mean + np.logaddexp(0, rho) * noise)


def numpyro_nuts(name: str, seed: int = 0, rows: int = ROWS) -> Named:
    """Four chains of 1,000 draws after 1,000 of warm-up, in parallel if JAX has not started yet."""
    import numpyro

    numpyro.set_host_device_count(CHAINS)
    import jax

    sampler = numpyro.infer.MCMC(
        numpyro.infer.NUTS(numpyro_model(name, rows)),
        num_warmup=DRAWS,
        num_samples=DRAWS,
        num_chains=CHAINS,
        chain_method="parallel" if jax.local_device_count() >= CHAINS else "sequential",
        progress_bar=False,
    )
    sampler.run(jax.random.key(seed))
    return {key: np.asarray(value, dtype=float) for key, value in sampler.get_samples().items()}


def nutpie_nuts(name: str, seed: int = 0, rows: int = ROWS) -> Named:
    """Four chains of 1,000 draws on :func:`numpy_density`, with nutpie's default warm-up."""
    import nutpie
    from nutpie.compiled_pyfunc import from_pyfunc

    density, dim = numpy_density(name, rows)
    model = from_pyfunc(dim, lambda: density, lambda *_: lambda z: {"z": z}, [np.dtype(float)], [(dim,)], ["z"])
    # A small Python density holds the interpreter lock throughout, so more threads could only contend for it.
    cores = None if name == "large" else 1
    trace = nutpie.sample(model, draws=DRAWS, chains=CHAINS, cores=cores, seed=seed + 1, progress_bar=False)
    return _named(name, np.asarray(trace.posterior["z"]).reshape(-1, dim))


PEERS: dict[str, Callable[..., Named]] = {
    "numpyro_svi": numpyro_svi,
    "pymc_advi": pymc_advi,
    "numpyro_nuts": numpyro_nuts,
    "nutpie": nutpie_nuts,
}


def main() -> None:
    """Run one peer on one model."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rows", type=int, default=ROWS)
    arguments = parser.parse_args()
    draws = PEERS[arguments.peer](arguments.model, arguments.seed, arguments.rows)
    print(json.dumps({k: {"mean": v.mean(axis=0).tolist(), "sd": v.std(axis=0).tolist()} for k, v in draws.items()}))


if __name__ == "__main__":
    main()
