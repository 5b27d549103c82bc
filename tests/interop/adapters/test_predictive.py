"""New rows through PyMC, NumPyro and Bambi. The draws are made up, so each outcome's distribution is known."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import vbdecide as vb
from tests.interop.checks import check_model, points
from vbdecide.interop import as_approximation, as_model, from_numpyro

pm, numpyro = pytest.importorskip("pymc"), pytest.importorskip("numpyro")
dist = numpyro.distributions
pytestmark = pytest.mark.usefixtures("without_compiling")

RNG, N = np.random.default_rng(0), 2000
X, GROUP = RNG.normal(size=30), np.arange(30) % 3
Y = X + GROUP + RNG.normal(size=30)
# The same point throughout: the slope is 2, the groups' effects are 10, 20 and 30 and their sd is 5.
POINT = {"slope": np.full(N, 2.0), "sd": np.full(N, 5.0), "z": np.tile([2.0, 4.0, 6.0], (N, 1))}


def in_pymc(style="dims"):
    with pm.Model(coords={"row": range(30), "group": [*"abc"]}) as model:
        dims = {"dims": "row"} if style == "dims" else {}
        x, group = pm.Data("x", X, **dims), pm.Data("index", GROUP, **dims)
        effect = pm.Deterministic("effect", pm.HalfNormal("sd") * pm.Normal("z", dims="group"), dims="group")
        mean = pm.Normal("slope") * x + effect[group]
        if style == "censored":
            pm.Censored("y", pm.Normal.dist(mean, 1), None, 1e6, observed=Y)
        else:
            pm.Normal("y", mean, 1, observed=Y, **({"shape": x.shape} if style == "shape" else dims))
    return as_model(model)


def in_numpyro(style):
    def model(x, index, y=None, groups=3):
        sd, slope = numpyro.sample("sd", dist.HalfNormal()), numpyro.sample("slope", dist.Normal())
        with numpyro.plate("group", groups):
            mean = slope * x + sd * numpyro.sample("z", dist.Normal())[index]
        with numpyro.plate("row", len(x)):
            outcome = dist.Normal(mean) if style == "plain" else dist.TruncatedNormal(mean, high=1e6)
            numpyro.sample("y", outcome, obs=y)

    return from_numpyro(model, X, GROUP, Y)


MODELS = [*((in_pymc, s) for s in ("dims", "shape", "plain", "censored")), *((in_numpyro, s) for s in ("plain", "cut"))]


@pytest.mark.parametrize(("build", "style"), MODELS)
def test_fitted_groups_keep_their_effects_and_new_ones_come_from_the_prior(build, style):
    model = build(style)
    known = model.predictive({"x": [1.0, -1.0], "index": [2, 0]})
    if style not in ("censored", "cut"):
        np.testing.assert_allclose(known.distribution(POINT).mean(), np.tile([32, 8], (N, 1)))
    simulate = model.predictive({"x": [1.0, 0.0, 0.0, 0.0], "index": [1, 3, 3, 4]})
    assert simulate.distribution(POINT) is None
    y = simulate(POINT, np.random.default_rng(1))
    np.testing.assert_allclose(y.mean(axis=0), [22, 0, 0, 0], atol=0.4)
    cov = [[1, 0, 0, 0], [0, 26, 25, 0], [0, 25, 26, 0], [0, 0, 0, 26]]
    np.testing.assert_allclose(np.cov(y.T), cov, atol=2.5)
    moved = simulate(POINT | {"slope": POINT["slope"] + 1}, np.random.default_rng(1))
    np.testing.assert_allclose(moved - y, np.tile([1, 0, 0, 0], (N, 1)), atol=1e-6)


def test_numpyro_groups_can_be_added_by_the_size_of_their_plate():
    simulate = in_numpyro("plain").predictive({"x": [0.0], "index": [3], "groups": 4, "y": np.zeros(1)})
    y = simulate(POINT, np.random.default_rng(0))
    assert (y.shape, y.std()) == ((N,), pytest.approx(np.sqrt(26), rel=0.05))


FAMILIES = {
    "t": (lambda m: pm.StudentT.dist(5, mu=m, sigma=2), lambda m: dist.StudentT(5.0, m, 2.0)),
    "lognormal": (lambda m: pm.LogNormal.dist(m, 0.5), lambda m: dist.LogNormal(m, 0.5)),
    "gamma": (lambda m: pm.Gamma.dist(3, m), lambda m: dist.Gamma(3.0, m)),
    "exponential": (lambda m: pm.Exponential.dist(m), lambda m: dist.Exponential(m)),
    "beta": (lambda m: pm.Beta.dist(m, 2), lambda m: dist.Beta(m, 2.0)),
    "bernoulli": (lambda m: pm.Bernoulli.dist(logit_p=m), lambda m: dist.Bernoulli(logits=m)),
    "binomial": (lambda m: pm.Binomial.dist(7, m), lambda m: dist.Binomial(7, m)),
    "poisson": (lambda m: pm.Poisson.dist(m), lambda m: dist.Poisson(m)),
    "negative binomial": (lambda m: pm.NegativeBinomial.dist(m, 3), lambda m: dist.NegativeBinomial2(m, 3.0)),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_scipys_distribution_has_the_librarys_density(name):
    of_pymc, of_numpyro = FAMILIES[name]
    y = np.array(0.5 if name == "beta" else 1)
    with pm.Model() as model:
        model.register_rv(of_pymc(pm.Beta("m", 2, 2)), "y", observed=y)
    program = from_numpyro(lambda: numpyro.sample("y", of_numpyro(numpyro.sample("m", dist.Beta(2, 2))), obs=y))
    z = points(posterior := as_model(model))
    values = posterior.constrain(z)
    for each in (posterior, program):
        ours = each.predictive().distribution(values)
        density = ours.logpdf(y) if hasattr(ours, "pdf") else ours.logpmf(y)
        np.testing.assert_allclose(density, pm.logp(of_pymc(values["m"]), y).eval(), rtol=1e-6)


def test_a_parameter_of_each_row_is_drawn_anew():
    with pm.Model() as model:
        x = pm.Data("x", X, dims="row")
        pm.Normal("y", x + pm.Normal("own", 0, pm.HalfNormal("sd"), dims="row"), 1, observed=Y, dims="row")
    y = as_model(model).predictive({"x": [0.0, 9.0]})({"sd": POINT["sd"]}, np.random.default_rng(0))
    np.testing.assert_allclose([y.mean(axis=0), y.std(axis=0)], [[0, 9], [26**0.5] * 2], atol=0.35)


@pytest.mark.parametrize("kind", ["mixture", "truncated"])
def test_compound_pymc_outcomes_take_the_new_number_of_rows(kind):
    with pm.Model() as model:
        mean = pm.Normal("slope") * pm.Data("x", X)
        if kind == "mixture":
            pm.NormalMixture("y", w=[0.5, 0.5], mu=mean[:, None] + np.array([-1, 1]), sigma=1, observed=Y)
        else:
            pm.Truncated("y", pm.Logistic.dist(mean, 1), upper=100, observed=Y)
    y = as_model(model).predictive({"x": [1.0, 5.0]})({"slope": POINT["slope"][:400]}, np.random.default_rng(0))
    np.testing.assert_allclose(y.mean(axis=0), [2, 10], atol=0.35)


def test_centred_effects_take_no_new_group():
    def program(index, y=None):
        z = numpyro.sample("z", dist.Normal().expand([3]))
        numpyro.sample("y", dist.Normal((z - z.mean())[index]), obs=y)

    with pm.Model() as model:
        z = pm.Normal("z", shape=3)
        pm.Normal("y", (z - z.mean())[pm.Data("index", GROUP)], observed=Y)
    for each in (as_model(model), from_numpyro(program, GROUP, Y)):
        with pytest.raises(vb.InputError, match="depend on each other"):
            each.predictive({"index": [3]})


def test_labels_decide_which_group_is_which():
    draws = vb.Draws(POINT, coords={"z": [*"cba"]})
    assert in_pymc().expected({"x": [0.0], "index": [0]})(draws)[0, 0] == 30


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({"x": [1.0]}, "'index' still has the 30 rows"),
        ({"xx": [1.0]}, "Did you mean 'x'"),
        ({"x": [1.0], "index": [-1]}, "negative"),
        ({"x": [1.0], "index": [0.5]}, "whole numbers"),
        ({"x": [1.0, 2.0, 3.0], "index": [0, 1]}, "one length"),
    ],
)
def test_bad_rows_for_pymc(rows, message):
    with pytest.raises(vb.InputError, match=message):
        in_pymc().predictive(rows)


@pytest.fixture(scope="module")
def bambi():
    return pytest.importorskip("bambi")


FRAME = pd.DataFrame({"y": Y, "x": X + 5, "g": np.array([*"abc"])[GROUP], "k": np.array([*"uvw"])[np.arange(30) // 10]})


@pytest.mark.parametrize(
    ("formula", "family"),
    [("y ~ x + k + (x | g)", "gaussian"), ("y ~ x + (k | g)", "t"), ("k ~ x + (1 | g)", "categorical")],
)
def test_bambi_variables_and_predictions_are_those_of_its_summaries(bambi, formula, family):
    spec = bambi.Model(formula, FRAME, family=family)
    fit = spec.fit(inference_method="vi", n=2, random_seed=0, progressbar=False)
    raw = fit.sample(50, random_seed=0)
    assert "Intercept" in as_approximation(raw).source.unusable
    ours = as_approximation(raw, spec)
    theirs = spec.backend._clean_results(raw.copy(), True, False)
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs.posterior[name][0])
    q = as_approximation(fit, spec)
    check_model(q.model, points(q.model))
    assert (q.tool, set(q.sample(2, 0))) == ("bambi", set(ours))
    np.testing.assert_allclose(q.model.constrain(q.model.unconstrain(ours))["Intercept"], ours["Intercept"])
    simulate = q.model.predictive(FRAME.drop(columns=formula[0]))
    if family == "categorical":
        assert set(np.unique(simulate(ours, np.random.default_rng(0)))) <= {0, 1, 2}
    else:
        # The PyMC model's own means do not depend on how the intercept is reported.
        np.testing.assert_allclose(simulate.distribution(as_approximation(theirs)).median(), raw.posterior["mu"][0])


def test_a_bambi_fit_without_its_model_withholds_the_intercept(bambi):
    def fitted(spec):
        return spec.fit(inference_method="vi", n=2, random_seed=0, progressbar=False)

    spec, twin, other = (bambi.Model("y ~ x", data) for data in (FRAME, FRAME, FRAME.assign(x=X**2)))
    fit = fitted(spec)
    alone = as_approximation(fit)
    check_model(alone.model, points(alone.model))
    ours, full = alone.sample(4, 0), as_approximation(fit, twin).sample(4, 0)
    np.testing.assert_allclose(ours["Intercept_centred"], full["Intercept"] + FRAME.x.mean() * full["x"])
    with pytest.raises(vb.InputError, match="model="):
        ours["Intercept"]
    with pytest.raises(vb.InputError, match="model="):
        alone.model.predictive(FRAME)
    assert "Intercept" not in as_approximation(fit, other).sample(4, 0)
    twin.set_alias({"Intercept": "level"})
    with pytest.raises(vb.InputError, match="model="):
        as_approximation(fitted(twin))


def test_each_new_bambi_group_has_its_own_effect_from_the_prior(bambi):
    spec = bambi.Model("y ~ x + (1 | g)", FRAME)
    point = {"Intercept": np.ones(N), "x": POINT["slope"], "sigma": np.ones(N), "1|g_sigma": POINT["sd"]}
    rows = pd.DataFrame({"x": [1.0, 0, 0, 0], "g": ["b", "new", "new", "other"]})
    y = as_model(spec).predictive(rows)(point | {"1|g": 5 * POINT["z"]}, np.random.default_rng(0))
    np.testing.assert_allclose(y.mean(axis=0), [23, 1, 1, 1], atol=0.4)
    np.testing.assert_allclose(np.cov(y.T)[1:, 1:], [[26, 25, 0], [25, 26, 0], [0, 0, 26]], atol=2.5)
    assert not spec.built
    with pytest.raises(vb.InputError, match="value of 'x'"):
        as_model(spec).predictive(rows[["g"]])


def test_a_decision_about_new_rows_from_two_sets_of_draws():
    rng = np.random.default_rng(0)
    wide, narrow = (POINT | {"slope": rng.normal(2, sd, N), "z": rng.normal(size=(N, 3)) / 50} for sd in (1, 0.1))
    decision = vb.Decision(vb.losses.Quantile(0.9), predictive={"x": [3.0], "index": [0]})
    report = vb.evaluate(narrow, decision, wide, model=in_pymc(), rng=0)
    assert report.verdict == "affected"
    assert report.best_action == pytest.approx(stats.norm(6, np.sqrt(10.01)).ppf(0.9), abs=0.25)
