import numpy as np
import pytest
from scipy import sparse

import vbdecide as vb
from vbdecide.models.counting import counting
from vbdecide.numerics.sparse_hessian import Sparsity, sparse_basis


def precision(dim, offsets, dense, seed=0):
    """``dense`` maps a row to the columns that it touches."""
    rng = np.random.default_rng(seed)
    matrix = sparse.lil_array((dim, dim))
    for offset in offsets:
        matrix.setdiag(rng.uniform(-1, -0.3, dim - offset), offset)
    for row, columns in dense.items():
        matrix[row, columns] = rng.uniform(0.2, 1, len(columns))
    matrix = sparse.csr_array(matrix + matrix.T)
    return matrix + sparse.diags_array(abs(matrix).sum(axis=1) + 0.1)


def gaussian(matrix):
    return vb.Model(
        lambda p: -0.5 * np.sum(p["x"] * (p["x"] @ matrix), axis=1),
        {"x": vb.real(matrix.shape[0])},
        grad=lambda p: {"x": -p["x"] @ matrix},
        vectorized=True,
    )


ALL = np.arange(600)
PATTERNS = {
    "hierarchy": ((), {0: ALL, 1: ALL, 599: ALL}),
    "time series": ((1, 2), {5: ALL}),
    "varying slopes": ((299,), {0: ALL[:300], 1: ALL[300:]}),
    "nested groups": ((), {0: ALL, **{1 + i: ALL[20 + 58 * i : 78 + 58 * i] for i in range(10)}}),
}


@pytest.mark.parametrize(("offsets", "dense"), PATTERNS.values(), ids=PATTERNS)
def test_a_few_gradients_give_the_covariance(offsets, dense):
    matrix = precision(600, offsets, dense)
    model, origin = gaussian(matrix), np.zeros((1, 600))
    model.logp_and_grad(origin)
    with counting() as tally:
        basis = sparse_basis(model, origin, matrix.diagonal() ** -0.5)
    assert tally.calls < 200
    root = np.eye(600) @ basis.matrix
    assert root.T @ (matrix @ root) == pytest.approx(np.eye(600), abs=1e-4)
    assert basis.inverse @ root == pytest.approx(np.eye(600), abs=1e-8)
    assert np.eye(600) @ basis.matrix.T == pytest.approx(root.T, abs=1e-10)


def test_a_dense_hessian_is_given_up_quickly():
    root = np.random.default_rng(0).normal(size=(300, 300))
    model = gaussian(root @ root.T / 300 + np.eye(300))
    model.logp_and_grad(np.zeros((1, 300)))
    with counting() as tally:
        assert Sparsity.detect(model, np.zeros(300), np.ones(300)) is None
    assert 0 < tally.calls < 50
