"""Fits that cannot succeed say why, and awkward ones that can raise no alarm."""

import io
from functools import partial

import numpy as np
import pytest
from scipy import special, stats

import vbdecide as vb
from vbdecide.approximators import BlockMeanField, ForwardKL, ImportanceWeighted, LowRank, Minibatch, Variational
from vbdecide.approximators.fit import METHODS

NAMES = [name for name in METHODS if name != "cavi"]
TWO = {"a": vb.real(), "b": vb.real()}
X = np.array([-2.0, -1, 1, 2])
IMPROPER = {
    "unused": (lambda p: -(p["a"] ** 2), TWO),
    "ridge": (lambda p: -((p["a"] + p["b"] - 3) ** 2), TWO),
    "slope": (lambda p: p["b"] - p["a"] ** 2, TWO),
    "separation": (lambda p: special.log_expit(p["b"] * np.abs(X)).sum() - p["a"] ** 2, TWO),
    "flat scale": (lambda p: -(p["a"] ** 2), {"a": vb.real(), "b": vb.positive()}),
    "scale at zero": (lambda p: -np.log(p["b"]) - p["b"] - p["a"] ** 2, {"a": vb.real(), "b": vb.positive()}),
}


@pytest.mark.parametrize("method", ["meanfield", "fullrank", "mixture", "laplace"])
@pytest.mark.parametrize("name", IMPROPER)
def test_improper_posteriors(name, method):
    with pytest.raises(vb.FitError, match="improper"):
        vb.fit(vb.Model(*IMPROPER[name]), method, rng=0)


@pytest.mark.parametrize("method", NAMES)
def test_faults_in_the_users_functions(method):
    def broken(p):
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        vb.fit(vb.Model(broken, TWO), method)
    with pytest.raises(vb.FitError, match=r"NaN or infinite at every start.*missing values"):
        vb.fit(vb.Model(lambda p: -np.sum((np.array([1, np.nan]) - p["a"]) ** 2), TWO), method)
    with pytest.raises(vb.InputError, match="grad does not match log_density for 'b'"):
        wrong = vb.Model(lambda p: -(p["a"] ** 2) - p["b"] ** 2, TWO, grad=lambda p: {"a": -2 * p["a"], "b": -p["b"]})
        vb.fit(wrong, method)


def test_missing_data_are_refused_by_name():
    with pytest.raises(vb.InputError, match=r"(?s)(?=.*missing).*dose"):
        vb.models.glm("y ~ dose", {"y": [1.0, 2, 3], "dose": [1, np.nan, 2]})


def test_an_undeclared_support_is_reported():
    model = vb.Model(lambda p: np.log(p["x"]) - p["x"], {"x": vb.real()}, vectorized=True)
    with pytest.warns(vb.ConvergenceWarning, match="vb.positive"):
        assert not vb.fit(model, rng=0).convergence.converged


def test_a_fit_that_is_cut_short_says_so_everywhere(monkeypatch):
    monkeypatch.setattr("vbdecide.approximators.variational.sample_average._MOST_ROUNDS", 1)
    with pytest.warns(vb.ConvergenceWarning, match="did not converge") as caught:
        q = vb.fit(vb.models.eight_schools(), rng=0)
    assert caught[0].filename == __file__
    assert not q.convergence.converged and "NOT CONVERGED" in repr(q)


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_only_on_a_terminal(terminal, monkeypatch):
    import tqdm

    screen, real = io.StringIO(), tqdm.tqdm
    screen.isatty = lambda: terminal
    monkeypatch.setattr("sys.stderr", screen)
    monkeypatch.setattr(tqdm, "tqdm", lambda **options: real(**options | {"delay": 0}))
    vb.fit(vb.models.gaussian([0.0], 1), rng=0)
    assert ("Fitting meanfield" in screen.getvalue()) == terminal


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (lambda: "meanfeild", "meanfield"),
        (partial(LowRank, 0), "rank"),
        (partial(Variational, objective="forward"), "ForwardKL"),
        (partial(BlockMeanField, [["thet"]]), "theta"),
        (partial(BlockMeanField, [[0], [0, 1]]), "twice"),
        (partial(Variational, start={"theta": [1, 2, 3]}), "shape"),
        (partial(Variational, gradient="minibatch"), "no rows"),
        (partial(Variational, objective=ForwardKL(), gradient="pathwise"), "no pathwise"),
        (partial(Variational, objective=ImportanceWeighted(), gradient="score"), "differentiable"),
        (partial(Variational, objective=ImportanceWeighted(), gradient=Minibatch()), "bias|no rows"),
    ],
)
def test_bad_settings(method, message):
    with pytest.raises(vb.InputError, match=message):
        vb.fit(vb.models.gaussian([0, 0], 1), method(), rng=0)


@pytest.mark.parametrize("method", NAMES)
def test_plain_densities_at_extreme_scales(method):
    model = vb.Model(lambda p: -(((p["a"] - 3e-7) / 1e-8) ** 2 + ((p["b"] - 5e8) / 1e6) ** 2) / 2, TWO)
    draws = vb.fit(model, method, rng=0).sample(4096, rng=0, stratified=True)
    white = np.c_[(draws["a"] - 3e-7) / 1e-8, (draws["b"] - 5e8) / 1e6]
    assert np.r_[white.mean(axis=0), white.std(axis=0)] == pytest.approx([0, 0, 1, 1], abs=0.02)


def test_a_plain_density_through_every_constraint():
    counts, centres = np.array([30, 10, 60]), np.array([-1, 2])

    def log_density(p):
        beta = 19 * np.log(p["u"] - 2) + 9 * np.log(5 - p["u"])
        return (counts - 1) @ np.log(p["w"]) - 8 * np.sum((p["c"] - centres) ** 2) + beta

    model = vb.Model(log_density, {"w": vb.simplex(3), "c": vb.ordered(2), "u": vb.interval(2, 5)})
    q = vb.fit(model, "fullrank", rng=0)
    values = q.sample(4096, rng=0, stratified=True).matrix(["w", "c", "u"])
    sd = np.r_[np.sqrt(counts * (100 - counts) / 101) / 100, 0.25, 0.25, np.sqrt(2 / 31)]
    assert q.convergence.converged
    assert (values.mean(axis=0) - np.r_[counts / 100, centres, 4]) / sd == pytest.approx(0, abs=0.03)
    assert values.std(axis=0) == pytest.approx(sd, rel=0.03)


def test_a_support_that_depends_on_the_data_ends_the_fit_early_and_loudly():
    y = stats.genextreme.rvs(-0.15, 10, 2, size=30, random_state=2)[:, None]

    def log_density(p):
        return stats.genextreme.logpdf(y, -p["shape"], p["location"], p["scale"]).sum(axis=0) - p["shape"] ** 2 / 0.18

    params = {"location": vb.real(), "scale": vb.positive(), "shape": vb.real()}
    model = vb.Model(log_density, params, vectorized=True, init={"location": 10, "scale": 3, "shape": 0.1})
    with pytest.warns(vb.ConvergenceWarning, match="NaN or infinite"):
        assert vb.fit(model, rng=0).convergence.draws < 10_000
