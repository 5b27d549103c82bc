import numpy as np
import pytest
from scipy import stats

from vbdecide.core.sample import Sample
from vbdecide.metrics.univariate.tail_risk import tail_gaps

ZERO = Sample.of(np.zeros(4000))


def cvar(sample, level):
    """The gap to a constant zero is the sample's own CVaR."""
    return tail_gaps(ZERO, sample, level=level)["cvar_gap"]


def evenly(distribution, n, seed=0):
    return Sample.of(np.random.default_rng(seed).permutation(distribution.ppf((np.arange(n) + 0.5) / n)))


@pytest.mark.parametrize(("level", "normal", "student"), [(0.9, 1.75498, 1.68056), (0.995, 2.89195, 5.14562)])
def test_student_t_against_a_normal_of_equal_variance(level, normal, student):
    approx, reference = evenly(stats.norm(), 200_000), evenly(stats.t(3, scale=3**-0.5), 200_000, seed=1)
    assert cvar(approx, level).value == pytest.approx(normal, rel=1e-3)
    assert cvar(reference, level).value == pytest.approx(student, rel=5e-3)
    gap = tail_gaps(approx, reference, level=level)["cvar_gap"]
    assert gap.low < student - normal < gap.high
    assert np.sign(gap.low) == np.sign(gap.high)


def test_cvar_splits_an_atom_that_straddles_the_level():
    values = np.random.default_rng(0).permutation(np.repeat([0.0, 1.0, 5.0], [900, 80, 20]))
    assert cvar(Sample.of(values), 0.95).value == pytest.approx((0.03 * 1 + 0.02 * 5) / 0.05)


@pytest.mark.parametrize("level", [0.9999, 0.9995])
def test_a_tail_beyond_the_draws_is_not_negligible(level):
    sample = evenly(stats.uniform(), 4000)
    assert {gap.status for gap in tail_gaps(sample, sample, level=level).values()} == {"undetermined"}
    assert cvar(sample, level).high == np.inf


@pytest.mark.parametrize("distribution", [stats.norm(), stats.lognorm(1), stats.t(3)], ids=["normal", "lognormal", "t"])
def test_cvar_intervals_cover(distribution):
    rng = np.random.default_rng(0)
    truth = distribution.expect(lb=distribution.ppf(0.99), conditional=True)
    found = [cvar(Sample.of(values), 0.99) for values in distribution.rvs((300, 4000), random_state=rng)]
    assert np.mean([each.low <= truth <= each.high for each in found]) >= 0.93
    assert np.median([each.high - each.low for each in found]) < 0.7 * truth
