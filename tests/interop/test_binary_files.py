import io
import json
import os
import zipfile

import numpy as np
import pytest
import xarray as xr

import vbdecide as vb
from vbdecide.core.align import align
from vbdecide.core.draws import Source
from vbdecide.interop import as_draws, to_arviz

VALUES = np.random.default_rng(0).normal(size=(2, 100, 2, 3))


def dataset(**coords):
    return xr.Dataset({"m": (("chain", "draw", "row", "column"), VALUES)}, coords=coords)


def test_netcdf_agrees_with_xarray(fixtures):
    draws = vb.read(fixtures / "pymc6_advi.nc")
    with xr.open_dataset(fixtures / "pymc6_advi.nc", group="posterior") as posterior:
        np.testing.assert_array_equal(draws["theta"], posterior.theta[0])
    assert draws.coords["theta"] == (tuple("ABCDEFGH"),)
    assert (draws.index_base, draws.source.method) == (0, "variational")


def test_netcdf_loads_only_what_is_needed(fixtures, every_file_is_large):
    assert list(vb.read(fixtures / "pymc6_advi.nc", variables=["tau"])) == ["tau"]


def test_cut_off_netcdf_is_refused(fixtures, read_text):
    with pytest.raises(vb.InputError, match="Cannot read"):
        read_text((fixtures / "pymc6_advi.nc").read_bytes()[:50_000])


@pytest.mark.parametrize(
    "convert",
    [
        lambda data: data,
        lambda data: data.m,
        lambda data: data.transpose("row", "draw", "column", "chain"),
        lambda data: data.stack(sample=("chain", "draw")),
        lambda data: xr.DataTree.from_dict({"posterior": data, "prior": data + 1}),
        lambda data: xr.DataTree.from_dict({"posterior": data})["posterior"],
        lambda data: to_arviz(data),
    ],
)
def test_labelled_objects_keep_chains_layout_and_labels(convert):
    draws = as_draws(convert(dataset(row=["b", "a"])))
    np.testing.assert_array_equal(draws["m"], VALUES.reshape(200, 2, 3))
    assert (draws.chain_lengths, draws.coords["m"]) == ((100, 100), (("b", "a"), None))


@pytest.mark.parametrize("labels", [["x", "y", "z"], [0, 1, 2], [2021, 2022, 2023], np.arange(3).astype("M8[D]")])
def test_shuffled_dimensions_line_up_by_label(labels):
    data = dataset(column=labels)
    aligned, _ = align(as_draws(data.isel(column=[2, 0, 1])), as_draws(data))
    np.testing.assert_array_equal(aligned["m"], VALUES.reshape(200, 2, 3))


def test_prior_draws_are_not_taken_for_a_posterior():
    with pytest.raises(vb.InputError, match="no posterior group"):
        as_draws(xr.DataTree.from_dict({"prior": dataset()}))


def test_arviz_round_trip_loses_nothing(tmp_path):
    flags = np.arange(200) % 7 == 0
    draws = vb.Draws({"m": VALUES.reshape(200, 2, 3)}, chains=[120, 80], source=Source(diverging=flags))
    to_arviz(draws).to_netcdf(tmp_path / "fit.nc")
    back = vb.read(tmp_path / "fit.nc")
    assert back.chain_lengths == (120, 80)
    np.testing.assert_array_equal(back["m"], draws["m"])
    np.testing.assert_array_equal(back.source.diverging, flags)


def test_npz_with_and_without_a_chain_axis(tmp_path):
    flat = VALUES.reshape(200, 2, 3)
    np.savez(tmp_path / "flat.npz", m=flat, x=flat[:, 0, 0], log_weights=flat[:, 1, 1])
    np.savez_compressed(tmp_path / "chains.npz", m=VALUES, x=VALUES[..., 0, 0])
    np.save(tmp_path / "bare.npy", flat)
    one, two = vb.read(tmp_path / "flat.npz"), vb.read(tmp_path / "chains.npz")
    np.testing.assert_array_equal(one.matrix(), two.matrix())
    np.testing.assert_array_equal(one.log_weights, flat[:, 1, 1])
    np.testing.assert_array_equal(vb.read(tmp_path / "bare.npy")["theta"], flat)
    assert (one.chains, two.chains, one.index_base) == (1, 2, 0)


def test_pickles_never_run(tmp_path):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    objects = np.array([Maker(), Maker()])
    np.savez(tmp_path / "fit.npz", x=[1.0, 2.0], pickled=objects)
    np.save(tmp_path / "fit.npy", objects)
    with pytest.raises(vb.InputError, match="pickled"):
        vb.read(tmp_path / "fit.npz")["pickled"]
    with pytest.raises(vb.InputError, match="pickled"):
        vb.read(tmp_path / "fit.npy")
    assert not (tmp_path / "ran").exists()


def test_npz_whose_header_promises_too_much_is_refused(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**12,)})
    with zipfile.ZipFile(tmp_path / "fit.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
    with pytest.raises(vb.InputError, match="damaged"):
        vb.read(tmp_path / "fit.npz")


def test_size_limit_holds_for_every_format(fixtures, tmp_path, monkeypatch):
    np.savez(tmp_path / "fit.npz", m=VALUES)
    vb.read(fixtures / "meanfield.csv").to_frame().to_csv(tmp_path / "table.csv")
    monkeypatch.setattr("vbdecide.interop.files.raw.MOST_VALUES", 500)
    for path in tmp_path / "fit.npz", tmp_path / "table.csv", fixtures / "meanfield.csv", fixtures / "pymc6_advi.nc":
        with pytest.raises(vb.InputError, match="over 500 values"):
            vb.read(path)


def test_posteriordb_json(tmp_path):
    chains = [{"b[1]": [1, 2, 3], "b[2]": [4, 5, 6]}, {"b[2]": [9, 10], "b[1]": [7, 8]}]
    with zipfile.ZipFile(tmp_path / "draws.json.zip", "w") as archive:
        archive.writestr("draws.json", json.dumps(chains, indent=2))
    draws = vb.read(tmp_path / "draws.json.zip")
    assert draws["b"].tolist() == [[1, 4], [2, 5], [3, 6], [7, 9], [8, 10]]
    assert (draws.chain_lengths, draws.index_base) == ((3, 2), 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"a": [1, 2]}, {"b": [1, 2]}]', "chain 2: its columns differ"),
        ('[{"a": [1, 2', "not valid JSON"),
        ('{"J": 8, "y": [1, 2]}', "single values"),
        ("[" * 100_000, "nested too deeply"),
        ("[[1, 2], [3, 4]]", "not a list of chains"),
    ],
    ids=range(5),
)
def test_bad_json(read_text, text, message):
    with pytest.raises(vb.InputError, match=message):
        read_text(text)


@pytest.mark.parametrize("kind", ["parquet", "feather"])
def test_columnar_files(tmp_path, kind):
    original, path = as_draws(dataset(row=["b", "a"])), tmp_path / "draws"
    getattr(original.to_frame().assign(v=list(original["m"][:, 0])), f"to_{kind}")(path)
    draws = vb.read(path)
    np.testing.assert_array_equal(draws["m"], original["m"])
    np.testing.assert_array_equal(draws["v"], original["m"][:, 0])
    assert (draws.chain_lengths, draws.coords) == (original.chain_lengths, original.coords)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(vb.InputError, match="Cannot read"):
        vb.read(path)


@pytest.mark.parametrize("kind", ["zarr", "json"])
def test_arviz_stores(tmp_path, kind):
    flags = xr.Dataset({"diverging": (("chain", "draw"), VALUES[..., 0, 0] > 1)})
    groups, path = {"posterior": dataset(column=[2021, 2022, 2023]), "sample_stats": flags}, tmp_path / "fit"
    if kind == "zarr":
        xr.DataTree.from_dict(groups).to_zarr(path, consolidated=False)
    elif (arviz := pytest.importorskip("arviz")).__version__.startswith("0."):
        arviz.InferenceData(**groups).to_json(str(path))
    else:
        pytest.skip("ArviZ 1 writes no JSON")
    draws = vb.read(path)
    np.testing.assert_array_equal(draws["m"], VALUES.reshape(200, 2, 3))
    assert (draws.chain_lengths, draws.coords["m"]) == ((100, 100), (None, (2021, 2022, 2023)))
    assert draws.source.diverging.sum() == flags.diverging.sum()
