import numpy as np
import pytest
from scipy.optimize import LinearConstraint, minimize

import vbdecide as vb
from tests.jobs.direct import assert_agrees

pm = pytest.importorskip("pymc")

TODAY = np.array([40.0, 35.0, 25.0])


def lost_sales(curves, spend):
    return -(curves[:, 0] * spend / (spend + curves[:, 1])).sum(axis=1)


def best_split(curves):
    options = {"bounds": np.c_[TODAY / 2, 2 * TODAY], "constraints": LinearConstraint(np.ones(3), 100, 100)}
    return minimize(lambda spend: lost_sales(curves, spend).mean(), TODAY, method="SLSQP", tol=1e-10, **options).x


def test_a_budget_is_split_with_a_pymc_fit():
    rng = np.random.default_rng(0)
    spend = TODAY * rng.lognormal(0, 0.7, (60, 3))
    sales = rng.normal((spend / (spend + np.array([60, 20, 30]))) @ [300, 120, 90], 15)
    with pm.Model():
        ceiling, half = pm.LogNormal("ceiling", 5, 0.5, shape=3), pm.LogNormal("half", 3.5, 0.5, shape=3)
        pm.Normal("sales", (ceiling * spend / (spend + half)).sum(axis=1), 15, observed=sales)
        fit = pm.fit(1500, random_seed=0, progressbar=False)
        nuts = pm.sample(2000, tune=400, chains=1, random_seed=0, progressbar=False, compute_convergence_checks=False)

    budget = vb.actions.Budget(100, lows=TODAY / 2, highs=2 * TODAY)
    decision = vb.Decision(lost_sales, lambda d: np.stack([d["ceiling"], d["half"]], axis=1), actions=budget)
    report = vb.evaluate(fit, decision, rng=0)

    truth = np.stack([nuts.posterior[name].values[0] for name in ("ceiling", "half")], axis=1)
    least = lost_sales(truth, best_split(truth))
    assert report.verdict == "affected"
    assert_agrees(report.regret, lost_sales(truth, np.array(report.action)) - least)
    assert_agrees(report.evpi, least[::8] - [lost_sales(one, best_split(one))[0] for one in truth[::8, None]])
