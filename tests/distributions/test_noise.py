import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vbdecide.distributions.noise import orthogonal_normals


@given(st.integers(8, 40), st.integers(1, 200), st.integers(0, 10**6))
def test_orthogonal_noise_is_exact_on_a_bordered_band(pairs, dim, seed):
    rng = np.random.default_rng(seed)
    priority = rng.random(dim)
    noise = orthogonal_normals(2 * pairs, priority, rng)
    error = noise.T @ noise / len(noise) - np.eye(dim)
    exact = np.abs(np.subtract.outer(np.arange(dim), np.arange(dim))) <= (3 if dim > pairs else dim)
    exact[np.argsort(-priority)[:2]] = True
    assert error[exact] == pytest.approx(0, abs=1e-9)
    assert np.array_equal(noise[:pairs], -noise[pairs:])


def test_columns_that_share_their_noise_are_uncorrelated_on_average():
    rng = np.random.default_rng(0)
    noise = np.vstack([orthogonal_normals(16, np.ones(30), rng) for _ in range(400)])
    assert noise.T @ noise / len(noise) == pytest.approx(np.eye(30), abs=0.15)
