"""The posterior of any model with one or two parameters, by adaptive quadrature."""

import numpy as np

from vbdecide.core.compute_budget import ComputeBudget
from vbdecide.models.base import BaseModel, ExactPosterior
from vbdecide.numerics.quadrature import MOST_DIMENSIONS, Declined, tabulate
from vbdecide.references.probing import Probe
from vbdecide.references.survey import Survey

__all__ = ["MOST_DIMENSIONS", "Declined", "integrate"]


def integrate(model: BaseModel, survey: Survey, rng: np.random.Generator, budget: ComputeBudget) -> ExactPosterior:
    """The posterior and its evidence, or :class:`Declined`."""
    if not survey.complete:
        raise Declined("the density has too many modes")
    table = tabulate(Probe(model, budget, far=True).logp, [peak.gaussian for peak in survey.peaks])
    # An exception beside real mass is a fault of the model, so those points are evaluated again, unexcused.
    Probe(model, budget).logp(table.boundary)
    return ExactPosterior(table, table.log_total, "adaptive quadrature")
