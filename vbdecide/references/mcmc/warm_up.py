"""Start HMC chains, and adapt their transport and step size before any draw is kept."""

import math
from typing import Any

import numpy as np

from vbdecide.core.compute_budget import ComputeBudget
from vbdecide.core.types import Array
from vbdecide.numerics.guarded import GuardedDensity
from vbdecide.numerics.modes.peaks import Modes
from vbdecide.references.hessian import Curvature
from vbdecide.references.mcmc.ensemble import CHAINS, MOST_STEPS, Ensemble
from vbdecide.references.mcmc.transport import Affine, Transported
from vbdecide.references.mcmc.warp import Warped
from vbdecide.references.start import Start

#: The longest trajectory in warm-up, and the iterations that tune the step size to a new transport.
USUAL_DURATION, RETUNING = 2.5, 5
_WINDOWS = (6, 10, 16, 24, 36, 54, 80)
# The sd of dispersed starts, in standardised coordinates.
_WIDER = 1.3
# A Fisher divergence under this leaves nothing worth learning.
_GOOD_TRANSPORT = 1.5


def from_the_fit(
    start: Start, target: GuardedDensity, budget: ComputeBudget, rng: np.random.Generator, bar: Any
) -> Ensemble:
    """Warmed-up chains, of which half began at the fit's draws and half more widely than the curvature suggests."""
    geometry, half = start.geometry(budget, rng), CHAINS // 2
    transport = Transported(target, geometry.gaussian)
    u = np.vstack([transport.inverse(start.points[:half]), rng.normal(0, _WIDER, (half, target.dim))])
    return _warmed_up(_ensemble(transport, u, geometry.curvature), rng, bar)


def on_all_modes(transport: Transported, modes: Modes, rng: np.random.Generator, bar: Any) -> tuple[Ensemble, Warped]:
    """Chains that are warmed up on the modes laid over one another."""
    notable, dim = modes.notable(), transport.dim
    warp = Warped(transport, tuple(peak.gaussian for peak in notable.peaks), notable.shares)
    curvature = Curvature(warp, np.ones(dim), None)
    plain = Transported(warp, Affine(np.zeros(dim), curvature.basis(None)))
    return _warmed_up(_ensemble(plain, rng.normal(0, _WIDER, (CHAINS, dim)), curvature), rng, bar), warp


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
        # The first window only shows the chains leaving their starts.
        if number:
            ensemble = ensemble.lengthened(window, USUAL_DURATION)
        ensemble = ensemble.adapted(window, seek_scales=number > 0)
        is_level = abs(level - last_level) < 1 + window.logp[-1].std()
        if number and is_level and (misfit < _GOOD_TRANSPORT or (number > 2 and misfit > 0.7 * last_misfit)):
            break
        last_misfit, last_level = min(misfit, last_misfit), level
    return ensemble.run(RETUNING, rng, bar.update, tune=True, most_steps=MOST_STEPS)[0]
