"""What a search of the density found: its modes and their rough masses."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from vbdecide.core.densities import Gaussian
from vbdecide.core.types import Array


@dataclass(frozen=True, eq=False)
class Peak:
    """Where a climb ended, as a Gaussian with the curvature there, and the log density at its centre."""

    gaussian: Gaussian
    logp: float

    @property
    def log_mass(self) -> float:
        """Laplace's estimate of the log of the mass around the peak."""
        return self.logp + self.gaussian.log_det + self.gaussian.dim / 2 * float(np.log(2 * np.pi))


@dataclass(frozen=True, eq=False)
class Survey:
    """The peaks of a density, heaviest first. ``complete`` is false if there were too many to keep."""

    peaks: tuple[Peak, ...]
    complete: bool = True

    @cached_property
    def shares(self) -> Array:
        """Each peak's rough share of the mass."""
        return np.asarray(special.softmax([peak.log_mass for peak in self.peaks]))

    def modes(self, least_share: float) -> list[Peak]:
        """The peaks with at least this share."""
        return [peak for peak, share in zip(self.peaks, self.shares, strict=True) if share >= least_share]

    def nearest(self, z: Array) -> Array:
        """For each row, the index of the peak that accounts for it best."""
        return np.asarray(np.argmax([peak.log_mass + peak.gaussian.log_prob(z) for peak in self.peaks], axis=0))
