"""Fitting to trajectories, against systems whose exact evolution is known."""

import json
import warnings
from dataclasses import replace

import h5py
import numpy as np
import pytest
from scipy.linalg import expm
from typer.testing import CliRunner

import branchwork as bw
from branchwork.cli import app
from branchwork.model.inputs.guards import UnfamiliarInput
from branchwork.train import trunks
from branchwork.train.branches import unrolled_step
from branchwork.train.candidate import Brief, Effort, Solved, Surrogate
from branchwork.train.runs import task_of

NODES = 24
K = np.arange(NODES // 2 + 1)


def waves(runs, frames, seed=0, gain=lambda t: np.exp(t * (-0.002 * K**2 - 0.2j * K))):
    """Periodic fields whose wave k is multiplied by gain(t): by default, advection-diffusion."""
    first = np.random.default_rng(seed).normal(size=(runs, 1, len(K), 2)) @ [1, 1j] * (K < 6)
    return 5 * np.fft.irfft(first * gain(np.arange(frames)[:, None]), NODES)


@pytest.fixture(scope="module")
def model():
    return bw.fit(bw.Trajectories({"c": waves(5, 13)}, np.arange(13) / 2), branch="linear")


def test_five_runs_give_the_exact_step_far_past_their_end(model, tmp_path):
    model.save(tmp_path / "m.bw")
    true = 0.5 * waves(3, 301, seed=1)
    found = bw.load(tmp_path / "m.bw").rollout(true[:, :1], 300)
    np.testing.assert_allclose(found.values, true[:, 1:], atol=1e-7)
    assert (found.low <= true[:, 1:]).all()
    assert (true[:, 1:] <= found.high).all()
    assert (np.diff((found.high - found.low).mean(axis=(0, 2))) > -1e-14).all()
    assert (found.extrapolated_from, model.details["past_frames"], model.equation) == (13, 1, None)
    sparse = model.rollout(true[:, :1], 300, every=100)
    np.testing.assert_array_equal(sparse.values, found.values[:, 99::100])


def test_one_step_exports(model, tmp_path):
    exported = model.export(tmp_path / "step.onnx")
    assert list(exported["inputs"]) == ["c(t)", "points"]
    assert exported["difference"] < 1e-4


def test_evaluate_leaves_out_training_runs_and_gives_persistence(model):
    new = waves(3, 13, seed=1)
    result = bw.evaluate(model, bw.Trajectories(np.r_[waves(5, 13), new]))
    still = np.linalg.norm(new[:, 1:] - new[:, :1], axis=2) / np.linalg.norm(new[:, 1:], axis=2)
    np.testing.assert_allclose(result.persistence, still.mean(axis=0))
    assert (result.left_out, result.samples.tolist()) == (5, [5, 6, 7])
    assert result.relative_l2 < 1e-8
    with pytest.raises(bw.BranchworkError, match=r"3 apart, and the model's step is 0\.5"):
        bw.evaluate(model, bw.Trajectories(new, 3 * np.arange(13)))


@pytest.mark.parametrize("runs", [1, 5])
def test_bars_cover_noisy_runs_at_every_step(runs):
    def noisy(count, frames, seed):
        clean = waves(count, frames, seed, lambda t: np.exp(-0.2j * K * t))
        return clean + 0.02 * np.random.default_rng(seed).normal(size=clean.shape)

    model = bw.fit(bw.Trajectories(noisy(runs, 100 // runs, 0), past=1), branch="linear")
    new = noisy(60, 19, 1) if runs > 1 else noisy(1, 1240, 0)[0, 100:].reshape(60, 19, NODES)
    result = bw.evaluate(model, bw.Trajectories(new))
    assert result.coverage_by_step.min() > 0.88
    assert np.ptp([(x := model.rollout(new[:1, :1], 1)).low, x.high], axis=0).max() < 0.4


def test_hidden_velocity_takes_two_frames():
    def string(runs, frames, seed):
        return waves(runs, frames, seed, lambda t: np.cos(0.3 * K * t)) + waves(
            runs, frames, seed + 9, lambda t: np.sin(0.3 * K * t)
        )

    model, true = bw.fit(bw.Trajectories(string(5, 12, 0)), branch="linear"), string(2, 30, 1) / 2
    np.testing.assert_allclose(model.rollout(true[:, :4], 26).values, true[:, 4:], atol=1e-6)
    with pytest.raises(bw.BranchworkError, match="at least 2 frames"):
        model.rollout(true[:, :1], 5)


def reach(runs, frames, seed):
    """Two species between walls: one decays into the other, which a changing inflow also feeds."""
    random, eye = np.random.default_rng(seed), np.eye(12)
    spread = -0.2 * np.diff(eye, axis=0).T @ np.diff(eye, axis=0)
    step = np.block([[0.9 * eye + spread, 0 * eye], [0.1 * eye, eye + spread]])
    inflow, rain = random.uniform(size=(runs, frames)), random.uniform(0, 0.02, runs)
    states = [random.uniform(size=(runs, 24))]
    for k in range(1, frames):
        states.append(states[-1] @ step.T + np.outer(inflow[:, k], np.eye(24)[12]) / 5)
        states[-1][:, :12] += rain[:, None]
    a, b = np.split(np.stack(states, axis=1), 2, axis=2)
    return {"a": a, "b": b}, {"inflow": inflow, "rain": rain}


def test_walls_several_states_and_inputs_in_time():
    (states, inputs), (true, given) = reach(6, 15, 0), reach(2, 14, 1)
    model = bw.fit(bw.Trajectories(states, inputs=inputs), branch="linear")
    history = {name: x[:, :3] for name, x in true.items()}
    found = model.rollout(history, 11, given, extrapolate=True).values
    for name in "ab":
        np.testing.assert_allclose(found[name], true[name][:, 3:], atol=1e-6)
    with pytest.raises(bw.BranchworkError, match=r"Give it as \(n, 15, ...\)"):
        model.rollout(history, 12, given)
    with pytest.raises(bw.BranchworkError, match="'rain' is missing"):
        model.rollout(history, 5, {"inflow": given["inflow"]})


def test_a_step_on_a_mesh():
    grid = np.arange(25).reshape(5, 5)
    corners = [x.ravel() for x in (grid[:-1, :-1], grid[1:, :-1], grid[1:, 1:], grid[:-1, 1:])]
    cells = np.r_[np.c_[*corners[:3]], np.c_[corners[0], *corners[2:]]]
    points = np.indices((5, 5)).reshape(2, -1).T + np.random.default_rng(0).uniform(0, 0.2, (25, 2))
    links = np.zeros((25, 25))
    links[cells, np.roll(cells, 1, axis=1)] = links[np.roll(cells, 1, axis=1), cells] = 0.02
    steps = expm(np.arange(12)[:, None, None] * (links - np.diag(links.sum(axis=1))))
    runs = np.einsum("tij,nj->nti", steps, np.random.default_rng(1).normal(size=(10, 25)))
    data = bw.Trajectories(runs[:8], mesh=bw.Mesh(points, cells), past=1)
    model, task = bw.fit(data, branch="linear"), task_of(data, 0)
    untrained = Surrogate(
        "", unrolled_step.BRANCH.start(task, Brief()).branch, trunks.splines(task)
    )
    assert untrained.error(task, task.split.validation) < 0.1  # It starts from the linear step.
    found = model.rollout(runs[8:, :1], 11, extrapolate=True).values
    assert np.abs(found - runs[8:, 1:]).max() < 0.05
    np.testing.assert_allclose(found.sum(axis=2), runs[8:, 1:].sum(axis=2), atol=1e-10)


class Scaling(bw.Branch):
    """u(t+1) = factor · u(t), which claims an equation."""

    name, direct = "scaling", True

    def __init__(self, factor):
        self.factor = factor

    def start(self, task, brief):
        step = Surrogate(self.name, lambda u: u * (self.factor / task.scales), trunks.splines(task))
        return Solved(lambda _: replace(step, details={"equation": "u_t = r u"}))


def test_a_step_is_scored_by_its_roll_outs(monkeypatch):
    task = task_of(bw.Trajectories(waves(5, 11, gain=lambda t: 0.9**t)), seed=0)
    step = Scaling(0.99).start(task, Brief()).advance(Effort())
    np.testing.assert_allclose(step.errors(task, np.arange(10)), 1.1 ** np.arange(1, 11) - 1)
    monkeypatch.delattr("branchwork.train.rolling.Runner")  # No window is rolled out twice.
    np.testing.assert_allclose(step.errors(task, np.array([7, 2])), [1.1**8 - 1, 1.1**3 - 1])


@pytest.mark.parametrize(("factor", "equation"), [(0.9, "u_t = r u"), (0.97, None)])
def test_an_equation_must_be_borne_out(factor, equation):
    data = bw.Trajectories(waves(5, 11, gain=lambda t: 0.9**t), past=1)
    assert bw.fit(data, branch=Scaling(factor)).equation == equation


def test_mass_is_kept_where_the_data_keeps_it():
    runs = waves(5, 11) + 4
    model = bw.fit(bw.Trajectories(runs, past=1), branch=Scaling(0.98))
    found = model.rollout(runs[:, :1], 50)
    np.testing.assert_allclose(found.values.mean(axis=2), runs[:, :1].mean(axis=2) + np.zeros(50))
    assert 2 <= found.useless_from <= 4  # Standing still, it soon does worse than the mean.


@pytest.mark.parametrize("loss", [0, 2e-3])
def test_mass_is_kept_in_spite_of_noise_but_not_of_a_slow_loss(loss):
    runs = waves(5, 21) + 4 - loss * np.arange(21)[:, None]
    runs += 0.02 * np.random.default_rng(0).normal(size=runs.shape)
    model = bw.fit(bw.Trajectories(runs, past=1), branch=Scaling(0.98))
    assert model.details["conserved"] == ("nothing found" if loss else "mass")


def test_growth_is_flagged_and_then_stopped():
    runs = waves(5, 11, gain=lambda t: 1.1**t)
    model = bw.fit(bw.Trajectories(runs), branch="linear")
    with pytest.warns(UnfamiliarInput, match="leave the training range"):
        flags = model.rollout(runs[:, :1], 30).unfamiliar
    assert not flags[:, :10].any()
    assert flags[:, -1].all()
    with pytest.raises(bw.BranchworkError, match=r"blew up at step [67]\d"):
        model.rollout(runs[:, :1], 1000)


def test_training_through_several_steps_lowers_the_error_of_roll_outs():
    u = [0.5 + 0.4 * np.tanh(waves(5, 1)[:, 0])]
    for _ in range(12):  # Fisher's equation, with a drift
        u.append(0.5 * (u[-1] + np.roll(u[-1], 1, axis=1)) + 0.4 * u[-1] * (1 - u[-1]))
    task = replace(task_of(bw.Trajectories(np.stack(u, axis=1), periodic=True), 0), capacity=0.5)
    candidate = unrolled_step.BRANCH.start(task, Brief(work=1.0))
    rows, works = task.split.validation, (0.3, 0.7)
    first, second = (candidate.advance(Effort(work)).error(task, rows) for work in works)
    assert candidate.chained.state.steps > candidate.single.loop.state.steps
    assert second < first < candidate.linear.error(task, rows)


def test_a_study_sweeps_the_runs():
    noisy = waves(6, 11) + 0.05 * np.random.default_rng(0).normal(size=(6, 11, NODES))
    (sweep,) = bw.study(bw.Trajectories(noisy), methods="linear", variables="samples").sweeps
    assert list(sweep.x) == [10, 20, 40]
    assert sweep.error[0] > sweep.error[-1]


def test_the_commands(tmp_path, monkeypatch):
    def run(line):
        with warnings.catch_warnings(action="ignore", category=UnfamiliarInput):
            return CliRunner().invoke(app, line.split(), catch_exceptions=False).stdout

    monkeypatch.chdir(tmp_path)
    true = waves(2, 41, seed=1)
    np.savez("runs.npz", dye=waves(5, 13), t=np.arange(13) / 2)
    np.savez("new.npz", dye=true[:, :9], t=np.arange(9) / 2)
    run("fit runs.npz --states dye --branch linear -o m.bw")
    assert max(json.loads(run("evaluate m.bw new.npz --plot e.png --json"))["by_step"]) < 1e-8
    assert (tmp_path / "e.png").read_bytes().startswith(b"\x89PNG")
    monkeypatch.setattr("branchwork.model.forecast_file.PIECE_VALUES", 200)
    assert "From step 13 the error bars" in run("rollout m.bw new.npz --steps 32 -o f.h5")
    with h5py.File("f.h5") as file:
        np.testing.assert_allclose(file["dye"], true[:, 9:], atol=1e-7)
        np.testing.assert_allclose(file["t"], np.arange(9, 41) / 2)
        assert (file["dye_low"][:] < file["dye_high"][:]).all()
