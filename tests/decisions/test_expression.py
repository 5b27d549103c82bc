import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import vbdecide as vb
from vbdecide.decisions.specification import parse_decision, read_decisions

rng = np.random.default_rng(0)
A, V, M = rng.normal(size=3), rng.normal(size=(3, 3)), rng.normal(size=(3, 2, 3))
VARIABLES = {"a": A, "v": V, "m": M, "lambda": A, "log.sd": A, "x:y": A, "w[2]": A, "year": V}
COORDS = {"v": ["p", "q", "r s"], "year": [1990, 1991, 1992]}


def value(text, base=0):
    return vb.Decision("squared", text).quantity(vb.Draws(VARIABLES, coords=COORDS, index_base=base))


@pytest.mark.parametrize(
    ("text", "base", "expected"),
    [
        ("100 * expit(a + 2e-1 * v[1])", 0, 100 * expit(A + 0.2 * V[:, 1])),
        ("v[1] - m[2, 3]", 1, V[:, 0] - M[:, 1, 2]),
        ("-a^2 + 1", 0, 1 - A**2),
        ("v[q] + v['r s']", 1, V[:, 1] + V[:, 2]),
        ("year[1991]", 0, V[:, 1]),
        ("sum(v[1:2])", 1, V[:, :2].sum(axis=1)),
        ("v[1:3] * a", 0, V[:, 1:] * A[:, None]),
        ("v[-1]", 0, V[:, 2]),
        ("max(v) - min(a, 0)", 0, V.max(axis=1) - np.minimum(A, 0)),
        ("m @ [1, 2, a]", 0, M[:, :, 0] + 2 * M[:, :, 1] + M[:, :, 2] * A[:, None]),
        ("(a > 0) - (a < 0)", 0, np.sign(A)),
        ("lambda + log.sd + `x:y` + w[2]", 0, 4 * A),
    ],
)
def test_expressions(text, base, expected):
    np.testing.assert_allclose(value(text, base), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("__import__('os').system('true')", "not allowed"),
        ("open('f')", "Unknown function"),
        ("(a).real", "not valid|not allowed"),
        ("[x for x in v]", "not valid"),
        ("a if a else a", "not valid"),
        ("f'{a}'", "not valid"),
        ("a # b", "not valid"),
        ("v[a + 1]", "Unknown label"),
        ("9**9**9**9 + a", "infinite"),
        ("log(a - 9)", "NaN"),
        ("1 + 1", "depend on the draws"),
        ("v[3]", "out of range"),
        ("v[z]", "Unknown label"),
        ("year[0]", "Unknown label"),
        ("lamda", "Did you mean 'lambda'"),
        ("v + m[:, 0]", "do not fit"),
        ("a+" * 6000 + "a", "characters"),
        ("-" * 900 + "a", "nested"),
        ("(" * 900 + "a" + ")" * 900, "not valid"),
    ],
    ids=lambda text: text[:20],
)
def test_anything_else_is_refused(text, message):
    with pytest.raises(vb.InputError, match=message):
        value(text)


@given(st.lists(st.sampled_from([*"av0129.+-*/^@[](),:'`< ", "sum", "max", "v0_"]), max_size=12).map("".join))
def test_any_text_gives_a_value_or_a_one_line_error(text):
    try:
        assert len(value(text)) == 3
    except vb.InputError as error:
        assert "\n" not in str(error)


def test_a_decision_survives_pickling():
    assert pickle.loads(pickle.dumps(vb.Decision("squared", "2 * a"))).quantity(vb.Draws({"a": A})) == pytest.approx(
        2 * A
    )


def test_decisions_from_text():
    fields = {"loss": "cost-matrix: costs=[[0,1],[5,0]], cutoffs=[.5]", "of": "a", "risk": "cvar:level=.9"}
    decision = parse_decision(fields)
    assert (decision.loss.costs, decision.loss.cutoffs, decision.risk.level) == ([[0, 1], [5, 0]], [0.5], 0.9)
    assert parse_decision({"loss": "squared", "actions": "integers:low=0,high=9"}).actions == vb.actions.Integers(0, 9)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[[decision]]\nloss = 'squared'\nof_ = 'a'", "decision 1: Unknown key.*Did you mean 'of'"),
        ("[[decision]]\nloss = 'quantile:level=exit()'", "not a number"),
        ("[[decision]]\nloss = 3", "must be text"),
        ("loss = 'squared'", "only"),
        ("[[decision", "not valid TOML"),
        ("a = " + "[" * 5000, "not valid TOML"),
        ("#" * 2_000_000, "over 1,000,000 bytes"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_toml_is_named(tmp_path, text, message):
    (tmp_path / "d.toml").write_text(text)
    with pytest.raises(vb.InputError, match=message):
        read_decisions(tmp_path / "d.toml")


@pytest.mark.parametrize("label", ["New York", "18-24", "St. Louis", "São Paulo"])
def test_a_label_is_written_as_a_report_prints_it(label):
    draws = vb.Draws({"life": [[1, 2], [3, 4]]}, coords={"life": ["Leeds", label]})
    assert vb.Decision("squared", f"2 * life[{label}]").quantity(draws).tolist() == [4, 8]
