"""A rough fit of a regression, from which searches start."""

from collections.abc import Sequence

import numpy as np

from vbdecide.core.types import Array
from vbdecide.models.priors import ScalePrior
from vbdecide.models.regression.coefficients import CoefficientPriors
from vbdecide.models.regression.likelihoods import Likelihood, Parameters

_ROUNDS = 30
_ROUNDS_WITH_GROUPS = 8
_LOG_MOVES = np.array([0, -0.02, 0.02, -0.1, 0.1, -0.4, 0.4, -1.5, 1.5, -4])


def rough_fit(
    likelihood: Likelihood,
    prior: CoefficientPriors,
    scale_priors: Sequence[ScalePrior | None],
    state: Parameters,
    noisy: bool,
) -> tuple[Parameters, list[tuple[float, float]]]:
    """Improve ``state`` by coordinate ascent; a scale with no prior stays as it is.

    ``noisy`` says that the first scale is a noise sd. The degrees of freedom that the fit uses up are then
    allowed for, or it would fall to zero with as many coefficients as rows.

    Also gives, for each grouping, the sd of its effects by the method of moments (the joint mode
    would put it at zero) and the precision that a typical group's data give its own effect.
    """
    groups = [(0.0, 0.0)] * len(state.effects)
    with np.errstate(all="ignore"):
        for done in range(_ROUNDS):
            state, gain, freedom = _newton_step(likelihood, prior, state)
            for i in range(len(groups)):
                sd, precision = _update_effects(likelihood, state, i)
                groups[i] = sd, float(np.median(precision))
                freedom += np.sum(precision / (precision + sd**-2))
            moved = [
                _update_scale(likelihood, state, i, own, freedom if noisy and i == 0 else 0.0)
                for i, own in enumerate(scale_priors)
                if own is not None
            ]
            if (gain < 1e-3 or (groups and done >= _ROUNDS_WITH_GROUPS)) and not any(moved) and (done or not groups):
                break
    return state, groups


def _newton_step(
    likelihood: Likelihood, prior: CoefficientPriors, state: Parameters
) -> tuple[Parameters, float, float]:
    """The new state, the rise in log density, and the effective number of coefficients."""
    grad = state.zeros()
    value = likelihood.evaluate(state, grad) + prior.evaluate(state.beta, grad.beta)
    # Heavy tails give some rows negative curvature; its size still makes a step that climbs.
    from_prior = (prior.root.T * np.abs(prior.curvature(state.beta))) @ prior.root
    information = from_prior.copy()
    for rows, weights in likelihood.weighted_rows(state):
        scaled = rows.x * np.sqrt(np.abs(weights))[:, None]
        information += scaled.T @ scaled
    norms = np.sqrt(np.diag(information)) + 1e-150
    freedom = float(len(norms))
    if np.isfinite(information).all():
        cov = np.linalg.inv(information / np.outer(norms, norms) + 1e-13 * np.eye(len(norms)))
        step = cov @ (grad.beta / norms)
        freedom -= np.sum(cov * from_prior / np.outer(norms, norms))
        for length in 0.25 ** np.arange(12):
            trial = state._replace(beta=state.beta + length * step / norms)
            if (gain := likelihood.evaluate(trial, None) + prior.evaluate(trial.beta, None) - value) >= 0:
                return trial, gain, freedom
    return state, 0.0, freedom


def _update_effects(likelihood: Likelihood, state: Parameters, which: int) -> tuple[float, Array]:
    """Move one grouping's effects in place; give their sd and the precision that each gets from the data."""
    grad, effects = state.zeros(), state.effects[which]
    before = likelihood.evaluate(state, grad)
    precision = np.full(len(effects), 1e-300)
    for rows, weights in likelihood.weighted_rows(state):
        if rows.codes:
            precision += np.bincount(rows.codes[which], np.abs(weights), len(effects))
    # Where the likelihood is nearly flat a Newton step is far too long, so it is capped in typical sds.
    typical = float(np.median(precision))
    alone = effects + grad.effects[which] / np.maximum(precision, 0.1 * typical)
    variance = max(np.sum(precision * alone**2 - 1) / precision.sum(), 0.25 / precision.mean())
    start, target = effects.copy(), alone * precision / (precision + 1 / variance)
    for length in (1, 0.25, 0.05, 0):
        effects[:] = start + length * (target - start)
        if likelihood.evaluate(state, None) - before >= (effects @ effects - start @ start) / (2 * variance):
            break
    return float(np.sqrt(variance)), precision


def _update_scale(likelihood: Likelihood, state: Parameters, which: int, prior: ScalePrior, freedom: float) -> bool:
    def repeated(values: Array) -> Array:
        return np.repeat(values[:, None], len(_LOG_MOVES), axis=1)

    logs = [log + _LOG_MOVES * (i == which) for i, log in enumerate(state.logs)]
    values = likelihood.evaluate(Parameters(repeated(state.beta), [repeated(e) for e in state.effects], logs), None)
    best = int(np.argmax(np.fmax(values + freedom * logs[which] + prior.of_log(logs[which])[0], -np.inf)))
    state.logs[which] = logs[which][best]
    return best > 0
