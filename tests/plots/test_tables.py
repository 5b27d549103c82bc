import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from scipy import stats

import vbdecide as vb
from tests.plots.kinds import budget, comparison
from tests.plots.looks import flaws
from vbdecide.plots import regret_against_cost, regret_by_method, study_table

TEXTS = ["<script>alert(1)</script>", "$x_1", "a_b & 5%", "=1+1", "|", r"\input{x} ~^#", "[a](b) *c* `d`", r"a\|b", "β"]


def study(regrets):
    """A study's table from each method's regrets by seed, with an EVPI of 100."""
    rows = [
        {"approximator": name, "seed": seed, "regret": regret, "trusted": not np.isnan(regret)}
        for name, found in regrets.items()
        for seed, regret in enumerate(found)
    ]
    frame = pd.DataFrame(rows).assign(dataset="$d_1", decision="limit", evpi=100.0, feasible=True, seconds=0.1)
    regret = frame.regret
    return frame.assign(regret_low=regret, regret_high=regret, share_of_evpi=regret / 100, density_calls=frame.seed)


STUDY = study({"best": [1, 2, 3], "near": [3, 3, 3], "far": [40, 41, 42], TEXTS[2]: [0, 0, np.nan]})


def body(result):
    return [row.removesuffix(r" \\") for row in vb.plots.to_latex(result).splitlines()[4:-2]]


def test_names_stay_text_in_markdown():
    parser = pytest.importorskip("markdown_it").MarkdownIt("commonmark").enable("table")
    tokens = parser.parse(vb.plots.to_markdown(pd.DataFrame({"a|b": [*TEXTS, "two\nlines"]})))
    cells = [[(part.type, part.content) for part in token.children] for token in tokens if token.children]
    assert cells == [[("text", text)] for text in ("a|b", *TEXTS, "two lines")]


def test_names_stay_text_in_latex():
    assert body(pd.DataFrame({"a": TEXTS[:6]})) == [
        r"\textless{}script\textgreater{}alert(1)\textless{}/script\textgreater{}",
        r"\$x\_1",
        r"a\_b \& 5\%",
        "=1+1",
        r"\textbar{}",
        r"\textbackslash{}input\{x\} \textasciitilde{}\textasciicircum{}\#",
    ]


def test_numbers_line_up_on_the_decimal_point():
    assert body(pd.DataFrame({"x": [12.5, 0.125, -3, np.inf]})) == [
        r"$12.5\phantom{00}$",
        "$0.125$",
        r"$-3\phantom{.000}$",
        r"$\infty\phantom{.000}$",
    ]
    assert body(pd.DataFrame({"x": [">= 5e-05 to inf", "2 [-1e+03, 3]"]})) == [
        r"$\geq 5\times10^{-5}$ & to $\infty$",
        r"$2\phantom{{}\times10^{-5}}$ & $[-1\times10^{3}, 3]$",
    ]


def test_a_frame_keeps_its_named_index_and_leaves_missing_cells_empty():
    frame = pd.DataFrame({"regret": [0.12345, np.nan]}, index=pd.Index(["a", "b"], name="fit"))
    assert vb.plots.to_markdown(frame) == "| fit | regret |\n| --- | --- |\n| a | 0.123 |\n| b |  |\n"
    with pytest.raises(vb.InputError, match="not list"):
        vb.plots.to_latex([1])


def test_a_comparison_has_each_decisions_least_regret_in_bold():
    found = comparison()
    least = [min((found[a, d].regret for a in found.approximations), key=lambda e: e.value) for d in found.decisions]
    bold = vb.plots.to_markdown(found).replace(r"\*", "").replace("\\", "").split("**")[1::2]
    assert bold == list(map(str, least))


def test_a_study_shows_students_interval_and_never_ranks_a_failed_method():
    low, high = stats.ttest_1samp([40, 41, 42], 0).confidence_interval()
    table = study_table(STUDY)
    assert table.rows[1][2:] == ["2.0 [0.0, 4.5]", "3.0", f"41.0 [{low:.1f}, {high:.1f}]", "1 of 3 failed"]
    assert table.best == {(1, 2), (1, 3)}
    assert study_table(STUDY, "regret", best="highest").best == {(1, 4)}
    assert vb.plots.to_latex(STUDY).count(r"\mathbf") == 2


def test_several_decisions_count_at_their_worst():
    frame = pd.concat([study({"a": [1], "b": [5]}), study({"a": [9], "b": [0]}).assign(decision="other")])
    assert study_table(frame, by="dataset").rows[1] == ["$d_1", "9.0", "5.0"]


@pytest.mark.parametrize("frame", [STUDY, study({"lost": [np.nan]})])
def test_a_studys_figures_are_legible_and_count_failures(frame):
    for figure in (
        regret_by_method(frame),
        regret_against_cost(frame),
        regret_against_cost(frame, cost="density_calls"),
    ):
        assert flaws(figure) == []
        assert any("1 " in text.get_text() and "failed" in text.get_text() for text in figure.findobj(Text))


def test_the_large_points_are_means_and_medians():
    assert regret_by_method(STUDY).axes[0].collections[2].get_offsets()[:, 0].tolist() == pytest.approx([2, 3, 41, 0])
    medians = regret_against_cost(study({"a": [1, 2, 9], "b": [0, 4, np.nan]})).axes[0].collections[1].get_offsets()
    assert medians[:, 1].tolist() == pytest.approx([2, 4])


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_every_kind_of_table_compiles(tmp_path):
    results = [STUDY, comparison(), comparison()["mean-field", "0.95"], budget(), pd.DataFrame({"a & b": TEXTS})]
    tables = "\n".join(map(vb.plots.to_latex, results))
    source = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{tables}\end{{document}}"
    (tmp_path / "tables.tex").write_text(source)
    subprocess.run(["pdflatex", "-halt-on-error", "tables.tex"], cwd=tmp_path, check=True, capture_output=True)
    assert (tmp_path / "tables.pdf").stat().st_size
