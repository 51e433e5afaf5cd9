import itertools
import json
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from typer.testing import CliRunner

import branchwork as bw
from branchwork.cli import app

X, T = np.array([0, 0.5, 1, 2]), np.array([0.0, 10, 30])
RANDOM = np.random.default_rng(0)
LOAD, START = np.sort(RANDOM.uniform(1, 2, 6)), RANDOM.normal(size=(6, 4))
SOURCE, U = RANDOM.normal(size=(2, 6, 4, 3))


def records():
    """A row for each run, place and time."""
    return [
        {
            "run": n + 1,
            "material": ("steel", "brass")[n % 2],
            "load": LOAD[n],
            "x": X[i],
            "t": T[j],
            "start": START[n, i],
            "source": SOURCE[n, i, j],
            "u": U[n, i, j],
            "w": -U[n, i, j],
        }
        for n, i, j in itertools.product(range(6), range(4), range(3))
    ]


@pytest.fixture
def saved(tmp_path):
    def save(titles, rows=None, shuffled=False):
        rows = records() if rows is None else rows
        rows = np.random.default_rng(1).permutation(rows) if shuffled else rows
        keys = [title.split()[0] for title in titles.split(",")]
        lines = [",".join(str(row[key]) for key in keys) for row in rows]
        (tmp_path / "long.csv").write_text("\n".join([titles, *lines]))
        return tmp_path / "long.csv"

    return save


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("more", ["", "run,", "material,", "material,run,"])
def test_rows_are_gathered_into_scalars_and_functions(saved, more, shuffled):
    path = saved(more + "load [kN],x [m],t [s],start,source,u [mm],w", shuffled=shuffled)
    data = bw.read(path, outputs="u,w", points="x,t")
    data = data if "run" in more else data[np.argsort(data.inputs["load"])]
    assert_array_equal(data.inputs["load"], LOAD)
    assert_array_equal(data.inputs["start"], START)
    assert_array_equal(data.sensors["start"][:, 0], X)
    assert_array_equal(data.input_fields["source"].gridded, SOURCE)
    assert_array_equal(data.output_fields["u"].gridded, U)
    assert_array_equal(data.output_fields["w"].gridded, -U)
    assert_array_equal(data.points, list(itertools.product(X, T)))
    assert data.legend.axis_units(2) == ["m", "s"]
    assert [data.units[name] for name in ("load", "u", "start[0]")] == ["kN", "mm", "m"]


def test_runs_that_follow_each_other_need_no_column_or_scalar(saved):
    data = bw.read(saved("x,t,source,u"), outputs="u", points="x,t")
    assert_array_equal(data.input_fields["source"].gridded, SOURCE)
    assert_array_equal(data.output.gridded, U)
    with pytest.raises(bw.BranchworkError, match="column named 'run'"):
        bw.read(saved("x,t,source,u", shuffled=True), outputs="u", points="x,t")
    assert len(bw.read(saved("run,x,t,source,u", shuffled=True), outputs="u", points="x,t")) == 6


@pytest.mark.parametrize(("titles", "inputs"), [("run,load,x,t,u", None), ("load,x,t,u", "load")])
def test_coordinates_are_found_by_name_where_the_rows_leave_one_reading(saved, titles, inputs):
    assert_array_equal(bw.read(saved(titles), inputs, "u").output.gridded, U)


@pytest.mark.parametrize("titles", ["load,x,t,u", "material,load,x,t,u"])
def test_a_sweep_over_parameters_called_x_and_t_stays_one(saved, titles):
    assert len(bw.read(saved(titles), outputs="u")) == len(records())


@pytest.mark.parametrize("more", ["", "run,", "material,"])
@pytest.mark.parametrize("jitter", [0, 0.01])
def test_samples_may_have_their_own_points_and_numbers_of_them(saved, more, jitter):
    rows = [row | {"x": row["x"] + jitter * row["run"]} for row in records()[5:]]
    data = bw.read(saved(more + "load,x,t,u", rows, True), outputs="u", points="x,t")
    found = {
        (load, *point, value)
        for load, points, values in zip(data.inputs, data.points, data.outputs, strict=True)
        for point, value in zip(points, values, strict=True)
    }
    assert len(data) == 6
    assert found == {(row["load"], row["x"], row["t"], row["u"]) for row in rows}


def test_cells_may_be_blank_where_they_would_only_repeat(saved):
    rows = [
        row
        | ({"run": "", "load": "", "material": ""} if k % 12 else {})
        | ({"start": ""} if row["t"] else {"u": ""})
        for k, row in enumerate(records())
    ]
    path = saved("run,material,load,x,t,start,u", rows)
    data = bw.read(path, "material,load,start", "u", points="x,t")
    assert data.inputs["material"].tolist() == ["steel", "brass"] * 3
    assert_array_equal(data.inputs["load"], LOAD)
    assert_array_equal(data.inputs["start"], START)
    assert_array_equal(data.output.gridded, U[:, :, 1:])


def test_a_category_may_not_change_within_a_run(saved):
    first, *rows = records()
    path = saved("run,material,x,t,u", [first | {"material": "tin"}, *rows])
    with pytest.raises(
        bw.BranchworkError, match="'tin' at x = 0, t = 0 of sample '1', and 'steel'"
    ):
        bw.read(path, "material", "u", points="x,t")


def test_groups_of_runs(saved):
    path = saved("run,material,load,x,t,u", shuffled=True)
    data = bw.read(path, outputs="u", points="x,t", groups="material")
    assert data.groups.tolist() == ["steel", "brass"] * 3


def test_a_row_for_each_time_and_a_column_for_each_place(saved):
    rows = [
        {"run": n, "load": LOAD[n], "t": T[j]} | {f"u({x})": U[n, i, j] for i, x in enumerate(X)}
        for n, j in itertools.product(range(6), range(3))
    ]
    data = bw.read(saved(",".join(rows[0]), rows), outputs="u", points="t")
    assert_array_equal(data.points, list(itertools.product(T, X)))
    assert_allclose(data.output.gridded, U.transpose(0, 2, 1))


@pytest.mark.parametrize(
    ("change", "points", "message"),
    [
        (lambda rows: rows, "x", "several rows of '1' at x = 0.*every coordinate in --points"),
        (lambda rows: rows + rows[-1:], "x,t", "rows of '6' at x = 2, t = 30.*a copy"),
        (lambda rows: rows[1:], "x,t", "'source' of sample '1' at x = 0, t = 0"),
        (lambda rows: [rows[0] | {"u": ""}, *rows[1:]], "x,t", "row 2, column 6"),
        (lambda rows: [rows[0] | {"x": ""}, *rows[1:]], "x,t", "row 2, column 3"),
        (lambda rows: [r | {"x": r["w"]} for r in rows], "x,t", "'source'.* the same points"),
    ],
)
def test_what_cannot_be_gathered_is_explained(saved, change, points, message):
    path = saved("run,load,x,t,source,u", change(records()))
    with pytest.raises(bw.BranchworkError, match=message):
        bw.read(path, "load" if points == "x" else "load,source", "u", points=points)


def test_a_model_predicts_and_is_evaluated_on_long_tables_in_other_units(tmp_path):
    def table(name, seed, count, scale, titles):
        random, lines = np.random.default_rng(seed), []
        k, f = random.uniform(1, 2, count), random.normal(size=(count, 4))
        u = k[:, None] * X + f.cumsum(axis=1) + np.arange(count)[:, None] % 2
        for n, i in random.permutation(list(np.ndindex(count, 4))):
            cells = n, ("steel", "brass")[n % 2], k[n], X[i] * scale, f[n, i] * scale, u[n, i]
            lines.append(",".join(map(str, cells)))
        (tmp_path / name).write_text("\n".join([titles, *lines]))
        return str(tmp_path / name), u

    past, _ = table("past.csv", 0, 60, 1, "run,metal,k,x [m],f [kN],u")
    new, truth = table("new.csv", 1, 3, 1000, "run,metal,k,x [mm],f [N],u")
    model, out = str(tmp_path / "m.bw"), str(tmp_path / "u.npy")
    bw.fit(bw.read(past, "metal,k,f", "u"), branch="linear").save(model)
    run = partial(CliRunner().invoke, app, catch_exceptions=False)
    run(["predict", model, new, "-o", out])
    assert_allclose(np.load(out), truth, atol=1e-3)
    assert json.loads(run(["evaluate", model, new, "--json"]).stdout)["max_abs"] < 1e-3
