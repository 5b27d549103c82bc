"""Public functions that accept other libraries' objects and hand them to the layers below."""

from contextlib import nullcontext
from functools import wraps
from typing import Any

import numpy as np

from vbdecide.approximators import fit as fitting
from vbdecide.approximators.approximation import Approximation
from vbdecide.core.align import align
from vbdecide.core.errors import InputError
from vbdecide.core.estimate import Estimate
from vbdecide.core.runtime import one_thread
from vbdecide.core.sample import Sample
from vbdecide.core.types import Seed
from vbdecide.interop.objects import as_draws, as_model
from vbdecide.metrics.joint.distances import joint_total_variation, joint_wasserstein
from vbdecide.references.ladder import build_reference
from vbdecide.references.reference import Reference

# Beyond this the matrices of a fit are large enough to gain from threads.
_LARGE_DIMENSION = 300


@wraps(fitting.fit, assigned=("__doc__",))
def fit(model: Any, method: Any = "meanfield", *, rng: Seed = None) -> Approximation:
    model = as_model(model)
    with one_thread() if model.dim <= _LARGE_DIMENSION else nullcontext():
        return fitting.fit(model, method, rng=rng)


@one_thread()
def reference(
    model: Any,
    method: str = "auto",
    *,
    effective_size: float | None = None,
    max_seconds: float | None = None,
    rng: Seed = None,
) -> Reference:
    """Draws from the model's posterior, by ``"exact"``, ``"importance"``, ``"nuts"`` or the cheapest that is sound.

    ``effective_size`` is how many independent draws they should be worth, by default about 4,000.
    """
    return build_reference(as_model(model), method, rng=rng, max_seconds=max_seconds, effective_size=effective_size)


@one_thread()
def wasserstein(a: Any, b: Any, p: int = 2, *, rng: Seed = None) -> Estimate:
    """The Wasserstein distance of order ``p`` (1 or 2) between two fits or sets of draws, over all shared variables."""
    generator = np.random.default_rng(rng)
    return joint_wasserstein(*_samples(a, b, generator), p, rng=generator)


@one_thread()
def total_variation(a: Any, b: Any, *, rng: Seed = None) -> Estimate:
    """The total variation between two fits or sets of draws; in several dimensions, a lower bound."""
    generator = np.random.default_rng(rng)
    return joint_total_variation(*_samples(a, b, generator), rng=generator)


def _samples(a: Any, b: Any, rng: np.random.Generator) -> tuple[Sample, Sample]:
    one, other = (x.draws if isinstance(x, Reference) else as_draws(x, rng=rng) for x in (a, b))
    other, names = align(other, one, [name for name in one if name in other])
    if not names:
        raise InputError(f"The two share no variable ({', '.join(one)} against {', '.join(other)}); rename them.")
    return Sample.of(one.matrix(names), one), Sample.of(other.matrix(names), other)
