"""Public functions that accept other libraries' objects and hand them to the layers below."""

from contextlib import nullcontext
from functools import wraps
from typing import Any

import numpy as np

from vbdecide.approximators import fit as fitting
from vbdecide.approximators.approximation import Approximation
from vbdecide.core.align import align
from vbdecide.core.compute_budget import ComputeBudget
from vbdecide.core.errors import InputError, check_positive
from vbdecide.core.estimate import Estimate
from vbdecide.core.runtime import one_thread
from vbdecide.core.sample import Sample
from vbdecide.core.types import Seed
from vbdecide.interop.objects import as_draws, as_model
from vbdecide.metrics.joint.distances import joint_total_variation, joint_wasserstein
from vbdecide.references.reference import USUAL_SIZE, Reference, build_reference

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
    """Draw from a model's true posterior, to keep or to share among several verdicts.

    Parameters
    ----------
    model
        A :class:`vbdecide.Model`, a built-in model or another library's.
    method
        ``"exact"``, ``"importance"``, ``"mcmc"`` or ``"nuts"``; ``"auto"`` takes the cheapest that passes its checks.
    effective_size
        How many independent draws they should be worth; about 4,000 by default.
    max_seconds
        The time allowed. When it runs out, the result is what has been drawn, with its failures.
    rng
        A seed or generator.

    Returns
    -------
    Reference
        The draws and their diagnostics.

    Examples
    --------
    >>> import vbdecide as vb
    >>> vb.reference(vb.models.eight_schools(), rng=0).method
    'exact'
    """
    budget = ComputeBudget.after(max_seconds)
    size = USUAL_SIZE if effective_size is None else check_positive("effective_size", effective_size)
    return build_reference(as_model(model), method, rng=rng, budget=budget, effective_size=size)


@one_thread()
def wasserstein(a: Any, b: Any, p: int = 2, *, rng: Seed = None) -> Estimate:
    """The Wasserstein distance between two fits or sets of draws, over all shared variables.

    Parameters
    ----------
    a, b
        Fits, references or draws, in any form that :func:`vbdecide.evaluate` takes.
    p
        The order, 1 or 2.
    rng
        A seed or generator.

    Returns
    -------
    Estimate
        The distance with its interval. Its ``kind`` says where it is a lower bound.
    """
    generator = np.random.default_rng(rng)
    return joint_wasserstein(*_samples(a, b, generator), p, rng=generator)


@one_thread()
def total_variation(a: Any, b: Any, *, rng: Seed = None) -> Estimate:
    """The total variation between two fits or sets of draws; in several dimensions, a lower bound.

    Parameters
    ----------
    a, b
        Fits, references or draws, in any form that :func:`vbdecide.evaluate` takes.
    rng
        A seed or generator.

    Returns
    -------
    Estimate
        The distance with its interval. Its ``kind`` says where it is a lower bound.
    """
    generator = np.random.default_rng(rng)
    return joint_total_variation(*_samples(a, b, generator), rng=generator)


def _samples(a: Any, b: Any, rng: np.random.Generator) -> tuple[Sample, Sample]:
    one, other = (x.draws if isinstance(x, Reference) else as_draws(x, rng=rng) for x in (a, b))
    other, names = align(other, one, [name for name in one if name in other])
    if not names:
        raise InputError(f"The two share no variable ({', '.join(one)} against {', '.join(other)}); rename them.")
    return Sample.of(one.matrix(names), one), Sample.of(other.matrix(names), other)
