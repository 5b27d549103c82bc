"""A fit of the user's own and a method of the user's own, as the library's types."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from vbdecide.approximators.approximation import Approximation, DensityApproximation, Method
from vbdecide.approximators.user_density import UnusableDensity, UserDensity
from vbdecide.core.draws import Draws
from vbdecide.core.errors import InputError, check_count
from vbdecide.core.types import Array, Seed, Values
from vbdecide.models.base import BaseModel, parameter_draws


class UserFit(Protocol):
    """A fit of your own. It may also have ``log_density(values)``, normalised on the constrained scale."""

    def sample(self, n: int, rng: np.random.Generator, /) -> Values:
        """``n`` independent draws of each variable, on the first axis."""


UserFunction = Callable[[BaseModel, np.random.Generator], UserFit]


def is_user_fit(obj: object) -> bool:
    """Whether ``obj`` can draw. A table of draws may have a ``sample`` too, which only picks rows."""
    return callable(getattr(obj, "sample", None)) and not hasattr(obj, "keys") and not isinstance(obj, type)


def from_user_fit(fit: UserFit, model: BaseModel | None = None) -> Approximation:
    """The fit as an approximation. It has a density if the fit has one and the model is known."""
    if model is None and isinstance(own := getattr(fit, "model", None), BaseModel):
        model = own
    return UserApproximation(method=type(fit).__name__, model=model, fit=fit)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class UserApproximation(Approximation):
    """A fit of the user's own, which is kept as ``fit``. Verdicts rest on its draws alone."""

    fit: UserFit

    def __post_init__(self) -> None:
        if self.model is None or self.density is not None or getattr(self.fit, "log_density", None) is None:
            return
        try:
            density = UserDensity(self.model.dim, self._draw_unconstrained, self._log_prob).checked()
        except UnusableDensity as error:
            message = f"The log_density of {self.method} is left out, and with it the ELBO, KL and k-hat. {error}"
            warnings.warn(message, stacklevel=2)
        else:
            object.__setattr__(self, "density", density)

    def sample(self, n: int, rng: Seed = None, *, stratified: bool = False) -> Draws:
        draws = self._draw(check_count("n", n, 2), np.random.default_rng(rng))
        source = replace(draws.source, method=self.method, independent=True, approximate=True)
        if self.model is None or self._missing(draws) or draws.coords:
            return draws.replace(source=source)
        layout = self._model_layout
        values = dict(draws) | self._parameters(draws)
        if derived := [name for name in layout if name not in values]:
            if np.isfinite(z := self.model.unconstrain(values)).all():
                values = dict(self.model.to_draws(z)) | values
            else:
                reason = "some of the fit's draws lie outside the model's support; keep them inside it."
                source = replace(source, unusable=dict.fromkeys(derived, reason))
        coords = {name: labels for name, labels in layout.coords.items() if name in values}
        return Draws(values, log_weights=draws.log_weights, coords=coords, index_base=layout.index_base, source=source)

    def _draw(self, n: int, rng: np.random.Generator) -> Draws:
        values = self.fit.sample(n, rng)
        if not hasattr(values, "keys"):
            raise InputError(f"sample(n, rng) gave a {type(values).__name__}; it must give a dict of arrays by name.")
        draws = values if isinstance(values, Draws) else Draws(values)
        if draws.n_draws != n:
            raise InputError(f"sample({n}, rng) gave {draws.n_draws} draws; it must give n, on each first axis.")
        return draws

    @property
    def _known_model(self) -> BaseModel:
        assert self.model is not None
        return self.model

    @cached_property
    def _model_layout(self) -> Draws:
        """Draws with the model's variables, shapes and labels."""
        return self._known_model.to_draws(np.tile(self._known_model.initial_point(), (2, 1)))

    @cached_property
    def _fit_layout(self) -> Draws:
        """Draws with the fit's variables and shapes."""
        return self._draw(2, np.random.default_rng(0))

    def _missing(self, draws: Draws) -> list[str]:
        return [name for name in self._known_model.parameter_names if name not in draws]

    def _parameters(self, draws: Draws) -> dict[str, Array]:
        """The parameters in the model's shapes, from which the fit's may differ by axes of length one."""
        found = {}
        for name in self._known_model.parameter_names:
            shape = self._model_layout[name].shape[1:]
            alike = np.squeeze(draws[name][0]).shape == np.squeeze(self._model_layout[name][0]).shape
            found[name] = parameter_draws(draws, name, shape, any_layout=alike).reshape(-1, *shape)
        return found

    def _draw_unconstrained(self, n: int, rng: np.random.Generator) -> Array:
        draws = self._draw(n, rng)
        if missing := self._missing(draws):
            raise UnusableDensity(f"The fit does not draw the model's parameter {missing[0]!r}; draw them all.")
        if draws.log_weights is not None:
            raise UnusableDensity("The fit's draws are weighted, so they do not follow it.")
        return self._known_model.unconstrain(self._parameters(draws))

    def _log_prob(self, z: Array) -> Array:
        values = self._known_model.constrain(z)
        own = {name: values[name].reshape(-1, *v.shape[1:]) for name, v in self._fit_layout.items() if name in values}
        return _one_for_each_row(self.fit.log_density(own), z) + self._known_model.log_jacobian(z)  # type: ignore[attr-defined]


def _one_for_each_row(log_densities: Any, z: Array) -> Array:
    values = np.asarray(log_densities, dtype=float)
    if values.size != len(z):
        raise InputError(f"log_density gave shape {values.shape} for {len(z)} draws; it must give one number for each.")
    return values.reshape(len(z))


def unconstrained_fit(
    model: BaseModel,
    sample: Callable[[int, np.random.Generator], Array],
    log_density: Callable[[Array], Array],
) -> Approximation:
    """A fit of your own that lives on the model's unconstrained scale, so that you need no Jacobian.

    Parameters
    ----------
    model
        The model, as a method of your own receives it.
    sample
        ``sample(n, rng)`` gives independent draws, shape (n, ``model.dim``).
    log_density
        Gives the normalised log density of each row of such an array, on the scale of ``model.logp``.

    Returns
    -------
    Approximation

    Examples
    --------
    >>> import vbdecide as vb
    >>> from scipy import stats
    >>> t = stats.multivariate_t([0, 0], df=5)
    >>> fit = vb.approximators.unconstrained_fit(vb.models.gaussian([0, 0], 1), t.rvs, t.logpdf)
    >>> -0.5 < fit.elbo < 0
    True
    """

    def rows(n: int, rng: np.random.Generator) -> Array:
        z = np.asarray(sample(n, rng), dtype=float)
        # SciPy drops axes of length one.
        if np.squeeze(z).shape != tuple(size for size in (n, model.dim) if size != 1):
            raise InputError(f"sample({n}, rng) gave shape {z.shape}; it must give ({n}, {model.dim}).")
        if not np.isfinite(z).all():
            raise InputError("sample gave NaN or infinite draws; the fit has probably diverged.")
        return z.reshape(n, model.dim)

    density = UserDensity(model.dim, rows, lambda z: _one_for_each_row(log_density(z), z))
    return DensityApproximation(method="own fit", model=model, density=density.checked())


@dataclass(frozen=True)
class UserMethod(Method):
    """A function ``(model, rng)`` that gives a fit."""

    function: UserFunction

    def __str__(self) -> str:
        return str(getattr(self.function, "__name__", self.function))

    def run(self, model: BaseModel, rng: np.random.Generator) -> Approximation:
        fit: object = self.function(model, rng)
        if isinstance(fit, Approximation):
            return replace(fit, method=str(self), model=fit.model or model, settings=self)
        if not is_user_fit(fit):
            raise InputError(
                f"{self} gave a {type(fit).__name__}; a method must give an object with sample(n, rng). "
                "Convert another library's fit with vb.interop.as_approximation(fit)."
            )
        return UserApproximation(method=str(self), model=model, settings=self, fit=fit)  # type: ignore[arg-type]
