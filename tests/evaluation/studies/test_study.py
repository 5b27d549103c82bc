import os
import signal
import time

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import vbdecide as vb

L = vb.losses
DECISIONS = {"mean": vb.Decision(L.Squared(), "theta[0]"), "limit": vb.Decision(L.Quantile(0.95), "theta[0]")}


def correlated(rho):
    return vb.models.gaussian([0, 0], [[1, rho], [rho, 1]])


DATASETS = {"random": lambda rng: correlated(rng.uniform(0.8, 0.9))}


def dying_once(marker):
    def approximate(model, rng):
        if not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return vb.fit(model, rng=rng)

    return {"meanfield": approximate}


def assert_same(found, expected):
    pd.testing.assert_frame_equal(found.drop(columns="seconds"), expected.drop(columns="seconds"), check_exact=True)


@pytest.fixture(scope="module")
def serial():
    return vb.study(DATASETS, ["meanfield"], DECISIONS, 2)


def test_one_row_for_each_cell(serial):
    assert serial.verdict.tolist() == ["safe", "affected"] * 2
    assert serial.seed.tolist() == [0, 0, 1, 1]
    assert serial.regret[1] != serial.regret[3]


def test_processes_agree_although_a_worker_is_killed(serial, tmp_path):
    assert_same(vb.study(DATASETS, dying_once(tmp_path / "died"), DECISIONS, 2, n_jobs=2), serial)
    assert (tmp_path / "died").exists()


def test_a_cluster_agrees_although_a_worker_is_killed(serial, tmp_path):
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        found = vb.study(DATASETS, dying_once(tmp_path / "died"), DECISIONS, 2, client=client)
    assert_same(found, serial)
    assert (tmp_path / "died").exists()


def test_resuming_keeps_finished_cells_and_never_a_stale_one(serial, tmp_path):
    def stamps():
        return {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()}

    vb.study(DATASETS, ["meanfield"], DECISIONS, 1, store=tmp_path)
    first = stamps()
    assert_same(vb.study(DATASETS, ["meanfield"], DECISIONS, 2, store=tmp_path), serial)
    assert (len(first), len(stamps())) == (2, 4)
    assert stamps().items() >= first.items()
    other_model = vb.study({"random": correlated(0.0)}, ["meanfield"], DECISIONS, 1, store=tmp_path)
    other_decision = vb.study(DATASETS, ["meanfield"], {"limit": DECISIONS["mean"]}, 1, store=tmp_path)
    assert {*other_model.verdict, *other_decision.verdict} == {"safe"}


def test_a_failed_cell_is_recorded_and_the_rest_go_on():
    found = vb.study({"broken": lambda rng: 1 // 0, "fine": correlated(0.5)}, ["nope", "laplace"], DECISIONS["mean"])
    assert found.error.str.split(":").str[0].tolist()[:3] == ["ZeroDivisionError", "ZeroDivisionError", "InputError"]
    assert found.verdict.isna().tolist() == [True, True, True, False]


def test_a_fits_cost_is_recorded_and_it_is_made_once():
    def slow(model, rng):
        time.sleep(0.05)
        model.logp(np.zeros((7, 2)))
        model.logp_and_grad(np.zeros((3, 2)))
        return {"theta": rng.normal(size=(4000, 2))}

    found = vb.study({"m": correlated(0.5)}, slow, DECISIONS)
    assert found.density_calls.tolist() == [10, 10] and found.seconds[0] == found.seconds[1] >= 0.05


def test_all_cells_of_a_model_share_the_users_reference(tmp_path):
    def shifted(model, rng):
        with open(tmp_path / "calls", "a") as file:
            file.write("x")
        return stats.multivariate_normal([1, 0])

    vb.reference(correlated(0.0), rng=0).draws.to_frame().to_csv(tmp_path / "draws.csv", index=False)
    datasets = dict.fromkeys(["function", "file", "default"], correlated(0.0))
    references = {"function": shifted, "file": tmp_path / "draws.csv"}
    found = vb.study(datasets, "laplace", DECISIONS["mean"], 2, reference=references)
    assert found.regret.tolist() == pytest.approx([1, 1, 0, 0, 0, 0], abs=0.02)
    assert found.reference.tolist() == ["draws"] * 4 + ["exact"] * 2
    assert (tmp_path / "calls").read_text() == "x"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seeds": range(10**12)}, "over 1,000,000 cells"),
        ({"seeds": []}, "no cells"),
        ({"reference": {"randm": "exact"}}, "Did you mean 'random'"),
        ({"reference": {"random": stats.norm()}}, "new model for each seed"),
        ({"reference": "nut"}, "Did you mean 'nuts'"),
    ],
)
def test_a_study_that_cannot_run_is_refused_at_once(options, message):
    with pytest.raises(vb.InputError, match=message):
        vb.study(DATASETS, ["meanfield"], DECISIONS, **options)
