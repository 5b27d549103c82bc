import gzip

import numpy as np
import pandas as pd
import pytest

import vbdecide as vb

THETA = [f"theta.{j}" for j in range(1, 9)]


@pytest.fixture(scope="module")
def advi(fixtures):
    return (fixtures / "meanfield.csv").read_text()


def sampler_file(rows, header="lp__,accept_stat__,x", **settings):
    comments = {"stan_version_major": 2, "method": "sample (Default)"} | settings
    return "".join(f"# {key} = {value}\n" for key, value in comments.items()) + "\n".join([header, *rows, ""])


def test_advi_summary_row_is_not_a_draw(fixtures):
    draws = vb.read(fixtures / "meanfield.csv")
    table = pd.read_csv(fixtures / "meanfield.csv", comment="#")[1:]
    np.testing.assert_allclose(draws["theta"], table[THETA])
    np.testing.assert_allclose(draws.source.log_ratios, table.log_p__ - table.log_g__)
    assert (draws.index_base, draws.source.method, draws.source.independent) == (1, "meanfield", True)
    assert draws.log_weights is None
    assert "summary" in draws.source.set_aside[0] and "log_g__" in draws.source.set_aside[1]


def test_summary_row_is_found_without_comments_and_dropped_only_once(advi, read_text):
    lines = advi.splitlines(keepends=True)
    bare = read_text("".join(line for line in lines if not line.startswith("#")))
    assert (bare.n_draws, bare.source.method) == (1000, "advi")
    assert read_text("".join(line for line in lines if not line.startswith("0,0,0,"))).n_draws == 1000


def test_every_shared_file_of_draws_is_read(shared):
    methods = {"meanfield", "fullrank", "laplace", "pathfinder"}
    paths = [path for path in shared.glob("fits/*/*") if path.name != "mode.csv"]
    assert len(paths) > 30
    for path in paths:
        draws = vb.read(path)
        assert draws.n_draws == 1000 if path.suffix == ".csv" else draws.n_draws in (1000, 4000)
        assert draws.index_base == (path.suffix == ".csv")
        assert not draws.source.unusable and not any(name.endswith("__") for name in draws)
        assert draws.source.method == path.stem or path.stem not in methods
        assert (draws.source.log_ratios is not None) == (path.stem in methods - {"pathfinder"})
        assert draws.source.approximate == (path.stem in methods or "advi" in path.stem)
        assert draws.source.resampled == (path.stem == "pathfinder")
        assert (draws.source.diverging is not None) == ("sample" in path.stem or "nuts" in path.stem)


def test_saved_warm_up_is_dropped(shared):
    folder = shared / "fits/eight_schools"
    with_warm_up, plain = (
        vb.read([folder / f"{stem}_{i}.csv" for i in (1, 2)]) for stem in ("sample_warmup", "sample")
    )
    np.testing.assert_array_equal(with_warm_up.matrix(), plain.matrix())
    np.testing.assert_array_equal(with_warm_up.source.diverging, plain.source.diverging)
    assert with_warm_up.chain_lengths == (1000, 1000)


@pytest.mark.parametrize(("thin", "warm", "kept"), [(1, 10, 20), (3, 4, 7), (5, 2, 4)])
@pytest.mark.parametrize("flag", ["true", "1"])
def test_thinned_warm_up_is_dropped(read_text, thin, warm, kept, flag):
    rows = [f"-1,0.9,{i}" for i in range(warm + kept)]
    draws = read_text(sampler_file(rows, num_samples=20, num_warmup=10, save_warmup=flag, thin=thin))
    np.testing.assert_array_equal(draws["x"], np.arange(warm, warm + kept))


def test_run_that_stopped_early_is_reported_or_refused(read_text):
    rows = [f"-1,0.9,{i}" for i in range(8)]
    assert "8 of the 20 rows" in read_text(sampler_file(rows, num_samples=20)).source.set_aside[0]
    with pytest.raises(vb.InputError, match="within its 10 warm-up rows"):
        read_text(sampler_file(rows, num_samples=20, num_warmup=10, save_warmup="true"))
    with pytest.raises(vb.InputError, match="no draws"):
        read_text(sampler_file([]))


@pytest.mark.parametrize(
    ("header", "settings", "valid"),
    [
        ("lp_approx__,lp__,x", {"method": "pathfinder", "psis_resample": "true"}, False),
        ("lp_approx__,lp__,x", {"method": "pathfinder"}, False),
        ("lp_approx__,lp__,x", {"method": "pathfinder", "psis_resample": "false"}, True),
        ("log_q__,log_p__,x", {"method": "laplace", "jacobian": "true"}, True),
        ("log_q__,log_p__,x", {"method": "laplace", "jacobian": "false"}, False),
    ],
)
def test_log_ratios_are_given_only_where_valid(read_text, header, settings, valid):
    ratios = read_text(sampler_file(["-1,-3,0.1", "-2,-7,0.2"], header, **settings)).source.log_ratios
    assert ratios.tolist() == [-2, -5] if valid else ratios is None


def test_points_are_refused(fixtures, read_text):
    with pytest.raises(vb.InputError, match="point estimate"):
        vb.read(fixtures / "mode.csv")
    with pytest.raises(vb.InputError, match="one draw copied 1,000 times"):
        read_text(sampler_file(["-7.1, -42.0, 1, 0.76"] * 1000, "lp_approx__,lp__,path__,x", method="pathfinder"))


def test_comments_may_stand_anywhere(advi, read_text):
    comments = [line for line in advi.splitlines() if line.startswith("#")]
    rows = [line for line in advi.splitlines() if not line.startswith("#")]
    moved = read_text("\n".join([*rows[:9], '# a "note, with commas', "", *rows[9:], *comments, ""]))
    np.testing.assert_array_equal(moved.matrix(), read_text(advi).matrix())
    assert moved.source.method == "meanfield"


@pytest.mark.parametrize("lost", [5, 60, 1000])
@pytest.mark.parametrize("options", [{}, {"variables": ["mu"]}])
def test_cut_off_file_is_refused_with_its_line(advi, read_text, every_file_is_large, lost, options):
    cut = advi[:-lost]
    with pytest.raises(vb.InputError, match=rf"draws.csv, line {len(cut.splitlines())}: .*cut off"):
        read_text(cut, **options)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.rstrip(),
        lambda text: text.replace(",", ";"),
        lambda text: text + ",,,\n",
        lambda text: text.replace("\n0,0,0,", "\n" + "-," * 20 + "-\n0,0,0,"),
    ],
)
def test_resaved_output_gives_the_same_draws(advi, read_text, change):
    np.testing.assert_array_equal(read_text(change(advi)).matrix(), read_text(advi).matrix())


def test_chains_must_be_of_one_fit_but_may_differ_in_length(fixtures, tmp_path):
    chain, short = fixtures / "sample_1.csv", tmp_path / "short.csv"
    with pytest.raises(vb.InputError, match=r"meanfield.csv, line 36: its columns differ"):
        vb.read([chain, fixtures / "meanfield.csv"])
    with pytest.raises(vb.InputError, match="given twice"):
        vb.read([chain, chain])
    short.write_text("".join(chain.read_text().splitlines(keepends=True)[:552]))
    assert vb.read([chain, short]).chain_lengths == (1000, 500)


def test_matrices_keep_their_layout_and_any_name_is_a_variable(read_text):
    header = "lp__,m.1.1,m.2.1,m.1.2,m.2.2,m.1.3,m.2.3,draw,log_weight"
    draws = read_text(sampler_file(["0,11,21,12,22,13,23,1,0.5", "0,0,0,0,0,0,0,2,0.7"], header))
    assert draws["m"][0].tolist() == [[11, 12, 13], [21, 22, 23]]
    assert list(draws) == ["m", "draw", "log_weight"] and draws.log_weights is None


def test_nan_only_fails_the_variable_that_holds_it(read_text):
    draws = read_text(sampler_file(["0,1,nan,inf", "0,2,1,1"], "lp__,x,y,z"))
    assert list(draws) == ["x"]
    with pytest.raises(vb.InputError, match=r"'y' cannot be used.*NaN.*draw 1"):
        draws["y"]


def test_small_files_are_read_whole(fixtures):
    assert len(vb.read(fixtures / "meanfield.csv", variables=["mu"])) == 4


def test_large_files_load_only_what_is_needed(fixtures, every_file_is_large):
    path = fixtures / "meanfield.csv"
    whole, part = vb.read(path), vb.read(path, variables=["tau", "theta"])
    assert list(part) == ["tau", "theta"]
    np.testing.assert_array_equal(part.matrix(), whole.matrix(part))
    np.testing.assert_array_equal(part.source.log_ratios, whole.source.log_ratios)
    with pytest.raises(vb.InputError, match="not loaded"):
        part["mu"]
    with pytest.raises(vb.InputError, match="Did you mean 'tau'"):
        vb.read(path, variables=["tua"])["tua"]


@pytest.mark.parametrize("base", [None, 0, 1])
@pytest.mark.parametrize("index", [(1,), (7,), (8,), (0,), (-1,), (slice(1, 3),), ()])
def test_lone_elements_are_never_misnumbered(fixtures, every_file_is_large, base, index):
    def value(**options):
        draws = vb.read(fixtures / "meanfield.csv", index_base=base, **options)
        text = "theta[1:3]" if index == (slice(1, 3),) else f"theta{list(index) or ''}"
        try:
            return vb.Decision("squared", of=f"sum({text}) - theta[2]").quantity(draws).tolist()
        except vb.InputError as error:
            return str(error)

    assert value(variables=["theta"], elements={"theta": [index, (2,)]}) == value()


def test_two_elements_do_not_load_the_vector(fixtures, every_file_is_large):
    draws = vb.read(fixtures / "meanfield.csv", variables=["theta"], elements={"theta": {(8,), (2,)}})
    assert list(draws) == ["theta[2]", "theta[8]"]


@pytest.mark.parametrize("chosen", [(1, 2), (1, 300), (150, 151, 299)])
def test_elements_of_a_wide_file(read_text, every_file_is_large, chosen):
    header = "lp__," + ",".join(f"x.{j}" for j in range(1, 301))
    rows = ["0, " + ", ".join(str(sign * j) for j in range(1, 301)) for sign in (1, -1)]
    draws = read_text(sampler_file(rows, header), variables=["x"], elements={"x": {(j,) for j in chosen}})
    assert {name: values.tolist() for name, values in draws.items()} == {f"x[{j}]": [j, -j] for j in chosen}


@pytest.mark.parametrize("cell", ["NaN", "inf", "", "#DIV/0!"])
@pytest.mark.parametrize("comments", [True, False])
def test_a_spoilt_density_does_not_make_the_summary_row_a_draw(fixtures, read_text, cell, comments):
    lines = (fixtures / "meanfield.csv").read_text().splitlines(keepends=True)
    text = "".join(line for line in lines if comments or line[0] != "#").replace("\n0,0,0,", f"\n0,{cell},0,", 1)
    np.testing.assert_array_equal(read_text(text)["mu"], vb.read(fixtures / "meanfield.csv")["mu"])


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_rows_keep_their_values_and_line_numbers_across_batches(read_text, every_file_is_large, monkeypatch, end):
    monkeypatch.setattr("vbdecide.interop.files.csv_table.BATCH_CHARACTERS", 20)
    monkeypatch.setattr("vbdecide.interop.files.csv_table._HEAD_LINES", 3)
    rows = ["lp__,a,b,c", *(f"-1,{i},{i}.5,{-i}" for i in range(20))]
    draws = read_text(end.join(rows), variables=["a", "c"])
    assert (draws["a"].tolist(), (-draws["c"]).tolist()) == (list(range(20)),) * 2
    # Together the two rows have the right number of values.
    rows[13:15] = "-1,2,3", "-1,2,3,4,5"
    with pytest.raises(vb.InputError, match="line 14: the row has 3 cell"):
        read_text(end.join(rows))
