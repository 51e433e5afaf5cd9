import contextlib
import dataclasses
import json
import subprocess
import sys

import numpy as np
import pytest
import safetensors
import safetensors.numpy
import toys
from hypothesis import given, settings
from hypothesis import strategies as st

import branchwork as bw
from branchwork.cli.summary import describe
from branchwork.model import storage


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name in ("fitted", "built"):
        getattr(toys, name)().save(folder / name)
    return folder


def parts(path):
    with safetensors.safe_open(path, "numpy") as file:
        return file.metadata(), safetensors.numpy.load_file(path)


def test_a_saved_model_gives_the_same_bits(files, tmp_path):
    model, inputs = toys.several(), toys.plume(3, 0).inputs
    model.save(tmp_path / "m.bw")
    again = bw.load(tmp_path / "m.bw")
    inputs["inflow"][0, 4] = np.nan
    np.testing.assert_equal(again.interval(inputs), model.interval(inputs))
    assert again.summary() == model.summary()
    built, u = bw.load(files / "built"), np.sin(toys.built().sensors[:, 0])
    np.testing.assert_array_equal(built.predict(u), toys.built().predict(u))
    assert built.summary() == toys.built().summary()


@given(st.floats(0, 1, exclude_max=True), st.booleans())
def test_a_cut_or_a_changed_byte_is_found(files, place, cut):
    whole = (files / "fitted").read_bytes()
    k = int(place**3 * len(whole))  # The header is short, and deserves most of the trials.
    (files / "bad").write_bytes(
        whole[:k] + (b"" if cut else bytes([whole[k] ^ 4]) + whole[k + 1 :])
    )
    with pytest.raises(bw.BranchworkError, match=r"damaged|format version"):
        bw.load(files / "bad")


def test_other_files_are_refused(tmp_path):
    np.savez(tmp_path / "data.npz", x=np.ones(3))
    safetensors.numpy.save_file({"x": np.ones(3)}, tmp_path / "other")
    for name in ("data.npz", "other"):
        with pytest.raises(bw.BranchworkError, match="not a Branchwork model"):
            bw.load(tmp_path / name)
    for path in (tmp_path, tmp_path / "absent.bw"):
        with pytest.raises(bw.BranchworkError, match="no model file"):
            bw.load(path)


def test_a_newer_version_asks_for_an_upgrade(files, tmp_path):
    header, arrays = parts(files / "fitted")
    safetensors.numpy.save_file(arrays, tmp_path / "m", header | {"version": "3"})
    with pytest.raises(bw.BranchworkError, match=r"version 3.*Upgrade"):
        bw.load(tmp_path / "m")


def nested(depth):
    """Each graph uses the one before twice as a gadget."""
    twice = [{"op": "exp", "args": [k], "attrs": {}} for k in (0, 1)]
    bodies = [{}] + [{"body": k} for k in range(depth)]
    return [
        {"inputs": [[0]], "nodes": [x | body for x in twice], "outputs": [2]} for body in bodies
    ]


def lone(*nodes):
    entries = [{"op": op, "args": args, "attrs": attrs} for op, args, attrs in nodes]
    return {"inputs": [[1]], "nodes": entries, "outputs": [len(nodes)]}


def endless():
    turns = {"length": 10**15, "states": 1, "sliced": 0}
    outer = lone(("loop", [0], turns), ("item", [1], {"index": 0}))
    outer["nodes"][0]["body"] = 0
    return [lone(), outer]


@pytest.mark.parametrize(
    "table",
    [
        nested(60),
        endless(),
        [lone(("number", [], {"value": 1}), ("broadcast", [1], {"to": [2**33]}))],
        [lone(("broadcast", [0], {"to": [2**20, 2**20]}))],
    ],
)
def test_a_short_file_cannot_ask_for_endless_work_or_memory(files, tmp_path, table):
    header, arrays = parts(files / "fitted")
    header["content"] = json.dumps(json.loads(header["content"]) | {"graphs": table})
    header["sha256"] = storage._digest(header["content"], arrays)
    safetensors.numpy.save_file(arrays, tmp_path / "m", header)
    with pytest.raises(bw.BranchworkError, match=r"limit|come to more than"):
        bw.load(tmp_path / "m")


def places(value):
    """Every (container, key) in a JSON value."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


ODD = [None, -1, 0, 1, 3, 10**12, 0.5, float("nan"), "", "0", "loop", [], [0], [[]], {}, True]


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=400)
@given(st.sampled_from(["fitted", "built"]), st.randoms(), st.sampled_from([*ODD, "delete"]))
def test_a_changed_record_with_a_valid_checksum_loads_or_fails_cleanly(files, name, random, value):
    header, arrays = parts(files / name)
    content = json.loads(header["content"])
    container, key = random.choice(list(places(content[random.choice(["model", "graphs"])])))
    if value == "delete":
        del container[key]
    else:
        container[key] = value
    header["content"] = json.dumps(content)
    header["sha256"] = storage._digest(header["content"], arrays)
    safetensors.numpy.save_file(arrays, files / "changed", header)
    with contextlib.suppress(bw.BranchworkError):
        model = bw.load(files / "changed")
        assert "DeepONet" in describe(model.summary())
        if name == "fitted":
            model.interval(np.r_[np.nan, toys.waves(1, 0)[0, 1:]], [0.3, 0.4])


@pytest.mark.parametrize("record", storage.RECORDS)
def test_every_attribute_of_a_record_has_one_name_in_the_file(record):
    fields = dataclasses.fields(storage.RECORDS[record][0])
    assert sorted(storage.attributes(record).values()) == sorted(field.name for field in fields)


def test_the_file_keeps_its_own_names_for_renamed_classes_and_attributes():
    model = json.loads(storage.packed(toys.fitted())[0])["model"]["DeepONet"]
    assert list(model["inputs"]["dict"]["u"]["Port"]["spread"]) == ["Spread"]


def test_a_summary_needs_no_jax(files):
    code = f"import sys, branchwork as bw; bw.load({str(files / 'built')!r}).summary(); "
    subprocess.run([sys.executable, "-c", code + "assert 'jax' not in sys.modules"], check=True)
