import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import vbdecide as vb
from vbdecide import approximators as ap
from vbdecide.models import priors

RNG = np.random.default_rng(0)
X = RNG.normal(1, 1, 400)
DATA = {"x": X, "y": 1 + 2 * X + np.abs(X) * RNG.normal(size=400)}
DESIGN = np.column_stack([np.ones(400), X])
COV = np.linalg.inv(np.eye(2) / 9 + DESIGN.T @ DESIGN)
MEAN = COV @ DESIGN.T @ DATA["y"]
PARAMS = {"a": vb.real(), "b": vb.real()}


def log_prior(p):
    return -(p["a"] ** 2 + p["b"] ** 2) / 18


def residuals(p, data):
    return np.asarray(data["y"]) - p["a"][..., None] - p["b"][..., None] * np.asarray(data["x"])


def log_likelihood(p, data):
    return -(residuals(p, data) ** 2) / 2


def grad_likelihood(p, data):
    return {"a": residuals(p, data).sum(axis=-1), "b": residuals(p, data) @ np.asarray(data["x"])}


def grad_prior(p):
    return {name: -value / 9 for name, value in p.items()}


GRADS = {"grad_prior": grad_prior, "grad_likelihood": grad_likelihood}


def line(data=DATA, vectorized=True, **options):
    return vb.Model.from_parts(log_prior, log_likelihood, PARAMS, data, vectorized=vectorized, **options)


@pytest.mark.parametrize("vectorized", [False, True])
@pytest.mark.parametrize("table", [dict, pd.DataFrame])
@pytest.mark.parametrize("grads", [{}, GRADS])
def test_chosen_rows_give_the_model_of_those_rows(vectorized, table, grads):
    model, z = pickle.loads(pickle.dumps(line(table(DATA), vectorized, **grads))), RNG.normal(size=(3, 2))
    index = np.array([5, 5, 0, 399])
    misfit = DATA["y"][index] - z @ DESIGN[index].T
    value, grad = model.on_rows(index, 7.0).logp_and_grad(z)
    np.testing.assert_allclose(model.log_prior(z), -(z**2).sum(axis=1) / 18)
    np.testing.assert_allclose(value, model.log_prior(z) - 3.5 * (misfit**2).sum(axis=1))
    np.testing.assert_allclose(grad, 7 * misfit @ DESIGN[index] - z / 9, rtol=1e-6)


def test_the_prior_holds_the_jacobian():
    model = vb.Model.from_parts(lambda p: -p["s"], lambda p, d: -p["s"] * d["t"], {"s": vb.positive()}, {"t": [1, 2]})
    z = np.array([[0.3], [-1]])
    np.testing.assert_allclose(model.prior_model().logp(z), z[:, 0] - np.exp(z[:, 0]))
    np.testing.assert_allclose(model.log_likelihood(z), -3 * np.exp(z[:, 0]))


def test_minibatches_find_the_posterior():
    q = vb.fit(line(**GRADS), ap.Variational("fullrank", gradient=ap.Minibatch(50)), rng=0).density
    assert (q.mean - MEAN) / q.sd == pytest.approx(0, abs=0.05)
    assert q.cov == pytest.approx(COV, rel=0.08)


def exact_fit(model, rng):
    point = np.zeros((1, 2))
    slopes = model.logp_and_grad(np.vstack([point, np.eye(2)]))[1]
    cov = np.linalg.inv(slopes[0] - slopes[1:])
    normal = stats.multivariate_normal(cov @ slopes[0], cov)

    class Fit:
        def sample(self, n, rng):
            return dict(zip("ab", normal.rvs(n, rng).T, strict=True))

    return Fit()


@pytest.mark.parametrize("method", ["meanfield", exact_fit])
def test_the_bootstrap_gives_the_sandwich_covariance(method):
    scores = DESIGN * (DATA["y"] - DESIGN @ MEAN)[:, None]
    sandwich = COV @ scores.T @ scores @ COV
    q = ap.bootstrap_calibrated(vb.fit(line(**GRADS), method, rng=0), 150, rng=0).density
    assert q.sd == pytest.approx(np.sqrt(np.diag(sandwich)), rel=0.17)


def test_a_method_that_ignores_its_model_cannot_be_bootstrapped():
    fixed = exact_fit(line(), None)
    with pytest.raises(vb.InputError, match="does not move the fit"):
        ap.bootstrap_calibrated(vb.fit(line(), lambda model, rng: fixed, rng=0), 20, rng=0)


def test_a_generalised_fit_counts_the_data_once_and_keeps_its_rows():
    objective = ap.Generalised(lambda p: -log_likelihood(p, DATA), 0.25, vectorized=True)
    q = vb.fit(line(), ap.Variational("fullrank", objective), rng=0)
    assert q.density.cov == pytest.approx(np.linalg.inv(np.eye(2) / 9 + DESIGN.T @ DESIGN / 4), rel=0.01)
    z, index = RNG.normal(size=(3, 2)), np.array([1, 1, 7])
    np.testing.assert_allclose(q.model.on_rows(index, 4).logp(z), line().on_rows(index).logp(z))


def test_the_pac_bayes_kl_is_from_the_prior_alone():
    objective = ap.Generalised(lambda p: np.tanh(residuals(p, DATA)) ** 2, 0.2, vectorized=True)
    q = vb.fit(line(), ap.Variational(objective=objective, tolerance=0.05), rng=0)
    mean, sd = q.density.mean / 3, q.density.sd / 3
    assert ap.pac_bayes_bound(q, rng=0).kl.value == pytest.approx(
        np.sum((mean**2 + sd**2 - 1) / 2 - np.log(sd)), abs=0.06
    )


def test_the_outputs_of_one_observation_count_once():
    objective = ap.Generalised(lambda p: np.ones((50, 3)) * p["a"] ** 2)
    gibbs = ap.GibbsPosterior(line(), objective)
    assert gibbs.n_rows == 50 and gibbs.log_likelihood(np.ones((1, 2))) == -150


def test_no_pac_bayes_bound_for_a_prior_scaled_to_the_data():
    objective = ap.Generalised(lambda p: np.tanh(DATA["y"] - p["beta"]) ** 2, 0.2, vectorized=True)
    own, default = (
        vb.fit(vb.models.glm("y ~ 1", DATA, priors={"sigma": 1} | chosen), objective, rng=0)
        for chosen in ({"beta": priors.Normal(0, 3)}, {})
    )
    assert ap.pac_bayes_bound(own, rng=0).bound.value < 1
    with pytest.raises(vb.InputError, match="scaled to the data"):
        ap.pac_bayes_bound(default, rng=0)


@pytest.mark.parametrize(
    ("likelihood", "message"),
    [
        (lambda p, d: log_likelihood(p, d).sum(), "one value for each row"),
        (lambda p, d: log_likelihood(p, DATA), "one value for each row"),
        (lambda p, d: log_likelihood(p, d | {"x": d["x"] - d["x"].mean()}), "when other rows are left out"),
        (lambda p, d: log_likelihood(p, d | {"x": np.roll(d["y"], 1)}), "when other rows are left out"),
    ],
)
def test_a_likelihood_that_is_not_row_by_row_is_not_resampled(likelihood, message):
    with pytest.raises(vb.InputError, match=message):
        vb.Model.from_parts(log_prior, likelihood, PARAMS, DATA).resampled(RNG)


@pytest.mark.parametrize(
    ("data", "message"), [(X, "DataFrame or a dict"), ({"x": X, "y": X[1:]}, "'y' has 399"), ({"x": []}, "no rows")]
)
def test_bad_data(data, message):
    with pytest.raises(vb.InputError, match=message):
        line(data)
