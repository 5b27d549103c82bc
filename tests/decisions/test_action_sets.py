import itertools

import numpy as np
import pytest

import vbdecide as vb


class Orderings(vb.actions.ActionSet):
    """The orders in which jobs can be done: a set that the package knows nothing of."""

    def __init__(self, n):
        self.orders = list(itertools.permutations(range(n)))

    def minimise(self, problem, start=None, *, local=False):
        return [min(self.orders, key=problem.cost)]

    def rivals(self, problem, optima, chosen):
        return list(self.orders)


def total_wait(durations, order):
    return durations[:, list(order)].cumsum(axis=1).sum(axis=1)


@pytest.mark.parametrize(
    ("believed", "verdict", "action"), [([1, 2, 3], "safe", [0, 1, 2]), ([2, 1, 3], "affected", [1, 0, 2])]
)
def test_an_action_set_can_be_added_from_outside(believed, verdict, action, tmp_path):
    rng = np.random.default_rng(0)
    fit, truth = ({"time": rng.normal(means, 0.6, (2000, 3))} for means in (believed, [1, 2, 3]))
    report = vb.evaluate(fit, vb.Decision(total_wait, "time", actions=Orderings(3)), truth, rng=1)
    assert (report.verdict, report.action, report.best_action) == (verdict, action, [0, 1, 2])
    # Doing the second job first makes the first wait for it, and saves the converse.
    assert report.regret.low <= (verdict == "affected") <= report.regret.high
    shortest_first = np.sort(truth["time"], axis=1) @ [3, 2, 1]
    assert report.evpi.low <= np.mean(truth["time"] @ [3, 2, 1] - shortest_first) <= report.evpi.high
    assert verdict in str(report).lower()
    report.plot().savefig(tmp_path / "report.png")
    assert (tmp_path / "report.png").stat().st_size > 0
