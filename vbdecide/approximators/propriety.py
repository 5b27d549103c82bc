"""Signs that a posterior has no finite mass."""

import numpy as np

from vbdecide.approximators import curvature as geometry
from vbdecide.approximators.densities import as_gaussian
from vbdecide.core.densities import Density
from vbdecide.core.errors import FitError
from vbdecide.core.types import Array
from vbdecide.models.base import BaseModel

_FAR = 1e5
_FLAT = 0.01


def improper(model: BaseModel, point: Array, direction: Array) -> FitError:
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
    gaussian = as_gaussian(q)
    relative = basis / gaussian.sd[:, None]
    direction = relative[:, np.argmax(np.linalg.norm(relative, axis=0))]
    for _ in range(3):
        direction = relative @ (relative.T @ direction)
        direction /= np.linalg.norm(direction)
    z = gaussian.sample(8, rng)
    here = geometry.log_densities(model, z).mean()
    for sign in (1, -1):
        if geometry.log_densities(model, z + sign * _FAR * direction * gaussian.sd).mean() > here - _FLAT:
            raise improper(model, gaussian.mean, direction)
