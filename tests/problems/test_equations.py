import subprocess
import sys

import numpy as np
import pytest
from reference import with_readings
from scipy.interpolate import CubicSpline

import branchwork as bw

SQUARE = ((0, 1), (0, 2))
ENDS = {"left": "dirichlet", "right": "neumann"}


def test_problems_do_not_import_jax():
    code = "import sys, branchwork.problems.loading; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_inputs_are_named_after_their_slots_and_live_on_their_axes():
    inflow = bw.Dirichlet(bw.Input(over="space-time"))
    problem = bw.AdvectionDiffusion(
        SQUARE,
        diffusion=bw.Input(1, 2, over="scalar"),
        velocity=(1, bw.Input()),
        source=bw.Input(over="time"),
        boundary={"left": inflow, "right": "neumann", "bottom": "periodic", "top": "periodic"},
        time=(0.5, 2),
    )
    axes = {k: "".join(a.name for a in problem.slots[k].input_axes) for k in problem.inputs}
    assert axes == {"diffusion": "", "velocity_y": "xy", "source": "t", "left": "yt"}
    assert problem.output_axes == (("x", 0, 1, False), ("y", 0, 2, True), ("t", 0.5, 2, False))
    y, t = problem.slots["left"].lines((4, 3))
    assert (y.nodes.tolist(), t.nodes.tolist()) == ([0, 0.5, 1, 1.5], [0, 1, 2])
    assert list(problem.substitute(left="y*t", velocity_y=2).inputs) == ["diffusion", "source"]


def test_readings_become_their_interpolant():
    problem = bw.AdvectionDiffusion((0, 1), source=bw.Input(sensors=[0, 0.2, 1]))
    lines = {"source": problem.slots["source"].lines()}
    source = with_readings(problem, {"source": [0, 1, 5]}, lines).slots["source"]
    np.testing.assert_allclose(source(x=np.array([0.1, 0.6])), [0.5, 3])
    np.testing.assert_allclose(source.breaks("x"), [0.2])


@pytest.mark.parametrize(
    "value",
    [
        bw.Piecewise([0.3, 0.71], [1, "2 + t", lambda x, t: 0.29 + x]),
        "1 + (x > 0.3)*t + abs(x - 0.71)",
        lambda x, t: 1 + (x > 0.3) * t + np.abs(x - 0.71),
    ],
)
def test_breaks_are_found_however_they_are_stated(value):
    slot = bw.AdvectionDiffusion((0, 1), source=value, time=1).slots["source"]
    np.testing.assert_allclose(slot.breaks("x"), [0.3, 0.71], atol=1e-12)
    assert not len(slot.breaks("t"))


@pytest.mark.parametrize(
    "value",
    [
        "sin(t)",
        np.sin,
        lambda t: np.sin(t),
        lambda x, t: np.sin(x * t),
        CubicSpline([0, 0.5, 1], np.sin([0, 0.5, 1])),
    ],
)
def test_data_on_an_end_may_be_a_function_of_time_alone(value):
    problem = bw.AdvectionDiffusion((0, 1), boundary=bw.Dirichlet(value), time=1)
    assert problem.slots["right"](t=0.5) == pytest.approx(np.sin(0.5))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bw.AdvectionDiffusion((0, 1), diffusion=-1), "diffusion"),
        (lambda: bw.AdvectionDiffusion((0, 1), diffusion="cos(3*x)"), "diffusion"),
        (lambda: bw.AdvectionDiffusion((0, 1), diffusion=bw.Input(-1, 1)), "diffusion"),
        (lambda: bw.AdvectionDiffusion(SQUARE, source=1, boundary="neumann"), "Neumann"),
        (lambda: bw.AdvectionDiffusion((0, 1), source="t"), "Unknown name 't'"),
        (lambda: bw.AdvectionDiffusion((0, 1), source=np.nan), "finite"),
        (lambda: bw.AdvectionDiffusion((0, 1), source=[1, 2]), "a formula"),
        (lambda: bw.AdvectionDiffusion((0, 1), source=lambda a, b, c: a), "must take"),
        (lambda: bw.AdvectionDiffusion((0, 1), source=bw.Piecewise([2], [0, 1])), "interior"),
        (lambda: bw.AdvectionDiffusion((0, 1), source=bw.Input(over="time")), "vary in time"),
        (lambda: bw.AdvectionDiffusion((0, 1), source=bw.Input(sensors=[0, 2])), "sensors"),
        (lambda: bw.AdvectionDiffusion((0, 1), initial=1), "time"),
        (lambda: bw.AdvectionDiffusion((1, 0)), "domain"),
        (lambda: bw.AdvectionDiffusion([(0, 1)] * 4), "at most 3"),
        (lambda: bw.Burgers(1, 1, 0, domain=[(0, 1)] * 3), "Only AdvectionDiffusion"),
        (lambda: bw.AdvectionDiffusion([(0, 1)] * 3, velocity=(1, 0)), "x, y and z"),
        (lambda: bw.AdvectionDiffusion([(0, 1)] * 3, mask="x < 0.5"), "only in the plane"),
        (lambda: bw.AdvectionDiffusion((0, 1), boundary={"left": "neumann"}), "right"),
        (lambda: bw.AdvectionDiffusion((0, 1), boundary=ENDS | {"top": "neumann"}), "side"),
        (lambda: bw.AdvectionDiffusion((0, 1), boundary=ENDS | {"left": "periodic"}), "both"),
        (lambda: bw.AdvectionDiffusion((0, 1), boundary="dirichlett"), "Did you mean"),
        (lambda: bw.AdvectionDiffusion((0, 1), mask="x < 1"), "2D"),
        (lambda: bw.AdvectionDiffusion(SQUARE, mask="x > 2"), "leaves nothing"),
        (lambda: bw.AdvectionDiffusion(SQUARE, velocity=1), "pair"),
        (lambda: bw.Burgers(0, 1, "sin(x)"), "ConservationLaw"),
        (lambda: bw.Burgers(0.1, -1, "sin(x)"), "time"),
        (lambda: bw.Burgers(0.1, 1, (0, 0), forcing=1), "unforced"),
        (lambda: bw.ConservationLaw(bw.Input(), 1, bw.Input()), "low"),
        (lambda: bw.Operator("integral", 1, (0, 1)), "antiderivative"),
        (lambda: bw.Operator(np.add, 1, (0, 1), holder=(1, 2)), "alpha"),
        (lambda: bw.Piecewise([0.5], [1]), "one more"),
        (lambda: bw.Piecewise(np.arange(10**5), np.zeros(10**5 + 1)), "limit"),
        (lambda: bw.Input(1, 0), "Swap"),
        (lambda: bw.Input(0, 1, mean=2), "mean"),
        (lambda: bw.Input(slope=-1), "slope"),
        (lambda: bw.Input(sensors=8, radius=0.1), "radius"),
        (lambda: bw.Input(field={"kind": "rbf", "lenght": 1}), "Did you mean 'length'"),
    ],
)
def test_bad_problems_are_refused_with_the_cause(make, message):
    with pytest.raises(bw.BranchworkError, match=message):
        make()
