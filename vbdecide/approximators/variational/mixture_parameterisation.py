"""Local coordinates for a mixture: those of each component, then the logits of the weights."""

from typing import Any

import numpy as np
from scipy import special

from vbdecide.approximators.variational.parameterisations import Parameterisation
from vbdecide.core.types import Array
from vbdecide.distributions.densities import Gaussian, Mixture
from vbdecide.distributions.noise import matched_normals
from vbdecide.models.base import BaseModel
from vbdecide.numerics.chunked import log_ratios_at


def halves(model: BaseModel, q: Mixture, whole: Gaussian, rng: np.random.Generator) -> tuple[Gaussian, Gaussian]:
    """Two Gaussians to replace one component of ``q``. Equal halves would be a saddle of the ELBO.

    Moving them apart by d gains E[(log p - log q) (d'score)^2] / 2, so they part along that form's top eigenvector.
    """
    noise = matched_normals(max(2048, 16 * model.dim), model.dim, rng)
    z, scores = whole.push(noise), np.hstack([noise, (noise**2 - 1) / np.sqrt(2)])
    ratios = log_ratios_at(model, q, z)
    ratios = np.nan_to_num(np.maximum(ratios - np.median(ratios), -10), nan=-10, posinf=10)
    ratios -= ratios.mean()
    ratios -= scores @ np.linalg.lstsq(scores, ratios)[0]
    gains, directions = np.linalg.eigh((scores.T * ratios) @ scores / len(z))
    shift, spread = np.split(directions[:, -1] * min(2 * np.sqrt(abs(gains[-1])), 0.8), 2)
    first, second = (
        Gaussian(whole.push(sign * shift), whole.scale * np.exp(sign * spread / np.sqrt(2) - shift**2 / 2))
        for sign in (1, -1)
    )
    return first, second


class MixtureParameterisation(Parameterisation):
    """Every component gets the same number of draws, so the weights have an exact gradient."""

    def __init__(self, weights: Array, parts: list[Parameterisation]) -> None:
        self.logits, self.parts, self.strata = np.log(np.maximum(weights, 1e-12)), parts, len(parts)
        # The curvature in a component's coordinates is in proportion to its weight.
        unit = np.maximum(weights, 0.02) ** -0.5
        self.units = np.concatenate([np.repeat(unit, [part.size for part in parts]), unit])
        self.ends = np.cumsum([part.size for part in parts])
        self.size = len(self.units)

    def _split(self, x: Array) -> list[tuple[Parameterisation, Array]]:
        return list(zip(self.parts, np.split(x * self.units, self.ends)[:-1], strict=True))

    def log_shares(self, x: Array) -> Array:
        return np.asarray(special.log_softmax(self.logits + (x * self.units)[self.ends[-1] :]))

    def density(self, x: Array) -> Mixture:
        return Mixture(np.exp(self.log_shares(x)), tuple(part.density(own) for part, own in self._split(x)))

    def covers(self, x: Array) -> bool:
        return all(part.covers(own) for part, own in self._split(x))

    def noise(self, n: int, rng: np.random.Generator) -> list[Any]:
        return [part.noise(n, rng) for part in self.parts]

    def draw(self, x: Array, noise: list[Any]) -> Array:
        return np.vstack([part.draw(own, fixed) for (part, own), fixed in zip(self._split(x), noise, strict=True)])

    def _packed(self, x: Array, parts: list[Array], by_share: Array) -> Array:
        return np.concatenate([*parts, by_share - by_share.sum() * np.exp(self.log_shares(x))]) * self.units

    def _responsibilities(self, x: Array, z: Array) -> Array:
        terms = np.array([part.density(own).log_prob(z) for part, own in self._split(x)])
        return np.asarray(special.softmax(terms + self.log_shares(x)[:, None], axis=0))

    def pull_back(self, x: Array, noise: list[Any], slopes: Array) -> Array:
        runs = zip(self._split(x), noise, np.split(slopes, self.strata), strict=True)
        return self._packed(x, [part.pull_back(own, *run) for (part, own), *run in runs], np.zeros(self.strata))

    def slopes(self, x: Array, z: Array) -> Array:
        pairs = zip(self._split(x), self._responsibilities(x, z), strict=True)
        return np.asarray(sum(share[:, None] * part.slopes(own, z) for (part, own), share in pairs))

    def score(self, x: Array, z: Array, weights: Array) -> Array:
        shares = self._responsibilities(x, z) * weights
        parts = [part.score(own, z, share) for (part, own), share in zip(self._split(x), shares, strict=True)]
        return self._packed(x, parts, shares.sum(axis=1))

    def pathwise(self, x: Array, noise: Any, z: Array, gradients: Array, weights: Array, by_share: Array) -> Array:
        through_weights = self._packed(x, [np.zeros(self.ends[-1])], by_share)
        return super().pathwise(x, noise, z, gradients, weights, by_share) + through_weights
