"""Thinning: keeping every k-th node of a grid, or a like share of scattered sensors."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from branchwork.data.dataset import Dataset
from branchwork.data.field import Field
from branchwork.data.lazy import view
from branchwork.errors import BranchworkError
from branchwork.numerics import grids
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Line
from branchwork.numerics.interpolation import along

Stride = int | Sequence[int]


def thinned(data: Dataset, stride: Stride) -> Dataset:
    """Thin every grid by one stride, or by one for each axis of the outputs.

    In the second case an input's axis follows the last output axis of its length, if there is one.
    """
    steps = np.atleast_1d(stride).tolist()
    if not all(isinstance(step, int) and step > 0 for step in steps):
        raise BranchworkError(f"Got stride={stride}. Give whole numbers from 1 upwards.")
    if set(steps) == {1}:
        return data
    if data.output.axes is None:
        raise BranchworkError(
            "A stride thins a grid, and these points are scattered. Leave it out."
        )
    lengths = [len(nodes) for nodes in data.output.axes]
    if len(steps) not in (1, len(lengths)):
        raise BranchworkError(
            f"Got {len(steps)} strides for {len(lengths)} axes. Give one, or one each."
        )

    def thin(field: Field) -> Field:
        own = [len(nodes) for nodes in field.axes or ()]
        if field.count == 1:
            return field
        if len(steps) == 1 or own == lengths:
            return thinned_field(field, steps * len(own) if len(steps) == 1 else steps)
        by_length = dict(zip(lengths, steps, strict=True))
        return thinned_field(field, [by_length.get(length, 1) for length in own])

    return data.mapped(thin)


def thinned_field(field: Field, steps: list[int]) -> Field:
    """Return every k-th node, with one k for each axis.

    Scattered points and scalars stay as they are.
    """
    if field.axes is None:
        return field
    shape = tuple(len(nodes) for nodes in field.axes)
    if any(step >= length > 1 for step, length in zip(steps, shape, strict=True)):
        raise BranchworkError(
            f"The stride leaves one node on an axis of the grid {shape}. Lower it."
        )
    values = field.values if field.values.shape[1 : 1 + len(shape)] == shape else field.gridded
    axes = tuple(nodes[::step] for nodes, step in zip(field.axes, steps, strict=True))
    axes = tuple(
        grids.axis(0, 1, len(x)) if k in field.defaulted else x for k, x in enumerate(axes)
    )
    values = view(values, slice(None), *(slice(None, None, step) for step in steps))
    if isinstance(values, np.ndarray):
        values = np.ascontiguousarray(values)
    return replace(field, values=values, points=grids.flatten(axes), axes=axes)


def sensors_per_axis(field: Field) -> list[int]:
    """Return the number of sensors along each axis, or about as many where they are scattered."""
    if field.axes or field.points is None:
        return [len(nodes) for nodes in field.axes or [[0]]]
    return [round(field.count ** (1 / field.points.shape[1]))] * field.points.shape[1]


def with_fewer_sensors(field: Field, stride: int, fewest: int) -> Field:
    """Keep every `stride`-th sensor along each axis, but no fewer than about `fewest`."""
    steps = [max(min(stride, count // fewest), 1) for count in sensors_per_axis(field)]
    if field.axes or field.points is None:
        return thinned_field(field, steps)
    kept = np.linspace(0, field.count - 1, field.count // math.prod(steps)).astype(int)
    return Field(field.flat[:, kept], field.points[kept])


def through_fewer_nodes(lines: Sequence[Line], readings: Array, stride: int) -> Array:
    """Replace (n, nodes, c) readings on a grid by splines through every `stride`-th node."""
    from branchwork.numerics.resampling import spline_matrix

    values = readings.reshape(len(readings), *(len(line.nodes) for line in lines), -1)
    for axis, line in enumerate(lines, 1):
        count = len(line.nodes)
        kept = np.unique(np.r_[0:count:stride, [] if line.periodic else count - 1]).astype(int)
        matrix = spline_matrix(replace(line, nodes=line.nodes[kept]), line.nodes)
        values = along(matrix, values.take(kept, axis), axis)
    return values.reshape(readings.shape)
