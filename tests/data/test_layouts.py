import contextlib

import h5py
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat

import branchwork as bw
from branchwork.cli.data_options import DataOptions
from branchwork.data.io.model_inputs import read_inputs

random = np.random.default_rng(0).random
A, U, POINTS = random((6, 8)), random((6, 5)), random((5, 2))


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def npz(**arrays):
    np.savez("data.npz", **arrays)
    return "data.npz"


def mat(**arrays):
    savemat("data.mat", arrays, do_compression=True)
    return "data.mat"


def mat73(**arrays):
    with h5py.File("data.mat", "w", userblock_size=512) as file:
        file.update({name: np.atleast_2d(values).T for name, values in arrays.items()})
    return "data.mat"


def hdf5(**arrays):
    with h5py.File("data.hdf5", "w") as file:
        file.update(arrays)
    return "data.hdf5"


def objects(*arrays):
    holder = np.empty(len(arrays), object)
    holder[:] = arrays
    return holder


def check(data, inputs=A, outputs=U, points=None):
    assert_array_equal(data.inputs, inputs)
    assert_array_equal(data.outputs, outputs)
    if points is not None:
        assert_allclose(data.points, np.reshape(points, data.points.shape))


def test_deepxde_object_array():
    check(bw.read(npz(X=objects(np.asfortranarray(A), POINTS), y=U)), points=POINTS)


def test_deepxde_splits():
    path = npz(X_train0=A, X_train1=POINTS, y_train=U, X_test0=A[:5], X_test1=POINTS, y_test=U[:5])
    check(bw.read(path), points=POINTS)
    check(bw.read(path, split="test"), A[:5], U[:5], POINTS)
    check(bw.read(path, "X_test0", "y_test"), A[:5], U[:5], POINTS)
    assert bw.read(path, default_split="test").description["split"] == "test"
    with pytest.raises(bw.BranchworkError, match=r"no split 'val'. Choose from: train, test"):
        bw.read(path, split="val")


def test_triples_that_share_their_points_are_a_grid():
    x, order = np.linspace(0, 2, 5), np.random.default_rng(0).permutation(30)
    rows = np.repeat(A, 5, axis=0)[order], np.tile(x, 6)[order, None], U.reshape(30, 1)[order]
    data = bw.read(npz(X_train0=rows[0], X_train1=rows[1], y_train=rows[2]))
    first_seen = list(dict.fromkeys(order // 5))
    check(data, A[first_seen], U[first_seen], x)


@pytest.mark.parametrize("counts", [[1] * 6, [3] * 6, [1, 4, 2, 3, 3, 2]])
def test_triples_with_their_own_points_lose_no_row(counts):
    inputs, points = np.repeat(A, counts, axis=0), random((sum(counts), 2))
    values = inputs[:, :1] + points[:, :1]
    data = bw.read(npz(X_train0=inputs, X_train1=points, y_train=values))
    assert_array_equal(data.inputs, A)
    assert_allclose(data.output.flat, A[:, :1] + data.points[..., 0])
    assert set(data.outputs.ravel()) == set(values.ravel())


@pytest.mark.parametrize("save", [mat, mat73])
def test_matlab_files_of_fno_and_wang(save):
    u, field = random((6, 8)), random((6, 8, 8))
    path = save(a=A, u=u, a_smooth=A + 1, a_smooth_x=A[:, 1:], a_x=A[:, 1:])
    check(bw.read(path, stride=2), A[:, ::2], u[:, ::2], np.linspace(0, 1, 4))
    check(bw.read(path, inputs="a_smooth", outputs="u"), A + 1, u)
    check(bw.read(save(coeff=field, sol=-field, Kcoeff=field, Kcoeff_x=field)), field, -field)
    data = bw.read(save(input=A, output=field, tspan=np.linspace(0, 3, 8)))
    check(data, A, field)
    assert_allclose(data.points[[1, 8]], [[0, 1 / 7], [3 / 7, 0]])
    assert data.sensors.max() == 1


def test_matlab_scalars_and_coordinates_are_rows():
    data = bw.read(mat(f=A, nu=A[:, 0], w=U, x=np.arange(5.0)), "f,nu", "w")
    assert_array_equal(data.inputs["nu"], A[:, 0])
    assert_array_equal(data.points[:, 0], np.arange(5))


@pytest.mark.parametrize("frames", [4, 8])
def test_pdebench_in_time(frames):
    tensor, x, t = random((6, frames, 8)), np.linspace(-1, 1, 8), np.arange(frames + 1) / 100
    path = hdf5(**{"tensor": tensor, "x-coordinate": x, "t-coordinate": t})
    data = bw.read(path, stride=(1, 2))
    check(data, tensor[:, 0, ::2], tensor[:, :, ::2], [(a, b) for a in t[:-1] for b in x[::2]])
    assert_array_equal(data.sensors[:, 0], x[::2])


def test_pdebench_darcy():
    nu, x = random((6, 4, 4)), np.arange(4.0)
    data = bw.read(
        hdf5(**{"nu": nu, "tensor": -nu[:, None], "x-coordinate": x, "y-coordinate": 2 * x})
    )
    check(data, nu, -nu, [(a, 2 * b) for a in x for b in x])
    assert_array_equal(data.sensors, data.points)


def test_torch_files():
    torch = pytest.importorskip("torch")
    torch.save({"x": torch.tensor(A) > 0.5, "y": torch.tensor(U.T).T, "visc": 0.1}, "data.pt")
    check(bw.read("data.pt"), A > 0.5)
    torch.save(torch.tensor(A[..., None], requires_grad=True), "a.pt")
    torch.save(torch.tensor(U), "u.pt")
    check(bw.read("a.pt", outputs="u.pt"))
    torch.save({"x": print}, "code.pt")
    with pytest.raises(bw.BranchworkError, match="could run code"):
        bw.read("code.pt")


def test_two_files(tmp_path):
    np.save("a.npy", A[..., None])
    np.savetxt("points.txt", POINTS, header="x y")
    np.savetxt("u.csv", U, delimiter=",")
    check(bw.read("a.npy", outputs=tmp_path / "u.csv", points="points.txt"), points=POINTS)
    check(bw.read("a.npy", outputs=npz(first=U, second=-U) + ":second"), outputs=-U)
    with pytest.raises(bw.BranchworkError, match="--outputs also takes a second file"):
        bw.read("a.npy")


def test_a_pickled_dict_of_arrays():
    np.save("data.npy", {"inputs": A, "outputs": U, "note": "text", "nu": np.float64(1)})
    check(bw.read("data.npy"))


def test_groups_hold_several_inputs():
    data = bw.read(
        hdf5(**{"inputs/v": A, "inputs/D": A[:, 0], "outputs/c": U, "sensors/v": np.arange(8)})
    )
    assert list(data.inputs) == ["D", "v"]
    assert data.sensors["v"].max() == 7


@pytest.mark.parametrize("arrays", [{"load": A, "sag": U}, {"a": A, "u": U, "nu": A[:, 0]}])
def test_unclear_roles_are_listed_not_guessed(arrays):
    with pytest.raises(bw.BranchworkError, match=r"\(6, 8\).*\(6, 5\).*--inputs and --outputs"):
        bw.read(npz(**arrays))


def test_own_names_and_the_account_of_them(capsys):
    path = npz(load=A, sag=U, gauges=np.arange(8), x=np.arange(5) * 10, spare=np.arange(3))
    check(DataOptions("load", "sag", sensors="load=gauges", samples=4).read(path), A[:4], U[:4])
    told = capsys.readouterr().err
    for part in "load, 8 on [0, 7]", "sag (5,)", "5 on [0, 40]", "spare (3,)", "first 4":
        assert part in told
    with pytest.raises(bw.BranchworkError, match="Did you mean 'load'"):
        bw.read(path, "lod", "sag")


def test_coordinates_go_to_the_axis_of_their_length():
    x, t = np.arange(8.0), np.arange(5.0) * 60
    data = bw.read(npz(u0=A, inflow=U, c=random((6, 5, 8)), x=x, t=t), "u0,inflow", "c")
    assert_array_equal(data.points[[1, 8]], [[0, 1], [60, 0]])
    assert (data.sensors["u0"].max(), data.sensors["inflow"].max()) == (7, 240)


def test_coordinates_given_point_by_point():
    check(bw.read(npz(a=A, u=U, x=POINTS[:, 0], y=POINTS[:, 1])), points=POINTS)
    x, y = np.meshgrid(np.arange(4.0), np.arange(3.0))
    assert_array_equal(bw.read(npz(a=A, u=random((6, 3, 4)), x=x, y=y)).points[1], [1, 0])


def test_time_and_space_of_one_length_need_an_order():
    path = npz(a=A, u=random((6, 8, 8)), x=np.arange(8.0), t=np.arange(8.0) * 60)
    with pytest.raises(bw.BranchworkError, match="--points t,x"):
        bw.read(path)
    data = bw.read(path, points="t,x")
    assert_array_equal(data.points[8], [60, 0])
    assert data.sensors.max() == 7
    assert_array_equal(bw.read(path, points="x,x").points[-1], [7, 7])
    assert bw.read(path, points="-,t").output.defaulted == (0,)


@pytest.mark.parametrize(
    ("stride", "message"), [(0, "whole"), ((2, 2), "2 strides"), (9, "one node")]
)
def test_bad_strides(stride, message):
    with pytest.raises(bw.BranchworkError, match=message):
        bw.read(npz(a=A, u=U), stride=stride)


NAMES = "a u x y t X0 X1 X_train0 X_train1 y_train tensor nu t-coordinate tspan points sensors grid"
name = st.sampled_from([*NAMES.split(), "branchwork"])
shape = st.lists(st.sampled_from([0, 1, 1, 2, 3, 3, 3, 6, 6]), max_size=4)


@settings(max_examples=250, suppress_health_check=list(HealthCheck))
@given(
    st.dictionaries(name, shape, max_size=5),
    st.sampled_from(["a u", "X0 X1 y", "tensor t-coordinate", ""]),
    st.data(),
)
def test_any_arrays_give_a_data_set_or_a_clean_error(shapes, usual, draw):
    shapes = {key: [3, *draw.draw(shape)[:2]] for key in usual.split()} | shapes
    path = draw.draw(st.sampled_from([npz, hdf5]))(**{key: random(s) for key, s in shapes.items()})
    among = st.sampled_from([None, None, None, *shapes])
    options = {key: draw.draw(among) for key in ("inputs", "outputs", "points", "sensors")}
    with contextlib.suppress(bw.BranchworkError):
        data = bw.read(path, **options, stride=draw.draw(st.sampled_from([1, 2])))
        assert data.output.flat.shape[:2] == (len(data), data.points.shape[-2])
    with contextlib.suppress(bw.BranchworkError):
        assert len(
            read_inputs(path, {"a": tuple(draw.draw(st.lists(st.integers(2, 3), max_size=2)))})
        )


@pytest.mark.parametrize("shape", [(6,), (6, 2), (6, 9)])
def test_a_dash_alone_gives_default_coordinates(tmp_path, shape):
    np.savez(tmp_path / "d.npz", a=np.ones((6, 4)), u=np.ones(shape), x=np.arange(5.0, 14))
    points = bw.read(tmp_path / "d.npz", "a", "u", points="-").points
    assert points.ravel().tolist() == np.linspace(0, 1, np.prod(shape[1:], dtype=int)).tolist()
