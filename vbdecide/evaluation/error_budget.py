"""Where an approximation's error comes from, in KL and in regret."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from vbdecide.approximators.amortised.encoder import AMORTISED
from vbdecide.approximators.approximation import Approximation
from vbdecide.approximators.cavi.free_form import Product
from vbdecide.approximators.cavi.method import CoordinateAscent
from vbdecide.approximators.projection import clearly_best, elbo_replicates, family_or_none, mean_of, project
from vbdecide.approximators.variational.families import Family, MeanField
from vbdecide.approximators.variational.method import Variational
from vbdecide.approximators.variational.refinement import refine
from vbdecide.core.align import in_label_order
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
from vbdecide.evaluation.inputs import draws_of, prepare
from vbdecide.evaluation.pairing import pair
from vbdecide.evaluation.report import wording
from vbdecide.evaluation.report.measure import densities
from vbdecide.evaluation.sequential import ALPHA, Settled, settle
from vbdecide.models.base import BaseModel
from vbdecide.references.reference import Reference
from vbdecide.regret.decision_draws import DecisionDraws
from vbdecide.regret.interval import regret

if TYPE_CHECKING:
    import pandas as pd

_REPEATS = 3
_TOLERANCE = 0.002
_RESAMPLES = 200
_OUTCOMES = 2**16


@dataclass(frozen=True, repr=False)
class ErrorBudget:
    """Regret and KL by source. Only the sources that apply are present.

    Attributes
    ----------
    regret, kl
        Estimates by source, where KL is KL(fit || posterior). ``family`` is what the whole family's best member
        still loses. ``objective`` is what a method adds by aiming at something other than the ELBO, and
        ``optimisation`` (``amortisation``, for an encoder) is what it adds by missing its aim. These add up to the
        fit's own regret and KL, which stand undivided as ``approximation`` if the family is unknown. A share of
        regret can be negative, since a better KL need not be a better decision. ``draws`` is the expected cost of
        acting on only so many draws. ``statistical`` is what even the exact posterior's action loses.
    tolerance
        The regret that does not matter.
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


Steps = list[tuple[str, Approximation]]


@dataclass(frozen=True, eq=False)
class _Route:
    """Steps from a fit to the ``best`` member of its family, each with the source of error that it removes.

    ``runs`` are independent repeats of the steps, whose spread is the noise of the optimiser. ``rest`` is the
    source of what the best member still loses, and ``proven`` says that the whole family was searched.
    """

    best: Approximation
    runs: list[Steps]
    rest: str = "family"
    proven: bool = True


def _route(fit: Approximation, family: Family | str | None, rng: np.random.Generator) -> _Route:
    settings, missed = fit.settings, "amortisation" if fit.method == AMORTISED else "optimisation"
    if fit.model is None or fit.density is None:
        return _Route(fit, [[]], "approximation")
    if isinstance(settings, CoordinateAscent) and family is None:
        # Exact updates are their own optimum, but an ascent on a grid keeps to the mode that it began at.
        starts = [project(fit, MeanField(), settings.tolerance, rng)[1]] if isinstance(fit.density, Product) else []
        best = clearly_best(fit, [replace(settings, start=start).run(fit.model, rng) for start in starts], rng)
        return _Route(best, [[(missed, best)]])
    if (members := family_or_none(fit, family)) is None:
        if settings is None:
            return _Route(fit, [[]], "approximation")
        best = clearly_best(fit, [settings.run(fit.model, rng) for _ in range(_REPEATS)], rng)
        return _Route(best, [[(missed, best)]], proven=False)
    local, best = project(fit, members, _TOLERANCE, rng)
    repeats = [best, *(refine(best, rng=rng) for _ in range(_REPEATS - 1))]
    if settings is None or settings.maximises_elbo:
        return _Route(best, [[(missed, last)] for last in repeats])
    # An objective that covers every mode has no wrong one to be stuck in.
    covering = isinstance(settings, Variational) and settings.objective.covering
    stuck = best is not local and not covering
    runs = []
    for last in repeats:
        aim = refine(fit, rng=rng) if isinstance(settings, Variational) else fit
        onward = [("objective", local), (missed, last)] if stuck else [("objective", last)]
        runs.append([(missed, aim), *onward])
    return _Route(best, runs)


def _shares(
    fit: Approximation,
    route: _Route,
    cost: Callable[[Approximation, int], Array],
    average: Callable[[Array], Estimate],
    seeds: list[int],
) -> dict[str, Estimate]:
    """The fall in ``cost`` by source. The stages of a run share a seed, so that equal fits cost the same."""
    falls: dict[str, list[Any]] = defaultdict(lambda: [0.0] * len(seeds))
    for run, (steps, seed) in enumerate(zip(route.runs, seeds, strict=True)):
        costs = [cost(stage, seed) for stage in (fit, *(stage for _, stage in steps))]
        for (source, _), (before, after) in zip(steps, pairwise(costs), strict=True):
            falls[source][run] += before - after
    shares = {}
    for source in sorted(falls):
        shares[source] = share = average(np.mean(falls[source], axis=0))
        if len(seeds) > 1 and np.isfinite(share.value):
            across_runs = mean_of(np.array([average(fall).value for fall in falls[source]]))
            shares[source] = _widened(share, across_runs.high - across_runs.value)
    return shares


@one_thread()
def error_budget(
    approx: Any,
    decision: Decision,
    reference: Any = "auto",
    *,
    model: Any = None,
    family: Family | str | None = None,
    truth: Any = None,
    held_out: Any = None,
    draws: int | None = None,
    rng: Seed = None,
) -> ErrorBudget:
    """Split an approximation's error among its family, its objective, its optimisation, its draws and the data.

    Parameters
    ----------
    approx, decision, reference, model
        As in :func:`vbdecide.evaluate`. The approximation must be a fit that can draw; KL needs its density.
    family
        A variational family or its name, for a fit of your own whose family cannot be read from its density.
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
    if truth is not None and held_out is not None:
        raise InputError("Give truth or held_out, not both.")
    generator, budget = np.random.default_rng(rng), ComputeBudget()
    inputs = prepare(approx, decision, reference, model, budget, generator, generator)
    fit, decision = inputs.fit, inputs.decision
    if isinstance(fit, Draws):
        raise InputError("An error budget needs a fit that can draw more, not draws; pass the fit itself.")
    if inputs.reference is None:
        raise InputError("An error budget needs the true posterior; pass model=... or a reference.")
    route = _route(fit, family, generator)
    seeds = generator.integers(2**31, size=len(route.runs)).tolist()
    best_draws = draws_of(route.best, decision, np.random.default_rng(seeds[0]))
    settled = settle(best_draws, decision, inputs.reference, budget, generator, inputs.obstacle)
    if failures := settled.reference.diagnostics.failures:
        raise FitError(f"The reference cannot be trusted. {' '.join(failures)}")

    regrets, kl = _regrets(fit, route, settled, seeds), {}
    if fit.density is not None:
        gap = _kl(route.best, settled.reference, generator)
        kl = {} if gap is None else {route.rest: gap}
        kl |= _shares(fit, route, lambda stage, seed: -elbo_replicates(stage, seed), mean_of, seeds)
    if not route.proven:
        note = f"The best of {_REPEATS + 1} runs of the method stands for the family's best."
        kl = {s: replace(e, kind="upper_bound" if s == route.rest else "lower_bound", note=note) for s, e in kl.items()}
    if draws is not None:
        count = check_count("draws", draws, 2)
        many = _scores(settled, draws_of(fit, decision, generator))
        samples = (fit.sample(count, rng=generator) for _ in range(_RESAMPLES))
        excess = np.array([settled.posterior.sample.weights @ (_scores(settled, few) - many) for few in samples])
        regrets["draws"] = Sample.of(excess).estimate(excess)
        if isinstance(fit.density, Gaussian):
            kl["draws"] = _kl_of_refit(fit.density, count)
    if truth is not None or held_out is not None:
        regrets["statistical"] = _statistical(decision, settled, inputs.reference.model, truth, held_out, generator)
    return ErrorBudget(regrets, kl, settled.findings.total.tolerance.value)


def _scores(settled: Settled, draws: Draws) -> Array:
    """Each row's part, under the reference, in the risk of the action that ``draws`` pick."""
    decision = settled.posterior.decision
    paired = pair(draws, settled.posterior.draws, decision)[0]
    return settled.posterior.scores(DecisionDraws.of(decision, paired, settled.simulation).best_actions())


def _regrets(fit: Approximation, route: _Route, settled: Settled, seeds: list[int]) -> dict[str, Estimate]:
    """The regret of the route's end and of each step."""

    def cost(stage: Approximation, seed: int) -> Array:
        return _scores(settled, draws_of(stage, settled.posterior.decision, np.random.default_rng(seed)))

    sample, rest = settled.posterior.sample, settled.findings.total.regret
    if len(seeds) > 1:
        ends = [sample.weights @ cost(steps[-1][1], seed) for steps, seed in zip(route.runs, seeds, strict=True)]
        # The regret is that of one run, so it has the error of one run and not of their mean.
        noise = mean_of(np.array(ends))
        rest = _widened(rest, (noise.high - noise.value) * np.sqrt(len(ends)), least=0.0)
    return {route.rest: rest} | _shares(fit, route, cost, sample.estimate, seeds)


def _widened(found: Estimate, noise: float, least: float = -np.inf) -> Estimate:
    below, above = np.hypot([found.value - found.low, found.high - found.value], noise)
    return Estimate(found.value, min(max(found.value - below, least), found.low), found.value + above)


def _kl(fit: Approximation, reference: Reference, rng: np.random.Generator) -> Estimate | None:
    """KL(fit || posterior): the log evidence less the ELBO, or by bridge sampling where the evidence is unknown."""
    # Another model of the same posterior may leave out other constants.
    if (evidence := reference.log_evidence) is None or reference.model is not fit.model:
        return densities(fit, reference, rng).get("elbo_gap")
    gap = mean_of(evidence.value - elbo_replicates(fit, int(rng.integers(2**31))))
    if not np.isfinite(gap.value):
        return gap
    gap = _widened(gap, (evidence.high - evidence.low) / 2)
    return Estimate(*np.maximum([gap.value, gap.low, gap.high], 0))


def _kl_of_refit(density: Gaussian, count: int) -> Estimate:
    """The expected KL from the Gaussian with the moments of ``count`` draws, by the Wishart's log determinant."""
    freedom = count - (np.ones(density.dim) if density.scale.ndim == 1 else np.arange(1, density.dim + 1))
    if freedom.min() <= 0:
        return Estimate.exact(np.inf)
    return Estimate.exact(-0.5 * float(np.sum(special.digamma(freedom / 2) + np.log(2 / count))))


def _as_two_draws(truth: Any, model: BaseModel | None, like: Draws) -> Draws:
    """The true values as constant draws, with derived variables; a labelled Series is read by label."""
    import pandas as pd

    series = {name: value for name, value in truth.items() if isinstance(value, pd.Series)}
    labels = {name: list(value.index) for name, value in series.items() if not isinstance(value.index, pd.RangeIndex)}
    given = Draws(
        {name: np.stack([np.asarray(value, dtype=float)] * 2) for name, value in truth.items()}, coords=labels
    )
    point = {name: in_label_order(given, name, like.coords.get(name)) for name in given}
    if model is not None and set(model.parameter_names) <= set(point):
        point = model.constrain(model.unconstrain(point)) | point
    return like.replace(point, chains=1, log_weights=None, source=Source("truth"))


def _statistical(
    decision: Decision, settled: Settled, model: BaseModel | None, truth: Any, held_out: Any, rng: np.random.Generator
) -> Estimate:
    best = [unit.best for unit in settled.findings.units]
    if held_out is not None:
        values = Draws({"held_out": np.asarray(held_out)})["held_out"]
        if values.shape[1:] != settled.posterior.sample.values.shape[1:]:
            raise InputError(
                f"held_out needs rows of shape {settled.posterior.sample.values.shape[1:]}, like the quantity."
            )
    else:
        known = _as_two_draws(truth, model, settled.posterior.draws)
        if decision.predictive is None:
            problems = decision.problems(decision.quantity(known), known.weights)
            return Estimate.exact(
                sum(p.risk_of(a) - p.risk_of(p.solve(a)) for p, a in zip(problems, best, strict=True))
            )
        values = decision.simulate(View(known), _OUTCOMES, int(rng.integers(2**31)))
    sample = Sample.of(values)
    problems = decision.problems(values, sample.weights)
    return Estimate.total(regret(p, sample, a, ALPHA / len(best)).estimate for p, a in zip(problems, best, strict=True))
