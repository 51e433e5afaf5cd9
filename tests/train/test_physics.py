import dataclasses
import functools

import numpy as np
import pytest

import branchwork as bw
from branchwork.data import lazy
from branchwork.problems.sampling import Sampling
from branchwork.train.physics import residual, samples
from branchwork.train.prepare import sources

pytestmark = pytest.mark.filterwarnings("ignore::branchwork.model.inputs.guards.UnfamiliarInput")
SMOOTH = {"kind": "rbf", "length": 0.4}
HEATED = bw.AdvectionDiffusion(
    (0, 1),
    diffusion=0.2,
    source=bw.Input(field=SMOOTH | {"scale": 2}),
    nonlinearity="u^3",
    boundary={"left": bw.Dirichlet("t^2"), "right": bw.Robin(1.0, 0.5)},
    initial="x^2*(1 - x)",
    time=(0, 1),
    sampling=Sampling(points=(25, 21), tol=1e-4),
)


@pytest.fixture(autouse=True)
def brief(monkeypatch, rounds):
    rounds(1e-3)
    monkeypatch.setattr(residual, "WORK", 1.2)
    monkeypatch.setattr(residual, "SHARED_WORK", 1.2)


@functools.cache
def heated():
    return bw.generate(HEATED, 50, seed=7)


def assert_meets_its_data(model):
    s, f = np.random.default_rng(0).random(20), heated().inputs[0]
    start, left = model.predict(f, np.c_[s, 0 * s]), model.predict(f, np.c_[0 * s, s])
    np.testing.assert_allclose([start, left], [s**2 * (1 - s), s**2], atol=1e-12)


def test_the_residual_alone_trains_a_model(monkeypatch, tmp_path):
    def spoilt(*arguments, generated=samples.generated):
        """Training that saw these outputs would be far off."""
        data = generated(*arguments)
        data.outputs[:] *= 2
        return data

    monkeypatch.setattr(samples, "generated", spoilt)
    bw.fit(HEATED, labels=False).save(tmp_path / "m.bw")
    model = bw.load(tmp_path / "m.bw")
    found = bw.evaluate(model, heated())
    assert found.relative_l2 < 5e-3
    assert model.budget.total == pytest.approx(0.5, abs=0.01)
    assert 0.5 < model.residual(heated().inputs).mean() / found.relative_l2 < 2
    assert_meets_its_data(model)
    assert model.export(tmp_path / "m.onnx")["difference"] < 1e-12


@pytest.mark.parametrize("time", [None, (0, 1)])
def test_the_residual_trains_a_model_where_flow_dominates(monkeypatch, tmp_path, time):
    monkeypatch.setattr(residual, "WORK", 0.1)
    channel = bw.AdvectionDiffusion(
        (0, 1),
        diffusion=0.03,
        velocity=bw.Input(field=SMOOTH | {"transform": "-1 + 0.4*tanh(u)"}),
        source="t*exp(-30*(x - 0.7)^2)" if time else "exp(-30*(x - 0.7)^2)",
        nonlinearity="sin(u)",
        boundary={"left": "neumann", "right": bw.Dirichlet(0)},
        sampling=Sampling(points=(33, 13) if time else 33, tol=1e-4),
        **({"time": time, "initial": 0} if time else {}),
    )
    model, test = bw.fit(channel, labels=False), bw.generate(channel, 10, seed=7)
    assert bw.evaluate(model, test).relative_l2 < 1e-3
    assert model.export(tmp_path / "m.onnx")["difference"] < 1e-10


def test_the_equation_makes_up_for_few_samples():
    few, test = bw.Dataset(heated().inputs[:12], heated().outputs[:12]), heated()[12:]
    model = bw.fit(few, branch="kernel", problem=HEATED)
    alone = bw.fit(few, branch="kernel")
    errors = [bw.evaluate(x, test).relative_l2 for x in (model, alone)]
    assert errors[0] < errors[1] / 5
    assert_meets_its_data(model)
    ratios = alone.residual(test.inputs, HEATED) / bw.evaluate(alone, test).errors
    assert 0.5 < np.median(ratios) < 2


def test_a_fit_to_data_that_wins_meets_the_data_too(monkeypatch):
    monkeypatch.setattr(residual, "SHARED_WORK", 1e-3)
    random = np.random.default_rng(0)
    clean = heated()
    noisy = clean.outputs + 1e-3 * random.normal(size=clean.outputs.shape)
    data = bw.Dataset(clean.inputs, noisy, clean.points, clean.sensors)
    model = bw.fit(data, branch="kernel", problem=HEATED)
    assert model.details["branch"] == "kernel"
    assert bw.evaluate(model, clean, include_training=True).relative_l2 < 0.03
    assert_meets_its_data(model)


def test_a_fit_with_an_equation_streams(monkeypatch, tmp_path):
    heated().save(tmp_path / "d.h5")
    monkeypatch.setattr(lazy, "IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(sources, "BASE_BYTES", 2e9 - 10_000 * sources.VALUE_BYTES)
    monkeypatch.setattr(sources, "FEWEST_KEPT", 12)
    model = bw.fit(bw.read(tmp_path / "d.h5"), branch="linear", problem=HEATED)
    assert model.details["streamed"]["in_memory"] < 50
    assert model.details["branch"] == "residual"
    assert bw.evaluate(model, heated()).relative_l2 < 0.01
    assert_meets_its_data(model)


def test_a_problem_alone_generates_its_data(monkeypatch):
    monkeypatch.setattr(residual, "GENERATED", 200)
    model = bw.fit("antiderivative", branch="linear")
    x = model.sensors[:, 0]
    np.testing.assert_allclose(model.predict(np.cos(x), x), np.sin(x), atol=1e-4)


def test_mistakes_are_named():
    data = heated()
    swapped = bw.Dataset(data.inputs, data.outputs.transpose(0, 2, 1))
    law = bw.ConservationLaw("u^2/2", 1.0, bw.Input(-1, 1))
    for arguments, options, message in [
        ((data,), {"labels": False}, "Give `problem=`"),
        ((law,), {"labels": False}, "entropy solution"),
        ((HEATED,), {"labels": False, "branch": "kernel"}, "Leave out `branch`"),
        (("train.npz",), {}, "Read it first"),
        ((swapped,), {"problem": HEATED}, r"order \(x, t\)"),
        ((data,), {"problem": dataclasses.replace(HEATED, time=1.0)}, "one frame"),
        ((data,), {"problem": dataclasses.replace(HEATED, domain=(0, 3))}, "do not span"),
        ((data,), {"problem": dataclasses.replace(HEATED, time=(0, 0.5))}, "outside the problem"),
    ]:
        with pytest.raises(bw.BranchworkError, match=message):
            bw.fit(*arguments, **options)


def test_the_commands_fit_without_labels_and_check_the_residual(cli, tmp_path):
    (tmp_path / "rod.toml").write_text(
        'equation = "advection-diffusion"\ndomain = [0, 1]\n'
        '[source]\nfield = { kind = "rbf", length = 0.4 }\n[sampling]\npoints = 21\n'
    )
    cli("fit", "rod.toml", "--no-labels", "--set", "diffusion=2", "--seconds", 1, "-o", "m.bw")
    x = bw.load(tmp_path / "m.bw").sensors[:, 0]
    np.save(tmp_path / "f.npy", np.ones((1, len(x))))
    cli("predict", "m.bw", "f.npy", "--residual", "-o", "u.npz")
    with np.load(tmp_path / "u.npz") as found:
        y = found["points"][:, 0]
        np.testing.assert_allclose(found["output"][0], y * (1 - y) / 4, atol=1e-3)
        assert found["residual"][0] < 0.02
