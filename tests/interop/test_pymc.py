import numpy as np
import pytest

import vbdecide as vb
from tests.interop.checks import check_model, points
from vbdecide.interop import as_approximation, as_draws, as_model

pm = pytest.importorskip("pymc")
Y = np.random.default_rng(0).normal(1, 2, 20)


@pytest.fixture(autouse=True)
def without_compiling():
    """The graphs are the same, and compiling them would take minutes on a fresh machine."""
    with pytest.importorskip("pytensor").config.change_flags(mode="FAST_COMPILE", cxx=""):
        yield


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
        theirs = np.column_stack([raw[name] for name in q.model.value_shapes])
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
