import ast
import re
from importlib import import_module
from pathlib import Path

import pytest

import vbdecide as vb
from case_studies import STUDIES
from case_studies.__main__ import main, write_overview, write_study
from tests.plots.looks import flaws

ROOT = Path(__file__).resolve().parents[1]
# What theory, or a wide margin, says that each quick run must find.
EXPECTED = {
    "biopsy": r"mean-field is the farthest fit, but Laplace costs more",
    "clinic": r"For 3 people .*\(safe\).*For 3,000 people .*\(affected\)",
    "nile": r"shortfall: safe with mean-field.*99% VaR: safe with no fit",
    "schools": r"2 of 2 fits are safe.*non-centred mean-field: the quantile is affected at 0.95",
    "longley": r"For the contrast, .*\(affected\).*After linear response, .*\(safe\)",
    "two_modes": r"Reverse KL passes .*total variation is 0\.50.*forward KL: safe for best estimate\.",
    "digits": r"on training images and .*collapsed encoder, .*affected for 2 of 2.*fitted to the image, .*safe for 2",
    "sample_size": r"mean-field: [^\n]*2,000 \(affected\).*Laplace: [^\n]*2,000 \(safe\)",
}


@pytest.mark.filterwarnings("error::vbdecide.ConvergenceWarning")
@pytest.mark.parametrize("name", STUDIES)
def test_a_quick_study_reaches_its_finding_and_draws_legible_figures(name, capsys):
    figures = import_module(f"case_studies.{name}").main(quick=True)
    printed = capsys.readouterr().out
    assert re.search(EXPECTED[name], printed.partition("\nFinding\n")[2], re.DOTALL)
    assert "assumptions" in printed
    assert figures and [flaw for figure in figures.values() for flaw in flaws(figure)] == []


@pytest.mark.parametrize("name", STUDIES)
def test_a_study_imports_only_public_names(name):
    for node in ast.walk(ast.parse((ROOT / "case_studies" / f"{name}.py").read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("vbdecide"):
            assert node.module == "vbdecide.approximators"
            assert {alias.name for alias in node.names} <= set(vb.approximators.__all__)
        elif isinstance(node, ast.Attribute):
            assert not node.attr.startswith("_")


def test_a_study_writes_the_same_files_each_time(tmp_path):
    def written():
        assert write_study("longley", tmp_path, quick=True).startswith("Finding")
        return {path.name: path.read_bytes() for path in tmp_path.iterdir()}

    first = written()
    assert {"longley.txt", "longley_contours.png", "longley_contours.pdf"} <= set(first)
    assert written() == first


def test_the_overview_and_the_page_are_written(tmp_path):
    write_overview(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"overview.png", "overview.pdf", "report.html"}


@pytest.mark.parametrize(("arguments", "message"), [(["nil"], "no study 'nil'"), (["--quick"], "needs --folder")])
def test_bad_arguments_are_refused(arguments, message, capsys):
    with pytest.raises(SystemExit):
        main(arguments)
    assert message in capsys.readouterr().err
