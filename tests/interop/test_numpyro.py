import numpy as np
import pytest

import vbdecide as vb
from tests.interop.checks import check_model, points
from vbdecide.interop import as_approximation, from_jax, from_numpyro, from_numpyro_guide
from vbdecide.interop.adapters.jax import double_precision

numpyro = pytest.importorskip("numpyro")
jax = pytest.importorskip("jax")
dist, guides = numpyro.distributions, pytest.importorskip("numpyro.infer.autoguide")
Y = np.random.default_rng(0).normal(1, 2, 20)


def program(y, batch=None):
    # Not in alphabetical order, and one support depends on another site.
    scale = numpyro.sample("scale", dist.HalfNormal(3.0))
    mean = numpyro.sample("mean", dist.Normal(0.0, 2.0).expand([2]).to_event(1))
    cut = numpyro.sample("cut", dist.Uniform(0.0, scale))
    total = numpyro.deterministic("total", mean.sum() + cut)
    with numpyro.plate("rows", len(y), subsample_size=batch):
        numpyro.sample("y", dist.Normal(total, scale), obs=numpyro.subsample(jax.numpy.asarray(y), 0))


def fitted(guide):
    svi = numpyro.infer.SVI(program, guide, numpyro.optim.Adam(0.05), numpyro.infer.Trace_ELBO())
    return svi.run(jax.random.PRNGKey(0), 150, Y, batch=5, progress_bar=False)


def test_jax_function_is_differentiated_in_double_precision():
    def log_density(v):
        return -jax.numpy.sum((v["x"] - 1e-9) ** 2) / v["s"] - v["s"]

    model = from_jax(log_density, {"x": vb.real(2), "s": vb.positive()}, derived=lambda v: {"sum": v["x"].sum()})
    z = points(model, 70)
    x, s = z[:, :2] - 1e-9, np.exp(z[:, 2])
    np.testing.assert_allclose(model.logp(z), -(x**2).sum(axis=1) / s - s + z[:, 2], rtol=1e-13)
    np.testing.assert_allclose(model.logp_and_grad(z)[1][:, :2], -2 * x / s[:, None], rtol=1e-13)
    np.testing.assert_allclose(model.constrain(z)["sum"], z[:, :2].sum(axis=1))
    assert jax.numpy.ones(1).dtype == np.float32
    with pytest.raises(vb.InputError, match="cannot trace"):
        from_jax(lambda v: np.exp(v["x"]), {"x": vb.real()})


def test_density_is_numpyros_own_on_the_full_data():
    model = from_numpyro(program, Y, batch=5)
    z = points(model)
    check_model(model, z)
    with double_precision():
        potential = numpyro.infer.util.initialize_model(jax.random.PRNGKey(0), program, model_args=(Y,)).potential_fn
        energy, slope = jax.jit(jax.value_and_grad(potential))({"scale": z[0, 0], "mean": z[0, 1:3], "cut": z[0, 3]})
    density, grad = model.logp_and_grad(z[:1])
    assert density[0] == pytest.approx(-float(energy), rel=1e-12)
    np.testing.assert_allclose(-grad[0], np.hstack([slope["scale"], slope["mean"], slope["cut"]]), rtol=1e-10)


@pytest.mark.parametrize("kind", ["AutoNormal", "AutoDiagonalNormal", "AutoMultivariateNormal"])
def test_guides_draw_as_numpyro_does(kind):
    guide = getattr(guides, kind)(program)
    result = fitted(guide)
    q = from_numpyro_guide(guide, result, Y, batch=5)
    theirs = jax.jit(lambda key: guide.sample_posterior(key, result.params, sample_shape=(8000,)))
    z = q.model.unconstrain(theirs(jax.random.PRNGKey(1)))
    white = q.density.whiten(z)
    np.testing.assert_allclose(white.mean(axis=0), 0, atol=0.05)
    np.testing.assert_allclose(np.cov(white.T), np.eye(4), atol=0.07)


def test_guide_written_by_hand():
    def model():
        numpyro.deterministic("double", 2 * numpyro.sample("s", dist.Exponential()))

    def guide():
        numpyro.sample("s", dist.LogNormal(numpyro.param("loc", 0.0), 0.1))

    draws = from_numpyro_guide(guide, {"loc": 1.0}, model=model).sample(500, 0)
    assert np.log(draws["double"] / 2).mean() == pytest.approx(1, abs=0.02)
    with pytest.raises(vb.InputError, match="model="):
        from_numpyro_guide(guide, {"loc": 1.0})
    with pytest.raises(vb.InputError, match="lack 'loc'"):
        from_numpyro_guide(guide, {"other": 1.0}, model=model)


def test_large_derived_variables_are_computed_on_request():
    def model():
        numpyro.deterministic("rows", numpyro.sample("x", dist.Normal()) * np.ones(3000))

    with pytest.raises(vb.InputError, match=r"derived=\['rows'\]"):
        from_numpyro(model).to_draws(np.ones((2, 1)))["rows"]
    assert from_numpyro(model, derived=["rows"]).to_draws(np.ones((2, 1)))["rows"].shape == (2, 3000)


def test_refusals():
    with pytest.raises(vb.InputError, match="point"):
        from_numpyro_guide(guides.AutoDelta(program), {"scale_auto_loc": 1.0}, Y)
    with pytest.raises(vb.InputError, match="from_numpyro_guide"):
        as_approximation(guides.AutoNormal(program))
    with pytest.raises(vb.InputError, match="discrete"):
        from_numpyro(lambda: numpyro.sample("k", dist.Poisson(1.0)))
