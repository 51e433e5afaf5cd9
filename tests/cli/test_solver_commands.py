import numpy as np
import pytest

import branchwork as bw


@pytest.mark.parametrize("suffix", ["h5", "npz"])
def test_generate_writes_what_python_returns(cli, tmp_path, suffix):
    result = cli("generate", "advection-1d", "-n", 60, "--seed", 2, "-o", f"d.{suffix}", "--json")
    saved, data = bw.read(tmp_path / f"d.{suffix}"), bw.generate("advection-1d", 60, seed=2)
    np.testing.assert_array_equal(saved.inputs, data.inputs)
    np.testing.assert_array_equal(saved.outputs, data.outputs)
    assert saved.metadata == data.metadata
    assert result["accuracy"] == data.metadata["accuracy"]


def test_a_failed_run_leaves_the_old_file(cli, tmp_path):
    (tmp_path / "d.h5").write_text("old")
    error = cli("generate", "fisher-kpp", "--set", "nonlinearity=-50*u^2", "-o", "d.h5", fails=True)
    assert "blows up" in error
    assert (tmp_path / "d.h5").read_text() == "old"


def test_solve_prints_and_saves(cli, tmp_path):
    poisson = "solve", "advection-1d", "--set", "velocity=0"
    result = cli(*poisson, "--points", "0.25,0.5", "--json")
    assert result["values"] == pytest.approx([3 / 32, 1 / 8])
    cli(*poisson, "--points", "5", "-o", "u.csv")
    x, u = np.loadtxt(tmp_path / "u.csv", delimiter=",", skiprows=1).T
    np.testing.assert_allclose(u, x * (1 - x) / 2, atol=1e-12)


def test_problems_lists_and_prints(cli):
    assert cli("problems", "--json")["river"]["inputs"] == [
        "diffusion",
        "velocity",
        "source",
        "left",
    ]
    assert "viscosity = 0.1" in cli("problems", "burgers")
