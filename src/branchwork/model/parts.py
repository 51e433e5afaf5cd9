"""What a model consists of, apart from what can be done with it.

Prediction, the error bars, the file and the other operations are written against `ModelParts`.
`DeepONet` adds a method for each of them, so none of them imports it.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from branchwork.circuits import recording as rec
from branchwork.circuits.network import Network
from branchwork.data.legend import Legend
from branchwork.model.budget import Budget
from branchwork.model.domain import Box, Region
from branchwork.model.inputs.experience import Experience
from branchwork.model.inputs.specs import InputSpec
from branchwork.model.meshes.drift import Drift
from branchwork.model.meshes.meshing import SHAPE, Meshing
from branchwork.model.sizes import NetworkPair
from branchwork.model.trunks.trunk import Trunk
from branchwork.model.trust.conformal import Calibration
from branchwork.model.trust.growth import Stepping
from branchwork.model.trust.support import Support
from branchwork.numerics.arrays import Array, require


@dataclass(frozen=True, eq=False, repr=False)
class ModelParts(NetworkPair):
    """The networks of a model, and all that is known about its inputs, outputs and error.

    Attributes:
        branch: Takes one array for each input, and gives (p,) or, for c channels, (p, c) numbers.
        trunk: Takes a point of shape (d,), and gives the p functions there.
        inputs: The shape and the sensors of each input, in the branch's order.
        domain: The box in which the model predicts.
        points: The (q, d) points at which it predicts by default.
        grid: The shape that values at those points take.
        budget: The size of its error, by cause.
        outputs: The channels of each output: () for a scalar field, and (k,) for a vector field.
        method: The name of the construction, or of the branch and the trunk.
        details: Plain facts about how it was made.
        problem: The table of its equation, if it has one.
        positive: Whether its values are clipped at zero.
        calibration: A fitted model's held-out errors, from which its error bars come.
        legend: The data's units and categories, and which values are complex.
        support: What the points of a fitted model's training outputs allow.
        experience: A fitted model's record of its training inputs, taken together.
        stepping: For a model of trajectories, its time step and the errors of its roll-outs.
        meshing: For a model that was fitted on meshes, what it keeps of them.
        drift: How scattered training points moved with the parameters. `points` are their means.
    """

    inputs: dict[str, InputSpec]
    domain: Box
    points: Array
    grid: tuple[int, ...]
    budget: Budget
    outputs: dict[str, tuple[int, ...]] = field(default_factory=lambda: {"output": ()})
    method: str = ""
    details: dict[str, Any] = field(default_factory=dict)
    problem: dict[str, Any] | None = None
    positive: bool = False
    calibration: Calibration | None = None
    legend: Legend = field(default_factory=Legend)
    support: Support = field(default_factory=Support)
    experience: Experience | None = None
    stepping: Stepping | None = None
    meshing: Meshing | None = None
    drift: Drift | None = None

    def __post_init__(self) -> None:
        (output,), (point,) = self.branch.graph.outputs, self.trunk.graph.inputs
        channels, meshing, d = sum(self.components), self.meshing, self.domain.dimension
        shapes = [x.shape for x in self.branch.graph.inputs]
        if meshing and meshing.own:
            fits = len(shapes) == len(self.inputs) + len(meshing.geometry)
        else:
            fits = shapes == [x.shape for x in self.inputs.values()] and not self.branch.graph.free
        require(
            fits
            and math.prod(output.shape[1:]) == channels
            and Trunk(self.trunk, self.p).well_formed
            and self.points.shape == (math.prod(self.grid), d)
            and point.shape == ((2, d + 1) if meshing else (d,))
            and (not meshing or self.inputs.keys() >= meshing.fields.keys())
            and (not self.calibration or self.calibration.fits(len(self.points), channels)),
            "the branch, the trunk, the inputs and the points",
        )

    @cached_property
    def typical_branch(self) -> Network:
        """The branch, with any sizes that follow the mesh set to those of `meshing.mesh`."""
        if not (self.meshing and self.branch.graph.free):
            return self.branch
        graph, elements = self.branch.graph, self.meshing.elements
        sizes = {name: len(getattr(elements, name)) for name in ("nodes", "cells", "facets")}
        return Network(rec.sized(graph, ([sizes.get(k, k) for k in x.shape] for x in graph.inputs)))

    @property
    def m(self) -> int:
        """The number of readings, over all inputs. Where meshes differ, it is a typical one's."""
        return sum(x.size for x in self.typical_branch.graph.inputs[: len(self.inputs)])

    @property
    def p(self) -> int:
        """The number of trunk functions. Where meshes differ, it is a typical one's."""
        return int(self.typical_branch.graph.outputs[0].shape[0])

    @property
    def guarded(self) -> dict[str, InputSpec]:
        """The inputs that the guards watch. Where meshes differ, their shape is one more."""
        shape = self.meshing and self.meshing.shape
        return self.inputs | {SHAPE: shape} if shape else self.inputs

    @property
    def built(self) -> bool:
        """Whether the model was built from an equation, rather than fitted to data."""
        return self.branch.circuit is not None

    @property
    def sensors(self) -> Any:
        """The (m, d) places where the inputs are read: an array for one, a dict for several."""
        found = {name: x.sensors for name, x in self.inputs.items() if x.sensors is not None}
        return found if len(self.inputs) > 1 else next(iter(found.values()), None)

    @property
    def units(self) -> dict[str, str]:
        """The unit of each input, output and coordinate that had one in the data."""
        return self.legend.units

    @property
    def components(self) -> list[int]:
        """The number of channels of each output."""
        return [math.prod(shape) for shape in self.outputs.values()]

    @property
    def region(self) -> Region:
        """The places at which the model answers."""
        return Region(self.domain, self.points, self.support.masked, self.support.cloud)

    @cached_property
    def cache(self) -> dict[Any, Any]:
        """The trunk at the last points, and compiled programs, which are kept for the next call."""
        return {}

    def by_output(self, values: Any) -> dict[str, Any]:
        """Split (..., c) channels into a real array of shape (..., *shape) for each output."""
        named, start = {}, 0
        for name, shape in self.outputs.items():
            channels = values[..., start : (start := start + math.prod(shape))]
            named[name] = channels.reshape(*values.shape[:-1], *shape)
        return named

    def as_given(self, values: Any) -> Any:
        """Return (..., c) channels as the data had them: complex where they were, and by name.

        One output comes as an array, and several as a dict.
        """
        named = {k: self.legend.given_output(k, x) for k, x in self.by_output(values).items()}
        return named if len(named) > 1 else next(iter(named.values()))
