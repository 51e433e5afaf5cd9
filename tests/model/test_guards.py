import warnings

import numpy as np
import pytest
import toys

import branchwork as bw
from branchwork.model.inputs.guards import UnfamiliarInput


def test_an_input_in_other_units_is_refused_with_both_ranges():
    model, inputs = toys.several(), toys.plume(4, 0).inputs
    wrong = inputs | {"inflow": inputs["inflow"] * [[1], [1], [1e3], [1]]}
    trained = model.inputs["inflow"].statistics
    with pytest.raises(bw.BranchworkError, match="Sample 2 of the input 'inflow'") as error:
        model.predict(wrong)
    assert f"{wrong['inflow'].max():.3g}" in str(error.value)
    assert f"{trained.low:.3g} to {trained.high:.3g}" in str(error.value)
    assert model.unfamiliar(wrong).tolist() == [False, False, True, False]
    assert np.isfinite(model.predict(wrong, extrapolate=True)["depth"]).all()
    with pytest.raises(bw.BranchworkError, match="'rate' is far outside"):
        model.interval(inputs | {"rate": inputs["rate"] / 1e3})


def test_a_point_beyond_the_horizon_is_refused():
    model, inputs = toys.several(), toys.plume(1, 0).inputs
    with pytest.raises(bw.BranchworkError, match=r"7200.*from 0 to 3600"):
        model.predict(inputs, [[1000, 7200]])
    assert model.predict(inputs, [[1000, 7200]], extrapolate=True)["depth"].shape == (1, 1)


def test_three_times_the_amplitude_is_flagged_and_ordinary_inputs_are_not():
    model, u = toys.fitted(), toys.waves(2000, 7)
    assert model.unfamiliar(u).mean() < 0.03
    assert model.unfamiliar(u.round(2)).mean() < 0.03
    assert model.unfamiliar(3 * u).mean() > 0.95


@pytest.mark.parametrize(
    ("change", "sign"),
    [
        (lambda u: u + 0.3 * (-1) ** np.arange(40), "rougher"),
        (lambda u: u + np.cos(26 * toys.X), "shape is unusual"),
        (lambda u: u / 1000, "much weaker"),
        (lambda u: u + 7, "leaves their range"),
    ],
)
def test_milder_novelty_warns_with_the_input_and_the_reason(change, sign):
    u = toys.waves(3, 0)
    with warnings.catch_warnings(action="error"):
        toys.fitted().predict(u)
    u[1] = change(u[1])
    with pytest.warns(UnfamiliarInput, match=f"'u' .* sample 1 .*{sign}") as caught:
        toys.fitted().predict(u)
    assert caught[0].filename == __file__


def test_constant_and_repeated_inputs_are_familiar_as_they_were():
    u = np.repeat(toys.waves(20, 0), 3, axis=0)
    inputs = {"u": u, "level": np.full((60, 5), 0.1), "off": np.zeros(60)}
    model = toys.linear(data := bw.Dataset(inputs, toys.operator(u)), data)
    assert not model.unfamiliar(inputs).any()
    assert model.unfamiliar(inputs | {"level": np.full(5, 0.105)}).all()
    with pytest.raises(bw.BranchworkError, match="'off' is far outside"):
        model.predict(inputs | {"off": 1.0})


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (np.zeros((3, 41)), "reads 40 sensors"),
        (np.zeros((40, 3)), "swapped"),
        ({"v": np.zeros(40)}, "Unknown input 'v'"),
        ("text", "real numbers"),
        (np.r_[np.zeros(39), np.inf], "infinite value .* sample 0, entry 39"),
        (np.full(40, np.nan), "no readings"),
    ],
)
def test_bad_inputs_are_named(inputs, message):
    with pytest.raises(bw.BranchworkError, match=message):
        toys.fitted().predict(inputs)


def test_inputs_must_all_be_there_in_equal_numbers():
    model, inputs = toys.several(), toys.plume(3, 0).inputs
    for wrong, message in [
        (inputs["inflow"], "Give a dict"),
        ({"rate": 9.0}, "'inflow' is missing"),
        (inputs | {"rate": [9.0, 9.0]}, "3 of 'inflow', 2 of 'rate'"),
        (inputs | {"rate": [9.0, np.nan, 9.0]}, "NaN in the input 'rate' at sample 1"),
    ]:
        with pytest.raises(bw.BranchworkError, match=message):
            model.predict(wrong)


def test_a_built_model_flags_and_refuses_what_is_not_admissible():
    model = toys.built()
    u = np.sin(model.sensors.T) * [[0.5], [1.5], [1], [3], [0]]
    assert model.unfamiliar(u).tolist() == [False, True, False, True, False]
    with pytest.raises(bw.BranchworkError, match="Sample 1 of 'initial'"):
        model.predict(u)
    u[0, 3] = np.nan
    with pytest.raises(bw.BranchworkError, match=r"NaN .* sample 0, entry 3"):
        model.predict(u[:1])
