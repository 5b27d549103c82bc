"""The entry point for fitting, and the names of the methods."""

from typing import TypeAlias, cast

import numpy as np

from vbdecide.approximators.approximation import Approximation, Method, announced
from vbdecide.approximators.cavi.method import CoordinateAscent
from vbdecide.approximators.user_defined import UserFunction, UserMethod
from vbdecide.approximators.variational.families import Family
from vbdecide.approximators.variational.laplace import Laplace
from vbdecide.approximators.variational.linear_response import LinearResponse
from vbdecide.approximators.variational.method import FAMILIES, Variational
from vbdecide.approximators.variational.objectives import Objective
from vbdecide.core.errors import InputError, unknown
from vbdecide.core.types import Seed
from vbdecide.models.base import BaseModel

METHODS: dict[str, Method] = {
    **{name: Variational(family) for name, family in FAMILIES.items()},
    "laplace": Laplace(),
    "cavi": CoordinateAscent(),
    "linear_response": LinearResponse(),
}

#: Anything that may stand where a method's name goes.
MethodLike: TypeAlias = str | Method | Family | Objective | UserFunction


def as_method(method: MethodLike) -> Method:
    """The settings that a name, a family alone, an objective alone or the user's function stands for."""
    if isinstance(method, Method):
        return method
    if isinstance(method, Family):
        return Variational(method)
    if isinstance(method, Objective):
        return Variational(objective=method)
    if isinstance(method, type) and issubclass(method, Method | Family | Objective):
        raise InputError(f"Pass an instance, such as {method.__name__}(), not the class.")
    if callable(method):
        return UserMethod(cast(UserFunction, method))
    if not isinstance(method, str) or method not in METHODS:
        raise unknown("method", method, METHODS)
    return METHODS[method]


def name_of(method: MethodLike) -> str:
    """A method as a table names it."""
    return str(UserMethod(method) if callable(method) else method)


def fit(model: BaseModel, method: MethodLike = "meanfield", *, rng: Seed = None) -> Approximation:
    """Approximate a posterior. There is no step size or step count to choose.

    Parameters
    ----------
    model
        A :class:`vbdecide.Model` or a built-in model.
    method
        ``"meanfield"``, ``"block"``, ``"lowrank"``, ``"fullrank"``, ``"student_t"``, ``"mixture"``, ``"laplace"``,
        ``"cavi"`` or ``"linear_response"``; or settings from :mod:`vbdecide.approximators`, such as
        ``Variational("fullrank", ForwardKL())``. A family alone is fitted by reverse KL, an objective alone with
        mean-field. Or a function ``(model, rng)`` of your own, which gives any object with ``sample(n, rng)``.
    rng
        A seed or generator. One seed gives one result.

    Returns
    -------
    Approximation
        It draws with ``sample``, and says in ``convergence`` how the fit ended.

    Raises
    ------
    FitError
        If the density is not finite at any start, or the posterior is improper.

    Warns
    -----
    ConvergenceWarning
        If the fit did not converge; ``result.convergence`` says so too.
    """
    return announced(as_method(method).run(model, np.random.default_rng(rng)))
