"""References from HMC chains that start at the fit, learn the posterior's shape, and resume where they stopped."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from vbdecide.core.compute_budget import ComputeBudget, OutOfTime
from vbdecide.core.runtime import progress
from vbdecide.models.base import BaseModel
from vbdecide.numerics.guarded import GuardedDensity
from vbdecide.numerics.modes.peaks import Modes
from vbdecide.references.convergence import RHAT_LIMIT, Limits
from vbdecide.references.mcmc.chains import Chain, checked_run, joined, too_many_divergences
from vbdecide.references.mcmc.ensemble import CHAINS, MOST_STEPS, Ensemble, Window
from vbdecide.references.mcmc.exploration import modes_beside
from vbdecide.references.mcmc.transport import Affine, Transported
from vbdecide.references.mcmc.warm_up import RETUNING, USUAL_DURATION, from_the_fit, on_all_modes
from vbdecide.references.mcmc.warp import Warped
from vbdecide.references.sampling import Closeness, Goal, Run
from vbdecide.references.start import Start

# The worst parameter's effective size at which eight dispersed chains are first believed.
FIRST_SIZE = 160
# What a draw is worth: usually, in chains that should adapt again, and at the least by R-hat.
_USUAL_WORTH, _SLOW_WORTH, _LEAST_WORTH = 1 / 3, 1 / 5, 1 / 12
_MOST_FIRST_DRAWS = 2000
_MARGIN = 0.15
# In shorter chains a large R-hat may only mean slow mixing.
_LONG_CHAIN = 200
# Long trajectories seldom repay their cost, so they are allowed only once the chains have proved slow.
_LONGEST_DURATION = 12.0
_FEWEST_ITERATIONS = 24
# Without a time limit: the draws spent on chains that fail their checks, on an open verdict, and on a rare tail.
_FAILING_DRAWS, _USUAL_DRAWS, _TAIL_DRAWS = 6000, 16_000, 64_000
# What seems a close call gets this many gradients or draws, whichever is more. Settling it could cost more than NUTS.
_CLOSE_CALLS, _CLOSE_DRAWS = 12_000, 1400


def begin(start: Start, goal: Goal, budget: ComputeBudget, rng: np.random.Generator) -> Run:
    """Warm up, search for other modes, lay any that there are over the first, and draw."""
    model, target = start.model, _guarded(start.model, budget)
    with progress("MCMC", unit="iteration") as bar:
        modes = start.regular_modes(budget, rng)
        if modes is not None and len(modes.notable().peaks) > 1:
            # Chains from a fit that spans the modes would learn one shape for them all.
            ensemble, warp = on_all_modes(Transported(target, Affine.identity(model.dim)), modes, rng, bar)
            return HmcSampler(model, target, modes, ensemble, warp).extend(None, goal, budget, rng)
        ensemble = from_the_fit(start, target, budget, rng, bar)
        if start.modes is None or start.modes.complete:
            modes, transport = modes_beside(ensemble, start, modes, budget, rng)
        else:
            modes = start.modes
        # After an unfinished search the run fails, whatever its modes weigh.
        if not modes.complete or modes.is_only_bulk:
            return HmcSampler(model, target, modes, ensemble, None).extend(None, goal, budget, rng)
        ensemble, warp = on_all_modes(transport, modes, rng, bar)
        return HmcSampler(model, target, modes, ensemble, warp).extend(None, goal, budget, rng)


def _guarded(model: BaseModel, budget: ComputeBudget) -> GuardedDensity:
    """A diverging trajectory goes far out, where even a sound density may raise."""
    return GuardedDensity(model, budget, far=True, undefined=np.nan)


@dataclass(frozen=True, eq=False)
class HmcSampler:
    """The ensemble and its draws so far, as blocks of iterations that each hold every chain.

    ``spent`` counts every draw made, also those dropped since, and ``undefined`` those that met a NaN.
    """

    model: BaseModel
    target: GuardedDensity
    modes: Modes
    ensemble: Ensemble
    warp: Warped | None
    blocks: tuple[list[Chain], ...] = ()
    undefined: int = 0
    latest: Window | None = None
    spent: int = 0

    def patience(self, run: Run, goal: Goal) -> float:
        steps = min(self.ensemble.duration / self.ensemble.step, MOST_STEPS)
        # Where a draw takes more than the usual two steps, fewer are made, as NUTS's own cost grows more slowly.
        draws = (_TAIL_DRAWS if goal.focus else _USUAL_DRAWS) * math.sqrt(2 / max(steps, 2))
        if run.diagnostics.faults:
            draws = _FAILING_DRAWS if self.spent < _FAILING_DRAWS else 0
        elif goal.closeness is Closeness.SURE:
            draws = 0
        elif goal.closeness is Closeness.LIKELY and not goal.focus:
            draws = max(_CLOSE_CALLS / steps, _CLOSE_DRAWS)
        return draws * run.diagnostics.effective_size / run.draws.n_draws

    def extend(self, run: Run | None, goal: Goal, budget: ComputeBudget, rng: np.random.Generator) -> Run:
        """Draw until the goal is reached and every check passes, or until more draws would not help."""
        size, sampler = max(goal.effective_size, FIRST_SIZE), self._within(budget)
        with progress("MCMC", unit="iteration") as bar:
            if run is None:
                run = (sampler := sampler._continued(min(size / _USUAL_WORTH, _MOST_FIRST_DRAWS), rng, bar))._run()
            while run.diagnostics.curable and budget.left and (more := sampler._shortfall(run, size, budget)) > 0:
                try:
                    if run.diagnostics.effective_size < _SLOW_WORTH * run.draws.n_draws:
                        sampler = sampler._readapted(run, rng, bar)
                    sampler = sampler._continued(more, rng, bar)
                except OutOfTime:
                    break
                run = sampler._run()
        return run

    def _diverges(self) -> bool:
        return too_many_divergences(np.concatenate([chain.diverging for block in self.blocks for chain in block]))

    def _shortfall(self, run: Run, size: float, budget: ComputeBudget) -> float:
        """How many more draws to make next. Chains that fail a check grow cautiously, and not for ever."""
        n, room = run.draws.n_draws, budget.most_draws(self.model.dim) - run.draws.n_draws
        missing = size / run.diagnostics.effective_size - 1
        if run.diagnostics.faults:
            patience = math.inf if budget.is_timed else _FAILING_DRAWS + size / _SLOW_WORTH - self.spent
            return min(n * np.clip(missing, 0.4, 1), room, patience)
        # An effective size is only known to within about this margin.
        return min(n * min(missing + _MARGIN, 4), room) if missing > _MARGIN else 0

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

    def _readapted(self, run: Run, rng: np.random.Generator, bar: Any) -> Self:
        """Slow chains learn from their latest block. If they fail their checks, the oldest may still be warm-up."""
        assert self.latest is not None
        is_crawling = run.diagnostics.effective_size < _LEAST_WORTH * run.draws.n_draws
        longest = _LONGEST_DURATION if is_crawling else max(self.ensemble.duration, USUAL_DURATION)
        drop_oldest = bool(run.diagnostics.faults)
        ensemble = self.ensemble.lengthened(self.latest, longest).adapted(self.latest, seek_scales=True)
        ensemble = ensemble.run(2 * RETUNING, rng, bar.update, tune=True, most_steps=MOST_STEPS)[0]
        return replace(
            self, ensemble=ensemble, blocks=self.blocks[1:] if drop_oldest and len(self.blocks) > 2 else self.blocks
        )

    def _continued(self, draws: float, rng: np.random.Generator, bar: Any) -> Self:
        iterations = max(math.ceil(draws / CHAINS), _FEWEST_ITERATIONS)
        ensemble, window = self.ensemble.run(iterations, rng, bar.update, tune=False, most_steps=MOST_STEPS)
        if window.undefined.any() and self.target.far_error is not None:
            # It was raised beside the posterior's mass after all.
            raise self.target.far_error
        block = []
        for at in range(CHAINS):
            z, logp, mode = window.x[:, at], window.logp[:, at], np.zeros(len(window.x), dtype=int)
            if self.warp is not None:
                z, logp, mode = self.warp.unwarped(z, rng)
            block.append(Chain(z, logp, window.diverged[:, at], mode))
        undefined = self.undefined + int(window.undefined.sum())
        return replace(
            self,
            ensemble=ensemble,
            blocks=(*self.blocks, block),
            undefined=undefined,
            latest=window,
            spent=self.spent + window.logp.size,
        )

    def _run(self) -> Run:
        chains = [joined(parts) for parts in zip(*self.blocks, strict=True)]
        # R-hat squared is about 1 + split chains / effective size (Vats and Knudson 2021), which gives the usual 1.01
        # for 4 chains worth 400 draws.
        implied = max(FIRST_SIZE, CHAINS * len(chains[0].z) * _LEAST_WORTH)
        limits = Limits(
            FIRST_SIZE,
            max(RHAT_LIMIT, math.sqrt(1 + 2 * CHAINS / implied)),
            can_be_apart=len(chains[0].z) > _LONG_CHAIN,
        )
        run = checked_run(self.model, chains, "mcmc", self.modes, diverges=self._diverges(), limits=limits)
        return replace(run, diagnostics=run.diagnostics.with_undefined(self.undefined, self.spent), sampler=self)
