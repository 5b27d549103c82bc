import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vbdecide as vb
from tests.samples import chain
from vbdecide.core.align import align
from vbdecide.core.draws import Source
from vbdecide.core.pareto import smooth_log_weights
from vbdecide.core.runtime import replacing
from vbdecide.core.sample import Sample
from vbdecide.core.weighted import weighted_quantile
from vbdecide.evaluation.studies.fingerprint import fingerprint

X = np.random.default_rng(0).normal(size=4000)


@pytest.mark.parametrize("given_as", [{"theta": X}, X, pd.DataFrame({"theta": X}), pd.Series(X), X.tolist()])
def test_plain_containers_are_one_chain_in_order(given_as):
    draws = vb.Draws(given_as)
    assert draws.chains == 1
    np.testing.assert_array_equal(draws["theta"], X)


@pytest.mark.parametrize(
    ("variables", "options", "message"),
    [
        ({"x": [1.0, np.nan]}, {}, "NaN"),
        ({"x": 1.0}, {}, "single point"),
        ({"x": X, "y": X[:9]}, {}, "differ in their number"),
        ({"x": ["a", "b"]}, {}, "not an array of numbers"),
        ({"x": X}, {"chains": 3}, "do not split"),
        ({"x": X}, {"log_weights": X[:5]}, "one for each"),
        ({"x": X.reshape(-1, 2)}, {"coords": {"x": ["a", "a"]}}, "distinct label"),
    ],
)
def test_bad_draws_are_refused(variables, options, message):
    with pytest.raises(vb.InputError, match=message):
        vb.Draws(variables, **options)


@pytest.mark.parametrize(
    ("values", "log_weights", "size"),
    [
        (X, None, 4000),
        (X.round(1), None, 4000),
        (np.repeat(X[:1000], 4), None, 1000),
        (np.tile(X[:500], 8), None, 500),
        (chain(1, 0.8), None, 4000 / 9),
        (X, 0.7 * X[::-1], 4000 / np.exp(0.49)),
    ],
)
def test_effective_size_counts_copies_autocorrelation_and_weights(values, log_weights, size):
    sample = Sample.of(values, vb.Draws({"x": values}, log_weights=log_weights))
    assert sample.effective_size == pytest.approx(size, rel=0.25)
    assert sample.standard_error(values) == pytest.approx(size**-0.5, rel=0.3)


@given(st.integers(0, 999), st.floats(0.01, 0.99), st.booleans())
def test_weighted_quantile_agrees_with_numpy(seed, level, equal):
    rng = np.random.default_rng(seed)
    values, weights = rng.normal(size=57), np.full(57, 1 / 57) if equal else rng.dirichlet(np.ones(57))
    assert weighted_quantile(values, weights, level) == np.quantile(
        values, level, weights=None if equal else weights, method="inverted_cdf"
    )


def test_pareto_shape_has_the_right_sign_and_survives_extremes():
    pareto = -0.8 * np.log(np.random.default_rng(1).random(40_000))
    assert smooth_log_weights(pareto)[1] == pytest.approx(0.8, abs=0.15)
    assert smooth_log_weights(np.full(1000, 3.0))[1] == -np.inf
    assert smooth_log_weights(5000 * X)[1] == np.inf


def test_labels_line_up():
    values = X.reshape(-1, 2)
    one = vb.Draws({"x": values}, coords={"x": ["a", "b"]})
    np.testing.assert_array_equal(
        align(vb.Draws({"x": values[:, ::-1]}, coords={"x": ["b", "a"]}), one)[0]["x"], values
    )
    with pytest.raises(vb.InputError, match="label 'b' in only one"):
        align(vb.Draws({"x": values}, coords={"x": ["a", "c"]}), one, ["x"])


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "out.txt").write_text("old")
    with pytest.raises(ZeroDivisionError), replacing(path) as temporary:
        temporary.write_text("half")
        raise ZeroDivisionError
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_fingerprint_follows_code_globals_and_closures():
    def defined(source):
        namespace = {"__name__": "mine"}
        exec(source, namespace)
        return fingerprint(namespace["f"])

    source = "c = 1\ndef g(x): return x + c\ndef f(x): return 2 * g(x)"
    edits = [source.replace(*edit) for edit in (("c = 1", "c = 2"), ("x + c", "x - c"), ("2 *", "3 *"))]
    assert defined(source) == defined("\n\n" + source)
    assert len({defined(text) for text in (source, *edits)}) == 4
    assert len({fingerprint((lambda data: lambda: data)(X + shift)) for shift in (0, 0, 1e-9)}) == 2


@pytest.mark.parametrize("sd", [0.2, 1, 30])
@pytest.mark.parametrize("seed", range(4))
def test_rounding_does_not_hide_copies(sd, seed):
    rng = np.random.default_rng(seed)
    values = rng.choice(rng.normal(0, sd, 60), 4000).round(1)
    assert Sample.of(values, vb.Draws(values)).effective_size < 60


@pytest.mark.parametrize("mean", [0.1, 3, 40, 2000])
def test_counts_that_tie_by_chance_are_not_copies_unless_resampled(mean):
    counts = np.random.default_rng(0).poisson(mean, 4000) * (X > 0)
    assert vb.Draws(counts).first_occurrence is None
    assert vb.Draws(counts, source=Source(resampled=True)).first_occurrence is not None
