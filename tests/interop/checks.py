"""What every adapted model must do."""

import numpy as np


def check_model(model, z):
    density, grad = model.logp_and_grad(z)
    np.testing.assert_allclose(model.logp(z), density, rtol=1e-10)
    np.testing.assert_allclose(model.logp(z[:1]), density[:1], rtol=1e-10)
    steps = 1e-5 * np.eye(model.dim)
    differences = (model.logp(z[0] + steps) - model.logp(z[0] - steps)) / 2e-5
    np.testing.assert_allclose(grad[0], differences, rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(model.unconstrain(model.to_draws(z)), z, atol=1e-8)


def points(model, n=6):
    return 0.3 * np.random.default_rng(0).normal(size=(n, model.dim))
