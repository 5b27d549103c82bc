import numpy as np
import pytest
from scipy import special, stats

import vbdecide as vb
from vbdecide.approximators import CoordinateAscent

Y = np.array([4.1, 5.3, 3.8, 6.0, 4.9, 7.2])
LEVELS = np.array([0.01, 0.1, 0.5, 0.9, 0.99])


def fitted(model, **options):
    q = vb.fit(model, CoordinateAscent(free_form=True, **options), rng=0)
    assert q.convergence.converged
    assert np.diff(q.convergence.trace).min() >= -q.convergence.noise > -0.02
    return q


def quantiles(q):
    return q.density.quantiles(np.tile(LEVELS[:, None], q.model.dim))


@pytest.mark.parametrize("rho", [0.9, 0.9999])
def test_a_gaussian_gets_its_conditional_variances(rho):
    def density(p):
        x, y = p["x"] - 3, p["y"] + 1
        return -(x**2 - 2 * rho * x * y + y**2) / (2 * (1 - rho**2))

    q, sd = fitted(vb.Model(density, {"x": vb.real(), "y": vb.real()}, vectorized=True)), np.sqrt(1 - rho**2)
    assert (quantiles(q) - [3, -1]) / sd - special.ndtri(LEVELS)[:, None] == pytest.approx(0, abs=0.01)


def test_the_normal_gamma_model_gets_its_textbook_updates():
    """mu | tau ~ N(0, 1 / (0.1 tau)), tau ~ Gamma(1, 1), and y ~ N(mu, 1 / tau)."""
    n = len(Y)

    def density(p):
        squares = ((Y - p["mu"][:, None]) ** 2).sum(axis=1) + 0.1 * p["mu"] ** 2
        return (n + 1) / 2 * np.log(p["tau"]) - p["tau"] * (1 + squares / 2)

    mean, shape, rate = Y.sum() / (n + 0.1), 1 + (n + 1) / 2, 1.0
    for _ in range(100):
        variance = rate / shape / (n + 0.1)
        rate = 1 + (((Y - mean) ** 2).sum() + 0.1 * mean**2 + (n + 0.1) * variance) / 2
    mu, log_tau = quantiles(fitted(vb.Model(density, {"mu": vb.real(), "tau": vb.positive()}, vectorized=True))).T
    assert mu == pytest.approx(stats.norm.ppf(LEVELS, mean, np.sqrt(variance)), abs=0.005)
    assert np.exp(log_tau) == pytest.approx(stats.gamma.ppf(LEVELS, shape) / rate, rel=0.005)


@pytest.mark.parametrize("centered", [False, True])
def test_the_grid_matches_the_exact_updates_of_a_hierarchy(centered):
    model = vb.models.eight_schools(centered)
    exact, q = vb.fit(model, "cavi"), fitted(model, tolerance=0.02)
    z = exact.density.sample(2**14, np.random.default_rng(0), stratified=True)
    assert q.elbo == pytest.approx(exact.convergence.trace[-1], abs=0.01)
    assert (quantiles(q) - np.quantile(z, LEVELS, axis=0)) / z.std(axis=0) == pytest.approx(0, abs=0.08)


def test_a_posterior_that_is_a_product_is_found_whatever_its_shape():
    def density(p):
        modes = np.logaddexp(np.log(0.3) + stats.norm.logpdf(p["a"], -15), np.log(0.7) + stats.norm.logpdf(p["a"], 15))
        return modes - 2 * np.log1p(p["b"] ** 2 / 3) - np.abs(p["c"])

    a, b, c = quantiles(fitted(vb.Model(density, dict.fromkeys("abc", vb.real()), vectorized=True, init={"a": -9}))).T
    assert 0.3 * special.ndtr(a + 15) + 0.7 * special.ndtr(a - 15) == pytest.approx(LEVELS, abs=0.002)
    assert np.array([stats.t.cdf(b, 3), stats.laplace.cdf(c)]) - LEVELS == pytest.approx(0, abs=0.002)
