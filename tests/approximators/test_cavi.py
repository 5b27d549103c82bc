import pickle

import numpy as np
import pytest
from scipy import special, stats

import vbdecide as vb
from tests.models.examples import EXACT, table
from vbdecide.models import priors

Y = np.random.default_rng(0).normal(3, 2, 40)
MODELS = {name: EXACT[name] for name in ("gaussian", "conjugate", "known noise", "schools", "hierarchy")} | {
    "schools, centred": lambda: vb.models.eight_schools(centered=True),
    "precise groups": lambda: vb.models.normal_hierarchy(Y, 0.02),
    "vague groups": lambda: vb.models.normal_hierarchy(Y, 30, centered=True, mu_prior=priors.Flat()),
    "ridge": lambda: vb.models.gaussian([50, -50], [[1, 0.999999], [0.999999, 1]]),
}


@pytest.mark.parametrize("name", MODELS)
def test_trace_rises_to_the_true_elbo_of_a_stationary_point(name):
    model = MODELS[name]()
    q = pickle.loads(pickle.dumps(vb.fit(model, "cavi", rng=0)))
    trace = q.convergence.trace
    assert q.convergence.converged
    assert (np.diff(trace) >= 0).all()
    assert trace[-1] <= model.exact_posterior().log_evidence
    z = q.density.sample(2**15, np.random.default_rng(0))
    value, grad = model.logp_and_grad(z)
    # No shift or stretch of any one coordinate can raise the ELBO.
    terms = np.column_stack([value - q.density.log_prob(z) - trace[-1], grad, (z - z.mean(axis=0)) * grad + 1])
    assert np.abs(terms.mean(axis=0) / terms.std(axis=0)).max() * np.sqrt(len(z)) < 4.5


def test_bivariate_gaussian_known_answers():
    q = vb.fit(vb.models.gaussian([1, 2], [[1, 0.9], [0.9, 1]]), "cavi")
    np.testing.assert_allclose(q.density.sd**2, 0.19)
    np.testing.assert_allclose(q.density.mean, [1, 2])
    shortfalls = q.convergence.trace[-1] - np.array(q.convergence.trace[:5])
    assert q.convergence.trace[-1] == pytest.approx(-0.83037, abs=1e-5)
    np.testing.assert_allclose(shortfalls[1:] / shortfalls[:-1], 0.9**4)


@pytest.fixture(scope="module")
def iris():
    from sklearn.datasets import load_iris

    return load_iris().data[:, [2, 1]]


def test_mixture_agrees_with_scikit_learn(iris):
    from sklearn.mixture import BayesianGaussianMixture

    peer = BayesianGaussianMixture(
        n_components=2, weight_concentration_prior_type="dirichlet_distribution", reg_covar=0, tol=1e-12, random_state=0
    ).fit(iris)
    model = vb.models.bayesian_mixture(
        iris,
        2,
        concentration=peer.weight_concentration_prior_,
        mean=peer.mean_prior_,
        mean_precision=peer.mean_precision_prior_,
        df=peer.degrees_of_freedom_prior_,
        scatter=peer.covariance_prior_,
    )
    q = vb.fit(model, "cavi", rng=0)
    factors = q.density.factors
    ours, theirs = np.argsort(factors.mean[:, 0]), np.argsort(peer.means_[:, 0])
    assert q.convergence.converged
    np.testing.assert_allclose(factors.mean[ours], peer.means_[theirs], rtol=1e-5)
    np.testing.assert_allclose(factors.concentration[ours], peer.weight_concentration_[theirs], rtol=1e-5)
    np.testing.assert_allclose(
        (factors.scatter / factors.df[:, None, None])[ours], peer.covariances_[theirs], rtol=1e-4
    )
    draws = q.sample(20_000, rng=0)
    np.testing.assert_allclose(draws["sorted_weights"].mean(axis=0), peer.weights_[theirs], atol=0.002)
    np.testing.assert_allclose(
        np.linalg.inv(draws["sorted_covariances"]).mean(axis=0), peer.precisions_[theirs], atol=0.05
    )


def test_mixture_elbo_counts_every_constant(iris):
    """With assignments summed out the ELBO is higher by their KL, which vanishes for distant clusters."""
    model = vb.models.bayesian_mixture(
        iris + 300 * (np.arange(150) % 3)[:, None] * [1, 0], 3, scatter=1, mean_precision=1e-6
    )
    q = vb.fit(model, "cavi", rng=0)
    z = q.density.sample(200, np.random.default_rng(0))
    np.testing.assert_allclose(model.logp(z) - q.density.log_prob(z), q.convergence.trace[-1], atol=1e-6)
    grad = model.logp_and_grad(z := q.density.sample(8000, np.random.default_rng(0)))[1]
    terms = np.hstack([grad, (z - z.mean(axis=0)) * grad + 1])
    assert np.abs(terms.mean(axis=0) / terms.std(axis=0)).max() * np.sqrt(len(z)) < 4.5


def test_mixture_density_matches_scipy(iris):
    model = vb.models.bayesian_mixture(iris, 2, concentration=2, mean=0, mean_precision=0.5, df=5, scatter=[2, 3])
    z = model.initial_point()[None]
    v = {name: values[0] for name, values in model.constrain(z).items()}
    parts = list(zip(v["weights"], v["means"], v["covariances"], v["precision_factors"], strict=True))
    rows = [np.log(w) + stats.multivariate_normal(m, c).logpdf(iris) for w, m, c, _ in parts]
    assert model.log_likelihood(z)[0] == pytest.approx(special.logsumexp(rows, axis=0).sum())
    prior = stats.dirichlet([2, 2]).logpdf(v["weights"])
    for _, mean, cov, factor in parts:
        prior += stats.multivariate_normal(cov=2 * cov).logpdf(mean) + np.log(4 * factor[0, 0] ** 2 * factor[1, 1])
        prior += stats.wishart(5, np.diag([1 / 2, 1 / 3])).logpdf(factor @ factor.T)
    assert model.log_prior(z)[0] - model.log_jacobian(z)[0] == pytest.approx(prior)


def test_overlapping_clusters_climb_for_long_and_one_seed_gives_one_result():
    model = vb.models.bayesian_mixture(table()["size"], 4)
    first, second = (vb.fit(model, "cavi", rng=1).convergence for _ in range(2))
    assert first == second
    assert first.converged
    assert len(first.trace) > 20


def test_a_large_model_without_exact_updates_is_refused():
    with pytest.raises(vb.InputError, match="limited to 50"):
        vb.fit(vb.Model(lambda p: -p["x"] @ p["x"], {"x": vb.real(51)}), "cavi", rng=0)
