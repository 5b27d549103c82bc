"""A fitted approximation: something that draws, and gives its density where it has one."""

import inspect
import traceback
import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from vbdecide.core.draws import Draws, Source
from vbdecide.core.errors import ConvergenceWarning, InputError, check_count, unknown
from vbdecide.core.types import Array, Seed
from vbdecide.distributions.densities import Density, Gaussian
from vbdecide.distributions.noise import matched_normals
from vbdecide.models.base import BaseModel
from vbdecide.numerics.chunked import log_ratios_at


@dataclass(frozen=True)
class Convergence:
    """How a fit ended.

    ``trace`` holds the objective after each iteration; it rises, except where fresh draws replace the old.
    ``draws`` is the number behind the result, and ``error`` a cautious estimate of its Monte Carlo standard
    error: the largest over means (in posterior sds) and log sds.
    """

    converged: bool
    message: str
    evaluations: int = 0
    trace: tuple[float, ...] = field(default=(), repr=False)
    draws: int = 0
    error: float | None = None


@dataclass(frozen=True)
class Method(ABC):
    """The frozen settings of a way to fit, which :func:`vbdecide.fit` takes in place of a name."""

    @property
    def maximises_elbo(self) -> bool:
        """Whether its fits aim at the least KL(q || p) in their family."""
        return True

    @abstractmethod
    def run(self, model: BaseModel, rng: np.random.Generator) -> "Approximation":
        """Fit ``model``."""


def unconstrained(model: BaseModel, values: Any) -> tuple[Array, bool]:
    """Rows ``z`` from named constrained values, and whether those had a leading axis. Not finite off the support."""
    shapes = {name: value.shape[1:] for name, value in model.constrain(model.initial_point()[None]).items()}
    if not hasattr(values, "keys"):
        raise InputError(f"Give the values by name, as a dict with the keys {list(model.parameter_names)}.")
    arrays = {}
    for name in model.parameter_names:
        if name not in values:
            raise unknown("variable among the values:", name, values)
        arrays[name] = np.asarray(model.in_own_order(values, name), dtype=float)
    leading = {a.shape[: a.ndim - len(shapes[name])] for name, a in arrays.items()}
    lead = leading.pop()
    if leading or len(lead) > 1 or any(a.shape != lead + shapes[name] for name, a in arrays.items()):
        wanted = {name: shapes[name] for name in arrays}
        raise InputError(f"The values must have the shapes {wanted}, all with one leading axis or all without.")
    return model.unconstrain({name: a.reshape(-1, *shapes[name]) for name, a in arrays.items()}), bool(lead)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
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
    settings
        If known, ``fit(model, settings)`` fits it again, and fits any other model in the same way.
    tool
        The library that made it, such as ``"pymc"``, if that was not this one.
    """

    method: str
    model: BaseModel | None = None
    density: Density | None = None
    convergence: Convergence | None = None
    settings: Method | None = None
    tool: str | None = None

    @abstractmethod
    def sample(self, n: int, rng: Seed = None, *, stratified: bool = False) -> Draws:
        """Independent draws, indexed by name.

        Parameters
        ----------
        n
            The number of draws.
        rng
            A seed or generator.
        stratified
            Use quasi-random noise, whose averages are closer to the truth.

        Returns
        -------
        Draws
            Constrained values.
        """

    def log_density(self, values: Mapping[str, ArrayLike] | Draws) -> Array | float:
        """The log density at named, constrained values: one number for a point, an array for draws.

        It is the density of the *unconstrained* coordinates at those values, the scale of ``model.logp``, so
        the difference of the two is a log importance ratio. No Jacobian is added; for real parameters the two
        scales are the same. Outside the support it is minus infinity.

        Parameters
        ----------
        values
            Every parameter by name, all with one leading axis of draws or all without.

        Returns
        -------
        float or ndarray
        """
        model, density = model_and_density(self, "log_density")
        z, batched = unconstrained(model, values)
        inside = np.asarray(np.isfinite(z).all(axis=1))
        result = np.where(inside, density.log_prob(np.where(inside[:, None], z, 0)), -np.inf)
        return result if batched else float(result[0])

    @cached_property
    def elbo(self) -> float | None:
        """The evidence lower bound, up to any constant that the model leaves out; None without a density.

        It is computed on first use from 4,096 fixed draws, and is exact for a Gaussian fit to a Gaussian.
        :func:`vbdecide.approximators.evidence_bound` gives it with an interval.
        """
        if self.model is None or self.density is None:
            return None
        rng = np.random.default_rng(0)
        if isinstance(self.density, Gaussian):
            z = self.density.push(matched_normals(4096, self.model.dim, rng))
        else:
            z = self.density.sample(4096, rng, stratified=True)
        return float(np.mean(log_ratios_at(self.model, self.density, z)))

    def __repr__(self) -> str:
        parts = [self.method]
        if self.model is not None:
            names = self.model.parameter_names
            parts.append(f"{self.model.dim} coordinates: {', '.join(names[:6])}{', ...' if len(names) > 6 else ''}")
        if self.convergence is not None:
            parts.append("converged" if self.convergence.converged else f"NOT CONVERGED: {self.convergence.message}")
        return f"Approximation({'; '.join(parts)})"


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class DensityApproximation(Approximation):
    """An approximation given by a density on a model's unconstrained scale."""

    model: BaseModel
    density: Density

    def sample(self, n: int, rng: Seed = None, *, stratified: bool = False) -> Draws:
        z = self.density.sample(check_count("n", n, 2), np.random.default_rng(rng), stratified=stratified)
        return self.model.to_draws(
            z, source=Source(method=self.method, tool=self.tool, independent=True, approximate=True)
        )


Fitted = TypeVar("Fitted", bound=Approximation)


def announced(approximation: Fitted) -> Fitted:
    """The same approximation, after a warning at the user's own line if it did not converge."""
    if (record := approximation.convergence) is not None and not record.converged:
        message = f"The {approximation.method} fit did not converge. {record.message}"
        modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(inspect.currentframe()))
        own = len(list(takewhile(lambda name: name.startswith(("vbdecide.", "contextlib")), modules)))
        warnings.warn(message, ConvergenceWarning, stacklevel=own + 1)
    return approximation


def model_and_density(approximation: Approximation, purpose: str) -> tuple[BaseModel, Density]:
    """The model and density of an approximation, or an error that says ``purpose`` needs them."""
    if not isinstance(approximation, Approximation) or approximation.model is None or approximation.density is None:
        raise InputError(
            f"{purpose} needs an approximation with a model and a density, such as vb.fit gives; "
            "convert another library's fit with vb.interop.as_approximation(fit)."
        )
    return approximation.model, approximation.density
