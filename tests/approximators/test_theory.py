"""The theory of variational Bayes on models that are not built in, against closed forms.

``RATE`` is Gamma(3, 1), so a fit is a normal with mean m and sd s for its logarithm.
"""

import numpy as np
import pytest
from scipy import integrate, optimize, special, stats

import vbdecide as vb
from vbdecide import approximators as ap

RATE = vb.Model(
    lambda p: 2 * np.log(p["x"]) - p["x"] - np.log(2),
    {"x": vb.positive()},
    grad=lambda p: {"x": 2 / p["x"] - 1},
    vectorized=True,
)
PROJECTION = np.array([np.log(3) - 1 / 6, 3**-0.5])
LEAST_KL = -(3 * PROJECTION[0] - 3 - np.log(2) + stats.norm(*PROJECTION).entropy())


def normal(cov):
    precision = np.linalg.inv(cov)
    return vb.Model(
        lambda p: -np.vecdot(p["x"], p["x"] @ precision) / 2,
        {"x": vb.real(len(cov))},
        grad=lambda p: {"x": -p["x"] @ precision},
        vectorized=True,
    )


def moments(q):
    return np.r_[q.density.mean, q.density.sd]


@pytest.mark.parametrize("gradient", ["pathwise", "score"])
def test_the_elbo_is_the_evidence_less_the_reverse_kl(gradient):
    q = vb.fit(RATE, ap.Variational(gradient=gradient), rng=0)
    assert moments(q) == pytest.approx(PROJECTION, abs=0.015)
    assert q.elbo == pytest.approx(-LEAST_KL, abs=1e-3)


def test_forward_kl_matches_moments():
    expected = [special.digamma(3), np.sqrt(special.polygamma(1, 3))]
    assert moments(vb.fit(RATE, ap.ForwardKL(), rng=0)) == pytest.approx(expected, abs=0.015)


@pytest.mark.parametrize("alpha", [0.3, 0.7])
def test_an_alpha_divergence_is_least_where_quadrature_says(alpha):
    u = np.linspace(-8, 4, 1000)

    def overlap(point):
        return integrate.simpson(np.exp(alpha * (3 * u - np.exp(u)) + (1 - alpha) * stats.norm.logpdf(u, *point)), x=u)

    best = optimize.minimize(lambda point: -overlap(point), PROJECTION, method="Nelder-Mead").x
    assert moments(vb.fit(RATE, ap.Alpha(alpha), rng=0)) == pytest.approx(best, abs=0.015)


def test_importance_weighted_bounds_rise_to_the_evidence():
    q = vb.fit(normal([[1, 0.4], [0.4, 1]]), rng=0)
    one, two, many = (ap.evidence_bound(q, k, rng=0) for k in (1, 2, 50))
    evidence = np.log(2 * np.pi * np.sqrt(0.84))
    assert one.value == pytest.approx(evidence + np.log(0.84) / 2, abs=0.02)
    assert one.high < two.value < many.value and many.value == pytest.approx(evidence, abs=0.01)


def test_linear_response_differentiates_the_optimum_under_a_tilt():
    """The tilt t log x gives Gamma(3 + t), whose projection has the mean log(3 + t) - 1 / (6 + 2 t)."""
    assert ap.linear_response(vb.fit(RATE, rng=0), rng=0).density.cov == pytest.approx(1 / 3 + 1 / 18, rel=0.02)


def test_in_large_samples_mean_field_inverts_the_diagonal_of_the_information():
    rng = np.random.default_rng(0)
    x = np.column_stack([np.ones(1000), rng.normal(1, 0.5, 1000)])
    y, information = rng.poisson(np.exp(x @ [2, 0.3])), (x.T * np.exp(x @ [2, 0.3])) @ x
    model = vb.Model(
        lambda p: p["b"] @ (y @ x) - np.exp(p["b"] @ x.T).sum(axis=1),
        {"b": vb.real(2)},
        grad=lambda p: {"b": (y - np.exp(p["b"] @ x.T)) @ x},
        vectorized=True,
    )
    limit = np.diag(information) ** -0.5
    assert vb.fit(model, rng=0).density.sd == pytest.approx(limit, rel=0.02)
    assert ap.predict_meanfield(model).sd_ratio == pytest.approx(
        limit / np.diag(np.linalg.inv(information)) ** 0.5, rel=0.02
    )


def test_the_donsker_varadhan_tilt_of_a_gamma_is_a_gamma():
    draws = vb.reference(RATE, "exact", rng=0).draws
    tilted = ap.tilt(draws, -draws["x"])
    assert (tilted.log_normaliser, tilted.draws.weights @ draws["x"]) == pytest.approx((-3 * np.log(2), 1.5), abs=1e-3)


def test_regret_is_within_its_wasserstein_bound():
    report = vb.evaluate(vb.fit(RATE, rng=0), vb.Decision(vb.losses.Quantile(0.95), "x"), rng=0)
    x = stats.gamma.ppf((np.arange(10**5) + 0.5) / 10**5, 3)
    fitted = np.exp(stats.norm.ppf((np.arange(10**5) + 0.5) / 10**5, *PROJECTION))

    def risk(action):
        return np.maximum(0.95 * (x - action), 0.05 * (action - x)).mean()

    assert report.regret.value == pytest.approx(risk(report.action) - risk(np.quantile(x, 0.95)), rel=0.05)
    assert report.regret.high < np.abs(x - fitted).mean()


def calibrated_sd(noise, level=0.9):
    """The best sd for a standard normal posterior, when the outcome adds noise: risk is pdf(top) times its sd."""
    top = special.ndtri(level)

    def tail(loss):
        return 1 - np.diff(special.ndtr([top - loss / (1 - level), top + loss / level])).item() - 0.1

    rate = stats.norm.pdf(top) / optimize.brentq(tail, 0, 10) / np.hypot(1, noise)
    return optimize.brentq(lambda sd: 1 / sd - sd - rate * sd / np.hypot(sd, noise), 0.01, 1)


def test_loss_calibration_for_a_future_outcome():
    def simulate(draws, rng):
        return draws["x"][:, 0] + rng.normal(size=len(draws["x"]))

    q = vb.fit(normal([[1.0]]), ap.LossCalibrated(vb.Decision(vb.losses.Quantile(0.9), predictive=simulate)), rng=0)
    assert q.convergence.converged and moments(q) == pytest.approx([0, calibrated_sd(1)], abs=0.02)
    assert calibrated_sd(1) > calibrated_sd(0) + 0.08


def test_loss_calibration_treats_units_alike_whatever_their_scale():
    sds = np.array([1, 1000, 0.001])
    q = vb.fit(normal(np.diag(sds**2)), ap.LossCalibrated(vb.Decision(vb.losses.Quantile(0.9), "x")), rng=0)
    assert q.convergence.converged and q.density.sd / sds == pytest.approx(calibrated_sd(0), abs=0.02)


def test_loss_calibration_takes_new_rows():
    model = vb.models.glm("y ~ 1", {"y": [1.0, 3]}, priors={"sigma": 2**0.5, "beta": vb.models.priors.Flat()})
    q = vb.fit(model, ap.LossCalibrated(vb.Decision(vb.losses.Quantile(0.9), predictive={"y": 0})), rng=0)
    assert moments(q) == pytest.approx([2, calibrated_sd(2**0.5)], abs=0.02)


def test_the_tools_that_need_rows_match_closed_forms_on_a_numpyro_model():
    numpyro = pytest.importorskip("numpyro")
    rng = np.random.default_rng(0)
    design = np.c_[np.ones(400), rng.normal(1, 1, 400)]
    y = design @ [1, 2] + rng.normal(size=400)

    def regression():
        beta = numpyro.sample("beta", numpyro.distributions.Normal(0, 3).expand([2]))
        with numpyro.plate("rows", len(y)):
            numpyro.sample("y", numpyro.distributions.Normal(design @ beta, 1), obs=y)

    model, precision = vb.interop.from_numpyro(regression), design.T @ design + np.eye(2) / 9
    for method in (vb.approximators.Variational(gradient=vb.approximators.Minibatch(50)), "cavi"):
        q = vb.fit(model, method, rng=0)
        mean, sd = q.density.centre_and_width()
        assert mean == pytest.approx(np.linalg.solve(precision, design.T @ y), abs=1e-3)
        assert sd == pytest.approx(np.diag(precision) ** -0.5, rel=0.02)
    spread = vb.approximators.bootstrap_calibrated(q, 40, rng=0).density.sd
    assert spread == pytest.approx(np.diag(np.linalg.inv(precision)) ** 0.5, rel=0.3)
    budget = vb.error_budget(q, vb.Decision("absolute", of="beta[1]"), rng=0)
    kl = (np.log(np.diag(precision)).sum() - np.linalg.slogdet(precision)[1]) / 2
    assert budget.kl["family"].value == pytest.approx(kl, abs=0.01)
