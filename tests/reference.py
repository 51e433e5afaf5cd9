"""Problems to check against: the cases of reference_values.json, and single samples."""

import json
from math import pi
from pathlib import Path

import numpy as np

import branchwork as bw
from branchwork.problems.slots import Interpolant

CASES = json.loads((Path(__file__).parent / "reference_values.json").read_text())["cases"]


def problem_of(case):
    """The problem whose solution at `case["points"]` is `case["values"]`."""
    family, p = case["family"], case["parameters"]
    given = {k: bw.Piecewise(**v) if isinstance(v, dict) else v for k, v in case["inputs"].items()}
    if family == "linear_operator":
        if p["operator"] != "heat":
            return bw.Operator(p["operator"], given["u"], (0, 1))
        heat = {"name": "heat", "diffusion": p["kappa"], "time": p["t"]}
        return bw.Operator(heat, given["u"], (-pi, pi))
    if family == "conservation_law":
        return bw.ConservationLaw("u^2/2", p["t"], given["u0"])
    if family == "burgers_dirichlet":
        ends = {side: bw.Dirichlet(given[side]) for side in ("left", "right")}
        return bw.Burgers(p["kappa"], p["t"], given["u0"], domain=p["domain"], boundary=ends)
    if family == "burgers_2d":
        return bw.Burgers(p["kappa"], p["t"], (given["u0"], given["v0"]))
    if family.startswith("burgers"):
        return bw.Burgers(p["kappa"], p["t"], given["u0"], given.get("f", 0))
    if family.endswith("1d"):
        slot = "diffusion" if family == "divergence_1d" else "velocity"
        return bw.AdvectionDiffusion((0, p["L"]), source=given["f"], **{slot: given["a"]})
    return bw.AdvectionDiffusion(
        ((0, p["Lx"]), (0, p["Ly"])),
        diffusion=given.get("d", 1),
        velocity=(given.get("a1", 0), given.get("a2", 0)),
        reaction=given.get("a3", 0),
        source=given["f"],
        nonlinearity=given.get("g"),
        boundary=bw.Robin(p["beta"]) if p["bc"] == "robin" else p["bc"],
    )


def with_readings(problem, readings, lines):
    """Return the problem for one sample, with the interpolant of each input's readings."""

    def interpolant(name):
        if not lines.get(name):
            return float(readings[name])
        shaped = np.reshape(readings[name], [len(line.nodes) for line in lines[name]])
        return Interpolant(
            tuple(a.name for a in problem.slots[name].input_axes), lines[name], shaped
        )

    return problem.substitute(**{name: interpolant(name) for name in problem.inputs})
