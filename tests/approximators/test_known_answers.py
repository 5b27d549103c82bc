from itertools import pairwise

import numpy as np
import pytest
from scipy import integrate, optimize, special, stats

import vbdecide as vb
from vbdecide.approximators import (
    Alpha,
    ForwardKL,
    ImportanceWeighted,
    Minibatch,
    StudentT,
    Variational,
    evidence_bound,
    pareto_smoothed,
    refine,
)
from vbdecide.approximators.variational.parameterisations import GaussianParameterisation
from vbdecide.distributions.densities import Gaussian
from vbdecide.models import priors

COV = np.array([[1, 0.9], [0.9, 1]])
PAIR = vb.models.gaussian([0, 0], COV)


def two_modes(a):
    return vb.models.gaussian_mixture([0.5, 0.5], [[-a], [a]], [1, 1])


@pytest.mark.parametrize(
    ("a", "start", "mean", "sd", "kl"),
    [
        (2, 2, 0, 2.0470, 0.2265),
        (2.5, 2.5, 2.3861, 1.1365, 0.6665),
        (2.5, 0, 0, 2.3906, 0.4811),
        (3, 3, 2.9843, 1.0234, 0.6888),
        (3, 0, 0, 2.7438, 0.8406),
        (5, 5, 5, 1, 0.6931),
        (5, 0, 0, 4.2226, 3.3066),
    ],
)
def test_each_local_optimum_of_two_modes(a, start, mean, sd, kl):
    noise = np.linspace(-9, 9, 20_001)
    x, weights = mean + sd * noise, special.softmax(-(noise**2) / 2)
    by_quadrature = np.log(2 / sd) - 0.5 - weights @ np.logaddexp(-((x - a) ** 2) / 2, -((x + a) ** 2) / 2)
    assert by_quadrature == pytest.approx(kl, abs=2e-4)
    near = Gaussian(np.array([float(start)]), np.array([1.0 if start else a]))
    q = vb.fit(two_modes(a), Variational(start=near), rng=0)
    assert (q.density.mean[0], q.density.sd[0]) == pytest.approx((mean, sd), abs=0.02 * sd)
    best = refine(q, rng=0)
    assert (best.density.mean[0], best.density.sd[0], -best.elbo) == pytest.approx((mean, sd, kl), abs=0.003)


@pytest.mark.parametrize("a", [2, 2.5, 3, 5])
def test_forward_kl_covers_both_modes_and_a_mixture_fits_them(a):
    q = vb.fit(two_modes(a), ForwardKL(), rng=0).density
    assert np.r_[q.mean, q.sd] / np.sqrt(1 + a**2) == pytest.approx([0, 1], abs=0.02)
    assert vb.fit(two_modes(a), "mixture", rng=0).elbo == pytest.approx(0, abs=0.002)


@pytest.mark.parametrize("seed", range(2))
def test_a_mixture_keeps_both_components_in_a_funnel(seed):
    def funnel(p):
        return -(p["v"] ** 2) / 18 - np.sum(p["x"] ** 2, axis=1) * np.exp(-p["v"]) / 2 - 1.5 * p["v"]

    model = vb.Model(funnel, {"v": vb.real(), "x": vb.real(3)}, vectorized=True)
    q = vb.fit(model, Variational("mixture", tolerance=0.03), rng=seed)
    assert q.density.weights.min() > 0.4
    assert q.elbo > vb.fit(model, Variational("fullrank", tolerance=0.03), rng=seed).elbo + 0.5


def test_student_t_finds_its_degrees_of_freedom():
    target = stats.multivariate_t([1, 2], COV, df=4)
    model = vb.Model(lambda p: np.atleast_1d(target.logpdf(p["x"])), {"x": vb.real(2)}, vectorized=True)
    q = vb.fit(model, "student_t", rng=0).density
    assert q.df == pytest.approx(4, rel=0.1)
    assert q.scale @ q.scale.T == pytest.approx(COV, abs=0.04)


@pytest.mark.parametrize(("centered", "published"), [(True, 0.906), (False, 0.649)])
def test_eight_schools_has_the_published_khat(centered, published):
    q = vb.fit(vb.models.eight_schools(centered), StudentT(40, independent=True), rng=0)
    with pytest.warns(vb.ConvergenceWarning, match="k-hat"):
        khats = [pareto_smoothed(q, rng=seed).khat for seed in range(15)]
    assert np.mean(khats) == pytest.approx(published, abs=0.15)


def test_weighting_recovers_the_eight_schools_posterior():
    q = vb.fit(vb.models.eight_schools(), Variational("student_t", ForwardKL(), tolerance=0.05), rng=0)
    draws = pareto_smoothed(q, rng=0).sample(60_000, rng=0)
    first, weights = draws["theta"][:, 0], draws.weights
    means = weights @ np.c_[draws["mu"], draws["tau"], first]
    assert means == pytest.approx([4.39682, 3.59771, 6.21188], abs=0.08)
    assert np.sqrt(weights @ (first - means[2]) ** 2) == pytest.approx(5.59313, rel=0.02)
    assert weights @ (first < 16.11192) == pytest.approx(0.95, abs=0.004)
    assert evidence_bound(q, 200, n=200, rng=0).value == pytest.approx(-31.31135, abs=0.02)


def test_log_evidence_is_elbo_plus_kl():
    assert vb.fit(PAIR, rng=0).elbo == pytest.approx(-0.83037, abs=1e-4)
    rng = np.random.default_rng(0)
    x = rng.normal(1, 1, (20, 3))
    y = x @ [1, 0, -1] + rng.normal(size=20)
    model = vb.models.linear_regression(x, y, noise_sd=1)
    q, exact = vb.fit(model, rng=0), model.exact_posterior()
    p = exact.density
    precision, shift = np.linalg.inv(p.cov), q.density.mean - p.mean
    kl = (np.trace(precision @ q.density.cov) + shift @ precision @ shift - 3) / 2 + p.log_det - q.density.log_det
    assert kl > 0.1
    assert q.elbo + kl == pytest.approx(exact.log_evidence, abs=1e-6)


def test_the_elbos_interval_covers():
    q = vb.fit(PAIR, rng=0)
    bounds = [evidence_bound(q, n=500, rng=seed) for seed in range(200)]
    assert 0.9 <= np.mean([b.low < np.log(0.19) / 2 < b.high for b in bounds]) <= 0.99


def test_importance_weighted_bounds_rise_toward_the_evidence():
    q = vb.fit(vb.models.eight_schools(), rng=0)
    bounds = [evidence_bound(q, k, n=2000 if k < 100 else 500, rng=0) for k in (1, 4, 20, 400)]
    assert all(lower.high < upper.low for lower, upper in pairwise(bounds))
    assert 0 < -31.31135 - bounds[-1].low < (-31.31135 - bounds[0].value) / 5
    widths = [vb.fit(PAIR, ImportanceWeighted(k), rng=0).density.sd.mean() for k in (1, 4, 16)]
    assert widths[0] == pytest.approx(0.19**0.5, rel=0.01)
    assert np.all(np.diff(widths) > 0.1)


def test_the_signal_of_their_gradient_falls_as_one_over_root_k():
    model, rng = vb.models.gaussian([0.0], 1), np.random.default_rng(0)
    parameterisation, x = GaussianParameterisation(Gaussian(np.array([0.5]), np.array([1.2])), np.ones(1)), np.zeros(2)

    def one_term(k):
        noise = rng.standard_normal((k, 1))
        z = parameterisation.draw(x, noise)
        log_p, slopes = model.logp_and_grad(z)
        _, weights, by_share = ImportanceWeighted(k).of_ratios(
            (log_p - parameterisation.origin.log_prob(z))[None], np.zeros(1)
        )
        return parameterisation.pathwise(x, noise, z, slopes, weights.ravel(), by_share)[0]

    terms = np.array([[one_term(k) for _ in range(1500)] for k in (1, 4, 16)])
    signal = np.abs(terms.mean(axis=1)) / terms.std(axis=1)
    assert signal[0] == pytest.approx(0.5 / 1.2, abs=0.08)
    assert signal[0] > 1.3 * signal[1] > 1.3**2 * signal[2]


@pytest.mark.parametrize("alpha", [0.001, 0.3, 0.5, 0.8, 0.999])
def test_alpha_runs_from_reverse_to_forward_kl(alpha):
    def log_overlap(sd):
        blend = alpha * np.linalg.inv(COV) + (1 - alpha) * np.eye(2) / sd**2
        return -np.linalg.slogdet(blend)[1] / 2 - 2 * (1 - alpha) * np.log(sd)

    best = optimize.minimize_scalar(lambda sd: -log_overlap(sd), bounds=(0.1, 2)).x
    assert best == pytest.approx({0.001: 0.19**0.5, 0.999: 1}.get(alpha, best), abs=0.005)
    assert vb.fit(PAIR, Alpha(alpha), rng=0).density.sd == pytest.approx(best, rel=0.025)


def test_meanfield_agrees_with_statsmodels():
    from statsmodels.genmod.bayes_mixed_glm import BinomialBayesMixedGLM

    rng = np.random.default_rng(0)
    group, x = np.repeat(np.arange(12), 30), rng.normal(1, 1, 360)
    y = (rng.random(360) < special.expit(x - 1 + rng.normal(0, 1, 12)[group])).astype(float)
    peer = BinomialBayesMixedGLM(y, np.c_[np.ones(360), x], np.eye(12)[group], np.zeros(12, int), vcp_p=0.5, fe_p=2)
    theirs = peer.fit_vb(mean=np.zeros(15), sd=np.full(15, 0.5))
    chosen = {"beta": priors.Normal(0, 2), "sd_g": priors.LogNormal(0, 0.5)}
    model = vb.models.glm("y ~ x + (1 | g)", {"y": y, "x": x, "g": group}, "bernoulli", priors=chosen, centered=True)
    ours, sd = vb.fit(model, rng=0).density, np.r_[theirs.fe_sd, theirs.vcp_sd, theirs.vc_sd]
    assert (ours.mean - theirs.params) / sd == pytest.approx(0, abs=0.03)
    assert ours.sd == pytest.approx(sd, rel=0.02)


@pytest.mark.parametrize("declared", [True, False])
def test_score_gradients_see_a_jump(declared):
    def log_density(p):
        return -(p["x"] ** 2) / 2 + 2.0 * (p["x"] > 0.5)

    def elbo(v):
        return -(v[0] ** 2 + v[1] ** 2) / 2 + 2 * special.ndtr((v[0] - 0.5) / v[1]) + np.log(v[1])

    best = optimize.minimize(lambda v: -elbo(v), [0, 1], bounds=[(-3, 3), (0.1, 3)]).x
    q = vb.fit(vb.Model(log_density, {"x": vb.real()}, vectorized=True, differentiable=not declared), rng=0)
    assert np.r_[q.density.mean, q.density.sd] == pytest.approx(best, abs=0.02)


def test_score_and_pathwise_gradients_share_their_optimum():
    model = vb.Model(lambda p: 2 * np.log(p["x"]) - 5 * p["x"], {"x": vb.positive()}, vectorized=True)
    for gradient in ("score", "pathwise"):
        q = vb.fit(model, Variational(gradient=gradient), rng=0)
        assert np.r_[q.density.mean, q.density.sd] == pytest.approx([np.log(3 / 5) - 1 / 6, 3**-0.5], abs=0.01)
    assert integrate.quad(lambda x: np.exp(q.log_density({"x": x})) / x, 0, np.inf)[0] == pytest.approx(1)


@pytest.mark.parametrize("family", ["meanfield", "fullrank"])
def test_minibatches_reach_the_optimum_of_all_rows(family):
    rng = np.random.default_rng(0)
    x = rng.normal(2, 1, 5000)
    model = vb.models.glm("y ~ x", {"x": x, "y": rng.poisson(np.exp(0.3 * x))}, "poisson")
    whole, batched = (vb.fit(model, Variational(family, gradient=g), rng=0).density for g in ("auto", Minibatch(100)))
    assert (batched.mean - whole.mean) / whole.sd == pytest.approx(0, abs=0.05)
    assert batched.sd == pytest.approx(whole.sd, rel=0.03)


def test_rounds_are_averaged_once_memory_limits_the_draws(monkeypatch):
    monkeypatch.setattr("vbdecide.approximators.variational.problem._MOST_CELLS", 200 * 256)
    precision = 9 * np.eye(200) - 4 * (np.eye(200, k=1) + np.eye(200, k=-1))
    q = vb.fit(vb.models.gaussian(np.zeros(200), np.linalg.inv(precision)), rng=0)
    assert q.convergence.converged and q.convergence.draws > 256
    assert np.std(3 * q.density.sd) < 0.015


def test_a_non_centred_hierarchy_is_not_started_from_its_mode():
    rng = np.random.default_rng(0)
    group = rng.integers(15, size=150)
    model = vb.models.glm(
        "n ~ (1 | g)", {"n": rng.poisson(np.exp(rng.normal(0, 0.5, 15)[group])), "g": group}, "poisson"
    )
    full, mixture = (vb.fit(model, name, rng=0) for name in ("fullrank", "mixture"))
    assert full.convergence.evaluations < 100 and mixture.elbo > full.elbo + 0.1
