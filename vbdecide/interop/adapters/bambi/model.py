"""Bambi's models, with their variables as Bambi's summaries give them."""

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

_CENTRED = (
    "Bambi's PyMC model centres the predictors, so its intercept is not the one in Bambi's summaries; "
    "pass the bambi.Model that was fitted as model=."
)


class BambiModel(PyMCModel):
    """The PyMC model ``graph`` that the Bambi model ``spec`` built.

    The graph centres the predictors, draws standardised group effects, and puts the groups on the first axis.
    Bambi undoes all three in what it reports, and so do the variables here. Only ``spec`` knows the predictors'
    means, so without it an intercept stays centred, under a name that says so.
    """

    tool = "bambi"

    def __init__(self, graph: Any, spec: Any, derived: Collection[str] | None = None) -> None:
        self.spec, self.dims = spec, {name: graph.named_vars_to_dims.get(name, ()) for name in graph.named_vars}
        summarised = [v.name for v in graph.deterministics if ROWS not in self.dims[v.name]]
        super().__init__(graph, [*summarised, *([derived] if isinstance(derived, str) else derived or ())])
        self.prior_uses_data = spec is None or bool(spec.auto_scale)
        self._centres = {} if spec is None else _centres(spec)
        intercepts = [name for name in self.parameter_names if spec is None and _is_intercept(name)]
        self._still_centred = {name: f"{name}_centred" for name in intercepts}
        self._left_out = dict.fromkeys(intercepts, _CENTRED)
        if spec is None and len(intercepts) < len(_centred_designs(graph)):
            # An alias hides which variable is the intercept.
            raise InputError(_CENTRED)
        # A standardised effect is the effect over its sd, which is the other variable that the effect reads.
        sds = [v for v in (*graph.free_RVs, *graph.deterministics) if not any(map(_is_grouping, self.dims[v.name]))]
        self._standardised = {
            name: (effect, next(v.name for v in graphs.ancestors([graph[effect]], sds) if v in sds))
            for name in self.parameter_names
            if (effect := name.removesuffix("_offset")) != name and effect in summarised
        }
        # Each reported variable's name in the graph.
        self._in_graph = {self._still_centred.get(n, n): n for n in self.shapes if n not in self._standardised}
        renamed = self._still_centred | {name: effect for name, (effect, _) in self._standardised.items()}
        self.parameter_names = tuple(renamed.get(name, name) for name in self.parameter_names)
        order = sorted(graph.coords, key=_is_grouping)
        self._axes, shapes, coords = {}, self.shapes, self.coords
        self.shapes, self.coords = {}, {}
        for name, own in self._in_graph.items():
            self._axes[name] = np.argsort([order.index(dim) for dim in self.dims[own]]).tolist()
            self.shapes[name] = self._reordered(name, shapes[own])
            if own in coords:
                self.coords[name] = list(self._reordered(name, coords[own]))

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
        present = {name: own for name, own in self._in_graph.items() if own in values}
        return {name: self._transposed(name, moved.get(own, values[own])) for name, own in present.items()}

    def in_pymc_order(self, values: Values, names: Collection[str] | None = None) -> dict[str, Array]:
        """Parameters as Bambi reports them, but with the axes of the PyMC model."""
        return {name: self._transposed(name, v, back=True) for name, v in self.parameter_values(values, names).items()}

    def constrain(self, z: Array) -> dict[str, Array]:
        return self.summarised(super().constrain(z))

    def unconstrain(self, values: Values) -> Array:
        own = {self._in_graph[name]: value for name, value in self.in_pymc_order(values).items()}
        own |= {intercept: own[intercept] + self._shift(intercept, own) for intercept in self._centres}
        for name, (effect, sd) in self._standardised.items():
            own[name] = own[effect] / own[sd][:, None]
        return self._flat(own)

    def predictive(self, new_rows: Any = None) -> Simulator:
        if self.spec is None:
            raise InputError("A Bambi fit does not hold its formula; for new rows, pass the bambi.Model as model=.")
        return BambiSimulator(self, new_rows)


def _is_grouping(dim: str) -> bool:
    return dim.endswith("__factor_dim")


def _is_intercept(name: str) -> bool:
    return name.endswith("Intercept") and "|" not in name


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


def _centred_designs(graph: Any) -> list[Array]:
    """The matrices of data in the graph whose columns have mean zero."""
    constants = [v.data for v in graphs.ancestors(graph.observed_RVs) if is_a(v, "pytensor", "TensorConstant")]
    matrices = [x for x in constants if x.ndim == 2 and x.any()]
    return [x for x in matrices if np.all(np.abs(x.mean(axis=0)) <= 1e-5 * np.abs(x).max())]


def from_spec(spec: Any, derived: Collection[str] | None = None) -> BambiModel:
    """A ``bambi.Model``, which is left unbuilt if it was."""
    if not spec.built:
        spec = copy(spec)
        spec.build()
    return BambiModel(spec.backend.model, spec, derived)


def from_graph(graph: Any, derived: Collection[str] | None = None, given: Any = None) -> PyMCModel:
    """A PyMC model; as a ``BambiModel`` if Bambi built it. ``given`` is the model that the user passed, if any.

    Bambi's variational fit is PyMC's, and holds no reference back to the Bambi model.
    """
    if ROWS not in graph.coords:
        return PyMCModel(graph, derived)
    matches = isinstance(given, BambiModel) and given.spec is not None and _centres_alike(graph, given)
    return BambiModel(graph, given.spec if matches else None, derived)


def _centres_alike(graph: Any, model: BambiModel) -> bool:
    """Whether the graph centres the same predictors as the model, whose means then undo that."""
    ours, theirs = _centred_designs(graph), _centred_designs(model.original)
    names = {name for intercept, (slopes, _) in _centres(model.spec).items() for name in (intercept, *slopes)}
    return names <= graph.named_vars.keys() and len(ours) == len(theirs) and all(map(np.array_equal, ours, theirs))


def is_centred(data: Any) -> bool:
    """Whether ArviZ data were drawn from Bambi's PyMC model, as by ``approx.sample()``, and not by Bambi."""
    if not is_a(data, "arviz", "InferenceData") and not is_a(data, "xarray", "DataTree", "Dataset"):
        return False
    groups = groups_of(data)
    attrs = groups["posterior"].attrs if "posterior" in groups else {}
    return "created_at" in attrs and "modeling_interface" not in attrs and any(ROWS in g.dims for g in groups.values())


def as_summarised(draws: Draws, model: Any) -> Draws:
    """Draws of Bambi's PyMC model, as Bambi reports them. Without the model, the intercepts are set aside."""
    if isinstance(model, BambiModel) and model.spec is not None:
        values = model.summarised(draws)
        coords = {name: labels for name, labels in model.coords.items() if name in values}
        return draws.replace(values, coords=coords, source=replace(draws.source, tool=model.tool))
    centred = dict.fromkeys(filter(_is_intercept, draws), _CENTRED)
    source = replace(draws.source, tool="bambi", unusable={**draws.source.unusable, **centred})
    return draws.replace({name: draws[name] for name in draws if name not in centred}, source=source)
