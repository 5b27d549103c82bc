"""A variational problem, and the numbers of draws that suit it."""

import math
from dataclasses import dataclass

import numpy as np

from vbdecide.approximators.variational.families import Family
from vbdecide.approximators.variational.gradients import Gradient
from vbdecide.approximators.variational.objectives import Objective, ReverseKL
from vbdecide.approximators.variational.parameterisations import Parameterisation
from vbdecide.models.base import BaseModel

_MOST_CELLS = 12_000_000
_MOST_DRAWS = 2**17
_MATCHED_DIMENSIONS = 250


@dataclass(frozen=True, eq=False)
class VariationalProblem:
    """What is to be fitted, and how exactly."""

    model: BaseModel
    family: Family
    objective: Objective
    gradient: Gradient
    tolerance: float

    @property
    def most_draws(self) -> int:
        """The most that one round may hold in memory."""
        return min(_MOST_DRAWS, _MOST_CELLS // self.model.dim)

    @property
    def pathwise_elbo(self) -> bool:
        """Whether this is the plain ELBO with draws that follow the fit, which few draws estimate from afar."""
        return self.gradient.moves_draws and isinstance(self.objective, ReverseKL)

    @property
    def nearly_flat(self) -> bool:
        """Whether the objective hardly changes in some directions, so that few draws can misjudge even the sign."""
        return self.family.multimodal or self.objective.group > 1

    @property
    def _fewest_if_flat(self) -> int:
        return 64 * max(self.objective.group, int(np.clip(self.model.dim, 4, 32))) if self.nearly_flat else 0

    def draws(self, wanted: float) -> int:
        """The next usable number of draws: pairs of whole groups, within the memory limit."""
        unit = 2 * self.objective.group
        return unit * max(1, min(math.ceil(wanted / unit), self.most_draws // unit))

    def first_draws(self) -> int:
        """Enough to reach the tails, and to match every covariance unless that is dear and the family has none."""
        dim = self.model.dim
        if not self.gradient.moves_draws:
            return self.draws(max(2048, 20 * dim))
        matched = 2 * dim + 12 if dim <= _MATCHED_DIMENSIONS or self.family.holds_dependence else 0
        return self.draws(max(256, matched, 4 * self._fewest_if_flat))

    def fewest_draws(self, parameterisation: Parameterisation) -> int:
        """The number of draws on which the objective has about the right curvature."""
        own = parameterisation.fewest_draws or 4 * self.model.dim + 24
        if self.pathwise_elbo:
            least = 0
        elif self.gradient.moves_draws:
            # A bound that rewards its best draws can be raised by fitting those, more so the more coordinates it has.
            least = max(256, 16 * self.model.dim)
        else:
            least = 256
        return self.draws(max(own, self._fewest_if_flat, least))
