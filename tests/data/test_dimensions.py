"""Layouts that the arrays' dimensions decide."""

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import branchwork as bw
from branchwork.data import lazy
from branchwork.data.io.model_inputs import read_inputs

random = np.random.default_rng(0).random
X, T, NODES = np.linspace(0, 2, 33), np.array([0.0, 1, 4, 9, 16]), random((40, 2))
MU = random((12, 2))
A, U = np.cos(MU[:, :1] * X[:20]) + MU[:, 1:], np.sin(3 * MU[:, :1] * X) + 9 * MU[:, 1:]
FLOW = np.stack([MU[:, :1] * NODES[:, 0], 5 + MU[:, 1:] * NODES[:, 1]], axis=-1)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["npz", "hdf5", "hdf5 on disk"])
def save(request, monkeypatch):
    if "disk" in request.param:
        monkeypatch.setattr(lazy, "IN_MEMORY_BYTES", 0)

    def saved(**arrays):
        if request.param == "npz":
            np.savez("d.npz", **arrays)
            return "d.npz"
        with h5py.File("d.h5", "w") as file:
            file.update(arrays)
        return "d.h5"

    return saved


def check(data, inputs, outputs, points=None):
    assert_array_equal(data.inputs, inputs)
    assert_array_equal(data.outputs, outputs)
    assert_array_equal(data[[7, 2]].loaded().outputs, outputs[[7, 2]])
    if points is not None:
        assert_allclose(data.points, np.reshape(points, data.points.shape))


@pytest.mark.parametrize(
    "pattern",
    ["{k:04}/{name}", "data/run{k}/{name}", "{name}/{k}", "{name}_{k}", "{name}/case_{k}"],
)
def test_a_group_or_an_array_for_each_sample(save, pattern):
    arrays = {pattern.format(k=k, name=n): x[k] for k in range(12) for n, x in [("a", A), ("u", U)]}
    path = save(**arrays, x=X)
    check(bw.read(path, "a", "u"), A, U, X)
    assert_array_equal(read_inputs(path, {"a": (20,)}).values["a"], A)


def test_runs_are_paired_by_name_and_a_crashed_one_is_listed():
    with h5py.File("d.h5", "w") as file:
        for k, name in enumerate(["calm", "flood", "low", "storm"]):
            group = file.create_group(name)
            group.attrs.update(Re=MU[k, 0], bed=["sand", "rock"][k % 2])
            group.update({"x": X} if name == "flood" else {"x": X, "u": U[k]})
    data = bw.read("d.h5", "Re,bed", "u")
    assert_array_equal(data.inputs["Re"], MU[[0, 2, 3], 0])
    assert data.inputs["bed"].tolist() == ["sand", "sand", "rock"]
    assert_array_equal(data.outputs, U[[0, 2, 3]])
    assert_array_equal(data.points[:, 0], X)
    assert "flood" in data.description["left out"]


def test_numbered_quantities_are_not_samples(save):
    path = save(**{f"inputs/k{j}": A[:, j] for j in range(3)}, outputs=U)
    assert list(bw.read(path).inputs) == ["k0", "k1", "k2"]


def test_unequal_numbers_of_points_in_groups(save):
    arrays = {}
    for k in range(12):
        arrays |= {f"{k}/mu": MU[k], f"{k}/u": FLOW[k, : 20 + k, 0], f"{k}/xy": NODES[: 20 + k].T}
    data = bw.read(save(**arrays), "mu", "u")
    assert_allclose(data.outputs, MU[:, :1] * data.points[..., 0])
    assert [len(np.unique(x, axis=0)) for x in data.points] == list(range(20, 32))
    with pytest.raises(bw.BranchworkError, match=r"differ in length.*--points"):
        bw.read(save(**{k: x for k, x in arrays.items() if "xy" not in k}), "mu", "u")


def test_samples_as_columns(save):
    check(bw.read(save(mu=MU, u=U.T), "mu", "u"), MU, U)
    check(bw.read(save(a=A.T, u=U.T)), A, U)
    check(bw.read(save(a=A.T, u=U)), A, U)
    check(bw.read(save(a=-U.T, u=U.T, x=X)), -U, U, X)
    field = U[:, :, None] * T
    check(bw.read(save(a=A, u=np.moveaxis(field, 0, -1))), A, field)
    assert_array_equal(read_inputs(save(a=A.T), {"a": (20,)}).values["a"], A)


def test_unequal_numbers_of_samples_are_not_taken_for_columns(save):
    for few in 11, 5:
        with pytest.raises(bw.BranchworkError, match="same number"):
            bw.read(save(a=U[:few], u=U))


def test_a_moving_mesh_with_samples_as_columns(save):
    moved = NODES + MU[:, None]
    path = save(mu=MU, u=FLOW[..., 0].T, x=moved[..., 0].T, y=moved[..., 1].T)
    for points in None, "x,y":
        check(bw.read(path, "mu", "u", points=points), MU, FLOW[..., 0], moved)


@pytest.mark.parametrize(
    "flow", [FLOW, FLOW.swapaxes(1, 2), FLOW.reshape(12, -1), FLOW.swapaxes(1, 2).reshape(12, -1)]
)
def test_components_in_any_order(save, flow):
    check(bw.read(save(mu=MU, u=flow, coords=NODES.T), "mu", "u"), MU, FLOW, NODES)
    check(bw.read(save(mu=MU, u=flow, p=NODES), "mu", "u", points="p"), MU, FLOW, NODES)


def test_an_input_with_components_side_by_side_is_given_so_to_predict():
    blocks = FLOW.swapaxes(1, 2).reshape(12, -1)
    np.savez("d.npz", v=blocks, u=MU[:, :1] * X, v_sensors=NODES)
    model = bw.fit(bw.read("d.npz", "v", "u"), branch="linear")
    assert_allclose(model.predict(blocks), model.predict(FLOW))
    assert_allclose(model.predict(blocks), MU[:, :1] * X, atol=1e-3)


def test_time_on_scattered_points_given_once_or_for_each_sample(save):
    u, points = FLOW[:, None, :, 0] * T[:, None], [(t, *x) for t in T for x in NODES]
    check(bw.read(save(a=A, u=u, t=T, nodes=NODES)), A, u, points)
    check(bw.read(save(a=A, u=u, t=T, x=NODES[:, 0], y=NODES[:, 1])), A, u, points)
    path = save(a=A, u=u, t=np.tile(T, (12, 1)), nodes=np.tile(NODES, (12, 1, 1)))
    check(bw.read(path), A, u, points)
    path = save(a=A, u=u.swapaxes(1, 2), when=T, where=NODES.T)
    check(bw.read(path, "a", "u", points="when,where"), A, u, points)


def test_a_grid_that_is_repeated_for_each_sample(save):
    u, mesh = U[:, None] * T[:, None], np.stack(np.meshgrid(T, X, indexing="ij"), axis=-1)
    check(bw.read(save(a=A, u=u, t=np.tile(T, (12, 1)), x=X)), A, u, mesh)
    check(bw.read(save(a=A, u=u, grid=np.tile(mesh, (12, 1, 1, 1))), "a", "u"), A, u, mesh)


def test_another_field_called_y_is_no_coordinate(save):
    assert bw.read(save(a=A, u=U, y=random(U.shape)), "a", "u").output.defaulted


def test_a_leading_axis_of_length_1(save):
    check(bw.read(save(a=A[None], u=U[None], x=X[None])), A, U, X)
    check(bw.read(save(a=A, u=U[None])), A, U)
    assert_array_equal(read_inputs(save(a=A[None]), {"a": (20,)}).values["a"], A)
    assert len(bw.read(save(a=A[:1], u=U[:1]))) == 1
    assert len(bw.read(save(a=U[None], u=U[None], x=np.arange(12.0), y=X))) == 1


def test_triples_under_any_names(save):
    path = save(load=np.repeat(A, 33, axis=0), where=np.tile(X, 12)[:, None], sag=U.reshape(-1, 1))
    for points in None, "where":
        check(bw.read(path, "load", "sag", points=points), A, U, X)


def test_complex_arrays_and_labels(save):
    names = np.array([b"steel", b"oak"] * 6)
    data = bw.read(save(a=A * 1j, kind=names, u=U * (1 + 2j)), "a,kind", "u", groups="kind")
    assert_array_equal(data.outputs, U * (1 + 2j))
    assert_array_equal(data.inputs["a"], A * 1j)
    assert data.groups.tolist() == data.inputs["kind"].tolist() == ["steel", "oak"] * 6


def test_the_commands_take_a_long_table_with_a_category(cli, tmp_path):
    rows = [
        f"{k},{load},{('steel', 'oak')[k % 2]},{x},{load * x + 3 * (k % 2)}"
        for k, load in enumerate(np.linspace(1, 2, 30))
        for x in (0, 0.5, 1, 2)
    ]
    (tmp_path / "t.csv").write_text("\n".join(["run,load [kN],wood,x,u", *rows]))
    (tmp_path / "new.csv").write_text("wood,load [N]\noak,1500\n")
    (tmp_path / "test.csv").write_text("run,load,wood,x,u\n1,1.5,oak,0,3\n1,1.5,oak,2,6\n")
    options = "--inputs", "load,wood", "--outputs", "u", "--points", "x", "--branch", "linear"
    cli("fit", "t.csv", *options, "-o", "m.bw")
    cli("predict", "m.bw", "new.csv", "-o", "u.npy")
    assert_allclose(np.load("u.npy"), [[3, 3.75, 4.5, 6]], atol=1e-6)
    assert cli("evaluate", "m.bw", "test.csv", "--json")["relative_l2"] < 1e-6
