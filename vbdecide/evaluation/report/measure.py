"""The metrics and bounds that explain a verdict."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vbdecide.approximators.approximation import Approximation
from vbdecide.core.align import align
from vbdecide.core.compute_budget import ComputeBudget
from vbdecide.core.draws import Draws
from vbdecide.core.estimate import Estimate
from vbdecide.core.sample import Sample
from vbdecide.decisions.risks import CVaR
from vbdecide.evaluation.sequential import Settled
from vbdecide.evaluation.verdict import Violation, any_broken
from vbdecide.metrics.divergences import density_metrics
from vbdecide.metrics.joint.distances import joint_metrics
from vbdecide.metrics.univariate.comparison import quantity_metrics
from vbdecide.metrics.univariate.tail_risk import tail_gaps
from vbdecide.models.base import BaseModel
from vbdecide.numerics.chunked import log_densities, log_ratios_at
from vbdecide.references.reference import Reference
from vbdecide.regret.attribution.refits import LogDensities
from vbdecide.regret.bounds import Bound, cvar_bound, mean_bounds
from vbdecide.regret.decisive import USUAL_LEVEL, decisive, held_to_tolerance

_JOINT_ROWS, _JOINT_NUMBERS = (500, 8000), 5_000_000
# The density is what costs in a real model, and these metrics only explain a verdict.
_DENSITY_CALLS, _CALLS_AT_REFERENCE = 500, 200
_MOST_KNOWN_DENSITIES, _MOST_NUMBERS = 4000, 2**21


@dataclass(frozen=True, eq=False)
class Measured:
    """What was measured, with the one number for each draw that the one-dimensional metrics compare."""

    metrics: dict[str, Estimate]
    decisive_metric: str
    bounds: dict[str, Bound]
    samples: list[Sample]
    tail: tuple[str, float]
    log_densities: LogDensities | None


def measure(
    settled: Settled,
    fit: Approximation | Draws,
    model: BaseModel | None,
    rng: np.random.Generator,
    budget: ComputeBudget,
) -> Measured:
    """Measure the decision quantity of the worst unit, its loss and, if time is left, the whole posterior."""
    # These do not depend on the decision, so they draw first: one seed then gives them one value.
    needed = settled.verdicts.overall == "affected" or getattr(fit, "density", None) is not None
    known = _log_densities(settled.reference, model) if needed and budget.left else None
    of_densities = densities(fit, settled.reference, rng, known) if budget.left else {}

    at = settled.verdicts.worst_unit
    finding, problem = settled.findings.units[at], settled.posterior.problems[at]
    other = finding.rival if np.array_equal(finding.action, finding.best) else finding.best
    samples = _compared(settled, finding.action, other)
    depends = decisive(problem, samples[1], finding.action, other)
    upper, depth = depends.level >= 0.5, max(depends.level, 1 - depends.level)
    cutoff = getattr(problem.loss, "cutoff", None)
    metrics = quantity_metrics(*samples, level=depth, upper=upper, cutoff=cutoff, rng=rng)
    if "median_gap" in depends.metrics:
        metrics["median_gap"] = tail_gaps(*samples, level=0.5)["var_gap"]
    metrics |= {f"loss_{name}": gap for name, gap in _loss_gaps(settled, samples, finding.action).items()}
    metrics |= (_joint(settled, rng) if budget.left else {}) | of_densities

    key = max(depends.metrics, key=lambda name: abs(metrics[name].value))
    if any_broken(constraints := settled.verdicts.constraints[at]):
        key, metrics["constraint_gap"] = "constraint_gap", _constraint_gap(constraints)
    elif settled.verdicts.overall == "affected":
        held = finding if settled.verdicts.units[at] == "affected" else settled.findings.total
        metrics[key] = held_to_tolerance(metrics[key], held, smooth=problem.actions.shape is not None)
    bounds = _bounds(settled, samples, metrics)
    tail = "upper" if upper else "lower", depth
    return Measured(_supported(metrics, settled.reference), key, bounds, samples, tail, known)


def _compared(settled: Settled, action: Any, other: Any) -> list[Sample]:
    """On both sides, the worst unit's quantity; or, if that is a vector, the loss of ``action`` minus ``other``'s."""
    at, sides = settled.verdicts.worst_unit, (settled.approx, settled.posterior)
    if settled.posterior.problems[at].quantity.ndim == 1:
        return [side.quantity_sample(at) for side in sides]
    return [side.sample_of(side.problems[at].losses(action) - side.problems[at].losses(other)) for side in sides]


def _loss_gaps(settled: Settled, samples: list[Sample], action: Any) -> dict[str, Estimate]:
    """The gaps in the upper tail of one action's loss."""
    at = settled.verdicts.worst_unit
    problem = settled.posterior.problems[at]
    if problem.quantity.ndim == 1:
        losses = [sample.with_values(problem.losses(action, sample.values)) for sample in samples]
    else:
        losses = [side.sample_of(side.problems[at].losses(action)) for side in (settled.approx, settled.posterior)]
    return tail_gaps(*losses, level=problem.risk.level if isinstance(problem.risk, CVaR) else USUAL_LEVEL)


def _bounds(settled: Settled, samples: list[Sample], metrics: dict[str, Estimate]) -> dict[str, Bound]:
    """The upper bounds on the worst unit's regret. A reference that misses part of the posterior gives none."""
    if settled.reference.diagnostics.faults or settled.reference.harm_only:
        return {}
    at = settled.verdicts.worst_unit
    finding, problem = settled.findings.units[at], settled.posterior.problems[at]
    regret = finding.regret.value
    bounds = mean_bounds(settled.approx.problems[at], problem, finding.action, finding.best, metrics, regret)
    if isinstance(problem.risk, CVaR) and not problem.constraints:
        at_best = _loss_gaps(settled, samples, finding.best)["cvar_gap"]
        bounds["tail_gap"] = cvar_bound(metrics["loss_cvar_gap"], at_best, regret)
    return bounds


def _supported(metrics: dict[str, Estimate], reference: Reference) -> dict[str, Estimate]:
    """The metrics, with no status that the reference cannot support. K-hat alone does not rest on it."""
    unsupported: tuple[str, ...] = ()
    if reference.diagnostics.faults:
        unsupported = ("affected", "negligible")
    elif reference.harm_only:
        unsupported = ("negligible",)
    return {
        name: replace(found, status="undetermined") if found.status in unsupported and name != "khat" else found
        for name, found in metrics.items()
    }


def _constraint_gap(constraints: tuple[Violation, ...]) -> Estimate:
    """How much more often than promised the action breaks the constraint that it breaks worst."""
    worst = max(constraints, key=lambda found: found.probability.low / found.allowed)
    found = worst.probability
    gap = Estimate(*np.subtract([found.value, found.low, found.high], worst.promised))
    return gap.judged(worst.allowed - worst.promised)


def _joint(settled: Settled, rng: np.random.Generator) -> dict[str, Estimate]:
    model, sides = settled.reference.model, (settled.approx.draws, settled.posterior.draws)
    names = align(*sides)[1]
    if model is not None and set(model.parameter_names) <= set(names):
        names = list(model.parameter_names)
    if not names:
        return {}
    rows = int(np.clip(_JOINT_NUMBERS // sum(sides[0][name][0].size for name in names), *_JOINT_ROWS))
    thinned = [draws.thinned(rows, names) for draws in sides]
    return joint_metrics(*(Sample.of(draws.matrix(), draws) for draws in thinned), rng=rng)


def _log_densities(reference: Reference, model: BaseModel | None) -> LogDensities | None:
    """The model's log density at the reference's draws: those that the reference has, or else a few new ones."""
    if model is None or reference.harm_only or not set(model.parameter_names) <= set(reference.draws):
        return None
    draws, recorded = reference.draws, reference.draws.source.log_density
    if reference.model is not model or reference.method == "draws":
        # Another tool's log density may lack the Jacobian.
        recorded = None
    count = _CALLS_AT_REFERENCE
    if recorded is not None:
        count = int(np.clip(_MOST_NUMBERS // model.dim, count, _MOST_KNOWN_DENSITIES))
    kept, common = align(
        draws.thinned(count, model.parameter_names), model.to_draws(model.initial_point() + np.zeros((2, 1)))
    )
    if len(common) < len(kept) or not np.isfinite(z := model.unconstrain(kept)).all():
        return None
    if recorded is None:
        return LogDensities(kept, z, log_densities(model, z), len(z))
    return LogDensities(kept, z, recorded[np.arange(len(z)) * len(recorded) // len(z)], 0)


def densities(
    fit: Approximation | Draws, reference: Reference | None, rng: np.random.Generator, known: LogDensities | None = None
) -> dict[str, Estimate]:
    """KL, ELBO gap and k-hat, as far as densities are known."""
    if isinstance(fit, Draws):
        ratios = fit.source.log_ratios
        return {} if ratios is None else density_metrics(Sample.of(ratios), None, None)
    model, density = fit.model, fit.density
    if model is None or density is None or not model.has_density:
        return {}
    if known is None and reference is not None:
        known = _log_densities(reference, model)
    z = density.sample(_DENSITY_CALLS - (known.calls if known else 0), rng, stratified=True)
    at_approx = Sample.of(log_ratios_at(model, density, z))
    if reference is None or known is None:
        return density_metrics(at_approx, None, None)
    ratios = known.values - density.log_prob(known.z)
    at_reference = Sample.of(np.nan_to_num(ratios, neginf=0, posinf=0), known.draws).with_values(ratios)
    # Another model of the same posterior may leave out other constants.
    return density_metrics(at_approx, at_reference, reference.log_evidence if reference.model is model else None)
