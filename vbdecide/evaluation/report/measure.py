"""The metrics and bounds that explain a verdict."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from vbdecide.approximators.approximation import Approximation
from vbdecide.core.align import align
from vbdecide.core.draws import Draws
from vbdecide.core.estimate import Estimate
from vbdecide.core.sample import Sample
from vbdecide.decisions.risks import CVaR
from vbdecide.evaluation.sequential import Settled
from vbdecide.metrics.divergences import density_metrics
from vbdecide.metrics.joint.distances import joint_metrics
from vbdecide.metrics.univariate.comparison import quantity_metrics
from vbdecide.metrics.univariate.tail_risk import tail_gaps
from vbdecide.numerics.chunked import log_ratios_at
from vbdecide.references.reference import Reference
from vbdecide.regret.bounds import Bound, cvar_bound, mean_bounds

DEFAULT_LEVEL = 0.95
_JOINT_ROWS = 8000
_ROW_EVALUATIONS = 3_000_000


@dataclass(frozen=True, eq=False)
class Measured:
    """Metrics, bounds, and the one number for each draw that the one-dimensional metrics compare."""

    metrics: dict[str, Estimate]
    bounds: dict[str, Bound]
    samples: list[Sample]
    tail: tuple[str, float]


def measure(settled: Settled, fit: Approximation | Draws, rng: np.random.Generator) -> Measured:
    """Measure the decision quantity of the worst unit, its loss, and the whole posterior."""
    # These do not depend on the decision, so they draw first: one seed then gives them one value.
    from_densities = densities(fit, settled.reference, rng)
    at = settled.verdicts.worst_unit
    finding, sides = settled.findings.units[at], (settled.approx, settled.truth)
    approx, truth = problems = [side.problems[at] for side in sides]
    action, best = finding.action, finding.best
    if truth.quantity.ndim == 1:
        values = [problem.quantity for problem in problems]
    else:
        other = finding.rival if np.array_equal(action, best) else best
        values = [problem.losses(action) - problem.losses(other) for problem in problems]
    samples = [side.sample_of(v) for side, v in zip(sides, values, strict=True)]

    def losses_of(chosen: Any) -> list[Sample]:
        return [side.sample_of(problem.losses(chosen)) for side, problem in zip(sides, problems, strict=True)]

    level = truth.loss.tail_level if truth.quantity.ndim == 1 else None
    level = DEFAULT_LEVEL if level in (None, 0.5) else level
    if isinstance(truth.risk, CVaR):
        at_best = losses_of(best)
        # The tail that matters is the one that adds most to the best action's CVaR.
        excess = at_best[1].weights * np.maximum(at_best[1].values - at_best[1].quantile(truth.risk.level), 0)
        upper = excess @ np.sign(samples[1].values - samples[1].mean) >= 0
        level = max(truth.risk.level, 0.5) if upper else min(1 - truth.risk.level, 0.5)
    assert level is not None
    upper, depth = level >= 0.5, max(level, 1 - level)
    cutoff = getattr(truth.loss, "cutoff", None)
    metrics = quantity_metrics(*samples, level=depth, upper=upper, cutoff=cutoff, rng=rng)
    loss_level = truth.risk.level if isinstance(truth.risk, CVaR) else DEFAULT_LEVEL
    loss_gaps = tail_gaps(*losses_of(action), level=loss_level)
    metrics |= {f"loss_{name}": gap for name, gap in loss_gaps.items()}
    metrics |= _joint(settled, rng) | from_densities

    bounds = mean_bounds(approx, truth, action, best, metrics, finding.regret.value)
    if isinstance(truth.risk, CVaR) and not truth.constraints:
        gaps = loss_gaps["cvar_gap"], tail_gaps(*at_best, level=loss_level)["cvar_gap"]
        bounds["tail_gap"] = cvar_bound(*gaps, finding.regret.value)
    return Measured(metrics, bounds, samples, ("upper" if upper else "lower", depth))


def _joint(settled: Settled, rng: np.random.Generator) -> dict[str, Estimate]:
    model, sides = settled.reference.model, (settled.approx.draws, settled.truth.draws)
    names = align(*sides)[1]
    if model is not None and set(model.parameter_names) <= set(names):
        names = list(model.parameter_names)
    if not names:
        return {}
    thinned = [draws.thinned(_JOINT_ROWS, names) for draws in sides]
    return joint_metrics(*(Sample.of(draws.matrix(), draws) for draws in thinned), rng=rng)


def densities(fit: Approximation | Draws, reference: Reference | None, rng: np.random.Generator) -> dict[str, Estimate]:
    """KL, ELBO gap and k-hat, as far as densities are known."""
    if isinstance(fit, Draws):
        ratios = fit.source.log_ratios
        return {} if ratios is None else density_metrics(Sample.of(ratios), None, None)
    model, density = fit.model, fit.density
    if model is None or density is None:
        return {}
    # Each evaluation passes over the data, so large data gets fewer.
    count = int(np.clip(_ROW_EVALUATIONS // (getattr(model, "n_rows", None) or 1), 200, 4000))
    z = density.sample(count, rng)
    at_approx = Sample.of(log_ratios_at(model, density, z))
    if reference is None or not set(model.parameter_names) <= set(reference.draws):
        return density_metrics(at_approx, None, None)
    kept, common = align(reference.draws.thinned(count, model.parameter_names), model.to_draws(z[:2]))
    if len(common) < len(kept) or not np.isfinite(z := model.unconstrain(kept)).all():
        return density_metrics(at_approx, None, None)
    ratios = log_ratios_at(model, density, z)
    at_reference = Sample.of(np.nan_to_num(ratios, neginf=0, posinf=0), kept).with_values(ratios)
    # Another model of the same posterior may leave out other constants.
    return density_metrics(at_approx, at_reference, reference.log_evidence if reference.model is model else None)
