"""Matrices that carry smooth functions from one set of nodes to another."""

import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.spatial.distance import cdist

from branchwork.numerics.arrays import Array
from branchwork.numerics.interpolation import Line

MOST_SPLINE_NODES = 1024  # denser nodes are joined by straight lines


def distinct(line: Line) -> Array:
    """The nodes, without a last one that is a periodic image of the first."""
    repeated = line.periodic and line.nodes[-1] - line.nodes[0] > line.length * (1 - 1e-9)
    return line.nodes[:-1] if repeated else line.nodes


def spline_matrix(line: Line, x: Array) -> Array:
    """From values at the nodes to a spline's at `x`, which is level beyond the outer nodes.

    The spline is quintic, or cubic where uneven gaps would make that swing.
    """
    nodes = distinct(line)
    count, gaps = len(nodes), np.diff(nodes)
    if count < 2:
        return np.ones((len(x), 1)) * np.eye(1, len(line.nodes))
    degree = 5 if count > 11 and gaps.max() < 3 * gaps.min() else 3 if count > 3 else 1
    values = np.eye(count, len(line.nodes))
    if line.periodic:
        # Enough images of the nodes make the spline's ends, and so their conditions, immaterial.
        picks = np.arange(-40, count + 41)
        knots, values = nodes[picks % count] + picks // count * line.length, values[picks % count]
        return make_interp_spline(knots, values, degree)(nodes[0] + (x - nodes[0]) % line.length)
    return make_interp_spline(nodes, values, degree)(x.clip(nodes[0], nodes[-1]))


def resampling(source: Line, target: Line) -> Array:
    """From values at one line's nodes to another's: by least squares if those are fewer."""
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
    """A line of `count` nodes: even if it is periodic, and else crowded as `line`'s are."""
    if line.periodic:
        nodes = line.nodes[0] + line.length * np.arange(count) / count
        return Line(nodes, line.low, line.high, True)
    places = np.linspace(0, len(line.nodes) - 1, count)
    return Line(np.interp(places, np.arange(len(line.nodes)), line.nodes), line.low, line.high)


def cubic_radial(points: Array, centres: Array) -> Array:
    """The functions |x − centre|³, 1 and x at the points."""
    return np.c_[cdist(points, centres) ** 3, np.ones(len(points)), points]


def radial_system(centres: Array) -> Array:
    """The symmetric matrix of the conditions on the coefficients of `cubic_radial`."""
    rows, free = cubic_radial(centres, centres), centres.shape[1] + 1
    system = np.r_[rows, np.c_[rows[:, -free:].T, np.zeros((free, free))]]
    # A trace of smoothing admits repeated centres, and too few of them to fix a plane.
    return system + np.diag(np.r_[np.full(len(centres), 1e-10), -1e-12, np.full(free - 1, -1e-6)])


def radial_coefficients(centres: Array, values: Array) -> Array:
    """Those of `cubic_radial` for the smoothest function through (count, ...) values."""
    zeros = np.zeros((centres.shape[1] + 1, *values.shape[1:]))
    return np.linalg.solve(radial_system(centres), np.r_[values, zeros])


def radial_matrix(centres: Array, points: Array) -> Array:
    """From values at scattered centres to the interpolant's at the points."""
    low, span = centres.min(axis=0), np.ptp(centres, axis=0)
    centres, points = ((x - low) / np.where(span > 0, span, 1) for x in (centres, points))
    return cubic_radial(points, centres) @ radial_coefficients(centres, np.eye(len(centres)))
