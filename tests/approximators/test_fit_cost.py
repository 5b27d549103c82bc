"""Mean-field on a plain density takes few gradients, and reaches the optimum of an ELBO known in closed form."""

import numpy as np
import pytest
from scipy import optimize, sparse, special

import vbdecide as vb
from vbdecide.models.counting import counting


def counts_with_gaussian_prior(contrasts, y):
    """Poisson counts with log rates x, where ``contrasts @ x`` is N(0, exp(u)) and u is N(-1, 1)."""
    rank = contrasts.shape[0]

    def log_density(p):
        x, u = p["x"], p["u"]
        return y @ x - np.exp(x).sum() - np.sum((contrasts @ x) ** 2) * np.exp(-2 * u) / 2 - rank * u - (u + 1) ** 2 / 2

    def grad(p):
        gaps, precision = contrasts @ p["x"], np.exp(-2 * p["u"])
        return {
            "x": y - np.exp(p["x"]) - precision * (gaps @ contrasts),
            "u": precision * gaps @ gaps - rank - p["u"] - 1,
        }

    def minus_elbo(v):
        (x, sd), (u, width) = v[:-2].reshape(2, -1), v[-2:]
        gaps, loads = contrasts @ x, (contrasts * contrasts).sum(axis=0)
        rates, precision, squares = np.exp(x + sd**2 / 2), np.exp(2 * width**2 - 2 * u), gaps @ gaps + loads @ sd**2
        value = y @ x - rates.sum() - precision * squares / 2 - rank * u - ((u + 1) ** 2 + width**2) / 2
        slopes = [
            y - rates - precision * (gaps @ contrasts),
            1 / sd - sd * (rates + precision * loads),
            [precision * squares - rank - u - 1, 1 / width - width * (2 * precision * squares + 1)],
        ]
        return -value - np.log(sd).sum() - np.log(width), -np.concatenate(slopes)

    start = np.r_[np.log(y + 0.5), np.full(len(y), 0.2), -1, 0.1]
    limits = [(None, None)] * len(y) + [(1e-3, 2)] * len(y) + [(-5, 2), (1e-3, 1)]
    best = optimize.minimize(minus_elbo, start, jac=True, bounds=limits, options={"ftol": 1e-14}).x
    model = vb.Model(log_density, {"x": vb.real(len(y)), "u": vb.real()}, grad=grad)
    return model, np.r_[best[: len(y)], best[-2]], np.r_[best[len(y) : -2], best[-1]]


@pytest.mark.parametrize("size", [30, 600])
@pytest.mark.parametrize("kind", ["groups", "random walk"])
def test_hierarchies_and_time_series_take_a_few_thousand_calls(kind, size):
    rng, unit = np.random.default_rng(0), sparse.eye_array(size).toarray()
    contrasts = sparse.csr_array(unit if kind == "groups" else np.diff(unit, axis=0))
    rates = rng.normal(0, 1.5, size) if kind == "groups" else 2 + np.sin(np.arange(size) / 3)
    model, mean, sd = counts_with_gaussian_prior(contrasts, rng.poisson(np.exp(rates)))
    with counting() as tally:
        fit = vb.fit(model, rng=0)
    assert fit.convergence.converged and tally.calls < 6000
    assert (fit.density.mean - mean) / sd == pytest.approx(0, abs=0.05)
    assert fit.density.sd == pytest.approx(sd, rel=0.05)


def test_a_lasso_converges_across_its_kinks():
    rng = np.random.default_rng(0)
    x = np.maximum(np.linspace(0, 1, 100)[:, None] - np.linspace(0, 0.9, 8), 0)
    y = x[:, 3] + rng.normal(0, 0.05, 100)
    precision, pull = 400 * x.T @ x, 400 * y @ x

    def minus_elbo(v):
        mean, sd = v[:8], np.exp(v[8:])
        sizes = sd * np.sqrt(2 / np.pi) * np.exp(-((mean / sd) ** 2) / 2) + mean * special.erf(mean / sd / 2**0.5)
        return (mean @ precision @ mean + np.diag(precision) @ sd**2) / 2 - pull @ mean + 20 * sizes.sum() - v[8:].sum()

    best = optimize.minimize(minus_elbo, np.r_[np.zeros(8), np.full(8, -4)]).x
    model = vb.Model(
        lambda p: np.sum(p["b"] * (pull - p["b"] @ precision / 2) - 20 * np.abs(p["b"]), axis=1),
        {"b": vb.real(8)},
        grad=lambda p: {"b": pull - p["b"] @ precision - 20 * np.sign(p["b"])},
        vectorized=True,
    )
    fit = vb.fit(model, rng=0)
    assert fit.convergence.converged
    assert (fit.density.mean - best[:8]) / np.exp(best[8:]) == pytest.approx(0, abs=0.1)
    assert fit.density.sd == pytest.approx(np.exp(best[8:]), rel=0.05)


@pytest.mark.parametrize("seed", range(5))
def test_a_start_midway_between_two_modes_ends_on_one(seed):
    mixture = vb.models.gaussian_mixture([0.5, 0.5], [[-4, 0], [4, 0]], [1, 1])
    model = vb.Model(lambda p: mixture.logp(p["x"]), {"x": vb.real(2)}, vectorized=True)
    assert np.abs(vb.fit(model, rng=seed).density.mean) == pytest.approx([4, 0], abs=0.05)


@pytest.mark.parametrize("groups", [5, 150])
def test_a_ridge_in_a_logistic_hierarchy_is_found_improper(groups):
    y = np.random.default_rng(0).integers(1, 9, groups)

    def logits(p):
        return (p["a"] + 3 * p["b"])[:, None] + p["u"]

    def grad(p):
        residuals = y - 10 * special.expit(logits(p))
        return {"a": residuals.sum(axis=1), "b": 3 * residuals.sum(axis=1), "u": residuals - p["u"]}

    model = vb.Model(
        lambda p: np.sum(y * logits(p) - 10 * np.logaddexp(0, logits(p)) - p["u"] ** 2 / 2, axis=1),
        {"a": vb.real(), "b": vb.real(), "u": vb.real(groups)},
        grad=grad,
        vectorized=True,
    )
    with pytest.raises(vb.FitError, match="improper"):
        vb.fit(model, rng=0)


def test_low_rank_factors_do_not_wander_among_their_rotations():
    with counting() as tally:
        q = vb.fit(vb.models.eight_schools(centered=False), "lowrank", rng=0)
    assert q.convergence.converged and tally.calls < 200_000
