"""A Bayesian Gaussian mixture model of data, with the assignments summed out."""

from typing import Any

import numpy as np

from vbdecide.core.batches import batches
from vbdecide.core.errors import InputError, check_count, check_finite, check_positive
from vbdecide.core.types import Array, Values
from vbdecide.distributions.densities import LOG_ROOT_TWO_PI
from vbdecide.distributions.normal_wishart import DirichletNormalWishart, log_diagonal
from vbdecide.models.builtin import CACHE_CELLS, RowModel, covariance_factor, finite_array
from vbdecide.models.constraints import CholeskyFactors, real, simplex

_SEEDING_ROUNDS = 20


class BayesianMixture(RowModel):
    """The posterior of a Gaussian mixture's parameters; see :func:`bayesian_mixture`."""

    def __init__(self, data: Array, prior: DirichletNormalWishart) -> None:
        k, d = prior.mean.shape
        super().__init__(
            {"weights": simplex(k), "means": real((k, d)), "precision_factors": CholeskyFactors((k, d, d))}
        )
        self.data, self.prior, self.n_rows = data, prior, len(data)
        # The origin treats all components alike, and so is a saddle that no search would leave.
        self._start = self.unconstrain(prior.updated(data, self.rough_shares(np.random.default_rng(0))).typical())[0]

    def rough_shares(self, rng: np.random.Generator) -> Array:
        """Assignments of rows to components, shape (k, rows), by k-means on standardised columns."""
        from sklearn.cluster import k_means

        k, spread = len(self.prior.mean), self.data.std(axis=0)
        points = (self.data - self.data.mean(axis=0)) / np.where(spread > 0, spread, 1)
        labels = k_means(points, k, n_init=1, max_iter=_SEEDING_ROUNDS, random_state=rng.integers(2**31))[1]
        return (labels == np.arange(k)[:, None]).astype(float)

    @property
    def _block(self) -> int:
        return max(1, CACHE_CELLS // (self.prior.mean.size * self.n_rows))

    def constrain(self, z: Array) -> dict[str, Array]:
        values = self.parameters(z)
        inverse = np.linalg.inv(values["precision_factors"])
        values["covariances"] = inverse.swapaxes(2, 3) @ inverse
        order = np.arange(len(z))[:, None], np.argsort(values["means"][..., 0], axis=1)
        return values | {f"sorted_{name}": values[name][order] for name in ("weights", "means", "covariances")}

    def _add_likelihood(self, values: Values, data: Array, grads: dict[str, Array] | None) -> Array:
        weights, factors = values["weights"], values["precision_factors"]
        gap = data.T - values["means"][..., None]
        white = factors.swapaxes(2, 3) @ gap
        level = np.log(weights) + log_diagonal(factors).sum(axis=2) - data.shape[1] * LOG_ROOT_TWO_PI
        terms = level[..., None] - 0.5 * np.einsum("nkir,nkir->nkr", white, white)
        top = terms.max(axis=1, keepdims=True)
        shares = np.exp(terms - top)
        totals = shares.sum(axis=1, keepdims=True)
        if grads is not None:
            shares *= self._weight / totals
            counts, pull, own = shares.sum(axis=2), white * shares[:, :, None], np.arange(data.shape[1])
            grads["weights"] += counts / weights
            grads["means"] += np.einsum("nkij,nkj->nki", factors, pull.sum(axis=3))
            grads["precision_factors"] -= gap @ pull.swapaxes(2, 3)
            grads["precision_factors"][..., own, own] += counts[..., None] / factors[..., own, own]
        return self._weight * (top + np.log(totals)).sum(axis=(1, 2))

    def _evaluate(self, points: Array, grad: Array | None) -> Any:
        z = points.T.reshape(-1, self.dim)
        n, values = len(z), self.parameters(z)
        value, grads = self.prior.log_density(values)
        value += self.log_jacobian(z)
        size = max(256, CACHE_CELLS // self.prior.mean.size)
        for rows in batches(self.n_rows, size):
            value += self._add_likelihood(values, self.data[rows], None if grad is None else grads)
        if grad is not None:
            for name, at in self.slices.items():
                part = self.params[name].pull_back(z[:, at], values[name].reshape(n, -1), grads[name].reshape(n, -1))
                grad[at] = part.T.reshape(grad[at].shape)
        return value.reshape(points.shape[1:])

    def log_prior(self, z: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.fmax(self.prior.log_density(self.parameters(z))[0] + self.log_jacobian(z), -np.inf)

    def _keep_rows(self, index: Array) -> None:
        self.data = self.data[index]


def bayesian_mixture(
    data: Any,
    components: int,
    *,
    concentration: float = 1.0,
    mean: Any = None,
    mean_precision: float = 0.01,
    df: float | None = None,
    scatter: Any = None,
) -> BayesianMixture:
    """A Gaussian mixture with full covariances and conjugate priors.

    The variables are ``weights``, ``means``, ``covariances`` and ``precision_factors``. Relabelling the
    components changes nothing, so decide only on quantities that ignore labels, or on ``sorted_weights``,
    ``sorted_means`` and ``sorted_covariances``, which order each draw by the first column's means.

    Parameters
    ----------
    data
        Shape (rows, columns), or a vector.
    components
        How many there are, at least 2.
    concentration
        Of the symmetric Dirichlet prior of the weights.
    mean, mean_precision
        A component's mean is normal about ``mean`` (default: that of the data), with ``mean_precision``
        times the component's precision.
    df, scatter
        A component's precision is Wishart(``df``, inverse of ``scatter``). The defaults are the number of
        columns plus 2, and the columns' variances divided by ``components ** (2 / columns)``.

    Returns
    -------
    BayesianMixture
        A model with exact coordinate ascent. The assignments of the rows are summed out.
    """
    rows = finite_array("data", data)
    rows = rows[:, None] if rows.ndim == 1 else rows
    k = check_count("components", components, 2)
    if rows.ndim != 2 or len(np.unique(rows, axis=0)) < k:
        raise InputError(f"data has shape {rows.shape}; pass a matrix with at least {k} distinct rows.")
    d = rows.shape[1]
    if scatter is None and not np.ptp(rows, axis=0).all():
        raise InputError(f"Column {np.ptp(rows, axis=0).argmin() + 1} of data is constant; leave it out.")
    root = covariance_factor("scatter", rows.var(axis=0) / k ** (2 / d) if scatter is None else scatter, d)
    centre = rows.mean(axis=0) if mean is None else finite_array("mean", mean)
    if centre.shape not in ((), (d,)):
        raise InputError(f"mean has shape {centre.shape}; give one number for each of the {d} columns.")
    if (df := check_finite("df", d + 2 if df is None else df)) <= d - 1:
        raise InputError(f"df is {df:g}; with {d} columns it must be above {d - 1}.")
    prior = DirichletNormalWishart(
        concentration=np.full(k, check_positive("concentration", concentration)),
        mean=np.full((k, d), centre),
        strength=np.full(k, check_positive("mean_precision", mean_precision)),
        df=np.full(k, df),
        scatter=np.full((k, d, d), root @ root.T),
    )
    model = BayesianMixture(rows, prior)
    model.prior_uses_data = mean is None or scatter is None
    return model
