import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import vbdecide as vb
from vbdecide.decisions.quantities.view import View
from vbdecide.distributions.noise import uniforms

RNG = np.random.default_rng(0)
LEVELS = ["low", "mid", "high"]
TABLE = pd.DataFrame(
    {
        "x": RNG.normal(size=60),
        "y": RNG.integers(1, 9, 60),
        "hit": RNG.integers(0, 2, 60),
        "n": RNG.integers(9, 20, 60),
        "town": np.tile(list("ABCD"), 15),
        "dose": pd.Categorical(np.tile(LEVELS, 20), LEVELS, ordered=True),
    }
)
MODEL = vb.models.glm("y ~ x + n + (1 | town)", TABLE, "poisson")


def draws_near_start(model):
    return model.to_draws(model.initial_point() + 0.05 * np.random.default_rng(0).normal(size=(50, model.dim)))


@settings(max_examples=10)
@given(st.permutations(range(3)), st.permutations(range(4)))
def test_draws_are_read_by_label(coefficients, towns):
    draws, orders = draws_near_start(MODEL), {"beta": coefficients, "r_town": towns}
    moved = draws.replace(
        dict(draws) | {name: draws[name][:, order] for name, order in orders.items()},
        coords={name: [MODEL.coords[name][i] for i in order] for name, order in orders.items()},
    )
    scalars = moved.replace({name: values for name, values in moved.items() if name != "beta"})
    for values in moved, View(moved):
        np.testing.assert_allclose(MODEL.expected()(values), MODEL.expected()(draws))
        np.testing.assert_array_equal(MODEL.predictive()(values, 1), MODEL.predictive()(draws, 1))
    for values in moved, scalars:
        np.testing.assert_allclose(MODEL.unconstrain(values), MODEL.unconstrain(draws))


def test_draws_of_other_groups_are_refused():
    draws = draws_near_start(MODEL)
    for other in draws.replace(coords={"r_town": list("ABCE")}), dict(draws) | {"r_town": np.zeros((50, 5))}:
        with pytest.raises(vb.InputError, match="r_town"):
            MODEL.expected()(other)


@pytest.mark.parametrize("term", ["I(dose >= 'mid')", "I(dose < 'high')", "dose", "C(dose, Diff)"])
@pytest.mark.parametrize("kind", [list, pd.Categorical])
def test_an_ordered_category_keeps_its_order_in_new_rows(term, kind):
    model = vb.models.glm(f"y ~ {term}", TABLE)
    np.testing.assert_array_equal(model.design.rows({"dose": kind(LEVELS)}).x, model.rows.x[:3])
    np.testing.assert_array_equal(model.design.rows({"dose": "high"}).x, model.rows.x[2:3])
    with pytest.raises(vb.InputError, match="huge"):
        model.design.rows({"dose": "huge"})


@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize(
    "family", ["gaussian", "lognormal", "student_t", "bernoulli", "binomial", "poisson", "negative_binomial"]
)
def test_the_known_distribution_is_the_one_simulated(family, rows):
    formula = "hit ~ x" if family == "bernoulli" else "y ~ x"
    model = vb.models.glm(formula, TABLE, family, trials="n" if family == "binomial" else None)
    simulate, draws = model.predictive(TABLE[:rows]), draws_near_start(model)
    outcomes = simulate(draws, np.random.default_rng(1))
    levels = uniforms(50, rows, np.random.default_rng(1)).reshape(outcomes.shape)
    np.testing.assert_allclose(simulate.distribution(draws).ppf(levels), outcomes, strict=True)
