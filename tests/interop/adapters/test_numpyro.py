import numpy as np
import pytest
from scipy import special, stats

import vbdecide as vb
from tests.interop.checks import check_model, points
from vbdecide.interop import as_approximation, from_jax, from_numpyro, from_numpyro_guide
from vbdecide.interop.adapters.jax import array_views

numpyro = pytest.importorskip("numpyro")
jax = pytest.importorskip("jax")
dist, guides = numpyro.distributions, pytest.importorskip("numpyro.infer.autoguide")
Y = np.random.default_rng(0).normal(1, 2, 20)


def program(y, batch=None):
    # Not in alphabetical order.
    scale = numpyro.sample("scale", dist.HalfNormal(3.0))
    mean = numpyro.sample("mean", dist.Normal(0.0, 2.0).expand([2]).to_event(1))
    cut = numpyro.sample("cut", dist.Uniform(0.0, 2.0))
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


def test_density_and_its_parts_on_the_full_data():
    model = from_numpyro(program, Y, batch=5)
    z = points(model, 300)
    check_model(model, z)
    scale, mean, cut = np.exp(z[:, :1]), z[:, 1:3], 2 * special.expit(z[:, 3])
    prior = stats.halfnorm(0, 3).logpdf(scale[:, 0]) + z[:, 0] + stats.norm(0, 2).logpdf(mean).sum(axis=1)
    prior += stats.logistic.logpdf(z[:, 3])
    by_row = stats.norm((mean.sum(axis=1) + cut)[:, None], scale).logpdf(Y)
    np.testing.assert_allclose(model.logp(z), prior + by_row.sum(axis=1), rtol=1e-12)
    np.testing.assert_allclose(model.prior_model().logp(z), prior, rtol=1e-12)
    check_model(some := model.on_rows(np.array([3, 3, 7]), 2.5), z)
    np.testing.assert_allclose(some.logp(z), prior + 2.5 * by_row[:, [3, 3, 7]].sum(axis=1), rtol=1e-12)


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


SHARED = np.linspace(0, 1, 20)


class Holder:
    rows = None

    def mean(self, x):
        return x * self.rows


def shifted(x):
    return x + SHARED


def test_an_object_that_is_its_own_copy_is_not_edited():
    class Singleton:
        def __copy__(self):
            return self

    data = Singleton()
    data.rows = rows = np.float32([1, 2])
    from_jax(lambda v: -((v["x"] - data.rows) ** 2).sum(), {"x": vb.real()})
    assert data.rows is rows


def test_double_and_single_precision_never_meet_on_one_array(monkeypatch):
    # As when this package is installed among the other libraries.
    monkeypatch.setattr(array_views, "_LIBRARY_FOLDERS", (*array_views._LIBRARY_FOLDERS, *vb.__path__))
    holder, enclosed, passed = Holder(), Y / 3, Y / 7
    holder.rows = Y / 11

    def model(data):
        x = numpyro.sample("x", dist.Normal())
        numpyro.sample("y", dist.Normal(shifted(holder.mean(x)) - enclosed), obs=data["y"])

    def theirs():
        density = jax.jit(lambda x: numpyro.infer.util.log_density(model, ({"y": passed},), {}, {"x": x})[0])
        return density, density(1.0)

    exact = stats.norm.logpdf(1) + stats.norm.logpdf(passed, holder.rows + SHARED - enclosed).sum()
    first = from_numpyro(model, {"y": passed})
    assert first.logp(np.ones((1, 1)))[0] == pytest.approx(exact, rel=1e-13)
    kept = theirs()
    assert (kept[1].dtype, float(kept[1])) == (np.float32, pytest.approx(exact, rel=1e-5))
    assert all((jax.numpy.ones(20) - array).dtype == np.float32 for array in (SHARED, enclosed, passed, holder.rows))
    assert from_numpyro(model, {"y": passed}).logp(np.ones((1, 1)))[0] == pytest.approx(exact, rel=1e-13)


def test_observed_entries_under_a_mask_are_not_parameters():
    def model():
        mu = numpyro.sample("mu", dist.Normal())
        with numpyro.plate("rows", 20):
            numpyro.sample("y", dist.Normal(mu), obs=Y, obs_mask=np.arange(20) > 1)

    z = points(posterior := from_numpyro(model))
    assert posterior.dim == 3
    filled = np.hstack([z[:, 1:], np.tile(Y[2:], (len(z), 1))])
    np.testing.assert_allclose(posterior.constrain(z)["y"], filled)
    expected = stats.norm.logpdf(z[:, 0]) + stats.norm.logpdf(filled, z[:, :1]).sum(axis=1)
    np.testing.assert_allclose(posterior.logp(z), expected)
    np.testing.assert_allclose(posterior.unconstrain(posterior.constrain(z)), z)


def test_a_guide_keeps_the_bounds_that_it_was_fitted_with():
    def model():
        numpyro.sample("b", dist.Uniform(0.0, numpyro.sample("a", dist.LogNormal(2.0, 0.1))))

    guide = guides.AutoNormal(model, init_loc_fn=numpyro.infer.init_to_value(values={"a": 1.0}))
    params = {"a_auto_loc": 2.0, "a_auto_scale": 0.1, "b_auto_loc": 0.0, "b_auto_scale": 1.0}
    draws = from_numpyro_guide(guide, params).sample(2000, 0)
    assert draws["b"].mean() == pytest.approx(0.5, abs=0.02)
    assert guide.prototype_trace is None


def test_a_laplace_part_of_a_guide_list_has_its_spread():
    def model():
        numpyro.sample("a", dist.Normal())
        numpyro.sample("b", dist.Normal(0.0, 3.0))

    seeded, guide = numpyro.handlers.seed(model, 0), guides.AutoGuideList(model)
    guide.append(guides.AutoNormal(numpyro.handlers.block(seeded, hide=["b"])))
    guide.append(guides.AutoLaplaceApproximation(numpyro.handlers.block(seeded, hide=["a"])))
    params = {"a_auto_loc": 0.0, "a_auto_scale": 1.0, "auto_loc": np.zeros(1, np.float32)}
    draws = from_numpyro_guide(guide, params).sample(2000, 0)
    assert (draws["a"].std(), draws["b"].std()) == pytest.approx((1, 3), rel=0.05)


def test_a_fit_to_other_data_is_refused():
    guide = guides.AutoNormal(program)
    svi = numpyro.infer.SVI(program, guide, numpyro.optim.Adam(0.03), numpyro.infer.Trace_ELBO())
    result = svi.run(jax.random.PRNGKey(0), 500, Y, progress_bar=False)
    with pytest.raises(vb.InputError, match="other data"):
        from_numpyro_guide(guide, result, 10 * Y)


def test_single_precision_data_can_be_carried_through_scan():
    def model(y):
        slope = numpyro.sample("slope", dist.Normal())
        with numpyro.handlers.condition(data={"y": y}):
            scan(lambda last, _: (numpyro.sample("y", dist.Normal(slope * last)), None), np.zeros(()), None, 20)

    scan = pytest.importorskip("numpyro.contrib.control_flow").scan
    expected = stats.norm.logpdf(0.5) + stats.norm.logpdf(Y, 0.5 * np.r_[0, Y[:-1]]).sum()
    assert from_numpyro(model, jax.numpy.asarray(Y)).logp(np.array([[0.5]]))[0] == pytest.approx(expected, rel=1e-6)


def test_a_factor_hides_the_split_into_prior_and_likelihood():
    model = from_numpyro(lambda: numpyro.factor("fit", -(numpyro.sample("x", dist.Normal()) ** 2)))
    assert model.n_rows is None
    with pytest.raises(vb.InputError, match="prior cannot be told"):
        model.prior_model()


def test_blackjax_states_draw_as_blackjax_does():
    blackjax = pytest.importorskip("blackjax")
    mean, key = {"scale": np.float32(0.5), "mean": np.float32([1, 2]), "cut": np.float32(-1)}, jax.random.PRNGKey(0)
    entries, vi = np.linspace(-1, 1, 10, dtype=np.float32), blackjax.vi
    beta = np.outer(entries[:4], [1, 0.5]).astype(np.float32) + np.eye(4, 2, dtype=np.float32)
    states = {
        vi.meanfield_vi: vi.meanfield_vi.MFVIState(mean, jax.tree.map(lambda v: -v / 2, mean), None),
        vi.fullrank_vi: vi.fullrank_vi.FRVIState(mean, entries, None),
        vi.pathfinder: vi.pathfinder.PathfinderState(0.0, mean, mean, entries[6:], beta, np.eye(2, dtype=np.float32)),
    }
    model = from_numpyro(program, Y)
    for module, state in states.items():
        theirs = jax.jit(lambda state, module=module: module.sample(key, state, 8000))(state)
        theirs = theirs[0] if module is vi.pathfinder else theirs
        q = as_approximation(state, model)
        white = q.density.whiten(np.column_stack([theirs[name] for name in ("scale", "mean", "cut")]))
        np.testing.assert_allclose(white.mean(axis=0), 0, atol=0.05)
        np.testing.assert_allclose(np.cov(white.T), np.eye(4), atol=0.07)
        alone = as_approximation(state).sample(2000, 0, stratified=True)
        assert alone["cut"].mean() == pytest.approx(float(theirs["cut"].mean()), abs=0.06)
        assert alone.source.approximate
    particles = as_approximation(vi.svgd.SVGDState(theirs, {}, None), model)
    np.testing.assert_allclose(particles["scale"], np.exp(theirs["scale"]), rtol=1e-5)
