"""The benchmark models against posteriordb's gold draws."""

import pickle

import numpy as np
import pytest

from benchmarks import posteriors
from vbdecide.numerics.differences import numerical_gradient


@pytest.mark.parametrize("name", posteriors.GOLD)
def test_gold_draws_satisfy_steins_identities(shared, name):
    model, gold = pickle.loads(pickle.dumps(posteriors.load(name))), posteriors.gold(name)
    z = model.unconstrain(gold)
    assert {k: v.shape for k, v in model.constrain(z).items()} == {k: v.shape for k, v in gold.items()}
    value, grad = model.logp_and_grad(z)
    terms = np.hstack([grad, (z - z.mean(axis=0)) * grad + 1])
    assert np.abs(terms.mean(axis=0) / terms.std(axis=0)).max() * np.sqrt(len(z)) < 4.5
    with np.errstate(all="ignore"):
        assert np.abs((numerical_gradient(model.logp, z[:3], value[:3]) - grad[:3]) / grad.std(axis=0)).max() < 1e-4


def test_models_without_gold_draws(shared):
    assert [posteriors.load(name, rows=500).dim for name in ("wells", "radon", "large")] == [5, 89, 25]
    radon = posteriors.load("radon")
    grad = radon.logp_and_grad(radon.exact_posterior().density.sample(2**14, np.random.default_rng(0)))[1]
    assert np.abs(grad.mean(axis=0) / grad.std(axis=0)).max() * np.sqrt(len(grad)) < 4.5
