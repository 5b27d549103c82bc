"""Measure the mass that importance sampling misses along a narrow ridge, such as a funnel's neck.

A ridge may hold much of the mass or none, and neither draws that miss it nor a short walk can tell which. So
it is cut into slices across a coordinate that leads along it, and each is sampled around its own highest point.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vbdecide.core.types import Array
from vbdecide.core.weighted import weighted_quantile
from vbdecide.distributions.densities import Gaussian
from vbdecide.numerics.guarded import GuardedDensity
from vbdecide.numerics.mode import find_mode

_AXES = 2
_MOST_SLICES = 24
_SLICE_DRAWS = 96
_COVER_SPACING, _CHECK_SPACING = 0.25, 0.55
_STRETCH = 1.05
_LARGEST_SHARE = 0.7
# As shares of the step from one slice to the next.
_THICKNESS, _OVERLAP = 0.02, 0.55
# A ridge has ended once a slice holds this fraction of the mass that may be missed.
_NO_MASS = 0.02
_WORTH_COVERING = 3e-5
_THINLY_COVERED = np.log(2)


class _Slice(GuardedDensity):
    """The density times a thin normal one in a single coordinate, so that its integral is the marginal density."""

    def __init__(self, probe: GuardedDensity, axis: int, at: float, thickness: float) -> None:
        super().__init__(probe.model, probe.budget, far=True)
        self.axis, self.window = axis, Gaussian(np.array([at]), np.array([thickness]))

    def log_window(self, z: Array) -> Array:
        return self.window.log_prob(z[:, [self.axis]])

    def logp(self, z: Array) -> Array:
        return super().logp(z) + self.log_window(z)

    def logp_and_grad(self, z: Array) -> tuple[Array, Array]:
        logp, grad = super().logp_and_grad(z)
        grad[:, self.axis] -= (z[:, self.axis] - self.window.mean) / self.window.scale**2
        return logp + self.log_window(z), grad

    def hessian(self, z: Array) -> Array | None:
        if (hessian := super().hessian(z)) is None:
            return None
        return hessian - np.diag(np.arange(self.dim) == self.axis) / self.window.scale**2


@dataclass(frozen=True, eq=False)
class _Sample:
    """For draws in one region, the share of the posterior that each stands for, and its log weight over the mean."""

    masses: Array
    log_weights: Array

    @property
    def mass(self) -> float:
        return float(self.masses.sum())

    def missed(self, ceiling: float) -> float:
        return float(self.masses @ -np.expm1(np.minimum(ceiling - self.log_weights, 0)))


@dataclass(frozen=True, eq=False)
class _Cut:
    """One slice, ``step`` from the one before."""

    thin: Gaussian
    axis: int
    step: float
    sample: _Sample

    @property
    def heading(self) -> Array:
        """How the ridge moves for each unit along the axis."""
        scale = self.thin.scale
        column = scale @ scale[self.axis] if scale.ndim == 2 else 1.0 * (np.arange(len(scale)) == self.axis)
        return np.asarray(column / column[self.axis])

    @property
    def thick(self) -> Gaussian:
        """The slice drawn out along the ridge until it overlaps its neighbours."""
        along = _OVERLAP * self.step * self.heading
        return Gaussian(self.thin.mean, self.thin.scale @ _stretched(self.thin.whiten(self.thin.mean + along[None])[0]))


def _stretched(direction: Array) -> Array:
    return np.linalg.cholesky(np.eye(len(direction)) + np.outer(direction, direction))


@dataclass(frozen=True, eq=False)
class Slicer:
    """Follows ridges outwards from the draws ``z`` of a proposal.

    It looks towards each of ``modes``, and both ways along the axes on which ``parts`` lie furthest apart.
    """

    probe: GuardedDensity
    log_proposal: Callable[[Array], Array]
    z: Array
    log_ratios: Array
    weights: Array
    modes: Sequence[Gaussian]
    parts: Sequence[Gaussian]

    def missed_mass(self, limit: float, rng: np.random.Generator) -> float:
        """The share of the mass left out, or some of it once that is above ``limit``; 1 if a neck cannot be followed.

        As at the frontier, mass counts as missed by the fraction of its weight that is above the second largest seen.
        """
        ceiling = np.partition(self.log_ratios, -2)[-2] - self._log_evidence
        worst = sum(self._around(mode, rng).missed(ceiling) for mode in self.modes)
        # A mode amid the bulk is a spike, to which no slice leads.
        if any(np.abs(offset).max() < 1 for offset in self._offsets):
            return 1.0
        for (axis, up), is_neck in self._ridges.items():
            missed = 0.0
            for cut in self._cuts(axis, up, _CHECK_SPACING, rng):
                missed += cut.sample.missed(ceiling)
                if missed > limit:
                    return min(missed, 1.0)
                if cut.sample.mass < _NO_MASS * limit:
                    break
            else:
                if is_neck:
                    return 1.0
            # Ridges may overlap, so their masses are not added.
            worst = max(worst, missed)
        return min(worst, 1.0)

    def uncovered(self, rng: np.random.Generator) -> Iterator[tuple[Gaussian, float]]:
        """Gaussians for the modes and the stretches of ridge that the proposal covers thinly, with their masses."""
        for mode in self.modes:
            if (sample := self._around(mode, rng)).mass > _WORTH_COVERING:
                yield mode, min(sample.mass, 1.0)
        for axis, up in self._ridges:
            for cut in self._cuts(axis, up, _COVER_SPACING, rng):
                if (mass := cut.sample.mass) < _WORTH_COVERING:
                    break
                if cut.sample.masses @ (cut.sample.log_weights > _THINLY_COVERED) > mass / 4:
                    yield cut.thick, min(mass, 1.0)

    @np.errstate(all="ignore")
    def _around(
        self, gaussian: Gaussian, rng: np.random.Generator, piece: _Slice | None = None, length: float = 1.0
    ) -> _Sample:
        """Draws that measure the mass around ``gaussian``, or in ``length`` of the ridge if it is that of a slice."""
        z = gaussian.sample(_SLICE_DRAWS, rng)
        logp = self.probe.logp(z) - self._log_evidence
        log_masses = logp - gaussian.log_prob(z) + (0.0 if piece is None else piece.log_window(z))
        return _Sample(length * np.exp(np.minimum(log_masses, 300)) / _SLICE_DRAWS, logp - self.log_proposal(z))

    @cached_property
    def _log_evidence(self) -> float:
        return float(np.logaddexp.reduce(self.log_ratios) - np.log(len(self.z)))

    @cached_property
    def _quantiles(self) -> Array:
        """The lower decile, median and upper decile of each coordinate."""
        return np.array([[weighted_quantile(x, self.weights, level) for x in self.z.T] for level in (0.1, 0.5, 0.9)])

    @property
    def _sds(self) -> Array:
        return np.maximum((self._quantiles[2] - self._quantiles[0]) / 2.56, 1e-300)

    @property
    def _offsets(self) -> list[Array]:
        return [(mode.mean - self._quantiles[1]) / self._sds for mode in self.modes]

    @property
    def _ridges(self) -> dict[tuple[int, bool], bool]:
        """For each axis and way along it, whether it leads to a mode."""
        necks = {(int(np.argmax(np.abs(row))), bool(row[np.argmax(np.abs(row))] > 0)): True for row in self._offsets}
        apart = np.std([p.mean for p in self.parts], axis=0) / np.median([p.sd for p in self.parts], axis=0)
        axes = [int(axis) for axis in np.argsort(-apart)[:_AXES] if apart[axis]]
        return {(axis, up): False for axis in axes for up in (False, True)} | necks

    def _cuts(self, axis: int, up: bool, spacing: float, rng: np.random.Generator) -> Iterator[_Cut]:
        """Slices from the outer decile on, first ``spacing`` sds apart, for as long as each is roughly Gaussian."""
        step, at = spacing * self._sds[axis] * (1 if up else -1), self._quantiles[2 if up else 0, axis]
        starts = self.z[[np.argmax(self.weights * (step * (self.z[:, axis] - at) >= 0))]]
        seen = float(self.weights @ (np.abs(self.z[:, axis] - at) < abs(step) / 2))
        for count in range(_MOST_SLICES):
            starts[:, axis] = at
            piece = _Slice(self.probe, axis, at, _THICKNESS * abs(step))
            with np.errstate(all="ignore"):
                heights = piece.logp(starts)
                if heights.max() == -np.inf or not (thin := find_mode(piece, starts[heights.argmax()]).gaussian):
                    return
            cut = _Cut(thin, axis, step, self._around(thin, rng, piece, abs(step)))
            # A slice with a funnel of its own seems empty. The first one shows that, since its mass is known.
            if cut.sample.masses.max() > _LARGEST_SHARE * cut.sample.mass or (not count and cut.sample.mass < seen / 3):
                return
            yield cut
            step *= _STRETCH
            at += step
            starts = np.array([thin.mean, thin.mean + step * cut.heading])
