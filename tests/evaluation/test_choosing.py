import numpy as np
import pytest
from scipy import stats

import vbdecide as vb
from tests.samples import pinball_risk
from vbdecide.approximators import DensityApproximation
from vbdecide.distributions.densities import Gaussian

L = vb.losses
MODEL = vb.models.gaussian([0, 0], [[1, 0.9], [0.9, 1]])
LIMIT = vb.Decision(L.Quantile(0.95), "theta[0]", name="limit")
Z = stats.norm.ppf(0.95)


def independent(sd):
    return DensityApproximation(method="given", model=MODEL, density=Gaussian(np.zeros(2), np.full(2, sd)))


def regret(sd):
    return pinball_risk(Z * sd, 0.95) - pinball_risk(Z, 0.95)


def test_compare_shows_where_elbo_and_regret_disagree():
    fits = {"mean-field": vb.fit(MODEL, rng=0), "right marginals": independent(1)}
    table = vb.compare(fits, [LIMIT, vb.Decision(L.Squared(), "theta[0]")], rng=0)
    assert [(d.decision, d.better_elbo, d.lower_regret) for d in table.disagreements] == [("limit", *fits)]
    frame = table.to_frame()
    assert frame.verdict.tolist() == ["affected", "safe", "safe", "safe"]
    assert (frame.elbo_rank[:2].tolist(), frame.regret_rank[:2].tolist()) == ([1, 2], [2, 1])
    assert table["mean-field", "limit"].best_action == table["right marginals", "limit"].best_action
    assert frame.groupby("approximation").khat.nunique().tolist() == [1, 1]


def test_a_comparison_loads_back_whole(tmp_path):
    table = vb.compare({"narrow": independent(0.4), "right": independent(1)}, LIMIT, rng=0)
    table.save(tmp_path / "table.json")
    assert vb.Comparison.load(tmp_path / "table.json").to_dict() == table.to_dict()
    with pytest.raises(vb.InputError, match="saved comparison"):
        vb.Report.load(tmp_path / "table.json")


def test_budget_matches_closed_forms():
    budget = vb.error_budget(independent(0.2), LIMIT, truth={"theta": [0.5, 0]}, draws=50, rng=0)
    best = np.sqrt(0.19)
    expected = {"family": regret(best), "optimisation": regret(0.2) - regret(best), "statistical": 0.05 * (Z - 0.5)}
    assert {name: budget.regret[name].value for name in expected} == pytest.approx(expected, rel=0.02)
    ratio = 0.04 / 0.19
    expected = {"family": -0.5 * np.log(0.19), "optimisation": ratio - 1 - np.log(ratio), "draws": 2 / 50}
    assert {name: budget.kl[name].value for name in expected} == pytest.approx(expected, rel=0.05)
    assert len(budget.to_frame()) == 7


def test_budget_of_a_perfect_fit_is_only_its_draws_and_the_data():
    held_out = np.random.default_rng(0).normal(1, 1, 5000)
    decision = vb.Decision(L.Squared(), "theta[0]")
    parts = vb.error_budget(vb.fit(MODEL, "fullrank", rng=0), decision, held_out=held_out, draws=20, rng=0).regret
    assert abs(parts["family"].value) + abs(parts["optimisation"].value) < 1e-5
    assert parts["draws"].low < 1 / 20 < parts["draws"].high
    assert parts["statistical"].low < 1 < parts["statistical"].high


def test_recommend_gives_the_cheapest_safe_fit():
    approximation, report, tried = vb.recommend(MODEL, LIMIT, rng=0)
    assert [(attempt.method, attempt.outcome) for attempt in tried] == [
        ("meanfield", "affected"),
        ("linear_response", "safe"),
    ]
    assert (approximation.method, report.verdict) == ("linear_response", "safe")
    assert vb.recommend(MODEL, vb.Decision(L.Squared(), "theta[0]"), rng=0).approximation.method == "meanfield"


def test_recommend_says_when_nothing_is_safe():
    found = vb.recommend(MODEL, LIMIT, methods=["meanfield", "no such method"], rng=0)
    assert (found.approximation, found.report.verdict) == (None, "affected")
    assert [attempt.outcome for attempt in found.tried] == ["affected", "failed"]


def test_recommend_starts_no_fit_once_the_time_is_up():
    found = vb.recommend(MODEL, LIMIT, max_seconds=0, rng=0)
    assert (found.approximation, [attempt.outcome for attempt in found.tried[1:]]) == (None, ["not tried"])
