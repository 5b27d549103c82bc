import numpy as np
import pandas as pd
import pytest
import xarray as xr

import vbdecide as vb
from vbdecide.interop import as_draws

RNG = np.random.default_rng(0)
DATA = xr.Dataset(
    {
        "mu": (("chain", "draw"), RNG.normal(size=(2, 20))),
        "effect": (("chain", "draw", "site"), RNG.normal(size=(2, 20, 3))),
        "trend": (("chain", "draw", "site", "year"), RNG.normal(size=(2, 20, 3, 2))),
    },
    coords={"site": ["Paris, TX", "Ayr", "Cork"], "year": [2021, 2022]},
)
WIDE = as_draws(DATA)


def by_name(draws):
    return dict(zip(draws.element_names(), draws.matrix().T.tolist(), strict=True))


@pytest.mark.parametrize("shuffled", [False, True])
def test_xarrays_frame_gives_each_variable_its_own_axes(read_text, every_file_is_large, shuffled):
    frame = DATA.to_dataframe()
    frame = frame.sample(frac=1, random_state=0) if shuffled else frame
    for draws in as_draws(frame), read_text(frame.to_csv(), variables=["mu"]):
        assert (by_name(draws), draws.chain_lengths) == (by_name(WIDE), (20, 20))


def test_names_and_values_stacked_as_gather_draws_does(read_text):
    rows = [
        {".draw": i + 1, "j": j, ".variable": name, ".value": value}
        for name, j, column in [("mu", None, WIDE["mu"]), *(("b", j + 1, WIDE["effect"][:, j]) for j in range(3))]
        for i, value in enumerate(column)
    ]
    frame = pd.DataFrame(rows).assign(**{".chain": np.nan, ".iteration": np.nan})
    draws = read_text(frame.to_csv(index=False, na_rep="NA"))
    np.testing.assert_array_equal(draws.matrix(["mu", "b"]), WIDE.matrix(["mu", "effect"]))
    assert (draws.index_base, draws.coords) == (1, {})


def test_element_names_stacked_as_ggmcmc_does():
    wide = pd.DataFrame(WIDE["effect"], columns=["b[1]", "b[2]", "b[3]"]).assign(Iteration=range(40), Chain=1)
    draws = as_draws(wide.melt(["Iteration", "Chain"], var_name="Parameter"))
    np.testing.assert_array_equal(draws["b"], WIDE["effect"])


def test_columns_that_only_describe_a_label_are_not_axes():
    frame = DATA[["effect"]].to_dataframe().reset_index()
    frame = frame.assign(size=frame.site.str.len(), abroad=(frame.site == "Cork").map(str))
    assert by_name(as_draws(frame)) == {k: v for k, v in by_name(WIDE).items() if k.startswith("effect")}


@pytest.mark.parametrize("order", [["chain", "draw"], ["site"]])
def test_a_missing_row_is_refused_and_not_pooled(order):
    frame = DATA[["effect"]].to_dataframe().reset_index().sort_values(order, kind="stable")
    with pytest.raises(vb.InputError, match="draw numbers repeat"):
        as_draws(frame[1:])


def test_repeated_draws_without_labels_are_refused_unless_they_are_stacked_chains():
    x = RNG.normal(size=40)
    with pytest.raises(vb.InputError, match="draw numbers repeat"):
        as_draws(pd.DataFrame({"draw": np.arange(40) // 2, "x": x}))
    assert as_draws(pd.DataFrame({"draw": np.arange(40) % 20, "x": x})).chain_lengths == (20, 20)


@pytest.mark.parametrize("sites", [["north", "south", "east"], [1, 2, 3], [0.5, 1.0, 1.5]])
@pytest.mark.parametrize("lay_out", [np.tile, np.repeat])
def test_labelled_rows_without_draw_numbers_are_refused_and_not_pooled(read_text, sites, lay_out):
    frame = pd.DataFrame({"effect": RNG.normal(size=120), "site": lay_out(sites, 40)})
    for table in frame, frame[:-1], frame.assign(draw=range(120)):
        with pytest.raises(vb.InputError, match="'site' sorts the rows into groups"):
            as_draws(table)
    with pytest.raises(vb.InputError, match="'site' sorts the rows into groups"):
        read_text(frame.to_csv(index=False))


def test_text_labels_are_seen_in_a_large_file_though_not_asked_for(read_text, every_file_is_large):
    frame = pd.DataFrame({"effect": RNG.normal(size=120), "site": ["north", "south"] * 60})
    with pytest.raises(vb.InputError, match="'site' sorts the rows into groups"):
        read_text(frame.to_csv(index=False), variables=["effect"])


def test_discrete_variables_and_notes_on_chains_are_not_labels():
    chain = np.arange(400) // 100
    columns = {"x": RNG.normal(size=400), "coin": RNG.permutation(400) % 2, "stuck": np.arange(400) // 70 > 0}
    frame = pd.DataFrame(columns | {"chain": chain, "file": [f"run {at}" for at in chain], "tool": "ours"})
    assert list(as_draws(frame)) == [*columns]
    assert list(as_draws(columns | {"outer": RNG.normal(size=40).repeat(10)})) == [*columns, "outer"]
