"""Where the methods that sample a density begin: a few draws of a fit, and the curvature among them."""

from dataclasses import dataclass, field
from itertools import combinations
from typing import NamedTuple

import numpy as np

from vbdecide.approximators.approximation import Approximation
from vbdecide.approximators.variational.method import Variational
from vbdecide.core.compute_budget import ComputeBudget
from vbdecide.core.draws import Draws
from vbdecide.core.errors import InputError
from vbdecide.core.types import Array
from vbdecide.core.weighted import representative_rows
from vbdecide.models.base import BaseModel
from vbdecide.models.counting import counting
from vbdecide.numerics.guarded import GuardedDensity
from vbdecide.numerics.modes.peaks import Modes
from vbdecide.numerics.modes.search import find_modes
from vbdecide.numerics.optimiser import ascend
from vbdecide.references.hessian import Curvature
from vbdecide.references.mcmc.transport import Affine

_DRAWS = 64
_NEWTON_STEPS = 25
_TRIAL_DRAWS = 12
_MOST_VARIANTS = 4
# Up to here a search for modes with dense curvature is cheap.
_FEW_DIMENSIONS = 12
_ROUGHLY_GAUSSIAN = 2.0


class Geometry(NamedTuple):
    """A Gaussian guess at the posterior, and how much log importance ratios vary under it (their sd)."""

    curvature: Curvature
    gaussian: Affine
    misfit: float


@dataclass(eq=False)
class Start:
    """A model and perhaps a fit of it. What is learned here is kept, so that every method shares the cost.

    The fit only says where to begin. No check of a reference relies on it.

    Attributes
    ----------
    fit_draws, hint
        A few draws of the fit: by name, and on the model's unconstrained scale.
    modes
        The density's modes, once a method has searched for them.
    """

    model: BaseModel
    fit_draws: Draws | None = None
    hint: Array | None = None
    modes: Modes | None = None
    _geometry: Geometry | None = field(default=None, repr=False)

    @classmethod
    def of(cls, model: BaseModel, fit: Approximation | Draws | None, rng: np.random.Generator) -> "Start":
        """From a fit or its draws, of which a few are kept."""
        if fit is None:
            return cls(model)
        if isinstance(fit, Approximation) and fit.model is model and fit.density is not None:
            return cls(model, hint=fit.density.sample(_DRAWS, rng))
        draws = fit if isinstance(fit, Draws) else fit.sample(_DRAWS, rng)
        rows = representative_rows(np.arange(draws.n_draws), draws.weights, _DRAWS)
        few = Draws({name: v[rows] for name, v in draws.items()}, coords=draws.coords, index_base=draws.index_base)
        return cls(model, few, _unconstrained(model, few) if model.has_density else None)

    @property
    def points(self) -> Array:
        """The hint, which there always is once :meth:`geometry` has run."""
        assert self.hint is not None
        return self.hint

    def found_modes(self, budget: ComputeBudget, rng: np.random.Generator) -> Modes:
        """The density's modes, searched for once."""
        self.modes = self.modes or find_modes(self.model, self.hint, rng, budget, self.images)
        return self.modes

    def regular_modes(self, budget: ComputeBudget, rng: np.random.Generator) -> Modes | None:
        """The modes, if they are known or cheap to find, and each is roughly Gaussian. In a hierarchy they are not."""
        self.geometry(budget, rng)
        modes = self.found_modes(budget, rng) if self.model.dim <= _FEW_DIMENSIONS else self.modes
        if modes is None or not modes.complete:
            return None
        target, noise = (
            GuardedDensity(self.model, budget, far=True),
            rng.standard_normal((_TRIAL_DRAWS, self.model.dim)),
        )
        peaks = modes.notable().peaks
        regular = all(p.settled and _misfit(target, p.gaussian.push(noise), noise) < _ROUGHLY_GAUSSIAN for p in peaks)
        return modes if regular else None

    @np.errstate(all="ignore")
    def images(self, point: Array) -> Array:
        """Where the usual near symmetries would put a twin of a mode at ``point``: labels reversed, or signs changed.

        Mixtures, factor models and products of effects have such twins, often in basins too small for random starts.
        """
        values = self.model.constrain(point[None])
        values = {name: values[name] for name in self.model.parameter_names}
        lengths = sorted({v.shape[1] for v in values.values() if v.ndim > 1} - {1})[:_MOST_VARIANTS]
        signed = [name for name, v in values.items() if np.isin(v, point).all()]
        arrays = [name for name in signed if values[name].size > 1]
        groups = [
            signed,
            arrays,
            *combinations(arrays[:_MOST_VARIANTS], 2),
            *([name] for name in signed[:_MOST_VARIANTS]),
        ]
        variants = [{name: v[:, ::-1] for name, v in values.items() if v.shape[1:2] == (n,)} for n in lengths]
        variants += [{name: -values[name] for name in group} for group in groups]
        rows = [values | variant for variant in variants]
        z = self.model.unconstrain({name: np.concatenate([row[name] for row in rows]) for name in values})
        return np.unique(z[np.isfinite(z).all(axis=1) & ~np.isclose(z, point).all(axis=1)], axis=0)

    def geometry(self, budget: ComputeBudget, rng: np.random.Generator) -> Geometry:
        """The Gaussian with the curvature at the fit's centre, or at the mode above it if that suits the posterior."""
        if self._geometry is None:
            target = GuardedDensity(self.model, budget)
            centre, sd = self._centre_and_width(target, rng)
            curvature = Curvature.near(target, centre, sd)
            guesses = [Affine(centre, curvature.basis(curvature.at(centre[None])))]
            if (step := _step_to_mode(GuardedDensity(self.model, budget, far=True), guesses[0])) is not None:
                mode = guesses[0].forward(step[None])
                same = np.abs(step).max() < 0.3
                guesses.append(Affine(mode[0], guesses[0].basis if same else curvature.basis(curvature.at(mode))))
            noise = rng.standard_normal((_TRIAL_DRAWS, self.model.dim))
            far = GuardedDensity(self.model, budget, far=True)
            options = [
                Geometry(curvature, guess, _misfit(far, guess.forward(noise), noise)) for guess in reversed(guesses)
            ]
            self._geometry = min(options, key=lambda option: option.misfit)
        return self._geometry

    def _centre_and_width(self, target: GuardedDensity, rng: np.random.Generator) -> tuple[Array, Array]:
        """The fit's own, or else those of a rough mean-field fit."""
        if self.hint is not None:
            low, centre, high = np.quantile(self.hint, [0.16, 0.5, 0.84], axis=0)
            if (high > low).all() and np.isfinite(target.logp_and_grad(centre[None])[0][0]):
                return centre, (high - low) / 2
        with counting(target.budget):
            density = Variational(tolerance=0.1).run(self.model, rng).density
        self.hint = density.sample(_DRAWS, rng)
        return density.centre_and_width()


def _unconstrained(model: BaseModel, draws: Draws) -> Array | None:
    """The draws on the model's scale; None unless they hold every parameter, mostly inside its support."""
    try:
        z = model.unconstrain(draws)
    except InputError:
        return None
    inside = np.isfinite(z).all(axis=1)
    return z[inside] if inside.mean() > 0.5 else None


def _step_to_mode(target: GuardedDensity, guess: Affine) -> Array | None:
    """The standardised position of the mode, if a few quasi-Newton steps reach one. In a funnel they do not."""

    def surface(u: Array) -> tuple[float, Array]:
        logp, gradient = target.logp_and_grad(guess.forward(u[None]))
        return float(logp[0]), (gradient @ guess.basis.matrix)[0]

    ascent = ascend(surface, target.dim, slope=0.01, iterations=_NEWTON_STEPS)
    return ascent.x if np.isfinite(ascent.value) and ascent.slope < 0.1 else None


def _misfit(target: GuardedDensity, z: Array, noise: Array) -> float:
    """The sd of the log importance ratios of a Gaussian's draws ``z``, which it made from ``noise``."""
    ratios = target.logp(z) + 0.5 * np.vecdot(noise, noise)
    inside = np.isfinite(ratios)
    return float(ratios[inside].std()) if inside.mean() > 0.5 else np.inf
