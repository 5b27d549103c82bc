"""Checks for what would leave a fit quietly wrong: a posterior with infinite mass, jumps or heavier tails."""

import numpy as np

from vbdecide.core.errors import FitError
from vbdecide.core.types import Array
from vbdecide.distributions.densities import Density, Gaussian
from vbdecide.distributions.scale_matrix import along, pulled_back, widths
from vbdecide.models.base import BaseModel
from vbdecide.numerics.chunked import log_densities

_FAR = 1e5
_FLAT = 0.01
# A plateau further down than this is a floor that guards the user's logarithm, and holds no mass in practice.
_DEEP = 20.0
_LINES = 4
_POINTS = 17
_ZOOMS = 9
_SMALLEST_JUMP = 2e-3
_TAIL_DRAWS = 2000
_TAIL_RAYS = 32
_TAIL_DISTANCES = 2.0 ** np.arange(1, 13)


def improper(model: BaseModel, direction: Array) -> FitError:
    """The error for a density that does not fall along ``direction``, naming the parameters involved."""
    step = np.abs(direction) >= 0.1 * np.abs(direction).max()
    with np.errstate(all="ignore"):
        values = model.constrain(np.array([model.initial_point(), model.initial_point() + step]))
    names = [name for name in model.parameter_names if np.any(values[name][0] != values[name][1])]
    return FitError(
        f"The posterior seems improper: its density does not fall off along {', '.join(names[:5])}; "
        "give a proper prior, or drop a parameter that the data cannot identify."
    )


def check_proper(model: BaseModel, q: Density, basis: Array, rng: np.random.Generator) -> None:
    """Raise if the fit can be slid very far along the posterior's longest axis at no cost.

    Mean-field has a finite optimum on a flat ridge, so convergence alone shows nothing.
    """
    if basis.ndim == 1:
        return
    gaussian = q.as_gaussian()
    direction = np.eye(1, model.dim, int(np.argmax(widths(basis) / gaussian.sd)))[0]
    for _ in range(4):
        direction = along(basis, pulled_back(basis, direction / gaussian.sd)) / gaussian.sd
        direction /= np.linalg.norm(direction)
    _refuse_if_flat(model, gaussian, np.array([direction, -direction]), _FAR, rng)


def check_escape(model: BaseModel, old: Density, new: Density, rng: np.random.Generator) -> None:
    """Raise if a fit that has just moved or widened a long way could go on without end."""
    before, after = old.as_gaussian(), new.as_gaussian()
    shift = (after.mean - before.mean) / after.sd
    suspects = {int(np.argmax(sign)) for sign in (after.sd / before.sd, np.abs(shift))}
    axes = np.vstack([np.eye(1, model.dim, suspect) for suspect in suspects])
    directions = [*axes, *-axes, *([shift / np.abs(shift).max()] if shift.any() else [])]
    # A fit that is merely far from the mode gains for a while too, hence the far longer distances.
    # From a very wide fit even the first distance overflows, so the narrower one is tried as well.
    for q in (after, before):
        _refuse_if_flat(model, q, np.array(directions), _FAR**4, rng)


@np.errstate(invalid="ignore")
def _refuse_if_flat(model: BaseModel, q: Gaussian, directions: Array, far: float, rng: np.random.Generator) -> None:
    """Raise if, outside the fit's bulk, the density never falls at a series of distances up to ``far`` sds.

    One long step would not do: a proper density can overflow to plus infinity there.
    """
    z = q.sample(2, rng)
    z = np.vstack([z, 2 * q.mean - z])
    floor = model.logp(z).mean() - _DEEP
    for direction in directions:
        heights: list[float] = []
        for distance in [4, 6, *np.geomspace(10, far, 2 * round(np.log10(far)))]:
            height = model.logp(z + distance * direction * q.sd).mean()
            if not height > max([floor, *heights]) - _FLAT and height != np.inf:
                break
            heights.append(height)
        else:
            if np.isfinite(heights[:2]).all():
                raise improper(model, direction)


def has_jumps(model: BaseModel, q: Density, rng: np.random.Generator) -> bool:
    """Whether the density jumps on a few lines through the bulk of ``q``. A gradient does not see that.

    Under magnification a third difference fades where the density is smooth or only kinked, and stays at a jump.
    """
    gaussian = q.as_gaussian()
    directions = rng.standard_normal((_LINES, q.dim))
    directions *= max(3, np.sqrt(q.dim)) / np.linalg.norm(directions, axis=1, keepdims=True)
    offsets = 0.5 * rng.standard_normal((_LINES, q.dim))
    ends = np.stack([gaussian.push(offsets - directions), gaussian.push(offsets + directions)], axis=1)
    for _ in range(_ZOOMS):
        points = np.linspace(ends[:, 0], ends[:, 1], _POINTS, axis=1)
        values = log_densities(model, points.reshape(-1, q.dim)).reshape(-1, _POINTS)
        with np.errstate(invalid="ignore"):
            # Far down a steep slope, rounding alone makes steps.
            rough = np.abs(np.diff(values, 3)) - 1e-6 * (values.max() - values[:, 3:])
        rough[~np.isfinite(rough)] = 0
        if not len(lines := np.flatnonzero(rough.max(axis=1) > _SMALLEST_JUMP)):
            return False
        worst = rough[lines].argmax(axis=1)
        ends = np.stack([points[lines, worst], points[lines, worst + 3]], axis=1)
    return True


@np.errstate(all="ignore")
def tails_too_light(model: BaseModel, q: Density, alpha: float, rng: np.random.Generator) -> bool:
    """Whether p^alpha q^(1 - alpha), for ``alpha`` above 1, is higher beyond the draws of ``q`` than among them.

    Its integral is then infinite, or lies where no draw can measure it. It is followed outward through the draws
    with the largest ratios, and along the coordinates that those draws are furthest out in.
    """
    z = q.sample(_TAIL_DRAWS, rng)
    low, centre, high = np.quantile(z, [0.16, 0.5, 0.84], axis=0)
    z, width = np.vstack([z, centre]), (high - low) / 2
    log_p, log_q = log_densities(model, z), q.log_prob(z)
    inside = np.isfinite(log_q)
    highest, least_log_q = np.max((alpha * log_p + (1 - alpha) * log_q)[inside]), log_q[inside].min()

    rays = z[np.argsort(log_q - log_p)[:_TAIL_RAYS]] - centre
    furthest = np.argsort(-np.mean((rays / width) ** 2, axis=0))[:_TAIL_RAYS]
    axes = width * (furthest[:, None] == np.arange(q.dim))
    far = (centre + np.multiply.outer(_TAIL_DISTANCES, np.vstack([rays, axes, -axes]))).reshape(-1, q.dim)
    log_p, log_q = log_densities(model, far), q.log_prob(far)
    # A density of zero may be mere overflow, so it counts only where the posterior has appreciable mass.
    log_q = np.where(np.isfinite(log_q), log_q, least_log_q - _DEEP)
    beyond = np.isfinite(log_p) & (log_q < least_log_q)
    return bool(np.any((alpha * log_p + (1 - alpha) * log_q)[beyond] > highest))
