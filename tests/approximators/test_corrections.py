import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats

import vbdecide as vb
from vbdecide.approximators import (
    BootstrapCalibrated,
    Generalised,
    GibbsPosterior,
    LossCalibrated,
    ParetoSmoothed,
    Variational,
    bootstrap_calibrated,
    linear_response,
    linear_response_covariance,
    pac_bayes_bound,
    pareto_smoothed,
    predict_meanfield,
    tilt,
    worst_risk,
)
from vbdecide.models import priors

COV = np.array([[1, 0.9], [0.9, 1]])
PAIR = vb.models.gaussian([0, 0], COV)
PRIOR = vb.Model(lambda p: -(p["m"] ** 2) / 8, {"m": vb.real()}, vectorized=True)


@given(st.integers(1, 5), st.integers(0, 10**6))
def test_linear_response_is_exact_on_a_gaussian(dim, seed):
    rng = np.random.default_rng(seed)
    factor = rng.normal(size=(dim, dim + 1)) * 10 ** rng.uniform(-3, 3, (dim, 1))
    cov, sd = factor @ factor.T, np.linalg.norm(factor, axis=1)
    q = vb.fit(vb.models.gaussian(sd, cov), "linear_response", rng=seed)
    assert (q.density.cov - cov) / np.outer(sd, sd) == pytest.approx(0, abs=1e-3)


def test_a_high_khat_names_a_remedy_other_than_the_fit_in_use():
    with pytest.warns(vb.ConvergenceWarning, match="k-hat"):
        message = vb.fit(vb.models.eight_schools(centered=True), ParetoSmoothed(), rng=0).convergence.message
    assert "vb.reference" in message and "meanfield" not in message


def test_linear_response_is_blind_to_a_missed_mode():
    model = vb.models.gaussian_mixture([0.5, 0.5], [[-5], [5]], [1, 1])
    q = vb.fit(model, rng=0)
    assert linear_response(q, rng=0).density.sd == pytest.approx(1, abs=0.01)
    assert pareto_smoothed(q, rng=0).efficiency > 0.99


def test_linear_response_of_a_nonlinear_quantity():
    model = vb.models.gaussian([1, 2], 0.01 * COV)
    variance = linear_response_covariance(vb.fit(model, rng=0), "exp(theta[0] + theta[1])", rng=0)
    assert variance.item() == pytest.approx(stats.lognorm(0.038**0.5, scale=np.exp(3)).var(), rel=0.06)


def test_weights_repair_a_mild_error_and_warn_of_a_gross_one():
    mild = vb.fit(vb.models.gaussian([0, 0], [[1, 0.4], [0.4, 1]]), ParetoSmoothed(), rng=0)
    draws = mild.sample(40_000, rng=0)
    assert np.cov(draws["theta"].T, aweights=draws.weights) == pytest.approx(np.array([[1, 0.4], [0.4, 1]]), abs=0.04)
    with pytest.warns(vb.ConvergenceWarning, match="k-hat"):
        assert not vb.fit(vb.models.eight_schools(True), ParetoSmoothed(), rng=0).convergence.converged


def test_the_bootstrap_gives_the_sandwich_covariance():
    import statsmodels.api as sm

    rng = np.random.default_rng(0)
    x = rng.normal(3, 1, 400)
    y = x + rng.normal(size=400) * (0.3 + np.abs(x - 3))
    model = vb.models.glm("y ~ x", {"x": x, "y": y})
    sandwich = sm.OLS(y, np.c_[np.ones(400), x]).fit(cov_type="HC0")
    q = vb.fit(model, BootstrapCalibrated(), rng=0)
    assert q.density.sd[:2] == pytest.approx(sandwich.bse, rel=0.15)
    assert np.all(vb.fit(model, "fullrank", rng=0).density.sd[:2] < 0.75 * sandwich.bse)
    with pytest.raises(vb.InputError, match="no rows"):
        bootstrap_calibrated(vb.fit(PAIR, rng=0))


def test_the_bootstrap_uses_a_models_own_resampling():
    class Shifting(vb.Model):
        def resampled(self, rng):
            return vb.models.gaussian([3 * rng.normal()], 1)

    q = vb.fit(Shifting(lambda p: -(p["x"] ** 2) / 2, {"x": vb.real()}, vectorized=True), rng=0)
    assert bootstrap_calibrated(q, 30, rng=0).density.sd[0] == pytest.approx(3, rel=0.4)


def test_loss_calibration_reaches_the_optimum_of_its_objective():
    level, spread = 0.95, 0.19**0.5
    top = special.ndtri(level)

    def tail(loss):
        x = spread * np.array([top - loss / spread / (1 - level), top + loss / spread / level])
        return 1 - np.diff(special.ndtr(x / spread)).item() - 0.1

    # At its best action the loss has mean sd * pdf(top), so only the first sd moves.
    cost = stats.norm.pdf(top) / optimize.brentq(tail, 0, 10)
    best = optimize.brentq(lambda sd: 1 / sd - sd / 0.19 - cost, 0.01, 1)
    q = vb.fit(PAIR, LossCalibrated(vb.Decision(vb.losses.Quantile(level), of="theta[0]")), rng=0)
    assert q.convergence.converged
    assert q.density.sd == pytest.approx([best, spread], rel=0.03)
    assert q.density.mean == pytest.approx(0, abs=0.05)


def test_the_large_sample_prediction():
    prediction = predict_meanfield(PAIR)
    assert np.r_[prediction.sd_ratio**2, prediction.kl] == pytest.approx([0.19, 0.19, 0.83037], abs=1e-4)
    assert prediction.sd_ratio_of("theta[0] - theta[1]", rng=0) == pytest.approx(1.9**0.5, rel=0.01)
    rng, misses = np.random.default_rng(0), []
    for n in (25, 2500):
        x = rng.normal(2, 1, n)
        model = vb.models.glm("y ~ x", {"x": x, "y": rng.random(n) < special.expit(x - 1)}, "bernoulli")
        guess, fitted = predict_meanfield(model).meanfield.density, vb.fit(model, rng=0).density
        misses.append(np.abs([(guess.mean - fitted.mean) / fitted.sd, guess.sd / fitted.sd - 1]).max())
    assert misses[1] < min(0.1, misses[0] / 4)


@given(st.integers(0, 10**6))
def test_the_tilt_attains_the_donsker_varadhan_maximum(seed):
    rng = np.random.default_rng(seed)
    base, rival, values = *rng.dirichlet(np.ones(30), 2), rng.normal(0, 3, 30)
    result = tilt(vb.Draws({"x": values}, log_weights=np.log(base)), values)
    assert result.kl == pytest.approx(stats.entropy(result.draws.weights, base))
    assert result.draws.weights @ values - result.kl == pytest.approx(result.log_normaliser)
    assert rival @ values - stats.entropy(rival, base) < result.log_normaliser


def test_worst_risk_covers_its_closed_form():
    # Under squared loss the worst distribution is a wider Gaussian, and the risk is its variance.
    truth = optimize.brentq(lambda v: (v - 1 - np.log(v)) / 2 - 0.02, 1, 10)
    q, decision = vb.fit(vb.models.gaussian([0.0], 1), rng=0), vb.Decision("squared", "theta[0]")
    results = [worst_risk(q, decision, 0.02, action=0.0, n=4000, rng=seed).worst for seed in range(100)]
    assert np.mean([r.low < truth < r.high for r in results]) >= 0.88
    assert np.mean([r.value for r in results]) == pytest.approx(truth, rel=0.01)
    assert worst_risk(q, decision, 5, n=4000, rng=0).worst.kind == "lower_bound"


@pytest.mark.parametrize("rate", [0.1, 1, 5])
def test_a_generalised_fit_is_judged_against_its_gibbs_posterior(rate):
    y = np.array([2.0, 3, 7, 4])
    q = vb.fit(PRIOR, Generalised(lambda p: (y - p["m"]) ** 2, rate), rng=0)
    precision = 1 / 4 + 2 * rate * len(y)
    mean, sd = 2 * rate * y.sum() / precision, precision**-0.5
    assert isinstance(q.model, GibbsPosterior)
    assert np.r_[q.density.mean, q.density.sd] == pytest.approx([mean, sd], rel=1e-3)
    if rate == 5:
        report = vb.evaluate(q, vb.Decision(vb.losses.Quantile(0.9), of="m"), rng=0)
        assert report.verdict == "safe"
        assert report.best_action == pytest.approx(mean + special.ndtri(0.9) * sd, abs=0.1 * sd)


def test_the_log_likelihood_as_the_loss_gives_the_usual_posterior():
    x, y = np.arange(8.0), np.array([1, 0, 2, 1, 4, 3, 6, 9])
    model = vb.models.glm("y ~ x", {"x": x, "y": y}, "poisson", priors={"beta": priors.Normal(0, 1)})
    objective = Generalised(lambda p: -stats.poisson.logpmf(y, np.exp(p["beta"] @ [x**0, x])), vectorized=True)
    usual, general = (vb.fit(model, m, rng=0).density for m in ("fullrank", Variational("fullrank", objective)))
    assert np.r_[general.mean, general.sd] == pytest.approx(np.r_[usual.mean, usual.sd], abs=0.01)


def test_the_pac_bayes_bound_has_its_closed_form_and_holds():
    rng, n, rate = np.random.default_rng(0), 300, 0.3
    x = rng.normal(size=n)
    labels = (x > 0.5) ^ (rng.random(n) < 0.1)
    objective = Generalised(lambda p: (x > p["m"][:, None]) != labels, rate, vectorized=True, differentiable=False)
    q = vb.fit(PRIOR, objective, rng=0)
    (mean,), (sd,), result = q.density.mean, q.density.sd, pac_bayes_bound(q, rng=0)
    kl = np.log(2 / sd) + (sd**2 + mean**2) / 8 - 0.5
    empirical = np.mean(np.abs(special.ndtr((x - mean) / sd) - labels))
    assert result.kl.value == pytest.approx(kl, abs=0.05)
    assert result.bound.value == pytest.approx(empirical + (kl + np.log(20)) / (rate * n) + rate / 8, abs=0.002)
    true_risk = 0.1 + 0.8 * np.abs(special.ndtr(q.sample(4000, rng=0)["m"]) - special.ndtr(0.5)).mean()
    assert true_risk < result.bound.value < 0.3
    with pytest.raises(vb.InputError, match="outside limits"):
        pac_bayes_bound(q, (0, 0.5))
    with pytest.raises(vb.InputError, match="Generalised objective"):
        pac_bayes_bound(vb.fit(PAIR, rng=0))
