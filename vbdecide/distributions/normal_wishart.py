"""The conjugate family of a Gaussian mixture: Dirichlet weights and normal-Wishart components."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from vbdecide.core.types import Array, Values
from vbdecide.distributions.densities import LOG_ROOT_TWO_PI
from vbdecide.distributions.noise import uniforms


@dataclass(frozen=True, eq=False)
class DirichletNormalWishart:
    """A distribution of ``weights``, ``means`` and ``precision_factors``; every field has one entry a component.

    The weights are Dirichlet(``concentration``). A component's precision, ``factor @ factor.T``, is
    Wishart(``df``, inverse of ``scatter``), and its mean is normal about ``mean`` with ``strength`` times it.
    """

    concentration: Array
    mean: Array
    strength: Array
    df: Array
    scatter: Array

    @cached_property
    def _root(self) -> Array:
        """The Cholesky factors of the inverses of ``scatter``."""
        return np.linalg.cholesky(np.linalg.inv(self.scatter))

    @cached_property
    def _bartlett_df(self) -> Array:
        return self.df[:, None] - np.arange(self.mean.shape[1])

    @cached_property
    def log_normaliser(self) -> float:
        """What :meth:`log_density` subtracts from its kernel."""
        d = self.mean.shape[1]
        dirichlet = special.gammaln(self.concentration).sum() - special.gammaln(self.concentration.sum())
        normal = d * (LOG_ROOT_TWO_PI - np.log(self.strength) / 2)
        gammas = special.gammaln(self._bartlett_df / 2).sum(axis=1) + d * (d - 1) / 4 * np.log(np.pi)
        wishart = self.df * (d / 2 * np.log(2) + log_diagonal(self._root).sum(axis=1)) + gammas
        return float(dirichlet + np.sum(normal + wishart - d * np.log(2)))

    def log_density(self, values: Values) -> tuple[Array, dict[str, Array]]:
        """The log density of a batch of constrained values, and its gradient in them."""
        weights, factors, gap = values["weights"], values["precision_factors"], values["means"] - self.mean
        white = np.einsum("nki,nkij->nkj", gap, factors)
        pull, spread = self.strength[:, None] * white, self.scatter @ factors
        value = np.log(weights) @ (self.concentration - 1) + (log_diagonal(factors) * self._bartlett_df).sum(
            axis=(1, 2)
        )
        value -= ((pull * white).sum(axis=(1, 2)) + (spread * factors).sum(axis=(1, 2, 3))) / 2
        in_factors = -spread - gap[..., None] * pull[:, :, None]
        own = np.arange(gap.shape[2])
        in_factors[..., own, own] += self._bartlett_df / factors[..., own, own]
        in_means = -np.einsum("nkij,nkj->nki", factors, pull)
        grads = {"weights": (self.concentration - 1) / weights, "means": in_means, "precision_factors": in_factors}
        return value - self.log_normaliser, grads

    def sample(self, n: int, rng: np.random.Generator, *, stratified: bool = False) -> dict[str, Array]:
        """Constrained draws, by Bartlett's decomposition. Only the normal noise is ever stratified."""
        k, d = self.mean.shape
        normals = special.ndtri(uniforms(n, k * d * (d + 1), rng, stratified=stratified)).reshape(n, d + 1, k, d)
        lower = np.tril(normals[:, 1:].transpose(0, 2, 1, 3), -1)
        lower[..., np.arange(d), np.arange(d)] = np.sqrt(
            np.maximum(rng.chisquare(self._bartlett_df, (n, k, d)), 1e-100)
        )
        factors = self._root @ lower
        moves = np.linalg.solve(factors.swapaxes(2, 3), normals[:, 0, :, :, None])[..., 0]
        return {
            # An empty component under a small concentration can round to a weight of zero.
            "weights": np.maximum(rng.dirichlet(self.concentration, n), 1e-300),
            "means": self.mean + moves / np.sqrt(self.strength)[:, None],
            "precision_factors": factors,
        }

    def typical(self) -> dict[str, Array]:
        """The mean weights, means and precisions, as a batch of one."""
        return {
            "weights": self.concentration[None] / self.concentration.sum(),
            "means": self.mean[None],
            "precision_factors": (self._root * np.sqrt(self.df)[:, None, None])[None],
        }

    def updated(self, data: Array, shares: Array) -> "DirichletNormalWishart":
        """The posterior when each row of ``data`` belongs to the components by ``shares``, shape (k, rows)."""
        counts = shares.sum(axis=1)
        strength = self.strength + counts
        mean = (self.strength[:, None] * self.mean + shares @ data) / strength[:, None]
        moved = mean - self.mean
        scatter = self.scatter + self.strength[:, None, None] * moved[:, :, None] * moved[:, None]
        scatter += [((data - centre).T * share) @ (data - centre) for centre, share in zip(mean, shares, strict=True)]
        return DirichletNormalWishart(self.concentration + counts, mean, strength, self.df + counts, scatter)

    def expected_log_joint(self, data: Array) -> Array:
        """The expected log of each component's weight times its density at each row, up to a constant."""
        log_det = special.psi(self._bartlett_df / 2).sum(axis=1) / 2 + log_diagonal(self._root).sum(axis=1)
        level = special.psi(self.concentration) + log_det - data.shape[1] / (2 * self.strength)
        squares = [
            (((data - centre) @ root) ** 2).sum(axis=1) for centre, root in zip(self.mean, self._root, strict=True)
        ]
        return level[:, None] - self.df[:, None] / 2 * np.array(squares)


def log_diagonal(matrices: Array) -> Array:
    """The logs of the diagonal of each matrix in a stack."""
    return np.log(np.diagonal(matrices, axis1=-2, axis2=-1))
