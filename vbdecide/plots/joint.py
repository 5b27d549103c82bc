"""Two parameters at once, with the line across which the decision changes."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import ndimage

from vbdecide.core.draws import Draws
from vbdecide.core.errors import InputError
from vbdecide.core.sample import Sample
from vbdecide.core.types import Array, Seed
from vbdecide.core.weighted import kish_size, weighted_quantile
from vbdecide.decisions.decision import Decision
from vbdecide.decisions.losses import Squared
from vbdecide.decisions.quantities.view import View, column_values
from vbdecide.evaluation.pairing import pair
from vbdecide.interop.objects import as_approximation
from vbdecide.plots.drawing.canvas import GREY, PALE, REFERENCE, SINGLE, drawing, expect, keys, series, stroke
from vbdecide.plots.drawing.marks import fold, label_axis, limits

_MOST_POINTS = 2**17
_NUMBERS = 2**21
# The density's grid, in sds either way and in cells.
_REACH, _BINS = 8, 320
_GRID = 200
_MOST_RIVALS = 100
_OUTSIDE = [0.05, 0.5]


def contours(
    approximations: Any,
    reference: Any,
    x: str,
    y: str,
    axes: Any = None,
    *,
    decision: Decision | None = None,
    labels: tuple[str, str] | None = None,
    rng: Seed = 0,
) -> Figure:
    """The regions that hold 50% and 95% of each posterior of two quantities, and a decision's boundary.

    Parameters
    ----------
    approximations
        A fit or draws, or a dict of them by name.
    reference
        A :class:`vbdecide.Reference` or draws.
    x, y
        Expressions. With a decision, each must be one element, such as ``"theta[0]"``.
    axes
        One matplotlib axes to draw in; by default a new figure.
    decision
        If its action is a guess at the quantity, a thin line for each posterior shows where the quantity equals
        that posterior's action. Otherwise one line shows where the reference's action stops being the best in
        hindsight. Other parameters that it reads are held at their reference means.
    labels
        Names for the two axes, with units.
    rng
        For drawing from fits; fixed by default, so that a figure is the same each time.

    Returns
    -------
    matplotlib.figure.Figure
    """
    generator = np.random.default_rng(rng)
    several = isinstance(approximations, dict) and not any(
        isinstance(value, np.ndarray | list) for value in approximations.values()
    )
    named = approximations if several else {"approximation": approximations}
    sides = [_draws(fit, generator) for fit in (reference, *named.values())]
    styles = [REFERENCE, *map(series, range(len(named)))]
    readers = [Decision(Squared(), of=text) for text in (x, y)]
    if decision is not None:
        expect(decision, Decision)
    for reader in filter(None, [*readers, decision]):
        sides[1:] = [pair(sides[0], side, reader)[1] for side in sides[1:]]
    clouds = [_cloud(side, readers) for side in sides]
    with drawing(axes, (SINGLE, 3.05)) as canvas:
        (panel,) = canvas.panels
        for cloud, style in zip(clouds, styles, strict=True):
            _draw_regions(panel, *cloud, style)
        extents = np.array([[Sample.of(v).quantile(np.array([0.005, 0.995])) for v in points] for points, _ in clouds])
        panel.set(xlim=limits(extents[:, 0]), ylim=limits(extents[:, 1]))
        entries = [
            (stroke(style), fold(name, 24, 1)) for style, name in zip(styles, ["reference", *named], strict=True)
        ]
        if decision is not None:
            entries.append(({"color": GREY, "linewidth": 0.8}, _draw_boundary(panel, decision, sides, readers, styles)))
        for axis, text in zip((panel.xaxis, panel.yaxis), labels or (x, y), strict=True):
            label_axis(axis, text, 42)
        panel.set_title("Regions that hold 50% and 95%")
        canvas.legend(keys(entries))
        return canvas.figure


def _draws(fit: Any, rng: np.random.Generator) -> Draws:
    found = as_approximation(fit)
    if isinstance(found, Draws):
        return found
    width = found.sample(64, rng).matrix().shape[1]
    return found.sample(2 ** int(np.clip(np.log2(_NUMBERS / width), 12, np.log2(_MOST_POINTS))), rng, stratified=True)


def _draw_regions(panel: Axes, points: Array, weights: Array, style: dict[str, Any]) -> None:
    mean, cov = points @ weights, np.cov(points, aweights=weights)
    if np.ptp(points, axis=1).min() == 0 or cov[0, 1] ** 2 > (1 - 1e-9) * cov[0, 0] * cov[1, 1]:
        panel.plot(*points[:, :300], ".", color=style["color"], markersize=2)
        return
    # A thin ridge would slip between the points of an upright grid, so the smoothing is done on whitened points.
    root = np.linalg.cholesky(cov)
    centres, density, levels = _kernel_density(np.linalg.solve(root, points - mean[:, None]), weights)
    x, y = mean[:, None, None] + np.tensordot(root, np.meshgrid(centres, centres, indexing="ij"), 1)
    if style is REFERENCE:
        panel.contourf(x, y, density, [levels[0], np.inf], colors=[PALE])
    look = {"colors": style["color"], "linestyles": [style["linestyle"]], "linewidths": [0.8, 1.3]}
    panel.contour(x, y, density, np.unique(levels), **look)


def _kernel_density(points: Array, weights: Array) -> tuple[Array, Array, Array]:
    """A grid's axis, a binned kernel density on it, and the heights outside which 5% and 50% of the points lie.

    Taking the heights from the points undoes the widening that smoothing causes, so the kernel can be half as wide
    again as Scott's rule, which leaves outer contours ragged.
    """
    edges = np.linspace(-_REACH, _REACH, _BINS + 1)
    step = edges[1] - edges[0]
    counts = np.histogram2d(points[0], points[1], [edges, edges], weights=weights)[0]
    density = ndimage.gaussian_filter(counts, 1.5 * kish_size(weights) ** (-1 / 6) / step, mode="constant")
    heights = ndimage.map_coordinates(density, (points - edges[0]) / step - 0.5, order=1)
    return edges[:-1] + step / 2, density, np.array([weighted_quantile(heights, weights, p) for p in _OUTSIDE])


def _cloud(draws: Draws, readers: list[Decision]) -> tuple[Array, Array]:
    kept = draws.thinned(_MOST_POINTS)
    values = [reader.quantity(kept) for reader in readers]
    for reader, found in zip(readers, values, strict=True):
        if found.ndim > 1:
            raise InputError(f"{reader.quantity_name} is a vector; choose one element for each axis.")
    return np.array(values), kept.weights


def _draw_boundary(
    panel: Axes, decision: Decision, sides: list[Draws], readers: list[Decision], styles: list[dict[str, Any]]
) -> str:
    """Draw the lines, and say what they are."""
    problem = decision.problem(sides[0])
    grid = np.meshgrid(np.linspace(*panel.get_xlim(), _GRID), np.linspace(*panel.get_ylim(), _GRID))
    quantity = _quantity_on(grid, decision, sides[0], readers)

    def zero_line(values: Array, style: dict[str, Any]) -> None:
        if np.nanmin(values) < 0 < np.nanmax(values):
            look = {"colors": style["color"], "linestyles": [style["linestyle"]], "linewidths": 0.8}
            panel.contour(*grid, values.reshape(grid[0].shape), [0], **look)

    if problem.loss.estimates and quantity.ndim == 1:
        for side, style in zip(sides, styles, strict=True):
            zero_line(quantity - decision.problem(side).solve(), style)
        return "where each action lies"
    best = problem.solve()
    if (rivals := problem.actions.neighbours(best)) is None:
        kind = "vectors" if problem.actions.shape else "numbers"
        raise InputError(f"This loss has no boundary to draw, as its actions are {kind}; list them or leave it out.")
    if not 0 < len(rivals) <= _MOST_RIVALS:
        raise InputError(f"A boundary needs from 1 to {_MOST_RIVALS} rival actions; leave the decision out.")
    others = np.min([problem.losses(rival, quantity) for rival in rivals], axis=0)
    zero_line(problem.losses(best, quantity) - others, {"color": GREY, "linestyle": "-"})
    return "decision boundary"


def _quantity_on(grid: Any, decision: Decision, truth: Draws, readers: list[Decision]) -> Array:
    view = View(truth)
    decision.quantity(view)
    matrix = np.tile(truth.weights @ column_values(truth, view.used), (grid[0].size, 1))
    columns = [(name, int(at)) for name, positions in view.used.items() for at in positions]
    for reader, values in zip(readers, grid, strict=True):
        own = View(truth)
        plotted = reader.quantity(own)
        # Matching by value also finds a coefficient that the decision reads under another name.
        same = [i for i, (name, at) in enumerate(columns) if np.array_equal(view.take(name, np.array(at)), plotted)]
        if not same and not np.array_equal(column_values(truth, own.used), plotted[:, None]):
            raise InputError(f"A boundary needs single elements on the axes, not {reader.quantity_name}; drop one.")
        matrix[:, same] = values.reshape(-1, 1)
    if not np.ptp(matrix, axis=0).any():
        raise InputError(f"{decision.quantity_name} reads neither axis, so it has no boundary there; choose others.")
    on_grid = View(truth, (view.used, matrix))
    with np.errstate(all="ignore"):
        return decision.quantity(on_grid) if decision.of is None else np.asarray(decision.of(on_grid), dtype=float)
