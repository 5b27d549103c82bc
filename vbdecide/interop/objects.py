"""Other libraries' fits and models, recognised without importing those libraries."""

import os
from typing import Any

import numpy as np

from vbdecide.approximators.approximation import Approximation
from vbdecide.core.draws import Draws
from vbdecide.core.errors import InputError
from vbdecide.core.types import Seed
from vbdecide.interop.files import read
from vbdecide.models.base import BaseModel


def as_approximation(obj: Any, model: Any = None) -> Approximation | Draws:
    """Any supported fit: an ``Approximation`` if it can draw more, else its ``Draws``."""
    if isinstance(obj, Approximation | Draws):
        return obj
    if isinstance(obj, str | os.PathLike) or (isinstance(obj, list | tuple) and isinstance(obj[0], str | os.PathLike)):
        return read(obj)
    return Draws(obj)


def as_draws(obj: Any, *, rng: Seed = None) -> Draws:
    """The draws of any supported fit."""
    fit = as_approximation(obj)
    return fit if isinstance(fit, Draws) else fit.sample(4000, np.random.default_rng(rng))


def as_model(obj: Any) -> BaseModel:
    """Any supported model."""
    if isinstance(obj, BaseModel):
        return obj
    raise InputError(f"A {type(obj).__name__} is not a model; pass a vb.Model.")
