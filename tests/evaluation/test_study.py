import os
import signal

import pandas as pd
import pytest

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


@pytest.fixture(scope="module")
def serial():
    return vb.study(DATASETS, ["meanfield"], DECISIONS, 2)


def test_one_row_for_each_cell(serial):
    assert serial.verdict.tolist() == ["safe", "affected"] * 2
    assert serial.seed.tolist() == [0, 0, 1, 1]
    assert serial.regret[1] != serial.regret[3]


def test_processes_agree_although_a_worker_is_killed(serial, tmp_path):
    pd.testing.assert_frame_equal(
        vb.study(DATASETS, dying_once(tmp_path / "died"), DECISIONS, 2, n_jobs=2), serial, check_exact=True
    )
    assert (tmp_path / "died").exists()


def test_a_cluster_agrees_although_a_worker_is_killed(serial, tmp_path):
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        found = vb.study(DATASETS, dying_once(tmp_path / "died"), DECISIONS, 2, client=client)
    pd.testing.assert_frame_equal(found, serial, check_exact=True)
    assert (tmp_path / "died").exists()


def test_resuming_keeps_finished_cells_and_never_a_stale_one(serial, tmp_path):
    def stamps():
        return {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()}

    vb.study(DATASETS, ["meanfield"], DECISIONS, 1, store=tmp_path)
    first = stamps()
    pd.testing.assert_frame_equal(
        vb.study(DATASETS, ["meanfield"], DECISIONS, 2, store=tmp_path), serial, check_exact=True
    )
    assert (len(first), len(stamps())) == (2, 4)
    assert stamps().items() >= first.items()
    other_model = vb.study({"random": correlated(0.0)}, ["meanfield"], DECISIONS, 1, store=tmp_path)
    other_decision = vb.study(DATASETS, ["meanfield"], {"limit": DECISIONS["mean"]}, 1, store=tmp_path)
    assert {*other_model.verdict, *other_decision.verdict} == {"safe"}


def test_a_failed_cell_is_recorded_and_the_rest_go_on():
    found = vb.study({"broken": lambda rng: 1 // 0, "fine": correlated(0.5)}, ["nope", "laplace"], DECISIONS["mean"])
    assert found.error.str.split(":").str[0].tolist()[:3] == ["ZeroDivisionError", "ZeroDivisionError", "InputError"]
    assert found.verdict.isna().tolist() == [True, True, True, False]
