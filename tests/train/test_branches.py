"""Each trained branch learns an operator of its kind, and the race picks among them."""

import signal
import threading

import numpy as np
import pytest
from exercises import RING, Waves, X, error, growth, ring

import branchwork as bw
from branchwork.runtime import progress
from branchwork.train import race
from branchwork.train.branches import mlp, unrolled
from branchwork.train.candidate import Brief
from branchwork.train.optimise import devices
from branchwork.train.prepare.split import split
from branchwork.train.prepare.task import Task

pytestmark = pytest.mark.filterwarnings("ignore::branchwork.model.inputs.guards.UnfamiliarInput")
U, V = Waves(160, 0), Waves(160, 1, modes=2, period=2.7)


def gain(data, branch):
    """By what factor a branch beats the linear one on unseen samples."""
    linear, model = (bw.fit(data[:130], branch=name) for name in ("linear", branch))
    assert model.details["branch"] == branch
    return error(linear, data[130:]) / error(model, data[130:])


def test_the_rational_branch_finds_burgers_and_ends_the_race():
    x, y, viscosity, time = np.arange(64) / 64, np.arange(-256, 512) / 256, 0.05, 0.1
    offsets = (x[:, None] - y) / time
    weights = np.exp(-(U.integral(y)[:, None] + offsets**2 * time / 2) / (2 * viscosity))
    data = bw.Dataset(U(x), (weights * offsets).sum(axis=2) / weights.sum(axis=2))
    model = bw.fit(data[:130])
    assert list(model.details["validation_errors"]) == ["linear", "kernel", "rational"]
    assert error(model, data[130:]) < 1e-5


def test_the_race_gives_its_last_round_to_the_structured_branch(rounds, tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "ACCELERATOR_SPEEDUP", 1)  # The same work on any device.
    rounds(0.4, 1.0)
    stages, leaders = set(), []
    with progress.listening(lambda stage, _: stages.add(stage)):
        model = bw.fit(ring(130), watch=leaders.append)
    errors = [x.budget.measured for x in leaders]
    assert {"Round 1 of 2: rational, unrolled, recurrent, mlp", "Round 2 of 2: unrolled"} <= stages
    assert errors == sorted(errors, reverse=True)
    model.save(tmp_path / "m.bw")
    found = error(bw.load(tmp_path / "m.bw"), ring(30, 1))
    assert found < model.details["validation_errors"]["kernel"] / 4


def test_the_unrolled_branch_serves_several_fields_on_a_square(rounds):
    rounds(1.0)
    a, b, x = U(X)[:, :, None] * V(X)[:, None], V(X[::3]), X[::2]
    outputs = {"product": 1e-6 * a[:, ::2, ::2] * V(x)[:, :, None], "bent": np.tanh(a[:, ::2, ::2])}
    data = bw.Dataset({"a": a, "b": b}, outputs, (x, 5 * x), {"a": (X, 5 * X), "b": X[::3]})
    assert gain(data, "unrolled") > 3


def test_the_unrolled_branch_trains_at_each_samples_own_points(rounds):
    rounds(1.0)
    points = np.random.default_rng(0).random((160, 20))
    assert gain(bw.Dataset(U(RING), U.blended(points), points[..., None], RING), "unrolled") > 5


def test_the_unrolled_branch_learns_a_coefficient_that_no_input_shows(rounds):
    rounds(1.0)
    hidden = Waves(1, 5, modes=6, decay=0.3)(RING)
    a = Waves(160, modes=8)(RING)
    smoothed = np.fft.irfft(np.fft.rfft(np.tanh(hidden * a)) / (1 + np.arange(17) / 3))
    assert gain(bw.Dataset(a, smoothed), "unrolled") > 5


def test_the_unrolled_branch_starts_from_a_linear_fit_that_is_nearly_right(rounds):
    """No filter or local product moves a field along paths of its own at each node."""
    rounds(0.5)
    moved = U(RING + 0.4 * np.sin(4 * np.pi * RING))
    assert gain(bw.Dataset(U(RING), moved + 0.02 * np.tanh(U(RING)) ** 2), "unrolled") > 3


@pytest.mark.parametrize("branch", [mlp.BRANCH, unrolled.BRANCH])
def test_networks_grow_with_the_effort_and_the_device_if_the_data_allow(branch, monkeypatch):
    def sizes(count, work):
        data = ring(count)
        loop = branch.start(Task(data, split(data, 0), 0), Brief(work=work)).loop
        return np.array([sum(x.size for x in loop.state.weights.values()), loop.batch])

    usual = sizes(600, 40)
    assert sizes(600, 400)[0] > 1.5 * usual[0]
    assert (sizes(25, 400) == sizes(25, 40)).all()
    monkeypatch.setattr(devices, "speedup", lambda: 16)
    assert (sizes(600, 40) > 1.5 * usual).all()


def test_rough_outputs_of_few_runs_get_a_finer_grid_with_more_effort():
    a = np.random.default_rng(0).normal(size=(6, 26, 26, 26))
    data = bw.Dataset(a, np.tanh(a))
    task = Task(data, split(data, 0), 0)
    grids = [unrolled.design(task, Brief(work=x)).network.coding.domain.shape for x in (40, 200)]
    assert grids == [(20, 20, 20), (26, 26, 26)]


def test_the_recurrent_branch_steps_through_time(rounds):
    rounds(1.0)
    t, rate = np.linspace(0, 1, 9), np.linspace(1, 3, 160)
    start = 1 / (1 + np.exp(U(X)))[..., None]
    logistic = 1 / (1 + (1 / start - 1) * np.exp(-rate[:, None, None] * t))
    data = bw.Dataset({"start": start[..., 0], "rate": rate}, logistic, (X, t))
    assert gain(data[np.random.default_rng(0).permutation(160)], "recurrent") > 5


def test_the_mlp_multiplies_its_inputs_and_depends_only_on_the_seed(rounds):
    rounds(0.5)
    factor = np.random.default_rng(0).normal(size=160)
    data = bw.Dataset({"v": V(X), "factor": factor}, V.integral(X) * factor[:, None] + 1)
    first, again = (bw.fit(data[:130], branch="mlp", seed=3) for _ in range(2))
    np.testing.assert_array_equal(first.predict(data.inputs), again.predict(data.inputs))
    assert error(first, data[130:]) < first.details["validation_errors"]["linear"] / 10


def test_one_point_for_each_sample_trains_branch_and_trunk_together(rounds):
    rounds(2.0)
    u, points = Waves(700, modes=2, period=2.7), np.random.default_rng(0).random((700, 1))
    model = bw.fit(bw.Dataset(u(X), u.integral(points), points[..., None], X), branch="mlp")
    assert model.details["trunk"] == "mlp"
    assert np.linalg.norm(model.predict(V(X), X) - V.integral(X)) < 0.1 * np.linalg.norm(
        V.integral(X)
    )


def test_twenty_samples_are_enough(rounds):
    rounds(0.2)
    assert error(bw.fit(growth(20)), growth(30, 1)) < 0.03


def test_more_seconds_buy_less_error(monkeypatch):
    def fitted(seconds):
        clock = np.arange(0, 99, 0.1).flat  # Each look at it takes a tenth of a second.
        monkeypatch.setattr(devices, "now", lambda: next(clock))
        model = bw.fit(ring(130), seconds, branch="unrolled")
        assert seconds - 1.5 < next(clock) <= seconds
        return error(model, ring(30, 1))

    assert fitted(9) < fitted(2.5) / 2


@pytest.mark.parametrize("stage", ["Round 1", "Estimating"])
def test_ctrl_c_keeps_the_best_model_so_far(stage):
    pressed = []

    def press(now, fraction):
        if now.startswith(stage) and not pressed and (fraction is None or fraction > 0.02):
            pressed.append(now)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    with progress.listening(press):
        model = bw.fit(growth(130), branch="mlp" if stage == "Round 1" else "kernel")
    assert model.details["interrupted"]
    assert error(model, growth(30, 1)) < 0.1
    assert model.calibration is not None


@pytest.mark.parametrize("seconds", [1, 9, 60, 3600])
def test_rounds_by_the_clock_fill_the_time_and_grow(seconds):
    lengths = race._clocked(seconds, 3)
    assert sum(lengths) == pytest.approx(seconds)
    assert lengths == sorted(lengths)
