import numpy as np
import pytest
import toys

import branchwork as bw
from branchwork.model.inputs.guards import UnfamiliarInput
from branchwork.model.trust.calibration import with_experience

rng = np.random.default_rng


def samples(inputs):
    total = sum(np.reshape(x, (len(x), -1)).sum(axis=1) for x in inputs.values())
    return bw.Dataset(inputs, np.outer(total, toys.X))


def fitted(**inputs):
    return with_experience(toys.linear(samples(inputs)), samples(inputs))


@pytest.mark.parametrize("tie", [lambda p: p, lambda p: 2 + np.sin(3 * p)])
def test_a_new_combination_of_familiar_values_is_flagged(tie):
    p, new = rng(0).uniform(1, 5, (2, 300))
    model = fitted(p=p, q=tie(p) * (1 + 0.02 * rng(1).normal(size=300)))
    assert model.unfamiliar({"p": new, "q": tie(new)}).mean() < 0.02
    far = abs(tie(p) - tie(new)) > 1.5
    assert model.unfamiliar({"p": new, "q": tie(p)})[far].mean() > (0.99 if tie(0) == 0 else 0.1)
    with pytest.warns(UnfamiliarInput, match="no such combination of 'p', 'q'"):
        model.predict({"p": 1.55, "q": 2.9})


def test_a_value_between_tried_settings_is_flagged():
    model = fitted(u=toys.waves(90, 0), k=np.tile([1.0, 10, 100], 30))
    inputs = {"u": toys.waves(90, 0)[0], "k": np.float32([1, 3, 10, 50, 100])}
    assert model.unfamiliar(inputs).tolist() == [False, True, False, True, False]


def test_a_parameter_that_always_followed_a_field_is_flagged_apart_from_it():
    u, new = toys.waves(200, 0), toys.waves(200, 1)
    modes = np.linalg.svd(u - u.mean(axis=0))[2]
    model = fitted(u=u, k=u @ modes[0])
    assert model.unfamiliar({"u": new, "k": new @ modes[0]}).mean() < 0.05
    assert model.unfamiliar({"u": new, "k": u @ modes[0]}).mean() > 0.6


@pytest.mark.parametrize(("runs", "frames", "count"), [(20, 1, 2), (20, 30, 3), (300, 1, 8)])
def test_ordinary_parameters_are_seldom_flagged(runs, frames, count):
    def drawn(runs, seed):
        values = np.repeat(rng(seed).random((count, runs)), frames, axis=1)
        time = {"t": np.tile(np.linspace(0, 1, frames), runs)} if frames > 1 else {}
        return dict(zip("abcdefgh", values, strict=False)) | time

    models = [fitted(**drawn(runs, seed)) for seed in range(4)]
    signs = [x.experience.signs(x.inputs, drawn(200, 9)).values() for x in models]
    assert np.mean([np.any(list(x), axis=0) for x in signs]) < 0.03


def smooth(count, seed):
    covariance = np.exp(-8 * np.subtract.outer(*[np.linspace(0, 1, 33)] * 2) ** 2)
    return np.tanh(rng(seed).multivariate_normal(np.zeros(33), covariance, count, method="eigh"))


def test_fine_detail_is_flagged_where_few_runs_leave_room_for_roughness():
    u, new = smooth(30, 0), smooth(500, 1)
    model = fitted(u=u)
    ripple = 0.1 * np.cos(np.pi * np.arange(33))
    assert model.unfamiliar(new).mean() < 0.05
    assert model.unfamiliar(new.round(2)).mean() < 0.05
    assert model.unfamiliar(new + ripple).all()


def test_the_long_tail_of_a_parameter_is_no_gap():
    def drawn(count, seed):
        return dict(zip("abcdefgh", np.exp(0.5 * rng(seed).normal(size=(8, count))), strict=True))

    models = [fitted(**drawn(150, seed)) for seed in range(4)]
    signs = [x.experience.signs(x.inputs, drawn(500, 9)).items() for x in models]
    between = [sum(flags.sum() for sign, flags in x if "between" in sign) / 500 for x in signs]
    assert np.mean(between) < 0.01
    lone = fitted(k=np.r_[np.linspace(1, 2, 50), 10])
    assert lone.unfamiliar({"k": np.array([1.5, 6])}).tolist() == [False, True]


def test_evaluate_leaves_out_the_training_samples():
    u = toys.waves(60, 0)
    model, data = fitted(u=u[:40]), samples({"u": u.astype(np.float32)})
    found = bw.evaluate(model, data[30:])
    assert (found.left_out, found.samples.tolist()) == (10, list(range(10, 30)))
    assert "Left out 10 samples" in str(found)
    assert found.worst_sample == 10 + bw.evaluate(model, data[40:]).worst_sample
    with pytest.raises(bw.BranchworkError, match="trained on every one"):
        bw.evaluate(model, data[:40])
    assert len(bw.evaluate(model, data[:40], include_training=True).errors) == 40


@pytest.mark.parametrize("values", [np.geomspace(1e-12, 1, 80), 1.7e9 + np.arange(80.0)])
def test_close_samples_are_not_taken_for_training_samples(values):
    model = fitted(k=values[::2])
    assert bw.evaluate(model, samples({"k": values}), extrapolate=True).left_out == 40
