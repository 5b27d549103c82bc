"""Figures as files: the same bytes each time, with fonts embedded."""

import io
import os
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from vbdecide.core.errors import InputError
from vbdecide.core.runtime import replacing
from vbdecide.plots.drawing.canvas import expect, styled

_UNDATED: dict[str, Any] = {"png": {}, "pdf": {"CreationDate": None}, "svg": {"Date": None}}
# Journals refuse the default Type 3 fonts, and without a salt an SVG's ids are random.
_SETTINGS: dict[Any, Any] = {"pdf.fonttype": 42, "svg.fonttype": "path", "svg.hashsalt": "vbdecide"}


def render(figure: Figure, kind: str, dpi: float = 200) -> bytes:
    """The bytes of a PNG, PDF or SVG file."""
    before = [(panel, panel.get_position(original=True), panel.get_in_layout()) for panel in figure.axes]
    content = io.BytesIO()
    with styled(_SETTINGS):
        figure.savefig(content, format=kind, dpi=dpi, metadata=_UNDATED[kind])
    # Layout starts from where the last one ended, so a second file would differ from the first.
    for panel, position, laid_out in before:
        panel.set_position(position)
        panel.set_in_layout(laid_out)
    return content.getvalue()


def save(figure: Figure, path: str | os.PathLike[str], *, dpi: float = 200) -> None:
    """Write a figure as ``.png``, ``.pdf`` (vector, with TrueType fonts embedded) or ``.svg``, by its suffix.

    Parameters
    ----------
    figure
        Any matplotlib figure.
    path
        The file, which is replaced only once it is whole.
    dpi
        The resolution of a PNG, in dots per inch.
    """
    expect(figure, Figure)
    kind = Path(path).suffix.lower().removeprefix(".")
    if kind not in _UNDATED:
        raise InputError(f"Cannot tell which format {path} should have; end its name in .png, .pdf or .svg.")
    with replacing(path) as temporary:
        temporary.write_bytes(render(figure, kind, dpi))
