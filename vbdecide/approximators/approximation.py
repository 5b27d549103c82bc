"""A fitted approximation: something that draws, and gives its density where it has one."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from vbdecide.core.densities import Density
from vbdecide.core.draws import Draws, Source
from vbdecide.core.errors import check_count
from vbdecide.core.types import Seed
from vbdecide.models.base import BaseModel


@dataclass(frozen=True)
class Convergence:
    """How a fit ended. ``trace`` holds the objective, which rises, after each iteration."""

    converged: bool
    message: str
    evaluations: int = 0
    trace: tuple[float, ...] = ()


@dataclass(frozen=True, eq=False, kw_only=True)
class Approximation(ABC):
    """An approximate posterior.

    Attributes
    ----------
    method
        The name of the method that made it.
    model
        The model whose posterior it approximates, if known.
    density
        Its density on the model's unconstrained scale, if it has one.
    convergence
        How the fit ended, if known.
    """

    method: str
    model: BaseModel | None = None
    density: Density | None = None
    convergence: Convergence | None = None

    @abstractmethod
    def sample(self, n: int, rng: Seed = None, *, stratified: bool = False) -> Draws:
        """``n`` independent draws, indexed by name; more evenly spread ones if ``stratified``."""


@dataclass(frozen=True, eq=False, kw_only=True)
class DensityApproximation(Approximation):
    """An approximation given by a density on a model's unconstrained scale."""

    model: BaseModel
    density: Density

    def sample(self, n: int, rng: Seed = None, *, stratified: bool = False) -> Draws:
        z = self.density.sample(check_count("n", n, 2), np.random.default_rng(rng), stratified=stratified)
        return self.model.to_draws(z, source=Source(method=self.method, independent=True))
