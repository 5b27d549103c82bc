"""Turn what a user passes as an approximation, a model and a reference into the library's own types."""

import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vbdecide.approximators.approximation import Approximation
from vbdecide.core.compute_budget import ComputeBudget
from vbdecide.core.draws import Draws
from vbdecide.core.errors import InputError, unknown
from vbdecide.decisions.decision import Decision
from vbdecide.decisions.risks import CVaR
from vbdecide.evaluation.mismatch import check_same_posterior
from vbdecide.evaluation.pairing import require_spread
from vbdecide.interop.objects import as_approximation, as_model
from vbdecide.models.base import BaseModel
from vbdecide.references.diagnostics import Diagnostics
from vbdecide.references.failures import Declined, Failure
from vbdecide.references.ladder import METHODS
from vbdecide.references.reference import Reference, build_reference

_USUAL_DRAWS = 2**15
_FEWEST_DRAWS = 2**12
_NUMBERS = 2**21


@dataclass(frozen=True, eq=False)
class Inputs:
    """Both sides of a verdict, in the library's own types.

    Attributes
    ----------
    draws
        The fit's draws.
    reference
        The first reference; None if there is none, and ``obstacle`` then says why.
    obstacle
        With a reference, a reason to doubt that it is of the fit's posterior.
    """

    fit: Approximation | Draws
    decision: Decision
    draws: Draws
    reference: Reference | None
    obstacle: Failure | None


def prepare(
    approx: Any,
    decision: Decision,
    reference: Any,
    model: Any,
    budget: ComputeBudget,
    fit_rng: np.random.Generator,
    reference_rng: np.random.Generator,
) -> Inputs:
    """Convert what the user gave, draw from the fit, get a reference, and check that the two belong together."""
    given = None if model is None else as_model(model)
    fit = as_approximation(approx, given)
    model = find_model(fit, given, reference)
    own_model = given or getattr(fit, "model", None)
    if isinstance(fit, Approximation) and fit.model is None and model is not None:
        fit = as_approximation(approx, model)
    decision = bind(decision, model)
    draws = draws_of(fit, decision, fit_rng)
    if (found := find_reference(reference, model, fit, budget, reference_rng)) is not None:
        mismatch = check_same_posterior(draws, own_model, found)
        return Inputs(fit, decision, draws, replace(found, model=found.model or model), mismatch)
    try:
        return Inputs(fit, decision, draws, Reference.reweighting(draws), None)
    except Declined as declined:
        return Inputs(fit, decision, draws, None, declined.failure)


def find_model(fit: Approximation | Draws, model: Any, reference: Any) -> BaseModel | None:
    """The model that was given, else the reference's, else the fit's own."""
    if model is not None:
        return as_model(model)
    if isinstance(reference, BaseModel):
        return reference
    return (reference.model if isinstance(reference, Reference) else None) or getattr(fit, "model", None)


def bind(decision: Any, model: BaseModel | None) -> Decision:
    """The decision, with new rows turned into the model's simulator for them."""
    if not isinstance(decision, Decision):
        raise InputError(f"decision must be a vb.Decision(loss, of=...), but got {decision!r}.")
    return decision.for_model(model)


def draws_of(fit: Approximation | Draws, decision: Decision, rng: np.random.Generator) -> Draws:
    """The fit's draws, or so many from it that their noise does not move the action."""
    if isinstance(fit, Draws):
        require_spread(fit, "approximation")
        return fit
    pilot = fit.sample(64, rng=rng)
    width = pilot.matrix().shape[1] + (decision.quantity(pilot)[0].size if decision.predictive is None else 0)
    levels = [decision.loss.tail_level or 0.5, decision.risk.level if isinstance(decision.risk, CVaR) else 0.5]
    for_tail = min(100 / min(min(level, 1 - level) for level in levels), 2**20, 16 * _NUMBERS / width)
    usual = _USUAL_DRAWS if pilot.log_weights is None else 2 * _FEWEST_DRAWS
    count = max(_FEWEST_DRAWS, min(usual, _NUMBERS / width), for_tail)
    return fit.sample(2 ** round(np.log2(count)), rng=rng, stratified=True)


def find_reference(
    reference: Any,
    model: BaseModel | None,
    fit: Approximation | Draws | None,
    budget: ComputeBudget,
    rng: np.random.Generator,
) -> Reference | None:
    """A reference from a method's name, draws, files or a distribution; None if there is nothing to make one of."""
    if isinstance(reference, Reference):
        return reference
    method = "auto" if reference is None or isinstance(reference, BaseModel) else reference
    if isinstance(method, str) and method.isalpha() and not os.path.exists(method):
        if method not in METHODS:
            raise unknown("reference method or file", method, METHODS)
        if model is None and method != "auto":
            raise InputError(f"reference={method!r} needs the model; pass model=... as well.")
        if model is None:
            return None
        return build_reference(model, method, rng=rng, budget=budget, start=fit)
    given = as_approximation(reference)
    if isinstance(given, Draws):
        # Its diagnosis waits until the elements that the decision reads are known.
        return Reference(draws=given.with_walkers_apart(), method="draws", diagnostics=Diagnostics())
    return Reference.from_distribution(given, budget, rng)
