import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

import vbdecide as vb
from vbdecide.core.draws import Source


def chains(rho=0.0, count=4, length=1000, columns=1, seed=0):
    noise = np.random.default_rng(seed).standard_normal((count, length + 100, columns))
    return signal.lfilter([np.sqrt(1 - rho**2)], [1, -rho], noise, axis=1)[:, 100:]


def diagnose(values, variables=None, **options):
    draws = vb.Draws({"x": values.reshape(-1, values.shape[2])}, chains=len(values), **options)
    return vb.Reference.from_draws(draws, variables).diagnostics


def test_rhat_and_size_agree_with_arviz():
    from arviz_stats.base import array_stats

    values = chains(0.5)
    found = diagnose(values)
    assert not found.failures
    assert found.values["rhat"] == pytest.approx(float(array_stats.rhat(values[:, :, 0])), abs=1e-6)
    assert found.effective_size == pytest.approx(4000 / 3, rel=0.2)
    json.dumps(found.values, allow_nan=False)


@pytest.mark.parametrize("spoil", [lambda x: x + 0.5, lambda x: 2 * x, lambda x: 0 * x])
def test_one_odd_chain_fails_and_is_named(spoil):
    values = chains(columns=30)
    values[2, :, 17] = spoil(values[2, :, 17])
    assert any("x[17]" in failure for failure in diagnose(values).failures)


def test_a_single_chain_is_split():
    values = chains(count=1, length=4000)
    assert not diagnose(values).failures
    values[0, 2000:] += 0.5
    assert "halves" in diagnose(values).failures[0]


def test_chains_in_different_modes_cannot_be_cured():
    assert not diagnose(chains() + np.array([0, 0, 9, 9])[:, None, None]).curable


def test_few_effective_draws_fail_whatever_the_cause():
    rng = np.random.default_rng(0)
    copied = rng.permutation(np.repeat(rng.normal(size=300), 10))[None, :, None]
    weighted = diagnose(chains(), log_weights=np.where(np.arange(4000) % 20, -50, rng.normal(0, 0.1, 4000)))
    for found in (diagnose(chains(length=75)), diagnose(chains(0.95)), diagnose(copied), weighted):
        assert found.effective_size < 400
        assert any("worth only" in failure for failure in found.failures)


@pytest.mark.parametrize(("count", "fails"), [(40, False), (41, True)])
def test_divergences_fail_above_one_percent(count, fails):
    assert bool(diagnose(chains(), source=Source(diverging=np.arange(4000) < count)).failures) == fails


def test_heavy_tailed_weights_fail():
    log_weights = np.random.default_rng(0).exponential(1.1, 4000)
    assert "k-hat" in diagnose(chains(), log_weights=log_weights).failures[0]


@pytest.mark.parametrize("method", ["meanfield", "fullrank", "advi", "pathfinder", "laplace"])
def test_an_approximate_fit_is_no_reference(method):
    found = diagnose(chains(), source=Source(method=method, approximate=True))
    assert "itself an approximate fit" in found.failures[0]
    assert not found.curable


def test_a_name_alone_does_not_make_draws_approximate():
    assert not diagnose(chains(), source=Source(method="automala")).failures


def test_constant_and_rare_columns_are_ignored():
    values = chains(columns=3)
    values[:, :, 1] = 7
    values[:, :, 2] = values[:, :, 0] > 3.2
    assert not diagnose(values).failures
    assert not diagnose(values, ["x[1]"]).failures


@pytest.mark.parametrize(("rho", "length", "columns"), [(0.0, 150, 3000), (0.8, 1200, 40), (0.9, 2500, 20)])
def test_many_well_mixed_columns_do_not_fail_by_chance(rho, length, columns):
    seeds = range(2 if columns > 100 else 12)
    assert sum(bool(diagnose(chains(rho, 4, length, columns, seed)).failures) for seed in seeds) <= len(seeds) // 10


def test_a_named_element_gets_no_allowance():
    values = chains(length=150, columns=2000)
    values[:, :, 5] = chains(length=150, seed=5)[:, :, 0]
    values[0, :, 5] += 0.5 + values[1:, :, 5].mean() - values[0, :, 5].mean()
    assert not diagnose(values).failures
    assert "x[5]" in diagnose(values, ["x[5]"]).failures[0]
    with pytest.raises(vb.InputError, match="Unknown variable"):
        diagnose(values, ["y"])


@given(st.sampled_from([1e-8, 1e-2, 1e6]), st.sampled_from([0, 1e3, -1e6]))
def test_units_change_nothing(scale, shift):
    values = chains(0.3, length=300, columns=2)
    assert diagnose((values + shift) * scale).values["rhat"] == pytest.approx(diagnose(values).values["rhat"], abs=1e-3)


@given(st.lists(st.integers(2, 30), min_size=1, max_size=4))
def test_tiny_and_ragged_chains_fail_without_raising(lengths):
    draws = vb.Draws(np.random.default_rng(0).normal(size=sum(lengths)), chains=lengths)
    assert vb.Reference.from_draws(draws).diagnostics.failures


@pytest.mark.parametrize("name", ["eight_schools", "kidiq", "mesquite"])
def test_real_stan_runs_pass_and_its_approximations_do_not(shared, name):
    folder = shared / "fits" / name
    assert not vb.Reference.from_draws(vb.read(sorted(folder.glob("sample_[1-4].csv")))).diagnostics.failures
    assert not vb.Reference.from_draws(vb.read(folder / "pathfinder.csv")).diagnostics.curable
