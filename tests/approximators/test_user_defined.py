import numpy as np
import pytest
from scipy import special, stats

import vbdecide as vb
from vbdecide.approximators import ParetoSmoothed, linear_response, pareto_smoothed
from vbdecide.approximators.user_defined import from_user_fit, unconstrained_fit

LIMIT = vb.Decision(vb.losses.Quantile(0.95), "theta[0]")
CORRELATED = vb.models.gaussian([0, 0], [[1, 0.9], [0.9, 1]])
RATE = vb.Model(
    lambda p: stats.gamma.logpdf(p["rate"], 5),
    {"rate": vb.positive()},
    vectorized=True,
    derived=lambda p: {"wait": 1 / p["rate"]},
)


class Frozen:
    """A SciPy distribution of one variable, as a fit of one's own."""

    def __init__(self, name, distribution, offset=lambda x: 0):
        self.name, self.distribution, self.offset = name, distribution, offset

    def sample(self, n, rng):
        return {self.name: self.distribution.rvs(n, random_state=rng)}

    def log_density(self, values):
        return self.distribution.logpdf(values[self.name]) + self.offset(values[self.name])


def narrow(model, rng):
    return Frozen("theta", stats.multivariate_normal([0.1, 0], [0.04, 0.09]))


def gamma_three(model, rng):
    return Frozen("rate", stats.gamma(3))


def test_the_elbo_of_a_constrained_density_matches_the_closed_form():
    kl = -2 * special.digamma(3) - special.gammaln(3) + special.gammaln(5)
    fit = vb.fit(RATE, gamma_three, rng=0)
    assert (fit.method, fit.elbo) == ("gamma_three", pytest.approx(-kl, abs=0.06))
    report = vb.evaluate(fit, vb.Decision("squared", "rate"), rng=0)
    assert report.regret.value == pytest.approx(4, rel=0.05)
    assert report.metrics["elbo_gap"].low < kl < report.metrics["elbo_gap"].high
    assert "khat" in report.metrics


def test_draws_gain_the_models_derived_variables():
    draws = vb.fit(RATE, gamma_three).sample(5, rng=0)
    assert draws["wait"] == pytest.approx(1 / draws["rate"])


def test_importance_weights_repair_it():
    for fit in (pareto_smoothed(vb.fit(RATE, gamma_three), rng=0), vb.fit(RATE, ParetoSmoothed(gamma_three), rng=0)):
        draws = fit.sample(20_000, rng=0)
        assert draws.weights @ draws["rate"] == pytest.approx(5, abs=0.15)


@pytest.mark.parametrize("cov", [np.diag([0.04, 0.09]), [[4e-6, 1.9], [1.9, 1e6]]])
def test_a_gaussian_is_recognised(cov):
    fit = from_user_fit(Frozen("theta", Normal([1, -2], cov)), CORRELATED)
    assert fit.density.mean == pytest.approx([1, -2]) and fit.density.cov == pytest.approx(np.array(cov))


class Normal:
    def __init__(self, mean, cov):
        covariance = stats.Covariance.from_cholesky(np.linalg.cholesky(cov))
        frozen = stats.multivariate_normal(mean, covariance)
        self.rvs, self.logpdf = frozen.rvs, frozen.logpdf


def test_a_gaussian_has_a_linear_response_and_an_error_budget():
    fit = vb.fit(CORRELATED, narrow)
    assert linear_response(fit, rng=0).density.cov == pytest.approx(np.array([[1, 0.9], [0.9, 1]]), abs=0.01)
    assert vb.error_budget(fit, LIMIT, rng=0).kl["family"].value == pytest.approx(-0.5 * np.log(0.19), rel=0.05)


@pytest.mark.parametrize(
    ("fit", "cause"),
    [
        (Frozen("rate", stats.gamma(3), np.log), "too high"),
        (Frozen("rate", stats.gamma(3), lambda x: -0.5), "too low"),
        (Frozen("rate", stats.norm(2, 2)), "outside the model's support"),
        (Frozen("other", stats.gamma(3)), "does not draw"),
    ],
)
def test_a_wrong_density_is_left_out_with_its_cause(fit, cause):
    with pytest.warns(UserWarning, match=cause):
        wrapped = from_user_fit(fit, RATE)
    assert wrapped.elbo is None and wrapped.sample(10, rng=0).n_draws == 10


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [stats.t(1), stats.t(3), stats.uniform(), stats.lognorm(2), stats.dgamma(9)])
@pytest.mark.parametrize("dim", [1, 4, 60])
def test_a_right_density_is_kept(shape, dim):
    fit = unconstrained_fit(
        vb.models.gaussian(np.zeros(dim), 1),
        lambda n, rng: shape.rvs((n, dim), random_state=rng),
        lambda z: shape.logpdf(z).sum(axis=1),
    )
    assert fit.density.log_prob(np.full((1, dim), 0.5)) == pytest.approx(dim * shape.logpdf(0.5))


def test_recommend_tries_it_and_passes_on_its_exception():
    found = vb.recommend(CORRELATED, LIMIT, methods=[narrow, "fullrank"], rng=0)
    assert [(each.method, each.outcome) for each in found.tried] == [("narrow", "affected"), ("fullrank", "safe")]
    with pytest.raises(ZeroDivisionError):
        vb.recommend(CORRELATED, LIMIT, methods=[lambda model, rng: 1 // 0])


def test_mistakes_are_named():
    class Short:
        def sample(self, n, rng):
            return {"theta": rng.normal(size=(2, n))}

    with pytest.raises(vb.InputError, match="gave 2 draws"):
        vb.fit(CORRELATED, lambda model, rng: Short()).sample(10)
    with pytest.raises(vb.InputError, match="gave a NoneType"):
        vb.fit(CORRELATED, lambda model, rng: None)
    with pytest.raises(vb.InputError, match="instance"):
        vb.fit(CORRELATED, vb.approximators.FullRank)


def test_a_bare_fit_is_compared_and_budgeted():
    fit, decision = Frozen("rate", stats.gamma(3)), vb.Decision("squared", "rate", name="mean")
    comparison = vb.compare({"own": fit, "right": Frozen("rate", stats.gamma(5))}, decision, model=RATE, rng=0)
    assert comparison.to_frame().verdict.tolist() == ["affected", "safe"]
    assert comparison["right", "mean"].metrics["elbo"].value == pytest.approx(0, abs=1e-6)
    budget = vb.error_budget(fit, decision, model=RATE, rng=0)
    assert sum(part.value for part in budget.regret.values()) == pytest.approx(4, rel=0.05)
