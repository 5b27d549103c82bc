import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import vbdecide as vb
from tests.jobs.direct import assert_agrees

pytestmark = pytest.mark.skipif("CMDSTAN" not in os.environ, reason="set CMDSTAN to run")


def test_a_treatment_is_chosen_with_a_cmdstanpy_fit(tmp_path):
    source = shutil.copy(Path(__file__).with_name("trial.stan"), tmp_path)
    model = pytest.importorskip("cmdstanpy").CmdStanModel(stan_file=source, cpp_options={"O": "0"})
    rng, arm = np.random.default_rng(0), np.arange(90) % 3
    cured, paid = rng.binomial(1, np.array([0.4, 0.55, 0.7])[arm]), rng.lognormal(7 + 0.5 * arm, 0.8)
    data = {"patients": 90, "arm": arm + 1, "cured": cured, "paid": paid}
    # Stopping this early leaves a fit that is wrong enough to choose badly.
    fit = model.variational(data, seed=1, iter=20, adapt_engaged=False, eta=0.1, require_converged=False)

    prices = np.array([1000, 5000, 20_000])
    decision = vb.Decision(vb.losses.ChooseBest(), lambda d: prices[:, None] * d["cure"][:, None] - d["cost"][:, None])
    report = vb.evaluate(fit, decision, model=(model, data), rng=0)

    nuts = model.sample(data, chains=1, iter_sampling=8000, seed=1, show_progress=False).stan_variables()
    benefit = prices[:, None] * nuts["cure"][:, None] - nuts["cost"][:, None]
    chosen, best = (
        benefit[:, np.arange(len(prices)), arms].sum(axis=1)
        for arms in (np.array(report.action), benefit.mean(axis=0).argmax(axis=1))
    )
    assert report.verdict == "affected"
    assert_agrees(report.regret, best - chosen)
    assert_agrees(report.evpi, benefit.max(axis=2).sum(axis=1) - best)
