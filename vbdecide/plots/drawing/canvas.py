"""Where figures are drawn, and the look that they share."""

import io
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.text import Text

from vbdecide.core.errors import InputError

# Journal column widths in inches: 89 mm and 183 mm.
SINGLE, DOUBLE = 3.5, 7.2
INK, ACCENT, GREY, PALE = "#000000", "#D55E00", "#6b6b6b", "#e4e4e4"
# Light, middle and dark, so that they keep their order in greyscale.
VERDICT_COLOURS = {"safe": "#d3e7f5", "undetermined": "#e9b23c", "affected": "#8f2d00"}
REFERENCE: dict[str, Any] = {"color": INK, "linestyle": "-", "marker": "o"}
TOLERANCE: dict[str, Any] = {"color": GREY, "linestyle": ":", "linewidth": 1}
# Okabe and Ito's colours. Dashes and markers repeat what colour says, for greyscale.
_COLOURS = (ACCENT, "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", GREY)
_DASHES = ((0, (4, 1.5)), (0, (1, 1)), (0, (5, 1.2, 1, 1.2)), (0, (2, 2.5)), (0, (8, 1.5)))
_MARKERS = "s^Dv<>PX"

# Names come from users, so no text is read as mathematics or TeX.
_LITERAL: dict[Any, Any] = {"text.parse_math": False, "text.usetex": False, "axes.formatter.use_mathtext": False}
_STYLE: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 8.5,
    "axes.titlelocation": "left",
    "axes.labelsize": 8,
    "xtick.labelsize": 7.5,
    "ytick.labelsize": 7.5,
    "legend.fontsize": 7.5,
    "legend.frameon": False,
    "legend.handlelength": 2.8,
    "figure.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.grid": False,
    "lines.linewidth": 1.3,
    "lines.markersize": 4.5,
}


_SETTINGS_LOCK = threading.RLock()


@contextmanager
def styled(settings: dict[Any, Any]) -> Iterator[None]:
    """Change matplotlib's settings for a while. They are global, so threads take turns."""
    with _SETTINGS_LOCK, mpl.rc_context(settings):
        yield


class NotebookFigure(Figure):
    """A figure that pyplot does not track, and that a notebook shows without a backend."""

    def _repr_png_(self) -> bytes:
        picture = io.BytesIO()
        self.savefig(picture, format="png", dpi=130)
        return picture.getvalue()


class Canvas:
    """Panels to draw in, on the caller's axes or on a figure of our own."""

    def __init__(self, panels: Sequence[Axes], *, own: bool) -> None:
        self.panels, self.own = list(panels), own
        self.figure: Any = self.panels[0].get_figure(root=True)

    def headline(self, text: str) -> None:
        """Put a title over our own figure; a caller's figure keeps its own."""
        if self.own:
            title = self.figure.suptitle(text, x=0.006, ha="left")
            # Text is folded by its count of letters, and some letters are wide.
            room = 0.97 * self.figure.bbox.width / title.get_window_extent().width
            title.set_fontsize(title.get_fontsize() * min(room, 1))

    def legend(self, entries: Sequence[tuple[Any, str]]) -> None:
        """Explain handles below our own figure, or inside a caller's first panel."""
        handles, labels = zip(*entries, strict=True)
        if not self.own:
            self.panels[0].legend(handles, labels, fontsize="small")
            return
        for rows in range(1, len(labels) + 1):
            legend = self.figure.legend(handles, labels, loc="outside lower center", ncols=-(-len(labels) // rows))
            if legend.get_window_extent().width < 0.98 * self.figure.bbox.width or rows == len(labels):
                break
            legend.remove()
        self.figure.set_figheight(self.figure.get_figheight() + 0.17 * rows)


@contextmanager
def drawing(axes: Any, size: tuple[float, float], rows: int = 1, columns: int = 1, **grid: Any) -> Iterator[Canvas]:
    """A canvas on ``axes``, or on a new figure of ``size`` inches. Style is set only while drawing."""
    with styled(_LITERAL | (_STYLE if axes is None else {})):
        if axes is None:
            figure = NotebookFigure(figsize=size, layout="constrained")
            yield Canvas(list(figure.subplots(rows, columns, squeeze=False, **grid).flat), own=True)
            return
        panels = list(np.ravel(np.asarray(axes, dtype=object)))
        if len(panels) != rows * columns or not all(isinstance(panel, Axes) for panel in panels):
            raise InputError(f"This figure needs {rows * columns} matplotlib axes; pass that many, or none.")
        before = {text: text.get_text() for panel in panels for text in panel.findobj(Text)}
        yield Canvas(panels, own=False)
        # These were made before the settings above, and the ones that we did not write are the caller's.
        for text in (text for text, said in before.items() if text.get_text() != said):
            text.set(parse_math=False, usetex=False)


def series(index: int) -> dict[str, Any]:
    """The colour, dashes and marker of the approximation at this position."""
    return {
        "color": _COLOURS[index % len(_COLOURS)],
        "linestyle": _DASHES[index % len(_DASHES)],
        "marker": _MARKERS[index % len(_MARKERS)],
    }


def verdict_marker(verdict: str) -> dict[str, Any]:
    """The style of a point that stands for a verdict, by shape as well as colour."""
    marker = {"affected": "s", "undetermined": "D", "safe": "o"}[verdict]
    return {"marker": marker, "linestyle": "", "color": VERDICT_COLOURS[verdict], "mec": INK, "mew": 0.5, "zorder": 3}


def stroke(style: dict[str, Any]) -> dict[str, Any]:
    """A style as a line without markers."""
    return style | {"marker": ""}


def dots(style: dict[str, Any]) -> dict[str, Any]:
    """A style as markers without a line."""
    return style | {"linestyle": ""}


def keys(styles: Sequence[tuple[dict[str, Any], str]]) -> list[tuple[Line2D, str]]:
    """Legend entries for styles and their names."""
    return [(Line2D([], [], **style), name) for style, name in styles]


def expect(result: Any, *kinds: type) -> None:
    """Raise unless ``result`` is one of the kinds that a figure is drawn from."""
    if not isinstance(result, kinds):
        wanted = " or ".join(kind.__name__ for kind in kinds)
        raise InputError(f"This is drawn from a result of type {wanted}, but got {type(result).__name__}.")
