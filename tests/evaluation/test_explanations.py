from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import vbdecide as vb
from benchmarks.advice import stopped_early
from benchmarks.planted_errors import ERRORS, planted
from tests.samples import evenly, judge, normal
from vbdecide.core.draws import Source

L = vb.losses
LIMIT = L.Quantile(0.95)
NARROW, WIDE = normal(1, 0.6, 0.4), normal(2)


@pytest.fixture(scope="module")
def pair():
    """Mean-field on two unit normals with correlation 0.9, with their sum and difference as derived variables."""
    precision = np.linalg.inv([[1, 0.9], [0.9, 1]])
    model = vb.Model(
        lambda p: -0.5 * (p["t"] @ precision * p["t"]).sum(axis=1),
        {"t": vb.real(2)},
        vectorized=True,
        derived=lambda p: {"total": p["t"].sum(axis=1), "contrast": p["t"][:, 0] - p["t"][:, 1]},
    )
    return vb.fit(model, rng=0), vb.reference(model, rng=0)


@pytest.mark.parametrize(
    ("loss", "options", "metric"),
    [
        (L.Squared(), {}, "mean_error"),
        (L.Absolute(), {}, "median_gap"),
        (L.Quantile(0.99), {}, "var_gap_upper"),
        (L.Newsvendor(1, 9), {}, "var_gap_lower"),
        (L.IntervalScore(0.9), {}, "var_gap_lower"),
        (L.Threshold(0.3), {}, "cutoff_gap"),
        (L.Newsvendor(1, 4), {"risk": vb.risks.CVaR(0.9)}, "loss_cvar_gap"),
        (L.Squared(), {"constraints": vb.ChanceConstraint(lambda x, a: x - a, 0.01)}, "constraint_gap"),
        (lambda x, a: (x - a) ** 2, {}, "mean_error"),
        (lambda x, a: np.abs(x - a), {}, "wasserstein1"),
        (lambda x, a: np.minimum((x - a) ** 2, 1), {}, "total_variation"),
        (lambda x, a: np.exp(a - x) - a, {}, "tail_gap"),
        (lambda x, a: 0.2 * a + 20 * (1 - a) * np.maximum(-1.5 - x, 0), {"actions": [0, 1]}, "tail_gap"),
    ],
)
def test_the_decisive_metric_follows_the_loss(loss, options, metric):
    report = judge(NARROW, loss, WIDE, **options)
    assert (report.verdict, report.decisive_metric) == ("affected", metric)
    assert metric in report.affected_metrics
    assert report.affected_metrics == [name for name, found in report.metrics.items() if found.status == "affected"]


@settings(max_examples=8)
@given(shift=st.floats(0.08, 0.2), share=st.floats(0.01, 0.2))
def test_a_gap_that_costs_a_strict_tolerance_is_not_negligible(shift, share):
    report = judge(evenly(stats.norm(shift)), L.Squared(), evenly(stats.norm()), tolerance=share * shift**2)
    assert (report.verdict, report.metrics["mean_error"].status) == ("affected", "affected")
    assert report.metrics["mean_error"].threshold == pytest.approx(report.tolerance**0.5)


def test_the_opening_gives_the_level_and_a_small_share_of_the_loss():
    report = judge(evenly(stats.norm(0, 0.5)), LIMIT, evenly(stats.norm()))
    assert report.level.reached.value == pytest.approx(stats.norm.cdf(0.5 * 1.645), abs=0.002)
    assert "promises a level of 95% and reaches 79" in str(report) and "EVPI is the value of knowing x" in str(report)
    costly = judge(evenly(stats.norm(1)), lambda x, a: 1e6 + (x - a) ** 2, evenly(stats.norm()))
    assert "0.0001% of the expected loss" in str(costly)


def test_the_error_of_the_best_action_covers_the_truth():
    reports = [judge(normal(0, 1, n=200), LIMIT, normal(seed, n=1000)) for seed in range(1, 41)]
    errors = np.array([(abs(report.best_action - 1.645), report.best_action_error) for report in reports])
    assert np.sum(errors[:, 0] <= errors[:, 1]) >= 35
    # The sd of this quantile is 0.067, and t has 7 degrees of freedom.
    assert errors[:, 1].mean() == pytest.approx(2.36 * 0.067, rel=0.15)


@pytest.mark.parametrize("error", ERRORS)
def test_a_planted_error_is_named(error):
    fit, true = planted(error, np.random.default_rng(0))
    causes = [judge(fit, L.IntervalScore(0.95), true, of).cause for of in ("x[0] + x[1]", "-2 * x[1] - x[0]")]
    assert [cause.kind for cause in causes] == [ERRORS[error]] * 2
    assert all(set(cause.variables) <= {"x[0]", "x[1]"} for cause in causes)


def test_the_cause_names_the_variable_at_fault_and_no_element_by_chance():
    fit, true = normal(1, np.zeros(60))["x"], normal(2, np.zeros(60))["x"]
    assert judge({"x": fit + 8 * (np.arange(60) == 7)}, L.Squared(), {"x": true}, "x[3] + x[7]").cause.variables == (
        "x[7]",
    )
    assert judge({"x": fit / 2}, LIMIT, {"x": true}, "sum(x)").cause.variables == ("x",)


@pytest.mark.parametrize(
    ("spellings", "ratio"), [(("t[0] + t[1]", "total"), 0.316), (("t[0] - t[1]", "contrast"), 1.378)]
)
def test_two_spellings_get_one_cause_and_the_advice_works(pair, spellings, ratio):
    fit, reference = pair
    for of in spellings:
        report = judge(fit, LIMIT, reference, of)
        assert (report.cause.kind, report.cause.symptom) == ("dependence", "scale")
        assert (set(report.cause.variables), report.cause.size) == ({"t[0]", "t[1]"}, pytest.approx(ratio, rel=0.06))
        assert (report.advice.refit, report.advice.run_longer) == ("fullrank", False)
    assert judge(vb.fit(fit.model, "fullrank", rng=0), LIMIT, reference, of).verdict == "safe"


@pytest.mark.parametrize(
    ("tool", "words"),
    [("pymc", "fullrank_advi"), ("numpyro", "AutoMultivariateNormal"), ("stan", "algorithm=fullrank")],
)
def test_advice_is_in_the_words_of_the_users_tool(tool, words):
    fit = vb.Draws(normal(1, sd=0.3), source=Source(method="meanfield", tool=tool, independent=True))
    assert words in str(judge(fit, LIMIT, WIDE))


def test_only_a_fit_that_stopped_early_is_told_to_run_on(pair):
    early = stopped_early(pair[0], np.random.default_rng(3))
    report = judge(early, L.Squared(), pair[1], "t[0]")
    assert (report.cause.kind, report.advice.refit) == ("unconverged", "meanfield")
    assert "svi.run" in str(report)
    banana = vb.Model(
        lambda p: -(p["a"] ** 2) / 2 - 2 * (p["x"] - p["a"] ** 2) ** 2,
        {"a": vb.real(), "x": vb.real()},
        vectorized=True,
    )
    converged = replace(vb.fit(banana, rng=0), tool="pymc", convergence=None)
    report = judge(converged, LIMIT, "auto")
    assert report.cause.kind != "unconverged" and "act on the reference" in str(report)


def test_a_missed_mode_gets_its_mass_and_the_mixture():
    model = vb.models.gaussian_mixture([0.7, 0.3], [[-5], [5]], [[[1]], [[1]]])
    report = vb.evaluate(vb.interop.normal([-5], sd=[1]), vb.Decision(LIMIT, "theta[0]"), model=model, rng=0)
    assert (report.cause.kind, report.driver, report.advice.refit) == ("missed_mode", "shape", "mixture")
    assert report.cause.size == pytest.approx(0.3, abs=0.01)


def test_each_side_has_its_own_evpi_and_probabilities_of_being_best():
    treat = lambda gain, action: -action * gain  # noqa: E731
    report = judge(evenly(stats.norm(0.5, 0.5)), treat, evenly(stats.norm(0.5)), actions={"wait": 0, "treat": 1})
    for side, evpi, sd in (("approximation", report.approximation_evpi, 0.5), ("reference", report.evpi, 1)):
        z = 0.5 / sd
        assert evpi.value == pytest.approx(sd * (stats.norm.pdf(z) - z * stats.norm.sf(z)), rel=0.01)
        chances = {action: chance.value for action, chance in report.probability_best[side].items()}
        assert chances == pytest.approx({"wait": stats.norm.sf(z), "treat": stats.norm.cdf(z)}, abs=0.001)


def test_a_report_makes_few_density_calls_and_counts_them(pair):
    fit, reference = pair
    report = judge(fit, LIMIT, reference, "total")
    assert 0 < report.reference["density_calls"] - reference.density_calls <= 500
    assert "draws" in report.metrics["khat"].note


def test_a_spent_budget_keeps_the_verdict_and_drops_the_explanation():
    report = vb.evaluate(NARROW, vb.Decision(L.Squared()), WIDE, max_seconds=0, rng=0)
    assert (report.verdict, report.decisive_metric, report.cause) == ("affected", "mean_error", None)
    assert "time ran out" in str(report) and report.plot() and vb.Report.from_json(report.to_json()).attribution == {}


def test_a_reference_that_failed_gives_no_finding():
    stuck = vb.Draws({"x": WIDE["x"] + np.repeat([0, 0, 0, 1], 1000)}, chains=4)
    report = judge(NARROW, LIMIT, stuck)
    assert {found.status for found in report.metrics.values()} == {"undetermined"}
    assert (report.bounds, report.cause, report.driver) == ({}, None, None) and "That seems to cost" in str(report)


def test_a_safe_report_states_the_most_that_it_may_cost():
    report = judge(normal(1), LIMIT, WIDE)
    assert report.verdict == "safe" and f"That costs at most {report.regret.high:.3g}:" in str(report)


def test_actions_that_differ_beyond_what_is_printed_are_not_called_the_same():
    means = np.array([9.0] * 8 + [3, 0])
    report = judge(normal(1, means[[*range(8), 9, 8]], n=1000), L.TopK(9), normal(2, means, n=1000))
    assert report.verdict == "affected" and "so does the reference" not in str(report)


def test_a_shift_in_plain_draws_gets_a_refit_only_if_no_converged_fit_could_make_it():
    slight, gross = (judge(normal(1, shift), L.Squared(), WIDE) for shift in (0.6, 4))
    assert (slight.verdict, slight.advice.refit) == ("affected", None)
    assert gross.advice.run_longer and "until it converges" in str(gross)
