"""The distribution of one or two log scales, from its unnormalised density on a grid."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from vbdecide.core.types import Array
from vbdecide.distributions.uniform_noise import uniforms

LogDensity = Callable[[Array], Array]

# The search spans e^40 on either side of the start. Mass that reaches its edge counts as improper.
_REACH = 40.0
_SCAN_NODES = {1: 641, 2: 65}
_CELLS = {1: 2**14, 2: 2**9}
_NEGLIGIBLE = 26.0
_MOST_MODES = 6
_TOLERANCE = 5e-4


@dataclass(frozen=True, eq=False)
class ScaleGrid:
    """Small cells of known mass, evenly spaced in ``t``, where a log scale is ``centre + width * sinh(t)``.

    The map puts fine cells at the mode and still reaches far along an exponential tail.
    """

    centre: Array
    width: Array
    low: Array
    high: Array
    masses: Array
    log_total: float

    def nodes(self) -> Array:
        """The middle of each cell of a one-dimensional grid."""
        return self._at(np.arange(len(self.masses))[:, None] + 0.5)[:, 0]

    def _at(self, position: Array) -> Array:
        return self.centre + self.width * np.sinh(self.low + (self.high - self.low) * position / len(self.masses))

    def quantiles(self, levels: Array) -> Array:
        """Map uniform rows to log scales: the first by its marginal, the second by its conditional."""
        cells = len(self.masses)
        marginal = self.masses.reshape(cells, -1).sum(axis=1)
        position = np.empty(levels.shape)
        position[:, 0] = np.interp(levels[:, 0], np.r_[0, np.cumsum(marginal)], np.arange(cells + 1))
        if self.masses.ndim == 2:
            row = np.minimum(position[:, 0].astype(int), cells - 1)
            # Each row's conditional distribution function takes one unit of a single rising line.
            line = np.r_[0, np.cumsum(self.masses / marginal[:, None])]
            position[:, 1] = np.interp(row + levels[:, 1], line, np.arange(len(line))) - row * cells
        return self._at(position)


def tabulate(log_density: LogDensity, start: Array) -> ScaleGrid | None:
    """Integrate a density of one or two log scales; None if that cannot be done to a checked accuracy."""
    with np.errstate(all="ignore"):
        nodes = _mesh(np.linspace(start - _REACH, start + _REACH, _SCAN_NODES[len(start)]).T)
        scan = _on_mesh(log_density, nodes)
        modes = _modes(log_density, nodes, scan)
        if not len(modes):
            return None
        top = float(log_density(modes[:1])[0])
        width, reach = _spread(log_density, modes[0], top)
        held = np.vstack([nodes[scan > top - _NEGLIGIBLE], modes, modes[0] - reach[0], modes[0] + reach[1]])
        box = np.array([held.min(axis=0), held.max(axis=0)]) - modes[0]
        count = 65
        while count < 300 and np.all(np.abs(modes[0] + box - start) < 1.5 * _REACH):
            limits = np.arcsinh(box / width)
            axes = np.linspace(limits[0], limits[1], count).T
            heights = _on_mesh(log_density, modes[0] + width * np.sinh(_mesh(axes))) - top
            edges = np.array([[heights.take(end, axis).max() for axis in range(len(start))] for end in (0, -1)])
            if np.any(open_sides := edges > 6 - _NEGLIGIBLE):
                box = np.where(open_sides, 1.4 * box, box)
            elif grid := _refined(log_density, modes, top, width, axes, heights):
                return grid
            else:
                count = 2 * count - 1
    return None


def _mesh(axes: Array) -> Array:
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)


def _on_mesh(log_density: LogDensity, nodes: Array) -> Array:
    return log_density(nodes.reshape(-1, nodes.shape[-1])).reshape(nodes.shape[:-1])


def _modes(log_density: LogDensity, nodes: Array, scan: Array) -> Array:
    """The modes that hold mass, highest first. A prior at odds with the data can make several."""
    dim = scan.ndim
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(scan, 1, constant_values=-np.inf), (3,) * dim)
    peaks = np.isfinite(scan) & (scan == windows.max(axis=tuple(range(dim, 2 * dim))))
    modes = nodes[peaks][np.argsort(-scan[peaks])[:_MOST_MODES]]
    if not len(modes):
        return modes
    stencil = _mesh(np.tile(np.linspace(-1, 1, 9), (dim, 1))).reshape(-1, dim)
    for radius in 2 * 0.4 ** np.arange(14):
        around = modes[:, None] + radius * stencil
        modes = around[np.arange(len(modes)), _on_mesh(log_density, around).argmax(axis=1)]
    heights = log_density(modes)
    order = np.argsort(-heights)
    return modes[order[heights[order] > heights.max() - _NEGLIGIBLE]]


def _spread(log_density: LogDensity, mode: Array, top: float) -> tuple[Array, Array]:
    """Along each axis, the width of the peak, and the distance on each side at which it has died away."""
    distances = np.geomspace(1e-6, 2 * _REACH, 100)
    moves = np.multiply.outer([-1, 1], np.eye(len(mode)))[:, :, None] * distances[:, None]
    drops = top - _on_mesh(log_density, mode + moves)
    drops[..., -1] = np.inf
    width, reach = (distances[np.argmax(drops > drop, axis=-1)] for drop in (2.0, _NEGLIGIBLE))
    return width.min(axis=0), reach


def _log_stretch(axes: Array, width: Array) -> Array:
    """The log volume, in log scales, of the cell around each node."""
    logs = np.log(np.cosh(axes) * (width * (axes[:, 1] - axes[:, 0]))[:, None])
    return logs[0] if len(logs) == 1 else logs[0][:, None] + logs[1]


def _refined(
    log_density: LogDensity, modes: Array, top: float, width: Array, axes: Array, heights: Array
) -> ScaleGrid | None:
    """Interpolate ``heights`` onto small cells; None unless the result agrees with the density itself."""
    from scipy.interpolate import make_interp_spline

    dim, low, high = len(axes), axes[:, 0], axes[:, -1]
    middles = low[:, None] + np.outer(high - low, (np.arange(_CELLS[dim]) + 0.5) / _CELLS[dim])
    # A log density can fall exponentially. arcsinh makes that linear, so the spline does not ring.
    fine = np.arcsinh(np.maximum(heights, -1e30) / _NEGLIGIBLE)
    for axis in range(dim):
        fine = make_interp_spline(axes[axis], fine, k=5, axis=axis)(middles[axis])
    fine = _NEGLIGIBLE * np.sinh(fine)
    masses = np.exp(np.maximum(fine + _log_stretch(middles, width), -600))
    log_total = float(special.logsumexp(heights + _log_stretch(axes, width)))
    if not abs(np.log(masses.sum()) - log_total) < _TOLERANCE / 10:
        return None
    grid = ScaleGrid(modes[0], width, low, high, masses / masses.sum(), top + log_total)
    probes = np.vstack([grid.quantiles(uniforms(256, dim, np.random.default_rng(0))), modes])
    cells = (np.arcsinh((probes - modes[0]) / width) - low) / (high - low) * _CELLS[dim]
    cells = np.clip(cells.astype(int), 0, _CELLS[dim] - 1)
    true = log_density(modes[0] + width * np.sinh(middles[np.arange(dim), cells])) - top
    # A cell must also be narrow beside every mode, as it is taken to be flat.
    slip = np.abs(true + top - log_density(probes))[-len(modes) :]
    return grid if np.abs(true - fine[tuple(cells.T)]).mean() < _TOLERANCE and slip.max() < 0.05 else None
