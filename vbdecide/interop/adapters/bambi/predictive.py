"""Outcomes of a Bambi model for the rows of a DataFrame."""

from collections.abc import Callable
from copy import copy
from types import SimpleNamespace
from typing import Any

import numpy as np

from vbdecide.core.errors import InputError
from vbdecide.core.types import Array, Values
from vbdecide.interop.adapters.base import is_a
from vbdecide.interop.adapters.predictive import Simulator, by_quantiles, row_seeds, scipy_distribution

# Bambi's name for the dimension of rows, which marks its PyMC models and their draws.
ROWS = "__obs__"

# For the classes of Bambi's families, SciPy's name and positional parameters.
_FAMILIES: dict[str, tuple[str, Callable[..., tuple[Any, ...]]]] = {
    "Gaussian": ("norm", lambda mu, sigma: (mu, sigma)),
    "StudentT": ("t", lambda mu, sigma, nu: (nu, mu, sigma)),
    "Gamma": ("gamma", lambda mu, alpha: (alpha, 0 * mu, mu / alpha)),
    "Exponential": ("expon", lambda mu: (0 * mu, mu)),
    "Beta": ("beta", lambda mu, kappa: (mu * kappa, (1 - mu) * kappa)),
    "Bernoulli": ("bernoulli", lambda p: (p,)),
    "Binomial": ("binom", lambda p, trials: (trials, p)),
    "Poisson": ("poisson", lambda mu: (mu,)),
    "NegativeBinomial": ("nbinom", lambda mu, alpha: (alpha, alpha / (alpha + mu))),
}


class BambiSimulator(Simulator):
    """Bambi's own prediction, but for the effects of groups.

    Bambi gives all new groups the effect of one fitted group, picked at random. Here each has its own, from the prior.
    """

    def __init__(self, model: Any, new_rows: Any) -> None:
        import pandas as pd

        self._model, self._spec = model, model.spec
        if new_rows is not None and not hasattr(new_rows, "keys"):
            raise InputError("For a Bambi model, predictive is a DataFrame of new rows, as for Model.predict.")
        self._rows = self._spec.data if new_rows is None else pd.DataFrame(new_rows).reset_index(drop=True)
        parts = self._spec.distributional_components.values()
        terms = [term for part in parts for term in part.terms.values()]
        for column in {name for term in terms for name in term.term.var_names} & set(self._spec.data):
            if column not in self._rows or self._rows[column].isna().any() or self._rows.empty:
                raise InputError(f"The new rows need a value of {column!r} in every row; add it.")
        groupings = [term for part in parts for term in part.group_specific_terms.values()]
        self._groups = {term: _group_numbers(term, self._rows) for term in groupings}
        self.has_new_effects = any(numbers.max() >= len(term.groups) for term, numbers in self._groups.items())
        family = self._spec.family
        self._family = _FAMILIES.get(type(family).__name__) if is_a(family, "bambi") else None
        self.has_family = self._family is not None and not self._spec.response_component.term.is_constrained
        try:
            self(model.to_draws(np.tile(model.initial_point(), (2, 1))), np.random.default_rng(0))
        except (KeyError, ValueError) as error:
            raise InputError(
                f"Bambi cannot predict these rows ({error}); give them the fitted data's columns and levels."
            ) from error

    def _effects(self, term: Any, values: Values, rng: np.random.Generator) -> Array:
        """The effects of the fitted groups and then of the new ones, with axes (draws, groups, ...)."""
        import pymc as pm

        name = variable_name(term)
        fitted = self._model.in_pymc_order(values, [name])[name]
        if (new := self._groups[term].max() + 1 - len(term.groups)) <= 0:
            return fitted
        n, shape, arguments = len(fitted), (new, *fitted.shape[2:]), {}
        for key, value in term.prior.args.items():
            if is_a(value, "bambi", "Prior"):
                own = f"{name}_{term.hyperprior_alias.get(key, key)}"
                value = self._model.in_pymc_order(values, [own])[own][:, None]
            arguments[key] = np.broadcast_to(value, (n, *shape))
        if term.prior.name == "Normal" and arguments.keys() == {"mu", "sigma"}:
            # Bambi's non-centred form has no mean.
            mean = arguments["mu"] * (f"{name}_offset" not in self._model.dims)
            drawn = by_quantiles(scipy_distribution("norm", (mean, arguments["sigma"]), shape), rng)
        else:
            prior = (term.prior.dist or getattr(pm, term.prior.name)).dist(**arguments)
            drawn = pm.draw(prior, random_seed=int(row_seeds(1, rng)[0]), mode="FAST_COMPILE")
        return np.concatenate([fitted, drawn.reshape(n, *shape)], axis=1)

    def _group_part(self, part: Any, values: Values, rng: np.random.Generator) -> Callable[..., Any]:
        """What takes the place of a component's ``predict_group_specific``."""
        import xarray as xr

        def predict(*, to_stack_dims: tuple[str, ...], **_: Any) -> Any:
            total, responses = 0, to_stack_dims[2:]
            for term in part.group_specific_terms.values():
                x = np.reshape(term.term.expr.eval_new_data(self._rows), (len(self._rows), -1))
                effects = self._effects(term, values, rng)[:, self._groups[term]]
                effects = effects.reshape(len(effects), *x.shape, *effects.shape[effects.ndim - len(responses) :])
                total += np.einsum("nrk...,rk->nr...", effects, x)
            return xr.DataArray(np.expand_dims(total, 0), dims=("chain", "draw", ROWS, *responses))

        return predict

    def _posterior(self, values: Values, rng: np.random.Generator) -> Any:
        """The draws as Bambi keeps them, with the parameters of the likelihood at the new rows."""
        import xarray as xr

        model, effects = self._model, [variable_name(term) for term in self._groups]
        names = [
            name for name in model.shapes if name in values and name not in effects and ROWS not in model.dims[name]
        ]
        names += [
            name for name in model.parameter_names if name not in names and name not in effects and "|" not in name
        ]
        variables = model.in_pymc_order(values, names)
        n = len(next(iter((variables or model.in_pymc_order(values, effects)).values())))
        posterior = xr.Dataset(
            {name: (("chain", "draw", *model.dims[name]), value[None]) for name, value in variables.items()},
            {"chain": [0], "draw": np.arange(n)}
            | {dim: list(model.original.coords[dim]) for name in variables for dim in model.dims[name]},
        )
        predicted = {}
        for name, part in self._spec.distributional_components.items():
            own = copy(part)
            own.predict_group_specific = self._group_part(part, values, rng)
            predicted[part.alias or name] = own.predict(SimpleNamespace(posterior=posterior), self._rows, hsgp_dict={})
        return posterior.assign(predicted)

    def _distribution(self, values: Values, rng: np.random.Generator) -> Any:
        assert self._family is not None
        posterior, parameters = self._posterior(values, rng), {}
        shape = posterior.sizes["draw"], len(self._rows)
        for name, part in self._spec.components.items():
            if name in self._spec.family.likelihood.params:
                key = part.alias or name
                value = posterior[key].values[0].reshape(shape[0], -1) if key in posterior else part.prior
                parameters[name] = np.broadcast_to(value, shape)
        if is_a(self._spec.family, "bambi", "Binomial"):
            parameters["trials"] = np.broadcast_to(
                self._spec.response_component.response.evaluate_new_data(self._rows), shape
            )
        name, convert = self._family
        return scipy_distribution(name, convert(**parameters), shape[1:])

    def _simulate(self, values: Values, rng: np.random.Generator) -> dict[str, Array]:
        posterior, seed = self._posterior(values, rng), int(row_seeds(1, rng)[0])
        outcomes = self._spec.family.posterior_predictive(self._spec, posterior, random_seed=seed, data=self._rows)
        return {"y": np.asarray(outcomes, float)[0]}


def variable_name(term: Any) -> str:
    """The name of a term's variable."""
    return term.alias or term.name


def _group_numbers(term: Any, rows: Any) -> Array:
    """Each row's position among the term's groups. New groups are numbered after the fitted ones."""
    import pandas as pd

    columns, levels = [], []
    for factor in term.term.factor.components:
        values = factor.call.eval(rows, factor.env) if hasattr(factor, "call") else rows[factor.name]
        columns.append(list(values.data if is_a(values, "formulae", "CategoricalBox") else values))
        levels.append(factor.levels)
        if isinstance(columns[-1][0], str) != isinstance(factor.levels[0], str):
            raise InputError(
                f"The groups of {factor.name!r} were like {factor.levels[0]!r}; write the new rows' in that way."
            )
    numbers = {group: at for at, group in enumerate(pd.MultiIndex.from_product(levels))}
    return np.array([numbers.setdefault(group, len(numbers)) for group in zip(*columns, strict=True)])
