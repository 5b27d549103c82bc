"""One contract over every family and objective, and each parameterisation's derivatives against differences."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import vbdecide as vb
from vbdecide.approximators import (
    Alpha,
    BlockMeanField,
    ForwardKL,
    FullRank,
    GaussianMixture,
    Generalised,
    ImportanceWeighted,
    LowRank,
    MeanField,
    ReverseKL,
    StudentT,
    Variational,
)
from vbdecide.approximators.fit import METHODS
from vbdecide.approximators.variational.gradients import LocalProblem, Pathwise, Score
from vbdecide.approximators.variational.parameterisations import LowRankParameterisation
from vbdecide.distributions.densities import Gaussian

MEAN, SD = np.array([30.0, -0.2, 1]), np.array([10, 0.01, 1])
COV = np.array([[1, 0.5, 0], [0.5, 1, 0], [0, 0, 1]]) * np.outer(SD, SD)
FAMILIES = {
    "meanfield": MeanField(),
    "block": BlockMeanField([[0, 1]]),
    "lowrank": LowRank(1),
    "fullrank": FullRank(),
    "student_t": StudentT(),
    "independent t": StudentT(independent=True),
    "mixture": GaussianMixture(2),
}
INDEPENDENT = ("meanfield", "independent t")


def gaussian_loss(values):
    return -stats.multivariate_normal(MEAN, COV).logpdf(values["theta"]).reshape(-1)


OBJECTIVES = {
    "reverse": ReverseKL(),
    "forward": ForwardKL(),
    "alpha 0.2": Alpha(0.2),
    "alpha 0.5": Alpha(0.5),
    "weighted": ImportanceWeighted(4),
    "generalised": Generalised(gaussian_loss, vectorized=True),
}


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_fits_with_every_objective(family, objective):
    flat = vb.Model(lambda p: 0 * p["theta"][:, 0], {"theta": vb.real(3)}, vectorized=True)
    model = flat if objective == "generalised" else vb.models.gaussian(MEAN, COV)
    fitted = vb.fit(model, Variational(FAMILIES[family], OBJECTIVES[objective]), rng=0)
    assert fitted.convergence.converged
    q = fitted.density
    z = q.sample(2**13, np.random.default_rng(0), stratified=True)
    ratios, kl = z.std(axis=0) / SD, np.mean(q.log_prob(z) + gaussian_loss({"theta": z}))
    assert np.abs((z.mean(axis=0) - MEAN) / SD).max() < 0.05
    if family not in INDEPENDENT:
        assert ratios == pytest.approx(1, abs=0.06)
        assert -0.002 < kl < 0.02
    elif objective in ("reverse", "generalised"):
        assert ratios == pytest.approx([0.75**0.5, 0.75**0.5, 1], abs=0.02)
        assert kl == pytest.approx(-np.log(0.75) / 2, abs=0.01)
    elif objective == "forward":
        assert ratios == pytest.approx(1, abs=0.03)
    else:
        assert np.all((ratios > 0.87) & (ratios < 1.1))


@pytest.mark.parametrize("method", METHODS)
def test_every_name_gives_a_result_that_draws_and_repeats(method):
    model = vb.models.linear_regression(np.c_[np.ones(30), np.arange(30)], np.sin(np.arange(30)))
    q = pickle.loads(pickle.dumps(vb.fit(model, method, rng=3)))
    draws = q.sample(50, rng=0)
    assert q.convergence.converged and "converged" in repr(q)
    assert draws["beta"].shape == (50, 2) and (draws["sigma"] > 0).all()
    assert np.array_equal(vb.fit(model, q.settings, rng=3).sample(50, rng=0)["beta"], draws["beta"])
    assert q.log_density(draws) == pytest.approx(q.density.log_prob(model.unconstrain(draws)))
    assert q.log_density({"beta": [0, 0], "sigma": -1}) == -np.inf
    assert -1.5 < q.elbo - model.exact_posterior().log_evidence < 0.002


@pytest.mark.parametrize(
    ("gradient", "objective"),
    [(Pathwise(), name) for name in ("reverse", "alpha 0.2", "weighted")]
    + [(Score(), name) for name in ("reverse", "forward", "alpha 0.5")],
    ids=str,
)
@pytest.mark.parametrize("family", [*FAMILIES, "large lowrank"])
def test_gradients_match_differences(family, gradient, objective):
    rng, model = np.random.default_rng(0), vb.models.eight_schools()
    guess = Gaussian(np.full(10, 0.3), 0.6 * np.eye(10) + np.tril(rng.normal(0, 0.1, (10, 10)), -1))
    kind = FAMILIES.get(family, LowRank(2))
    member = kind.nearest(model, guess, rng)
    parameterisation = (
        kind.parameterise(model, member, guess.scale)
        if family in FAMILIES
        else LowRankParameterisation(member, guess.scale)
    )
    surface = gradient.surface(LocalProblem(model, OBJECTIVES[objective], parameterisation, guess), 64, rng)
    x = rng.normal(0, 0.02, parameterisation.size)
    for step in rng.normal(0, 1e-6, (3, parameterisation.size)):
        assert surface(x + step)[0] - surface(x - step)[0] == pytest.approx(2 * surface(x)[1] @ step, rel=1e-4)


@given(st.integers(1, 6), st.integers(0, 10**6))
def test_gaussians_of_any_scale_are_fitted_exactly(dim, seed):
    rng = np.random.default_rng(seed)
    units, factor = 10 ** rng.uniform(-5, 5, dim), rng.normal(size=(dim, dim + 1))
    mean, cov = units * rng.normal(0, 100, dim), factor @ factor.T
    model = vb.models.gaussian(mean, cov * np.outer(units, units))
    narrow, full = (vb.fit(model, name, rng=seed).density for name in ("meanfield", "fullrank"))
    assert (narrow.mean - mean) / full.sd == pytest.approx(0, abs=5e-3)
    assert narrow.sd / units == pytest.approx(np.diag(np.linalg.inv(cov)) ** -0.5, rel=5e-3)
    assert full.sd / units == pytest.approx(np.diag(cov) ** 0.5, rel=5e-3)
