"""Forced Burgers by Strang splitting: half a step of forcing, a step of heat, and another half.

The steps act on z = ln v. Forcing then is a sum, and heat a log-sum-exp with its own maximum at
each node, so that any viscosity and any mean will do.
"""

import math
from functools import cache

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.graph import Graph, Wire, node
from branchwork.circuits.relu.gadgets import SLACK
from branchwork.construct.burgers.estimated.data import cells_to_follow
from branchwork.construct.burgers.estimated.frame import Branch, Frame, Readings, is_forced
from branchwork.construct.burgers.estimated.schemes import Scheme
from branchwork.construct.burgers.potentials import Grid, folded, impulses, legs, tables
from branchwork.construct.burgers.proved.means import Softmax, Windows, mean_speed
from branchwork.construct.design import Sweeps
from branchwork.construct.scans import sampled
from branchwork.numerics.arrays import Array
from branchwork.problems.base import Problem
from branchwork.problems.equations import Burgers

MOST_KNOTS = 2**14


def applies(problem: Problem) -> bool:
    """1D Burgers with no sides, forced, or on the whole line."""
    return (
        isinstance(problem, Burgers)
        and problem.dimension == 1
        and not problem.sides
        and (is_forced(problem) or not problem.space[0].periodic)
    )


@cache
def _logarithm(largest: float, cells: int) -> Graph:
    """ln on [1/SLACK, largest], joined at knots in one ratio r. It errs by ln²r/8 at most."""
    knots = np.geomspace(1 / SLACK, largest, cells + 1)
    return rec.trace(lambda x: rec.polyline(x, knots, np.log(knots)), ())


def _gaps(frame: Frame, n: int, spans: Array) -> Array:
    """The distances of the nodes over which the heat kernels of these spans are summed."""
    return np.minimum(1.2 * np.sqrt(2 * frame.viscosity * spans), frame.space[0].length / (4 * n))


def _step(frame: Frame, n: int) -> float:
    return float(_gaps(frame, n, frame.times[-1] / n))


def branch(frame: Frame, n: int, levels: int) -> Branch:
    """About n steps, which land on the output times."""
    (axis,), kappa, centre = frame.space, frame.viscosity, frame.centres[0]
    between = np.diff(frame.times, prepend=0)
    parts = np.ceil(n * between / frame.times[-1] - 1e-9).astype(int).clip(1)
    spans, last = np.repeat(between / parts, parts), parts.cumsum() - 1
    windows = Windows.of(frame, 0, spans, _gaps(frame, n, spans), (4.0 * n + 8) ** -3)
    grid, cells, steps = Grid(axis, windows.grid.cells), windows.grid.cells, len(spans)
    softmax = Softmax(windows.width, windows.fastest(last), levels)

    extent = math.log(SLACK**2 * windows.width)
    knots = math.ceil(min(extent / math.sqrt(8 * min(softmax.mass_error, 1)), MOST_KNOTS))
    # An error in z moves a later mean by itself times the deviation of ξ over the time between.
    lever = frame.reach + np.sqrt(2 * kappa / spans[1:] / np.arange(1, steps))
    error = softmax.error + (lever * ((extent / knots) ** 2 / 8 + softmax.mass_error)).sum()

    def step(changes: Wire, nodes: Wire, heat: Wire, kick: Wire) -> tuple[Wire, ...]:
        z = windows.grid.tiled(changes).cumsum()[nodes] + heat
        top = z.max()
        mass = softmax.exp(z - top[:, None]).sum()
        z = top + node("log", mass, body=_logarithm(SLACK * windows.width, knots))
        later = z[1:] - z[:-1] + kick
        return (later, later) if len(last) > 1 else (later,)  # the second is collected

    def nodal(readings: Readings) -> Wire:
        forcing = tables(frame, readings, "forcing", 4 * cells, 4 * steps)
        line, middles = forcing[0][0], spans.cumsum() - spans / 2
        kicks = grid.integrals(line, impulses(forcing, [np.r_[0, middles]])) / (-2 * kappa)
        kicks = folded(kicks.transpose())
        states = (legs(frame, readings, [grid], frame.centres)[0] + kicks[0])[None]
        if steps > 1:
            nodes, heat, _ = windows.tables(grid.edges, np.arange(steps - 1))
            sliced = [x.reshape(cells + 1, steps - 1, -1).transpose(1, 0, 2) for x in (nodes, heat)]
            final, *each = rec.loop(step, [states[0]], [*sliced, kicks[1:]])
            states = rec.concatenate([states, *each])[last] if each else final[None]
        z = windows.grid.tiled(states, 1).cumsum().reshape(-1)
        nodes, heat, speeds = windows.tables(frame.places[0].nodes, last)
        rows = np.tile(np.arange(len(last)) * windows.grid.size, frame.shape[0])[:, None]
        tails = impulses(forcing, list(np.c_[middles[last], frame.times]))
        pushed = folded(sampled(line, frame.places[0].nodes, tails).reshape(-1) + centre)
        return mean_speed(softmax, z[nodes + rows] + heat, speeds) + pushed

    return Branch(nodal, error, {"steps": steps, "inner_cells": cells, "window": windows.width})


def _least(frame: Frame) -> int:
    """n steps have 4n cells or more, which must see the fixed data."""
    return cells_to_follow(frame.problem, "x") // 16


SWEEPS = Sweeps("scheme", ((8, 12, 16, 24, 32), (48, 64)), ((2, 4, 8, 16, 32), ()), (), 16)
SCHEME = Scheme("strang", branch, 2, _least, lambda x: max(4, _least(x)), sweeps=SWEEPS, step=_step)
CONSTRUCTION = SCHEME.construction(applies)
