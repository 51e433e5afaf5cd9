"""Stated errors where fits differ by chance, errors are correlated, or frames are noisy."""

import numpy as np
import pytest
import skfem
from exercises import integrals

import branchwork as bw
from branchwork.train import Solved, Surrogate
from branchwork.train.branches.catalogue import BASELINE

pytestmark = pytest.mark.filterwarnings("ignore::branchwork.model.inputs.guards.UnfamiliarInput")
X = np.arange(64) / 64


class StopsShort(bw.Branch):
    """An exact fit but for a relative error of 3e-3, or the one that is given for its role."""

    name = "short"

    def __init__(self, **errors):
        self.errors = errors

    def start(self, task, brief):
        split, role = task.split, "first"
        if brief.raced:
            role = "second" if split.validation[:1].tolist() == self.second else "other"
            role = {16: "half", 40: "last"}.get(len(split.training), role)
        else:
            self.second = split.folds()[1].validation[:1].tolist()

        def solve(effort):
            exact = BASELINE.start(task, brief).advance(effort)
            factor = 1 + self.errors.get(role, 3e-3)
            return Surrogate(self.name, lambda *x: factor * exact.branch(*x), exact.trunk)

        return Solved(solve)


@pytest.mark.parametrize(
    "errors", [{"second": 1e-3, "other": 1e-3}, {"half": 3e-2}, {"last": 1e-3}]
)
def test_the_stated_error_is_the_last_fits_wherever_the_others_stopped(errors):
    model = bw.fit(integrals(40), branch=StopsShort(**errors))
    found = bw.evaluate(model, integrals(200, 1))
    assert found.relative_l2 == pytest.approx(errors.get("last", 3e-3), rel=0.05)
    assert model.budget.total == pytest.approx(found.relative_l2, rel=0.1)
    assert found.coverage > 0.92
    assert found.half_width < 3 * found.rms


def test_a_fold_that_failed_to_train_does_not_set_the_budget():
    data = bw.Trajectories(pulses(5, 0), past=1)
    sound, failed = (bw.fit(data, branch=StopsShort(second=x)).budget for x in (3e-3, 1.0))
    assert (sound.runs, failed.runs) == (5, 4)
    assert 0.5 < failed.total / sound.total < 2


def test_inversion_on_differing_meshes_counts_an_error_that_mimics_the_input():
    random = np.random.default_rng(0)

    def square(nodes):
        mesh = skfem.MeshTri.init_tensor(*[np.linspace(-1, 1, nodes)] * 2)
        return bw.Mesh(mesh.p.T, mesh.t.T)

    def runs(meshes):
        """A cause that the model is not told changes each run's slope."""
        slopes = random.uniform(1, 3, len(meshes))
        felt = slopes + 0.05 * random.normal(size=len(meshes))
        return slopes, [3 + s * x.points[:, 1] for s, x in zip(felt, meshes, strict=True)]

    meshes, mesh = [square(7 + k % 3) for k in range(30)], square(10)
    slopes, outputs = runs(meshes)
    model = bw.fit(bw.Dataset({"slope": slopes}, outputs, mesh=meshes), branch="linear")
    slopes, outputs = runs([mesh] * 40)
    found = model.invert("slope", np.array(outputs), noise=0, mesh=mesh)
    assert 0.6 < np.std((found.mean - slopes) / found.std) < 1.6


def pulses(runs, seed, frames=16):
    """Narrow pulses that travel at speeds which no linear step can tell apart."""
    place, speed = np.random.default_rng(seed).uniform([0, 0.9], [1, 1.1], (runs, 2)).T
    centres = place[:, None] + speed[:, None] * np.arange(frames) / 64
    return np.exp(30 * (np.cos(2 * np.pi * (X - centres[..., None])) - 1))


def test_a_forecasts_bars_cover_every_step_and_the_front():
    model, new = bw.fit(bw.Trajectories(pulses(5, 0), past=1), branch="linear"), pulses(60, 1)
    found, true = model.rollout(new[:, :1], 15), new[:, 1:]
    inside, front = (found.low <= true) & (true <= found.high), abs(true - 0.5) < 0.3
    assert inside.mean(axis=(0, 2)).min() > 0.88
    assert inside[front].mean() > 0.95
    assert (found.high - found.low)[front].mean() > 2 * (found.high - found.low)[~front].mean()
    by_step = bw.evaluate(model, bw.Trajectories(new)).coverage_by_step
    np.testing.assert_allclose(by_step, inside.mean(axis=(0, 2)))


def test_noise_in_the_frames_is_a_part_of_its_own():
    def waves(runs, seed):
        k = np.arange(33)
        first = np.random.default_rng(seed).normal(size=(runs, 1, 33, 2)) @ [16, 16j] * (k < 5)
        return np.fft.irfft(first * np.exp(-0.1j * k * np.arange(30)[:, None]))

    noisy = waves(5, 0) + 0.02 * np.random.default_rng(2).normal(size=(5, 30, 64))
    model = bw.fit(bw.Trajectories(noisy, past=1), branch="linear")
    clean, budget = bw.evaluate(model, bw.Trajectories(waves(20, 1))).relative_l2, model.budget
    assert 0.5 < (budget.total - budget.parts["noise"]) / clean < 3
    assert budget.total == pytest.approx(budget.measured)
