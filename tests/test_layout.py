import ast
import graphlib
import re
from pathlib import Path

import pytest

import vbdecide as vb

ROOT = Path(__file__).resolve().parents[1]
LAYERS = [
    "core",
    "distributions",
    "numerics",
    "decisions models",
    "approximators",
    "metrics references",
    "regret",
    "interop",
    "evaluation",
    "plots",
    "demo",
    "cli",
    "__main__",
]
HEIGHT = {name: height for height, names in enumerate(LAYERS) for name in names.split()}
MODULES = {".".join(p.relative_to(ROOT).with_suffix("").parts): p for p in (ROOT / "vbdecide").rglob("*.py")}


def imported(nodes):
    return {node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module.startswith("vbdecide.")}


def test_imports_run_down_the_layers():
    upward = {
        (name, target)
        for name, path in MODULES.items()
        for target in imported(ast.walk(ast.parse(path.read_text())))
        if (own := name.split(".")[1]) != (other := target.split(".")[1]) and HEIGHT[other] >= HEIGHT[own]
    }
    assert upward == {(f"vbdecide.evaluation.{name}", "vbdecide.plots") for name in ("report.report", "compare")}


def test_no_modules_import_each_other_on_loading():
    graph = {name: imported(ast.parse(path.read_text()).body) for name, path in MODULES.items()}
    assert set(graphlib.TopologicalSorter(graph).static_order()) >= set(MODULES)


@pytest.mark.parametrize(
    "package", [vb, vb.approximators, vb.models, vb.interop, vb.plots, vb.losses], ids=lambda p: p.__name__
)
def test_every_public_name_exists_and_is_in_the_manual(package):
    manual = set(re.findall(r"\w+", " ".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))))
    assert [name for name in package.__all__ if getattr(package, name) is None or name not in manual] == []
