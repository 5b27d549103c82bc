"""PyMC models."""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from vbdecide.core.errors import InputError
from vbdecide.core.types import Array, Values
from vbdecide.interop.adapters.base import ProgramModel, common_rows, flatten, is_a, log_window
from vbdecide.interop.adapters.predictive import Simulator
from vbdecide.interop.adapters.pymc import graphs
from vbdecide.interop.adapters.pymc.predictive import PyMCSimulator
from vbdecide.interop.files.arviz_data import axis_labels


class PyMCModel(ProgramModel):
    """A PyMC model on all its data, as they are now. Each function is compiled when it is first needed."""

    tool = "pymc"

    def __init__(self, model: Any, derived: Collection[str] | None = None) -> None:
        if model.discrete_value_vars:
            raise InputError(
                f"Variable {model.discrete_value_vars[0].name!r} is discrete, so it has no gradient; sum it out of "
                "the model (pymc_extras.marginalize), or pass reference draws."
            )
        if not model.free_RVs:
            raise InputError("The model has no free parameters; pass a model that has a posterior.")
        self.original = model
        self._free, self._observed, self._potentials = [*model.free_RVs], [*model.observed_RVs], [*model.potentials]
        self._data = graphs.shared_values([*model.named_vars.values(), *model.rvs_to_values.values()])
        point, value_vars = model.initial_point(0), [model.rvs_to_values[variable] for variable in self._free]
        self.layout = {value.name: point[value.name].shape for value in value_vars}
        self._start = np.concatenate([point[name].ravel() for name in self.layout]).astype(float)
        circular = [is_a(model.rvs_to_transforms[variable], "pymc", "CircularTransform") for variable in self._free]
        self.angles = np.repeat(circular, [point[name].size for name in self.layout])
        variables = [*self._free, *model.deterministics]
        at_start = self._at_start(model.replace_rvs_by_values(variables))
        shapes = {variable.name: value.shape for variable, value in zip(variables, at_start, strict=True)}
        super().__init__(len(self._start), [variable.name for variable in self._free], shapes, derived)
        self._computed = list(self.shapes)
        self.coords = {}
        for name in self.shapes.keys() & model.named_vars_to_dims.keys():
            labels = [axis_labels(model.coords.get(dim) or ()) for dim in model.named_vars_to_dims[name]]
            if any(labels) and len(labels) == len(shapes[name]):
                self.coords[name] = labels
        self._data_shapes = [data.shape for data in self._at_start([model.rvs_to_values[v] for v in self._observed])]
        self._check_total_sizes()
        free_shapes = [shapes[variable.name] for variable in self._free]
        self._random_shapes = dict(zip(self._free + self._observed, free_shapes + self._data_shapes, strict=True))
        self.has_prior = not self._potentials
        if self.has_prior:
            supports = [getattr(graphs.without_total_size(v).owner.op, "ndim_supp", v.ndim) for v in self._observed]
            self.n_rows = common_rows(s[: len(s) - k] for s, k in zip(self._data_shapes, supports, strict=True))

    def __getstate__(self) -> dict[str, Any]:
        compiled = [name for name, value in vars(PyMCModel).items() if isinstance(value, cached_property)]
        return {name: value for name, value in vars(self).items() if name not in compiled}

    @property
    def can_change(self) -> bool:
        """Whether the user's model holds data that ``pm.set_data`` can replace."""
        return any(
            np.ndim(value) or variable.name in self.original.named_vars for variable, value in self._data.items()
        )

    def _on_all_data(self, outputs: Sequence[Any], copies: int = 1) -> list[Any]:
        """Graphs with the data as constants, and with so many copies of every row in place of a minibatch."""
        import pytensor.tensor as pt

        batches = graphs.minibatches(outputs).items()
        whole = {batch: pt.concatenate([data] * copies) if copies > 1 else data for batch, data in batches}
        return graphs.frozen(graphs.replaced(outputs, whole), self._data)

    def _of_vector(self, outputs: Sequence[Any], copies: int = 1) -> tuple[Any, list[Any]]:
        """The flat vector, and graphs of the value variables as functions of it."""
        import pytensor.tensor as pt

        z = pt.vector("z", shape=self._start.shape, dtype="float64")
        value_vars = [self.original.rvs_to_values[variable] for variable in self._free]
        parts, end = {}, 0
        for value, shape in zip(value_vars, self.layout.values(), strict=True):
            start, end = end, end + int(np.prod(shape))
            part = z[start:end].reshape(shape) if shape else z[start]
            parts[value] = value.type.filter_variable(part.astype(value.dtype))
        return z, graphs.replaced(self._on_all_data(outputs, copies), parts)

    def _at_start(self, outputs: Sequence[Any], copies: int = 1, shift: Array | float = 0.0) -> list[Array]:
        z, outputs = self._of_vector(outputs, copies)
        with np.errstate(all="ignore"):
            return graphs.interpreted([z], outputs)(self._start + shift) if outputs else []

    def _check_total_sizes(self) -> None:
        for variable, shape in zip(self._observed, self._data_shapes, strict=True):
            if graphs.without_total_size(variable) is not variable:
                for size, total in zip(shape, variable.owner.inputs[1:], strict=True):
                    if not is_a(total.type, "pytensor", "NoneTypeT") and (rows := self._at_start([total])[0]) != size:
                        raise InputError(
                            f"{variable.name!r} holds {size} rows but has total_size={rows}; "
                            "give the model all the data, with pm.set_data or through pm.Minibatch."
                        )

    def _log_likelihood(self, variable: Any) -> Any:
        """The terms of an observed variable. A minibatch's fixed size and scaling are left out."""
        import pymc as pm
        from pymc.distributions.shape_utils import change_dist_size

        data, plain = self.original.rvs_to_values[variable], graphs.without_total_size(variable)
        if not graphs.minibatches([data]):
            return self.original.logp(variable, sum=False)[0]
        resized = change_dist_size(plain, tuple(data.shape)[: data.ndim - plain.owner.op.ndim_supp])
        return self.original.replace_rvs_by_values([pm.logp(resized, data)])[0]

    def _potential(self, potential: Any) -> Any:
        """A potential's expectation over minibatches, in terms of its value on all rows.

        A sum over the batch, which doubles when each row is repeated, must be scaled by the batch's share of
        the rows. A mean, or anything else that repeating leaves alone, needs no factor.
        """
        total = self.original.replace_rvs_by_values([potential])[0].sum()
        if not (batches := graphs.minibatches([total])):
            return total
        shift = np.random.default_rng(0).uniform(-0.5, 0.5, self.dim)
        once, twice = (self._at_start([total], copies, shift)[0] for copies in (1, 2))
        lengths = graphs.interpreted(
            [], graphs.frozen([b.shape[0] / v.shape[0] for b, v in batches.items()], self._data)
        )()
        if np.isclose(twice, once, rtol=1e-5, atol=0):
            return total
        if np.isclose(twice, 2 * once, rtol=1e-5, atol=0) and np.ptp(lengths) == 0:
            return total * lengths[0]
        raise InputError(
            f"The Potential {potential.name!r} is neither a sum nor a mean over one minibatch, so its value on all "
            "the data is not known; pass model=, written with all the data and no Minibatch."
        )

    def _density(self, likelihood: Sequence[Any], *shared: Any) -> graphs.Density:
        """The prior, with further terms."""
        import pytensor.tensor as pt

        terms = [*self.original.logp(self._free, sum=False), *likelihood]
        z, terms = self._of_vector([pt.as_tensor(term, allow_xtensor_conversion=True).sum() for term in terms])
        if self.angles.any():
            terms.append(log_window(z[np.flatnonzero(self.angles)], pt.softplus))
        return graphs.Density(pt.add(0.0, *terms).astype("float64"), z, *shared)

    @cached_property
    def _posterior(self) -> graphs.Density:
        return self._density([*map(self._log_likelihood, self._observed), *map(self._potential, self._potentials)])

    @cached_property
    def _prior(self) -> graphs.Density:
        return self._density([])

    @cached_property
    def _weighted(self) -> graphs.Density:
        import pytensor.tensor as pt

        weights = pt.vector("weights", shape=(self.n_rows,), dtype="float64")
        by_row = [term.sum(axis=tuple(range(1, term.ndim))) for term in map(self._log_likelihood, self._observed)]
        return self._density([pt.switch(weights > 0, weights * term, 0) for term in by_row], weights)

    @cached_property
    def _constrained(self) -> Callable[..., list[Array]]:
        z, outputs = self._of_vector(self.original.replace_rvs_by_values([self.original[n] for n in self._computed]))
        return graphs.over_draws([z], outputs)

    @cached_property
    def _unconstrained(self) -> Callable[..., list[Array]]:
        transforms = self.original.rvs_to_transforms
        outputs = [v if transforms[v] is None else transforms[v].forward(v, *v.owner.inputs) for v in self._free]
        # A bound can depend on other parameters, so all of them are replaced at once.
        inputs = {variable: graphs.placeholder(variable) for variable in self._free}
        typed = {variable: variable.type.filter_variable(value) for variable, value in inputs.items()}
        return graphs.over_draws(list(inputs.values()), self._on_all_data(graphs.replaced(outputs, typed)))

    def initial_point(self) -> Array:
        return self._start.copy()

    def logp(self, z: Array) -> Array:
        return self._posterior(z)[0]

    def logp_and_grad(self, z: Array) -> tuple[Array, Array]:
        return self._posterior(z)

    def prior_and_grad(self, z: Array) -> tuple[Array, Array]:
        return self._prior(z)

    def weighted_logp_and_grad(self, z: Array, weights: Array) -> tuple[Array, Array]:
        return self._weighted(z, weights)

    def constrain(self, z: Array) -> dict[str, Array]:
        return dict(zip(self._computed, self._constrained(z), strict=True))

    def unconstrain(self, values: Values) -> Array:
        return self._flat(self.parameter_values(values))

    def predictive(self, new_rows: Any = None) -> Simulator:
        return PyMCSimulator(self, self.original, self._data, self._random_shapes, new_rows)

    def _flat(self, values: Values) -> Array:
        """The ``z`` of values of the model's free variables."""
        parts = self._unconstrained(*(values[variable.name] for variable in self._free))
        return flatten(dict(zip(self.layout, parts, strict=True)), self.layout)
