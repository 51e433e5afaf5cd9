"""Samples for fitting with an equation: generated ones, bare inputs, and a user's own."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from branchwork.data.dataset import Dataset
from branchwork.data.field import Field
from branchwork.data.io import storage
from branchwork.errors import BranchworkError
from branchwork.model.equations.terms import ProblemOnSensors, input_names
from branchwork.model.inputs.specs import InputSpec
from branchwork.numerics import grids
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Axis, Line
from branchwork.problems.base import Problem
from branchwork.solvers.sampling import draws
from branchwork.solvers.sampling.generate import GenerationPlan, run
from branchwork.train.clock import Clock

FEWEST = 30  # Samples that are generated whatever the deadline: enough for error bars.
MOST_MISMATCH = (
    0.25  # Data that misses its boundary values by this share of its size is not theirs.
)


def generated(plan: GenerationPlan, clock: Clock) -> Dataset:
    """Return a plan's samples, or as many as are ready by the deadline."""
    chunks, count = [], 0
    for chunk in run(plan, plan.starts):
        chunks.append(plan.dataset(chunk))
        count += len(chunk.outputs)
        if count >= FEWEST and clock.left() < 0:
            break
    return storage.concatenate(chunks, count)


def drawn(problem: Problem, lines: draws.Lines, count: int, seed: int) -> dict[str, Array]:
    """Return readings of random inputs, other than those that `generate` gives for the seed."""
    functions = draws.draw(problem, lines, seed, range(2**40, 2**40 + count))
    return {name: draws.read(x, problem.slots[name], lines) for name, x in functions.items()}


def like(equation: ProblemOnSensors, count: int, seed: int) -> dict[str, Array]:
    """Return readings like a data set's, which are Gaussian with its mean and covariance.

    Every second one comes from the problem's own fields instead, if it has one for each input.
    """
    problem, readings, lines = equation.problem, {}, {}
    for number, (slot, name) in enumerate(equation.names.items()):
        port, axes = equation.inputs[name], problem.slots[slot].input_axes
        readings[name] = port.examples(count, [seed, number])
        nodes = () if port.sensors is None else grids.axes_of(port.sensors)
        if nodes is not None and problem.inputs[slot].field:
            lines[slot] = tuple(Line(x, *axis[1:]) for x, axis in zip(nodes, axes, strict=True))
    if len(lines) == len(readings):
        for slot, values in drawn(problem, lines, count // 2, seed).items():
            mixed = readings[equation.names[slot]]
            mixed[1::2] = values.reshape(mixed[1::2].shape)
    return {name: readings[name] for name in equation.inputs}


def located(data: Dataset, problem: Problem) -> Dataset:
    """Return the data with the problem's coordinates where it had none, if the two agree."""
    axes, output = problem.output_axes, data.output
    if len(data.output_fields) > 1 or output.components > 1 or data.points.shape[-1] != len(axes):
        raise BranchworkError(
            f"The problem's output is one field over ({', '.join(x.name for x in axes)}), and the "
            f"data is {data!r}, at points with {data.points.shape[-1]} coordinates. Check the "
            "problem's `time`: a number asks for one frame, and a pair for the whole field."
        )
    data = data.mapped(lambda field: field)
    for slot, name in input_names(problem, list(data.input_fields)).items():
        data.input_fields[name] = _placed(data.input_fields[name], problem.slots[slot].input_axes)
    data.output_fields = {name: _placed(output, axes) for name in data.output_fields}
    points = data.points.reshape(-1, len(axes))
    for axis, x in zip(axes, points.T, strict=True):
        if max(axis.low - x.min(), x.max() - axis.high) > 1e-6 * axis.length:
            raise BranchworkError(
                f"The data's points have {x.min():g} ≤ {axis.name} ≤ {x.max():g}, outside the "
                f"problem's {axis.low:g} to {axis.high:g}. Check the units, and that the "
                f"coordinates come in the order ({', '.join(x.name for x in axes)})."
            )
    _check_agreement(problem, data[:16].loaded())
    return data


def _placed(field: Field, axes: tuple[Axis, ...]) -> Field:
    if not field.defaulted or field.axes is None or len(field.axes) != len(axes):
        return field
    nodes, few = list(field.axes), field.take(slice(8)).gridded
    for k in field.defaulted:
        repeated = np.allclose(few.take(0, k + 1), few.take(-1, k + 1), 1e-6, 1e-6 * few.std())
        nodes[k] = grids.axis(*axes[k][1:3], len(nodes[k]), axes[k].periodic and not repeated)
    return replace(field, points=grids.flatten(nodes), axes=tuple(nodes), defaulted=())


def _check_agreement(problem: Problem, few: Dataset) -> None:
    """Refuse data on a grid that contradicts the initial or Dirichlet values of the problem."""
    equation = ProblemOnSensors(problem, ports_of(few.input_fields))
    if few.output.axes is None:
        return
    axes = (*few.output.axes, np.array([problem.end]))
    grid = dict(zip((axis.name for axis in problem.axes), axes, strict=False))
    values = few.output.gridded.reshape(len(few), *map(len, grid.values()))
    for name, mask in equation.faces(grid).items():
        given = equation.on_grid(name, {k: x.flat for k, x in few.input_fields.items()}, grid)
        misses = np.abs(values - given)[np.broadcast_to(mask > 0, values.shape)]
        if np.mean(misses) > MOST_MISMATCH * np.sqrt(np.mean(values**2)):
            raise BranchworkError(
                f"The data differs from the problem's {name} values by {np.mean(misses):.3g} on "
                f"average. Check the problem, and that the data's axes come in the order "
                f"({', '.join(axis.name for axis in problem.output_axes)})."
            )


def ports_of(fields: Mapping[str, Field]) -> dict[str, InputSpec]:
    """Return the shape and the sensors of each input."""
    return {
        k: InputSpec(() if x.scalar else x.values.shape[1:], x.points) for k, x in fields.items()
    }
