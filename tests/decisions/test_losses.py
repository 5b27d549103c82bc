import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vbdecide as vb
from vbdecide.decisions.actions import Box, Choices, Integers, Interval, Simplex, TopK

L = vb.losses
SCALAR = [
    L.Squared(),
    L.Absolute(),
    L.Quantile(0.9),
    L.Newsvendor(1, 4),
    L.Linex(-0.8),
    L.Huber(0.5),
    L.Threshold(1.5, 1, 3),
    L.CostMatrix({"low": [0, 2, 9], "mid": [1, 0, 4], "high": [3, 1, 0]}, cutoffs=[1, 2]),
    L.IntervalScore(0.8),
]
VECTOR = [L.ChooseBest(), L.ChooseBest(False), L.TopK(2), L.Portfolio(), L.Portfolio(0.4)]
RISKS = [None, vb.risks.CVaR(0.8), vb.risks.Entropic(0.2)]


def problem(loss, seed=0, **options):
    rng = np.random.default_rng(seed)
    values = rng.gamma(3, 0.5, size=(300, 3) if loss in VECTOR else 300)
    return vb.Decision(loss, "x", **options).problem(vb.Draws({"x": values}, log_weights=rng.normal(0, 0.3, 300)))


def many_actions(actions):
    rng = np.random.default_rng(1)
    if isinstance(actions, Choices):
        return actions.values
    if isinstance(actions, TopK):
        return actions.subsets()
    if isinstance(actions, Simplex):
        return rng.dirichlet(np.full(3, 0.5), 1500)
    return np.sort(rng.uniform(0, 5, (1500, 2))) if isinstance(actions, Box) else actions.grid(np.linspace(-2, 8, 1001))


@pytest.mark.parametrize("risk", RISKS, ids=repr)
@pytest.mark.parametrize("loss", SCALAR + VECTOR, ids=repr)
def test_no_action_beats_the_best(loss, risk):
    solved = problem(loss, risk=risk)
    assert solved.risk_of(solved.solve()) <= min(map(solved.risk_of, many_actions(solved.actions))) + 1e-4


@pytest.mark.parametrize("loss", SCALAR + VECTOR, ids=repr)
def test_least_loss_is_each_draws_minimum(loss):
    solved = problem(loss)
    least = solved.least_losses(solved.solve())
    brute = np.min([solved.losses(action) for action in many_actions(solved.actions)], axis=0)
    assert (least <= brute + 1e-12).all()
    assert np.mean(brute - least) < 0.15 * (solved.risk_of(solved.solve()) - solved.weights @ least)


@pytest.mark.parametrize("actions", [Interval(0, 1.2), Integers(0, 9), [0.5, 1.0, 2.5], None], ids=repr)
@pytest.mark.parametrize("loss", SCALAR[:6], ids=repr)
def test_a_plain_function_gets_the_same_answers_as_the_built_in(loss, actions):
    known, searched = problem(loss, actions=actions), problem(lambda x, a: loss(x, a), actions=actions)
    best = known.solve()
    assert searched.risk_of(searched.solve()) == pytest.approx(known.risk_of(best), rel=1e-6)
    gap = known.weights @ (searched.least_losses(best) - known.least_losses(best))
    assert 0 <= gap + 1e-12 < 0.02 * known.risk_of(best)


@pytest.mark.parametrize("loss", SCALAR, ids=repr)
@given(st.integers(0, 999), st.integers(0, 999))
def test_constants_bound_the_difference_of_two_losses(loss, i, j):
    options = many_actions(loss.actions(()))
    one, other = options[i % len(options)], options[j % len(options)]
    x = np.linspace(-20, 30, 5001)
    difference, (lipschitz, span) = loss(x, one) - loss(x, other), loss.constants(one, other)
    assert np.ptp(difference) <= span + 1e-9
    assert np.abs(np.diff(difference)).max() <= lipschitz * 0.01 + 1e-9


def test_search_finds_a_narrow_valley_far_from_the_draws():
    def loss(x, a):
        return np.minimum((x - a) ** 2, 1) - 2 * np.exp(-(((a - 70) / 0.5) ** 2))

    assert problem(loss, actions=Interval(0, 100)).solve() == pytest.approx(70, abs=1e-3)


def test_search_finds_an_action_on_another_scale():
    solved = problem(lambda x, a: (1e6 * x - a) ** 2)
    assert solved.solve() == pytest.approx(1e6 * solved.weights @ solved.quantity, rel=1e-4)


def test_risks_match_their_closed_forms_for_a_normal_loss():
    from scipy import stats

    losses, weights = stats.norm.ppf((np.arange(10**5) + 0.5) / 10**5), np.full(10**5, 1e-5)
    assert vb.risks.CVaR(0.95)(losses, weights) == pytest.approx(stats.norm.pdf(stats.norm.ppf(0.95)) / 0.05, rel=1e-3)
    assert vb.risks.Entropic(0.5)(losses + 1e4, weights) == pytest.approx(1e4 + 0.25, abs=1e-3)


def test_a_registered_function_is_available_by_name():
    @L.register("power")
    def power(quantity, action, exponent=3):
        """The error to a power."""
        return np.abs(quantity - action) ** exponent

    assert L.get("Power", exponent=2)(np.array([3.0]), 1.0) == 4
    assert ("power", "exponent=3", "The error to a power.") in L.catalogue()
    with pytest.raises(vb.InputError, match="built-in"):
        L.register("squared", power)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: L.get("quantil"), "Did you mean 'quantile'"),
        (lambda: L.get("quantile"), "takes level"),
        (lambda: L.Quantile(95), "between 0 and 1"),
        (lambda: L.Newsvendor(-1, 1), "above 0"),
        (lambda: L.CostMatrix([1, 2]), "table"),
        (lambda: vb.Decision(L.Squared), "instance"),
        (lambda: vb.Decision(L.Squared(), actions=(0, 9)), "two actions or a range"),
        (lambda: vb.Decision(L.Squared(), tolerance=-1), "negative"),
        (lambda: problem(L.Squared(), actions=["a", "b"]), "numbers"),
        (lambda: problem(L.TopK(1)), "needs a vector"),
        (lambda: problem(lambda x, a: x[:5]).solve(), "one number for each draw"),
        (lambda: problem(lambda x, a: np.log(x - 1), actions=[1, 2]).solve(), "NaN"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(vb.InputError, match=message):
        make()


@pytest.mark.parametrize("loss", [vb.losses.TopK(2), vb.losses.ChooseBest(), vb.losses.Threshold()], ids=repr)
@pytest.mark.parametrize("shape", [(4, 1), (1, 4)])
def test_axes_of_length_one_change_nothing(loss, shape):
    values = np.random.default_rng(0).normal([-1, 2, 0.5, 1], 1, (200, 4))
    draws = vb.Draws({"x": values.reshape(-1, *shape)})
    np.testing.assert_array_equal(vb.Decision(loss).quantity(draws), values)
