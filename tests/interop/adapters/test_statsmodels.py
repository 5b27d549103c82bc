import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats

import vbdecide as vb
from tests.interop.checks import check_model, points
from vbdecide.interop import as_approximation, as_model, from_statsmodels

pytestmark = pytest.mark.filterwarnings("ignore:.*converge")


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=90), "g": np.arange(90) % 5, "h": np.arange(90) % 3})
    counts = rng.negative_binomial(2, 1 / (1 + np.exp(0.4 * frame.x + 0.2 * frame.g) / 2))
    return frame.assign(n=counts, y=(counts > 1).astype(int), r=rng.gamma(4, np.exp(0.2 * frame.x) / 4))


def mixed(kind, data):
    formula = "y ~ x" if kind is sm.BinomialBayesMixedGLM else "n ~ x"
    return kind.from_formula(formula, {"g": "0 + C(g)", "h": "0 + C(h)"}, data, vcp_p=0.7, fe_p=1.5)


@pytest.mark.parametrize("kind", [sm.BinomialBayesMixedGLM, sm.PoissonBayesMixedGLM])
def test_mixed_density_is_statsmodels_own(kind, data):
    theirs = mixed(kind, data)
    z = points(model := as_model(theirs))
    check_model(model, z)
    steps = 1e-6 * np.eye(model.dim)
    for row, density in zip(z, model.logp(z), strict=True):
        jacobian = (model.centred(row + steps) - model.centred(row - steps)) / 2e-6
        x = np.concatenate([model.constrain(row[None])[name] for name in model.parameter_names], axis=None)
        assert density == pytest.approx(theirs.logposterior(x) + np.linalg.slogdet(jacobian)[1], rel=1e-8)


def test_variance_parameters_are_log_sds_and_the_covariance_is_a_vector(data):
    result = mixed(sm.BinomialBayesMixedGLM, data).fit_vb(mean=np.zeros(12), sd=np.full(12, 0.5))
    q = as_approximation(result)
    np.testing.assert_allclose(q.density.centred.sd, np.r_[result.fe_sd, result.vcp_sd, result.vc_sd])
    draws = q.sample(4096, 0, stratified=True)
    np.testing.assert_allclose(np.median(draws["sd"], axis=0), np.exp(result.vcp_mean), rtol=0.01)
    assert draws["x"].std() == pytest.approx(result.fe_sd[1], rel=0.01)
    assert (q.method, draws.coords["sd"]) == ("meanfield", (("g", "h"),))
    z, x = q.model.unconstrain(draws)[:50], draws.matrix(q.model.parameter_names)[:50]
    ratios = [result.model.logposterior(row) for row in x] - q.density.centred.log_prob(x)
    np.testing.assert_allclose(q.model.logp(z) - q.density.log_prob(z), ratios)
    assert q.convergence.converged == result.optim_retvals.success


def test_map_fit_keeps_its_covariance(data):
    result = mixed(sm.PoissonBayesMixedGLM, data).fit_map()
    cov = result.cov_params().to_numpy()
    np.testing.assert_allclose(as_approximation(result).density.centred.cov, (cov + cov.T) / 2, atol=1e-12)


LIKELIHOODS = {
    "logit": (lambda d: smf.logit("y ~ x", d), lambda m, p: m.loglike(p)),
    "poisson": (lambda d: smf.glm("n ~ x", d, offset=d.r, family=sm.families.Poisson()), lambda m, p: m.loglike(p)),
    "ols": (lambda d: smf.ols("r ~ x", d), lambda m, p: m.loglike(p[:-1], scale=p[-1] ** 2)),
    "gamma": (
        lambda d: smf.glm("r ~ x", d, family=sm.families.Gamma(sm.families.links.Log())),
        lambda m, p: m.loglike(p[:-1], scale=p[-1]),
    ),
    "negative binomial": (
        lambda d: smf.negativebinomial("n ~ x", d),
        lambda m, p: stats.nbinom.logpmf(m.endog, 1 / p[2], 1 / (1 + p[2] * np.exp(m.exog @ p[:2]))).sum(),
    ),
}


@pytest.mark.parametrize("name", LIKELIHOODS)
@pytest.mark.parametrize("fitted", [False, True])
def test_likelihood_with_a_prior(name, fitted, data):
    build, loglike = LIKELIHOODS[name]
    theirs = build(data)
    model = from_statsmodels(theirs.fit(disp=0) if fitted else theirs, {"x": stats.t(3), "*": 2})
    z = points(model)
    values = np.column_stack([z[:, :2], np.exp(z[:, 2:])])
    prior = stats.t(3).logpdf(z[:, 1]) + stats.norm(0, 2).logpdf(np.delete(values, 1, axis=1)).sum(axis=1)
    expected = [loglike(theirs, row) for row in values] + prior + z[:, 2:].sum(axis=1)
    np.testing.assert_allclose(model.logp(z), expected, rtol=1e-9)
    check_model(model, z)


def test_likelihood_results_are_a_normal(data):
    result = smf.logit("y ~ x", data).fit(disp=0)
    draws = as_approximation(result).sample(4096, 0, stratified=True)
    assert (draws["x"].mean(), draws["x"].std()) == pytest.approx((result.params["x"], result.bse["x"]), rel=0.01)


def test_refusals(data):
    logit = smf.logit("y ~ x", data)
    with pytest.raises(vb.InputError, match="from_statsmodels"):
        as_model(logit)
    with pytest.raises(vb.InputError, match="'Intercept' has no prior"):
        from_statsmodels(logit, {"x": 1})
    with pytest.raises(vb.InputError, match="Did you mean 'Intercept'"):
        from_statsmodels(logit, {"intercept": 1, "*": 1})
    with pytest.raises(vb.InputError, match="no plain likelihood"):
        from_statsmodels(smf.mixedlm("r ~ x", data, groups=data.g), 1)


def test_large_mixed_designs_and_batches_give_the_same_density(data, monkeypatch):
    theirs = mixed(sm.PoissonBayesMixedGLM, data)
    z = points(dense := as_model(theirs), 300)
    monkeypatch.setattr("vbdecide.interop.adapters.statsmodels.mixed._MOST_DENSE_ENTRIES", 0)
    check_model(model := as_model(theirs), z)
    np.testing.assert_allclose(model.logp_and_grad(z)[1][-3:], dense.logp_and_grad(z[-3:])[1])


def test_multinomial_results_keep_each_standard_error(data):
    result = sm.MNLogit(data.h, sm.add_constant(30 * data.x)).fit(disp=0)
    draws = as_approximation(result).sample(4096, 0, stratified=True)
    np.testing.assert_allclose([draws[name].std(axis=0) for name in ("const", "x")], result.bse, rtol=0.01)


def test_mixed_linear_results_give_the_variance_itself():
    rng, g = np.random.default_rng(0), np.arange(600) % 60
    frame = pd.DataFrame({"y": 10 * rng.normal(size=60)[g] + 5 * rng.normal(size=600), "g": g})
    result = smf.mixedlm("y ~ 1", frame, groups="g").fit()
    variance = as_approximation(result).sample(4096, 0, stratified=True)["g Var"]
    assert variance.mean() == pytest.approx(result.cov_re.iloc[0, 0], rel=0.01)
    # A variance estimated from 60 well-measured groups has this relative error.
    assert variance.std() / variance.mean() == pytest.approx(np.sqrt(2 / 59), rel=0.15)


@pytest.mark.filterwarnings("ignore:The InversePower link")
def test_an_inverse_link_has_no_density_where_a_mean_is_negative(data):
    theirs = smf.glm("r ~ x", data, family=sm.families.Gamma())
    model = from_statsmodels(theirs, 10)
    assert model.logp(np.array([[-1.0, 0, 0]]))[0] == -np.inf
    check_model(model, model.initial_point() + 0.1 * points(model))
    draws = vb.fit(model, "laplace", rng=0).sample(1024, 0, stratified=True)
    assert draws["x"].mean() == pytest.approx(theirs.fit().params["x"], abs=0.01)


@pytest.mark.parametrize("kind", ["wls", "glm"])
def test_rows_of_no_weight_are_left_out(kind, data):
    weights = 1.0 * (data.g > 1)
    if kind == "wls":
        weighted, dropped = smf.wls("r ~ x", data, weights=weights), smf.ols("r ~ x", data[data.g > 1])
    else:
        weighted, dropped = smf.glm("r ~ x", data, var_weights=weights), smf.glm("r ~ x", data[data.g > 1])
    z = points(model := from_statsmodels(weighted, 3))
    np.testing.assert_allclose(model.logp(z), from_statsmodels(dropped, 3).logp(z))
    check_model(model, z)


def test_the_prior_is_known_apart_from_the_likelihood(data):
    theirs = smf.logit("y ~ x", data)
    z = points(model := from_statsmodels(theirs, 2))
    np.testing.assert_allclose(model.prior_model().logp(z), stats.norm(0, 2).logpdf(z).sum(axis=1))
    theirs = mixed(sm.PoissonBayesMixedGLM, data)
    z = points(model := as_model(theirs))
    means = [np.exp(theirs.exog @ x[:2] + theirs.exog_vc @ x[4:]) for x in model.centred(z)]
    np.testing.assert_allclose(model.log_likelihood(z), stats.poisson.logpmf(data.n, means).sum(axis=1))
