"""Models that meet their initial and Dirichlet data: values on a grid, with those put in place."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.backends import eager
from branchwork.circuits.graph import Wire
from branchwork.circuits.network import Network
from branchwork.model.deeponet import DeepONet
from branchwork.model.domain import Box
from branchwork.model.equations.setting import ProblemOnSensors, imposed
from branchwork.model.trunks import nodal as trunks
from branchwork.model.trunks.trunk import Trunk
from branchwork.numerics import grids
from branchwork.numerics.arrays import Array
from branchwork.numerics.interpolation import Line

Grid = dict[str, Array]
"""Nodes for each of the problem's axes. Time has one node if the output is a single frame."""

CLOSEST = 1e-4  # of an axis's length: nodes nearer to each other are taken as one
DEGREE = {1: 7, 2: 5, 3: 3}  # of the trunk's pieces, by the number of axes


def trunk_grid(setting: ProblemOnSensors, nodes: Sequence[Array]) -> Grid:
    """The output's nodes, with the ends of each axis and the sensors of the data to be met."""
    problem, grid = setting.problem, {}
    for axis, own in zip(problem.output_axes, nodes, strict=True):
        wanted = [] if axis.periodic else [np.array([axis.low, axis.high])]
        for name in setting.fixed.keys() & setting.names.keys():
            along = [x.name for x in problem.slots[name].input_axes]
            sensors = setting.ports[setting.names[name]].sensors
            if axis.name in along and sensors is not None and grids.axes_of(sensors):
                wanted.append(np.unique(sensors[:, along.index(axis.name)]))
        kept, close = np.empty(0), CLOSEST * axis.length
        for more in [*wanted, own]:
            more = more[(more >= axis.low) & (more <= axis.high - close * axis.periodic)]
            kept = np.r_[
                kept, more[np.abs(more[:, None] - kept).min(axis=1, initial=np.inf) > close]
            ]
        grid[axis.name] = np.sort(kept)
    return grid if len(grid) == len(problem.axes) else grid | {"t": np.array([problem.end])}


def constrained(
    setting: ProblemOnSensors,
    grid: Grid,
    values: Callable[[Mapping[str, Wire]], Wire],
    weights: Mapping[str, Array],
    /,
    **fields: Any,
) -> DeepONet:
    """The model with these (batch, *grid) values, except where the problem gives them."""
    faces, ports = setting.faces(grid), setting.ports

    def branch(*inputs: Wire) -> Wire:
        readings = dict(zip(ports, inputs, strict=True))
        data = {name: setting.on_grid(name, readings, grid, rec.along) for name in faces}
        return imposed(values(readings), faces, data).reshape(1, -1)

    graph = eager.for_one(branch, [port.shape for port in ports.values()]).with_weights(weights)
    lines = [Line(grid[axis.name], *axis[1:]) for axis in setting.problem.output_axes]
    trunk = trunks.piecewise(lines, DEGREE[len(lines)])
    return DeepONet(Network(graph), trunk, dict(ports), Box.of(lines), **fields)


def values_of(model: DeepONet, grid: Grid) -> Callable[[Mapping[str, Wire]], Wire]:
    """A model's values on a grid, for a batch of one."""
    points = grids.flatten(list(grid.values())[: model.domain.dimension])
    basis = Trunk(model.trunk, model.p).at(model.domain.wrapped(points))

    def values(readings: Mapping[str, Wire]) -> Wire:
        (coefficients,) = rec.call(model.branch.graph, *(x[0] for x in readings.values()))
        return rec.along(basis.matrix(), coefficients.reshape(-1)[basis.rows]).reshape(
            1, *map(len, grid.values())
        )

    return values
