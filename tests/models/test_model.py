import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vbdecide as vb

PARAMS = {"a": vb.real(), "b": vb.positive((2, 2)), "c": vb.interval(-1, 3), "d": vb.simplex(3), "e": vb.ordered(3)}


def wavy(p):
    return sum(np.sin(value).sum() for value in p.values())


def wavy_grad(p):
    return {name: np.cos(value) for name, value in p.items()}


def test_given_and_numerical_gradients_agree_through_every_constraint():
    z = np.random.default_rng(0).normal(size=(4, 11))
    batched = vb.Model(
        lambda p: sum(np.sin(v).reshape(len(v), -1).sum(axis=1) for v in p.values()), PARAMS, vectorized=True
    )
    value, grad = vb.Model(wavy, PARAMS, grad=wavy_grad).logp_and_grad(z)
    for model in (vb.Model(wavy, PARAMS), batched):
        np.testing.assert_allclose(model.logp_and_grad(z)[0], value)
        np.testing.assert_allclose(model.logp_and_grad(z)[1], grad, atol=1e-6)
    np.testing.assert_allclose(batched.unconstrain(batched.constrain(z)), z, atol=1e-12)


@pytest.mark.parametrize("vectorized", [False, True])
def test_one_row_gives_what_a_batch_does(vectorized):
    def density(p):
        return sum(np.sin(v).reshape(len(v), -1).sum(axis=1) for v in p.values()) if vectorized else wavy(p)

    params = {"a": vb.real(), "b": vb.positive((2, 3)), "c": vb.real(2), "d": vb.positive()}
    model = vb.Model(density, params, grad=wavy_grad, vectorized=vectorized)
    z = np.random.default_rng(0).normal(size=(2, 10))
    for together, alone in zip(model.logp_and_grad(z), model.logp_and_grad(z[:1]), strict=True):
        np.testing.assert_allclose(alone, together[:1], strict=True)


@pytest.mark.parametrize("support", PARAMS.values())
def test_jacobians_are_determinants(support):
    model = vb.Model(lambda p: 0.0, {"x": support})
    z = np.random.default_rng(0).normal(size=(1, model.dim))
    above, below = (support.constrain(z + sign * 1e-6 * np.eye(model.dim))[:, : model.dim] for sign in (1, -1))
    assert model.logp(z)[0] == pytest.approx(np.linalg.slogdet((above - below) / 2e-6)[1], abs=1e-6)


@given(st.integers(-8, 8), st.sampled_from([0, 1, 1e3, 1e5]), st.sampled_from([0, -1e3, 1e7]), st.floats(-3, 3))
def test_gradients_at_any_scale(power, sds_from_zero, constant, t):
    scale = 10.0**power

    def density(p):
        return constant - 3 * np.log1p((p["x"] / scale - sds_from_zero) ** 2)

    def slope(p, factor=1.0):
        t = p["x"] / scale - sds_from_zero
        return {"x": -6 * factor * t / (1 + t * t) / scale}

    z = np.array([[(sds_from_zero + t) * scale]])
    truth = vb.Model(density, {"x": vb.real()}, grad=slope).logp_and_grad(z)[1]
    assert abs(vb.Model(density, {"x": vb.real()}).logp_and_grad(z)[1] - truth) * scale < 1e-3
    if not constant and power <= 4 and abs(t) > 0.1:
        with pytest.raises(vb.InputError, match="does not match"):
            vb.Model(density, {"x": vb.real()}, grad=lambda p: slope(p, 0.5)).logp_and_grad(z)


def test_gradient_beside_the_edge_of_the_support():
    model = vb.Model(lambda p: np.log(p["x"]), {"x": vb.real()})
    value, grad = model.logp_and_grad(np.array([[1e-7], [-1.0]]))
    assert grad[0, 0] == pytest.approx(1e7, rel=1e-4)
    assert np.isnan(value[1])


@pytest.mark.parametrize("rows", [10, 1000, 20_000])
def test_single_precision_and_kinks_raise_no_false_alarm(rows):
    y = np.random.default_rng(0).normal(size=(rows, 1)).astype(np.float32)

    def density(p):
        x = p["x"].astype(np.float32)
        return -np.sum((y - x) ** 2) / 2 - np.abs(x).sum()

    model = vb.Model(density, {"x": vb.real(20)}, grad=lambda p: {"x": (y - p["x"]).sum(axis=0) - np.sign(p["x"])})
    assert np.isfinite(model.logp_and_grad(np.zeros((1, 20)))[1]).all()


@pytest.mark.parametrize(
    ("grad", "message"),
    [
        (lambda p: wavy_grad(p) | {"b": 1.02 * np.cos(p["b"])}, "does not match log_density for 'b'"),
        (lambda p: wavy_grad(p) | {"a": np.nan}, "does not match log_density for 'a'"),
        (lambda p: wavy_grad(p) | {"e": np.zeros(2)}, r"shape \(2,\) for 'e'"),
        (lambda p: {"a": 1.0}, "none for 'b'"),
        (lambda p: np.zeros(11), "must return a dict"),
    ],
)
def test_wrong_gradients(grad, message):
    with pytest.raises(vb.InputError, match=message):
        vb.Model(wavy, PARAMS, grad=grad).logp_and_grad(np.zeros((1, 11)))


def test_the_gradient_is_checked_only_once():
    calls = []
    model = vb.Model(lambda p: calls.append(1) or wavy(p), PARAMS, grad=wavy_grad)
    model.logp_and_grad(np.zeros((1, 11)))
    calls.clear()
    model.logp_and_grad(np.ones((1, 11)))
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("density", "vectorized", "message"),
    [
        (lambda p: -(p["x"] ** 2), False, "one number"),
        (lambda p: -(p["x"] ** 2), True, "every axis but the first"),
        (lambda p: -np.sum(p["x"] ** 2), True, "every axis but the first"),
        (lambda p: p["x"][:, 0] - np.sum(1 + p["x"] ** 2), True, "alone but"),
        (lambda p: None, False, "NoneType"),
    ],
)
def test_wrong_returns(density, vectorized, message):
    with pytest.raises(vb.InputError, match=message):
        vb.Model(density, {"x": vb.real(3)}, vectorized=vectorized).logp(np.zeros((3, 3)))


@pytest.mark.parametrize("error", [KeyError, ValueError, TypeError])
def test_the_users_exception_is_their_own(error):
    def broken(p):
        raise error("mine")

    for model in (vb.Model(broken, PARAMS), vb.Model(wavy, PARAMS, grad=broken)):
        with pytest.raises(error, match="mine") as caught:
            model.logp_and_grad(np.zeros((1, 11)))
        assert caught.type is error


def test_scalars_arrive_as_floats_and_draws_cannot_be_changed():
    def density(p):
        p["v"] += 1
        return float(isinstance(p["x"], float))

    z = np.zeros((2, 3))
    assert vb.Model(density, {"x": vb.real(), "v": vb.real(2)}).logp(z).tolist() == [1, 1]
    assert not z.any()


def test_init_is_given_on_the_constrained_scale():
    model = vb.Model(wavy, PARAMS, init={"b": 7, "d": [0.2, 0.3, 0.5]})
    start = model.constrain(model.initial_point()[None])
    np.testing.assert_allclose(start["b"], 7)
    np.testing.assert_allclose(start["d"], [[0.2, 0.3, 0.5]])
    for init in ({"b": -1}, {"d": [1, 1, 1]}, {"e": [1, 2]}, {"z": 0}):
        with pytest.raises(vb.InputError, match="init"):
            vb.Model(wavy, PARAMS, init=init)


@pytest.mark.parametrize("vectorized", [False, True])
def test_a_faulty_density_is_not_taken_for_the_edge_of_the_support(vectorized):
    values = np.array([0.0, np.nan, np.inf, -np.inf])
    model = vb.Model(lambda p: values[np.round(p["x"]).astype(int) % 4], {"x": vb.real()}, vectorized=vectorized)
    z = np.tile(np.arange(4.0), 300)[:, None]
    for found in model.logp(z), model.logp_and_grad(z)[0]:
        np.testing.assert_array_equal(found, np.tile(values, 300))
