import base64
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.figure import Figure

import vbdecide as vb
from tests.plots.kinds import AWKWARD, comparison, report_of

TEXTS = ["<script>alert(1)</script>", "$x_1", "a_b & 5%", "=1+1", "|", r"\input{x} ~^#", "[a](b) *c* `d`", r"a\|b"]


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.texts, self.links = set(), [], []
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.texts += filter(None, [data.strip()])


def page_of(result, folder):
    vb.plots.save_html(result, folder / "page.html")
    return Page((folder / "page.html").read_text(encoding="utf-8"))


@pytest.fixture
def small():
    figure = Figure(figsize=(2, 1.5), layout="constrained")
    figure.subplots().set_title("Regret")
    return figure


def test_a_page_holds_the_report_and_needs_no_other_file(tmp_path):
    report = comparison()["mean-field", "0.95"]
    page = page_of(report, tmp_path)
    assert {"affected", f"{report.regret.value:.3g}", f"{report.attribution['scale']:.3g}"} <= set(page.texts)
    (link,) = page.links
    assert ElementTree.fromstring(base64.b64decode(link.removeprefix("data:image/svg+xml;base64,"))).tag.endswith("svg")


def test_a_page_without_a_reference_warns_and_has_no_figure(tmp_path):
    page = page_of(report_of("no reference"), tmp_path)
    assert any("Do not take this as safe" in text for text in page.texts) and not page.links


def test_names_stay_text_in_a_page(tmp_path):
    draws = np.random.default_rng(0).normal(size=(1000, len(TEXTS)))
    decision = vb.Decision(vb.losses.Squared(), units=TEXTS, name="<b>&amp;")
    page = page_of(vb.compare({AWKWARD: draws + 1}, decision, draws, rng=0), tmp_path)
    assert {*TEXTS, AWKWARD, "<b>&amp;"} <= set(page.texts)
    assert not page.tags & {"script", "b"}


@pytest.mark.parametrize(("suffix", "start"), [("png", b"\x89PNG"), ("PDF", b"%PDF"), ("svg", b"<?xml")])
def test_a_figure_gives_the_same_bytes_each_time(small, tmp_path, suffix, start):
    paths = [tmp_path / f"{name}.{suffix}" for name in "ab"]
    for path in paths:
        vb.plots.save(small, path)
    assert paths[0].read_bytes().startswith(start) and paths[0].read_bytes() == paths[1].read_bytes()


def test_a_pdf_is_vector_with_truetype_fonts_embedded(tmp_path):
    vb.plots.save(report_of("affected").plot(), tmp_path / "a.pdf")
    content = (tmp_path / "a.pdf").read_bytes()
    assert b"/FontFile2" in content and b"/Type3" not in content and b"/Subtype /Image" not in content


def test_a_bad_path_is_refused_and_leaves_nothing(small, tmp_path):
    with pytest.raises(vb.InputError, match="end its name in"):
        vb.plots.save(small, tmp_path / "a.jpeg")
    with pytest.raises(vb.InputError, match="Cannot write"):
        vb.plots.save(small, tmp_path / "absent" / "a.png")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["old.png", "old.html"])
def test_a_full_disk_leaves_the_old_file_whole(small, tmp_path, monkeypatch, name):
    def fail_midway(path, *args, **kwargs):
        with path.open("w") as file:
            file.write("half")
        raise OSError(28, "No space left on device")

    path = tmp_path / name
    path.write_text("old")
    monkeypatch.setattr(Path, "write_bytes", fail_midway)
    monkeypatch.setattr(Path, "write_text", fail_midway)
    with pytest.raises(vb.InputError, match="No space left"):
        vb.plots.save(small, path) if name.endswith("png") else vb.plots.save_html(report_of("no reference"), path)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")
