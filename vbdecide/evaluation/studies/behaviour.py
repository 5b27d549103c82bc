"""Hashes of what a model, a decision and a fit compute at fixed points. They see edits that reading code misses."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from vbdecide.approximators.approximation import Approximation
from vbdecide.core.draws import Draws
from vbdecide.core.types import Array
from vbdecide.decisions.decision import Decision
from vbdecide.decisions.quantities.view import View
from vbdecide.evaluation.inputs import bind
from vbdecide.evaluation.studies.fingerprint import fingerprint
from vbdecide.models.base import BaseModel

_POINTS = 16
# On the unconstrained scale, where a far larger step would overflow.
_SPREADS = (0.1, 1, 10)
# Of the constrained values, to pass any threshold in a quantity or a loss.
_MAGNITUDES = (1e-3, 1, 30, 1e3, 1e6)
_MOST_ACTIONS = 256


def model_checksum(model: BaseModel) -> str:
    """From the density, its gradient and the variables around the model's initial point."""

    def probe(z: Array) -> list[Array]:
        return [model.logp(z), model.logp_and_grad(z[:1])[1], *model.constrain(z).values()]

    return fingerprint([_observed(partial(probe, _points(model, spread))) for spread in _SPREADS])


def decision_checksum(decision: Decision, model: BaseModel) -> str:
    """From the quantity, and from the losses, risks and constraints of some actions, on values of many sizes."""

    def quantity(magnitude: float) -> Array:
        draws = model.to_draws(_points(model, 1))
        draws = draws.replace({name: magnitude * values for name, values in draws.items()})
        bound = bind(decision, model)
        return bound.quantity(draws) if bound.predictive is None else bound.simulate(View(draws), 2, 0)

    def losses(magnitude: float) -> list[Array]:
        values = magnitude * quantity(1)
        # All units have the one loss.
        problem = decision.problems(values, np.full(len(values), 1 / len(values)))[0]
        actions = problem.actions.options() or [replace(problem, constraints=()).solve()]
        return [
            np.hstack([problem.losses(action), problem.risk_of(action), problem.violations(action)])
            for action in actions[:: 1 + len(actions) // _MOST_ACTIONS]
        ]

    probes = [lambda magnitude: [quantity(magnitude)], losses]
    return fingerprint([_observed(partial(probe, magnitude)) for probe in probes for magnitude in _MAGNITUDES])


def fit_checksum(fit: Approximation | Draws) -> str:
    """From a few draws with a fixed seed, and the density at such draws."""
    rng = np.random.default_rng(0)
    draws = fit if isinstance(fit, Draws) else fit.sample(4 * _POINTS, rng)
    seen = [*draws.values(), draws.weights]
    if isinstance(fit, Approximation) and fit.density is not None:
        seen.append(fit.density.log_prob(fit.density.sample(_POINTS, rng)))
    return fingerprint(_rounded(seen))


def _points(model: BaseModel, spread: float) -> Array:
    return model.initial_point() + spread * np.random.default_rng(0).standard_normal((_POINTS, model.dim))


def _observed(probe: Callable[[], list[Array]]) -> object:
    """What the probe gives. Failing far from the posterior is behaviour too; a cell reports a failure that matters."""
    try:
        with np.errstate(all="ignore"):
            return _rounded(probe())
    except Exception as error:
        return type(error).__name__


def _rounded(arrays: list[Array]) -> list[tuple[Array, Array]]:
    """To about seven digits, so that another processor's rounding seldom shows."""
    return [(np.nan_to_num(fraction).astype(np.float32), power) for fraction, power in map(np.frexp, arrays)]
