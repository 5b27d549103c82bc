import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import vbdecide as vb
from vbdecide import approximators as ap

MEAN = vb.Decision("squared", of="t")
LIMIT = vb.Decision(vb.losses.Quantile(0.95), of="t[0]")
PRECISION = np.linalg.inv([[1, 0.9], [0.9, 1]])
PAIR = vb.Model(
    lambda p: -np.vecdot(p["t"], p["t"] @ PRECISION) / 2,
    {"t": vb.real(2)},
    grad=lambda p: {"t": -p["t"] @ PRECISION},
    vectorized=True,
)
LEAST = -np.log(0.19) / 2


def two_modes(share, apart, start):
    def density(p):
        return np.logaddexp(np.log(share) - (p["t"] + apart) ** 2 / 2, np.log(1 - share) - (p["t"] - apart) ** 2 / 2)

    return vb.Model(density, {"t": vb.real()}, vectorized=True, init={"t": start})


def values(parts):
    return {source: estimate.value for source, estimate in parts.items()}


def kl_of_independent(variance):
    return variance / 0.19 - 1 - np.log(variance) + np.log(0.19) / 2


@pytest.mark.parametrize("method", ["meanfield", "laplace", ap.Alpha(0.1)])
def test_a_fit_stuck_in_a_light_mode_is_an_error_of_optimisation(method):
    budget = vb.error_budget(vb.fit(two_modes(0.01, 6, -5), method, rng=0), MEAN, rng=0)
    assert values(budget.kl) == pytest.approx(
        {"family": -np.log(0.99), "optimisation": np.log(99)} | ({} if method == "meanfield" else {"objective": 0}),
        abs=0.005,
    )
    assert budget.regret["family"].value == pytest.approx(0.12**2, rel=0.1)
    assert sum(values(budget.regret).values()) == pytest.approx(11.88**2, rel=0.005)


def test_the_best_member_may_span_the_modes():
    """At 2.5 apart, the optimum on one mode has KL 0.6665 and the centred one 0.4810."""
    one_mode = stats.norm(2.3861, 1.1365)
    fit = ap.unconstrained_fit(two_modes(0.5, 2.5, 2.4), lambda n, rng: one_mode.rvs(n, rng), one_mode.logpdf)
    budget = vb.error_budget(fit, MEAN, rng=0)
    assert values(budget.kl) == pytest.approx({"family": 0.4810, "optimisation": 0.1855}, abs=0.03)


def test_a_tied_mode_is_no_error_of_optimisation():
    budget = vb.error_budget(vb.fit(two_modes(0.5, 6, -5), rng=0), vb.Decision(vb.losses.Quantile(0.9), "t"), rng=0)
    assert abs(budget.regret["optimisation"].value) < 0.01 * budget.regret["family"].value


def test_forward_kl_pays_for_its_objective_in_kl_and_gains_in_regret():
    fit = vb.fit(PAIR, ap.ForwardKL(), rng=0)
    budget, mean, variance = vb.error_budget(fit, LIMIT, rng=0), fit.density.mean, fit.density.sd**2
    own = kl_of_independent(variance).mean() + mean @ PRECISION @ mean / 2
    expected = {"family": LEAST, "objective": kl_of_independent(1) - LEAST, "optimisation": own - kl_of_independent(1)}
    assert values(budget.kl) == pytest.approx(expected, abs=0.03)
    assert budget.kl["objective"].low < expected["objective"] < budget.kl["objective"].high
    assert values(budget.regret) == pytest.approx({"family": 0.0715, "objective": -0.0715, "optimisation": 0}, abs=2e-3)


class OwnFit:
    def __init__(self, marginal):
        self.marginal = marginal

    def sample(self, n, rng):
        return {"t": self.marginal.rvs((n, 2), rng)}

    def log_density(self, values):
        return self.marginal.logpdf(values["t"]).sum(axis=1)


def test_a_gaussian_fit_of_ones_own_shows_its_family():
    budget = vb.error_budget(OwnFit(stats.norm(0, 0.2)), LIMIT, model=PAIR, rng=0)
    assert values(budget.kl) == pytest.approx(
        {"family": LEAST, "optimisation": kl_of_independent(0.04) - LEAST}, abs=0.04
    )


def test_a_fit_of_unknown_family_is_divided_only_as_far_as_is_known():
    def kl(scale):
        return stats.t(10, 0, scale).var() / 0.19 - 2 * stats.t(10, 0, scale).entropy() + np.log(2 * np.pi * 0.19**0.5)

    fit, least = OwnFit(stats.t(10, 0, 0.2)), optimize.minimize_scalar(kl, bounds=(0.1, 1)).fun
    undivided = vb.error_budget(fit, LIMIT, model=PAIR, rng=0)
    assert values(undivided.kl) == pytest.approx({"approximation": kl(0.2)}, abs=0.06)
    named = vb.error_budget(fit, LIMIT, model=PAIR, family=ap.StudentT(10, independent=True), rng=0)
    assert values(named.kl) == pytest.approx({"family": least, "optimisation": kl(0.2) - least}, abs=0.06)
    rerun = vb.error_budget(vb.fit(PAIR, lambda model, rng: fit, rng=0), LIMIT, rng=0)
    assert [estimate.kind for estimate in rerun.kl.values()] == ["upper_bound", "lower_bound"]
    fit.log_density = None
    blind = vb.error_budget(fit, LIMIT, model=PAIR, rng=0)
    assert not blind.kl and values(blind.regret) == pytest.approx(values(undivided.regret), rel=0.05)


def test_coordinate_ascent_can_be_stuck_too():
    def density(p):
        light, heavy = (-((p["t"] + centre) ** 2).sum(axis=1) / 2 for centre in (6, -6))
        return np.logaddexp(np.log(0.1) + light, np.log(0.9) + heavy)

    model = vb.Model(density, {"t": vb.real(2)}, vectorized=True, init={"t": -5})
    budget = vb.error_budget(vb.fit(model, "cavi", rng=0), LIMIT, rng=0)
    assert values(budget.kl) == pytest.approx({"family": -np.log(0.9), "optimisation": np.log(9)}, abs=0.01)


def test_the_truth_is_read_by_label():
    model = vb.Model(PAIR.log_density, PAIR.params, grad=PAIR.grad, vectorized=True, coords={"t": ["a", "b"]})
    truth = {"t": pd.Series({"b": 0.0, "a": 2.0})}
    budget = vb.error_budget(vb.fit(model, rng=0), vb.Decision("squared", "t[a]"), truth=truth, rng=0)
    assert budget.regret["statistical"].value == pytest.approx(4, abs=0.02)


def test_a_predictive_decision_has_its_closed_form():
    decision = vb.Decision(vb.losses.Quantile(0.95), predictive=lambda d, rng: stats.norm(d["t"][:, 0], 0.5))
    sd, top = 1.25**0.5, stats.norm.ppf(0.95)
    at = top * 0.44**0.5 / sd
    expected = sd * (stats.norm.pdf(at) + at * (stats.norm.cdf(at) - 0.95) - stats.norm.pdf(top))
    budget = vb.error_budget(vb.fit(PAIR, rng=0), decision, truth={"t": [0, 0]}, rng=0)
    assert budget.regret["family"].value == pytest.approx(expected, rel=0.05)
    assert budget.regret["statistical"].value == pytest.approx(0.05 * top * sd - 0.5 * stats.norm.pdf(top), rel=0.05)
