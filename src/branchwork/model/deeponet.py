"""The model: G(u)(y) ≈ Σₖ branchₖ(u) · trunkₖ(y)."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from branchwork.data.legend import Legend
from branchwork.errors import BranchworkError
from branchwork.model import storage
from branchwork.model.budget import Budget
from branchwork.model.domain import Box
from branchwork.model.inputs.experience import Experience
from branchwork.model.inputs.specs import InputSpec
from branchwork.model.sizes import NetworkPair
from branchwork.model.trust.bars import Calibration
from branchwork.model.trust.support import Support
from branchwork.numerics.arrays import Array
from branchwork.numerics.grids import as_points
from branchwork.runtime.files import PathLike

if TYPE_CHECKING:
    from branchwork.model.inverse.inversion import Recovery


@dataclass(frozen=True, eq=False, repr=False)
class DeepONet(NetworkPair):
    """A built or fitted DeepONet. Get one from `build`, `fit` or `load`.

    The branch takes one array for each of `inputs`, in order, and gives (p,) coefficients, or
    (p, c) for c channels. `outputs` shares the channels out by name: () is a scalar field, and (k,)
    a vector field. `points` are where the model predicts by default, and `grid` is their shape.
    `details` holds plain facts about how it was made, and `problem` the table of its equation.
    `legend` has the data's units and categories, and says which values are complex. A fitted
    model's `support` says where it answers, and `experience` which inputs it has met.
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

    def __post_init__(self) -> None:
        (output,), (point,) = self.branch.graph.outputs, self.trunk.graph.inputs
        functions, *indices = self.trunk.graph.outputs
        fits = (
            [x.shape for x in self.branch.graph.inputs] == [x.shape for x in self.inputs.values()]
            and math.prod(output.shape[1:]) == sum(map(math.prod, self.outputs.values()))
            and functions.shape == (indices[0].shape if indices else output.shape[:1])
            and self.points.shape == (math.prod(self.grid), *point.shape)
            and point.shape == self.domain.low.shape
            and (
                not self.calibration
                or self.calibration.fits(len(self.points), output.size // self.p)
            )
        )
        if not fits:
            raise ValueError("the branch, the trunk, the inputs and the points do not fit together")

    @property
    def built(self) -> bool:
        """Whether it was built from an equation, rather than fitted."""
        return self.branch.circuit is not None

    @property
    def sensors(self) -> Any:
        """Where the inputs are read, as (m, d): an array for one input, and a dict for several."""
        found = {name: x.sensors for name, x in self.inputs.items() if x.sensors is not None}
        return found if len(self.inputs) > 1 else next(iter(found.values()), None)

    @property
    def units(self) -> dict[str, str]:
        """The unit of each input, output and coordinate that had one in the data."""
        return self.legend.units

    def predict(
        self, inputs: Any, points: Any = None, sensors: Any = None, extrapolate: bool = False
    ) -> Any:
        """The outputs, as (n, q) or (n, q, c), or without `points` on the model's own grid.

        `sensors` says where the inputs were read, if not at the model's own, and NaN marks a
        missing reading. Inputs and points for which the budget does not hold are refused. With
        `extrapolate` they are taken, and a built model then computes in true arithmetic, as its
        gadgets would fail.
        """
        from branchwork.model import prediction

        batch = prediction.gather(self, inputs, sensors)
        found = prediction.predict(self, batch, points, extrapolate)
        return prediction.shaped(self, found, found.values)

    def interval(
        self,
        inputs: Any,
        points: Any = None,
        coverage: float = 0.95,
        simultaneous: bool = False,
        sensors: Any = None,
        extrapolate: bool = False,
    ) -> tuple[Any, Any]:
        """Error bars (low, high), each shaped as `predict`'s result.

        For inputs drawn like the training inputs, a share `coverage` of the true values lies
        between them or, with `simultaneous`, that share of whole outputs. A built model gives its
        bound, whatever the coverage.
        """
        from branchwork.model import prediction
        from branchwork.model.trust import bars

        batch = prediction.gather(self, inputs, sensors)
        found = prediction.predict(self, batch, points, extrapolate)
        low, high = bars.interval(self, found, coverage, simultaneous)
        return prediction.shaped(self, found, low), prediction.shaped(self, found, high)

    def unfamiliar(self, inputs: Any, sensors: Any = None) -> Any:
        """For each sample, whether it is unlike the training inputs, or is not admissible."""
        from branchwork.model import prediction
        from branchwork.model.inputs import guards

        batch = prediction.gather(self, inputs, sensors)
        return guards.unfamiliar(self.inputs, batch.values, self.experience)

    def residual(self, inputs: Any, problem: Any = None, sensors: Any = None) -> Any:
        """For each sample, how far its prediction is from solving the equation.

        The residual is scaled to estimate the relative L2 error, and needs no reference solution.
        `problem` is needed if the model was fitted to data that did not record one.
        """
        from branchwork.model import prediction
        from branchwork.model.equations.checking import residuals

        return residuals(self, prediction.gather(self, inputs, sensors), problem)

    def invert(
        self,
        name: str,
        observed: Any,
        points: Any = None,
        known: Any = None,
        noise: Any = None,
        sensors: Any = None,
    ) -> Recovery:
        """Recover the input `name` from outputs measured at `points`, as `.mean` and `.std`.

        The prior is the Gaussian with the training inputs' mean and covariance, and the model's own
        error counts beside the noise.

        Args:
            observed: Shaped as `predict`'s result, with NaN or no entry for what was not measured.
            known: The other inputs by name, read at `sensors` if not at the model's own.
            noise: The measurements' standard deviation. Left out, it is estimated from them.
        """
        from branchwork.model.inverse.inversion import invert

        return invert(self, name, observed, points, known, noise, sensors)

    def __call__(self, inputs: Any, points: Any = None) -> Any:
        """One sample at (q, d) points, in true arithmetic and unguarded, for jit, vmap and grad."""
        from branchwork.model.tracing import traced

        return traced(self, inputs, points)

    def to_xarray(self, predicted: Any, points: Any = None) -> Any:
        """What `predict` gave at `points`, as an `xarray.Dataset` with names and units."""
        from branchwork.data.io import results

        where = self.points if points is None else as_points(points, self.domain.dimension)
        return results.predictions(predicted, self.outputs, where, self.legend)

    def save(self, path: PathLike) -> None:
        """Write the model's graphs and weights to one file."""
        storage.write(path, self)

    def export(self, path: PathLike) -> dict[str, Any]:
        """Write the model as ONNX, with one input for each of its own and then "points".

        The file is checked against ONNX Runtime. The result holds its inputs' and outputs' shapes.
        """
        try:
            from branchwork.model.export import export
        except ModuleNotFoundError as error:
            raise BranchworkError(
                f"Exporting needs {error.name}. Install it with: pip install 'branchwork[onnx]'"
            ) from None
        return export(self, path)

    def summary(self) -> dict[str, Any]:
        """Plain facts about the model."""
        return {
            "kind": "built" if self.built else "fitted",
            "method": self.method,
            "inputs": {name: list(port.shape) for name, port in self.inputs.items()},
            "outputs": {name: [*self.grid, *shape] for name, shape in self.outputs.items()},
            "domain": np.c_[self.domain.low, self.domain.high].tolist(),
            **{name: getattr(self, name) for name in ("m", "p", "size", "width", "depth")},
            "units": self.units,
            "categories": {name: list(labels) for name, labels in self.legend.categories.items()},
            "details": self.details,
            "training_ranges": {
                name: [x.spread.low, x.spread.high] for name, x in self.inputs.items() if x.spread
            },
            "calibration_samples": len(self.calibration.worst) if self.calibration else None,
            "budget": self.budget.summary(),
            "problem": self.problem,
        }

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies and pickles hold what the file holds, and no compiled programs."""
        return storage.unpacked, (type(self), *storage.packed(self))

    def __repr__(self) -> str:
        return (
            f"<DeepONet {self.method}: m={self.m}, p={self.p}, "
            f"{self.budget.kind} error {self.budget.total:.2g} ({self.budget.norm})>"
        )

    @cached_property
    def recent(self) -> dict[Any, Any]:
        """The trunk at the last points, and compiled programs, kept for the next call."""
        return {}

    def named(self, values: Any) -> Any:
        """(..., c) channels as the outputs: an array for one, and a dict for several."""
        named, start = {}, 0
        for name, shape in self.outputs.items():
            channels = values[..., start : (start := start + math.prod(shape))]
            named[name] = channels.reshape(*values.shape[:-1], *shape)
        return named if len(named) > 1 else next(iter(named.values()))

    def as_given(self, values: Any) -> Any:
        """As `named`, and with the outputs that were complex in the data made complex again."""
        named = self.named(values)
        if len(self.outputs) == 1:
            return self.legend.given_output(next(iter(self.outputs)), named)
        return {name: self.legend.given_output(name, x) for name, x in named.items()}


def load(path: PathLike) -> DeepONet:
    """Open a model file. This runs no code from it."""
    return storage.read(path, DeepONet)
