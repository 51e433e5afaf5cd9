"""Models that meet their initial and Dirichlet data: values on a grid, with those put in place."""

from dataclasses import replace

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.backends import eager
from branchwork.circuits.graph import Wire
from branchwork.circuits.network import Network
from branchwork.data.field import Field
from branchwork.model.deeponet import DeepONet
from branchwork.model.domain import Box
from branchwork.model.equations.terms import ProblemOnSensors, imposed
from branchwork.model.trunks.nodal import piecewise
from branchwork.model.trunks.trunk import Trunk
from branchwork.numerics import grids
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Axis, Line
from branchwork.solvers.targets import default_grid

CLOSEST = 1e-4  # Nodes nearer to each other than this share of an axis are taken as one.
DEGREE = {1: 7, 2: 5, 3: 3, 4: 3}  # Of the trunk's pieces, by the axes: (degree + 1)ᵈ terms.


class TrunkGrid:
    """The grid of a piecewise polynomial trunk over a problem's whole domain.

    It has the nodes of `output` where those span an axis, and otherwise the problem's default ones.
    The ends of each axis and the sensors of the data to be met are nodes too.

    Attributes:
        nodes: For each of the problem's axes. Time has one node if the output is a single frame.
        lines: The same for the output's axes.
        faces: For each slot that fixes some nodes, a mask of them.
    """

    def __init__(self, equation: ProblemOnSensors, output: Field) -> None:
        problem, self.equation, self.output = equation.problem, equation, output
        self.default = default_grid(problem, problem.sampling.points)
        axes = zip(problem.output_axes, output.axes or self.default, self.default, strict=True)
        self.nodes = {x.name: self._along(x, own if _spans(own, x) else y) for x, own, y in axes}
        self.lines = [Line(self.nodes[axis.name], *axis[1:]) for axis in problem.output_axes]
        if len(self.nodes) < len(problem.axes):
            self.nodes["t"] = np.array([problem.end])
        self.faces, self.degree = equation.faces(self.nodes), DEGREE[len(self.lines)]
        self.network = piecewise(self.lines, self.degree)

    def constrained(self, model: DeepONet) -> DeepONet:
        """Return the model on this grid, with its own values where the problem gives none."""
        points = model.domain.wrapped(grids.flatten([line.nodes for line in self.lines]))
        old, ports = Trunk(model.trunk, model.p).at(points), model.inputs

        def branch(*inputs: Wire) -> Wire:
            (coefficients,) = rec.call(model.branch.graph, *(x[0] for x in inputs))
            values = rec.along(old.matrix(), coefficients.reshape(-1)[old.rows])
            readings = dict(zip(ports, inputs, strict=True))
            data = {
                k: self.equation.on_grid(k, readings, self.nodes, rec.along) for k in self.faces
            }
            values = values.reshape(1, *map(len, self.nodes.values()))
            return imposed(values, self.faces, data).reshape(1, -1)

        network = Network(eager.for_one(branch, [port.shape for port in ports.values()]))
        model = replace(model, branch=network, trunk=self.network, domain=Box.of(self.lines))
        if not self.output.scattered_by_sample:
            return model
        return replace(
            model, points=grids.flatten(self.default), grid=tuple(map(len, self.default))
        )

    def _along(self, axis: Axis, own: Array) -> Array:
        equation, close = self.equation, CLOSEST * axis.length
        wanted, kept = [] if axis.periodic else [np.array([axis.low, axis.high])], np.empty(0)
        for name in sorted(equation.fixed.keys() & equation.names.keys()):
            along = [x.name for x in equation.problem.slots[name].input_axes]
            sensors = equation.inputs[equation.names[name]].sensors
            if axis.name in along and sensors is not None and grids.axes_of(sensors):
                wanted.append(np.unique(sensors[:, along.index(axis.name)]))
        for more in [*wanted, own]:
            more = more[(more >= axis.low) & (more <= axis.high - close * axis.periodic)]
            gaps = np.abs(more[:, None] - kept).min(axis=1, initial=np.inf)
            kept = np.r_[kept, more[gaps > close]]
        return np.sort(kept)


def _spans(nodes: Array, axis: Axis) -> bool:
    """Return whether the nodes are close enough, all along the axis, for a trunk."""
    gaps = np.diff(np.r_[axis.low, nodes, axis.high])
    return bool(gaps.max() < min(axis.length / 12, 3 * np.median(gaps)))
