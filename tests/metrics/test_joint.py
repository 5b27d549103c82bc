import numpy as np
import ot
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from vbdecide.core.errors import InputError
from vbdecide.core.sample import Sample
from vbdecide.metrics.joint.distances import joint_metrics, joint_total_variation, joint_wasserstein


def normals(k, n=4000, seed=0):
    return np.random.default_rng(seed).standard_normal((2, n, k))


def both(a, b):
    return Sample.of(a), Sample.of(b)


def mean_field_pair(n=4000):
    a, b = normals(2, n)
    return a * np.sqrt(0.19), b @ np.linalg.cholesky([[1, 0.9], [0.9, 1]]).T


def test_mean_field_fit_of_a_correlated_normal():
    pair = both(*mean_field_pair(32_768))
    for found, truth in ((joint_wasserstein(*pair, rng=0), 0.95008), (joint_total_variation(*pair, rng=0), 0.51488)):
        assert found.low < truth < found.high < found.low + 0.04
        assert found.kind == "lower_bound"
    assert {metric.status for metric in joint_metrics(*pair, rng=0).values()} == {"affected"}


@pytest.mark.parametrize("k", [1, 3, 40, 300])
@pytest.mark.parametrize("p", [1, 2])
def test_a_shift_is_its_length(k, p):
    a, b = normals(k, 2000)
    assert joint_wasserstein(*both(a, b + 0.5), p, rng=0).value == pytest.approx(0.5 * np.sqrt(k), rel=0.1)


def test_w1_is_just_below_exact_transport_in_two_dimensions():
    a, b = mean_field_pair(1500)
    exact = ot.emd2([], [], ot.dist(a, b, "euclidean"), numItermax=10**7)
    assert 0.9 * exact < joint_wasserstein(*both(a, b), 1, rng=0).value < 1.02 * exact


def test_either_side_may_be_the_odd_one():
    a, b = normals(8)
    b = np.sign(b) @ stats.ortho_group.rvs(8, random_state=0)
    truth = np.sqrt(8 * (2 - 2 * np.sqrt(2 / np.pi)))
    for pair in (both(a, b), both(b, a)):
        assert joint_wasserstein(*pair, rng=0).value == pytest.approx(truth, rel=0.05)


def test_the_classifier_sees_dependence_without_correlation():
    a, b = normals(2)
    b[:, 1] *= np.sign(np.prod(b, axis=1) * (np.abs(b[:, 0]) - stats.norm.ppf(0.89)))
    assert abs(np.corrcoef(b.T)[0, 1]) < 0.1
    assert 0.25 < joint_total_variation(*both(a, b), rng=0).low < 0.5


def test_distances_keep_their_units_and_statuses_ignore_them():
    a, b = mean_field_pair()
    plain = joint_wasserstein(*both(a, b), rng=0).value
    assert joint_wasserstein(*both(1e9 + a / 100, 1e9 + b / 100), rng=0).value == pytest.approx(plain / 100, rel=1e-2)
    mixed = joint_metrics(*both(a * [1e-8, 1e8] + [0, 1e12], b * [1e-8, 1e8] + [0, 1e12]), rng=0)
    for name, metric in joint_metrics(*both(a, b), rng=0).items():
        assert mixed[name].value == pytest.approx(metric.value, rel=1e-2)


def test_constant_and_derived_columns_and_rounding_are_no_difference():
    a, b = (np.column_stack([side, side.sum(axis=1), np.full(4000, 0.1)]) for side in normals(2))
    metrics = joint_metrics(*both(a, b.astype(np.float32).astype(float)), rng=0)
    assert all(metric.low == 0 for metric in metrics.values())
    assert metrics["joint_wasserstein2"].threshold == pytest.approx(0.22 * np.sqrt(3))


def test_more_columns_than_draws():
    a, b = normals(1500, 300)
    assert all(metric.status == "undetermined" for metric in joint_metrics(*both(a, b), rng=0).values())
    found = joint_wasserstein(*both(a / 2, b), rng=0)
    assert found.value == pytest.approx(np.sqrt(1500) / 2, rel=0.03)
    assert "groups of columns" in found.note


def test_bad_input_is_refused():
    a, b = normals(3, 100)
    with pytest.raises(InputError, match="p must be 1 or 2"):
        joint_wasserstein(*both(a, b), 3)
    with pytest.raises(InputError, match="3 and 2 columns"):
        joint_total_variation(*both(a, b[:, :2]))


@given(st.integers(2, 200), st.integers(1, 6), st.sampled_from([0.0, 1e-3, 1.0, 1e6]), st.booleans())
def test_any_small_input_gives_ordered_and_repeatable_results(n, k, spread, rounded):
    a, b = normals(k, n, seed=n)
    pair = both(a, np.round(b * spread) if rounded else b * spread)
    metrics = joint_metrics(*pair, rng=1)
    assert metrics == joint_metrics(*pair, rng=1)
    assert all(0 <= metric.low <= metric.value <= metric.high for metric in metrics.values())
    assert metrics["joint_wasserstein1"].value <= metrics["joint_wasserstein2"].value + 1e-12
