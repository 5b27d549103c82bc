import numpy as np
import pytest
from scipy import integrate, optimize, special, stats

import vbdecide as vb
from vbdecide.approximators import Amortised

# The data inform the first two latent coordinates, and say nothing of the third.
LOADINGS = np.array([[2.0, 0.5, 0], [0.3, 1, 0], [1, 1, 0], [0, -1, 0]])
PRECISION = np.eye(3) + LOADINGS.T @ LOADINGS
DATA = np.random.default_rng(0).normal(0, 2, (4, 4))


class Fit:
    def __init__(self, distribution):
        self.distribution = distribution

    def sample(self, n, rng):
        return {"z": self.distribution.rvs((n, *np.shape(self.distribution.mean())), rng)}

    def log_density(self, values):
        return self.distribution.logpdf(values["z"]).reshape(len(values["z"]), -1).sum(axis=1)


def decoder(x):
    return vb.Model.from_parts(
        lambda p: -(p["z"] ** 2).sum(axis=1) / 2,
        lambda p, data: -((data["x"] - p["z"] @ data["w"].T) ** 2) / 2,
        {"z": vb.real(3)},
        {"x": x, "w": LOADINGS},
        vectorized=True,
    )


def encoder(x):
    """It ignores the second coordinate."""
    return Fit(stats.norm([0.3 * x[0], 0, 0], [0.5, 1, 1]))


def test_the_gap_has_its_closed_form():
    errors = DATA @ LOADINGS @ np.linalg.inv(PRECISION) - np.outer(DATA[:, 0], [0.3, 0, 0])
    ratios = np.diag(PRECISION) * [0.25, 1, 1]
    expected = (np.vecdot(errors, errors @ PRECISION) + np.sum(ratios - 1 - np.log(ratios))) / 2
    own = Amortised(encoder, decoder)
    gap = own.gap(DATA, rng=0)
    assert gap.converged.all() and gap.values == pytest.approx(expected, abs=1e-3)
    budget = vb.error_budget(own.approximation(DATA[0]), vb.Decision("squared", "z[0]"), rng=0)
    assert budget.kl["amortisation"].value == pytest.approx(expected[0], abs=1e-3)


def test_collapse_tells_the_encoders_fault_from_the_decoders():
    collapse = Amortised(encoder, decoder).collapse(DATA, rng=0)
    assert (collapse.collapsed.tolist(), collapse.encoder_at_fault.tolist()) == ([0, 1, 1], [0, 1, 0])
    assert collapse.encoder_kl[0] == pytest.approx(np.mean((0.3 * DATA[:, 0]) ** 2 - 0.75) / 2 + np.log(2), abs=1e-3)


def rate_model(count):
    """A Poisson count with an Exp(1) prior on its rate."""
    return vb.Model(lambda p: count * np.log(p["z"]) - 2 * p["z"], {"z": vb.positive()}, vectorized=True)


def test_a_constrained_latent_against_direct_minimisation():
    def kl(point):
        mean, sd = point
        return 2 * np.exp(mean + sd**2 / 2) - 4 * mean - np.log(abs(sd))

    own = Amortised(lambda count: Fit(stats.lognorm(0.8, scale=count)), rate_model)
    gap = own.gap([3], rng=0)
    assert gap.values[0] == pytest.approx(kl([np.log(3), 0.8]) - optimize.minimize(kl, [1, 1]).fun, abs=0.02)
    with pytest.raises(vb.InputError, match="does not know its prior"):
        own.collapse([3], rng=0)
    assert not own.collapse([3], prior=vb.Model(lambda p: -p["z"], {"z": vb.positive()}), rng=0).collapsed.any()


def test_the_gap_counts_a_mode_that_the_encoder_misses():
    def model(x):
        return vb.Model(
            lambda p: -((p["z"] - 1) ** 2) / 2 - 8 * (x - p["z"] ** 2) ** 2, {"z": vb.real()}, vectorized=True
        )

    masses = [
        integrate.quad(lambda z: np.exp(model(4).logp(np.array([[z]]))[0]), *ends)[0] for ends in ((-3, 0), (0, 3))
    ]
    gap = Amortised(lambda x: Fit(stats.norm(-1.987, 0.063)), model).gap([4], rng=0)
    assert gap.values[0] == pytest.approx(special.logit(masses[1] / sum(masses)), abs=0.01)


def test_an_unknown_family_must_be_named():
    def exact(count):
        return Fit(stats.gamma(count + 1, scale=0.5))

    with pytest.raises(vb.InputError, match="family="):
        Amortised(exact, rate_model).gap([3], rng=0)
    assert -0.04 < Amortised(exact, rate_model, family="meanfield").gap([3], rng=0).values[0] < 0
