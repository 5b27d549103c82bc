"""Decisions on which a plain method gives a confident, wrong answer."""

import numpy as np
import pandas as pd
import pytest

import vbdecide as vb
from tests.samples import judge, normal

L = vb.losses
ABOVE = vb.ChanceConstraint(lambda x, a: x > a, 0.05)


def test_many_outcomes_of_few_draws_do_not_rule_out_a_rare_event():
    reference = {"x": normal(2)["x"].clip(max=3.2)}
    options = {"of": None, "predictive": lambda draws, rng: rng.normal(draws["x"], 0.1)}
    assert judge(normal(1, sd=0.44), L.Threshold(3.7, 1, 5e4), reference, **options).verdict == "undetermined"


@pytest.mark.parametrize("damage", [lambda x: 1e6 * (x > 4.8) + 0.1 * x, lambda x: 1e7 * np.maximum(x - 4.8, 0)])
def test_an_unseen_loss_that_keeps_growing_is_not_safe(damage):
    report = judge(normal(1), lambda x, a: damage(x) if a == "bear" else 1, normal(2), actions=["bear", "pay"])
    assert report.verdict == "undetermined"


@pytest.mark.parametrize("limits", [(0, 1e7), (-1e9, 1e9)])
def test_a_wide_box_does_not_stall_the_search(limits):
    fit, reference = normal(1, [6, 5]), normal(2, [5, 5])
    box = vb.actions.Box([limits[0]] * 2, [limits[1]] * 2)
    report = judge(fit, lambda x, a: ((x - a) ** 2).sum(axis=1), reference, actions=box)
    assert report.action == pytest.approx(fit["x"].mean(axis=0), abs=0.005)
    assert report.verdict == "affected"


def test_a_wide_interval_on_another_scale_does_not_stall_the_search():
    fit = normal(1, 1)
    report = judge(fit, lambda x, a: (1.234e6 + x - a) ** 2, normal(2), actions=vb.actions.Interval(0, 1e10))
    assert report.action - 1.234e6 == pytest.approx(fit["x"].mean(), abs=0.005)


@pytest.mark.parametrize("loss", [L.Squared(), L.Huber()], ids=repr)
def test_a_loss_of_one_number_takes_a_list_of_vectors(loss):
    report = judge(normal(1, [6, 5]), loss, normal(2, [5, 5]), actions=[[5, 5], [6, 5]])
    assert (report.verdict, report.action, report.best_action) == ("affected", [6, 5], [5, 5])


def test_a_limit_too_small_to_resolve_does_not_condemn_an_exact_fit():
    rare = vb.ChanceConstraint(lambda x, a: x > a, 1e-4)
    verdicts = {judge(normal(0, n=50_000), lambda x, a: a, normal(s), constraints=rare).verdict for s in range(1, 5)}
    assert verdicts == {"undetermined"}


def test_a_constraint_that_no_action_meets_is_affected():
    report = judge(normal(1, sd=0.4), lambda x, a: a, normal(2), actions=[0, 1], constraints=ABOVE)
    assert (report.verdict, round(report.constraints[0].probability.value, 1)) == ("affected", 0.2)


def test_a_broken_constraint_comes_first_in_summaries():
    decision = vb.Decision(lambda x, a: a, "x", constraints=ABOVE)
    table = vb.compare({"narrow": normal(1, sd=0.4), "right": normal(1)}, decision, normal(2), rng=0)
    assert table.to_frame().regret_rank.tolist() == [2, 1]
    report = judge(normal(1, [0, 0], [1.5, 0.5]), lambda x, a: a, normal(2, [0, 0]), constraints=ABOVE, units=True)
    assert (report.decision["unit"], report.constraints[0].verdict) == (1, "affected")


def test_counts_are_attributed_by_what_the_loss_feels():
    rng = np.random.default_rng(0)
    report = judge({"x": rng.poisson(15, 4000)}, L.Squared(), {"x": rng.negative_binomial(2, 2 / 22, 4000)})
    assert report.driver == "location"


@pytest.mark.parametrize("of", ["sum(x)", "x[0]", "sqrt(x[0])"])
def test_a_scale_error_in_positive_parameters_is_named(of):
    one, other = np.random.default_rng(0).exponential(size=(2, 4000, 10))
    assert judge({"x": 0.6 + 0.4 * one}, L.Quantile(0.95), {"x": other}, of).driver == "scale"


def test_rounded_copies_count_once():
    reference = {"x": np.tile(normal(2, n=500)["x"].round(3), 16)}
    assert judge(normal(1), L.Squared(), reference).reference["effective_size"] <= 500


def test_entropic_risk_of_a_linear_loss_is_settled():
    means = [0, 0, 0, 1]
    assert judge(normal(1, means), L.ChooseBest(), normal(2, means), risk=vb.risks.Entropic(0.5)).verdict == "safe"


def test_a_prediction_from_much_data_is_settled():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"u": rng.normal(size=50_000)}).assign(y=lambda d: rng.normal(d.u))
    fit = vb.fit(vb.models.glm("y ~ u", data, "gaussian"), "fullrank", rng=0)
    assert vb.evaluate(fit, vb.Decision(L.Quantile(0.9), predictive={"u": 1.0}), rng=0).verdict == "safe"
