"""statsmodels' maximum likelihood results, as the normal distribution that their summaries describe."""

from dataclasses import replace
from typing import Any

import numpy as np

from vbdecide.approximators.approximation import Approximation
from vbdecide.core.errors import InputError
from vbdecide.interop.adapters.base import is_a
from vbdecide.interop.adapters.scipy import normal


def from_results(results: Any) -> Approximation:
    """Each row of ``params`` is a variable; a vector, if the model has several equations."""
    names = [str(name) for name in getattr(results.params, "index", results.model.data.param_names)]
    mean, cov = np.array(results.params, float), np.asarray(results.cov_params(), float)
    if mean.ndim == 2:
        # Some models list the covariance equation by equation, and some row by row.
        orders = [np.arange(mean.size).reshape(mean.shape, order=order).ravel() for order in ("F", "C")]
        errors = np.ravel(results.bse)
        orders = [
            order
            for order in orders
            if cov.shape == (mean.size,) * 2 and np.allclose(np.diag(cov)[order], errors**2, atol=0)
        ]
        if not orders:
            raise InputError(
                "The results' cov_params() does not match their bse; pass vb.interop.normal(mean, cov=...)."
            )
        cov = cov[np.ix_(orders[0], orders[0])]
    if is_a(results.model, "statsmodels", "MixedLM"):
        # Its params hold variances and covariances in units of the residual variance.
        units = np.where(np.arange(len(mean)) < results.model.k_fe, 1.0, results.scale)
        mean, cov = mean * units, cov * np.outer(units, units)
    return replace(normal(dict(zip(names, mean, strict=True)), cov=cov), tool="statsmodels")
