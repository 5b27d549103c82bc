"""From Markov chains on a model's unconstrained scale to a checked run."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vbdecide.core.draws import Draws, Source
from vbdecide.core.types import Array
from vbdecide.models.base import BaseModel
from vbdecide.numerics.modes.peaks import Modes
from vbdecide.references.convergence import USUAL_LIMITS, Limits
from vbdecide.references.diagnostics import DIVERGENCE_LIMIT, diagnose
from vbdecide.references.failures import Divergences, UnweighedMode
from vbdecide.references.sampling import Method, Run

_FEWEST_CROSSINGS, _EXPECTED_VISITS = 40, 3


class Chain(NamedTuple):
    """Draws after warm-up, with the log density, the divergence flag and the mode of each."""

    z: Array
    logp: Array
    diverging: Array
    mode: Array


def joined(chains: Sequence[Chain]) -> Chain:
    """The chains, one after another."""
    return Chain(*map(np.concatenate, zip(*chains, strict=True)))


def too_many_divergences(diverging: Array) -> bool:
    """Chains that never enter a funnel's neck can diverge well under 1% of the time, so a tenth of that counts."""
    return bool(diverging.sum() > max(2, DIVERGENCE_LIMIT / 10 * len(diverging)))


def checked_run(
    model: BaseModel,
    chains: Sequence[Chain],
    method: Method,
    modes: Modes,
    *,
    diverges: bool,
    limits: Limits = USUAL_LIMITS,
) -> Run:
    """The chains' draws and diagnostics. They fail if ``diverges``, or if they are outside the ``limits``."""
    z, logp, diverging, _ = joined(chains)
    source = Source(method=method, diverging=diverging, in_chain_order=True, log_density=logp)
    draws = model.to_draws(z, source=source, chains=[len(chain.z) for chain in chains])
    # The log density mixes slowest of all in funnels and heavy tails.
    checked = draws.replace({**draws, "the log density": logp}, source=replace(source, diverging=None))
    diagnostics = diagnose(checked, limits=limits).with_modes(modes).noting(divergences=int(diverging.sum()))
    if diverges:
        diagnostics = diagnostics.failing(_located(draws, model.parameter_names, diverging))
    if failure := unweighed_mode(modes, chains):
        diagnostics = diagnostics.failing(failure)
    return Run(draws=draws, method=method, diagnostics=diagnostics, unconstrained=z)


def _located(draws: Draws, names: Sequence[str], diverging: Array) -> Divergences:
    """Name the parameter whose values set the divergent draws apart, if one does so beyond chance."""
    failure, values = Divergences(int(diverging.sum()), draws.n_draws), draws.matrix(names)
    ranks = np.mean([np.mean(values < row, axis=0) for row in values[diverging][:200]], axis=0) - 0.5
    worst = int(np.argmax(np.abs(ranks)))
    if abs(ranks[worst]) < max(0.25, np.sqrt(np.log(20 * len(ranks)) / 6 / failure.count)):
        return failure
    # A scale of effects is one whose value sets the spread of several other parameters.
    low, high = np.array_split(values[np.argsort(values[:, worst])], 2)
    narrowed = np.sum(
        np.subtract(*np.percentile(low, [75, 25], axis=0)) < 0.7 * np.subtract(*np.percentile(high, [75, 25], axis=0))
    )
    is_neck = bool(ranks[worst] < 0 and narrowed > 2)
    return replace(failure, element=draws.element_names(names)[worst], small=bool(ranks[worst] < 0), is_neck=is_neck)


def unweighed_mode(modes: Modes, chains: Sequence[Chain]) -> UnweighedMode | None:
    """Chains weigh modes rightly only by crossing between them often."""
    if not modes.complete:
        return None
    n = sum(len(chain.mode) for chain in chains)
    notable = modes.notable()
    for mode, (peak, share) in enumerate(zip(notable.peaks, notable.shares, strict=True)):
        inside = [chain.mode == mode for chain in chains]
        crossings = sum(int(np.sum(chain[1:] != chain[:-1])) for chain in inside)
        seen = sum(int(chain.sum()) for chain in inside) / n
        weight = min(max(share, seen), 1 - min(share, seen))
        # A light mode is seldom visited even by chains that mix perfectly, but only a sure lightness excuses it.
        is_missed = not seen and peak.may_rival(notable.peaks[0], np.log(n / _EXPECTED_VISITS))
        if is_missed or (weight * n > _EXPECTED_VISITS and crossings < min(_FEWEST_CROSSINGS, max(weight * n / 20, 1))):
            return UnweighedMode(len(notable.peaks), crossings)
    return None
