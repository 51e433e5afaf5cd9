import csv
import subprocess
import sys

import numpy as np
import pytest
import toys

from branchwork.data.io.model_inputs import InputSamples
from branchwork.model import streaming


@pytest.fixture
def folder(tmp_path):
    toys.fitted().save(tmp_path / "m.bw")
    toys.several().save(tmp_path / "plume.bw")
    return tmp_path


def test_info_shows_the_budget_without_importing_jax_or_scipy(cli, folder):
    assert cli("info", "plume.bw", "--json")["outputs"] == {"depth": [9, 6], "flux": [9, 6, 2]}
    command = [sys.executable, "-X", "importtime", "-m", "branchwork", "info", folder / "m.bw"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "calibrated on 60 held-out runs" in done.stdout
    assert "jax" not in done.stderr
    assert "scipy" not in done.stderr


def test_predict_takes_other_sensors_gaps_and_points_and_gives_bars(cli, folder):
    x, points = np.linspace(0, 1, 25), np.array([0.2, 0.9])
    u = toys.waves(3, 0, x)
    u[1, 4] = np.nan
    for name, values in {"u": u, "x": x, "y": points}.items():
        np.save(folder / name, values)
    options = "--sensors", "x.npy", "--points", "y.npy", "--coverage", 0.9, "--json"
    assert cli("predict", "m.bw", "u.npy", "-o", "o.npz", *options)["samples"] == 3
    found, expected = np.load(folder / "o.npz"), toys.fitted().interval(u, points, 0.9, sensors=x)
    np.testing.assert_allclose([found["low"], found["high"]], expected)
    np.testing.assert_allclose(found["s"], toys.fitted().predict(u, points, x))


def test_predict_refuses_other_units_and_writes_nothing(cli, folder):
    np.save(folder / "u.npy", 1000 * toys.waves(3, 0))
    assert "training range" in cli("predict", "m.bw", "u.npy", "-o", "o.npy", fails=True)
    assert "also read" in cli("predict", "m.bw", "u.npy", "-o", "u.npy", fails=True)
    assert not (folder / "o.npy").exists()


def test_a_stream_gives_the_batches_in_order(monkeypatch):
    monkeypatch.setattr(streaming, "BATCH_VALUES", 500)
    u = toys.waves(20, 0)
    u[13] *= 4
    stream = streaming.Stream(toys.fitted(), InputSamples({"u": u}, {}))
    with pytest.warns(UserWarning, match="sample 13"):
        parts = [part["s"] for part in stream]
    assert (len(parts), stream.shapes, stream.unfamiliar) == (4, {"s": [20, 40]}, [13])
    np.testing.assert_allclose(np.vstack(parts), toys.fitted().predict(u, extrapolate=True))


def test_evaluate_reports_and_draws(cli, folder):
    toys.plume(30, 3).save(folder / "test.npz")
    found = cli("evaluate", "plume.bw", "test.npz", "--plot", "p.png", "--json")
    assert found["median"] < found["relative_l2"] < 0.02 < found["worst"]
    assert found["coverage"] > 0.85
    assert (folder / "p.png").read_bytes().startswith(b"\x89PNG")


def test_invert_reads_a_table_of_measurements(cli, folder):
    u = toys.waves(1, 3)[0]
    rows = np.c_[toys.X, toys.operator(u)]
    np.savetxt(folder / "seen.csv", rows, delimiter=",", header="x,s", comments="")
    assert cli("invert", "m.bw", "seen.csv", "-o", "u.csv", "--noise", 1e-4, "--json")["misfit"] < 2
    with (folder / "u.csv").open() as file:
        (row,) = csv.DictReader(file)
    assert float(row["mean(1)"]) == pytest.approx(u[-1], abs=4 * float(row["std(1)"]))


def test_export_reports_its_check(cli, folder):
    found = cli("export", "m.bw", "--json")
    assert found["inputs"] == {"u": ["batch", 40], "points": ["count", 1]}
    assert found["difference"] < 1e-12
    assert (folder / "m.onnx").exists()


def test_evaluate_takes_the_models_names_where_the_file_is_unclear(cli, tmp_path):
    data = toys.samples(20, 5)
    toys.fitted().save(tmp_path / "m.bw")
    np.savez(tmp_path / "named.npz", u=data.inputs, s=data.outputs, spare=data.outputs**2)
    assert cli("evaluate", "m.bw", "named.npz", "--json")["relative_l2"] < 0.02
