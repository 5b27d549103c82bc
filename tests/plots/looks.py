"""What a reader would see in a figure."""

from itertools import combinations

from matplotlib.backends.backend_agg import FigureCanvasAgg, RendererAgg
from matplotlib.text import Text


def drawn_texts(figure):
    """The text objects that reach the picture, with their boxes."""
    figure.draw_without_rendering()
    seen = {}

    class Recorder(RendererAgg):
        def draw_text(self, gc, x, y, s, prop, angle, ismath=False, mtext=None):
            assert not ismath, f"{s!r} was read as mathematics"

    renderer = Recorder(*FigureCanvasAgg(figure).get_width_height(), figure.dpi)
    for text in figure.findobj(Text):

        def draw(renderer, text=text):
            if text.get_visible() and text.get_text().strip():
                seen[text] = text.get_window_extent(renderer)
            type(text).draw(text, renderer)

        text.draw = draw
    figure.draw(renderer)
    return seen


def flaws(figure):
    """Texts that leave the figure or cover each other."""
    boxes = drawn_texts(figure)
    assert boxes
    frame = figure.bbox.padded(1)
    clipped = [text for text, box in boxes.items() if not all(frame.contains(*corner) for corner in box.get_points())]
    level = [text for text in boxes if text.get_rotation() % 90 == 0]
    covered = [(a, b) for a, b in combinations(level, 2) if boxes[a].padded(-1).overlaps(boxes[b].padded(-1))]
    return clipped + covered
