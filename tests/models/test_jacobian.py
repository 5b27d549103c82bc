import numpy as np
import pandas as pd
import pytest

import vbdecide as vb
from vbdecide.models.jacobian import LogJacobian

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"y": RNG.normal(size=30), "x": RNG.normal(50, 9, 30), "g": list("abc") * 10})
SUPPORTS = {"a": vb.real(2), "b": vb.positive((2, 2)), "c": vb.interval(1, 4), "d": vb.simplex(4), "e": vb.ordered(3)}


@pytest.mark.parametrize(
    "make",
    [
        lambda: vb.Model(lambda p: 0.0, SUPPORTS),
        vb.models.eight_schools,
        lambda: vb.models.glm("y ~ x + (1 | g)", DATA),
        lambda: vb.models.linear_regression("y ~ x", DATA),
        lambda: vb.models.bayesian_mixture(RNG.normal(size=(20, 2)), 2),
    ],
)
def test_differences_agree_with_the_closed_forms(make):
    model = make()
    z = np.random.default_rng(1).normal(size=(20, model.dim))
    differenced = LogJacobian(model.constrain, model.parameter_names, model.initial_point())
    assert differenced(z) == pytest.approx(model.log_jacobian(z), abs=1e-5)


def test_a_covariance_matrix_counts_one_triangle():
    def constrain(z):
        factor = np.stack([np.exp(z[:, 0]), 0 * z[:, 0], z[:, 1], np.exp(z[:, 2])], axis=1).reshape(-1, 2, 2)
        return {"cov": factor @ factor.swapaxes(1, 2)}

    z = RNG.normal(size=(5, 3))
    assert LogJacobian(constrain, ["cov"], np.zeros(3))(z) == pytest.approx(
        np.log(4) + 3 * z[:, 0] + 2 * z[:, 2], abs=1e-5
    )
