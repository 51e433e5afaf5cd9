"""From a folder of runs to mesh files with the predictions in them, and to pictures."""

from xml.etree import ElementTree

import matplotlib
import meshio
import numpy as np
import pytest
from meshing import box, head, write_runs
from typer.testing import CliRunner

import branchwork as bw
from branchwork.cli import app
from branchwork.model.scoring.maps import Section


def run(line):
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    write_runs(folder, 60, own=False)
    return bw.fit(bw.read(folder), branch="linear")


@pytest.fixture
def folder(fitted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fitted.save("m.bw")
    return tmp_path


@pytest.mark.parametrize("suffix", [".vtu", ".vtk", ".xdmf", ".tec"])
def test_each_run_comes_back_with_values_and_bars(folder, suffix):
    rates = write_runs(folder / "new", 3, suffix, first=100)  # Two have finer meshes.
    run("predict m.bw new -o results")
    names = [f"run_{k}{suffix.replace('tec', 'vtu')}" for k in (100, 101, 102)]
    assert sorted(x.name for x in (folder / "results").iterdir()) == names
    for name, rate in zip(names, rates, strict=True):
        mesh = meshio.read(folder / "results" / name)
        fields = {key: x.ravel() for key, x in mesh.point_data.items()}
        assert np.allclose(fields["head"], head(mesh.points, rate), atol=1e-4)
        assert np.allclose(fields["head_given"], head(mesh.points, rate))
        assert (
            (fields["head_low"] <= fields["head"]) & (fields["head"] <= fields["head_high"])
        ).all()


def test_a_table_alone_gives_files_on_the_model_s_mesh_in_its_units(folder):
    (folder / "new.csv").write_text("case,rate [cm/s]\nslow,120\n../fast,180\n")
    run("predict m.bw new.csv -o results")
    assert sorted(x.name for x in (folder / "results").iterdir()) == ["_._fast.vtu", "slow.vtu"]
    mesh = meshio.read(folder / "results" / "slow.vtu")
    assert np.allclose(mesh.point_data["head"], head(mesh.points, 1.2), atol=1e-4)


def test_nothing_is_written_over_a_source_or_after_a_fault(folder):
    write_runs(folder / "new", 2, first=100)
    before = {x: x.read_bytes() for x in (folder / "new").iterdir()}
    with pytest.raises(bw.BranchworkError, match="also read by this command"):
        run("predict m.bw new -o new")
    assert {x: x.read_bytes() for x in (folder / "new").iterdir()} == before
    (folder / "new" / "runs.csv").write_text("file,rate\nrun_100,1.5\nrun_101,900\n")
    with pytest.raises(bw.BranchworkError, match=r"run_101\.vtu.*'rate'"):
        run("predict m.bw new -o results")
    assert sorted(x.name for x in folder.iterdir()) == ["m.bw", "new"]


def test_the_picture_and_the_report_name_the_runs(folder):
    write_runs(folder / "new", 1, first=100)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        assert "(run_100.vtu)" in run("evaluate m.bw new --plot p.svg")
    texts = set(ElementTree.parse("p.svg").getroot().itertext())
    assert {"x", "y", "head", "prediction − data", "± 95 % error bars"} <= texts


@pytest.mark.parametrize("level", [0, 0.37, 0.5, 1])
def test_a_cut_through_a_solid_is_whole_and_carries_linear_fields(level):
    mesh = bw.Mesh(*box(3, 2, 4))
    section = Section.of(mesh.points, mesh, [0, 2], np.full(3, level))
    corners = section.points[section.triangles]
    assert abs(np.linalg.det(corners[:, 1:] - corners[:, :1])).sum() / 2 == pytest.approx(1)
    assert np.allclose(
        section.carried(mesh.points @ [1, 2, 3]), section.points @ [1, 3] + 2 * level
    )


def test_a_model_of_differing_meshes_is_inverted_on_the_one_that_is_named(folder):
    write_runs(folder / "runs", 24)
    run("fit runs --branch linear -o own.bw")
    points = np.random.default_rng(0).uniform(0, 1, (9, 2))
    np.savetxt("wells.csv", np.c_[points, head(points, 1.4)], delimiter=",", header="x,y,head")
    with pytest.raises(bw.BranchworkError, match="--mesh FILE"):
        run("invert own.bw wells.csv -o rate.npz")
    run("invert own.bw wells.csv --mesh runs/run_1.vtu -o rate.npz")
    assert np.load("rate.npz")["mean"] == pytest.approx(1.4, abs=0.01)
    assert "difference" in run("export own.bw --mesh runs/run_1.vtu")
    rates = write_runs(folder / "new", 2, first=100)
    bw.read("new").save("new.h5")
    run("predict own.bw new.h5 -o out.npz")
    found = np.load("out.npz")
    assert np.allclose(found["sample_1/head"], head(found["sample_1/points"], rates[1]), atol=0.02)


def test_runs_are_predicted_at_points_that_have_the_mesh_s_third_coordinate(folder):
    rates = write_runs(folder / "new", 3, first=100)
    np.savetxt("wells.csv", wells := np.array([[0.2, 0.3, 0], [0.9, 0.1, 0]]), delimiter=",")
    run("predict m.bw new --points wells.csv -o out.npz")
    assert np.allclose(np.load("out.npz")["head"], [head(wells, x) for x in rates], atol=1e-4)


def test_a_forecast_from_one_mesh_file_is_a_series_for_paraview(folder):
    points, cells = box(3, 2)
    first = np.random.default_rng(0).uniform(1, 2, (8, 1, 12))
    runs = [x * 0.9 ** np.arange(9 + k)[:, None] for k, x in enumerate(first)]
    bw.fit(bw.Trajectories({"c": runs}, mesh=bw.Mesh(points, cells)), branch="linear").save("s.bw")
    start = first[:2, 0].mean(axis=0)
    meshio.Mesh(points[::-1], {"quad": 11 - cells}, {"c": start[::-1]}).write("start.vtk")
    run("rollout s.bw start.vtk --steps 6 --every 2 -o later.pvd")
    later = bw.read("later.pvd", states="c,c_high")
    assert later.times.tolist() == [2, 4, 6]
    assert np.allclose(later.fields["c"][0], start * 0.9 ** later.times[:, None], atol=1e-3)
    meshio.Mesh(2 * points, {"quad": cells}, {"c": start}).write("start.vtk")
    with pytest.raises(bw.BranchworkError, match="another mesh"):
        run("rollout s.bw start.vtk --steps 6 -o later.pvd")


def test_runs_that_differ_only_in_their_numbering_are_fitted_on_one_mesh(folder):
    (points, cells), random = box(3, 3), np.random.default_rng(0)
    for name, count in ("runs", 24), ("new", 1):
        (folder / name).mkdir()
        for k, rate in enumerate(random.uniform(1, 2, count)):
            order, own = random.permutation(16), random.permutation(cells)
            x = points[own].mean(axis=1)
            fields = {"k": [rate * x[:, 0] ** 2], "head": [head(x**2, rate)]}
            mesh = meshio.Mesh(points[order], {"quad": np.argsort(order)[own]}, cell_data=fields)
            mesh.write(folder / name / f"{k}.vtk")
    run("fit runs --inputs k --outputs head --branch linear -o one.bw")
    run("predict one.bw new -o results")
    found = meshio.read("results/0.vtk").cell_data
    assert np.allclose(found["head"], found["head_given"], atol=1e-5)
    new, model = bw.read("new", "k", "head"), bw.load("one.bw")
    assert np.allclose(model.predict(new.inputs, mesh=new.mesh), new.outputs, atol=1e-5)
    assert bw.evaluate(model, new).relative_l2 < 1e-5
    wells = np.c_[x, np.zeros(9), fields["head"][0]]
    np.savetxt("wells.csv", wells, delimiter=",", header="x,y,z,head", comments="")
    run("invert one.bw wells.csv --noise 1e-4 -o k.vtu")
    recovered = meshio.read("k.vtu")
    centres = recovered.points[recovered.cells[0].data].mean(axis=1)
    assert np.allclose(recovered.cell_data["mean"][0], rate * centres[:, 0] ** 2, atol=0.01)
