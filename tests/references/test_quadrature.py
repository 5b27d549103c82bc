import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import vbdecide as vb
from tests.references import traps

SHAPES = {
    "two modes": traps.two_modes(1, 0.9),
    "a far, narrow mode": traps.mixture([0.9, 0.1], [0, 500], [1, 0.3]),
    "three modes": traps.mixture([0.5, 0.3, 0.2], [[0, 0], [12, 3], [-40, 25]], [1, 0.5, 2]),
    "Cauchy": traps.heavy_tail(2, 1),
    "funnel": traps.funnel(2),
    "banana": traps.banana(2),
    "thin banana": traps.banana(2, 3, 3),
}


@pytest.mark.parametrize("trap", SHAPES.values(), ids=SHAPES)
def test_hard_shapes_are_integrated(trap):
    reference = vb.reference(trap.model, rng=0)
    assert (reference.method, reference.draws.n_draws) == ("exact", 32_768)
    assert reference.draws.source.independent
    assert reference.log_evidence.value == pytest.approx(0, abs=1e-3)
    assert np.abs(traps.quantile_errors(reference, trap.gold(), (0.001, 0.05, 0.45, 0.95, 0.999))).max() < 3


@settings(max_examples=10)
@given(st.floats(0.3, 500), st.floats(0.3, 500))
def test_a_beta_posterior_in_closed_form(a, b):
    def density(p):
        return (a - 1) * np.log(p["p"]) + (b - 1) * np.log1p(-p["p"])

    reference = vb.reference(vb.Model(density, {"p": vb.interval(0, 1)}, vectorized=True), "exact", rng=0)
    assert reference.log_evidence.value == pytest.approx(special.betaln(a, b), abs=1e-3)
    assert stats.kstest(reference.draws["p"], stats.beta(a, b).cdf).statistic < 2e-3


@pytest.mark.parametrize(
    ("density", "truth"),
    [
        (lambda x: -abs(x - 3), stats.laplace(3)),
        (lambda x: -x if x > 0 else -np.inf, stats.expon()),
        (lambda x: 0.0 if -1 < x < 2 else -np.inf, stats.uniform(-1, 3)),
        (lambda x: -0.5 * ((x - 1e6) / 1e-2) ** 2, stats.norm(1e6, 1e-2)),
    ],
)
def test_kinks_edges_and_far_scales(density, truth):
    reference = vb.reference(vb.Model(lambda p: density(p["x"]), {"x": vb.real()}), "exact", rng=0)
    assert stats.kstest(reference.draws["x"], truth.cdf).statistic < 2e-3


def test_what_cannot_be_integrated_is_refused():
    improper = vb.Model(lambda p: -0.25 * np.log1p(p["x"] ** 2), {"x": vb.real()}, vectorized=True)
    with pytest.raises(vb.InputError, match="improper"):
        vb.reference(improper, "exact", rng=0)
    with pytest.raises(vb.InputError, match="3 parameters are too many"):
        vb.reference(traps.banana(3).model, "exact")


def test_an_exception_beside_real_mass_is_not_taken_for_an_edge():
    def density(p):
        if p["x"] > 3.5:
            raise ValueError("mine")
        return -0.5 * p["x"] ** 2

    with pytest.raises(ValueError, match="mine"):
        vb.reference(vb.Model(density, {"x": vb.real()}), rng=0)
