"""`generate` on workers that die, in commands that are killed, and on a disk that fills."""

import multiprocessing
import os
import resource
import subprocess
import threading
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor

import numpy as np
import pytest
from clusters import dask_cluster, free_port, running, wait_until

import branchwork as bw
from branchwork.runtime import checkpoints, files, workers
from branchwork.solvers.sampling import saving
from branchwork.solvers.sampling.generate import GenerationPlan

PROBLEM, COUNT = "diffusion-reaction", 420
# The command, keeping every chunk so that a test need not wait.
EAGER = (
    "from branchwork.solvers.sampling import saving; saving.INTERVAL = 0\n"
    "from branchwork.cli import main; main()"
)
ARGUMENTS = "generate", PROBLEM, "-n", COUNT, "--points", "12x6", "--tol", "1e-3", "-o", "data.h5"


@pytest.fixture(scope="module")
def local():
    return bw.generate(PROBLEM, COUNT, points=(12, 6), tol=1e-3)


def assert_same(data, other):
    np.testing.assert_array_equal(data.inputs, other.inputs)
    np.testing.assert_array_equal(data.outputs, other.outputs)
    assert data.metadata["accuracy"] == other.metadata["accuracy"]


def pieces(folder):
    return list(folder.glob("*.checkpoint/*.piece"))


class Counting(Executor):
    """Runs tasks at once. The submissions numbered in `deaths` lose their worker."""

    def __init__(self, deaths=()):
        self.tasks, self.deaths = [], deaths

    def submit(self, function, task):
        self.tasks.append(task)
        future = Future()
        if len(self.tasks) in self.deaths:
            future.set_exception(BrokenExecutor())
        else:
            future.set_result(function(task))
        return future


def test_a_dead_worker_costs_only_its_task():
    executor = Counting(deaths=[2])
    assert list(workers.results(abs, [-1, -2, -3], executor)) == [1, 2, 3]
    assert executor.tasks == [-1, -2, -3, -2]
    with pytest.raises(bw.BranchworkError, match="killed every worker"):
        list(workers.results(abs, [-1], Counting(deaths=range(9))))


def test_a_broken_process_pool_is_finished_here(local):
    class Doomed(ProcessPoolExecutor):
        def submit(self, function, start):
            return super().submit(*((os._exit, 1) if start == 100 else (function, start)))

    with Doomed(1, multiprocessing.get_context("spawn")) as pool, pytest.warns(match="worker died"):
        assert_same(bw.generate(PROBLEM, COUNT, points=(12, 6), tol=1e-3, executor=pool), local)


def test_a_cluster_that_loses_a_worker_gives_the_local_result(tmp_path, local):
    with (
        dask_cluster(tmp_path) as (address, (first, _)),
        running("-c", EAGER, *ARGUMENTS, "--cluster", address, cwd=tmp_path) as command,
    ):
        wait_until(lambda: pieces(tmp_path), command)
        first.kill()
        assert command.wait() == 0
    assert_same(bw.read(tmp_path / "data.h5"), local)


@pytest.mark.parametrize("address", ["tcp://127.0.0.1:PORT", "nonsense://127.0.0.1", ""])
def test_a_missing_scheduler_is_named(address, monkeypatch):
    monkeypatch.setattr(workers, "CONNECT_SECONDS", 0.1)
    with (
        pytest.raises(bw.BranchworkError, match="dask scheduler"),
        workers.cluster(address.replace("PORT", str(free_port()))),
    ):
        pass


def test_a_killed_command_goes_on(tmp_path, local):
    (tmp_path / "data.h5").write_text("an older file")
    with running("-c", EAGER, *ARGUMENTS, cwd=tmp_path) as command:
        wait_until(lambda: pieces(tmp_path), command)
    assert (tmp_path / "data.h5").read_text() == "an older file"
    plan, executor = GenerationPlan.of(PROBLEM, COUNT, 0, (12, 6), 1e-3), Counting()
    with files.producing([tmp_path / "data.h5"]):
        saving.save(plan, tmp_path / "data.h5", executor)
    assert 0 not in executor.tasks
    assert_same(bw.read(tmp_path / "data.h5"), local)
    assert [x.name for x in tmp_path.iterdir()] == ["data.h5"]


def test_a_full_disk_spares_the_older_file(tmp_path):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, 150_000))

    (tmp_path / "data.h5").write_text("an older file")
    options = {"cwd": tmp_path, "stderr": subprocess.PIPE, "preexec_fn": small_disk}
    with running("-m", "branchwork", *ARGUMENTS, **options) as command:
        assert command.communicate()[1].splitlines()[-1].startswith("Error: ")
    assert (tmp_path / "data.h5").read_text() == "an older file"
    assert not list(tmp_path.rglob(".branchwork-*"))


def test_a_piece_that_cannot_be_kept_stops_the_threads(tmp_path, monkeypatch):
    def full(*_):
        raise OSError("The disk is full.")

    monkeypatch.setattr(saving, "INTERVAL", 0)
    monkeypatch.setattr(saving.Checkpoint, "save", full)
    plan = GenerationPlan.of(PROBLEM, COUNT, 0, (12, 6), 1e-3)
    next(iter(saving.run(plan, [0])))  # This starts the threads that last.
    before = set(threading.enumerate())
    with pytest.raises(OSError, match="full") as failure:
        saving.save(plan, tmp_path / "data.h5")
    assert failure.traceback  # It holds the frames, so nothing has been collected.
    assert set(threading.enumerate()) <= before


def test_a_file_that_no_disk_holds_is_refused_at_once(tmp_path):
    with pytest.raises(bw.BranchworkError, match="free"):
        saving.save(GenerationPlan.of(PROBLEM, 10**8, 0, (1000, 1000), None), tmp_path / "data.h5")


def test_pieces_of_other_settings_and_damaged_ones_are_not_taken(tmp_path):
    def kept(**settings):
        return checkpoints.Checkpoint(tmp_path, settings)

    kept(seed=1, x=np.zeros(3)).save("a", {"values": np.arange(50.0), "error": 0.5})
    assert kept(x=np.zeros(3), seed=1).load("a")["values"].sum() == 1225
    assert kept(seed=2, x=np.zeros(3)).load("a") is None
    assert kept(seed=1, x=np.zeros((3, 1))).load("a") is None
    (piece,) = tmp_path.iterdir()
    whole = piece.read_bytes()
    for damaged in b"", whole[:-30], whole.replace(np.float64(7).tobytes(), bytes(8)):
        piece.write_bytes(damaged)
        assert kept(seed=1, x=np.zeros(3)).load("a") is None
