"""Forced Burgers by Strang splitting: half a step of forcing, a step of heat, and another half.

The steps act on z = ln v. Forcing then is a sum, and heat a log-sum-exp with its own maximum at
each node, so that any viscosity and any mean will do.
"""

import math

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.gadgets import SLACK
from branchwork.circuits.graph import Wire
from branchwork.construct.burgers.case import BurgersCase, is_forced
from branchwork.construct.burgers.data import cells_to_follow
from branchwork.construct.burgers.estimated.means import HeatWindows, Softmax
from branchwork.construct.burgers.estimated.schemes import BurgersScheme, SchemeBranch
from branchwork.construct.burgers.potentials import (
    CellGrid,
    folded,
    impulses,
    increments,
    tabulated,
)
from branchwork.construct.design import Sweeps
from branchwork.construct.planning.planner import Readings
from branchwork.construct.scans import hinged, sampled
from branchwork.numerics.arrays import Array
from branchwork.problems.base import Problem
from branchwork.problems.equations import Burgers

MOST_KNOTS = 2**14  # of the logarithm
STEPS = 2, 4, 8, 16, 32  # that `study` tries on fixed sensors


def applies(problem: Problem) -> bool:
    """Tell whether it is 1D Burgers with no sides, and either forced or on the whole line."""
    return (
        isinstance(problem, Burgers)
        and problem.dimension == 1
        and not problem.sides
        and (is_forced(problem) or not problem.space[0].periodic)
    )


def _gaps(case: BurgersCase, n: int, spans: Array) -> Array:
    """The distances of the nodes over which the heat kernels of these spans are summed."""
    return np.minimum(1.2 * np.sqrt(2 * case.viscosity * spans), case.space[0].length / (4 * n))


def _step(case: BurgersCase, n: int) -> float:
    return float(_gaps(case, n, case.times[-1] / n))


def branch(case: BurgersCase, n: int, levels: int) -> SchemeBranch:
    """Return the branch with about n steps, which land on the output times."""
    (axis,), kappa, centre = case.space, case.viscosity, case.centres[0]
    between = np.diff(case.times, prepend=0)
    parts = np.ceil(n * between / case.times[-1] - 1e-9).astype(int).clip(1)
    spans, last = np.repeat(between / parts, parts), parts.cumsum() - 1
    windows = HeatWindows.of(case, 0, spans, _gaps(case, n, spans), (4.0 * n + 8) ** -3)
    grid, cells, steps = CellGrid(axis, windows.grid.cells), windows.grid.cells, len(spans)
    softmax = Softmax(windows.width, windows.fastest(last), levels)

    # ln is joined at knots in one ratio r, and so errs by at most ln²r/8.
    extent = math.log(SLACK**2 * windows.width)
    knots = math.ceil(min(extent / math.sqrt(8 * min(softmax.mass_error, 1)), MOST_KNOTS))
    masses = np.geomspace(1 / SLACK, SLACK * windows.width, knots + 1)
    # An error in z moves a later mean by itself times the deviation of ξ over the time between.
    lever = case.reach + np.sqrt(2 * kappa / spans[1:] / np.arange(1, steps))
    error = softmax.error + (lever * ((extent / knots) ** 2 / 8 + softmax.mass_error)).sum()

    def step(changes: Wire, nodes: Wire, heat: Wire, kick: Wire) -> tuple[Wire, ...]:
        z = windows.grid.tiled(changes).cumsum()[nodes] + heat
        top = z.max()
        mass = softmax.exp(z - top[:, None]).sum()
        z = top + hinged("log", np.log, masses, mass)
        later = z[1:] - z[:-1] + kick
        return (later, later) if len(last) > 1 else (later,)  # the second is collected

    def nodal(readings: Readings) -> Wire:
        forcing = tabulated(case, readings, "forcing", 4 * cells, 4 * steps)
        line, middles = forcing[0][0], spans.cumsum() - spans / 2
        kicks = grid.integrals(line, impulses(forcing, [np.r_[0, middles]])) / (-2 * kappa)
        kicks = folded(kicks.transpose())
        states = (increments(case, readings, [grid], case.centres)[0] + kicks[0])[None]
        if steps > 1:
            nodes, heat, _ = windows.tables(grid.edges, np.arange(steps - 1))
            sliced = [x.reshape(cells + 1, steps - 1, -1).transpose(1, 0, 2) for x in (nodes, heat)]
            final, *each = rec.loop(step, [states[0]], [*sliced, kicks[1:]])
            states = rec.concatenate([states, *each])[last] if each else final[None]
        z = windows.grid.tiled(states, 1).cumsum().reshape(-1)
        nodes, heat, speeds = windows.tables(case.places[0].nodes, last)
        rows = np.tile(np.arange(len(last)) * windows.grid.size, case.shape[0])[:, None]
        tails = impulses(forcing, list(np.c_[middles[last], case.times]))
        pushed = folded(sampled(line, case.places[0].nodes, tails).reshape(-1) + centre)
        return softmax.mean(z[nodes + rows] + heat, speeds) + pushed

    details = {"steps": steps, "inner_cells": cells, "window": windows.width}
    return SchemeBranch(nodal, error, details)


def _least(case: BurgersCase) -> int:
    """n steps have 4n cells or more, which must see the fixed data."""
    return cells_to_follow(case.problem, "x") // 16


SWEEPS = Sweeps("scheme", ((8, 12, 16, 24, 32), (48, 64)), (STEPS, ()), least_trunk_cells=16)
SCHEME = BurgersScheme(
    "strang", branch, 2, _least, lambda x: max(4, _least(x)), sweeps=SWEEPS, step=_step
)
CONSTRUCTION = SCHEME.construction(applies)
