"""Generic networks for Hölder operators (Theorems 3.3 and B.3): tables over the cube of readings.

A table grows as cells^m, which is the curse of dimensionality, so these serve few sensors only.
"""

import math
from functools import partial

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.graph import Deferred, Wire
from branchwork.construct import theorems
from branchwork.construct.design import Construction, Design, OutOfReach, Request, Sweeps
from branchwork.construct.operators.continuity import (
    MOST_PROBES,
    HolderBound,
    L1Stability,
    ReadingCube,
)
from branchwork.construct.operators.simulator import expected_calls
from branchwork.construct.planning.planner import MOST, Planner, Readings, fewest
from branchwork.model.trunks import nodal as trunks
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Line
from branchwork.problems.base import Problem
from branchwork.problems.equations import ConservationLaw, Operator

SHARES = {"sensors": 1, "trunk": 1, "discretisation": 4}
MOST_SENSORS = 4
RAMP = 2.0**-30  # the width of the step from which a binary digit is read


def is_continuous(problem: Problem) -> bool:
    """Tell whether the problem is a conservation law, or an Operator that is not just linear."""
    if isinstance(problem, Operator):
        return problem.holder is not None or not problem.linear
    return isinstance(problem, ConservationLaw)


def _hats(lines: list[Line], x: Wire) -> Wire:
    """All the hats of a grid at x, by their ReLU circuit."""
    circuit = trunks.hats(lines).circuit
    assert circuit is not None
    return rec.call(circuit, x)[0]


def simplex_weights(x: Wire, cells: int) -> Wire:
    """Return the ((cells + 1)^m,) hats of an even grid on the unit cube, at the (m,) point x."""
    return _hats([Line.even(cells + 1, 0, 1, False, "linear")] * x.size, rec.clip(x, 0, 1))


def interleaved_weights(x: Wire, digits: int) -> Wire:
    """Return 1 for the cell that holds the (m,) point x, and 0 for the other 2^(m·digits) − 1.

    Cells are numbered by the interleaved binary digits of x, which sawteeth read. Their steps lie a
    little above ½, so that round numbers miss them.
    """

    def step(rest: Wire, number: Wire) -> tuple[Wire, Wire]:
        digit = 1 - rec.relu(1 - rec.relu((rest - (0.5 + RAMP)) / RAMP))
        return 2 * rest - digit, number * 2**x.size + digit @ 2.0 ** np.arange(x.size)[::-1]

    number = rec.loop(step, [x, np.zeros(1)], length=digits)[1]
    rows = 2 ** (digits * x.size)
    return _hats([Line(np.arange(rows * 1.0), 0, rows - 1)], number)


def interleaved_rows(table: Array, m: int, digits: int) -> Array:
    """Reorder a table's rows by the interleaved digits of their readings."""
    order = np.arange(m * digits).reshape(m, digits).T.ravel()
    return table.reshape(*[2] * len(order), -1).transpose(*order, len(order))


def cube_for(request: Request) -> HolderBound | L1Stability:
    """Choose the fewest sensors that leave half the tolerance, or four if those leave enough."""
    kind = HolderBound if isinstance(request.problem, Operator) else L1Stability
    on, tol = partial(kind.on, request.problem), request.tol
    most = on(max(MOST_SENSORS // len(request.problem.inputs), 2))
    if request.m or tol is None:
        return on(request.m) if request.m else most
    cube = on(fewest(lambda m: on(m).sensor_error(), tol / 2, 2))
    return most if cube.m > MOST_SENSORS and most.sensor_error() < 0.8 * tol else cube


def too_large(cube: ReadingCube, cells: int, p: int | None) -> OutOfReach:
    """Return the refusal of a table that is too large, with the size that it would have."""
    digits = cube.m * math.log10(cells + 1) + math.log10(cube.m + (p or 0))
    return OutOfReach(
        f"a table over {cube.m:,} readings with {cells:,} cells for each needs a size of at least "
        f"10^{math.floor(digits):,} weights. It is limited to {MOST_SENSORS} readings and "
        f"{cube.most_rows:,} rows. Fix fewer `sensors` in the Input, or use `fit`"
    )


def rows_along(
    request: Request, cube: ReadingCube, cells: int, interleaved: bool, p: int | None
) -> int:
    """Return the table's rows for each reading: its nodes, or its 2^digits cells."""
    side = 2 ** max(cells - 1, 1).bit_length() if interleaved else cells + 1
    most = cube.most_rows if not request.counting else MOST if interleaved else math.inf
    if side**cube.m > most or cells >= MOST:
        raise too_large(cube, cells, p)
    return side


def design(request: Request, interleaved: bool = False) -> Design:
    """Design the network that looks the output up in a table of solutions.

    It interpolates the table by hats (Theorem 3.3) or, if `interleaved`, takes the nearest row
    (Theorem B.3).
    """
    cube, planner = cube_for(request), Planner(request, SHARES)
    accuracy, inexact = cube.accuracy(request)

    def error(cells: int) -> float:
        # A ramp widens a cell, and rounding in the hats moves x by far less than that.
        widened = cells / (1 + 8 * RAMP * cells)
        return inexact + (cube.nearest_error if interleaved else cube.joined_error)(widened)

    if cube.m > MOST_SENSORS:
        allowed = (request.tol or cube.sensor_error()) / 2 or error(10)
        raise too_large(cube, fewest(error, allowed, 1), request.p)
    planner.spend("sensors", cube.sensor_error(), "sensors" in cube.proved)
    own = all(found.interpolant for found in cube.inputs.values())
    cells = 2**request.levels if request.levels else request.m if own else None
    if request.tol or cells:  # Refuse before the trunk is sized, which takes the solver.
        least = cells or fewest(error, planner.allowance("discretisation"), 1)
        rows_along(request, cube, least, interleaved, request.p)
    # Advice on the tolerance is not worth a call to a user's function: the table sets the limit.
    unmeasured = request.first_feasible and request.problem.simulated
    p = request.p or (
        cube.functions(planner.allowance("trunk")) if request.tol and not unmeasured else None
    )
    hats = cube.hats(p or min(max(cells or 0, 32), 1024))
    trunk_error = planner.allowance("trunk") if unmeasured else cube.trunk_error(hats.p)
    planner.spend("trunk", trunk_error, "trunk" in cube.proved)
    if not cells:
        most = MOST if request.tol else int((cube.most_rows / 16) ** (1 / cube.m))
        cells = fewest(error, planner.allowance("discretisation"), 1, most)
    side = rows_along(request, cube, cells, interleaved, hats.p)
    cells, digits = side - (not interleaved), side.bit_length() - 1
    planner.spend(
        "discretisation", error(cells), "discretisation" in cube.proved and not interleaved
    )

    def table() -> Array:
        places = (np.arange(side) + interleaved / 2) / cells
        rows = cube.outputs(places, tuple(line.nodes for line in hats.lines), accuracy)
        return interleaved_rows(rows, cube.m, digits) if interleaved else rows

    def branch(readings: Readings) -> Wire:
        low, span = cube.bounds
        x = rec.concatenate([one.reshape(-1) for one in readings.values()])
        x = (x - low) / np.where(span, span, 1)
        weights = interleaved_weights(x, digits) if interleaved else simplex_weights(x, cells)
        return weights @ Deferred((side**cube.m, hats.p), table)

    share = cube.m * digits * RAMP
    note = f"It holds for all readings but a share {share:.0e} of their cube, and so in L^q."
    details = {"cells": cells} | expected_calls(request.problem, MOST_PROBES, side**cube.m)
    return planner.design(
        branch, cube.inputs, hats.lines, details, None, cube.norm, note * interleaved
    )


CONSTRUCTIONS = (
    Construction(
        "grid",
        is_continuous,
        design,
        paper=True,
        theorem=theorems.continuous,
        sweeps=Sweeps("table"),
    ),
    Construction(
        "kolmogorov-arnold",
        is_continuous,
        partial(design, interleaved=True),
        True,
        by_name=True,
        theorem=theorems.continuous,
    ),
)
