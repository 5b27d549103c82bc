import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import LinearConstraint, linprog, minimize

import vbdecide as vb
from vbdecide.decisions.actions import Box, Budget, Simplex
from vbdecide.decisions.specification import parse_decision


def problem(loss, values, actions, **options):
    return vb.Decision(loss, "x", actions=actions, **options).problem(vb.Draws({"x": values}))


def rates(seed, centre=(1.0, 2.0, 3.0, 4.0), sd=0.3, n=1000):
    return centre * np.random.default_rng(seed).lognormal(-(sd**2) / 2, sd, (n, len(centre)))


def lost_sales(rate, spend):
    return -rate @ np.sqrt(spend)


def linear(gain, amounts):
    return -gain @ amounts


@pytest.mark.parametrize("total", [1e-6, 1.0, 1e12])
def test_a_budget_matches_its_closed_form_at_any_scale(total):
    """Sales of rate * sqrt(spend) are best served in proportion to the squared rates."""
    fit, truth = rates(1, (1.5, 2, 3, 3)), rates(2)
    report = vb.evaluate({"x": fit}, vb.Decision(lost_sales, "x", actions=Budget(total)), {"x": truth}, rng=0)
    believed, mean = fit.mean(axis=0), truth.mean(axis=0)
    assert np.divide(report.action, total) == pytest.approx(believed**2 / (believed @ believed), abs=2e-4)
    regret = np.linalg.norm(mean) - mean @ believed / np.linalg.norm(believed)
    evpi = np.linalg.norm(truth, axis=1).mean() - np.linalg.norm(mean)
    assert report.regret.value == pytest.approx(np.sqrt(total) * regret, rel=5e-3)
    assert 0.85 * evpi < report.evpi.low / np.sqrt(total) < evpi < report.evpi.high / np.sqrt(total) < 1.15 * evpi
    assert report.verdict == "affected"


def random_limits(seed):
    """A set around a known inner point, with elements on scales far apart, and SciPy's description of it."""
    rng = np.random.default_rng(seed)
    size, budget = int(rng.integers(3, 8)), seed % 2
    unit = 10.0 ** rng.integers(-4, 8, 1 if budget else size)
    low, inner, high = np.sort(rng.random((3, size)), axis=0)
    rows = rng.normal(size=(3, size))
    lower, upper = rows @ inner - [0.1, np.inf, 0], rows @ inner + [0.1, 0.05, 0]
    constraint = LinearConstraint(rows / unit, lower, upper)
    if not budget:
        return Box(low * unit, high * unit, constraint), unit, (low, high), [LinearConstraint(rows, lower, upper)]
    plain = [LinearConstraint(rows[:2], lower[:2], upper[:2]), LinearConstraint(np.ones(size), *[inner.sum()] * 2)]
    constraint = LinearConstraint(rows[:2] / unit, lower[:2], upper[:2])
    return Budget(float(inner.sum() * unit[0]), low * unit, high * unit, constraint), unit, (low, high), plain


@pytest.mark.filterwarnings("ignore:Equality and inequality constraints")
@given(st.integers(0, 10_000), st.sampled_from([0.0, 1.0]))
def test_the_best_action_is_scipys_on_a_well_scaled_copy(seed, curvature):
    actions, unit, bounds, constraints = random_limits(seed)
    gain = np.random.default_rng(seed).normal(0.5, 1, len(bounds[0])) + rates(0, np.ones(len(bounds[0])), n=200)

    def loss(x, a):
        return -x @ a + curvature * np.sum(a**2)

    found = problem(lambda x, a: loss(x, a / unit), gain, actions).solve() / unit
    options = {"bounds": np.transpose(bounds), "constraints": constraints, "method": "SLSQP", "tol": 1e-12}
    expected = minimize(lambda a: loss(gain, a).mean(), np.mean(bounds, axis=0), **options)
    assert loss(gain, found).mean() == pytest.approx(expected.fun, abs=2e-5)
    assert min(np.min(constraint.residual(found)) for constraint in constraints) > -1e-9


def test_the_loss_sees_only_amounts_within_their_bounds_that_add_up():
    lows, highs, seen = [0, 10, 25, 0], [30, 60, 25, np.inf], []

    def loss(rate, spend):
        seen.append(spend)
        return lost_sales(rate, spend)

    vb.evaluate({"x": rates(1)}, vb.Decision(loss, "x", actions=Budget(100, lows, highs)), {"x": rates(2)}, rng=0)
    assert np.sum(seen, axis=1) == pytest.approx(100, rel=1e-11)
    assert (np.min(seen, axis=0) >= lows).all() and (np.max(seen, axis=0) <= highs).all()


@pytest.mark.parametrize("constraints", [(), LinearConstraint([0.3, 0, 0.7, 1.1], ub=61.3)], ids=["bounds", "linear"])
def test_a_vertex_that_every_draw_prefers_is_safe(constraints):
    decision = vb.Decision(linear, "x", actions=Budget(100.7, 3.3, 41.9, constraints))
    fit, truth = ({"x": rates(seed, (1, 2, 4, 8), 0.01)} for seed in (1, 2))
    report = vb.evaluate(fit, decision, truth, rng=0)
    assert (report.verdict, report.regret.value) == ("safe", 0)


def test_the_least_cvar_is_that_of_its_linear_programme():
    gain, size = np.random.default_rng(0).normal(np.linspace(0, 0.1, 8), np.linspace(0.1, 0.3, 8), (400, 8)), 400
    # Rockafellar and Uryasev (2000): the unknowns are the shares, the value at risk and each draw's excess.
    expected = linprog(
        np.r_[np.zeros(8), 1, np.full(size, 1 / (0.1 * size))],
        np.c_[-gain, -np.ones(size), -np.eye(size)],
        np.zeros(size),
        [np.r_[np.ones(8), np.zeros(size + 1)]],
        [1],
        [(0, 0.2)] * 8 + [(None, None)] + [(0, None)] * size,
    )
    for loss in linear, vb.losses.Portfolio():
        solved = problem(loss, gain, Budget(1, highs=0.2), risk=vb.risks.CVaR(0.9))
        assert solved.risk_of(solved.solve()) == pytest.approx(expected.fun, abs=3e-4)


WALLS = {
    "infinite": lambda excess: np.inf if excess > 0 else 0.0,
    "jump": lambda excess: 1e3 * (excess > 0),
    "kink": lambda excess: 50 * max(excess, 0),
}


@pytest.mark.parametrize("wall", WALLS)
@pytest.mark.parametrize("row", [[0, 0, 0, 1.0], [0, 0.3, 0.6, 1.0]], ids=["along an axis", "oblique"])
def test_a_wall_in_the_loss_does_not_stop_the_search(wall, row):
    walled = problem(lambda x, a: lost_sales(x, a) + WALLS[wall](row @ a - 0.3), rates(1), Simplex(4))
    stated = problem(lost_sales, rates(1), Budget(1, constraints=LinearConstraint(row, ub=0.3)))
    assert walled.risk_of(walled.solve()) == pytest.approx(stated.risk_of(stated.solve()), abs=2e-4)


@pytest.mark.parametrize(
    ("wall", "actions", "of"),
    [*((wall, vb.actions.Interval(0, 9), "x[0]") for wall in WALLS), ("infinite", Box([0, 0], [9, 9]), "x[:2]")],
)
def test_two_searches_that_end_at_one_wall_show_no_regret(wall, actions, of):
    def loss(x, a):
        return -np.dot(x, a) + WALLS[wall](np.max(a) - np.pi)

    fit, truth = ({"x": rates(seed, sd=0.1, n=500)} for seed in (1, 2))
    report = vb.evaluate(fit, vb.Decision(loss, of, actions=actions), truth, rng=0)
    assert report.verdict != "affected" and report.regret.value < 1e-9


@pytest.mark.parametrize("centre", [0, 5e5])
def test_a_rare_shortfall_in_a_wide_box_is_found(centre):
    fit, truth = ({"x": np.random.default_rng(0).normal(centre, sd, (4000, 2))} for sd in (0.5, 1))
    decision = vb.Decision(lambda x, a: (a + 800 * np.maximum(x - a, 0)).sum(axis=1), "x", actions=Box([-9, -9], 1e6))
    fitted, solved = (decision.problem(vb.Draws(side)) for side in (fit, truth))
    best = np.quantile(truth["x"], 1 - 1 / 800, axis=0, method="inverted_cdf")
    assert solved.risk_of(solved.solve()) == pytest.approx(solved.risk_of(best), abs=0.01)
    assert solved.improved(action := fitted.solve(), best) is not action


def test_s_shaped_responses_fund_the_best_channels():
    ceilings = np.array([1.3, 1, 1, 1, 1, 1.1, 1.15, 1.2, 1.25, 0.9])
    solved = problem(lambda x, a: -x @ (a**4 / (1 + a**4)), rates(0, ceilings, 0.1), Budget(5.4))
    assert np.flatnonzero(solved.solve() > 0.01).tolist() == [0, 6, 7, 8]


def test_a_search_that_cannot_end_gives_no_verdict():
    row = np.linspace(0, 1, 20)
    walled = problem(
        lambda x, a: lost_sales(x, a) + WALLS["infinite"](row @ a - 0.5), rates(1, 1 + 3 * row, n=100), Simplex(20)
    )
    with pytest.raises(vb.FitError, match="stopped at different places"):
        walled.solve()


class Nearsighted(vb.actions.ActionSet):
    """Whole numbers, whose search steps downhill from a start that depends on the draws' first value."""

    def minimise(self, problem, start=None, *, local=False):
        at = (0 if problem.quantity[0] < 0 else 10) if start is None else start
        while (lower := min(self.rivals(problem, [at], at), key=problem.cost)) != at:
            at = lower
        return [at]

    def rivals(self, problem, optima, chosen):
        return [optima[0], optima[0] - 1, optima[0] + 1]


@pytest.mark.parametrize("first", [(-1, 1), (1, -1)], ids=["for the fit", "for the reference"])
def test_a_poor_search_on_one_side_is_mended_by_the_other(first):
    fit, truth = (np.append(value, np.random.default_rng(1 + value).normal(size=2000)) for value in first)
    decision = vb.Decision(lambda x, a: min(a**2 + 9, (a - 10) ** 2) + x * a / 4, "x", actions=Nearsighted())
    report = vb.evaluate({"x": fit}, decision, {"x": truth}, rng=0)
    assert (report.action, report.best_action, report.regret.value) == (10, 10, 0)


def test_the_shared_budget_with_an_infinite_loss_outside_its_bounds_is_safe(shared):
    fit, truth = (dict(np.load(shared / "jobs" / f"mmm_{side}.npz")) for side in "QP")
    today = np.array([0.163, 0.189, 0.306, 0.096, 0.246])

    def loss(x, shares):
        inside = (0.3 * today <= shares).all() and (shares <= 2.2 * today).all()
        return -(x[:, :5] * np.tanh(x[:, 5:] * shares / 2)).sum(axis=1) + (0 if inside else np.inf)

    sides = [problem(loss, np.c_[side["beta"], side["lam"]][::8], Simplex(5)) for side in (fit, truth)]
    assert sides[0].solve() == pytest.approx(sides[1].solve(), abs=1e-4)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Budget(100, highs=[0.5, 0.7]), "unit of the total"),
        (lambda: Budget(100, lows=[60, 50]), "lows add up to 110"),
        (lambda: Budget(100, lows=[60, 40]), "nothing to decide"),
        (lambda: Budget(100, [0, 0], [9, 9, 9]), "same length"),
        (lambda: Budget(100, [0, np.nan]), "finite lows"),
        (lambda: Budget(np.inf), "total"),
        (lambda: Budget(1, constraints=LinearConstraint([1, 1], lb=2)), "No action meets"),
        (lambda: Box([0, 0], 1, LinearConstraint([[1, -1], [-1, 1]], lb=0.1)), "No action meets"),
        (lambda: Box([0, 0], 1, LinearConstraint([1, 1, 1], ub=1)), "3 columns for 2"),
        (lambda: Box([0, 0], 1, {"type": "eq", "fun": sum}), "LinearConstraint"),
        (lambda: Box(np.zeros(5000), 1), "2,000"),
        (lambda: problem(linear, np.ones(9), Budget(1)), "how many amounts"),
        (lambda: parse_decision({"loss": "portfolio", "actions": "budget:highs=1"}), "needs total"),
        (lambda: parse_decision({"loss": "portfolio", "actions": "budget:total=1,ub=1"}), "needs a table A"),
    ],
)
def test_bad_limits_are_refused(make, message):
    with pytest.raises(vb.InputError, match=message):
        make()


def test_a_loss_may_change_many_draws_in_place():
    def loss(x, a):
        x *= a
        return -x.sum(axis=1)

    solved = problem(loss, np.ones((40_000, 2)), Simplex(2))
    assert [solved.risk_of(np.array([0.5, 0.5])) for _ in range(2)] == pytest.approx([-1, -1])


def test_a_budget_can_be_written_as_text():
    fields = {"loss": "portfolio", "actions": "budget:total=100,lows=[5,0,0,0],highs=60,A=[[0,0,1,1]],ub=[70]"}
    assert parse_decision(fields).problem(vb.Draws({"x": rates(1)})).solve() == pytest.approx([5, 25, 10, 60])
