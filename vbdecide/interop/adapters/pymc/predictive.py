"""Outcomes of a PyMC model for new values of its ``pm.Data``."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from vbdecide.core.errors import InputError, unknown
from vbdecide.core.types import Array, Values
from vbdecide.interop.adapters.base import ForeignModel, is_a
from vbdecide.interop.adapters.predictive import (
    Simulator,
    by_quantiles,
    check_extension,
    lengthened,
    not_extendable,
    row_seeds,
    scipy_distribution,
)
from vbdecide.interop.adapters.pymc import graphs

Shape = tuple[int, ...]

# For the classes of PyMC's random variables, SciPy's name and positional parameters.
_FAMILIES: dict[str, tuple[str, Callable[..., tuple[Any, ...]]]] = {
    "NormalRV": ("norm", lambda loc, scale: (loc, scale)),
    "StudentTRV": ("t", lambda df, loc, scale: (df, loc, scale)),
    "LogNormalRV": ("lognorm", lambda loc, scale: (scale, 0 * loc, np.exp(loc))),
    "GammaRV": ("gamma", lambda shape, scale: (shape, 0 * scale, scale)),
    "ExponentialRV": ("expon", lambda scale: (0 * scale, scale)),
    "BetaRV": ("beta", lambda a, b: (a, b)),
    "BernoulliRV": ("bernoulli", lambda p: (p,)),
    "BinomialRV": ("binom", lambda n, p: (n, p)),
    "PoissonRV": ("poisson", lambda mean: (mean,)),
    "NegBinomialRV": ("nbinom", lambda n, p: (n, p)),
}


class PyMCSimulator(Simulator):
    """The observed variables of ``original`` under new data, drawn as ``pm.sample_posterior_predictive`` would.

    Parameters
    ----------
    data, shapes
        The values of the shared variables when the model was converted, and the shape of each of its variables then.
    """

    def __init__(
        self, model: ForeignModel, original: Any, data: Mapping[Any, Any], shapes: Mapping[Any, Shape], new_rows: Any
    ) -> None:
        self._model, self._fitted_data, self._fitted_shapes = model, data, shapes
        self._outcomes = [variable for variable in original.observed_RVs if variable in shapes]
        if not self._outcomes:
            raise InputError("The model has no observed variable to predict; pass predictive=simulate, a function.")
        if any(is_a(variable, "pytensor", "XTensorVariable") for variable in shapes):
            raise InputError("A model built with pymc.dims cannot take new rows; pass predictive=simulate, a function.")
        self._given = _new_data(original, {} if new_rows is None else new_rows)
        self._data = {**data, **self._given}
        try:
            self._plan(original.free_RVs)
            self(model.to_draws(np.tile(model.initial_point(), (2, 1))), np.random.default_rng(0))
        except InputError:
            raise
        except (AssertionError, IndexError, TypeError, ValueError) as error:
            cause = str(error).splitlines()[0] if str(error) else type(error).__name__
            raise InputError(
                f"The model cannot predict these rows ({cause}); give new values, of one length, for all that varies "
                "by row, each held in a pm.Data."
            ) from error

    def _plan(self, free: list[Any]) -> None:
        """Find each variable's new shape, and which variables to read from the draws and which to draw."""
        self._shapes = {variable: self._new_shape(variable) for variable in self._fitted_shapes}
        self._by_row = [variable for variable in free if self._belongs_to_rows(variable)]
        self._cover_indices()
        self._steps: list[_Step] = []
        for outcome in self._outcomes:
            self._add_step(outcome)
        drawn = [step.variable for step in self._steps]
        parents = {parent for step in self._steps for parent in step.parents}
        self._read = [v for v in free if (v in parents or v in drawn) and v not in self._by_row]
        self.has_new_effects = len(self._steps) > len(self._outcomes)
        self.has_family = len(self._outcomes) == 1 and self._steps[-1].family is not None

    def _evaluate(self, outputs: list[Any], data: Mapping[Any, Any], longer: Collection[Any] = ()) -> list[Array]:
        """Graphs under ``data``, at arbitrary values of the model's variables. The ``longer`` have their new shapes."""
        import pytensor.tensor as pt

        rng = np.random.default_rng(0)
        values = {variable: rng.uniform(0.1, 0.9, shape) for variable, shape in self._fitted_shapes.items()}
        values |= {variable: lengthened(values[variable], self._shapes[variable]) for variable in longer}
        whole = graphs.replaced(outputs, {v: pt.constant(value.astype(v.dtype)) for v, value in values.items()})
        with np.errstate(all="ignore"):
            return graphs.interpreted([], graphs.frozen(graphs.replaced(whole, graphs.minibatches(whole)), data))()

    def _reads_new_data(self, graph: Any) -> bool:
        return any(variable in self._given for variable in graphs.ancestors([graph], self._fitted_shapes))

    def _new_shape(self, variable: Any) -> Shape:
        """The shape that the model states. An outcome that states none follows the data that had its lengths."""
        node, old = graphs.without_total_size(variable).owner, self._fitted_shapes[variable]
        has_size = is_a(node.op, "pytensor", "RandomVariable") or getattr(node.op, "extended_signature", None)
        size = node.op.size_param(node) if has_size else None
        if size is not None and self._reads_new_data(size):
            stated = tuple(self._evaluate([size], self._data)[0].tolist())
            if stated != old[: len(stated)]:
                return stated + old[len(stated) :]
        if variable not in self._outcomes:
            return old
        read = [v for v in self._given if np.ndim(self._given[v]) and v in graphs.ancestors([variable])]
        lengths = {
            a: b for v in read for a, b in zip(self._fitted_data[v].shape, self._given[v].shape, strict=True) if a != b
        }
        return tuple(lengths.get(size, size) for size in old)

    def _belongs_to_rows(self, variable: Any) -> bool:
        """Whether the variable has an element for each row, and the rows have changed."""
        old, new = self._fitted_shapes[variable][:1], self._shapes[variable][:1]
        rows = [(self._fitted_shapes[outcome][:1], self._shapes[outcome][:1]) for outcome in self._outcomes]
        return old != new and (old, new) in rows

    def _cover_indices(self) -> None:
        """Add groups wherever the new data index past the end of an array of effects."""
        for result in graphs.ancestors(self._outcomes):
            if result.owner and is_a(result.owner.op, "pytensor", "AdvancedSubtensor", "AdvancedSubtensor1"):
                array, *indices = result.owner.inputs
                for index in indices:
                    if getattr(index, "dtype", "").startswith(("int", "uint")) and self._reads_new_data(index):
                        self._cover(array, index)

    def _cover(self, array: Any, index: Any) -> None:
        """Lengthen the parameters behind ``array`` so that it has an element for every new ``index``."""
        (before, effects), (now,) = (
            self._evaluate([index, array], self._fitted_data),
            self._evaluate([index], self._data),
        )
        if now.min() < 0 <= before.min():
            raise InputError("An index in predictive is negative; number a new group after the fitted ones.")
        groups = min(length for length in effects.shape if length > before.max())
        behind = [v for v in graphs.ancestors([array]) if groups in self._fitted_shapes.get(v, ())]
        if now.max() < groups or not behind:
            return
        for variable in behind:
            lengths = zip(self._fitted_shapes[variable], self._shapes[variable], strict=True)
            self._shapes[variable] = tuple(
                max(new, int(now.max()) + 1) if old == groups else new for old, new in lengths
            )
        # Centring the effects, for one, would let the new groups move the fitted ones. New data for the fitted
        # groups may move them too, so there is then nothing to compare.
        if not self._reads_new_data(array):
            longer = self._evaluate([array], self._data, behind)[0]
            if not np.allclose(longer[tuple(map(slice, effects.shape))], effects, equal_nan=True):
                raise not_extendable(behind[0].name)

    def _add_step(self, variable: Any) -> None:
        """Arrange to draw the variable, after those of its parents that have new elements."""
        if any(step.variable is variable for step in self._steps):
            return
        old, new = self._fitted_shapes[variable], self._shapes[variable]
        if variable not in self._outcomes and variable not in self._by_row and np.any(np.less(new, old)):
            raise InputError(
                f"The new data shrink {variable.name!r} from {old} to {new}; pick groups by index instead."
            )
        check_extension(variable.name, old, new, graphs.without_total_size(variable).owner.op.ndim_supp)
        step = _Step(variable, self._shapes, self._data)
        for stale in step.data:
            if stale not in self._given and old[:1] != new[:1] and np.shape(self._data[stale])[:1] == old[:1]:
                raise InputError(f"{stale.name!r} still has the {old[0]} rows of the fit; give its new values too.")
        for parent in step.parents:
            if parent in self._outcomes or self._shapes[parent] != self._fitted_shapes[parent]:
                self._add_step(parent)
        self._steps.append(step)

    def _draw(self, steps: list["_Step"], values: Values, rng: np.random.Generator) -> tuple[dict[Any, Array], int]:
        names = [variable.name for variable in self._read]
        fitted = self._model.parameter_values(values, names or self._model.parameter_names[:1])
        known, n = {variable: fitted[variable.name] for variable in self._read}, len(next(iter(fitted.values())))
        for step in steps:
            new = step.draw(known, n, rng)
            if step.variable in known:
                new[tuple(map(slice, known[step.variable].shape))] = known[step.variable]
            known[step.variable] = new
        return known, n

    def _distribution(self, values: Values, rng: np.random.Generator) -> Any:
        return self._steps[-1].distribution(*self._draw(self._steps[:-1], values, rng))

    def _simulate(self, values: Values, rng: np.random.Generator) -> dict[str, Array]:
        known, _ = self._draw(self._steps, values, rng)
        return {outcome.name: known[outcome] for outcome in self._outcomes}


class _Step:
    """One random variable given its ``parents``, which are the model's variables that it reads.

    Attributes
    ----------
    data
        The shared variables that its parameters read.
    """

    def __init__(self, variable: Any, shapes: Mapping[Any, Shape], data: Mapping[Any, Any]) -> None:
        import pytensor.tensor as pt
        from pymc.distributions.shape_utils import change_dist_size
        from pytensor.graph import rewrite_graph

        self.variable, self._shape, plain = variable, shapes[variable], graphs.without_total_size(variable)
        op = plain.owner.op
        self.family = _FAMILIES.get(type(op).__name__)
        batch = len(self._shape) - (op.ndim_supp or 0)
        outputs = list(op.dist_params(plain.owner)) if self.family else [change_dist_size(plain, self._shape[:batch])]
        found = graphs.ancestors(outputs, shapes)
        self.parents = [v for v in shapes if v in found]
        self.data = [v for v in found if v in data]
        inputs = [pt.tensor(dtype=parent.dtype, shape=shapes[parent]) for parent in self.parents]
        outputs = graphs.replaced(outputs, dict(zip(self.parents, inputs, strict=True)))
        outputs = graphs.frozen(graphs.replaced(outputs, graphs.minibatches(outputs)), data)
        # Gives a function with no parents its number of draws.
        seed = pt.scalar(dtype="float64")
        if self.family:
            self._parameters = graphs.over_draws([seed, *inputs], outputs)
        else:
            # Inferring shapes drops the variables of the old size that are kept only for their shape.
            outputs = rewrite_graph(outputs, include=("ShapeOpt", "canonicalize"))
            self._sample = graphs.interpreted([seed, *inputs], outputs)
            self._generators = [v for v in self._sample.get_shared() if is_a(v.type, "pytensor", "RandomType")]

    def distribution(self, known: Mapping[Any, Array], n: int) -> Any:
        assert self.family is not None
        name, convert = self.family
        parameters = self._parameters(np.zeros(n), *(known[parent] for parent in self.parents))
        return scipy_distribution(name, convert(*parameters), self._shape)

    def draw(self, known: Mapping[Any, Array], n: int, rng: np.random.Generator) -> Array:
        if self.family:
            return by_quantiles(self.distribution(known, n), rng).reshape(n, *self._shape)
        return graphs.row_by_row(self._seeded)(row_seeds(n, rng), *(known[parent] for parent in self.parents))[0]

    def _seeded(self, seed: Array, *parents: Array) -> Any:
        for at, generator in enumerate(self._generators):
            generator.set_value(np.random.default_rng([int(seed), at]), borrow=True)
        return self._sample(seed, *parents)


def _new_data(model: Any, new_rows: Any) -> dict[Any, Array]:
    """The new value of each shared variable, the lengths of dimensions included, as ``pm.set_data`` would set them."""
    containers = {name: v for name, v in model.named_vars.items() if is_a(v, "pytensor", "SharedVariable")}
    if not hasattr(new_rows, "keys"):
        raise InputError("For a PyMC model, predictive is a dict of new values for its pm.Data, as for pm.set_data.")
    given = {}
    for name in new_rows:
        if not containers:
            raise InputError(f"The model has no pm.Data; wrap {name!r} in pm.Data so that it can take new values.")
        if name not in containers:
            raise unknown("pm.Data in predictive", name, containers)
        variable, values = containers[name], np.asarray(new_rows[name])
        if values.dtype.kind not in "biuf" or values.ndim != variable.ndim or not values.size:
            raise InputError(f"predictive[{name!r}] must be numbers with {variable.ndim} axes, like the fitted data.")
        if not variable.dtype.startswith("float") and not np.array_equal(values, values.astype(variable.dtype)):
            raise InputError(f"pm.Data {name!r} holds {variable.dtype}; give whole numbers, or build it from floats.")
        given[variable] = values.astype(variable.dtype)
        for dim, length in zip(model.named_vars_to_dims.get(name, ()), values.shape, strict=False):
            if is_a(model.dim_lengths.get(dim), "pytensor", "SharedVariable"):
                given[model.dim_lengths[dim]] = np.array(length, model.dim_lengths[dim].dtype)
    return given
