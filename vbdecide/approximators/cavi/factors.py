"""The densities that exact coordinate ascent arrives at."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from vbdecide.core.errors import FitError
from vbdecide.core.types import Array
from vbdecide.distributions.densities import Density, Gaussian
from vbdecide.distributions.noise import uniforms
from vbdecide.distributions.normal_wishart import DirichletNormalWishart
from vbdecide.models.mixtures.clustering import BayesianMixture
from vbdecide.models.priors import ScalePrior
from vbdecide.numerics.quadrature import Declined, Tabulated, tabulate_log_scales

# The ascent compares ELBOs that differ by a millionth, so the normaliser must be better than that.
_TOLERANCE = 1e-5


@dataclass(frozen=True, eq=False)
class ScaleFactor:
    """The best factor of a log scale ``log s``, whatever its prior; ``guess`` is a rough value of it.

    It is the prior times ``s ** -count * exp(-squares / (2 s ** 2) - precision * (s - centre) ** 2 / 2)``.
    """

    prior: ScalePrior
    guess: float
    count: float = 0.0
    squares: float = 0.0
    precision: float = 0.0
    centre: float = 0.0

    def log_kernel(self, log_scale: Array) -> Array:
        """The unnormalised log density."""
        misfit = self.squares * np.exp(-2 * log_scale) + self.precision * (np.exp(log_scale) - self.centre) ** 2
        return self.prior.of_log(log_scale)[0] - self.count * log_scale - misfit / 2

    @cached_property
    def grid(self) -> Tabulated:
        """The factor on a grid, with its log normaliser."""
        try:
            return tabulate_log_scales(lambda rows: self.log_kernel(rows[:, 0]), np.array([self.guess]), _TOLERANCE)
        except Declined:
            raise FitError("The factor of a scale cannot be normalised; give that scale a proper prior.") from None

    def expectation(self, function: Callable[[Array], Array]) -> float:
        """The mean of a function of the scale itself."""
        return self.grid.expectation(lambda rows: function(np.exp(rows[:, 0])))


@dataclass(frozen=True, eq=False)
class GaussianWithScale(Density):
    """A Gaussian with one independent log scale put in at ``position``."""

    gaussian: Gaussian
    scale: ScaleFactor
    position: int

    @property
    def dim(self) -> int:
        return self.gaussian.dim + 1

    def sample(self, n: int, rng: np.random.Generator, *, stratified: bool = False) -> Array:
        levels = uniforms(n, self.dim, rng, stratified=stratified)
        others = self.gaussian.push(special.ndtri(levels[:, 1:]))
        return np.insert(others, self.position, self.scale.grid.quantiles(levels[:, :1])[:, 0], axis=1)

    def log_prob(self, z: Array) -> Array:
        own = self.scale.log_kernel(z[:, self.position]) - self.scale.grid.log_total
        return own + self.gaussian.log_prob(np.delete(z, self.position, axis=1))


@dataclass(frozen=True, eq=False)
class MixtureFactors(Density):
    """The factors of a mixture model's parameters, on its unconstrained scale."""

    model: BayesianMixture
    factors: DirichletNormalWishart

    @property
    def dim(self) -> int:
        return self.model.dim

    def sample(self, n: int, rng: np.random.Generator, *, stratified: bool = False) -> Array:
        return self.model.unconstrain(self.factors.sample(n, rng, stratified=stratified))

    def log_prob(self, z: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.fmax(self.factors.log_density(self.model.parameters(z))[0] + self.model.log_jacobian(z), -np.inf)
