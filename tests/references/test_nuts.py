import os
import signal
import threading
import time
from dataclasses import replace

import numpy as np
import pytest

import vbdecide as vb
from tests.references import traps
from vbdecide.core.compute_budget import ComputeBudget
from vbdecide.references.failures import Recorded
from vbdecide.references.mcmc import nutpie_chains as chain
from vbdecide.references.sampling import Goal

COV = np.array([[1e4, 0.999], [0.999, 1e-4]])
PRECISION = np.linalg.inv(COV)


def ridge(on_call=lambda: None):
    def density(p):
        on_call()
        return -0.5 * p["x"] @ PRECISION @ p["x"]

    return vb.Model(density, {"x": vb.real(2)}, grad=lambda p: {"x": -PRECISION @ p["x"]})


def in_sampler(action):
    """Run ``action`` on the 200th evaluation made by nutpie's thread."""
    calls = []

    def on_call():
        if threading.current_thread() is not threading.main_thread():
            calls.append(1)
            if len(calls) == 200:
                action()

    return ridge(on_call), calls


def nuts(model, **options):
    return vb.reference(model, "nuts", effective_size=500, rng=0, **options)


def test_a_badly_scaled_ridge_is_sampled_and_extended():
    first = nuts(ridge())
    more = first.extend(2000, rng=1)
    assert not more.diagnostics.failures
    assert more.diagnostics.effective_size > 1800
    assert more.draws.chains == 4
    assert np.array_equal(more.draws["x"][:300], first.draws["x"][:300])
    assert np.cov(more.draws["x"].T) == pytest.approx(COV, rel=0.12)


def test_a_start_where_the_gradient_is_zero_is_no_obstacle():
    def over(p):
        return np.maximum(np.abs(p["x"]) - 1, 0)

    model = vb.Model(
        lambda p: -2 * over(p) ** 2, {"x": vb.real()}, grad=lambda p: {"x": -4 * over(p) * np.sign(p["x"])}
    )
    draws = nuts(model).draws["x"]
    assert np.mean(np.abs(draws) < 1) == pytest.approx(2 / (2 + np.sqrt(np.pi / 2)), abs=0.06)


def test_a_panic_in_the_sampler_is_tried_again_and_then_reported(monkeypatch):
    class Panic(BaseException):
        pass

    class Crashing:
        def wait(self, timeout):
            raise Panic("index out of bounds")

    start, crashes = chain._start, [Crashing()]
    monkeypatch.setattr(chain, "_start", lambda *arguments: crashes.pop() if crashes else start(*arguments))
    assert not nuts(ridge()).diagnostics.failures
    crashes += [Crashing()] * 3
    with pytest.raises(vb.FitError, match="index out of bounds"):
        nuts(ridge())


def test_calls_in_the_samplers_thread_are_counted():
    calls = []
    assert nuts(ridge(lambda: calls.append(1))).density_calls == pytest.approx(len(calls), rel=0.01)


def test_the_users_exception_comes_back_as_itself():
    model, _ = in_sampler(lambda: {}["mine"])
    with pytest.raises(KeyError, match="mine"):
        nuts(model)


def test_ctrl_c_stops_the_chains():
    model, calls = in_sampler(lambda: (os.kill(os.getpid(), signal.SIGINT), time.sleep(0.3)))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            nuts(model)
    finally:
        signal.signal(signal.SIGINT, previous)
    count = len(calls)
    time.sleep(0.2)
    assert len(calls) == count


def test_running_out_of_time_in_a_chain_is_a_curable_failure():
    model, _ = in_sampler(lambda: time.sleep(1))
    found = nuts(model, max_seconds=1).diagnostics
    assert "max_seconds" in " ".join(found.failures)
    assert found.curable


def test_chains_that_cannot_cross_between_modes_fail():
    model = vb.models.gaussian_mixture([0.9, 0.1], [[-9.0], [9.0]], [[[1.0]], [[1.0]]])
    reference = nuts(model)
    assert "2 modes" in reference.diagnostics.failures[0]
    assert not reference.diagnostics.curable
    assert np.ptp(reference.draws["theta"]) > 18


def test_chains_in_a_funnel_are_never_trusted():
    assert "diverged" in nuts(traps.funnel(3).model).diagnostics.failures[0]


def test_a_failed_importance_sample_gives_way_to_chains():
    first = vb.reference(ridge(), "importance", effective_size=500, rng=0)
    failed = replace(first, diagnostics=first.diagnostics.failing(Recorded("Because.")))
    result = failed.improved(Goal(500), ComputeBudget(), np.random.default_rng(0))
    assert (result.method, result.skipped, result.diagnostics.failures) == ("mcmc", ("Because.",), ())
