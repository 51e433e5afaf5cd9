"""Data sets on meshes, from arrays, from mesh files and from folders of runs."""

import h5py
import meshio
import numpy as np
import pytest
from meshing import box, head, triangles, write_runs

import branchwork as bw
from branchwork.data import limits
from branchwork.data.formats import meshes


def same(first, second):
    return len(first) == len(second) and all(map(np.allclose, first, second))


def sample_data(counts):
    mesh = [bw.Mesh(*triangles(n, 4)) for n in counts]
    inputs = {"k": [x.centres[:, 0] for x in mesh], "n": counts, "kind": [f"s{n}" for n in counts]}
    return bw.Dataset(inputs, {"v": [x.points for x in mesh]}, mesh=mesh)


@pytest.mark.parametrize("suffix", [".h5", ".npz"])
@pytest.mark.parametrize("counts", [[3, 6, 4, 5], [3, 3, 3, 3]])
def test_data_on_meshes_is_sliced_joined_and_saved(tmp_path, suffix, counts):
    data = sample_data(counts)
    (data[[3]] + sample_data(counts[:1]) + data[2:3]).save(tmp_path / f"d{suffix}")
    found, wanted = bw.read(tmp_path / f"d{suffix}"), sample_data([counts[k] for k in (3, 0, 2)])
    assert isinstance(found.mesh, list) == (len(set(counts)) > 1)
    assert same(found.outputs, wanted.outputs["v"])
    assert same(found.inputs["k"], [mesh.centres[:, 0] for mesh in found.meshes])
    assert list(found.inputs["kind"]) == list(wanted.inputs["kind"])


def test_data_without_meshes_is_joined_in_the_first_one_s_units():
    x, u = np.linspace(0, 1, 5), np.arange(10.0).reshape(2, 5)
    first = bw.Dataset({"f": u}, {"u": u}, x, x, units={"u": "m"})
    both = first + bw.Dataset({"f": u}, {"u": u[:, :3]}, x[:3], x, units={"u": "km"})
    assert np.allclose(both.outputs["u"][2:, :3], 1000 * u[:, :3])
    assert both.points.shape == (4, 5, 1)
    with pytest.raises(bw.BranchworkError, match="different sensors"):
        first + bw.Dataset({"f": u}, {"u": u}, x, 2 * x)


def test_values_that_fit_no_mesh_name_their_sample():
    mesh = [bw.Mesh(*triangles(n, 4)) for n in (3, 4, 5)]
    with pytest.raises(bw.BranchworkError, match=r"Sample 1 .* 24 values, .* 25 nodes"):
        bw.Dataset({}, [np.ones(k) for k in (20, 24, 30)], mesh=mesh)


@pytest.mark.parametrize("suffix", [".vtu", ".vtk", ".xdmf", ".msh", ".tec"])
def test_a_folder_of_runs_is_read_in_silence(tmp_path, capfd, suffix):
    options = {"file_format": "gmsh22"} if suffix == ".msh" else {}
    rates = write_runs(tmp_path, 3, suffix, first=8, **options)
    capfd.readouterr()
    data = bw.read(tmp_path)
    assert capfd.readouterr() == ("", "")
    assert np.array_equal(data.inputs, rates)
    assert data.units == {"rate": "m/s"}
    assert same(data.outputs, [head(x.points, r) for x, r in zip(data.mesh, rates, strict=True)])


@pytest.mark.parametrize(
    "table",
    [
        "rate;Name\n2,5;RUN_1\n\n1,5;run_0\n",
        "run,rate\n001,2.5\n0,1.5\n",
        "Study 4\nid,path,rate,note\n0,C:\\runs\\run_1.vtu,2.5,ok\n1,runs/run_0.vtu,1.5,\n",
        "file\trate\nrun_1.vtu\t2.5\nrun_7.vtu\t3\nrun_0.vtu\t1.5\n",
    ],
)
def test_the_table_may_name_the_runs_in_many_ways(tmp_path, table):
    write_runs(tmp_path, 2)
    (tmp_path / "runs.csv").write_text(table)
    (tmp_path / "readme.txt").write_text("Made on 3 May.")
    (tmp_path / "._run_0.vtu").write_text("")
    assert list(bw.read(tmp_path, "rate", "head").inputs) == [1.5, 2.5]


def rewrite(change):
    def fault(path):
        mesh = meshio.read(path)
        change(mesh)
        mesh.write(path)

    return fault


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda x: (x.parent / "runs.csv").write_text("file,rate\nrun_0,1\nrun_2,2"), "no row"),
        (lambda x: (x.parent / "runs.csv").write_text("run,rate\n0,1\n1,\n2,2"), "no value"),
        (lambda x: x.write_bytes(x.read_bytes()[:400]), "Cannot read"),
        (rewrite(lambda x: x.point_data.clear()), "no field 'head'"),
        (rewrite(lambda x: np.put(x.points, 18, 0.7)), "inverted"),
        (rewrite(lambda x: np.put(x.points, 20, 0.7)), "mixed dimensions"),
        (
            lambda x: meshio.Mesh(
                box(1, 1, 1)[0], {"hexahedron": box(1, 1, 1)[1]}, {"head": np.ones(8)}
            ).write(x),
            "in 3D",
        ),
    ],
)
def test_a_faulty_run_is_named(tmp_path, fault, message):
    write_runs(tmp_path)
    fault(tmp_path / "run_1.vtu")
    with pytest.raises(bw.BranchworkError, match=message) as caught:
        bw.read(tmp_path, "rate", "head")
    assert "run_1.vtu" in str(caught.value)


@pytest.mark.parametrize(("name", "text"), [("a.off", "OFF\n"), ("a.tec", ""), ("a.msh", "(2 (")])
def test_a_file_that_is_cut_off_is_refused(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(bw.BranchworkError, match=name):
        meshes.read(tmp_path / name)


def test_files_may_not_unpack_without_bound_or_lead_elsewhere(tmp_path, monkeypatch):
    write_runs(tmp_path, 1)
    write_runs(tmp_path, 1, ".xdmf")
    path = tmp_path / "run_0.xdmf"
    path.write_text(path.read_text().replace("run_0.h5", f"../{tmp_path.name}/run_0.h5"))
    with pytest.raises(bw.BranchworkError, match="beside it"):
        meshes.read(path)
    monkeypatch.setattr(limits, "most_unpacked", lambda path: 500)
    with pytest.raises(bw.BranchworkError, match="bytes packed into"):
        meshes.read(tmp_path / "run_0.vtu")


def test_gmsh_groups_become_boundaries_and_survive_writing(tmp_path):
    points, cells = triangles(2, 2)
    tags = [np.array([5, 5, 6]), np.full(8, 5)]
    meshio.Mesh(
        np.r_[points, [[9, 9]]],  # A point of the construction, which no cell uses.
        [("line", [[0, 1], [1, 2], [6, 7]]), ("triangle", cells)],
        cell_data={"gmsh:physical": tags, "k": [np.zeros(3), np.arange(8.0)]},
        field_data={"inlet": [5, 1], "drain": [6, 1], "soil": [5, 2]},
    ).write(tmp_path / "a.msh", "gmsh22")
    meshes.read(tmp_path / "a.msh").write(tmp_path / "b.msh", {"k": np.ones(8)}, on_cells=True)
    file = meshes.read(tmp_path / "b.msh")
    assert list(file.mesh.parts) == ["drain", "inlet", "rest"]
    assert list(file.mesh.boundaries["inlet"]) == [0, 1, 2]
    assert same([file.fields["k"], file.fields["k_given"]], [np.ones(8), np.arange(8)])


def test_quadratic_cells_in_separate_pieces_are_joined_and_filled_in(tmp_path):
    points, cells = triangles(2, 2)
    nodes = np.concatenate([points[cells], (points[cells] + points[np.roll(cells, -1, 1)]) / 2], 1)
    nodes = nodes.reshape(-1, 2)
    meshio.Mesh(nodes, {"triangle6": np.arange(48).reshape(8, 6)}).write(tmp_path / "a.vtu")
    file = meshes.read(tmp_path / "a.vtu")
    assert len(file.mesh.points) == 9
    file.write(tmp_path / "b.vtu", {"head": head(file.mesh.points, 2)}, on_cells=False)
    assert np.allclose(meshio.read(tmp_path / "b.vtu").point_data["head"], head(nodes, 2))


def test_vtu_files_as_newer_versions_of_vtk_write_them(tmp_path):
    write_runs(tmp_path, 1, binary=False)
    numbers = (
        '<FieldData><Array type="String" Name="case" format="ascii">120 0</Array>'
        '<DataArray type="Float64" Name="Re" format="ascii">30</DataArray></FieldData><Piece'
    )
    path = tmp_path / "run_0.vtu"
    path.write_text(path.read_text().replace('"0.1"', '"2.2"').replace("<Piece", numbers))
    assert bw.read(path, "Re", "head").inputs == [30]


def test_xdmf_with_its_fields_in_a_series_of_one_time(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    points, cells = triangles(2, 2)
    with meshio.xdmf.TimeSeriesWriter("a.xdmf") as series:
        series.write_points_cells(points, [("triangle", cells)])
        series.write_data(0.0, {"head": head(points, 2)})
    assert np.array_equal(meshes.read(tmp_path / "a.xdmf").fields["head"], head(points, 2))


@pytest.mark.parametrize("on_cells", [False, True])
def test_cells_beside_coordinates_become_the_mesh(tmp_path, on_cells):
    points, cells = triangles(4, 4)
    places = points[cells].mean(axis=1) if on_cells else points
    values = np.array([head(places, rate) for rate in range(6)])
    np.savez(tmp_path / "a.npz", input=np.arange(6), output=values, coords=points.T, tri=cells + 1)
    data = bw.read(tmp_path / "a.npz")
    assert np.array_equal(data.mesh.cells, cells)
    assert np.allclose(data.points, places)


def test_a_group_for_each_run_with_its_own_cells(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for n in 3, 5, 4:
            points, cells = triangles(n, 4)
            arrays = {"points": points, "cells": cells, "k": points[:, 0], "u": head(points, n)}
            file.create_group(f"run{n}").update(arrays)
    data = bw.read(tmp_path / "a.h5", "k", "u")
    assert same(data.outputs, [head(triangles(n, 4)[0], n) for n in (3, 4, 5)])
    assert same(data.inputs, [mesh.points[:, 0] for mesh in data.mesh])
