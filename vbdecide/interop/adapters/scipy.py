"""Approximations given as distributions: SciPy's, or a mean with sds or a covariance."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from vbdecide.approximators.approximation import Approximation, DensityApproximation
from vbdecide.core.errors import InputError
from vbdecide.core.types import Array
from vbdecide.distributions.densities import Gaussian
from vbdecide.distributions.noise import uniforms
from vbdecide.interop.adapters.base import DrawnApproximation, Shapes, is_a, unflatten
from vbdecide.interop.files.arrays import as_numbers
from vbdecide.models.base import BaseModel


def normal(mean: Any, sd: Any = None, *, cov: Any = None, unconstrained: BaseModel | None = None) -> Approximation:
    """A normal approximation, from its mean and either its sds or its covariance.

    Parameters
    ----------
    mean
        An array, which is the variable ``theta``; or a mapping or Series of the means of named variables.
    sd
        Standard deviations, given like ``mean``, or one for all.
    cov
        The covariance of the elements in order. A DataFrame is lined up with ``mean`` by name.
    unconstrained
        The model on whose unconstrained vector ``mean`` is given. Without it, the normal is on the
        variables' own scale.

    Returns
    -------
    Approximation
        It has a model and a density only if ``unconstrained`` was given.

    Examples
    --------
    >>> import vbdecide as vb
    >>> q = vb.interop.normal({"a": 0.0, "b": [1.0, 2.0]}, sd=0.5)
    >>> q.sample(100, rng=0)["b"].shape
    (100, 2)
    """
    if (sd is None) == (cov is None):
        raise InputError("normal needs one of sd= and cov=; a mean alone is a point, not a distribution.")
    means = {name: _finite("mean", value) for name, value in _named(mean).items()}
    shapes = {name: value.shape for name, value in means.items()}
    centre = np.concatenate([np.empty(0), *(value.ravel() for value in means.values())])
    if hasattr(cov, "columns") and hasattr(mean, "keys"):
        cov = cov.rename(index=str, columns=str).reindex(index=list(shapes), columns=list(shapes))
    density = gaussian(centre, _flat_sds(sd, shapes) ** 2 if cov is None else np.atleast_2d(_finite("cov", cov)))
    if unconstrained is not None:
        if not isinstance(unconstrained, BaseModel) or unconstrained.dim != density.dim or hasattr(mean, "keys"):
            raise InputError("unconstrained must be a model, and mean an array with one number for each coordinate.")
        return DensityApproximation(method="normal", model=unconstrained, density=density)
    return DrawnApproximation(
        method="normal", draw=lambda n, rng, even: unflatten(density.sample(n, rng, stratified=even), shapes)
    )


def gaussian(mean: Array, cov: Array) -> Gaussian:
    """The density with a covariance matrix or a vector of variances, which are checked."""
    mean, cov = _finite("The mean", mean), _finite("The covariance", cov)
    if not len(mean) or cov.shape not in ((len(mean),), (len(mean),) * 2):
        raise InputError(f"cov has shape {cov.shape} but the mean has {len(mean)} elements; pass a square matrix.")
    variances = cov if cov.ndim == 1 else np.diag(cov)
    if (variances <= 0).any():
        raise InputError("A variance is not above 0, which makes the fit a point; pass a fit with some spread.")
    if cov.ndim == 1:
        return Gaussian(mean, np.sqrt(cov))
    if (np.abs(cov - cov.T) > 1e-5 * np.sqrt(np.outer(variances, variances))).any():
        raise InputError("cov is not symmetric; pass the covariance, not its Cholesky factor.")
    try:
        return Gaussian(mean, np.linalg.cholesky(cov))
    except np.linalg.LinAlgError:
        raise InputError("cov is not positive definite; check the fit, or leave out redundant variables.") from None


def is_distribution(obj: Any) -> bool:
    """Whether ``obj`` is a SciPy distribution whose parameters are set."""
    kinds = ("rv_frozen", "multi_rv_frozen", "rv_sample", "rv_histogram", "_ProbabilityDistribution", "gaussian_kde")
    return is_a(obj, "scipy.stats", *kinds)


def from_scipy(distributions: Any) -> Approximation:
    """One distribution, which is ``theta``, or a mapping of independent ones."""
    named = distributions if isinstance(distributions, Mapping) else {"theta": distributions}
    if odd := [name for name, value in named.items() if not is_distribution(value)]:
        raise InputError(f"{odd[0]!r} is not a SciPy distribution, as the others are; pass distributions or draws.")
    samplers = {str(name): _sampler(distribution) for name, distribution in named.items()}
    return DrawnApproximation(
        method="scipy", draw=lambda *settings: {name: draw(*settings) for name, draw in samplers.items()}
    )


def _sampler(distribution: Any) -> Callable[[int, np.random.Generator, bool], Array]:
    if is_a(distribution, "scipy.stats", "multi_rv_frozen"):
        return lambda n, rng, _: distribution.rvs(size=n, random_state=rng)
    if is_a(distribution, "scipy.stats", "gaussian_kde"):
        return lambda n, rng, _: distribution.resample(n, rng).T.squeeze()
    quantile = distribution.ppf if hasattr(distribution, "ppf") else distribution.icdf
    if np.isnan(median := quantile(0.5)).any():
        raise InputError("The SciPy distribution has invalid parameters; check that its scale is above 0.")

    def draw(n: int, rng: np.random.Generator, stratified: bool) -> Array:
        return quantile(uniforms(n, np.size(median), rng, stratified=stratified).reshape(n, *np.shape(median)))

    return draw


def _named(values: Any) -> dict[str, Any]:
    if not hasattr(values, "keys") or is_a(getattr(values, "index", None), "pandas", "RangeIndex"):
        return {"theta": values}
    return {str(name): value for name, value in values.items()}


def _finite(name: str, values: Any) -> Array:
    if (array := as_numbers(values)) is None or not np.isfinite(array).all():
        raise InputError(f"{name} must hold a finite number for every element; check the fit that gave it.")
    return array


def _flat_sds(sd: Any, shapes: Shapes) -> Array:
    named = dict.fromkeys(shapes, sd) if np.isscalar(sd) else _named(sd)
    try:
        if named.keys() == shapes.keys():
            flat = np.concatenate([np.broadcast_to(named[name], shape).ravel() for name, shape in shapes.items()])
        else:
            flat = np.asarray(named["theta"]).reshape(sum(int(np.prod(shape)) for shape in shapes.values()))
    except (KeyError, ValueError):
        raise InputError("sd does not match mean; give it the same names and shapes.") from None
    if ((flat := _finite("sd", flat)) <= 0).any():
        raise InputError("Every sd must be above 0; exponentiate log sds first.")
    return flat
