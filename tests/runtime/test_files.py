"""Writing never costs a user data: not a source, a mode, a link or another writer's file."""

import os
import subprocess
import sys

import numpy as np
import pytest

import branchwork as bw
from branchwork.cli import compilation
from branchwork.runtime import files, resources


def write(path, text):
    with files.atomic(path) as draft:
        draft.write_text(text)


def test_saving_keeps_the_mode_and_follows_a_link(tmp_path):
    (tmp_path / "real").touch(0o600)
    (tmp_path / "link").symlink_to("real")
    write(tmp_path / "link", "new")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").read_text() == "new"
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600


def test_read_only_files_and_pipes_are_left_alone(tmp_path):
    (tmp_path / "kept").touch(0o444)
    os.mkfifo(tmp_path / "pipe")
    for name, cause in ("kept", "read-only"), ("pipe", "no ordinary file"):
        with pytest.raises(bw.BranchworkError, match=cause):
            write(tmp_path / name, "new")
    assert (tmp_path / "kept").read_text() == ""


@pytest.mark.parametrize("spelling", ["u.npy", "sub/../u.npy", "soft.npy", "hard.npy"])
def test_no_spelling_of_a_source_is_written(tmp_path, spelling):
    np.save(tmp_path / "a.npy", np.eye(6))
    np.save(tmp_path / "u.npy", np.eye(6))
    (tmp_path / "sub").mkdir()
    (tmp_path / "soft.npy").symlink_to("u.npy")
    (tmp_path / "hard.npy").hardlink_to(tmp_path / "u.npy")
    with (
        files.producing([tmp_path / spelling]),
        pytest.raises(bw.BranchworkError, match="also read"),
    ):
        bw.read(tmp_path / "a.npy", outputs=str(tmp_path / "u.npy"))


def test_commands_spare_their_points_and_problem_files(tmp_path, cli):
    (tmp_path / "p.toml").write_text(cli("problems", "antiderivative"))
    np.savez(tmp_path / "x.npz", x=np.linspace(0, 1, 5))
    before = {x.name: x.read_bytes() for x in tmp_path.iterdir()}
    assert "also read" in cli("build", "p.toml", "-o", "p.toml", fails=True)
    assert "also read" in cli("generate", "p.toml", "--points", "x.npz", "-o", "x.npz", fails=True)
    assert {x.name: x.read_bytes() for x in tmp_path.iterdir()} == before


def test_a_second_writer_says_why_it_stops(tmp_path, cli):
    with files.producing([tmp_path / "d.h5"]):
        refusal = cli("generate", "antiderivative", "-n", 5, "-o", "d.h5", fails=True)
        write(tmp_path / "d.h5", "the first")
    assert "Another command is writing" in refusal
    assert [x.read_text() for x in tmp_path.iterdir()] == ["the first"]


def test_output_is_utf8_whatever_the_pipe():
    command = [sys.executable, "-m", "branchwork", "problems"]
    done = subprocess.run(
        command, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, capture_output=True
    )
    assert done.returncode == 0
    assert not done.stdout.decode().isascii()


def test_a_damaged_cache_of_ours_is_emptied_and_a_users_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {"XDG_CACHE_HOME": str(tmp_path)})
    warning = "Error reading persistent compilation cache entry for 'f': cut short"
    compilation.configure()
    (entry := tmp_path / "branchwork" / "f-cache").touch()
    assert not compilation.repaired("Sample 3 is unfamiliar.")
    assert compilation.repaired(warning)
    assert not entry.exists()
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(tmp_path)
    assert not compilation.repaired(warning)


def test_a_containers_limits_count(tmp_path, monkeypatch):
    (tmp_path / "job/step").mkdir(parents=True)
    limits = {"job/cpu.max": "50000 100000", "job/step/cpu.max": "max 100000"}
    for name, text in (limits | {"job/memory.max": "1000", "own": "0::/job/step"}).items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(resources, "CONTROL_GROUPS", tmp_path)
    monkeypatch.setattr(resources, "MEMBERSHIP", tmp_path / "own")
    assert (resources.cores(), resources.memory()) == (1, 0)


OVERLAPPING = """
import threading, scipy.linalg
from threadpoolctl import threadpool_info
from branchwork.runtime.resources import one_blas_thread

def threads():
    return {x["num_threads"] for x in threadpool_info()}

def later():
    with one_blas_thread():
        entered.set()
        finish.wait()

entered, finish = threading.Event(), threading.Event()
before, thread = threads(), threading.Thread(target=later)
with one_blas_thread():
    thread.start()
    entered.wait()
during = threads()
finish.set()
thread.join()
assert (during, threads()) == ({1}, before)
"""


def test_overlapping_blocks_give_blas_its_threads_back():
    env = os.environ | {"OPENBLAS_NUM_THREADS": "2"}
    assert subprocess.run([sys.executable, "-c", OVERLAPPING], env=env).returncode == 0
