import pickle
from unittest.mock import Mock

import cloudpickle
import numpy as np
import pytest
from scipy import special, stats

import vbdecide as vb
from tests.interop.checks import check_model, points
from vbdecide.interop import as_approximation, as_draws, as_model
from vbdecide.interop.adapters.pymc import graphs

pm = pytest.importorskip("pymc")
Y = np.random.default_rng(0).normal(1, 2, 20)


pytestmark = pytest.mark.usefixtures("without_compiling")


def build(batch=None):
    with pm.Model(coords={"side": ["right", "left"]}) as model:
        scale = pm.HalfNormal("scale", 3)
        share = pm.Dirichlet("share", np.ones(2), dims="side")
        cut = pm.Uniform("cut", 0, scale)
        total = pm.Deterministic("total", share[0] + cut)
        observed = pm.Minibatch(Y, batch_size=batch) if batch else Y
        pm.Normal("y", total, scale, observed=observed, total_size=batch and len(Y))
    return model


@pytest.mark.parametrize("batch", [None, 5])
def test_density_is_pymcs_own_on_the_full_data(batch):
    model, full = as_model(build(batch)), build()
    z = points(model)
    check_model(model, z)
    point = {"scale_log__": z[0, 0], "share_simplex__": z[0, 1:2], "cut_interval__": z[0, 2]}
    density, grad = model.logp_and_grad(z[:1])
    assert density[0] == pytest.approx(full.compile_logp()(point), rel=1e-10)
    np.testing.assert_allclose(grad[0], full.compile_dlogp()(point), rtol=1e-8)
    assert model.to_draws(z).coords == {"share": (("right", "left"),)}


@pytest.mark.parametrize("family", ["meanfield", "fullrank", "groups", "particles"])
def test_approximations_draw_as_pymc_does(family):
    rng = np.random.default_rng(0)
    with build() as model:
        if family == "groups":
            fit = pm.variational.Approximation(
                [pm.Group([model.cut, model.scale], vfam="fr"), pm.Group(None, vfam="mf")]
            )
        else:
            fit = {"meanfield": pm.MeanField, "fullrank": pm.FullRank, "particles": lambda: pm.Empirical(size=9)}[
                family
            ]()
    for parameter in fit.params:
        parameter.set_value(rng.normal(-0.5, 0.7, parameter.get_value().shape))
    q = as_approximation(fit)
    ours = q.model.unconstrain(q.sample(1000, 0, stratified=True))
    if family == "groups":
        # PyMC 6 cannot build a trace from groups that are out of the model's order.
        raw = fit.sample_dict_fn(1000, random_seed=0)
        theirs = np.column_stack([raw[name] for name in q.model.layout])
    else:
        theirs = q.model.unconstrain(as_draws(fit.sample(1000, random_seed=0)))
    np.testing.assert_allclose((ours.mean(axis=0) - theirs.mean(axis=0)) / theirs.std(axis=0), 0, atol=0.16)
    np.testing.assert_allclose(ours.std(axis=0), theirs.std(axis=0), rtol=0.12)
    np.testing.assert_allclose(np.corrcoef(ours.T), np.corrcoef(theirs.T), atol=0.15)
    assert (q.density is None) == (family == "particles")


def test_a_pymc_model_can_be_fitted_as_it_is():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), observed=2.0)
    draws = vb.fit(model, "laplace", rng=0).sample(1024, 0, stratified=True)["mu"]
    assert (draws.mean(), draws.var()) == pytest.approx((1, 0.5), rel=0.01)


def test_refusals():
    with pm.Model() as discrete:
        pm.Poisson("k", 1)
    with pytest.raises(vb.InputError, match="'k' is discrete"):
        as_model(discrete)
    with pm.Model() as one_batch:
        pm.Normal("y", pm.Normal("mu"), observed=pm.Data("rows", Y[:5]), total_size=20)
    with pytest.raises(vb.InputError, match="5 rows but has total_size=20"):
        as_model(one_batch)


def test_the_compiled_density_is_the_interpreted_one():
    with pm.Model() as model:
        pm.Normal("y", 0, pm.Exponential("scale", 1), observed=Y)
    z = points(interpreted := as_model(model))
    expected = interpreted.logp_and_grad(z)
    with pytest.importorskip("pytensor").config.change_flags(mode="Mode"):
        compiled = as_model(model)
        for ours, theirs in zip(compiled.logp_and_grad(z), expected, strict=True):
            np.testing.assert_allclose(ours, theirs)
    np.testing.assert_allclose(pickle.loads(cloudpickle.dumps(compiled)).logp(z), expected[0])


MINIBATCHES = {
    "start": lambda mu, batch: pm.Normal("y", mu, 2, observed=batch, total_size=20),
    "shape": lambda mu, batch: pm.Normal("y", mu, 2, observed=batch, total_size=20, shape=5),
    "scaled sum": lambda mu, batch: pm.Potential("y", pm.logp(pm.Normal.dist(mu, 2), batch).sum() * 20 / 5),
    "scaled terms": lambda mu, batch: pm.Potential("y", pm.logp(pm.Normal.dist(mu, 2), batch) * 20 / batch.shape[0]),
    "scaled mean": lambda mu, batch: pm.Potential("y", pm.logp(pm.Normal.dist(mu, 2), batch).mean() * 20),
}


@pytest.mark.parametrize("form", MINIBATCHES)
def test_a_minibatch_counts_each_row_once(form):
    with pm.Model() as model:
        MINIBATCHES[form](pm.Normal("mu", initval=1.0), pm.Minibatch(Y, batch_size=5))
    z = points(posterior := as_model(model))
    expected = stats.norm.logpdf(z[:, 0]) + stats.norm(z, 2).logpdf(Y).sum(axis=1)
    np.testing.assert_allclose(posterior.logp(z), expected, rtol=1e-7)


def test_a_potential_that_is_no_sum_over_its_minibatch_is_refused():
    with pm.Model() as model:
        pm.Potential("y", -((pm.Minibatch(Y, batch_size=5) - pm.Normal("mu")).sum() ** 2))
    with pytest.raises(vb.InputError, match="neither a sum nor a mean"):
        as_model(model).logp(np.zeros((1, 1)))


def test_an_angle_has_a_proper_density_that_wraps_to_its_own():
    with pm.Model() as model:
        pm.VonMises("angle", 3.0, 2.0)
    angles, turns = np.linspace(-np.pi, np.pi, 9), 2 * np.pi * np.arange(-2, 3)
    densities = as_model(model).logp((angles[:, None] + turns).reshape(-1, 1)).reshape(9, 5)
    np.testing.assert_allclose(special.logsumexp(densities, axis=1), stats.vonmises(2, 3).logpdf(angles), atol=1e-6)


def test_prior_and_rows():
    z = points(model := as_model(build()))
    values = model.constrain(z)
    by_row = stats.norm(values["total"][:, None], values["scale"][:, None]).logpdf(Y)
    np.testing.assert_allclose(model.log_likelihood(z), by_row.sum(axis=1))
    check_model(some := model.on_rows(np.array([3, 3, 7]), 2.5), z)
    np.testing.assert_allclose(some.logp(z) - model.prior_model().logp(z), 2.5 * by_row[:, [3, 3, 7]].sum(axis=1))


@pytest.mark.parametrize("batch", [None, 10])
def test_data_swapped_after_the_fit_are_noticed(batch):
    with pm.Model() as model:
        rows = pm.Data("rows", Y)
        rows = pm.Minibatch(rows, batch_size=batch) if batch else rows
        pm.Normal("y", pm.Normal("mu"), 2, observed=rows, total_size=batch and len(Y))
        fit = pm.fit(300, obj_optimizer=pm.adam(learning_rate=0.05), random_seed=0, progressbar=False)
        before = as_approximation(fit)
        pm.set_data({"rows": Y + 20})
    with pytest.raises(vb.InputError, match="other data"):
        as_approximation(fit)
    assert before.model.log_likelihood(np.zeros((1, 1)))[0] == pytest.approx(stats.norm(0, 2).logpdf(Y).sum())
    assert model["rows"].get_value()[0] == Y[0] + 20


def test_judging_leaves_the_next_draws_as_they_were():
    def next_draws(judge):
        with build(5):
            fit = pm.MeanField(random_seed=1)
        fit.sample(5, random_seed=2, return_inferencedata=False)
        if judge:
            q = as_approximation(fit)
            q.model.logp(q.model.unconstrain(q.sample(5, 0)))
        return fit.sample_dict_fn(5)["scale_log__"]

    np.testing.assert_array_equal(next_draws(True), next_draws(False))


def test_a_density_is_compiled_again_only_if_the_model_or_its_data_changed(monkeypatch):
    pytest.importorskip("numba")
    built, compiled = [], graphs._compiled

    def instead_of_numba(density, inputs, mode):
        built.append(function := compiled(density, inputs, "FAST_COMPILE"))
        return Mock(get_shared=list, vm=Mock(jit_fn=function))

    def compilations_after_use():
        with monkeypatch.context() as patch:
            converted = as_model(model)
            patch.setattr(pytensor.config, "mode", "FAST_RUN")
            return converted.logp(np.zeros((1, 1)))[0], len(built)

    pytensor = pytest.importorskip("pytensor")
    monkeypatch.setattr(graphs, "_compiled", instead_of_numba)
    monkeypatch.setattr(graphs, "_COMPILED", [])
    with pm.Model() as model:
        pm.Normal("y", mu := pm.Normal("mu"), observed=pm.Data("rows", [0.0]))
        at_zero = 2 * stats.norm.logpdf(0)
        assert compilations_after_use() == compilations_after_use() == (pytest.approx(at_zero), 1)
        pm.set_data({"rows": [2.0]})
        assert compilations_after_use() == (pytest.approx(at_zero - 2), 2)
        pm.Potential("tilt", mu + 1)
        assert compilations_after_use() == (pytest.approx(at_zero - 1), 3)
