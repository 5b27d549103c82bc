import numpy as np
import pytest
from scipy import stats

import vbdecide as vb
from vbdecide.evaluation.studies import targets
from vbdecide.evaluation.studies.suite import benchmark, benchmark_suite

SUITE = benchmark_suite()
COUNTS, HOURS = np.array([0, 7]), np.array([1.0, 30])


@pytest.mark.parametrize("name", SUITE)
def test_each_reference_meets_steins_identities_and_serves_its_decisions(name):
    """Under the posterior the score has mean 0, and covariance -1 with its own coordinate."""
    model = SUITE[name].model
    reference = vb.reference(model, "exact", rng=0)
    z = reference.unconstrained
    bounded = np.tanh((z - np.median(z, axis=0)) / z.std(axis=0))
    score = model.logp_and_grad(z)[1]
    for terms in (score, score * bounded + (1 - bounded**2) / z.std(axis=0)):
        assert np.abs(stats.ttest_1samp(terms, 0).statistic).max() < 4
    assert all(np.ptp(decision.quantity(reference.draws)) > 0 for decision in SUITE[name].decisions.values())


@pytest.mark.parametrize(
    ("model", "log_density"),
    [
        (targets.funnel(1), lambda z: stats.norm.logpdf(z, 0, [3, np.exp(z[0] / 2)]).sum()),
        (targets.banana(), lambda z: stats.norm.logpdf(z, [0, 0.03 * (z[0] ** 2 - 100)], [10, 1]).sum()),
        (targets.student_t(2), stats.multivariate_t([0, 0], df=4).logpdf),
        (targets.poisson_rates(COUNTS, HOURS), stats.loggamma(COUNTS + 0.5, -np.log(HOURS + 1)).logpdf),
    ],
)
def test_the_targets_are_normalised(model, log_density):
    z = np.array([0.7, -1.2])
    assert model.logp(z[None])[0] == pytest.approx(np.sum(log_density(z)))


def test_an_exact_method_is_safe_where_a_built_in_one_is_not():
    class Exact:
        def __init__(self, model, rng):
            self.model = model

        def sample(self, n, rng):
            return self.model.constrain(self.model.exact_posterior().density.sample(n, rng))

    found = benchmark(Exact, against="meanfield", posteriors=["banana"], seeds=1)
    assert found.verdict.tolist() == ["safe"] * 3 + ["affected"] * 3
    assert set(found.feature) == {"curvature"}
