import json
from pathlib import Path

import numpy as np
import pytest

import vbdecide as vb
from tests.samples import normal
from vbdecide.core.draws import Source

L = vb.losses
KEYS = "action best_action regret evpi tolerance verdict reason metrics bounds governing_metric attribution driver"
SQUARED = vb.Decision(L.Squared(), "x")


def test_hybrids_stay_inside_the_support():
    approx, reference = ({"x": np.exp(normal(seed, mean, sd)["x"])} for seed, mean, sd in ((1, -1, 0.3), (2, 0, 1)))
    report = vb.evaluate(approx, vb.Decision(L.Squared(), "log(x)"), reference, rng=0)
    assert report.attribution["location"] == pytest.approx(report.regret.value, rel=0.02)


@pytest.mark.parametrize(
    ("approx", "decision", "reference"),
    [
        (normal(1, 1), SQUARED, normal(2)),
        (normal(1), SQUARED, "auto"),
        (normal(1), vb.Decision(L.Quantile(0.9999), "x"), normal(2)),
        (normal(1, [0, 1]), vb.Decision(L.Threshold(0.5), "x", units=["<script>", "b"]), normal(2, [0, 0])),
        (normal(1, [0, 1, 2]), vb.Decision(L.TopK(2), "x"), normal(2, [2, 1, 0])),
        (normal(1), vb.Decision(L.Squared(), constraints=vb.ChanceConstraint(lambda x, a: x > a, 0.1)), normal(2)),
    ],
    ids=["plain", "no reference", "unbounded", "units", "top k", "constraint"],
)
def test_every_kind_of_report_loads_back_whole(approx, decision, reference, tmp_path):
    report = vb.evaluate(approx, decision, reference, rng=0)
    report.save(tmp_path / "report.json")
    loaded = vb.Report.load(tmp_path / "report.json")
    assert (loaded.to_dict(), str(loaded)) == (report.to_dict(), str(report))
    keys = json.loads(report.to_json(), parse_constant=pytest.fail).keys()
    assert keys == report.to_dict().keys() >= {*KEYS.split(), "units", "reference"}
    assert "<script>" not in report._repr_html_()
    assert "regret" in report.to_frame().index
    assert report.to_json() == vb.evaluate(approx, decision, reference, rng=0).to_json()


def holds(new, old):
    """Whether everything stored is still there, whatever was added."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items() if key != "format_version")
    return len(new) == len(old) and all(map(holds, new, old)) if isinstance(old, list) else new == old


@pytest.mark.parametrize("version", [1, 2])
def test_a_comparison_of_each_format_opens_whole_prints_and_plots(version):
    path = Path(__file__).with_name(f"stored_format_{version}.json")
    comparison = vb.Comparison.load(path)
    assert holds(json.loads(comparison.to_json()), json.loads(path.read_text()))
    assert str(comparison) and comparison.plot().axes
    for report in comparison.reports.values():
        assert str(report).startswith(report.verdict.upper()) and report.plot().axes
        assert set(report.affected_metrics) == {name for name, m in report.metrics.items() if m.status == "affected"}


def test_a_stored_check_opens_whole():
    path = Path(__file__).with_name("stored_check_format_2.json")
    assert holds(json.loads(vb.Check.load(path).to_json()), json.loads(path.read_text()))


@pytest.mark.parametrize(
    ("text", "message"), [("{", "not valid"), ("[]", "not a saved"), ('{"format_version": 9}', "upgrade")]
)
def test_other_json_is_refused(text, message):
    with pytest.raises(vb.InputError, match=message):
        vb.Report.from_json(text)


def test_an_index_never_compares_different_elements():
    values, decision = normal(1, [0, 5, 9])["x"], vb.Decision(L.Squared(), "x[1]")
    stan, pymc = vb.Draws({"x": values}, index_base=1), vb.Draws({"x": values}, coords={"x": ["a", "b", "c"]})
    shuffled = vb.Draws({"x": values[:, [2, 0, 1]]}, coords={"x": ["c", "a", "b"]})
    for pair in ((stan, pymc), (pymc, stan), (pymc, shuffled)):
        with pytest.raises(vb.InputError, match="ambiguous"):
            vb.evaluate(pair[0], decision, pair[1])
        report = vb.evaluate(pair[0], vb.Decision(L.Squared(), "x[b]"), pair[1], rng=0)
        assert (report.regret.value, round(report.action), report.decision["elements"]) == (0, 5, ["x[b]"])
    assert round(vb.evaluate(stan, decision, pymc.replace(index_base=1), rng=0).action) == 0
    assert vb.evaluate(stan, vb.Decision(L.ChooseBest(), "x"), stan, rng=0).action == 3
    assert vb.evaluate(pymc, vb.Decision(L.ChooseBest(), "x"), shuffled, rng=0).best_action == "c"


@pytest.mark.parametrize(("true_mean", "verdict"), [(0.0, "undetermined"), (0.6, "affected"), (5.0, "undetermined")])
def test_a_fits_own_densities_can_show_harm_but_never_safety(true_mean, verdict):
    x = normal(1)["x"]
    report = vb.evaluate(vb.Draws({"x": x}, source=Source(independent=True, log_ratios=true_mean * x)), SQUARED, rng=0)
    assert report.verdict == verdict
    assert verdict == "affected" or "cheapest next step" in report.reason


def test_a_copied_point_is_refused_and_a_constant_is_named():
    with pytest.raises(vb.InputError, match="one draw copied 1,000 times"):
        vb.evaluate({"x": np.full(1000, 0.3), "y": np.full(1000, 2.5)}, SQUARED, normal(2))
    report = vb.evaluate({"x": np.full(4000, 0.3), "y": normal(1)["x"]}, SQUARED, normal(2), rng=0)
    assert "Constant in the approximation" in str(report)


def test_the_users_own_exception_reaches_them():
    with pytest.raises(ZeroDivisionError):
        vb.evaluate(normal(1), vb.Decision(lambda x, a: 1 // 0), normal(2))


def test_joint_distances_take_plain_arrays():
    one, other = normal(1, [0, 0])["x"], normal(2, [3, 4])["x"]
    assert vb.wasserstein(one, other, rng=0).value == pytest.approx(5, rel=0.02)
    assert vb.total_variation(one, other, rng=0).value > 0.95
