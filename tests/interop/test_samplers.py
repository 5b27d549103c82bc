"""What each tool's own output says about its rows."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import vbdecide as vb
from tests.interop.test_stan_csv import sampler_file
from vbdecide.core.sample import Sample
from vbdecide.interop import as_draws, to_arviz

X = np.random.default_rng(0).normal(size=4000)
STEPS = [*np.linspace(1, 0.5, 7), *[0.3] * 20]


@pytest.mark.parametrize("settings", [{"save_warmup": "false"}, {"save_warmup": "true", "num_warmup": 3}, {}])
@pytest.mark.parametrize("marker", ["comment", "step size"])
def test_warm_up_is_found_by_its_markers_whatever_the_header_says(read_text, settings, marker):
    rows = [f"-1,{step if marker == 'step size' else 1},{i}" for i, step in enumerate(STEPS)]
    if marker == "comment":
        rows.insert(7, "# Adaptation terminated")
    draws = read_text(sampler_file(rows, "lp__,stepsize__,x", num_samples=20, **settings))
    assert draws["x"].tolist() == list(range(7, 27))


def test_a_header_that_claims_absent_warm_up_costs_no_draws(read_text):
    rows = ["# Adaptation terminated", *(f"-1,0.3,{i}" for i in range(15))]
    text = sampler_file(rows, "lp__,stepsize__,x", num_samples=20, num_warmup=5, save_warmup="true")
    assert read_text(text).n_draws == 15


def test_warm_up_is_dropped_from_each_chain_of_a_frame_but_jitter_is_not_warm_up():
    frame = pd.DataFrame({"chain__": np.repeat([1, 2], 27), "stepsize__": STEPS * 2, "x": X[:54]})
    assert as_draws(frame).chain_lengths == (20, 20)
    assert as_draws(frame.assign(stepsize__=np.exp(X[:54]))).chain_lengths == (27, 27)


def test_generated_quantities_keep_their_fits_rows_and_method(fixtures, tmp_path):
    path, fit = tmp_path / "generated.csv", fixtures / "meanfield.csv"
    twice = 2 * pd.read_csv(fit, comment="#").mu
    path.write_text(sampler_file(map(str, twice), "twice", method="generate_quantities", fitted_params=fit))
    draws = vb.read(path)
    np.testing.assert_allclose(draws["twice"], 2 * vb.read(fit)["mu"])
    assert vb.evaluate(draws, vb.Decision("squared", "twice"), draws, rng=0).verdict == "undetermined"
    path.write_text(path.read_text().replace(str(fit), "lost.csv"))
    with pytest.raises(vb.InputError, match=r"generated from lost.csv, which is not found"):
        vb.read(path)


def test_turings_statistics_are_not_variables():
    frame = pd.DataFrame({"mu": X, "lp": -(X**2), "hamiltonian_energy": X**2, "numerical_error": X > 1})
    draws = as_draws(frame)
    assert (list(draws), draws.source.diverging.sum()) == (["mu"], (X > 1).sum())


def test_a_variable_called_log_weight_is_never_silently_a_weight():
    named = {"dose": X, "log_weight": X[::-1]}
    with pytest.raises(vb.InputError, match="variables or importance weights"):
        as_draws(named)
    frame = pd.DataFrame(named)
    with pytest.raises(vb.InputError, match="Both sets of draws have 'log_weight'"):
        vb.evaluate(frame, vb.Decision("squared", "dose"), frame[::-1])
    from_stan = as_draws(frame.assign(lp__=-(X**2)))
    assert (list(from_stan), from_stan.source.weighted) == (["dose", "log_weight"], False)
    assert as_draws({"dose": X, "log_weights": X}).source.weighted


@pytest.fixture(scope="module")
def ensemble():
    """Sixteen Metropolis walkers on a normal with means 0 and 10, laid out as emcee does."""
    rng = np.random.default_rng(1)
    steps = [rng.normal(size=(16, 2))]
    for _ in range(499):
        proposed = steps[-1] + 0.5 * rng.normal(size=(16, 2))
        accept = np.log(rng.random(16)) < 0.5 * np.sum(steps[-1] ** 2 - proposed**2, axis=1)
        steps.append(np.where(accept[:, None], proposed, steps[-1]))
    return np.array(steps) + np.array([0, 10])


@pytest.mark.parametrize("thin", [1, 10])
def test_walkers_become_chains_whether_flat_or_not(ensemble, tmp_path, thin):
    steps = ensemble[::thin]
    np.save(tmp_path / "chain.npy", steps)
    for given in steps, steps.reshape(-1, 2), vb.Draws(steps.reshape(-1, 2)), tmp_path / "chain.npy":
        draws = as_draws(given)
        np.testing.assert_array_equal(draws["theta"], steps.swapaxes(0, 1).reshape(-1, 2))
        assert draws.chains == 16
        assert Sample.of(draws["theta"], draws).effective_size < 600


def test_an_emcee_sampler_is_taken_as_it_is():
    emcee = pytest.importorskip("emcee")
    sampler = emcee.EnsembleSampler(8, 2, lambda x: -0.5 * x @ x)
    sampler.run_mcmc(X[:16].reshape(8, 2), 20)
    draws = as_draws(sampler)
    assert (draws.chain_lengths, draws["theta"].shape) == ((20,) * 8, (160, 2))
    np.testing.assert_allclose(draws.source.log_density, -0.5 * np.sum(draws["theta"] ** 2, axis=1))


def test_draws_of_a_matrix_are_not_walkers():
    draws = as_draws(X.reshape(250, 8, 2))
    assert (draws["theta"].shape, draws.source.in_chain_order) == ((250, 8, 2), False)


def test_an_array_that_looks_transposed_is_called_so(tmp_path):
    turned = X.reshape(4, 1000) + np.arange(4)[:, None]
    np.save(tmp_path / "turned.npy", turned)
    for given in turned, pd.DataFrame(turned), tmp_path / "turned.npy", {"b": turned, "s": X[:1000]}:
        with pytest.raises(vb.InputError, match="looks transposed"):
            as_draws(given)


def test_coda_files_find_each_other(tmp_path):
    index = tmp_path / "CODAindex.txt"
    index.write_text("b[1] 1 3\nb[2] 4 6\ndraw 7 9\n")
    chains = [tmp_path / f"CODAchain{i}.txt" for i in (1, 2)]
    for path, values in zip(chains, X[:18].reshape(2, 9), strict=True):
        path.write_text("".join(f"{1001 + i % 3}  {value}\n" for i, value in enumerate(values)))
    for given in index, chains, [*chains, index]:
        draws = vb.read(given)
        np.testing.assert_array_equal(draws.matrix(["b", "draw"]), X[:18].reshape(2, 3, 3).swapaxes(1, 2).reshape(6, 3))
        assert (draws.chain_lengths, draws.index_base) == ((3, 3), 1)
    chains[1].write_text("1001 0.5\n")
    with pytest.raises(vb.InputError, match="has 1 lines where"):
        vb.read(index)


@pytest.mark.parametrize("group", ["pathfinder", "fit", "optimizer_result"])
def test_results_of_pymc_extras_are_approximate(group):
    posterior = xr.Dataset({"x": (("chain", "draw"), X[None])})
    paths = xr.Dataset({"elbo": ("path", [1.0, 2.0])})
    assert as_draws(
        xr.DataTree.from_dict({"posterior": posterior, "sample_stats": paths, group: paths})
    ).source.approximate


def test_weighted_draws_are_exported_as_the_posterior_and_come_back_as_copies():
    exported = to_arviz(vb.Draws({"x": 2 * X}, log_weights=-0.5 * (2 * X - 1) ** 2 + 0.5 * X**2))
    x = np.asarray(exported.posterior["x"])
    assert (x.mean(), x.std()) == pytest.approx((1, 1), abs=0.06)
    back = as_draws(exported)
    assert back.source.resampled and Sample.of(back["x"], back).effective_size < 2400


def test_an_exported_fit_is_still_approximate(fixtures):
    source = as_draws(to_arviz(vb.read(fixtures / "meanfield.csv"))).source
    assert (source.method, source.approximate) == ("meanfield", True)


@pytest.mark.parametrize(
    "name",
    [
        "r_site:plot[A_1,Intercept]",
        "r_subject[309,Days]",
        "b[(Intercept) Tree:2]",
        "Sigma[Tree:(Intercept),(Intercept)]",
        "b_age:sexmale",
        "(Intercept)",
        "b_dose0.5",
        "b_dose0.05",
        "b_dose1.0",
        "simo_moage1[2]",
    ],
)
@pytest.mark.parametrize("quote", ["", "`"])
def test_names_as_brms_and_rstanarm_write_them(read_text, name, quote):
    others = ["r_site:plot[A_2,Intercept]", "r_subject[308,Days]", "b[(Intercept) Tree:1]", "simo_moage1[1]"]
    draws = read_text(pd.DataFrame(X[:50].reshape(10, 5), columns=[name, *others]).to_csv(index=False))
    np.testing.assert_array_equal(vb.Decision("squared", f"2 * {quote}{name}{quote}").quantity(draws), 2 * X[:50:5])
    assert draws.index_base == 1
