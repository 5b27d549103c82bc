"""What a search of the density found: its modes and their rough masses."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from vbdecide.core.types import Array
from vbdecide.distributions.densities import Gaussian

#: Modes whose mass is this many nats below the heaviest's are dropped.
MASSLESS_NATS = 20.0
#: Chains cross a valley of this depth by themselves.
CROSSABLE_NATS = 2.0
# A mode with a ten-thousandth of the mass.
_NOTABLE_NATS = 9.2


@dataclass(frozen=True, eq=False)
class Peak:
    """Where a climb ended, as a Gaussian of the width there, and the log density at its centre.

    A peak is not ``settled`` if the density was still rising, as it does without end in a funnel's neck. One that
    ``is_bulk`` stands for the region that Markov chains have explored, and its centre need not be a mode. One that
    ``is_weighed`` has had its mass checked on shells around it, which gave its ``mass_correction``. The rows of
    ``axes`` are the model's own axes as unit vectors, where the coordinates mix them.
    """

    gaussian: Gaussian
    logp: float
    settled: bool = True
    is_bulk: bool = False
    mass_correction: float = 0.0
    is_weighed: bool = False
    axes: Array | None = None

    @property
    def log_mass(self) -> float:
        """Laplace's estimate of the log of the mass around the peak, corrected where the peak is not Gaussian."""
        return (
            self.logp + self.mass_correction + self.gaussian.log_det + self.gaussian.dim / 2 * float(np.log(2 * np.pi))
        )

    def may_rival(self, heaviest: "Peak", nats: float) -> bool:
        """Whether its mass may be within ``nats`` of the heaviest's. Laplace's error grows with the dimension."""
        return self.log_mass >= heaviest.log_mass - nats - min(self.gaussian.dim / 4, 100)


@dataclass(frozen=True, eq=False)
class Modes:
    """The result of a search for modes.

    Attributes
    ----------
    peaks
        The modes that hold any mass, heaviest first. If no climb settled, the end of the first.
    summit
        The highest log density seen, which may be at a point that holds no mass.
    guide
        A Gaussian that is roughly as wide as the bulk of the heaviest mode.
    complete
        False if new modes were still turning up when the search had to stop.
    """

    peaks: tuple[Peak, ...]
    summit: float
    guide: Gaussian
    complete: bool = True

    @cached_property
    def shares(self) -> Array:
        """Each peak's rough share of the mass."""
        return np.asarray(special.softmax([peak.log_mass for peak in self.peaks]))

    def notable(self) -> "Modes":
        """The same without the modes that are too light to matter to any verdict."""
        return replace(self, peaks=tuple(peak for peak in self.peaks if peak.may_rival(self.peaks[0], _NOTABLE_NATS)))

    @property
    def is_only_bulk(self) -> bool:
        """Whether the region that chains have explored is the one notable mode."""
        return all(peak.is_bulk for peak in self.notable().peaks)

    def nearest(self, z: Array) -> Array:
        """For each row, the index of the peak that accounts for it best."""
        return np.asarray(np.argmax([peak.log_mass + peak.gaussian.log_prob(z) for peak in self.peaks], axis=0))
