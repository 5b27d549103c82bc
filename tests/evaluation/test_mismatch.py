from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import vbdecide as vb
from vbdecide.core.draws import Source
from vbdecide.evaluation.label_switching import label_switching
from vbdecide.evaluation.mismatch import check_same_posterior


def normal_sample(mean, sd=1.0, n=1000, seed=0):
    return np.asarray(mean) + sd * np.random.default_rng(seed).normal(size=(n, len(mean)))


def recorded(x, peak, constant=0.0, sd=1.0, **source):
    density = constant - 0.5 * np.sum(((x - peak) / sd) ** 2, axis=1)
    return vb.Draws({"theta": x}, source=Source(log_density=density, **source))


STANDARD = vb.models.gaussian([0, 0, 0], np.eye(3))
PLAIN = vb.Draws(normal_sample([0, 0, 0]))


@pytest.mark.parametrize(("mean", "sd"), [([1, 0, 0], 1), ([0, 0, 0], 1.5), ([0, 0, 0], 0.6), ([30, -30, 0], 1)])
def test_a_reference_of_another_density_is_refused(mean, sd):
    by_model = vb.reference(vb.models.gaussian(mean, sd**2 * np.eye(3)), rng=0)
    by_record = vb.Reference.from_draws(recorded(normal_sample(mean, sd), mean, sd=sd))
    for reference in by_model, by_record:
        with pytest.raises(vb.InputError, match="other data or another model"):
            check_same_posterior(PLAIN, STANDARD, reference)


@pytest.mark.parametrize("seed", range(8))
def test_constants_and_jacobians_raise_no_alarm(seed):
    """A centred funnel, against exact draws whose log density is that of the non-centred form."""

    def centred(p):
        return -p["tau"] - 8 * np.log(p["tau"]) - 0.5 * np.sum(p["x"] ** 2, axis=1) / p["tau"] ** 2

    model = vb.Model(centred, {"tau": vb.positive(), "x": vb.real(8)}, vectorized=True)
    rng = np.random.default_rng(seed)
    tau, raw = rng.exponential(size=1000), rng.normal(size=(1000, 8))
    density = 100 - tau + np.log(tau) - 0.5 * np.sum(raw**2, axis=1)
    draws = vb.Draws({"tau": tau, "x": tau[:, None] * raw}, source=Source(log_density=density))
    assert check_same_posterior(draws, model, vb.Reference.from_draws(draws)) is None
    with pytest.raises(vb.InputError, match="other data"):
        check_same_posterior(
            draws, model, vb.Reference.from_draws(draws.replace({"tau": 3 * tau, "x": 3 * draws["x"]}))
        )


def test_a_wall_in_the_density_raises_no_alarm():
    model = vb.Model(lambda p: np.where(p["x"] > 0, -p["x"], -np.inf), {"x": vb.real()}, vectorized=True)
    x = np.random.default_rng(0).exponential(size=1000)
    draws = vb.Draws({"x": x}, source=Source(log_density=np.log(x) - x))
    assert check_same_posterior(vb.Draws({"x": x}), model, vb.Reference.from_draws(draws)) is None


@pytest.mark.parametrize("model", [None, STANDARD])
@pytest.mark.parametrize(("peak", "doubted"), [([4, 0, 0], True), ([0, 0, 0], False)])
def test_a_fit_far_from_the_reference_is_doubted_only_if_its_own_density_peaks_there(model, peak, doubted):
    fit = recorded(normal_sample([4, 0, 0], 0.5), peak, constant=-40, approximate=True)
    reference = replace(vb.Reference.from_draws(recorded(normal_sample([0, 0, 0], seed=1), 0)), model=model)
    doubt = check_same_posterior(fit, None, reference)
    assert doubt.distance == pytest.approx(4, rel=0.1) if doubted else doubt is None


def test_real_fits_raise_no_alarm_until_they_are_moved(shared):
    for folder in "eight_schools", "kidiq", "mesquite":
        reference = vb.Reference.from_draws(vb.read(sorted(shared.glob(f"fits/{folder}/sample_?.csv"))))
        for method in "meanfield", "fullrank", "laplace", "pathfinder":
            fit = vb.read(shared / f"fits/{folder}/{method}.csv")
            assert check_same_posterior(fit, None, reference) is None
            assert label_switching(vb.Decision("squared", lambda d: d[next(iter(d))]), fit, reference.draws) is None
    reference = vb.Reference.from_draws(vb.read(shared / "fits/kidiq/sample_1.csv"))
    fit = vb.read(shared / "fits/kidiq/laplace.csv")
    assert check_same_posterior(fit.replace(dict(fit) | {"beta": fit["beta"] + [5, 0]}), None, reference)


def test_two_builds_of_one_regression_agree_and_other_data_does_not():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": (x := rng.normal(size=100)), "y": x + rng.normal(size=100)})
    model, twin, other = (vb.models.glm("y ~ x", rows) for rows in (data, data, data.assign(y=data.y + 0.2 * x)))
    assert check_same_posterior(PLAIN, model, vb.reference(twin, rng=0)) is None
    with pytest.raises(vb.InputError, match="other data"):
        check_same_posterior(PLAIN, model, vb.reference(other, rng=0))


def mixture(switched, seed):
    rng = np.random.default_rng(seed)
    means, share = rng.normal([160, 180], 0.6, (1000, 2)), rng.normal(0.6, 0.03, 1000)
    values = {"means": means, "weights": np.column_stack([share, 1 - share])}
    flip = rng.random((1000, 1)) < switched
    return vb.Draws({key: np.where(flip, v[:, ::-1], v) for key, v in values.items()} | {"sorted_means": means})


@pytest.mark.parametrize("switched", [0.5, 1])
@pytest.mark.parametrize(
    ("of", "depends"),
    [
        ("means[0]", True),
        ("weights[1]", True),
        ("max(means)", False),
        ("weights @ means", False),
        ("sorted_means[0]", False),
    ],
)
def test_switched_labels_matter_only_to_a_quantity_that_reads_them(switched, of, depends):
    found = label_switching(vb.Decision("squared", of), mixture(0, 0), mixture(switched, 1))
    assert (found is not None) == depends


@pytest.mark.parametrize("size", [2, 12])
def test_a_symmetric_posterior_with_one_mode_has_no_labels_to_switch(size):
    fit, reference = vb.Draws(normal_sample([0] * size, 0.1)), vb.Draws(normal_sample([0] * size, seed=1))
    assert label_switching(vb.Decision("squared", "theta[0]"), fit, reference) is None
    assert label_switching(vb.Decision("squared", "means[0]"), mixture(0, 0), mixture(0, 1)) is None


def test_the_model_shows_relabelled_modes_that_the_reference_missed():
    rng = np.random.default_rng(0)
    model = vb.models.bayesian_mixture(np.r_[rng.normal(0, 1, 60), rng.normal(8, 1, 40), rng.normal(20, 1, 50)], 3)
    fit = vb.fit(model, "cavi", rng=0)
    draws = fit.sample(500, rng=0), fit.sample(500, rng=1)
    for of, depends in ("means[0,0]", True), ("sorted_means[0,0]", False), ("max(weights)", False):
        assert (label_switching(vb.Decision("squared", of), *draws, model) is not None) == depends


@pytest.mark.parametrize("size", [2, 3, 7, 15])
def test_coefficients_that_overlap_are_not_switched_components(size):
    rng = np.random.default_rng(size)
    for _ in range(40):
        means, sds = rng.normal(0, 2, size), np.exp(rng.normal(-0.5, 1, size))
        fit, reference = (vb.Draws(means + scale * sds * rng.standard_t(4, (400, size))) for scale in (0.3, 1))
        assert label_switching(vb.Decision("squared", "theta"), fit, reference) is None


def test_the_variable_named_is_one_that_the_quantity_reads():
    assert label_switching(vb.Decision("squared", "weights[1]"), mixture(0, 0), mixture(0.5, 1)).variable == "weights"
