import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import vbdecide as vb
from tests.models.examples import ALL, nearby, table
from vbdecide.distributions import counts
from vbdecide.models import priors

CASES = {
    "gaussian": ("real", lambda eta, p, d: stats.norm(eta, p["sigma"])),
    "lognormal": ("size", lambda eta, p, d: stats.lognorm(p["sigma"], scale=np.exp(eta))),
    "student_t": ("real", lambda eta, p, d: stats.t(p["nu"], eta, p["sigma"])),
    "bernoulli": ("hit", lambda eta, p, d: stats.bernoulli(special.expit(eta))),
    "binomial": ("hits", lambda eta, p, d: stats.binom(d.tries.to_numpy(), special.expit(eta))),
    "poisson": ("count", lambda eta, p, d: stats.poisson(np.exp(eta))),
    "negative_binomial": ("count", lambda eta, p, d: stats.nbinom(p["phi"], p["phi"] / (p["phi"] + np.exp(eta)))),
}


@pytest.mark.parametrize("family", CASES)
def test_likelihood_mean_and_outcomes_match_scipy(family):
    response, distribution = CASES[family]
    data, trials = table(1203), "tries" if family == "binomial" else None
    model = vb.models.glm(f"{response} ~ x + offset(log(exposure)) + (1 | g)", data, family, trials=trials)
    z = nearby(model, 70)
    draws = model.to_draws(z)
    p = {name: values[:, None] for name, values in draws.items()}
    level = [model.coords["r_g"].index(g) for g in data.g]
    eta = p["Intercept"] + p["x"] * data.x.to_numpy() + np.log(data.exposure.to_numpy()) + draws["r_g"][:, level]
    truth = distribution(eta, p, data)
    log_density = (truth.logpmf if hasattr(truth.dist, "pmf") else truth.logpdf)(data[response].to_numpy())
    np.testing.assert_allclose(model.log_likelihood(z), log_density.sum(axis=1), rtol=1e-11)
    np.testing.assert_allclose(model.expected()(draws), truth.mean(), rtol=1e-9)
    simulate = pickle.loads(pickle.dumps(model.predictive(data.drop(columns=response))))
    expected = truth.ppf(np.random.default_rng(3).random(eta.shape))
    np.testing.assert_allclose(simulate(draws, np.random.default_rng(3)), expected, rtol=1e-7, atol=1e-8)
    assert model.predictive(data.iloc[0])(draws, np.random.default_rng(0)).shape == (70,)


@given(st.floats(-6, 14), st.floats(-3, 12), st.integers(0, 100_000))
def test_count_quantiles_match_scipy(log_mean, log_phi, trials):
    u = np.r_[1e-9, np.random.default_rng(0).random(60), 1 - 1e-9]
    mean, phi, n = (np.full(len(u), float(value)) for value in (np.exp(log_mean), np.exp(log_phi), trials))
    logit = np.log(mean) - 4
    for found, truth in [
        (counts.poisson_quantile(u, mean), stats.poisson(mean)),
        (counts.negative_binomial_quantile(u, mean, phi), stats.nbinom(phi, phi / (phi + mean))),
        (counts.binomial_quantile(u, logit, n), stats.binom(n, special.expit(logit))),
    ]:
        assert (truth.cdf(found) >= u - 1e-7).all()
        assert (truth.cdf(found - 1) < u + 1e-7).all()


@pytest.mark.parametrize(
    ("prior", "truth"),
    [
        (priors.HalfNormal(2), stats.halfnorm(scale=2)),
        (priors.HalfCauchy(2), stats.halfcauchy(scale=2)),
        (priors.HalfStudentT(1, 2), stats.halfcauchy(scale=2)),
        (priors.Exponential(2), stats.expon(scale=0.5)),
        (priors.Gamma(3, 2), stats.gamma(3, scale=0.5)),
        (priors.InverseGamma(3, 2), stats.invgamma(3, scale=2)),
        (priors.LogNormal(1, 2), stats.lognorm(2, scale=np.e)),
    ],
)
def test_chosen_priors_are_normalised_densities(prior, truth):
    chosen = {"beta": priors.Normal(1, 3), "x": priors.StudentT(4, -1, 2), "sigma": prior}
    model = vb.models.glm("real ~ x", table(), priors=chosen)
    z = nearby(model, 5, spread=1)
    expected = stats.norm(1, 3).logpdf(z[:, 0]) + stats.t(4, -1, 2).logpdf(z[:, 1]) + truth.logpdf(np.exp(z[:, 2]))
    np.testing.assert_allclose(model.log_prior(z), expected + z[:, 2])
    slope = (prior.of_log(z[:, 2] + 1e-6)[0] - prior.of_log(z[:, 2] - 1e-6)[0]) / 2e-6
    np.testing.assert_allclose(prior.of_log(z[:, 2])[1], slope, atol=1e-6)


@pytest.mark.parametrize("formula", ["real ~ x * w", "real ~ x + I(x ** 2)", "real ~ 0 + g + x", "real ~ g * x"])
@pytest.mark.parametrize("build", [vb.models.glm, vb.models.linear_regression])
def test_default_priors_ignore_units_and_origins(formula, build):
    data = table(40)
    moved = data.assign(x=2000 + 3 * data.x, w=1e-6 * data.w, real=1e4 * data.real + 1e7)
    fits = []
    for rows in (data, moved):
        model = build(formula, rows)
        z = model.exact_posterior().density.sample(2**13, np.random.default_rng(0), stratified=True)
        fits.append(model.expected()(model.to_draws(z)))
    np.testing.assert_allclose((fits[1].mean(axis=0) - 1e7) / 1e4, fits[0].mean(axis=0), atol=0.003)
    np.testing.assert_allclose(fits[1].std(axis=0) / 1e4, fits[0].std(axis=0), rtol=0.01)


@pytest.mark.parametrize(("family", "response"), [("bernoulli", "hit"), ("poisson", "count"), ("gaussian", "real")])
def test_start_is_near_the_maximum_likelihood_of_statsmodels(family, response):
    import statsmodels.api as sm

    data = table(2000).assign(w=lambda d: 1e5 * d.w + 1e7)
    kind = {"bernoulli": sm.families.Binomial, "poisson": sm.families.Poisson, "gaussian": sm.families.Gaussian}
    fit = sm.GLM(data[response], sm.add_constant(data[["x", "w"]]), family=kind[family]()).fit()
    start = vb.models.glm(f"{response} ~ x + w", data, family).initial_point()
    assert np.abs((start[:3] - fit.params) / fit.bse).max() < 0.05


def test_logistic_likelihood_survives_huge_predictors():
    data = table(3000)
    model = vb.models.glm("hit ~ x", data, "bernoulli")
    z = np.array([[0.0, 900.0], [60.0, 1.0], [0.0, 1.0]])
    expected = special.log_expit((2 * data.hit.to_numpy() - 1) * (z[:, :1] + z[:, 1:] * data.x.to_numpy())).sum(axis=1)
    np.testing.assert_allclose(model.log_likelihood(z), expected, rtol=1e-12)
    assert np.isfinite(model.logp_and_grad(z)[1]).all()


def test_negative_binomial_tends_to_poisson():
    model, limit = (vb.models.glm("count ~ x", table(), family) for family in ("negative_binomial", "poisson"))
    z = np.array([[0.5, 0.5, 30.0]])
    assert model.log_likelihood(z)[0] == pytest.approx(limit.log_likelihood(z[:, :2])[0], abs=1e-7)
    assert model.logp_and_grad(z)[1][0, 2] == pytest.approx(-0.4, abs=1e-7)


@pytest.mark.parametrize("name", ["crossed", "bernoulli", "negative binomial", "clusters"])
def test_minibatches_and_bootstraps_are_unbiased(name):
    model, rng = ALL[name](), np.random.default_rng(0)
    z = nearby(model, 1)
    for subset in (lambda: model.minibatch(rng, 30), lambda: model.resampled(rng)):
        found = np.array([np.append(*subset().logp_and_grad(z)) for _ in range(300)])
        assert (
            np.abs(found.mean(axis=0) - np.append(*model.logp_and_grad(z))) < 4 * found.std(axis=0) / 17 + 1e-9
        ).all()


def test_a_bootstrap_that_misses_a_level_keeps_an_exact_posterior():
    data = table(30).assign(g=np.r_[np.arange(10), np.arange(20) % 3])
    model = vb.models.glm("real ~ x + (1 | g)", data)
    model.exact_posterior()
    other = model.resampled(np.random.default_rng(0))
    assert len(set(other.rows.codes[0])) < 10
    grad = other.logp_and_grad(other.exact_posterior().density.sample(20_000, np.random.default_rng(0)))[1]
    assert np.abs(grad.mean(axis=0) / grad.std(axis=0)).max() * np.sqrt(len(grad)) < 4


def test_variables_carry_the_names_of_the_columns():
    data = table().rename(columns={"x": "dose (mg)", "w": "beta", "g": "home town"})
    model = vb.models.glm("real ~ `dose (mg)` + beta + log(exposure) + C(h) + (1 | `home town`)", data)
    draws = model.to_draws(nearby(model, 3))
    names = ("Intercept", "dose (mg)", "beta", "log(exposure)", "C(h)[T.1]", "C(h)[T.2]")
    assert draws.coords["beta_"] == (names,)
    np.testing.assert_array_equal(draws.matrix(names), draws["beta_"])
    assert draws.coords["r_home town"] == (tuple("abcdef"),)


@pytest.mark.parametrize(
    "formula",
    [
        "real ~ (1 | g)",
        "real ~ (1|g) + x - 1",
        "real ~ 0 + x + (1 | g:h)",
        "log(size) ~ np.log(exposure) + scale(w) + center(x)",
        "real ~ poly(x, 3) + bs(w, df=4, extrapolation='extend') + cr(exposure, df=3)",
        "real ~ C(g, Treatment('c')) + I(x > 0) + I(g == 'a'):w + C(h, Sum)",
        "real ~ (x + w + h) ** 2 + {tries ** -1} + Q('exposure')",
        "I(g == 'a') ~ x",
        "real ~ .",
    ],
)
def test_new_rows_are_encoded_as_the_data_were(formula):
    data = table()
    model = vb.models.glm(formula, data)
    draws = {name: model.constrain(nearby(model, 4))[name] for name in model.parameter_names if name != "sigma"}
    one = model.expected(data.iloc[7].to_dict())(draws)
    np.testing.assert_allclose(one, model.expected()(draws)[:, 7:8], atol=1e-9)


def test_categories_are_told_from_numbers():
    data = table(12_000).assign(h=lambda d: d.h.astype("category"), code=lambda d: d.h.astype(str).astype("category"))
    model = vb.models.glm("real ~ x + I(x > 0) + h + code:w", data)
    draws = model.constrain(nearby(model, 2))
    row = {"x": data.x[0], "w": data.w[0], "h": int(data.h[0]), "code": str(data.code[0])}
    np.testing.assert_allclose(model.expected(row)(draws), model.expected()(draws)[:, :1])
    with pytest.raises(vb.InputError, match="12000 categories"):
        vb.models.glm("real ~ C(x)", data)


def test_a_column_may_be_called_offset():
    data = table().assign(offset=lambda d: np.log(d.exposure))
    formulas = {"count ~ x + offset(log(exposure))": None, "count ~ x + offset(offset)": None, "count ~ x": "offset"}
    models = [vb.models.glm(formula, data, "poisson", offset=offset) for formula, offset in formulas.items()]
    assert len({model.logp(np.ones((1, 2)))[0] for model in models}) == 1


def test_centring_follows_how_much_each_group_knows():
    assert vb.models.glm("real ~ x + (1 | g)", table(3000)).centered == (True,)
    assert vb.models.glm("hit ~ x + (1 | g)", table(30), "bernoulli").centered == (False,)


@pytest.mark.parametrize(
    ("formula", "settings", "message"),
    [
        ("real ~ expousre", {}, "Did you mean 'exposure'"),
        ("real ~ x + (1 | town)", {}, "Unknown column 'town'"),
        ("real ~ gappy", {}, "'gappy' is missing in 1 of 150 rows .first: row 4"),
        ("real ~ (1 | gappy)", {}, "'gappy' is missing"),
        ("real ~ log(x)", {}, "is nan in row"),
        ("real ~ text", {}, "looks like numbers"),
        ("real ~ day", {}, "convert it"),
        ("g ~ x", {"family": "bernoulli"}, "one numeric column"),
        ("count ~ x", {"family": "bernoulli"}, "needs 0 or 1"),
        ("real ~ x", {"family": "poisson"}, "whole numbers"),
        ("real ~ x", {"family": "lognormal"}, "above 0"),
        ("hits ~ x", {"family": "binomial"}, "trials"),
        ("hits ~ x", {"family": "binomial", "trials": 2}, "from 0 to the trials"),
        ("real ~ x", {"family": "poison"}, "Did you mean 'poisson'"),
        ("real ~ x", {"priors": {"X": priors.Normal()}}, "Did you mean 'x'"),
        ("real ~ x", {"priors": {"sigma": priors.Normal()}}, "HalfNormal"),
        ("real ~ x", {"priors": {"x": 2}}, "use Normal"),
        ("real ~ x + (x | g)", {}, "Cannot"),
        ("real ~ x | g", {}, "Cannot"),
        ("real ~ x +", {}, "Cannot read"),
        ("~ x", {}, "Cannot"),
        ("real ~ 0", {}, "at least one coefficient"),
        ("real", {}, "write it as text"),
        ("real ~ print(x)", {}, "Unknown function"),
        ("real ~ np.save(x)", {}, "Unknown function"),
        ("real ~ I(x.values)", {}, "formulas allow only"),
        ("real ~ I([a for a in x])", {}, "formulas allow only"),
        ("real ~ I(x + 9 ** 9 ** 9)", {}, "formulas allow only"),
        ("real ~ x", {"offset": "len(x)"}, "Unknown function"),
        ("real ~ poly(x, 100000)", {}, "up to 200"),
    ],
)
def test_bad_models_are_refused_in_one_line(formula, settings, message):
    data = table().assign(gappy=lambda d: d.x.where(d.index != 3), text=lambda d: d.w.astype(str))
    with pytest.raises(vb.InputError, match=message) as caught:
        vb.models.glm(formula, data.assign(day=pd.Timestamp("2020-01-01")), **settings)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"x": 0, "h": 1, "g": "z"}, "level 'z'"),
        ({"x": 0, "h": 7, "g": "a"}, "not among the model's"),
        ({"h": 1, "g": "a"}, "Unknown column 'x'"),
        ({"x": None, "h": 1, "g": "a"}, "missing"),
        ({"x": "high", "h": 1, "g": "a"}, "Cannot evaluate"),
    ],
)
def test_bad_new_rows_are_refused(row, message):
    with pytest.raises(vb.InputError, match=message):
        vb.models.glm("real ~ x + C(h) + (1 | g)", table()).predictive(row)


def test_conjugate_evidence_is_the_multivariate_t_density_of_the_data():
    data = table(25)
    x, y, cov = data[["x", "w"]].to_numpy(), data.real.to_numpy(), np.array([[2, 0.5], [0.5, 1]])
    model = vb.models.linear_regression(x, y, prior_mean=[1, 0], prior_cov=cov, prior_shape=3, prior_scale=2)
    marginal = stats.multivariate_t(x[:, 0], 2 / 3 * (np.eye(25) + x @ cov @ x.T), df=6)
    assert model.exact_posterior().log_evidence == pytest.approx(marginal.logpdf(y))
    assert model.expected([1, 2])({"beta": np.array([[1.0, 3.0]])}) == 7
