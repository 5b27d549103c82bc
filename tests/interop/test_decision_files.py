"""TOML files of decisions, as people type and paste them."""

import pytest

import vbdecide as vb
from vbdecide.decisions.specification import read_decisions


@pytest.fixture
def read(tmp_path):
    def read(lines):
        (path := tmp_path / "decisions.toml").write_text(f'[[decision]]\nloss = "squared"\n{lines}\n', "utf-8")
        return read_decisions(path)[0]

    return read


def test_a_dash_is_a_minus_except_in_a_name(read):
    decision = read('of = "`a\u2013b` \u2013 c \u2212 1"\ntolerance = "0.5"')
    draws = {"a\u2013b": [5.0, 7.0], "c": [1.0, 1.0]}
    assert (vb.evaluate(draws, decision, draws, rng=0).action, decision.tolerance) == (4, 0.5)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ('of =\u00a0"a"', r"line 3.*\\xa0"),
        ("of = \u201ca\u201d", r"line 3.*\\u201c"),
        ('tolerance = "5%"', "loss's units"),
        ("actions = " + "[" * 200_000, "nested too deep"),
    ],
    ids=["no-break space", "curly quotes", "percent", "nesting"],
)
def test_refusals_name_the_cause(read, lines, message):
    with pytest.raises(vb.InputError, match=message):
        read(lines)
