import numpy as np
import pytest
from scipy import optimize, stats

import vbdecide as vb
from vbdecide.approximators import (
    Alpha,
    DensityApproximation,
    StudentT,
    Variational,
    pareto_smoothed,
    unconstrained_fit,
    wasserstein_bounds,
)
from vbdecide.distributions.densities import Gaussian

GAMMA = vb.Model(lambda p: stats.gamma.logpdf(p["x"], 3, scale=0.2), {"x": vb.positive()}, vectorized=True)


def by_hand(model, mean, sd):
    return DensityApproximation(method="by hand", model=model, density=Gaussian(np.array(mean), np.array(sd)))


def test_the_chi_squared_fit_and_bound_agree_with_quadrature():
    z, step = np.linspace(-30, 5, 7001, retstep=True)
    log_p = stats.loggamma.logpdf(z, 3, np.log(0.2))

    def cubo(v):
        return np.log(step * np.exp(2 * log_p - stats.t.logpdf(z, 6, *v)).sum()) / 2

    best = optimize.minimize(cubo, [-0.7, 0.6], method="Nelder-Mead")
    q = vb.fit(GAMMA, Variational(StudentT(6), Alpha(2)), rng=0)
    assert q.convergence.converged
    assert (q.density.mean[0], q.density.scale[0, 0]) == pytest.approx(best.x, abs=0.02)
    bounds = wasserstein_bounds(q, n=20_000, rng=0)
    assert bounds.elbo.high < 0 < bounds.cubo.low < best.fun < bounds.cubo.high

    levels = (np.arange(10**5) + 0.5) / 10**5
    gaps = stats.loggamma.ppf(levels, 3, np.log(0.2)) - stats.t.ppf(levels, 6, *best.x)
    assert np.abs(gaps).mean() < bounds.wasserstein_1.value <= bounds.wasserstein_2.value
    assert np.sqrt(np.mean(gaps**2)) < bounds.wasserstein_2.value


@pytest.mark.parametrize("alpha", [1.5, 2])
def test_alpha_above_one_is_wider_than_the_posterior(alpha):
    cov = np.array([[1, 0.9], [0.9, 1]])

    def log_integral(sd):
        blend = alpha * np.linalg.inv(cov) + (1 - alpha) * np.eye(2) / sd**2
        return -np.linalg.slogdet(blend)[1] / 2 - 2 * (1 - alpha) * np.log(sd)

    best = optimize.minimize_scalar(log_integral, bounds=(1, 2)).x
    assert vb.fit(vb.models.gaussian([0, 0], cov), Alpha(alpha), rng=0).density.sd == pytest.approx(best, rel=0.04)


@pytest.mark.parametrize(
    "method", [lambda: Alpha(1), lambda: Alpha(0), lambda: Variational("meanfield", Alpha(2), "pathwise")]
)
def test_alphas_that_cannot_be_fitted_are_refused(method):
    with pytest.raises(vb.InputError, match="alpha"):
        vb.fit(GAMMA, method(), rng=0)


@pytest.mark.parametrize(("shift", "sd"), [(0, 1), (0.05, 1), (0.5, 1.2), (0, 0.9), (1, 2)])
def test_bounds_between_gaussians_have_their_closed_form(shift, sd):
    model, spare = vb.models.gaussian([0.0], 1), 2 * sd**2 - 1
    renyi = np.log(sd**2 / np.sqrt(spare)) + shift**2 / spare
    divergence = renyi + shift**2 + sd**2 - 1 - 2 * np.log(sd)
    bounds = wasserstein_bounds(by_hand(model, [shift], [sd]), n=20_000, rng=0)
    assert bounds.divergence.value == pytest.approx(divergence, rel=0.06, abs=1e-9)
    assert bounds.wasserstein_2.value == pytest.approx(2 * sd * (3 * np.expm1(divergence)) ** 0.25, rel=0.06, abs=0.01)
    assert np.hypot(shift, sd - 1) <= bounds.wasserstein_2.high < np.inf


def test_a_quantity_is_bounded_in_its_own_units():
    q = by_hand(vb.models.gaussian([0, 0], [1, 1e6]), [0.2, 0], [1, 1e3])
    bound = wasserstein_bounds(q, "10 * theta[0]", n=20_000, rng=0).wasserstein_1
    assert 2 < bound.value == pytest.approx(20 * np.sqrt(np.expm1(0.08)), rel=0.05)


def test_a_fit_that_is_too_narrow_has_no_finite_limit():
    bounds = wasserstein_bounds(by_hand(vb.models.gaussian([0.0], 1), [0.0], [0.4]), n=5000, rng=0)
    for bound in (bounds.wasserstein_1, bounds.wasserstein_2, bounds.divergence, bounds.cubo):
        assert bound.value == bound.high == np.inf and "5,000 draws" in bound.note


def test_mass_beyond_the_draws_leaves_no_finite_bound_though_khat_is_low():
    def contaminated(p):
        # A hundredth of the mass has an sd of 1,000, so the true distance is about 100.
        return np.logaddexp(-(p["x"] ** 2) / 2 - p["x"] ** 4 / 50, -(p["x"] ** 2) / 2e6 - np.log(1e5))

    wide = by_hand(vb.Model(contaminated, {"x": vb.real()}, vectorized=True), [0.0], [0.92])
    cut = stats.truncnorm(-1, 1)
    truncated = unconstrained_fit(vb.models.gaussian([0.0], 1), cut.rvs, cut.logpdf)
    for q in (wide, truncated):
        bounds = wasserstein_bounds(q, n=5000, rng=0)
        assert bounds.khat < 0.5 and bounds.wasserstein_1.value == np.inf and "Beyond" in bounds.wasserstein_1.note


def test_a_fit_without_a_fourth_moment_bounds_only_the_first_distance():
    model = vb.Model(lambda p: stats.t.logpdf(p["x"], 3.5), {"x": vb.real()}, vectorized=True)
    bounds = wasserstein_bounds(vb.fit(model, StudentT(3), rng=0), n=20_000, rng=0)
    assert bounds.wasserstein_1.high < 1 and bounds.wasserstein_2.value == np.inf


def test_an_infinite_divergence_is_flagged_though_the_optimum_settles():
    # On the log scale the left tail is exponential, so no Gaussian has a finite chi-squared divergence.
    model = vb.Model(lambda p: 199 * np.log(p["x"]) - p["x"], {"x": vb.positive()}, vectorized=True)
    with pytest.warns(vb.ConvergenceWarning, match="tails are too light"):
        assert not vb.fit(model, Alpha(2), rng=0).convergence.converged


def test_a_missed_mode_is_counted_though_the_ratios_are_constant():
    q = by_hand(vb.models.gaussian_mixture([0.5, 0.5], [[-8], [8]], [1, 1]), [8.0], [1.0])
    bounds = wasserstein_bounds(q, n=5000, rng=0)
    assert bounds.khat < 0.5 and bounds.wasserstein_1.low > 8


@pytest.mark.parametrize(("centered", "published"), [(True, 539), (False, 25.3)])
def test_eight_schools_has_the_published_bounds(centered, published):
    q = vb.fit(vb.models.eight_schools(centered), StudentT(40, independent=True), rng=0)
    values = [wasserstein_bounds(q, check_tails=False, rng=seed).wasserstein_2.value for seed in range(8)]
    assert abs(np.log(published) - np.log(values).mean()) < 2 * np.log(values).std(ddof=1) < 1.5


def test_khat_states_its_draws():
    assert "from 4,000 draws" in pareto_smoothed(vb.fit(vb.models.gaussian([0.0], 1), rng=0), rng=0).convergence.message
