import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import vbdecide as vb
from vbdecide.evaluation.studies.behaviour import decision_checksum, model_checksum
from vbdecide.evaluation.studies.fingerprint import fingerprint

MODEL = vb.models.gaussian([0, 0], [[1, 0.9], [0.9, 1]])
LIMIT = vb.Decision(vb.losses.Quantile(0.95), "theta[0]")


def price():
    """A number that no reading of code can find."""
    return float(os.getenv("TEST_PRICE"))


@pytest.mark.parametrize(
    "decision",
    [
        vb.Decision("squared", lambda d: price() * d["theta"][:, 0]),
        vb.Decision("squared", lambda d: np.minimum(d["theta"][:, 0], 500 * price())),
        vb.Decision(lambda x, a: np.abs(x - a) ** price(), "theta[0]"),
        vb.Decision(lambda x, a: x * 0 + (1e9 + 1e8 * price()) * a, "theta[0]", actions=[0, 1]),
        vb.Decision("squared", predictive=lambda d, rng: rng.normal(d["theta"][:, 0], price())),
    ],
)
def test_a_decisions_checksum_follows_its_behaviour(decision, monkeypatch):
    found = []
    for value in "112":
        monkeypatch.setenv("TEST_PRICE", value)
        found.append(decision_checksum(decision, MODEL))
    assert found[0] == found[1] != found[2]


def test_a_changed_density_is_not_taken_from_the_store(tmp_path, monkeypatch):
    model = vb.Model(lambda p: -0.5 * (p["x"] - price()) ** 2, {"x": vb.real()}, vectorized=True)
    for value in "17":
        monkeypatch.setenv("TEST_PRICE", value)
        found = vb.study({"m": model}, "laplace", vb.Decision("squared"), store=tmp_path)
        assert found.action[0] == pytest.approx(float(value), abs=0.01)


def test_a_changed_method_is_not_taken_from_the_store(tmp_path, monkeypatch):
    def method(model, rng):
        return {"theta": rng.normal(price(), 1, (2000, 2))}

    def run(value, seeds):
        monkeypatch.setenv("TEST_PRICE", value)
        return vb.study({"m": MODEL}, method, vb.Decision("squared", "theta[0]"), seeds, store=tmp_path)

    first = run("1", 2)
    assert run("1", 2).equals(first)
    # Redoing one seed must not vouch for the other.
    run("3", 1)
    assert run("3", 2).action.tolist() == pytest.approx([3, 3], abs=0.1)


def test_a_method_that_ignores_its_rng_keeps_its_cells_with_a_warning(tmp_path):
    def method(model, rng):
        return {"theta": np.random.default_rng().normal(size=(2000, 2))}

    first = vb.study({"m": MODEL}, method, LIMIT, store=tmp_path)
    with pytest.warns(UserWarning, match="other draws each time"):
        assert vb.study({"m": MODEL}, method, LIMIT, store=tmp_path).equals(first)


def test_a_pymc_model_is_known_by_its_definition():
    pm = pytest.importorskip("pymc")

    def key(last=1.0, cut=50.0):
        with pm.Model() as model:
            mu = pm.Normal("mu")
            pm.Potential("far", pm.math.switch(mu > cut, -1.0, 0.0))
            pm.Normal("y", mu, 1, observed=pm.Data("seen", [*np.zeros(500), last]))
        return fingerprint(vb.interop.as_model(model))

    assert key() == key() and len({key(), key(last=2.0), key(cut=60.0)}) == 3


def test_using_a_model_leaves_its_key():
    def key(used):
        model = vb.Model(lambda p: -(p["x"] ** 2), {"x": vb.real()}, grad=lambda p: {"x": -2 * p["x"]}, vectorized=True)
        if used:
            vb.fit(model, "laplace", rng=0)
        return fingerprint(model_checksum(model), model)

    assert key(used=True) == key(used=False)


def test_cells_of_version_1_load_as_reports_and_are_left_alone(tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "store_version_1", tmp_path / "store")
    (old,) = folder.iterdir()
    before = old.read_bytes()
    report, found = vb.Report.load(old), vb.study({"m": MODEL}, "meanfield", LIMIT, store=folder)
    assert (report.verdict, report.regret.value) == (found.verdict[0], pytest.approx(found.regret[0], rel=0.02))
    assert old.read_bytes() == before
