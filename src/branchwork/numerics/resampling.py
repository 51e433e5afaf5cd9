"""Matrices that carry smooth functions from one set of nodes to another."""

from dataclasses import replace

import numpy as np
from scipy.interpolate import make_interp_spline

from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Line

MOST_SPLINE_NODES = 1024  # denser nodes are joined by straight lines


def distinct(line: Line) -> Array:
    """Return the line's nodes, without a last one that is a periodic image of the first."""
    repeated = line.periodic and line.nodes[-1] - line.nodes[0] > line.length * (1 - 1e-9)
    return line.nodes[:-1] if repeated else line.nodes


def spline_matrix(line: Line, x: Array) -> Array:
    """Return the dense (len(x), nodes) map from nodal values to a spline's values at `x`.

    The spline is quintic, or cubic where uneven gaps would make that oscillate. Beyond the outer
    nodes it is level.
    """
    nodes = distinct(line)
    count, gaps = len(nodes), np.diff(nodes)
    if count < 2:
        return np.ones((len(x), 1)) * np.eye(1, len(line.nodes))
    degree = 5 if count > 11 and gaps.max() < 3 * gaps.min() else 3 if count > 3 else 1
    values = np.eye(count, len(line.nodes))
    if line.periodic:
        # Enough images of the nodes make the spline's ends, and so their conditions, immaterial.
        knots, numbers = replace(line, nodes=nodes).extended(40, 41)
        spline = make_interp_spline(knots, values[numbers], degree)
        return spline(nodes[0] + (x - nodes[0]) % line.length)
    return make_interp_spline(nodes, values, degree)(x.clip(nodes[0], nodes[-1]))


def resampling(source: Line, target: Line) -> Array:
    """Return the (target, source) map between nodal values: by least squares if it coarsens."""
    count = len(target.nodes)
    if len(source.nodes) == count and np.allclose(
        source.nodes, target.nodes, 0, 1e-9 * target.length
    ):
        return np.eye(count)
    if len(source.nodes) <= count:
        return spline_matrix(source, target.nodes)
    fine = refined(target, 2 * len(source.nodes)).nodes
    dense = len(source.nodes) > MOST_SPLINE_NODES
    sampled = source.matrix(fine) if dense else spline_matrix(source, fine)
    return np.linalg.pinv(spline_matrix(target, fine)) @ sampled


def refined(line: Line, count: int) -> Line:
    """Return a line of `count` nodes: even if it is periodic, and else graded as `line` is."""
    if line.periodic:
        nodes = line.nodes[0] + line.length * np.arange(count) / count
        return Line(nodes, line.low, line.high, True)
    places = np.linspace(0, len(line.nodes) - 1, count)
    return Line(np.interp(places, np.arange(len(line.nodes)), line.nodes), line.low, line.high)
