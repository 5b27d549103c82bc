"""The mean response and new outcomes of a regression, as functions of named draws."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from vbdecide.core.batches import batches
from vbdecide.core.errors import InputError
from vbdecide.core.types import Array, Values
from vbdecide.distributions.noise import uniforms
from vbdecide.models.builtin import CACHE_CELLS
from vbdecide.models.regression.families.base import ResponseFamily
from vbdecide.models.regression.families.continuous import LogNormalFamily
from vbdecide.models.regression.rows import Rows

_MOST_OUTCOMES = 2**29


@dataclass(frozen=True, eq=False)
class Predictor:
    """Rows to predict, with the names of the variables to read; a scale that is fixed is given as its value."""

    family: ResponseFamily
    rows: Rows
    beta: str
    effects: tuple[str, ...]
    scales: tuple[str | float, ...]

    def expected(self, draws: Values) -> Array:
        """The mean response, shape (draws, rows)."""
        return self._map(draws, self.family.mean, self.scales if isinstance(self.family, LogNormalFamily) else ())

    def simulate(self, draws: Values, rng: np.random.Generator) -> Array:
        """One new outcome for each draw and row: shape (draws,) for one row, else (draws, rows)."""
        values = self._map(draws, self.family.quantile, self.scales, np.random.default_rng(rng))
        return values[:, 0] if len(self.rows) == 1 else values

    def _map(
        self,
        draws: Values,
        function: Callable[..., Array],
        names: Sequence[str | float],
        rng: np.random.Generator | None = None,
    ) -> Array:
        """Apply ``function`` to the linear predictor in blocks; with ``rng``, to uniform noise as well."""
        beta = np.asarray(draws[self.beta], dtype=float)
        n, p = len(beta), self.rows.x.shape[1]
        if beta.shape != (n, p):
            raise InputError(f"{self.beta!r} has shape {beta.shape}; pass draws of this model, shape (draws, {p}).")
        if n * len(self.rows) > _MOST_OUTCOMES:
            raise InputError(f"{n} draws of {len(self.rows)} rows would take over 4 GB; pass fewer rows as new_rows.")
        effects = [np.asarray(draws[name]) for name in self.effects]
        scales = [np.reshape(draws[s], (n, 1)) if isinstance(s, str) else np.full((n, 1), s) for s in names]
        # The noise is drawn in one call, so that a stratified generator can spread it over each draw's outcomes.
        values = np.empty((n, len(self.rows))) if rng is None else uniforms(n, len(self.rows), rng)
        block = max(1, CACHE_CELLS // len(self.rows))
        with np.errstate(all="ignore"):
            for part in batches(n, block):
                eta = self.rows.predictor(beta[part].T, [effect[part].T for effect in effects]).T
                noise = () if rng is None else (values[part],)
                values[part] = function(*noise, eta, [scale[part] for scale in scales], self.rows.trials)
        return values
