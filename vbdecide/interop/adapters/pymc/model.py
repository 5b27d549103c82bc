"""PyMC models."""

from collections.abc import Collection
from functools import cached_property
from typing import Any

import numpy as np

from vbdecide.core.errors import InputError
from vbdecide.core.runtime import require
from vbdecide.core.types import Array, Values
from vbdecide.interop.adapters.base import ForeignModel, is_a, unflatten
from vbdecide.interop.files.arviz_data import axis_labels


class PyMCModel(ForeignModel):
    """A PyMC model on all its data. Each function is compiled when it is first needed.

    Attributes
    ----------
    value_shapes
        The shape of each transformed variable, in the order of the flat vector.
    """

    def __init__(self, model: Any, derived: Collection[str] | None = None) -> None:
        if model.discrete_value_vars:
            raise InputError(
                f"Variable {model.discrete_value_vars[0].name!r} is discrete, so it has no gradient; sum it out of "
                "the model (pymc_extras.marginalize), or pass reference draws."
            )
        if not model.free_RVs:
            raise InputError("The model has no free parameters; pass a model that has a posterior.")
        self.original, self._model = model, _on_full_data(model)
        point = model.initial_point(0)
        parameters = [variable.name for variable in model.free_RVs]
        # Taking out minibatches can reorder the variables.
        self._free = [self._model[name] for name in parameters]
        self._value_vars = [self._model.rvs_to_values[variable] for variable in self._free]
        self.value_shapes = {value.name: point[value.name].shape for value in self._value_vars}
        self._start = np.concatenate([point[name].ravel() for name in self.value_shapes]).astype(float)
        self._names = parameters + [variable.name for variable in self._model.deterministics]
        shapes = {name: np.shape(v) for name, v in zip(self._names, self._variables(self._start), strict=True)}
        super().__init__(len(self._start), parameters, shapes, derived)
        self.coords = {}
        for name in self.shapes.keys() & model.named_vars_to_dims.keys():
            labels = [axis_labels(model.coords.get(dim) or ()) for dim in model.named_vars_to_dims[name]]
            if any(labels) and len(labels) == len(shapes[name]):
                self.coords[name] = labels

    def _compile(self, inputs: Any, outputs: Any) -> Any:
        return require("pymc.pytensorf", "pymc").compile(
            inputs, outputs, on_unused_input="ignore", allow_input_downcast=True, random_seed=0
        )

    @cached_property
    def _density(self) -> Any:
        function = self._model.logp_dlogp_function(self._free, ravel_inputs=True)
        function.set_extra_values({})
        return function

    @cached_property
    def _constrained(self) -> Any:
        return self._compile(self._value_vars, self._model.replace_rvs_by_values([self._model[n] for n in self._names]))

    @cached_property
    def _unconstrained(self) -> Any:
        transforms, variables = self._model.rvs_to_transforms, self._free
        outputs = [v if transforms[v] is None else transforms[v].forward(v, *v.owner.inputs) for v in variables]
        # A bound can depend on other parameters, so all of them are replaced at once.
        inputs = [variable.type() for variable in variables]
        graph = require("pytensor.graph.replace", "pymc")
        return self._compile(inputs, graph.clone_replace(outputs, dict(zip(variables, inputs, strict=True))))

    def _variables(self, z: Array) -> Any:
        return self._constrained(*unflatten(z, self.value_shapes).values())

    def initial_point(self) -> Array:
        return self._start.copy()

    def logp(self, z: Array) -> Array:
        return self.logp_and_grad(z)[0]

    def logp_and_grad(self, z: Array) -> tuple[Array, Array]:
        density, grad = np.empty(len(z)), np.empty(z.shape)
        with np.errstate(all="ignore"):
            for at, row in enumerate(np.ascontiguousarray(z, dtype=self._density.dtype)):
                density[at], grad[at] = self._density(row)
        return np.fmax(density, -np.inf), grad

    def constrain(self, z: Array) -> dict[str, Array]:
        values = {name: np.empty((len(z), *shape)) for name, shape in self.shapes.items()}
        for at, row in enumerate(z):
            for name, value in zip(self._names, self._variables(row), strict=True):
                if name in values:
                    values[name][at] = value
        return values

    def unconstrain(self, values: Values) -> Array:
        rows = zip(*self.parameter_values(values).values(), strict=True)
        with np.errstate(all="ignore"):
            return np.array([np.concatenate(self._unconstrained(*map(np.asarray, row)), axis=None) for row in rows])


def _on_full_data(model: Any) -> Any:
    """The model with whole data sets in place of ``pm.Minibatch``."""
    observed = [model.rvs_to_values[variable] for variable in model.observed_RVs]
    nodes = require("pytensor.graph", "pymc").ancestors([*model.basic_RVs, *model.potentials, *observed])
    if any(node.owner and is_a(node.owner.op, "pymc", "MinibatchOp") for node in nodes):
        model = require("pymc.model.transform.basic", "pymc").remove_minibatched_nodes(model)
    for variable in model.observed_RVs:
        if is_a(variable.owner.op, "pymc", "MinibatchRandomVariable"):
            shape = model.rvs_to_values[variable].shape.eval()
            for size, total in zip(shape, variable.owner.inputs[1:], strict=True):
                if not is_a(total.type, "pytensor", "NoneTypeT") and total.eval() != size:
                    raise InputError(
                        f"{variable.name!r} holds {size} rows but has total_size={total.eval()}; "
                        "give the model all the data, with pm.set_data or through pm.Minibatch."
                    )
    return model
