"""Lay a density's modes over one another, so that one chain weighs them all (Warp-U; Wang, Jones and Meng 2022)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from vbdecide.core.types import Array
from vbdecide.distributions import scale_matrix
from vbdecide.distributions.densities import Gaussian
from vbdecide.references.mcmc.transport import Transported


@dataclass(frozen=True, eq=False)
class Warped:
    """The density of a point's standardised position in one of the ``parts``, chosen by its responsibility there.

    It has one mode if each part suits a mode of the target. Sampling is exact whatever the parts and ``shares`` are.
    """

    target: Transported
    parts: tuple[Gaussian, ...]
    shares: Array

    @property
    def dim(self) -> int:
        """The number of coordinates."""
        return self.target.dim

    @cached_property
    def _log_heights(self) -> Array:
        return np.log(self.shares) - [part.log_det for part in self.parts]

    def _terms(self, u: Array) -> tuple[Array, Array, Array, Array]:
        """For each part and row: the log term, its gradient, the model's point and the model's log density."""
        images = np.vstack([part.push(u) for part in self.parts])
        points = self.target.points(images)
        positions = [part.whiten(images) for part in self.parts]
        logs = self._log_heights[:, None] - 0.5 * np.sum(np.square(positions), axis=2)
        log_mixture = np.logaddexp.reduce(logs)
        slope = points.grad.copy()
        for part, position, log in zip(self.parts, positions, logs, strict=True):
            slope += np.exp(log - log_mixture)[:, None] * scale_matrix.pushed_forward(part.scale, position)
        count = len(self.parts)
        terms = (points.logp - log_mixture).reshape(count, -1) + np.log(self.shares)[:, None] - 0.5 * np.vecdot(u, u)
        slopes = [
            scale_matrix.pulled_back(p.scale, s) - u for p, s in zip(self.parts, np.split(slope, count), strict=True)
        ]
        return terms, np.array(slopes), points.x.reshape(count, *u.shape), points.own_logp.reshape(count, -1)

    @np.errstate(all="ignore")
    def logp_and_grad(self, z: Array) -> tuple[Array, Array]:
        """The log density, up to a constant, and its gradient."""
        terms, slopes, *_ = self._terms(z)
        total = np.logaddexp.reduce(terms)
        return total, np.nan_to_num(np.einsum("kn,knd->nd", np.exp(terms - total), slopes))

    def logp(self, z: Array) -> Array:
        """The log density, up to a constant."""
        return self.logp_and_grad(z)[0]

    def hessian(self, z: Array) -> None:
        """Second derivatives never come cheaply here."""

    def initial_point(self) -> Array:
        """The centre."""
        return np.zeros(self.dim)

    @np.errstate(all="ignore")
    def unwarped(self, u: Array, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        """Draw each row's part. Gives the model's points, its log density there, and the parts."""
        terms, _, x, logp = self._terms(u)
        parts = np.argmax(special.log_softmax(terms, axis=0) + rng.gumbel(size=terms.shape), axis=0)
        rows = np.arange(len(u))
        return x[parts, rows], logp[parts, rows], parts
