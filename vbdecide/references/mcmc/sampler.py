"""References from HMC chains that start at the fit, learn the posterior's shape, and resume where they stopped."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from vbdecide.core.compute_budget import ComputeBudget, OutOfTime
from vbdecide.core.runtime import progress
from vbdecide.core.types import Array
from vbdecide.distributions.densities import Gaussian
from vbdecide.models.base import BaseModel
from vbdecide.numerics.guarded import GuardedDensity
from vbdecide.numerics.modes.peaks import Modes, Peak
from vbdecide.numerics.modes.search import find_other_modes
from vbdecide.numerics.modes.starts import bumps, dispersed_starts
from vbdecide.references.convergence import RHAT_LIMIT, Limits
from vbdecide.references.curvature import Curvature
from vbdecide.references.mcmc.chains import Chain, checked_run, joined, too_many_divergences
from vbdecide.references.mcmc.ensemble import CHAINS, MOST_STEPS, Ensemble, Window
from vbdecide.references.mcmc.transport import Affine, Transported
from vbdecide.references.mcmc.warp import Warped
from vbdecide.references.sampling import Closeness, Goal, Run
from vbdecide.references.start import Start

#: The worst parameter's effective size at which eight dispersed chains are first believed.
LEAST_SIZE = 160
_WINDOWS = (6, 10, 16, 24, 36, 54, 80)
_RETUNING = 5
# Long trajectories seldom repay their cost, so they are allowed only once the chains have proved slow.
_FIRST_DURATION, _LONGEST_DURATION = 2.5, 12.0
# Up to here the modes are found before the chains start, since a search with dense curvature is cheap.
_FEW_DIMENSIONS = 12
# Half of the chains start at the fit, and half this many times wider than the curvature suggests.
_WIDER = 1.3
# A Fisher divergence under this leaves nothing worth learning.
_GOOD_TRANSPORT = 1.5
_FEWEST_ITERATIONS = 24
# Without a time limit: the draws spent on chains that fail their checks, on an open verdict, and on a rare tail.
_FAILING_DRAWS, _USUAL_DRAWS, _TAIL_DRAWS = 6000, 16_000, 64_000
# What seems a close call gets this many gradients or draws, whichever is more. Settling it could cost more than NUTS.
_CLOSE_CALLS, _CLOSE_DRAWS = 12_000, 1400


def begin(start: Start, goal: Goal, budget: ComputeBudget, rng: np.random.Generator) -> Run:
    """Warm up, search for other modes from the coordinates that the chains have learned, and draw."""
    model, warp = start.model, None
    target, geometry = _guarded(model, budget), start.geometry(budget, rng)
    modes = start.found_modes(budget, rng) if model.dim <= _FEW_DIMENSIONS else start.modes
    with progress("MCMC", unit="iteration") as bar:
        if modes is not None and modes.complete and len(modes.notable().peaks) > 1:
            transport = Transported(target, Affine.identity(model.dim))
        else:
            transport, half = Transported(target, geometry.gaussian), CHAINS // 2
            dispersed = np.vstack([transport.inverse(start.points[:half]), rng.normal(0, _WIDER, (half, model.dim))])
            ensemble = _warmed_up(_ensemble(transport, dispersed, geometry.curvature), rng, bar)
            transport = ensemble.transport
            modes = _modes(ensemble, start, budget, rng) if modes is None or modes.complete else modes
        # After an unfinished search the run fails, whatever its modes weigh.
        notable = modes.notable()
        if modes.complete and not all(peak.is_bulk for peak in notable.peaks):
            warp = Warped(transport, tuple(peak.gaussian for peak in notable.peaks), notable.shares)
            curvature = Curvature(warp, np.ones(model.dim), None)
            plain = Transported(warp, Affine(np.zeros(model.dim), curvature.basis(None)))
            ensemble = _warmed_up(_ensemble(plain, rng.normal(0, _WIDER, (CHAINS, model.dim)), curvature), rng, bar)
    return HmcSampler(model, target, modes, ensemble, warp).extend(None, goal, budget, rng)


def _guarded(model: BaseModel, budget: ComputeBudget) -> GuardedDensity:
    """A diverging trajectory goes far out, where even a sound density may raise."""
    return GuardedDensity(model, budget, far=True, undefined=np.nan)


@np.errstate(all="ignore")
def _ensemble(transport: Transported, u: Array, curvature: Curvature) -> Ensemble:
    """Chains at ``u``, each drawn in towards the centre until its distance and its density are plausible."""
    dim = transport.dim
    u = u * np.minimum(1, (1.5 * math.sqrt(dim) + 1) / np.linalg.norm(u, axis=1))[:, None]
    lowest = transport.logp(np.zeros((1, dim)))[0] - 2 * dim - 20
    for _ in range(40):
        points = transport.points(u)
        if (plausible := points.logp > lowest).all():
            break
        u = np.where(plausible[:, None], u, u / 3)
    return Ensemble(transport, points, curvature)


def _warmed_up(ensemble: Ensemble, rng: np.random.Generator, bar: Any) -> Ensemble:
    """Adapt after ever longer windows, until the chains are level and the transport is good or stops improving."""
    last_misfit, last_level = math.inf, -math.inf
    for number, iterations in enumerate(_WINDOWS):
        most_steps = min(8 * 2**number, MOST_STEPS)
        ensemble, window = ensemble.run(iterations, rng, bar.update, tune=True, most_steps=most_steps)
        misfit, level = ensemble.fisher_divergence(window), float(window.logp[iterations // 2 :].mean())
        ensemble = (ensemble.lengthened(window, _FIRST_DURATION) if number else ensemble).adapted(
            window, seek_scales=number > 0
        )
        is_level = abs(level - last_level) < 1 + window.logp[-1].std()
        if number and is_level and (misfit < _GOOD_TRANSPORT or (number > 2 and misfit > 0.7 * last_misfit)):
            break
        last_misfit, last_level = min(misfit, last_misfit), level
    return ensemble.run(_RETUNING, rng, bar.update, tune=True, most_steps=MOST_STEPS)[0]


def _modes(ensemble: Ensemble, start: Start, budget: ComputeBudget, rng: np.random.Generator) -> Modes:
    """The search runs in standardised coordinates, where a funnel has no neck and the chains' region is one peak."""
    model, points = start.model, ensemble.points
    far = replace(ensemble.transport, target=GuardedDensity(model, budget, far=True))
    height = float(np.median(points.logp + 0.5 * np.vecdot(points.u, points.u)))
    bulk = Peak(Gaussian(np.zeros(model.dim), np.ones(model.dim)), height, is_bulk=True)
    affine = far.affine
    if start.modes is not None:
        starts = np.array([peak.gaussian.mean for peak in start.modes.peaks])
    else:
        dispersed = dispersed_starts(
            GuardedDensity(model, budget, far=True), affine.shift, affine.forward, affine.inverse, rng
        )
        starts = np.vstack([dispersed, start.points[-2:], start.images(affine.shift)])
    with np.errstate(all="ignore"):
        # A scale's own marginal may have a second mode, which no ray in the model's coordinates follows.
        scales = np.array([affine.basis.matrix.T @ (np.arange(model.dim) == r.scale) for r in far.rescalings])
        scales = scales.reshape(-1, model.dim) / np.linalg.norm(scales, axis=-1, keepdims=True)
        on_scales = bumps(GuardedDensity(far, budget), bulk.gaussian.mean, scales)
        return find_other_modes(far, bulk, np.vstack([far.inverse(starts), on_scales]), rng, budget)


@dataclass(frozen=True, eq=False)
class HmcSampler:
    """The ensemble and its draws so far, as blocks of iterations that each hold every chain."""

    model: BaseModel
    target: GuardedDensity
    modes: Modes
    ensemble: Ensemble
    warp: Warped | None
    blocks: tuple[list[Chain], ...] = ()
    undefined: int = 0
    latest: Window | None = None

    def patience(self, run: Run, goal: Goal) -> float:
        draws: float = _TAIL_DRAWS if goal.focus else _USUAL_DRAWS
        if run.diagnostics.faults:
            draws = _FAILING_DRAWS
        elif goal.closeness is Closeness.SURE:
            draws = 0
        elif goal.closeness is Closeness.LIKELY and not goal.focus:
            draws = max(_CLOSE_CALLS * self.ensemble.step / self.ensemble.duration, _CLOSE_DRAWS)
        return draws * run.diagnostics.effective_size / run.draws.n_draws

    def extend(self, run: Run | None, goal: Goal, budget: ComputeBudget, rng: np.random.Generator) -> Run:
        """Draw until the goal is reached and every check passes, or until more draws would not help."""
        size, sampler = max(goal.effective_size, LEAST_SIZE), self._within(budget)
        with progress("MCMC", unit="iteration") as bar:
            if run is None:
                run = (sampler := sampler._continued(min(2.5 * size, 2000), rng, bar))._run()
            while run.diagnostics.curable:
                found, n = run.diagnostics, run.draws.n_draws
                room = budget.most_draws(self.model.dim, _FAILING_DRAWS if found.faults else math.inf) - n
                if room <= 0 or (not found.faults and found.effective_size >= 0.85 * size):
                    break
                growth = np.clip(
                    1.15 * size / found.effective_size - 1, 0.4 if found.faults else 0.1, 1 if found.faults else 4
                )
                try:
                    if found.effective_size < 0.2 * n:
                        sampler = sampler._readapted(rng, bar, drop_oldest=bool(found.faults))
                    sampler = sampler._continued(min(growth * n, room), rng, bar)
                except OutOfTime:
                    break
                run = sampler._run()
        return run

    def _within(self, budget: ComputeBudget) -> Self:
        """The same sampler, with its density under the budget of the present call."""
        target, warp = _guarded(self.model, budget), self.warp
        if warp is not None:
            warp = replace(warp, target=replace(warp.target, target=target))
        ensemble = replace(
            self.ensemble,
            transport=replace(self.ensemble.transport, target=warp or target),
            curvature=replace(self.ensemble.curvature, target=warp or GuardedDensity(self.model, budget)),
        )
        return replace(self, target=target, ensemble=ensemble, warp=warp)

    def _readapted(self, rng: np.random.Generator, bar: Any, *, drop_oldest: bool) -> Self:
        """Slow chains learn from their latest block. If they fail their checks, the oldest may still be warm-up."""
        assert self.latest is not None
        ensemble = self.ensemble.lengthened(self.latest, _LONGEST_DURATION).adapted(self.latest, seek_scales=True)
        ensemble = ensemble.run(2 * _RETUNING, rng, bar.update, tune=True, most_steps=MOST_STEPS)[0]
        return replace(self, ensemble=ensemble, blocks=self.blocks[drop_oldest and len(self.blocks) > 2 :])

    def _continued(self, draws: float, rng: np.random.Generator, bar: Any) -> Self:
        iterations = max(math.ceil(draws / CHAINS), _FEWEST_ITERATIONS)
        ensemble, window = self.ensemble.run(iterations, rng, bar.update, tune=False, most_steps=MOST_STEPS)
        if window.undefined.any() and self.target.far_error is not None:
            # It was raised beside the posterior's mass after all.
            raise self.target.far_error
        block = []
        for at in range(CHAINS):
            z, logp, mode = window.x[:, at], window.logp[:, at], np.zeros(iterations, dtype=int)
            if self.warp is not None:
                z, logp, mode = self.warp.unwarped(z, rng)
            block.append(Chain(z, logp, window.diverged[:, at], mode))
        undefined = self.undefined + int(window.undefined.sum())
        return replace(self, ensemble=ensemble, blocks=(*self.blocks, block), undefined=undefined, latest=window)

    def _run(self) -> Run:
        chains = [joined(parts) for parts in zip(*self.blocks, strict=True)]
        diverges = too_many_divergences(np.concatenate([chain.diverging for chain in chains]))
        # R-hat squared is about 1 + split chains / effective size (Vats and Knudson 2021), which gives the usual 1.01
        # for 4 chains worth 400 draws. Here the differences between chains must show a draw to be worth a twelfth.
        implied = max(LEAST_SIZE, CHAINS * len(chains[0].z) / 12)
        limits = Limits(
            LEAST_SIZE, max(RHAT_LIMIT, math.sqrt(1 + 2 * CHAINS / implied)), can_be_apart=len(chains[0].z) > 200
        )
        run = checked_run(self.model, chains, "mcmc", self.modes, diverges=diverges, limits=limits)
        return replace(run, diagnostics=run.diagnostics.with_undefined(self.undefined, run.draws.n_draws), sampler=self)
