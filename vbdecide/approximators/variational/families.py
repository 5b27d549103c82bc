"""The sets of distributions that a fit chooses among, all on the model's unconstrained scale."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import linalg

from vbdecide.approximators.variational.mixture_parameterisation import MixtureParameterisation, halves
from vbdecide.approximators.variational.parameterisations import (
    GaussianParameterisation,
    LowRankParameterisation,
    MeanFieldParameterisation,
    Parameterisation,
    SmallLowRankParameterisation,
    StudentParameterisation,
)
from vbdecide.core.errors import InputError, check_count, check_positive, unknown
from vbdecide.core.types import Array
from vbdecide.distributions import densities
from vbdecide.distributions.densities import Density, Gaussian, IndependentT
from vbdecide.distributions.low_rank import LowRankGaussian
from vbdecide.distributions.scale_matrix import cholesky_of, dense
from vbdecide.models.base import BaseModel
from vbdecide.numerics.curvature import DENSE_LIMIT

FULL_COVARIANCE_LIMIT = 1000
_SMALL = 100


@dataclass(frozen=True)
class Family(ABC):
    """A variational family. A new one gives a member to start from and a parameterisation around any member."""

    name: ClassVar[str]
    multimodal: ClassVar[bool] = False

    @property
    def holds_dependence(self) -> bool:
        """Whether members have a full covariance, which then serves to precondition the mean."""
        return False

    @abstractmethod
    def nearest(self, model: BaseModel, guess: Density, rng: np.random.Generator) -> Density:
        """A member near ``guess``, a rough posterior: ``guess`` itself if it is a member."""

    @abstractmethod
    def parameterise(self, model: BaseModel, member: Any, basis: Array | None) -> Parameterisation:
        """Coordinates around ``member``. ``basis`` whitens the posterior; None asks for the member's own scale."""

    def unsplit(self, guess: Density) -> "Family":
        """The family to fit first, with no more components than ``guess`` has; this one unless it is a mixture."""
        return self


def _full(guess: Density) -> Gaussian:
    if guess.dim > FULL_COVARIANCE_LIMIT:
        raise InputError(
            f"A full covariance is limited to {FULL_COVARIANCE_LIMIT} parameters, but the model has {guess.dim}; "
            "use 'lowrank' or 'meanfield'."
        )
    gaussian = guess.as_gaussian()
    return Gaussian(gaussian.mean, dense(gaussian.scale))


@dataclass(frozen=True)
class MeanField(Family):
    """Independent Gaussians."""

    name = "meanfield"

    def nearest(self, model: BaseModel, guess: Density, rng: np.random.Generator) -> Gaussian:
        gaussian = guess.as_gaussian()
        return Gaussian(gaussian.mean, gaussian.conditional_sd)

    def parameterise(self, model: BaseModel, member: Gaussian, basis: Array | None) -> Parameterisation:
        return MeanFieldParameterisation(member, member.scale if basis is None else basis, model)


@dataclass(frozen=True)
class FullRank(Family):
    """A Gaussian with any covariance."""

    name = "fullrank"

    @property
    def holds_dependence(self) -> bool:
        return True

    def nearest(self, model: BaseModel, guess: Density, rng: np.random.Generator) -> Gaussian:
        return _full(guess)

    def parameterise(self, model: BaseModel, member: Gaussian, basis: Array | None) -> Parameterisation:
        return GaussianParameterisation(member, member.scale)


@dataclass(frozen=True)
class BlockMeanField(Family):
    """Independent blocks, each a Gaussian with any covariance.

    Parameters
    ----------
    blocks
        Each block lists parameter names or positions in the unconstrained vector. Whatever no block lists is
        independent. By default each parameter is one block.
    """

    name = "block"
    blocks: Sequence[Sequence[str | int]] | None = None

    def __post_init__(self) -> None:
        if self.blocks is not None:
            blocks = tuple((block,) if isinstance(block, str | int) else tuple(block) for block in self.blocks)
            object.__setattr__(self, "blocks", blocks)

    def _labels(self, model: BaseModel) -> Array:
        """The block of each unconstrained coordinate."""
        if model.dim > DENSE_LIMIT:
            raise InputError(f"Blocks are limited to {DENSE_LIMIT} parameters in all; use 'lowrank' or 'meanfield'.")
        # A name stands for the coordinates that its unconstrained values fill, found by blanking them.
        values = model.constrain(model.initial_point()[None])
        positions: dict[Any, Any] = {i: [i] for i in range(model.dim)}
        for name in model.parameter_names:
            blanked = model.unconstrain(values | {name: np.full(values[name].shape, np.nan)})
            positions[name] = np.flatnonzero(np.isnan(blanked[0]))
        labels = -1 - np.arange(model.dim)
        for label, block in enumerate(self.blocks or [[name] for name in model.parameter_names]):
            for item in block:
                if item not in positions:
                    raise unknown("parameter", item, model.parameter_names)
                if self.blocks and np.any(labels[positions[item]] >= 0):
                    raise InputError(f"{item!r} is listed twice in blocks; put each parameter in one block.")
                labels[positions[item]] = label
        return labels

    def nearest(self, model: BaseModel, guess: Density, rng: np.random.Generator) -> Gaussian:
        labels, gaussian = self._labels(model), guess.as_gaussian()
        inverse, scale = gaussian.inverse_scale, np.zeros((model.dim, model.dim))
        for label in np.unique(labels):
            block = np.flatnonzero(labels == label)
            scale[np.ix_(block, block)] = cholesky_of(linalg.inv(cholesky_of(inverse[:, block].T)).T)
        return Gaussian(gaussian.mean, scale)

    def parameterise(self, model: BaseModel, member: Gaussian, basis: Array | None) -> Parameterisation:
        labels = self._labels(model)
        free = np.nonzero(np.tril(labels == labels[:, None], -1))
        return GaussianParameterisation(member, member.scale if basis is None else basis, free)


@dataclass(frozen=True)
class LowRank(Family):
    """A Gaussian whose covariance is a diagonal plus a few factors.

    Parameters
    ----------
    rank
        The number of factors, which is cut to the number of parameters.
    """

    name = "lowrank"
    rank: int = 5

    def __post_init__(self) -> None:
        check_count("rank", self.rank)

    def nearest(self, model: BaseModel, guess: Density, rng: np.random.Generator) -> LowRankGaussian:
        rank = min(self.rank, model.dim)
        if isinstance(guess, LowRankGaussian) and guess.factor.shape[1] == rank:
            return guess
        gaussian = guess.as_gaussian()
        diagonal = gaussian.conditional_sd
        # No factor starts at zero, which is a saddle.
        if gaussian.scale.ndim == 1:
            factor = 0.3 * np.linalg.qr(rng.standard_normal((model.dim, rank)))[0]
            return LowRankGaussian(gaussian.mean, diagonal, diagonal[:, None] * factor)
        scaled = gaussian.scale / diagonal[:, None]
        variances, directions = linalg.eigh(scaled @ scaled.T, subset_by_index=(model.dim - rank, model.dim - 1))
        # With factors to spare, a smaller diagonal makes the match exact.
        floor = 0.9 * variances[0] if rank == model.dim else 1.0
        factor = directions * np.sqrt(np.maximum(variances - floor, 0.1 * floor))
        return LowRankGaussian(gaussian.mean, diagonal * np.sqrt(floor), diagonal[:, None] * factor)

    def parameterise(self, model: BaseModel, member: LowRankGaussian, basis: Array | None) -> Parameterisation:
        if basis is None:
            basis = member.as_gaussian().scale if model.dim <= DENSE_LIMIT else member.diagonal
        return (SmallLowRankParameterisation if model.dim <= _SMALL else LowRankParameterisation)(member, basis)


@dataclass(frozen=True)
class StudentT(Family):
    """A multivariate Student t.

    Parameters
    ----------
    df
        The degrees of freedom; by default they are fitted, between 1 and 300.
    independent
        Use a product of univariate t distributions: the mean-field t family.
    """

    name = "student_t"
    df: float | None = None
    independent: bool = False

    def __post_init__(self) -> None:
        if self.df is not None:
            check_positive("df", self.df)

    @property
    def holds_dependence(self) -> bool:
        return not self.independent

    def nearest(self, model: BaseModel, guess: Density, rng: np.random.Generator) -> Density:
        kind = IndependentT if self.independent else densities.MultivariateT
        if isinstance(guess, IndependentT | densities.MultivariateT) and type(guess) is kind:
            scale = guess.scale if self.independent else dense(guess.scale)
            return kind(guess.mean, scale, self.df or guess.df)
        gaussian = MeanField().nearest(model, guess, rng) if self.independent else _full(guess)
        return kind(gaussian.mean, gaussian.scale, self.df or 30.0)

    def parameterise(self, model: BaseModel, member: Any, basis: Array | None) -> Parameterisation:
        return StudentParameterisation(
            member, basis if self.independent and basis is not None else member.scale, self.df is None
        )


@dataclass(frozen=True)
class GaussianMixture(Family):
    """A mixture of full-rank Gaussians.

    Parameters
    ----------
    components
        By default one for each mode that a search finds, and at least two.
    """

    name = "mixture"
    multimodal = True
    components: int | None = None

    def __post_init__(self) -> None:
        if self.components is not None:
            check_count("components", self.components)

    @property
    def holds_dependence(self) -> bool:
        return True

    def nearest(self, model: BaseModel, guess: Density, rng: np.random.Generator) -> Density:
        mixture = guess if isinstance(guess, densities.Mixture) else densities.Mixture(np.ones(1), (guess,))
        count = self.components or max(2, len(mixture.weights))
        heaviest = np.argsort(-mixture.weights)[:count]
        weights, parts = list(mixture.weights[heaviest]), [_full(mixture.components[i]) for i in heaviest]
        while len(parts) < count:
            split = int(np.argmax(weights))
            current = densities.Mixture(np.array(weights) / sum(weights), tuple(parts))
            parts[split], other = halves(model, current, parts[split], rng)
            parts.append(other)
            weights[split] /= 2
            weights.append(weights[split])
        return densities.Mixture(np.array(weights) / sum(weights), tuple(parts))

    def unsplit(self, guess: Density) -> Family:
        # Splitting is best done at the optimum of the components that there are.
        found = len(guess.weights) if isinstance(guess, densities.Mixture) else 1
        return FullRank() if found == 1 else GaussianMixture(min(found, self.components or found))

    def parameterise(self, model: BaseModel, member: Any, basis: Array | None) -> Parameterisation:
        return MixtureParameterisation(
            member.weights, [GaussianParameterisation(part, part.scale) for part in member.components]
        )
