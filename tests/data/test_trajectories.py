"""Trajectories: their forms, their pairs of frames, and the files that hold them."""

import h5py
import meshio
import numpy as np
import pytest
import xarray as xr

import branchwork as bw
from branchwork.data import lazy

RANDOM = np.random.default_rng(0)
U, V = RANDOM.normal(size=(2, 3, 7, 6, 5))
T, X, Y = np.arange(7) / 4, np.arange(6) / 3, np.arange(5) / 5
NODES, CELLS = np.array([[0, 0], [1, 0], [0, 1], [1, 1.0]]), np.array([[0, 1, 2], [1, 3, 2]])


def check(data, states, interval=0.25, axes=(X, Y)):
    assert list(data.fields) == list(states)
    for name, values in states.items():
        np.testing.assert_array_equal(np.asarray(data.fields[name]), values)
    assert data.interval == pytest.approx(interval)
    for found, axis in zip(data.frame().output.axes, axes, strict=True):
        np.testing.assert_allclose(found, axis)


def test_a_pair_has_the_past_frames_and_the_inputs_at_both_ends():
    inputs = {"nu": [1, 2, 3], "inflow": U[..., 0, 0], "bed": V[:, 0], "wind": V}
    pairs = bw.Trajectories({"h": U}, T, inputs=inputs).pairs(past=2)
    row = {name: x[6] for name, x in pairs.inputs.items()}  # the second step of the second run
    expected = {"h(t)": U[1, 2], "h(t-1)": U[1, 1], "wind(t)": V[1, 2], "wind(t+1)": V[1, 3]}
    expected |= {"inflow(t)": U[1, 2, 0, 0], "inflow(t+1)": U[1, 3, 0, 0], "nu": 2, "bed": V[1, 0]}
    np.testing.assert_equal(row, expected)
    np.testing.assert_array_equal(pairs.outputs["h"][6], U[1, 3])
    assert pairs.groups.tolist() == [0] * 5 + [1] * 5 + [2] * 5
    assert pairs.chains(np.array([6, 3, 4, 5, 8]), 2).tolist() == [[3, 4], [5, 6]]


def test_one_long_run_is_cut_with_gaps():
    run = np.arange(200.0)[None, :, None] + np.zeros(8)
    frames = bw.Trajectories(run).stretches(10**6, 0).fields["u"][..., 0]
    assert len(frames) == 5
    assert (np.diff(frames) == 1).all()
    assert (frames[1:, 0] - frames[:-1, -1] > 2).all()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bw.Trajectories(U[0, :, 0]), "runs, frames"),
        (lambda: bw.Trajectories(U, [0, 1, 2, 3, 5, 6, 7]), "frames 3 and 4 of run 0 are 2 apart"),
        (lambda: bw.Trajectories(U, [0, 0.1, 0.2, 0.4, 0.5, 0.6, 0.7]), "uneven"),
        (lambda: bw.Trajectories(U, T) + bw.Trajectories(U, 2 * T), "other steps"),
        (lambda: bw.Trajectories(U, T[::-1]), "do not increase"),
        (lambda: bw.Trajectories([U[0], U[1, :, :5]]), "differ in shape"),
        (lambda: bw.Trajectories(U[:, :6, :, 0], inputs={"f": U[:, 0, :, 0]}), "over the frames"),
        (lambda: bw.Trajectories(U, inputs={"f": np.ones(4)}), r"Give one of \(3,\)"),
        (lambda: bw.fit(bw.Trajectories(U[:1])), "Too few frames"),
    ],
)
def test_bad_runs_are_refused_with_the_cause(make, message):
    with pytest.raises(bw.BranchworkError, match=message):
        make()


@pytest.mark.parametrize("suffix", [".h5", ".npz"])
def test_saved_runs_come_back(tmp_path, suffix):
    states, inputs = {"u1": U, "u2": V, "u3": -U}, {"soil": ["clay", "sand", "clay"], "wind": V}
    data = bw.Trajectories(states, T, (X, Y), inputs=inputs, periodic=True, units={"t": "h"})
    data.save(path := tmp_path / f"runs{suffix}")
    check(back := bw.read(path), states)
    np.testing.assert_equal(back.inputs, data.inputs)
    assert (back.driven, back.units, back.structure) == (("wind",), {"t": "h"}, data.structure)


def test_pdebench_layouts(tmp_path):
    with h5py.File(flat := tmp_path / "flat.h5", "w") as file:
        file.update({"tensor": U[..., 0], "x-coordinate": X, "t-coordinate": np.arange(8) / 4})
    check(bw.read(flat, states="tensor"), {"tensor": U[..., 0]}, axes=[X])
    with h5py.File(grouped := tmp_path / "grouped.h5", "w") as file:
        for k in range(3):
            file[f"{k:04}/data"] = np.stack([U[k], V[k]], axis=-1)
            file.update(
                {f"{k:04}/grid/{name}": x for name, x in zip("txy", (T, X, Y), strict=True)}
            )
    check(data := bw.read(grouped, states="data"), {"data": np.stack([U, V], axis=-1)})
    assert data.space == (6, 5)


def test_a_folder_of_the_wells_files_stays_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(lazy, "IN_MEMORY_BYTES", 100)
    flow = np.stack([U, V], axis=-1)
    for name, runs in ("a", slice(2)), ("b", slice(2, 3)):
        with h5py.File(tmp_path / f"{name}.hdf5", "w") as file:
            file.update({"t0_fields/density": U[runs], "t1_fields/velocity": flow[runs]})
            file.update({"dimensions/time": T, "dimensions/x": X, "dimensions/y": Y})
            file["scalars/Reynolds"] = 100.0 * runs.stop
    data = bw.read(tmp_path, states="density,velocity")
    assert isinstance(data.fields["density"], lazy.LazyArray)
    check(data, {"density": U, "velocity": flow})
    assert np.asarray(data.inputs["Reynolds"]).tolist() == [200, 200, 300]
    check(
        bw.read(tmp_path, states="density", stride=2),
        {"density": U[..., ::2, ::2]},
        axes=(X[::2], Y[::2]),
    )


def test_time_is_found_by_its_name_or_its_length(tmp_path):
    coordinates = {"time": ("time", T, {"units": "days since 2000-01-01"}), "lon": X, "lat": Y}
    arrays = {"salt": (("time", "lon", "member", "lat"), U.transpose(1, 2, 0, 3), {"units": "g/l"})}
    xr.Dataset(arrays | {"tide": ("time", T**2)}, coordinates).to_netcdf(tmp_path / "sea.nc")
    check(data := bw.read(tmp_path / "sea.nc", states="salt", inputs="tide"), {"salt": U})
    assert (data.units, data.driven) == ({"salt": "g/l", "t": "days"}, ("tide",))
    np.savez(tmp_path / "last.npz", u=np.moveaxis(U, 1, -1), t=T[None], x=X, y=Y)
    check(bw.read(tmp_path / "last.npz", states="u"), {"u": U})
    np.savez(tmp_path / "one.npz", u=U[0], t=T, x=X, y=Y)
    check(bw.read(tmp_path / "one.npz", states="u"), {"u": U[:1]})
    np.save(tmp_path / "plain.npy", U)
    np.testing.assert_array_equal(bw.read(tmp_path / "plain.npy", states="u").fields["u"], U)


@pytest.mark.parametrize("kind", ["pvd", "xdmf"])
def test_a_folder_of_series_on_a_mesh_with_a_table(tmp_path, monkeypatch, kind):
    monkeypatch.chdir(tmp_path)
    heads = U[:2, :, 0, :4]
    for name, run in zip("ab", heads, strict=True):
        if kind == "xdmf":
            with meshio.xdmf.TimeSeriesWriter(f"{name}.xdmf") as writer:
                writer.write_points_cells(NODES, [("triangle", CELLS)])
                for t, head in zip(T, run, strict=True):
                    writer.write_data(t, point_data={"head": head, "bed": NODES[:, 0]})
            continue
        for k, head in enumerate(run):
            fields = {"head": head, "bed": NODES[:, 0]}
            meshio.write(
                f"{name}{k}.vtu", meshio.Mesh(np.c_[NODES, [0] * 4], [("triangle", CELLS)], fields)
            )
        rows = "".join(f'<DataSet timestep="{t}" file="{name}{k}.vtu"/>' for k, t in enumerate(T))
        (tmp_path / f"{name}.pvd").write_text(f"<VTKFile><Collection>{rows}</Collection></VTKFile>")
    (tmp_path / "runs.csv").write_text(f"file,rain\nb.{kind},2\na.{kind},1\n")
    bw.read(tmp_path, states="head", inputs="rain,bed").save(saved := tmp_path / "all.npz")
    data = bw.read(saved)
    np.testing.assert_array_equal(data.fields["head"], heads)
    np.testing.assert_equal(data.inputs, {"rain": [1, 2], "bed": [NODES[:, 0]] * 2})
    assert (data.interval, len(data.mesh.centres)) == (0.25, 2)


def test_cells_beside_coordinates_make_a_mesh(tmp_path):
    np.savez(tmp_path / "runs.npz", head=U[:, :, 0, :4], nodes=NODES, triangles=CELLS)
    np.testing.assert_array_equal(bw.read(tmp_path / "runs.npz", states="head").mesh.points, NODES)


def test_times_may_be_rounded():
    data = bw.Trajectories(np.ones((1, 41, 4)), (np.arange(41) / 30).round(2))
    assert data.interval == pytest.approx(1 / 30, rel=1e-3)


@pytest.mark.parametrize(("moved", "kept"), [(0, slice(1, None)), (-1, slice(-1))])
def test_a_first_or_last_frame_out_of_step_is_left_out(moved, kept):
    times = T + 0.2 * (np.arange(7) == moved % 7)
    with pytest.warns(UserWarning, match="Left out the"):
        data = bw.Trajectories({"u": U}, times, (X, Y), inputs={"wind": V})
    check(data, {"u": U[:, kept]})
    np.testing.assert_array_equal(data.inputs["wind"], V[:, kept])


@pytest.mark.parametrize("source", ["list", "sum", "groups", "folder"])
def test_runs_may_differ_in_length(tmp_path, monkeypatch, source):
    monkeypatch.setattr(lazy, "IN_MEMORY_BYTES", 100)
    runs = [{"u": U[k, :n], "t": T[:n], "f": T[:n] + k} for k, n in enumerate((5, 7, 6))]
    if source == "list":
        u, t, f = ([run[name] for run in runs] for name in "utf")
        data = bw.Trajectories({"u": u}, t, (X, Y), inputs={"f": f})
    elif source == "sum":
        first, *others = (
            bw.Trajectories({"u": [x["u"]]}, x["t"], (X, Y), inputs={"f": [x["f"]]}) for x in runs
        )
        data = sum(others, first)
    else:
        for k, run in enumerate(runs):
            with h5py.File(tmp_path / f"{k * (source == 'folder')}.h5", "a") as file:
                group = file.create_group(f"run{k}") if source == "groups" else file
                group.update(run | {"x": X, "y": Y})
        data = bw.read(tmp_path / ("0.h5" * (source == "groups")), states="u", inputs="f")
    assert data.lengths.tolist() == [5, 7, 6]
    check(data, {"u": np.where((np.arange(7) < [[5], [7], [6]])[..., None, None], U, np.nan)})
    np.testing.assert_array_equal(np.asarray(data.inputs["f"])[2, :6], T[:6] + 2)
    assert np.isfinite(data.stretches(10**6, 0).fields["u"]).all()


def test_numbered_files_are_frames_and_runs_may_number_their_nodes_as_they_like(tmp_path):
    heads = U[:2, :, 0, :4]
    for name, run, order in zip("ab", heads, ([0, 1, 2, 3], [2, 0, 3, 1]), strict=True):
        (tmp_path / name).mkdir()
        for k, head in enumerate(run):
            cells = {"triangle": np.argsort(order)[CELLS]}
            mesh = meshio.Mesh(np.c_[NODES, [0] * 4][order], cells, {"head": head[order]})
            mesh.write(tmp_path / name / f"out_{5 * k}.vtu")
    (tmp_path / "runs.csv").write_text("case,rain\nb,2\na,1\n")
    data = bw.read(tmp_path, states="head")
    np.testing.assert_equal((data.fields, data.inputs), ({"head": heads}, {"rain": [1, 2]}))
    (tmp_path / "a" / "out_15.vtu").unlink()
    with pytest.raises(bw.BranchworkError, match="uneven"):
        bw.read(tmp_path, states="head")


def test_new_runs_are_converted_to_the_model_s_units_and_must_lie_on_its_grid():
    decay = U[:, :1, :, 0] * 0.9 ** np.arange(30)[:, None]
    t, units = np.arange(30) / 4, {"u": "g/l", "t": "h"}
    model = bw.fit(bw.Trajectories(decay, t, X, units=units), branch="linear")
    new = bw.Trajectories(700 * decay, 60 * t, X + 5, units={"u": "mg/l", "t": "min"})
    assert bw.evaluate(model, new).relative_l2 < 1e-3
    with pytest.raises(bw.BranchworkError, match="other points"):
        bw.evaluate(model, bw.Trajectories(0.7 * decay, t, X[::-1]))
