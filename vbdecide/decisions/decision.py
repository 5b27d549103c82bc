"""A decision: what is at stake, what can be done, and what it costs."""

import inspect
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from vbdecide.core.draws import Draws
from vbdecide.core.errors import InputError, check_finite
from vbdecide.core.types import Array
from vbdecide.decisions import losses
from vbdecide.decisions.actions import ActionSet
from vbdecide.decisions.actions.choices import as_actions
from vbdecide.decisions.chance import ChanceConstraint
from vbdecide.decisions.problem import DecisionProblem
from vbdecide.decisions.quantities.expression import Expression
from vbdecide.decisions.quantities.generators import StratifiedGenerator, SymbolicGenerator
from vbdecide.decisions.quantities.indexing import Element
from vbdecide.decisions.quantities.view import View
from vbdecide.decisions.risks import Mean, Risk
from vbdecide.distributions.outcomes import Outcomes

if TYPE_CHECKING:
    import pandas as pd
    from scipy.stats.distributions import rv_frozen

QuantityFunction: TypeAlias = Callable[[View], ArrayLike]
Simulator: TypeAlias = Callable[
    [View, np.random.Generator], "ArrayLike | rv_frozen | Mapping[str, ArrayLike | rv_frozen]"
]
NewRows: TypeAlias = "pd.DataFrame | Mapping[str, object] | Array | Literal[True]"

OUTCOME = "y"
_FIRST_ROWS, _MOST_ROWS, _MOST_NUMBERS = 2**10, 2**17, 2**23


@dataclass(frozen=True, eq=False, init=False)
class Decision:
    """A loss on a quantity, with the actions open to it.

    Parameters
    ----------
    loss
        From ``vb.losses``, the name of one, or a function ``loss(quantity, action)`` vectorised over draws.
    of
        The quantity that the loss sees: an expression, or a function of the draws. It may be left
        out if there is only one variable, or with ``predictive``.
    actions
        A list, a mapping from labels to values, or a set from ``vb.actions``. By default the loss's own.
    risk
        From ``vb.risks``; the mean by default.
    tolerance
        The regret that does not matter, in the loss's units and over all units. By default 5% of the
        value of perfect information.
    predictive
        Makes the decision one about a future observation, which ``of`` calls ``y``: a function
        ``simulate(draws, rng)`` that gives an array, a frozen ``scipy.stats`` distribution or a dict
        of them; or new rows for the model.
    constraints
        ``vb.ChanceConstraint`` objects.
    units
        True, or labels, to decide separately about each column of the quantity. A built-in loss of
        one number does so unasked.
    name
        What tables and figures call it.

    Examples
    --------
    >>> import vbdecide as vb
    >>> print(vb.Decision(vb.losses.Quantile(0.95), of="theta[0] + theta[1]"))
    Quantile(level=0.95) of theta[0] + theta[1]
    """

    loss: losses.Loss
    of: QuantityFunction | None
    actions: ActionSet | None
    risk: Risk
    tolerance: float | None
    predictive: "Simulator | NewRows | None"
    constraints: tuple[ChanceConstraint, ...]
    units: list[Hashable] | Literal[True] | None
    name: str | None

    def __init__(
        self,
        loss: losses.Loss | str | Callable[[Array, Any], ArrayLike],
        of: str | QuantityFunction | None = None,
        *,
        actions: ActionSet | Iterable[object] | None = None,
        risk: Risk | None = None,
        tolerance: float | None = None,
        predictive: "Simulator | NewRows | None" = None,
        constraints: ChanceConstraint | Iterable[ChanceConstraint] = (),
        units: bool | Iterable[Hashable] | None = None,
        name: str | None = None,
    ) -> None:
        vars(self).update(
            loss=_as_loss(loss),
            of=Expression(of) if isinstance(of, str) else of,
            actions=None if actions is None else as_actions(actions),
            risk=Mean() if risk is None else risk,
            tolerance=tolerance,
            predictive=predictive,
            constraints=tuple(constraints) if isinstance(constraints, Iterable) else (constraints,),
            units=list(units) if isinstance(units, Iterable) else units or None,
            name=name,
        )
        if self.of is not None and not callable(self.of):
            raise InputError(f"of must be an expression or a function of the draws, but got {self.of!r}.")
        if not isinstance(self.risk, Risk):
            raise InputError(f"risk must come from vb.risks, such as CVaR(0.95), but got {self.risk!r}.")
        if not all(isinstance(constraint, ChanceConstraint) for constraint in self.constraints):
            raise InputError("constraints must be vb.ChanceConstraint(violation, limit) objects.")
        if self.tolerance is not None and check_finite("tolerance", self.tolerance) < 0:
            raise InputError(f"tolerance cannot be negative, but got {self.tolerance!r}.")

    @property
    def quantity_name(self) -> str:
        """What to call the quantity."""
        if isinstance(self.of, Expression):
            return self.of.text
        name = getattr(self.of, "__name__", "<lambda>")
        if name == "<lambda>":
            return "the quantity" if self.predictive is None else "the future outcome"
        return str(name)

    def __str__(self) -> str:
        risk = "" if isinstance(self.risk, Mean) else f" under {self.risk!r}"
        return self.name or f"{self.loss!r} of {self.quantity_name}{risk}"

    def for_model(self, model: object) -> Self:
        """The decision, with any new rows turned into the model's simulator for them."""
        if self.predictive is None or callable(self.predictive):
            return self
        if not hasattr(model, "predictive"):
            raise InputError("This model cannot predict; pass predictive=simulate, a function of the draws and an rng.")
        return replace(self, predictive=model.predictive(None if self.predictive is True else self.predictive))

    def quantity(self, draws: Draws | View) -> Array:
        """The quantity for each draw of the parameters (and of the outcome, once that is simulated)."""
        view = draws if isinstance(draws, View) else View(draws)
        if self.of is not None:
            values = self.of(view)
        elif len(names := list(view.simulated or view)) == 1:
            values = view[names[0]]
        else:
            raise InputError(f"Say what the decision is about with of=...; the variables are {', '.join(names[:12])}.")
        values = np.ascontiguousarray(values, dtype=float)
        if values.shape[:1] != (view.n_draws,):
            raise InputError(
                f"{self.quantity_name} has shape {values.shape} for {view.n_draws} draws; "
                "it must depend on the draws and keep them on the first axis."
            )
        if not np.isfinite(values).all():
            raise InputError(
                f"{self.quantity_name} is NaN or infinite for some draws; check it for logs of negative "
                "numbers, division by zero or overflow."
            )
        return values.squeeze(self._single_axes(values.shape))

    def _single_axes(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The axes of length one to drop: never those of draws or units, nor a matrix's if the loss takes any."""
        if len(shape) > 2 and self.loss.quantity_ndim is None:
            return ()
        first = 1 if self.units is None else 2
        return tuple(axis for axis in range(first, len(shape)) if shape[axis] == 1)

    def simulate(self, view: View, repeats: int, seed: int, *, shared: bool = False) -> Array:
        """The quantity for ``repeats`` future outcomes of each draw in turn. One seed gives one noise."""
        start, at_once, parts = 0, _FIRST_ROWS, []
        while start < view.n_draws:
            rows = np.arange(start, min(start + max(1, at_once // repeats), view.n_draws))
            repeated = view.at(np.repeat(rows, repeats))
            rng = StratifiedGenerator([seed, 0 if shared else start], len(rows), repeats, shared)
            parts.append(self._simulate_once(repeated, rng))
            # The first rows show how many numbers a row reads and writes, which is the same on both sides.
            width = sum(map(len, repeated.used.values())) + sum(v[0].size for v in repeated.simulated.values())
            start, at_once = start + len(rows), min(_MOST_ROWS, _MOST_NUMBERS // width)
        return np.concatenate(parts)

    def outcome_distribution(self, view: View) -> Outcomes | None:
        """The quantity's distribution given each draw, if it is an outcome that comes straight from a known one."""
        rng = SymbolicGenerator()
        try:
            with np.errstate(all="ignore"):
                named = self._predict(view, rng)
            only = next(iter(named)) if self.of is None and len(named) == 1 else None
            outcomes = rng.distribution_of(named.get(self.of.text if isinstance(self.of, Expression) else only))
        except Exception:
            # The simulator used a placeholder. A fault of its own is raised again when it is run with numbers.
            return None
        if outcomes is None or outcomes.shape[:1] != (view.n_draws,):
            return None
        return outcomes.map(lambda parameter: parameter.squeeze(self._single_axes(parameter.shape)))

    def _predict(self, view: View, rng: np.random.Generator) -> Mapping[Any, Any]:
        """Each named outcome, as values or as a frozen distribution."""
        if not callable(self.predictive):
            raise InputError("predictive is not a function, so it needs a built-in model; pass model=... as well.")
        outcome = self.predictive.distribution(view) if hasattr(self.predictive, "distribution") else None
        outcome = self.predictive(view, rng) if outcome is None else outcome
        return outcome if isinstance(outcome, Mapping) else {OUTCOME: outcome}

    def _simulate_once(self, view: View, rng: StratifiedGenerator) -> Array:
        """The quantity for one future outcome of each row. ``view`` keeps the outcomes."""
        named = self._predict(view, rng)
        view.simulated = {
            name: np.asarray(rng.draw_frozen(values) if hasattr(values, "ppf") else values, dtype=float)
            for name, values in named.items()
        }
        if any(values.shape[:1] != (view.n_draws,) for values in view.simulated.values()):
            raise InputError("The predictive simulator must give one outcome for each draw, on the first axis.")
        quantity = self.quantity(view)
        if not view.read_simulated:
            raise InputError(f"of does not use the simulated outcome; write it in terms of {', '.join(named)}.")
        return quantity

    def has_units(self, shape: tuple[int, ...]) -> bool:
        """Whether a quantity with draws of this shape stands for many decisions."""
        if self.units is not None:
            if not shape or (isinstance(self.units, list) and len(self.units) != shape[0]):
                raise InputError(f"units does not fit a quantity of shape {shape}; give one label for each column.")
            return True
        joint = self.loss.estimates and self._has_vector_actions
        return self.loss.quantity_ndim is not None and len(shape) > self.loss.quantity_ndim and not joint

    def problems(self, quantity: Array, weights: Array) -> list[DecisionProblem]:
        """The problem of each unit, or the only one, on these values of the quantity."""
        many = self.has_units(quantity.shape[1:])
        shape = quantity.shape[1 + many :]
        expected = 1 if self.loss.estimates and self._has_vector_actions else self.loss.quantity_ndim
        if expected not in (None, len(shape)):
            raise InputError(
                f"{self.loss!r} needs {'a vector' if expected else 'one number'} for each draw, "
                f"but {self.quantity_name} has shape {quantity.shape[1:]}; select from it, as in of='x[:, 0]'."
            )
        actions = self.loss.actions(shape) if self.actions is None else self.actions.sized(shape)
        if self.loss.estimates and actions.shape != shape:
            raise InputError(f"{self.loss!r} needs actions that are numbers shaped like the quantity, not {actions!r}.")
        columns = np.ascontiguousarray(np.moveaxis(quantity, 1, 0)) if many else [quantity]
        own = self.actions is None
        return [
            DecisionProblem(self.loss, actions, own, self.risk, self.constraints, column, weights) for column in columns
        ]

    def problem(self, draws: Draws) -> DecisionProblem:
        """The problem on these draws, for a single decision about parameters."""
        if self.predictive is not None or len(problems := self.problems(self.quantity(draws), draws.weights)) > 1:
            raise InputError("This needs a single decision about parameters, without units or predictive.")
        return problems[0]

    def element_labels(self, draws: Draws, count: int) -> Sequence[Any]:
        """A label for each column of a vector quantity, spelled as the source spells it where that is known."""
        if self.predictive is not None or not (self.of is None or isinstance(self.of, Expression)):
            return range(count)
        elements = self.of.elements if self.of else [Element(next(iter(draws)))]
        located = [element.locate(View(draws)) for element in elements]
        vectors = {(name, tuple(at)) for name, at in located if at.shape == (count,)}
        names = [str(element) for element in elements]
        is_list = self.of is not None and self.of.text.startswith("[")
        if is_list and not vectors and len(names) == len(set(names)) == count:
            return names
        if len(vectors) == 1:
            name, positions = vectors.pop()
            if draws[name].ndim == 2:
                labels = draws.coords.get(name, (None,))[0]
                return [labels[at] if labels else int(at) + draws.index_base for at in positions]
        return range(draws.index_base, count + draws.index_base)

    @property
    def _has_vector_actions(self) -> bool:
        return self.actions is not None and bool(self.actions.shape)


def _as_loss(loss: losses.Loss | str | Callable[..., Any]) -> losses.Loss:
    if isinstance(loss, losses.Loss):
        return loss
    if isinstance(loss, str):
        return losses.get(loss)
    if inspect.isclass(loss) and issubclass(loss, losses.Loss):
        raise InputError(f"Pass an instance of the loss, such as {loss.__name__}(...), not the class.")
    if not callable(loss):
        raise InputError(f"loss must come from vb.losses or be a function loss(quantity, action), but got {loss!r}.")
    return losses.Function(loss)
