"""Stan models. Tests that compile one run only where CMDSTAN or BRIDGESTAN names a toolchain."""

import os
import shutil

import numpy as np
import pytest
from scipy import stats

import vbdecide as vb
from tests.interop.checks import check_model, points
from vbdecide.interop import as_draws, from_bridgestan

LAYOUT = np.array([[11, 12, 13], [21, 22, 23]])


@pytest.fixture(scope="module")
def source(fixtures, tmp_path_factory):
    return shutil.copy(fixtures / "tiny.stan", tmp_path_factory.mktemp("stan"))


@pytest.fixture(scope="module")
def compiled(source):
    if "CMDSTAN" not in os.environ:
        pytest.skip("set CMDSTAN to run")
    return pytest.importorskip("cmdstanpy").CmdStanModel(stan_file=source, cpp_options={"O": "0"})


@pytest.mark.parametrize(
    ("verb", "options", "method", "lengths"),
    [
        ("sample", {"chains": 2, "iter_warmup": 100, "save_warmup": True, "thin": 3}, "nuts", (334, 334)),
        ("variational", {"require_converged": False}, "meanfield", (1000,)),
        ("pathfinder", {}, "pathfinder", (1000,)),
        ("laplace_sample", {}, "laplace", (1000,)),
    ],
)
def test_cmdstanpy_fits(compiled, verb, options, method, lengths):
    fit = getattr(compiled, verb)(seed=1, **options)
    draws = as_draws(fit)
    assert (draws.source.method, draws.chain_lengths, draws.index_base) == (method, lengths, 1)
    assert not any("promise" in sentence for sentence in draws.source.set_aside)
    np.testing.assert_array_equal(draws["m"], fit.stan_variable("m"))
    np.testing.assert_allclose(draws["m"][0] - draws["mu"][0], LAYOUT, atol=1e-3)


def test_cmdstanpy_mode_is_a_point(compiled):
    with pytest.raises(vb.InputError, match="point estimate"):
        as_draws(compiled.optimize(seed=1))


@pytest.mark.skipif("BRIDGESTAN" not in os.environ, reason="set BRIDGESTAN to run")
def test_bridgestan_model(source):
    model = from_bridgestan(source)
    z = points(model)
    check_model(model, z)
    np.testing.assert_allclose(model.logp(z), stats.norm.logpdf(z, 0, [1, 0.5]).sum(axis=1))
    np.testing.assert_allclose(model.constrain(z)["m"][0] - z[0, 0], LAYOUT)
    assert (model.parameter_names, model.index_base) == (("mu", "sigma"), 1)


def test_a_missing_bridgestan_toolchain_is_named(source, tmp_path, monkeypatch):
    pytest.importorskip("bridgestan")
    monkeypatch.setenv("BRIDGESTAN", str(tmp_path))
    with pytest.raises(vb.InputError, match="Makefile"):
        from_bridgestan(source)


@pytest.fixture
def without_bridgestan(monkeypatch, tmp_path):
    monkeypatch.setenv("BRIDGESTAN", str(tmp_path))


def test_cmdstans_own_sampler_gives_the_reference(compiled, without_bridgestan):
    decision, rng = vb.Decision(vb.losses.Quantile(0.95), of="mu"), np.random.default_rng(0)
    for sd, verdict in ((1.0, "safe"), (0.4, "affected")):
        fit = {"mu": sd * rng.normal(size=20_000), "sigma": rng.lognormal(0, 0.5, 20_000)}
        report = vb.evaluate(fit, decision, model=(compiled, {}), rng=0)
        assert (report.verdict, report.best_action) == (verdict, pytest.approx(1.645, abs=0.15))
    with pytest.raises(vb.InputError, match="BridgeStan"):
        vb.fit((compiled, {}), "laplace")


def test_a_cmdstanpy_fit_is_judged_against_its_model(compiled, without_bridgestan):
    fit = compiled.laplace_sample(seed=1, draws=4000)
    report = vb.evaluate(fit, vb.Decision("squared", of="m[2,3]"), model=compiled, rng=0)
    assert (report.verdict, report.best_action) == ("safe", pytest.approx(23, abs=0.1))


@pytest.mark.skipif("BRIDGESTAN" not in os.environ, reason="set BRIDGESTAN to run")
def test_a_cmdstanpy_model_has_a_density_where_bridgestan_is_set_up(compiled):
    model = vb.interop.as_model((compiled, None))
    assert model.logp(np.zeros((1, 2)))[0] == pytest.approx(stats.norm.logpdf(0, 0, [1, 0.5]).sum())
    assert model.logp(np.full((1, 2), np.nan))[0] == -np.inf


def test_a_missing_stan_file_is_named():
    with pytest.raises(vb.InputError, match="not found"):
        vb.interop.from_cmdstanpy("absent.stan")
