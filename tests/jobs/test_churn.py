import numpy as np
import pytest
from scipy.special import expit

import vbdecide as vb
from tests.jobs.direct import assert_agrees

bmb, pd = pytest.importorskip("bambi"), pytest.importorskip("pandas")


def test_regions_are_targeted_with_a_bambi_fit():
    rng, regions = np.random.default_rng(0), list("ABCDEFGH")
    at, tenure = rng.integers(8, size=240), rng.gamma(3, 1, 240)
    left = rng.binomial(1, expit(0.5 - 0.4 * tenure + np.linspace(-1, 1, 8)[at]))
    data = pd.DataFrame({"left": left, "tenure": tenure, "region": np.array(regions)[at]})
    model = bmb.Model("left ~ tenure + (1 | region)", data, family="bernoulli")
    fit = model.fit(inference_method="vi", n=30, random_seed=0, progressbar=False)

    customers = pd.DataFrame({"region": regions, "tenure": np.linspace(3, 2, 8)})
    report = vb.evaluate(fit, vb.Decision(vb.losses.TopK(3), predictive=customers), model=model, rng=0)

    quiet = {"progressbar": False, "compute_convergence_checks": False}
    nuts = model.fit(2000, tune=400, chains=1, random_seed=0, **quiet).posterior.isel(chain=0)
    effects = nuts["Intercept"].values[:, None] + nuts["1|region"].values
    risk = expit(effects + np.outer(nuts["tenure"], customers.tenure))
    best = risk[:, np.argsort(risk.mean(axis=0))[-3:]].sum(axis=1)
    assert report.verdict == "affected"
    assert_agrees(report.regret, best - risk[:, report.action].sum(axis=1))
    assert_agrees(report.evpi, np.sort(risk)[:, -3:].sum(axis=1) - best)
