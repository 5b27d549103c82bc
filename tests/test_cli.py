import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import vbdecide as vb
from vbdecide.cli import main

LIMIT = ["--loss", "quantile:level=0.95", "--of", "x"]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    for name, sd in {"narrow": 0.4, "good": 1, "chain_1": 1, "chain_2": 1}.items():
        pd.DataFrame({"x": rng.normal(0, sd, 2000), "y": rng.normal(size=2000)}).to_csv(f"{name}.csv", index=False)
    (tmp_path / "nan.csv").write_text("x,y\n0.1,1\nnan,2\n0.3,3\n")
    (tmp_path / "point.csv").write_text("x,y\n0.1,0.2\n")


def evaluate(fit, *more):
    return main(["evaluate", fit, "--reference", "chain_1.csv", "chain_2.csv", *more])


def test_exit_status_and_json(capsys):
    assert evaluate("narrow.csv", *LIMIT, "--json") == 0
    assert vb.Report.from_json(capsys.readouterr().out).verdict == "affected"
    assert evaluate("narrow.csv", *LIMIT, "--strict") == 1
    assert evaluate("good.csv", *LIMIT, "--strict") == 0
    assert main(["evaluate", "good.csv", *LIMIT, "--strict"]) == 1


@pytest.mark.parametrize(
    ("fit", "more", "message"),
    [
        ("missing.csv", LIMIT, "missing.csv"),
        ("good.csv", ["--loss", "squared", "--of", "xx"], "Did you mean 'x'"),
        ("good.csv", ["--loss", "sqared", "--of", "x"], "Did you mean 'squared'"),
        ("good.csv", ["--loss", "quantile:level=95", "--of", "x"], "between 0 and 1"),
        ("good.csv", ["--loss", "squared"], "Say what the decision is about"),
        ("good.csv", [], "needs a loss"),
        ("good.csv", [*LIMIT, "--nonsense"], "--help"),
        ("good.csv", [*LIMIT, "--plot", "nowhere/out.png"], "Cannot write"),
        ("good.csv", [*LIMIT, "--html", "narrow.csv"], "end its name with .html"),
        ("good.csv", [*LIMIT, "--of", "y"], "given twice"),
        ("good.csv", [*LIMIT, "--data", "good.csv"], "--model"),
        ("good.csv", [*LIMIT, "--model", "absent.stan"], "absent.stan"),
        ("nan.csv", LIMIT, "NaN"),
        ("point.csv", LIMIT, "point"),
    ],
)
def test_bad_input_is_one_line_and_status_2(fit, more, message, capsys):
    assert evaluate(fit, *more) == 2
    out, error = capsys.readouterr()
    assert (out, error.count("\n")) == ("", 1)
    assert message in error


def test_compare_with_a_file_of_decisions(tmp_path, capsys):
    (tmp_path / "d.toml").write_text(
        "[[decision]]\nname = '<b>limit'\nloss = 'quantile:level=0.95'\nof = 'x'\n"
        "[[decision]]\nloss = 'squared'\nof = 'x'"
    )
    arguments = (
        "compare narrow.csv good.csv --reference chain_1.csv chain_2.csv --decisions d.toml --json --html o.html"
    )
    assert main(arguments.split()) == 0
    cells = json.loads(capsys.readouterr().out)["comparison"]
    assert [cell["report"]["verdict"] for cell in cells] == ["affected", "safe", "safe", "safe"]
    assert "&lt;b&gt;limit" in (tmp_path / "o.html").read_text()


def test_demo_has_two_verdicts_and_a_figure(tmp_path, capsys):
    assert main(["demo"]) == 0
    out = capsys.readouterr().out
    assert out.index("\nSAFE") < out.index("\nAFFECTED")
    assert (tmp_path / "vbdecide-demo.png").read_bytes().startswith(b"\x89PNG")


def test_losses_are_listed(capsys):
    assert main(["losses"]) == 0
    assert "newsvendor:underage,overage" in capsys.readouterr().out


def test_importing_the_package_and_the_command_loads_no_heavy_library():
    code = "import sys, vbdecide.cli; print(sorted({'numpy', 'scipy', 'pandas', 'ot'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_check_needs_no_decision(tmp_path, capsys):
    reference = ["--reference", "chain_1.csv", "chain_2.csv"]
    assert main(["check", str(tmp_path / "narrow.csv"), *reference, "--json", "--strict", "--html", "o.html"]) == 1
    assert vb.Check.from_json(capsys.readouterr().out).elements["x"]["interval"].verdict == "affected"
    page = (tmp_path / "o.html").read_text()
    assert "narrow.csv" in page and tmp_path.name not in page
    assert main(["check", "narrow.csv", *reference, "--variables", "y"]) == 0
    assert "Checked 1 parameter " in capsys.readouterr().out


def test_files_of_one_name_keep_only_the_folder_that_tells_them_apart(tmp_path, capsys):
    for folder, name in (("a", "narrow.csv"), ("b", "good.csv")):
        (tmp_path / folder).mkdir()
        (tmp_path / name).rename(tmp_path / folder / "fit.csv")
    fits = [str(tmp_path / folder / "fit.csv") for folder in "ab"]
    assert main(["compare", *fits, "--reference", "chain_1.csv", *LIMIT, "--json"]) == 0
    assert vb.Comparison.from_json(capsys.readouterr().out).approximations == [str(Path(f, "fit.csv")) for f in "ab"]


def test_a_name_prints_under_any_encoding(tmp_path, monkeypatch):
    pd.DataFrame({"β": np.random.default_rng(0).normal(size=1000)}).to_csv("beta.csv", index=False)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), encoding="cp1252"))
    assert main(["evaluate", "beta.csv", "--reference", "beta.csv", "--loss", "squared", "--of", "β"]) == 0
    assert rb"\u03b2" in written.getvalue()


def test_no_output_overwrites_an_input(tmp_path, capsys):
    before = (tmp_path / "good.csv").read_bytes()
    (tmp_path / "link.png").symlink_to("good.csv")
    assert evaluate("good.csv", *LIMIT, "--plot", "link.png") == 2
    assert "one of the inputs" in capsys.readouterr().err
    report = vb.evaluate("good.csv", vb.Decision("squared", "x"), "chain_1.csv", rng=0)
    with pytest.raises(vb.InputError, match="other than a saved result"):
        report.save("good.csv")
    assert (tmp_path / "good.csv").read_bytes() == before
    for _ in range(2):
        report.save("report.txt")
