import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import vbdecide as vb
from benchmarks import regret_calibration
from tests.samples import chain, evenly, judge, normal, pinball_risk
from vbdecide.core.draws import Source

L = vb.losses


def test_calibration_slice():
    settings = [("quantile 0.95", "heavy"), ("squared", "skewed"), ("threshold", "normal"), ("choose best", "heavy")]
    trials = pd.concat(regret_calibration.run(*pair, regret_calibration.SAMPLERS, 20) for pair in settings)
    rates = regret_calibration.rates(trials)
    assert trials.groupby("sampler").covered.mean().min() >= 0.93
    assert rates["harmful called safe"] < 0.01 > rates["harmless called affected"]
    assert rates["clear cases undetermined"] <= 0.1


@pytest.mark.parametrize(
    "loss", [L.Squared(), L.Quantile(0.95), lambda x, a: np.abs(x - a) ** 1.5], ids=["2", "q", "f"]
)
def test_verdict_does_not_depend_on_units_or_on_a_constant_in_the_weights(loss):
    approx, reference, log_weights = normal(1, 0.4, 0.5)["x"], normal(2)["x"], normal(3, sd=0.3)["x"]
    plain = judge({"x": approx}, loss, vb.Draws({"x": reference}, log_weights=log_weights))
    moved = judge(
        {"x": 1e9 + approx / 100}, loss, vb.Draws({"x": 1e9 + reference / 100}, log_weights=log_weights + 1e4)
    )
    assert (moved.verdict, moved.driver) == (plain.verdict, plain.driver) != ("undetermined", None)
    assert moved.share_of_evpi == pytest.approx(plain.share_of_evpi, rel=0.01)


@pytest.mark.parametrize(
    ("loss", "options"),
    [
        (L.Quantile(0.9999), {}),
        (L.Quantile(0.0001), {"tolerance": 0.5}),
        (L.Newsvendor(1e5, 1), {}),
        (L.IntervalScore(0.9999), {}),
        (L.Threshold(4.5, 1, 1e6), {}),
        (L.Absolute(), {"risk": vb.risks.CVaR(0.9995)}),
        (lambda x, a: np.maximum(9999 * (x - a), a - x), {}),
        (lambda x, a: 1e6 * (x > 4.5) if a == "ignore" else 1, {"actions": ["ignore", "insure"]}),
    ],
)
def test_what_the_draws_cannot_resolve_is_not_safe_even_against_themselves(loss, options):
    report = judge(normal(1), loss, normal(1), **options)
    assert report.verdict == "undetermined"
    assert "draws should settle it" in report.reason


@pytest.mark.parametrize("df", [3, 5])
@pytest.mark.parametrize(
    "loss", [L.Linex(0.05), L.Linex(-1), lambda x, a: np.exp((x - a) / 9) - (x - a) / 9], ids="abc"
)
def test_a_loss_with_no_finite_mean_is_not_safe(df, loss):
    for seed in range(3):
        draws = {"x": np.random.default_rng(seed).standard_t(df, 4000)}
        assert judge(draws, loss, draws).verdict == "undetermined"


def test_linex_on_a_normal_has_its_closed_form_and_no_governing_metric():
    report = judge(evenly(stats.norm(0, 0.5)), L.Linex(1), evenly(stats.norm()))
    assert (report.action, report.best_action) == pytest.approx((-0.125, -0.5), abs=0.002)
    assert report.regret.value == pytest.approx(np.expm1(0.375) - 0.375, rel=0.02)
    assert (report.verdict, report.governing_metric) == ("affected", None)
    assert judge(normal(1), L.Linex(1), normal(2)).verdict == "safe"


def test_infinite_evpi_needs_a_tolerance():
    cauchy = {"x": np.random.default_rng(0).standard_cauchy(4000)}
    assert "give a tolerance" in judge(normal(1), L.Absolute(), cauchy).reason
    assert judge(normal(1), L.Absolute(), cauchy, tolerance=0.05).verdict == "safe"
    assert judge(normal(1), L.Squared(), cauchy, tolerance=1e3).verdict == "undetermined"


@pytest.mark.parametrize(
    ("loss", "options"), [(L.Threshold(9, 1, 20), {}), (L.Squared(), {"actions": vb.actions.Interval(20, 30)})]
)
def test_an_obvious_decision_is_safe_at_zero_evpi(loss, options):
    report = judge(normal(1, 0.5, 0.5), loss, normal(2), **options)
    assert (report.verdict, report.regret.high, report.evpi.value) == ("safe", 0, 0)


@pytest.mark.parametrize(
    "reference",
    [
        normal(2, n=200),
        {"x": chain(2, 0.98)},
        {"x": np.tile(normal(2, n=100)["x"], 40)},
        vb.Draws({"x": normal(2)["x"] + np.repeat([0, 0, 0, 1], 1000)}, chains=4),
        vb.Draws(normal(2), source=Source(diverging=np.arange(4000) < 100)),
        vb.Draws(normal(2), log_weights=4 * normal(3)["x"]),
    ],
    ids=["short", "slow", "copied", "unmixed", "divergent", "uneven"],
)
@pytest.mark.parametrize("shift", [0, 3])
def test_a_failed_reference_gives_no_verdict(reference, shift):
    report = judge(normal(1, shift), L.Squared(), reference)
    assert (report.verdict, report.driver) == ("undetermined", None)
    assert report.reference["failures"][0] in report.reason


def test_a_broken_chance_constraint_is_affected_although_regret_is_negative():
    options = {"constraints": [vb.ChanceConstraint(lambda x, a: x > a, 0.05)]}
    report = judge(evenly(stats.norm(0, 0.6)), lambda x, a: a, evenly(stats.norm()), **options)
    assert (report.verdict, report.regret.value < 0) == ("affected", True)
    assert report.constraints[0].probability.value == pytest.approx(stats.norm.sf(0.6 * 1.645), abs=0.002)
    assert judge(evenly(stats.norm()), lambda x, a: a, normal(2, n=40_000), **options).verdict == "safe"


def test_one_badly_served_unit_is_not_averaged_away():
    labels = [f"group {i}" for i in range(20)]
    report = judge(normal(1, np.eye(20)[7] * 0.8), L.Quantile(0.9), normal(2, np.zeros(20)), units=labels)
    assert report.regret.high < report.tolerance
    assert report.verdict == "affected"
    assert report.to_frame(units=True).query("verdict != 'safe'").index.tolist() == ["group 7"]
    assert report.regret.value == pytest.approx(sum(unit.regret.value for unit in report.units))


@pytest.mark.parametrize(("sds_off", "verdict"), [(0, "safe"), (1, "affected"), (22, "affected")])
def test_outcome_noise_neither_hides_nor_fakes_error(sds_off, verdict):
    decision = vb.Decision(L.Quantile(0.9), predictive=lambda draws, rng: rng.normal(draws["x"], 1))
    report = vb.evaluate(normal(1, 0.01 * sds_off, 0.01), decision, normal(2, 0, 0.01), rng=0)
    z, spread = stats.norm.ppf(0.9), np.hypot(1, 0.01)
    assert report.verdict == verdict
    assert report.evpi.value == pytest.approx(stats.norm.pdf(z) * (spread - 1), rel=0.15)
    assert report.regret.low <= pinball_risk(report.action, 0.9, spread) - pinball_risk(z * spread, 0.9, spread)
    assert report.regret.high >= pinball_risk(report.action, 0.9, spread) - pinball_risk(z * spread, 0.9, spread)


def test_predictive_from_a_models_new_rows():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"u": rng.normal(size=60)}).assign(y=lambda d: rng.poisson(np.exp(2 + d.u / 2)))
    fit = vb.fit(vb.models.glm("y ~ u", data, family="poisson"), "fullrank", rng=0)
    report = vb.evaluate(fit, vb.Decision(L.Squared(), predictive=pd.DataFrame({"u": [0.0]})), rng=0)
    assert report.action == pytest.approx(np.exp(fit.sample(9999, rng=0)["Intercept"]).mean(), rel=0.005)
    assert report.verdict == "safe"


@pytest.mark.parametrize(
    ("loss", "message"), [(lambda x, a: x, "same for every action"), (lambda x, a: -a * np.abs(x), "keeps falling")]
)
def test_a_failed_search_is_an_error(loss, message):
    with pytest.raises(vb.FitError, match=message):
        judge(normal(1), loss, normal(2))


def test_evpi_of_a_loss_that_needs_a_search_for_each_draw():
    def loss(x, a):
        return ((x - a) ** 2).sum(axis=1) + 0.3 * x[:, 0]

    evpi = judge(normal(1, [0, 0]), loss, normal(2, [0, 0]), actions=vb.actions.Box([-9, -9], [9, 9])).evpi
    assert 1.7 < evpi.low < 2 < evpi.high < 2.3


@pytest.mark.parametrize(
    ("loss", "of"),
    [
        (lambda x, a: np.mean((x - a) ** 2), "x"),
        (lambda x, a: (x + np.random.default_rng().normal(size=len(x)) - a) ** 2, "x"),
        (L.Squared(), lambda draws: np.exp(draws["x"]) / np.exp(draws["x"]).sum()),
        (L.Squared(), lambda draws: np.random.default_rng().normal(draws["x"], 5)),
    ],
)
def test_a_function_that_mixes_draws_or_adds_noise_is_refused(loss, of):
    with pytest.raises(vb.InputError, match="each draw by itself"):
        vb.evaluate(normal(1), vb.Decision(loss, of), normal(2), rng=0)


def test_a_loss_may_change_its_argument():
    def squared(x, a):
        x -= a
        return x**2

    expected = judge(normal(1, 1), L.Squared(), normal(2)).regret.value
    assert judge(normal(1, 1), squared, normal(2)).regret.value == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("limits", [(0, None), (-0.5, 2.5), (-np.log(2), None)])
def test_a_point_mass_is_not_taken_for_copied_draws(limits):
    x = normal(2)["x"].clip(*limits)
    report = judge({"x": 0.4 * x}, L.Quantile(0.95), {"x": x})
    assert (report.verdict, report.reference["effective_size"] > 3000) == ("affected", True)


def test_a_small_distant_mode_is_not_taken_for_an_infinite_evpi():
    reference = {"x": normal(2)["x"] + 100 * (np.arange(4000) % 97 == 0)}
    assert judge(normal(1, 8), L.Squared(), reference).verdict == "affected"


def test_tied_actions_cost_nothing():
    report = judge(normal(1), lambda x, a: (x > 0) * 1.0 + (a == "worse"), normal(2), actions=["one", "two", "worse"])
    assert (report.verdict, report.action, report.best_action) == ("safe", "one", "one")


BOUNDED = [L.Squared(), L.Quantile(0.8), L.Huber(0.7), L.Threshold(0.5, 1, 2), L.IntervalScore(0.8)]


@settings(max_examples=30)
@given(st.sampled_from([*BOUNDED, lambda x, a: np.abs(x - a)]), st.booleans(), st.floats(-1, 1), st.floats(0.3, 2))
def test_every_bound_holds(loss, averse, shift, sd):
    risk = vb.risks.CVaR(0.8) if averse else None
    report = judge(normal(1, shift, sd, 2000), loss, evenly(stats.gamma(4, -2, 0.5), 2000), risk=risk)
    assert report.governing_metric in {bound.metric for bound in report.bounds.values()}
    for name, bound in report.bounds.items():
        assert bound.high >= bound.value >= report.regret.value
        if not averse and name != "wasserstein1_squared":
            assert bound.constant * report.metrics[bound.metric].high >= report.regret.value


def test_constants_of_a_users_loss_are_estimated_and_say_so():
    bounds = judge(normal(1, 0.5), lambda x, a: np.abs(x - a), normal(2)).bounds
    assert (bounds["wasserstein1"].constant, bounds["wasserstein1"].constant_is_estimated) == (pytest.approx(2), True)
    assert list(judge(normal(1, 0.5), lambda x, a: (x - a) ** 2, normal(2)).bounds) == ["wasserstein1"]
    assert list(judge(normal(1, 0.9), lambda x, a: 1.0 * ((x > 0.4) != a), normal(2), actions=[0, 1]).bounds) == [
        "total_variation"
    ]


def test_early_stopping_draws_more_only_when_needed():
    model, decision = vb.models.gaussian([0.0], [[1.0]]), vb.Decision(L.Squared())
    clear, close = (vb.evaluate(evenly(stats.norm(m))["x"][:, None], decision, model=model, rng=0) for m in (1, 0.232))
    assert clear.reference["looks"] == 1 < close.reference["looks"]
    assert clear.verdict == close.verdict == "affected"
