import csv

import h5py
import meshing
import meshio
import numpy as np
import pytest

import branchwork as bw

TITLES = ["D [m2/s]", "fins", "flow", "v(0 m)", "v(0.3333333333333333 m)", "v(2 m)"]
NAMES = {"inputs": "D,fins,flow,v", "outputs": "c"}


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as stream:
        return list(csv.reader(stream))


def write(path, rows):
    with path.open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream).writerows(rows)


def cases(count, seed):
    random = np.random.default_rng(seed)
    return [
        [
            10 ** random.uniform(-3, 0),
            random.integers(2, 9),
            ("-x", "=up")[k % 2],
            *random.random(3),
        ]
        for k in range(count)
    ]


def simulated(titles, rows):
    results = [[float(x[0]) + float(x[-1]) * t + int(x[1]) for t in (1, 2)] for x in rows]
    return [[*titles, "c(1)", "c(2)"], *(x + y for x, y in zip(rows, results, strict=True))]


@pytest.fixture
def data(tmp_path):
    write(tmp_path / "runs.csv", simulated(TITLES, cases(16, 0)))
    data = bw.read(tmp_path / "runs.csv", **NAMES)
    bw.fit(data, branch="linear").save(tmp_path / "m.bw")
    return data


def test_the_table_with_its_results_joins_the_runs(cli, data, tmp_path):
    cli("suggest", "m.bw", "--count", 6, "-o", "next.csv")
    titles, *rows = rows_of(tmp_path / "next.csv")
    assert titles == TITLES
    assert {x[2] for x in rows} == {"'-x", "'=up"}
    write(tmp_path / "done.csv", simulated(titles, rows))
    both = data + bw.read(tmp_path / "done.csv", **NAMES)
    assert (len(both), both.legend) == (22, data.legend)
    assert bw.fit(both, branch="linear").budget.total < 1e-6


def test_given_candidates_keep_their_names_in_the_model_s_units(cli, data, tmp_path):
    given = cases(20, 1)
    rows = ([f"case {k}", 1e4 * x[0], *x[1:]] for k, x in enumerate(given))
    write(tmp_path / "all.csv", [["run", "D [cm2/s]", *TITLES[1:]], *rows])
    chosen = cli("suggest", "m.bw", "all.csv", "-n", 3, "-o", "next.h5", "--json")["indices"]
    with h5py.File(tmp_path / "next.h5") as file:
        np.testing.assert_allclose(file["D"], [given[k][0] for k in chosen])
        assert file["D"].attrs["units"] == "m2/s"
        assert list(file["sample"].asstr()) == [f"case {k}" for k in chosen]
    cli("predict", "m.bw", "next.h5", "-o", "found.npy")
    truth = np.array(simulated(TITLES, given)[1:])[chosen, -2:].astype(float)
    np.testing.assert_allclose(np.load(tmp_path / "found.npy"), truth, rtol=1e-6)
    assert "only 20 of" in cli("suggest", "m.bw", "all.csv", "-n", 21, "-o", "n.csv", fails=True)
    assert not (tmp_path / "n.csv").exists()


def test_fields_on_a_mesh_go_to_a_folder_that_serves_as_candidates(cli, tmp_path):
    mesh, random = bw.Mesh(*meshing.triangles(4, 4)), np.random.default_rng(0)
    k, rate = np.exp(random.normal(size=(12, 2)) @ mesh.points.T), random.uniform(1, 2, 12)
    data = bw.Dataset({"k": k, "rate": rate}, {"head": k + rate[:, None]}, mesh=mesh)
    bw.fit(data, branch="linear").save(tmp_path / "m.bw")
    cli("suggest", "m.bw", "-n", 4, "-o", "next")
    drawn = np.log(meshio.read(tmp_path / "next/next_4.vtu").point_data["k"])
    assert np.linalg.lstsq(mesh.points, drawn)[1] < 1e-12
    cli("suggest", "m.bw", "next", "-n", 2, "-o", "two.csv")
    rates = {x[0]: x[2] for x in rows_of(tmp_path / "next/runs.csv")}
    found = rows_of(tmp_path / "two.csv")
    assert len(found) == 3
    assert all(rates[file] == rate for file, rate in found)
