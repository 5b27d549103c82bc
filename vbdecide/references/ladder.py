"""Climb from cheap references to dear ones: exact, then importance sampling, then NUTS."""

import numpy as np

from vbdecide.approximators.approximation import Approximation
from vbdecide.core.densities import Gaussian
from vbdecide.core.types import Seed
from vbdecide.models.base import BaseModel
from vbdecide.references.deadline import Deadline
from vbdecide.references.exact import ExactSampler
from vbdecide.references.nuts import NutsSampler
from vbdecide.references.reference import Reference
from vbdecide.references.survey import Survey


def build_reference(
    model: BaseModel,
    method: str = "auto",
    *,
    rng: Seed = None,
    max_seconds: float | None = None,
    effective_size: float | None = None,
    start: Approximation | None = None,
) -> Reference:
    """The cheapest reference that can be trusted."""
    rng = np.random.default_rng(rng)
    if method in ("auto", "exact") and (posterior := model.exact_posterior()):
        return ExactSampler(model, posterior).draw(effective_size or 4000, rng)
    guide = Gaussian(model.initial_point(), np.ones(model.dim))
    return NutsSampler(model, Survey(()), guide).extend(None, effective_size or 4000, rng, Deadline(), None)


def next_rung(
    reference: Reference, why: str, *, rng: Seed = None, max_seconds: float | None = None
) -> Reference | None:
    """A reference from the next dearer method, or None if there is none."""
    if reference.method != "importance" or reference.model is None:
        return None
    return build_reference(reference.model, "nuts", rng=rng, max_seconds=max_seconds)
