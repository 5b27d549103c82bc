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
# A result's own plot() is the one call upward.
LAZY_UPWARD = {f"vbdecide.evaluation.{name}" for name in ("report.report", "compare", "check")} & set(MODULES)


def imported(path):
    """The modules of the package that a file imports, anywhere in it."""
    nodes = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
    return {
        f"{node.module}.{alias.name}" if f"{node.module}.{alias.name}" in MODULES else node.module
        for node in nodes
        for alias in node.names
        if node.module.startswith("vbdecide.")
    }


def test_imports_run_down_the_layers():
    upward = {
        (name, other)
        for name, path in MODULES.items()
        for target in imported(path)
        if (own := name.split(".")[1]) != (other := target.split(".")[1]) and HEIGHT[other] >= HEIGHT[own]
    }
    assert upward == {(name, "plots") for name in LAZY_UPWARD}


def test_no_modules_import_each_other_even_inside_a_function():
    graph = {name.removesuffix(".__init__"): imported(path) for name, path in MODULES.items()}
    for name in LAZY_UPWARD:
        graph[name] = {target for target in graph[name] if not target.startswith("vbdecide.plots")}
    assert set(graphlib.TopologicalSorter(graph).static_order()) >= set(graph)


@pytest.mark.parametrize(
    "package", [vb, vb.approximators, vb.models, vb.interop, vb.plots, vb.losses], ids=lambda p: p.__name__
)
def test_every_public_name_exists_and_is_in_the_manual(package):
    manual = set(re.findall(r"\w+", " ".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))))
    assert [name for name in package.__all__ if getattr(package, name) is None or name not in manual] == []
