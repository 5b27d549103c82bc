"""Small simulated data, and one built-in model of each kind."""

import numpy as np
import pandas as pd
from scipy import special

import vbdecide as vb
from vbdecide.models import priors


def table(n=150, seed=0):
    rng = np.random.default_rng(seed)
    g, h = rng.integers(6, size=n), rng.integers(3, size=n)
    x, w, exposure, tries = rng.normal(size=n), rng.normal(5, 2, n), rng.uniform(1, 3, n), rng.integers(1, 20, n)
    eta = 0.3 + 0.7 * x + rng.normal(0, 0.5, 6)[g]
    columns = {"x": x, "w": w, "g": np.array(list("abcdef"))[g], "h": h, "exposure": exposure, "tries": tries}
    return pd.DataFrame(
        columns
        | {
            "real": eta + rng.normal(0, 0.8, n),
            "size": np.exp(eta + rng.normal(0, 0.5, n)),
            "hit": rng.binomial(1, special.expit(eta)),
            "hits": rng.binomial(tries, special.expit(eta)),
            "count": rng.poisson(exposure * np.exp(eta) * rng.gamma(3, 1 / 3, n)),
        }
    )


def _glm(formula, family="gaussian", **settings):
    return lambda: vb.models.glm(formula, table(), family, **settings)


EXACT = {
    "gaussian": lambda: vb.models.gaussian([1, -2], [[1, 0.9], [0.9, 4]]),
    "mixture": lambda: vb.models.gaussian_mixture([1, 3], [[0, 0], [3, 1]], [np.eye(2), [[1, 0.5], [0.5, 2]]]),
    "schools": vb.models.eight_schools,
    "hierarchy": lambda: vb.models.normal_hierarchy([1, 9, -7, 20, 4], 1.0, centered=True),
    "latent": lambda: vb.models.linear_latent([[1, 0.5], [0, 2], [1, 1]], 0.7, [1, 2, 3]).posterior([0, 1, 5]),
    "conjugate": lambda: vb.models.linear_regression("real ~ x + w", table()),
    "known noise": lambda: vb.models.linear_regression("real ~ x + w", table(), noise_sd=0.8, prior_cov=0.1),
    "plain": _glm("real ~ x * w + offset(exposure)"),
    "flat": _glm("real ~ x", priors={"beta": priors.Flat(), "sigma": priors.Flat()}),
    "varying": _glm("real ~ x + (1 | g)", centered=False),
    "varying, centred": _glm("size ~ x + (1 | g)", "lognormal", centered=True),
    "fixed sigma": _glm("real ~ x + (1 | g)", priors={"sigma": 0.8}),
    "fixed sd": _glm("real ~ x + (1 | g)", priors={"sd_g": 0.3}, centered=False),
    "all fixed": _glm("real ~ x + (1 | g)", priors={"sigma": 0.8, "sd_g": 0.5}),
}
REGRESSIONS = {
    "crossed": _glm("real ~ x + (1 | g) + (1 | h)", centered=False),
    "heavy prior": _glm("real ~ x + w", priors={"x": priors.Cauchy(0, 2), "w": priors.StudentT(4, 1, 2)}),
    "student": _glm("real ~ x + (1 | g)", "student_t"),
    "bernoulli": _glm("hit ~ x + w + (1 | g)", "bernoulli"),
    "binomial": _glm("hits ~ x + (1 | g/h)", "binomial", trials="tries"),
    "poisson": _glm("count ~ x + C(h) + (1 | g)", "poisson", offset="log(exposure)"),
    "negative binomial": _glm("count ~ x + offset(log(exposure)) + (1 | g)", "negative_binomial"),
}
OTHERS = {
    "schools, centred": lambda: vb.models.eight_schools(centered=True),
    "clusters": lambda: vb.models.bayesian_mixture(table()[["x", "w"]], 3),
}
ALL = EXACT | REGRESSIONS | OTHERS


def nearby(model, n, spread=0.2):
    return model.initial_point() + np.random.default_rng(1).normal(0, spread, (n, model.dim))
