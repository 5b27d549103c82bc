"""Search a density for its modes. No diagnostic of draws can see a mode that they never visit."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vbdecide.core.compute_budget import ComputeBudget
from vbdecide.core.types import Array
from vbdecide.distributions.densities import Gaussian
from vbdecide.numerics import curvature as geometry
from vbdecide.numerics.guarded import GuardedDensity
from vbdecide.numerics.mode import find_mode, finite_start
from vbdecide.numerics.mode_climbing import captured, climb
from vbdecide.numerics.mode_set import Modes, Peak
from vbdecide.numerics.target import Target

Map = Callable[[Array], Array]

MOST_MODES = 32
_ROUNDS = 8
_FRUITLESS_POLISHES = 3
# Modes whose Laplace mass is this many nats below the heaviest's are dropped.
_MASSLESS = 20.0
_SCATTER_UNITS = (1.0, 4.0, 20.0, 100.0, 1000.0)
_SCATTER_SDS = (3.0, 10.0, 40.0, 300.0)
_RAY_SDS = np.geomspace(2.5, 250, 24)
_WIDTHS = np.geomspace(1.5, 1000, 24)
_MOST_AXES = 10
_MOST_POLISHED = 400
# Chains cross a valley of this many nats by themselves.
_CROSSABLE = 2.0
_FEW_ROWS, _MANY_ROWS = 2000, 20_000


def find_modes(
    model: Target, hint: Array | None, rng: np.random.Generator, budget: ComputeBudget, images: Map | None = None
) -> Modes:
    """Climb from scattered starts and from bumps along rays, and again around every new mode.

    ``hint`` holds draws of a fit. They add starts and take none away, as do the ``images`` of the first mode.
    """
    start = finite_start(model, None if hint is None else np.median(hint, axis=0))
    # At an ordinary point an exception is a fault of the model, and must not be taken for zero density.
    model.logp_and_grad(start[None])
    search = _Search(GuardedDensity(model, budget, far=True))
    first = search.polish(start)
    search.add(first)
    vague = Gaussian(start, np.ones(model.dim) if hint is None else np.maximum(hint.std(axis=0), 1e-12))
    guide = first.gaussian if _describes_bulk(first, GuardedDensity(model, budget), rng) else vague

    starts = dispersed_starts(search.probe, guide.mean, guide.push, guide.whiten, rng)
    extra = [*([] if hint is None else [hint[:4]]), *([images(guide.mean)] if images else [])]
    return search.completed(first, guide, np.vstack([starts, *extra]), rng)


def find_other_modes(
    model: Target, bulk: Peak, starts: Array, rng: np.random.Generator, budget: ComputeBudget
) -> Modes:
    """:func:`find_modes` from the given ``starts``, outside a ``bulk`` that chains have explored."""
    search = _Search(GuardedDensity(model, budget, far=True), [bulk], bulk.logp)
    return search.completed(bulk, bulk.gaussian, starts[np.isfinite(starts).all(axis=1)], rng)


@dataclass
class _Search:
    """The settled peaks and the highest log density so far."""

    probe: GuardedDensity
    peaks: list[Peak] = field(default_factory=list)
    summit: float = -np.inf

    @property
    def has_bulk(self) -> bool:
        """Whether the search began from chains' own region, in coordinates that make that standard normal."""
        return bool(self.peaks) and self.peaks[0].is_bulk

    def completed(self, first: Peak, guide: Gaussian, starts: Array, rng: np.random.Generator) -> Modes:
        """Explore from ``starts``, and again around every new mode."""
        starts = _unexplained_by_few_rows(self.probe, starts, first, guide, rng)
        complete = False
        for number in range(_ROUNDS):
            known = list(self.peaks)
            # Most posteriors have one mode, so the search is thorough only once it has found a second.
            self.explore(starts, guide, frugal=not number and guide.dim > 2)
            fresh = [peak for peak in self.weighty() if peak not in known]
            if (complete := not fresh) or len(self.weighty()) > MOST_MODES:
                break
            starts = _around(fresh, self.weighty(), rng)
        ranked = sorted(self.peaks, key=lambda peak: -peak.log_mass)[:MOST_MODES] or [first]
        self.peaks = [shell for peak in ranked for shell in _by_shells(peak, self.probe, rng)]
        peaks = self.weighty()[:MOST_MODES]
        if peaks[0] is not first and _describes_bulk(peaks[0], self.probe, rng):
            guide = peaks[0].gaussian
        return Modes(tuple(peaks), self.summit, guide, complete)

    def weighty(self) -> list[Peak]:
        """The peaks that hold any mass, heaviest first."""
        ranked = sorted(self.peaks, key=lambda peak: -peak.log_mass)
        return [peak for peak in ranked if peak.may_rival(ranked[0], _MASSLESS)]

    def polish(self, start: Array) -> Peak:
        """The peak above ``start``; at a kink or an edge its width comes from how fast the density falls."""
        with np.errstate(all="ignore"):
            if self.has_bulk and self.probe.dim > _MOST_POLISHED:
                return Peak(Gaussian(start, np.ones(self.probe.dim)), float(self.probe.logp(start[None])[0]))
            mode = find_mode(self.probe, start, rounds=3 if self.has_bulk else None)
            self.summit = max(self.summit, mode.logp)
            if mode.gaussian is not None:
                return Peak(mode.gaussian, mode.logp)
            if self.has_bulk:
                # A kink is a top that further climbing cannot leave; in a neck the density goes on rising.
                is_top = mode.logp < self.probe.logp(start[None])[0] + 1
                return Peak(Gaussian(mode.point, np.ones(self.probe.dim)), mode.logp, settled=bool(is_top))
            widths = _fall_widths(self.probe, mode.point)
            rising = geometry.falls(self.probe, mode.point, widths / 2).min() < -0.05
        vanishing = widths.min() < 1e-6 * widths.max()
        return Peak(Gaussian(mode.point, widths), mode.logp, settled=not (rising or vanishing))

    def add(self, peak: Peak) -> bool:
        """Keep the peak if it is settled and new."""
        if is_new := peak.settled and not self._on_known_hill(peak.gaussian.mean, peak.logp):
            self.peaks.append(peak)
        return is_new

    def explore(self, starts: Array, metric: Gaussian, *, frugal: bool) -> None:
        """Climb from every start, and polish the ends that may be new modes, highest first."""
        if not len(starts):
            return
        z, logp, gradient, finished = climb(self.probe, starts, metric, self.peaks, frugal=frugal)
        fruitless = 0
        for i in np.argsort(-logp):
            self.summit = max(self.summit, logp[i])
            if fruitless == _FRUITLESS_POLISHES - self.has_bulk or len(self.peaks) > 3 * MOST_MODES:
                break
            # A mode can be far lower and still as heavy, by being wider along every axis.
            depth = _MASSLESS + (5 * self.probe.dim if finished[i] or not frugal else 0)
            if any(logp[i] < peak.logp - depth for peak in self.weighty()[:1]):
                continue
            if not captured(self.peaks, z[[i]], logp[[i]], gradient[[i]])[0] and not self._on_known_hill(z[i], logp[i]):
                fruitless += self._is_in_a_neck(z[i], logp[i]) or not self.add(self.polish(z[i]))

    @np.errstate(all="ignore")
    def _is_in_a_neck(self, z: Array, logp: float) -> bool:
        """Whether the point is higher than the bulk only by being so narrow that it holds no mass."""
        if not self.has_bulk or logp < self.peaks[0].logp + _MASSLESS:
            return False
        dim = self.probe.dim
        if dim <= _MOST_POLISHED:
            stiffness = np.linalg.eigvalsh(np.nan_to_num(geometry.curvature(self.probe, z, np.ones(dim))))
        else:
            # One product with signs gives the diagonal, which is enough where many effects narrow together.
            shift = 1e-4 * np.sign(np.sin(2.4 * np.arange(dim) + 1))
            stiffness = np.subtract(*self.probe.logp_and_grad(np.array([z - shift, z + shift]))[1]) / 2e-4
        return bool(logp - np.log(np.maximum(np.abs(stiffness), 1)).sum() / 2 < self.peaks[0].logp + dim / 10)

    @np.errstate(all="ignore")
    def _on_known_hill(self, z: Array, logp: float) -> bool:
        """Whether no valley parts the point from one of the nearest peaks that are as high."""
        higher = [peak for peak in self.peaks if peak.logp > logp - 1 or peak.is_bulk]
        for peak in sorted(higher, key=lambda peak: np.linalg.norm(peak.gaussian.whiten(z[None])))[:2]:
            path = z + np.linspace(0, 1, 14)[1:-1, None] * (peak.gaussian.mean - z)
            values = np.concatenate([[logp], self.probe.logp(path), [] if peak.is_bulk else [peak.logp]])
            rims = np.minimum(np.maximum.accumulate(values), np.maximum.accumulate(values[::-1])[::-1])
            if np.all(values > rims - (_CROSSABLE if peak.is_bulk else 0.05)):
                return True
        return False


def _unexplained_by_few_rows(
    probe: GuardedDensity, starts: Array, first: Peak, metric: Gaussian, rng: np.random.Generator
) -> Array:
    """With many rows, climb on a sample of them first, and keep only the climbs that do not lead to ``first``.

    A sample has the same basins but not the same heights, so it is never used to rule a mode out as too low.
    """
    model: Any = probe.model
    rows, size = getattr(model, "n_rows", 0) or 0, max(_FEW_ROWS, 50 * probe.dim)
    if rows < max(_MANY_ROWS, 5 * size) or not first.settled or (few := model.minibatch(rng, size)) is None:
        return starts
    search = _Search(GuardedDensity(few, probe.budget, far=True))
    peak = search.polish(first.gaussian.mean)
    return climb(search.probe, starts, metric, [peak], frugal=True).z if peak.settled else starts


def _fall_widths(probe: GuardedDensity, point: Array) -> Array:
    """For each axis, the step over which the density falls by a half on its wider side."""
    low, high = np.full(probe.dim, -36.0), np.full(probe.dim, 28.0)
    for _ in range(8):
        middle = (low + high) / 2
        short = geometry.falls(probe, point, np.exp(middle)).min(axis=0) < 0.5
        low, high = np.where(short, middle, low), np.where(short, high, middle)
    return np.exp((low + high) / 2)


def _describes_bulk(peak: Peak, probe: GuardedDensity, rng: np.random.Generator) -> bool:
    """Whether the density is anything like the peak's Gaussian; at the mode of a funnel it is not."""
    if not peak.settled:
        return False
    z = peak.gaussian.sample(32, rng)
    ratios = probe.logp(z) - peak.gaussian.log_prob(z)
    ratios = ratios[np.isfinite(ratios)]
    return len(ratios) > 3 and bool(np.ptp(np.quantile(ratios, [0.1, 0.9])) < 8 + 2 * np.sqrt(probe.dim))


def _pairs(count: int, dim: int, rng: np.random.Generator) -> Array:
    """Noise in opposite pairs: far enough out, one of a pair lies on the side of any equally wide mode."""
    noise = rng.standard_normal((count, dim))
    return np.vstack([noise, -noise])


def dispersed_starts(probe: GuardedDensity, centre: Array, push: Map, whiten: Map, rng: np.random.Generator) -> Array:
    """Starts at many scales, in the model's units around its own start and in sds around ``centre``, and on rays.

    ``push`` and ``whiten`` map from and to standardised coordinates around ``centre``.
    """
    dim, origin = probe.dim, probe.initial_point()
    # In many dimensions one random direction is much like another, and each climb is dearer.
    pairs = 3 if dim <= 12 else 1
    costly = (getattr(probe.model, "n_rows", 0) or 0) > _MANY_ROWS or dim > 3 * _MOST_AXES
    axes = np.eye(min(dim, 1 if costly else _MOST_AXES), dim)
    rays = np.vstack([axes, np.ones(dim), centre] if dim > 1 else [axes])
    lengths = np.linalg.norm(whiten(centre + rays), axis=1)
    return np.vstack(
        [
            origin,
            -centre,
            *(origin + units * _pairs(pairs, dim, rng) for units in _SCATTER_UNITS),
            *(push(sds * _pairs(pairs, dim, rng)) for sds in _SCATTER_SDS),
            bumps(probe, centre, rays[lengths > 0] / lengths[lengths > 0, None]),
        ]
    )


def bumps(probe: GuardedDensity, centre: Array, directions: Array) -> Array:
    """Local maxima along rays from ``centre``, both ways: a narrow mode has a small basin that scatter misses."""
    distances = np.geomspace(1, 1e4, 120) if probe.dim <= 2 else _RAY_SDS
    points = centre + np.vstack([directions, -directions])[:, None] * distances[:, None]
    values = probe.logp(points.reshape(-1, probe.dim)).reshape(points.shape[:2])
    later = np.column_stack([values[:, 2:], np.full(len(values), -np.inf)])
    bump = (values[:, 1:] > values[:, :-1]) & (values[:, 1:] >= later)
    return np.asarray(points[:, 1:][bump][np.argsort(-values[:, 1:][bump])[: 2 * MOST_MODES]])


def _by_shells(peak: Peak, probe: GuardedDensity, rng: np.random.Generator) -> list[Peak]:
    """The peak at the width where its mass lies, and any far shell of mass around it.

    The curvature at a kink says nothing of the width, and a slab around a spike has no mode for a climb to find.
    """
    gaussian, dim = peak.gaussian, probe.dim
    if dim <= 2 or not peak.settled:
        return [peak]
    directions = _pairs(1, dim, rng)[:, None]
    directions *= np.sqrt(dim) / np.linalg.norm(directions, axis=2, keepdims=True)
    logp = probe.logp(gaussian.push((directions * _WIDTHS[:, None]).reshape(-1, dim))).reshape(2, -1).mean(axis=0)
    # The log mass, beside the peak's, of a Gaussian of each width that has this density on its typical shell.
    masses = logp + dim * (0.5 + np.log(_WIDTHS)) - peak.logp
    shells = [
        Peak(gaussian.stretched(width), peak.logp, mass_correction=mass - dim * np.log(width))
        for width, mass in zip(_WIDTHS, masses, strict=True)
    ]
    in_a_gap = masses < np.maximum.accumulate(np.append(0, masses))[1:] - _CROSSABLE
    gap = int(np.argmax(in_a_gap)) if in_a_gap.any() else len(masses)
    near, far = int(np.argmax(masses[: max(gap, 1)])), np.minimum.accumulate(masses[gap:]) + _CROSSABLE < masses[gap:]
    found = [shells[near] if masses[near] > 1 and not peak.is_bulk else peak]
    return [*found, shells[gap + int(np.argmax(np.where(far, masses[gap:], -np.inf)))]] if far.any() else found


def _around(fresh: list[Peak], peaks: list[Peak], rng: np.random.Generator) -> Array:
    """Starts near the new modes and among all of them, at the distances that part those already known."""
    centres = np.array([peak.gaussian.mean for peak in peaks])
    dim, spread = centres.shape[1], centres.std(axis=0)
    spread = np.maximum(spread, peaks[0].gaussian.sd)
    return np.vstack(
        [
            centres[:-1] / 2 + centres[1:] / 2 + 0.01 * spread * rng.standard_normal(dim),
            *(centres.mean(axis=0) + factor * spread * _pairs(8, dim, rng) for factor in (0.7, 2.0)),
            *(peak.gaussian.push(sds * _pairs(2, dim, rng)) for peak in fresh for sds in _SCATTER_SDS[:3]),
        ]
    )
