"""Where an approximation's error comes from, in KL and in regret."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from vbdecide.approximators.approximation import Approximation
from vbdecide.approximators.variational.refinement import refine
from vbdecide.core.compute_budget import ComputeBudget
from vbdecide.core.draws import Draws, Source
from vbdecide.core.errors import FitError, InputError, check_count
from vbdecide.core.estimate import Estimate
from vbdecide.core.runtime import one_thread
from vbdecide.core.sample import Sample
from vbdecide.core.types import Array, Seed
from vbdecide.decisions.decision import Decision
from vbdecide.decisions.quantities.view import View
from vbdecide.distributions.densities import Gaussian
from vbdecide.evaluation.inputs import bind, draws_of, find_reference
from vbdecide.evaluation.report import wording
from vbdecide.evaluation.report.measure import densities
from vbdecide.evaluation.sequential import ALPHA, Settled, settle
from vbdecide.interop.objects import as_approximation
from vbdecide.models.base import BaseModel
from vbdecide.regret.decision_draws import DecisionDraws
from vbdecide.regret.interval import regret

if TYPE_CHECKING:
    import pandas as pd

_REFINEMENTS = 3
_RESAMPLES = 200
_DENSITY_DRAWS = 4096
_OUTCOMES = 2**16


@dataclass(frozen=True, repr=False)
class ErrorBudget:
    """Regret and KL by source. Only the sources that apply are present.

    ``family`` is what the family's best member still loses, and ``optimisation`` (or ``amortisation``,
    for an encoder) is what this fit loses on top. Those two add up to the fit's own regret and KL; the second
    can be negative in regret, since a better KL need not be a better decision. ``draws`` is the expected
    cost of acting on only so many draws. ``statistical`` is what even the exact posterior's action loses
    against the truth.
    """

    regret: dict[str, Estimate]
    kl: dict[str, Estimate]
    tolerance: float

    def to_frame(self) -> "pd.DataFrame":
        """One row for each source and measure."""
        import pandas as pd

        return pd.DataFrame(
            {"source": source, "measure": measure, "value": found.value, "low": found.low, "high": found.high}
            for measure, parts in (("regret", self.regret), ("kl", self.kl))
            for source, found in parts.items()
        )

    def table(self) -> list[tuple[str, ...]]:
        """The header, and a row for each source."""
        rows = [(source, str(found), str(self.kl.get(source, ""))) for source, found in self.regret.items()]
        return [("source", "regret [95% interval]", "KL [95% interval]"), *rows]

    def __str__(self) -> str:
        return "\n".join([*wording.aligned(self.table()), f"The tolerance for regret is {self.tolerance:.3g}."])

    __repr__ = __str__


@one_thread()
def error_budget(
    approx: Any,
    decision: Decision,
    reference: Any = "auto",
    *,
    truth: Any = None,
    held_out: Any = None,
    draws: int | None = None,
    rng: Seed = None,
) -> ErrorBudget:
    """Split an approximation's error among its family, its optimisation, its draws and the data.

    Parameters
    ----------
    approx, decision, reference
        As in :func:`vbdecide.evaluate`. The approximation must know its model and density.
    truth
        The true parameters by name, as in a simulation.
    held_out
        Observed values of the decision's quantity, one row each, in place of ``truth``.
    draws
        The number of draws that would be taken from the fit to choose the action.
    rng
        A seed or generator.

    Returns
    -------
    ErrorBudget
        Regret and KL by source; print it, or call ``to_frame``.
    """
    fit, generator = as_approximation(approx), np.random.default_rng(rng)
    if isinstance(fit, Draws) or fit.model is None or fit.density is None:
        raise InputError("An error budget needs a fit with its model and density, not draws; pass the fit itself.")
    if truth is not None and held_out is not None:
        raise InputError("Give truth or held_out, not both.")
    decision, optima = bind(decision, fit.model), [refine(fit, rng=generator) for _ in range(_REFINEMENTS)]
    optimum = optima[0]
    found = find_reference(reference, fit.model, fit, ComputeBudget(), generator)
    assert found is not None
    # With the same noise, two equal fits pick the same action.
    seeds = generator.integers(2**31, size=_REFINEMENTS)
    pairs = [
        [draws_of(side, decision, np.random.default_rng(seed)) for side in (fit, again)]
        for seed, again in zip(seeds, optima, strict=True)
    ]
    settled = settle(pairs[0][1], decision, found, ComputeBudget(), generator)
    if failures := settled.reference.diagnostics.failures:
        raise FitError(f"The reference cannot be trusted. {' '.join(failures)}")

    def scores(side_draws: Draws) -> Array:
        return settled.truth.scores(DecisionDraws.of(decision, side_draws, settled.simulation).best_actions())

    source = "amortisation" if fit.method == "amortised" else "optimisation"
    plain, sample = [scores(unrefined) for unrefined, _ in pairs], settled.truth.sample
    gains = [before - scores(refined) for before, (_, refined) in zip(plain, pairs, strict=True)]
    # The optimum is itself found with noise, which repeating it shows.
    noise = special.stdtrit(_REFINEMENTS - 1, 1 - ALPHA / 2) * np.std(np.array(gains) @ sample.weights, ddof=1)
    regrets = {
        "family": _widened(settled.findings.total.regret, noise, least=0.0),
        source: _widened(sample.estimate(gains[0]), noise),
    }
    gap = densities(optimum, settled.reference, generator).get("elbo_gap")
    kl = ({} if gap is None else {"family": gap}) | {source: _elbo_gain(fit, optimum, generator)}
    if draws is not None:
        count = check_count("draws", draws, 2)
        samples = (fit.sample(count, rng=generator) for _ in range(_RESAMPLES))
        excess = np.array([sample.weights @ (scores(few) - plain[0]) for few in samples])
        regrets["draws"] = Sample.of(excess).estimate(excess)
        if isinstance(fit.density, Gaussian):
            kl["draws"] = _kl_of_refit(fit.density, count)
    if truth is not None or held_out is not None:
        regrets["statistical"] = _statistical(decision, settled, fit.model, truth, held_out, generator)
    return ErrorBudget(regrets, kl, settled.findings.total.tolerance.value)


def _widened(found: Estimate, noise: float, least: float = -np.inf) -> Estimate:
    below, above = np.hypot([found.value - found.low, found.high - found.value], noise)
    return Estimate(found.value, min(max(found.value - below, least), found.low), found.value + above)


def _elbo_gain(fit: Approximation, optimum: Approximation, rng: np.random.Generator) -> Estimate:
    """The difference of two ELBOs, from the same noise."""
    seed, ratios = rng.integers(2**31), []
    for side in (optimum, fit):
        assert side.model is not None and side.density is not None
        z = side.density.sample(_DENSITY_DRAWS, np.random.default_rng(seed), stratified=True)
        ratios.append(side.model.logp(z) - side.density.log_prob(z))
    return Sample.of(ratios[0]).estimate(ratios[0] - ratios[1])


def _kl_of_refit(density: Gaussian, count: int) -> Estimate:
    """The expected KL from the Gaussian with the moments of ``count`` draws, by the Wishart's log determinant."""
    freedom = count - (np.ones(density.dim) if density.scale.ndim == 1 else np.arange(1, density.dim + 1))
    if freedom.min() <= 0:
        return Estimate.exact(np.inf)
    return Estimate.exact(-0.5 * float(np.sum(special.digamma(freedom / 2) + np.log(2 / count))))


def _statistical(
    decision: Decision, settled: Settled, model: BaseModel, truth: Any, held_out: Any, rng: np.random.Generator
) -> Estimate:
    best = [unit.best for unit in settled.findings.units]
    if held_out is not None:
        values = Draws({"held_out": np.asarray(held_out)})["held_out"]
        if values.shape[1:] != settled.truth.sample.values.shape[1:]:
            raise InputError(
                f"held_out needs rows of shape {settled.truth.sample.values.shape[1:]}, like the quantity."
            )
    else:
        point = {name: np.stack([np.asarray(value, dtype=float)] * 2) for name, value in truth.items()}
        if set(model.parameter_names) <= set(point):
            point = model.constrain(model.unconstrain(point)) | point
        known = settled.truth.draws.replace(point, chains=1, log_weights=None, source=Source("truth"))
        if decision.predictive is None:
            problems = decision.problems(decision.quantity(known), known.weights)
            return Estimate.exact(
                sum(p.risk_of(a) - p.risk_of(p.solve(a)) for p, a in zip(problems, best, strict=True))
            )
        values = decision.simulate(View(known), _OUTCOMES, int(rng.integers(2**31)))
    sample = Sample.of(values)
    problems = decision.problems(values, sample.weights)
    return Estimate.total(regret(p, sample, a, ALPHA / len(best)).estimate for p, a in zip(problems, best, strict=True))
