"""Samples for fitting with an equation: generated ones, bare inputs, and a user's own."""

import math
from dataclasses import replace

import numpy as np

from branchwork.data.dataset import Dataset
from branchwork.data.field import Field
from branchwork.data.io import storage
from branchwork.errors import BranchworkError
from branchwork.model.equations.setting import ProblemOnSensors, input_names
from branchwork.model.inputs.specs import InputSpec
from branchwork.model.scoring import comparison
from branchwork.numerics import grids
from branchwork.numerics.arrays import Array
from branchwork.numerics.interpolation import Line
from branchwork.problems.base import Problem
from branchwork.problems.inputs import Axis
from branchwork.solvers.sampling import draws
from branchwork.solvers.sampling.generate import GenerationPlan, run
from branchwork.train.optimise import devices
from branchwork.train.physics.network import Labels

FEWEST = 30  # samples that are generated whatever the deadline
LABELLED_SAMPLES, LABELLED_POINTS, OWN_POINTS = 1024, 256, 32


def generated(plan: GenerationPlan, deadline: float | None) -> Dataset:
    """A plan's samples, or as many as are ready by the deadline."""
    chunks, count = [], 0
    for chunk in run(plan, plan.starts):
        chunks.append(plan.dataset(chunk))
        count += len(chunk.outputs)
        if count >= FEWEST and deadline is not None and devices.now() > deadline:
            break
    return storage.concatenate(chunks, count)


def drawn(problem: Problem, lines: draws.Lines, count: int, seed: int) -> dict[str, Array]:
    """Readings of random inputs. These are not the samples that `generate` gives for the seed."""
    functions = draws.draw(problem, lines, seed, range(2**40, 2**40 + count))
    return {name: draws.read(x, problem.slots[name], lines) for name, x in functions.items()}


def like(setting: ProblemOnSensors, count: int, seed: int) -> dict[str, Array]:
    """Inputs like a data set's: Gaussian with its covariance, or half from the problem's fields."""
    problem, readings, lines = setting.problem, {}, {}
    for number, (slot, name) in enumerate(setting.names.items()):
        port, axes = setting.ports[name], problem.slots[slot].input_axes
        readings[name] = port.examples(count, [seed, number])
        nodes = () if port.sensors is None else grids.axes_of(port.sensors)
        if nodes is not None and problem.inputs[slot].field:
            lines[slot] = tuple(Line(x, *axis[1:]) for x, axis in zip(nodes, axes, strict=True))
    if len(lines) == len(readings):
        for slot, values in drawn(problem, lines, count // 2, seed).items():
            mixed = readings[setting.names[slot]]
            mixed[1::2] = values.reshape(mixed[1::2].shape)
    return {name: readings[name] for name in setting.ports}


def located(data: Dataset, problem: Problem) -> Dataset:
    """The data, with the problem's coordinates wherever it came with none."""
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
    return data


def _placed(field: Field, axes: tuple[Axis, ...]) -> Field:
    if not field.defaulted or field.axes is None or len(field.axes) != len(axes):
        return field
    nodes, few = list(field.axes), field.take(slice(8)).gridded
    for k in field.defaulted:
        repeated = np.allclose(few.take(0, k + 1), few.take(-1, k + 1), 1e-6, 1e-6 * few.std())
        nodes[k] = grids.axis(*axes[k][1:3], len(nodes[k]), axes[k].periodic and not repeated)
    return replace(field, points=grids.flatten(nodes), axes=tuple(nodes), defaulted=())


def ports_of(data: Dataset) -> dict[str, InputSpec]:
    fields = data.input_fields.items()
    return {name: InputSpec(() if x.scalar else x.values.shape[1:], x.points) for name, x in fields}


def readings_of(data: Dataset) -> dict[str, Array]:
    return {name: field.flat for name, field in data.input_fields.items()}


def labels_of(data: Dataset, problem: Problem) -> Labels:
    """Some of the samples at some of their points. The residual looks after the rest."""
    data, own = data[:LABELLED_SAMPLES], data.output.scattered_by_sample
    picks = np.random.default_rng(0).permutation(data.output.count)
    picks = picks[: OWN_POINTS if own else LABELLED_POINTS]
    values = np.vstack([part.output.flat[:, picks] for part in comparison.batches(data)])
    points = data.points[:, picks] if own else data.points[None, picks]
    if points.shape[-1] < len(problem.axes):
        points = np.dstack([points, np.full(points.shape[:2], problem.end or math.nan)])
    return Labels(readings_of(data), values, points)
