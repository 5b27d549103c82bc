import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from vbdecide.core.draws import Draws
from vbdecide.core.errors import InputError
from vbdecide.core.sample import Sample
from vbdecide.metrics.univariate.comparison import quantity_metrics


def compare(approx, reference, **options):
    return quantity_metrics(Sample.of(approx), Sample.of(reference), rng=0, **options)


def evenly(distribution, n=32_768, seed=0):
    return np.random.default_rng(seed).permutation(distribution.ppf((np.arange(n) + 0.5) / n))


def normals(seed=0, n=4000):
    return np.random.default_rng(seed).standard_normal((2, n))


@pytest.mark.parametrize(
    ("variances", "expected"),
    [
        ((0.19, 1.0), (0.45009, 0.56411, 0.38036, 1.16360, 0.6071)),
        ((0.38, 3.8), (1.06351, 1.33292, 0.50328, 2.74943, 0.4646)),
        ((0.38, 0.2), (0.13502, 0.16923, 0.15399, -0.34907, 0.9931)),
    ],
    ids=["first", "sum", "contrast"],
)
def test_mean_field_fit_of_a_correlated_normal(variances, expected):
    metrics = compare(*(evenly(stats.norm(0, np.sqrt(v)), seed=i) for i, v in enumerate(variances)))
    names = ("wasserstein1", "wasserstein2", "total_variation", "tail_gap", "coverage")
    for name, truth in zip(names, expected, strict=True):
        assert metrics[name].value == pytest.approx(truth, abs=1e-3)
        assert metrics[name].low < truth < metrics[name].high
    assert metrics["tail_gap"].status == "affected"
    assert metrics["mean_error"].status == "negligible"
    assert metrics["sd_ratio"].value == pytest.approx(np.sqrt(variances[0] / variances[1]))


def test_signs_and_the_choice_of_tail():
    metrics = compare(evenly(stats.norm(1, 2)), evenly(stats.norm(), seed=1), upper=False, cutoff=0.5)
    z = stats.norm.ppf(0.95)
    assert metrics["tail_gap"] == metrics["cvar_gap_lower"]
    expected = {
        "mean_error": 1,
        "var_gap_upper": -1 - z,
        "var_gap_lower": z - 1,
        "cvar_gap_lower": stats.norm.pdf(z) / 0.05 - 1,
        "exceedance_gap_lower": stats.norm.cdf(1 - 2 * z) - 0.05,
        "cutoff_gap": stats.norm.sf(0.5) - stats.norm.sf(0.5, 1, 2),
    }
    assert {name: metrics[name].value for name in expected} == pytest.approx(expected, abs=1e-3)


def test_equal_distributions_are_negligible():
    assert {metric.status for metric in compare(*normals(n=8000), cutoff=0.0).values()} == {"negligible"}


def test_weighted_w1_agrees_with_scipy():
    approx, proposal = normals()
    draws = Draws(proposal, log_weights=0.5 * proposal)
    found = quantity_metrics(Sample.of(approx), Sample.of(proposal, draws), rng=0)["wasserstein1"]
    assert found.value == pytest.approx(stats.wasserstein_distance(approx, proposal, None, draws.weights))


def test_a_wild_draw_without_weight_changes_nothing():
    approx, reference = normals()
    reference[0] = 1e200
    draws = Draws(reference, log_weights=np.where(reference > 10, -2000.0, 0))
    metrics = quantity_metrics(Sample.of(approx), Sample.of(np.ones(4000), draws).with_values(reference), rng=0)
    assert metrics["wasserstein2"].status == "negligible"


@pytest.mark.parametrize(("offset", "factor"), [(1e9, 1e-2), (0, 1e-200), (0, 1e200)])
def test_units_do_not_matter(offset, factor):
    values = normals() * [[0.6], [1]]
    plain, moved = compare(*values), compare(*(offset + factor * values))
    assert {name: metric.status for name, metric in moved.items()} == {n: m.status for n, m in plain.items()}
    for name in ("wasserstein1", "wasserstein2", "tail_gap"):
        assert moved[name].high / factor == pytest.approx(plain[name].high, rel=1e-3)


def test_discrete_total_variation_is_taken_over_the_values():
    counts = np.arange(40)
    truth = np.abs(stats.poisson.pmf(counts, 3) - stats.poisson.pmf(counts, 4)).sum() / 2
    found = compare(evenly(stats.poisson(3)), evenly(stats.poisson(4), seed=1))["total_variation"]
    assert found.value == pytest.approx(truth, abs=1e-3)
    assert found.note is None


def test_constants():
    ones = np.ones(4000)
    assert {metric.status for metric in compare(ones, ones).values()} == {"negligible"}
    assert compare(ones, 3 * ones)["wasserstein2"].value == pytest.approx(2)
    point = compare(0 * ones, normals()[0])
    assert point["total_variation"].value == pytest.approx(1)
    assert "smooth" in point["total_variation"].note
    assert point["sd_ratio"].status == point["coverage"].status == "affected"


def test_a_tail_without_moments_gives_no_upper_limit():
    metrics = compare(normals()[0], evenly(stats.t(0.7), 4000))
    assert metrics["wasserstein1"].high == metrics["wasserstein2"].high == metrics["tail_gap"].high == np.inf
    assert metrics["var_gap_upper"].status == "affected"


def test_weight_on_one_draw_settles_nothing():
    approx, proposal = normals()
    reference = Sample.of(proposal, Draws(proposal, log_weights=3000 * proposal))
    assert {m.status for m in quantity_metrics(Sample.of(approx), reference, rng=0).values()} == {"undetermined"}


def test_bad_input_is_refused():
    approx, reference = normals()
    with pytest.raises(InputError, match="level"):
        compare(approx, reference, level=95)
    with pytest.raises(InputError, match="NaN or infinite"):
        compare(np.append(approx, np.nan), reference)


values = st.lists(st.floats(-1e6, 1e6) | st.sampled_from([0.0, 1.0]), min_size=2, max_size=300).map(np.array)


@given(values, values, st.floats(0.5, 0.999))
def test_intervals_hold_their_values_and_distances_are_ordered(approx, reference, level):
    metrics = compare(approx, reference, level=level, cutoff=0.5)
    for name, metric in metrics.items():
        assert metric.low <= metric.value <= metric.high, name
    w1, w2, shift = (abs(metrics[name].value) for name in ("wasserstein1", "wasserstein2", "mean_error"))
    assert shift <= w1 + 1e-6 <= w2 + 2e-6
    assert abs(metrics["tail_gap"].value) <= w1 / (1 - level) + 1e-5
