import itertools
import math
import time

import numpy as np
import pytest
from scipy import special, stats

import vbdecide as vb
from tests.references import traps
from vbdecide.core.compute_budget import ComputeBudget
from vbdecide.core.sample import Sample
from vbdecide.numerics.modes.search import find_modes
from vbdecide.references.reference import build_reference

AXES = np.eye(10)
MIXTURES = {
    "equal": ([0.5, 0.5], [np.full(10, 5), np.full(10, -5)], [1, 1]),
    "far from the origin": ([0.9, 0.1], [1000 + AXES[0], 1000 + 30 * AXES[4] + 20 * AXES[7]], [1, 1]),
    "narrow": ([0.9, 0.1], [0 * AXES[0], 12 * AXES[3]], [1, 0.2]),
    "wide and low": ([0.5, 0.5], [0 * AXES[0], 60 * (AXES[1] - AXES[2])], [0.1, 3]),
    "light": ([0.998, 0.002], [np.full(10, 2), np.linspace(-9, 9, 10)], [1, 1]),
    "symmetric": ([1 / 6] * 6, list(itertools.permutations([-6, 0, 6])), [1] * 6),
}


def importance(model, seed=0, size=1000):
    return vb.reference(model, "importance", effective_size=size, rng=seed)


@pytest.mark.parametrize(("weights", "means", "sds"), MIXTURES.values(), ids=MIXTURES)
def test_every_mode_is_found_and_weighed(weights, means, sds):
    model = traps.mixture(weights, means, sds).model
    reference = build_reference(model, rng=0, effective_size=4000, start=vb.fit(model, "laplace", rng=0))
    assert (reference.method, reference.diagnostics.failures) == ("importance", ())
    nearest = np.argmin(np.linalg.norm(reference.draws["x"][:, None] - np.array(means), axis=2), axis=1)
    assert np.bincount(nearest, reference.draws.weights) == pytest.approx(weights, rel=0.1)
    assert reference.log_evidence.value == pytest.approx(0, abs=0.03)


@pytest.mark.parametrize(("method", "seed"), [("importance", 0), ("auto", 0), ("auto", 1), ("auto", 2)])
def test_modes_at_kinks_are_weighed(method, seed):
    def density(p):
        return np.logaddexp(*(np.log(w) - np.abs(p["x"] - c).sum(axis=1) for w, c in ((0.7, 10), (0.3, -10))))

    reference = vb.reference(vb.Model(density, {"x": vb.real(3)}, vectorized=True), method, rng=seed)
    draws = reference.draws
    assert method == "importance" or not reference.diagnostics.failures
    assert draws.weights @ (draws["x"][:, 0] < 0) == pytest.approx(0.3, abs=0.04)


def test_endless_modes_are_a_failure():
    model = vb.Model(
        lambda p: np.sum(8 * np.cos(p["x"]) - 0.5 * (p["x"] / 15) ** 2, axis=1), {"x": vb.real(3)}, vectorized=True
    )
    assert "still finding more" in " ".join(vb.reference(model, effective_size=500, rng=0).diagnostics.failures)


HARD = {
    "mild funnel": traps.funnel(10, 0.5),
    "funnel": traps.funnel(10),
    "banana": traps.banana(5, 0.01),
    "heavy tails": traps.heavy_tail(10),
    "eight schools": traps.centred_eight_schools(),
    "spike and slab": traps.mixture([0.5, 0.5], np.zeros((2, 10)), [1, 10]),
}


@pytest.mark.parametrize("name", [name for name in HARD if name != "spike and slab"])
@pytest.mark.parametrize("seed", range(3))
def test_a_shape_that_the_proposal_lacks_is_a_failure(name, seed):
    assert not importance(HARD[name].model, seed, 500).diagnostics.curable


@pytest.mark.parametrize("name", HARD)
def test_the_ladder_reaches_it(name):
    reference = vb.reference(HARD[name].model, effective_size=1000, rng=0)
    assert reference.diagnostics.failures == ()
    assert np.abs(traps.quantile_errors(reference, HARD[name].gold(50_000))).max() < 3.5


def test_two_funnels_at_once_are_a_failure():
    assert importance(traps.side_by_side(traps.funnel(4, 1.5), traps.funnel(4, 1.5)).model).diagnostics.failures


def gammas():
    return vb.Model(lambda p: np.sum(7 * np.log(p["x"]) - p["x"], axis=1), {"x": vb.positive(3)}, vectorized=True)


def test_intervals_cover_a_skewed_posterior():
    references = [importance(gammas(), seed, 500) for seed in range(20)]
    means = [Sample.of(r.draws["x"][:, 0], r.draws).estimate(r.draws["x"][:, 0]) for r in references]
    assert sum(mean.low < 8 < mean.high for mean in means) >= 18
    assert sum(r.log_evidence.low < 3 * special.gammaln(8) < r.log_evidence.high for r in references) >= 18
    assert not any(r.diagnostics.failures for r in references)


def test_extending_keeps_the_old_reference_and_its_draws():
    first = importance(gammas())
    size = first.diagnostics.effective_size
    more = first.extend(5000, rng=1)
    assert 4800 < more.diagnostics.effective_size < 6500
    assert first.diagnostics.effective_size == size
    assert np.isin(first.draws["x"], more.draws["x"]).mean() > 0.99
    assert np.array_equal(more.draws["x"], first.extend(5000, rng=1).draws["x"])


@pytest.mark.parametrize("two_sided", [False, True])
def test_focus_resolves_a_rare_event(two_sided):
    cutoff = stats.norm.isf(0.0005 if two_sided else 0.001) * np.sqrt(10)

    def rare(draws):
        total = draws["x"].sum(axis=1)
        return (np.abs(total) if two_sided else total) > cutoff

    first = importance(traps.mixture([1.0], [np.zeros(10)]).model)
    draws = first.extend(4000, rng=1, focus=rare).draws
    event = rare(draws) * 1.0
    error = Sample.of(event, draws).standard_error(event)
    assert abs(draws.weights @ event - 0.001) < 3 * error
    assert error < np.sqrt(0.001 / draws.n_draws) / 2


def test_few_evaluations_are_spent_on_a_regular_posterior():
    rows = []

    def density(p):
        rows.append(len(p["x"]))
        return -0.5 * np.sum(p["x"] ** 2, axis=1)

    reference = importance(vb.Model(density, {"x": vb.real(25)}, grad=lambda p: {"x": -p["x"]}, vectorized=True))
    assert reference.diagnostics.effective_size >= 1000
    assert sum(rows) < 2400


def test_domain_errors_far_out_are_excused():
    def density(p):
        return sum(-4 * math.log(s) - 3 / s**2 for s in map(float, p["s"]))

    reference = importance(vb.Model(density, {"s": vb.positive(3)}))
    assert reference.log_evidence.value == pytest.approx(3 * np.log(special.gamma(1.5) / 2 / 3**1.5), abs=0.1)


@pytest.mark.parametrize("share", [0.0, 0.5])
def test_a_search_on_a_sample_of_many_rows_finds_the_same_modes(share):
    """Half of the rows on a second line give a robust regression a second mode."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=12_000)
    y = np.where(np.arange(len(x)) < share * len(x), -3, 3) * x + rng.normal(size=len(x))
    table = {"x": np.tile(x, 2), "y": np.concatenate([y, -y if share else y])}
    model = vb.models.glm("y ~ 0 + x", table, "student_t", priors={"nu": 1, "sigma": 1})
    slopes = [peak.gaussian.mean[0] for peak in find_modes(model, np.full((4, 1), 2.0), rng, ComputeBudget()).peaks]
    assert np.sign(sorted(slopes)).tolist() == ([-1, 1] if share else [1])


@pytest.mark.parametrize("seed", range(3))
def test_far_draws_of_no_weight_do_not_hide_a_light_tail(seed):
    fit = vb.fit(traps.mixture([1.0], [np.zeros(3)]).model, "laplace")
    report = vb.evaluate(fit, vb.Decision(vb.losses.Linex(0.5), of="x[0]"), rng=seed)
    assert (report.verdict, report.reference["method"]) == ("safe", "importance")


def test_recommend_stops_a_fit_when_its_time_is_spent():
    model = vb.Model(lambda p: time.sleep(0.01) or -0.5 * p["x"] @ p["x"], {"x": vb.real(5)})
    approximation, report, tried = vb.recommend(model, vb.Decision(vb.losses.Squared(), of="x[0]"), max_seconds=0)
    assert (approximation, report, [attempt.outcome for attempt in tried]) == (None, None, ["not tried"])
