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
