import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from vbdecide.core.errors import InputError
from vbdecide.core.estimate import Estimate
from vbdecide.core.sample import Sample
from vbdecide.metrics.divergences import density_metrics

TARGET = stats.multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]])
FIT = stats.multivariate_normal([0, 0], 0.19)


def evenly(distribution, n, rng):
    if hasattr(distribution, "cov"):
        return rng.permutation(stats.qmc.MultivariateNormalQMC(distribution.mean, distribution.cov, rng=rng).random(n))
    return rng.permutation(distribution.ppf((np.arange(n) + 0.5) / n))


def ratios(target, fit, log_evidence=0.0, n=8192):
    rng = np.random.default_rng(1)
    points = [evenly(side, n, rng) for side in (fit, target)]
    return [Sample.of(target.logpdf(x) + log_evidence - fit.logpdf(x)) for x in points]


@pytest.mark.parametrize("evidence", [None, Estimate.exact(-31.0)])
def test_mean_field_fit_of_a_correlated_normal(evidence):
    metrics = density_metrics(*ratios(TARGET, FIT, -31), evidence)
    truths = {
        "kl_reverse": 0.83037,
        "elbo_gap": 0.83037,
        "elbo": -31.83037,
        "kl_forward": 1 / 0.19 - 1 + np.log(0.19) / 2,
        "joint_total_variation": 0.51488,
    }
    for name, truth in truths.items():
        assert metrics[name].low < truth < metrics[name].high < metrics[name].low + 0.1 * abs(truth)
        assert metrics[name].status == "affected"


def test_what_can_be_said_without_reference_draws():
    at_approx = ratios(TARGET, FIT)[0]
    assert list(density_metrics(at_approx, None, None)) == ["khat"]
    metrics = density_metrics(at_approx, None, Estimate(0, -0.1, 0.1))
    assert "kl_forward" not in metrics
    assert metrics["kl_reverse"].high - metrics["kl_reverse"].low > 0.2
    assert metrics["joint_total_variation"].value == pytest.approx(0.51488, abs=0.02)


def test_an_exact_fit_is_negligible():
    assert {metric.status for metric in density_metrics(*ratios(FIT, FIT, -3e4), None).values()} == {"negligible"}


@pytest.mark.parametrize(("shape", "status"), [(0.2, "negligible"), (1.2, "affected")])
def test_khat_is_the_pareto_shape_of_the_weights(shape, status):
    weights = stats.genpareto(shape).rvs(20_000, random_state=0)
    khat = density_metrics(Sample.of(np.log(weights)), None, None)["khat"]
    assert khat.low < shape < khat.high
    assert khat.status == status


def test_mass_outside_the_support():
    metrics = density_metrics(*ratios(stats.halfnorm(), stats.norm(), 5), None)
    assert metrics["kl_reverse"].low == np.inf
    assert metrics["elbo"].value == -np.inf
    assert metrics["kl_forward"].low < np.log(2) < metrics["kl_forward"].high
    assert metrics["joint_total_variation"].value == pytest.approx(0.5, abs=0.02)


def test_draws_thousands_of_nats_apart_only_bracket_the_divergence():
    metrics = density_metrics(*ratios(stats.norm(), stats.norm(100, 2), 1e4), None)
    truth = (4 + 100**2 - 1) / 2 - np.log(2)
    assert 1 < metrics["kl_reverse"].low < truth < metrics["kl_reverse"].high
    assert "barely overlap" in metrics["kl_reverse"].note
    assert metrics["joint_total_variation"].value == pytest.approx(1)


def test_nan_is_refused():
    with pytest.raises(InputError, match="NaN"):
        density_metrics(Sample.of(np.array([0.0, np.nan, 1.0])), None, None)


@given(st.floats(-3, 3), st.floats(0.2, 3), st.floats(-1e5, 1e5))
def test_the_normaliser_changes_only_the_elbo(mean, sd, constant):
    plain, moved = (density_metrics(*ratios(stats.norm(), stats.norm(mean, sd), c, 500), None) for c in (0, constant))
    assert moved["elbo"].value - constant == pytest.approx(plain["elbo"].value, abs=1e-6)
    for name in ("kl_reverse", "kl_forward", "joint_total_variation"):
        assert moved[name].value == pytest.approx(plain[name].value, abs=1e-6)
        assert 0 <= moved[name].low <= moved[name].value <= moved[name].high
