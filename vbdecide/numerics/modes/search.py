"""Search a density for its modes. No diagnostic of draws can see a mode that they never visit."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from vbdecide.core.compute_budget import ComputeBudget
from vbdecide.core.types import Array
from vbdecide.distributions.densities import Gaussian
from vbdecide.distributions.scale_matrix import pulled_back
from vbdecide.numerics.guarded import GuardedDensity
from vbdecide.numerics.modes.climbing import captured, climb
from vbdecide.numerics.modes.local import finite_start
from vbdecide.numerics.modes.peaks import CROSSABLE_NATS, MASSLESS_NATS, Modes, Peak
from vbdecide.numerics.modes.shapes import peak_above, peak_beside, weighed
from vbdecide.numerics.modes.starts import MANY_ROWS, Frame, Map, on_rays, scattered, starts_around
from vbdecide.numerics.target import Target

MOST_MODES = 32
_ROUNDS = 8
_FRUITLESS_POLISHES = 3
_FEW_ROWS = 2000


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

    frame = Frame(guide.mean, guide.push, guide.whiten, partial(pulled_back, guide.scale))
    starts = np.vstack([scattered(search.probe, frame, rng), on_rays(search.probe, frame)])
    extra = [*([] if hint is None else [hint[:4]]), *([images(guide.mean)] if images else [])]
    return search.completed(first, guide, np.vstack([starts, *extra]), rng)


def find_other_modes(
    model: Target, bulk: Peak, known: Sequence[Peak], starts: Array, rng: np.random.Generator, budget: ComputeBudget
) -> Modes:
    """:func:`find_modes` from the given ``starts``, beside ``known`` peaks and a ``bulk`` that chains have explored."""
    search = _Search(GuardedDensity(model, budget, far=True), list(known), bulk.logp, bulk)
    return search.completed(bulk, bulk.gaussian, starts[np.isfinite(starts).all(axis=1)], rng)


@dataclass
class _Search:
    """The settled peaks and the highest log density so far, and the chains' own region if there are chains."""

    probe: GuardedDensity
    peaks: list[Peak] = field(default_factory=list)
    summit: float = -np.inf
    bulk: Peak | None = None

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
            starts = starts_around(fresh, self.weighty(), rng)
        ranked = sorted(self.peaks, key=lambda peak: -peak.log_mass)[:MOST_MODES] or [first]
        self.peaks = [found for peak in ranked for found in weighed(peak, self.probe, rng)]
        peaks = self.weighty()[:MOST_MODES]
        if self.bulk is None and peaks[0].gaussian is not first.gaussian and _describes_bulk(peaks[0], self.probe, rng):
            guide = peaks[0].gaussian
        return Modes(tuple(peaks), self.summit, guide, complete)

    def weighty(self) -> list[Peak]:
        """The peaks that hold any mass, heaviest first."""
        ranked = sorted(self.peaks, key=lambda peak: -peak.log_mass)
        return [peak for peak in ranked if peak.may_rival(ranked[0], MASSLESS_NATS)]

    def polish(self, start: Array) -> Peak:
        """The peak above ``start``."""
        peak = peak_above(self.probe, start) if self.bulk is None else peak_beside(self.bulk, self.probe, start)
        self.summit = max(self.summit, peak.logp)
        return peak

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
            if fruitless == _FRUITLESS_POLISHES or len(self.peaks) > 3 * MOST_MODES:
                break
            # A mode can be far lower and still as heavy, by being wider along every axis.
            depth = MASSLESS_NATS + (5 * self.probe.dim if finished[i] or not frugal else 0)
            if any(logp[i] < peak.logp - depth for peak in self.weighty()[:1]):
                continue
            if not captured(self.peaks, z[[i]], logp[[i]], gradient[[i]])[0] and not self._on_known_hill(z[i], logp[i]):
                fruitless += not self.add(self.polish(z[i]))

    @np.errstate(all="ignore")
    def _on_known_hill(self, z: Array, logp: float) -> bool:
        """Whether no valley parts the point from one of the nearest peaks that are as high."""
        higher = [peak for peak in self.peaks if peak.logp > logp - 1 or peak.is_bulk]
        for peak in sorted(higher, key=lambda peak: np.linalg.norm(peak.gaussian.whiten(z[None])))[:2]:
            path = z + np.linspace(0, 1, 14)[1:-1, None] * (peak.gaussian.mean - z)
            values = np.concatenate([[logp], self.probe.logp(path), [] if peak.is_bulk else [peak.logp]])
            rims = np.minimum(np.maximum.accumulate(values), np.maximum.accumulate(values[::-1])[::-1])
            if np.all(values > rims - (CROSSABLE_NATS if peak.is_bulk else 0.05)):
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
    if rows < max(MANY_ROWS, 5 * size) or not first.settled or (few := model.minibatch(rng, size)) is None:
        return starts
    search = _Search(GuardedDensity(few, probe.budget, far=True))
    peak = search.polish(first.gaussian.mean)
    return climb(search.probe, starts, metric, [peak], frugal=True).z if peak.settled else starts


def _describes_bulk(peak: Peak, probe: GuardedDensity, rng: np.random.Generator) -> bool:
    """Whether the density is anything like the peak's Gaussian; at the mode of a funnel it is not."""
    if not peak.settled:
        return False
    z = peak.gaussian.sample(32, rng)
    ratios = probe.logp(z) - peak.gaussian.log_prob(z)
    ratios = ratios[np.isfinite(ratios)]
    return len(ratios) > 3 and bool(np.ptp(np.quantile(ratios, [0.1, 0.9])) < 8 + 2 * np.sqrt(probe.dim))
