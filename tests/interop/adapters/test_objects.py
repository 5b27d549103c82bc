import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.mixture import BayesianGaussianMixture

import vbdecide as vb
from vbdecide.interop import as_approximation, as_draws, as_model, normal

COV = np.array([[1.0, 0.9], [0.9, 4.0]])


def test_reading_a_stan_file_imports_no_heavy_library(fixtures):
    script = "import sys, vbdecide as vb; vb.interop.as_draws(sys.argv[1]); print(*sys.modules)"
    run = subprocess.run([sys.executable, "-c", script, fixtures / "meanfield.csv"], capture_output=True, check=True)
    heavy = {"pandas", "xarray", "jax", "pymc", "numpyro", "statsmodels", "sklearn", "scipy.stats", "h5py"}
    assert not heavy & set(run.stdout.decode().split())


def test_arrays_series_and_mappings():
    values = np.arange(6.0).reshape(3, 2)
    assert as_draws(values)["theta"].tolist() == as_draws(values.tolist())["theta"].tolist() == values.tolist()
    assert list(as_draws(pd.Series([1.0, 2.0], name="mu"))) == ["mu"]
    draws = as_draws({"b": values, "s": values[:, 0], "note": ["x", "y", "z"], "bad": [1, np.nan, 2]})
    assert (list(draws), set(draws.source.unusable), draws.index_base) == (["b", "s"], {"note", "bad"}, 0)
    assert as_draws(draws) is draws


@pytest.mark.parametrize(
    ("obj", "message"),
    [
        (3.0, "single point"),
        ({"mu": 1.0}, "single point"),
        (np.ones((1, 3)), "single point"),
        ([1.0, np.nan], "NaN"),
        (np.ma.array([1.0, 2.0], mask=[0, 1]), "missing"),
        (np.array([1j, 2j]), "not a fit"),
        ({"a": [1, 2], "b": [1, 2, 3]}, "differ in their number"),
        ({}, "no draws"),
        (None, "not a fit"),
        (stats.norm, "not a fit"),
        (stats.norm(0, -1), "invalid parameters"),
        ("absent.csv", "not found"),
        (BayesianGaussianMixture(), "not been fitted"),
    ],
)
def test_what_is_not_a_fit_is_named(obj, message):
    with pytest.raises(vb.InputError, match=message):
        as_approximation(obj)


def test_a_function_is_not_yet_a_model():
    with pytest.raises(vb.InputError, match="from_numpyro"):
        as_model(lambda: None)


@pytest.mark.parametrize(
    ("fit", "mean", "cov"),
    [
        (stats.gamma(3), [3], [[3]]),
        (stats.poisson(2), [2], [[2]]),
        (stats.Normal(mu=1, sigma=2), [1], [[4]]),
        (stats.norm([1, 2], [1, 2]), [1, 2], np.diag([1, 4])),
        (stats.multivariate_normal([1, 2], COV), [1, 2], COV),
        ({"a": stats.norm(1), "b": stats.expon(0, 2)}, [1, 2], np.diag([1, 4])),
        (normal([1, 2], sd=[1, 2]), [1, 2], np.diag([1, 4])),
        (normal([1, 2], cov=COV), [1, 2], COV),
        (normal({"a": 1, "b": [2]}, sd={"b": 2, "a": 1}), [1, 2], np.diag([1, 4])),
        (normal(pd.Series({"b": 2, "a": 1}), cov=pd.DataFrame(COV, [*"ab"], [*"ab"])), [2, 1], COV[::-1, ::-1]),
    ],
)
@pytest.mark.parametrize("stratified", [False, True])
def test_distributions_draw_with_their_moments(fit, mean, cov, stratified):
    q = as_approximation(fit)
    draws = q.sample(20_000, 0, stratified=stratified)
    np.testing.assert_allclose(draws.matrix().mean(axis=0), mean, atol=0.06)
    np.testing.assert_allclose(np.atleast_2d(np.cov(draws.matrix().T)), cov, rtol=0.08, atol=0.06)
    np.testing.assert_array_equal(q.sample(5, 1).matrix(), q.sample(5, 1).matrix())
    assert draws.source.independent


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "point"),
        ({"sd": [1, -1]}, "above 0"),
        ({"sd": [1, 1, 1]}, "does not match"),
        ({"cov": [1, 4]}, "square"),
        ({"cov": np.linalg.cholesky(COV)}, "symmetric"),
        ({"cov": [[1, 2], [2, 1]]}, "positive definite"),
    ],
)
def test_bad_normals(options, message):
    with pytest.raises(vb.InputError, match=message):
        normal([0, 0], **options)


def test_normal_is_on_the_unconstrained_scale_only_when_asked():
    model = vb.Model(lambda v: -v["s"], {"s": vb.positive()})
    assert np.log(normal([1.0], 0.1, unconstrained=model).sample(999, 0)["s"]).mean() == pytest.approx(1, abs=0.02)
    q = as_approximation(normal({"s": 1.0}, 0.1), model)
    assert q.model is model and q.density is None
    assert q.sample(999, 0)["s"].mean() == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("kind", ["full", "diag", "tied", "spherical"])
@pytest.mark.parametrize("prior", ["dirichlet_process", "dirichlet_distribution"])
def test_mixture_draws_have_the_fitted_expectations(kind, prior):
    rng = np.random.default_rng(0)
    data = rng.multivariate_normal([0, 0], COV, 60) + 12 * (np.arange(60) < 20)[:, None]
    fit = BayesianGaussianMixture(
        n_components=2, covariance_type=kind, weight_concentration_prior_type=prior, random_state=0
    ).fit(data)
    draws = as_approximation(fit).sample(20_000, 0)
    precisions = fit.precisions_ if kind in ("full", "tied") else fit.precisions_.reshape(2, -1, 1) * np.eye(2)
    precisions = np.broadcast_to(precisions, (2, 2, 2))
    np.testing.assert_allclose(draws["weights"].mean(axis=0), fit.weights_, atol=0.005)
    np.testing.assert_allclose(draws["precisions"].mean(axis=0), precisions, rtol=0.02, atol=1e-3)
    np.testing.assert_allclose(draws["precisions"] @ draws["covariances"] - np.eye(2), 0, atol=1e-9)
    for k in range(2):
        nu = np.broadcast_to(fit.degrees_of_freedom_, 2)[k]
        expected = np.linalg.inv(precisions[k]) * nu / (nu - (3 if kind in ("full", "tied") else 2))
        spread = np.cov(draws["means"][:, k].T) * fit.mean_precision_[k]
        np.testing.assert_allclose(spread, expected, atol=0.04 * expected.max())
