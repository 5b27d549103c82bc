import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import vbdecide as vb
from vbdecide.core.align import align, in_label_order
from vbdecide.evaluation.pairing import pair

SITES = ["Ayr", "Bath", "Cork", "Derby"]
MEANS = np.array([0.0, 2, 4, 9])


def sites(seed, order=range(4), sds=1.0, labelled=True):
    values = MEANS + sds * np.random.default_rng(seed).normal(size=(1000, 4))
    return vb.Draws({"x": values[:, order]}, coords={"x": [SITES[i] for i in order]} if labelled else None)


def long_form(draws):
    frame = pd.DataFrame(draws["x"], columns=draws.coords["x"][0]).rename_axis(".draw").reset_index()
    return frame.melt(".draw", var_name="site", value_name="x")


@settings(max_examples=6, deadline=None, derandomize=True)
@given(st.permutations(range(4)), st.permutations(range(4)), st.booleans(), st.sampled_from(["x", "x[Bath] - x[Ayr]"]))
def test_no_verdict_changes_when_labelled_elements_are_permuted_or_made_long(ours, theirs, long, of):
    decision, sds = vb.Decision(vb.losses.Quantile(0.9), of), np.array([0.3, 1, 1, 1])
    plain = vb.evaluate(sites(0, sds=sds), decision, sites(1), rng=0)
    fit, reference = sites(0, ours, sds), sites(1, theirs)
    moved = vb.evaluate(long_form(fit) if long else fit, decision, long_form(reference) if long else reference, rng=0)
    assert (moved.verdict, moved.regret.value) == (plain.verdict, pytest.approx(plain.regret.value))


@pytest.mark.parametrize("of", ["x[Cork]", "x", lambda draws: draws["x"][:, 2]])
@pytest.mark.parametrize("order", [[3, 2, 1, 0], [0, 2, 1, 3]])
def test_labels_are_not_lent_to_draws_that_contradict_them(of, order):
    bare, labelled = sites(0, order, labelled=False), sites(1)
    for fit, reference in (bare, labelled), (labelled, bare):
        with pytest.raises(vb.InputError, match="in another order"):
            vb.evaluate(fit, vb.Decision("squared", of), reference, rng=0)


@pytest.mark.parametrize("size", [3, 30, 300])
@pytest.mark.parametrize("error", [lambda m, e: 0.3 * m, lambda m, e: m + 3, lambda m, e: m + e])
def test_a_poor_fit_still_borrows_labels(size, error):
    rng = np.random.default_rng(size)
    means, noise = rng.normal(0, 4, size), rng.normal(size=(2, 500, size))
    reference = vb.Draws({"x": means + noise[0]}, coords={"x": [f"g{i}" for i in range(size)]})
    fit = vb.Draws({"x": error(means, rng.normal(size=size)) + noise[1]})
    assert pair(fit, reference, vb.Decision("squared", "x[g1]"))[0].coords == reference.coords


def test_a_column_matches_a_vector():
    x = sites(0)["x"]
    for fit, reference in (x[:, :1], x[:, 0]), (x[:, 0], x[:, :1]), (x, x[:, :, None]):
        paired = pair(vb.Draws(fit), vb.Draws(reference), vb.Decision("squared", "theta"))
        np.testing.assert_array_equal(paired[1]["theta"], fit)


def test_axes_are_matched_by_their_labels():
    m = sites(0)["x"].reshape(-1, 2, 2)
    one = vb.Draws({"m": m}, coords={"m": [["a", "b"], [2021, 2022]]})
    other = vb.Draws({"m": m.swapaxes(1, 2)[:, ::-1]}, coords={"m": [["2022", "2021"], ["a", "b"]]})
    np.testing.assert_array_equal(align(other, one, ["m"])[0]["m"], m)


def test_a_model_reads_draws_in_its_own_order():
    np.testing.assert_array_equal(in_label_order(sites(0, [2, 0, 3, 1]), "x", SITES), sites(0)["x"])
    with pytest.raises(vb.InputError, match="label 'Derby' in only one"):
        in_label_order(sites(0), "x", [*SITES[:3], "Ely"])
