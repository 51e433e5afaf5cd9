import contextlib
import io
import itertools
import pickle
import tracemalloc
import warnings
import zipfile
import zlib
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.io import savemat

import branchwork as bw
from branchwork.data import lazy, limits
from branchwork.data.formats import containers

WHOLE = np.arange(7 * 5 * 6.0).reshape(7, 5, 6)
FIXTURE = Path(__file__).parent / "fixtures" / "format1.npz"


@contextlib.contextmanager
def memory_below(size):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < size
    finally:
        tracemalloc.stop()


def npy_header(shape, descr):
    stream = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        stream, {"shape": shape, "descr": descr, "fortran_order": False}
    )
    return stream.getvalue()


@pytest.fixture(scope="module")
def on_disk(tmp_path_factory):
    path = tmp_path_factory.mktemp("lazy") / "arrays.h5"
    with h5py.File(path, "w") as file:
        file.update({"plain": WHOLE, "matlab": WHOLE.T})
        file["matlab"].attrs["MATLAB_class"] = np.bytes_("double")
    return [entry.values for entry in containers.open_entries(path).values()]


@given(
    st.slices(7) | st.lists(st.integers(-7, 6), min_size=1),
    st.slices(5) | st.integers(-5, 4),
    st.slices(7),
)
def test_views_on_disk_agree_with_numpy(on_disk, rows, columns, again):
    for array in on_disk:
        assert_array_equal(
            array.view(rows, columns)[again], WHOLE[rows][:, columns][again], strict=True
        )
        assert_array_equal(array[2, columns], WHOLE[2, columns])


def test_a_file_of_8_gb_is_read_in_batches(tmp_path):
    with h5py.File(tmp_path / "big.h5", "w") as file:
        form = {"chunks": (1, 201, 1024), "compression": "gzip"}
        tensor = file.create_dataset("tensor", (10_000, 201, 1024), "f4", **form)
        zeros = zlib.compress(bytes(201 * 1024 * 4))
        for row in range(10_000):
            tensor.id.write_direct_chunk((row, 0, 0), zeros)
        tensor[9000] = np.arange(201)[:, None] + 1
        tensor[9990, 7, 8] = np.inf
        file.update({"x-coordinate": np.arange(1024), "t-coordinate": np.arange(202)})
    with memory_below(120e6):
        data = bw.read(tmp_path / "big.h5")
        assert data.on_disk
        assert (data.inputs.shape, data.outputs.shape) == ((10_000, 1024), (10_000, 201, 1024))
        assert sum(batch.inputs.sum() for batch in data[8950:9070].batches()) == 1024
        assert_array_equal(data[[9000, 3]].output.gridded[:, 200, 0], [201, 0])
        with pytest.raises(
            bw.BranchworkError, match=r"infinite.*'tensor'.*sample 9990, entry 7, 8"
        ):
            list(data[9980:].batches())


def test_our_own_files_stay_on_disk_too(tmp_path, monkeypatch):
    monkeypatch.setattr(lazy, "IN_MEMORY_BYTES", 100)
    bw.Dataset(WHOLE[:, 0], WHOLE).save(tmp_path / "data.h5")
    data = bw.read(tmp_path / "data.h5", stride=2)[::-1]
    assert data.on_disk
    data.save(tmp_path / "thin.h5")
    assert_array_equal(bw.read(tmp_path / "thin.h5").outputs, WHOLE[::-1, ::2, ::2])


@pytest.mark.parametrize("shape", [(10**7, 10**7), (2, 10**9), (10**10, 1)])
def test_hdf5_that_claims_too_much(tmp_path, shape):
    with h5py.File(tmp_path / "vast.h5", "w") as file:
        for name in "au":
            file.create_dataset(name, shape, "f4", chunks=(1, 1))
    with memory_below(1e6), pytest.raises(bw.BranchworkError, match="the limit is"):
        bw.read(tmp_path / "vast.h5")


@pytest.mark.parametrize("order", "CF")
def test_large_numpy_files_stay_on_disk(tmp_path, monkeypatch, order):
    monkeypatch.setattr(lazy, "IN_MEMORY_BYTES", 100)
    values = np.asarray(WHOLE, ">f4", order=order)
    np.save(tmp_path / "u.npy", values)
    np.savez(tmp_path / "data.npz", a=values[:, 0], u=values)
    for outputs in "u", tmp_path / "u.npy":
        data = bw.read(tmp_path / "data.npz", "a", outputs, stride=2)[[5, 1, 1]]
        assert data.on_disk
        assert_array_equal(data.output.gridded, WHOLE[[5, 1, 1], ::2, ::2])
        assert_array_equal(data.loaded().inputs, WHOLE[[5, 1, 1], 0, ::2])


@pytest.mark.parametrize("compressed", [False, True])
def test_any_byte_of_a_matlab_file_may_be_wrong(tmp_path, compressed):
    """SciPy alone would end the process on some of these."""
    path = tmp_path / "data.mat"
    savemat(path, {"a": WHOLE[:2, 0], "z": 1j, "u": WHOLE[:2, 1]}, do_compression=compressed)
    whole = path.read_bytes()
    assert_array_equal(bw.read(path).outputs, WHOLE[:2, 1])
    for place, flip in itertools.product(range(124, len(whole)), (8, 128)):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ flip]) + whole[place + 1 :])
        with contextlib.suppress(bw.BranchworkError), warnings.catch_warnings(action="ignore"):
            assert len(bw.read(path)) == 2


def test_a_header_that_lies(tmp_path):
    (tmp_path / "lie.npy").write_bytes(npy_header((10**5, 10**4), "<f8"))
    with memory_below(1e6), pytest.raises(bw.BranchworkError, match="cannot fit"):
        bw.read(tmp_path / "lie.npy")


def test_a_zip_bomb(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "EXPANSION_FREE_BYTES", 10**6)
    np.savez_compressed(tmp_path / "bomb.npz", a=np.zeros((1000, 1000)))
    with memory_below(1e6), pytest.raises(bw.BranchworkError, match="packed into"):
        bw.read(tmp_path / "bomb.npz")


def test_other_files_are_not_followed(tmp_path):
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["secret"] = WHOLE
    with h5py.File(tmp_path / "link.h5", "w") as file:
        file.update({"a": WHOLE, "u": h5py.ExternalLink(tmp_path / "other.h5", "secret")})
    with pytest.raises(bw.BranchworkError, match="a link to another file"):
        bw.read(tmp_path / "link.h5", "a", "u")
    with h5py.File(tmp_path / "stored.h5", "w") as file:
        file.create_dataset("u", (2, 4), "u1", external=[(tmp_path / "other.h5", 0, 8)])
    with pytest.raises(bw.BranchworkError, match="points to other files"):
        bw.read(tmp_path / "stored.h5")


def test_a_pickle_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    np.savez(tmp_path / "trap.npz", X=np.array([Trap()]), y=WHOLE)
    with pytest.raises(bw.BranchworkError, match="could run code"):
        bw.read(tmp_path / "trap.npz")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_object_arrays_in_every_protocol(tmp_path, protocol):
    content = pickle.dumps(np.array({"a": WHOLE.astype(">f4"), "u": WHOLE.T.copy().T}), protocol)
    (tmp_path / "data.npy").write_bytes(npy_header((), "|O") + content)
    data = bw.read(tmp_path / "data.npy")
    assert_array_equal([data.inputs, data.outputs], [WHOLE, WHOLE])


def test_a_pickle_that_unfolds_without_end(tmp_path):
    tree = [WHOLE]
    for _ in range(60):
        tree = [tree, tree]
    (tmp_path / "tree.npy").write_bytes(npy_header((), "|O") + pickle.dumps(tree))
    with pytest.raises(bw.BranchworkError, match="the limit is"):
        bw.read(tmp_path / "tree.npy")


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".h5", ".mat", ".xlsx", ".csv", ".json"])
@pytest.mark.parametrize("content", [b"", FIXTURE.read_bytes()[:700]], ids=["empty", "cut"])
def test_damaged_files_are_named(tmp_path, suffix, content):
    (tmp_path / f"broken{suffix}").write_bytes(content)
    with pytest.raises(bw.BranchworkError, match=f"broken{suffix}"):
        bw.read(tmp_path / f"broken{suffix}")


@given(st.data())
def test_any_byte_of_our_file_may_be_wrong(tmp_path_factory, draw):
    path = tmp_path_factory.getbasetemp() / "fuzz.npz"
    with zipfile.ZipFile(FIXTURE) as source, zipfile.ZipFile(path, "w") as target:
        victim = draw.draw(st.sampled_from(source.namelist()))
        for name in source.namelist():
            content = bytearray(source.read(name))
            if name == victim:
                content[draw.draw(st.integers(0, len(content) - 1))] = draw.draw(
                    st.integers(0, 255)
                )
            target.writestr(name, content)
    with contextlib.suppress(bw.BranchworkError):
        assert len(bw.read(path)) == 5
