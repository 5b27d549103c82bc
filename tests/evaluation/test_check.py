import numpy as np
import pytest

import vbdecide as vb
from tests.samples import normal

MEANS = np.array([3.0, 3.0, 3.0, 0.5])
TRUE = normal(2, MEANS)
# Right; too narrow; shifted; and of the wrong sign.
FIT = normal(1, np.array([3.0, 3.0, 4.0, -1.5]), np.array([1, 0.4, 1, 1]))


def verdicts(result):
    return {name: "".join(row.verdict[0] for row in uses.values()) for name, uses in result.elements.items()}


def test_each_use_of_each_element_gets_its_verdict_worst_first():
    result = vb.check(FIT, TRUE, rng=0)
    assert list(verdicts(result).items()) == [("x[3]", "aaa"), ("x[1]", "sas"), ("x[2]", "aas"), ("x[0]", "sss")]
    table = result.to_frame().set_index(["element", "use"])
    assert table.loc[("x[2]", "estimate"), "share_of_evpi"] == pytest.approx(1, rel=0.1)
    report = vb.evaluate(FIT, vb.Decision(vb.losses.IntervalScore(0.95), "x"), TRUE, rng=0)
    assert table.loc[("x[1]", "interval"), "regret"] == report.units[1].regret.value


def test_rescaling_and_reordering_change_no_verdict():
    scale, order, labels = np.array([1e6, 1e-6, 1, 10]), [2, 0, 3, 1], np.array(list("abcd"))
    fit = vb.Draws({"x": FIT["x"] * scale}, coords={"x": labels})
    true = vb.Draws({"x": (TRUE["x"] * scale)[:, order]}, coords={"x": labels[order]})
    assert verdicts(vb.check(fit, true, rng=0)) == {"x[a]": "sss", "x[b]": "sas", "x[c]": "aas", "x[d]": "aaa"}


def test_what_is_left_out_is_named():
    result = vb.check(FIT | {"one": np.ones(4000), "own": FIT["x"][:, 0]}, TRUE | {"one": np.ones(4000)}, rng=0)
    assert len(result.elements) == 4 and "them: own." in str(result) and "sides: one." in str(result)
    assert list(vb.check(FIT, TRUE, variables="x[1]", rng=0).elements) == ["x[1]"]
    with pytest.raises(vb.InputError, match="Did you mean 'x'"):
        vb.check(FIT, TRUE, variables=["xx"])


def test_nothing_is_safe_without_a_sound_reference():
    with pytest.raises(vb.InputError, match="no reference"):
        vb.check(FIT)
    unmixed = vb.Draws({"x": np.sort(TRUE["x"], axis=0)}, chains=4)
    result = vb.check(TRUE, unmixed, rng=0)
    assert {row.verdict for row in result.rows} == {"undetermined"} and "The reference's" in result.reason


def test_a_large_check_fits_one_screen_and_loads_back_whole():
    result = vb.check(normal(1, np.full(100, 9), 0.5, n=1000), normal(2, np.full(100, 9), n=1000), rng=0)
    assert len(str(result).splitlines()) < 32 and "85 more" in str(result)
    loaded = vb.Check.from_json(result.to_json())
    assert (loaded.to_dict(), str(loaded)) == (result.to_dict(), str(result))


def test_what_later_draws_reveal_overturns_an_earlier_safe(monkeypatch):
    """The estimate is safe on the first draws, and only the sign asks for more."""
    later = vb.Reference.from_draws(normal(3, 1.0))
    monkeypatch.setattr(vb.Reference, "improved", lambda self, *_: None if self.draws is later.draws else later)
    result = vb.check(normal(1), normal(2, n=2000), rng=0)
    estimate = result.elements["x"]["estimate"]
    assert (estimate.verdict, estimate.best_action) == ("affected", pytest.approx(1, abs=0.05))
