"""Combinations of terms and sides, each with the data that make a chosen function its solution."""

import numpy as np
import pytest

import branchwork as bw
from branchwork.problems.boundaries import SIDES
from branchwork.problems.formulas import parse

SQUARE = ((0, 1), (0, 1))
WAVE = "sin(2*x + t)*cos(y - t) + 2"
BOX = ((0, 1), (-1, 0.5), (0, 0.8))
SOLID = "sin(2*x + z)*exp(y)*cos(z) + 2"
HILL = "sin(3*x)*exp(y)"
HOLE = "(x - 0.5)^2 + (y - 0.45)^2 - 0.05"
DISC = "0.2 - (x - 0.5)^2 - (y - 0.5)^2"


def value(text, at, along=""):
    """A formula, differentiated along each letter of `along`."""
    formula = parse(str(text))
    for name in along:
        formula = formula.derivative(name)
    return formula(**at) + 0 * at["x"]


def case(u, sides, domain=SQUARE, diffusion=1, velocity=(0, 0), time=None, **keys):
    """u and its problem. `sides` has d, n, r or p for each side, and then for a mask's edge."""
    space = "xyz"[: np.size(domain) // 2]
    names = space + "t" * bool(time)

    def source(at):
        total = value(u, at, "t") + value(keys.get("reaction", 0), at) * value(u, at)
        total += value(keys.get("nonlinearity", 0), at | {"u": value(u, at)})
        for k, flow in zip(space, velocity, strict=False):
            total += (value(flow, at) - value(diffusion, at, k)) * value(u, at, k)
            total -= value(diffusion, at) * value(u, at, k + k)
            total += keys.get("conservative", 0) * value(flow, at, k) * value(u, at)
        return total

    def outward(side, at):
        if side != "cut":
            return (2 * SIDES[side][1] - 1) * value(u, at, "xyz"[SIDES[side][0]])
        inward = np.array([value(keys["mask"], at, k) for k in space])
        slopes = np.array([value(u, at, k) for k in space])
        return -(inward * slopes).sum(axis=0) / (np.hypot(*inward) + 1e-12)

    def function(rule):
        return {
            "xt": lambda x, t: rule({"x": x, "t": t}),
            "xy": lambda x, y: rule({"x": x, "y": y}),
            "xyt": lambda x, y, t: rule({"x": x, "y": y, "t": t}),
            "xyz": lambda x, y, z: rule({"x": x, "y": y, "z": z}),
        }[names]

    def condition(side, kind):
        return {
            "p": "periodic",
            "d": bw.Dirichlet(u),
            "n": bw.Neumann(function(lambda at: outward(side, at))),
            "r": bw.Robin(2, function(lambda at: outward(side, at) + 2 * value(u, at))),
        }[kind]

    faces = [*list(SIDES)[: 2 * len(space)], "cut"]
    boundary = {k: condition(k, kind) for k, kind in zip(faces, sides, strict=False)}
    return u, bw.AdvectionDiffusion(
        domain, diffusion, velocity if len(space) > 1 else velocity[0], source=function(source),
        boundary=boundary, initial=u if time else None, time=time, **keys,
    )  # fmt: skip


CASES = {
    "everything varies in time": case(
        "sin(3*x - 2*t) + x", "rn", domain=(0, 2), diffusion="1 + x*t",
        velocity=["cos(t) + x"], reaction="t", nonlinearity="u^3", time=(0, 2), conservative=True,
    ),
    "a river in SI units": case(
        "1e-6*(2 + sin(x/300 - t/500))", "dn", domain=(0, 2000), diffusion=10,
        velocity=["0.5 + x/8000"], nonlinearity="500*u^2", time=(0, 3600), conservative=True,
    ),
    "a steel plate in SI units": case(
        "300 + 50*sin(100*x)*exp(-t/20)*cos(80*y)", "rnnd", domain=((0, 0.02), (0, 0.05)),
        diffusion=1.2e-5, time=60,
    ),
    "conservative in the plane": case(
        WAVE, "rndn", diffusion=0.1, velocity=("x + t", "x*y"), nonlinearity="u^2",
        time=(0, 1), conservative=True,
    ),
    "a periodic channel": case(
        "sin(2*pi*x - t)*exp(y)", "ppnr", diffusion="0.1 + t/10", velocity=(1, "y"), time=1
    ),
    "a smooth contrast of 100": case(HILL, "dnrd", diffusion="100^(x*y)"),
    "a whirl at Péclet 100": case(
        HILL, "dnrd", velocity=("100*y", "-100*x"), nonlinearity="u^3"
    ),
    "a box with every kind of side": case(
        SOLID, "dnrdnr", BOX, "1 + x*z", ("y", 1, "x*z"), reaction="1 + z",
        nonlinearity="u^3", conservative=True,
    ),
    "a whirl in a box": case(
        SOLID, "dddddn", BOX, 0.02, ("y", "-x", "1"),
    ),
    "an insulating hole": case(
        HILL, "dnrdn", diffusion="1 + x", velocity=(1, "y"), mask=HOLE
    ),
    "a held hole within Neumann sides": case(
        HILL, "nnnnd", velocity=(10, "y"), reaction=1, mask=HOLE, conservative=True
    ),
    "a flow through a Neumann edge": case(
        WAVE, "nnnnn", diffusion=0.1, velocity=(1, "y"), time=1, mask=DISC,
        conservative=True,
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_the_chosen_solution_comes_back(name):
    u, problem = CASES[name]
    axes = problem.output_axes
    low, high = np.transpose([axis[1:3] for axis in axes])
    points = np.random.default_rng(0).uniform(low, high, (200, len(axes)))
    if problem.mask is not None:
        points = points[problem.inside(*points.T[:2])]
    at = {"t": problem.end} | {axis.name: x for axis, x in zip(axes, points.T, strict=True)}
    truth, within = value(u, at), 1e-8 if problem.mask is None else 1e-2
    assert np.abs(bw.solve(problem, points) - truth).max() < within * np.abs(truth).max()


def test_a_forced_front_at_viscosity_one_hundredth():
    u = "0.3*sin(x + t) - tanh(50*(x - 0.2*t))"

    def forcing(x, t):
        at = {"x": x, "t": t}
        return value(u, at, "t") + value(u, at) * value(u, at, "x") - 0.01 * value(u, at, "xx")

    problem = bw.Burgers(0.01, 0.2, u, forcing, (-0.5, 0.5), bw.Dirichlet(u))
    x = np.linspace(-0.5, 0.5, 201)
    assert np.abs(bw.solve(problem, x) - value(u, {"x": x, "t": 0.2})).max() < 1e-8


def test_two_methods_agree_on_a_jump_off_the_grid_at_viscosity_one_hundredth():
    jumps = bw.Piecewise([-0.3137, 0, 0.3137], [0.5, -1, 1, -0.5])
    walls = bw.Burgers(0.01, 0.4, bw.Piecewise([0.3137], [1, -0.5]), 0, (0, 1), "dirichlet")
    x = np.linspace(0, 1, 101)
    reflected = bw.solve(bw.Burgers(0.01, 0.4, jumps, domain=(-1, 1)), x, 1e-11)
    assert np.abs(bw.solve(walls, x) - reflected).max() < 1e-8
