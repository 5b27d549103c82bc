"""Signs that a posterior has no finite mass."""

import numpy as np

from vbdecide.core.errors import FitError
from vbdecide.core.types import Array
from vbdecide.distributions.densities import Density, Gaussian
from vbdecide.models.base import BaseModel

_FAR = 1e5
_FLAT = 0.01
# A plateau further down than this is a floor that guards the user's logarithm, and holds no mass in practice.
_DEEP = 20.0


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
    relative = basis / gaussian.sd[:, None]
    direction = relative[:, np.argmax(np.linalg.norm(relative, axis=0))]
    for _ in range(3):
        direction = relative @ (relative.T @ direction)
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
