"""Generic networks for Hölder operators (Theorem 3.3): tables over the cube of readings.

A table grows as cells^m, which is the curse of dimensionality, so these serve few sensors only.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Literal

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.graph import Deferred, Wire
from branchwork.construct import theorems
from branchwork.construct.design import Construction, Design, OutOfReach, Request, Sweeps
from branchwork.construct.operators.bit_extraction import DRIFT, MOST_DIGITS, PackedTable
from branchwork.construct.operators.continuity import (
    MOST_PROBES,
    HolderBound,
    L1Stability,
    ReadingCube,
    RieszBound,
)
from branchwork.construct.operators.expansions import RieszExpansion
from branchwork.construct.operators.linear import wave_trunk
from branchwork.construct.operators.simulator import expected_calls
from branchwork.construct.planning.planner import MOST, Planner, Readings, fewest
from branchwork.model.trunks import nodal as trunks
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Line
from branchwork.problems.base import Problem
from branchwork.problems.equations import ConservationLaw, Operator

SHARES = {"sensors": 1, "trunk": 1, "discretisation": 4}
WAVE_SHARES = SHARES | {"trunk": 2, "gadgets": 0.1}
MOST_SENSORS = 4
RAMP = 2.0**-30  # the width of the step from which a binary digit is read

Lookup = Literal["joined", "interleaved", "packed"]


def is_holder(problem: Problem) -> bool:
    """Tell whether the problem is an Operator that is not just linear."""
    return isinstance(problem, Operator) and (problem.holder is not None or not problem.linear)


def is_law(problem: Problem) -> bool:
    """Tell whether the problem is a conservation law."""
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


def cube_for(request: Request, waves: bool) -> HolderBound | L1Stability:
    """Choose the fewest sensors that leave half the tolerance, or four if those leave enough."""
    kind = L1Stability if is_law(request.problem) else RieszBound if waves else HolderBound
    on, tol = partial(kind.on, request.problem), request.tol
    most = on(max(MOST_SENSORS // len(request.problem.inputs), 2))
    if request.m or tol is None:
        return on(request.m) if request.m else most
    cube = on(fewest(lambda m: on(m).sensor_error(), tol / 2, 2))
    return most if cube.m > MOST_SENSORS and most.sensor_error() < 0.8 * tol else cube


def too_large(cube: ReadingCube, cells: int, kind: Lookup, p: int | None) -> OutOfReach:
    """Return the refusal of a table that is too large, with the size that it would have."""
    digits, unit = cube.m * math.log10(cells + 1), "rows"
    if kind != "packed":  # whose weights are few: it is the solver's runs that are too many
        digits, unit = digits + math.log10(cube.m + (p or 0)), "weights"
    return OutOfReach(
        f"a table over {cube.m:,} readings with {cells:,} cells for each needs a size of at least "
        f"10^{math.floor(digits):,} {unit}. It is limited to {MOST_SENSORS} readings and "
        f"{cube.most_rows:,} rows. Fix fewer `sensors` in the Input, or use `fit`"
    )


def rows_along(request: Request, cube: ReadingCube, cells: int, kind: Lookup, p: int | None) -> int:
    """Return the table's rows for each reading: its nodes, its cells, or its 2^digits cells."""
    interleaved = kind == "interleaved"
    side = 2 ** max(cells - 1, 1).bit_length() if interleaved else cells + (kind == "joined")
    most = cube.most_rows if not request.counting else MOST if interleaved else math.inf
    if side**cube.m > most or cells >= MOST:
        raise too_large(cube, cells, kind, p)
    return side


def lookup_error(cube: HolderBound | L1Stability, kind: Lookup, cells: int) -> float:
    """Bound the error of looking the nodal values up in a table with so many cells."""
    if kind == "packed":  # The walk errs by one step, which is the change over a whole cell.
        return cube.nearest_error(cells / (1 + 2 * DRIFT)) + cube.nearest_error(cells / 2)
    # A ramp widens a cell, and rounding in the hats moves x by far less than that.
    widened = cells / (1 + 8 * RAMP * cells)
    return cube.joined_error(widened) if kind == "joined" else cube.nearest_error(widened)


def lookup(
    kind: Lookup, cube: ReadingCube, side: int, p: int, table: Callable[[], Array]
) -> tuple[Callable[[Wire], Wire], dict[str, int], str]:
    """Return the map from the unit cube to a (side^m, p) table's values, its details and a note."""
    m, digits, shape = cube.m, side.bit_length() - 1, (side**cube.m, p)
    if kind == "joined":
        return lambda x: simplex_weights(x, side - 1) @ Deferred(shape, table), {}, ""
    if kind == "interleaved":
        rows = Deferred(shape, lambda: interleaved_rows(table(), m, digits))
        share = m * digits * RAMP
        note = f"It holds for all readings but a share {share:.0e} of their cube, and so in L^q."
        return lambda x: interleaved_weights(x, digits) @ rows, {}, note
    packed = PackedTable(m, side, p, table, ideal=shape[0] > cube.most_rows)
    note = (
        f"It holds in exact arithmetic only: a weight has {packed.digits:,} binary digits, and "
        f"float64 has {MOST_DIGITS}."
    )
    return packed, {"digits": packed.digits}, note * (packed.digits > MOST_DIGITS)


def design(request: Request, kind: Lookup, trunk: str | None = None) -> Design:
    """Design the network that looks the output up in a table of solutions.

    The table's rows are "joined" by hats, or the nearest is found by its "interleaved" digits
    (Theorem B.3), or they are "packed" into the digits of few weights (Theorems B.1 and B.2).
    """
    waves = (trunk or request.trunk) == "bochner-riesz"
    cube, planner = cube_for(request, waves), Planner(request, WAVE_SHARES if waves else SHARES)
    accuracy, inexact = cube.accuracy(request)

    def error(cells: int) -> float:
        return inexact + lookup_error(cube, kind, cells)

    if cube.m > MOST_SENSORS:
        allowed = (request.tol or cube.sensor_error()) / 2 or error(10)
        raise too_large(cube, fewest(error, allowed, 1), kind, request.p)
    planner.spend("sensors", cube.sensor_error(), "sensors" in cube.proved)
    own = all(found.interpolant for found in cube.inputs.values())
    cells = 2**request.levels if request.levels else request.m if own else None
    if request.tol or cells:  # Refuse before the trunk is sized, which takes the solver.
        least = cells or fewest(error, planner.allowance("discretisation"), 1)
        rows_along(request, cube, least, kind, request.p)
    # Advice on the tolerance is not worth a call to a user's function: the table sets the limit.
    unmeasured = request.first_feasible and request.problem.simulated
    p = request.p or (
        cube.functions(planner.allowance("trunk")) if request.tol and not unmeasured else None
    )
    hats = cube.hats(p or min(max(cells or 0, 32), 1024))
    trunk_error = planner.allowance("trunk") if unmeasured else cube.trunk_error(hats.p)
    planner.spend("trunk", trunk_error, "trunk" in cube.proved)
    matrix, lebesgue = hats.linear_map() if isinstance(hats, RieszExpansion) else (None, 1.0)
    if not cells:
        most = MOST if request.tol else int((cube.most_rows / 16) ** (1 / cube.m))
        cells = fewest(error, planner.allowance("discretisation") / lebesgue, 1, most)
    side = rows_along(request, cube, cells, kind, hats.p)
    cells, proved = side - (kind == "joined"), "discretisation" in cube.proved
    planner.spend("discretisation", lebesgue * error(cells), proved and kind != "interleaved")

    def table() -> Array:
        places = (np.arange(side) + (kind != "joined") / 2) / cells
        rows = cube.outputs(places, tuple(line.nodes for line in hats.lines), accuracy)
        return rows.reshape(len(rows), -1)

    nodal, details, note = lookup(kind, cube, side, hats.p, table)

    def branch(readings: Readings) -> Wire:
        low, span = cube.bounds
        x = rec.concatenate([one.reshape(-1) for one in readings.values()])
        values = nodal((x - low) / np.where(span, span, 1))
        return values if matrix is None else values @ Deferred(matrix.shape, lambda: matrix)

    lines, network = hats.lines, None
    if isinstance(cube, RieszBound) and isinstance(hats, RieszExpansion):
        largest = 1.0 if unmeasured else cube.largest(hats)
        weight = math.sqrt(2 ** len(lines) * hats.p) * largest  # Σ|coefficients|, by Bessel
        lines, network = hats.waves.lines, wave_trunk(hats.waves, weight, planner)
    calls = expected_calls(request.problem, MOST_PROBES, side**cube.m)
    details = {"cells": cells} | details | calls
    return planner.design(branch, cube.inputs, lines, details, network, cube.norm, note)


_table = partial(Construction, theorem=theorems.continuous, sweeps=Sweeps("table"))
_joined, _packed, _interleaved = (
    partial(design, kind=kind) for kind in ("joined", "packed", "interleaved")
)
TRUNKS = "hat", "bochner-riesz"
CONSTRUCTIONS = (
    _table("grid", is_holder, _joined, trunks=TRUNKS, fallback=True),
    _table("bit-extraction", is_holder, _packed, paper=True, trunks=TRUNKS),
    _table(
        "bochner-riesz",  # A linear operator has its own network of this name.
        lambda problem: is_holder(problem) and not problem.linear,
        partial(_packed, trunk="bochner-riesz"),
        paper=True,
        trunks=("bochner-riesz",),
        by_name=True,
    ),
    _table("grid", is_law, _joined, paper=True),
    _table(
        "kolmogorov-arnold",
        lambda problem: is_holder(problem) or is_law(problem),
        _interleaved,
        paper=True,
        by_name=True,
        sweeps=Sweeps(),
    ),
)
