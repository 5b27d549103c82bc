"""Outcomes of a NumPyro model for new arguments."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from vbdecide.core.errors import InputError
from vbdecide.core.types import Array, Values
from vbdecide.interop.adapters.base import ForeignModel
from vbdecide.interop.adapters.jax.model import Rowwise, double_precision, traced
from vbdecide.interop.adapters.numpyro.program import Site, abstract_sites, is_latent, layers, on_full_data, run
from vbdecide.interop.adapters.predictive import (
    Simulator,
    check_extension,
    lengthened,
    not_extendable,
    row_seeds,
    scipy_distribution,
)


def _gamma_poisson(d: Any) -> tuple[Any, ...]:
    return d.concentration, d.rate / (1 + d.rate)


# For NumPyro's distributions, SciPy's name and positional parameters.
_FAMILIES: dict[str, tuple[str, Callable[[Any], tuple[Any, ...]]]] = {
    "Normal": ("norm", lambda d: (d.loc, d.scale)),
    "StudentT": ("t", lambda d: (d.df, d.loc, d.scale)),
    "LogNormal": ("lognorm", lambda d: (d.scale, 0.0, np.e**d.loc)),
    "Gamma": ("gamma", lambda d: (d.concentration, 0.0, 1 / d.rate)),
    "Exponential": ("expon", lambda d: (0.0, 1 / d.rate)),
    "Beta": ("beta", lambda d: (d.concentration1, d.concentration0)),
    "BernoulliProbs": ("bernoulli", lambda d: (d.probs,)),
    "BernoulliLogits": ("bernoulli", lambda d: (d.probs,)),
    "BinomialProbs": ("binom", lambda d: (d.total_count, d.probs)),
    "BinomialLogits": ("binom", lambda d: (d.total_count, d.probs)),
    "Poisson": ("poisson", lambda d: (d.rate,)),
    "GammaPoisson": ("nbinom", _gamma_poisson),
    "NegativeBinomial2": ("nbinom", _gamma_poisson),
    "NegativeBinomialProbs": ("nbinom", _gamma_poisson),
    "NegativeBinomialLogits": ("nbinom", _gamma_poisson),
}


class NumPyroSimulator(Simulator):
    """The model run with ``arguments`` in place of those of ``call``, as by ``numpyro.infer.Predictive``.

    ``fitted_sites`` describes the run that was fitted, and ``params`` holds the values of its ``param`` sites.
    """

    def __init__(
        self,
        model: ForeignModel,
        call: "partial[Any]",
        params: Mapping[str, Any],
        fitted_sites: Mapping[str, Site],
        arguments: Any,
    ) -> None:
        from numpyro import handlers

        new_call = call if arguments is None else _with_arguments(call, arguments)
        self._model, self._program = model, handlers.substitute(on_full_data(new_call), dict(params))
        sites = abstract_sites(self._program)
        self._outcomes = _outcomes(fitted_sites, sites)
        self._resampled = [name for name in self._outcomes if sites[name]["is_observed"] and not sites[name]["in_scan"]]
        rows = {sites[name]["plates"][0] for name in self._outcomes if sites[name]["plates"]}
        latent = {name: site for name, site in sites.items() if is_latent(site) and name not in self._outcomes}
        # A parameter that belongs to a row says nothing about other rows.
        self._read = [
            name
            for name, site in latent.items()
            if name in model.parameter_names and (site["shape"] == model.shapes[name] or not rows & set(site["plates"]))
        ]
        self._grown = {
            name: latent[name]["shape"]
            for name in self._read
            if np.any(np.greater(latent[name]["shape"], model.shapes[name])) and not latent[name]["in_scan"]
        }
        if self._cover_indices(_largest_indices(call), _largest_indices(new_call)):
            self._check_fitted_groups(handlers.substitute(on_full_data(call), dict(params)))
        longer = any(latent[name]["in_scan"] and latent[name]["shape"] != model.shapes[name] for name in self._read)
        self.has_new_effects = longer or bool(self._grown) or len(self._read) < len(latent)
        first = sites[self._outcomes[0]]
        self.has_family = len(self._outcomes) == 1 and first["family"] in _FAMILIES and not first["in_scan"]
        self._family, self._shape = first["family"], first["drawn_shape"]
        self._compute = Rowwise(
            partial(_one_draw, self._program, self._grown, self._resampled, self._outcomes, self.has_family)
        )

    def _cover_indices(self, fitted: Mapping[str, int], new: Mapping[str, int]) -> bool:
        """Add groups for any indices past the fitted ones, which JAX would read as the last group; say if it did."""
        beyond = {name: (fitted.get(name, -1), top) for name, top in new.items() if top > fitted.get(name, -1)}
        if not beyond or self._index_error() is None:
            return False
        shapes = {name: self._grown.get(name, self._model.shapes[name]) for name in self._read}
        for before, now in beyond.values():
            groups = min((size for shape in shapes.values() for size in shape if before < size <= now), default=None)
            for name, shape in shapes.items():
                if groups in shape:
                    shapes[name] = self._grown[name] = tuple(now + 1 if size == groups else size for size in shape)
        if (error := self._index_error()) is not None:
            raise InputError(f"The new arguments index past an array ({error}); make its plate large enough.")
        return True

    def _check_fitted_groups(self, fitted_program: Any) -> None:
        """Raise if adding groups changes the fitted rows' likelihood, as it does if the effects are centred."""

        def likelihood(values: Mapping[str, Any]) -> Any:
            sites = run(fitted_program, values).values()
            return sum(site["fn"].log_prob(site["value"]).sum() for site in sites if site.get("is_observed"))

        point = self._model.constrain(np.random.default_rng(0).uniform(-0.5, 0.5, (1, self._model.dim)))
        fitted = self._model.parameter_values(point)
        longer = fitted | {name: lengthened(fitted[name], (1, *shape)) for name, shape in self._grown.items()}
        if not np.allclose(Rowwise(likelihood)(fitted), Rowwise(likelihood)(longer), rtol=1e-9, equal_nan=True):
            raise not_extendable(next(iter(self._grown)))

    def _index_error(self) -> str | None:
        import jax
        from jax.experimental import checkify

        inputs = self._inputs(self._model.constrain(self._model.initial_point()[None]), np.random.default_rng(0))
        example = jax.tree.map(lambda value: value[0], inputs)
        try:
            function, _ = traced(
                partial(_one_draw, self._program, self._grown, self._resampled, self._outcomes, False), example
            )
        except (TypeError, ValueError) as error:
            return str(error).splitlines()[0]
        with double_precision():
            return jax.jit(checkify.checkify(function, checkify.index_checks))(example)[0].get()

    def _inputs(self, values: Values, rng: np.random.Generator) -> tuple[dict[str, Array], Array]:
        read = self._model.parameter_values(values, self._read or self._model.parameter_names[:1])
        return {name: read[name] for name in self._read}, row_seeds(len(next(iter(read.values()))), rng)

    def _distribution(self, values: Values, rng: np.random.Generator) -> Any:
        return scipy_distribution(_FAMILIES[self._family][0], self._compute(self._inputs(values, rng)), self._shape)

    def _simulate(self, values: Values, rng: np.random.Generator) -> dict[str, Array]:
        return self._compute(self._inputs(values, rng))


def _one_draw(
    program: Any,
    grown: Mapping[str, tuple[int, ...]],
    resampled: list[str],
    outcomes: list[str],
    as_parameters: bool,
    inputs: tuple[Mapping[str, Any], Any],
) -> Any:
    """The outcomes for one draw and seed, or the parameters of the only outcome's distribution."""
    import numpyro
    from jax import numpy as jnp

    values, seed = inputs

    def draw(site: Site) -> Any:
        if site["type"] != "sample":
            return None
        name = site["name"]
        if name in resampled:
            return site["fn"].sample(numpyro.prng_key(), site["kwargs"].get("sample_shape", ()))
        if name not in grown:
            return None
        prior, fitted = layers(site["fn"])[-1], values[name]
        check_extension(name, fitted.shape, grown[name], prior.event_dim)
        new = prior.expand(grown[name][: fitted.ndim - prior.event_dim]).sample(numpyro.prng_key())
        return new.at[tuple(map(slice, fitted.shape))].set(fitted)

    sites = run(program, {name: v for name, v in values.items() if name not in grown}, draw, seed.astype(jnp.uint32))
    if not as_parameters:
        return {name: sites[name]["value"] for name in outcomes}
    distribution = layers(sites[outcomes[0]]["fn"])[-1]
    return [jnp.asarray(part, float) for part in _FAMILIES[type(distribution).__name__][1](distribution)]


def _with_arguments(call: "partial[Any]", arguments: Any) -> "partial[Any]":
    signature = inspect.signature(call.func)
    if not isinstance(arguments, Mapping):
        raise InputError(f"For a NumPyro model, predictive is a dict of its arguments {signature}, as for Predictive.")
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise InputError(
            f"predictive does not fit the model's arguments {signature}: {error}; give None for the outcome."
        ) from None
    as_arrays = {
        name: np.asarray(v) if isinstance(v, list) or (hasattr(v, "to_numpy") and v.ndim == 1) else v
        for name, v in arguments.items()
    }
    return partial(call.func, **as_arrays)


def _largest_indices(call: "partial[Any]") -> dict[str, int]:
    """The largest value of each array of integers among the arguments."""
    from jax import tree_util

    arguments = inspect.signature(call.func).bind(*call.args, **call.keywords).arguments
    leaves = {
        tree_util.keystr(path): np.asarray(leaf) for path, leaf in tree_util.tree_leaves_with_path(dict(arguments))
    }
    return {name: int(leaf.max()) for name, leaf in leaves.items() if leaf.dtype.kind in "iu" and leaf.size}


def _outcomes(fitted: Mapping[str, Site], sites: Mapping[str, Site]) -> list[str]:
    """The sites to predict: those that have lost their data, else the last new one, else those that have data."""
    samples = {name: site for name, site in sites.items() if site["type"] == "sample" and not site["is_factor"]}
    observed = [name for name in samples if name in fitted and fitted[name]["is_observed"]]
    freed = [name for name in observed if not samples[name]["is_observed"]]
    new = [name for name in samples if name not in fitted and not samples[name]["is_observed"]]
    if not (outcomes := freed or new[-1:] or observed):
        raise InputError("The model has no observed site to predict; pass predictive=simulate, a function.")
    # Inside scan the data condition later steps, so they stay, and only steps past their end are drawn.
    for name in set(outcomes) & set(observed) - set(freed):
        if samples[name]["in_scan"] and samples[name]["shape"] <= fitted[name]["shape"]:
            raise InputError(f"Every step of {name!r} has its data; in predictive, give more steps or None for them.")
    return outcomes
