"""What HDF5, MATLAB, NetCDF and Zarr files mean, beyond their raw arrays."""

import json
import struct
import subprocess
import sys
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat

import branchwork as bw
from branchwork.data import lazy
from branchwork.data.formats import hdf5
from branchwork.data.io.writing import write_results
from branchwork.data.legend import Legend

random = np.random.default_rng(0).random
A, U, X = random((40, 8)), random((40, 33)), np.linspace(0, 2000, 33)
EAST, NORTH = np.linspace(0, 2000, 8), np.linspace(5, 0, 8)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_links_within_the_file_are_followed():
    with h5py.File("d.h5", "w") as file:
        file.update({"train/a": A, "train/u": U, "train/x": X, "test/a": A, "val/a": A})
        file["test/x"], file["test/u"] = file["train/x"], h5py.SoftLink("/train/u")
        file["val/x"], file["val/u"] = h5py.SoftLink("/test/x"), file["train/u"]
        file["train/loop"], file["train/ring"] = file["train"], h5py.SoftLink("ring")
    for split in "train", "test", "val":
        assert_array_equal(bw.read("d.h5", split=split).points[:, 0], X)


def test_a_soft_link_does_not_lead_through_another_file():
    with h5py.File("other.h5", "w") as file:
        file["u"] = U
    with h5py.File("d.h5", "w") as file:
        file.update(a=A, door=h5py.ExternalLink("other.h5", "/"), u=h5py.SoftLink("/door/u"))
    with pytest.raises(bw.BranchworkError, match="not followed"):
        bw.read("d.h5", "a", "u")


@pytest.mark.parametrize("chunks", [(1, 33), (8, 11)])
def test_samples_that_were_never_written_are_left_out(chunks):
    with h5py.File("d.h5", "w") as file:
        file.update(a=A, run=np.arange(40) // 2)
        file.create_dataset("u", U.shape, "f8", chunks=chunks)[:30] = U[:30]
        file.create_dataset("blank", U.shape, "f8")
    data = bw.read("d.h5", "a", "u", groups="run")
    assert_array_equal(np.c_[data.inputs, data.outputs], np.c_[A, U][:30])
    assert_array_equal(data.groups, np.arange(30) // 2)
    assert "10 of the samples, never written" in data.description["left out"]
    with pytest.raises(bw.BranchworkError, match="No sample was written"):
        bw.read("d.h5", "a", "blank")


def test_chunks_that_span_the_samples_are_unpacked_once(monkeypatch):
    with h5py.File("d.h5", "w") as file:
        file["a"] = A
        file.create_dataset("u", data=U, chunks=(20, 4), compression="gzip")
    monkeypatch.setattr(lazy, "IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(lazy, "BATCH_VALUES", 200)
    read, touched = hdf5._read, np.zeros(U.shape)

    def counted(path, key, keys):
        touched[keys] += key == "u"
        assert key != "u" or len(U[keys]) == 20
        return read(path, key, keys)

    monkeypatch.setattr(hdf5, "_read", counted)
    data = bw.read("d.h5")
    for _ in range(2):
        assert_array_equal(np.vstack([batch.outputs for batch in data.batches(3)]), U)
    assert (touched == 1).all()


def test_filters_are_loaded_or_named():
    import hdf5plugin

    with h5py.File("d.h5", "w") as file:
        file["a"] = A
        file.create_dataset("u", data=U, **hdf5plugin.Zstd())
        file.create_dataset("odd", U.shape, "f8", compression=300, allow_unknown_filter=True)
    code = "import branchwork as bw; print(bw.read('d.h5', 'a', 'u').outputs[3, 4])"
    assert float(subprocess.check_output([sys.executable, "-c", code])) == U[3, 4]
    with pytest.raises(bw.BranchworkError, match=r"filter 300.*branchwork\[hdf5\]"):
        bw.read("d.h5", "a", "odd")


def test_a_writers_lock_is_named():
    fcntl = pytest.importorskip("fcntl")
    with h5py.File("d.h5", "w") as file:
        file.update(a=A, u=U)
    with Path("d.h5").open("rb") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        with pytest.raises(bw.BranchworkError, match="Another program is writing"):
            bw.read("d.h5")


@pytest.mark.parametrize("compressed", [False, True])
def test_matlab_complex_matrices_are_read_and_the_rest_is_listed(compressed):
    savemat("d.mat", {"a": A, "u": U * (1 + 2j), "setup": {"k": 1}}, do_compression=compressed)
    # A MATLAB string: an object with a name and a class, and with no shape.
    names = b"".join(struct.pack("<II8s", 1, len(x), x) for x in (b"title", b"MCOS", b"string"))
    record = struct.pack("<IIII", 6, 8, 17, 0) + names
    with Path("d.mat").open("ab") as stream:
        stream.write(struct.pack("<II", 14, len(record)) + record)
    data = bw.read("d.mat")
    assert_array_equal(data.outputs, U * (1 + 2j))
    assert "setup (a MATLAB struct" in data.description["left out"]
    assert "title (a MATLAB object" in data.description["left out"]


def test_complex_matrices_of_matlab_7_3():
    with h5py.File("d.mat", "w", userblock_size=512) as file:
        file.update(a=A.T, u=np.rec.fromarrays([U.T, 2 * U.T], names="real,imag"))
    assert_array_equal(bw.read("d.mat").outputs, U * (1 + 2j))


def weather(count=30, seed=0):
    """A linear operator on a square grid whose y comes first, and runs downwards."""
    weights = np.random.default_rng(seed).uniform(1, 2, (2, count, 1, 1))
    a = weights[0] * EAST / 1000 + weights[1] * NORTH[:, None]
    axes = "run", "y", "x"
    return xr.Dataset(
        {"a": (axes, a, {"units": "m/s"}), "u": (axes, 280 + a, {"units": "K"})},
        {
            "run": np.arange(count) + 100,
            "x": ("x", EAST, {"units": "m"}),
            "y": ("y", NORTH, {"units": "m"}),
        },
    )


@pytest.mark.parametrize("on_disk", [False, True])
@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("d.nc", "NETCDF4"),
        ("d.h5", "NETCDF4"),
        ("d.csv", "NETCDF3_CLASSIC"),
        ("d", "NETCDF3_64BIT"),
        ("d.zarr", 2),
        ("d.zarr", 3),
    ],
)
def test_packing_fill_values_order_and_units(monkeypatch, name, form, on_disk):
    monkeypatch.setattr(lazy, "IN_MEMORY_BYTES", 0 if on_disk else 2**28)
    truth = weather()
    truth.u[:, 2, 3] = np.nan
    saved = truth.assign(a=truth.a.transpose("x", "run", "y"))
    packing = {"u": {"dtype": "i2", "scale_factor": 1e-3, "add_offset": 285.0, "_FillValue": -9}}
    if name == "d.zarr":
        saved.to_zarr(name, zarr_format=form, encoding=packing, consolidated=False)
    else:
        saved.to_netcdf(name, format=form, encoding=packing, engine="netcdf4")
    data = bw.read(name)
    assert data.on_disk == on_disk
    assert_allclose(data[[9, 1]].loaded().outputs, truth.u[[9, 1]], atol=1e-3)
    assert_array_equal(data.inputs, truth.a)
    assert_array_equal(data.points[[1, 8]], [[5, EAST[1]], [NORTH[1], 0]])
    assert_array_equal(data.sensors, data.points)
    assert (data.units["a"], data.units["u"], data.units["points[1]"]) == ("m/s", "K", "m")


def test_packed_arrays_in_plain_hdf5():
    with h5py.File("d.h5", "w") as file:
        file.update(a=A, u=np.round(1000 * U).astype("i2"))
        file["u"].attrs.update(scale_factor=1e-3, add_offset=5.0, units=np.bytes_("K"))
    data = bw.read("d.h5")
    assert_allclose(data.outputs, U + 5, atol=1e-3)
    assert data.units == {"u": "K"}


@pytest.mark.parametrize("form", ["NETCDF4", "NETCDF3_CLASSIC", "NETCDF3_64BIT_DATA"])
def test_netcdf_with_a_bare_dimension_and_runs_that_never_ended(form):
    with netCDF4.Dataset("d.nc", "w", format=form) as file:
        file.createDimension("run", 40), file.createDimension("x", 33)
        file.createVariable("a", "f8", ("run",))[:] = A[:, 0]
        file.createVariable("u", "f8", ("run", "x"))[:30] = U[:30]
    data = bw.read("d.nc")
    assert_array_equal(data.outputs, U[:30])
    assert data.output.defaulted == (0,)
    assert "10 of the samples" in data.description["left out"]
    Path("cut.nc").write_bytes(Path("d.nc").read_bytes()[:-4000])
    with pytest.raises(bw.BranchworkError, match=r"cut\.nc"):
        bw.read("cut.nc")


def test_an_xarray_dataset_with_dates_on_scattered_stations():
    places, times = random((7, 2)), np.array(["2026-01-01", "2026-01-03"], "M8[ns]")
    given = xr.Dataset(
        {
            "soil": ("case", ["clay", "sand"] * 20),
            "u": (("time", "station", "case"), U[:, :14].T.reshape(2, 7, 40)),
        },
        {
            "time": times,
            "station": np.arange(7),
            "lon": ("station", places[:, 0]),
            "lat": ("station", places[:, 1]),
        },
    )
    data = bw.read(given, "soil", "u")
    assert_array_equal(data.output.flat, U[:, :14])
    assert_array_equal(data.points[8], [2, *places[1]])
    assert data.units["points[0]"].startswith("days since 2026-01-01")
    assert data.legend.axis_names(3) == ["time", "lon", "lat"]


def test_predictions_are_written_with_names_and_units(cli):
    bw.fit(bw.read(weather()), branch="linear").save("m.bw")
    truth = weather(3, 1)
    new = truth.assign(a=(100 * truth.a).assign_attrs(units="cm/s")).transpose("x", "y", "run")
    new.assign_coords(x=("x", EAST / 1000, {"units": "km"})).to_netcdf("new.nc")
    cli("predict", "m.bw", "new.nc", "-o", "u.nc", "--coverage", 0.5)
    with xr.open_dataset("u.nc") as found:
        xr.testing.assert_allclose(found.u, truth.u, atol=1e-5)
        assert [found[name].units for name in ("u", "low", "x")] == ["K", "K", "m"]
    assert cli("evaluate", "m.bw", "new.nc", "--json")["relative_l2"] < 1e-7


@pytest.mark.parametrize("name", ["u.nc", "u.zarr"])
def test_complex_results_at_times_and_scattered_points_read_back(name):
    points = np.array([(t, *x) for t in (0, 5, 6) for x in A[:11, :2]])
    axes = {"points[0]": "t", "points[1]": "x", "points[2]": "y"}
    legend = Legend({"u": "Pa", "points[0]": "s"}, axes)
    write_results(
        name, [{"u": U * 1j, "k": U[:, 0]}], 40, points, [f"case {k}" for k in range(40)], legend
    )
    data = bw.read(name, "k", "u")
    assert_array_equal(data.outputs, 1j * U.reshape(40, 3, 11))
    assert_array_equal(data.points, points)
    assert (data.units, data.legend.coordinates) == (legend.units, axes)


def test_a_model_takes_and_gives_xarray():
    model, truth = bw.fit(bw.read(weather()), branch="linear"), weather(3, 1)
    found = model.to_xarray(model.predict(truth.transpose("x", "run", "y")))
    assert (found.u.dims, found.u.units) == (("sample", "y", "x"), "K")
    assert_allclose(found.u, truth.u, atol=1e-5)
    assert_allclose(model.predict(truth.a.isel(run=1).T), truth.u[1], atol=1e-5)


def test_a_zarr_store_runs_no_code():
    weather().to_zarr("d.zarr", zarr_format=2, consolidated=False)
    header = Path("d.zarr/x/.zarray")
    header.write_text(json.dumps(json.loads(header.read_text()) | {"filters": [{"id": "pickle"}]}))
    with pytest.raises(bw.BranchworkError, match="could run code"):
        bw.read("d.zarr")


@pytest.mark.parametrize("name", ["d.nc", "d.zarr"])
def test_labelled_files_that_claim_too_much(name):
    if name == "d.zarr":
        weather().drop_vars("run").to_zarr(name, zarr_format=2, consolidated=False)
        for header in Path(name).glob("[au]/.zarray"):
            header.write_text(
                json.dumps(json.loads(header.read_text()) | {"shape": [10**12, 8, 8]})
            )
    else:
        with netCDF4.Dataset(name, "w") as file:
            file.createDimension("run", 10**6), file.createDimension("x", 10**9)
            for key in "au":
                file.createVariable(key, "f4", ("run", "x"), chunksizes=(1, 100))
    with pytest.raises(bw.BranchworkError, match="the limit is"):
        bw.read(name)


def test_a_missing_reader_is_named(monkeypatch):
    weather().to_netcdf("d.nc")
    monkeypatch.setitem(sys.modules, "xarray", None)
    with pytest.raises(bw.BranchworkError, match=r"branchwork\[netcdf\]"):
        bw.read("d.nc")
