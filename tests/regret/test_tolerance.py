"""The default tolerance: units, irrelevant spread, stated levels and close calls."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import stats

import vbdecide as vb
from tests.samples import evenly, normal
from vbdecide.evaluation.verdict import decide
from vbdecide.regret.decision_draws import DecisionDraws
from vbdecide.regret.findings import assess
from vbdecide.regret.interval import regret
from vbdecide.regret.tolerance import Cap
from vbdecide.regret.vectorised import regrets_at_once

L = vb.losses
SCALE_FREE = [L.Squared(), L.Quantile(0.9), L.Newsvendor(1, 3), L.IntervalScore(0.9), L.Threshold(0, 1, 3)]


def side(decision, draws):
    return DecisionDraws.of(decision, draws if isinstance(draws, vb.Draws) else vb.Draws(draws), None)


def look(fit, loss, reference, of="x", **options):
    decision = vb.Decision(loss, of, **options)
    approx = side(decision, fit)
    findings = assess(approx, side(decision, reference), approx.best_actions(), 0.05)
    return findings, decide(findings)


@settings(max_examples=25)
@given(st.sampled_from(SCALE_FREE), st.lists(st.floats(-0.6, 0.6), min_size=3, max_size=3), st.integers(-8, 8))
@example(L.Squared(), [0, 0.25, 0], 1)
def test_rescaling_one_element_changes_no_verdict(loss, shifts, power):
    fit, reference, scale = normal(1, shifts), normal(2, np.zeros(3)), np.array([1, 10.0**power, 1])
    plain = look(fit, loss, reference)[1]
    scaled = look({"x": fit["x"] * scale}, loss, {"x": reference["x"] * scale})[1]
    assert (scaled.units, scaled.overall) == (plain.units, plain.overall)


@settings(max_examples=20)
@given(st.floats(0.3, 9) | st.floats(-9, -0.1), st.integers(1, 60), st.floats(3, 1000), st.sampled_from([1, 2]))
def test_hopeless_alternatives_change_no_clear_verdict(lead, count, vagueness, k):
    """The fit prefers the first of two contenders, and the second truly leads by ``lead`` sds."""
    means, sds = np.r_[50, 0, lead][2 - k :], np.ones(k + 1)
    verdicts = set()
    for added in 0, count:
        mean, sd = np.r_[means, np.full(added, -10 - vagueness / 3)], np.r_[sds, np.full(added, vagueness)]
        fitted = np.where(np.arange(len(mean)) == k, -1, mean)
        verdicts.add(look(normal(1, fitted, sd), L.TopK(k), normal(2, mean * np.sqrt(k), sd, 8000))[1].overall)
    assert verdicts == {"affected" if lead > 0 else "safe"}


@pytest.mark.parametrize("loss", [L.ChooseBest(), L.Portfolio()], ids=repr)
def test_a_vague_rival_that_may_be_best_does_not_excuse_a_sure_loss(loss):
    sds = np.r_[0.02, 0.02, np.full(30, 20)]
    fit, reference = (
        normal(1, np.r_[0.1, 0.3, np.full(30, -5)], sds),
        normal(2, np.r_[0.3, 0.1, np.full(30, -0.3)], sds),
    )
    assert look(fit, loss, reference)[1].overall != "safe"


def test_items_that_both_sides_pick_do_not_excuse_a_wrong_swap():
    means, sds = np.r_[1, 0, np.full(49, 90), np.full(50, -20)], np.r_[np.ones(51), np.full(50, 30)]
    assert look(normal(1, np.r_[-1, means[1:]], sds), L.TopK(50), normal(2, means, sds))[1].overall == "affected"


@pytest.mark.parametrize("loss", [L.Quantile(0.05), lambda x, a: np.maximum(0.05 * (x - a), 0.95 * (a - x))])
def test_a_constraint_that_does_not_bind_changes_no_verdict(loss):
    fit, reference = evenly(stats.lognorm(1.2)), evenly(stats.lognorm(2))
    for constraints in (), vb.ChanceConstraint(lambda x, a: a - x, 0.5):
        assert look(fit, loss, reference, constraints=constraints)[1].overall == "affected"


def test_a_unit_borrows_tolerance_only_on_a_common_scale():
    fit, reference = normal(1, [0, 0], [100, 0.15]), normal(2, [0, 0], [100, 1])
    assert look(fit, L.IntervalScore(0.95), reference)[1].units == ["safe", "affected"]
    sure, tie = look(normal(1, [9, 0]), L.Threshold(), normal(2, [9, 0]))[0].units
    assert sure.tolerance.value == pytest.approx(tie.tolerance.value / 2)


@pytest.mark.parametrize("sd", [1, 2.2, 3, 15])
def test_a_lower_limit_that_misses_its_level_is_affected_however_skewed(sd):
    reference = {"x": np.exp(sd * normal(2)["x"])}
    findings, verdicts = look(evenly(stats.lognorm(0.44 * sd)), L.Quantile(0.05), reference)
    found = findings.total
    assert verdicts.overall == "affected"
    assert found.level.reached.low < stats.norm.cdf(0.44 * stats.norm.ppf(0.05)) < found.level.reached.high
    assert look(evenly(stats.lognorm(sd)), L.Quantile(0.05), reference)[1].overall == "safe"


def test_a_far_tail_on_the_other_side_buys_no_safety_unless_the_user_says_so():
    fit, reference = evenly(stats.lognorm(1.2)), evenly(stats.lognorm(2))
    findings, verdicts = look(fit, L.Newsvendor(1, 19), reference)
    assert (verdicts.overall, findings.total.cap) == ("affected", Cap.SPREAD)
    findings, verdicts = look(fit, L.Newsvendor(1, 19), reference, tolerance=9.0)
    assert (verdicts.overall, findings.total.tolerance.value) == ("safe", 9)


@pytest.mark.parametrize("shift", [0, 0.05, -0.1, 0.6, -0.6])
@pytest.mark.parametrize("loss", SCALE_FREE, ids=repr)
def test_the_caps_leave_a_normal_posterior_alone(loss, shift):
    found = look(evenly(stats.norm(shift)), loss, evenly(stats.norm()))[0].total
    assert found.tolerance.value == pytest.approx(0.05 * found.evpi.value)


def test_the_band_of_levels_is_the_one_that_a_normal_allows():
    assert L.Quantile(0.05).level_band(0.05) == pytest.approx((0.023, 0.088), abs=6e-4)
    assert L.Quantile(0.95).level_band(0.05) == pytest.approx((0.912, 0.977), abs=6e-4)


def test_a_limit_on_a_point_mass_reaches_its_level():
    counts = evenly(stats.poisson(1))
    findings, verdicts = look(counts, L.Quantile(0.05), counts)
    assert (verdicts.overall, findings.total.level.reached.value) == ("safe", 0.05)


def test_near_ties_among_many_units_are_close_calls_but_one_harmed_unit_is_not():
    means = np.append(0.15, np.random.default_rng(0).normal(0, 1.5, 199))
    verdicts = look(normal(1, means), L.Threshold(), normal(2, means))[1]
    assert verdicts.overall == "safe"
    assert len(verdicts.close_calls) == verdicts.units.count("undetermined") > 0
    assert look(normal(1, np.append(-0.2, means[1:])), L.Threshold(), normal(2, means))[1].overall == "affected"


@pytest.mark.parametrize("loss", SCALE_FREE, ids=repr)
def test_units_at_once_get_the_limits_of_a_search_for_each(loss):
    decision = vb.Decision(loss)
    actions = side(decision, normal(1, [-0.7, -0.3, -0.6, 0.2], [1, 1, 0.5, 2])).best_actions()
    reference = side(decision, normal(2, np.full(4, -0.7)))
    together = regrets_at_once(reference, actions, 0.005)
    assert len(together) == 4
    for at, (found, evpi) in together.items():
        alone = regret(reference.problems[at], reference.sample, actions[at], 0.005)
        assert np.allclose(found.best, alone.best)
        for end in "value", "low", "high":
            expected = getattr(alone.estimate, end)
            assert getattr(found.estimate, end) == pytest.approx(expected, rel=0.05, abs=0.002 * evpi.value)


@pytest.mark.parametrize(
    ("loss", "options"),
    [
        (L.IntervalScore(0.9), {}),
        (L.Quantile(0.05), {"actions": vb.actions.Interval(0, np.inf)}),
        (lambda x, a: np.maximum(0.05 * (x - a), 0.95 * (a - x)), {}),
    ],
)
def test_rounding_error_from_vast_draws_does_not_pass_for_no_regret(loss, options):
    reference = {"x": np.exp(15 * normal(0)["x"])}
    assert look(evenly(stats.lognorm(6), 2000), loss, reference, **options)[1].overall != "safe"
