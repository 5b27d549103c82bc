"""Future outcomes that are integrated out, against quadrature, sums and simulation."""

import numpy as np
import pytest
from scipy import stats

import vbdecide as vb
from tests.samples import normal, pinball_risk
from vbdecide.decisions.integrated import integrable_outcomes
from vbdecide.decisions.quantities.view import View
from vbdecide.regret.decision_draws import DecisionDraws, Simulation
from vbdecide.regret.findings import assess

L = vb.losses
FAMILIES = {
    "norm": lambda x: stats.norm(x, scale=2),
    "t": lambda x: stats.t(4, x, 2),
    "lognorm": lambda x: stats.lognorm(0.6, scale=x),
    "expon": lambda x: stats.expon(1, x),
    "gamma": lambda x: stats.gamma(a=x, scale=1.5),
    "beta": lambda x: stats.beta(x, 2, scale=9),
    "bernoulli": lambda x: stats.bernoulli(x / 4),
    "binom": lambda x: stats.binom(12, x / 4),
    "poisson": lambda x: stats.poisson(x),
    "large poisson": lambda x: stats.poisson(900 + 9 * x),
    "nbinom": lambda x: stats.nbinom(3, 3 / (3 + x)),
}
LOSSES = [
    L.Squared(),
    L.Newsvendor(4, 1),
    L.IntervalScore(0.8),
    L.Threshold(3, 1, 2),
    L.CostMatrix(np.eye(3), [0.5, 3]),
]


def side(decision, values):
    draws = vb.Draws(values)
    return DecisionDraws.of(decision, draws, Simulation.plan(decision, draws, 2**18, 0))


def findings(decision, fit, reference):
    approx = side(decision, fit)
    return assess(approx, side(decision, reference), approx.best_actions(), 0.05)


@pytest.mark.parametrize("family", FAMILIES)
def test_expected_losses_and_best_actions_match_a_dense_grid_of_quantiles(family):
    x = np.array([1.0, 2.5, 4.0])
    outcomes = FAMILIES[family](x).ppf((np.arange(8000)[:, None] + 0.5) / 8000)
    for loss in LOSSES:
        decision = vb.Decision(loss, predictive=lambda draws, rng: FAMILIES[family](draws["x"]))
        integrated = side(decision, {"x": x})
        problem, dense = integrated.problems[0], vb.Decision(loss).problem(vb.Draws({"y": outcomes.ravel()}))
        best = problem.solve()
        assert integrated.outcomes is not None
        assert dense.risk_of(best) == pytest.approx(dense.risk_of(dense.solve()), rel=1e-4)
        assert problem.losses(best) == pytest.approx([loss(y, best).mean() for y in outcomes.T], rel=0.015, abs=5e-4)
        least = [(known := dense.on(y)).risk_of(known.solve()) for y in outcomes.T]
        assert problem.least_losses(best) == pytest.approx(least, rel=0.015, abs=5e-4)


def clipped_in_place(draws, rng):
    y = rng.poisson(np.exp(draws["x"]))
    y[y > 12] = 12
    return y


def redrawn_if_zero(draws, rng):
    y = rng.poisson(np.exp(draws["x"]))
    return np.where(y, y, rng.poisson(1, len(y))) if np.any(y == 0) else y


@pytest.mark.parametrize(
    ("simulate", "of", "known"),
    [
        (lambda d, rng: rng.normal(d["x"], 2), None, True),
        (lambda d, rng: {"sales": rng.poisson(np.exp(d["x"])), "cost": rng.normal(d["x"])}, "sales", True),
        (lambda d, rng: rng.gamma(2, np.exp(d["x"])[:, None]), "y", True),
        (lambda d, rng: rng.poisson(8 + d["x"]), "where(y < 6, 0, y)", False),
        (lambda d, rng: stats.poisson(8 + d["x"]), lambda d: d["y"] * (d["y"] > 5), False),
        (lambda d, rng: stats.poisson(rng.gamma(2, np.exp(d["x"]))), None, False),
        (redrawn_if_zero, None, False),
        (lambda d, rng: rng.normal(d["x"], 2), "2 * y", False),
        (lambda d, rng: rng.normal(d["x"] + 5.5, 1), "sqrt(y)", False),
        (lambda d, rng: np.maximum(rng.normal(d["x"], 1), -6), None, False),
        (clipped_in_place, None, False),
        (lambda d, rng: rng.poisson(rng.gamma(2, np.exp(d["x"]))), None, False),
        (lambda d, rng: rng.normal(d["x"] + rng.standard_t(5, len(d["x"]))), None, False),
        (lambda d, rng: stats.t(1.5, d["x"]), None, False),
        (lambda d, rng: stats.logistic(d["x"]), None, False),
    ],
)
def test_a_simulator_is_integrated_only_if_the_quantity_is_its_one_draw(simulate, of, known):
    decision = vb.Decision(L.Quantile(0.9), of, predictive=simulate)
    assert (integrable_outcomes(decision, View(vb.Draws(normal(0, sd=0.1, n=50)))) is not None) == known


def test_invalid_parameters_are_named():
    decision = vb.Decision(L.Squared(), predictive=lambda draws, rng: rng.poisson(draws["x"]))
    with pytest.raises(vb.InputError, match="poisson distribution has invalid parameters"):
        side(decision, normal(0))


@pytest.mark.parametrize("sd", [0.5, 0.01, 1e-4])
def test_regret_and_evpi_are_resolved_however_much_data_there_is(sd):
    decision = vb.Decision(L.Quantile(0.9), predictive=lambda draws, rng: rng.normal(draws["x"], 1))
    z, spread = stats.norm.ppf(0.9), np.hypot(1, sd)
    found = findings(decision, normal(1, 0.1 * sd, sd), normal(2, 0, sd)).total
    regret = pinball_risk(found.action, 0.9, spread) - pinball_risk(z * spread, 0.9, spread)
    assert found.regret.low < regret < found.regret.high < found.tolerance.low
    assert found.evpi.low < stats.norm.pdf(z) * (spread - 1) < found.evpi.high
    # The action's margin is 2.25 / sqrt(4000) posterior sds, and EVPI is the cost of an error of one.
    margin = np.sqrt(found.regret.high / found.evpi.value) - np.sqrt(found.regret.value / found.evpi.value)
    assert margin == pytest.approx(0.036, rel=0.25)


@pytest.mark.parametrize("actions", [None, vb.actions.Interval(0, 9), [0, 6, 12, 18]])
def test_integration_agrees_with_simulation(actions):
    fit, reference = normal(1, [1.5, 2.6], 0.1), normal(2, [1.8, 2.2], 0.3)
    exact, simulated = (
        findings(
            vb.Decision(L.Newsvendor(4, 1), of, actions=actions, predictive=lambda d, rng: rng.poisson(np.exp(d["x"]))),
            fit,
            reference,
        ).total
        for of in ("y", "y + 1e-9")
    )
    assert exact.action == pytest.approx(simulated.action)
    assert (exact.regret.value, exact.evpi.value) == pytest.approx(
        (simulated.regret.value, simulated.evpi.value), rel=0.1
    )


@pytest.mark.parametrize("actions", [None, vb.actions.Integers(0, 90), [0, 6, 12, 18]])
def test_a_loss_of_ones_own_on_counts_is_summed_to_the_closed_form(actions):
    def demand(draws, rng):
        return rng.negative_binomial(4, 4 / (4 + np.exp(draws["x"])))

    fit, reference = normal(1, [1.5, 2.6], 0.1, 1000), normal(2, [1.8, 2.2], 0.3, 1000)
    closed, summed = (
        findings(vb.Decision(loss, actions=actions, predictive=demand, units=True), fit, reference).total
        for loss in (L.Newsvendor(4, 1), lambda y, order: order - 5 * np.minimum(y, order))
    )
    assert summed.action == pytest.approx(closed.action, abs=1e-4)
    assert summed.regret.value == pytest.approx(closed.regret.value, rel=1e-4)
    assert summed.evpi.value == pytest.approx(closed.evpi.value, rel=0.02)


def test_a_sum_over_counts_does_not_hide_a_mean_that_is_infinite():
    decision = vb.Decision(L.Linex(-1), predictive=lambda d, rng: rng.negative_binomial(1, 1 / (1 + np.exp(d["x"]))))
    assert findings(decision, normal(1, 1, 0.1), normal(2, 1, 0.1)).total.regret.high == np.inf


def test_noise_from_another_generator_is_not_taken_for_the_parameters():
    def simulate(draws, rng):
        return rng.normal(draws["x"] + np.random.default_rng(0).normal(size=len(draws["x"])))

    assert side(vb.Decision(L.Squared(), predictive=simulate), normal(0, n=100)).outcomes is None


def test_a_linear_loss_sees_the_mean_outcome():
    fit, reference = normal(1, [0.0, 0.3, -1], 0.2), normal(2, [0.3, 0.0, -1], 0.2)
    rates = vb.Decision(L.ChooseBest(), "expit(x)")
    events = vb.Decision(L.ChooseBest(), predictive=lambda d, rng: rng.binomial(1, 1 / (1 + np.exp(-d["x"]))))
    expected, found = (findings(decision, fit, reference).total for decision in (rates, events))
    assert (found.regret.value, found.evpi.value) == pytest.approx((expected.regret.value, expected.evpi.value))
