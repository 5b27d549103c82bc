"""The mean response and new outcomes of a regression, as functions of named draws."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from vbdecide.core.batches import batches
from vbdecide.core.errors import InputError
from vbdecide.core.types import Array, Values
from vbdecide.distributions.noise import uniforms
from vbdecide.models.base import parameter_draws
from vbdecide.models.builtin import CACHE_CELLS
from vbdecide.models.regression.families.base import ResponseFamily
from vbdecide.models.regression.rows import Rows

_MOST_OUTCOMES = 2**29


@dataclass(frozen=True, eq=False)
class Predictor:
    """A simulator of new outcomes for some rows, which also knows their mean and their distribution.

    Attributes
    ----------
    labels
        The labels of the coefficients, then of each grouping's effects, under their variables' names.
    scales
        The names of the family's parameters; one that is fixed is given as its value.
    """

    family: ResponseFamily
    rows: Rows
    labels: Mapping[str, Sequence[Any]]
    scales: tuple[str | float, ...]

    def __call__(self, draws: Values, rng: np.random.Generator) -> Array:
        """One new outcome for each draw and row: shape (draws,) for one row, else (draws, rows)."""
        values = self._linear_predictor(draws)
        scales = self._scales(draws, len(values))
        # The noise is drawn in one call, so that a stratified generator can spread it over each draw's outcomes.
        noise = uniforms(len(values), len(self.rows), np.random.default_rng(rng))
        with np.errstate(all="ignore"):
            for part in batches(len(values), max(1, CACHE_CELLS // len(self.rows))):
                own = [scale[part] for scale in scales]
                values[part] = self.family.quantile(noise[part], values[part], own, self.rows.trials)
        return values[:, 0] if len(self.rows) == 1 else values

    def distribution(self, draws: Values) -> Any:
        """The outcomes given each draw, as a frozen SciPy distribution of the shape that a call gives."""
        eta = self._linear_predictor(draws)
        scales = self._scales(draws, len(eta))
        if len(self.rows) == 1:
            eta, scales = eta[:, 0], [scale[:, 0] for scale in scales]
        with np.errstate(all="ignore"):
            return self.family.distribution(eta, scales, self.rows.trials)

    def expected(self, draws: Values) -> Array:
        """The mean response, shape (draws, rows)."""
        eta = self._linear_predictor(draws)
        scales = self._scales(draws, len(eta)) if self.family.mean_uses_scales else []
        with np.errstate(all="ignore"):
            return self.family.mean(eta, scales, self.rows.trials)

    def _linear_predictor(self, draws: Values) -> Array:
        beta, *effects = (
            parameter_draws(draws, name, (len(labels),), labels, any_layout=True).reshape(-1, len(labels))
            for name, labels in self.labels.items()
        )
        if len(beta) * len(self.rows) > _MOST_OUTCOMES:
            raise InputError(
                f"{len(beta)} draws of {len(self.rows)} rows would take over 4 GB; pass fewer rows as new_rows."
            )
        eta = np.empty((len(beta), len(self.rows)))
        for part in batches(len(beta), max(1, CACHE_CELLS // len(self.rows))):
            eta[part] = self.rows.predictor(beta[part].T, [effect[part].T for effect in effects]).T
        return eta

    def _scales(self, draws: Values, n: int) -> list[Array]:
        return [np.reshape(draws[s], (n, 1)) if isinstance(s, str) else np.full((n, 1), s) for s in self.scales]
