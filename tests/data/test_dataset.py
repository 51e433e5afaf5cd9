import errno
import json
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import branchwork as bw
from branchwork.data.field import grid_order
from branchwork.data.io import dataset_file, storage

random = np.random.default_rng(0).random
X, T = np.array([0.0, 500, 2000]), np.array([0.0, 60, 120, 180])


def river():
    """The data set in the fixtures. Its values are exact in binary."""
    count = np.arange(120.0)
    return bw.Dataset(
        {
            "v (m/s)": count[:10].reshape(5, 2),
            "D": count[:5] / 4,
            "inflow": count[:30].reshape(5, 6),
        },
        {"c": count[:60].reshape(5, 3, 4).astype("f4"), "flux": count.reshape(5, 3, 4, 2)},
        points=(X, T),
        sensors={"v (m/s)": [100, 1900]},
        metadata={"seed": 3},
    )


def assert_same(found, expected):
    assert found.metadata == expected.metadata
    for role in "input_fields", "output_fields":
        assert list(getattr(found, role)) == list(getattr(expected, role))
        for a, b in zip(
            getattr(found, role).values(), getattr(expected, role).values(), strict=True
        ):
            assert_array_equal(a.values, b.values, strict=True)
            assert_array_equal(a.points, b.points)
            assert a.defaulted == b.defaulted


def test_plain_arrays_get_default_coordinates():
    inputs, outputs = random((6, 5)) > 0.5, random((6, 3, 2))
    data = bw.Dataset(inputs, outputs)
    assert_array_equal(data.inputs, inputs)
    assert_array_equal(data.outputs, outputs)
    assert_array_equal(data.sensors, np.linspace(0, 1, 5)[:, None])
    assert_array_equal(data.points, [[0, 0], [0, 1], [0.5, 0], [0.5, 1], [1, 0], [1, 1]])
    assert data.output.defaulted == (0, 1)


def test_named_inputs_scalars_and_vector_fields():
    data = river()
    assert list(data.sensors) == ["v (m/s)", "inflow"]
    assert data.input_fields["D"].scalar
    flux = data.output_fields["flux"]
    assert (flux.flat.shape, flux.gridded.shape) == ((5, 12, 2), (5, 3, 4, 2))
    assert_array_equal(data.points[5], [500, 60])


def test_a_mesh_is_a_grid_and_a_transposed_one_can_be_reordered():
    mesh = np.stack(np.meshgrid(X, T, indexing="ij"), axis=-1)
    assert_array_equal(bw.Dataset(random((5, 2)), random((5, 3, 4)), mesh).output.axes[1], T)
    crossed = np.stack(np.meshgrid(X, T), axis=-1).reshape(-1, 2)
    assert bw.Dataset(random((5, 2)), random((5, 12)), crossed).output.axes is None
    assert_array_equal(crossed[grid_order(crossed)], mesh.reshape(-1, 2))
    assert grid_order(random((12, 2))) is None


@pytest.mark.parametrize("rows", [slice(1, 4), [4, 0, 0], np.arange(6) % 2 == 0, [-1]])
def test_slicing_keeps_each_sample_with_its_own_points(rows):
    inputs, outputs, points = random((6, 5)), random((6, 7)), random((6, 7, 2))
    part = bw.Dataset(inputs, outputs, points)[rows]
    assert len(part) == len(inputs[rows])
    for found, whole in (part.inputs, inputs), (part.outputs, outputs), (part.points, points):
        assert_array_equal(found, whole[rows])


def spoiled(value):
    values = random((6, 5))
    values[4, 2] = value
    return values


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((random((6, 5)), random((7, 8))), "6 samples in the inputs.*but 7"),
        ((random((6, 5)), random((8, 6))), "swapped"),
        ((random((5, 9)), random((5, 9)), np.arange(5)), "swapped: samples come first"),
        ((random((6, 5)), random((6, 4, 3)), (X, T)), "swapped: the grid is 3×4"),
        ((random((6, 5)), random((6, 9)), random((5, 9))), r"swapped: give the points as \(count"),
        ((random((6, 5)), random((6, 2, 9)), random((9, 2))), "components come last"),
        ((random((6, 5)), random((6, 8, 20)), np.arange(8)), "vector of up to 9"),
        ((random((6, 5)), random((6, 9)), np.arange(8)), "each of the 8 points"),
        ((random((6, 5)), random((6, 9)), random((4, 9, 1))), "points for 4 samples"),
        ((random((6, 9)), spoiled(np.inf)), "infinite value in the outputs at sample 4"),
        ((["1.5", "2.5", "n/a", "4"], random((4, 9))), "'n/a' among the numbers"),
        ((["oak", "ash", "Oak"], random((3, 9))), "both 'Oak' and 'oak'"),
        ((["steel", None, "brass"], random((3, 9))), "None among the text.*sample 1"),
        ((random((2, 5)), [random(3), random(4)]), "`points` as a list"),
        ((random((2, 5)), [random(3), random(4)], [random(4), random(3)]), "do not match"),
        ((random((6, 5)), random((6, 7, 3)), (X, random((7, 2)))), "swapped: the grid is 3×7"),
        (([[1, 2], [3]], random((2, 9))), "rectangular"),
        ((random((0, 5)), random((0, 9))), "at least one sample"),
        (({"speed": random((6, 3))}, random((6, 9)), None, {"sped": X}), "Did you mean 'speed'"),
        ((random((6, 5)), {"a": random((6, 9)), "b": random((6, 8))}), "same points"),
        ((random((6, 5)), random((6, 9)), None, random((6, 5, 1))), "differ from sample to sample"),
    ],
)
def test_errors_name_their_cause(arguments, message):
    with pytest.raises(bw.BranchworkError, match=message):
        bw.Dataset(*arguments)


@pytest.mark.parametrize("suffix", [".h5", ".npz"])
def test_saving_loses_nothing(tmp_path, suffix):
    scattered = bw.Dataset(random((5, 4)), random((5, 6)), random((5, 6, 2)))
    for data in river(), scattered:
        data.save(tmp_path / f"data{suffix}")
        assert_same(bw.read(tmp_path / f"data{suffix}"), data)
    assert isinstance(bw.read(tmp_path / f"data{suffix}").inputs, np.ndarray)


@pytest.mark.parametrize("suffix", [".h5", ".npz"])
def test_files_of_format_1_still_read(suffix):
    path = Path(__file__).parent / "fixtures" / f"format1{suffix}"
    assert_same(bw.read(path), river())
    assert_array_equal(bw.read(path, outputs="c").outputs, river().outputs["c"])


def test_coordinates_may_be_rows():
    points = random((9, 2))
    assert_array_equal(bw.Dataset(random((6, 5)), random((6, 9)), points.T).points, points)


def test_masked_entries_become_nan():
    masked = np.ma.masked_equal(spoiled(9), 9)
    assert np.argwhere(np.isnan(bw.Dataset(masked, masked).outputs)).tolist() == [[4, 2]]


@pytest.mark.parametrize("suffix", [".h5", ".npz"])
@pytest.mark.parametrize("groups", [[7, 7, 2, 2, 9], ["Köln", "Köln", "b", "b", "c"]])
def test_groups_and_units_are_sliced_and_saved(tmp_path, suffix, groups):
    units = {"v": "m/s", "v[0]": "km", "output": "K", "points[0]": "m"}
    data = bw.Dataset({"v": random((5, 4))}, random((5, 3)), X, groups=groups, units=units)
    assert [batch.groups.tolist() for batch in data.batches(3)] == [groups[:3], groups[3:]]
    data[[4, 0]].save(tmp_path / f"data{suffix}")
    found = bw.read(tmp_path / f"data{suffix}")
    assert (found.groups.tolist(), found.units) == ([groups[4], groups[0]], units)


def test_groups_are_read_by_name(tmp_path):
    np.savez(tmp_path / "d.npz", a=random((4, 5)), u=random((4, 3)), run=[1, 1, 2, 2])
    assert bw.read(tmp_path / "d.npz", groups="run").groups.tolist() == [1, 1, 2, 2]


def test_chunks_join_in_order():
    assert_same(storage.concatenate(river().batches(2), 5), river())


def test_a_failed_write_leaves_the_old_file(tmp_path):
    river().save(tmp_path / "data.h5")
    with pytest.raises(bw.BranchworkError, match="Got 2 samples"):
        dataset_file.write(tmp_path / "data.h5", [river()[:2]], 5)
    assert_same(bw.read(tmp_path / "data.h5"), river())
    assert [path.name for path in tmp_path.iterdir()] == ["data.h5"]


@pytest.mark.parametrize("suffix", [".h5", ".npz"])
def test_a_full_disk_is_an_error_and_no_crash(tmp_path, suffix):
    pytest.importorskip("resource")
    code = f"""if True:
        import resource, numpy as np, branchwork as bw
        data = bw.Dataset(np.ones((50, 100)), np.ones((50, 100)))
        for room in 100, 9000, 80_000:
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
            try:
                data.save("data{suffix}")
            except OSError as error:
                print(error.errno)
    """
    errors = subprocess.check_output([sys.executable, "-B", "-c", code], cwd=tmp_path)
    assert list(map(int, errors.split())) == [errno.EFBIG] * 3
    assert not list(tmp_path.iterdir())


def test_a_newer_format_is_refused(tmp_path):
    with h5py.File(tmp_path / "new.h5", "w") as file:
        file["branchwork"] = np.frombuffer(json.dumps({"version": 3}).encode(), np.uint8)
    with pytest.raises(bw.BranchworkError, match=r"format 3.*Upgrade"):
        bw.read(tmp_path / "new.h5")


def test_importing_loads_no_heavy_library():
    code = "import sys; from branchwork.data.io import reading, model_inputs; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"jax", "h5py", "scipy", "torch", "python_calamine"} & set(loaded)


def test_an_empty_mesh_is_refused():
    with pytest.raises(bw.BranchworkError):
        bw.Dataset(np.ones((6, 6, 2)), np.ones(6), sensors=np.ones((6, 2, 0)))
