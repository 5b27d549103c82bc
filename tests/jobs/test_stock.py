import numpy as np
import pytest
from scipy import stats

import vbdecide as vb
from tests.jobs.direct import assert_agrees

jax, numpyro = pytest.importorskip("jax"), pytest.importorskip("numpyro")
dist, infer = numpyro.distributions, numpyro.infer

PRODUCTS, UNDERAGE, OVERAGE = 6, 4, 1


def model(promoted, sold=None):
    lift, size = numpyro.sample("lift", dist.Normal(0, 1)), numpyro.sample("size", dist.LogNormal(2, 0.5))
    with numpyro.plate("product", PRODUCTS):
        level = numpyro.sample("level", dist.Normal(2, 1))
        with numpyro.plate("week", len(promoted)):
            numpyro.sample("sold", dist.NegativeBinomial2(jax.numpy.exp(level + lift * promoted), size), obs=sold)


def expected_costs(draws):
    """For each draw, product and order from 0 to 299, by a sum over the negative binomial's mass."""
    mean, size = np.exp(draws["level"] + draws["lift"][:, None])[..., None], draws["size"][:, None, None]
    counts = np.arange(300)
    left_over = np.maximum(counts - counts[:, None], 0)
    expected_left_over = stats.nbinom.pmf(counts, size, size / (size + mean)) @ left_over
    return (UNDERAGE + OVERAGE) * expected_left_over + UNDERAGE * (mean - counts)


def test_stock_is_ordered_with_a_numpyro_fit():
    rng, key = np.random.default_rng(0), jax.random.PRNGKey(0)
    promoted = (rng.random((12, PRODUCTS)) < 0.3).astype(float)
    sold = rng.negative_binomial(8, 8 / (8 + np.exp(np.linspace(1.5, 3, PRODUCTS) + 0.5 * promoted)))
    guide = infer.autoguide.AutoNormal(model)
    svi = infer.SVI(model, guide, numpyro.optim.Adam(0.01), infer.Trace_ELBO())
    result = svi.run(key, 200, promoted, sold, progress_bar=False)

    fit = vb.interop.from_numpyro_guide(guide, result, promoted, sold)
    decision = vb.Decision(vb.losses.Newsvendor(UNDERAGE, OVERAGE), predictive={"promoted": np.ones((1, PRODUCTS))})
    report = vb.evaluate(fit, decision, rng=0)

    nuts = infer.MCMC(infer.NUTS(model), num_warmup=400, num_samples=3000, progress_bar=False)
    nuts.run(key, promoted, sold)
    costs = expected_costs({name: np.asarray(values, dtype=float) for name, values in nuts.get_samples().items()})
    chosen, best = (
        costs[:, np.arange(PRODUCTS), orders].sum(axis=1)
        for orders in (np.array(report.action, dtype=int), costs.mean(axis=0).argmin(axis=1))
    )
    assert report.verdict == "affected"
    assert_agrees(report.regret, chosen - best)
    assert_agrees(report.evpi, best - costs.min(axis=2).sum(axis=1))
