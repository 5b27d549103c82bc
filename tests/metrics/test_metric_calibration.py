"""A seeded slice of benchmarks.metric_calibration."""

import numpy as np
import pytest

from benchmarks import metric_calibration as calibration


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    ("scheme", "shape", "k", "repeats"),
    [
        ("independent", "cauchy", 1, 40),
        ("chains 0.9", "skewed", 1, 40),
        ("weighted", "counts", 1, 40),
        ("copied", "bimodal", 1, 40),
        ("chains 0.9", "heavy", 5, 20),
        ("copied", "normal", 10, 20),
        ("chains 0.9", "normal", 100, 4),
        ("weighted", "skewed", 100, 3),
    ],
)
def test_noise_is_not_called_a_difference(scheme, shape, k, repeats, rng):
    assert max(calibration.null_rates(scheme, shape, k, repeats, rng).values()) <= 0.05


@pytest.mark.parametrize(
    ("scheme", "pair"),
    [("independent", "t3"), ("chains 0.9", "bimodal"), ("weighted", "narrow"), ("copied", "counts")],
)
def test_intervals_of_one_quantity_cover(scheme, pair, rng):
    rates = calibration.coverage(scheme, pair, 80, rng)
    # 86% is more than three standard errors below 95% on 80 trials.
    assert min(rates.values()) >= 0.86
    assert np.mean(list(rates.values())) >= 0.94
    assert min(rates["wasserstein1"], rates["total_variation"]) >= 0.95


@pytest.mark.parametrize(("scheme", "mean", "sd"), [("chains 0.9", 0.1, 1.0), ("weighted", 0.0, 0.44)])
def test_intervals_from_densities_cover(scheme, mean, sd, rng):
    assert min(calibration.density_coverage(scheme, mean, sd, 100, rng).values()) >= 0.88


@pytest.mark.parametrize("k", [2, 10, 50])
@pytest.mark.parametrize("name", ["normal", "skewed, all", "heavy, stretched", "bimodal, all", "radial t"])
def test_joint_w2_is_within_15_percent_on_rotated_maps(name, k, rng):
    ratios = calibration.joint_accuracy(name, k, True, 3, rng)[1]
    assert np.median(ratios[:, 0]) == pytest.approx(1, abs=0.15)
