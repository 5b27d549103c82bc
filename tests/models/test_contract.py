"""What every built-in model must satisfy."""

import pickle

import numpy as np
import pytest
from scipy import special

import vbdecide as vb
from tests.models.examples import ALL, EXACT, REGRESSIONS, nearby, table
from vbdecide.distributions.densities import MultivariateT
from vbdecide.models import priors


def differences(function, z):
    return np.stack([(function(z + step) - function(z - step)) / 2e-6 for step in 1e-6 * np.eye(z.shape[1])], axis=-1)


@pytest.mark.parametrize("name", ALL)
def test_density_gradient_and_transforms_agree(name):
    model = pickle.loads(pickle.dumps(ALL[name]()))
    assert isinstance(model, vb.Model)
    z = nearby(model, 300)
    value, grad = model.logp_and_grad(z)
    np.testing.assert_allclose(model.logp(z), value, rtol=1e-13)
    np.testing.assert_allclose(grad[:3], differences(model.logp, z[:3]), rtol=1e-5, atol=1e-5)
    alone = model.logp_and_grad(z[-1:])
    np.testing.assert_allclose(alone[0], value[-1:], rtol=1e-12)
    np.testing.assert_allclose(alone[1], grad[-1:], rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(model.unconstrain(model.to_draws(z)), z, atol=1e-10)
    if (hessian := model.hessian(z[0])) is not None:
        expected = differences(lambda at: model.logp_and_grad(at)[1], z[:1])[0]
        np.testing.assert_allclose(hessian, expected, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("name", ALL)
def test_wild_points_give_no_nan_and_no_warning(name):
    model = ALL[name]()
    z = nearby(model, 40, spread=500)
    with np.errstate(all="raise"):
        values = np.r_[model.logp(z), model.logp_and_grad(z)[0], model.logp(z[:1])]
    assert (values < model.logp(model.initial_point()[None])).all()


@pytest.mark.parametrize("name", EXACT)
def test_exact_draws_satisfy_steins_identities(name):
    """For draws of the model's own density, E grad = 0 and E (z - mean) grad' = -I."""
    model = EXACT[name]()
    z = model.exact_posterior().density.sample(2**15, np.random.default_rng(0))
    grad = model.logp_and_grad(z)[1]
    centred = z - z.mean(axis=0)
    terms = np.hstack([grad, (centred[:, :, None] * grad[:, None] + np.eye(model.dim)).reshape(len(z), -1)])
    assert np.abs(terms.mean(axis=0) / terms.std(axis=0)).max() * np.sqrt(len(z)) < 4.5


@pytest.mark.parametrize("name", EXACT)
def test_log_evidence_matches_importance_sampling(name):
    model, rng = EXACT[name](), np.random.default_rng(0)
    exact = model.exact_posterior()
    draws = exact.density.sample(4096, rng, stratified=True)
    np.testing.assert_allclose(exact.density.log_prob(draws), model.logp(draws) - exact.log_evidence, atol=1e-8)
    proposal = MultivariateT(draws.mean(axis=0), np.linalg.cholesky(np.cov(draws.T)), 5)
    z = proposal.sample(100_000, rng)
    assert special.logsumexp(model.logp(z) - proposal.log_prob(z)) - np.log(len(z)) == pytest.approx(
        exact.log_evidence, abs=0.04
    )


@pytest.mark.parametrize(("rows", "varying"), [(4, False), (12, False), (12, True)])
def test_quadrature_matches_the_dense_marginal_density(rows, varying):
    """Four rows are fewer than the coefficients: a funnel, on which importance sampling is no judge."""
    data, half = table(rows), priors.HalfNormal(1)
    chosen = {"beta": priors.Normal(0, 1), "sigma": half} | ({"sd_g": half} if varying else {})
    model = vb.models.glm("real ~ x * w + exposure" + " + (1 | g)" * varying, data, priors=chosen)
    x, same = model.rows.x, np.equal.outer(*[data.g.to_numpy()] * 2) * varying
    u = np.linspace(-12, 3, 151)
    sigma, tau = np.exp(np.meshgrid(u, u, indexing="ij"))[..., None, None]
    cov = x @ x.T + sigma**2 * np.eye(rows) + tau**2 * same
    squares = np.linalg.solve(cov, model.rows.y) @ model.rows.y
    joint = -(np.linalg.slogdet(2 * np.pi * cov)[1] + squares) / 2 + np.add.outer(*[half.of_log(u)[0]] * 2)
    exact = model.exact_posterior()
    assert exact.log_evidence == pytest.approx(special.logsumexp(joint) + 2 * np.log(0.1), abs=1e-4)
    draws = model.to_draws(exact.density.sample(2**14, np.random.default_rng(0), stratified=True))
    assert draws["sigma"].mean() == pytest.approx(special.softmax(joint).sum(axis=1) @ np.exp(u), rel=1e-3)


@pytest.mark.parametrize("centered", [False, True])
def test_eight_schools_known_answers(centered):
    model = vb.models.eight_schools(centered)
    exact = model.exact_posterior()
    draws = model.to_draws(exact.density.sample(2**15, np.random.default_rng(0), stratified=True))
    first = draws["theta"][:, 0]
    assert list(draws) == ["mu", "tau", "theta"]
    assert exact.log_evidence == pytest.approx(-31.31135, abs=1e-5)
    found = [draws["mu"].mean(), draws["tau"].mean(), first.mean(), first.std()]
    np.testing.assert_allclose(found, [4.39682, 3.59771, 6.21188, 5.59313], atol=0.005)
    assert np.quantile(first, 0.95) == pytest.approx(16.11192, abs=0.08)


@pytest.mark.parametrize("name", REGRESSIONS)
def test_no_exact_posterior_is_claimed_without_the_structure(name):
    assert REGRESSIONS[name]().exact_posterior() is None


def test_improper_posteriors_are_not_exact():
    flat = priors.Flat()
    assert vb.models.normal_hierarchy([1, 2], 1, mu_prior=flat, tau_prior=flat).exact_posterior() is None
    assert vb.models.glm("real ~ x + I(2 * x)", table(), priors={"beta": flat}).exact_posterior() is None
    assert vb.models.glm("I(3 * x) ~ x", table()).exact_posterior() is None
    assert vb.models.glm("y ~ 1", {"y": [2.0] * 9}).exact_posterior() is None


@pytest.mark.parametrize("prior_mean", [0, 60, 75, 90, 400])
def test_a_prior_at_odds_with_the_data_is_integrated_rightly(prior_mean):
    """Either the noise is small and the data win, or it is large and the prior does; some cases hold both."""
    y = np.random.default_rng(0).normal(size=12)
    chosen = {"Intercept": priors.Normal(prior_mean, 8), "sigma": priors.HalfCauchy(1)}
    exact = vb.models.glm("y ~ 1", {"y": y}, priors=chosen).exact_posterior()
    u = np.linspace(-5, 12, 20_001)
    variance = np.exp(2 * u) / 12 + 64
    log_density = chosen["sigma"].of_log(u)[0] - 11 * u - 6 * y.var() * np.exp(-2 * u)
    log_density -= (np.log(variance) + (y.mean() - prior_mean) ** 2 / variance) / 2
    drawn = exact.density.sample(2**14, np.random.default_rng(0), stratified=True)[:, 1]
    cdf = np.cumsum(special.softmax(log_density))
    assert np.abs(np.searchsorted(np.sort(drawn), u) / len(drawn) - cdf).max() < 0.003


def test_mixture_takes_plain_numbers_in_one_dimension():
    model = vb.models.gaussian_mixture([1, 1], [-3, 3], [1, 4])
    expected = 0.5 * (np.exp(-4.5) + np.exp(-9 / 8) / 2) / np.sqrt(2 * np.pi)
    assert np.exp(model.logp(np.zeros((1, 1)))[0]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: vb.models.gaussian([0, 0], [[1, 2], [2, 1]]), "positive definite"),
        (lambda: vb.models.gaussian([0, 0], [[1, 0], [0.5, 1]]), "not symmetric"),
        (lambda: vb.models.gaussian([0, np.nan], 1), "missing"),
        (lambda: vb.models.gaussian_mixture([1, 1], [0], [1]), "each component"),
        (lambda: vb.models.normal_hierarchy([1, 2], [1, 0]), "above 0"),
        (lambda: vb.models.linear_regression(X=np.ones((3, 2)), y=[1, 2]), "one row for each"),
        (lambda: vb.models.linear_regression("real ~ (1 | g)", table()), "use vb.models.glm"),
        (lambda: priors.Normal(0, -1), "above 0"),
    ],
)
def test_bad_input(build, message):
    with pytest.raises(vb.InputError, match=message):
        build()
