"""Changes of variables under which a posterior is close to a standard normal.

A transport is an affine map followed by one rescaling for each scale parameter. Sampling is exact under any
transport; a good one only makes it fast.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vbdecide.core.types import Array
from vbdecide.numerics.sparse_hessian import Basis
from vbdecide.numerics.target import Target

#: Takes gradients of a log density after a map, and gives those before it, Jacobian included.
PullBack = Callable[[Array], Array]


@dataclass(frozen=True, eq=False)
class Affine:
    """``shift + basis.matrix @ u``."""

    shift: Array
    basis: Basis

    @classmethod
    def identity(cls, dim: int) -> "Affine":
        """The map that changes nothing."""
        return cls(np.zeros(dim), Basis(np.eye(dim), np.eye(dim)))

    def forward(self, u: Array) -> Array:
        """Points from standardised rows."""
        return np.asarray(self.shift + u @ self.basis.matrix.T)

    def inverse(self, x: Array) -> Array:
        """Standardised rows from points."""
        return np.asarray((x - self.shift) @ self.basis.inverse.T)


class ScaleTerms(NamedTuple):
    """Functions of a scale parameter's distance from its centre, each with a row for each point."""

    ratio: Array
    ratio_slope: Array
    features: Array
    feature_slopes: Array

    @classmethod
    def at(cls, distance: Array, power: float, reach: float) -> "ScaleTerms":
        """``ratio`` is ``exp(power * distance)``. The features span a line, the ratio and its root.

        Beyond ``reach`` none of them changes, so that far from the draws it was fitted to, a transport is affine.
        """
        held = np.clip(distance, -reach, reach)
        moving, root = held == distance, np.exp(power * held / 2)
        features, slopes = np.ones((2, 4, len(distance)))
        features[1:] = held, root - 1 - power * held / 2, (root - 1) ** 2
        slopes[0], slopes[2], slopes[3] = 0, power / 2 * (root - 1), power * root * (root - 1)
        ratio = root**2
        return cls(ratio[:, None], (power * moving * ratio)[:, None], features.T, (slopes * moving).T)


@dataclass(frozen=True)
class TailStretch:
    """An increasing map that is linear on one side and quadratic on the other, the lower if ``bend`` is positive.

    A log scale's lower tail is exponential, and chains cross it slowly. This gives it a normal tail.
    """

    bend: float = 0.0
    width: float = 1.0

    def at(self, w: Array) -> tuple[Array, Array, Array]:
        """The map's value and its first two derivatives."""
        depth = -np.sign(self.bend) * w / self.width
        root = np.sqrt(depth**2 + 1)
        square = (depth + root) ** 2 / 4
        second = -2 * self.bend / self.width * square * (2 - depth / root) / root**2
        return w - self.bend * self.width * (square - 0.25), 1 + 2 * abs(self.bend) * square / root, second

    def inverse(self, values: Array) -> Array:
        """By Newton's method, which converges since the map is convex or concave."""
        w = values
        for _ in range(60 if self.bend else 0):
            value, slope, _ = self.at(w)
            w = w - (step := (value - values) / slope)
            if not np.any(np.abs(step) > 1e-12 * (self.width + np.abs(w))):
                break
        return w


@dataclass(frozen=True, eq=False)
class Rescaling:
    """Moves and stretches the other coordinates with one log scale, as their posterior given that scale does.

    If effects are Gaussian given a scale, their precision is ``A + B * scale ** power``, in the centred form and in
    the non-centred one. In ``axes``, which make both matrices diagonal, each coordinate has the relative precision
    ``1 - share + share * ratio``, and a mean that is a sum of a few terms over that. This learns partial centring
    (Gorinova, Moore and Hoffman 2020) from the density alone.

    Attributes
    ----------
    scale
        The coordinate of the log scale. ``axes`` leaves it as it is.
    share, mean_terms
        For each axis, the share of its precision that the scale sets, and the coefficients of the features.
    trend
        The line through the axes' means. It is taken off first, so that the map is near the identity.
    stretch
        The map of the scale itself.
    """

    scale: int
    power: float
    reach: float
    axes: Affine
    share: Array
    mean_terms: Array
    trend: Array
    stretch: TailStretch = TailStretch()

    def _conditional(self, distance: Array) -> tuple[ScaleTerms, Array, Array]:
        terms = ScaleTerms.at(distance, self.power, self.reach)
        variance = 1 / (1 + self.share * (terms.ratio - 1))
        return terms, terms.features @ self.mean_terms * variance, variance

    def _line(self, w: Array) -> Array:
        return np.asarray(self.trend[0] + w[:, None] * self.trend[1])

    def forward(self, v: Array) -> tuple[Array, Array, PullBack]:
        """The image of ``v``, the log Jacobian determinant, and the pull-back of gradients."""
        y = self.axes.inverse(v)
        distance, slope, second = self.stretch.at(y[:, self.scale])
        terms, mean, variance = self._conditional(distance)
        sd = np.sqrt(variance)
        deviation = sd * (y - self._line(y[:, self.scale]))
        deviation[:, self.scale] = distance

        def pull_back(gradient: Array) -> Array:
            gradient = gradient @ self.axes.basis.matrix
            log_sd_slope = -0.5 * terms.ratio_slope * self.share * variance
            velocity = terms.feature_slopes @ self.mean_terms * variance + log_sd_slope * (2 * mean + deviation)
            along_scale = gradient[:, self.scale] + np.sum(gradient * velocity + log_sd_slope, axis=1)
            pulled = gradient * sd
            pulled[:, self.scale] = slope * along_scale + second / slope - pulled @ self.trend[1]
            return np.asarray(pulled @ self.axes.basis.inverse)

        return self.axes.forward(mean + deviation), np.log(sd).sum(axis=1) + np.log(slope), pull_back

    def inverse(self, x: Array) -> Array:
        """The points whose image is ``x``."""
        y = self.axes.inverse(x)
        _, mean, variance = self._conditional(y[:, self.scale])
        w = self.stretch.inverse(y[:, self.scale])
        y = self._line(w) + (y - mean) / np.sqrt(variance)
        y[:, self.scale] = w
        return self.axes.forward(y)

    def pulled_back(self, x: Array, gradient: Array) -> tuple[Array, Array]:
        """Points and the gradients at them, before this map."""
        v = self.inverse(x)
        return v, self.forward(v)[2](gradient)


class Points(NamedTuple):
    """Rows in standardised coordinates and in the target's own, each with its log density and gradient."""

    u: Array
    logp: Array
    grad: Array
    x: Array
    own_logp: Array
    own_grad: Array

    def rows(self, index: Array) -> "Points":
        """The chosen rows."""
        return Points(*(values[index] for values in self))

    def where(self, keep: Array, other: "Points") -> "Points":
        """These rows where ``keep`` holds, and the other's elsewhere."""
        return Points(
            *(np.where(keep if a.ndim == 1 else keep[:, None], a, b) for a, b in zip(self, other, strict=True))
        )


@dataclass(frozen=True, eq=False)
class Transported:
    """A target in standardised coordinates. The last of ``rescalings`` is applied first."""

    target: Target
    affine: Affine
    rescalings: tuple[Rescaling, ...] = ()

    @property
    def dim(self) -> int:
        """The number of coordinates."""
        return self.target.dim

    def forward(self, u: Array) -> tuple[Array, Array, list[PullBack]]:
        """The target's points, the log Jacobian determinant up to a constant, and each rescaling's pull-back."""
        x, log_jacobian, pull_backs = self.affine.forward(u), np.zeros(len(u)), []
        for rescaling in reversed(self.rescalings):
            x, term, pull_back = rescaling.forward(x)
            log_jacobian += term
            pull_backs.append(pull_back)
        return x, log_jacobian, pull_backs

    def inverse(self, x: Array) -> Array:
        """The standardised coordinates of the target's points."""
        for rescaling in self.rescalings:
            x = rescaling.inverse(x)
        return self.affine.inverse(x)

    def points(self, u: Array, known: tuple[Array, Array] | None = None) -> Points:
        """Evaluate at ``u``. ``known`` holds the target's own log density and gradient there, if they are at hand."""
        x, log_jacobian, pull_backs = self.forward(u)
        logp, own_grad = known or self.target.logp_and_grad(x)
        grad = own_grad
        for pull_back in reversed(pull_backs):
            grad = pull_back(grad)
        return Points(u, logp + log_jacobian, np.asarray(grad @ self.affine.basis.matrix), x, logp, own_grad)

    def adopt(self, points: Points) -> Points:
        """The same points of the target, which another transport evaluated."""
        return self.points(self.inverse(points.x), (points.own_logp, points.own_grad))

    def logp(self, z: Array) -> Array:
        """The log density of standardised rows, up to a constant."""
        x, log_jacobian, _ = self.forward(z)
        return self.target.logp(x) + log_jacobian

    def logp_and_grad(self, z: Array) -> tuple[Array, Array]:
        """:meth:`logp` and its gradient."""
        points = self.points(z)
        return points.logp, points.grad

    def hessian(self, z: Array) -> None:
        """Second derivatives never come cheaply here."""

    def initial_point(self) -> Array:
        """The centre."""
        return np.zeros(self.dim)
