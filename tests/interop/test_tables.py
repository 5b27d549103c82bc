import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import vbdecide as vb
from vbdecide.interop import as_draws, write_csv

FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(12, 3)) * [1, 1e4, 1e-6], columns=["mu", "b[1]", "b[2]"])
CLEAN = FRAME.to_csv(index=False)
GERMAN = FRAME.to_csv(index=False, sep=";", decimal=",")
ROWS = CLEAN.splitlines()
FORMS = {
    "semicolons and decimal commas": GERMAN,
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "tabs and decimal commas": FRAME.to_csv(index=False, sep="\t", decimal=","),
    "spaces and decimal commas": FRAME.to_csv(index=False, sep=" ", decimal=","),
    "byte-order mark": "\ufeff" + CLEAN,
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "empty rows": CLEAN.replace("\n", "\n\n,,\n"),
    "empty columns": "".join(f",{row},,\n" for row in ROWS),
    "title": "Posterior draws, run 3\n" + CLEAN,
    "padded title": "Ziehungen;;\n2024;;\n;;\n" + GERMAN,
    "sep line": "sep=;\n" + GERMAN,
    "pandas index": FRAME.to_csv(),
    "R write.csv": FRAME.set_axis(range(1, 13)).to_csv(quoting=2),
    "R write.table": FRAME.set_axis(range(1, 13)).to_csv(sep=" ", index_label=False),
    "R make.names": CLEAN.replace("[", ".").replace("]", "."),
    "Stan names": CLEAN.replace("[", ".").replace("]", ""),
    "NumPy savetxt": "# " + CLEAN.replace(",", " "),
    "padding": CLEAN.replace(",", " , "),
    "true minus": CLEAN.replace("-", "\u2212"),
    "thousands": FRAME.assign(**{"b[1]": FRAME["b[1]"].map("{:,}".format)}).to_csv(index=False),
    "total row": FRAME.to_csv() + "Total,1,2,3\n",
    "unlabelled totals": pd.concat([FRAME, FRAME.sum().to_frame("").T]).to_csv(),
    "full-width digits": CLEAN.replace("1.", "\uff11\uff0e"),
    "gzip": gzip.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("form", FORMS)
def test_saved_forms_give_the_clean_result(read_text, form):
    draws = read_text(FORMS[form])
    assert (list(draws), draws.index_base) == (["mu", "b"], 1)
    np.testing.assert_array_equal(draws.matrix(), FRAME)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=60)
@given(
    shape=st.lists(st.integers(1, 3), max_size=2).map(tuple),
    base=st.integers(0, 1),
    sep=st.sampled_from(",;\t"),
    decimal=st.sampled_from(".,"),
    index=st.booleans(),
    title=st.sampled_from(["", "Draws\n", "My draws, final; version 2\n\n"]),
    seed=st.integers(0, 99),
)
def test_any_table_comes_back_as_written(read_text, shape, base, sep, decimal, index, title, seed):
    rng = np.random.default_rng(seed)
    original = vb.Draws({"x": rng.normal(size=(6, *shape))}, index_base=base)
    frame = original.to_frame().drop(columns=".chain").sample(frac=1, axis=1, random_state=seed)
    draws = read_text(title + frame.to_csv(sep=sep, decimal=decimal, index=index))
    np.testing.assert_array_equal(draws["x"], original["x"])
    assert draws.index_base == base or not shape


def test_one_column_of_decimal_commas_is_not_two_columns(read_text):
    assert read_text("mu\n1,5\n0,25\n2,75\n")["mu"].tolist() == [1.5, 0.25, 2.75]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("a,b\n", "no rows of numbers"),
        ("0.5,1.5\n2.5,3.5\n", "no header"),
        ("a,b\n1,2\n", "single point"),
        ("a,b\n1,2\n3,4\n5", r"line 4: the row has 1 cell"),
        ("a,b\n1,2\n3,4\n5,6,7\n1,1\n", r"line 4: the row has 3 cell"),
        ("a,b\n1,5,2,5\n3,5,4,5\n", "decimal commas"),
        ("a,a\n1,2\n3,4\n", "'a' appears twice"),
        ("a,b\n1,2\n3,4\na,b\n5,6\n", "line 4: the header is repeated"),
        ("a\tb\n1,234\t2\n5,678\t3\n", r"line 2: '1,234' may have a decimal mark or a thousands"),
        ("a;b\n1.234;2\n5.678;3\n", r"line 2: '1.234' may have"),
        (",mean,sd,r_hat\nmu,1.5,2.5,1.0\ntau,3.5,4.5,1.0\n", "summary"),
        (".variable,.value\nmu,0.5\ntau,0.7\n", "long form"),
        ("chain,a\n1,0.5\n,0.7\n", "'chain' cannot be used"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (gzip.compress(CLEAN.encode())[:-30], "Cannot read"),
    ],
)
def test_bad_tables_name_the_cause_in_one_line(read_text, text, message):
    with pytest.raises(vb.InputError, match=message) as caught:
        read_text(text)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("cell", "reason"), [("NA", "missing"), ("", "missing"), ("#DIV/0!", "line 3"), ('"1,5"', "line 3")]
)
def test_a_bad_cell_sets_aside_only_its_variable(read_text, cell, reason):
    draws = read_text(f"a,b\n0.5,1.5\n{cell},2.5\n0.7,3.5\n")
    assert draws["b"].tolist() == [1.5, 2.5, 3.5]
    with pytest.raises(vb.InputError, match=reason):
        draws["a"]


@pytest.mark.parametrize(
    "names", [(".chain", ".iteration"), ("chain", "draw"), ("chain__", "iter__"), ("Chain", "Iteration")]
)
@pytest.mark.parametrize("labels", [(1, 2), ("chain:1", "chain:2")])
def test_rows_are_put_in_chains(read_text, names, labels):
    one, two = labels
    rows = [(one, 2, 0.2, -2), (two, 1, 0.4, -4), (one, 1, 0.1, -1), (two, 2, 0.5, -5), (one, 3, 0.3, -3)]
    frame = pd.DataFrame(rows, columns=[*names, "x", ".log_weight"])
    for draws in read_text(frame.to_csv()), as_draws(frame), as_draws(frame.set_index(list(names))):
        assert (list(draws), draws.chain_lengths) == (["x"], (3, 2))
        assert draws["x"].tolist() == [0.1, 0.2, 0.3, 0.4, 0.5]
        assert draws.log_weights.tolist() == [-1, -2, -3, -4, -5]


def test_a_draw_column_that_does_not_count_is_a_variable(read_text):
    assert read_text("win,draw\n0.5,0.3\n0.6,0.1\n")["draw"].tolist() == [0.3, 0.1]


def test_some_elements_of_a_vector_keep_their_numbers(read_text):
    text = "b[2],b[5]\n0.2,0.5\n0.3,0.6\n"
    assert vb.Decision("squared", of="b[2]").quantity(read_text(text)).tolist() == [0.2, 0.3]
    assert vb.Decision("squared", of="b[4]").quantity(read_text(text, index_base=0)).tolist() == [0.5, 0.6]


def test_labels_and_unquoted_matrix_names(read_text):
    draws = read_text("r[B,1],r[A,1],r[B,2],r[A,2]\n1,2,3,4\n5,6,7,8\n")
    assert draws.coords["r"] == (("B", "A"), None)
    assert draws["r"][0].tolist() == [[1, 3], [2, 4]]


def test_unnamed_columns_of_pandas_are_theta(read_text):
    frame = pd.DataFrame(FRAME.to_numpy())
    for draws in read_text(frame.to_csv()), read_text(frame.to_csv(index=False)), as_draws(frame):
        np.testing.assert_array_equal(draws["theta"], frame)
        assert draws.index_base == 0


def test_written_names_stay_text_and_are_read_back(tmp_path):
    path, names = tmp_path / "out.csv", ["=1+1", "@SUM(A1)", "<script>"]
    write_csv(vb.Draws({name: [-1.5, 2.0] for name in names}), path)
    assert path.read_text().splitlines()[:2] == [".chain,'=1+1,'@SUM(A1),<script>", "1,-1.5,-1.5,-1.5"]
    assert list(vb.read(path)) == names
    write_csv(pd.DataFrame({"unit": ["+cmd", "-2"], "x": [" =2", None]}, index=["=A1", "b"]), path)
    assert path.read_text().splitlines()[1:] == ["'=A1,'+cmd,' =2", "b,-2,"]
    with pytest.raises(vb.InputError, match="Cannot write"):
        write_csv(FRAME, tmp_path / "no" / "out.csv")


@pytest.mark.parametrize("units", ["-,-", "kg,kg", "(m),(s)", "%,kg"])
def test_a_line_of_units_is_not_the_header(read_text, units):
    draws = read_text(f"My fit\na,b\n{units}\n1.5,2\n2.5,4\n3.5,1\n")
    assert (draws["a"].tolist(), draws["b"].tolist()) == ([1.5, 2.5, 3.5], [2, 4, 1])
    assert any("units" in sentence for sentence in draws.source.set_aside)


def test_a_header_under_a_title_is_not_taken_for_units(read_text):
    assert list(read_text("Draws, run 3\n(Intercept),x\n1.5,2\n2.5,4\n3.5,1\n")) == ["(Intercept)", "x"]


def test_labels_that_are_also_statistics_lose_no_draws(read_text):
    labels = np.random.default_rng(0).choice(["min", "max", "low", "total"], 399).tolist()
    rows = [f"{label},{i}.5" for i, label in enumerate([*labels, "total"])]
    assert read_text("\n".join(["scenario,x", *rows])).n_draws == 400


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize(("label", "below"), [("Mean", 0), ("Total", 2), ("Checked by us", 0), ("Subtotal", 5)])
def test_a_row_that_is_not_a_draw_is_named(read_text, index, label, below):
    lines = FRAME.to_csv(index=index).splitlines()
    lines.insert(len(lines) - below, label + ",1" * (2 + index))
    with pytest.raises(vb.InputError, match=f"line {14 - below}: the row that begins '{label}' is not a draw"):
        read_text("\n".join(lines))
