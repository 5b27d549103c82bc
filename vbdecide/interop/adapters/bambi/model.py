"""Bambi's models, with their variables as Bambi's summaries give them."""

import gc
import sys
from collections.abc import Collection
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from vbdecide.core.draws import Draws
from vbdecide.core.errors import InputError
from vbdecide.core.types import Array, Values
from vbdecide.interop.adapters.bambi.predictive import ROWS, BambiSimulator, variable_name
from vbdecide.interop.adapters.base import is_a
from vbdecide.interop.adapters.predictive import Simulator
from vbdecide.interop.adapters.pymc import graphs
from vbdecide.interop.adapters.pymc.model import PyMCModel
from vbdecide.interop.files.arviz_data import groups_of

_CENTRED = "Bambi's PyMC model centres the predictors, so its intercept is not the one in Bambi's summaries"


class BambiModel(PyMCModel):
    """A Bambi model, through the PyMC model ``graph`` that it built.

    That model centres the predictors, draws standardised group effects, and puts the groups on the first axis.
    Bambi undoes all three in what it reports, and so do the variables here.
    """

    tool = "bambi"

    def __init__(self, spec: Any, graph: Any = None, derived: Collection[str] | None = None) -> None:
        if graph is None and not spec.built:
            (spec := copy(spec)).build()
        graph = spec.backend.model if graph is None else graph
        self.spec, self.dims = spec, {name: graph.named_vars_to_dims.get(name, ()) for name in graph.named_vars}
        summarised = [v.name for v in graph.deterministics if ROWS not in self.dims[v.name]]
        super().__init__(graph, [*summarised, *([derived] if isinstance(derived, str) else derived or ())])
        self.prior_uses_data = bool(spec.auto_scale)
        self._centres = _centres(spec)
        # A standardised effect is the effect over its sd, which is the other variable that the effect reads.
        sds = [v for v in (*graph.free_RVs, *graph.deterministics) if not any(map(_is_grouping, self.dims[v.name]))]
        self._standardised = {
            name: (effect, next(v.name for v in graphs.ancestors([graph[effect]], sds) if v in sds))
            for name in self.parameter_names
            if (effect := name.removesuffix("_offset")) != name and effect in summarised
        }
        order = sorted(graph.coords, key=_is_grouping)
        self._axes = {name: np.argsort([order.index(dim) for dim in self.dims[name]]).tolist() for name in self.shapes}
        self.parameter_names = tuple(self._standardised.get(name, (name,))[0] for name in self.parameter_names)
        self.shapes = {
            name: self._reordered(name, s) for name, s in self.shapes.items() if name not in self._standardised
        }
        self.coords = {
            name: list(self._reordered(name, self.coords[name])) for name in self.coords if name in self.shapes
        }
        self._left_out = {}

    def _reordered(self, name: str, by_axis: Any) -> tuple[Any, ...]:
        return tuple(by_axis[axis] for axis in self._axes[name]) if self._axes[name] else tuple(by_axis)

    def _transposed(self, name: str, value: Array, back: bool = False) -> Array:
        axes = np.argsort(self._axes[name]) if back else np.array(self._axes[name])
        return value.transpose(0, *axes + 1) if len(axes) > 1 else value

    def _shift(self, intercept: str, values: Values) -> Array:
        names, means = self._centres[intercept]
        shape = values[intercept].shape
        return np.einsum(
            "k,nk...->n...", means, np.hstack([values[name].reshape(shape[0], -1, *shape[1:]) for name in names])
        )

    def summarised(self, values: Values) -> dict[str, Array]:
        """Values of the PyMC model's variables, as Bambi reports them."""
        moved = {intercept: values[intercept] - self._shift(intercept, values) for intercept in self._centres}
        return {name: self._transposed(name, moved.get(name, values[name])) for name in self.shapes if name in values}

    def in_pymc_order(self, values: Values, names: Collection[str] | None = None) -> dict[str, Array]:
        """Parameters as Bambi reports them, but with the axes of the PyMC model."""
        return {name: self._transposed(name, v, back=True) for name, v in self.parameter_values(values, names).items()}

    def constrain(self, z: Array) -> dict[str, Array]:
        return self.summarised(super().constrain(z))

    def unconstrain(self, values: Values) -> Array:
        own = self.in_pymc_order(values)
        own |= {intercept: own[intercept] + self._shift(intercept, own) for intercept in self._centres}
        for name, (effect, sd) in self._standardised.items():
            own[name] = own[effect] / own[sd][:, None]
        return self._flat(own)

    def predictive(self, new_rows: Any = None) -> Simulator:
        return BambiSimulator(self, new_rows)


def _is_grouping(dim: str) -> bool:
    return dim.endswith("__factor_dim")


def _centres(spec: Any) -> dict[str, tuple[list[str], Array]]:
    """For each intercept, the coefficients whose columns were centred, and the means of those columns."""
    return {
        variable_name(part.intercept_term): (
            [variable_name(term) for term in part.common_terms.values()],
            np.column_stack([term.data for term in part.common_terms.values()]).mean(axis=0),
        )
        for part in spec.distributional_components.values()
        if spec.center_predictors and part.intercept_term and part.common_terms
    }


def from_graph(graph: Any, derived: Collection[str] | None = None, given: Any = None) -> PyMCModel:
    """A PyMC model; as a ``BambiModel`` if Bambi built it. ``given`` is the model that the user passed, if any.

    Bambi's variational fit is PyMC's, and holds no reference back to the Bambi model. So that is looked for
    among the live objects.
    """
    if ROWS not in graph.coords:
        return PyMCModel(graph, derived)
    backend = getattr(sys.modules.get("bambi.backend.pymc"), "PyMCModel", None)
    spec = next((obj.spec for obj in gc.get_objects() if type(obj) is backend and obj.model is graph), None)
    if spec is None and isinstance(given, BambiModel):
        spec = given.spec
    if spec is None:
        raise InputError(f"{_CENTRED}; pass the bambi.Model as model=.")
    return BambiModel(spec, graph, derived)


def is_centred(data: Any) -> bool:
    """Whether ArviZ data were drawn from Bambi's PyMC model, as by ``approx.sample()``, and not by Bambi."""
    if not is_a(data, "arviz", "InferenceData") and not is_a(data, "xarray", "DataTree", "Dataset"):
        return False
    groups = groups_of(data)
    attrs = groups["posterior"].attrs if "posterior" in groups else {}
    return "created_at" in attrs and "modeling_interface" not in attrs and any(ROWS in g.dims for g in groups.values())


def as_summarised(draws: Draws, model: Any) -> Draws:
    """Draws of Bambi's PyMC model, as Bambi reports them. Without the model, the intercepts are set aside."""
    if isinstance(model, BambiModel):
        values = model.summarised(draws)
        coords = {name: labels for name, labels in model.coords.items() if name in values}
        return draws.replace(values, coords=coords, source=replace(draws.source, tool=model.tool))
    centred = {
        name: f"{_CENTRED}; pass the bambi.Model as model=."
        for name in draws
        if name.endswith("Intercept") and "|" not in name
    }
    source = replace(draws.source, tool="bambi", unusable={**draws.source.unusable, **centred})
    return draws.replace({name: draws[name] for name in draws if name not in centred}, source=source)
