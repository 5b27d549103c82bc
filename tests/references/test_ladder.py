import json

import numpy as np
import pytest

import vbdecide as vb
from benchmarks import posteriors
from tests.references import traps
from vbdecide.core.draws import Source
from vbdecide.core.sample import Sample


def normal(dim=3, mean=0.0):
    return traps.mixture([1.0], [np.full(dim, mean)]).model


def test_eight_schools_is_exact():
    reference = vb.reference(vb.models.eight_schools(), rng=0)
    assert (reference.method, reference.draws.n_draws, reference.skipped) == ("exact", 32_768, ())
    assert reference.log_evidence.value == pytest.approx(-31.31135, abs=1e-3)
    assert reference.draws["tau"].mean() == pytest.approx(3.59771, abs=0.02)
    assert reference.extend(50_000, rng=1).draws.n_draws == 65_536


@pytest.mark.parametrize("name", posteriors.GOLD)
def test_gold_posteriors(shared, name):
    reference, gold = vb.reference(posteriors.load(name), rng=0), posteriors.gold(name)
    sample, truth = Sample.of(reference.draws.matrix(gold), reference.draws), gold.matrix()
    assert not reference.diagnostics.failures
    assert np.abs((sample.mean - truth.mean(axis=0)) / truth.std(axis=0)).max() < 0.1
    assert sample.sd == pytest.approx(truth.std(axis=0), rel=0.1)


@pytest.mark.parametrize("dim", [1, 3])
def test_one_seed_gives_one_result(dim):
    one, same, other = (vb.reference(normal(dim), rng=seed).draws["x"] for seed in (4, 4, 5))
    assert np.array_equal(one, same)
    assert not np.array_equal(one[:9], other[:9])


@pytest.mark.parametrize("method", ["auto", "importance", "mcmc", "nuts"])
def test_no_time_gives_a_failure(method):
    reference = vb.reference(normal(), method, max_seconds=0, rng=0)
    assert "max_seconds" in reference.diagnostics.failures[0]
    assert reference.extend(1000, max_seconds=0, rng=0).diagnostics.failures


def test_a_reference_cut_short_can_be_completed():
    assert not vb.reference(normal(), max_seconds=0, rng=0).extend(1000, rng=0).diagnostics.failures


@pytest.mark.parametrize(
    ("options", "message"),
    [({"method": "nutz"}, "Did you mean 'nuts'"), ({"max_seconds": -1}, "negative"), ({"effective_size": 0}, "above")],
)
def test_bad_options(options, message):
    with pytest.raises(vb.InputError, match=message):
        vb.reference(normal(), **options)


@pytest.mark.parametrize("dim", [1, 10])
@pytest.mark.parametrize("weight", [0.5, 0.9])
def test_a_fit_on_one_mode_is_affected(dim, weight):
    fit = vb.fit(traps.two_modes(dim, weight).model, "laplace", rng=0)
    assert vb.evaluate(fit, vb.Decision(vb.losses.Quantile(0.05), of="x[0]"), rng=0).verdict == "affected"


def test_a_reserve_at_one_in_a_thousand_is_settled_by_importance_sampling():
    report = vb.evaluate(vb.fit(normal(5), rng=0), vb.Decision(vb.losses.Quantile(0.999), of="x[0] + x[1]"), rng=0)
    assert (report.verdict, report.reference["method"]) == ("safe", "importance")


def test_a_light_distant_mode_is_not_taken_for_a_heavy_tail():
    model = traps.mixture([0.987, 0.013], [[0, 0, 0], [60, 0, 0]]).model
    report = vb.evaluate(vb.fit(model, "laplace", rng=0), vb.Decision(vb.losses.Quantile(0.9), of="x[0]"), rng=0)
    assert report.verdict == "safe"


@pytest.mark.parametrize("dim", [1, 3])
def test_a_saved_reference_loads_and_extends(tmp_path, dim):
    saved, path = vb.reference(normal(dim), effective_size=500, rng=0), tmp_path / "any name.ref"
    saved.save(path)
    loaded = vb.Reference.load(path)
    for field in ("method", "diagnostics", "log_evidence", "skipped"):
        assert getattr(loaded, field) == getattr(saved, field)
    assert np.array_equal(loaded.draws["x"], saved.draws["x"])
    assert np.array_equal(loaded.draws.weights, saved.draws.weights)
    with pytest.raises(vb.InputError, match="no model"):
        loaded.extend(2000)
    assert vb.Reference.load(path, normal(dim)).extend(2000, rng=0).diagnostics.effective_size > 1900
    with pytest.raises(vb.InputError, match="another model"):
        vb.Reference.load(path, normal(dim, 0.1))


def test_structure_survives_saving(tmp_path):
    values = np.random.default_rng(0).normal(size=(50, 2))
    source = Source("run.csv", "nuts", set_aside=("Warm-up.",), diverging=values[:, 0] > 2)
    draws = vb.Draws({"a/b": values}, chains=[20, 30], coords={"a/b": ["p", 7]}, index_base=1, source=source)
    vb.Reference.from_draws(draws).save(tmp_path / "r.npz")
    loaded = vb.Reference.load(tmp_path / "r.npz").draws
    assert (loaded.chain_lengths, loaded.coords, loaded.index_base) == ((20, 30), draws.coords, 1)
    assert loaded.source.set_aside == ("Warm-up.",)
    assert np.array_equal(loaded.source.diverging, source.diverging)


def test_bad_files_are_named(tmp_path):
    (tmp_path / "text").write_text("x\n1\n")
    np.savez(tmp_path / "object.npz", header=np.array([{}], dtype=object))
    np.savez(tmp_path / "later.npz", header=json.dumps({"format": "vbdecide reference", "version": 99}))
    messages = {"missing": "Cannot read", "text": "not a whole", "object.npz": "not a whole", "later.npz": "version 99"}
    for name, message in messages.items():
        with pytest.raises(vb.InputError, match=message):
            vb.Reference.load(tmp_path / name)
