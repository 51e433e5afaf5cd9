"""Fits that are killed, and fits on several devices and processes."""

import contextlib
import json
import os
import subprocess
import sys
import threading
from itertools import count

import numpy as np
import pytest
from clusters import free_port, running, wait_until

import branchwork as bw
from branchwork.cli import cluster
from branchwork.train import race
from branchwork.train.candidate import Effort
from branchwork.train.optimise import devices, resuming
from branchwork.train.optimise.loop import Loop, State

ROUNDS = 0.05, 0.15
# The command with short rounds, keeping every state so that a test need not wait.
SHORT = (
    f"from branchwork.train import race; from branchwork.train.optimise import resuming\n"
    f"race.ROUNDS = {ROUNDS}; resuming.INTERVAL = 0\n"
    "from branchwork.cli import main; main()"
)
ARGUMENTS = "fit", "data.npz", "--branch", "mlp", "-o", "model.bw", "--json"


@pytest.fixture(scope="module")
def data():
    inputs = np.random.default_rng(0).uniform(-1, 1, (120, 2))
    return bw.Dataset(inputs, np.sin(inputs @ np.linspace([1, 2], [2, -1], 9).T))


@pytest.fixture(scope="module")
def alone(data):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(race, "ROUNDS", ROUNDS)
        return bw.fit(data, branch="mlp")


@pytest.fixture
def options(data, tmp_path):
    data.save(tmp_path / "data.npz")
    env = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    return {"cwd": tmp_path, "env": env, "stdout": subprocess.PIPE}


def regression(factor=1.0):
    """A loop whose answer is the weights 1, 2, 3, 4 over `factor`."""
    x = np.random.default_rng(0).normal(size=(64, 4)).astype(np.float32)
    y = x @ np.arange(1, 5, dtype=np.float32)

    def loss(weights, batch, step):
        return ((factor * batch[0] @ weights["w"].ravel() - batch[1]) ** 2).mean()

    return Loop(loss, (x, y), State.of({"w": np.zeros((1, 2, 2))}), 8, 0.1, 1.0, 10**6, 0)


def stopped_after(chunks, work, deadline=None):
    """An allowance that is cancelled part of the way."""
    cancelled, calls = threading.Event(), count()
    return Effort(work, deadline, cancelled, lambda _: next(calls) < chunks or cancelled.set())


def test_the_loop_trains_any_tree_of_weights():
    x = np.random.default_rng(0).normal(size=(64, 3)).astype(np.float32)

    def loss(weights, x, step):
        slopes, (offset,) = weights["slopes"], weights["others"]
        return ((x @ slopes + offset - x[:, 0] - 2) ** 2).mean()

    state = State.of({"slopes": np.zeros(3), "others": (0.0,)})
    found = Loop(loss, x, state, 8, 0.1, 1.0, 10**6, 0).run(Effort(400))
    np.testing.assert_allclose([*found["slopes"], *found["others"]], [1, 0, 0, 2], atol=0.02)


def test_a_killed_fit_goes_on_to_the_same_model(tmp_path, options, data, alone):
    with running("-c", SHORT, *ARGUMENTS, **options) as command:
        wait_until(lambda: list(tmp_path.glob("*.checkpoint/*.piece")), command)
    assert not (tmp_path / "model.bw").exists()
    with running("-c", SHORT, *ARGUMENTS, **options) as command:
        assert json.loads(command.communicate()[0])
    found = bw.load(tmp_path / "model.bw").predict(data.inputs)
    np.testing.assert_array_equal(found, alone.predict(data.inputs))
    assert not (tmp_path / "model.bw.checkpoint").exists()


def test_a_round_goes_on_from_its_own_state_only(tmp_path, monkeypatch):
    monkeypatch.setattr(resuming, "INTERVAL", 0)
    whole, fractions = regression().run(Effort(400))["w"], []
    with resuming.keeping(tmp_path):
        regression().run(stopped_after(10, 400))
        resumed = regression().run(Effort(400, notify=fractions.append))["w"]
        other = regression(2.0).run(Effort(400))["w"]
    assert fractions[0] > 0.5
    np.testing.assert_array_equal(resumed, whole)
    np.testing.assert_allclose([whole.ravel(), 2 * other.ravel()], [[1, 2, 3, 4]] * 2, atol=0.02)


def test_a_round_goes_on_where_the_processor_rounds_differently(tmp_path, monkeypatch):
    monkeypatch.setattr(resuming, "INTERVAL", 0)
    fractions = []
    with resuming.keeping(tmp_path):
        regression().run(stopped_after(10, 400))
        regression(1 + 3e-7).run(Effort(400, notify=fractions.append))
    assert fractions[0] > 0.5


def test_a_round_by_the_clock_takes_only_the_time_that_was_left(tmp_path, monkeypatch):
    monkeypatch.setattr(resuming, "INTERVAL", 0)
    monkeypatch.setattr(devices, "now", count().__next__)
    with resuming.keeping(tmp_path):
        regression().run(stopped_after(30, 1, devices.now() + 40))
        start = devices.now()
        weights = regression().run(Effort(1, start + 40))["w"]
    assert devices.now() - start < 20
    np.testing.assert_allclose(weights.ravel(), [1, 2, 3, 4], atol=0.02)


def test_a_fit_outlives_a_checkpoint_that_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()
    with resuming.keeping(tmp_path / "file"), pytest.warns(match="without checkpoints"):
        weights = regression().run(Effort(400))["w"]
    np.testing.assert_allclose(weights.ravel(), [1, 2, 3, 4], atol=0.02)


@pytest.mark.skipif(devices.speedup() > 1, reason="Two processes cannot share one GPU.")
def test_two_processes_agree_with_one(tmp_path, options, data, alone):
    command = "-c", SHORT, *ARGUMENTS, "--coordinator", f"127.0.0.1:{free_port()}", "--process"
    with contextlib.ExitStack() as stack:
        both = [stack.enter_context(running(*command, f"{k}/2", **options)) for k in (0, 1)]
        first, second = (process.communicate(timeout=600)[0] for process in both)
    assert json.loads(first)
    assert not second
    model = bw.load(tmp_path / "model.bw")
    # Sums in another order round differently, and training carries that along.
    assert model.budget.measured == pytest.approx(alone.budget.measured, rel=0.5)
    gap = model.predict(data.inputs) - alone.predict(data.inputs)
    assert gap.std() < 2 * alone.budget.measured * data.outputs.std() < 0.01


def test_local_devices_share_each_batch():
    """Six devices take a batch of 8 in halves, three times over."""
    script = (
        "import runpy, sys; from branchwork.train.optimise import devices\n"
        "tests = runpy.run_path(sys.argv[1]); assert devices.share(8) == 4\n"
        "print(tests['regression']().run(tests['Effort'](40))['w'].tolist())"
    )
    env = os.environ | {"JAX_NUM_CPU_DEVICES": "6", "PYTHONPATH": os.pathsep.join(sys.path)}
    with running("-c", script, __file__, env=env, stdout=subprocess.PIPE) as command:
        shared = json.loads(command.communicate()[0])
    np.testing.assert_allclose(shared, regression().run(Effort(40))["w"], rtol=1e-3)


@pytest.mark.parametrize(
    "given", [(None, "0/2"), ("127.0.0.1:1", None), ("127.0.0.1", "0/2"), ("127.0.0.1:1", "2/2")]
)
def test_half_given_processes_are_refused(given):
    with pytest.raises(bw.BranchworkError, match="--coordinator HOST:PORT"):
        cluster.join(*given)
